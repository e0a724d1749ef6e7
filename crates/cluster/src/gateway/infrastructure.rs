//! The objects for a Gateway that asks for labels or annotations on its infrastructure: a headless Service, which is
//! the Gateway's name inside the cluster, and EndpointSlices with its addresses.

use loadline_model::gateway::Infrastructure;
use loadline_model::{Family, ObjectRef, Report, hash_bytes, is_label};
use loadline_objects::kinds::endpoint_slice::SERVICE_LABEL;
use loadline_objects::{Kind, ObjectId};
use serde_json::{Value, json};

use super::detail::{MADE_KEY, Made};
use super::writer::{Step, Work};
use crate::FIELD_MANAGER;
use crate::generate::MANAGED_BY;
use crate::mirror::{Known, Mirror};

pub(super) const GATEWAY_LABEL: &str = "gateway.networking.k8s.io/gateway-name";
const CLASS_LABEL: &str = "gateway.networking.k8s.io/gateway-class-name";
/// The limit on a Service's name and on a label's value.
const MAX_NAME: usize = 63;

pub(super) struct Gateway<'a> {
    pub name: &'a ObjectRef,
    pub uid: &'a str,
    pub api_version: &'a str,
    pub class: &'a str,
}

/// One object as it should be.
struct Wanted {
    id: ObjectId,
    /// The fields that are kept in step.
    content: Value,
    /// A field that is only set at creation, with its value.
    fixed: (&'static str, Value),
}

impl Gateway<'_> {
    /// Returns `None` if the cluster has just the objects that the report asks for.
    pub fn work(&self, report: Option<&Report>, mirror: &Mirror) -> Option<Work> {
        let mut wanted = report.map(|report| self.wanted(report)).unwrap_or_default();
        let is_foreign = |known: &&Known| self.owned(known).is_none();
        let taken =
            wanted.iter().find_map(|wanted| Some((wanted.id.clone(), mirror.get(&wanted.id).filter(is_foreign)?)));
        if taken.is_some() {
            // A slice would add the Gateway's addresses to the other Service.
            wanted.clear();
        }
        let mut steps = self.removals(&wanted, mirror);
        steps.extend(wanted.into_iter().filter_map(|wanted| self.step(mirror.get(&wanted.id), wanted)));
        // The garbage collector is about to delete what an earlier Gateway of this name had.
        let is_leftover = |known: &Known| made(known).is_some_and(|made| made.gateway == *self.name);
        steps.extend(taken.filter(|(_, known)| !is_leftover(known)).map(|(id, _)| {
            Step::Fail(format!("{id} exists, and is not this Gateway's; delete it, or rename the Gateway"))
        }));
        (!steps.is_empty()).then_some(Work::Steps(steps))
    }

    fn owned<'k>(&self, known: &'k Known) -> Option<&'k Made> {
        made(known).filter(|made| made.gateway_uid == self.uid)
    }

    fn removals(&self, wanted: &[Wanted], mirror: &Mirror) -> Vec<Step> {
        let kinds = [Kind::EndpointSlice, Kind::Service].into_iter();
        kinds
            .flat_map(|kind| mirror.in_namespace(kind, &self.name.namespace))
            .filter(|(id, known)| self.owned(known).is_some() && wanted.iter().all(|wanted| wanted.id != **id))
            .map(|(id, known)| Step::Delete(id.clone(), known.revision.clone()))
            .collect()
    }

    fn step(&self, known: Option<&Known>, Wanted { id, mut content, fixed: (field, value) }: Wanted) -> Option<Step> {
        let Some(known) = known else {
            content["metadata"]["ownerReferences"] = json!([{
                "apiVersion": self.api_version,
                "kind": Kind::Gateway.name(),
                "name": self.name.name,
                "uid": self.uid,
                "controller": true,
            }]);
            content[field] = value;
            return Some(Step::Create(id, content));
        };
        let present = self.owned(known).map(|made| &made.content).filter(|present| !covers(present, &content))?;
        for section in ["labels", "annotations"] {
            for key in present["metadata"][section].as_object().into_iter().flat_map(|entries| entries.keys()) {
                // A null removes a key that is no longer asked for.
                content["metadata"][section].as_object_mut()?.entry(key).or_insert(Value::Null);
            }
        }
        content["metadata"]["resourceVersion"] = known.revision.version.to_string().into();
        Some(Step::Patch(id, content))
    }

    /// The Service comes first, since no slice may be made for a name that turns out to be taken.
    fn wanted(&self, report: &Report) -> Vec<Wanted> {
        let asks = |asked: &&Infrastructure| !asked.labels.is_empty() || !asked.annotations.is_empty();
        let Some(asked) = report.infrastructure.as_ref().filter(asks) else { return Vec::new() };
        let (name, metadata) = (service_name(&self.name.name, self.class), self.metadata(asked));
        let service = Wanted {
            id: ObjectId::new(Kind::Service, &self.name.namespace, &name),
            content: json!({"metadata": metadata}),
            fixed: ("spec", json!({"clusterIP": "None"})),
        };
        let slice = |family: Family| {
            let addresses = report.addresses.iter().filter(|ip| Family::of(**ip) == family);
            let endpoints: Vec<_> =
                addresses.map(|ip| json!({"addresses": [ip], "conditions": {"ready": true}})).collect();
            let mut content = json!({"metadata": metadata, "endpoints": endpoints});
            content["metadata"]["labels"][SERVICE_LABEL] = name.as_str().into();
            content["metadata"]["labels"][MANAGED_BY] = FIELD_MANAGER.into();
            let id =
                ObjectId::new(Kind::EndpointSlice, &self.name.namespace, format!("{name}-{family}").to_lowercase());
            (!endpoints.is_empty()).then(|| Wanted { id, content, fixed: ("addressType", json!(family)) })
        };
        std::iter::once(service).chain([Family::IPv4, Family::IPv6].into_iter().filter_map(slice)).collect()
    }

    fn metadata(&self, asked: &Infrastructure) -> Value {
        let mut metadata = json!({"labels": asked.labels, "annotations": asked.annotations});
        metadata["labels"][GATEWAY_LABEL] = label_value(&self.name.name).into();
        metadata["labels"][CLASS_LABEL] = label_value(self.class).into();
        metadata["annotations"][MADE_KEY] = format!("{:016x}", hash_bytes(metadata.to_string().as_bytes())).into();
        metadata
    }
}

fn made(known: &Known) -> Option<&Made> {
    known.revision.detail.as_ref()?.made()
}

/// Whether `present` has all that `wanted` has. Keys that others have added cause no write.
fn covers(present: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, wanted)| covers(&present[key], wanted)),
        Value::Array(items) => present.as_array().is_some_and(|present| {
            present.len() == items.len() && present.iter().zip(items).all(|(present, wanted)| covers(present, wanted))
        }),
        _ => present == wanted,
    }
}

fn service_name(gateway: &str, class: &str) -> String {
    let name = format!("{gateway}-{class}");
    if is_label(&name) && name.starts_with(|first: char| first.is_ascii_lowercase()) { name } else { hashed(&name) }
}

fn label_value(name: &str) -> String {
    if name.len() <= MAX_NAME { name.into() } else { hashed(name) }
}

/// A valid name for a Service, which starts like `name` and ends in its hash.
fn hashed(name: &str) -> String {
    let hash = format!("-{:016x}", hash_bytes(name.as_bytes()));
    let letter = (!name.starts_with(|first: char| first.is_ascii_lowercase())).then_some('g');
    let plain = name.chars().map(|character| if character.is_ascii_alphanumeric() { character } else { '-' });
    letter.into_iter().chain(plain).take(MAX_NAME - hash.len()).chain(hash.chars()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seen::Seen;

    fn report(label: &str, addresses: &[&str]) -> Report {
        let (mut report, mut asked) = (Report::default(), Infrastructure::default());
        asked.labels.insert(label.into(), "yes".into());
        report.infrastructure = Some(asked);
        report.addresses = addresses.iter().map(|ip| ip.parse().unwrap()).collect();
        report
    }

    fn steps(report: Option<&Report>, mirror: &Mirror) -> Vec<Step> {
        let (name, api_version) = (&ObjectRef::new("shop", "edge"), Kind::Gateway.api_version());
        match (Gateway { name, uid: "1", api_version, class: "loadline" }).work(report, mirror) {
            Some(Work::Steps(steps)) => steps,
            _ => Vec::new(),
        }
    }

    fn mirror_of(creations: Vec<Step>) -> Mirror {
        let mut mirror = Mirror::default();
        [Kind::Service, Kind::EndpointSlice].into_iter().for_each(|kind| drop(mirror.listed(kind, 0, Vec::new())));
        for step in creations {
            let Step::Create(id, mut body) = step else { panic!("{step:?}") };
            (body["metadata"]["name"], body["metadata"]["namespace"]) = (id.name.into(), id.namespace.into());
            mirror.changed(Seen::decoded(serde_json::from_value(body).unwrap(), id.kind));
        }
        mirror
    }

    #[test]
    fn the_objects_are_made_once_and_follow_the_report() {
        let first = report("a", &["192.0.2.1", "2001:db8::1"]);
        let mirror = mirror_of(steps(Some(&first), &Mirror::default()));
        assert!(steps(Some(&first), &mirror).is_empty());
        let edits = steps(Some(&report("b", &["192.0.2.1"])), &mirror);
        let [Step::Delete(slice, _), Step::Patch(service, patch), Step::Patch(..)] = &edits[..] else {
            panic!("{edits:?}")
        };
        assert_eq!([&slice.name, &service.name], ["edge-loadline-ipv6", "edge-loadline"]);
        assert_eq!(patch["metadata"]["labels"].get("a"), Some(&Value::Null));
        assert!(matches!(steps(None, &mirror)[..], [Step::Delete(..), Step::Delete(..), Step::Delete(..)]));
    }

    #[test]
    fn a_service_that_is_not_the_gateways_is_left_alone() {
        let id = ObjectId::new(Kind::Service, "shop", "edge-loadline");
        let mirror = mirror_of(vec![Step::Create(id, json!({"spec": {"clusterIP": "None"}}))]);
        assert!(matches!(steps(Some(&report("a", &["192.0.2.1"])), &mirror)[..], [Step::Fail(_)]));
        assert!(steps(None, &mirror).is_empty());
    }

    #[test]
    fn any_gateway_gets_a_valid_name_of_its_own() {
        let long = "a".repeat(100);
        let names = ["a.b", "a-b", "1a", &long, &format!("{long}b")].map(|gateway| service_name(gateway, "loadline"));
        assert!(names.iter().all(|name| is_label(name) && name.as_bytes()[0].is_ascii_lowercase()), "{names:?}");
        assert_eq!(names.iter().collect::<std::collections::BTreeSet<_>>().len(), names.len());
    }
}
