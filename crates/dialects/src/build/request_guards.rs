//! The keys that guard the requests of an HTTP port.

use ipnet::IpNet;
use loadline_model::{
    BasicAuthSettings, Diagnostic, ExternalAuthSettings, GuardSettings, Intent, Listener, Protocol, RateLimitSettings,
    Service,
};

use crate::setting::Setting;
use crate::settings::Settings;

pub(crate) const TRUSTED_PROXIES: Setting = Setting::Own("filter trusted-proxies");
pub(crate) const SOURCE_RANGES: Setting = Setting::Own("filter request-source-ranges");
pub(crate) const AUTH_SECRET: Setting = Setting::Own("filter auth-secret");
pub(crate) const KEY_FOR_EACH_USER: Setting = Setting::Own("filter auth-secret-type");
pub(crate) const AUTH_REALM: Setting = Setting::Own("filter auth-realm");
pub(crate) const AUTH_URL: Setting = Setting::Own("filter auth-url");
pub(crate) const AUTH_SIGNIN: Setting = Setting::Own("filter auth-signin");
pub(crate) const AUTH_HEADERS: Setting = Setting::Own("filter auth-response-headers");
pub(crate) const SATISFY_ANY: Setting = Setting::Own("filter satisfy");
pub(crate) const PER_SECOND: Setting = Setting::Own("filter requests-per-second");
pub(crate) const PER_MINUTE: Setting = Setting::Own("filter requests-per-minute");
pub(crate) const BURST_MULTIPLIER: Setting = Setting::Own("filter request-burst-multiplier");
pub(crate) const AT_ONCE: Setting = Setting::Own("filter requests-at-once");
pub(crate) const EXEMPT: Setting = Setting::Own("filter rate-limit-exempt");
pub(crate) const BODY_LIMIT: Setting = Setting::Own("filter body-limit");

type IsSet = fn(&GuardSettings) -> bool;

/// The settings whose loss would let more through. The others only adjust one of these.
const GUARDS: [(Setting, IsSet); 9] = [
    (TRUSTED_PROXIES, |guards| !guards.trusted_proxies.is_empty()),
    (SOURCE_RANGES, |guards| !guards.allow.is_empty()),
    (AUTH_SECRET, |guards| guards.basic_auth.is_some()),
    (AUTH_URL, |guards| guards.external_auth.is_some()),
    (AUTH_HEADERS, |guards| guards.external_auth.as_ref().is_some_and(|auth| !auth.response_headers.is_empty())),
    (PER_SECOND, |guards| guards.rate_limit.as_ref().is_some_and(|limit| limit.per_second.is_some())),
    (PER_MINUTE, |guards| guards.rate_limit.as_ref().is_some_and(|limit| limit.per_minute.is_some())),
    (AT_ONCE, |guards| guards.rate_limit.as_ref().is_some_and(|limit| limit.at_once.is_some())),
    (BODY_LIMIT, |guards| guards.body_limit.is_some()),
];

pub(crate) fn is_guard(setting: Setting) -> bool {
    GUARDS.iter().any(|(guard, _)| *guard == setting)
}

/// Whether the intent has a guard on this port. If it has no such port, any port counts.
pub(crate) fn has_guard(intent: &Intent, setting: Setting, port: Option<u16>) -> bool {
    let port = port.filter(|port| intent.all_listeners().any(|listener| listener.port == *port));
    let ports = intent.guarded_ports().filter(|guarded| port.is_none_or(|port| port == *guarded));
    let is_set = |guards: GuardSettings| GUARDS.iter().any(|(guard, is_set)| *guard == setting && is_set(&guards));
    ports.filter_map(|port| intent.guards(port)).any(is_set)
}

pub(super) fn add_guards(intent: &mut Intent, service: &Service, settings: &mut Settings<'_>) {
    if !GUARDS.iter().any(|(guard, _)| settings.has(*guard)) {
        return;
    }
    let mut ports = Vec::new();
    for listener in intent.all_listeners() {
        match obstacle(listener, intent) {
            Some(why) => refuse_keys(Some(listener.port), &why, settings),
            None => ports.push(listener.port),
        }
    }
    if service.shared.is_some() {
        mind_guests(&ports, settings);
    }
    ports.into_iter().for_each(|port| intent.set_guards(port, &guards(port, settings)));
}

/// Why a listener can't be guarded, and the way out.
fn obstacle(listener: &Listener, intent: &Intent) -> Option<String> {
    let why = if listener.protocol == Protocol::Udp {
        "which is UDP; use the key's form for one port, or give the UDP port a balancer of its own"
    } else if listener.http.is_none() {
        "which doesn't speak HTTP; make it an http port, or use the key's form for one port"
    } else if listener.is_closed || (listener.group.is_some() && intent.sharing.is_some()) {
        "whose members get requests through other listeners; put the key on the shared balancer, or remove it"
    } else {
        return None;
    };
    Some(format!("port {}, {why}", listener.port))
}

fn refuse_keys(port: Option<u16>, what: &str, settings: &mut Settings<'_>) {
    for (guard, _) in GUARDS {
        let Some(key) = settings.winning_key(guard, port).map(String::from) else { continue };
        settings.report(Diagnostic::error("guard_not_served", &key, format!("{key} can't guard {what}")));
    }
}

/// A SharedBalancer's keys guard only its own listeners, although its source ranges cover its guests' too.
fn mind_guests(ports: &[u16], settings: &mut Settings<'_>) {
    if ports.is_empty() {
        return refuse_keys(None, "the ports that guests open; put it on each guest's Service", settings);
    }
    if let Some(key) = GUARDS.iter().find_map(|(guard, _)| settings.winning_key(*guard, None)).map(String::from) {
        let message = format!("{key} guards only spec.listeners; a guest that opens a port needs keys of its own");
        settings.report(Diagnostic::note("guests_not_guarded", &key, message));
    }
}

fn guards(port: u16, settings: &mut Settings<'_>) -> GuardSettings {
    let mut guards = GuardSettings::default();
    guards.trusted_proxies = networks(TRUSTED_PROXIES, port, settings);
    guards.allow = networks(SOURCE_RANGES, port, settings);
    guards.basic_auth = basic_auth(port, settings);
    guards.external_auth = external_auth(port, settings);
    if guards.basic_auth.is_some() || guards.external_auth.is_some() {
        guards.satisfy_any = settings.get(SATISFY_ANY, Some(port)).unwrap_or_default();
    }
    guards.rate_limit = rate_limit(port, settings);
    guards.body_limit = settings.get::<String>(BODY_LIMIT, Some(port)).and_then(|size| bytes(&size));
    guards
}

fn networks(setting: Setting, port: u16, settings: &mut Settings<'_>) -> Vec<String> {
    settings.get::<Vec<IpNet>>(setting, Some(port)).iter().flatten().map(IpNet::to_string).collect()
}

fn basic_auth(port: u16, settings: &mut Settings<'_>) -> Option<BasicAuthSettings> {
    let mut basic = BasicAuthSettings::default();
    basic.secret = settings.get(AUTH_SECRET, Some(port))?;
    basic.key_for_each_user = settings.get(KEY_FOR_EACH_USER, Some(port)).unwrap_or_default();
    basic.realm = settings.get(AUTH_REALM, Some(port)).unwrap_or_default();
    Some(basic)
}

fn external_auth(port: u16, settings: &mut Settings<'_>) -> Option<ExternalAuthSettings> {
    let mut external = ExternalAuthSettings::default();
    external.url = settings.get(AUTH_URL, Some(port))?;
    external.signin_url = settings.get(AUTH_SIGNIN, Some(port));
    let names = settings.get::<String>(AUTH_HEADERS, Some(port));
    external.response_headers = names.iter().flat_map(|list| list.split(',')).map(|name| name.trim().into()).collect();
    Some(external)
}

fn rate_limit(port: u16, settings: &mut Settings<'_>) -> Option<RateLimitSettings> {
    let mut limit = RateLimitSettings::default();
    [limit.per_second, limit.per_minute, limit.at_once] =
        [PER_SECOND, PER_MINUTE, AT_ONCE].map(|setting| settings.get(setting, Some(port)));
    let rate = limit.per_second.or(limit.per_minute);
    rate.or(limit.at_once)?;
    limit.burst_multiplier = rate.and_then(|_| settings.get(BURST_MULTIPLIER, Some(port)));
    limit.exempt = networks(EXEMPT, port, settings);
    Some(limit)
}

/// Reads a size such as `8m`. The key's pattern allows no size that overflows.
fn bytes(size: &str) -> Option<u64> {
    let digits = size.trim_end_matches(char::is_alphabetic);
    let shift = match size[digits.len()..].to_ascii_lowercase().as_str() {
        "k" => 10,
        "m" => 20,
        "g" => 30,
        _ => 0,
    };
    Some(digits.parse::<u64>().ok()? << shift)
}
