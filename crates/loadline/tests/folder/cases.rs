//! The manifests in `tests/cases`, each of which starts with the verdict that it must get.

use loadline_lab::pki::Authority;

use crate::commands::check;

#[test]
fn each_case_gets_its_verdict() {
    let mut secret = Authority::default().issue("site.example.com").secret("site-tls", "");
    secret["metadata"]["namespace"] = "demo".into();
    let cases: Vec<_> = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap().collect();
    assert!(!cases.is_empty());
    for path in cases.into_iter().map(|entry| entry.unwrap().path()) {
        let case = std::fs::read_to_string(&path).unwrap();
        let expected = case.lines().find_map(|line| line.strip_prefix("# expect: ")).unwrap();
        let (_, report) = check(&[], format!("{case}---\n{secret}"));
        assert_eq!(
            report["objects"].as_array().unwrap().last().unwrap()["verdict"],
            expected,
            "{}: {report:#}",
            path.display()
        );
    }
}
