//! The flags of `run`, some of which other commands share.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgGroup, Args, Parser, ValueEnum};
use loadline_model::{Classless, Host};
use loadline_planner::{Options, Site};

use super::values::{
    class_name, dialect, dns_address, dns_server, dns_zone, key_prefix, peer, peer_address, webhook_address,
};
use super::{DEFAULT_ADMIN, DEFAULT_BPF_FS, DEFAULT_NAMESPACE, DEFAULT_STATE, DEFAULT_TUNNEL_PORT, Format};

#[derive(Debug, Parser)]
#[command(group = ArgGroup::new("source").required(true).multiple(true).args(["dir", "kube"]))]
pub struct RunArgs {
    /// Serve the manifests in this folder, and follow edits
    #[arg(long, env = "LOADLINE_DIR")]
    pub dir: Option<PathBuf>,
    /// Serve the cluster that KUBECONFIG or the pod's service account names
    #[arg(long, env = "LOADLINE_KUBE", value_parser = BoolishValueParser::new())]
    pub kube: bool,
    /// Keeps a folder's ledger, or a cluster's last plan
    #[arg(long, env = "LOADLINE_STATE", value_name = "DIR", default_value = DEFAULT_STATE)]
    pub state: PathBuf,
    /// This machine's name, which is its Node's if it is one [default: the host name]
    #[arg(long, env = "LOADLINE_NODE", value_name = "NAME")]
    pub node: Option<String>,
    /// This machine's zone [default: its Node's topology.kubernetes.io/zone]
    #[arg(long, env = "LOADLINE_ZONE", value_name = "NAME")]
    pub zone: Option<String>,
    /// Where to answer for --dns-zone, over UDP and TCP; may be repeated
    #[arg(long, env = "LOADLINE_DNS_LISTEN", value_name = "IP[:PORT]", value_delimiter = ',', value_parser = dns_address, requires = "dns_zone")]
    pub dns_listen: Vec<SocketAddr>,
    /// The zone's servers as resolvers reach them, by name or address; may be repeated [default: every machine's address]
    #[arg(long, env = "LOADLINE_DNS_SERVER", value_name = "NAME|IP", value_delimiter = ',', value_parser = dns_server, requires = "dns_zone")]
    pub dns_server: Vec<Host>,
    /// On a cluster, read Secrets only in Loadline's own namespace
    #[arg(long, env = "LOADLINE_OWN_SECRETS_ONLY", value_parser = BoolishValueParser::new())]
    pub own_secrets_only: bool,
    /// Serves health, metrics, status and the dashboard
    #[arg(long, env = "LOADLINE_ADMIN", value_name = "HOST:PORT", default_value = DEFAULT_ADMIN)]
    pub admin: String,
    #[command(flatten)]
    pub token: TokenArgs,
    /// How many backends of rules may have metrics of their own. Each has 19 series
    #[arg(long, env = "LOADLINE_MAX_ROUTE_SERIES", value_name = "COUNT", default_value_t = 1000)]
    pub max_route_series: usize,
    /// Threads that forward traffic [default: one for each core]
    #[arg(long, env = "LOADLINE_WORKERS", value_name = "N")]
    pub workers: Option<NonZeroUsize>,
    /// Which parser reads HTTP/1.1 first; hyper reads whatever the fast one declines
    #[arg(long, env = "LOADLINE_HTTP1_PARSER", value_name = "PARSER", default_value = "fast")]
    pub http1_parser: Http1Parser,
    /// Which of a cluster's Services with no loadBalancerClass to serve
    #[arg(long, env = "LOADLINE_CLASSLESS", default_value = "unserved")]
    pub classless: ClasslessArg,
    /// Leave the class of this dialect to another controller; may be repeated
    #[arg(long, env = "LOADLINE_DISABLE_DIALECT", value_name = "NAME", value_delimiter = ',', value_parser = dialect)]
    pub disable_dialect: Vec<&'static loadline_dialects::Dialect>,
    /// On a cluster, watch and serve no object of Gateway API
    #[arg(long, env = "LOADLINE_DISABLE_GATEWAY_API", value_parser = BoolishValueParser::new())]
    pub disable_gateway_api: bool,
    /// On a cluster, watch and serve no Ingress
    #[arg(long, env = "LOADLINE_DISABLE_INGRESS", value_parser = BoolishValueParser::new())]
    pub disable_ingress: bool,
    /// On a cluster, create the GatewayClass loadline for this Helm release once Gateway API is installed
    #[arg(long, env = "LOADLINE_CREATE_GATEWAY_CLASS", value_name = "RELEASE")]
    pub create_gateway_class: Option<String>,
    /// Also use nodes labelled node.kubernetes.io/exclude-from-external-load-balancers
    #[arg(long, env = "LOADLINE_IGNORE_EXCLUDE_LABEL", value_parser = BoolishValueParser::new())]
    pub ignore_exclude_label: bool,
    /// Where to announce an address that is in no interface's subnet
    #[arg(long, env = "LOADLINE_INTERFACE", value_name = "NAME")]
    pub interface: Option<String>,
    /// Where other machines reach this one, over UDP and TCP [default: the address towards the API server, port 9811]
    #[arg(long, env = "LOADLINE_PEER_ADDRESS", value_name = "IP[:PORT]", value_parser = peer_address)]
    pub peer_address: Option<SocketAddr>,
    /// With --dir, another machine that serves the same addresses; may be repeated
    #[arg(long, env = "LOADLINE_PEER", value_name = "NAME=IP[:PORT]", value_delimiter = ',', value_parser = peer,
          requires = "peer_key_file", requires = "dir")]
    pub peer: Vec<(String, SocketAddr)>,
    /// With --peer, a file of at least 16 secret bytes that is the same on every machine
    #[arg(long, env = "LOADLINE_PEER_KEY_FILE", value_name = "FILE", requires = "peer")]
    pub peer_key_file: Option<PathBuf>,
    /// How long another machine may be silent before it counts as dead; the same on every machine
    #[arg(long, env = "LOADLINE_DEAD_AFTER", value_name = "MILLISECONDS", default_value_t = 400, value_parser = clap::value_parser!(u16).range(100..=30_000))]
    pub dead_after: u16,
    /// Replace the Loadline that uses --state, if there is one, with no client refused
    #[arg(long, env = "LOADLINE_TAKE_OVER", value_parser = BoolishValueParser::new())]
    pub take_over: bool,
    /// Tells a pod from another on its node. With it, a process that was replaced ends only at a stop signal
    #[arg(long, env = "LOADLINE_INSTANCE", value_name = "ID")]
    pub instance: Option<String>,
    /// The pod that this process runs in. After a handover it leaves its DaemonSet, so that no rollout waits for it
    #[arg(long, env = "LOADLINE_POD", value_name = "NAME")]
    pub pod: Option<String>,
    /// How long connections may go on after a stop signal [default: 10]
    #[arg(long, env = "LOADLINE_STOP_TIMEOUT", value_name = "SECONDS")]
    stop_timeout: Option<u32>,
    /// How long the connections that can't move may go on after another process has taken over [default: the stop
    /// timeout if that is given, and else 3600]
    #[arg(long, env = "LOADLINE_LINGER_TIMEOUT", value_name = "SECONDS")]
    linger_timeout: Option<u32>,
    /// error, warn, info, debug or trace
    #[arg(long, env = "LOADLINE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
    /// The form of log lines, which go to standard error
    #[arg(long, env = "LOADLINE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: Format,
    #[command(flatten)]
    pub reading: ReadingArgs,
    #[command(flatten)]
    pub kernel: KernelArgs,
    #[command(flatten)]
    pub acme: AcmeArgs,
    #[command(flatten)]
    pub webhook: WebhookArgs,
}

impl RunArgs {
    pub fn stop_timeout(&self) -> Duration {
        Duration::from_secs(self.stop_timeout.unwrap_or(10).into())
    }

    /// In the first release the stop timeout also limited this time, and scripts may rely on that.
    pub fn linger_timeout(&self) -> Duration {
        Duration::from_secs(self.linger_timeout.or(self.stop_timeout).unwrap_or(3600).into())
    }
}

#[derive(Debug, Args)]
pub struct TokenArgs {
    /// Holds the token that the admin port asks of clients beyond loopback
    #[arg(long, env = "LOADLINE_ADMIN_TOKEN_FILE", value_name = "FILE")]
    pub admin_token_file: Option<PathBuf>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "The admission webhook")]
pub struct WebhookArgs {
    /// Judge Services for the API server here, before it stores them
    #[arg(long, env = "LOADLINE_WEBHOOK_LISTEN", value_name = "IP[:PORT]", value_parser = webhook_address, conflicts_with = "dir")]
    pub webhook_listen: Option<SocketAddr>,
    /// Of its ValidatingWebhookConfiguration, its Service and the Secret that is made for its certificate
    #[arg(long, env = "LOADLINE_WEBHOOK_NAME", value_name = "NAME", default_value = "loadline-webhook")]
    pub webhook_name: String,
    /// Return errors as warnings, and refuse nothing
    #[arg(long, env = "LOADLINE_WEBHOOK_ONLY_WARNS", value_parser = BoolishValueParser::new())]
    pub webhook_only_warns: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "The kernel path")]
pub struct KernelArgs {
    /// Which data path plain TCP and UDP take
    #[arg(long, env = "LOADLINE_FORWARDING", default_value = "auto")]
    pub forwarding: Forwarding,
    /// How pods on other machines are reached
    #[arg(long, env = "LOADLINE_DIRECT", default_value = "auto")]
    pub direct: Direct,
    /// Use the direct way without testing it
    #[arg(long, env = "LOADLINE_TRUST_DIRECT", value_parser = BoolishValueParser::new())]
    pub trust_direct: bool,
    /// On the direct way, send every packet through netfilter, and not only one a second of a lasting flow
    #[arg(long, env = "LOADLINE_NO_BYPASS", value_parser = BoolishValueParser::new())]
    pub no_bypass: bool,
    /// The UDP port of the VXLAN tunnel between machines
    #[arg(long, env = "LOADLINE_TUNNEL_PORT", value_name = "PORT", default_value_t = DEFAULT_TUNNEL_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    pub tunnel_port: u16,
    /// The most connections and UDP flows that the kernel keeps; further ones go through the proxy
    #[arg(long, env = "LOADLINE_KERNEL_FLOWS", value_name = "N", default_value_t = 262_144, value_parser = clap::value_parser!(u32).range(16..=1 << 25))]
    pub kernel_flows: u32,
    /// Where a BPF file system is mounted
    #[arg(long, env = "LOADLINE_BPF_FS", value_name = "DIR", default_value = DEFAULT_BPF_FS)]
    pub bpf_fs: PathBuf,
}

/// What decides a Service's verdict, and so must be the same for `check` and `run`.
#[derive(Debug, Args)]
#[command(next_help_heading = "Reading Services")]
pub struct ReadingArgs {
    /// Reject what would warn
    #[arg(long, env = "LOADLINE_STRICT", value_parser = BoolishValueParser::new())]
    pub strict: bool,
    /// The region that this site stands for, which a Plan may ask about
    #[arg(long, env = "LOADLINE_REGION", value_name = "NAME")]
    pub region: Option<String>,
    /// Holds Loadline's own objects, and the certificates that the operator shares
    #[arg(long, env = "LOADLINE_NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    pub namespace: String,
    /// The dialect of Services with no class and no provider's keys
    #[arg(long, env = "LOADLINE_DEFAULT_DIALECT", value_name = "NAME", default_value = "native", value_parser = ["native", "managed"])]
    pub default_dialect: String,
    /// A further prefix for the managed dialect's keys
    #[arg(long, env = "LOADLINE_MANAGED_PREFIX", value_name = "PREFIX", value_parser = key_prefix)]
    pub managed_prefix: Option<String>,
    /// Serve the UDP ports that the managed dialect skips
    #[arg(long, env = "LOADLINE_MANAGED_UDP", value_parser = BoolishValueParser::new())]
    pub managed_udp: bool,
    /// Also serve the Ingresses of this class, which is another controller's, such as nginx; may be repeated
    #[arg(long, env = "LOADLINE_INGRESS_CLASS", value_name = "NAME", value_delimiter = ',', value_parser = class_name)]
    pub ingress_class: Vec<String>,
    /// Let a split list Services of other namespaces that have not consented
    #[arg(long, env = "LOADLINE_CROSS_NAMESPACE_SPLITS", value_parser = BoolishValueParser::new())]
    pub cross_namespace_splits: bool,
    /// Answer for this DNS zone, and give each balancer a name in it
    #[arg(long, env = "LOADLINE_DNS_ZONE", value_name = "DOMAIN", value_parser = dns_zone)]
    pub dns_zone: Option<String>,
    /// Serve TLS 1.0, 1.1 and old suites to the Services that ask for them; needs a build with the legacy-tls feature
    #[arg(long, env = "LOADLINE_ALLOW_LEGACY_TLS", value_parser = BoolishValueParser::new())]
    pub allow_legacy_tls: bool,
    /// The machines have no route to pods, so members are NodePorts
    #[arg(long, env = "LOADLINE_UNREACHABLE_PODS", value_parser = BoolishValueParser::new())]
    pub unreachable_pods: bool,
    /// Where a node tells of its own health [default: 10256, kube-proxy's]
    #[arg(long, env = "LOADLINE_NODE_HEALTH_PORT", value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub node_health_port: Option<u16>,
}

impl ReadingArgs {
    pub fn options(&self, site: Site) -> Options {
        let dialects = loadline_dialects::Options {
            default_dialect: loadline_dialects::DIALECTS
                .iter()
                .copied()
                .find(|dialect| dialect.name == self.default_dialect),
            managed_prefix: self.managed_prefix.clone(),
            managed_udp: self.managed_udp,
            node_health_port: self.node_health_port,
            unreachable_pods: self.unreachable_pods,
        };
        Options {
            strict: self.strict,
            region: self.region.clone(),
            namespace: self.namespace.clone(),
            cross_namespace_splits: self.cross_namespace_splits,
            dns_zone: self.dns_zone.clone(),
            allow_legacy_tls: self.allow_legacy_tls,
            dialects,
            ..Options::new(site)
        }
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "ACME")]
pub struct AcmeArgs {
    /// Order certificates from this directory, such as https://acme-v02.api.letsencrypt.org/directory
    #[arg(long, env = "LOADLINE_ACME_DIRECTORY", value_name = "URL")]
    pub acme_directory: Option<String>,
    /// Accept the terms of service of that directory's CA
    #[arg(long, env = "LOADLINE_ACME_ACCEPT_TERMS", value_parser = BoolishValueParser::new())]
    pub acme_accept_terms: bool,
    /// Given to the CA when the account is made
    #[arg(long, env = "LOADLINE_ACME_EMAIL", value_name = "ADDRESS")]
    pub acme_email: Option<String>,
    /// For a private directory: the root that vouches for its URL, as PEM
    #[arg(long, env = "LOADLINE_ACME_CA", value_name = "FILE")]
    pub acme_ca: Option<PathBuf>,
    /// The pause after a first failure; each further one is four times as long, up to an hour
    #[arg(long, env = "LOADLINE_ACME_RETRY", value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..=3600))]
    pub acme_retry: u16,
    /// For a CA that asks for External Account Binding: the key ID that it gave you
    #[arg(long, env = "LOADLINE_ACME_EAB_KEY_ID", value_name = "ID", requires = "acme_eab_key_file")]
    pub acme_eab_key_id: Option<String>,
    /// The HMAC key that goes with that ID, in base64url
    #[arg(long, env = "LOADLINE_ACME_EAB_KEY_FILE", value_name = "FILE", requires = "acme_eab_key_id")]
    pub acme_eab_key_file: Option<PathBuf>,
    /// Use one account for all namespaces, so that each can reuse the others' proofs
    #[arg(long, env = "LOADLINE_ACME_SHARED_ACCOUNT", value_parser = BoolishValueParser::new())]
    pub acme_shared_account: bool,
    /// A recursive name server that sees DNS as the CA does [default: this machine's]
    #[arg(long, env = "LOADLINE_ACME_RESOLVER", value_name = "IP:PORT")]
    pub acme_resolver: Option<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Forwarding {
    /// The kernel's where this machine allows it
    Auto,
    /// The same, but refuse to start without it
    Kernel,
    /// Always the proxy
    Proxy,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Direct {
    /// By MAC address on one segment, and else through the tunnel
    Auto,
    /// Always through the tunnel
    Tunnel,
    /// By NAT, for networks that let no machine send from a balancer's address but its holder
    Off,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum ClasslessArg {
    /// Those for which no other controller has published an address
    Unserved,
    All,
    None,
}

impl From<ClasslessArg> for Classless {
    fn from(given: ClasslessArg) -> Self {
        match given {
            ClasslessArg::Unserved => Self::Unserved,
            ClasslessArg::All => Self::All,
            ClasslessArg::None => Self::None,
        }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Http1Parser {
    Fast,
    Hyper,
}

impl From<Http1Parser> for loadline_proxy::Http1Parser {
    fn from(parser: Http1Parser) -> Self {
        match parser {
            Http1Parser::Fast => Self::Fast,
            Http1Parser::Hyper => Self::Hyper,
        }
    }
}
