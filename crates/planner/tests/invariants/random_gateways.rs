//! Generates Gateway API's objects and what they name, from so few names that they often meet.

use loadline_model::gateway::{CONTROLLER, GROUP};
use loadline_model::{
    Change, Input, Inputs, NATIVE_CLASS, ObjectRef, Owner, Resource, ResourceId, ResourceKind, Service, Spec,
};
use serde_json::{Value, from_value, json};

use crate::random_inputs::{self, Dice, NAMESPACES, SERVICES, Step};

const HOSTNAMES: [Option<&str>; 3] = [None, Some("one.test"), Some("*.test")];

fn input(dice: &mut Dice, kind: ResourceKind, name: ObjectRef, spec: Option<Spec>) -> Input {
    let created = Some(dice.pick(&[1, 2]));
    Input::Resource(ResourceId::new(kind, name), spec.map(|spec| Resource::new(created, 1, spec)))
}

fn class_spec(controller: &str) -> Spec {
    Spec::Class(from_value(json!({"controllerName": controller})).unwrap())
}

pub fn class() -> Input {
    let id = ResourceId::new(ResourceKind::GatewayClass, ObjectRef::new("", "class"));
    Input::Resource(id, Some(Resource::new(None, 1, class_spec(CONTROLLER))))
}

fn namespaces(dice: &mut Dice) -> Value {
    json!({"from": dice.pick(&["All", "All", "Same", "Selector"]), "selector": {"matchLabels": {"team": "yes"}}})
}

fn listeners(dice: &mut Dice) -> Vec<Value> {
    let mut listener = |name: &str| {
        let (protocol, port) = dice.pick(&[("HTTP", 80), ("HTTP", 80), ("HTTPS", 443), ("TLS", 443), ("TCP", 81)]);
        let secret = json!({"name": "tls", "namespace": dice.pick(&NAMESPACES)});
        json!({
            "name": name, "protocol": protocol, "port": port, "hostname": dice.pick(&HOSTNAMES),
            "tls": {"certificateRefs": [secret]}, "allowedRoutes": {"namespaces": namespaces(dice)},
        })
    };
    vec![listener("first"), listener("second")]
}

fn parent(dice: &mut Dice, kinds: &[&str]) -> Value {
    json!({"kind": dice.pick(kinds), "name": "edge", "namespace": dice.pick(&["a", "a", "a", "b"])})
}

/// A source gives both of a Gateway's inputs in one batch.
fn gateway(dice: &mut Dice, inputs: &Inputs) -> Vec<Input> {
    let name = ObjectRef::new(dice.pick(&["a", "a", "b"]), "edge");
    let spec = dice.maybe(|dice| {
        let addresses = dice.pick(&[json!([]), json!([]), json!([{"value": "192.0.2.2"}])]);
        let spec = json!({
            "gatewayClassName": "class", "listeners": listeners(dice), "addresses": addresses,
            "allowedListeners": {"namespaces": namespaces(dice)},
        });
        Spec::Gateway(from_value(spec).unwrap())
    });
    let service = spec.as_ref().map(|_| Service {
        is_load_balancer: true,
        class: Some(NATIVE_CLASS.into()),
        annotations: if dice.below(4) == 0 { dice.keys() } else { Default::default() },
        ..Service::default()
    });
    let service = random_inputs::edited(Owner::gateway(&name).stored_name(), service, inputs);
    vec![service, input(dice, ResourceKind::Gateway, name, spec)]
}

fn route(dice: &mut Dice) -> Spec {
    let backend = json!({"name": dice.pick(&SERVICES[..2]), "namespace": dice.pick(&NAMESPACES), "port": 80});
    let hostnames = Vec::from_iter(dice.pick(&HOSTNAMES));
    let parents = [parent(dice, &["Gateway"]), parent(dice, &["ListenerSet"])];
    let spec = json!({"parentRefs": parents, "hostnames": hostnames, "rules": [{"backendRefs": [backend]}]});
    Spec::Route(from_value(spec).unwrap())
}

fn grant(dice: &mut Dice) -> Spec {
    let from = ["HTTPRoute", "TCPRoute", "Gateway"]
        .map(|kind| json!({"group": GROUP, "kind": kind, "namespace": dice.pick(&NAMESPACES)}));
    let to = ["Service", "Secret"].map(|kind| json!({"group": "", "kind": kind}));
    Spec::Grant(from_value(json!({"from": from, "to": to})).unwrap())
}

fn tls_policy(dice: &mut Dice) -> Spec {
    let validation = json!({"hostname": "pod.test", "caCertificateRefs": [{"kind": "ConfigMap", "name": "ca"}]});
    let target = json!({"group": "", "kind": "Service", "name": dice.pick(&SERVICES[..2])});
    Spec::BackendTls(from_value(json!({"targetRefs": [target], "validation": validation})).unwrap())
}

fn resource(dice: &mut Dice) -> Input {
    use ResourceKind::*;
    let kinds = [
        GatewayClass,
        ListenerSet,
        HttpRoute,
        HttpRoute,
        HttpRoute,
        TcpRoute,
        TlsRoute,
        ReferenceGrant,
        BackendTlsPolicy,
    ];
    let kind = dice.pick(&kinds);
    let spec = dice.maybe(|dice| match kind {
        GatewayClass => class_spec(dice.pick(&[CONTROLLER, CONTROLLER, "other.test/gateway"])),
        ListenerSet => {
            let spec = json!({"parentRef": parent(dice, &["Gateway"]), "listeners": listeners(dice)});
            Spec::ListenerSet(from_value(spec).unwrap())
        }
        ReferenceGrant => grant(dice),
        BackendTlsPolicy => tls_policy(dice),
        _ => route(dice),
    });
    let name = match kind {
        GatewayClass => ObjectRef::new("", "class"),
        ListenerSet => dice.name(&["edge"]),
        _ => dice.name(&["one", "two"]),
    };
    input(dice, kind, name, spec)
}

pub fn backend(dice: &mut Dice, inputs: &Inputs) -> Vec<Input> {
    let name = dice.name(&SERVICES[..2]);
    let service =
        dice.maybe(|dice| Service { is_load_balancer: false, annotations: dice.keys(), ..random_inputs::service(80) });
    let slice = dice.maybe(|_| random_inputs::slice(&name.name, &["10.1.0.1"], 80));
    vec![Change::Slice(name.clone(), slice).into(), random_inputs::edited(name, service, inputs)]
}

pub fn steps(dice: &mut Dice, inputs: &Inputs) -> Vec<Step> {
    let inputs = match dice.below(16) {
        0..2 => gateway(dice, inputs),
        2..9 => vec![resource(dice)],
        9..11 => backend(dice, inputs),
        11 => {
            let labels = dice.maybe(|dice| [("team".into(), dice.pick(&["yes", "no"]).into())].into());
            vec![Input::NamespaceLabels(dice.pick(&NAMESPACES).into(), labels)]
        }
        12 => vec![Input::CaBundle(dice.name(&["ca"]), dice.maybe(|dice| dice.pick(&["", "one", "two"]).into()))],
        13 => vec![random_inputs::object(dice).into()],
        _ => return vec![random_inputs::step(dice, inputs)],
    };
    inputs.into_iter().map(Step::Input).collect()
}
