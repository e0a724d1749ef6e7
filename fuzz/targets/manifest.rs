//! A file, through YAML, every annotation's grammar, admission, routes, Ingresses, the plan and `convert`.
#![no_main]

use loadline_model::{Change, Ledger};
use loadline_objects::manifest::{Manifest, read_text};
use loadline_planner::{Acme, Options, Planner, Site};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = read_text(bytes) else { return };
    let options =
        Options { assume_ids: bytes.len().is_multiple_of(2), acme: Acme::Public, ..Options::new(Site::Folder) };
    let mut planner = Planner::with_ingress_classes(options.clone(), vec!["loadline".into()]);
    for input in Manifest::parse("fuzz.yaml", &text).objects.into_iter().flat_map(|object| object.content).flatten() {
        if let Some(Change::Service(name, Some(service))) = input.change() {
            let _ = loadline_dialects::convert(name, service, &options.dialects);
        }
        planner.take(input);
    }
    planner.settle();
    planner.spec_changes();
    planner.report_changes();
    planner.wanted_certificates();
    let ledger = &planner.inputs().ledger;
    assert_eq!(&serde_json::from_slice::<Ledger>(&serde_json::to_vec(ledger).unwrap()).unwrap(), ledger);
});
