//! Which version of each object the planner has. The result of an own write is applied at once, ahead of the watch,
//! so this keeps the two from undoing each other.

use std::collections::BTreeMap;

use loadline_model::ObjectRef;

use super::kinds::{Item, Kind, Revision, Seen};

#[derive(Default)]
pub(super) struct Mirror {
    kinds: BTreeMap<Kind, OfKind>,
}

#[derive(Default)]
struct OfKind {
    objects: BTreeMap<ObjectRef, Known>,
    /// The latest version that the watch has delivered.
    watched: u128,
}

pub(super) struct Known {
    pub revision: Revision,
    /// Why its latest version can't be read. The last that could stays in force.
    pub fault: Option<String>,
    /// Enough of its item to take it back.
    trace: Option<Item>,
    /// By an own write that the watch has not confirmed yet.
    deleted: bool,
}

pub(super) enum Effect {
    Put(Item),
    Remove(Item),
}

impl Mirror {
    pub fn listed_kinds(&self) -> usize {
        self.kinds.len()
    }

    pub fn get(&self, kind: Kind, name: &ObjectRef) -> Option<&Known> {
        self.kinds.get(&kind)?.objects.get(name).filter(|known| !known.deleted)
    }

    pub fn faults(&self) -> impl Iterator<Item = String> {
        let all = self
            .kinds
            .iter()
            .flat_map(|(kind, of_kind)| of_kind.objects.iter().map(move |(name, known)| (*kind, name, known)));
        all.filter_map(|(kind, name, known)| Some(describe(kind, name, known.fault.as_ref()?)))
    }

    /// A list replaces everything, even later versions: the server may have been restored from a backup.
    pub fn listed(&mut self, kind: Kind, version: u128, objects: Vec<Seen>) -> Vec<Effect> {
        let of_kind = self.kinds.entry(kind).or_default();
        of_kind.watched = version;
        let present: std::collections::BTreeSet<&ObjectRef> = objects.iter().map(|seen| &seen.name).collect();
        let gone = of_kind.objects.extract_if(.., |name, _| !present.contains(name));
        let mut effects: Vec<Effect> = gone.filter_map(|(_, known)| known.trace.map(Effect::Remove)).collect();
        effects.extend(objects.into_iter().filter_map(|seen| of_kind.put(seen)));
        effects
    }

    pub fn changed(&mut self, seen: Seen) -> Option<Effect> {
        let of_kind = self.kinds.get_mut(&seen.kind)?;
        of_kind.watched = seen.revision.version;
        of_kind.put_if_later(seen)
    }

    pub fn deleted(&mut self, seen: &Seen) -> Option<Effect> {
        let of_kind = self.kinds.get_mut(&seen.kind)?;
        of_kind.watched = seen.revision.version;
        // An own write may already have made a successor of the same name.
        of_kind.objects.get(&seen.name).filter(|known| known.revision.uid == seen.revision.uid)?;
        of_kind.objects.remove(&seen.name)?.trace.map(Effect::Remove)
    }

    pub fn wrote(&mut self, seen: Seen) -> Option<Effect> {
        let of_kind = self.kinds.get_mut(&seen.kind).filter(|of_kind| seen.revision.version > of_kind.watched)?;
        of_kind.put_if_later(seen)
    }

    pub fn found_gone(&mut self, kind: Kind, name: &ObjectRef, uid: &str) -> Option<Effect> {
        let known = self.kinds.get_mut(&kind)?.objects.get_mut(name).filter(|known| known.revision.uid == uid)?;
        known.deleted = true;
        known.trace.take().map(Effect::Remove)
    }
}

impl OfKind {
    fn put_if_later(&mut self, seen: Seen) -> Option<Effect> {
        let is_stale = |known: &Known| {
            known.revision.version >= seen.revision.version
                || (known.deleted && known.revision.uid == seen.revision.uid)
        };
        if self.objects.get(&seen.name).is_some_and(is_stale) { None } else { self.put(seen) }
    }

    fn put(&mut self, Seen { kind, name, revision, item }: Seen) -> Option<Effect> {
        let former = self.objects.remove(&name);
        let fault = item.as_ref().err().cloned();
        if let Some(fault) = fault.as_ref().filter(|_| former.as_ref().is_none_or(|former| former.fault != fault)) {
            tracing::error!("{}", describe(kind, &name, fault));
        }
        let trace = match &item {
            Ok(Item::Input(change)) => Some(Item::Input(change.removal())),
            Ok(other) => Some(other.clone()),
            Err(_) => former.and_then(|former| former.trace),
        };
        self.objects.insert(name, Known { revision, fault, trace, deleted: false });
        item.ok().map(Effect::Put)
    }
}

fn describe(kind: Kind, name: &ObjectRef, fault: &str) -> String {
    loadline_model::printable(&format!("{kind:?} {} can't be read: {fault}", name.to_string().trim_start_matches('/')))
}
