//! An order's life: accounts, limits, crashes and renewal.

use std::fs;
use std::time::Duration;

use loadline_lab::acme::{EAB_KEY, LIFETIME};
use loadline_lab::manifest::inventory;
use loadline_lab::wait::{until, until_equal};
use serde_json::{Value, json};

use crate::{Site, full, now};

#[test]
fn renewal_information_brings_a_renewal_forward() {
    let site = Site::running(600);
    site.point(1, &["shop", "www"]);
    site.serve("default", 1, &["shop", "www"]);
    let first = site.await_certificate(1, "shop");
    let lead = |order: &Value| order["notAfter"].as_i64().unwrap() - order["nextAttempt"].as_i64().unwrap();
    let order = until("the CA's choice", || site.order("shop"), |order| lead(order) != (LIFETIME - 1) / 3);
    let [expiry, renewal] = ["notAfter", "nextAttempt"].map(|field| order[field].as_i64().unwrap() - now());
    assert!(
        (LIFETIME - 600..=LIFETIME).contains(&expiry) && (LIFETIME / 2..LIFETIME * 3 / 4).contains(&renewal),
        "{order}"
    );
    let text = site.status_text("default/web1");
    assert!(text.contains("issued by CN=Pebble Intermediate CA") && text.contains("NEXT ATTEMPT"), "{text}");

    fs::write(site.rig.path("first.der"), &first).unwrap();
    site.ca.ask_for_renewal(&site.rig.on("client", "openssl x509 -inform der -in first.der"));
    // The CA's last answer said to ask again in six hours.
    site.move_clock("+7h");
    until_equal(|| site.await_certificate(1, "shop") == first, false);
    until_equal(|| site.await_certificate(1, "www") == site.await_certificate(1, "shop"), true);
    assert_eq!((site.ca.issued(), site.ca.count("is a replacement of")), (2, 1));
    until_equal(|| site.ca.answered("draft-ietf-acme-ari"), 3);
}

#[test]
fn a_ca_that_needs_an_external_account_gets_one_for_each_namespace_or_for_all() {
    let mut site = Site::build(true);
    site.start(&["--acme-retry=1"]);
    let teams = [("a", 1), ("b", 2), ("c", 3), ("d", 4)];
    teams.into_iter().for_each(|(name, number)| site.point(number, &[name]));
    site.serve("a", 1, &["a"]);
    site.await_error("a", "--acme-eab-key-id");

    // This is the key as an editor on Windows saves it.
    fs::write(site.rig.path("eab"), format!("\u{feff}{EAB_KEY}\r\n")).unwrap();
    let flags = ["--acme-retry=1", "--acme-eab-key-id=team", "--acme-eab-key-file=eab", "--acme-shared-account"];
    for (teams, flags, accounts) in [(&teams[..2], &flags[..3], 2), (&teams[2..], &flags[..], 3)] {
        site.start(flags);
        teams.iter().for_each(|(name, number)| site.serve(name, *number, &[name]));
        teams.iter().for_each(|(name, number)| drop(site.await_certificate(*number, name)));
        assert_eq!(site.ca.count("accounts in memory"), accounts);
    }
    assert!(!site.rig.processes["m1"].log().contains(EAB_KEY));
}

#[test]
fn a_rate_limits_retry_after_outlasts_a_restart_and_a_change_in_dns() {
    let mut site = Site::running(1);
    site.ca.set("limit", "order-plz", true);
    site.serve("default", 1, &["shop"]);
    let order = site.await_error("shop", "too many orders");
    assert!((3500..=3600).contains(&(order["nextAttempt"].as_i64().unwrap() - now())), "{order}");
    site.ca.set("limit", "order-plz", false);
    site.point(1, &["shop"]);
    site.start(&["--acme-retry=1"]);
    site.move_clock("+55m");
    // Without the CA's word, each of these would have brought a try within two seconds.
    std::thread::sleep(Duration::from_secs(4));
    assert_eq!(site.ca.answered("order-plz"), 1);
    site.move_clock("+61m");
    site.await_certificate(1, "shop");
    assert_eq!(site.ca.answered("order-plz"), 2);
}

#[test]
fn a_kill_at_any_step_loses_no_certificate() {
    let mut site = Site::running(1);
    for (number, step) in
        (1..).zip(["sign-me-up", "order-plz", "authZ", "chalZ", "my-order", "finalize-order", "certZ"])
    {
        let names = ["a", "b"].map(|name| format!("{name}{number}"));
        let (names, before) = (names.each_ref().map(String::as_str), site.ca.begun(step));
        site.point(number, &names);
        site.ca.set("hold", step, true);
        site.serve("default", number, &names);
        until(step, || site.ca.begun(step), |begun| *begun > before);
        site.rig.processes.clear();
        site.ca.set("hold", step, false);
        site.start(&["--acme-retry=1"]);
        let [one, other] = names.map(|name| site.await_certificate(number, name));
        assert_eq!((site.ca.issued(), one == other), (number.into(), true), "{step}");
    }
}

#[test]
fn an_error_after_finalize_loses_no_certificate_even_if_the_service_has_gone() {
    let site = Site::running(1);
    site.point(1, &["shop"]);
    site.ca.set("limit", "certZ", true);
    site.serve("default", 1, &["shop"]);
    site.await_error("shop", "too many orders");
    site.rig.remove("web1");
    until_equal(|| site.order("shop").is_null(), true);
    site.ca.set("limit", "certZ", false);
    site.move_clock("+2h");
    until("the certificate", || site.rig.processes["m1"].log(), |log| log.contains("a certificate was issued"));
    site.serve("default", 1, &["shop"]);
    site.await_certificate(1, "shop");
    assert_eq!(site.ca.issued(), 1);
}

#[test]
fn a_bad_name_holds_no_other_back_and_is_tried_again_as_soon_as_its_dns_is_mended() {
    let site = Site::running(3000);
    site.point(1, &["shop", "www"]);
    site.serve("default", 1, &["shop", "late", "blocked", "www"]);
    assert_eq!(site.await_certificate(1, "shop"), site.await_certificate(1, "www"));
    assert_eq!(site.await_error("late", "late.lab.test")["failures"], 1);
    site.await_error("blocked", "forbidden");
    assert!(site.rig.admin("m1", "/metrics").unwrap().contains("loadline_acme_names_failing 2\n"));
    site.point(1, &["late"]);
    site.await_certificate(1, "late");
    assert_eq!((site.ca.issued(), &site.order("blocked")["failures"]), (2, &json!(1)));
}

#[test]
fn a_policy_limits_who_orders_which_names_and_how_many() {
    const WEEK: i64 = 7 * 24 * 3600;
    let site = Site::running(600);
    let allow = |names: u32, orders: u32| {
        let spec = json!({"namespaces": ["shop"], "domains": [full("shop")], "names": names, "ordersPerWeek": orders});
        site.rig.put("policy", &[inventory("CertificatePolicy", "shop", spec)]);
    };
    site.rig.put("policy", &[inventory("CertificatePolicy", "shop", json!({"namespace": ["shop"]}))]);
    site.point(1, &["a.shop", "b.shop", "c.shop", "workshop"]);
    site.point(2, &["d.shop"]);
    site.serve("shop", 1, &["a.shop", "b.shop", "c.shop", "workshop"]);
    site.await_error("a.shop", "no valid CertificatePolicy");
    allow(2, 1);
    site.serve("blog", 2, &["d.shop"]);
    site.await_certificate(1, "b.shop");
    site.await_error("workshop", "no valid CertificatePolicy lets namespace shop");
    site.await_error("d.shop", "no valid CertificatePolicy lets namespace blog");
    assert!(site.await_error("c.shop", "allows namespace shop 2 names")["nextAttempt"].is_null());
    assert!(site.status_text("shop/web1").contains("acme_limit"));

    allow(3, 1);
    let wait = site.await_error("c.shop", "1 new orders a week")["nextAttempt"].as_i64().unwrap() - now();
    // The wait is exactly a week if the clock has not ticked since the first order.
    assert!((WEEK - 3600..=WEEK).contains(&wait), "{wait}");
    assert_eq!(site.ca.begun("order-plz"), 1);
    site.move_clock("+8d");
    site.await_certificate(1, "c.shop");
}
