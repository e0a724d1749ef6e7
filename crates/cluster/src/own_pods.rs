//! Watches this machine's pods, to learn of a deletion when the kubelet does. Its EndpointSlice may follow a second
//! later, and by then an app that stops at once has refused clients.

use std::collections::HashSet;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, ListParams, WatchEvent, WatchParams};
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep, timeout};

use super::backoff::{Backoff, jittered};
use super::roster::Roster;
use super::watch::{HEALTHY_WATCH, MAX_SILENCE, MIN_WATCH};
use super::{Message, RequestError, request};

/// The status of a watch whose version is too old.
const GONE: u16 = 410;
/// A refusal is likely to last, so it is not worth many requests.
const PAUSE_WHEN_FORBIDDEN: Duration = Duration::from_secs(60);

pub(super) async fn watch(roster: Roster, machine: String, messages: Sender<Message>) {
    let (mut backoff, mut has_warned) = (Backoff::default(), false);
    loop {
        let began = Instant::now();
        // The other watches report an API server that is away.
        if let Err(error) = follow(&roster, &machine, &messages).await
            && error.code().is_some_and(|code| code != GONE)
        {
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("a pod gets clients until its EndpointSlice shows its deletion, since {error}");
            }
            if error.is_forbidden() {
                sleep(PAUSE_WHEN_FORBIDDEN).await;
            }
        }
        if began.elapsed() >= HEALTHY_WATCH {
            backoff = Backoff::default();
        }
        sleep(backoff.next_pause()).await;
    }
}

async fn follow(roster: &Roster, machine: &str, messages: &Sender<Message>) -> Result<(), RequestError> {
    // Only new deletions matter, so a list of one pod gives the version. With an old etcd, a watch needs one.
    let (client, pods) = (&roster.client, ApiResource::erase::<Pod>(&()));
    let own = Api::<DynamicObject>::namespaced_with(client.clone(), &roster.namespace, &pods);
    let version = request(own.list(&ListParams::default().limit(1))).await?.metadata.resource_version;

    let params = WatchParams::default().fields(&format!("spec.nodeName={machine}"));
    let params = params.timeout(jittered(MIN_WATCH).as_secs() as u32);
    let pods = Api::<DynamicObject>::all_with(client.clone(), &pods);
    let mut events = std::pin::pin!(request(pods.watch(&params, &version.unwrap_or_default())).await?);
    // These are the UIDs of the pods whose deletion has been reported.
    let mut known = HashSet::new();
    while let Some(event) = timeout(MAX_SILENCE, events.try_next()).await.unwrap_or(Ok(None))? {
        let is_terminating = |pod: &DynamicObject| pod.metadata.deletion_timestamp.is_some();
        let deleted = match event {
            WatchEvent::Modified(pod) if is_terminating(&pod) && known.insert(pod.metadata.uid.clone()) => pod,
            WatchEvent::Deleted(pod) if !known.remove(&pod.metadata.uid) => pod,
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            _ => continue,
        };
        let _ = messages.send(Message::PodDeleted(addresses(&deleted))).await;
    }
    Ok(())
}

/// A pod that has ended may have left its address to another, and one on the host's network has none of its own.
fn addresses(pod: &DynamicObject) -> Vec<IpAddr> {
    let (spec, status) = (&pod.data["spec"], &pod.data["status"]);
    let listed = status["podIPs"].as_array().filter(|_| status["phase"] == "Running" && spec["hostNetwork"] != true);
    listed.into_iter().flatten().filter_map(|entry| entry["ip"].as_str()?.parse().ok()).collect()
}
