//! Sends a request to a member, and reads its response.
//!
//! There are two kinds of connection to members. A [`direct`] one is a bare socket, for a whole request to a member of
//! HTTP/1.1. A [`sender`] is driven by hyper or `h2`, for uploads, upgrades and HTTP/2.

mod attempt;
mod chosen;
mod connection;
pub(super) mod copy;
pub(super) mod direct;
mod http2;
mod interim;
mod open;
mod pool;
pub(super) mod sender;
pub(super) mod upload;

pub(super) use attempt::Attempt;
pub(crate) use pool::Pool;

/// The response's head has been logged by now, so this gets a line of its own.
fn blame_for_cut_body(member: &loadline_members::InUse) {
    tracing::debug!(member = %member.address, "a member cut a response's body short");
    member.report_answer(false);
}
