//! A CA and its view of DNS: a current pebble behind nginx, and bind9 as both a zone's primary and a resolver.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client::{connect, send};
use crate::manifest::inventory;
use crate::pki::{Authority, TlsClient};
use crate::process::{Process, output};
use crate::wait::{until, until_ok};

/// The zone that bind9 has, and the zone that it delegates to Loadline.
pub const ZONE: &str = "lab.test";
pub const OWN_ZONE: &str = "lb.lab.test";
/// The TSIG key `updates`, which may change all of [`ZONE`].
pub const TSIG_KEY: &str = "dGhpcnR5LXR3byBieXRlcyBvZiBhIGxhYidzIGtleSE=";
/// The HMAC key of the external account `team`.
pub const EAB_KEY: &str = "YSBsYWIncyBrZXkgZm9yIGV4dGVybmFsIGFjY291bnRzPz8_";
pub const LIFETIME: i64 = 90 * 86_400;

pub struct Ca {
    ip: IpAddr,
    pebble: Process,
    _others: [Process; 2],
    home: TempDir,
    /// The root of what it issues.
    pub root: String,
}

fn start_bind(home: &TempDir, ip: IpAddr, machines: &[IpAddr]) -> Process {
    let apex = format!("$TTL 1\n@ SOA ns.{ZONE}. ns.{ZONE}. 1 60 60 600 1\n@ NS ns.{ZONE}.\nns.{ZONE}. A {ip}\n");
    let glue: String = machines.iter().map(|machine| format!("ns.{OWN_ZONE}. A {machine}\n")).collect();
    // With a root zone of its own, it never looks for a public server.
    let config = format!(
        r#"key updates {{ algorithm hmac-sha256; secret "{TSIG_KEY}"; }};
        options {{ directory "."; pid-file none; session-keyfile none; dnssec-validation no; listen-on-v6 {{ none; }};
            allow-recursion {{ any; }}; servfail-ttl 0; max-cache-size 4m; }};
        controls {{ }};
        zone "." {{ type primary; file "root.zone"; }};
        zone "{ZONE}" {{ type primary; file "lab.zone"; allow-update {{ key updates; }}; }};"#
    );
    let zone = format!("{apex}{OWN_ZONE}. NS ns.{OWN_ZONE}.\n{glue}");
    for (name, text) in [("named.conf", config), ("lab.zone", zone), ("root.zone", apex)] {
        fs::write(home.path().join(name), text).unwrap();
    }
    let mut named = Command::new("named");
    Process::start(named.args(["-g", "-n1", "-c", "named.conf"]).current_dir(home), &home.path().join("named.log"))
}

/// The files `hold-STEP` and `limit-STEP` change how the requests for `/STEP` are answered.
fn start_nginx(home: &TempDir, ip: IpAddr) -> Process {
    let dir = home.path().display();
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {dir}/{kind};"))
        .concat();
    let problem = json!({"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many orders", "status": 429});
    let config = format!(
        "daemon off; master_process off; pid {dir}/nginx.pid; events {{}} http {{ access_log {dir}/requests; {paths}
        server {{ listen {ip}:14000 ssl; ssl_certificate {dir}/pebble.crt; ssl_certificate_key {dir}/pebble.key;
            location ~ ^/(?<step>[^/]+) {{
                if (-f {dir}/hold-$step) {{ limit_rate 1; }}
                if (-f {dir}/limit-$step) {{ add_header Retry-After 3600 always; return 429 '{problem}'; }}
                proxy_set_header Host $http_host; proxy_pass https://127.0.0.1:14001;
        }} }} }}"
    );
    fs::write(home.path().join("nginx.conf"), config).unwrap();
    Process::start(
        Command::new("nginx").args(["-e", "stderr", "-c", &format!("{dir}/nginx.conf")]),
        &home.path().join("nginx.log"),
    )
}

impl Ca {
    /// Starts it on this thread's host, which has `ip`. `machines` answer for [`OWN_ZONE`].
    pub fn start(ip: IpAddr, machines: &[IpAddr], needs_binding: bool) -> Self {
        let (home, authority) = (TempDir::new().unwrap(), Authority::default());
        let identity = authority.issue(&ip.to_string());
        let config = json!({"pebble": {
            "listenAddress": "127.0.0.1:14001", "managementListenAddress": format!("{ip}:15000"),
            "certificate": "pebble.crt", "privateKey": "pebble.key", "httpPort": 80, "tlsPort": 443,
            "externalAccountBindingRequired": needs_binding, "externalAccountMACKeys": {"team": EAB_KEY},
            "domainBlocklist": [format!("blocked.{ZONE}")], "retryAfter": {"authz": 1, "order": 1},
            "profiles": {"default": {"description": "", "validityPeriod": LIFETIME}},
        }});
        let files = [
            ("ca.pem", authority.pem()),
            ("pebble.crt", identity.chain),
            ("pebble.key", identity.key),
            ("pebble.json", config.to_string()),
        ];
        files.into_iter().for_each(|(name, text)| fs::write(home.path().join(name), text).unwrap());
        let mut pebble = Command::new("current-pebble");
        pebble.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_AUTHZREUSE", "0"), ("PEBBLE_WFE_NONCEREJECT", "0")]);
        pebble.args(["-config", "pebble.json", "-dnsserver", &format!("{ip}:53")]).current_dir(&home);
        let pebble = Process::start(&mut pebble, &home.path().join("pebble.log"));
        let _others = [start_bind(&home, ip, machines), start_nginx(&home, ip)];
        let mut ca = Self { ip, pebble, _others, home, root: String::new() };
        ca.root = until_ok("its root", || ca.manage("roots/0", &[]));
        until_ok("nginx", || connect((ip, 14000).into()));
        until("bind9", || ca.look_up(ZONE, "NS"), |found| found.contains("ns."));
        ca
    }

    pub fn directory(&self) -> String {
        format!("https://{}:14000/dir", self.ip)
    }

    /// The file with the root that vouches for the directory.
    pub fn trust_file(&self) -> PathBuf {
        self.home.path().join("ca.pem")
    }

    fn manage(&self, path: &str, flags: &[&str]) -> Result<String, String> {
        let mut curl = Command::new("curl");
        curl.args(["-fsS", "--noproxy", "*", "--cacert"]).arg(self.trust_file()).args(flags);
        output(curl.arg(format!("https://{}:15000/{path}", self.ip)), "")
    }

    /// Has the CA answer that this certificate, in PEM, should have been renewed by now.
    pub fn ask_for_renewal(&self, certificate: &str) {
        let window = json!({"suggestedWindow": {"start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"}});
        let body = json!({"Certificate": certificate, "ARIResponse": window.to_string()});
        self.manage("set-renewal-info/", &["--data-binary", &body.to_string()]).unwrap();
    }

    /// Adds a record such as `shop.lab.test A 198.18.9.1`.
    pub fn add_record(&self, record: &str) {
        let (name, rest) = record.split_once(' ').unwrap();
        let script = format!("server {}\nzone {ZONE}\nupdate add {name} 1 {rest}\nsend\n", self.ip);
        output(Command::new("nsupdate").args(["-y", &format!("hmac-sha256:updates:{TSIG_KEY}")]), &script).unwrap();
    }

    pub fn look_up(&self, name: &str, kind: &str) -> String {
        output(Command::new("dig").args(["+short", "+time=1", &format!("@{}", self.ip), name, kind]), "")
            .unwrap_or_else(|said| said)
    }

    /// With `hold`, the CA does this step, but its answer doesn't arrive. With `limit`, the step gets a 429.
    pub fn set(&self, fault: &str, step: &str, is_on: bool) {
        let path = self.home.path().join(format!("{fault}-{step}"));
        if is_on { fs::write(path, "") } else { fs::remove_file(path) }.unwrap();
    }

    /// How many requests for this step have reached pebble.
    pub fn begun(&self, step: &str) -> usize {
        self.count(&format!("POST /{step}"))
    }

    /// How many requests for this step nginx has answered.
    pub fn answered(&self, step: &str) -> usize {
        fs::read_to_string(self.home.path().join("requests")).unwrap().matches(&format!(" /{step}")).count()
    }

    /// How often pebble's log has this text.
    pub fn count(&self, text: &str) -> usize {
        self.pebble.log().matches(text).count()
    }

    pub fn issued(&self) -> usize {
        self.count("Issued certificate")
    }

    /// The certificate that `address` shows for `name`, if it is this CA's and a member answers behind it.
    pub fn shown(&self, address: SocketAddr, name: &str) -> std::io::Result<Vec<u8>> {
        let mut stream = TlsClient::trusting(&self.root).connect(address, name)?;
        match send(&mut stream, &format!("GET / HTTP/1.1\r\nHost: {name}\r\n\r\n"))?.status {
            200 => Ok(stream.conn.peer_certificates().unwrap()[0].to_vec()),
            status => Err(std::io::Error::other(format!("status {status}"))),
        }
    }

    /// A CertificatePolicy that proves `domain` by updates to bind9, and the Secret that holds `key` for it.
    pub fn update_policy(&self, domain: &str, key: &str) -> [Value; 2] {
        let updates = json!({"server": self.ip, "zone": ZONE, "keyName": "updates", "keySecret": "tsig"});
        let metadata = json!({"name": "tsig", "namespace": "loadline-system"});
        [
            inventory("CertificatePolicy", "updates", json!({"domains": [domain], "rfc2136": updates})),
            json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/basic-auth", "metadata": metadata, "stringData": {"password": key}}),
        ]
    }
}
