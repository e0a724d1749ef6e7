//! Puts the guards of a Gateway's keys and of RoutePolicies on the routes of one listener.

use std::collections::HashMap;

use loadline_model::{Assigned, Filter, GroupPlan, HeaderEdits, Record, ResourceId};

use super::{Accepted, Section};
use crate::gateway::Gateway;
use crate::gateway::route_policy::{Attachment, Closure, Policy, Standing};
use crate::gateway::rules::Rule;
use crate::guards::{keys, refusal};
use crate::world::View;

pub(super) struct Guarding<'a, 'g> {
    view: &'a View<'a>,
    address: &'g Assigned,
    of_keys: Vec<Filter>,
    /// The entries of the Gateway's policies that cover the listener.
    of_gateway: Vec<Attachment<'a>>,
    /// Each policy's guards. Reading them costs the most, and many routes may share them.
    guards: HashMap<&'a ResourceId, Vec<Filter>>,
}

impl<'a, 'g> Guarding<'a, 'g> {
    pub fn new(
        view: &'a View<'a>,
        record: &Record,
        section: &Section<'a>,
        address: &'g Assigned,
        groups: &mut Vec<GroupPlan>,
    ) -> Self {
        let (listener, gateway) = (&section.listener, Gateway::of(view, &record.owner()).map(|gateway| gateway.id));
        // A sectionName is about the Gateway's own listeners, whatever a ListenerSet calls its own.
        let name = Some(listener.spec.name.as_str()).filter(|_| gateway == Some(listener.parent));
        let mut of_gateway = gateway.map(|gateway| Attachment::all_of(view, gateway)).unwrap_or_default();
        of_gateway.retain(|attachment| attachment.covers(name));
        let of_keys = match section.mode.is_http() {
            true => keys::filters(view, record, listener.spec.port, address, groups),
            false => Vec::new(),
        };
        Self { view, address, of_keys, of_gateway, guards: HashMap::new() }
    }

    /// Whether a policy names this listener, although it has no requests to guard.
    pub fn closes_listener(&self) -> bool {
        self.of_gateway.iter().any(|attachment| attachment.standing == Standing::Closes(Closure::NotHttp))
    }

    /// All filters of an HTTP route, given those that every route of the listener has, and the rule's.
    pub fn filters(
        &mut self,
        (accepted, rule): (&Accepted<'a>, &Rule<'a>),
        common: &[Filter],
        of_rule: Vec<Filter>,
        groups: &mut Vec<GroupPlan>,
    ) -> Vec<Filter> {
        let name = accepted.spec.rules.get(rule.number).and_then(|written| written.name.as_deref());
        let of_route = Attachment::all_of(self.view, accepted.id);
        let attachments = self.of_gateway.iter().chain(of_route.iter().filter(|found| found.covers(name)));
        let (mut guards, mut policies) = (self.of_keys.clone(), Vec::<Policy<'a>>::new());
        for &Attachment { policy, standing, .. } in attachments {
            if matches!(standing, Standing::Closes(_)) {
                guards.push(refusal());
                break;
            }
            // A policy that names both the Gateway and the route must not count a request twice.
            if policies.iter().all(|earlier| earlier.id != policy.id) {
                let compile = || match policy.check(self.view) {
                    Ok(checked) => checked.filters(self.view, self.address, groups),
                    Err(_) => vec![refusal()],
                };
                guards.extend_from_slice(self.guards.entry(policy.id).or_insert_with(compile));
                policies.push(policy);
            }
        }
        in_order(common.iter().cloned().chain(header_edits(&policies)).collect(), guards, of_rule)
    }
}

/// Of two policies that edit one header, the first has its way.
fn header_edits(policies: &[Policy<'_>]) -> impl Iterator<Item = Filter> + use<> {
    let (mut request, mut response) = (HeaderEdits::new(), HeaderEdits::new());
    for policy in policies.iter().rev() {
        request.extend(policy.spec.request_headers.clone());
        response.extend(policy.spec.response_headers.clone());
    }
    let request = (!request.is_empty()).then_some(Filter::RequestHeaders(request));
    request.into_iter().chain((!response.is_empty()).then_some(Filter::ResponseHeaders(response)))
}

/// The guards must see the client's own headers, and so come before any edit of those. CORS comes before the guards,
/// since a browser's preflight request has no credentials. Edits of the response come first, and so have the last word.
fn in_order(common: Vec<Filter>, guards: Vec<Filter>, of_rule: Vec<Filter>) -> Vec<Filter> {
    if guards.is_empty() {
        return common.into_iter().chain(of_rule).collect();
    }
    let (first, edits): (Vec<_>, Vec<_>) =
        common.into_iter().partition(|filter| matches!(filter, Filter::NormalPath | Filter::ResponseHeaders(_)));
    let (cors, last): (Vec<_>, Vec<_>) = of_rule.into_iter().partition(|filter| matches!(filter, Filter::Cors(_)));
    [first, cors, guards, edits, last].into_iter().flatten().collect()
}
