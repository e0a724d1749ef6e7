//! The filters that may refuse a request, and need the proxy for it: they wait, share counts or read the body.

pub(super) mod access;
mod basic;
pub(super) mod body_limit;
mod external;
mod passwords;
mod rate_limit;

use std::cell::RefCell;
use std::net::IpAddr;

#[cfg(fuzzing)]
pub use basic::fuzz;
use loadline_http::{Fields, ResponseHead};
use loadline_model::RateLimit;

use super::Client;
use super::pipeline::Response;
use super::refusal::Refusal;
use super::response_body::ResponseBody;

/// The statuses to which nginx's `add_header` adds without `always`.
const SUCCESSES: [u16; 10] = [200, 201, 204, 206, 301, 302, 303, 304, 307, 308];

/// What a request's guards and error pages keep for its response. Other requests don't have this.
#[derive(Default)]
pub(super) struct Guarded {
    /// The headers that go with a guard's refusal.
    pub refusal_fields: Fields<'static>,
    /// Each Set-Cookie of the authentication server, and whether it goes with an error too.
    cookies: Vec<(Vec<u8>, bool)>,
    /// The WWW-Authenticate of the last response. An error page must repeat it, or no browser asks for a password.
    challenges: RefCell<Vec<Vec<u8>>>,
    places: Places,
}

/// Counts a request as under way in its rate limits, until this is dropped.
#[derive(Default)]
pub(crate) struct Places(Vec<rate_limit::Place>);

pub(super) fn limit_rate(limit: &RateLimit, client: IpAddr, guarded: &mut Option<Box<Guarded>>) -> Result<(), Refusal> {
    if let Some(place) = rate_limit::admit(limit, client)? {
        guarded.get_or_insert_default().places.0.push(place);
    }
    Ok(())
}

impl Guarded {
    pub fn on_response(&self, head: &mut ResponseHead<'_>, is_error_page: bool) {
        if !is_error_page {
            self.challenges.replace(head.fields.all("www-authenticate").map(Vec::from).collect());
        } else if head.fields.first("www-authenticate").is_none() {
            self.challenges.take().into_iter().for_each(|challenge| head.fields.append("www-authenticate", challenge));
        }
        let is_success = SUCCESSES.contains(&head.status);
        for (cookie, _) in self.cookies.iter().filter(|(_, always)| is_success || *always) {
            head.fields.append("set-cookie", cookie.clone());
        }
    }

    /// Keeps the request's places until its response has ended, or its connection if that has switched protocols.
    pub fn hold_places<H>(self, client: &Client, mut response: Response<H>) -> Response<H> {
        match self.places {
            Places(places) if places.is_empty() => {}
            places if response.status == 101 => client.requests.upgrade_places.set(Some(Box::new(places))),
            places => response.body = ResponseBody::Counted(Box::new((response.body, places))),
        }
        response
    }
}
