//! Which of two objects is the older, where manifests state no creation time.

use loadline_lab::gateway::{EDGE, Edit, all_to, http_gateway, http_route, listener, named, object, prefix_to};
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use super::{assert_outcomes, await_outcome, members, serve};
use crate::parser::http_test;
use crate::site::{PORT, Site};

/// A route for `shop.test`. Only this route has the path `/SERVICE`, which shows when it is in force.
fn claim(name: &str, service: &str) -> Value {
    http_route(name, "shop.test", &[all_to(service), prefix_to(&format!("/{service}"), service)])
}

#[apply(http_test)]
fn a_running_route_keeps_its_hostname_through_edits_and_restarts_unless_another_states_an_earlier_time() {
    let mut site = Site::empty();
    members(&site, &["first", "tied", "later", "edited"]);
    site.put("running", &[claim("m", "first"), claim("n", "tied")]);
    let web = serve(&mut site, &[http_gateway()]);
    site.put("newcomer", &[claim("a", "later")]);
    await_outcome(web, "GET shop.test/later", "later");
    assert_outcomes(web, &[("GET shop.test/", "first")]);

    site.put("running", &[claim("m", "edited"), claim("n", "tied")]);
    await_outcome(web, "GET shop.test/", "edited");
    site.start();
    assert_outcomes(site.address_of(EDGE), &[("GET shop.test/", "edited")]);

    site.put("newcomer", &[claim("a", "later").with("metadata.creationTimestamp", json!("2020-01-01T00:00:00Z"))]);
    await_outcome(web, "GET shop.test/", "later");
}

#[apply(http_test)]
fn a_listener_set_that_is_added_while_loadline_is_down_cannot_take_a_hostname() {
    let mut site = Site::empty();
    members(&site, &["shop/app", "a/app"]);
    let team = |namespace: &str| {
        let (name, listeners) = (format!("{namespace}/web"), [listener("web", "HTTP", PORT, "shop.test")]);
        let parents = json!([{"kind": "ListenerSet", "name": "web"}]);
        [
            object("ListenerSet", &name, json!({"parentRef": named("default/edge"), "listeners": listeners})),
            http_route(&name, "", &[all_to("app")]).with("spec.parentRefs", parents),
        ]
    };
    site.put("shop", &team("shop"));
    serve(&mut site, &[http_gateway().with("spec.allowedListeners.namespaces.from", json!("All"))]);
    site.kill();
    site.put("newcomer", &team("a"));
    site.start();
    assert_outcomes(site.address_of(EDGE), &[("GET shop.test/", "shop/app")]);
}
