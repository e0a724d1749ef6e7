//! What an operator sees and does on a page that stays open.

use loadline_lab::browser::Browser;
use loadline_lab::client::{connect, request, who};
use loadline_lab::gateway::{all_to, http_gateway, http_route, service};
use loadline_lab::load::Load;
use loadline_lab::manifest::{PORT, Service};
use loadline_lab::pki::Authority;
use loadline_lab::rig::{Family, Rig};
use loadline_lab::wait::{until, until_equal};
use rustix::process::Signal;
use serde_json::json;

const ADMIN: &str = "http://127.0.0.1:9810";

/// A machine with only the proxy, and a browser on it.
fn start() -> (Rig, Browser) {
    let mut rig = Rig::build(false);
    rig.start("m1", &["--forwarding=proxy"]);
    let browser = rig.within("m1", Browser::start);
    (rig, browser)
}

fn web(name: &str, number: u8) -> Service {
    Rig::service(name, Family::V4, number).ports(&[PORT]).members(&[Family::V4.pod(1)])
}

fn open(browser: &mut Browser, name: &str) {
    browser.open(&format!("{ADMIN}/balancers/default/{name}"));
}

#[test]
fn the_page_updates_under_a_selection_and_a_focus_and_shows_its_age_when_it_cannot() {
    let (rig, mut browser) = start();
    let _pod = rig.backend("pod1");
    let address = rig.serve(&web("web", 1), &["proxy"]);
    let more = (0..40).flat_map(|number| {
        Service::new(&format!("x{number}"), &[("probe", "none")]).members(&[Family::V4.pod(1)]).objects()
    });
    rig.put("more", &more.collect::<Vec<_>>());
    rig.await_ways("x39", &["proxy"]);
    browser.open(ADMIN);
    browser
        .run("var link = document.querySelector('.balancers a'); link.focus(); getSelection().selectAllChildren(link)");
    who(address).unwrap();
    browser.await_text("[data-scope=totals]", "Served 1 ");
    assert_eq!(
        browser.run("[document.activeElement === link, getSelection().toString()]"),
        json!([true, "default/web"])
    );
    assert!(browser.text("#age").starts_with("updated "));

    rig.processes["m1"].signal(Signal::STOP);
    let notice = browser.await_text("#age.bad", "no answer; this page is ");
    assert!(notice.ends_with(" s old"), "{notice}");
    let place = "scrollTo(0, 9999); [scrollY > 300, document.getElementById('age').getBoundingClientRect().top >= 0]";
    assert_eq!(browser.run(place), json!([true, true]));
    rig.processes["m1"].signal(Signal::CONT);
    browser.await_text("#age", "updated ");
}

#[test]
fn a_rejected_edit_dead_members_and_barred_clients_show_for_what_they_are() {
    let (rig, mut browser) = start();
    let _pod = rig.backend("pod1");
    let edited = web("edited", 1).key("scheduler", "least-connections");
    rig.serve(&edited, &["proxy"]);
    open(&mut browser, "edited");
    rig.apply(&edited.key("scheduler", "fastest"));
    browser.await_text("h1", "serving its last good configuration");
    assert!(browser.text(".settings").contains("loadline.io/port-8080-scheduler least-connections"));
    assert!(browser.text(".tree").contains("up 198.19.1.2:9000"));

    let blind = rig.serve(&web("blind", 2).key("probe", "none").members(&[Family::V4.pod(2)]), &["proxy"]);
    open(&mut browser, "blind");
    assert_eq!(browser.text(".member .pill:not(.good)"), "not probed");
    assert!(who(blind).is_err());
    browser.await_text(".member .pill.bad", "unreachable");
    assert!(browser.text("[data-scope=totals]").starts_with("Served 0 Errors 1"));

    // Once real traffic has taken it down, the member passes each probe and needs a thousand of them.
    let keys = [
        ("protocol", "http"),
        ("passive", "true"),
        ("passive-error-limit", "2"),
        ("passive-action", "mark-down"),
        ("probe-healthy-threshold", "1000"),
    ];
    let passive = rig.serve(&web("passive", 3).keys("", &keys), &["proxy"]);
    (0..2).for_each(|_| drop(request(&mut connect(passive).unwrap(), "/status/500")));
    open(&mut browser, "passive");
    browser.await_text(".member", "it is down: 2 errors in a row in real traffic");

    let barred = rig.serve(&web("barred", 4).key("source-ranges", "192.0.2.0/24"), &["proxy"]);
    assert!(who(barred).is_err());
    open(&mut browser, "barred");
    browser.await_text(".listener", "refused by source");

    rig.remove("barred");
    browser.await_text("h1", "There is no balancer default/barred");
    assert_eq!(
        rig.on("m1", &format!("curl -so /dev/null -w '%{{http_code}}' {ADMIN}/balancers/default/barred")),
        "404"
    );
}

#[test]
fn no_count_and_no_cut_list_hides_a_fault() {
    let (rig, mut browser) = start();
    let _pods = ["pod1", "pod2"].map(|pod| rig.backend(pod));
    // Each of a Service's slices gives one member to the ports that it names.
    let with_ports = |service: Service, ports: &[&[usize]]| {
        let mut objects = service.objects();
        for (slice, ports) in objects[1..].iter_mut().zip(ports) {
            slice["ports"] = ports.iter().map(|index| slice["ports"][index].clone()).collect();
        }
        rig.put(&service.name, &objects);
    };
    let closed = |port| (Family::V4.pod(1).ip(), port).into();
    let members = [Family::V4.pod(1), Family::V4.pod(2), (Family::V4.pod(1).ip(), 9001).into(), closed(1), closed(2)];
    let _third = rig.within("pod1", || std::net::TcpListener::bind(members[2]).unwrap());
    with_ports(web("two", 1).ports(&[80, 81]).members(&members), &[&[0], &[1], &[1], &[1], &[1]]);
    with_ports(web("many", 2).ports(&Vec::from_iter(8001..=8045)), &[&Vec::from_iter(0..44)]);
    rig.apply(&web("port", 3).members(&[closed(1)]));
    rig.serve(&web("well", 4), &["proxy"]);
    until_equal(|| rig.balancer("m1", "two")["members"].take(), json!({"up": 3, "total": 5}));

    browser.open(&format!("{ADMIN}/?troubled=on"));
    let list = browser.await_text(".balancers tbody", "default/port failing");
    assert!(
        list.contains(" 3/5 ") && list.contains("default/many degraded") && !list.contains("default/well"),
        "{list}"
    );
    open(&mut browser, "many");
    assert!(browser.text(".listener.bad").contains("8045 tcp failing"));
    assert!(browser.text(".tree").ends_with("and 5 more listeners"));
}

#[test]
fn a_splits_live_shares_leave_out_a_rule_to_the_same_service() {
    let (rig, mut browser) = start();
    let _pods = ["pod1", "pod2"].map(|pod| rig.backend(pod));
    rig.put("children", &[service("one", &[Family::V4.pod(1)]), service("two", &[Family::V4.pod(2)])].concat());
    let rules =
        json!([{"port": PORT, "match": "path", "value": "/api", "backends": [{"service": "one", "weight": 1}]}]);
    let split = json!([{"service": "one", "weight": 1}, {"service": "two", "weight": 1}]).to_string();
    let keys = [("protocol", "http"), ("rules", &rules.to_string()), ("split", &split)];
    let address = rig.serve(&web("web", 1).members(&[]).keys("", &keys), &["proxy"; 2]);
    open(&mut browser, "web");
    let _load = Load::keeping_alive(address);
    let mut stream = connect(address).unwrap();
    let mut shares = || {
        (0..200).for_each(|_| drop(request(&mut stream, "/api").unwrap()));
        browser.text(".tree").matches("50%, now 50%").count()
    };
    until("even shares", &mut shares, |count| *count == 2);
}

#[test]
fn a_search_finds_sockets_members_routes_and_states_and_puts_an_exact_match_first() {
    let (rig, mut browser) = start();
    let _pod = rig.backend("pod1");
    let long = "a".repeat(63);
    rig.put("secret", &[Authority::default().issue_until("shop.test", 2031).secret("shop", "")]);
    rig.apply(&web("web-broken", 11).members(&[Family::V4.pod(2)]));
    rig.apply(&Rig::service(&long, Family::V6, 200).key("name", &"b".repeat(100)).members(&[Family::V6.pod(1)]));
    let routes =
        [http_route("cart", "cart.test", &[all_to("web")]), http_route("lost", "lost.test", &[all_to("absent")])];
    rig.put("gateway", &[&[http_gateway()][..], &routes].concat());
    rig.serve(&web("web", 1).key("certificates", "shop"), &["proxy"]);
    until_equal(|| rig.balancer("m1", "web-broken")["health"]["state"].take(), "failing");
    let mut found = |words: &str| {
        browser.open(&format!("{ADMIN}/?q={words}"));
        browser.run("[...document.querySelectorAll('.balancers tbody a')].map(link => link.text.slice(8))")
    };
    assert_eq!(found("web"), json!(["web", "web-broken", "edge"]));
    assert_eq!(found("198.18.9.1:8080"), json!(["web"]));
    assert_eq!([found("198.19.2.2:9000"), found("failing")], [json!(["web-broken"]), json!(["web-broken"])]);
    assert_eq!([found("cart.test"), found("degraded")], [json!(["edge"]), json!(["edge"])]);
    found(&long);
    assert_eq!(browser.run("document.querySelector('.balancers .whole').getClientRects().length"), 1);

    browser.run("document.querySelector('[data-scope=routes] a').click()");
    let tree = browser.await_text(".tree", "HTTPRoute default/lost");
    assert!(tree.contains("failing") && !tree.contains("cart"), "{tree}");
    for (page, words) in [("certificates", "shop.test 2031-"), ("pools", "routed public"), ("machines", "m1 answers")] {
        browser.open(&format!("{ADMIN}/{page}"));
        browser.await_text("main", words);
    }
    browser.open(&format!("{ADMIN}/trace"));
    browser.run("document.forms[0].url.value = 'http://cart.test:8080/'; document.forms[0].submit()");
    browser.await_text("pre", "Route HTTPRoute default/cart");
}

#[test]
fn beyond_loopback_the_browser_prompts_for_the_token_and_then_keeps_refreshing() {
    const TOKEN: &str = "0123456789abcdef";
    let mut rig = Rig::build(false);
    std::fs::write(rig.path("token"), TOKEN).unwrap();
    rig.start("m1", &["--forwarding=proxy", "--admin=198.18.1.11:9810", "--admin-token-file=token"]);
    let mut browser = Browser::start();
    browser.will_type(&["wrong"]);
    browser.open("http://198.18.1.11:9810/");
    assert!(browser.prompts == 2 && !browser.text("body").contains("Balancers"), "{}", browser.prompts);
    browser.will_type(&[TOKEN]);
    browser.open("http://198.18.1.11:9810/");
    rig.apply(&web("later", 1));
    browser.await_text(".balancers", "default/later");
    assert_eq!(browser.prompts, 3);
}
