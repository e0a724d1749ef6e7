//! `loadline trace`, on files and on a running instance.

use std::io::Write;
use std::net::SocketAddr;
use std::process::Stdio;

use loadline_lab::client::{connect, send};
use loadline_lab::pki::Authority;
use loadline_lab::wait::until;
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use crate::gateway_commands::{backends, gateway, http_gateway, object, refused_route, route};
use crate::parser::http_test;
use crate::site::{PORT, Service, Site, documents, loadline};

/// The exit code, and all that the command has printed.
pub fn run(args: &[&str], input: &str) -> (i32, String) {
    let mut command = loadline();
    command.arg("trace").args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // A command that refuses its arguments reads nothing.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn json_of(args: &[&str], input: &str) -> (i32, Value) {
    let (code, text) = run(&[args, &["--output", "json"]].concat(), input);
    (code, serde_json::from_str(&text).unwrap_or_else(|_| panic!("{text}")))
}

/// The exit code, and the first balancer's trace.
pub fn trace(objects: &[Value], args: &[&str]) -> (i32, Value) {
    let (code, view) = json_of(&[args, &["-f", "-"]].concat(), &documents(objects));
    (code, view["balancers"][0].clone())
}

fn app() -> Vec<Value> {
    Service::child("app", &[SocketAddr::from(([192, 0, 2, 7], 3000))]).objects()
}

/// A Gateway with the route `shop`, and the backend `app`.
fn shop(rules: Value) -> Vec<Value> {
    [vec![http_gateway(), route("shop", rules)], app()].concat()
}

fn header<'a>(outcome: &'a Value, name: &str) -> Option<&'a str> {
    outcome["headers"].as_array()?.iter().find(|header| header[0] == name)?[1].as_str()
}

fn missed<'a>(trace: &'a Value, field: &str, value: &str) -> &'a str {
    let miss = trace["misses"].as_array().unwrap().iter().find(|miss| miss[field] == value);
    miss.unwrap_or_else(|| panic!("{value} is no miss: {trace:#}"))["why"].as_str().unwrap()
}

fn api_rules() -> Value {
    let rewrite = json!({"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/v2"}});
    let modifier = json!({"set": [{"name": "X-Team", "value": "shop"}]});
    json!([
        {"name": "writes", "matches": [{"path": {"value": "/api"}, "method": "POST"}], "backendRefs": backends("app")},
        {
            "name": "reads",
            "matches": [{"path": {"value": "/api"}}],
            "filters": [
                {"type": "URLRewrite", "urlRewrite": rewrite},
                {"type": "RequestHeaderModifier", "requestHeaderModifier": modifier},
            ],
            "backendRefs": backends("app"),
        },
    ])
}

#[test]
fn a_trace_shows_the_rule_the_request_that_the_member_gets_and_the_near_miss() {
    let (objects, url) = (shop(api_rules()), "http://shop.test:8080/x/../api/cart?id=1");
    let (code, found) = trace(&objects, &[url]);
    assert_eq!((code, &found["normalPath"]), (0, &json!("/api/cart")), "{found:#}");
    let names = [&found["name"], &found["listener"]["name"], &found["route"]["name"], &found["route"]["rule"]];
    assert_eq!(names, ["edge", "web", "shop", "reads"]);
    assert_eq!(found["backends"][0]["members"][0]["address"], "192.0.2.7:3000");
    assert_eq!([&found["outcome"]["action"], &found["outcome"]["target"]], ["forward", "/v2/cart?id=1"]);
    assert_eq!(header(&found["outcome"], "x-team"), Some("shop"));
    assert!(missed(&found, "rule", "writes").contains("POST"));
    assert_eq!(trace(&objects, &[url, "-X", "POST"]).1["route"]["rule"], "writes");

    let text = run(&[url, "-f", "-"], &documents(&objects)).1;
    for line in ["Route     HTTPRoute default/shop, rule reads  (<stdin>:", "Outcome   a member gets GET /v2/cart?id=1"]
    {
        assert!(text.contains(line), "{line}: {text}");
    }
}

#[test]
fn a_trace_shows_what_loadline_answers_itself() {
    let on = |path: &str, filter: Value| json!({"matches": [{"path": {"value": path}}], "filters": [filter]});
    let mut cors = on("/cors", json!({"type": "CORS", "cors": {"allowOrigins": ["https://a.test"]}}));
    cors["backendRefs"] = backends("app");
    let redirect = json!({"type": "RequestRedirect", "requestRedirect": {"scheme": "https", "statusCode": 301}});
    let objects = shop(json!([on("/old", redirect), cors]));
    let answer = |path: &str, flags: &[&str]| {
        let (code, found) = trace(&objects, &[&[format!("http://shop.test:8080{path}").as_str()], flags].concat());
        (code, found["outcome"].clone())
    };
    let (code, moved) = answer("/old", &[]);
    assert_eq!((code, &moved["status"], header(&moved, "location")), (0, &json!(301), Some("https://shop.test/old")));
    let preflight = ["-X", "OPTIONS", "-H", "Origin: https://a.test", "-H", "Access-Control-Request-Method: GET"];
    let (_, allowed) = answer("/cors", &preflight);
    assert_eq!(allowed["action"], "respond");
    assert_eq!(header(&allowed, "access-control-allow-origin"), Some("https://a.test"));
    for (flags, status) in [(&[][..], 404), (&["-H", "Host: a", "-H", "Host: b"], 400)] {
        let (code, outcome) = answer("/absent", flags);
        assert_eq!((code, &outcome["status"]), (1, &json!(status)));
    }
}

#[test]
fn a_trace_gives_each_backend_its_share_and_its_outcome() {
    let weighted = |name: &str, weight: u32| json!({"name": name, "port": PORT, "weight": weight});
    let rules = json!([{"backendRefs": [weighted("app", 2), weighted("absent", 1), weighted("empty", 1)]}]);
    let objects = [shop(rules), Service::child("empty", &[]).objects()].concat();
    let (_, found) = trace(&objects, &["http://shop.test:8080/"]);
    let share = |backend: &Value| json!([backend["service"], backend["percent"], backend["outcome"]["status"]]);
    let shares: Value = found["backends"].as_array().unwrap().iter().map(share).collect();
    assert_eq!(shares, json!([["default/app:8080", 50.0, null], [null, 25.0, 500], ["default/empty:8080", 25.0, 503]]));
    assert!(found["route"]["diagnostics"].to_string().contains("absent"), "{found:#}");
}

#[test]
fn a_trace_names_the_routes_for_its_host_that_the_listener_lacks() {
    let listeners = json!([
        {"name": "web", "protocol": "HTTP", "port": PORT},
        {"name": "inner", "protocol": "HTTP", "port": 9090},
    ]);
    let mut elsewhere = refused_route("shop");
    (elsewhere["metadata"]["name"], elsewhere["spec"]["parentRefs"][0]["sectionName"]) =
        ("admin".into(), "inner".into());
    let objects = [vec![gateway(listeners), refused_route("shop"), refused_route("blog"), elsewhere], app()].concat();
    let (code, found) = trace(&objects, &["http://shop.test:8080/"]);
    assert_eq!((code, found["misses"].as_array().unwrap().len()), (1, 2), "{found:#}");
    assert!(missed(&found, "name", "shop").starts_with("it is not accepted: "));
    assert!(missed(&found, "name", "admin").ends_with("inner on 9090"));
}

#[test]
fn the_server_name_chooses_the_listener_and_another_listeners_host_is_misdirected() {
    let https = |name: &str| {
        let tls = json!({"certificateRefs": [{"name": "tls"}]});
        json!({"name": name, "protocol": "HTTPS", "port": 443, "hostname": format!("{name}.test"), "tls": tls})
    };
    let through =
        json!({"name": "db", "protocol": "TLS", "port": 443, "hostname": "db.test", "tls": {"mode": "Passthrough"}});
    let rules = json!([{"backendRefs": backends("app")}]);
    let objects = vec![
        gateway(json!([https("shop"), https("blog"), through])),
        route("shop", rules.clone()),
        object("TLSRoute", "db", route("db", rules)["spec"].clone()),
        Authority::default().issue("shop.test").secret("tls", "tls"),
    ];
    let objects = [objects, app()].concat();
    let outcome = |args: &[&str]| {
        let (code, found) = trace(&objects, args);
        json!([code, found["listener"]["name"], found["outcome"]["action"], found["outcome"]["status"]])
    };
    assert_eq!(outcome(&["https://shop.test/"]), json!([0, "shop", "forward", null]));
    assert_eq!(outcome(&["https://shop.test/", "--sni", "blog.test"]), json!([1, "blog", "respond", 421]));
    assert_eq!(outcome(&["tls://db.test"]), json!([0, "db", "relay", null]));
    assert_eq!(outcome(&["https://other.test/"]), json!([1, null, "refuse", null]));
    let (code, text) = run(&["http://shop.test:443/", "-f", "-"], &documents(&objects));
    assert!(code == 1 && text.contains("start the URL with https://"), "{text}");
}

#[test]
fn a_trace_follows_tcp_and_udp_routes() {
    let listeners =
        json!([{"name": "tcp", "protocol": "TCP", "port": 53}, {"name": "udp", "protocol": "UDP", "port": 53}]);
    let stream_route = |kind: &str, listener: &str, backend: &str| {
        let parents = json!([{"name": "edge", "sectionName": listener}]);
        object(kind, listener, json!({"parentRefs": parents, "rules": [{"backendRefs": backends(backend)}]}))
    };
    let dns = Service::child("dns", &[SocketAddr::from(([192, 0, 2, 8], 53))]).udp().objects();
    let routes =
        vec![gateway(listeners), stream_route("TCPRoute", "tcp", "app"), stream_route("UDPRoute", "udp", "dns")];
    let objects = [routes, app(), dns].concat();
    for (url, kind) in [("tcp://any.test:53", "TCPRoute"), ("udp://any.test:53", "UDPRoute")] {
        let (code, found) = trace(&objects, &[url]);
        assert_eq!(json!([code, found["route"]["kind"], found["outcome"]["action"]]), json!([0, kind, "relay"]));
    }
    assert_eq!(trace(&objects, &["tcp://any.test:54"]), (1, Value::Null));
}

#[test]
fn a_trace_follows_a_services_rules_and_tries_every_balancer_unless_one_is_named() {
    let rules = r#"[{"port": 8080, "match": "path", "value": "/api", "backends": [{"service": "app", "weight": 1}]}]"#;
    let web = Service::new("web", &[("protocol", "http"), ("rules", rules)]);
    let objects = [web.objects(), shop(api_rules())].concat();
    let (_, view) = json_of(&["http://shop.test:8080/api", "-f", "-"], &documents(&objects));
    assert_eq!(view["balancers"].as_array().unwrap().len(), 2, "{view:#}");
    let (code, found) = trace(&objects, &["http://shop.test:8080/api", "--balancer", "default/web"]);
    assert_eq!(code, 0);
    let seen = [&found["kind"], &found["route"]["matcher"], &found["backends"][0]["service"]];
    assert_eq!(seen, ["Service", "path /api", "default/app"]);
}

#[test]
fn a_trace_that_cannot_be_made_exits_2_and_quotes_no_header() {
    for (args, advice) in [
        (&["shop.test/api"][..], "SCHEME://HOST"),
        (&["ftp://shop.test/"], "must be http, https"),
        (&["tcp://shop.test"], "needs a port"),
        (&["http://shop.test:99999/"], "needs a port"),
        (&["http://me:hunter2@shop.test/"], "Authorization header"),
        (&["udp://shop.test:53", "-X", "POST"], "needs an http or https URL"),
        (&["http://shop.test/", "-H", "Bearer hunter2"], "header 1 can't be read"),
        (&["http://shop.test/"], "can't be read as Kubernetes objects"),
    ] {
        let (code, text) = run(&[args, &["-f", "-"]].concat(), "a: [");
        assert!(code == 2 && text.contains(advice) && !text.contains("hunter2"), "{args:?}: {text}");
    }
}

#[test]
fn a_users_text_cannot_steer_the_terminal() {
    let (code, text) =
        run(&["http://shop.test:8080/api", "-H", "x: a\u{202e}b", "-f", "-"], &documents(&shop(api_rules())));
    assert!(code == 0 && text.contains(r"x: a\u{202e}b"), "{text}");
}

#[apply(http_test)]
fn an_instance_answers_as_its_files_do_and_as_its_proxy_acts() {
    let mut site = Site::empty();
    let a = site.backend("a");
    site.put(
        "shop",
        &[vec![http_gateway(), route("shop", api_rules())], Service::child("app", &[a.address]).objects()].concat(),
    );
    site.start_with(site.command().arg("--log-level=debug"));
    let (edge, admin, folder) = (site.address_of("edge"), site.admin().to_string(), site.manifests());
    let ask = |path: &str, source: &[&str]| {
        let url = format!("http://{edge}{path}");
        let headers = ["-H", "Host: shop.test", "-H", "Authorization: Bearer hunter2"];
        json_of(&[&[url.as_str()], &headers[..], source].concat(), "")
    };
    let (code, mut live) = ask("/api", &["--admin", &admin]);
    assert_eq!((code, live["balancers"][0]["backends"][0]["members"][0]["state"].take()), (0, json!("up")));
    assert_eq!(live, ask("/api", &["-f", folder.to_str().unwrap()]).1);
    assert_eq!(header(&live["balancers"][0]["outcome"], "authorization"), Some("<hidden>"));
    assert_eq!(site.listener("edge")["accepted"], 0);

    let (code, unrouted) = ask("/absent", &["--admin", &admin]);
    let reply = send(&mut connect(edge).unwrap(), "GET /absent HTTP/1.1\r\nhost: shop.test\r\n\r\n").unwrap();
    assert_eq!((code, &unrouted["balancers"][0]["outcome"]["status"]), (1, &json!(reply.status)));
    let log = until("the real request", || site.process().log(), |log| log.contains("answered a request"));
    assert!(!log.contains("hunter2"), "{log}");
}

#[test]
fn the_admin_port_traces_only_a_post_that_it_can_read() {
    let mut site = Site::empty();
    site.start();
    let post = |body: &str| {
        let request = format!("POST /api/v1/trace HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        send(&mut connect(site.admin()).unwrap(), &request).unwrap().status
    };
    assert_eq!([r#"{"url": "http://a.test/"}"#, r#"{"url": "a"}"#, "["].map(post), [200, 400, 400]);
    assert_eq!(site.get("/api/v1/trace").unwrap().0, 405);
}
