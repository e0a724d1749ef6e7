//! The keys that guard the requests of an HTTP port.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use loadline_lab::client::{Reply, connect_from, send};
use loadline_lab::recorder::{Recorder, Request};
use loadline_lab::wait::until_equal;
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use crate::commands::codes;
use crate::headers::ledger_format;
use crate::http::{GET, OK, http, next_request, sent};
use crate::parser::http_test;
use crate::site::{PORT, Service, Site, inventory};

/// The users ann and bob both have the password `open`.
pub const HASH: &str = "{PLAIN}open";
pub const AS_ANN: &str = "Authorization: Basic YW5uOm9wZW4=";
const AS_BOB: &str = "Authorization: Basic Ym9iOm9wZW4=";

pub fn users(entries: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "users"}, "stringData": entries})
}

/// Answers as an authentication server, by the request's token.
pub fn judge(request: &Request, _: usize) -> &'static str {
    match request.values("x-token")[..] {
        ["good"] => "200 OK\r\nX-User: ann\r\nX-Other: 1",
        ["banned"] => "403 Forbidden",
        _ => "401 Unauthorized",
    }
}

fn get_from(client: Option<IpAddr>, web: SocketAddr, headers: &[&str]) -> Reply {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let mut stream = connect_from(client, web, Duration::from_secs(20)).unwrap();
    send(&mut stream, &format!("GET /cart HTTP/1.1\r\nHost: shop.test\r\n{headers}\r\n")).unwrap()
}

fn get(web: SocketAddr, headers: &[&str]) -> Reply {
    get_from(None, web, headers)
}

fn site_with_app() -> (Site, Recorder) {
    let site = Site::empty();
    site.put("users", &[users(json!({"auth": format!("# staff\r\nann:{HASH}:Ann\r\n"), "bob": HASH}))]);
    let app = Recorder::start("app", site.ip(250));
    (site, app)
}

#[apply(http_test)]
fn a_password_is_asked_for_and_follows_its_secret() {
    let (mut site, app) = site_with_app();
    let service = http(&[("auth-secret", "users"), ("auth-realm", "Staff")]).members(&[app.address]);
    let web = site.serve(&service);
    let statuses = || [AS_ANN, AS_BOB].map(|user| get(web, &[user]).status);
    let challenge = get(web, &[]);
    assert_eq!((challenge.status, challenge.header("www-authenticate")), (401, Some("Basic realm=\"Staff\"")));
    assert_eq!((statuses(), ledger_format(&site)), ([200, 401], 2));
    assert!(app.last().values("authorization").is_empty());

    site.apply(&service.key("auth-secret-type", "auth-map"));
    until_equal(statuses, [401, 200]);
    assert!(!site.status().to_string().contains(HASH) && !site.process().log().contains(HASH));
}

#[apply(http_test)]
fn a_new_guard_whose_secret_is_missing_closes_the_port_but_a_malformed_one_is_rejected() {
    let (mut site, app) = site_with_app();
    site.remove("users");
    let service = |key, value| http(&[(key, value)]).members(&[app.address]);
    let web = site.serve(&service("body-limit", "1m"));
    site.apply(&service("auth-url", "login"));
    site.await_diagnostic("web", "invalid_annotation_value");
    assert_eq!(get(web, &[]).status, 200);

    site.apply(&service("auth-secret", "users"));
    assert_eq!(site.await_diagnostic("web", "guard_refused")["key"], "loadline.io/auth-secret");
    until_equal(|| get(web, &[AS_ANN]).status, 503);
    site.put("users", &[users(json!({"auth": format!("ann:{HASH}")}))]);
    until_equal(|| get(web, &[AS_ANN]).status, 200);
}

#[apply(http_test)]
fn an_authentication_server_decides_and_names_the_user() {
    let (mut site, app) = site_with_app();
    let login = Recorder::start_scripted("login", site.ip(250), judge);
    site.apply(&Service::child("login", &[login.address]));
    let url = format!("http://login.default.svc.cluster.local:{PORT}/check?host=$host");
    let keys = [("auth-url", &*url), ("auth-signin", "https://login.test/in"), ("auth-response-headers", "X-User")];
    let web = site.serve(&http(&keys).members(&[app.address]));

    let redirect = get(web, &[]);
    let location = "https://login.test/in?rd=http://shop.test%2Fcart";
    assert_eq!((redirect.status, redirect.header("location")), (302, Some(location)));
    assert_eq!((get(web, &["X-Token: banned"]).status, app.requests().len()), (403, 0));
    assert_eq!(get(web, &["X-Token: good", "X-User: root"]).status, 200);
    assert_eq!(login.last().target, "/check?host=shop.test");
    assert_eq!([app.last().values("x-user"), app.last().values("x-other")], [vec!["ann"], vec![]]);
}

#[apply(http_test)]
fn a_url_that_leads_back_to_the_balancer_closes_the_port() {
    let (mut site, app) = site_with_app();
    let service = |url: &str| http(&[("auth-url", url)]).members(&[app.address]);
    let web = site.serve(&service(&format!("http://{}/", app.address)));
    assert_eq!(get(web, &[]).status, 200);
    site.apply(&service(&format!("http://{web}/")));
    let message = site.await_diagnostic("web", "guard_refused")["message"].to_string();
    assert!(message.contains("own listeners"), "{message}");
    until_equal(|| get(web, &[]).status, 503);
}

#[apply(http_test)]
fn ranges_judge_the_client_that_a_trusted_proxy_names() {
    let (mut site, app) = site_with_app();
    let [proxy, stranger] = [201, 202].map(|last| Some(site.ip(last)));
    let keys = [("trusted-proxies", &*site.ip(201).to_string()), ("request-source-ranges", "192.0.2.0/24")];
    let service = http(&keys).members(&[app.address]);
    let web = site.serve(&service);
    let [inside, outside] = ["X-Forwarded-For: 192.0.2.7", "X-Forwarded-For: 198.51.100.7"];
    let status = |client, headers: &[&str]| get_from(client, web, headers).status;
    assert_eq!([status(proxy, &[outside]), status(stranger, &[inside])], [403, 403]);
    assert_eq!(status(proxy, &[inside, "X-Forwarded-Proto: https"]), 200);
    assert_eq!(app.last().values("x-forwarded-proto"), ["https"]);

    site.apply(&service.key("auth-secret", "users").key("satisfy", "any"));
    until_equal(|| [status(proxy, &[inside]), status(stranger, &[AS_ANN]), status(stranger, &[])], [200, 200, 401]);
}

#[apply(http_test)]
fn each_client_has_its_own_rate_and_an_exempt_one_has_none() {
    let (mut site, app) = site_with_app();
    let [one, other, exempt] = [201, 202, 203].map(|last| site.ip(last));
    let limited = |key, multiplier| {
        http(&[(key, "1"), ("request-burst-multiplier", multiplier), ("rate-limit-exempt", &exempt.to_string())])
    };
    let services = [limited("requests-per-minute", "2"), limited("requests-per-second", "0")];
    let [(_, slow), (_, brisk)] = site.serve_each(services, &[app.address]);
    let statuses = |client, web| [(); 4].map(|()| get_from(Some(client), web, &[]).status);
    assert_eq!([one, other].map(|client| statuses(client, slow)), [[200, 200, 200, 429]; 2]);
    assert_eq!(statuses(exempt, slow), [200; 4]);
    assert_eq!(get_from(Some(one), brisk, &[]).status, 200, "another Service has its own counts");
    until_equal(|| get_from(Some(one), brisk, &[]).status, 429);
}

#[apply(http_test)]
fn a_client_has_only_so_many_requests_under_way() {
    let (_site, web, member) = Site::bare(http(&[("requests-at-once", "1")]));
    let mut first = sent(web, GET);
    let (mut held, _) = next_request(&member);
    assert_eq!(get(web, &[]).status, 429);
    held.write_all(OK).unwrap();
    assert_eq!(send(&mut first, "").unwrap().status, 200);
}

#[apply(http_test)]
fn a_body_beyond_the_limit_gets_413() {
    let (mut site, app) = site_with_app();
    let web = site.serve(&http(&[("body-limit", "1k")]).members(&[app.address]));
    let post = |length: usize| {
        let request = format!("POST / HTTP/1.1\r\nHost: lab\r\nContent-Length: {length}\r\n\r\n{}", "x".repeat(length));
        send(&mut sent(web, &request), "").unwrap().status
    };
    assert_eq!(([1024, 1025].map(post), app.requests().len()), ([200, 413], 1));
}

#[apply(http_test)]
fn a_guest_guards_its_own_port_and_cannot_override_one_that_the_balancer_guards() {
    let (mut site, app) = site_with_app();
    let spec = json!({
        "keys": {"protocol": "http", "request-source-ranges": "192.0.2.0/24"},
        "listeners": [{"port": PORT, "group": "web"}], "groups": [{"name": "web"}],
    });
    site.put("edge", &[inventory("SharedBalancer", "edge", spec)]);
    let keys = [("shared-balancer", "edge"), ("shared-listeners", "override"), ("auth-secret", "users")];
    let web = site.serve(&http(&keys).ports(&[PORT, PORT + 1]).members(&[app.address]));
    let guests = SocketAddr::new(web.ip(), PORT + 1);
    assert_eq!([get(guests, &[]), get(guests, &[AS_ANN]), get(web, &[AS_ANN])].map(|got| got.status), [401, 200, 403]);
}

#[test]
fn check_refuses_a_guard_on_a_tcp_port_and_can_assume_a_secret() {
    let guarded = [("auth-secret", "users")];
    assert_eq!(codes(&["--assume-ids"], &Service::new("web", &guarded).objects()), ["guard_not_served"]);
    let is_refused = |flags| codes(flags, &http(&guarded).objects()).contains(&"guard_refused".into());
    assert_eq!([is_refused(&[]), is_refused(&["--assume-ids"])], [true, false]);
}
