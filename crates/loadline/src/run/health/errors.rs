//! Finds the backends whose requests all fail, whatever their probes say.

use std::collections::HashMap;
use std::time::Duration;

use loadline_model::{ListenerKey, Owner};
use loadline_proxy::{BackendKey, Router, ServerError};

use super::failing;
use crate::admin::view::Health;
use crate::run::data_plane::Running;

/// A backend is failing after this many server errors with no other answer between them.
const ERRORS_IN_A_ROW: u32 = 10;
/// How long those errors count, if no request follows them. This outlasts the wait of an alert.
const ERRORS_LAST: Duration = Duration::from_secs(120);

/// A balancer's runs of errors, each with the listener that has had it.
pub struct ErrorRuns(HashMap<BackendKey, Vec<(ListenerKey, ServerError)>>);

impl ErrorRuns {
    pub fn of(running: &Running) -> Self {
        let mut runs = HashMap::<_, Vec<_>>::new();
        for (listener, bound) in &running.listeners {
            let router = &bound.listener.config().router;
            for (key, counters) in router.counters(|found| found.run_of_errors(ERRORS_IN_A_ROW, ERRORS_LAST).is_some())
            {
                let error = counters.run_of_errors(ERRORS_IN_A_ROW, ERRORS_LAST);
                runs.entry(key).or_default().extend(error.map(|error| (*listener, error)));
            }
        }
        Self(runs)
    }

    /// The verdicts for one listener. Where it has served nobody lately, it shares the fate of another listener that
    /// leads to the same pods' port. Otherwise an idle port 80 would hide that every client of port 443 fails.
    pub(super) fn verdicts(&self, listener: ListenerKey, router: &Router) -> HashMap<BackendKey, Health> {
        if self.0.is_empty() {
            return HashMap::new();
        }
        let serving = router.counters(|counters| counters.has_served_within(ERRORS_LAST));
        let verdict = |(key, runs): (&BackendKey, &Vec<(ListenerKey, ServerError)>)| {
            let is_alike = |other: &ListenerKey| {
                matches!(*key.owner, Owner::Attached(_)) || other.address.port() == listener.address.port()
            };
            let shared = || runs.iter().find(|(other, _)| is_alike(other) && !serving.contains_key(key));
            let (_, error) = runs.iter().find(|(other, _)| *other == listener).or_else(shared)?;
            Some((key.clone(), health(key, *error)))
        };
        self.0.iter().filter_map(verdict).collect()
    }
}

fn health(key: &BackendKey, (status, details): ServerError) -> Health {
    let target = key.backend.as_ref().map(|name| format!(" to {name}")).unwrap_or_default();
    let why = details.map_or(" from a member".into(), |details| format!(", since {details}"));
    failing(
        "server_errors",
        format!("the last {ERRORS_IN_A_ROW} requests{target} have failed, and the latest got {status}{why}"),
    )
}
