//! RoutePolicy, which puts guards and headers on the routes of Gateway API.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use loadline_model::gateway::{GROUP, TargetRef};
use loadline_model::{Diagnostic, GuardSettings, HeaderEdits, Input, RoutePolicySpec, Spec, quoted};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::gateway::{is_token, resource};
use crate::definition::{Column, Definition};
use crate::document::{Decoded, Document, Faults};
use crate::fields::{Converted, invalid};
use crate::row::{Row, Watch};

pub(super) const ROW: Row = Row {
    is_namespaced: true,
    watch: Watch::GATEWAY_API,
    ..Row::custom("RoutePolicy", "routepolicies", decode, DEFINITION)
};
const DEFINITION: Definition = Definition {
    status: Some("Under ancestors, whether the policy is in force on each Gateway."),
    labels: &[("gateway.networking.k8s.io/policy", "Inherited")],
    ..Definition::of::<WholeSpec>(&[
        Column::text("Target", ".spec.targetRefs[0].name"),
        Column::text("Accepted", ".status.ancestors[0].conditions[?(@.type==\"Accepted\")].status"),
        Column::AGE,
    ])
};
const TARGET_KINDS: [&str; 3] = ["HTTPRoute", "GRPCRoute", "Gateway"];
const MAX_TARGETS: usize = 16;
const MAX_HEADERS: usize = 64;
const MAX_HEADER_VALUE: usize = 4096;
/// The fields of [`TargetsAndHeaders`].
const NON_GUARD_FIELDS: [&str; 3] = ["targetRefs", "requestHeaders", "responseHeaders"];
/// An edit of one of these would change where a message ends, or what the connection is used for.
const FIXED_HEADERS: [&str; 8] =
    ["connection", "content-length", "host", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];
/// This entry of `allow` is no address, so the planner refuses every request.
const UNREADABLE: &str = "(the policy can't be read)";

/// Guards and headers for HTTPRoutes and GRPCRoutes. While a policy is at fault, its routes answer 503.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "the parts are read one by one, since flattening would hide a misspelt field")]
struct WholeSpec {
    #[serde(flatten)]
    targets_and_headers: TargetsAndHeaders,
    #[serde(flatten)]
    guards: GuardSettings,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TargetsAndHeaders {
    /// The routes or Gateways that the policy is for, in its own namespace.
    #[schemars(length(min = 1, max = MAX_TARGETS))]
    target_refs: Vec<Target>,
    /// Changes to each request's headers.
    request_headers: Option<Headers>,
    /// Changes to each response's headers.
    response_headers: Option<Headers>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Target {
    /// The default is the only choice.
    #[schemars(extend("enum" = [GROUP]))]
    group: Option<String>,
    #[schemars(extend("enum" = TARGET_KINDS))]
    kind: String,
    #[schemars(length(min = 1, max = 253))]
    name: String,
    /// The name of one of a route's rules, or of a Gateway's listeners. The default is all of them.
    section_name: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
struct Headers {
    /// Each of these replaces any header of its name.
    #[schemars(length(max = MAX_HEADERS))]
    set: Option<Vec<Header>>,
    /// The names of the headers to remove.
    #[schemars(length(max = MAX_HEADERS))]
    remove: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
struct Header {
    name: String,
    #[schemars(length(max = MAX_HEADER_VALUE))]
    value: String,
}

fn decode(document: &Document<'_>) -> Decoded<Vec<Input>> {
    match read(document) {
        Ok(spec) => Ok(inputs(document, spec)),
        Err(Faults(faults)) => Ok(refusing(document, faults)?),
    }
}

/// A policy that closes the targets of one that can't be read. Keeping its last good form, or none, could leave a
/// guard open. The faults come back if not even a target can be read.
pub(crate) fn refusing(document: &Document<'_>, faults: Vec<Diagnostic>) -> Result<Vec<Input>, Vec<Diagnostic>> {
    let written = document.json["spec"]["targetRefs"].as_array().into_iter().flatten();
    let named = |target: &Value| {
        let kind = target["kind"].as_str()?;
        let kind = TARGET_KINDS.iter().find(|known| known.eq_ignore_ascii_case(kind))?;
        target_ref(kind, target["name"].as_str()?, target["sectionName"].as_str())
    };
    let mut spec = RoutePolicySpec::default();
    spec.targets = written.filter_map(named).collect();
    if spec.targets.is_empty() {
        return Err(faults);
    }
    (spec.guards.allow, spec.faults) = (vec![UNREADABLE.into()], faults);
    Ok(inputs(document, spec))
}

fn inputs(document: &Document<'_>, spec: RoutePolicySpec) -> Vec<Input> {
    let metadata = ObjectMeta::deserialize(&document.json["metadata"]).unwrap_or_default();
    resource(document, &metadata, Spec::RoutePolicy(Box::new(spec))).into_iter().collect()
}

fn read(document: &Document<'_>) -> Decoded<RoutePolicySpec> {
    let mut spec = RoutePolicySpec::default();
    spec.guards = part(document, |field| !NON_GUARD_FIELDS.contains(&field))?;
    if document.json["spec"]["allow"].as_array().is_some_and(Vec::is_empty) {
        return Err(invalid("spec.allow", "is empty; list the clients to admit, or remove it to admit everyone").into());
    }
    let written: TargetsAndHeaders = part(document, |field| NON_GUARD_FIELDS.contains(&field))?;
    spec.targets = targets(&written.target_refs)?;
    spec.request_headers = header_edits("spec.requestHeaders", written.request_headers.unwrap_or_default())?;
    spec.response_headers = header_edits("spec.responseHeaders", written.response_headers.unwrap_or_default())?;
    Ok(spec)
}

/// Reads some of the spec's fields.
fn part<T: DeserializeOwned>(document: &Document<'_>, has_field: impl Fn(&str) -> bool) -> Decoded<T> {
    let mut json = document.json.clone();
    if let Some(fields) = json.get_mut("spec").and_then(Value::as_object_mut) {
        fields.retain(|field, value| has_field(field) && !value.is_null());
    }
    Document { json: &json, ..*document }.spec()
}

fn targets(written: &[Target]) -> Converted<Vec<TargetRef>> {
    if !(1..=MAX_TARGETS).contains(&written.len()) {
        return Err(invalid("spec.targetRefs", format!("must have 1 to {MAX_TARGETS} entries")));
    }
    let target = |(index, Target { group, kind, name, section_name }): (usize, &Target)| {
        let is_known = group.as_ref().is_none_or(|group| group == GROUP) && TARGET_KINDS.contains(&kind.as_str());
        target_ref(kind, name, section_name.as_deref()).filter(|_| is_known && !name.is_empty()).ok_or_else(|| {
            let problem = format!("must name an HTTPRoute, a GRPCRoute or a Gateway, of the group {GROUP}");
            invalid(&format!("spec.targetRefs[{index}]"), problem)
        })
    };
    written.iter().enumerate().map(target).collect()
}

fn target_ref(kind: &str, name: &str, section: Option<&str>) -> Option<TargetRef> {
    serde_json::from_value(json!({"group": GROUP, "kind": kind, "name": name, "sectionName": section})).ok()
}

fn header_edits(parent: &str, Headers { set, remove }: Headers) -> Converted<HeaderEdits> {
    let set = set.into_iter().flatten().enumerate();
    let set = set.map(|(index, header)| (format!("{parent}.set[{index}]"), header.name, Some(header.value)));
    let remove = remove.into_iter().flatten().enumerate();
    let remove = remove.map(|(index, name)| (format!("{parent}.remove[{index}]"), name, None));
    let mut edits = HeaderEdits::new();
    for (field, name, value) in set.chain(remove) {
        let name = name.to_ascii_lowercase();
        let is_unfit = |value: &String| value.len() > MAX_HEADER_VALUE || value.contains(char::is_control);
        let problem = match () {
            () if !is_token(&name) => "which is no header's name",
            () if FIXED_HEADERS.contains(&name.as_str()) => "which only the proxy may change; remove the entry",
            () if edits.contains_key(&name) => "as an earlier entry does; remove one",
            () if value.as_ref().is_some_and(is_unfit) => "whose value must be one line of up to 4096 bytes",
            () if edits.len() == 2 * MAX_HEADERS => "beyond the 128 headers that a policy may change",
            () => {
                edits.insert(name, value);
                continue;
            }
        };
        return Err(invalid(&field, format!("names {}, {problem}", quoted(&name))));
    }
    Ok(edits)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::Manifest;

    fn policy(metadata: &str, fields: &str) -> RoutePolicySpec {
        let head = format!("apiVersion: loadline.io/v1alpha1\nkind: RoutePolicy\nmetadata: {{name: web, {metadata}}}");
        let text = format!("{head}\nspec: {{targetRefs: [{{kind: HTTPRoute, name: web}}], {fields}}}\n");
        let inputs = Manifest::parse("web.yaml", &text).objects.remove(0).content.unwrap();
        let [Input::Resource(_, Some(resource))] = &inputs[..] else { panic!("{inputs:?}") };
        let Spec::RoutePolicy(spec) = &resource.spec else { panic!("{resource:?}") };
        (**spec).clone()
    }

    #[test]
    fn a_policy_has_its_guards_and_its_headers_in_lower_case() {
        let spec = policy("", "allow: [10.0.0.0/8], requestHeaders: {set: [{name: A, value: b}], remove: [C]}");
        assert_eq!((spec.guards.allow, spec.faults), (vec!["10.0.0.0/8".to_owned()], vec![]));
        assert_eq!(spec.request_headers, [("a".into(), Some("b".into())), ("c".into(), None)].into());
    }

    #[test]
    fn a_policy_that_cannot_be_read_closes_its_targets() {
        for (metadata, fields, key) in [
            ("", "alow: [10.0.0.0/8]", "spec.alow"),
            ("", "allow: []", "spec.allow"),
            ("", "satisfyAny: true, basicAuth: {secrets: users}", "spec.basicAuth.secrets"),
            ("", "rateLimit: {perSecond: -1}", "spec.rateLimit.perSecond"),
            ("", "responseHeaders: {remove: [Content-Length]}", "spec.responseHeaders.remove[0]"),
            ("annotations: {a: 1}", "allow: [10.0.0.0/8]", "a"),
        ] {
            let spec = policy(metadata, fields);
            assert_eq!((spec.faults[0].key.as_str(), spec.targets[0].name.as_str()), (key, "web"));
            assert_eq!((spec.guards.allow, spec.guards.satisfy_any), (vec![UNREADABLE.to_owned()], false));
        }
    }
}
