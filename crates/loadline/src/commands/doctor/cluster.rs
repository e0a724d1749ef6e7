//! Checks of a cluster's objects.

use loadline_cluster::survey::{GatewaySurvey, Survey};
use loadline_model::gateway::{CONTROLLER, DEFAULT_CLASS};
use loadline_objects::Kind;

use super::Outcome::{Fail, Ok, Unknown, Warn};
use super::{Finding, Pools, some_of};

/// The first Kubernetes version in which `ipMode` is on by default and stable enough to rely on.
const OLDEST_KUBERNETES: (u32, u32) = (1, 31);

pub fn findings(survey: &Survey, pools: &Pools) -> [Finding; 4] {
    let (major, minor) = survey.version;
    let version = match survey.version >= OLDEST_KUBERNETES {
        true => Ok.of("kubernetes", format!("{major}.{minor}")),
        false => Fail.of("kubernetes", format!("{major}.{minor} is too old; upgrade to 1.{}", OLDEST_KUBERNETES.1)),
    };
    [version, overlaps(survey, pools), rivals(survey), exclusion(survey)]
}

pub fn proxy(mode: Option<&str>) -> Finding {
    match mode {
        Some(mode @ ("nftables" | "iptables" | "ipvs")) => Ok.of("kube-proxy", mode),
        Some("") => Ok.of("kube-proxy", "iptables"),
        Some(mode) => Warn.of("kube-proxy", format!("Loadline is untested beside the mode {mode}; prefer nftables")),
        None => Unknown
            .of("kube-proxy", "its mode can't be told from here; whatever stands in for it must honour ipMode: Proxy"),
    }
}

/// A cluster without Gateway API has no such finding.
pub fn gateway_api(GatewaySurvey { served, classes, .. }: &GatewaySurvey) -> Option<Finding> {
    let missing = Kind::ALL.iter().filter(|kind| kind.is_of_gateway_api() && !served.contains_key(kind));
    let missing: Vec<_> = missing.map(|kind| kind.name()).collect();
    let finding = match classes.get(DEFAULT_CLASS).filter(|controller| *controller != CONTROLLER) {
        Some(other) => Warn.of(
            "gateway api",
            format!("the GatewayClass {DEFAULT_CLASS} belongs to {other}; delete it, or make one for {CONTROLLER}"),
        ),
        None if missing.is_empty() => Ok.of("gateway api", "every standard kind is installed"),
        None => Warn.of("gateway api", format!("it lacks {}; install its newer standard channel", missing.join(", "))),
    };
    (!served.is_empty()).then_some(finding)
}

fn overlaps(survey: &Survey, pools: &Pools) -> Finding {
    let mut found = Vec::new();
    for (name, node) in &survey.nodes {
        for (ip, what) in node
            .addresses
            .iter()
            .map(|ip| (ip, "the address"))
            .chain(node.pod_gateways.iter().take(1).map(|ip| (ip, "the pod network")))
        {
            let holding = pools.iter().filter(|(_, pool)| pool.contains(*ip));
            found.extend(holding.map(|(pool, _)| format!("{pool} holds {what} {ip} of {name}")));
        }
    }
    match (pools.is_empty(), found.is_empty()) {
        (true, _) => Unknown.of("pools", "there is none to check; name one with --addresses or --dir"),
        (false, true) => Ok.of("pools", format!("no node has an address of these: {}", some_of(pools.keys()))),
        (false, false) => Fail.of("pools", format!("{}; choose addresses that nothing else uses", some_of(found))),
    }
}

fn rivals(survey: &Survey) -> Finding {
    let running = (!survey.rivals.is_empty()).then(|| format!("{} runs", some_of(&survey.rivals)));
    let serving = (!survey.served_by_others.is_empty())
        .then(|| format!("another controller serves {}", some_of(&survey.served_by_others)));
    match running.into_iter().chain(serving).collect::<Vec<_>>().join(", and ") {
        found if found.is_empty() => Ok.of("other balancers", "none found"),
        found => Warn.of(
            "other balancers",
            format!("{found}; keep the pools apart, and set classless to none until it has gone"),
        ),
    }
}

fn exclusion(survey: &Survey) -> Finding {
    const LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
    let excluded: Vec<_> = survey.nodes.iter().filter(|(_, node)| node.excluded).map(|(name, _)| name).collect();
    match survey.nodes.len() - excluded.len() {
        0 if excluded.is_empty() => Warn.of("nodes", "there is none"),
        0 => Fail.of("nodes", format!("every node has the label {LABEL}; remove it, or set ignoreExcludeLabel")),
        1 => Warn.of("nodes", "only one can hold addresses, so none can fail over"),
        usable if excluded.is_empty() => Ok.of("nodes", format!("all {usable} can hold addresses")),
        usable => Ok.of("nodes", format!("{usable} can hold addresses; a label excludes {}", some_of(excluded))),
    }
}
