//! A route's status, for each of its parents that is Loadline's.

use loadline_model::gateway::{ParentRef, RouteSpec};
use loadline_model::{
    Condition, Diagnostic, Filter, Match, Owner, ParentReport, PathMatch, Report, ResourceId, ResourceKind, Tries,
    quoted,
};

use crate::gateway::Fault;
use crate::gateway::attachment::Parent;
use crate::gateway::backend_tls::TlsPolicy;
use crate::gateway::backends::Target;
use crate::gateway::fault::{condition, messages, unless};
use crate::gateway::listeners::Mode;
use crate::gateway::rules::{Rule, Rules, Step};
use crate::options::Site;
use crate::world::{Link, View};

pub(super) fn report(view: &View<'_>, id: &ResourceId, spec: &RouteSpec) -> Option<Report> {
    let parent = |(number, reference): (usize, &ParentRef)| {
        Some((number, Parent::find(view, &reference.target(&id.name.namespace)?)?))
    };
    let parents: Vec<_> = spec.parent_refs.iter().enumerate().filter_map(parent).collect();
    let mut report = match unjudged(view, id, &spec.parent_refs) {
        None if parents.is_empty() => return None,
        report => report.unwrap_or_default(),
    };
    let rules = Rules::of(view, id, spec);
    report.diagnostics.extend(rules.dropped.iter().chain(&rules.unresolved).map(Fault::diagnostic));
    report.diagnostics.extend(rules.valid.iter().filter_map(too_many_retries));
    report.diagnostics.extend(rules.valid.iter().filter_map(|rule| without_backends(id.kind, rule)));
    report.diagnostics.extend(rules.valid.iter().flat_map(normalised_paths));
    for (number, parent) in parents {
        let reference = &spec.parent_refs[number];
        let attached = parent.attach(view, (id, spec), (number, reference));
        let modes = attached.iter().flatten().filter_map(|place| Mode::of(&parent.listeners[*place]).ok());
        // A backend has the most settings behind a listener that may encrypt.
        let mode = modes.max_by_key(|mode| mode.may_encrypt());
        let unusable = mode.map(|mode| check_backends(view, &rules, mode, &mut report.diagnostics)).unwrap_or_default();
        let refusal = attached.as_ref().err();
        report.diagnostics.extend(refusal.into_iter().chain(&unusable).map(Fault::diagnostic));
        report.diagnostics.extend(attached.iter().flat_map(|places| outranked(view, id, parent, places)));
        let mut conditions = conditions(&rules, refusal, &unusable);
        conditions.extend(view.health(&Owner::Attached(id.clone())).cloned());
        report.parents.push(ParentReport::new(reference.clone(), conditions));
    }
    Some(report)
}

fn conditions(rules: &Rules<'_>, refusal: Option<&Fault>, unusable: &[Fault]) -> Vec<Condition> {
    let accepted = unless("Accepted", refusal.into_iter().chain(rules.dropped.iter().filter(|_| !rules.is_accepted())));
    let partially_invalid = rules.dropped.first().filter(|_| accepted.holds).map(|first| {
        // Gateway API prescribes how this message starts.
        condition("PartiallyInvalid", true, first.reason, &format!("Dropped Rule: {}", messages(&rules.dropped)))
    });
    let resolved = unless("ResolvedRefs", rules.unresolved.iter().chain(unusable));
    [accepted, resolved].into_iter().chain(partially_invalid).collect()
}

fn too_many_retries(rule: &Rule<'_>) -> Option<Diagnostic> {
    let (asked, most) = (rule.tries.as_ref()?.retries, Tries::MAX_RETRIES);
    let field = format!("spec.rules[{}].retry.attempts", rule.number);
    let message = format!("{field} is {asked}, but a request gets at most {most} retries");
    (asked > most).then(|| Diagnostic::warning("too_many_retries", &field, message))
}

fn without_backends(kind: ResourceKind, rule: &Rule<'_>) -> Option<Diagnostic> {
    let answers = |step: &Step<'_>| matches!(step, Step::Filter(Filter::Redirect(_) | Filter::Unreadable));
    if rule.backends.iter().any(|share| share.weight > 0) || rule.steps.iter().any(answers) {
        return None;
    }
    let outcome = match kind {
        ResourceKind::HttpRoute => " and no redirect, so its requests get 500",
        _ => ", so its clients are refused",
    };
    let field = format!("spec.rules[{}]", rule.number);
    let message = format!("{field} has no backend with a weight{outcome}; give it one in backendRefs");
    Some(Diagnostic::warning("no_backend", &field, message))
}

/// Warns of each path that matches more than it says, since its normal form loses parameters or gains a slash.
fn normalised_paths<'r>(rule: &'r Rule<'_>) -> impl Iterator<Item = Diagnostic> + 'r {
    let warning = |(number, (conditions, _)): (usize, &(Match, _))| {
        let (PathMatch::SegmentPrefix(path) | PathMatch::Exact(path)) = conditions.path.as_ref()? else { return None };
        let upper = path.to_ascii_uppercase();
        let mark = [";", "%3B", "%5C"].into_iter().find(|mark| upper.contains(mark))?;
        let field = format!("spec.rules[{}].matches[{number}].path.value", rule.number);
        let (written, normal) = (quoted(path), quoted(&loadline_http::normal_path(path)));
        let message = format!(
            "{field} is {written}, but matches as {normal}, since a path's normal form has no {mark}; write that"
        );
        Some(Diagnostic::warning("path_normalised", &field, message))
    };
    rule.matches.iter().enumerate().filter_map(warning)
}

/// Finds the backends whose keys or BackendTLSPolicy can't be met. Lesser faults of their keys become warnings.
fn check_backends(view: &View<'_>, rules: &Rules<'_>, mode: Mode, warnings: &mut Vec<Diagnostic>) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (rule, target) in rules.valid.iter().flat_map(|rule| rule.targets().map(move |target| (rule, target))) {
        let (field, name) = (format!("spec.rules[{}].backendRefs", rule.number), &target.name);
        let policy = TlsPolicy::of(view, target).filter(|_| mode.may_encrypt());
        if let Some(policy) = policy.filter(|policy| policy.judge(view).tls.is_err()) {
            let problem = format!("names the Service {name}, whose {} is not accepted", policy.id);
            faults.push(Fault::at("InvalidBackendTLSPolicy", &field, problem));
        }
        for found in key_diagnostics(view, target, mode) {
            let message = format!("on the Service {name}, {}", found.message);
            match found.is_error() {
                true => faults.push(Fault::new("InvalidBackend", field.clone(), message)),
                false => warnings.push(Diagnostic::new(found.severity, &found.code, &field, message)),
            }
        }
    }
    faults
}

fn key_diagnostics(view: &View<'_>, target: &Target<'_>, mode: Mode) -> Vec<Diagnostic> {
    if target.service.annotations.is_empty() { Vec::new() } else { target.settings(view, mode).1 }
}

/// Gateway API accepts every TCPRoute or UDPRoute of a listener, but only the oldest gets traffic.
fn outranked(view: &View<'_>, id: &ResourceId, parent: Parent<'_>, places: &[usize]) -> Vec<Diagnostic> {
    if !matches!(id.kind, ResourceKind::TcpRoute | ResourceKind::UdpRoute) {
        return Vec::new();
    }
    let routes = parent.routes(view);
    let is_lost = |place: &&usize| {
        routes.iter().find(|route| route.listeners.contains(place)).is_some_and(|first| first.id != id)
    };
    let warning = |place: &usize| {
        let name = &parent.listeners[*place].name;
        let message = format!("an older route gets all traffic of the listener {name} of {}", parent.id);
        Diagnostic::warning("route_outranked", "spec.parentRefs", message)
    };
    places.iter().filter(is_lost).map(warning).collect()
}

/// A report on the parents that the files lack. On a cluster such a parent may be any controller's, so none reports it.
pub(super) fn unjudged(view: &View<'_>, id: &ResourceId, references: &[ParentRef]) -> Option<Report> {
    let options = view.options();
    let parents = references.iter().filter_map(|reference| reference.target(&id.name.namespace));
    let missing = parents
        .filter(|parent| (options.site == Site::Folder || options.assume_ids) && view.resource(parent).is_none());
    let field = if id.kind == ResourceKind::ListenerSet { "spec.parentRef" } else { "spec.parentRefs" };
    let diagnostic = |parent: ResourceId| match options.assume_ids {
        true => Diagnostic::note(
            "parent_assumed",
            field,
            format!("{parent} is in none of the files, and is assumed to fit"),
        ),
        false => {
            let advice = namesake(view, id, &parent).unwrap_or_else(|| "add it, or correct the name".into());
            Diagnostic::warning(
                "parent_not_found",
                field,
                format!("{field} names {parent}, which no file has; {advice}"),
            )
        }
    };
    let mut report = Report::default();
    report.diagnostics = missing.map(diagnostic).collect();
    (!report.diagnostics.is_empty()).then_some(report)
}

/// Says how `child` can name an object that differs from its missing parent only in its kind or its namespace.
fn namesake(view: &View<'_>, child: &ResourceId, missing: &ResourceId) -> Option<String> {
    let others = view.linked(&Link::Parents(missing.name.name.clone())).map(|(id, _)| id);
    let differences = |other: &ResourceId| (other.name.namespace != missing.name.namespace, other.kind != missing.kind);
    // A ListenerSet can't be the parent of another.
    let nearest = others.filter(|other| other.kind != child.kind).min_by_key(|other| differences(other))?;
    let (kind, namespace) = (nearest.kind.name(), &nearest.name.namespace);
    let fields = match differences(nearest) {
        (true, true) => format!("kind: {kind} and namespace: {namespace}"),
        (true, false) => format!("namespace: {namespace}"),
        (false, _) => format!("kind: {kind}"),
    };
    Some(format!("if you mean {nearest}, set {fields}"))
}
