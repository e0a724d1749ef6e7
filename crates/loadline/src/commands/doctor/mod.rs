//! Looks for what would stand in the way of an install. It leaves nothing changed, and sends nothing but to the
//! API server and to this machine's own kube-proxy and Loadline.

mod cluster;
mod host;
mod machine;
mod platform;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Args;
use loadline_announce::Network;
use loadline_cluster::Connection;
use loadline_model::{AddressPool, AddressRange, Announce, Change, Grant, Scope, printable};
use serde::Serialize;
use serde_json::json;

use super::files::Files;
use crate::cli::{DEFAULT_BPF_FS, DEFAULT_NAMESPACE, Format};
use crate::output::{print, print_json, some_of, table};

#[derive(Debug, Args)]
pub struct DoctorArgs {
    /// Check the cluster that KUBECONFIG names, and this machine only if it is one of its nodes
    #[arg(long)]
    kube: bool,
    /// With --kube, another context than the current one
    #[arg(long, value_name = "NAME", requires = "kube")]
    context: Option<String>,
    /// With --kube, where you mean to install the chart
    #[arg(long, env = "LOADLINE_NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// Addresses that you mean to give the chart; may be repeated
    #[arg(long, value_name = "RANGE", value_delimiter = ',')]
    addresses: Vec<AddressRange>,
    /// A file or folder with AddressPools that you mean to use
    #[arg(long, value_name = "PATH")]
    dir: Vec<PathBuf>,
    /// As `run` will be given it
    #[arg(long, env = "LOADLINE_INTERFACE", value_name = "NAME")]
    interface: Option<String>,
    /// As `run` will be given it
    #[arg(long, env = "LOADLINE_BPF_FS", value_name = "DIR", default_value = DEFAULT_BPF_FS)]
    bpf_fs: PathBuf,
    #[arg(long, short, default_value = "text")]
    output: Format,
}

type Pools = BTreeMap<String, AddressPool>;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Ok,
    /// The check was not made, and the message says why.
    Unknown,
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    outcome: Outcome,
    message: String,
}

impl Outcome {
    fn of(self, check: &'static str, message: impl AsRef<str>) -> Finding {
        Finding { check, outcome: self, message: printable(message.as_ref()) }
    }
}

pub async fn run(args: DoctorArgs) -> Result<ExitCode> {
    let (mut pools, mut findings) = (planned_pools(&args)?, Vec::new());
    let network = Network::read().await.context("cannot read this machine's interfaces")?;
    let (mut is_a_machine, mut proxy_mode) = (true, machine::proxy_mode().await);
    if args.kube {
        let connection = Connection::by_context(args.context.as_deref()).await?;
        match tokio::try_join!(connection.survey(), connection.survey_gateways(), connection.platform(&args.namespace))
        {
            Ok((survey, gateways, platform)) => {
                pools.extend(survey.pools.clone());
                is_a_machine =
                    network.addresses().any(|ip| survey.nodes.values().any(|node| node.addresses.contains(&ip)));
                proxy_mode = proxy_mode.filter(|_| is_a_machine).or_else(|| survey.proxy_mode.clone());
                findings.extend(cluster::findings(&survey, &pools));
                findings.extend(cluster::gateway_api(&gateways));
                findings.extend(platform::findings(&platform, &args.namespace));
            }
            Err(error) if error.is_forbidden() => {
                findings.push(Outcome::Unknown.of("cluster", format!("use an administrator's kubeconfig: {error}")));
            }
            Err(error) => return Err(error).context("cannot read the cluster"),
        }
    }
    findings.extend((args.kube || proxy_mode.is_some()).then(|| cluster::proxy(proxy_mode.as_deref())));
    match is_a_machine {
        true => findings.extend(machine::findings(&args, &network, &pools).await),
        false => {
            findings.push(Outcome::Unknown.of("machine", "this is no node; run `loadline doctor` as root on each"))
        }
    }
    let row = |finding: &Finding| {
        vec![json!(finding.outcome).as_str().unwrap_or("").into(), finding.check.into(), finding.message.clone()]
    };
    match args.output {
        Format::Json => print_json(&json!({"checks": findings}))?,
        Format::Text => print(&table("", &findings.iter().map(row).collect::<Vec<_>>()))?,
    }
    Ok(ExitCode::from(u8::from(findings.iter().any(|finding| finding.outcome == Outcome::Fail))))
}

fn planned_pools(args: &DoctorArgs) -> Result<Pools> {
    let mut pools = Pools::new();
    for manifest in Files::read(&args.dir).manifests {
        let errors = manifest.objects.iter().filter_map(|object| object.content.as_ref().err()).flatten();
        if let Some(fault) = manifest.faults.iter().chain(errors).next() {
            bail!("{fault}");
        }
        for input in manifest.objects.iter().flat_map(|object| object.content.iter().flatten()) {
            if let Some(Change::Pool(name, Some(pool))) = input.change() {
                pools.insert(name.clone(), pool.clone());
            }
        }
    }
    if !args.addresses.is_empty() {
        let (grant, scope, ranges) = (Grant::default(), Scope::Public, args.addresses.clone());
        let pool = AddressPool {
            grant,
            scope,
            ranges,
            zone: None,
            auto_assign: true,
            announce: Announce::L2,
            interface: None,
        };
        pools.insert("the pool of --addresses".into(), pool);
    }
    Ok(pools)
}
