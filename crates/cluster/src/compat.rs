//! Types and functions from the first release, which programs may still use.

use loadline_model::{Change, Input, ObjectRef};

use crate::{Batch, Cluster};

/// A [`Batch`] without the inputs that a [`Change`] can't hold.
#[derive(Debug, Default)]
pub struct Update {
    pub changes: Vec<Change>,
    pub finished: Vec<ObjectRef>,
    pub peers_changed: bool,
}

impl Cluster {
    #[deprecated = "use `next_batch`"]
    pub async fn next_update(&mut self) -> Update {
        let Batch { inputs, finished, peers_changed, .. } = self.next_batch().await;
        Update { changes: inputs.iter().filter_map(Input::change).cloned().collect(), finished, peers_changed }
    }
}
