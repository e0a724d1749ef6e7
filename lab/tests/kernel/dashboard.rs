//! The dashboard in headless Chromium, which runs on the machine and so has no route out.

use loadline_lab::client::{ask, connect};
use loadline_lab::load::Load;
use loadline_lab::manifest::{Service, inventory};
use loadline_lab::pki::Authority;
use loadline_lab::rig::{Family, Rig};
use loadline_lab::wait::{until, until_equal};
use serde_json::json;

const MARKUP: &str = r#""'><img src=x onerror=alert(1)><script>document.title='taken'</script>"#;

fn chromium(rig: &Rig, flags: &str, path: &str) -> String {
    let browser =
        "chromium --headless --no-sandbox --disable-gpu --disable-background-networking --user-data-dir=browser";
    rig.on("m1", &format!("timeout 60 {browser} {flags} 'http://127.0.0.1:9810{path}' 2>/dev/null"))
}

/// The document once its script has fetched it anew.
fn page(rig: &Rig, path: &str) -> String {
    chromium(rig, "--virtual-time-budget=1500 --dump-dom", path)
}

#[test]
fn markup_in_a_name_a_tag_a_rule_and_a_diagnostic_stays_text() {
    let rig = Rig::alone();
    let _pod = rig.backend("pod1");
    let service = Rig::service("web", Family::V4, 1).key("name", MARKUP).key("tags", "team=<img src=x>");
    let service = service.key(&MARKUP.replace('/', ""), "1").key("scheduler", MARKUP).members(&[Family::V4.pod(1)]);
    rig.apply(&service);
    rig.put("named", &Service::new(MARKUP, &[]).objects());
    let shows = |page: &String| page.matches("&lt;img src=x onerror=alert(1)&gt;").count();
    until_equal(|| rig.balancer("m1", "web")["verdict"].clone(), "reject");
    let rejected = page(&rig, "/balancers/default/web");
    rig.serve(&service.key("scheduler", "flow-hash"), &["direct"]);
    let pages =
        [rejected, page(&rig, "/"), page(&rig, "/balancers/default/web"), page(&rig, "/?q=%22%3E%3Cimg%20src%3Dx%3E")];
    assert!(pages[..3].iter().all(|page| shows(page) >= 2), "{pages:#?}");
    for page in pages {
        // Chromium writes a < inside an attribute as it is.
        let elements: String = page.split('"').step_by(2).collect();
        assert!(!elements.contains("<img") && elements.matches("<script").count() == 1, "{page}");
        assert!(page.contains("Loadline on m1</title>"), "{page}");
    }
}

#[test]
fn a_balancer_is_drawn_from_its_address_to_its_members_with_live_figures() {
    let rig = Rig::of_three();
    let _pods = ["pod1", "pod2"].map(|pod| rig.backend(pod));
    let child = |name, pods: &[u8]| {
        let mut child = Service::child(name, &pods.iter().map(|pod| Family::V4.pod(*pod)).collect::<Vec<_>>());
        child.nodes = Rig::service(name, Family::V4, 0).nodes;
        child.objects()
    };
    let split = json!([{"service": "stable", "weight": 9}, {"service": "canary", "weight": 1}]).to_string();
    let rules = json!([{"port": 80, "match": "path", "value": "/api", "backends": [{"service": "api", "weight": 1}]}]);
    let keys =
        [("protocol", "http"), ("split", &split), ("rules", &rules.to_string()), ("port-443-certificates", "shop")];
    let shop = Service::new("shop", &keys).key("addresses", "198.18.9.1").ports(&[80, 443]).objects();
    let secret = vec![Authority::default().issue_until("shop.test", 2031).secret("shop", "")];
    rig.put("shop", &[shop, secret, child("stable", &[1, 3]), child("canary", &[2]), child("api", &[1, 2])].concat());
    rig.serve(&Rig::service("dns", Family::V6, 2).members(&[Family::V6.pod(2)]), &["direct"]);
    until(
        "a member that is down",
        || rig.balancer("m1", "shop").to_string(),
        |view| view.contains(r#""state":"down""#),
    );
    let web = ([198, 18, 9, 1], 80).into();
    until("an answer", || connect(web).and_then(|mut stream| ask(&mut stream)).ok(), Option::is_some);
    let _load = Load::keeping_alive(web);

    let is_live = |page: &String| page.contains("%</span>") && page.contains(", now ") && page.contains("/s</small>");
    let page = until("rates and shares", || page(&rig, "/balancers/default/shop"), is_live);
    assert!(chromium(&rig, "--dump-dom", "/balancers/default/shop").contains(">≤"));
    let mut rest = page.as_str();
    for words in [
        "198.18.9.1",
        "80/TCP",
        "/api",
        "198.19.1.2:9000",
        "stable",
        "90%",
        "refused",
        "canary",
        "443/TCP",
        "shop.test, good for",
    ] {
        rest = rest.split_once(words).unwrap_or_else(|| panic!("{words} is missing or out of order in {page}")).1;
    }
}

#[test]
fn five_thousand_balancers_come_a_page_at_a_time_and_can_be_searched() {
    let mut rig = Rig::build(false);
    let pool = json!({"scope": "Public", "addresses": ["127.77.0.0/19"], "announce": "None"});
    rig.put("pool", &[inventory("AddressPool", "many", pool)]);
    let service = |number| Service::new(&format!("web{number:04}"), &[("probe", "none")]).object;
    rig.put("many", &(0..5000).map(service).collect::<Vec<_>>());
    rig.start("m1", &["--forwarding=proxy"]);
    let rows = |page: &str| page.matches("<tr data-scope").count();
    let first = page(&rig, "/");
    assert!(first.contains(r#"id="total">5000<"#) && first.contains("Page 1 of 50") && rows(&first) == 100, "{first}");
    assert!(page(&rig, "/?page=50").contains("default/web4999"));
    assert_eq!(rows(&page(&rig, "/?q=web432")), 10);
}
