//! Answers with a redirect whose location is the request's own URL with some parts replaced.

use loadline_model::Redirect;

use super::{Context, Step, path_change};
use crate::{LocalResponse, RequestHead, is_host, without_port};

pub(super) fn on_request(redirect: &Redirect, head: &RequestHead<'_>, context: &Context<'_>) -> Step {
    match (redirect.status, origin(redirect, head, context), target(redirect, head)) {
        (status @ (301..=303 | 307 | 308), Some(origin), Some(target)) => {
            Step::Respond(LocalResponse::text(status, "").with_field("location", origin + &target))
        }
        _ => Step::Fail,
    }
}

/// The scheme, the host and the port, which is left out if it is the scheme's usual one.
fn origin(redirect: &Redirect, head: &RequestHead<'_>, context: &Context<'_>) -> Option<String> {
    let scheme = redirect.scheme.as_deref().unwrap_or(context.scheme());
    let usual_port = usual_port(scheme)?;
    let of_client = context.port_of_client().filter(|_| redirect.scheme.is_none());
    let port = redirect.port.or(of_client).unwrap_or(usual_port);
    let listener = context.client.listener.to_string();
    let of_request = head.host().map(without_port).filter(|host| !host.is_empty());
    let host = redirect.host.as_deref().or(of_request).unwrap_or(without_port(&listener));
    let port = if port == usual_port { String::new() } else { format!(":{port}") };
    (!host.is_empty() && is_host(host.as_bytes())).then(|| format!("{scheme}://{host}{port}"))
}

pub(super) fn usual_port(scheme: &str) -> Option<u16> {
    [("http", 80), ("https", 443)]
        .into_iter()
        .find_map(|(name, port)| scheme.eq_ignore_ascii_case(name).then_some(port))
}

fn target(redirect: &Redirect, head: &RequestHead<'_>) -> Option<String> {
    let matched = Some(head.matched_path()).filter(|path| path.starts_with('/')).unwrap_or("/");
    let path = match &redirect.path {
        Some(change) => path_change::apply(change, matched)?,
        None => matched.into(),
    };
    Some(path + head.query())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::ClientInfo;
    use crate::testing::{Exchange, filter};

    /// The location for a request to `listener`, which has TLS if its port ends in 443.
    fn location(listener: &str, host: &str, mut redirect: Value) -> String {
        redirect["status"] = 307.into();
        let client = ClientInfo::new("192.0.2.1", listener.parse().unwrap(), listener.ends_with("443"));
        let mut exchange = Exchange { context: Context::new(&client), ..Exchange::get("/a/b?q", &[("host", host)]) };
        let Step::Respond(response) = exchange.request(&[filter(json!({"redirect": redirect}))]) else { panic!() };
        assert_eq!(response.status, 307);
        String::from_utf8(response.fields.first("location").unwrap().into()).unwrap()
    }

    #[test]
    fn the_port_is_the_stated_one_or_the_stated_schemes_or_the_listeners() {
        for (port, redirect, origin) in [
            (80, json!({}), "http://a.test"),
            (443, json!({}), "https://a.test"),
            (8080, json!({}), "http://a.test:8080"),
            (8443, json!({"host": "b.test"}), "https://b.test:8443"),
            (8080, json!({"scheme": "https"}), "https://a.test"),
            (8080, json!({"scheme": "http"}), "http://a.test"),
            (8080, json!({"port": 80}), "http://a.test"),
            (443, json!({"port": 80}), "https://a.test:80"),
            (80, json!({"scheme": "https", "port": 8443}), "https://a.test:8443"),
        ] {
            assert_eq!(location(&format!("192.0.2.2:{port}"), "a.test:1", redirect), format!("{origin}/a/b?q"));
        }
    }

    #[test]
    fn the_path_is_changed_and_the_query_stays() {
        let with_path = |path| location("192.0.2.2:80", "a.test", json!({"path": path}));
        assert_eq!(with_path(json!({"whole": "@b.test"})), "http://a.test/@b.test?q");
        assert_eq!(with_path(json!({"prefix": {"from": "/a", "to": "/c"}})), "http://a.test/c/b?q");
    }

    #[test]
    fn a_request_with_no_host_is_sent_to_the_listeners_address() {
        assert_eq!(location("[2001:db8::1]:8080", "", json!({})), "http://[2001:db8::1]:8080/a/b?q");
    }

    #[test]
    fn a_redirect_that_makes_no_url_refuses_the_request() {
        for redirect in
            [json!({"status": 200}), json!({"status": 302, "scheme": "ftp"}), json!({"status": 302, "host": "a\r\nb"})]
        {
            assert!(matches!(Exchange::get("/", &[]).request(&[filter(json!({"redirect": redirect}))]), Step::Fail));
        }
    }
}
