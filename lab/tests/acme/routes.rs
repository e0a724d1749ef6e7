//! Certificates for a Gateway's listeners and for Ingresses.

use loadline_lab::client::connect;
use loadline_lab::gateway::{Edit, all_to, gateway, http_route, https_listener, listener, service};
use loadline_lab::ingress::{CLASS, EditIngress, PREFIX, class_of, ingress};
use loadline_lab::pki::Authority;
use loadline_lab::rig::Family;
use loadline_lab::wait::{until, until_err, until_ok};
use serde_json::json;

use crate::{Site, full, https, ip};

#[test]
fn a_gateway_with_no_port_80_orders_for_the_listeners_that_no_secret_serves() {
    let (site, own) = (Site::running(600), Authority::default());
    let secure = |name: &str| https_listener(name, 443, &full(name), name);
    let option = |text| json!({"loadline.io/acme": text});
    let listeners = [
        secure("missing"),
        secure("managed"),
        secure("expired"),
        secure("off").with("tls.options", option("false")),
        listener("bare", "HTTPS", 443, &full("bare")).with("tls.options", option("true")),
        https_listener("nameless", 8443, "", "managed"),
    ];
    site.point(1, &["missing", "managed", "expired", "off", "bare"]);
    let edge = gateway(&listeners).with_key("acme", "true").with_key("addresses", &ip(1).to_string());
    let secrets = [
        own.issue(&full("managed")).secret("managed", ""),
        own.issue_until(&full("expired"), 2020).secret("expired", ""),
    ];
    site.rig.put(
        "edge",
        &[&[edge, http_route("web", "", &[all_to("web")])], &secrets[..], &service("web", &[Family::V4.pod(1)])]
            .concat(),
    );

    let shown = ["missing", "expired", "bare"].map(|name| site.await_certificate(1, name));
    assert!(shown.iter().all(|one| *one == shown[0]));
    own.client().connect(https(1), &full("managed")).unwrap();
    assert!(["managed", "off"].iter().all(|name| site.order(name).is_null()));
    until_err("a closed port 80", || connect((ip(1), 80).into()));
    let text = site.status_text("default/edge");
    assert!(text.contains("orders no certificate for this listener") && text.contains("Secret default/off"), "{text}");
    assert!(!text.contains("Secret default/missing") && !text.contains("unknown"), "{text}");
}

#[test]
fn a_guarded_ingress_gets_its_certificate_until_a_secret_takes_over() {
    let (site, own) = (Site::running(600), Authority::default());
    let class = class_of("loadline.io/ingress", CLASS).with_key("addresses", &ip(1).to_string());
    site.rig.put("class", &[vec![class], service("web", &[Family::V4.pod(1)])].concat());
    let asking = |name: &str| ingress(name, &full(name), &[(PREFIX, "/", "web")]).with_key("acme", "true");
    let guarded = asking("guarded").with_tls("guarded").annotated(&[("whitelist-source-range", "192.0.2.0/24")]);
    site.point(1, &["shop", "guarded"]);
    site.rig.put(
        "ingresses",
        &[asking("shop").with_tls("shop"), guarded, asking("plain"), asking("lost").with_tls("lost")],
    );

    site.await_certificate(1, "shop");
    let refusal = || site.ca.shown(https(1), &full("guarded")).unwrap_err().to_string();
    until("a trusted refusal", refusal, |error| error == "status 403");
    site.await_error("lost", "lost.lab.test");
    let text = site.status_text(CLASS);
    assert!(
        text.contains("orders nothing") && text.contains("acme_failed") && !text.contains("certificate_fallback"),
        "{text}"
    );

    site.rig.put("secret", &[own.issue(&full("shop")).secret("shop", "")]);
    until_ok("the Secret's certificate", || own.client().connect(https(1), &full("shop")).map(drop));
    assert_eq!(site.ca.issued(), 2);
}
