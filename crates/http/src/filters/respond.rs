//! Answers every request itself, as nginx's `return` does.

use loadline_model::Respond;

use super::{Context, Step};
use crate::{LocalResponse, RequestHead};

pub(super) fn on_request(respond: &Respond, head: &RequestHead<'_>, context: &Context<'_>) -> Step {
    let body = match (respond.status, respond.reason.trim_end()) {
        (..200 | 600.., _) => return Step::Fail,
        (204 | 304, _) | (_, "") => String::new(),
        (_, reason) => format!("{reason}\n"),
    };
    let response = LocalResponse::text(respond.status, body);
    Step::Respond(match respond.location.as_ref().map(|location| context.expand(location, head)) {
        Some(path) if path.starts_with('/') => response.with_field("location", context.base_url(head) + &path),
        Some(url) => response.with_field("location", url),
        None => response,
    })
}

#[cfg(test)]
mod tests {
    use loadline_model::Filter;
    use serde_json::json;

    use super::*;
    use crate::testing::{Exchange, filter, template};

    fn respond(status: u16, location: Option<&str>) -> [Filter; 1] {
        [filter(json!({"respond": {"status": status, "location": location.map(template), "reason": "It is so."}}))]
    }

    #[test]
    fn a_location_is_expanded_and_a_path_gets_the_requests_scheme_and_host() {
        let sent = |to| Exchange::get("//a?q", &[("host", "a.test:81")]).redirect(&respond(301, Some(to))).unwrap();
        assert_eq!(sent("https://b.test"), "301 https://b.test");
        assert_eq!(sent("$scheme://www.$host$request_uri"), "301 http://www.a.test//a?q");
        assert_eq!(sent("$request_uri"), "301 http://a.test:81//a?q");
    }

    #[test]
    fn the_reason_is_the_body_and_a_status_must_be_a_final_one() {
        let Step::Respond(response) = Exchange::get("/", &[]).request(&respond(503, None)) else { panic!() };
        assert_eq!((response.status, &*response.body, response.fields.first("location")), (503, "It is so.\n", None));
        assert!(matches!(Exchange::get("/", &[]).request(&respond(101, None)), Step::Fail));
    }
}
