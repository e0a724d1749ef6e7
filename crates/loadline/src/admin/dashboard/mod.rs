//! The dashboard's pages. They work without their script, which only refreshes them and adds rates to the counts.

mod balancer;
mod charts;
mod list;
mod pages;

pub use balancer::{MAX_LISTENERS, MAX_RULES, balancer};
pub use list::{Search, list};
pub use pages::{TraceForm, certificates, machines, missing, pools, trace};

use super::view::{CertificateView, Health, State, StatusView};
use crate::run::unix_time;

const ROWS_A_PAGE: usize = 100;
/// How long the API server may be silent before the page warns of it. It answers for the Lease every few seconds.
const STALE_AFTER_SECONDS: f64 = 15.0;

impl Health {
    fn class(&self) -> &'static str {
        match self.state {
            State::Serving => "good",
            State::LastGood | State::Degraded => "warn",
            State::Failing => "bad",
        }
    }
}

impl StatusView {
    /// The CSS class and the words for the age of the cluster's objects as this machine has them.
    fn config_age(&self) -> Option<(&'static str, String)> {
        let age = self.config_age_seconds?;
        let is_cut_off = self.problems.iter().any(|problem| problem.message.starts_with("cannot watch"));
        Some(match is_cut_off || age > STALE_AFTER_SECONDS {
            true => (
                "pill bad",
                format!("no word from the API server for {age:.0} s, so the last known configuration is served"),
            ),
            false => ("dim", format!("API server heard {age:.0} s ago")),
        })
    }

    /// A change of this means that the totals before and after can't be compared.
    fn answering_machines(&self) -> usize {
        self.machines.iter().filter(|machine| machine.answer.is_some()).count()
    }
}

impl CertificateView {
    pub fn class(&self) -> &'static str {
        let has_passed = |time: Option<i64>| time.map(|time| time < unix_time());
        match (has_passed(self.not_after), has_passed(self.alert_at)) {
            (None | Some(true), _) => "bad",
            (_, Some(true)) => "warn",
            _ => "good",
        }
    }
}

/// A time in RFC 3339.
fn time(seconds: Option<i64>) -> String {
    seconds.and_then(|at| jiff::Timestamp::from_second(at).ok()).map_or("-".into(), |at| at.to_string())
}

fn now() -> String {
    time(Some(unix_time()))
}

/// The value of a field in a URL's query or a form's body.
fn field(form: &[u8], name: &str) -> Option<String> {
    form_urlencoded::parse(form).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// Returns the first `most` items, and how many are left out.
fn first_of<T>(mut items: Vec<T>, most: usize) -> (Vec<T>, usize) {
    let rest = items.len().saturating_sub(most);
    items.truncate(most);
    (items, rest)
}
