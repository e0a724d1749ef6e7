use loadline_model::ResourceId;
use loadline_model::ResourceKind::{BackendTlsPolicy, Gateway, GatewayClass, HttpRoute, ListenerSet};
use loadline_model::{ACCEPTED_CONDITION, Condition, ObjectRef};

use super::*;

fn condition(kind: &str, holds: bool) -> Condition {
    Condition { kind: kind.into(), holds, reason: "Why".into(), message: String::new() }
}

fn route_report(generation: i64, gateways: &[&str], holds: bool) -> Report {
    let parent = |name: &&str| {
        let gateway = ResourceId::new(Gateway, ObjectRef::new("shop", *name));
        ParentReport::new((&gateway).into(), vec![condition("Accepted", holds)])
    };
    let mut report = Report::default();
    (report.generation, report.parents) = (generation, gateways.iter().map(parent).collect());
    report
}

fn gateway_report(generation: i64, types: &[&str]) -> Report {
    let (mut report, mut listener) = (Report::default(), ListenerReport::default());
    (listener.name, listener.supported_kinds) = ("web".into(), vec![HttpRoute]);
    listener.conditions = vec![condition("Accepted", true)];
    (report.generation, report.listeners) = (generation, vec![listener]);
    report.conditions = types.iter().map(|kind| condition(kind, true)).collect();
    report.addresses = vec!["192.0.2.1".parse().unwrap()];
    report
}

fn patched(mut status: Value, update: Option<StatusUpdate>) -> Value {
    for (field, value) in update.expect("a write").patch.as_object().unwrap() {
        status[field] = value.clone();
    }
    status.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    status
}

/// The status after one write, which must leave nothing more to write.
fn written(kind: ResourceKind, status: &Value, report: Option<&Report>, now: &str) -> Value {
    let status = patched(status.clone(), status_update(kind, status, report, now));
    assert!(status_update(kind, &status, report, "later").is_none(), "{status}");
    status
}

fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    items(list).iter().map(|entry| entry[field].as_str().unwrap()).collect()
}

fn foreign_entry() -> Value {
    json!({"controllerName": "example.com/other", "parentRef": {"name": "edge"}, "conditions": [{"type": "Accepted"}]})
}

#[test]
fn a_condition_keeps_its_time_until_its_status_flips() {
    let first = written(HttpRoute, &Value::Null, Some(&route_report(1, &["edge"], true)), "noon");
    let edited = written(HttpRoute, &first, Some(&route_report(2, &["edge"], true)), "dusk");
    let flipped = written(HttpRoute, &edited, Some(&route_report(2, &["edge"], false)), "night");
    let stamps = [first, edited, flipped].map(|status| {
        let condition = &status["parents"][0]["conditions"][0];
        json!([condition["observedGeneration"], condition["lastTransitionTime"]])
    });
    assert_eq!(stamps, [json!([1, "noon"]), json!([2, "noon"]), json!([2, "night"])]);
}

#[test]
fn another_controllers_entry_outlasts_loadlines() {
    let foreign = json!({"parents": [foreign_entry()]});
    let shared = written(HttpRoute, &foreign, Some(&route_report(1, &["edge", "inner"], true)), "noon");
    assert_eq!(column(&shared["parents"], "controllerName"), ["example.com/other", CONTROLLER, CONTROLLER]);
    let fewer = written(HttpRoute, &shared, Some(&route_report(1, &["inner"], true)), "dusk");
    assert_eq!(fewer["parents"], json!([foreign_entry(), shared["parents"][2]]));
    assert_eq!(written(HttpRoute, &fewer, None, "night"), foreign);
}

#[test]
fn an_object_that_was_never_loadlines_is_not_written() {
    let status =
        json!({"conditions": [{"type": "Accepted"}], "listeners": [{"name": "web"}], "parents": [foreign_entry()]});
    for kind in ResourceKind::ALL {
        assert!([&status, &Value::Null].iter().all(|status| status_update(*kind, status, None, "noon").is_none()));
    }
}

#[test]
fn a_full_list_of_ancestors_gains_no_entry_and_loses_none() {
    let foreign = json!({"ancestors": vec![foreign_entry(); 15]});
    let report = route_report(1, &["edge", "inner"], true);
    assert_eq!(status_update(BackendTlsPolicy, &foreign, Some(&report), "noon").unwrap().omitted, 1);
    let full = written(BackendTlsPolicy, &foreign, Some(&report), "noon");
    assert_eq!((items(&full["ancestors"]).len(), &full["ancestors"][15]["ancestorRef"]["name"]), (16, &json!("edge")));
}

#[test]
fn foreign_conditions_stay_and_loadlines_former_ones_go() {
    let foreign = json!({"type": "example.com/Audited", "status": "True", "observedGeneration": 1});
    let mut status = written(Gateway, &Value::Null, Some(&gateway_report(1, &["Accepted", "ResolvedRefs"])), "noon");
    for list in ["/conditions", "/listeners/0/conditions"] {
        status.pointer_mut(list).unwrap().as_array_mut().unwrap().push(foreign.clone());
    }
    let status = written(Gateway, &status, Some(&gateway_report(2, &["Accepted"])), "dusk");
    assert_eq!(column(&status["conditions"], "type"), ["Accepted", "example.com/Audited"]);
    assert_eq!([&status["conditions"][1], &status["listeners"][0]["conditions"][1]], [&foreign; 2]);
}

#[test]
fn a_crowded_list_of_conditions_keeps_the_most_important() {
    let crowd: Vec<_> = (0..7).map(|index| json!({"type": format!("example.com/{index}")})).collect();
    let report = gateway_report(1, &[ACCEPTED_CONDITION, "Programmed", "Accepted"]);
    let status = written(ListenerSet, &json!({"conditions": crowd}), Some(&report), "noon");
    assert_eq!(column(&status["conditions"], "type")[7..], ["Accepted"]);
}

#[test]
fn a_new_count_of_routes_changes_no_condition() {
    let mut report = gateway_report(1, &["Accepted"]);
    assert!(status_update(Gateway, &Value::Null, Some(&report), "noon").unwrap().changes_conditions);
    let status = written(Gateway, &Value::Null, Some(&report), "noon");
    report.listeners[0].attached_routes = 1;
    assert!(!status_update(Gateway, &status, Some(&report), "dusk").unwrap().changes_conditions);
}

#[test]
fn a_gateway_that_loadline_gives_up_keeps_only_what_its_next_controller_wrote() {
    let report = gateway_report(1, &["Accepted", "Programmed", "ResolvedRefs", ACCEPTED_CONDITION]);
    let mut status = written(Gateway, &Value::Null, Some(&report), "noon");
    assert_eq!(status["addresses"], json!([{"type": "IPAddress", "value": "192.0.2.1"}]));
    status["conditions"][0]["observedGeneration"] = 2.into();
    let status = written(Gateway, &status, None, "dusk");
    assert_eq!(status.as_object().unwrap().keys().collect::<Vec<_>>(), ["conditions"]);
    assert_eq!(column(&status["conditions"], "type"), ["Accepted", "Programmed"]);
    assert_eq!(column(&status["conditions"], "status"), ["True", "Unknown"]);
}

#[test]
fn a_class_lists_its_features_by_name_until_it_is_reset() {
    let mut report = gateway_report(1, &["Accepted"]);
    report.features = &["Gateway", "HTTPRoute"];
    let status = written(GatewayClass, &Value::Null, Some(&report), "noon");
    assert_eq!(status["supportedFeatures"], json!([{"name": "Gateway"}, {"name": "HTTPRoute"}]));
    let status = patched(status.clone(), status_reset(GatewayClass, &status, "dusk"));
    assert_eq!((status.get("supportedFeatures"), column(&status["conditions"], "reason")), (None, vec!["Pending"]));
    assert!(status_reset(GatewayClass, &status, "night").is_none());
}

#[test]
fn an_ingress_gets_its_addresses_in_place_of_another_controllers() {
    let mut report = Report::default();
    report.addresses = vec![[192, 0, 2, 1].into()];
    let update = |status| status_update(ResourceKind::Ingress, status, Some(&report), "noon");
    let foreign = json!({"loadBalancer": {"ingress": [{"hostname": "old.example.com"}]}});
    let status = update(&foreign).unwrap().patch;
    assert_eq!(status, json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}));
    assert!(update(&status).is_none());
    let removal = status_reset(ResourceKind::Ingress, &status, "noon").unwrap().patch;
    assert_eq!(removal, json!({"loadBalancer": {"ingress": null}}));
}
