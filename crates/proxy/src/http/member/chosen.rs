//! The member that a try goes to, and what the try's outcome says about that member.

use std::rc::Rc;

use loadline_members::InUse;

use super::pool::{Pool, PoolKey, Pooled};
use crate::http::refusal::Refusal;

/// A member with a connection to it.
pub(in crate::http) struct ChosenMember<C> {
    pub member: InUse,
    pub connection: C,
    pub(super) key: PoolKey,
    pub(super) scheme: &'static str,
    pub(super) is_reused: bool,
    pub(super) pool: Rc<Pool>,
    /// The client is meant to stay with this member.
    pub(super) is_sticky: bool,
}

impl<C> ChosenMember<C> {
    /// Counts a failure against the member, unless it was the client's or came from a route's own timeout, and
    /// returns it.
    pub(super) fn blame(&self, refusal: Refusal) -> Refusal {
        // A connection that died in silence looks open, and the member's other pooled ones may have died with it.
        if refusal == Refusal::MemberSilent || (refusal == Refusal::TryTimeout && self.key.http2) {
            self.pool.forget(self.key);
        }
        if !matches!(refusal, Refusal::ClientSilent | Refusal::TryTimeout) {
            self.member.report_answer(false);
        }
        refusal
    }

    /// Reports the member's answer to its passive health check.
    pub(super) fn credit(&self, status: u16) {
        // 501 and 505 are what a healthy server says to an odd request.
        self.member.report_answer(matches!(status, 100..=499 | 501 | 505));
    }

    /// Returns the connection to its pool. Call this only after a response has come to a clean end.
    pub(super) fn release(self)
    where
        C: Pooled,
    {
        if !self.key.http2 && !self.member.is_removed() {
            self.pool.put(self.key, self.connection);
        }
    }
}
