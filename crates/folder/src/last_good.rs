//! The stored copy of an object's last valid form.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use loadline_model::{Change, Input};
use loadline_objects::{Kind, ObjectId};
use loadline_state::{DiskCache, StateDir, StateError};
use serde::{Deserialize, Serialize};

/// The folders of copies. The first release takes a kind that it doesn't know for damage, so those have the second.
const FOLDERS: [&str; 2] = ["last-good", "last-good-2"];

/// The copies on the disk.
pub(crate) struct Copies([DiskCache<LastGood>; 2]);

impl Copies {
    pub fn open(state: &StateDir) -> Result<(Self, Vec<LastGood>), StateError> {
        let (first, mut stored) = state.open_cache(FOLDERS[0])?;
        let (second, further) = state.open_cache(FOLDERS[1])?;
        stored.extend(further);
        Ok((Self([first, second]), stored))
    }

    /// `None` removes the copy.
    pub fn put(&self, id: &ObjectId, good: Option<&LastGood>) {
        let is_later_kind = matches!(id.kind, Kind::ConfigMap | Kind::OpaqueSecret) || id.kind.resource().is_some();
        self.0[usize::from(is_later_kind)].put(&id.to_string(), good);
    }

    /// Whether a folder had been deleted. Each is then made again, and the caller must put every copy again.
    pub fn were_lost(&self) -> bool {
        self.0.each_ref().map(DiskCache::was_lost).contains(&true)
    }

    pub fn flush(&self) {
        self.0.iter().for_each(DiskCache::flush);
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LastGood {
    pub id: ObjectId,
    /// The file that defined the object, relative to the folder.
    pub file: PathBuf,
    /// The object's first input, if that is a change. The first release stored and reads only this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    change: Option<Change>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    further: Vec<Input>,
    /// When the folder first had a valid form of a resource, in seconds since 1970. Other objects have no such time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first_seen: Option<i64>,
}

/// The time for the resources that are new in one batch. It is later than all of `known`, even within one second or
/// after the clock has been set back.
pub(crate) fn batch_time<'a>(known: impl Iterator<Item = &'a LastGood>) -> i64 {
    let now = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i64);
    known.filter_map(|good| good.first_seen).map(|time| time.saturating_add(1)).fold(now, i64::max)
}

impl LastGood {
    pub fn new(id: ObjectId, file: PathBuf, inputs: &[Input], former: Option<&Self>, batch_time: i64) -> Self {
        let (change, further) = split(inputs);
        let first_seen = former.and_then(|former| former.first_seen).unwrap_or(batch_time);
        let first_seen = has_resource(inputs).then_some(first_seen);
        Self { id, file, change: change.cloned(), further: further.into(), first_seen }
    }

    pub fn inputs(&self) -> impl Iterator<Item = Input> {
        self.change.iter().cloned().map(Input::from).chain(self.further.iter().map(|input| self.dated(input.clone())))
    }

    /// A resource that states no creation time gets one, so that a newcomer can't win a conflict by its name.
    fn dated(&self, mut input: Input) -> Input {
        if let Input::Resource(_, Some(resource)) = &mut input
            && resource.created.is_none()
        {
            Arc::make_mut(resource).created = self.first_seen;
        }
        input
    }

    /// A resource's copy that lacks its time doesn't count, so that it is stored again with one.
    pub fn has(&self, inputs: &[Input]) -> bool {
        split(inputs) == (self.change.as_ref(), &self.further[..]) && self.first_seen.is_some() == has_resource(inputs)
    }

    pub fn is_balancer(&self) -> bool {
        matches!(&self.change, Some(Change::Service(_, Some(service))) if service.is_load_balancer)
    }
}

fn has_resource(inputs: &[Input]) -> bool {
    inputs.iter().any(|input| matches!(input, Input::Resource(..)))
}

fn split(inputs: &[Input]) -> (Option<&Change>, &[Input]) {
    match inputs {
        [Input::Change(change), further @ ..] => (Some(change), further),
        _ => (None, inputs),
    }
}
