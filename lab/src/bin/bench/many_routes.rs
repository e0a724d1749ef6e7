//! The workload of 5,000 routes, as each balancer is told it. A route has a host and a path prefix. It rewrites the
//! prefix, and sets a header on the request and one on the response. Each request gets an ID and a line in a log.

use std::fs;

use loadline_lab::gateway::{Edit, filter, gateway, http_route, https_listener, prefix_to, service};
use serde_json::{Value, json};

use crate::configs::{NAME, Site};

pub const ROUTES: usize = 5000;

/// The hostname and the path prefix of a route.
pub fn place(number: usize) -> (String, String) {
    (format!("app{number:04}.{NAME}"), "/app".into())
}

fn hosts() -> impl Iterator<Item = String> {
    (0..ROUTES).map(|number| place(number).0)
}

pub fn objects(site: &Site<'_>) -> Vec<Value> {
    let set = |name: &str| json!({"set": [{"name": name, "value": "bench"}]});
    let filters = json!([
        filter("URLRewrite", json!({"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/v2"}})),
        filter("RequestHeaderModifier", set("X-Tenant")),
        filter("ResponseHeaderModifier", set("X-Served-By")),
    ]);
    let rules = [prefix_to("/app", "app").with("filters", filters)];
    let routes = hosts().enumerate().map(|(number, host)| http_route(&format!("app{number}"), &host, &rules));
    let edge = gateway(&[https_listener("https", site.listen.port(), "", NAME)]);
    let edge = edge.with_key("access-log", "true").with_key("http-idle-timeout", "600");
    [edge].into_iter().chain(service("app", &site.members)).chain(routes).collect()
}

/// Returns the front end's rules. One backend serves all routes, which is HAProxy's cheapest way.
pub fn write_haproxy(site: &Site<'_>) -> &'static str {
    fs::write(site.dir.join("routes.map"), hosts().map(|host| format!("{host}/app/ members\n")).collect::<String>())
        .unwrap();
    r#"log stdout format raw local0
  unique-id-format %[uuid]
  unique-id-header X-Request-ID
  http-request capture req.hdr(host) len 64
  http-request capture req.hdr(user-agent) len 64
  log-format "%t %fi:%fp %ci:%cp %b %si:%sp %HM %hr %HP %HV %ST %ID %U %B %Tr %Ta"
  http-request set-var(txn.backend) base,map_beg(routes.map)
  http-request set-path /v2%[path,bytes(4)]
  http-request set-header X-Tenant bench
  http-response set-header X-Served-By bench
  use_backend %[var(txn.backend)]"#
}

pub fn nginx(site: &Site<'_>) -> String {
    let server = |(number, host)| {
        let options = if number == 0 { "ssl http2 backlog=4096" } else { "" };
        format!(
            "server {{ listen {} {options}; server_name {host};
            location /app/ {{ access_log access.log full buffer=64k flush=1s; proxy_pass http://members/v2/; }} }}\n",
            site.listen
        )
    };
    format!(
        "ssl_certificate sites/{NAME}.pem; ssl_certificate_key sites/{NAME}.pem;
        proxy_set_header X-Tenant bench; proxy_set_header X-Request-ID $request_id; add_header X-Served-By bench;
        log_format full '$time_iso8601 $server_addr:$server_port $remote_addr:$remote_port $server_name $upstream_addr \
        $request_method $host $uri $server_protocol $status $http_user_agent $request_id $request_length \
        $body_bytes_sent $upstream_header_time $request_time';
        {}",
        hosts().enumerate().map(server).collect::<String>()
    )
}

pub fn write_traefik(site: &Site<'_>) {
    let fixed = json!({
        "global": {"checkNewVersion": false, "sendAnonymousUsage": false},
        "entryPoints": {"web": {"address": site.listen, "transport": {"respondingTimeouts": {"idleTimeout": "600s"}}}},
        "providers": {"file": {"filename": "routes.yaml", "watch": false}},
        "accessLog": {"bufferingSize": 256},
    });
    let router = |(number, host)| {
        let rule = format!("Host(`{host}`) && PathPrefix(`/app/`)");
        (format!("app{number}"), json!({"rule": rule, "service": "app", "middlewares": ["path", "headers"], "tls": {}}))
    };
    let pem = format!("sites/{NAME}.pem");
    let routes = json!({
        "http": {
            "routers": hosts().enumerate().map(router).collect::<Value>(),
            "middlewares": {
                "path": {"replacePathRegex": {"regex": "^/app(.*)", "replacement": "/v2$1"}},
                "headers": {"headers": {
                    "customRequestHeaders": {"X-Tenant": "bench"}, "customResponseHeaders": {"X-Served-By": "bench"},
                }},
            },
            "services": {"app": {"loadBalancer": {"servers": [{"url": format!("http://{}", site.members[0])}]}}},
        },
        "tls": {"stores": {"default": {"defaultCertificate": {"certFile": pem, "keyFile": pem}}}},
    });
    fs::write(site.dir.join("traefik.yaml"), format!("{fixed:#}")).unwrap();
    fs::write(site.dir.join("routes.yaml"), format!("{routes:#}")).unwrap();
}
