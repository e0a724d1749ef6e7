//! The verdict on balancers, listeners and routes.

use loadline_lab::client::{connect, request, who};
use loadline_lab::gateway::{EDGE, Edit, all_to, http_gateway, http_route, on_listener, service, weighted};
use loadline_lab::ingress::{CLASS, EditIngress, PREFIX, class, ingress};
use loadline_lab::pki::Authority;
use loadline_lab::process::output;
use loadline_lab::wait::{until, until_equal};
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use crate::parser::http_test;
use crate::site::{PORT, Service, Site, loadline};

fn verdict(view: &Value) -> String {
    let health = &view["health"];
    format!("{} {}", health["state"], health["cause"]).replace('"', "").trim().into()
}

fn status(site: &Site, args: &[&str]) -> String {
    output(loadline().args(["status", "--admin", &site.admin().to_string()]).args(args), "").unwrap()
}

/// Waits for the verdict, and checks that the list, the page, the text, the metrics and the log give it too.
#[track_caller]
fn await_verdict(site: &Site, name: &str, expected: &str, words: &str) {
    until_equal(|| verdict(&site.balancer(name)), expected);
    let (state, cause) = expected.split_once(' ').unwrap();
    let series = format!(r#"balancer_health{{namespace="default",name="{name}",state="{state}",cause="{cause}"}} 1"#);
    let metrics = site.get("/metrics").unwrap().1;
    assert!(metrics.contains(&series), "{series} in {metrics}");
    let pages = ["/?troubled=on".into(), format!("/balancers/default/{name}")].map(|path| site.get(&path).unwrap().1);
    for text in [status(site, &[]), status(site, &[name])].iter().chain(&pages) {
        assert!(text.contains(words), "{words} in {text}");
    }
    let is_logged = |line: &str| line.contains(&format!("Service default/{name}")) && line.contains(words);
    until("a line in the log", || site.process().log(), |log| log.lines().any(is_logged));
}

#[test]
fn a_ready_balancer_that_serves_nobody_says_so_everywhere() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let rules =
        json!([{"port": PORT, "match": "path", "value": "/api", "backends": [{"service": "empty", "weight": 1}]}]);
    let split = json!([{"service": "empty", "weight": 1}, {"service": "full", "weight": 0}]);
    let everything =
        json!([{"port": PORT, "match": "path", "value": "/", "backends": [{"service": "full", "weight": 1}]}]);
    site.put("children", &[service("empty", &[]), service("full", &[a.address])].concat());
    let services = [
        Service::new("port", &[]).members(&[site.dead_member()]),
        Service::new("unready", &[]).member(a.address, 1, json!({"ready": false})),
        Service::new("rule", &[("protocol", "http"), ("rules", &rules.to_string())]).members(&[a.address]),
        Service::new("split", &[("split", &split.to_string())]),
        Service::new("half", &[]).members(&[a.address, site.dead_member()]),
        Service::new("weightless", &[]).member(a.address, 0, json!({})),
        Service::new("well", &[("protocol", "http"), ("rules", &everything.to_string())]),
    ];
    services.iter().for_each(|service| _ = site.serve(service));
    await_verdict(&site, "port", "failing members_down", "(connection refused)");
    await_verdict(&site, "unready", "failing no_endpoints", "default/unready has no ready endpoint");
    await_verdict(&site, "rule", "degraded no_endpoints", "path /api: default/empty has no ready endpoint");
    await_verdict(&site, "split", "failing no_endpoints", "default/empty has no ready endpoint");
    await_verdict(&site, "half", "degraded members_down", "1 of 2 members of default/half is down");
    await_verdict(&site, "weightless", "failing no_backend", "has the weight 0");
    assert_eq!(verdict(&site.balancer("well")), "serving");
    let rules = site.listener("rule")["rules"].take();
    assert_eq!([verdict(&rules[0]), verdict(&rules[1])], ["failing no_endpoints", "serving"]);
}

#[test]
fn a_rejected_edit_shows_what_is_still_served_even_after_a_restart() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let web = Service::new("web", &[("scheduler", "least-connections")]).members(&[a.address]);
    site.serve(&web);
    site.apply(&web.key("scheduler", "fastest"));
    site.apply(&Service::new("new", &[("scheduler", "fastest")]));
    until_equal(|| verdict(&site.balancer("web")), "lastGood rejected");
    site.start();
    await_verdict(&site, "web", "lastGood rejected", "fastest");
    await_verdict(&site, "new", "failing rejected", "fastest");
    let setting = json!({"key": "loadline.io/port-8080-scheduler", "value": "least-connections", "source": null});
    assert!(site.balancer("web")["lastGoodSettings"].as_array().unwrap().contains(&setting));
}

#[apply(http_test)]
fn real_traffic_shows_what_no_probe_does() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let blind = site.serve(&Service::new("blind", &[("probe", "none")]).members(&[site.dead_member()]));
    assert_eq!(
        [verdict(&site.balancer("blind")), site.listener("blind")["members"][0]["lacksProbe"].to_string()],
        ["serving", "true"]
    );
    assert!(who(blind).is_err());
    await_verdict(&site, "blind", "failing members_down", "its last client could not connect");
    assert_eq!(json!(["served", "errors"].map(|count| site.balancer("blind")["traffic"][count].take())), json!([0, 1]));

    let app = site.serve(&Service::new("app", &[("protocol", "http")]).members(&[a.address]));
    let ask = |path, times| (0..times).for_each(|_| drop(request(&mut connect(app).unwrap(), path).unwrap()));
    ask("/status/503", 9);
    assert_eq!(verdict(&site.balancer("app")), "serving");
    ask("/status/503", 1);
    await_verdict(&site, "app", "failing server_errors", "the latest got 503 from a member");
    ask("/", 1);
    assert_eq!(verdict(&site.balancer("app")), "serving");
}

#[apply(http_test)]
fn neither_an_idle_port_nor_an_error_page_hides_that_every_request_of_an_ingress_fails() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let keys = [("custom-http-errors", "500"), ("default-backend", "pages")];
    let shop = ingress("shop", "", &[(PREFIX, "/", "app")]).annotated(&keys);
    site.put(
        "shop",
        &[vec![class(CLASS), shop], service("app", &[a.address]), service("pages", &[a.address])].concat(),
    );
    site.start();
    let web = site.address_of(CLASS);
    (0..10).for_each(|_| assert_eq!(request(&mut connect(web).unwrap(), "/status/500").unwrap().0, 200));
    assert_eq!(verdict(&site.status()["routes"][0]), "failing server_errors");
}

#[test]
fn a_redirect_does_not_make_up_for_the_port_that_it_leads_to() {
    let mut site = Site::empty();
    site.put("secret", &[Authority::default().issue("shop.test").secret("shop", "")]);
    let keys = [
        ("protocol", "http"),
        ("port-8443-certificates", "shop"),
        ("port-8080-redirect", "true"),
        ("redirect-port", "8443"),
    ];
    site.serve(&Service::new("web", &keys).ports(&[8080, 8443]));
    assert_eq!(site.listener("web")["redirectPort"], 8443);
    await_verdict(&site, "web", "failing no_endpoints", "port 8443/TCP");
}

#[test]
fn each_route_has_its_own_verdict_and_only_a_served_one_counts_for_its_gateway() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let route = |name: &str, rule| http_route(name, &format!("{name}.test"), &[rule]);
    site.put("services", &[service("app", &[a.address]), service("empty", &[])].concat());
    site.put("gateway", &[http_gateway(), on_listener("absent", route("astray", all_to("app")))]);
    site.put("edited", &[route("edited", all_to("app"))]);
    site.start();
    site.address_of(EDGE);
    let listed = || {
        let routes = site.status()["routes"].take();
        Vec::from_iter(
            routes
                .as_array()
                .unwrap()
                .iter()
                .map(|route| format!("{} {}", route["name"].as_str().unwrap(), verdict(route))),
        )
    };
    until_equal(listed, ["astray failing not_attached"]);
    assert_eq!(verdict(&site.balancer(EDGE)), "serving");

    site.put("edited", &[route("edited", all_to("app")).with("spec.rules", json!("none"))]);
    site.put("more", &[route("half", weighted(&[("app", 1), ("empty", 1)])), route("lost", all_to("absent"))]);
    let expected = [
        "astray failing not_attached",
        "edited lastGood rejected",
        "half degraded no_endpoints",
        "lost failing invalid_backend",
    ];
    until_equal(listed, expected);
    let edge = site.balancer(EDGE);
    let attached: Vec<_> = edge["gateway"]["attached"].as_array().unwrap().iter().map(verdict).collect();
    assert_eq!(attached, expected.map(|line| line.split_once(' ').unwrap().1));
    assert_eq!(edge["health"]["state"], "degraded");
    let series = r#"route_health{route_kind="HTTPRoute",route_namespace="default",route="lost",state="failing",cause="invalid_backend"} 1"#;
    assert!(site.get("/metrics").unwrap().1.contains(series));
}

#[test]
fn a_pools_usage_counts_each_address_once() {
    let mut site = Site::empty();
    let mut pool = site.pool("small", "Public", 201, 204, json!({"autoAssign": false}));
    pool["spec"]["addresses"].as_array_mut().unwrap().push(json!(format!("{}-{}", site.ip(201), site.ip(205))));
    site.put("small", &[pool]);
    site.serve(&Service::new("web", &[("pool", "small")]));
    let metrics = site.get("/metrics").unwrap().1;
    for series in [r#"used{pool="small"} 1"#, r#"free{pool="small"} 4"#, r#"free{pool="public"} 99"#] {
        assert!(metrics.contains(&format!("loadline_pool_addresses_{series}\n")), "{series} in {metrics}");
    }
}
