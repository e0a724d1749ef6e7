//! Each of the chart's alerts, under promtool.

use loadline_lab::alerts::{RULES, assert_firing};

/// An alert, a series, values that fire it, and values that don't. A further series may have the same values in both.
type Case<'a> = (&'a str, &'a str, &'a str, &'a str, Option<(&'a str, &'a str)>);

const CASES: &[Case<'_>] = &[
    ("MachineDown", r#"up{job="loadline"}"#, "0", "1", None),
    ("HasNoLeader", "loadline_leader", "0", "1", None),
    ("CutOffFromApiServer", "loadline_config_age_seconds", "400", "2", None),
    ("BalancerNotReady", "loadline_balancer_ready", "0", "1", None),
    ("BalancerRejected", "loadline_balancer_rejected", "1", "0", None),
    ("BalancerFailing", r#"loadline_balancer_health{state="failing",cause="closed"}"#, "1", "", None),
    ("BalancerDegraded", r#"loadline_balancer_health{name="a",state="degraded",cause="members_down"}"#, "1", "", None),
    ("RouteFailing", r#"loadline_route_health{state="failing",cause="invalid_backend"}"#, "1", "", None),
    ("ListenerHasNoMember", r#"loadline_listener_health{state="failing",cause="no_endpoints"}"#, "1", "", None),
    ("PoolNearlyFull", "loadline_pool_addresses_free", "1", "50", Some(("loadline_pool_addresses_used", "50"))),
    (
        "ManyServerErrors",
        r#"loadline_http_responses_total{class="5xx"}"#,
        "0+10",
        "0+1",
        Some((r#"loadline_http_responses_total{class="2xx"}"#, "0+100")),
    ),
    ("CertificateExpires", "loadline_certificate_overdue_timestamp_seconds", "0", "99999", None),
    ("CertificateOrdersFail", "loadline_acme_names_failing", "2", "0", None),
    ("KernelTableNearlyFull", "loadline_kernel_flows", "90", "10", Some(("loadline_kernel_flows_limit", "100"))),
    ("HasNoKernelPath", "loadline_kernel_path_failed", "1", "0", None),
    ("DirectWayBroken", "loadline_direct_way_faults", "1", "0", None),
    ("FirewallRejectsClients", "loadline_firewall_rejecting", "1", "0", None),
    ("BgpSessionDown", "loadline_bgp_session_up", "0", "1", None),
];

fn input(series: &str, values: &str) -> Option<(String, String)> {
    let step = if values.contains('+') { "" } else { "+0" };
    (!values.is_empty()).then(|| (series.into(), format!("{values}{step}x120")))
}

#[test]
fn each_alert_fires_for_its_fault_and_not_without_it() {
    assert_eq!(std::fs::read_to_string(RULES).unwrap().matches("- alert: ").count(), CASES.len());
    for is_broken in [true, false] {
        let series = CASES.iter().flat_map(|(_, series, bad, good, other)| {
            [
                input(series, if is_broken { bad } else { good }),
                other.and_then(|(series, values)| input(series, values)),
            ]
        });
        let serving = input(r#"loadline_balancer_health{name="b",state="serving",cause=""}"#, "1");
        let expected = CASES.iter().map(|(alert, ..)| (format!(r#"alertname="Loadline{alert}""#), is_broken.into()));
        assert_firing(&Vec::from_iter(series.flatten().chain(serving)), &Vec::from_iter(expected));
    }
}

#[test]
fn where_machines_differ_only_the_worst_verdict_alerts() {
    let series = [("m1", "failing"), ("m2", "degraded")].map(|(machine, state)| {
        input(&format!(r#"loadline_balancer_health{{instance="{machine}",name="a",state="{state}"}}"#), "1").unwrap()
    });
    assert_firing(
        &series,
        &[("Failing", 1), ("Degraded", 0)]
            .map(|(state, count)| (format!(r#"alertname="LoadlineBalancer{state}""#), count)),
    );
}
