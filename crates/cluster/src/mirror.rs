//! Tracks which version of each object the planner has. This process applies its own writes at once, ahead of the
//! watch, so this module keeps the two from undoing each other.

use std::collections::{BTreeMap, BTreeSet};

use loadline_model::{Input, Owner};
use loadline_objects::{Kind, ObjectId};

use super::seen::{Item, Revision, Seen};

#[derive(Default)]
pub(super) struct Mirror {
    kinds: BTreeMap<Kind, OfKind>,
}

#[derive(Default)]
struct OfKind {
    objects: BTreeMap<ObjectId, Known>,
    /// This has every object with a fault, since the admin port asks for those too often to search them all.
    faulty: BTreeSet<ObjectId>,
    /// The latest version that the watch has delivered.
    watched: u128,
}

pub(super) struct Known {
    pub revision: Revision,
    /// Why the object's latest version can't be read. The last readable version stays in force.
    pub fault: Option<String>,
    /// What to remove from the planner when this object is deleted.
    trace: Option<Item>,
    /// This process has deleted the object, and the watch has not confirmed that yet.
    deleted: bool,
    /// True if this process wrote the object. A list that began earlier can't know of that write.
    is_own: bool,
}

impl Known {
    /// What the planner must be told once the object has gone.
    fn removal(&mut self, id: &ObjectId) -> Vec<Effect> {
        let readable = self.fault.take().and_then(|_| invalid(id, None));
        self.trace.take().into_iter().chain(readable).map(Effect::Remove).collect()
    }
}

pub(super) enum Effect {
    Put(Item),
    Remove(Item),
}

impl Mirror {
    pub fn is_listed(&self, kind: Kind) -> bool {
        self.kinds.contains_key(&kind)
    }

    pub fn get(&self, id: &ObjectId) -> Option<&Known> {
        self.kinds.get(&id.kind)?.objects.get(id).filter(|known| !known.deleted)
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&ObjectId, &Known)> {
        self.starting_at(ObjectId::new(kind, "", ""))
    }

    pub fn in_namespace(&self, kind: Kind, namespace: &str) -> impl Iterator<Item = (&ObjectId, &Known)> {
        self.starting_at(ObjectId::new(kind, namespace, "")).take_while(move |(id, _)| id.namespace == namespace)
    }

    fn starting_at(&self, first: ObjectId) -> impl Iterator<Item = (&ObjectId, &Known)> {
        let objects = self.kinds.get(&first.kind).map(|of_kind| of_kind.objects.range(first..));
        objects.into_iter().flatten().filter(|(_, known)| !known.deleted)
    }

    /// The owner's object. A Gateway is searched for, since its owner may have a shortened name.
    pub fn object_of(&self, owner: &Owner) -> ObjectId {
        let id = ObjectId::of(owner);
        if id.kind != Kind::Gateway || self.get(&id).is_some() {
            return id;
        }
        let found = self.in_namespace(id.kind, &id.namespace).find(|(other, _)| other.owner().as_ref() == Some(owner));
        found.map(|(other, _)| other.clone()).unwrap_or(id)
    }

    /// The latest version that a kind's list or watch has delivered.
    pub fn version(&self, kind: Kind) -> Option<u128> {
        Some(self.kinds.get(&kind)?.watched)
    }

    pub fn faults(&self) -> impl Iterator<Item = String> {
        let faulty = self.kinds.values().flat_map(|of_kind| &of_kind.faulty);
        faulty.filter_map(|id| Some(describe(id, self.get(id)?.fault.as_ref()?)))
    }

    /// Lets the next list override this process's writes, as it must after a restore from a backup.
    pub fn forget_own_writes(&mut self) {
        self.kinds.values_mut().flat_map(|of_kind| of_kind.objects.values_mut()).for_each(|known| known.is_own = false);
    }

    /// Replaces all objects of a kind with a list, except for this process's writes that are newer than the list.
    pub fn listed(&mut self, kind: Kind, version: u128, mut objects: Vec<Seen>) -> Vec<Effect> {
        let of_kind = self.kinds.entry(kind).or_default();
        of_kind.watched = version;
        // A kind that has lost its definition has no version.
        let is_newer = |known: &Known| known.is_own && version > 0 && known.revision.version > version;
        let present: BTreeSet<&ObjectId> = objects.iter().map(|seen| &seen.id).collect();
        let gone = of_kind.objects.extract_if(.., |id, known| !present.contains(id) && !is_newer(known));
        let mut effects: Vec<Effect> = gone.flat_map(|(id, mut known)| known.removal(&id)).collect();
        of_kind.faulty.retain(|id| of_kind.objects.contains_key(id));
        objects.retain(|seen| {
            let is_deleted = |known: &Known| known.is_own && known.deleted && known.revision.uid == seen.revision.uid;
            !of_kind.objects.get(&seen.id).is_some_and(|known| is_newer(known) || is_deleted(known))
        });
        effects.extend(objects.into_iter().flat_map(|seen| of_kind.put(seen, false)));
        effects
    }

    pub fn changed(&mut self, seen: Seen) -> Option<Vec<Effect>> {
        let of_kind = self.kinds.get_mut(&seen.id.kind)?;
        of_kind.watched = seen.revision.version;
        of_kind.put_if_later(seen, false)
    }

    pub fn deleted(&mut self, seen: &Seen) -> Option<Vec<Effect>> {
        let of_kind = self.kinds.get_mut(&seen.id.kind)?;
        of_kind.watched = seen.revision.version;
        // This process may already have created a new object of the same name.
        of_kind.objects.get(&seen.id).filter(|known| known.revision.uid == seen.revision.uid)?;
        of_kind.faulty.remove(&seen.id);
        Some(of_kind.objects.remove(&seen.id)?.removal(&seen.id))
    }

    pub fn wrote(&mut self, seen: Seen) -> Option<Vec<Effect>> {
        let of_kind = self.kinds.get_mut(&seen.id.kind).filter(|of_kind| seen.revision.version > of_kind.watched)?;
        of_kind.put_if_later(seen, true)
    }

    pub fn found_gone(&mut self, id: &ObjectId, uid: &str) -> Option<Vec<Effect>> {
        let known = self.kinds.get_mut(&id.kind)?.objects.get_mut(id).filter(|known| known.revision.uid == uid)?;
        (known.deleted, known.is_own) = (true, true);
        Some(known.removal(id))
    }
}

impl OfKind {
    fn put_if_later(&mut self, seen: Seen, is_own: bool) -> Option<Vec<Effect>> {
        let is_stale = |known: &Known| {
            known.revision.version >= seen.revision.version
                || (known.deleted && known.revision.uid == seen.revision.uid)
        };
        (!self.objects.get(&seen.id).is_some_and(is_stale)).then(|| self.put(seen, is_own))
    }

    fn put(&mut self, Seen { id, revision, item }: Seen, is_own: bool) -> Vec<Effect> {
        let former = self.objects.remove(&id);
        let fault = item.as_ref().err().map(ToString::to_string);
        let _ = if fault.is_some() { self.faulty.insert(id.clone()) } else { self.faulty.remove(&id) };
        let is_news = fault.as_ref() != former.as_ref().and_then(|former| former.fault.as_ref());
        let words = fault.as_ref().map(|fault| describe(&id, fault));
        words.iter().filter(|_| is_news).for_each(|words| tracing::error!("{words}"));
        let readability = is_news.then(|| invalid(&id, words)).flatten();
        let trace = match &item {
            Ok(Item::Inputs(inputs)) => Some(Item::Inputs(inputs.iter().map(Input::removal).collect())),
            Ok(other) => Some(other.clone()),
            Err(_) => former.and_then(|former| former.trace),
        };
        self.objects.insert(id, Known { revision, fault, trace, deleted: false, is_own });
        item.ok().into_iter().chain(readability).map(Effect::Put).collect()
    }
}

fn invalid(id: &ObjectId, why: Option<String>) -> Option<Item> {
    Some(Item::Inputs(vec![id.invalid(why)?]))
}

fn describe(id: &ObjectId, fault: &str) -> String {
    loadline_model::printable(&format!("{id} can't be read: {fault}"))
}

#[cfg(test)]
mod tests {
    use loadline_model::Change;

    use super::*;

    fn plan(name: &str, version: u128) -> Seen {
        let revision = Revision { uid: name.into(), version, status_writer: None, detail: None };
        let item = Ok(Item::Inputs(vec![Change::Plan(name.into(), None).into()]));
        Seen { id: ObjectId::new(Kind::Plan, "", name), revision, item }
    }

    #[test]
    fn a_gateway_is_found_by_its_owners_shortened_name() {
        let id = ObjectId::new(Kind::Gateway, "shop", "a".repeat(253));
        let mut mirror = Mirror::default();
        mirror.listed(Kind::Gateway, 1, vec![Seen { id: id.clone(), ..plan("edge", 1) }]);
        assert_eq!(mirror.object_of(&id.owner().unwrap()), id);
    }

    #[test]
    fn an_object_has_a_fault_until_it_is_mended_or_gone() {
        let broken = |name, version| Seen { item: Err(crate::seen::ReadError::ForeignName), ..plan(name, version) };
        let mut mirror = Mirror::default();
        mirror.listed(Kind::Plan, 1, ["mended", "deleted", "unlisted"].map(|name| broken(name, 1)).into());
        assert_eq!(mirror.faults().count(), 3);
        mirror.changed(plan("mended", 2));
        mirror.deleted(&broken("deleted", 3));
        assert!(mirror.faults().map(|fault| fault.contains("unlisted")).eq([true]));
        mirror.listed(Kind::Plan, 4, vec![plan("mended", 2)]);
        assert!(mirror.kinds[&Kind::Plan].faulty.is_empty());
    }

    #[test]
    fn a_list_that_began_before_own_writes_undoes_none_unless_the_cluster_was_restored() {
        let mut mirror = Mirror::default();
        let old_list = || vec![plan("edited", 1), plan("deleted", 2)];
        mirror.listed(Kind::Plan, 2, old_list());
        mirror.wrote(plan("created", 11));
        mirror.wrote(plan("edited", 12));
        mirror.found_gone(&ObjectId::new(Kind::Plan, "", "deleted"), "deleted");
        let versions = |mirror: &Mirror| {
            ["created", "edited", "deleted"]
                .map(|name| mirror.get(&ObjectId::new(Kind::Plan, "", name)).map(|known| known.revision.version))
        };
        assert!(mirror.listed(Kind::Plan, 10, old_list()).is_empty());
        assert_eq!(versions(&mirror), [Some(11), Some(12), None]);

        mirror.forget_own_writes();
        mirror.listed(Kind::Plan, 10, old_list());
        assert_eq!(versions(&mirror), [None, Some(1), Some(2)]);
    }
}
