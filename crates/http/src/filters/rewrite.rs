//! Changes the Host and the path that the member gets.

use loadline_model::Rewrite;

use super::{Step, path_change};
use crate::{RequestHead, is_host};

/// A change applies to the path that has matched, so a backend's takes the place of its route's.
pub(super) fn on_request(rewrite: &Rewrite, head: &mut RequestHead<'_>) -> Step {
    head.keep_received();
    if let Some(host) = &rewrite.host {
        if host.is_empty() || !is_host(host.as_bytes()) {
            return Step::Fail;
        }
        head.fields.set("host", host.clone().into_bytes());
    }
    // The target `*` names no resource, so it has no path to change.
    if let Some(change) = rewrite.path.as_ref().filter(|_| head.target != "*") {
        let Some(path) = path_change::apply(change, head.matched_path()) else { return Step::Fail };
        head.set_path(path);
    }
    Step::Continue
}

#[cfg(test)]
mod tests {
    use loadline_model::Filter;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{Exchange, filter};

    /// The Host and the target after the rewrites.
    fn rewritten(target: &str, rewrites: &[Value]) -> Option<String> {
        let rewrites = rewrites.iter().map(|rewrite| filter(json!({"rewrite": rewrite})));
        let mut exchange = Exchange::get(target, &[("host", "a.test:8080")]);
        let step = exchange.request(&Vec::from_iter([Filter::NormalPath].into_iter().chain(rewrites)));
        matches!(step, Step::Continue).then(|| format!("{}{}", exchange.head.host().unwrap(), exchange.head.target))
    }

    fn prefix(to: &str) -> Value {
        json!({"path": {"prefix": {"from": "/old", "to": to}}})
    }

    #[test]
    fn a_rewrite_changes_the_host_and_the_path_and_keeps_the_query() {
        let both = json!({"host": "b.test", "path": {"whole": "/new"}});
        assert_eq!(rewritten("/old/a?q=/old", &[both]).unwrap(), "b.test/new?q=/old");
        assert_eq!(rewritten("/x/../%6Fld/a%2Fb?q", &[prefix("/new")]).unwrap(), "a.test:8080/new/a%2Fb?q");
    }

    #[test]
    fn a_later_rewrite_replaces_the_prefix_that_has_matched() {
        for first in [prefix("/one/two"), prefix("/old/old"), prefix(""), json!({"path": {"whole": "/whole"}})] {
            assert_eq!(rewritten("/old/a?q", &[first, prefix("/new")]).unwrap(), "a.test:8080/new/a?q");
        }
        assert_eq!(rewritten("/old/a", &[prefix("/new"), json!({"host": "b.test"})]).unwrap(), "b.test/new/a");
    }

    #[test]
    fn a_rewrite_that_cannot_be_applied_refuses_the_request() {
        assert_eq!(rewritten("/", &[json!({"host": "b.test\r\nx: y"})]), None);
        assert_eq!(rewritten("/other", &[prefix("/new")]), None);
    }
}
