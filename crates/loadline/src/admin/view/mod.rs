//! What a running instance reports about itself. This is the JSON of `status`, so fields are only ever added.

mod ingresses;
mod routes;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

pub use ingresses::*;
use loadline_model::{Diagnostic, HostnameStatus, Limits, Protocol, Scheduler, Verdict};
pub use routes::*;
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusView {
    pub machine: String,
    pub instance: Option<String>,
    pub region: Option<String>,
    /// True if the machine has a plan and isn't stopping.
    pub ready: bool,
    /// True if this machine writes the ledger and status.
    pub leader: bool,
    /// The time since the API server last answered; `None` for a folder.
    pub config_age_seconds: Option<f64>,
    /// `None` unless this machine forwards in the kernel.
    #[serde(default)]
    pub kernel: Option<KernelView>,
    /// Why the kernel path failed to start.
    #[serde(default)]
    pub kernel_fault: Option<String>,
    /// How many access log lines were dropped because their reader was too slow.
    #[serde(default)]
    pub dropped_log_lines: u64,
    /// How many lines of the log on standard error were dropped.
    #[serde(default)]
    pub dropped_stderr_lines: u64,
    /// The number of tasks in the workers, the prober and the control loop.
    #[serde(default)]
    pub tasks: usize,
    /// How many times the planner has admitted an object.
    #[serde(default)]
    pub admissions: u64,
    pub balancers: Vec<BalancerView>,
    /// Addresses that deleted Services have left.
    #[serde(default)]
    pub reservations: Vec<ReservationView>,
    #[serde(default)]
    pub bgp_peers: Vec<BgpPeerView>,
    /// The names that the listed balancers order certificates for.
    #[serde(default)]
    pub orders: Vec<OrderView>,
    /// Faults of files, of the inventory, of the source itself, and of this machine's kernel and network.
    pub problems: Vec<Diagnostic>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BgpPeerView {
    pub name: String,
    /// The router's address, or the kernel's table.
    pub target: String,
    pub up: bool,
    pub routes: usize,
    /// Whether the BFD session is up; `None` without BFD.
    pub bfd_up: Option<bool>,
    pub problem: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReservationView {
    pub address: IpAddr,
    pub pool: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KernelView {
    /// The flows in the kernel's table about a second ago, including closed ones.
    pub flows: u64,
    pub most_flows: u64,
    #[serde(default)]
    pub direct_faults: Vec<DirectFaultView>,
}

/// What this machine's tests have found on the direct way to another.
#[derive(Debug, Serialize, Deserialize)]
pub struct DirectFaultView {
    pub machine: String,
    /// `tunnel`, `rp_filter`, `replies` or `segment`.
    pub cause: String,
    /// How that machine's pods are reached instead: `nat` or `tunnel`.
    pub way: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BalancerView {
    pub namespace: String,
    pub name: String,
    /// For a Gateway or a class that shares its name with another balancer, the name that tells it apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    /// `Service`, `LoadBalancer`, `SharedBalancer`, `Gateway` or `IngressClass`.
    #[serde(default)]
    pub kind: String,
    /// The status of the hostname, for a LoadBalancer that has one.
    pub route: Option<HostnameStatus>,
    pub addresses: Vec<IpAddr>,
    /// True if every address is served.
    pub ready: bool,
    pub hostname: Option<String>,
    /// The name that the balancer's keys give it.
    pub display_name: Option<String>,
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    #[serde(default)]
    pub project: String,
    /// For a guest, the ID of its host balancer. A guest shows the host's addresses, and the listeners that reach the
    /// guest.
    pub host: Option<String>,
    pub dialect: String,
    pub verdict: Verdict,
    pub diagnostics: Vec<Diagnostic>,
    pub limits: Limits,
    /// The security groups in force. The Service's own list of networks shows as `k8s-lb-src-…`.
    pub security_groups: Vec<String>,
    pub address_details: Vec<AddressView>,
    pub listeners: Vec<ListenerView>,
    /// The settings, listed only when one balancer is asked for and its present form is in force.
    #[serde(default)]
    pub settings: Vec<SettingView>,
    /// A Gateway's listeners and routes, listed only when one balancer is asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<GatewayView>,
    /// A class's Ingresses, listed only when one balancer is asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ingresses: Option<Vec<IngressView>>,
    /// A Gateway's members over all its ports. A group that several ports or addresses use counts once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<MemberCountView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MemberCountView {
    pub up: usize,
    pub total: usize,
}

/// A setting that a key states, or whose default in the dialect differs from the native default.
#[derive(Debug, Serialize, Deserialize)]
pub struct SettingView {
    /// The setting's native key.
    pub key: String,
    pub value: String,
    /// The annotation or field that gives the value; `None` for the dialect's default.
    pub source: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AddressView {
    pub ip: IpAddr,
    pub pool: String,
    pub scope: String,
    pub zone: Option<String>,
    /// `L2`, `BGP` or `None`. With the last two, every machine that serves it counts itself as its holder.
    #[serde(default)]
    pub announce: String,
    pub holder: Option<String>,
    pub served: bool,
    /// True if the address is left out of status and DNS, since it has no usable members and another zone's address has
    /// some.
    #[serde(default)]
    pub lacks_members: bool,
    /// Why the address is not served.
    pub problem: Option<String>,
}

/// One listener. The counts are this machine's, since the listener was opened.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListenerView {
    pub address: IpAddr,
    pub port: u16,
    pub protocol: Protocol,
    /// The guest that opened the listener, as `NAMESPACE/NAME`.
    pub guest: Option<String>,
    /// Why the listener is not bound.
    pub error: Option<String>,
    /// `tcp`, `udp`, `tls`, `http` or `https`.
    pub mode: String,
    /// The first and last of the ports that the listener serves in place of `port`.
    pub range: Option<[u16; 2]>,
    /// `kernel` or `proxy`.
    #[serde(default)]
    pub path: String,
    /// Why the listener takes that path, in words that follow "since".
    #[serde(default)]
    pub path_reason: String,
    /// Packets that the kernel left to the proxy because it had no room or no free source port.
    #[serde(default)]
    pub overflowed: u64,
    pub redirect_port: Option<u16>,
    pub idle_timeout_seconds: u32,
    pub certificates: Vec<CertificateView>,
    /// The routes in words and in order, if there is a rule or a split.
    pub routes: Vec<String>,
    /// The routes as data, including a plain listener's only route. They are listed only when one balancer is asked
    /// for.
    #[serde(default)]
    pub rules: Vec<RuleView>,
    pub scheduler: Option<Scheduler>,
    pub affinity: bool,
    /// The networks that may connect; `None` for anyone.
    pub allow: Option<Vec<String>>,
    pub open: u64,
    pub accepted: u64,
    pub refused_by_access: u64,
    pub refused_for_no_member: u64,
    /// TLS clients whose server name no listener or route of a Gateway serves.
    #[serde(default)]
    pub refused_for_unknown_name: u64,
    pub refused_at_limit: u64,
    pub failed_handshakes: u64,
    /// Response counts by the first digit of the status, from 1 to 5.
    pub responses: [u64; 5],
    /// Response counts by the time until they began. The buckets are not cumulative, and end at 1, 5, 10, 25, 100, 250,
    /// 1000, 2500 and 10000 ms. The last bucket holds the rest.
    #[serde(default)]
    pub latencies: [u64; 10],
    #[serde(default)]
    pub latency_sum_seconds: f64,
    /// An HTTP listener's requests, by the front end that read them: `fast`, `hyper` or `h2`.
    #[serde(default)]
    pub requests_by_front_end: BTreeMap<String, u64>,
    pub bytes_from_clients: u64,
    pub bytes_to_clients: u64,
    pub members_up: usize,
    pub members_total: usize,
    /// The members, listed only when one balancer is asked for.
    pub members: Vec<MemberView>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CertificateView {
    pub source: String,
    pub names: Vec<String>,
    /// The expiry, in seconds since 1970; `None` while there is no certificate.
    pub not_after: Option<i64>,
    /// When the certificate should have been renewed.
    #[serde(default)]
    pub alert_at: Option<i64>,
    /// This is given only when one balancer is asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
}

/// One name's certificate from ACME. Times are seconds since 1970.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OrderView {
    pub namespace: String,
    pub domain: String,
    pub issuer: Option<String>,
    pub not_after: Option<i64>,
    /// `None` if the name isn't ordered until someone acts.
    pub next_attempt: Option<i64>,
    /// How many orders in a row have failed.
    pub failures: u32,
    pub last_error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberView {
    pub service: String,
    pub address: SocketAddr,
    pub node: Option<String>,
    /// `up`, `down`, `unprobed`, `terminating` or `draining`.
    pub state: String,
    /// On the kernel path: `direct`, `nat` or `proxy`. Only a direct member sees the client's address.
    pub way: Option<String>,
    pub weight: u32,
    pub open: u64,
    pub opened: u64,
    pub failures: u64,
    pub last_probe: Option<ProbeView>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeView {
    pub passed: bool,
    pub detail: String,
    pub seconds_ago: u64,
}
