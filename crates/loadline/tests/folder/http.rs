use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use loadline_lab::backend::Backend;
use loadline_lab::client::{Reply, ask, connect, connect_from, counts, get_http2, read_head, request, send, tally};
use loadline_lab::process::output;
use loadline_lab::wait::{until, until_equal};
use loadline_lab::websocket;
use macro_rules_attribute::apply;
use serde_json::json;

use crate::parser::http_test;
use crate::site::{PORT, Service, Site};

pub const GET: &str = "GET / HTTP/1.1\r\nHost: lab\r\n\r\n";
pub const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
pub const POST: &str = "POST / HTTP/1.1\r\nHost: lab\r\nContent-Length: 4\r\n\r\nbody";

pub fn http(keys: &[(&str, &str)]) -> Service {
    Service::new("web", keys).key("protocol", "http")
}

fn serving(keys: &[(&str, &str)]) -> (Site, Backend, SocketAddr) {
    let mut site = Site::empty();
    let a = site.backend("a");
    let web = site.serve(&http(keys).members(&[a.address]));
    (site, a, web)
}

/// The member's next connection, once a request's head has come on it.
pub fn next_request(member: &TcpListener) -> (TcpStream, Vec<String>) {
    let (mut stream, _) = member.accept().unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    let head = read_head(&mut stream).unwrap();
    (stream, head)
}

pub fn proxy_error(reply: &Reply) -> (u16, &str) {
    (
        reply.status,
        reply
            .header("proxy-status")
            .and_then(|status| status.split("error=").nth(1)?.split(';').next())
            .unwrap_or_default(),
    )
}

pub fn sent(web: SocketAddr, bytes: &str) -> TcpStream {
    let mut client = connect(web).unwrap();
    client.write_all(bytes.as_bytes()).unwrap();
    client
}

#[apply(http_test)]
fn a_request_reaches_its_member_with_forwarded_headers_and_no_hop_by_hop_ones() {
    let (site, _a, web) = serving(&[]);
    let mut client = connect_from(Some(site.ip(201)), web, Duration::from_secs(20)).unwrap();
    let fields = "Connection: x-private, host, x-forwarded-for\r\nX-Private: 1\r\nKeep-Alive: 5\r\nX-Forwarded-Proto: https\r\nUpgrade: h2c";
    let seen =
        send(&mut client, &format!("GET /head?q=1 HTTP/1.1\r\nHost: shop.test\r\n{fields}\r\n\r\n")).unwrap().body;
    let mut lines: Vec<&str> = seen.lines().filter(|line| !line.starts_with("port")).collect();
    lines.sort_unstable();
    let forwarded_for = format!("x-forwarded-for: {}", site.ip(201));
    assert_eq!(lines, ["GET /head?q=1 HTTP/1.1", "host: shop.test", &forwarded_for, "x-forwarded-proto: http"]);

    let seen = send(
        &mut client,
        "GET http://real.test/head HTTP/1.1\r\nHost: other.test\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n",
    )
    .unwrap()
    .body;
    assert!(
        seen.contains("host: real.test\n") && seen.contains(&format!("x-forwarded-for: 192.0.2.1, {}\n", site.ip(201))),
        "{seen}"
    );
    assert_eq!(send(&mut connect(web).unwrap(), "GET / HTTP/1.0\r\n\r\n").unwrap().status, 200);
}

#[apply(http_test)]
fn each_request_is_balanced_and_connections_to_members_are_reused() {
    let mut site = Site::empty();
    let (a, b) = (site.backend("a"), site.backend("b"));
    let web = site.serve(&http(&[("scheduler", "round-robin")]).members(&[a.address, b.address]));
    let mut client = connect(web).unwrap();
    assert_eq!(tally((0..10).map(|_| ask(&mut client).unwrap())), counts([("a", 5), ("b", 5)]));
    let ports = tally(
        (0..40).map(|_| request(&mut connect(web).unwrap(), "/head").unwrap().1.lines().last().unwrap().to_owned()),
    );
    assert!(ports.len() <= 4, "one for each worker and member: {ports:?}");
    until_equal(|| site.listener("web")["responses"].clone(), json!([0, 50, 0, 0, 0]));
}

#[apply(http_test)]
fn http2_is_translated_or_passed_on_with_its_trailers_by_app_protocol() {
    let (mut site, a, to_http1) = serving(&[]);
    let seen = get_http2(to_http1, "/head", &[("cookie", "a=1"), ("cookie", "b=2")]).1;
    assert!(
        seen.starts_with("GET /head HTTP/1.1") && seen.contains("host: lab\n") && seen.contains("cookie: a=1; b=2\n"),
        "{seen}"
    );

    let ports = json!([{"name": "main", "port": PORT, "appProtocol": "kubernetes.io/h2c"}]);
    let grpc = site.serve(
        &Service::new("grpc", &[("protocol", "http"), ("probe", "http")]).spec("ports", ports).members(&[a.address]),
    );
    assert!(request(&mut connect(grpc).unwrap(), "/head").unwrap().1.starts_with("GET http://lab/head HTTP/2.0"));
    let expected = (false, "te=Some(\"trailers\")".to_owned(), "{\"grpc-status\": \"0\"}".to_owned());
    assert_eq!(get_http2(grpc, "/trailers", &[("te", "trailers")]), expected);
    assert_eq!(get_http2(grpc, "/nothing", &[]), (true, String::new(), String::new()));
}

#[apply(http_test)]
fn ambiguous_framing_is_refused_and_never_reaches_a_member() {
    let (site, _a, web) = serving(&[]);
    for fields in [
        "Host: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked",
        "Host: a\r\nTransfer-Encoding: chunked\r\nContent-Length: 5",
        "Host: a\r\nContent-Length: 5\r\nContent-Length: 0",
        "Host: a\r\nContent-Length: +5",
        "Host: a\r\nTransfer-Encoding: gzip, chunked",
        "Host: a\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Host: a\r\nTransfer-Encoding : chunked",
        "Host: a\r\nX: 1\r\n Transfer-Encoding: chunked",
        "Host: a\r\nHost: b",
        "Host: a b",
        "Accept: no host",
    ] {
        let mut client = connect(web).unwrap();
        assert_eq!(
            send(&mut client, &format!("POST /sink HTTP/1.1\r\n{fields}\r\n\r\n0\r\n\r\n")).unwrap().status,
            400,
            "{fields}"
        );
        assert!(ask(&mut client).is_err(), "the connection outlived {fields}");
    }
    assert_eq!(site.listener("web")["members"][0]["opened"], 0);
    let chunked = "GET /sink HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n";
    assert_eq!(send(&mut connect(web).unwrap(), chunked).unwrap().body, "3");
}

#[apply(http_test)]
fn loadlines_own_errors_say_why_in_a_header_and_in_the_log() {
    let (mut site, web, member) = Site::bare(http(&[]));
    for (answer, error) in [
        (&b""[..], "connection_terminated"),
        (b"nonsense\r\n\r\n", "http_protocol_error"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nContent-Length: 6\r\n\r\n", "http_protocol_error"),
    ] {
        let mut client = sent(web, "POST / HTTP/1.1\r\nHost: lab\r\n\r\n");
        next_request(&member).0.write_all(answer).unwrap();
        assert_eq!(proxy_error(&send(&mut client, "").unwrap()), (502, error));
    }
    let empty = site.serve(&Service::new("empty", &[("protocol", "http")]));
    assert_eq!(proxy_error(&send(&mut connect(empty).unwrap(), GET).unwrap()), (503, "destination_unavailable"));
    let dead =
        site.serve(&Service::new("dead", &[("protocol", "http"), ("probe", "none")]).members(&[site.dead_member()]));
    assert_eq!(proxy_error(&send(&mut connect(dead).unwrap(), GET).unwrap()), (502, "connection_refused"));
    // Another thread writes the log, so a line may follow its response.
    let lines = ["answered 503: no member is healthy".into(), format!("member={}", site.dead_member())];
    until("both errors", || site.process().log(), |log| lines.iter().all(|line| log.contains(line)));
}

#[apply(http_test)]
fn a_silent_member_gets_504_but_a_slow_and_steady_exchange_goes_on() {
    let (_site, web, member) = Site::bare(http(&[("server-timeout", "1")]));
    let mut steady = sent(web, "POST / HTTP/1.1\r\nHost: lab\r\nTransfer-Encoding: chunked\r\n\r\n");
    let (mut listening, _) = next_request(&member);
    // The upload goes on for as long as two other requests take to time out.
    for _ in 0..2 {
        let mut unanswered = sent(web, GET);
        let _silent = next_request(&member);
        assert_eq!(proxy_error(&send(&mut unanswered, "").unwrap()), (504, "http_response_timeout"));
        steady.write_all(b"1\r\nx\r\n").unwrap();
    }
    listening.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n9\r\ndata: 1\n\n\r\n").unwrap();
    assert_eq!(read_head(&mut steady).unwrap()[0], "HTTP/1.1 200 OK");
    steady.write_all(b"0\r\n\r\n").unwrap();
    let mut events = Vec::new();
    let _ = steady.read_to_end(&mut events);
    assert_eq!(events, b"9\r\ndata: 1\n\n\r\n", "the event comes at once, and the silence after it is no clean end");
}

#[apply(http_test)]
fn a_request_on_a_connection_that_the_member_is_closing_is_replayed_only_if_that_is_safe() {
    let (_site, web, member) = Site::bare(http(&[]));
    let mut client = sent(web, GET);
    let (mut pooled, _) = next_request(&member);
    pooled.write_all(OK).unwrap();
    assert_eq!(send(&mut client, "").unwrap().status, 200);
    let mut closed_on = |mut pooled: TcpStream, bytes: &str| {
        client.write_all(bytes.as_bytes()).unwrap();
        read_head(&mut pooled).unwrap();
        client.try_clone().unwrap()
    };
    let mut waiting = closed_on(pooled, GET);
    let (mut fresh, replayed) = next_request(&member);
    fresh.write_all(OK).unwrap();
    assert_eq!(
        (
            send(&mut waiting, "").unwrap().status,
            replayed.iter().filter(|line| line.starts_with("x-forwarded-for")).count()
        ),
        (200, 1)
    );

    assert_eq!(proxy_error(&send(&mut closed_on(fresh, POST), "").unwrap()), (502, "connection_terminated"));
    member.set_nonblocking(true).unwrap();
    assert!(member.accept().is_err(), "the POST was sent again");
}

#[apply(http_test)]
fn an_idempotent_request_is_sent_with_its_body_to_up_to_four_members() {
    const PUT: &str = "PUT / HTTP/1.1\r\nHost: lab\r\nContent-Length: 4\r\n\r\nbody";
    let (mut site, (told, bodies)) = (Site::empty(), std::sync::mpsc::channel());
    let closing = |told: std::sync::mpsc::Sender<[u8; 4]>| {
        loadline_lab::scripted::member(site.ip(250), move |stream| {
            let mut body = [0; 4];
            read_head(stream).and_then(|_| stream.read_exact(&mut body)).unwrap();
            told.send(body).unwrap();
        })
    };
    let members = [(); 5].map(|()| closing(told.clone()));
    let web = site.serve(&http(&[("probe", "none")]).members(&members));
    assert_eq!(proxy_error(&send(&mut connect(web).unwrap(), PUT).unwrap()), (502, "connection_terminated"));
    assert_eq!(bodies.try_iter().collect::<Vec<_>>(), [*b"body"; 4]);
}

#[apply(http_test)]
fn a_pooled_connection_that_the_member_has_closed_is_dropped_and_a_failed_connect_is_retried() {
    let (site, web, member) = Site::bare(http(&[]));
    site.apply(
        &http(&[("probe", "none"), ("scheduler", "round-robin")])
            .members(&[member.local_addr().unwrap(), site.dead_member()]),
    );
    until_equal(|| site.listener("web")["membersTotal"].clone(), 2);
    let mut client = connect(web).unwrap();
    for _ in 0..3 {
        client.write_all(POST.as_bytes()).unwrap();
        let (mut server, _) = next_request(&member);
        server.read_exact(&mut [0; 4]).and_then(|()| server.write_all(OK)).unwrap();
        assert_eq!(send(&mut client, "").unwrap().status, 200);
        server.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(server.read(&mut [0]).unwrap(), 0);
    }
    assert!(site.member("web", site.dead_member())["failures"].as_u64() > Some(0));
}

#[apply(http_test)]
fn on_http_a_connection_with_a_proxy_header_serves_one_client_and_ends_with_it() {
    let (site, web, member) =
        Site::bare(Service::managed("web", &[("backend-protocol", "http"), ("proxy-protocol", "true")]));
    for last in [201, 202, 203, 201] {
        let mut client = connect_from(Some(site.ip(last)), web, Duration::from_secs(20)).unwrap();
        client.write_all(GET.as_bytes()).unwrap();
        let (mut server, head) = next_request(&member);
        assert!(head[0].starts_with(&format!("PROXY TCP4 {} ", site.ip(last))), "{head:?}");
        server
            .write_all(OK)
            .and_then(|()| send(&mut client, ""))
            .and_then(|_| client.write_all(GET.as_bytes()))
            .unwrap();
        assert_eq!(read_head(&mut server).unwrap()[0], "GET / HTTP/1.1");
        server.write_all(OK).and_then(|()| send(&mut client, "")).unwrap();
        drop(client);
        assert_eq!(server.read(&mut [0]).unwrap(), 0);
    }
    until_equal(|| site.listener("web")["open"].clone(), 0);
}

#[apply(http_test)]
fn an_idle_or_trickling_http_client_is_closed() {
    let (_site, _a, web) = serving(&[("http-idle-timeout", "1")]);
    let (mut idle, mut trickling, mut stalled) =
        (connect(web).unwrap(), sent(web, "GET / HTTP/1.1\r\nX: "), connect(web).unwrap());
    ask(&mut idle).unwrap();
    until("a broken pipe", || trickling.write_all(b"x").is_err(), |is_closed| *is_closed);
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
    assert_eq!(stalled.read(&mut [0]).unwrap(), 0, "it never said a word");
    let unfinished = "POST /sink HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nabc";
    assert_eq!(send(&mut connect(web).unwrap(), unfinished).unwrap().status, 408);
}

#[apply(http_test)]
fn a_websocket_outlasts_the_server_timeout_and_edits() {
    let mut site = Site::empty();
    let mute = TcpListener::bind((site.ip(250), 0)).unwrap();
    let service = http(&[("server-timeout", "1")]);
    let web = site.serve(&service.clone().members(&[websocket::echo_server(site.ip(250))]));
    let mut socket = websocket::Client::open(connect(web).unwrap());
    socket.echo(1 << 20).unwrap();
    site.apply(&service.members(&[mute.local_addr().unwrap()]));
    site.await_member(mute.local_addr().unwrap(), "up");
    (0..2).for_each(|_| assert_eq!(request(&mut connect(web).unwrap(), "/").unwrap().0, 504));
    socket.echo(5).unwrap();
}

#[apply(http_test)]
fn a_two_gigabyte_upload_and_a_stalled_reader_leave_memory_flat() {
    const BLOCKS: usize = 32 * 1024;
    let (site, _a, web) = serving(&[]);
    request(&mut connect(web).unwrap(), "/").unwrap();
    let before = site.process().resident_kib();
    let mut stalled = sent(web, &format!("GET /source/{BLOCKS} HTTP/1.1\r\nHost: a\r\n\r\n"));
    read_head(&mut stalled).unwrap();
    let mut uploader =
        sent(web, &format!("POST /sink HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", BLOCKS << 16));
    let peak = thread::scope(|scope| {
        let upload = scope.spawn(|| (0..BLOCKS).try_for_each(|_| uploader.write_all(&[7; 1 << 16])).unwrap());
        let sample = || (thread::sleep(Duration::from_millis(20)), site.process().resident_kib()).1;
        std::iter::from_fn(|| (!upload.is_finished()).then(sample)).max().unwrap()
    });
    assert_eq!(send(&mut uploader, "").unwrap().body, (BLOCKS << 16).to_string());
    assert!(peak < before + 32 * 1024, "from {before} KiB to {peak}");
    stalled.read_exact(&mut vec![0; 32 << 20]).unwrap();
}

#[apply(http_test)]
fn a_stop_lets_a_request_finish_and_does_not_wait_for_idle_connections() {
    let mut site = Site::empty();
    let member = TcpListener::bind((site.ip(250), 0)).unwrap();
    site.apply(&http(&[("probe", "none")]).members(&[member.local_addr().unwrap()]));
    site.start_with(site.command().arg("--stop-timeout=600"));
    let web = site.address_of("web");
    let (mut busy, mut idle) = (sent(web, GET), connect(web).unwrap());
    let (mut server, _) = next_request(&member);
    idle.write_all(GET.as_bytes())
        .and_then(|()| next_request(&member).0.write_all(OK))
        .and_then(|()| send(&mut idle, ""))
        .unwrap();
    site.process().signal(rustix::process::Signal::TERM);
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
    server.write_all(OK).unwrap();
    assert_eq!(send(&mut busy, "").unwrap().body, "ok");
    until("its exit", || site.process.as_mut().unwrap().exit_status(), Option::is_some);
}

#[apply(http_test)]
fn stalled_downloads_do_not_stall_others_on_a_shared_http2_connection() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let ports = json!([{"name": "main", "port": PORT, "appProtocol": "h2c"}]);
    let web = site.serve(&http(&[]).spec("ports", ports).members(&[a.address]));
    let mut stalled: Vec<_> = (0..24).map(|_| sent(web, "GET /source/10000 HTTP/1.1\r\nHost: a\r\n\r\n")).collect();
    stalled.iter_mut().for_each(|stream| drop(read_head(stream).unwrap()));
    let moved = || {
        (
            site.listener("web")["bytesToClients"].clone(),
            thread::sleep(Duration::from_millis(600)),
            site.listener("web")["bytesToClients"].clone(),
        )
    };
    until("full buffers", moved, |(before, (), after)| before == after);
    (0..10).for_each(|_| assert_eq!(ask(&mut connect(web).unwrap()).unwrap(), "a"));
}

#[apply(http_test)]
fn an_early_answer_reaches_a_client_that_is_still_uploading() {
    let (_site, web, member) = Site::bare(http(&[]));
    let mut client = sent(web, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 100000000\r\n\r\n");
    next_request(&member)
        .0
        .write_all(b"HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
        .unwrap();
    client.peek(&mut [0]).unwrap();
    client.write_all(&vec![0; 8 << 20]).unwrap();
    assert_eq!(send(&mut client, "").unwrap().status, 413);
}

#[apply(http_test)]
fn an_answer_that_the_member_closes_on_in_the_middle_of_an_upload_still_arrives() {
    let (_site, web, member) = Site::bare(http(&[]));
    for _ in 0..5 {
        let mut client = sent(web, "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 100000000\r\n\r\n");
        let mut uploader = client.try_clone().unwrap();
        thread::spawn(move || (0..1000).try_for_each(|_| uploader.write_all(&[0; 1 << 16])));
        let (mut server, _) = next_request(&member);
        server.read_exact(&mut [0; 1 << 16]).unwrap();
        server.write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").unwrap();
        drop(server);
        assert_eq!(send(&mut client, "").unwrap().status, 413);
    }
}

#[apply(http_test)]
fn a_client_that_half_closes_gets_every_answer() {
    let (_site, _a, web) = serving(&[]);
    let mut client = sent(web, &GET.repeat(2));
    client.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!([(); 2].map(|()| send(&mut client, "").unwrap().status), [200; 2]);
}

#[apply(http_test)]
fn usual_and_unusual_requests_take_turns_on_one_connection_however_their_bytes_are_cut() {
    let (_site, _a, web) = serving(&[]);
    let decoy = "GET /status/418 HTTP/1.1\r\nHost: a\r\n\r\n";
    let sized = format!("POST /sink HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{decoy}", decoy.len());
    let chunked = format!(
        "POST /sink HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{decoy}\r\n0\r\n\r\n",
        decoy.len()
    );
    let all = [GET, &chunked, &sized, "GET http://a/ HTTP/1.1\r\nHost: a\r\n\r\n", GET, &sized];
    for piece in [1, 7, 50, 90, 10_000] {
        let mut client = connect(web).unwrap();
        all.concat().as_bytes().chunks(piece).for_each(|piece| client.write_all(piece).unwrap());
        let answers = all.map(|_| send(&mut client, "").unwrap().body.split(' ').next().unwrap().to_owned());
        assert_eq!(answers, ["a", "37", "37", "a", "a", "37"], "in pieces of {piece}");
        assert_eq!(ask(&mut client).unwrap(), "a");
    }
}

#[apply(http_test)]
fn the_rest_of_a_body_that_was_answered_early_is_never_taken_for_a_request() {
    let (_site, web, member) = Site::bare(http(&[]));
    let mut client = sent(web, &format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", GET.len()));
    let (mut server, _) = next_request(&member);
    server.write_all(OK).unwrap();
    assert_eq!(send(&mut client, "").unwrap().body, "ok");
    client.write_all(GET.as_bytes()).and_then(|()| client.shutdown(std::net::Shutdown::Write)).unwrap();
    assert_eq!(client.read(&mut [0]).unwrap_or(0), 0);
    member.set_nonblocking(true).unwrap();
    assert!(member.accept().is_err());
}

#[apply(http_test)]
fn every_way_to_end_a_response_reaches_curl_whole_and_one_that_is_cut_short_fails() {
    let (_site, web, member) = Site::bare(http(&[]));
    let body: String = (0..400_000).map(|number| format!("{number:07}\n")).collect();
    let chunks: String = body
        .as_bytes()
        .chunks(70_001)
        .map(|chunk| format!("{:x}\r\n{}\r\n", chunk.len(), str::from_utf8(chunk).unwrap()))
        .collect();
    let whole = [
        format!(
            "HTTP/1.1 103 Soon\r\n\r\nHTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        ),
        format!(
            "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}0\r\nSum: 1\r\n\r\n"
        ),
        format!("HTTP/1.0 200 OK\r\n\r\n{body}"),
    ];
    let cut = [&whole[0], &whole[1]].map(|response| (&response[..response.len() / 2], None));
    for (response, expected) in whole.iter().map(|response| (response.as_str(), Some(&body))).chain(cut) {
        for version in ["--http1.1", "--http2-prior-knowledge"] {
            let got = thread::scope(|scope| {
                scope.spawn(|| next_request(&member).0.write_all(response.as_bytes()).unwrap());
                output(Command::new("curl").args(["-sS", "--noproxy", "*", version, &format!("http://{web}/")]), "")
            });
            assert!(got.as_ref().ok() == expected, "{version} {}", &response[..60]);
        }
    }
}

#[apply(http_test)]
fn a_member_that_says_more_than_it_was_asked_loses_its_connection() {
    let (_site, web, member) = Site::bare(http(&[]));
    let mut client = sent(web, "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n");
    let (mut first, _) = next_request(&member);
    first.write_all(OK).unwrap();
    assert!(read_head(&mut client).unwrap().contains(&"content-length: 2".into()));
    client.write_all(GET.as_bytes()).unwrap();
    next_request(&member).0.write_all(OK).unwrap();
    assert_eq!((send(&mut client, "").unwrap().body.as_str(), first.read(&mut [0]).unwrap()), ("ok", 0));
}
