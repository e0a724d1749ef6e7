//! Judges one group by its members.

use loadline_members::{Group, Moment, Slot};
use loadline_model::MemberTier;

use super::failing;
use crate::admin::view::{Health, State};

const MEMBERS_DOWN: &str = "members_down";

pub(super) fn judge(group: &Group) -> Health {
    let (name, now) = (&group.service, Moment::now());
    let weighted = || group.slots().iter().filter(|slot| slot.weight > 0);
    let troubled: Vec<(&Slot, String)> =
        weighted().filter_map(|slot| Some((slot, slot.member.trouble(now)?))).collect();
    let example = |(slot, why): &(&Slot, String)| format!("{} ({why})", slot.member.address);
    match (weighted().count(), &troubled[..]) {
        (0, _) if group.slots().is_empty() => {
            failing("no_endpoints", format!("{name} has no ready endpoint for this port"))
        }
        (0, _) => failing("no_backend", format!("every member of {name} has the weight 0")),
        (1, [only]) => failing(MEMBERS_DOWN, format!("the one member of {name} is down: {}", example(only))),
        (all, [first, ..]) if all == troubled.len() => {
            failing(MEMBERS_DOWN, format!("all {all} members of {name} are down, such as {}", example(first)))
        }
        // Where a probe asks whether a node has a pod, the nodes without one are meant to be down.
        _ if group.policy.probe.as_ref().is_some_and(|probe| probe.asks_the_node) => Health::default(),
        _ => {
            let stays = |slot: &Slot| slot.tier() != MemberTier::Terminating;
            let (down, all) = (
                Vec::from_iter(troubled.iter().filter(|(slot, _)| stays(slot))),
                weighted().filter(|slot| stays(slot)).count(),
            );
            let message = match down[..] {
                [] => return Health::default(),
                [only] => format!("1 of {all} members of {name} is down: {}", example(only)),
                [first, ..] => {
                    format!("{} of {all} members of {name} are down, such as {}", down.len(), example(first))
                }
            };
            Health::new(State::Degraded, MEMBERS_DOWN, message)
        }
    }
}
