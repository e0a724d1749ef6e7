//! A new process taking over from a running one.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use loadline_lab::client::{UdpClient, ask, connect, resolve, who};
use loadline_lab::load::Load;
use loadline_lab::pki::Authority;
use loadline_lab::process::{Process, output};
use loadline_lab::streams::Streams;
use loadline_lab::wait::{until, until_equal, until_err};
use loadline_lab::{scripted, websocket};
use macro_rules_attribute::apply;
use rustix::process::Signal;
use serde_json::json;

use crate::parser::http_test;
use crate::site::{Service, Site, inventory, loadline};

fn successor(site: &Site, flags: &[&str]) -> Command {
    let mut command = loadline();
    command.args(["run", "--take-over", "--admin", &site.admin().to_string()]).args(flags);
    command.arg("--dir").arg(site.manifests()).arg("--state").arg(site.state());
    command
}

/// Returns the process that was replaced.
fn replace(site: &mut Site, id: &str, flags: &[&str]) -> Process {
    let new = Process::start(successor(site, flags).args(["--instance", id]), &site.home.path().join(id));
    until(
        "the new one",
        || output(loadline().args(["started", "--instance", id, "--admin", &site.admin().to_string()]), ""),
        Result::is_ok,
    )
    .unwrap();
    site.process.replace(new).unwrap()
}

#[apply(http_test)]
fn a_successor_refuses_no_client_whatever_its_workers_and_the_old_connections_drain() {
    let (mut site, ca) = (Site::empty(), Authority::default());
    let backend = site.backend("a");
    site.put("secret", &[ca.issue("shop.test").secret("shop", "")]);
    let listen = format!("--dns-listen={}", site.dns());
    // However long a busy machine takes over the requests below, the first process must still be draining.
    site.start_with(site.command().args(["--dns-zone=lb.test", &listen, "--stop-timeout=600"]));
    let services = [Service::new("", &[]), Service::new("", &[("protocol", "http")]), Service::new("", &[]).udp()];
    let [(name, tcp), (_, http), (_, udp)] = site.serve_each(services, &[backend.address]);
    // A plain TCP connection would move to the successor, but one with TLS stays and drains.
    let secure = site.serve(&Service::new("secure", &[("certificates", "shop")]).members(&[backend.address]));
    let open_secure = || ca.client().connect(secure, "shop.test").unwrap();
    let (datagrams, dns) = (UdpClient::new(udp), site.dns());
    let lookup = move || {
        (resolve(dns, &format!("{name}.default.lb.test")) == [tcp.ip()])
            .then_some(())
            .ok_or(std::io::ErrorKind::NotFound.into())
    };
    loadline_lab::wait::until_ok("its name", lookup.clone());
    let loads =
        [Load::connecting(tcp), Load::keeping_alive(http), Load::start(move || datagrams.who()), Load::start(lookup)];
    let mut kept = open_secure();
    ask(&mut kept).unwrap();

    let dns = ["--dns-zone=lb.test", &listen];
    let mut first = replace(&mut site, "one", &[dns[0], dns[1], "--workers=1", "--stop-timeout=2"]);
    // The signal that a supervisor sends doesn't cut the drain short.
    first.signal(Signal::TERM);
    loads[0].wait_for_more(600);
    assert_eq!(ask(&mut kept).unwrap(), "a");
    kept = open_secure();
    assert!(until("its end", || first.exit_status(), Option::is_some).unwrap().success());

    ask(&mut kept).unwrap();
    let mut second = replace(&mut site, "two", &[dns[0], dns[1], "--workers=3"]);
    until_err("the end of the drain", || ask(&mut kept));
    assert!(second.exit_status().is_none());
    loads.into_iter().for_each(Load::assert_no_failure);

    // Nobody else holds a socket, so a port that goes is closed.
    std::fs::read_dir(site.manifests()).unwrap().for_each(|file| std::fs::remove_file(file.unwrap().path()).unwrap());
    until("a free port", || TcpListener::bind(tcp).is_ok(), |is_free| *is_free);
    site.kill();
    until("its end with its successor's", || second.exit_status(), Option::is_some);
}

#[test]
fn a_successor_that_fails_to_start_leaves_the_old_one_serving_and_following_edits() {
    let mut site = Site::empty();
    let [a, b] = ["a", "b"].map(|name| site.backend(name));
    let web = site.serve(&Service::new("web", &[]).members(&[a.address]));
    let (load, taken) = (Load::connecting(web), TcpListener::bind(SocketAddr::new(site.ip(253), 0)).unwrap());
    let dns = format!("--dns-listen={}", taken.local_addr().unwrap());
    for (flags, words) in
        [(&["--dns-zone=lb.test", &dns][..], "cannot answer DNS"), (&["--node=other"], "its --node is")]
    {
        let said = output(&mut successor(&site, flags), "").unwrap_err();
        assert!(said.contains(words), "{said}");
    }
    site.apply(&Service::new("web", &[]).members(&[b.address]));
    until_equal(|| who(web).unwrap(), "b");
    load.assert_no_failure();
}

#[test]
fn with_nobody_to_take_over_from_it_waits_for_the_folder_and_starts() {
    let mut site = Site::empty();
    std::fs::create_dir(site.state()).unwrap();
    let lock = std::fs::File::open(site.state()).unwrap();
    lock.lock().unwrap();
    site.process = Some(Process::start(&mut successor(&site, &[]), &site.home.path().join("log")));
    until("its wait", || site.process().log(), |log| log.contains("waiting for the Loadline"));
    drop(lock);
    until_equal(|| site.status()["ready"].clone(), true);
}

/// Serves plain TCP in front of a member that echoes. A process that waited for a connection would outlast the test.
fn echoing() -> (Site, SocketAddr) {
    let mut site = Site::empty();
    let member = scripted::member(site.ip(250), |stream| {
        let mut reader = stream.try_clone().unwrap();
        let _ = io::copy(&mut reader, stream);
    });
    site.put("plan", &[inventory("Plan", "small", json!({}))]);
    site.start_with(site.command().arg("--stop-timeout=600"));
    let web = site.serve(&Service::new("web", &[("probe", "none"), ("plan", "small")]).members(&[member]));
    (site, web)
}

/// Starts a successor, and waits until the old process has exited on its supervisor's signal.
fn hand_over(site: &mut Site, id: &str) {
    let mut old = replace(site, id, &["--workers=2", "--stop-timeout=600"]);
    old.signal(Signal::TERM);
    assert!(until("the old process's exit", || old.exit_status(), Option::is_some).unwrap().success());
}

/// A part of a stream in which each byte depends on its place, so that any loss or reordering shows.
fn stream_part(start: usize, length: usize) -> Vec<u8> {
    (start..start + length).map(|place| loadline_model::mix(place as u64) as u8).collect()
}

#[track_caller]
fn assert_echoes(stream: &mut TcpStream, text: &str) {
    let mut echoed = vec![0; text.len()];
    stream.write_all(text.as_bytes()).unwrap();
    stream.read_exact(&mut echoed).unwrap();
    assert_eq!(echoed, text.as_bytes());
}

#[test]
fn a_plain_tcp_connection_outlives_the_process_that_accepted_it() {
    let (mut site, web) = echoing();
    let mut kept = connect(web).unwrap();
    assert_echoes(&mut kept, "before");
    for id in ["one", "two"] {
        hand_over(&mut site, id);
        assert_echoes(&mut kept, id);
    }
    until_equal(|| site.listener("web")["open"].clone(), 1);
    kept.shutdown(Shutdown::Write).unwrap();
    assert_eq!(kept.read(&mut [0]).unwrap(), 0);
    until_equal(|| site.listener("web")["open"].clone(), 0);
}

#[test]
fn a_limit_on_connections_refuses_none_that_is_handed_over_but_counts_it() {
    let (mut site, web) = echoing();
    let mut kept = [(); 3].map(|()| connect(web).unwrap());
    kept.iter_mut().for_each(|stream| assert_echoes(stream, "before"));
    site.put("plan", &[inventory("Plan", "small", json!({"connections": 2}))]);
    hand_over(&mut site, "one");
    kept.iter_mut().for_each(|stream| assert_echoes(stream, "after"));
    let _refused = connect(web);
    until_equal(|| site.listener("web")["refusedAtLimit"].clone(), 1);
}

#[test]
fn bytes_that_flow_during_a_handover_all_arrive_in_order() {
    const PART: usize = 16 * 1024;
    let (mut site, web) = echoing();
    let (mut stream, mut place) = (connect(web).unwrap(), 0);
    // The writer stays one part ahead of the reader, so some bytes are always on their way.
    stream.write_all(&stream_part(0, PART)).unwrap();
    let load = Load::start(move || -> io::Result<()> {
        let (start, mut echoed) = (place, vec![0; PART]);
        place += PART;
        stream.write_all(&stream_part(place, PART))?;
        stream.read_exact(&mut echoed)?;
        if echoed == stream_part(start, PART) { Ok(()) } else { Err(io::Error::other(format!("damage after {start}"))) }
    });
    hand_over(&mut site, "one");
    load.assert_no_failure();
}

#[test]
fn bytes_that_wait_in_the_proxy_during_a_handover_all_arrive_in_order() {
    let (mut site, web) = echoing();
    let mut stream = connect(web).unwrap();
    assert_echoes(&mut stream, "before");
    // Nothing is read, so the buffers of both directions fill until a write blocks.
    stream.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    let mut written = 0;
    while let Ok(length) = stream.write(&stream_part(written, 1 << 16)) {
        written += length;
        assert!(written < 256 << 20, "there is no back-pressure");
    }
    hand_over(&mut site, "one");

    let mut echoed = Vec::new();
    stream.shutdown(Shutdown::Write).unwrap();
    stream.read_to_end(&mut echoed).unwrap();
    assert_eq!(echoed.len(), written);
    assert!(echoed == stream_part(0, written), "the bytes were damaged");
}

#[apply(http_test)]
fn udp_flows_and_plain_websockets_move_and_tls_goes_on_in_a_process_that_lingers() {
    let (mut site, ca) = (Site::empty(), Authority::default());
    let (backend, echo) = (site.backend("a"), websocket::echo_server(site.ip(250)));
    site.put("secret", &[ca.issue("shop.test").secret("shop", "")]);
    let (http, https) = ([("protocol", "http")], [("protocol", "http"), ("certificates", "shop")]);
    let chat = site.serve(&Service::new("chat", &http).members(&[echo]));
    let udp = site.serve(&Service::new("udp", &[]).udp().members(&[backend.address]));
    let secure_chat = site.serve(&Service::new("secure-chat", &https).members(&[echo]));
    let secure = site.serve(&Service::new("secure", &https).members(&[backend.address]));
    let [mut moving, mut staying] = [(); 2].map(|()| Streams::default());
    moving.websocket("a WebSocket", connect(chat).unwrap());
    (0..4).for_each(|_| moving.udp("a UDP flow", udp));
    staying.websocket("a WebSocket with TLS", ca.client().connect(secure_chat, "shop.test").unwrap());
    staying.download("a download", ca.client().connect(secure, "shop.test").unwrap());

    let mut first = replace(&mut site, "one", &["--workers=2"]);
    first.signal(Signal::TERM);
    // The second process has only what can move, so nothing keeps it.
    hand_over(&mut site, "two");
    assert!(first.exit_status().is_none());
    staying.assert_intact();
    assert!(until("its end", || first.exit_status(), Option::is_some).unwrap().success());
    moving.assert_intact();
}

/// Starts a successor, and returns it after `delay`, or with `None` as soon as it has taken over.
fn begin_handover(site: &Site, round: u32, delay: Option<Duration>) -> Process {
    let new = Process::start(&mut successor(site, &["--workers=2"]), &site.home.path().join(format!("log-{round}")));
    match delay {
        Some(delay) => std::thread::sleep(delay),
        None => drop(until("its takeover", || new.log(), |log| log.contains("has taken over"))),
    }
    new
}

/// Times that are spread over a handover, as long as one takes on this machine now, and then its end.
fn moments_of_a_handover(site: &mut Site) -> impl Iterator<Item = (u32, Option<Duration>)> + use<> {
    const STEPS: u32 = 16;
    let start = Instant::now();
    let new = begin_handover(site, 0, None);
    let whole = start.elapsed();
    let mut old = site.process.replace(new).unwrap();
    until("the old process's exit", || old.exit_status(), Option::is_some);
    (1..=STEPS + 3).map(move |step| (step, (step <= STEPS).then(|| whole * step / STEPS)))
}

/// The process must answer, and follow an edit.
fn assert_serves(site: &Site, web: SocketAddr, name: &str) {
    let backend = site.backend(name);
    site.apply(&Service::new("web", &[]).members(&[backend.address]));
    until_equal(|| who(web).unwrap_or_default(), name);
    until_equal(|| site.status()["ready"].clone(), true);
}

#[test]
fn killing_the_old_process_at_any_step_leaves_the_new_one_serving() {
    let mut site = Site::empty();
    let web = site.serve(&Service::new("web", &[("probe", "none")]).members(&[site.dead_member()]));
    for (round, delay) in moments_of_a_handover(&mut site) {
        site.process = Some(begin_handover(&site, round, delay));
        assert_serves(&site, web, &format!("member-{round}"));
    }
}

#[test]
fn killing_the_new_process_at_any_step_leaves_the_old_one_serving_with_its_udp_flows() {
    let mut site = Site::empty();
    let web = site.serve(&Service::new("web", &[("probe", "none")]).members(&[site.dead_member()]));
    let backend = site.backend("a");
    let flow = UdpClient::new(site.serve(&Service::new("udp", &[]).udp().members(&[backend.address])));
    let mut resumed_after_takeover = 0;
    for (round, delay) in moments_of_a_handover(&mut site) {
        let (port, outcomes) = (flow.seen_port().unwrap(), site.process().log().matches("this one goes on").count());
        let new = begin_handover(&site, round, delay);
        new.signal(Signal::KILL);
        if new.log().contains("has taken over") {
            let is_decided =
                |log: &String| log.matches("this one goes on").count() > outcomes || log.contains("has handed over");
            // On a busy machine the kill may come after the handover is final, and is then a crash like any other.
            if until("the old one's verdict", || site.process().log(), is_decided).contains("has handed over") {
                site.start();
                continue;
            }
            resumed_after_takeover += 1;
        }
        assert_serves(&site, web, &format!("member-{round}"));
        assert_eq!(flow.seen_port().unwrap(), port);
    }
    assert!(resumed_after_takeover > 0);
}
