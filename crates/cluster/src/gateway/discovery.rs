//! Which kinds of Gateway API a cluster serves, and in which versions. RoutePolicy counts as one of them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::Client;
use kube::api::GetParams;
use kube::core::Request;
use loadline_model::gateway::GROUP;
use loadline_objects::Kind;

use crate::{RequestError, request};

/// The newest `apiVersion` of each kind that both the cluster and Loadline have.
pub(crate) type Served = BTreeMap<Kind, &'static str>;

fn kinds() -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(|kind| kind.resource().is_some() && kind.watch().is_for_gateways)
}

/// Whether a cluster can serve nothing newer than this.
pub(super) fn is_complete(served: &Served) -> bool {
    kinds().all(|kind| served.get(&kind) == Some(&kind.api_version()))
}

/// On a cluster without Gateway API, this makes a single request.
pub(crate) async fn discover(client: &Client) -> Result<Served, RequestError> {
    let question = Request::new("/apis").get(GROUP, &GetParams::default()).map_err(kube::Error::BuildRequest)?;
    let group = if_found(request(client.request::<APIGroup>(question)).await)?;
    let mut plurals = BTreeMap::new();
    let policy_version = group.is_some().then(|| Kind::RoutePolicy.api_version().to_owned());
    let versions = group.into_iter().flat_map(|group| group.versions).map(|version| version.group_version);
    for version in versions.chain(policy_version) {
        let list = if_found(request(client.list_api_group_resources(&version)).await)?;
        let names = list.into_iter().flat_map(|list| list.resources).map(|resource| resource.name);
        plurals.insert(version, names.collect::<Vec<_>>());
    }
    Ok(newest(&plurals))
}

fn if_found<T>(answer: Result<T, RequestError>) -> Result<Option<T>, RequestError> {
    match answer {
        Err(error) if error.code() == Some(404) => Ok(None),
        answer => answer.map(Some),
    }
}

/// `plurals` has the resources of each `apiVersion`.
fn newest(plurals: &BTreeMap<String, Vec<String>>) -> Served {
    let has = |version: &str, kind: Kind| plurals.get(version).into_iter().flatten().any(|name| name == kind.plural());
    kinds().filter_map(|kind| Some((kind, kind.api_versions().find(|version| has(version, kind))?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_watched_in_the_newest_version_that_has_the_fields() {
        let version = |name, plurals: &str| (format!("{GROUP}/{name}"), plurals.split(' ').map(String::from).collect());
        let served = newest(&BTreeMap::from([
            version("v1", "gateways"),
            version("v1beta1", "gateways referencegrants"),
            version("v1alpha2", "referencegrants tlsroutes backendtlspolicies"),
            version("v1alpha3", "tlsroutes"),
        ]));
        let found: Vec<_> = served.iter().map(|(kind, version)| (*kind, &version[GROUP.len() + 1..])).collect();
        assert_eq!(found, [(Kind::Gateway, "v1"), (Kind::TlsRoute, "v1alpha3"), (Kind::ReferenceGrant, "v1beta1")]);
        assert!(!is_complete(&served));
    }
}
