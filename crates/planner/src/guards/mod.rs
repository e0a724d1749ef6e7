//! Turns the guards that a user asks for into filters. Keys, Ingresses and RoutePolicies all come here, so each guard
//! has one meaning.

mod basic;
mod external;
pub(crate) mod keys;
mod limits;
mod names;
mod server;
mod url;

use std::sync::Arc;

use external::External;
use ipnet::IpNet;
use loadline_model::{
    AccessRule, Allow, Assigned, BasicAuth, Filter, GroupPlan, GuardSettings, Owner, Respond, TrustedProxies,
    parse_network, quoted,
};
pub(crate) use server::host_members;

pub(crate) use names::ServedIngress;

use crate::world::View;

/// Whose guards these are.
pub(crate) struct Scope<'s> {
    /// Its routes share their rate limits.
    pub owner: &'s Owner,
    pub namespace: &'s str,
    /// A Secret may be named as `NAMESPACE/NAME` in another namespace.
    pub may_cross_namespaces: bool,
    /// Further variables for templates, such as `ingress_name`.
    pub constants: &'s [(&'s str, &'s str)],
    /// Whether the listener itself serves a host, so that a question for it needs no connection.
    pub serves_host: &'s dyn Fn(&str) -> bool,
}

impl<'s> Scope<'s> {
    /// The scope of keys and of RoutePolicies. No host counts as served, or another team's route could claim the name
    /// of the authentication server.
    pub fn native(owner: &'s Owner, namespace: &'s str) -> Self {
        Self { owner, namespace, may_cross_namespaces: false, constants: &[], serves_host: &|_| false }
    }
}

/// Which part of a [`GuardSettings`] is at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    TrustedProxies,
    Allow,
    Deny,
    BasicSecret,
    AuthUrl,
    AuthMethod,
    AuthRequestHeaders,
    SigninUrl,
    AuthResponseHeaders,
    RateLimit,
}

impl Part {
    fn fault(self, problem: impl Into<String>) -> GuardFault {
        GuardFault { part: self, problem: problem.into() }
    }
}

/// `problem` follows the name of the key or field, as in "names the Secret a/b, which doesn't exist".
#[derive(Clone, Debug)]
pub(crate) struct GuardFault {
    pub part: Part,
    pub problem: String,
}

/// Guards whose references have all been found.
#[derive(Default)]
pub(crate) struct Guards {
    /// Lesser faults, such as a user whose hash can't be read.
    pub warnings: Vec<GuardFault>,
    /// The filters that come before the access rule.
    first: Vec<Filter>,
    clients: Option<Allow>,
    basic: Option<Arc<BasicAuth>>,
    external: Option<External>,
    any_suffices: bool,
}

impl Guards {
    /// After an error, the guarded routes must answer 503.
    pub fn check(view: &View<'_>, settings: &GuardSettings, scope: &Scope<'_>) -> Result<Self, GuardFault> {
        let mut guards = Self { any_suffices: settings.satisfy_any, ..Self::default() };
        let proxies = networks(&settings.trusted_proxies, Part::TrustedProxies)?.map(Allow::only);
        guards.first.extend(proxies.map(|proxies| Filter::TrustedProxies(Arc::new(TrustedProxies::new(proxies)))));
        guards.first.extend(settings.body_limit.map(Filter::BodyLimit));
        if let Some(limit) = &settings.rate_limit {
            guards.first.push(Filter::RateLimit(Arc::new(limits::rate_limit(limit, scope.owner)?)));
        }
        guards.add_ranges(settings)?;
        if let Some(basic) = &settings.basic_auth {
            guards.basic = Some(Arc::new(basic::check(view, basic, scope, &mut guards.warnings)?));
        }
        if let Some(external) = &settings.external_auth {
            guards.external = Some(External::check(view, external, scope, &mut guards.warnings)?);
        }
        Ok(guards)
    }

    fn add_ranges(&mut self, settings: &GuardSettings) -> Result<(), GuardFault> {
        self.clients = networks(&settings.allow, Part::Allow)?.map(Allow::only);
        let Some(not_denied) = networks(&settings.deny, Part::Deny)?.map(Allow::all_but) else { return Ok(()) };
        if self.any_suffices {
            // Within the rule, an address that is merely not denied would suffice.
            let mut rule = AccessRule::default();
            rule.clients = Some(not_denied);
            self.first.push(Filter::Access(Arc::new(rule)));
        } else {
            self.clients = Some(self.clients.take().unwrap_or(Allow::Anyone).and(not_denied));
        }
        Ok(())
    }

    /// Refuses an authentication server among the listener's own routes, for guards that cover all of those.
    pub fn for_every_route(self) -> Result<Self, GuardFault> {
        let problem = "has the request's own host, where the question would meet this same guard; name the server's \
                       Service as SERVICE.NAMESPACE.svc";
        match self.external.as_ref().is_some_and(External::asks_own_routes) {
            true => Err(Part::AuthUrl.fault(problem)),
            false => Ok(self),
        }
    }

    /// The filters in their order: trusted proxies, body limit, rate limit and access. An authentication server's group
    /// is found in `groups` by its name, or added at the end.
    pub fn filters(&self, view: &View<'_>, address: &Assigned, groups: &mut Vec<GroupPlan>) -> Vec<Filter> {
        let mut rule = AccessRule::default();
        (rule.clients, rule.basic) = (self.clients.clone(), self.basic.clone());
        rule.external = self.external.as_ref().map(|external| external.auth(view, address, groups));
        let has_checks = rule != AccessRule::default();
        rule.any_suffices = self.any_suffices;
        self.first.iter().cloned().chain(has_checks.then(|| Filter::Access(Arc::new(rule)))).collect()
    }
}

/// Stands in for guards that can't be served. Only the owner's status has the cause, since clients are not trusted.
pub(crate) fn refusal() -> Filter {
    let mut respond = Respond::default();
    (respond.status, respond.reason) = (503, "A guard of this route can't be applied.".into());
    Filter::Respond(Arc::new(respond))
}

/// `None` for an empty list.
fn networks(written: &[String], part: Part) -> Result<Option<Vec<IpNet>>, GuardFault> {
    let parse = |text: &String| {
        let problem = || format!("holds {}, which is no address or CIDR such as 192.0.2.0/24", quoted(text));
        parse_network(text).ok_or_else(|| part.fault(problem()))
    };
    (!written.is_empty()).then(|| written.iter().map(parse).collect()).transpose()
}
