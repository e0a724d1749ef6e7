//! The series of routes and their backends.

use std::collections::BTreeMap;

use loadline_model::Owner;

use super::{Families, Labels, balancer_labels, classes, health, histogram};
use crate::admin::asker::Judged;
use crate::admin::fleet::Answers;
use crate::admin::view::{BackendSeries, BalancerView};

fn route_labels(labels: &Labels, owner: &Owner) -> Labels {
    labels.with("route_kind", owner.kind()).with("route_namespace", owner.shown_namespace()).with("route", owner.name())
}

/// Only the `most` backends that were used first have series, so a new one never displaces an old one.
pub(super) fn traffic(all: &mut Families, balancers: &[BalancerView], most: usize) {
    let mut backends: Vec<(&BalancerView, &BackendSeries)> =
        balancers.iter().flat_map(|balancer| balancer.series.iter().map(move |series| (balancer, series))).collect();
    backends.sort_by_key(|(_, series)| series.order_of_use);
    let omitted = backends.len().saturating_sub(most);
    all.add(
        "route_series_omitted",
        "Backends of rules that have no series, for their limit",
        &Labels::default(),
        omitted,
    );
    for (balancer, BackendSeries { key, figures, .. }) in backends.into_iter().take(most) {
        let backend = key.backend.as_ref().map(ToString::to_string).unwrap_or_default();
        let labels =
            &route_labels(&balancer_labels(balancer), &key.owner).with("rule", &key.rule).with("backend", backend);
        classes(all, "route_responses_total", "HTTP responses of a rule's backend, by class", labels, figures);
        histogram(all, "route_response_duration_seconds", labels, figures);
        for (direction, count) in [("from_client", figures.bytes_from_clients), ("to_client", figures.bytes_to_clients)]
        {
            all.add("route_body_bytes_total", "Bytes of finished bodies", &labels.with("direction", direction), count);
        }
    }
}

/// Only routes that are not serving have this series.
pub(super) fn troubles(all: &mut Families, routes: Vec<Judged>, most: usize) {
    let verdicts: BTreeMap<_, _> =
        Answers::default().agree(routes.into_iter().filter(|route| route.holders.is_empty()));
    for (owner, verdict) in verdicts.iter().filter(|(_, verdict)| !verdict.is_serving()).take(most) {
        let labels = route_labels(&Labels::default(), owner);
        health(all, "route_health", "1 for a route or an Ingress that is not serving", &labels, verdict);
    }
}
