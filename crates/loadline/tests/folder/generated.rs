//! Files that are made from the code. `UPDATE=1 cargo test generated` writes them again.

use std::fs;
use std::path::{Path, PathBuf};

use loadline_dialects::{DIALECTS, explanations, nginx, reference_page};
use loadline_lab::process::output;
use loadline_objects::{GROUP, KUBELB_GROUP, definitions_yaml};

use crate::site::loadline;

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

#[track_caller]
fn assert_fresh(path: &str, expected: &str) {
    if std::env::var_os("UPDATE").is_some() {
        fs::write(in_project(path), expected).unwrap();
    }
    assert!(
        fs::read_to_string(in_project(path)).is_ok_and(|text| text == expected),
        "{path} is stale; run UPDATE=1 cargo test generated"
    );
}

#[test]
fn the_reference_pages_are_fresh() {
    for dialect in DIALECTS.iter().flat_map(|dialect| dialect.variants()) {
        assert_fresh(&format!("docs/keys/{}.md", dialect.title()), &reference_page(dialect));
    }
    assert_fresh(&format!("docs/keys/{}.md", nginx::NAME), &nginx::reference_page());
}

#[test]
fn the_charts_definitions_are_fresh() {
    assert_fresh("chart/crds/loadline.yaml", &output(loadline().arg("crds"), "").unwrap());
    assert_fresh("chart/files/kubelb-crds.yaml", &definitions_yaml(KUBELB_GROUP));
}

#[test]
fn the_definitions_that_programs_link_are_fresh() {
    assert_fresh("crates/sources/assets/crds.yaml", &definitions_yaml(GROUP));
    assert_fresh("crates/sources/assets/kubelb-crds.yaml", &definitions_yaml(KUBELB_GROUP));
}

#[test]
fn the_examples_pass_a_strict_check() {
    let examples = fs::read_dir(in_project("examples")).unwrap();
    let check = |path| output(loadline().args(["check", "--strict"]).arg(path), "").unwrap();
    let verdicts: Vec<String> = examples.map(|entry| check(entry.unwrap().path())).collect();
    assert!(!verdicts.is_empty() && verdicts.iter().all(|verdict| verdict.contains("accept  Service")), "{verdicts:?}");
}

#[test]
fn every_row_names_a_test_that_exists() {
    let files = ["crates/loadline/tests/folder", "lab/tests/cluster", "lab/tests/kernel"]
        .into_iter()
        .flat_map(|dir| fs::read_dir(in_project(dir)).unwrap());
    let sources: String = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.is_file())
        .map(|path| fs::read_to_string(path).unwrap())
        .collect();
    for key in explanations() {
        let declares_it = |attribute: &str| sources.contains(&format!("{attribute}\nfn {}()", key.row.scenario));
        assert!(
            declares_it("#[test]") || declares_it("#[apply(http_test)]"),
            "{} names no test: {:?}",
            key.key,
            key.row.scenario
        );
    }
}
