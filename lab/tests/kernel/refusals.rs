//! A member that has closed its sockets, as a pod has before it leaves its EndpointSlice.

use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpListener};

use loadline_lab::client::{connect, read_head, request, send};
use loadline_lab::manifest::Service;
use loadline_lab::rig::{FAMILIES, Family, MEMBER_PORT, Rig};
use loadline_lab::wait::until;

/// Enough for some to hash into the long runs of one member that the Maglev table of pod2 and pod3 has in IPv6.
const AT_ONCE: usize = 100;

/// Connects many times at once, since a SYN that was refused comes again only after a second.
fn in_parallel<T: Send>(attempt: impl Fn() -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        [(); AT_ONCE].map(|()| scope.spawn(&attempt)).map(|thread| thread.join().unwrap()).into()
    })
}

#[test]
fn a_syn_that_a_member_refuses_goes_to_another_and_a_second_refusal_reaches_the_client() {
    let rig = Rig::of_three();
    let mut numbers = 1..;
    // The holder is m1. Each case has the member that answers, and one that refuses.
    for (answering, refusing) in [(1, 2), (2, 1), (3, 2), (2, 3), (0, 2), (2, 0)] {
        let name = if answering == 0 { "far".into() } else { format!("pod{answering}") };
        let backend = rig.backend(&name);
        let mut addresses = Vec::new();
        for (family, scheduler) in FAMILIES.into_iter().zip(["round-robin", "flow-hash"]) {
            let member =
                |pod| if pod == 0 { SocketAddr::new(family.ip(18, 2, 2), MEMBER_PORT) } else { family.pod(pod) };
            let number = numbers.next().unwrap();
            let service = Rig::service(&format!("web{number}"), family, number).key("probe", "none");
            let ways = if answering * refusing == 0 { ["nat", "direct"] } else { ["direct"; 2] };
            let web =
                rig.serve(&service.key("scheduler", scheduler).members(&[answering, refusing].map(member)), &ways);
            for answer in in_parallel(|| request(&mut connect(web)?, "/")) {
                let answer =
                    answer.unwrap_or_else(|error| panic!("{name} beside pod{refusing}, {family:?}: {error}")).1;
                let seen_client = answer.strip_prefix(&format!("{name} ")).unwrap();
                assert!(
                    answering == 0 || (2..=9).any(|client| seen_client == family.client(client).to_string()),
                    "{answer}"
                );
            }
            addresses.push(web);
        }
        drop(backend);
        let refusals =
            in_parallel(|| addresses.iter().map(|web| connect(*web).unwrap_err().kind()).collect::<Vec<_>>());
        assert_eq!(refusals.concat(), [ErrorKind::ConnectionRefused; 2 * AT_ONCE]);
    }
}

#[test]
fn a_post_that_crosses_the_members_close_on_the_wire_is_sent_again() {
    const POST: &[u8] = b"POST / HTTP/1.1\r\nHost: lab\r\nContent-Length: 0\r\n\r\n";
    const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
    let rig = Rig::alone();
    let member = rig.within("pod1", || TcpListener::bind(Family::V4.pod(1)).unwrap());
    let service = Service::new("web", &[("protocol", "http"), ("probe", "none")]).members(&[Family::V4.pod(1)]);
    let mut client = connect(rig.serve(&service, &["proxy"])).unwrap();
    let answer_on_a_new_connection = || {
        let (mut server, proxy) = member.accept().unwrap();
        read_head(&mut server).and_then(|_| server.write_all(OK)).unwrap();
        (server, proxy.port())
    };
    client.write_all(POST).unwrap();
    let (pooled, port) = answer_on_a_new_connection();
    assert_eq!(send(&mut client, "").unwrap().status, 200);

    // The request stays on the wire until the member has closed.
    let rules = "add table ip wire; add chain ip wire in { type filter hook input priority 0; }";
    rig.on("pod1", &format!("nft '{rules}; add rule ip wire in tcp sport {port} tcp flags psh counter drop'"));
    client.write_all(POST).unwrap();
    until("the request", || rig.on("pod1", "nft list table ip wire"), |rules| !rules.contains("packets 0"));
    drop(pooled);
    let _kept = answer_on_a_new_connection();
    assert_eq!(send(&mut client, "").unwrap().status, 200);
}
