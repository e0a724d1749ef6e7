//! A trace as text for people.

use std::net::SocketAddr;

use hyper::StatusCode;
use loadline_model::printable;

use crate::output::table;
use crate::trace::view::{
    BackendTrace, BalancerTrace, ListenerTrace, MemberTrace, ObjectTrace, Outcome, RouteTrace, TraceView,
};

const MAX_MEMBERS: usize = 4;

/// Lines of a label and a text. [`table`] aligns them, and escapes users' text.
#[derive(Default)]
struct Lines(Vec<Vec<String>>);

impl Lines {
    /// Adds `texts`, with the label on the first.
    fn add(&mut self, label: &str, texts: impl IntoIterator<Item = String>) {
        let labels = std::iter::once(label).chain(std::iter::repeat(""));
        self.0.extend(labels.zip(texts).map(|(label, text)| vec![label.into(), text]));
    }
}

pub fn describe(view: &TraceView) -> String {
    // Once a balancer takes the request, it matters little why the others don't.
    let (shown, others): (Vec<_>, Vec<_>) =
        view.balancers.iter().partition(|balancer| balancer.route.is_some() || !view.routed);
    let mut parts: Vec<String> = shown.into_iter().map(balancer).collect();
    parts.extend(view.notes.iter().map(|note| format!("No listener takes this: {}.\n", printable(note))));
    parts.extend(match others.len() + view.more_balancers {
        0 => None,
        1 => Some("Another balancer listens on this port too; --balancer chooses one.\n".into()),
        count => Some(format!("{count} more balancers listen on this port; --balancer chooses one.\n")),
    });
    parts.join("\n")
}

fn balancer(trace: &BalancerTrace) -> String {
    let mut lines = Lines::default();
    lines.add("Balancer", [object(&trace.object, None)]);
    lines.add("Listener", [listener(&trace.listener)]);
    lines.add("Path", trace.normal_path.iter().map(|path| format!("{path}, in its normal form")));
    match &trace.route {
        Some(taken) => route(&mut lines, taken),
        None => lines.add("Route", ["none".into()]),
    }
    lines.add("Backends", trace.backends.iter().flat_map(backend));
    outcomes(&mut lines, trace);
    let misses = trace.misses.iter().flat_map(|miss| [object(&miss.object, miss.rule.as_ref()), indented(&miss.why)]);
    lines.add("Missed", misses.chain((trace.more_misses > 0).then(|| format!("and {} more", trace.more_misses))));
    lines.add("Note", trace.notes.iter().cloned());
    table("", &lines.0)
}

fn object(ObjectTrace { kind, namespace, name, file, line }: &ObjectTrace, rule: Option<&String>) -> String {
    let rule = rule.map(|rule| format!(", rule {rule}")).unwrap_or_default();
    let place = file.as_ref().zip(*line).map(|(file, line)| format!("  ({file}:{line})")).unwrap_or_default();
    let namespace = if kind == "IngressClass" { String::new() } else { format!("{namespace}/") };
    format!("{kind} {namespace}{name}{rule}{place}")
}

fn listener(listener: &ListenerTrace) -> String {
    let parts = [
        Some(format!("{} on {}", listener.mode, SocketAddr::new(listener.address, listener.port))),
        listener.name.as_ref().map(|name| format!("named {name}")),
        (!listener.hostnames.is_empty()).then(|| format!("for {}", listener.hostnames.join(" and "))),
        listener.owner.as_ref().map(|owner| format!("of {owner}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn route(lines: &mut Lines, route: &RouteTrace) {
    lines.add("Route", [object(&route.object, route.rule.as_ref())]);
    // A TCP or UDP listener serves only one route.
    let is_alone = ["TCPRoute", "UDPRoute"].contains(&route.object.kind.as_str());
    let anything = if is_alone { "everything" } else { "everything that no other rule takes" };
    lines.add("Match", [route.matcher.as_deref().unwrap_or(anything).into()]);
    lines.add("Filters", route.filters.iter().cloned());
    lines.add("Timeouts", route.timeouts.clone());
    lines.add("Retries", route.retries.clone());
    lines.add("Faults", route.diagnostics.iter().map(ToString::to_string));
}

fn backend(backend: &BackendTrace) -> Vec<String> {
    let member = |member: &MemberTrace| {
        let state = member.state.as_ref().map(|state| format!(" {state}")).unwrap_or_default();
        format!("{}{state}{}", member.address, if member.weight == 0 { " with weight 0" } else { "" })
    };
    let mut members: Vec<String> = backend.members.iter().take(MAX_MEMBERS).map(member).collect();
    let more = backend.members.len() - members.len() + backend.more_members;
    members.extend((more > 0).then(|| format!("and {more} more")));
    let target = match &backend.service {
        None => name(backend).into(),
        Some(service) if members.is_empty() => format!("{service}, which has no member"),
        Some(service) => format!("{service} at {}", members.join(", ")),
    };
    let details = backend.tls.iter().chain(&backend.filters).map(indented);
    std::iter::once(format!("{}% to {target}", backend.percent)).chain(details).collect()
}

fn name(backend: &BackendTrace) -> &str {
    backend.service.as_deref().unwrap_or("an invalid backend")
}

/// Adds the outcome once if every backend with a share has the same, and else once for each.
fn outcomes(lines: &mut Lines, trace: &BalancerTrace) {
    let sharing = || trace.backends.iter().filter(|backend| backend.percent > 0.0);
    if sharing().all(|backend| backend.outcome == trace.outcome) {
        return lines.add("Outcome", outcome("", &trace.outcome));
    }
    lines.add("Outcome", sharing().flat_map(|backend| outcome(&format!("for {}, ", name(backend)), &backend.outcome)));
}

fn outcome(prefix: &str, outcome: &Outcome) -> Vec<String> {
    let (summary, headers) = match outcome {
        Outcome::Forward { method, target, headers } => (format!("a member gets {method} {target}"), &headers[..]),
        Outcome::Respond { status, headers, reason } => {
            let phrase = StatusCode::from_u16(*status).map_or_else(|_| status.to_string(), |status| status.to_string());
            (format!("Loadline answers {phrase}: {reason}"), &headers[..])
        }
        Outcome::Relay => ("a member gets the client's bytes".into(), &[][..]),
        Outcome::Refuse { reason } => (format!("the client is refused: {reason}"), &[][..]),
    };
    let headers = headers.iter().map(|(name, value)| indented(format!("{name}: {value}")));
    std::iter::once(format!("{prefix}{summary}")).chain(headers).collect()
}

fn indented(text: impl AsRef<str>) -> String {
    format!("  {}", text.as_ref())
}
