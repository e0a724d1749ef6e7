//! A folder of manifests as a source.

use std::path::Path;

use loadline_folder::Batch;
pub use loadline_folder::{InUse, Listing, list};
use loadline_model::{Change, Diagnostic};
use loadline_state::{StateDir, StateError};

use crate::manifest::{ObjectId, Origin, first_release_changes};

#[derive(Debug, Default)]
pub struct Update {
    pub changes: Vec<Change>,
    /// All that is wrong now, if that differs from before.
    pub problems: Option<Vec<Problem>>,
    /// Where the objects in the files that were read again are written, with `None` for one that is gone.
    pub origins: Vec<(ObjectId, Option<Origin>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The objects that ask for a balancer, and whose present form the problem keeps from being read.
    pub balancers: Vec<ObjectId>,
    pub diagnostic: Diagnostic,
}

pub struct Folder(loadline_folder::Folder);

impl Folder {
    /// The update holds every object.
    pub fn open(root: &Path, state: &StateDir, in_use: InUse) -> Result<(Self, Update), StateError> {
        loadline_folder::Folder::open(root, state, in_use).map(|(folder, batch)| (Self(folder), update(batch)))
    }

    /// Blocks for up to half a second, and returns `None` if nothing changed meanwhile.
    pub fn next_update(&mut self) -> Option<Update> {
        self.0.next_batch().map(update)
    }
}

fn update(batch: Batch) -> Update {
    let problem = |problem: loadline_folder::Problem| Problem {
        balancers: problem.balancers.iter().filter_map(ObjectId::of).collect(),
        diagnostic: problem.diagnostic,
    };
    Update {
        changes: first_release_changes(&batch.inputs).collect(),
        problems: batch.problems.map(|problems| problems.into_iter().map(problem).collect()),
        origins: batch.origins.into_iter().filter_map(|(id, origin)| Some((ObjectId::of(&id)?, origin))).collect(),
    }
}
