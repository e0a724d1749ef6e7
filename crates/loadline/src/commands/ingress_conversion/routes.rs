//! The routes and policies that take the place of one Ingress.

use loadline_dialects::nginx::Settings;
use loadline_model::gateway::GROUP;
use loadline_model::{Diagnostic, GuardSettings, Input, Spec};
use loadline_objects::Kind;
use loadline_objects::manifest::{Manifest, to_yaml};
use serde_json::{Value, json};

use super::filters::{self, full_path, redirect_filter};
use super::hosts::{Entry, Host};
use super::paths::PathMatch;
use super::{Class, Converted, Gateway, Hosts, Names, Source, backends, difference, policy, refusal};

/// The most rules of one route, and the most targets of one policy.
const MAX_ITEMS: usize = 16;

/// Rules that can share a route, since they have the same listeners and guards.
struct Draft {
    kind: Kind,
    parents: Vec<Value>,
    /// A route that only redirects to HTTPS has none.
    guards: Option<GuardSettings>,
    rules: Vec<Value>,
}

struct Builder<'b, 'a> {
    class: &'b Class<'a>,
    gateway: &'b Gateway,
    source: &'b Source<'a>,
    settings: Settings<'b>,
    names: &'b mut Names,
    objects: Vec<Value>,
    /// The routes that need each set of guards.
    targets: Vec<(GuardSettings, Vec<Value>)>,
    warnings: Vec<Diagnostic>,
}

/// Returns the new objects, and what differs in them.
pub fn convert<'a>(
    class: &Class<'a>,
    gateway: &Gateway,
    hosts: &Hosts<'_>,
    source: &Source<'a>,
    names: &mut Names,
) -> Converted<(Vec<Value>, Vec<Diagnostic>)> {
    let (settings, warnings) = (class.settings(source), source.audit()?);
    let mut builder = Builder { class, gateway, source, settings, names, objects: vec![], targets: vec![], warnings };
    for (name, host) in source.hosts.iter().filter_map(|name| hosts.0.get_key_value(name)) {
        match host.is_passthrough {
            true => builder.add_passthrough(name, host)?,
            false if source.keys.is_canary => check_canary(source, host)?,
            false => builder.add_host(name, host)?,
        }
    }
    builder.add_policies()?;
    builder.objects.iter().try_for_each(check_form)?;
    builder.warnings.sort_by(|left, right| (&left.key, &left.message).cmp(&(&right.key, &right.message)));
    builder.warnings.dedup();
    Ok((builder.objects, builder.warnings))
}

fn is_grpc(settings: Settings<'_>) -> bool {
    matches!(settings.text("backend-protocol"), Some("GRPC" | "GRPCS"))
}

fn canary_of<'h>(host: &'h Host<'h>, main: &Entry<'_>) -> Option<&'h Entry<'h>> {
    host.canaries.iter().find(|canary| canary.text == main.text && canary.path.matched == main.path.matched)
}

/// A canary has no route of its own, so each of its paths must have a place in another's.
fn check_canary(source: &Source<'_>, host: &Host<'_>) -> Converted<()> {
    for entry in host.canaries.iter().filter(|entry| entry.source.id() == source.id()) {
        let is_main = |main: &Entry<'_>| {
            main.source.namespace() == source.namespace()
                && canary_of(host, main).is_some_and(|canary| std::ptr::eq(canary, entry))
        };
        if !host.entries.iter().find(|main| main.path.matched == entry.path.matched).is_some_and(is_main) {
            let problem = "must be the only canary of the same path in an Ingress of its namespace, among these files";
            return Err(refusal(&entry.field, problem));
        }
    }
    Ok(())
}

/// Holds an object against its definition, which is stricter than Ingress's in many small ways.
fn check_form(object: &Value) -> Converted<()> {
    let Manifest { objects, mut faults, .. } = Manifest::parse("", &to_yaml(object));
    for content in objects.into_iter().map(|object| object.content) {
        match content.as_deref() {
            Err(errors) => faults.extend_from_slice(errors),
            Ok([Input::Resource(_, Some(resource))]) => {
                if let Spec::RoutePolicy(spec) = &resource.spec {
                    faults.extend_from_slice(&spec.faults);
                }
            }
            Ok(_) => {}
        }
    }
    let kind = object["kind"].as_str().unwrap_or_default();
    faults.first().map_or(Ok(()), |fault| Err(refusal("spec", format!("gives an invalid {kind}: {}", fault.message))))
}

impl Builder<'_, '_> {
    fn add_passthrough(&mut self, name: &str, host: &Host<'_>) -> Converted<()> {
        let is_alone = host.entries.len() == 1 && host.canaries.is_empty() && !host.is_guarded() && !name.is_empty();
        let root = host.root().filter(|root| is_alone && root.source.id() == self.source.id()).ok_or_else(|| {
            let problem = "is on for this host, and a TLSRoute needs a named host with only the path / and no guard";
            refusal(&self.settings.key("ssl-passthrough"), problem)
        })?;
        let rules = vec![json!({"backendRefs": [backends::reference(self.class, root)?]})];
        let parents = self.gateway.tls(name).into_iter().cloned().collect();
        self.add_route(name, Draft { kind: Kind::TlsRoute, parents, guards: None, rules });
        self.add_route(name, self.to_https(json!({})));
        Ok(())
    }

    fn add_host(&mut self, name: &str, host: &Host<'_>) -> Converted<()> {
        if host.entries.iter().any(|entry| is_grpc(self.class.settings(entry.source)) != is_grpc(self.settings)) {
            let problem = "is gRPC for only some paths of a host, but a host has either GRPCRoutes or HTTPRoutes";
            return Err(refusal(&self.settings.key("backend-protocol"), problem));
        }
        if self.gateway.tls(name).is_none() {
            let host = if name.is_empty() { "the default host" } else { name };
            let problem = format!(
                "has no Secret for {host}, so HTTPS to it no longer works: a Gateway has no self-signed certificate"
            );
            self.warnings.push(difference("spec.tls", problem));
        }
        let mut routes: Vec<Draft> = Vec::new();
        for entry in host.entries.iter().filter(|entry| entry.source.id() == self.source.id()) {
            if !host.admits(entry, &mut self.warnings)? {
                continue;
            }
            for draft in self.drafts(name, host, entry)? {
                let has_room = |route: &&mut Draft| {
                    (route.kind, &route.parents, &route.guards) == (draft.kind, &draft.parents, &draft.guards)
                        && route.rules.len() + draft.rules.len() <= MAX_ITEMS
                };
                match routes.iter_mut().find(has_room) {
                    Some(route) => route.rules.extend(draft.rules),
                    None => routes.push(draft),
                }
            }
        }
        routes.into_iter().for_each(|route| self.add_route(name, route));
        Ok(())
    }

    /// The rules for one path, and its redirect to HTTPS.
    fn drafts(&mut self, name: &str, host: &Host<'_>, entry: &Entry<'_>) -> Converted<Vec<Draft>> {
        let (redirect, secure) = (filters::redirect(self.settings, entry)?, self.gateway.tls(name));
        let needs_https = redirect.is_none() && self.settings.require_https(entry.text, host.has_tls).is_some();
        if secure.is_none() && (needs_https || host.has_tls) {
            let problem = "names no Secret for a host that needs HTTPS, and a Gateway makes no certificate; name one";
            return Err(refusal("spec.tls", problem));
        }
        let kind = if is_grpc(self.settings) { Kind::GrpcRoute } else { Kind::HttpRoute };
        let at_field = |problem| refusal(&entry.field, problem);
        let http_match = entry.path.http_match().map_err(at_field)?;
        let matched =
            if kind == Kind::GrpcRoute { entry.path.grpc_match().map_err(at_field)? } else { http_match.clone() };
        let mut rules = match redirect {
            Some(filter) => vec![json!({"matches": [matched], "filters": [filter]})],
            None => self.forwarding_rules(kind, host, entry, &matched)?,
        };
        rules.extend(self.app_root(host, entry).filter(|_| kind == Kind::HttpRoute));
        let parents = secure.into_iter().chain(self.gateway.http().filter(|_| !needs_https)).cloned().collect();
        let draft = Draft { kind, parents, guards: Some(entry.guards.clone()), rules };
        Ok(std::iter::once(draft).chain(needs_https.then(|| self.to_https(http_match))).collect())
    }

    fn forwarding_rules(
        &mut self,
        kind: Kind,
        host: &Host<'_>,
        entry: &Entry<'_>,
        matched: &Value,
    ) -> Converted<Vec<Value>> {
        let (mut rule, canary) = (json!({}), canary_of(host, entry));
        let mut list = Vec::from_iter(filters::rewrite(self.settings, entry)?);
        list.extend(filters::hsts(self.settings).filter(|_| host.certificate.is_some()));
        if kind == Kind::HttpRoute {
            list.extend(filters::cors(self.settings, &mut self.warnings));
            let is_stated = |name: &str| self.source.keys.has(name) || self.class.config.has(name);
            filters::add_tries(&mut rule, self.settings, is_stated, &mut self.warnings);
        } else {
            self.warnings.extend(filters::lacking_for_grpc(self.source, self.settings));
        }
        if !list.is_empty() {
            rule["filters"] = list.into();
        }
        let validation = backends::validation(self.class, self.source, &mut self.warnings)?;
        for entry in std::iter::once(entry).chain(canary) {
            self.objects.extend(backends::tls_policy(entry, validation.as_ref(), self.names)?);
        }
        let share = |(headers, references): (Vec<Value>, Value)| {
            let mut rule = rule.clone();
            (rule["matches"], rule["backendRefs"]) = (json!([matched]), references);
            if !headers.is_empty() {
                rule["matches"][0]["headers"] = headers.into();
            }
            rule
        };
        Ok(backends::shares(self.class, entry, canary)?.into_iter().map(share).collect())
    }

    /// The rule goes with the first path of the host that has the key.
    fn app_root(&self, host: &Host<'_>, entry: &Entry<'_>) -> Option<Value> {
        let has_key = |entry: &&Entry<'_>| self.class.settings(entry.source).text("app-root").is_some();
        let is_first = host.entries.iter().find(has_key).is_some_and(|first| std::ptr::eq(first, entry));
        let has_exact_root = host.entries.iter().any(|entry| entry.path.matched == PathMatch::Exact("/".into()));
        let path = full_path(self.settings.text("app-root").filter(|_| is_first && !has_exact_root)?);
        let filter = redirect_filter(json!({"path": path, "statusCode": 302}));
        Some(json!({"matches": [{"path": {"type": "Exact", "value": "/"}}], "filters": [filter]}))
    }

    fn to_https(&self, matched: Value) -> Draft {
        let filter = redirect_filter(json!({"scheme": "https", "statusCode": self.settings.redirect_status()}));
        let rules = vec![json!({"matches": [matched], "filters": [filter]})];
        Draft {
            kind: Kind::HttpRoute,
            parents: self.gateway.http().into_iter().cloned().collect(),
            guards: None,
            rules,
        }
    }

    fn add_route(&mut self, host: &str, Draft { kind, parents, guards, rules }: Draft) {
        let mut spec = json!({"parentRefs": parents, "rules": rules});
        if !host.is_empty() {
            spec["hostnames"] = json!([host]);
        }
        let suffix = if guards.is_none() && kind == Kind::HttpRoute { "-to-https" } else { "" };
        let route =
            self.names.object(kind, self.source.namespace(), &format!("{}{suffix}", self.source.id().name), spec);
        let target = json!({"group": GROUP, "kind": kind.name(), "name": route["metadata"]["name"]});
        self.objects.push(route);
        let Some(guards) = guards else { return };
        match self.targets.iter_mut().find(|(other, targets)| *other == guards && targets.len() < MAX_ITEMS) {
            Some((_, targets)) => targets.push(target),
            None => self.targets.push((guards, vec![target])),
        }
    }

    /// The policies go first, so that `kubectl apply` never leaves a route open for a moment.
    fn add_policies(&mut self) -> Converted<()> {
        for (index, (guards, targets)) in std::mem::take(&mut self.targets).into_iter().enumerate() {
            let mut spec = policy::spec(self.class, self.source, guards)?;
            spec["targetRefs"] = targets.into();
            let (namespace, name) = (self.source.namespace(), &self.source.id().name);
            self.objects.insert(index, self.names.object(Kind::RoutePolicy, namespace, name, spec));
        }
        Ok(())
    }
}
