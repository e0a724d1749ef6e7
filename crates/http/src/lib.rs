//! What Loadline does with an HTTP request, whichever parser has read it. There is no I/O here.
//!
//! A request is [checked](RequestHead::check), [matched](RouteIndex) to a route, and passed through that route's
//! filters with [`on_request`]. Its response passes the same filters with [`on_response_to`].
#![forbid(unsafe_code)]

mod fields;
mod filters;
mod matching;
mod nginx_path;
mod path;
mod percent;
mod received;
mod request;
mod response;
#[cfg(test)]
mod testing;

pub use fields::{Fields, MAX_FIELDS};
pub use filters::{
    ACME_CHALLENGE_PATH, ClientInfo, Context, ShownCertificate, Step, header_fault, on_request, on_response,
    on_response_to,
};
pub use matching::{Explanation, MatchInput, Miss, RouteId, RouteIndex, without_port};
pub use path::normal as normal_path;
pub use request::{BadRequest, ConnectionOptions, RequestHead, Version, is_host, is_login};
pub use response::{LocalResponse, ResponseHead};
