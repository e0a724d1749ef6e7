//! Sends a table of requests to Loadline, and to an nginx that is configured from the same Ingresses as ingress-nginx
//! would configure it. Both must give the same status and Location, and send the same target to the same Service.

mod locations;
mod nginx;
mod table;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;

use loadline_lab::client::{connect, request, send};
use loadline_lab::gateway::service;
use loadline_lab::ingress::{CLASS, HTTPS_PORT, class};
use loadline_lab::manifest::{PORT, documents, inventory};
use loadline_lab::pki::{Authority, Identity};
use loadline_lab::process::Process;
use loadline_lab::recorder::Recorder;
use loadline_lab::wait::until;
use serde_json::{Value, json};
use tempfile::TempDir;

const fn host(last: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(127, 77, 1, last))
}

const NGINX: IpAddr = host(1);
const MEMBERS: IpAddr = host(2);
const LOADLINES: [(&str, IpAddr); 2] = [("fast", host(3)), ("hyper", host(4))];

/// What nginx and Loadline both serve.
struct Cluster {
    ingresses: Vec<Value>,
    /// Each Service has one member, which answers with the Service's name.
    members: BTreeMap<&'static str, Recorder>,
    authority: Authority,
    identity: Identity,
}

impl Cluster {
    fn start() -> Self {
        let authority = Authority::default();
        let members = table::SERVICES.map(|name| (name, Recorder::start(name, MEMBERS))).into();
        Self { ingresses: table::ingresses(), members, identity: authority.issue(table::TLS_HOST), authority }
    }

    /// Sends `url` as it is written to the balancer at `ip`. The outcome is `SERVICE TARGET`, or else the status and
    /// any Location.
    fn ask(&self, ip: IpAddr, url: &str) -> String {
        let (scheme, host, target) = split_url(url);
        let head = format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n");
        let reply = if scheme == "https" {
            let stream = self.authority.client().connect((ip, HTTPS_PORT).into(), table::TLS_HOST);
            stream.and_then(|mut stream| send(&mut stream, &head))
        } else {
            connect((ip, PORT).into()).and_then(|mut stream| send(&mut stream, &head))
        };
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) => return format!("no answer: {error}"),
        };
        match (self.members.get(reply.body.as_str()), reply.header("location")) {
            (Some(member), _) if reply.status == 200 => format!("{} {}", reply.body, member.last().target),
            (_, Some(location)) => format!("{} {}", reply.status, normal_form(location)),
            _ => reply.status.to_string(),
        }
    }
}

fn split_url(url: &str) -> (&str, &str, &str) {
    let Some((scheme, rest)) = url.split_once("://") else { return ("", "", url) };
    let (host, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    (scheme, host, target)
}

/// A host's case means nothing to a client, and the two ports here stand for 80 and 443, which a URL may leave out.
fn normal_form(location: &str) -> String {
    let (scheme, host, target) = split_url(location);
    let default_port = format!(":{}", if scheme == "https" { HTTPS_PORT } else { PORT });
    format!("{scheme}://{}{target}", host.strip_suffix(&default_port).unwrap_or(host).to_lowercase())
}

fn start_loadline(parser: &str, ip: IpAddr, cluster: &Cluster, dir: &Path) -> Process {
    let pool = inventory("AddressPool", "one", json!({"scope": "Public", "addresses": [ip]}));
    let mut objects = vec![pool, class(CLASS), cluster.identity.secret(table::SECRET, "")];
    objects.extend(cluster.ingresses.clone());
    objects.extend(cluster.members.iter().flat_map(|(name, member)| service(name, &[member.address])));
    let home = dir.join(format!("loadline-{parser}"));
    std::fs::create_dir_all(home.join("manifests")).unwrap();
    std::fs::write(home.join("manifests/all.yaml"), documents(&objects)).unwrap();

    let admin = SocketAddr::new(ip, 9810);
    let mut command =
        Command::new(std::env::var("LOADLINE").expect("LOADLINE names the program to test; lab/run sets it"));
    command.args(["run", "--dir=manifests", "--state=state", "--log-level=warn", &format!("--admin={admin}")]);
    let process = Process::start(command.args(["--http1-parser", parser]).current_dir(&home), &home.join("log"));
    let status = || serde_json::from_str::<Value>(&request(&mut connect(admin).ok()?, "/api/v1/status").ok()?.1).ok();
    until("the class's balancer", || status().unwrap_or_default(), |status| status["balancers"][0]["ready"] == true);
    process
}

/// A fault of the setup could have both balancers refuse alike.
fn assert_every_kind_of_outcome(outcomes: &[String]) {
    assert!(outcomes.len() >= 150, "the table has only {} requests", outcomes.len());
    for kind in table::SERVICES.into_iter().chain(["301", "302", "308", "400", "404"]) {
        assert!(outcomes.iter().any(|outcome| outcome.split(' ').next() == Some(kind)), "nginx never gave {kind}");
    }
}

#[test]
fn ingresses_match_rewrite_and_redirect_as_in_nginx() {
    let (cluster, dir, urls) = (Cluster::start(), TempDir::new().unwrap(), table::urls());
    let _nginx = nginx::start(&cluster, dir.path());
    let by_nginx: Vec<String> = urls.iter().map(|url| cluster.ask(NGINX, url)).collect();
    urls.iter().zip(&by_nginx).for_each(|(url, outcome)| println!("{url}: {outcome}"));
    assert_every_kind_of_outcome(&by_nginx);

    let mut faults = Vec::new();
    for (parser, ip) in LOADLINES {
        let _loadline = start_loadline(parser, ip, &cluster, dir.path());
        for (url, nginx) in urls.iter().zip(&by_nginx) {
            let listed = table::DIFFERENCES.iter().find(|(listed, _)| listed == url).map(|(_, outcome)| *outcome);
            assert_ne!(listed, Some(nginx.as_str()), "{url} is listed as a difference, and nginx does the same");
            let (expected, loadline) = (listed.unwrap_or(nginx), cluster.ask(ip, url));
            if loadline != expected {
                faults.push(format!("{url}: expected `{expected}`, but Loadline ({parser}) gave `{loadline}`"));
            }
        }
    }
    println!("{} requests, of which {} differ on purpose", urls.len(), table::DIFFERENCES.len());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
