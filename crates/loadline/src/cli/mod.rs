//! The command line.

mod run;
pub mod values;

use std::net::IpAddr;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
pub use run::*;

use crate::commands::convert::ConvertArgs;
use crate::commands::doctor::DoctorArgs;
use crate::commands::manual::CompletionsArgs;
use crate::commands::tenant::TenantArgs;
use crate::commands::trace::TraceArgs;

pub const DEFAULT_ADMIN: &str = "127.0.0.1:9810";
pub const DEFAULT_PEER_PORT: u16 = 9811;
pub const DEFAULT_TUNNEL_PORT: u16 = 9812;
pub const DEFAULT_NAMESPACE: &str = "loadline-system";
pub const DEFAULT_BPF_FS: &str = "/sys/fs/bpf";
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
    /// Rewrite any dialect's keys as native ones, keeping comments and layout, and Ingresses as Gateway API
    Convert(ConvertArgs),
    /// Check this machine or a cluster before an install; exit 1 if something stands in the way
    Doctor(DoctorArgs),
    /// List the balancers of a running instance, or explain one
    Status(StatusArgs),
    /// Say which route a request would take, and send nothing; exit 1 if none takes it
    Trace(Box<TraceArgs>),
    /// Exit 0 once the instance with this ID has the admin port; for a pod's startup probe
    #[command(hide = true)]
    Started(StartedArgs),
    /// Describe a key, or list them all
    Explain(ExplainArgs),
    /// Print the CustomResourceDefinitions
    Crds(CrdsArgs),
    /// Mirror this cluster's Services into a management cluster, whose Loadline serves them
    Tenant(TenantArgs),
    /// Free an address that a deleted Service left reserved
    Release(ReleaseArgs),
    /// Remove what Loadline left on this machine, or in a cluster
    Cleanup(CleanupArgs),
    /// Print a shell's completions
    Completions(CompletionsArgs),
    /// Print the manual page
    Man,
}

#[derive(Debug, Args)]
pub struct DemoArgs {
    /// The port to serve on
    #[arg(long, default_value_t = 8080, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: u16,
    /// The port to serve HTTPS on
    #[arg(long, default_value_t = 8443, value_parser = clap::value_parser!(u16).range(1..))]
    pub https_port: u16,
    /// Where to serve the dashboard
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_ADMIN)]
    pub admin: String,
}

#[derive(Debug, Args)]
pub struct CheckArgs {
    /// Files, folders, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Take every name and ID from the inventory as known
    #[arg(long)]
    pub assume_ids: bool,
    /// Write a skeleton of the inventory that is missing to this new file
    #[arg(long, value_name = "FILE")]
    pub write_inventory: Option<PathBuf>,
    #[arg(long, short, default_value = "text")]
    pub output: Format,
    #[command(flatten)]
    pub reading: ReadingArgs,
}

#[derive(Debug, Args)]
pub struct StatusArgs {
    /// One balancer's Service or Gateway, or the bare name of an IngressClass
    #[arg(value_name = "NAMESPACE/NAME")]
    pub service: Option<String>,
    /// Only balancers with this tag; may be repeated
    #[arg(long, value_name = "KEY[=VALUE]")]
    pub tag: Vec<String>,
    /// Only those of this project
    #[arg(long, value_name = "NAME")]
    pub project: Option<String>,
    /// Only those that their keys call so
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub instance: InstanceArgs,
    /// With --kube, where Loadline is installed
    #[arg(long, env = "LOADLINE_NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    pub namespace: String,
    #[arg(long, short, default_value = "text")]
    pub output: Format,
}

/// How to reach a running instance.
#[derive(Debug, Args)]
pub struct InstanceArgs {
    /// The instance's admin port
    #[arg(long, env = "LOADLINE_ADMIN", value_name = "HOST:PORT", default_value = DEFAULT_ADMIN)]
    pub admin: String,
    #[command(flatten)]
    pub token: TokenArgs,
    /// Ask a pod of the cluster that KUBECONFIG names, through a forwarded port
    #[arg(long)]
    pub kube: bool,
    /// With --kube, another context than the current one
    #[arg(long, value_name = "NAME", requires = "kube")]
    pub context: Option<String>,
    /// With --kube, the node to ask [default: any; `status` prefers the balancer's holder]
    #[arg(long, value_name = "NAME", requires = "kube")]
    pub node: Option<String>,
}

#[derive(Debug, Args)]
pub struct StartedArgs {
    #[arg(long, env = "LOADLINE_INSTANCE")]
    pub instance: String,
    #[arg(long, env = "LOADLINE_ADMIN", default_value = DEFAULT_ADMIN)]
    pub admin: String,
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
    /// KubeLB's LoadBalancer and Addresses too
    #[arg(long)]
    pub kubelb: bool,
}

#[derive(Debug, Args)]
pub struct ReleaseArgs {
    pub address: IpAddr,
    /// In the cluster that KUBECONFIG or the pod's service account names
    #[arg(long)]
    pub kube: bool,
    /// Or in the ledger of this state folder
    #[arg(long, env = "LOADLINE_STATE", value_name = "DIR", default_value = DEFAULT_STATE)]
    pub state: PathBuf,
}

#[derive(Debug, Args)]
pub struct CleanupArgs {
    /// Uninstall from the cluster: stop every machine, and remove all finalizers and status
    #[arg(long)]
    pub kube: bool,
    /// With --kube, also remove the ledger of addresses and the vault of issued certificates
    #[arg(long, env = "LOADLINE_PURGE", value_parser = BoolishValueParser::new(), requires = "kube")]
    pub purge: bool,
    /// With --kube, do nothing unless Helm is uninstalling this release
    #[arg(long, value_name = "RELEASE", requires = "kube")]
    pub if_uninstalling: Option<String>,
    /// As `run` was given it
    #[arg(long, env = "LOADLINE_OWN_SECRETS_ONLY", value_parser = BoolishValueParser::new())]
    pub own_secrets_only: bool,
    /// Holds Loadline's own objects
    #[arg(long, env = "LOADLINE_NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    pub namespace: String,
    /// As `run` was given it
    #[arg(long, env = "LOADLINE_BPF_FS", value_name = "DIR", default_value = DEFAULT_BPF_FS)]
    pub bpf_fs: PathBuf,
    /// A cluster's last plan is removed from here; a folder's ledger stays
    #[arg(long, env = "LOADLINE_STATE", value_name = "DIR", default_value = DEFAULT_STATE)]
    pub state: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}
