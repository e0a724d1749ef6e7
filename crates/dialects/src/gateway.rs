//! The native keys that count on a Gateway, and those that count on a Service that a route sends traffic to.

use loadline_model::{
    Diagnostic, Listener, NATIVE_CLASS, ObjectRef, RANGES_KEY, ResourceKind, SPLITS_FROM_KEY, Service, ServicePort,
};

use crate::dialect::split_port;
use crate::guards::Guard;
use crate::options::Options;
use crate::setting::{Part, Setting};
use crate::tables::native::{NATIVE, SPLITS_FROM};

/// The Service that stands for a Gateway, with these ports and without the keys that a Gateway can't have. Each port
/// comes with whether it serves HTTP.
pub fn gateway_service(gateway: &Service, ports: &[(ServicePort, bool)]) -> (Service, Vec<Diagnostic>) {
    let mut service = Service { ports: ports.iter().map(|(port, _)| port.clone()).collect(), ..gateway.clone() };
    service.annotations.remove(loadline_model::ACME_KEY);
    let misplaced = service.annotations.extract_if(.., |key, _| setting(key).is_some_and(|set| !suits_a_gateway(set)));
    let diagnostics = misplaced.map(|(key, _)| misplaced_on_a_gateway(&key)).collect();
    ports.iter().filter(|(_, is_http)| *is_http).for_each(|(port, _)| speak_http(&mut service, port));
    (service, diagnostics)
}

/// How one port of a backend's Service wants its members treated.
///
/// A key that is wrong is left out with a warning, so that a slip in a probe takes no route down. But if that key is
/// about TLS to the members, the result is `None`.
pub fn backend_listener(
    name: &ObjectRef,
    backend: &Service,
    port: &ServicePort,
    is_http: bool,
    options: &Options,
) -> (Option<Listener>, Vec<Diagnostic>) {
    let (mut service, mut diagnostics) = backend_service(backend, port);
    if is_http {
        speak_http(&mut service, port);
    }
    loop {
        let reading = crate::read(name, &service, None, options);
        let (errors, others): (Vec<_>, Vec<_>) = reading.diagnostics.into_iter().partition(Diagnostic::is_error);
        if let Some(intent) = reading.intent {
            // A key that this port or kind of route has no use for may serve another.
            diagnostics.extend(others.into_iter().filter(|other| other.code != "unused_key"));
            return (intent.listeners.into_iter().next(), diagnostics);
        }
        let keys = service.annotations.len();
        service.annotations.retain(|key, _| errors.iter().all(|error| error.key != *key));
        let is_about_tls = |error: &Diagnostic| setting(&error.key).is_some_and(is_member_tls);
        if service.annotations.len() == keys || errors.iter().any(is_about_tls) {
            return (None, errors);
        }
        let ignored = |error: &Diagnostic| format!("{}; the key is ignored", error.message);
        diagnostics.extend(errors.iter().map(|error| Diagnostic::warning(&error.code, &error.key, ignored(error))));
    }
}

fn backend_service(backend: &Service, port: &ServicePort) -> (Service, Vec<Diagnostic>) {
    let native = backend.annotations.iter().filter(|(key, _)| NATIVE.strip_prefix(key).is_some());
    let (kept, misplaced): (Vec<_>, Vec<_>) = native
        .filter(|(key, _)| *key != SPLITS_FROM_KEY)
        .partition(|(key, _)| setting(key).is_none_or(suits_a_backend));
    let warning = |(key, _): &(&String, _)| {
        Diagnostic::warning("unused_key", key, format!("{key} has no effect on a route's backend"))
    };
    let service = Service {
        is_load_balancer: true,
        class: Some(NATIVE_CLASS.into()),
        annotations: kept.into_iter().map(|(key, text)| (key.clone(), text.clone())).collect(),
        ports: vec![port.clone()],
        affinity: backend.affinity,
        ..Service::default()
    };
    // A Service that has a balancer too needs its other keys for that.
    (service, misplaced.iter().filter(|_| !backend.is_load_balancer).map(warning).collect())
}

fn speak_http(service: &mut Service, port: &ServicePort) {
    service.annotations.insert(format!("loadline.io/port-{}-protocol", port.port), "http".into());
}

/// The setting of a native key. Any other annotation is left to the dialects, which report a misspelt key.
pub(crate) fn setting(key: &str) -> Option<Setting> {
    Some(NATIVE.row(split_port(NATIVE.strip_prefix(key)?).1)?.setting)
}

fn suits_a_gateway(setting: Setting) -> bool {
    use Setting::*;
    match setting {
        SharingKey => false,
        Scope | FrozenKeys | SourceRanges | SecurityGroups | BlockedGroups | Rate | AccessLog | OldestTls
        | TlsPolicy | ForwardedFor | ForwardedPort | ForwardedProto | IdleTimeout | HttpIdleTimeout
        | UdpIdleTimeout | ServerTimeout | Forwarding | KeepsClient | MemberFamily | NodeSelector => true,
        Own(_) => setting.part() == Part::Listener,
        _ => setting.part() == Part::Balancer,
    }
}

fn suits_a_backend(setting: Setting) -> bool {
    use Setting::*;
    matches!(setting, Sticky | CookieName | CookieLifetime | ProxyProtocol | Members | ProbesEachProtocol)
        || is_member_tls(setting)
        || setting.part() == Part::Group
}

fn is_member_tls(setting: Setting) -> bool {
    matches!(setting, Setting::MemberTls | Setting::MemberCa | Setting::MemberName)
}

/// A key that shapes a listener may be a guard, such as a client CA. So it is an error, and not only a warning.
fn misplaced_on_a_gateway(key: &str) -> Diagnostic {
    match setting(key) {
        Some(setting) if suits_a_backend(setting) && !is_member_tls(setting) => {
            let message = format!("{key} has no effect on a Gateway; put it on the backend's Service");
            Diagnostic::warning("unused_key", key, message)
        }
        setting => {
            let message = format!("{key} can't be used on a Gateway; {}", replacement(setting));
            Diagnostic::error("key_not_for_gateway", key, message)
        }
    }
}

/// The warning for a key on an object of Gateway API other than a Gateway.
pub fn unread_on_resource(kind: ResourceKind, key: &str) -> Diagnostic {
    let setting = if key == RANGES_KEY { Some(Setting::SourceRanges) } else { setting(key) };
    let advice = match setting {
        None if key == loadline_model::ACME_KEY => "put it on the Gateway or the ListenerSet".into(),
        None => "remove it, since keys count only on a Gateway and on a backend's Service".into(),
        Some(setting) if suits_a_gateway(setting) => "put it on the Gateway, where it covers every route".into(),
        Some(setting) if suits_a_backend(setting) => "put it on the backend's Service".into(),
        setting => replacement(setting),
    };
    let (code, outcome) = match setting.and_then(Guard::of) {
        Some(guard) => ("guard_not_read", format!(", so {}", without_guard(guard, kind))),
        None => ("unread_key", String::new()),
    };
    Diagnostic::warning(code, key, format!("{key} is not read on this {}{outcome}; {advice}", kind.name()))
}

fn without_guard(guard: Guard, kind: ResourceKind) -> &'static str {
    use ResourceKind::*;
    match (guard, kind) {
        (Guard::MemberCertificates, _) => "it verifies no member",
        (_, HttpRoute | GrpcRoute | TlsRoute | TcpRoute | UdpRoute) => {
            "the route is open to every client that its Gateway admits"
        }
        (_, ListenerSet) => "its listeners are open to every client that its Gateway admits",
        _ => "it keeps no client out",
    }
}

/// Says what Gateway API has in place of a setting.
fn replacement(setting: Option<Setting>) -> String {
    use Setting::*;
    let field = match setting {
        Some(Mode | Tls) => "a listener's protocol",
        Some(Certificates | CertificateIds | IdSuffixes | CertificateStore | InlineChain | InlineKey) => {
            "a listener's tls.certificateRefs"
        }
        Some(AcmeDomains) => "loadline.io/acme: \"true\" with each listener's hostname",
        Some(ClientCa | ClientCaKind) => "the Gateway's spec.tls.frontend",
        Some(MemberTls | MemberCa | MemberName) => "a BackendTLSPolicy",
        Some(Redirect | RedirectPort) => "an HTTPRoute's RequestRedirect filter",
        Some(Rules) => "a route's hostnames and matches",
        Some(Split | Weight | MemberWeight) => "the weights of a route's backendRefs",
        Some(SharingKey | SharedBalancer | GuestListeners) => "a ListenerSet to share a Gateway's addresses",
        Some(SPLITS_FROM) => "a ReferenceGrant",
        _ => return "remove it, since Gateway API has no field for it".into(),
    };
    format!("remove it, and use {field}")
}
