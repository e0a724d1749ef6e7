//! Serves HTTP clients. A front end parses each request and frames its response. All else is the pipeline's work.
//!
//! ```text
//!           front end                                                   member connection
//!         ┌─ fast path ─┐                                             ┌─ direct ─┐
//! client ─┼─ hyper ─────┼─ check ─► route ─► filter ─► forward ─► log ┤          ├─ member
//!         └─ h2 ────────┘                 pipeline                    └─ hyper ──┘
//! ```

mod certificate_fault;
mod client;
mod error_pages;
mod filtering;
mod front_end;
mod guards;
mod in_flight;
mod local_response;
mod member;
mod mirror;
mod pipeline;
mod refusal;
mod request_body;
mod request_log;
mod response_body;
mod subrequest;
mod tally;
mod tries;

pub(crate) use client::Client;
pub use front_end::FrontEndKind;
pub(crate) use front_end::serve;
pub(crate) use guards::Places;
#[cfg(fuzzing)]
pub use guards::fuzz;
pub(crate) use member::Pool;
pub(crate) use mirror::MirrorBudget;

/// The limit on the bytes of a request's or a response's head.
const MAX_HEAD: usize = 64 * 1024;
/// The most that a connection reads ahead of a body's receiver.
const MAX_BUFFER: usize = 128 * 1024;
