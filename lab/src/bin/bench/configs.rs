//! What each balancer is told: one worker, health checks where it has them, and timeouts.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use loadline_lab::manifest::{Service, documents, inventory};
use loadline_lab::pki::{Authority, Identity};
use serde_json::{Value, json};

use crate::many_routes;
use crate::workload::Workload;

pub const NAME: &str = "bench.test";
const MANY: usize = 1000;

/// What every `http` block needs, so that nginx touches nothing outside its folder.
pub const NGINX_HTTP: &str = "access_log off; keepalive_requests 1000000000; keepalive_timeout 600s;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;";

pub struct Site<'a> {
    pub workload: Workload,
    pub listen: SocketAddr,
    pub members: Vec<SocketAddr>,
    /// Each has a rule and a certificate. Requests are for the last.
    hosts: Vec<(String, Identity)>,
    pub dir: &'a Path,
}

impl<'a> Site<'a> {
    pub fn new(
        workload: Workload,
        listen: SocketAddr,
        member: SocketAddr,
        authority: &Authority,
        dir: &'a Path,
    ) -> Self {
        let further = (1..MANY).filter(|_| workload == Workload::Rules).map(|number| format!("site{number}.test"));
        let hosts: Vec<_> = further.chain([NAME.into()]).map(|name| (name.clone(), authority.issue(&name))).collect();
        ["manifests", "sites"].into_iter().for_each(|folder| fs::create_dir_all(dir.join(folder)).unwrap());
        for (name, Identity { chain, key }) in &hosts {
            fs::write(dir.join(format!("sites/{name}.pem")), format!("{chain}{key}")).unwrap();
        }
        let members = match workload {
            Workload::Members => (0..MANY)
                .map(|number| ([198, 19, (number / 250) as u8, 1 + (number % 250) as u8], member.port()).into())
                .collect(),
            _ => vec![member],
        };
        Self { workload, listen, members, hosts, dir }
    }

    pub fn write_haproxy(&self) {
        let Self { workload, listen, .. } = *self;
        let tls = if workload.has_tls() {
            "ssl crt sites alpn h2,http/1.1 curves X25519 ciphersuites TLS_AES_256_GCM_SHA384"
        } else {
            ""
        };
        let mode = if workload.is_http() { "http\n  http-reuse always\n  option forwardfor" } else { "tcp" };
        let is_large = matches!(workload, Workload::Bulk | Workload::LargeBody);
        let (splice, most) =
            if is_large { ("option splice-request\n  option splice-response", 4000) } else { ("", 8500) };
        let check = if workload.is_probed() { "check inter 5s" } else { "" };
        let map: String = self.hosts.iter().map(|(name, _)| format!("{name} members\n")).collect();
        fs::write(self.dir.join("hosts.map"), map).unwrap();
        let route = match workload {
            Workload::Rules => "use_backend %[req.hdr(host),lower,map_str(hosts.map)]",
            Workload::Routes => many_routes::write_haproxy(self),
            _ => "default_backend members",
        };
        let protocol = if workload == Workload::Grpc { "proto h2" } else { "" };
        let servers: String = self
            .members
            .iter()
            .enumerate()
            .map(|(number, member)| format!("  server m{number} {member} {protocol} {check}\n"))
            .collect();
        let text = format!(
            "global\n  nbthread 1\n  maxconn {most}\n  tune.pipesize 1048576\n\
             defaults\n  mode {mode}\n  timeout connect 5s\n  timeout client 1h\n  timeout server 1h\n  \
             option tcp-smart-accept\n  option tcp-smart-connect\n  {splice}\n\
             frontend bench\n  bind {listen} {tls}\n  {route}\nbackend members\n  balance roundrobin\n{servers}"
        );
        fs::write(self.dir.join("haproxy.cfg"), text).unwrap();
    }

    pub fn nginx(&self) -> String {
        let Self { workload, listen, .. } = *self;
        let buffer =
            if matches!(workload, Workload::Bulk | Workload::LargeBody) { "proxy_buffer_size 256k;" } else { "" };
        if !workload.is_http() {
            let kind = if workload == Workload::Udp { "udp reuseport rcvbuf=4m" } else { "backlog=4096" };
            return format!(
                "stream {{ server {{ listen {listen} {kind}; {buffer} proxy_timeout 1h; proxy_pass {}; }} }}",
                self.members[0]
            );
        }
        let buffer = match workload {
            Workload::LargeBody => "proxy_buffering off; proxy_buffer_size 256k; proxy_buffers 4 256k;",
            Workload::Post => "client_body_buffer_size 32k;",
            _ => "",
        };
        let pass = match workload {
            Workload::Grpc => "grpc_set_header X-Forwarded-For $proxy_add_x_forwarded_for; grpc_pass grpc://members",
            _ => "proxy_pass http://members",
        };
        let server = |(number, (name, _)): (usize, &(String, Identity))| {
            let options = [(number == 0, "backlog=4096"), (workload.has_tls(), "ssl http2")]
                .map(|(is_on, text)| if is_on { text } else { "" });
            format!(
                "server {{ listen {listen} {}; server_name {name}; location / {{ {pass}; }}
                 ssl_certificate sites/{name}.pem; ssl_certificate_key sites/{name}.pem; }}\n",
                options.join(" ")
            )
        };
        let servers: String = match workload {
            Workload::Routes => many_routes::nginx(self),
            _ => self.hosts.iter().enumerate().map(server).collect(),
        };
        let members: String = self.members.iter().map(|member| format!("server {member};\n")).collect();
        format!(
            "http {{ {NGINX_HTTP} {buffer} ssl_protocols TLSv1.3; server_names_hash_max_size 32768; proxy_http_version 1.1;
             proxy_set_header Connection ''; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
             upstream members {{ {members} keepalive 2048; keepalive_requests 1000000000; }} {servers} }}"
        )
    }

    pub fn write_loadline(&self, announce: &str) {
        let Self { workload, listen, .. } = *self;
        let names: Vec<&str> = self.hosts.iter().map(|(name, _)| name.as_str()).collect();
        let rule = |name: &&str| json!({"port": listen.port(), "match": "host", "value": name});
        let keys = [
            (workload == Workload::Udp, "probe", "udp".into()),
            (!workload.is_probed(), "probe", "none".into()),
            (workload.is_http(), "protocol", "http".into()),
            (workload.is_http(), "scheduler", "round-robin".into()),
            (workload.is_http(), "http-idle-timeout", "600".into()),
            (workload.has_tls(), "certificates", names.join(",")),
            (workload == Workload::Rules, "rules", names.iter().map(rule).collect::<Value>().to_string()),
        ];
        let keys: Vec<(&str, &str)> =
            keys.iter().filter(|(is_on, ..)| *is_on).map(|(_, key, value)| (*key, value.as_str())).collect();
        let mut port = json!({"name": "main", "port": listen.port(), "protocol": if workload == Workload::Udp { "UDP" } else { "TCP" }});
        if workload == Workload::Grpc {
            port["appProtocol"] = "kubernetes.io/h2c".into();
        }
        let mut slice_port = port.clone();
        slice_port["port"] = self.members[0].port().into();
        let endpoints: Value =
            self.members.iter().map(|member| json!({"addresses": [member.ip()], "nodeName": "node"})).collect();
        let mut objects = vec![
            inventory(
                "AddressPool",
                "bench",
                json!({"scope": "Public", "addresses": [listen.ip()], "announce": announce}),
            ),
            Service::new("bench", &keys).spec("ports", json!([port])).object,
            json!({
                "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
                "metadata": {"name": "bench", "labels": {"kubernetes.io/service-name": "bench"}},
                "ports": [slice_port], "endpoints": endpoints,
            }),
        ];
        if workload == Workload::Routes {
            objects.splice(1.., many_routes::objects(self));
        }
        objects.extend(self.hosts.iter().map(|(name, identity)| identity.secret(name, "")));
        fs::write(self.dir.join("manifests/bench.yaml"), documents(&objects)).unwrap();
    }
}
