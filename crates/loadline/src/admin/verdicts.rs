//! Follows the fleet's verdicts on the leader, and decides when conditions change and which Events there are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use loadline_model::{Event, Owner};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::asker::Gone;
use super::fleet::{Answers, Fleet, Request};
use super::view::{Health, State};

const PAUSE: Duration = Duration::from_secs(1);
/// The pause grows by this for each balancer and route, which keeps the rounds at about a percent of a core.
const PAUSE_FOR_EACH: Duration = Duration::from_micros(600);
/// This takes its place while a change is still to be published.
const SHORT_PAUSE_FOR_EACH: Duration = Duration::from_micros(200);
/// It also grows by this for each other machine, since each is asked in every round.
const PAUSE_FOR_A_MACHINE: Duration = Duration::from_millis(10);
/// How long a verdict must differ from the condition before that changes. A failover or a rollout takes less.
const HOLD: Duration = Duration::from_millis(1500);
/// How long a thing must serve before an Event says so. Until then, a fault that returns has no new Event.
const RECOVERY: Duration = Duration::from_secs(60);
/// This limits the load on the API server from a fault that affects thousands of Services. The rest follow later.
const EVENTS_A_ROUND: usize = 50;

#[derive(Debug, PartialEq)]
pub enum News {
    /// `None` means that the owner has gone, or that this machine no longer leads.
    Health(Owner, Option<Health>),
    /// The Event has a topic if an earlier leader may have published it already.
    Event(Owner, Event, Option<String>),
}

/// What has been published of one owner.
#[derive(Default)]
struct Track {
    /// The verdict in the condition, and since when.
    shown: Option<(Health, Instant)>,
    differs_since: Option<Instant>,
    /// The faults that have had an Event since the last recovery.
    told: BTreeSet<(State, String)>,
    has_served: bool,
}

#[derive(Default)]
struct Published(BTreeMap<Owner, Track>);

pub async fn follow(fleet: Fleet, news: mpsc::Sender<Vec<News>>) -> Result<(), Gone> {
    let (mut published, mut silent) = (Published::default(), BTreeSet::new());
    loop {
        let machines = fleet.heard.borrow().len() as u32;
        sleep(published.pause() + PAUSE_FOR_A_MACHINE * machines).await;
        let (leads, is_cluster) = fleet.asker.ask(|_, source| (source.leader, source.age.is_some())).await?;
        let mut verdicts = BTreeMap::new();
        if leads && let Some(mut judged) = fleet.asker.verdicts().await? {
            // Each machine that serves a folder leads, so each logs only what it has the say on.
            judged.retain(|judged| is_cluster || judged.holders.is_empty());
            let answers = if is_cluster { fleet.ask_all(&Request::Troubles).await } else { Answers::default() };
            for (machine, why) in answers.silent().filter(|(machine, _)| !silent.contains(*machine)) {
                tracing::warn!(machine, "this machine's verdicts stand in for another's, since {why}");
            }
            silent = answers.silent().map(|(machine, _)| machine.clone()).collect();
            verdicts = answers.agree(judged);
        }
        let changes = published.update(verdicts, Instant::now());
        if !changes.is_empty() {
            news.send(changes).await.map_err(|_| Gone)?;
        }
    }
}

impl Published {
    fn pause(&self) -> Duration {
        let is_changing = self.0.values().any(|track| track.differs_since.is_some() || track.has_untold_fault());
        PAUSE + if is_changing { SHORT_PAUSE_FOR_EACH } else { PAUSE_FOR_EACH } * self.0.len() as u32
    }

    fn update(&mut self, verdicts: BTreeMap<Owner, Health>, now: Instant) -> Vec<News> {
        let gone = self.0.extract_if(.., |owner, _| !verdicts.contains_key(owner));
        let (mut news, mut events) = (Vec::from_iter(gone.map(|(owner, _)| News::Health(owner, None))), 0);
        for (owner, health) in verdicts {
            let track = self.0.entry(owner.clone()).or_default();
            let changed = track.follow(Health { machine: None, ..health }, now);
            news.extend(changed.map(|health| News::Health(owner.clone(), Some(health))));
            if events < EVENTS_A_ROUND
                && let Some((event, topic)) = track.event(now)
            {
                events += 1;
                news.push(News::Event(owner, event, topic));
            }
        }
        news
    }
}

impl Track {
    /// Returns the verdict if the condition is to change.
    fn follow(&mut self, health: Health, now: Instant) -> Option<Health> {
        if self.shown.as_ref().is_some_and(|(shown, _)| *shown == health) {
            self.differs_since = None;
            return None;
        }
        if now - *self.differs_since.get_or_insert(now) < HOLD {
            return None;
        }
        self.has_served |= health.is_serving();
        (self.shown, self.differs_since) = (Some((health.clone(), now)), None);
        Some(health)
    }

    fn has_untold_fault(&self) -> bool {
        let is_untold = |Health { state, cause, .. }: &Health| !self.told.contains(&(*state, cause.clone()));
        self.shown.as_ref().is_some_and(|(shown, _)| shown.state != State::Serving && is_untold(shown))
    }

    fn event(&mut self, now: Instant) -> Option<(Event, Option<String>)> {
        let (Health { state, cause, message, .. }, since) = self.shown.as_ref()?;
        if *state == State::Serving {
            let has_recovered = !self.told.is_empty() && now - *since >= RECOVERY;
            return has_recovered.then(|| {
                self.told.clear();
                (Event::normal(state.reason(), "No fault has shown for a minute"), None)
            });
        }
        let topic = || (!self.has_served).then(|| format!("{} {cause}", state.name()));
        self.told.insert((*state, cause.clone())).then(|| (Event::warning(state.reason(), message), topic()))
    }
}

#[cfg(test)]
mod tests {
    use loadline_model::ObjectRef;

    use super::*;

    /// Each sign is one second's verdict. The result has a letter for each new condition, and a capital for each Event.
    fn published(seconds: &str) -> String {
        let (mut published, start) = (Published::default(), Instant::now());
        let round = |(second, sign)| {
            let health = if sign == '+' { Health::default() } else { Health::new(State::Failing, "members_down", "") };
            let verdicts = [(Owner::Service(ObjectRef::new("shop", "web")), health)].into();
            published.update(verdicts, start + Duration::from_secs(second))
        };
        let letter = |news| match news {
            News::Health(_, health) => health.unwrap().state.name()[..1].to_owned(),
            News::Event(_, event, _) => event.reason[..1].to_owned(),
        };
        (0..).zip(seconds.chars()).flat_map(round).map(letter).collect()
    }

    #[test]
    fn a_brief_fault_changes_nothing() {
        assert_eq!(published("+++--+++-+--+"), "s");
    }

    #[test]
    fn a_fault_that_comes_and_goes_has_one_event_and_its_end_another() {
        let flapping = format!("+++{}", "-----+++++".repeat(3));
        assert_eq!(published(&flapping), "sfFsfsfs");
        assert_eq!(published(&format!("{flapping}{}---", "+".repeat(60))), "sfFsfsfsSfF");
    }

    #[test]
    fn a_fault_of_many_balancers_has_every_event_but_only_some_at_once() {
        let (mut published, start) = (Published::default(), Instant::now());
        let failing = |number: u8| {
            (Owner::Service(ObjectRef::new("shop", number.to_string())), Health::new(State::Failing, "not_served", ""))
        };
        let events = [0, 2, 3, 4].map(|second| {
            let news = published.update((0..70).map(failing).collect(), start + Duration::from_secs(second));
            (news.iter().filter(|news| matches!(news, News::Event(..))).count(), published.pause().as_millis())
        });
        assert_eq!(events, [(0, 1014), (50, 1014), (20, 1042), (0, 1042)]);
    }
}
