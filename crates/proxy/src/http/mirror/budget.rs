//! Bounds what one worker spends on copies of requests.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use loadline_members::Group;
use loadline_model::ObjectRef;

use super::Dropped;
use crate::budget::Permit;
use crate::http::Client;

const MAX_COPIES: usize = 512;
/// A mirror that hangs must leave room for other mirrors.
const MAX_COPIES_FOR_A_GROUP: usize = 128;
/// The limit on the bytes of bodies that wait for all mirrors together.
const MAX_BYTES: usize = 32 * 1024 * 1024;

#[derive(Default)]
pub(crate) struct MirrorBudget {
    copies: Cell<usize>,
    by_group: RefCell<HashMap<ObjectRef, usize>>,
    bytes: Cell<usize>,
}

/// Counts one copy until it is dropped.
pub(super) struct Reservation {
    budget: Rc<MirrorBudget>,
    group: ObjectRef,
    _permit: Permit,
}

impl MirrorBudget {
    /// Returns false, and counts nothing, if the bytes don't fit.
    pub(super) fn take_bytes(&self, count: usize) -> bool {
        let total = self.bytes.get() + count;
        (total <= MAX_BYTES).then(|| self.bytes.set(total)).is_some()
    }

    pub(super) fn return_bytes(&self, count: usize) {
        self.bytes.update(|bytes| bytes - count);
    }
}

impl Reservation {
    pub fn take(client: &Client, group: &Group) -> Result<Self, Dropped> {
        let budget = &client.worker.mirrors;
        let for_the_group = budget.by_group.borrow().get(&group.service).copied().unwrap_or(0);
        if budget.copies.get() >= MAX_COPIES || for_the_group >= MAX_COPIES_FOR_A_GROUP {
            return Err(Dropped::TooMany);
        }
        let has_spare_files = !client.worker.sessions.budget.is_half_full();
        let _permit =
            has_spare_files.then(|| client.session.permit.another()).flatten().ok_or(Dropped::ShortOfFiles)?;
        budget.copies.update(|copies| copies + 1);
        budget.by_group.borrow_mut().insert(group.service.clone(), for_the_group + 1);
        Ok(Self { budget: Rc::clone(budget), group: group.service.clone(), _permit })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.copies.update(|copies| copies - 1);
        let by_group = &mut *self.budget.by_group.borrow_mut();
        match by_group.get_mut(&self.group) {
            Some(copies) if *copies > 1 => *copies -= 1,
            _ => drop(by_group.remove(&self.group)),
        }
    }
}
