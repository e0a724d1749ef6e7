//! Loadline's own keys. Their defaults also stand in wherever another dialect has none.

use loadline_model::{MemberKind, ProxyProtocol, Scheduler, Scope};

use crate::grammar::Grammar::{Addresses, Host, Name, Names, Number, Path, Seconds, Statuses, Text, Words};
use crate::grammar::{Mode, ProbeKind, Word};
use crate::row::{Row, Setting};

const SCOPES: &[(&str, Word)] = &[("public", Word::Scope(Scope::Public)), ("private", Word::Scope(Scope::Private))];
const MODES: &[(&str, Word)] = &[("tcp", Word::Mode(Mode::Tcp)), ("http", Word::Mode(Mode::Http))];
const MEMBERS: &[(&str, Word)] =
    &[("pods", Word::Members(MemberKind::Pods)), ("node-ports", Word::Members(MemberKind::NodePorts))];
const SCHEDULERS: &[(&str, Word)] = &[
    ("flow-hash", Word::Scheduler(Scheduler::FlowHash)),
    ("source-hash", Word::Scheduler(Scheduler::SourceHash)),
    ("round-robin", Word::Scheduler(Scheduler::RoundRobin)),
    ("least-connections", Word::Scheduler(Scheduler::LeastConnections)),
];
const PROXY_VERSIONS: &[(&str, Word)] = &[
    ("none", Word::ProxyProtocol(None)),
    ("v1", Word::ProxyProtocol(Some(ProxyProtocol::V1))),
    ("v2", Word::ProxyProtocol(Some(ProxyProtocol::V2))),
];
const PROBES: &[(&str, Word)] = &[
    ("auto", Word::Probe(ProbeKind::Auto)),
    ("tcp", Word::Probe(ProbeKind::Tcp)),
    ("http", Word::Probe(ProbeKind::Http)),
    ("udp", Word::Probe(ProbeKind::Udp)),
    ("none", Word::Probe(ProbeKind::None)),
];

const TO_TCP: &str = "to TCP ports";
const WITH_A_PROBE: &str = "to ports that are probed";
const WITH_HTTP_PROBE: &str = "with an http probe";

pub(crate) const ROWS: &[Row] = &[
    Row::new("scope", Words(SCOPES), Setting::Scope).default("public").example("private").doc(
        "Which pools the address comes from. A private balancer turns public only when a key says so, \
         never because one was removed.",
    ),
    Row::new("pool", Name, Setting::Pool)
        .example("office")
        .doc("The AddressPool to take the address from, even one with `autoAssign: false`."),
    Row::new("addresses", Addresses, Setting::Addresses)
        .example("192.0.2.10, 2001:db8::10")
        .doc("The exact addresses to serve, each from some pool. It is `spec.loadBalancerIP` for both families."),
    Row::new("security-groups", Names, Setting::SecurityGroups)
        .example("office, partners")
        .doc("Admits only clients that one of these SecurityGroups allows. Source ranges apply as well."),
    Row::new("protocol", Words(MODES), Setting::Mode)
        .default("tcp")
        .per_port()
        .only(TO_TCP)
        .example("tcp")
        .doc("`tcp` forwards bytes. `http` is reserved, and this version rejects it."),
    Row::new("members", Words(MEMBERS), Setting::Members)
        .default("pods")
        .example("node-ports")
        .doc("Forwards straight to the pods, or to each node's NodePort where this machine can't reach pods."),
    Row::new("scheduler", Words(SCHEDULERS), Setting::Scheduler)
        .default("flow-hash")
        .per_port()
        .example("least-connections")
        .doc(
            "How a new connection finds its member: by a consistent hash of its addresses and ports, \
             by one of the client's address alone, in turn, or by the fewest open connections. All follow weights.",
        ),
    Row::new("idle-timeout", Seconds(1..=86_400), Setting::IdleTimeout)
        .default("3600")
        .per_port()
        .only(TO_TCP)
        .example("600")
        .doc("How long a TCP connection stays open with no byte in either direction."),
    Row::new("udp-idle-timeout", Seconds(1..=86_400), Setting::UdpIdleTimeout)
        .default("30")
        .per_port()
        .only("to UDP ports")
        .example("300")
        .doc("How long a UDP flow is remembered with no datagram in either direction."),
    Row::new("connect-timeout", Seconds(1..=75), Setting::ConnectTimeout)
        .default("5")
        .per_port()
        .only(TO_TCP)
        .example("2")
        .doc("How long to wait for one member to accept a connection."),
    Row::new("connect-retries", Number(0..=10), Setting::ConnectRetries)
        .default("3")
        .per_port()
        .only(TO_TCP)
        .example("0")
        .doc("How many other members to try after a failed connect."),
    Row::new("drain-timeout", Seconds(0..=86_400), Setting::DrainTimeout)
        .default("300")
        .per_port()
        .only(TO_TCP)
        .example("30")
        .doc("How long TCP connections go on after their member or listener is removed. UDP flows move at once."),
    Row::new("proxy-protocol", Words(PROXY_VERSIONS), Setting::ProxyProtocol)
        .default("none")
        .per_port()
        .only(TO_TCP)
        .example("v2")
        .doc("Starts each connection to a member with a PROXY header that holds the client's address."),
    Row::new("probe", Words(PROBES), Setting::Probe).default("auto").per_port().example("http").doc(
        "How members are checked. `auto` connects to TCP ports and leaves UDP ports alone. A probe of the other \
             protocol than a port's applies to it only with `probe-port`.",
    ),
    Row::new("probe-port", Number(1..=65_535), Setting::ProbePort)
        .per_port()
        .only(WITH_A_PROBE)
        .example("8081")
        .doc("Probes this port of the member instead of the one that takes traffic, and with no PROXY header."),
    Row::new("probe-interval", Seconds(1..=3600), Setting::ProbeInterval)
        .default("5")
        .per_port()
        .only(WITH_A_PROBE)
        .example("2")
        .doc("The time between two probes of a member."),
    Row::new("probe-timeout", Seconds(1..=300), Setting::ProbeTimeout)
        .default("3")
        .per_port()
        .only(WITH_A_PROBE)
        .example("1")
        .doc("How long one probe may take."),
    Row::new("probe-healthy-threshold", Number(1..=100), Setting::ProbeHealthyThreshold)
        .default("2")
        .per_port()
        .only(WITH_A_PROBE)
        .example("3")
        .doc("Passes in a row that bring a member back. A new member needs only its first."),
    Row::new("probe-unhealthy-threshold", Number(1..=100), Setting::ProbeUnhealthyThreshold)
        .default("3")
        .per_port()
        .only(WITH_A_PROBE)
        .example("2")
        .doc("Failures in a row that take a member out. Its TCP connections go on."),
    Row::new("probe-path", Path, Setting::ProbePath)
        .default("/")
        .per_port()
        .only(WITH_HTTP_PROBE)
        .example("/healthz")
        .doc("The path that an http probe gets."),
    Row::new("probe-host", Host, Setting::ProbeHost)
        .per_port()
        .only(WITH_HTTP_PROBE)
        .example("shop.example.com")
        .doc("The Host header of an http probe. Without it, the member's address."),
    Row::new("probe-status", Statuses, Setting::ProbeStatuses)
        .default("200-399")
        .per_port()
        .only(WITH_HTTP_PROBE)
        .example("200, 204")
        .doc("The statuses that pass an http probe."),
    Row::new("probe-send", Text, Setting::ProbeSend)
        .per_port()
        .only("with a udp probe")
        .example("ping")
        .doc("The datagram that a udp probe sends. Without it, an empty one."),
    Row::new("probe-expect", Text, Setting::ProbeExpect)
        .per_port()
        .only("with an http or udp probe")
        .example("pong")
        .doc(
            "Text that the reply must contain, within the first 16 KiB of a body. Without it, a udp probe passes \
             on silence and fails only on an ICMP error.",
        ),
];
