//! Generates Ingresses, their classes and what they name, from so few names that they often meet.

use std::sync::Arc;

use loadline_model::ingress::{CONTROLLER, NGINX_PREFIX};
use loadline_model::{
    Input, Inputs, NATIVE_CLASS, ObjectRef, OpaqueSecret, Owner, Resource, ResourceId, ResourceKind, Service, Spec,
};
use serde_json::{Map, from_value, json};

use crate::random_gateways::backend;
use crate::random_inputs::{self, Dice, SERVICES, Step};

pub const TAKEN_CLASS: &str = "nginx";
const ANNOTATIONS: [(&str, &str); 12] = [
    ("use-regex", "true"),
    ("rewrite-target", "/x"),
    ("canary", "true"),
    ("canary", "true"),
    ("server-snippet", "deny all;"),
    ("server-alias", "two.test"),
    ("from-to-www-redirect", "true"),
    ("auth-tls-secret", "ca"),
    ("custom-headers", "headers"),
    ("default-backend", SERVICES[1]),
    ("ssl-passthrough", "true"),
    ("backend-protocol", "HTTPS"),
];

fn ingress(dice: &mut Dice) -> Input {
    let spec = dice.maybe(|dice| {
        let keys = (0..dice.below(3)).map(|_| dice.pick(&ANNOTATIONS));
        let annotations: Map<_, _> = keys.map(|(name, text)| (format!("{NGINX_PREFIX}{name}"), text.into())).collect();
        let backend = json!({"Service": [dice.pick(&SERVICES[..2]), {"Number": 80}]});
        let kind = dice.pick(&["Prefix", "Prefix", "ImplementationSpecific"]);
        let path = json!({"path": dice.pick(&["/", "/", "/a/"]), "kind": kind, "backend": backend});
        let host = dice.pick(&[None, Some("one.test"), Some("one.test"), Some("two.test"), Some("*.test")]);
        let spec = json!({
            "annotations": annotations,
            "class": dice.pick(&[None, Some("class"), Some(TAKEN_CLASS), Some(TAKEN_CLASS), Some(TAKEN_CLASS)]),
            "default_backend": dice.pick(&[None, Some(&backend)]),
            "tls": dice.pick(&[json!([]), json!([{"hosts": ["one.test"], "secret": "tls"}])]),
            "rules": [{"host": host, "paths": [path]}],
        });
        Resource::new(Some(dice.pick(&[1, 2])), 1, Spec::Ingress(from_value(spec).unwrap()))
    });
    Input::Resource(ResourceId::new(ResourceKind::Ingress, dice.name(&["one", "two", "three"])), spec)
}

/// A source gives both of a class's inputs in one batch.
fn class(dice: &mut Dice, inputs: &Inputs) -> Vec<Input> {
    let name = dice.pick(&["class", TAKEN_CLASS]);
    let spec = dice.maybe(|dice| {
        let controller = dice.pick(&[CONTROLLER, CONTROLLER, "other.test/ingress"]);
        let spec = json!({"controller": controller, "is_default": dice.below(2) == 0, "has_parameters": false});
        Resource::new(None, 1, Spec::IngressClass(from_value(spec).unwrap()))
    });
    let (key, text) =
        dice.pick(&[("nginx-config-map", "a/settings"), ("ssl-passthrough", "true"), ("http-port", "81")]);
    let service = spec.as_ref().map(|_| Service {
        is_load_balancer: true,
        class: Some(NATIVE_CLASS.into()),
        annotations: [(format!("loadline.io/{key}"), text.into())].into(),
        ..Service::default()
    });
    let service = random_inputs::edited(Owner::IngressClass(name.into()).stored_name(), service, inputs);
    vec![service, Input::Resource(ResourceId::new(ResourceKind::IngressClass, ObjectRef::new("", name)), spec)]
}

fn config_map(dice: &mut Dice) -> Input {
    let (key, text) =
        dice.pick(&[("hsts", "false"), ("block-referers", "x"), ("global-allowed-response-headers", "hsts")]);
    let entries = dice.maybe(|_| Arc::new([(key.into(), Some(text.into()))].into()));
    Input::ConfigMap(dice.name(&["settings", "headers"]), entries)
}

pub fn steps(dice: &mut Dice, inputs: &Inputs) -> Vec<Step> {
    let inputs = match dice.below(16) {
        0..7 => vec![ingress(dice)],
        7..9 => class(dice, inputs),
        9..11 => backend(dice, inputs),
        11..13 => vec![config_map(dice)],
        13 => {
            let mut secret = OpaqueSecret::default();
            secret.ca = Some(dice.pick(&["one", "two"]).into());
            vec![Input::OpaqueSecret(dice.name(&["ca"]), dice.maybe(|_| Arc::new(secret)))]
        }
        14 => vec![random_inputs::object(dice).into()],
        _ => return vec![random_inputs::step(dice, inputs)],
    };
    inputs.into_iter().map(Step::Input).collect()
}
