//! Which names are ordered together, and which a limit holds back.

use std::collections::{BTreeMap, BTreeSet};

use loadline_planner::WantedCertificate;

use super::State;
use super::schedule::WEEK;

/// Let's Encrypt's smallest profile takes this many names.
const MAX_NAMES: usize = 25;

#[derive(Clone, Debug)]
pub(super) struct Name {
    pub wanted: WantedCertificate,
    pub state: State,
}

/// The names of one object share an order. A renewal keeps to the names of one certificate, since a CA counts it as
/// a renewal only then.
pub(super) fn batches(due: impl IntoIterator<Item = Name>) -> Vec<Vec<Name>> {
    let mut groups = BTreeMap::<_, Vec<Name>>::new();
    for name in due {
        let Name { wanted, state } = &name;
        let chain = state.order.certificate.as_ref().map(|certificate| certificate.chain.clone());
        // Names under different limits are judged apart.
        let limits = wanted.policy.as_ref().map(|policy| (policy.most_names, policy.orders_a_week));
        groups.entry((wanted.namespace.clone(), wanted.asker.clone(), chain, limits)).or_default().push(name);
    }
    groups.values().flat_map(|names| names.chunks(MAX_NAMES)).map(Vec::from).collect()
}

/// What one namespace has used.
#[derive(Debug, Default)]
pub(super) struct Usage {
    /// How many of its wanted names have a certificate.
    pub names: usize,
    /// Its first orders within the last week, the oldest first.
    pub orders: BTreeSet<(i64, u64)>,
}

/// Why a name must wait, and until when if that is known.
pub(super) type Hold = (String, Option<i64>);

impl Usage {
    /// How many names of a batch that starts with `first` may be ordered, and what holds the others back.
    pub fn room(&self, first: &Name) -> Option<(usize, Hold)> {
        let policy = first.wanted.policy.as_ref().filter(|_| first.state.order.certificate.is_none())?;
        let limit = |most: u32, what: &str| {
            format!(
                "its CertificatePolicy allows namespace {} {most} {what}; ask the operator for more",
                first.wanted.namespace
            )
        };
        let of_names =
            policy.most_names.map(|most| ((most as usize).saturating_sub(self.names), (limit(most, "names"), None)));
        let of_orders = policy.orders_a_week.and_then(|most| {
            let next_to_go = self.orders.iter().nth(self.orders.len().checked_sub(most as usize)?);
            Some((0, (limit(most, "new orders a week"), next_to_go.map(|(at, _)| at + WEEK))))
        });
        let unlimited = policy.orders_a_week.map(|_| (MAX_NAMES, Hold::default()));
        [of_names, of_orders, unlimited].into_iter().flatten().min_by_key(|(room, _)| *room)
    }
}
