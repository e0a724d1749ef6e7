//! A listener's mode and a route's settings in words, for `status` and `trace` alike.

use std::time::Duration;

use loadline_model::{
    AltName, Filter, HeaderEdits, HeaderModifier, ListenerPlan, MemberTls, MemberTlsDetails, ObjectRef, Owner,
    PathChange, Redirect, Rewrite, RouteTable, Tries,
};

/// Whether the listener's clients must start with a TLS handshake.
pub fn expects_tls(plan: &ListenerPlan, table: &RouteTable) -> bool {
    !plan.certificates.is_empty() || table.hosts.first().is_some_and(|host| host.tls.is_some())
}

/// One of `tcp`, `udp`, `tls`, `http` and `https`. A port that mixes HTTPS and TLS hosts is `https`.
pub fn mode(plan: &ListenerPlan, table: &RouteTable) -> String {
    match (plan.http.is_some(), expects_tls(plan, table)) {
        (true, false) => "http".into(),
        (true, true) => "https".into(),
        (false, true) => "tls".into(),
        (false, false) => plan.socket.protocol.to_string().to_lowercase(),
    }
}

/// The IngressClass that a user may mean by `name`. Commands put a name that has no namespace into `default`.
pub fn class_named(name: &ObjectRef) -> Option<Owner> {
    let class = Owner::IngressClass(name.name.clone());
    ["default", class.shown_namespace()].contains(&name.namespace.as_str()).then_some(class)
}

/// A weight as a percentage of `total`, to one decimal place.
pub fn percent(weight: u32, total: u64) -> f64 {
    (f64::from(weight) * 1000.0 / total.max(1) as f64).round() / 10.0
}

/// Describes the filters, except those that every route has. A header's value is left out, since it may be a secret.
pub fn filters(filters: &[Filter], plan: &ListenerPlan) -> Vec<String> {
    filters.iter().filter_map(|filter| describe(filter, plan)).collect()
}

pub fn timeouts(tries: &Tries) -> Option<String> {
    let words = |(limit, what): (Option<Duration>, &str)| match limit? {
        Duration::ZERO => Some(format!("none for {what}")),
        limit => Some(format!("{} for {what}", duration(limit))),
    };
    let limits = [(tries.request_timeout, "the request"), (tries.try_timeout, "each try")];
    Some(limits.into_iter().filter_map(words).collect::<Vec<_>>().join(", ")).filter(|words| !words.is_empty())
}

pub fn retries(tries: &Tries) -> Option<String> {
    let count = Some(tries.retries.min(Tries::MAX_RETRIES)).filter(|count| *count > 0)?;
    let timeout = tries.try_timeout.filter(|limit| !limit.is_zero()).map(|_| "a try's timeout".into());
    let statuses = tries.retry_statuses.iter().map(u16::to_string);
    let causes: Vec<String> = statuses.chain(timeout).chain(["a failed connection".into()]).collect();
    Some(format!("up to {count}, {} apart, after {}", duration(tries.backoff), causes.join(" or ")))
}

fn duration(duration: Duration) -> String {
    if duration.subsec_millis() == 0 {
        format!("{} s", duration.as_secs())
    } else {
        format!("{} ms", duration.as_millis())
    }
}

pub fn member_tls(tls: &MemberTls, details: Option<&MemberTlsDetails>) -> String {
    let verification = match tls.ca.as_deref() {
        _ if details.is_some_and(|details| details.trusts_system) => "verified by the machine's CAs",
        None => "not verified",
        Some("") => "with no CA, so every handshake fails",
        Some(_) => "verified by the given CAs",
    };
    let names = details.iter().flat_map(|details| &details.alt_names).filter_map(|name| match name {
        AltName::Dns(name) | AltName::Uri(name) => Some(name),
        _ => None,
    });
    let parts = [
        Some(tls.name.as_ref().map_or("TLS".into(), |name| format!("TLS for {name}"))),
        Some(verification.into()),
        Some(crate::output::some_of(names)).filter(|names| !names.is_empty()).map(|names| format!("as one of {names}")),
        details.and_then(|details| details.client_certificate.as_ref()).map(|_| "with a client certificate".into()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn describe(filter: &Filter, plan: &ListenerPlan) -> Option<String> {
    Some(match filter {
        Filter::NormalPath | Filter::Forwarded(_) | Filter::Identity(_) => return None,
        Filter::RedirectToHttps(port) => format!("redirect to HTTPS on {port}"),
        Filter::Sticky(_) => "sticky cookie".into(),
        Filter::RequestHeaders(edits) => format!("request headers: {}", edited(edits)),
        Filter::ResponseHeaders(edits) => format!("response headers: {}", edited(edits)),
        Filter::HttpsResponseHeaders(edits) => format!("response headers over HTTPS: {}", edited(edits)),
        Filter::ModifyRequestHeaders(modifier) => format!("request headers: {}", modified(modifier)),
        Filter::ModifyResponseHeaders(modifier) => format!("response headers: {}", modified(modifier)),
        Filter::Redirect(redirect) => redirected(redirect),
        Filter::Rewrite(rewrite) => rewritten(rewrite),
        Filter::Cors(cors) if cors.allow_origins.is_empty() => "CORS for no origin".into(),
        Filter::Cors(cors) => format!("CORS for {}", crate::output::some_of(&cors.allow_origins)),
        Filter::Mirror(mirror) => {
            let share = percent(mirror.numerator, mirror.denominator.into());
            format!("mirror {share}% to {}", plan.groups.get(mirror.group)?.service)
        }
        _ => crate::guard_words::describe(filter, plan).unwrap_or_else(|| "a filter that can't be applied".into()),
    })
}

fn edited(edits: &HeaderEdits) -> String {
    let edit = |(name, value): (&String, &Option<String>)| match value {
        Some(_) => format!("set {name}"),
        None => format!("remove {name}"),
    };
    edits.iter().map(edit).collect::<Vec<_>>().join(", ")
}

fn modified(modifier: &HeaderModifier) -> String {
    let set = modifier.set.iter().map(|header| format!("set {}", header.name));
    let add = modifier.add.iter().map(|header| format!("add {}", header.name));
    let remove = modifier.remove.iter().map(|name| format!("remove {name}"));
    set.chain(add).chain(remove).collect::<Vec<_>>().join(", ")
}

fn redirected(redirect: &Redirect) -> String {
    let parts = [
        Some(format!("redirect with {}", redirect.status)),
        redirect.scheme.as_ref().map(|scheme| format!("scheme to {scheme}")),
        redirect.host.as_ref().map(|host| format!("host to {host}")),
        redirect.port.map(|port| format!("port to {port}")),
        redirect.path.as_ref().map(path_change),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn rewritten(rewrite: &Rewrite) -> String {
    let host = rewrite.host.iter().map(|host| format!("host to {host}"));
    let parts: Vec<String> = host.chain(rewrite.path.iter().map(path_change)).collect();
    format!("rewrite {}", if parts.is_empty() { "nothing".into() } else { parts.join(", ") })
}

fn path_change(change: &PathChange) -> String {
    match change {
        PathChange::Whole(path) => format!("path to {path}"),
        PathChange::Prefix { from, to } => format!("prefix {from} to {}", if to.is_empty() { "/" } else { to }),
        _ => "path".into(),
    }
}
