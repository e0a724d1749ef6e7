//! A status as text for people.

use std::fmt::Write;

use loadline_model::{DEFAULT_PROJECT, Diagnostic, Verdict, printable, shortened};

use super::fleet_text;
use crate::admin::dashboard::{MAX_LISTENERS, MAX_RULES};
use crate::admin::view::{
    AttachedView, BalancerView, BgpPeerView, GatewayListenerView, GatewayView, Health, IngressView, ListenerView,
    MemberView, OrderView, ReservationView, RuleView, SettingView, StatusView,
};
use crate::output::{render, table};
use crate::run::DIRECT_WAY_BROKEN;

pub(super) fn strings<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(String::from).to_vec()
}

/// Returns at most `most` items, and how many are left out. If any are, the faulty ones come first.
pub(super) fn capped<T>(
    items: impl IntoIterator<Item = T>,
    most: usize,
    is_faulty: impl Fn(&T) -> bool,
) -> (Vec<T>, usize) {
    let mut items: Vec<T> = items.into_iter().collect();
    let more = items.len().saturating_sub(most);
    if more > 0 {
        items.sort_by_cached_key(|item| !is_faulty(item));
        items.truncate(most);
    }
    (items, more)
}

/// The line that ends a list of which `more` items are left out. It is empty if none are.
pub(super) fn rest(indent: &str, more: usize, what: &str) -> String {
    if more == 0 { String::new() } else { format!("{indent}and {more} more {what}; --output json has them all\n") }
}

fn machine_notice(status: &StatusView) -> &'static str {
    if status.ready { "" } else { "This machine is starting or stopping, so it may take no new client.\n" }
}

pub fn list(status: &StatusView) -> String {
    let row = |balancer: &BalancerView| {
        let verdict = balancer.verdict.to_string();
        let ready = if balancer.ready { "yes" } else { "no" };
        strings([
            &balancer.namespace,
            balancer.unique_name(),
            &balancer.address_list(),
            &balancer.port_list(),
            &balancer.members_up(),
            ready,
            &verdict,
            fleet_text::state(&balancer.health),
            &balancer.traffic.served.to_string(),
            &balancer.traffic.errors.to_string(),
        ])
    };
    let header = strings([
        "NAMESPACE",
        "NAME",
        "ADDRESSES",
        "PORTS",
        "MEMBERS UP",
        "READY",
        "VERDICT",
        "HEALTH",
        "SERVED",
        "ERRORS",
    ]);
    let mut text = match status.balancers.is_empty() {
        true => "There are no balancers.\n".into(),
        false => table("", &std::iter::once(header).chain(status.balancers.iter().map(row)).collect::<Vec<_>>()),
    };
    text += machine_notice(status);
    text += &fleet_text::faults(status);
    text += &fleet_text::machines(status);
    if !status.reservations.is_empty() {
        let row = |left: &ReservationView| {
            strings([&left.address.to_string(), &left.pool, &format!("{}/{}", left.namespace, left.name)])
        };
        let rows = std::iter::once(strings(["RESERVED", "POOL", "LEFT BY"])).chain(status.reservations.iter().map(row));
        let _ = write!(text, "\n{}", table("", &rows.collect::<Vec<_>>()));
    }
    if !status.bgp_peers.is_empty() {
        let row = |peer: &BgpPeerView| strings([&peer.name, &peer.target, &peer.routes.to_string(), &peer.in_words()]);
        let rows =
            std::iter::once(strings(["BGP PEER", "TO", "ROUTES", "STATE"])).chain(status.bgp_peers.iter().map(row));
        let _ = write!(text, "\n{}", table("", &rows.collect::<Vec<_>>()));
    }
    text += &describe_orders(&status.orders);
    text.extend(status.problems.iter().map(|problem| format!("\n{}", render(problem, None))));
    text
}

fn describe_orders(orders: &[OrderView]) -> String {
    let time = |at: Option<i64>| {
        at.and_then(|at| jiff::Timestamp::from_second(at).ok()).map_or("-".into(), |at| at.to_string())
    };
    let row = |order: &OrderView| {
        let (issuer, error) = (order.issuer.as_deref().unwrap_or("-"), order.last_error.as_deref().unwrap_or("-"));
        strings([&order.domain, &order.namespace, issuer, &time(order.not_after), &time(order.next_attempt), error])
    };
    let (orders, more) = capped(orders, MAX_RULES, |order| order.last_error.is_some());
    let header = strings(["CERTIFICATE", "NAMESPACE", "ISSUER", "EXPIRES", "NEXT ATTEMPT", "LAST ERROR"]);
    let rows: Vec<_> = std::iter::once(header).chain(orders.into_iter().map(row)).collect();
    if rows.len() == 1 { String::new() } else { format!("\n{}{}", table("", &rows), rest("", more, "certificates")) }
}

pub fn describe(balancer: &BalancerView, status: &StatusView) -> String {
    let machine = printable(&status.machine);
    let ready = if balancer.ready { "ready" } else { "not ready" };
    // Only these kinds' lists are cut, since any number of other objects may add to them.
    let (prefix, most_ports, most_lines) = match balancer.kind.as_str() {
        "Gateway" => (format!("Gateway {}/", balancer.namespace), MAX_LISTENERS, MAX_RULES),
        "IngressClass" => ("IngressClass ".into(), MAX_LISTENERS, MAX_RULES),
        _ => (format!("{}/", balancer.namespace), usize::MAX, usize::MAX),
    };
    let mut text = format!(
        "{}{}: {ready}, {} dialect, as {machine} sees it\n",
        printable(&prefix),
        printable(&balancer.name),
        balancer.dialect
    );
    text += machine_notice(status);
    text += &fleet_text::summary(balancer);
    let tags: Vec<String> = balancer.tags.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let (tags, project) = (
        Some(tags.join(", ")).filter(|tags| !tags.is_empty()),
        Some(balancer.project.clone()).filter(|name| name != DEFAULT_PROJECT),
    );
    for (label, name) in [
        ("Name", &balancer.display_name),
        ("Hostname", &balancer.hostname),
        ("Guest of", &balancer.host),
        ("Project", &project),
        ("Tags", &tags),
    ] {
        text.extend(name.iter().map(|name| format!("{label}: {}\n", printable(name))));
    }
    if let Some(route) = &balancer.route {
        let (tls, dns) = (
            if route.tls_enabled { "a" } else { "no" },
            if route.dns_record_created { "resolves" } else { "doesn't resolve" },
        );
        let _ = writeln!(text, "Route: {} has {tls} certificate, and {dns} to the balancer", route.hostname);
    }
    if balancer.verdict == Verdict::Reject && !balancer.addresses.is_empty() {
        text += "It is rejected as it stands, and keeps what is still allowed of its last good configuration.\n";
    }
    text.extend(balancer.diagnostics.iter().map(|diagnostic| format!("\n{}", render(diagnostic, None))));
    let mut members = balancer.listeners.iter().flat_map(|listener| &listener.members);
    if members.any(|member| member.way.as_deref() == Some("nat")) {
        let causes = status.problems.iter().filter(|problem| problem.code == DIRECT_WAY_BROKEN);
        text.extend(causes.map(|cause| format!("\n{}", render(cause, None))));
    }
    for address in &balancer.address_details {
        let _ = writeln!(
            text,
            "\nAddress {}: {}, from pool {}{}, {}",
            address.ip,
            address.scope,
            printable(&address.pool),
            address.zone.as_ref().map(|zone| format!(" in zone {}", printable(zone))).unwrap_or_default(),
            printable(&address.in_words())
        );
        let listeners = balancer.listeners.iter().filter(|listener| listener.address == address.ip);
        let is_faulty = |listener: &&ListenerView| !listener.faults().is_empty();
        let (listeners, more) = capped(listeners, most_ports, is_faulty);
        text.extend(listeners.into_iter().map(|listener| describe_listener(listener, most_lines)));
        text += &rest("\n  ", more, "ports");
    }
    text.extend(balancer.gateway.iter().map(describe_gateway));
    text.extend(balancer.ingresses.as_deref().map(describe_ingresses));
    text += &fleet_text::machines(status);
    text += &describe_orders(&status.orders);
    let row = |setting: &SettingView| {
        let value = shortened(&setting.value.split_whitespace().collect::<Vec<_>>().join(" "), 48);
        strings([&setting.key, &value, &balancer.source_in_words(setting)])
    };
    if !balancer.settings.is_empty() {
        let rows = std::iter::once(strings(["SETTING", "VALUE", "FROM"])).chain(balancer.settings.iter().map(row));
        let _ = write!(text, "\n{}Every other setting has its native default.\n", table("", &rows.collect::<Vec<_>>()));
    }
    if !balancer.last_good_settings.is_empty() {
        let rows =
            balancer.last_good_settings.iter().map(|setting| strings([&setting.key, &shortened(&setting.value, 48)]));
        let rows: Vec<_> = std::iter::once(strings(["LAST GOOD SETTING", "VALUE"])).chain(rows).collect();
        let _ = write!(text, "\n{}", table("", &rows));
    }
    text
}

/// The cause of a route's state, unless one of its diagnostics is that.
fn explanation(health: &Option<Health>, diagnostics: &[Diagnostic]) -> String {
    let is_news = |health: &&Health| diagnostics.iter().all(|found| found.to_string() != health.message);
    health.as_ref().filter(is_news).map(Health::explanation).unwrap_or_default()
}

fn describe_gateway(gateway: &GatewayView) -> String {
    let row = |listener: &GatewayListenerView| {
        let (kinds, routes) = (listener.supported_kinds.join(", "), listener.attached_routes.to_string());
        strings([&listener.full_name(), &kinds, &routes, &listener.in_words()])
    };
    let header = strings(["LISTENER", "TAKES", "ROUTES", "STATE"]);
    let (shown, more) = gateway.shown_listeners();
    let rows = std::iter::once(header).chain(shown.into_iter().map(row));
    let listeners = table("", &rows.collect::<Vec<_>>()) + &rest("", more, "listeners");
    if gateway.attached.is_empty() {
        return format!("\n{listeners}\nNo route names this Gateway.\n");
    }
    let row = |object: &AttachedView| {
        let cause = explanation(&object.health, &object.diagnostics);
        strings([&object.full_name(), object.in_words(), fleet_text::state(&object.health), &cause])
    };
    let (shown, more) = gateway.shown_attached();
    let rows = std::iter::once(strings(["ATTACHED", "STATE", "HEALTH"])).chain(shown.iter().copied().map(row));
    let mut text = format!("\n{listeners}\n{}{}", table("", &rows.collect::<Vec<_>>()), rest("", more, "objects"));
    for object in shown.into_iter().filter(|object| !object.diagnostics.is_empty()) {
        let _ = writeln!(text, "\n{}:", printable(&object.full_name()));
        let (diagnostics, more) = object.shown_diagnostics();
        text.extend(diagnostics.into_iter().map(|diagnostic| render(diagnostic, None)));
        text += &rest("", more, "diagnostics");
    }
    text
}

fn describe_ingresses(ingresses: &[IngressView]) -> String {
    if ingresses.is_empty() {
        return "\nNo Ingress has this class.\n".into();
    }
    let row = |ingress: &IngressView| {
        let cause = explanation(&ingress.health, &ingress.diagnostics);
        strings([&ingress.full_name(), ingress.state.in_words(), fleet_text::state(&ingress.health), &cause])
    };
    let rows = std::iter::once(strings(["INGRESS", "STATE", "HEALTH"])).chain(ingresses.iter().map(row));
    let mut text = format!("\n{}", table("", &rows.collect::<Vec<_>>()));
    for ingress in ingresses.iter().filter(|ingress| !ingress.diagnostics.is_empty()) {
        let _ = writeln!(text, "\nIngress {}:", printable(&ingress.full_name()));
        text.extend(ingress.diagnostics.iter().map(|diagnostic| render(diagnostic, None)));
    }
    text
}

/// Each of the listener's lists has at most `most` lines.
fn describe_listener(listener: &ListenerView, most: usize) -> String {
    let mut text =
        format!("\n  Listener {}/{}: {}\n", listener.ports(), listener.protocol, printable(&listener.in_words()));
    let line = |label: &str, words: &str| format!("    {label} {}\n", printable(words));
    let (faults, more) = capped(listener.faults(), most, |_| true);
    text.extend(faults.iter().map(|fault| line("Fault:", fault)).chain([rest("    ", more, "faults")]));
    text.extend(listener.responses_in_words().map(|words| line("Responses:", &words)));
    text += &line("Path:", &listener.path_in_words());
    let (certificates, more) = capped(&listener.certificates, most, |certificate| certificate.class() != "good");
    text.extend(certificates.iter().map(|certificate| line("Certificate from", &certificate.in_words())));
    text += &rest("    ", more, "certificates");
    let is_faulty = |at: usize| listener.rules.get(at).is_some_and(RuleView::is_troubled);
    let (routes, more) = capped(listener.routes.iter().enumerate(), most, |(at, _)| is_faulty(*at));
    text.extend(routes.iter().map(|(_, route)| line("Route:", route)).chain([rest("    ", more, "rules")]));
    text + &describe_members(listener, most)
}

fn describe_members(listener: &ListenerView, most: usize) -> String {
    let row = |member: &MemberView| {
        let (address, weight, open) =
            (member.address.to_string(), member.weight.to_string(), member.figures().open.to_string());
        strings([
            &address,
            &member.service,
            member.node.as_deref().unwrap_or("-"),
            member.state_in_words(),
            member.way.as_deref().unwrap_or("proxy"),
            &weight,
            &open,
            &member.probe_in_words(),
        ])
    };
    let header = strings(["MEMBER", "SERVICE", "NODE", "STATE", "WAY", "WEIGHT", "OPEN", "LAST PROBE"]);
    let (members, more) = capped(&listener.members, most, |member| member.is_troubled());
    match members.is_empty() {
        true if listener.scheduler.is_none() || listener.rules.iter().any(|rule| rule.owner.is_some()) => String::new(),
        true => "    No members: the Service has no ready endpoint with this port's name and protocol.\n".into(),
        false => {
            let rows = std::iter::once(header).chain(members.iter().copied().map(row));
            let note =
                |member: &MemberView, note: String| printable(&format!("    Member {}: {note}", member.address)) + "\n";
            let notes = members.iter().flat_map(|member| member.notes().into_iter().map(|words| note(member, words)));
            table("    ", &rows.collect::<Vec<_>>()) + &rest("    ", more, "members") + &notes.collect::<String>()
        }
    }
}
