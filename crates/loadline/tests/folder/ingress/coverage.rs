//! No annotation is called served unless one of these tests uses it.

use std::fs;

use loadline_dialects::nginx::served_annotations;

#[test]
fn every_served_annotation_is_used_by_a_test_on_the_wire() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/folder/ingress")).unwrap();
    let sources: String = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let untested: Vec<&str> = served_annotations().filter(|name| !sources.contains(&format!("(\"{name}\","))).collect();
    assert!(untested.is_empty(), "give each of these a case in tests/folder/ingress: {untested:?}");
    assert_ne!(served_annotations().count(), 0);
}
