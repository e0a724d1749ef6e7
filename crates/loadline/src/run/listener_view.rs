//! One listener and its members, as the admin port shows them.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;

use loadline_fastpath::{Counts, MemberCounts};
use loadline_members::{Group, Health, Member, Moment};
use loadline_model::{Allow, CertificatePlan, Check, ListenerPlan, MemberTier, NO_DEFAULT};
use loadline_proxy::{FrontEndKind, Router};

use super::data_plane::Bound;
use crate::admin::view::{CertificateView, Figures, ListenerView, MemberFigures, MemberView, ProbeView};
use crate::route_words;

/// The view of one listener without its rules, and each group's range within its list of members.
pub(super) fn listener(
    bound: &Bound,
    plan: &ListenerPlan,
    (path, path_reason): (&str, String),
    kernel: &Counts,
    in_detail: bool,
) -> (ListenerView, Vec<[usize; 2]>) {
    let (key, config) = (bound.listener.key, bound.listener.config());
    let groups = &config.router.groups;
    let slots = || groups.iter().flat_map(Group::slots);
    let of_groups: Vec<Vec<MemberView>> =
        groups.iter().filter(|_| in_detail).map(|group| members(group).collect()).collect();
    let ends: Vec<[usize; 2]> =
        of_groups.iter().scan(0, |end, members| Some([std::mem::replace(end, *end + members.len()), *end])).collect();
    let requests = |front_end: &FrontEndKind| (front_end.name().into(), bound.listener.requests_by(*front_end));
    let view = ListenerView {
        address: key.address.ip(),
        port: key.address.port(),
        protocol: key.protocol,
        guest: None,
        error: bound.error.clone(),
        mode: route_words::mode(plan, config.router.table()),
        range: config.range.as_ref().map(|range| [*range.start(), *range.end()]),
        path: path.into(),
        path_reason,
        overflowed: kernel.overflowed,
        redirect_port: config.http.and_then(|http| http.redirect),
        idle_timeout_seconds: config.idle_timeout.0,
        certificates: config
            .certificates
            .iter()
            .filter(|plan| plan.source != NO_DEFAULT)
            .map(|plan| certificate(plan, in_detail))
            .collect(),
        routes: Vec::new(),
        rules: Vec::new(),
        scheduler: default_group(&config.router).map(|group| group.policy.scheduler),
        affinity: groups.iter().any(|group| group.policy.affinity.is_some()),
        requests_by_front_end: config.http.iter().flat_map(|_| FrontEndKind::ALL).map(requests).collect(),
        allow: match &config.allow {
            Allow::Anyone => None,
            Allow::Only(networks) => Some(networks.iter().map(ToString::to_string).collect()),
        },
        health: None,
        own: figures(bound, kernel),
        fleet: None,
        members_up: slots().filter(|slot| slot.member.health() == Health::Up).count(),
        members_total: slots().count(),
        members: if in_detail { name_guests(with_kernel(groups, of_groups, kernel), plan) } else { Vec::new() },
    };
    (view, ends)
}

/// The sums over the kernel path and the proxy.
pub(super) fn figures(bound: &Bound, kernel: &Counts) -> Figures {
    let counters = &bound.listener.counters;
    Figures {
        open: counters.open.load(Relaxed) + kernel.open,
        accepted: counters.accepted.load(Relaxed) + kernel.accepted,
        refused_by_access: counters.refused_by_access.load(Relaxed),
        refused_for_no_member: counters.refused_for_no_member.load(Relaxed),
        refused_for_unknown_name: bound.listener.refused_for_unknown_name(),
        refused_at_limit: counters.refused_at_limit.load(Relaxed) + kernel.refused_at_limit,
        failed_handshakes: counters.failed_handshakes.load(Relaxed),
        responses: counters.responses.each_ref().map(|count| count.load(Relaxed)),
        latencies: counters.latencies.each_ref().map(|count| count.load(Relaxed)),
        latency_sum_seconds: counters.waited.load(Relaxed) as f64 / 1e6,
        bytes_from_clients: counters.bytes_from_clients.load(Relaxed) + kernel.bytes_from_clients,
        bytes_to_clients: counters.bytes_to_clients.load(Relaxed) + kernel.bytes_to_clients,
    }
}

/// Names each member's Service from the plan, since the data paths don't know which guest added a member.
fn name_guests(mut members: Vec<MemberView>, plan: &ListenerPlan) -> Vec<MemberView> {
    for group in plan.groups.iter().filter(|group| group.members.iter().any(|member| member.service.is_some())) {
        for member in &mut members {
            let found = group.members.binary_search_by_key(&member.address, |planned| planned.address).ok();
            if let Some(service) = found.and_then(|index| group.members[index].service.as_ref()) {
                member.service = service.to_string();
            }
        }
    }
    members
}

/// The first group of the last route that has one. That route takes what no other does.
fn default_group(router: &Router) -> Option<&Group> {
    let mut routes = router.table().hosts.iter().flat_map(|host| &host.routes).rev();
    router.groups.get(routes.find_map(|route| route.backends.iter().find_map(|backend| backend.group))?)
}

fn certificate(plan: &CertificatePlan, in_detail: bool) -> CertificateView {
    let certificate = plan.certificate.as_deref();
    CertificateView {
        source: plan.source.clone(),
        names: certificate.map(|certificate| certificate.names.clone()).unwrap_or_default(),
        not_after: certificate.map(|certificate| certificate.not_after),
        alert_at: certificate.map(crate::acme::alert_time),
        issuer: certificate.filter(|_| in_detail).and_then(|certificate| loadline_tls::issuer(&certificate.chain)),
    }
}

fn with_kernel(groups: &[Group], of_groups: Vec<Vec<MemberView>>, kernel: &Counts) -> Vec<MemberView> {
    let mut views: Vec<MemberView> = of_groups.into_iter().flatten().collect();
    let mut counted = kernel.members.clone();
    for view in &mut views {
        let counts = counted.remove(&view.address).unwrap_or_default();
        view.way = counts.way.map(|way| way.to_string());
        view.own += MemberFigures { open: counts.open, opened: counts.opened, failures: 0 };
    }
    let draining = |(address, counts): (SocketAddr, MemberCounts)| MemberView {
        service: groups.first().map(|group| group.service.to_string()).unwrap_or_default(),
        address,
        node: None,
        state: "draining".into(),
        way: None,
        weight: 0,
        own: MemberFigures { open: counts.open, opened: counts.opened, failures: 0 },
        fleet: None,
        lacks_probe: false,
        trouble: None,
        disagreements: Vec::new(),
        last_probe: None,
    };
    views.extend(counted.into_iter().filter(|(_, counts)| counts.open > 0).map(draining));
    views
}

fn members(group: &Group) -> impl Iterator<Item = MemberView> {
    let serving = group.slots().iter().map(|slot| {
        let state = match (slot.member.health(), slot.standing) {
            (Health::Up, MemberTier::Terminating) => "terminating".into(),
            (health, _) => health.to_string(),
        };
        MemberView { node: slot.node.clone(), weight: slot.weight, ..member(group, &slot.member, state) }
    });
    serving.chain(group.draining().map(|draining| member(group, draining, "draining".into())))
}

fn member(group: &Group, member: &Member, state: String) -> MemberView {
    MemberView {
        service: group.service.to_string(),
        address: member.address,
        node: None,
        state,
        way: None,
        weight: 0,
        own: MemberFigures { open: member.open(), opened: member.opened(), failures: member.failures() },
        fleet: None,
        lacks_probe: group.policy.probe.as_ref().is_none_or(|probe| probe.check == Check::Trial),
        trouble: member.trouble(Moment::now()),
        disagreements: Vec::new(),
        last_probe: member.last_probe().map(|probe| ProbeView {
            passed: probe.passed,
            seconds_ago: Moment::now().since(probe.at).as_secs(),
            detail: probe.detail,
        }),
    }
}
