//! The one verdict on a balancer, a listener or a route, which every surface shows.

use loadline_model::{Condition, HEALTHY_CONDITION, printable, shortened};
use serde::{Deserialize, Serialize};

/// The limit on a message, in characters. An Event keeps no more.
const MAX_MESSAGE: usize = 1000;

/// The worst state sorts last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    #[default]
    Serving,
    /// Every client is served, but not as the object's present form asks.
    LastGood,
    /// Some clients fail, or some members are down.
    Degraded,
    /// Every client fails.
    Failing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    pub state: State,
    /// A stable code for the worst fault. It is empty for a state of `serving`, as is the message.
    pub cause: String,
    pub message: String,
    /// The machine whose verdict this is, unless that is the one that answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
}

/// A route or an Ingress that is not serving.
#[derive(Debug, Serialize, Deserialize)]
pub struct RouteView {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// A balancer that has the route, as the `NAMESPACE/NAME` that `status` takes.
    pub balancer: Option<String>,
    pub health: Health,
}

impl State {
    /// The name in JSON and in metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Serving => "serving",
            Self::LastGood => "lastGood",
            Self::Degraded => "degraded",
            Self::Failing => "failing",
        }
    }

    /// The reason of the condition and of the Events.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Serving => "Serving",
            Self::LastGood => "LastGood",
            Self::Degraded => "Degraded",
            Self::Failing => "Failing",
        }
    }

    pub fn in_words(self) -> &'static str {
        if self == Self::LastGood { "serving its last good configuration" } else { self.name() }
    }
}

impl Health {
    pub fn new(state: State, cause: &str, message: impl AsRef<str>) -> Self {
        let message = shortened(&printable(message.as_ref()), MAX_MESSAGE);
        Self { state, cause: cause.into(), message, machine: None }
    }

    pub fn is_serving(&self) -> bool {
        self.state == State::Serving
    }

    /// The verdict on a whole, which fails only if all of its parts do. `None` if it has no parts.
    pub fn of_parts(parts: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut parts = parts.into_iter();
        let first = parts.next()?;
        let (mut best, mut worst) = (first.state, first);
        for part in parts {
            best = best.min(part.state);
            worst = worst.or_worse(part);
        }
        if best < State::Failing {
            worst.state = worst.state.min(State::Degraded);
        }
        Some(worst)
    }

    /// Of two equal states, this one stays.
    pub fn or_worse(self, other: Self) -> Self {
        if other.state > self.state { other } else { self }
    }

    /// Starts the message with the part that the fault is in, if that has a name.
    pub fn within(self, part: impl FnOnce() -> Option<String>) -> Self {
        match (!self.is_serving()).then(part).flatten() {
            Some(part) => Self::new(self.state, &self.cause, format!("{}: {}", shortened(&part, 200), self.message)),
            None => self,
        }
    }

    /// The message, with the machine that it comes from.
    pub fn explanation(&self) -> String {
        let machine = self.machine.as_ref().map(|machine| format!(", as {machine} sees it")).unwrap_or_default();
        format!("{}{machine}", self.message)
    }

    pub fn condition(&self) -> Condition {
        let (holds, reason) = (self.is_serving(), self.state.reason().into());
        Condition { kind: HEALTHY_CONDITION.into(), holds, reason, message: self.message.clone() }
    }
}

impl RouteView {
    pub fn full_name(&self) -> String {
        format!("{} {}/{}", self.kind, self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::State::*;
    use super::*;

    #[test]
    fn a_whole_fails_only_if_every_part_does_and_names_its_worst_fault() {
        let whole = |states: &[State]| {
            let whole = Health::of_parts(states.iter().map(|state| Health::new(*state, state.name(), "")))?;
            Some((whole.state, whole.cause))
        };
        assert_eq!(whole(&[]), None);
        assert_eq!(whole(&[Failing, Failing]), Some((Failing, "failing".into())));
        assert_eq!(whole(&[Serving, Degraded, Failing]), Some((Degraded, "failing".into())));
        assert_eq!(whole(&[Failing, Degraded]), Some((Degraded, "failing".into())));
        assert_eq!(whole(&[Serving, LastGood]), Some((LastGood, "lastGood".into())));
    }
}
