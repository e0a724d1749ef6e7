use loadline_lab::client::{connect, request, spread};
use loadline_lab::pki::Authority;
use loadline_lab::process::output;
use loadline_lab::wait::{until, until_equal};
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use crate::parser::http_test;
use crate::site::{MANAGED, Service, Site, loadline};

#[test]
fn status_lists_the_balancers_and_explains_one() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let web = site.serve(&Service::new("web", &[]).members(&[a.address, site.dead_member()]));
    let status =
        |args: &[&str]| output(loadline().args(["status", "--admin", &site.admin().to_string()]).args(args), "");
    let listed: Value = serde_json::from_str(&status(&["--output", "json"]).unwrap()).unwrap();
    let fields = ["namespace", "name", "addresses", "ready"].map(|field| listed["balancers"][0][field].clone());
    assert_eq!(fields, [json!("default"), json!("web"), json!([web.ip()]), json!(true)]);
    let row = status(&[]).unwrap().lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(row, format!("default web {} 8080/TCP 1/2 yes accept degraded 0 0", web.ip()));
    let page = status(&["default/web"]).unwrap();
    assert!(page.contains("s ago: connected") && page.contains("s ago: connection refused"), "{page}");
    assert!(status(&["default/nope"]).unwrap_err().contains("has no balancer"));
}

#[test]
fn metrics_count_traffic_and_go_with_their_balancer() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let web = site.serve(&Service::new("web", &[]).members(&[a.address]));
    spread(web, 7);
    let metrics = || site.get("/metrics").unwrap().1;
    let series = format!(
        "loadline_connections_total{{namespace=\"default\",name=\"web\",address=\"{}\",port=\"8080\",protocol=\"TCP\"}} 7",
        web.ip()
    );
    assert!(metrics().contains(&series), "{}", metrics());
    site.remove("web");
    until("no series", metrics, |text| !text.contains("\"web\""));
}

#[test]
fn a_users_text_stays_text_on_the_dashboard_and_in_the_log() {
    let mut site = Site::empty();
    site.apply(&Service::new("web", &[("scope", "<script>\nERROR forged\u{1b}[2J")]));
    site.start();
    let page = site.get("/balancers/default/web").unwrap().1;
    assert!(page.contains("forged") && !page.contains("<script>"), "{page}");
    let log = site.process().log();
    assert!(log.contains("forged") && !log.contains("\nERROR forged") && !log.contains('\u{1b}'), "{log}");
}

#[apply(http_test)]
fn status_says_why_a_request_gets_503_and_where_each_setting_came_from() {
    let (mut site, identity) = (Site::empty(), Authority::default().issue("shop.test"));
    let (a, [chain, key]) = (site.backend("a"), identity.base64());
    let rules = r#"[{"port": 8080, "match": "path", "value": "/api", "backends": [{"service": "api", "weight": 1}]}]"#;
    let keys = [
        ("backend-protocol", "http"),
        ("routing-rules", rules),
        ("port-8443-ssl-mode", "inline"),
        ("ssl-cert", &chain),
        ("ssl-key", &key),
    ];
    site.apply(&Service::child("api", &[]).ports(&[8080]).members(&[site.dead_member()]));
    let web =
        site.serve(&Service::managed("web", &keys).key("members", "pods").ports(&[8080, 8443]).members(&[a.address]));
    assert_eq!(request(&mut connect(web).unwrap(), "/api").unwrap().0, 503);
    let status = || output(loadline().args(["status", "web", "--admin", &site.admin().to_string()]), "").unwrap();
    let page = until("the count", status, |page| page.contains("Responses: 1 of 5xx"));
    let words = page.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "Fault: path /api is failing: the one member of default/api is down".into(),
        "connection refused".into(),
        format!("loadline.io/protocol http {MANAGED}backend-protocol"),
        "loadline.io/members pods that key".into(),
        "loadline.io/scheduler round-robin the managed dialect".into(),
    ] {
        assert!(words.contains(&expected), "{expected}: {page}");
    }
    for path in ["/", "/balancers/default/web", "/api/v1/status/default/web", "/metrics"] {
        let body = site.get(path).unwrap().1;
        assert!(!body.contains("PRIVATE KEY") && !body.contains(&key[..40]), "{path}");
    }
}

#[test]
fn reading_status_and_metrics_admits_nothing_but_an_edit_does() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let service = Service::new("web", &[]).members(&[a.address]);
    site.serve(&service);
    let admissions = || site.status()["admissions"].as_u64().unwrap();
    let metric = || -> u64 {
        let metrics = site.get("/metrics").unwrap().1;
        metrics.lines().find_map(|line| line.strip_prefix("loadline_admissions_total ")).unwrap().parse().unwrap()
    };
    // If a read admitted anything, no run of reads would ever agree.
    let read_often = || (0..20).flat_map(|_| [admissions(), metric()]).collect::<Vec<u64>>();
    let settled = until("a steady count", read_often, |counts| counts.iter().all(|count| *count == counts[0]))[0];
    assert!(settled > 0);

    site.apply(&service.key("scheduler", "least-connections"));
    until_equal(|| site.listener("web")["scheduler"].clone(), "least-connections");
    until("a higher count", || admissions().min(metric()), |count| *count > settled);
}
