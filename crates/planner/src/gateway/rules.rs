//! Compiles a route's rules, as far as that is the same for every listener.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use loadline_model::gateway::{BackendRef, RequestMirror, RouteRule, RouteSpec, RuleFilter, RuleMatch, parse_duration};
use loadline_model::{Filter, Match, ResourceId, ResourceKind, Tries};

use super::backends::Target;
use super::matches::{self, Rank};
use super::{Fault, filters};
use crate::world::View;

/// Gateway API leaves this open. It gives a member that has just failed a moment, and is too short for a user to notice.
const DEFAULT_BACKOFF: Duration = Duration::from_millis(25);

/// A route's valid rules, and what is wrong with it.
#[derive(Default)]
pub(crate) struct Rules<'a> {
    pub valid: Vec<Rule<'a>>,
    /// One fault for each rule that is left out.
    pub dropped: Vec<Fault>,
    /// The references that lead nowhere. Their rules stay.
    pub unresolved: Vec<Fault>,
}

pub(crate) struct Rule<'a> {
    /// The rule's place in its route.
    pub number: usize,
    pub name: Arc<str>,
    /// A rule always has a match, which may have no conditions.
    pub matches: Vec<(Match, Rank)>,
    pub steps: Vec<Step<'a>>,
    pub backends: Vec<Share<'a>>,
    pub tries: Option<Arc<Tries>>,
}

/// A filter. A mirror names a group, and so becomes a [`Filter`] only within a listener.
pub(crate) enum Step<'a> {
    Filter(Filter),
    Mirror(Target<'a>, [u32; 2]),
}

pub(crate) struct Share<'a> {
    pub target: Option<Target<'a>>,
    pub weight: u32,
    pub steps: Vec<Step<'a>>,
}

impl<'a> Rules<'a> {
    pub fn of(view: &View<'a>, id: &ResourceId, spec: &RouteSpec) -> Self {
        let mut compiler = Compiler { view, id, unresolved: Vec::new() };
        let mut rules = Self { valid: Vec::with_capacity(spec.rules.len()), ..Self::default() };
        // An API server gives an HTTPRoute without rules one that matches everything.
        let default = (spec.rules.is_empty() && id.kind == ResourceKind::HttpRoute).then(RouteRule::default);
        for (number, written) in spec.rules.iter().chain(&default).enumerate() {
            match compiler.rule(number, written) {
                Ok(rule) => rules.valid.push(rule),
                Err(fault) => rules.dropped.push(fault),
            }
        }
        Self { unresolved: compiler.unresolved, ..rules }
    }

    /// A route is accepted unless all of its rules are dropped.
    pub fn is_accepted(&self) -> bool {
        self.dropped.is_empty() || !self.valid.is_empty()
    }
}

impl<'a> Rule<'a> {
    /// Every Service port that the rule sends traffic to, mirrors included.
    pub fn targets(&self) -> impl Iterator<Item = &Target<'a>> {
        let steps = self.steps.iter().chain(self.backends.iter().flat_map(|share| &share.steps));
        let mirrors = steps.filter_map(|step| if let Step::Mirror(target, _) = step { Some(target) } else { None });
        self.backends.iter().flat_map(|share| &share.target).chain(mirrors)
    }
}

struct Compiler<'c, 'a> {
    view: &'c View<'a>,
    id: &'c ResourceId,
    unresolved: Vec<Fault>,
}

impl<'a> Compiler<'_, 'a> {
    fn rule(&mut self, number: usize, written: &RouteRule) -> Result<Rule<'a>, Fault> {
        let field = format_args!("spec.rules[{number}]");
        let default = written.matches.is_empty().then(RuleMatch::default);
        let compile = |(at, written)| matches::compile(self.id.kind, written, format_args!("{field}.matches[{at}]"));
        let matches = collect_exactly(written.matches.iter().chain(&default).enumerate().map(compile))?;
        let prefix = sole_prefix(written);
        let steps = self.steps(&written.filters, prefix, field)?;
        let share = |(at, written)| self.share(written, prefix, format_args!("{field}.backendRefs[{at}]"));
        Ok(Rule {
            backends: collect_exactly(written.backend_refs.iter().enumerate().map(share))?,
            tries: tries(written, field)?,
            name: written.name.clone().unwrap_or_else(|| number.to_string()).into(),
            number,
            matches,
            steps,
        })
    }

    fn share(&mut self, written: &BackendRef, prefix: Option<&str>, field: impl Display) -> Result<Share<'a>, Fault> {
        let steps = self.steps(&written.filters, prefix, &field)?;
        Ok(Share { target: self.target(written, field), weight: written.weight.unwrap_or(1), steps })
    }

    fn target(&mut self, reference: &BackendRef, field: impl Display) -> Option<Target<'a>> {
        Target::find(self.view, self.id, reference, field).map_err(|fault| self.unresolved.push(fault)).ok()?
    }

    fn steps(
        &mut self,
        written: &[RuleFilter],
        prefix: Option<&str>,
        field: impl Display,
    ) -> Result<Vec<Step<'a>>, Fault> {
        let has = |kind: &str| written.iter().any(|filter| filter.kind == kind);
        if has("RequestRedirect") && has("URLRewrite") {
            let problem = "has both a RequestRedirect and a URLRewrite; remove one";
            return Err(Fault::at("IncompatibleFilters", format_args!("{field}.filters"), problem));
        }
        let mut steps = Vec::with_capacity(written.len());
        for (number, filter) in written.iter().enumerate() {
            let field = format_args!("{field}.filters[{number}]");
            match (filter.kind.as_str(), &filter.request_mirror) {
                ("RequestMirror", Some(mirror)) => steps.extend(self.mirror(mirror, field)),
                // The filter may be a guard, so its requests must not pass without it.
                ("ExtensionRef", _) => {
                    let problem = "is an ExtensionRef that Loadline doesn't know, so its requests get 500; remove it";
                    self.unresolved.push(Fault::at("InvalidKind", field, problem));
                    steps.push(Step::Filter(Filter::Unreadable));
                }
                _ => steps.push(Step::Filter(filters::compile(filter, prefix, field)?)),
            }
        }
        Ok(steps)
    }

    /// A mirror whose backend is invalid is left out, and the request goes on.
    fn mirror(&mut self, written: &RequestMirror, field: impl Display) -> Option<Step<'a>> {
        let target = self.target(&written.backend_ref, format_args!("{field}.requestMirror.backendRef"))?;
        let fraction = written.fraction.as_ref().map(|part| [part.numerator, part.denominator.unwrap_or(100).max(1)]);
        Some(Step::Mirror(target, fraction.unwrap_or([written.percent.unwrap_or(100), 100])))
    }
}

/// `collect` would make room for at least four items. Most rules have one, and each plan compiles every rule.
fn collect_exactly<T>(items: impl Iterator<Item = Result<T, Fault>>) -> Result<Vec<T>, Fault> {
    let mut all = Vec::with_capacity(items.size_hint().0);
    for item in items {
        all.push(item?);
    }
    Ok(all)
}

fn sole_prefix(rule: &RouteRule) -> Option<&str> {
    let path = match &rule.matches[..] {
        [] => None,
        [only] => only.path.as_ref(),
        _ => return None,
    };
    let is_prefix = path.and_then(|path| path.kind.as_deref()).is_none_or(|kind| kind == "PathPrefix");
    is_prefix.then(|| path.and_then(|path| path.value.as_ref()).map_or("/", |value| value.as_str()))
}

fn tries(rule: &RouteRule, field: impl Display) -> Result<Option<Arc<Tries>>, Fault> {
    let duration = |name: &str, text: &Option<String>| {
        let refusal = || Fault::unsupported(format_args!("{field}.{name}"), "must be a duration such as 10s or 500ms");
        text.as_ref().map(|text| parse_duration(text).ok_or_else(refusal)).transpose()
    };
    let mut tries = Tries::default();
    if let Some(timeouts) = &rule.timeouts {
        tries.request_timeout = duration("timeouts.request", &timeouts.request)?;
        tries.try_timeout = duration("timeouts.backendRequest", &timeouts.backend_request)?;
    }
    if let Some(retry) = &rule.retry {
        (tries.retries, tries.retry_statuses) = (retry.attempts.unwrap_or(1), retry.codes.clone());
        tries.backoff = duration("retry.backoff", &retry.backoff)?.unwrap_or(DEFAULT_BACKOFF);
    }
    Ok((tries != Tries::default()).then(|| Arc::new(tries)))
}
