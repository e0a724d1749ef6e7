//! Metrics are made from a status view at each scrape, so a balancer's series go when it does.

mod routes;

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::LazyLock;

use loadline_model::Verdict;
use loadline_proxy::LATENCY_BOUNDS;

use super::asker::Local;
use super::view::{BalancerView, Figures, Health, ListenerView, StatusView};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Each metric's help text and lines, by its name. The name's suffix determines the metric's type.
#[derive(Default)]
struct Families(BTreeMap<&'static str, (&'static str, String)>);

/// A series' labels, as they are written between the braces.
#[derive(Clone, Default)]
struct Labels(String);

impl Labels {
    fn with(&self, name: &str, value: impl Display) -> Self {
        let mut labels = Self(String::with_capacity(self.0.len() + 64));
        labels.0.extend([self.0.as_str(), if self.0.is_empty() { "" } else { "," }, name, "=\""]);
        let _ = write!(labels, "{value}");
        labels.0.push('"');
        labels
    }
}

/// Writing escapes the text as a label's value.
impl Write for Labels {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        for character in text.chars() {
            match character {
                '\\' | '"' => self.0.extend(['\\', character]),
                '\n' => self.0.push_str(r"\n"),
                _ => self.0.push(character),
            }
        }
        Ok(())
    }
}

impl Families {
    fn add(&mut self, name: &'static str, help: &'static str, labels: &Labels, value: impl Display) {
        self.add_part(name, "", help, labels, value);
    }

    fn add_part(&mut self, name: &'static str, part: &str, help: &'static str, labels: &Labels, value: impl Display) {
        let (_, lines) = self.0.entry(name).or_insert((help, String::new()));
        let _ = match labels.0.as_str() {
            "" => writeln!(lines, "loadline_{name}{part} {value}"),
            labels => writeln!(lines, "loadline_{name}{part}{{{labels}}} {value}"),
        };
    }
}

/// The metrics are this machine's alone, since Prometheus asks every machine.
pub fn encode(Local { status, routes }: Local, max_route_series: usize) -> String {
    let mut all = Families::default();
    machine(&mut all, &status);
    routes::traffic(&mut all, &status.balancers, max_route_series);
    routes::troubles(&mut all, routes, max_route_series);
    status.balancers.iter().for_each(|view| balancer(&mut all, view, &status.machine));
    let mut text = String::with_capacity(all.0.values().map(|(_, lines)| lines.len() + 200).sum());
    for (name, (help, lines)) in all.0 {
        let kinds = [("_total", "counter"), ("_duration_seconds", "histogram")];
        let kind = kinds.into_iter().find(|(end, _)| name.ends_with(end)).map_or("gauge", |(_, kind)| kind);
        let _ = write!(text, "# HELP loadline_{name} {help}.\n# TYPE loadline_{name} {kind}\n{lines}");
    }
    text
}

fn machine(all: &mut Families, status: &StatusView) {
    let none = &Labels::default();
    all.add("leader", "Whether this machine writes the ledger and status", none, u8::from(status.leader));
    all.add("problems", "Faults of files, the inventory, the source and the machine", none, status.problems.len());
    all.add("reserved_addresses", "Addresses that deleted Services have left", none, status.reservations.len());
    all.add("access_log_dropped_total", "Lines that their reader was too slow for", none, status.dropped_log_lines);
    all.add("log_dropped_total", "The same for the log on standard error", none, status.dropped_stderr_lines);
    all.add("tasks", "Tasks of the workers, the prober and the control loop", none, status.tasks);
    all.add("admissions_total", "Times that the planner has evaluated an object", none, status.admissions);
    let failing = status.orders.iter().filter(|order| order.last_error.is_some());
    all.add("acme_names_failing", "Names whose last order has failed, or can't be placed", none, failing.count());
    if let Some(age) = status.config_age_seconds {
        all.add("config_age_seconds", "Time since the last sign of the API server", none, age);
    }
    all.add(
        "kernel_path_failed",
        "Whether the kernel path failed to start",
        none,
        u8::from(status.kernel_fault.is_some()),
    );
    let is_rejecting = status.problems.iter().any(|problem| problem.code == "rejected_by_firewall");
    all.add("firewall_rejecting", "Whether the firewall has just rejected a client", none, u8::from(is_rejecting));
    if let Some(kernel) = &status.kernel {
        for cause in ["tunnel", "rp_filter", "replies", "segment"] {
            let count = kernel.direct_faults.iter().filter(|fault| fault.cause == cause).count();
            all.add(
                "direct_way_faults",
                "Machines to which the direct way is broken",
                &none.with("cause", cause),
                count,
            );
        }
        all.add("kernel_flows", "Flows in the kernel's table", none, kernel.flows);
        all.add("kernel_flows_limit", "Flows that it has room for", none, kernel.most_flows);
    }
    for pool in &status.pools {
        let labels = &none.with("pool", &pool.name);
        all.add("pool_addresses_used", "Addresses that balancers have or have left reserved", labels, pool.used);
        all.add("pool_addresses_free", "Addresses that the pool can still hand out", labels, pool.free);
    }
    for peer in &status.bgp_peers {
        let labels = &none.with("peer", &peer.name);
        all.add("bgp_session_up", "Whether the session with the BgpPeer is established", labels, u8::from(peer.up));
        all.add("bgp_routes", "Routes announced to the BgpPeer", labels, peer.routes);
        if let Some(is_up) = peer.bfd_up {
            all.add("bfd_session_up", "Whether BFD with the BgpPeer is up", labels, u8::from(is_up));
        }
    }
}

fn balancer_labels(balancer: &BalancerView) -> Labels {
    Labels::default().with("namespace", &balancer.namespace).with("name", balancer.unique_name())
}

fn health(all: &mut Families, name: &'static str, help: &'static str, labels: &Labels, health: &Health) {
    all.add(name, help, &labels.with("state", health.state.name()).with("cause", &health.cause), 1);
}

/// Only a machine that has a balancer's clients tells of its health, so that the alerts agree with its condition.
fn balancer(all: &mut Families, balancer: &BalancerView, machine: &String) {
    let (labels, has_say) = (&balancer_labels(balancer), balancer.holders.is_empty());
    if let Some(verdict) = balancer.health.as_ref().filter(|_| has_say) {
        health(all, "balancer_health", "1, with the balancer's state and its cause", labels, verdict);
    }
    all.add("balancer_ready", "Whether every address of the balancer is served", labels, u8::from(balancer.ready));
    let is_rejected = u8::from(balancer.verdict == Verdict::Reject);
    all.add("balancer_rejected", "Whether the Service's present form is rejected", labels, is_rejected);
    let [name, hostname] = [&balancer.display_name, &balancer.hostname].map(|name| name.as_deref().unwrap_or(""));
    let names = labels.with("display_name", name).with("hostname", hostname).with("project", &balancer.project);
    all.add("balancer_info", "1, with what the balancer is called", &names, 1);
    for (key, value) in &balancer.tags {
        all.add("balancer_tag", "1 for each of the balancer's tags", &labels.with("key", key).with("value", value), 1);
    }
    for address in balancer.address_details.iter().filter(|_| balancer.host.is_none()) {
        let is_held = u8::from(address.holder.as_ref() == Some(machine));
        all.add("address_held", "Whether this machine holds the address", &labels.with("address", address.ip), is_held);
    }
    for opened in balancer.own_listeners() {
        let labels =
            &labels.with("address", opened.address).with("port", opened.port).with("protocol", opened.protocol);
        if let Some(verdict) = opened.health.as_ref().filter(|_| has_say) {
            health(all, "listener_health", "1, with the listener's state and its cause", labels, verdict);
        }
        listener(all, labels, opened);
    }
}

fn listener(all: &mut Families, labels: &Labels, listener: &ListenerView) {
    all.add("members", "Members of the listener", labels, listener.members_total);
    all.add("members_up", "Members of the listener that are healthy", labels, listener.members_up);
    all.add(
        "listener_in_kernel",
        "Whether the listener takes the kernel path",
        labels,
        u8::from(listener.path == "kernel"),
    );
    if listener.path == "kernel" {
        all.add("kernel_overflowed_total", "Packets left to the proxy for want of room", labels, listener.overflowed);
    }
    all.add("connections_open", "Open connections and UDP flows", labels, listener.own.open);
    all.add("connections_total", "Connections and UDP flows accepted", labels, listener.own.accepted);
    let refusals = [
        ("access", listener.own.refused_by_access),
        ("no_member", listener.own.refused_for_no_member),
        ("limit", listener.own.refused_at_limit),
    ];
    let has_tls = ["tls", "https"].contains(&listener.mode.as_str());
    for (reason, count) in
        refusals.into_iter().chain(has_tls.then_some(("unknown_name", listener.own.refused_for_unknown_name)))
    {
        all.add("refused_total", "Connections and datagrams refused", &labels.with("reason", reason), count);
    }
    for (direction, count) in
        [("from_client", listener.own.bytes_from_clients), ("to_client", listener.own.bytes_to_clients)]
    {
        all.add("bytes_total", "Bytes forwarded", &labels.with("direction", direction), count);
    }
    if let Some(first) = listener.certificates.iter().map(|certificate| certificate.not_after.unwrap_or(0)).min() {
        let help = "When the listener's first certificate expires; 0 if one is missing";
        all.add("certificate_expiry_timestamp_seconds", help, labels, first);
        let overdue = listener.certificates.iter().map(|certificate| certificate.alert_at.unwrap_or(0)).min();
        let help = "When the listener's first certificate is overdue for renewal; 0 if one is missing";
        all.add("certificate_overdue_timestamp_seconds", help, labels, overdue.unwrap_or(0));
        all.add(
            "tls_handshakes_failed_total",
            "TLS handshakes with clients that failed",
            labels,
            listener.own.failed_handshakes,
        );
    }
    if listener.mode.starts_with("http") {
        responses(all, labels, listener);
    }
}

fn responses(all: &mut Families, labels: &Labels, listener: &ListenerView) {
    for (front_end, count) in &listener.requests_by_front_end {
        let labels = &labels.with("front_end", front_end);
        all.add("http_requests_total", "HTTP requests, by the front end that read them", labels, count);
    }
    let help = "HTTP responses, by the first digit of their status";
    classes(all, "http_responses_total", help, labels, &listener.own);
    histogram(all, "http_response_duration_seconds", labels, &listener.own);
}

fn classes(all: &mut Families, name: &'static str, help: &'static str, labels: &Labels, figures: &Figures) {
    for (class, count) in ["1xx", "2xx", "3xx", "4xx", "5xx"].into_iter().zip(figures.responses) {
        all.add(name, help, &labels.with("class", class), count);
    }
}

fn histogram(all: &mut Families, name: &'static str, labels: &Labels, figures: &Figures) {
    static BOUNDS: LazyLock<Vec<String>> = LazyLock::new(|| {
        LATENCY_BOUNDS.iter().map(|micros| (*micros as f64 / 1e6).to_string()).chain(["+Inf".into()]).collect()
    });
    let (help, mut so_far) = ("From a request's head to its response's", 0);
    for (bound, count) in BOUNDS.iter().zip(figures.latencies) {
        so_far += count;
        all.add_part(name, "_bucket", help, &labels.with("le", bound), so_far);
    }
    all.add_part(name, "_sum", help, labels, figures.latency_sum_seconds);
    all.add_part(name, "_count", help, labels, so_far);
}
