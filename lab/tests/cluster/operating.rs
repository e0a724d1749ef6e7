//! What an operator does through kubectl and a kubeconfig.

use loadline_lab::browser::Browser;
use loadline_lab::client::spread;
use loadline_lab::cluster::{
    NAMESPACE, NODES, Tenant, Undo, cut_from_api_server, firewall, helm_install, holder, kubectl, on, try_on,
};
use loadline_lab::process::enter_namespace;
use loadline_lab::wait::until;
use serde_json::{Value, json};

/// The exit code is the last line.
fn dry_run(tenant: &Tenant, keys: &[(&str, &str)], fields: Value) -> String {
    let (object, namespace) = (tenant.service_object("tried", keys, fields), &tenant.namespace);
    on(
        "control",
        &format!("echo '{object}' | kubectl -n {namespace} apply --dry-run=server -f - 2>&1 && echo 0 || echo $?"),
    )
}

#[test]
fn the_webhook_warns_and_refuses_as_check_does_and_its_outage_blocks_nothing() {
    let tenant = Tenant::arrive();
    let _values = Undo::with(|| helm_install(""));
    kubectl(&format!("-n {NAMESPACE} create secret generic token --from-literal token=0123456789abcdef"));
    let _token = Undo::with(|| drop(kubectl(&format!("-n {NAMESPACE} delete secret token"))));
    helm_install("--set webhook.enabled=true,admin.tokenSecret=token --set-literal 'admin.address=$(HOST_IP)'");
    let bad = || dry_run(&tenant, &[("idle-timeout", "soon")], json!({}));
    let refusal = until("a refusal", || [(); 6].map(|()| bad()), |all| all.iter().all(|said| said.ends_with("\n1\n")));
    assert!(
        refusal[0].contains("denied the request") && refusal[0].contains("loadline.io/idle-timeout"),
        "{refusal:?}"
    );
    let warned = dry_run(&tenant, &[("idle-timeuot", "60")], json!({}));
    assert!(
        warned.starts_with("Warning: ")
            && warned.contains("nearest is loadline.io/idle-timeout")
            && warned.ends_with("\n0\n"),
        "{warned}"
    );
    for (keys, fields) in
        [(&[][..], json!({})), (&[("idle-timeout", "soon")], json!({"loadBalancerClass": "example.com/other"}))]
    {
        assert_eq!(dry_run(&tenant, keys, fields), "service/tried created (server dry run)\n0\n");
    }
    tenant.pods(&[("a", "node1")]);
    let address = tenant.expose(&[], json!({}))[0].ip();
    assert!(dry_run(&tenant, &[("addresses", &address.to_string())], json!({})).ends_with("\n1\n"));

    let dashboard = |flags| try_on("client", &format!("curl -fsS {flags} http://198.18.0.11:9810/"));
    assert!(dashboard("").is_err() && dashboard("-u x:0123456789abcdef").unwrap().contains(&tenant.namespace));

    let _outage = NODES.map(|node| firewall(node, "tcp dport 9813 drop"));
    assert!(bad().ends_with("\n0\n"));
}

#[test]
fn status_and_doctor_work_through_a_kubeconfig_and_as_a_plugin() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1")]);
    let ip = tenant.expose(&[("protocol", "http"), ("probe", "http"), ("probe-status", "200")], json!({}))[0].ip();
    tenant.patch(json!({"metadata": {"annotations": {"loadline.io/probe-status": "418"}}}));
    let plugin = "mkdir -p /run/plugins; ln -sf $LOADLINE /run/plugins/kubectl-loadline; PATH=/run/plugins:$PATH kubectl loadline";
    let status = || on("control", &format!("{plugin} status {}/web", tenant.namespace));
    let screen = until("the reason", status, |screen| screen.contains("down") && screen.contains("200"));
    for words in [&ip.to_string(), holder(ip), "proxy", "418", "loadline.io/probe-status", "node1"] {
        assert!(screen.contains(words) && screen.lines().count() < 30, "{words} in {screen}");
    }
    assert!(on("control", "$LOADLINE status --kube --node node2").contains(&ip.to_string()));
    let table = kubectl("get balancers -o wide");
    assert!(["PORTS", "80/HTTP", "MEMBERS", &ip.to_string()].iter().all(|words| table.contains(words)), "{table}");

    let doctor = |host, flags| on(host, &format!("$LOADLINE doctor --kube {flags} && echo fine || true"));
    let fine = doctor("control", "");
    assert!(
        fine.ends_with("fine\n") && fine.contains("all 3 can hold addresses") && fine.contains("this is no node"),
        "{fine}"
    );
    let overlapping = doctor("control", "--addresses 198.18.0.8/29");
    assert!(!overlapping.ends_with("fine\n") && overlapping.contains("node1"), "{overlapping}");
    assert!(on("node1", "$LOADLINE doctor || true").contains("nftables"));
    let inside = kubectl("-n loadline-system exec daemonset/loadline -- loadline doctor --kube");
    assert!(inside.contains("administrator's kubeconfig") && inside.contains("Loadline runs here"), "{inside}");
    let label = "node.kubernetes.io/exclude-from-external-load-balancers";
    let _label = Undo::after(
        "control",
        &format!("kubectl label node node3 {label}="),
        &format!("kubectl label node node3 {label}-"),
    );
    // No node has that label, so the image is never looked for.
    let pod =
        json!({"nodeSelector": {"none": "such"}, "containers": [{"name": "speaker", "image": "metallb/speaker"}]});
    let labels = json!({"app": "theirs"});
    tenant.apply(json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "theirs"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}}));
    let crowded = doctor("control", "");
    assert!(crowded.contains("a label excludes node3") && crowded.contains("/theirs"), "{crowded}");
}

#[test]
fn doctor_knows_pod_security_k3s_and_cilium() {
    let tenant = Tenant::arrive();
    let finding = |flags: &str, check: &str| {
        let said = on("control", &format!("$LOADLINE doctor --kube -o json {flags} || true"));
        let checks = serde_json::from_str::<Value>(&said).unwrap()["checks"].as_array().cloned().unwrap();
        checks.into_iter().find(|found| found["check"] == check).unwrap_or_default()["outcome"].clone()
    };
    let flags = format!("--namespace {}", tenant.namespace);
    until("the service account", || tenant.get("serviceaccount default"), |account| !account.is_null());
    for (level, outcome) in [("baseline", "fail"), ("privileged", "ok")] {
        kubectl(&format!(
            "label namespace {} pod-security.kubernetes.io/enforce={level} --overwrite",
            tenant.namespace
        ));
        until("its verdict", || finding(&flags, "pod security"), |found| found == outcome);
    }
    assert_eq!(finding("--namespace absent", "pod security"), "ok");
    assert_eq!(kubectl(&format!("-n {} get pods -o name", tenant.namespace)), "");

    assert_eq!([finding("", "k3s"), finding("", "cilium")], [Value::Null, Value::Null]);
    let _flags = Undo::after("control", "true", "kubectl annotate node node1 k3s.io/node-args-");
    for (flags, outcome) in [(json!(["server"]), "warn"), (json!(["server", "--disable", "servicelb"]), "ok")] {
        kubectl(&format!("annotate node node1 --overwrite 'k3s.io/node-args={flags}'"));
        assert_eq!(finding("", "k3s"), outcome);
    }

    tenant.kubectl("create configmap cilium-config --from-literal kube-proxy-replacement=true");
    for (tag, outcome) in [("v1.16.9", "fail"), ("v1.17.0", "warn"), ("v1.18.0", "fail"), ("v1.18.1", "warn")] {
        // No node has that label, so the image is never looked for.
        let pod = json!({"nodeSelector": {"none": "such"}, "containers": [{"name": "agent", "image": format!("cilium:{tag}")}]});
        let labels = json!({"app": "cilium"});
        tenant.apply(json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "cilium"},
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}}));
        assert_eq!(finding("", "cilium"), outcome, "{tag}");
    }
    tenant.kubectl("delete daemonset cilium");
}

#[test]
fn an_open_dashboard_says_when_the_api_server_is_lost_and_goes_on_counting() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1")]);
    let address = tenant.expose(&[("protocol", "http")], json!({}))[0];
    let bystander = NODES.into_iter().find(|node| *node != holder(address.ip())).unwrap();
    let start = || (enter_namespace(&format!("k8slab-{bystander}")), Browser::start()).1;
    let mut browser = std::thread::scope(|scope| scope.spawn(start).join().unwrap());
    browser.open(&format!("http://127.0.0.1:9810/balancers/{}/web", tenant.namespace));
    browser.await_text("#source", "API server heard");

    let outage = cut_from_api_server("reject with tcp reset");
    browser.await_text("#source.bad", "no word from the API server for ");
    let served = tenant.balancer(bystander)["traffic"]["served"].as_u64().unwrap();
    assert!(served > 0);
    spread(address, 3);
    browser.await_text("[data-scope=totals]", &format!("Served {} ", served + 3));
    assert_eq!(browser.text("h1 .pill"), "serving");
    drop(outage);
    browser.await_text("#source", "API server heard");
}
