//! What a running instance reports about itself. This is the JSON of `status`, so fields are only ever added.

mod fleet;
mod health;
mod ingresses;
mod routes;
mod traffic;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

pub use fleet::*;
pub use health::*;
pub use ingresses::*;
use loadline_model::{Diagnostic, HostnameStatus, Limits, Owner, Protocol, Scheduler, Verdict};
use loadline_proxy::BackendKey;
pub use routes::*;
use serde::{Deserialize, Serialize};
pub use traffic::*;

use super::asker::Holders;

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
    /// The routes and Ingresses that are not serving, unless one balancer is asked for.
    #[serde(default)]
    pub routes: Vec<RouteView>,
    /// Every machine, with this one.
    #[serde(default)]
    pub machines: Vec<MachineView>,
    /// The recent traffic of the listed balancers, over the machines that have answered.
    #[serde(default)]
    pub history: History,
    #[serde(default)]
    pub pools: Vec<PoolView>,
    #[serde(skip)]
    pub lists_everything: bool,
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
    /// The fleet's verdict. `None` if the balancer is accepted, and Loadline forwards nothing for it.
    #[serde(default)]
    pub health: Option<Health>,
    /// The total over the machines that have answered.
    #[serde(default)]
    pub traffic: Traffic,
    pub diagnostics: Vec<Diagnostic>,
    pub limits: Limits,
    /// The security groups in force. The Service's own list of networks shows as `k8s-lb-src-…`.
    pub security_groups: Vec<String>,
    pub address_details: Vec<AddressView>,
    pub listeners: Vec<ListenerView>,
    /// The settings, listed only when one balancer is asked for and its present form is in force.
    #[serde(default)]
    pub settings: Vec<SettingView>,
    /// In place of `settings`, the main ones of the last good configuration while the present form is rejected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub last_good_settings: Vec<SettingView>,
    /// A Gateway's listeners and routes, listed only when one balancer is asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<GatewayView>,
    /// A class's Ingresses, listed only when one balancer is asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ingresses: Option<Vec<IngressView>>,
    /// The members over all ports. A group that several ports or addresses use counts once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<MemberCountView>,
    #[serde(skip)]
    pub owner: Option<Owner>,
    #[serde(skip)]
    pub holders: Holders,
    /// The names of the members and the routes, for a search.
    #[serde(skip)]
    pub keywords: String,
    #[serde(skip)]
    pub series: Vec<BackendSeries>,
}

/// This machine's counts of one rule's backend, over the balancer's listeners.
#[derive(Debug)]
pub struct BackendSeries {
    pub key: BackendKey,
    pub order_of_use: u64,
    pub figures: Figures,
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
    /// `None` if the listener is sound, and only answers requests itself.
    #[serde(default)]
    pub health: Option<Health>,
    /// This machine's counts.
    #[serde(flatten)]
    pub own: Figures,
    /// The same over the machines that have answered. It is left out if no other has anything to add.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fleet: Option<Figures>,
    /// An HTTP listener's requests, by the front end that read them: `fast`, `hyper` or `h2`.
    #[serde(default)]
    pub requests_by_front_end: BTreeMap<String, u64>,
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
    #[serde(flatten)]
    pub own: MemberFigures,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fleet: Option<MemberFigures>,
    /// True if nothing probes the member, so that it is `up` whatever its condition is.
    #[serde(default)]
    pub lacks_probe: bool,
    /// Why the member is down, or why its clients fail although it is up.
    #[serde(default)]
    pub trouble: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disagreements: Vec<DisagreementView>,
    pub last_probe: Option<ProbeView>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeView {
    pub passed: bool,
    pub detail: String,
    pub seconds_ago: u64,
}
