//! The ledger under faults of the API server, the leader and the clock. These use the lab's second API server, where
//! no chart runs, so that a test can start and kill machines as it likes.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::{Duration, Instant};

use loadline_lab::cluster::{faked_clock, on, script, status, try_on};
use loadline_lab::manifest::{Service, documents, inventory};
use loadline_lab::process::{Process, output};
use loadline_lab::wait::{until, until_equal};
use serde_json::{Value, json};

/// The ledger's writes, each as a resource and a verb.
const WRITES: [(&str, &str); 7] = [
    ("services", "patch"),
    ("addressclaims", "create"),
    ("balancers", "create"),
    ("services/status", "patch"),
    ("balancers", "delete"),
    ("addressclaims", "delete"),
    ("balancers", "update"),
];

fn kubectl(arguments: &str) -> String {
    on("manager", &format!("kubectl {arguments}"))
}

fn apply(objects: &[Value]) {
    output(script().args(["exec", "manager", "kubectl", "apply", "-f", "-"]), &documents(objects)).unwrap();
}

fn create(names: impl IntoIterator<Item = String>) {
    let service = |name: String| Service::new(&name, &[]).spec("allocateLoadBalancerNodePorts", json!(false)).object;
    apply(&names.into_iter().map(service).collect::<Vec<_>>());
}

fn numbered(prefix: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |number| format!("{prefix}{number}"))
}

/// Lets the machines make every write but `withheld`.
fn grant(withheld: Option<(&str, &str)>) {
    let rule = |resources: &[&str], verbs: &[&str]| json!({"apiGroups": ["*"], "resources": resources, "verbs": verbs});
    let writes = WRITES.into_iter().filter(|write| Some(*write) != withheld);
    let others = ["leases", "secrets", "events", "namespaces", "balancers/status", "addresspools/status"];
    let rules = [rule(&["*"], &["get", "list", "watch"]), rule(&others, &["*"])];
    let rules: Vec<_> = writes.map(|(resource, verb)| rule(&[resource], &[verb])).chain(rules).collect();
    apply(&[
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "machine"}, "rules": rules}),
    ]);
}

/// Each Service's address, once `count` have one and the claims and records say the same. At no time may two share.
#[track_caller]
fn settled(count: usize) -> BTreeMap<String, String> {
    let list = |kind: &str, name: &str, ip: &str| -> BTreeMap<String, String> {
        let lines =
            kubectl(&format!(r#"get {kind} -o 'jsonpath={{range .items[*]}}{{{name}}} {{{ip}}}{{"\n"}}{{end}}'"#));
        let pairs = lines.lines().filter_map(|line| line.split_once(' ')).filter(|(name, _)| *name != "kubernetes");
        pairs.map(|(name, ip)| (name.trim_start_matches("default.").into(), ip.into())).collect()
    };
    let observe = || {
        let published = list("services", ".metadata.name", ".status.loadBalancer.ingress[*].ip");
        let given: Vec<_> = published.values().filter(|ip| !ip.is_empty()).collect();
        assert_eq!(given.iter().collect::<BTreeSet<_>>().len(), given.len(), "{published:?}");
        let claims = list("addressclaims", ".metadata.name", ".spec.balancer");
        let owners = published.iter().map(|(name, ip)| (ip.clone(), format!("default.{name}"))).collect();
        (claims == owners, list("balancers", ".metadata.name", ".spec.addresses[*].ip"), published)
    };
    until("one ledger", observe, |(is_claimed, records, published)| {
        *is_claimed && records == published && published.len() == count
    })
    .2
}

#[track_caller]
fn assert_kept(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) {
    assert!(
        before.iter().all(|(name, ip)| after.get(name).is_none_or(|ip_after| ip_after == ip)),
        "{before:?} {after:?}"
    );
}

struct Site {
    home: tempfile::TempDir,
}

impl Site {
    fn open() -> Self {
        output(script().arg("manager"), "").unwrap();
        let home = tempfile::tempdir().unwrap();
        grant(None);
        on(
            "manager",
            &format!(
                "$LOADLINE crds | kubectl apply -f -; kubectl wait --for condition=Established crds --all
                kubectl create clusterrolebinding machine --clusterrole machine --serviceaccount default:machine
                kubectl create serviceaccount machine; token=$(kubectl create token machine)
                cd {}; kubectl config view --flatten >config; export KUBECONFIG=config; kubectl config unset users
                kubectl config set-credentials own --token $token; kubectl config set-context lab --user own",
                home.path().display()
            ),
        );
        apply(&[inventory(
            "AddressPool",
            "own",
            json!({"scope": "Public", "addresses": ["198.18.0.128-198.18.0.229"], "announce": "None"}),
        )]);
        Self { home }
    }

    /// Machines of one `namespace` elect one leader.
    fn start(&self, host: &str, namespace: &str) -> Process {
        self.set_clock(host, "+1h");
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &format!("k8slab-{host}"), "env"]).args(faked_clock());
        command.arg(format!("FAKETIME_TIMESTAMP_FILE={host}.clock"));
        command.args([&std::env::var("LOADLINE").unwrap(), "run", "--kube", "--node", host, "--state", host]);
        command.args(["--namespace", namespace, "--forwarding=proxy", "--bpf-fs=absent", "--log-level=debug"]);
        command.current_dir(self.home.path()).env("KUBECONFIG", "config");
        let log = self.home.path().join(format!("{host}.log"));
        let _ = std::fs::remove_file(&log);
        let process = Process::start(&mut command, &log);
        until("a ready machine", || status(host, ""), |status| status["ready"] == true);
        process
    }

    fn set_clock(&self, host: &str, offset: &str) {
        let draft = self.home.path().join("draft");
        std::fs::write(&draft, offset).unwrap();
        std::fs::rename(draft, self.home.path().join(format!("{host}.clock"))).unwrap();
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let script = r#"kubectl get services -o name | xargs kubectl patch -p '{"metadata": {"finalizers": null}}'
            kubectl delete services --field-selector metadata.name!=kubernetes --wait=false
            kubectl delete balancers,addressclaims,addresspools --all --wait=false
            kubectl delete --ignore-not-found {clusterrolebinding,serviceaccount,flowschema,prioritylevelconfiguration}/machine
            for namespace in one two; do kubectl -n $namespace delete leases --all; done"#;
        let _ = output(loadline_lab::cluster::command_on("manager").args(["bash", "-c", script]), "");
    }
}

fn leads(host: &str) -> bool {
    status(host, "")["leader"] == true
}

#[test]
fn a_leader_killed_before_any_one_write_leaves_what_the_next_can_finish() {
    let site = Site::open();
    let mut machine = site.start("edge", "one");
    create(numbered("old", WRITES.len()));
    let mut before = settled(WRITES.len());
    for (step, (resource, verb)) in WRITES.into_iter().enumerate() {
        grant(Some((resource, verb)));
        let (kind, part) = resource.split_once('/').unwrap_or((resource, ""));
        let ask =
            format!("kubectl auth can-i {verb} {kind} --subresource={part} --as system:serviceaccount:default:machine");
        until_equal(|| try_on("manager", &ask).is_ok(), false);
        create([format!("new{step}")]);
        kubectl(&format!("delete service old{step} --wait=false"));
        kubectl(&format!("annotate --overwrite services --all loadline.io/idle-timeout={}", 100 + step));
        until(
            "a refused write",
            || machine.log(),
            |log| log.contains(&format!("cannot {verb} resource \"{resource}\"")),
        );
        drop(machine);
        grant(None);
        // It comes first by name, and would take any address that had been forgotten.
        create([format!("a{step}")]);
        machine = site.start("edge", "one");
        let after = settled(before.len() + 1);
        assert_kept(&before, &after);
        before = after;
    }
}

#[test]
fn two_leaders_give_no_address_twice() {
    let site = Site::open();
    let _machines = [site.start("edge", "one"), site.start("manager", "two")];
    until_equal(|| ["edge", "manager"].map(leads), [true; 2]);
    create(numbered("first", 40));
    let before = settled(40);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            kubectl(&format!("delete services --wait=false {}", numbered("first", 20).collect::<Vec<_>>().join(" ")))
        });
        create(numbered("second", 40));
    });
    assert_kept(&before, &settled(60));
    assert!(answered_with(409, "addressclaims") + answered_with(409, "services") > 0, "they never raced");
}

/// By the API server's own count.
fn answered_with(code: u16, resource: &str) -> usize {
    let (metrics, marks) =
        (kubectl("get --raw /metrics"), [format!("total{{code=\"{code}\""), format!("resource=\"{resource}")]);
    let counted = metrics
        .lines()
        .filter(|line| line.starts_with("apiserver_request_") && marks.iter().all(|mark| line.contains(mark)));
    counted.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
}

#[test]
fn throttling_conflicts_and_an_expired_version_only_delay_the_ledger() {
    let site = Site::open();
    let machine = site.start("edge", "one");
    create(numbered("first", 10));
    let before = settled(10);

    let flow_control = |kind, spec| json!({"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": kind, "metadata": {"name": "machine"}, "spec": spec});
    let share = json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let everything =
        json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
    let subject = json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": "default", "name": "machine"}});
    let rules = json!([{"subjects": [subject], "resourceRules": [everything]}]);
    apply(&[
        flow_control("PriorityLevelConfiguration", json!({"type": "Limited", "limited": share})),
        flow_control(
            "FlowSchema",
            json!({"priorityLevelConfiguration": {"name": "machine"}, "matchingPrecedence": 100, "rules": rules}),
        ),
    ]);
    kubectl("wait --for condition=Dangling=false flowschema/machine");
    let (conflicts, refusals) = (answered_with(409, "services"), answered_with(429, ""));
    create(numbered("second", 40));
    let mut round = 0;
    let edit = || {
        round += 1;
        kubectl(&format!("annotate --overwrite services --all loadline.io/idle-timeout=bad{round}"));
        kubectl("annotate services --all loadline.io/idle-timeout-");
        (answered_with(409, "services") > conflicts, answered_with(429, "") > refusals)
    };
    until_equal(edit, (true, true));
    kubectl("delete flowschema machine");
    let throttled = settled(50);
    assert_kept(&before, &throttled);

    // A changed definition ends the watches of its objects, and their history with them.
    let mut round = 0;
    let redefine = || {
        round += 1;
        let column = json!([{"op": "add", "path": "/spec/versions/0/schema/openAPIV3Schema/description", "value": format!("{round}")}]);
        kubectl(&format!("patch crd addressclaims.loadline.io --type json -p '{column}'"));
        machine.log()
    };
    until("an expired version", redefine, |log| log.contains("is listed anew, since its version has expired"));
    create(numbered("third", 10));
    assert_kept(&throttled, &settled(60));
}

#[test]
fn a_server_that_lists_but_refuses_every_watch_is_asked_ever_less_often() {
    let site = Site::open();
    let verbs = json!([{"op": "replace", "path": format!("/rules/{}/verbs", WRITES.len()), "value": ["get", "list"]}]);
    kubectl(&format!("patch clusterrole machine --type json -p '{verbs}'"));
    let ask = "kubectl auth can-i watch addresspools --as system:serviceaccount:default:machine";
    until_equal(|| try_on("manager", ask).is_ok(), false);
    let refusals = || {
        let metrics = kubectl("get --raw /metrics");
        let count =
            |line: &str| line.strip_prefix(r#"authorization_attempts_total{result="no-opinion"} "#)?.parse().ok();
        metrics.lines().find_map(count).unwrap_or(0_usize)
    };
    let (before, start) = (refusals(), Instant::now());
    let machine = site.start("edge", "one");
    // There are under twenty watches, so some have been tried five times. The pauses double from 250 ms.
    until("80 refusals", refusals, |count| *count >= before + 80);
    assert!(start.elapsed() > Duration::from_secs(3));
    assert!(machine.log().contains("cannot watch SecurityGroup objects"), "{}", machine.log());
    grant(None);
    create(["web".into()]);
    settled(1);
}

#[test]
fn clocks_that_jump_move_neither_the_lead_nor_an_address_and_a_dead_leader_is_still_replaced() {
    let site = Site::open();
    let leader = site.start("edge", "one");
    until_equal(|| leads("edge"), true);
    let _follower = site.start("manager", "one");
    let lease = |field| kubectl(&format!("-n one get lease loadline-leader -o 'jsonpath={{.spec.{field}}}'"));
    let days_ahead =
        || on("manager", &format!("echo $((($(date -d {} +%s) - $(date +%s)) / 86400))", lease("renewTime")));
    let mut before = BTreeMap::new();
    for (step, (ahead, behind, days)) in
        [("edge", "manager", "20\n"), ("manager", "edge", "0\n"), ("edge", "manager", "20\n")].into_iter().enumerate()
    {
        site.set_clock(ahead, "+481h");
        site.set_clock(behind, "+1h");
        until_equal(days_ahead, days);
        let renewed = lease("renewTime");
        until("another renewal", || lease("renewTime"), |time| *time != renewed);
        create([format!("web{step}")]);
        let after = settled(step + 1);
        assert_kept(&before, &after);
        assert_eq!((lease("holderIdentity"), lease("leaseTransitions")), ("edge".into(), "0".into()));
        before = after;
    }
    assert!(!leader.log().contains("gone silent"));
    drop(leader);
    create(["last".into()]);
    assert_kept(&before, &settled(4));
}
