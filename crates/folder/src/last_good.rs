//! The stored copy of an object's last valid form.

use std::path::PathBuf;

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
        let is_later_kind = id.kind == Kind::ConfigMap || id.kind.resource().is_some();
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
}

impl LastGood {
    pub fn new(id: ObjectId, file: PathBuf, inputs: &[Input]) -> Self {
        let (change, further) = split(inputs);
        Self { id, file, change: change.cloned(), further: further.into() }
    }

    pub fn inputs(&self) -> impl Iterator<Item = Input> {
        self.change.iter().cloned().map(Input::from).chain(self.further.iter().cloned())
    }

    pub fn has(&self, inputs: &[Input]) -> bool {
        split(inputs) == (self.change.as_ref(), &self.further[..])
    }

    pub fn is_balancer(&self) -> bool {
        matches!(&self.change, Some(Change::Service(_, Some(service))) if service.is_load_balancer)
    }
}

fn split(inputs: &[Input]) -> (Option<&Change>, &[Input]) {
    match inputs {
        [Input::Change(change), further @ ..] => (Some(change), further),
        _ => (None, inputs),
    }
}
