use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};

pub const DEFAULT_ADMIN: &str = "127.0.0.1:9810";
pub const DEFAULT_PEER_PORT: u16 = 9811;
const DEFAULT_NAMESPACE: &str = "loadline-system";
const DEFAULT_STATE: &str = "/var/lib/loadline";

/// A managed load balancer for Kubernetes Services, on your own machines
#[derive(Debug, Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run an example on loopback, with no root and no cluster
    Demo(DemoArgs),
    /// Serve the Services of a folder or a cluster
    Run(Box<RunArgs>),
    /// Judge manifests offline; exit 1 if any is rejected, 2 if any is unreadable
    Check(CheckArgs),
    /// List the balancers of a running instance, or explain one
    Status(StatusArgs),
    /// Describe a key, or list them all
    Explain(ExplainArgs),
    /// Print the CustomResourceDefinitions
    Crds(CrdsArgs),
    /// Remove what Loadline left on this machine, or in a cluster
    Cleanup(CleanupArgs),
}

#[derive(Debug, Args)]
pub struct DemoArgs {
    /// The port to serve on
    #[arg(long, default_value_t = 8080, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: u16,
    /// Where to serve the dashboard
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_ADMIN)]
    pub admin: String,
}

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
    /// Holds Loadline's Leases and Secret
    #[arg(long, env = "LOADLINE_NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    pub namespace: String,
    /// Serves health, metrics, status and the dashboard
    #[arg(long, env = "LOADLINE_ADMIN", value_name = "HOST:PORT", default_value = DEFAULT_ADMIN)]
    pub admin: String,
    /// Threads that forward traffic [default: one for each core]
    #[arg(long, env = "LOADLINE_WORKERS", value_name = "N")]
    pub workers: Option<NonZeroUsize>,
    /// Which data path to use; this version has only the proxy
    #[arg(long, env = "LOADLINE_FORWARDING", default_value = "auto")]
    pub forwarding: Forwarding,
    /// Which of a cluster's Services with no loadBalancerClass to serve
    #[arg(long, env = "LOADLINE_CLASSLESS", default_value = "unserved")]
    pub classless: Classless,
    /// Leave the class of this dialect to another controller; may be repeated
    #[arg(long, env = "LOADLINE_DISABLE_DIALECT", value_name = "NAME", value_delimiter = ',', value_parser = dialect)]
    pub disable_dialect: Vec<&'static loadline_dialects::Dialect>,
    /// The region that this site stands for
    #[arg(long, env = "LOADLINE_REGION", value_name = "NAME")]
    pub region: Option<String>,
    /// Reject what would warn
    #[arg(long, env = "LOADLINE_STRICT", value_parser = BoolishValueParser::new())]
    pub strict: bool,
    /// Also use nodes labelled node.kubernetes.io/exclude-from-external-load-balancers
    #[arg(long, env = "LOADLINE_IGNORE_EXCLUDE_LABEL", value_parser = BoolishValueParser::new())]
    pub ignore_exclude_label: bool,
    /// Where to announce an address that is in no interface's subnet
    #[arg(long, env = "LOADLINE_INTERFACE", value_name = "NAME")]
    pub interface: Option<String>,
    /// Where other machines reach this one, over UDP [default: the address towards the API server, port 9811]
    #[arg(long, env = "LOADLINE_PEER_ADDRESS", value_name = "IP[:PORT]", value_parser = peer_address)]
    pub peer_address: Option<SocketAddr>,
    /// With --dir, another machine that serves the same addresses; may be repeated
    #[arg(long, env = "LOADLINE_PEER", value_name = "NAME=IP[:PORT]", value_delimiter = ',', value_parser = peer,
          requires = "peer_key_file", requires = "dir")]
    pub peer: Vec<(String, SocketAddr)>,
    /// With --peer, a file of at least 16 secret bytes that is the same on every machine
    #[arg(long, env = "LOADLINE_PEER_KEY_FILE", value_name = "FILE", requires = "peer")]
    pub peer_key_file: Option<PathBuf>,
    /// How long connections may go on after a stop signal
    #[arg(long, env = "LOADLINE_STOP_TIMEOUT", value_name = "SECONDS", default_value_t = 10)]
    pub stop_timeout: u32,
    /// error, warn, info, debug or trace
    #[arg(long, env = "LOADLINE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
    /// The form of log lines, which go to standard error
    #[arg(long, env = "LOADLINE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: Format,
}

#[derive(Debug, Args)]
pub struct CheckArgs {
    /// Files, folders, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Take every name and ID from the inventory as known
    #[arg(long)]
    pub assume_ids: bool,
    /// Reject what would warn
    #[arg(long)]
    pub strict: bool,
    #[arg(long, short, default_value = "text")]
    pub output: Format,
}

#[derive(Debug, Args)]
pub struct StatusArgs {
    /// One balancer's Service
    #[arg(value_name = "NAMESPACE/NAME")]
    pub service: Option<String>,
    /// The instance's admin port
    #[arg(long, env = "LOADLINE_ADMIN", value_name = "HOST:PORT", default_value = DEFAULT_ADMIN)]
    pub admin: String,
    #[arg(long, short, default_value = "text")]
    pub output: Format,
}

#[derive(Debug, Args)]
pub struct ExplainArgs {
    /// An annotation, with or without its prefix
    pub key: Option<String>,
    #[arg(long, short, default_value = "text")]
    pub output: Format,
}

#[derive(Debug, Args)]
pub struct CrdsArgs {
    /// KubeLB's too; this version can't serve them, and refuses
    #[arg(long)]
    pub kubelb: bool,
}

#[derive(Debug, Args)]
pub struct CleanupArgs {
    /// Uninstall from the cluster: stop every machine, and remove the ledger and all finalizers and status
    #[arg(long)]
    pub kube: bool,
    /// Holds Loadline's Leases and Secret
    #[arg(long, env = "LOADLINE_NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    pub namespace: String,
    /// A cluster's last plan is removed from here; a folder's ledger stays
    #[arg(long, env = "LOADLINE_STATE", value_name = "DIR", default_value = DEFAULT_STATE)]
    pub state: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Forwarding {
    Auto,
    Kernel,
    Proxy,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Classless {
    /// Those for which no other controller has published an address
    Unserved,
    All,
    None,
}

fn dialect(name: &str) -> Result<&'static loadline_dialects::Dialect, String> {
    let with_class = || loadline_dialects::DIALECTS.iter().copied().filter(|dialect| !dialect.classes.is_empty());
    let names = || with_class().map(|dialect| dialect.name).collect::<Vec<_>>().join(", ");
    with_class()
        .find(|dialect| dialect.name == name)
        .ok_or_else(|| format!("the dialects with a class are {}", names()))
}

fn peer_address(text: &str) -> Result<SocketAddr, String> {
    // Brackets are taken around IPv4 too, for the chart, which can't know a node's family.
    let with_port = || {
        let (ip, port) = text.rsplit_once(':')?;
        Some(SocketAddr::new(ip.trim_matches(['[', ']']).parse().ok()?, port.parse().ok()?))
    };
    let address = text.parse().ok().map(|ip| SocketAddr::new(ip, DEFAULT_PEER_PORT)).or_else(with_port);
    address
        .filter(|address| !address.ip().is_unspecified())
        .ok_or_else(|| "write one host's address, as 192.0.2.1 or [2001:db8::1]:9811".into())
}

fn peer(text: &str) -> Result<(String, SocketAddr), String> {
    let (name, address) = text.split_once('=').ok_or("write it as NAME=IP, with the name that its --node gives")?;
    Ok((name.into(), peer_address(address)?))
}
