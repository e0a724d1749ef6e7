//! What a change of one Ingress costs, and when a class has a balancer.

use loadline_model::{Change, Input, ObjectRef, Owner, Resource, ResourceId, ResourceKind, Spec};
use loadline_planner::{Options, Planner, Site};
use serde_json::{from_value, json};

fn ingress(number: usize, path: &str) -> Input {
    let path = json!({"path": path, "kind": "Prefix", "backend": {"Service": ["web", {"Number": 80}]}});
    let rules = json!([{"host": format!("h{number}.test"), "paths": [path]}]);
    let spec = from_value(json!({"annotations": {}, "class": "nginx", "tls": [], "rules": rules})).unwrap();
    let id = ResourceId::new(ResourceKind::Ingress, ObjectRef::new("shop", format!("i{number}")));
    Input::Resource(id, Some(Resource::new(None, 1, Spec::Ingress(spec))))
}

fn taking_over(ingresses: usize) -> Planner {
    let mut planner = Planner::with_ingress_classes(Options::new(Site::Folder), vec!["nginx".into()]);
    (0..ingresses).for_each(|number| planner.take(ingress(number, "/")));
    planner.settle();
    planner
}

#[test]
fn a_change_of_one_ingress_costs_one_report_and_no_admission() {
    let mut planner = taking_over(50);
    assert_eq!(planner.report_changes().len(), 50);
    let admissions = planner.admissions();
    planner.take(ingress(7, "/app"));
    planner.settle();
    assert_eq!((planner.report_changes().len(), planner.admissions()), (1, admissions));
}

#[test]
fn a_class_gets_its_balancer_with_its_first_ingress_and_frees_it_when_it_is_given_back() {
    assert!(taking_over(0).inputs().ledger.balancers.is_empty());
    let (mut planner, class) = (taking_over(1), Owner::IngressClass("nginx".into()));
    assert_eq!(planner.attached_to(&class).len(), 1);
    planner.take(ingress(0, "/").removal());
    planner.settle();
    assert_eq!(planner.plan(&class.id()).unwrap().listeners.len(), 2);

    let (ledger, mut restarted) = (planner.inputs().ledger.clone(), Planner::new(Options::new(Site::Folder)));
    ledger.claims.into_iter().for_each(|(ip, id)| restarted.apply(Change::Claim(ip, Some(id))));
    ledger.balancers.into_iter().for_each(|(id, record)| restarted.apply(Change::Record(id, Some(Box::new(record)))));
    restarted.settle();
    assert_eq!(restarted.inputs().ledger, Default::default());
}
