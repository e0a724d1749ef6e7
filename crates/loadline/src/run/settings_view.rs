//! The settings that a balancer is served with while its present form is rejected.

use loadline_model::{Check, Intent, Listener};

use crate::admin::view::SettingView;

/// The record has no annotations, so this gives its main settings by their native keys.
pub(super) fn last_good(intent: &Intent) -> Vec<SettingView> {
    let ranges =
        intent.access.source_ranges.as_ref().map(|ranges| Vec::from_iter(ranges.iter().map(ToString::to_string)));
    let groups = intent.access.security_groups.as_ref().map(|groups| groups.value.clone());
    let split = intent
        .split
        .as_ref()
        .map(|split| Vec::from_iter(split.value.iter().map(|child| format!("{} ({})", child.service, child.weight))));
    let lists = [("source-ranges", ranges), ("security-groups", groups), ("split", split)];
    let mut settings: Vec<_> =
        lists.into_iter().filter_map(|(key, list)| Some(setting(key, list?.join(", ")))).collect();
    for listener in intent.open_listeners() {
        let of_port = of_listener(listener).into_iter().filter_map(|(key, value)| Some((key, value?)));
        settings.extend(of_port.map(|(key, value)| setting(&format!("port-{}-{key}", listener.port), value)));
    }
    settings
}

fn setting(key: &str, value: String) -> SettingView {
    SettingView { key: format!("loadline.io/{key}"), value, source: None }
}

fn of_listener(listener: &Listener) -> [(&'static str, Option<String>); 7] {
    let (policy, is_udp) = (&listener.policy, listener.mode() == "udp");
    let (probe, path) = match policy.probe.as_ref().map(|probe| &probe.check) {
        None | Some(Check::Trial) => ("none", None),
        Some(Check::Tcp) => ("tcp", None),
        Some(Check::Http(check)) => (if check.tls { "https" } else { "http" }, Some(check.path.clone())),
        Some(Check::Ping) => ("ping", None),
        Some(Check::Udp { .. }) => ("udp", None),
    };
    let idle_key = match listener.http {
        Some(_) => "http-idle-timeout",
        None if is_udp => "udp-idle-timeout",
        None => "idle-timeout",
    };
    [
        ("protocol", listener.http.as_ref().map(|_| "http".into())),
        ("scheduler", Some(policy.scheduler.to_string())),
        (idle_key, Some(listener.idle_timeout.0.to_string())),
        ("proxy-protocol", policy.proxy_protocol.map(|version| format!("{version:?}").to_lowercase())),
        ("probe", Some(probe.into())),
        ("probe-path", path),
        ("access-log", listener.access_log.then(|| "true".into())),
    ]
}
