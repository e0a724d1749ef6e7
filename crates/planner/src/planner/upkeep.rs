//! The work that the inputs require of the caller, besides jobs and plans.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use loadline_model::{BgpPlans, Endpoint, ObjectRef, PodRef, Record};

use super::Planner;
use crate::world::{IndexKey, View};

impl Planner {
    /// The Secrets that lack the finalizer although they are in use (true), or have it although they aren't (false).
    /// Each is listed until the inputs show it mended.
    pub fn secrets_to_mark(&mut self) -> Vec<(ObjectRef, bool)> {
        self.world.secrets_to_mark()
    }

    /// The pods that are not ready yet, of Services that have a readiness gate. Each comes with its namespace and the
    /// gate, which the pod may or may not have.
    pub fn waiting_pods(&self) -> BTreeSet<(String, PodRef, String)> {
        let with_gate = |(record, _, pod): (&Record, _, &PodRef)| {
            Some((record.service.namespace.clone(), pod.clone(), record.intent.readiness_gate.clone()?))
        };
        waiting_endpoints(&View::new(&self.world)).filter_map(with_gate).collect()
    }

    /// The addresses of the [waiting pods](Self::waiting_pods).
    pub fn waiting_addresses(&self) -> BTreeMap<PodRef, Vec<IpAddr>> {
        let mut addresses = BTreeMap::<_, Vec<_>>::new();
        for (_, endpoint, pod) in waiting_endpoints(&View::new(&self.world)) {
            addresses.entry(pod.clone()).or_default().push(endpoint.address);
        }
        addresses
    }

    pub fn bgp_plans(&self) -> BgpPlans {
        View::new(&self.world).bgp_plans()
    }

    /// The BGP identifiers that the operator has set, by the BgpPeer's name.
    pub fn router_ids(&self) -> BTreeMap<String, Ipv4Addr> {
        let peers = View::new(&self.world).peer_details().iter();
        peers.filter_map(|(name, details)| Some((name.clone(), details.router_id?))).collect()
    }

    /// The DNS names to resolve. The caller looks each one up, and gives the answer back as
    /// [`Resolved`](loadline_model::Change::Resolved).
    pub fn names_to_resolve(&self) -> BTreeSet<String> {
        let view = View::new(&self.world);
        let of_auth_servers = view.auth_names_to_resolve(view.served_ingresses());
        view.names_to_resolve().into_iter().chain(view.ingress_names_to_resolve()).chain(of_auth_servers).collect()
    }
}

fn waiting_endpoints<'a>(view: &View<'a>) -> impl Iterator<Item = (&'a Record, &'a Endpoint, &'a PodRef)> {
    view.records_with(&IndexKey::WithReadinessGate).flat_map(|record| {
        let endpoints = view.slices(&record.service).flat_map(|slice| &slice.endpoints);
        endpoints.filter_map(move |endpoint| Some((record, endpoint, endpoint.waiting_pod.as_deref()?)))
    })
}
