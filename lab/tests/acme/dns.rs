//! DNS-01, through Loadline's own zone and by updates to bind9.

use loadline_lab::acme::{EAB_KEY, TSIG_KEY};
use loadline_lab::wait::until_equal;

use crate::{Site, full};

#[test]
fn one_cname_lets_one_namespace_prove_a_wildcard_and_a_private_name() {
    let site = Site::running(3000);
    let record = "_acme-challenge.shop.lab.test. CNAME shop.lab.test.shop._acme.lb.lab.test.";
    site.serve("shop", 1, &["*.shop"]);
    site.await_error("*.shop", record);
    site.ca.add_record(record);
    site.await_certificate(1, "any.shop");

    // These have no address record, so the CA could not check them at a port.
    site.serve("shop", 2, &["shop", "*.app.shop.lb"]);
    assert_eq!(site.await_certificate(2, "shop"), site.await_certificate(2, "any.app.shop.lb"));
    until_equal(|| site.ca.look_up("shop.lab.test.shop._acme.lb.lab.test", "TXT"), "");

    site.rig.remove("web1");
    site.serve("rival", 3, &["*.shop", "*.other.shop.lb"]);
    site.await_error("*.shop", "leads to shop.lab.test.shop._acme.lb.lab.test, but must be");
    site.await_error("*.other.shop.lb", "other.shop.lb.lab.test.rival._acme");
    assert_eq!(site.ca.issued(), 2);
}

#[test]
fn signed_updates_prove_a_wildcard_with_its_parent_and_leave_no_record() {
    let site = Site::running(3000);
    let [policy, _] = site.ca.update_policy(&full("shop"), "");
    site.rig.put("policy", &[policy]);
    site.serve("shop", 1, &["*.shop", "shop"]);
    site.await_error("shop", "needs the Secret loadline-system/tsig");
    site.rig.put("policy", &site.ca.update_policy(&full("shop"), &EAB_KEY[..40]));
    ["*.shop", "shop"].into_iter().for_each(|name| drop(site.await_error(name, "BADSIG")));

    site.rig.put("policy", &site.ca.update_policy(&full("shop"), &format!("{TSIG_KEY}\n")));
    assert_eq!(site.await_certificate(1, "any.shop"), site.await_certificate(1, "shop"));
    assert_eq!(site.ca.look_up("_acme-challenge.shop.lab.test", "TXT"), "");
    let log = site.rig.processes["m1"].log();
    assert!(!log.contains(&TSIG_KEY[..40]) && !log.contains("may lack"), "{log}");
}
