//! Finds unread keys that were meant to restrict access. A misspelling must not open a balancer unnoticed.

use loadline_model::{Diagnostic, Intent, Listener, RANGES_KEY, Scope};

use crate::build::request_guards;
use crate::dialect::split_port;
use crate::explain::nearest_name;
use crate::setting::Setting;
use crate::settings::Settings;
use crate::tables::DIALECTS;

/// The largest edit distance between a whole key and the key that was meant.
const MAX_SLIPS: usize = 3;

#[derive(Clone, Copy)]
pub(crate) enum Guard {
    Clients,
    Privacy,
    ClientCertificates,
    MemberCertificates,
    /// A guard of HTTP requests, perhaps for one port.
    Requests(Setting, Option<u16>),
}

impl Guard {
    pub fn of(setting: Setting) -> Option<Self> {
        Some(match setting {
            Setting::SourceRanges | Setting::SecurityGroups | Setting::BlockedGroups => Self::Clients,
            Setting::Own("classic acl" | "classic acl ids") => Self::Clients,
            Setting::Scope | Setting::Own("internal" | "vpc-only") => Self::Privacy,
            Setting::ClientCa | Setting::Own("nlb mutual" | "nlb ca") => Self::ClientCertificates,
            Setting::MemberCa => Self::MemberCertificates,
            _ if request_guards::is_guard(setting) => Self::Requests(setting, None),
            _ => return None,
        })
    }

    fn is_in(self, intent: &Intent) -> bool {
        let (access, mut listeners) = (&intent.access, intent.all_listeners());
        let verifies_members = |listener: &Listener| listener.reencrypt().is_some_and(|tls| tls.ca.is_some());
        match self {
            Self::Clients => {
                access.source_ranges.is_some()
                    || access.networks.is_some()
                    || access.security_groups.is_some()
                    || access.blocked_groups.is_some()
            }
            Self::Privacy => intent.placement.scope == Scope::Private,
            Self::ClientCertificates => listeners.any(|listener| listener.tls.client_ca.is_some()),
            Self::MemberCertificates => listeners.any(verifies_members),
            Self::Requests(setting, port) => request_guards::has_guard(intent, setting, port),
        }
    }

    fn on_port(self, port: Option<u16>) -> Self {
        if let Self::Requests(setting, _) = self { Self::Requests(setting, port) } else { self }
    }

    fn absence(self, noun: &str) -> String {
        match self {
            Self::Clients => format!("the {noun} is open to everyone"),
            Self::Privacy => format!("nothing makes the {noun} private"),
            Self::ClientCertificates => format!("the {noun} is open to everyone, with or without a certificate"),
            Self::MemberCertificates => "members' certificates are not verified".into(),
            Self::Requests(..) => "requests pass without that guard".into(),
        }
    }
}

/// The guard that an unread key looks like, with the key that would give it.
fn meant_by(key: &str, settings: &Settings<'_>) -> Option<(Guard, String)> {
    let lower = key.to_ascii_lowercase();
    let is_near =
        |real: &str| real.len().abs_diff(lower.len()) <= MAX_SLIPS && strsim::osa_distance(real, &lower) <= MAX_SLIPS;
    if key != RANGES_KEY && is_near(RANGES_KEY) {
        return Some((Guard::Clients, RANGES_KEY.into()));
    }
    for dialect in DIALECTS.iter().flat_map(|dialect| dialect.variants()) {
        let (port, name) = settings.options.strip_prefix(dialect, key).map(split_port).unzip();
        let nearest = name.map(|name| (name, nearest_name(dialect, name)));
        for (row, guard) in dialect.all_rows().filter_map(|row| Some((row, Guard::of(row.setting)?))) {
            let is_meant = match nearest {
                Some((name, nearest)) => {
                    nearest == row.name
                        && strsim::normalized_damerau_levenshtein(&name.to_ascii_lowercase(), row.name) >= 0.5
                }
                // Without its prefix, a one-word name such as `scope` could be anyone's.
                None => is_near(&dialect.key(row)) || (row.name.contains('-') && lower == row.name),
            };
            if is_meant {
                return Some((guard.on_port(port.flatten()), dialect.key(row)));
            }
        }
    }
    None
}

/// Warns of each unread key that looks like a guard that the intent lacks. If `previous` had that guard, the edit is
/// rejected.
pub(crate) fn check(intent: &Intent, previous: Option<&Intent>, settings: &mut Settings<'_>) {
    for key in std::mem::take(&mut settings.unread) {
        let Some((guard, real)) = meant_by(&key, settings).filter(|(guard, _)| !guard.is_in(intent)) else { continue };
        let (absence, advice) = (
            guard.absence(settings.noun),
            if real == key { "use a key that is".into() } else { format!("write {real}") },
        );
        // A private balancer stays private even without its key.
        let opens = previous.is_some_and(|previous| guard.is_in(previous)) && !matches!(guard, Guard::Privacy);
        settings.report(if opens {
            let message = format!(
                "{key} is not read, so the edit is rejected: it would mean that {absence}; {advice}, or remove the key \
                 if you mean that"
            );
            Diagnostic::error("guard_not_read", &key, message)
        } else {
            Diagnostic::warning("guard_not_read", &key, format!("{key} is not read, so {absence}; {advice}"))
        });
    }
}
