//! The vault, as the ACME client uses it.

use std::time::Duration;

use anyhow::Result;
use loadline_model::{Order, OrderDetails, VaultEntry};
use loadline_planner::Planner;
use loadline_state::vault_entry::Whole;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// Where the results go: the state folder, or the cluster's Secrets.
pub trait Vault: Clone + Send + Sync + 'static {
    /// Changes an entry as it is stored now, and returns the result. `None` stands for no entry.
    fn edit(
        &self,
        name: &str,
        edit: impl FnOnce(Option<Whole>) -> Option<Whole> + Send,
    ) -> impl Future<Output = Result<Option<Whole>>> + Send;
}

/// All that is stored for one name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub order: Order,
    pub details: OrderDetails,
}

impl State {
    /// As the planner knows it.
    pub fn of(planner: &Planner, entry: &str) -> Self {
        let details = planner.order_details().get(entry).cloned().unwrap_or_default();
        Self::from_whole(planner.inputs().vault.get(entry).map(|kept| (kept.clone(), details)))
    }

    pub(super) fn from_whole(whole: Option<Whole>) -> Self {
        match whole {
            Some((VaultEntry::Order(order), details)) => Self { order, details },
            _ => Self::default(),
        }
    }
}

/// Like [`Vault::edit`], but tries until it succeeds, since to order again would use up what the CA allows.
pub(super) async fn edit_whole(
    vault: &impl Vault,
    name: &str,
    edit: impl Fn(Option<Whole>) -> Option<Whole> + Send + Sync,
) -> Option<Whole> {
    let mut pause = FIRST_PAUSE;
    loop {
        match vault.edit(name, &edit).await {
            Ok(whole) => return whole,
            Err(error) => tracing::error!("cannot write to the vault: {error:#}"),
        }
        tokio::time::sleep(pause).await;
        pause = MAX_PAUSE.min(pause * 2);
    }
}

pub(super) async fn edit(vault: &impl Vault, entry: &str, edit: impl Fn(&mut State) + Send + Sync) -> State {
    let edit = |whole| {
        let mut state = State::from_whole(whole);
        edit(&mut state);
        (state != State::default()).then_some((VaultEntry::Order(state.order), state.details))
    };
    State::from_whole(edit_whole(vault, entry, edit).await)
}
