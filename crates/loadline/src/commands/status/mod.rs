//! Asks a running instance about its balancers.

pub mod client;
mod fleet_text;
mod text;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use client::Admin;
use hyper::StatusCode;
use loadline_cluster::Connection;
use loadline_cluster::pods::AdminPod;

use crate::admin::token::Token;
use crate::admin::view::{BalancerView, StatusView};
use crate::cli::{Format, InstanceArgs, StartedArgs, StatusArgs};
use crate::output::{print, print_json};

pub async fn run(args: StatusArgs) -> Result<ExitCode> {
    let service = args.service.clone().map(|name| if name.contains('/') { name } else { format!("default/{name}") });
    let mut status = match args.instance.kube {
        true => of_cluster(&args, service.as_deref()).await?,
        false => Admin::at(&args.instance.admin, Token::read(&args.instance.token)?).status(service.as_deref()).await?,
    };
    status.balancers.retain(|balancer| is_wanted(balancer, &args));
    match (args.output, service.is_some() && !status.balancers.is_empty()) {
        (Format::Json, _) => print_json(&status)?,
        (Format::Text, true) => {
            let pages: Vec<_> = status.balancers.iter().map(|balancer| text::describe(balancer, &status)).collect();
            print(&pages.join("\n"))?;
        }
        (Format::Text, false) => print(&text::list(&status))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Gets the status from a cluster's pods. It prefers a balancer's holder, whose probes and ways to the members are
/// the ones that count.
async fn of_cluster(args: &StatusArgs, service: Option<&str>) -> Result<StatusView> {
    let pods = Connection::by_context(args.instance.context.as_deref()).await?.admin_pods(&args.namespace).await?;
    let first = chosen_pod(&pods, &args.instance, &args.namespace)?;
    let status = Admin::Pod(first).status(service).await?;
    let addresses = status
        .balancers
        .iter()
        .filter(|_| service.is_some() && args.instance.node.is_none())
        .flat_map(|balancer| &balancer.address_details);
    match addresses.filter_map(|address| pods.iter().find(|pod| address.holder.as_ref() == Some(&pod.node))).next() {
        Some(holder) if holder.node != first.node => Ok(Admin::Pod(holder).status(service).await.unwrap_or(status)),
        _ => Ok(status),
    }
}

/// The pod on the node that `--node` names, or else the first.
pub fn chosen_pod<'a>(pods: &'a [AdminPod], instance: &InstanceArgs, namespace: &str) -> Result<&'a AdminPod> {
    pods.iter().find(|pod| instance.node.as_ref().is_none_or(|node| *node == pod.node)).with_context(|| {
        let node = instance.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        format!("no Loadline pod runs in the namespace {namespace}{node}; see --namespace and --node")
    })
}

fn is_wanted(balancer: &BalancerView, args: &StatusArgs) -> bool {
    let has_tag = |tag: &String| match tag.split_once('=') {
        Some((key, value)) => balancer.tags.get(key).is_some_and(|actual| actual == value),
        None => balancer.tags.contains_key(tag),
    };
    args.tag.iter().all(has_tag)
        && args.project.as_ref().is_none_or(|project| *project == balancer.project)
        && (args.name.is_none() || args.name == balancer.display_name)
}

/// Succeeds once this pod has taken over. A 404 counts as started too: a release that lacks this path can't hand over
/// either, so its pod must stop first.
pub async fn started(StartedArgs { instance, admin }: StartedArgs) -> Result<ExitCode> {
    let (status, _) = Admin::at(&admin, None).get(&format!("/healthz/{instance}")).await?;
    ensure!(
        matches!(status, StatusCode::OK | StatusCode::NOT_FOUND),
        "this pod has not taken over from the last one yet"
    );
    Ok(ExitCode::SUCCESS)
}
