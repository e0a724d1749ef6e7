//! nginx's configuration. Plain directives stand in for the redirects that ingress-nginx makes in Lua.

use std::path::Path;
use std::process::Command;

use loadline_lab::client::connect;
use loadline_lab::ingress::HTTPS_PORT;
use loadline_lab::manifest::PORT;
use loadline_lab::process::Process;
use loadline_lab::wait::until;

use super::locations::{ANY_HOST, Location, Server, servers};
use super::{Cluster, NGINX};

const DEFAULT_BACKEND_PORT: u16 = 8404;

pub fn start(cluster: &Cluster, dir: &Path) -> Process {
    std::fs::write(dir.join("tls.crt"), &cluster.identity.chain).unwrap();
    std::fs::write(dir.join("tls.key"), &cluster.identity.key).unwrap();
    std::fs::write(dir.join("nginx.conf"), configuration(cluster)).unwrap();
    let mut command = Command::new("nginx");
    let mut nginx = Process::start(command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir), &dir.join("log"));
    let state = || (connect((NGINX, PORT).into()).is_ok(), nginx.exit_status());
    let (_, exit) = until("nginx's start", state, |(is_listening, exit)| *is_listening || exit.is_some());
    assert_eq!(exit, None, "nginx refused this configuration:\n{}", configuration(cluster));
    nginx
}

fn configuration(cluster: &Cluster) -> String {
    let servers = servers(&cluster.ingresses);
    let is_free = |name: &str| !servers.contains_key(name);
    let mut blocks = String::new();
    for (host, server) in &servers {
        blocks += &server_block(host, server, &is_free, cluster);
        let twin = host.strip_prefix("www.").map_or(format!("www.{host}"), String::from);
        if is_free(&twin) && server.locations.iter().any(|location| location.is_on("from-to-www-redirect")) {
            let redirect = format!("return 308 $scheme://{host}:$server_port$trimmed_uri;");
            blocks += &format!("server {{ {} server_name {twin}; {redirect} }}\n", listen(""));
        }
    }
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path temp;")).concat();
    format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {{}}
        http {{ access_log off; {temporary} port_in_redirect off; ssl_certificate tls.crt; ssl_certificate_key tls.key;
            proxy_http_version 1.1; proxy_set_header Host $http_host; proxy_redirect off;
            map $request_uri $trimmed_uri {{ ~^(?<before_slash>.*)/$ $before_slash; default $request_uri; }}
            map $http_host $host_as_sent {{ ~^(?<before_port>[^:]*) $before_port; }}
            server {{ listen {NGINX}:{DEFAULT_BACKEND_PORT}; return 404; }}
            {blocks} }}"
    )
}

fn listen(flag: &str) -> String {
    format!("listen {NGINX}:{PORT} {flag}; listen {NGINX}:{HTTPS_PORT} ssl {flag};")
}

fn server_block(host: &str, server: &Server<'_>, is_free: &dyn Fn(&str) -> bool, cluster: &Cluster) -> String {
    let first = |key| server.locations.iter().find_map(|location| location.annotation(key));
    let name = host.strip_prefix("*.").map_or(host.into(), |rest| format!(r"~^[\w-]+\.{}$", rest.replace('.', r"\.")));
    let aliases = first("server-alias").into_iter().flat_map(|names| names.split(',')).filter(|name| is_free(name));
    let aliases = aliases.collect::<Vec<_>>().join(" ");
    let listen = listen(if host == ANY_HOST { "default_server" } else { "" });
    let mut block = format!("server {{ {listen} server_name {name} {aliases};\n");
    block.extend(first("app-root").map(|root| format!("if ($uri = /) {{ return 302 $scheme://$http_host{root}; }}\n")));

    let has_patterns = server.locations.iter().any(Location::asks_for_patterns);
    for location in &server.locations {
        let modifier = match (has_patterns, location.is_exact) {
            (true, _) => "~* \"^",
            (false, true) => "= \"",
            (false, false) => "\"",
        };
        let steps = [redirect(location), https_redirect(location, server), rewrite(location)];
        let steps: String = steps.into_iter().flatten().collect();
        let default_backend = (NGINX, DEFAULT_BACKEND_PORT).into();
        let member = location.service.map_or(default_backend, |name| cluster.members[name].address);
        block += &format!("location {modifier}{}\" {{ {steps} proxy_pass http://{member}; }}\n", quoted(location));
    }
    block + "}\n"
}

fn quoted(location: &Location<'_>) -> String {
    location.path.replace('\\', r"\\")
}

fn redirect(location: &Location<'_>) -> Option<String> {
    [("temporal-redirect", "302"), ("permanent-redirect", "301")].into_iter().find_map(|(key, status)| {
        let status = location.annotation(&format!("{key}-code")).unwrap_or(status);
        Some(format!("return {status} {};", location.annotation(key)?))
    })
}

fn https_redirect(location: &Location<'_>, server: &Server<'_>) -> Option<String> {
    let is_wanted =
        location.is_on("force-ssl-redirect") || server.has_tls && location.annotation("ssl-redirect") != Some("false");
    let is_challenge = location.path.starts_with("/.well-known/acme-challenge");
    let uri = if location.is_on("preserve-trailing-slash") { "$request_uri" } else { "$trimmed_uri" };
    (is_wanted && !is_challenge).then(|| format!("if ($scheme = http) {{ return 308 https://$host_as_sent{uri}; }}"))
}

fn rewrite(location: &Location<'_>) -> Option<String> {
    Some(format!("rewrite \"(?i){}\" {} break;", quoted(location), location.rewrite_target()?))
}
