//! The commands of docs/gateway-guide.md, in one shell.

use std::path::Path;

use loadline_lab::cluster::{NAMESPACE, Undo, on, project, try_on};
use serde_json::Value;

use super::{CRDS, arrive, crd_removal};

const PAGE: &str = include_str!("../../../../docs/gateway-guide.md");
const NAMESPACES: [&str; 3] = ["edge", "shop", "blog"];

fn blocks(language: &str) -> Vec<&'static str> {
    PAGE.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

/// The page's commands, with the lab's own files, images and addresses in place of the examples.
fn commands() -> String {
    let chart = project().join("chart");
    let stand_ins = [
        ("https://github.com/kubernetes-sigs/gateway-api/releases/download/v1.7.0/standard-install.yaml", &**CRDS),
        ("./chart", chart.to_str().unwrap()),
        // These are the values that the suite has installed, so no pod restarts.
        ("registry.example.com/loadline", "localhost/loadline,image.tag=lab,stopTimeoutSeconds=1"),
        ("addresses=192.0.2.240-192.0.2.250", "'addresses={198.18.0.130-198.18.0.199,fd00:18::1:0/112}'"),
        ("busybox:1.37", "localhost/busybox:lab"),
    ];
    stand_ins.into_iter().fold(blocks("sh").concat(), |script, (example, stand_in)| {
        assert!(script.contains(example), "the guide no longer has {example}");
        script.replace(example, stand_in)
    })
}

/// Returns what the commands print. If one fails, the shell's trace shows which.
fn follow_guide(home: &Path) -> String {
    let prelude = r#"export NO_PROXY='*' no_proxy='*'; loadline() { "$LOADLINE" "$@"; }; set -x"#;
    std::fs::write(home.join("guide.sh"), format!("{prelude}\n{}", commands())).unwrap();
    on("control", &format!("cd {}; sh -e guide.sh", home.display()))
}

/// Takes the GatewayClass out of the release again, or Helm could not upgrade it once the CRDs are gone.
fn cleanup() -> Undo {
    let release = on("control", &format!("helm status loadline --namespace {NAMESPACE} --output json"));
    let revision = serde_json::from_str::<Value>(&release).unwrap()["version"].take();
    let mut steps = vec![
        "kubectl delete gateways --all -A --timeout 30s".into(),
        format!("helm rollback loadline {revision} --namespace {NAMESPACE} --wait --timeout 2m"),
        format!("kubectl delete namespace {} --wait=false", NAMESPACES.join(" ")),
    ];
    // The guide's web server ignores SIGTERM.
    steps.extend(NAMESPACES.map(|namespace| format!("kubectl -n {namespace} delete pods --all --now --wait=false")));
    Undo::with(move || {
        steps.iter().filter_map(|step| try_on("control", step).err()).for_each(|said| eprintln!("{said}"))
    })
}

#[test]
fn the_guide_takes_two_teams_from_the_install_to_one_shared_gateway() {
    let (_tenant, home) = (arrive(), tempfile::tempdir().unwrap());
    let _crds = crd_removal();
    let _objects = cleanup();
    let printed = follow_guide(home.path());

    let [answers] = blocks("text")[..] else { panic!("the guide should show one output, that of curl") };
    let Some((_, trace)) = printed.split_once(answers) else { panic!("curl didn't print\n{answers}in\n{printed}") };
    for words in ["edge", "HTTPRoute", "shop/web"] {
        assert!(trace.contains(words), "the trace doesn't name {words}:\n{trace}");
    }
}
