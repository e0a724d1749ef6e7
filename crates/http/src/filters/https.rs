//! Sends clients without TLS to HTTPS.

use std::fmt::Write;

use super::{ClientInfo, Step};
use crate::{LocalResponse, RequestHead, without_port};

/// A CA fetches an ACME challenge below this path, over plain HTTP.
pub const ACME_CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";

pub(super) fn on_request(port: u16, head: &RequestHead<'_>, client: &ClientInfo) -> Step {
    // A member may be answering a challenge of its own, as cert-manager's solvers do.
    if client.has_tls || head.path().starts_with(ACME_CHALLENGE_PATH) {
        return Step::Continue;
    }
    let listener = client.listener.to_string();
    let host = head.host().filter(|host| !host.is_empty()).unwrap_or(&listener);
    let mut location = format!("https://{}", without_port(host));
    if port != 443 {
        let _ = write!(location, ":{port}");
    }
    location += if head.target.starts_with('/') { &head.target } else { "/" };
    Step::Respond(LocalResponse::text(301, "").with_field("location", location))
}
