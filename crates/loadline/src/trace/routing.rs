//! Takes a request through one listener: its handshake, its virtual host and its route. The steps are the proxy's.

use std::net::SocketAddr;
use std::sync::Arc;

use loadline_http::{ClientInfo, Fields, MatchInput, RequestHead, RouteIndex, Version};
use loadline_model::{Allow, Route, Semantics, Split, TlsMode, VirtualHost};

use super::filtering::Exchange;
use super::listeners::Listener;
use super::query::TracedRequest;
use super::view::{BalancerTrace, ListenerTrace, Outcome, RouteTrace};
use super::{Subject, backends, misses, nginx, object};
use crate::output::some_of;
use crate::route_words::{self, expects_tls};

/// This stands for the client's address in the forwarded headers.
const CLIENT: &str = "<client>";

/// One request's way through a listener, as far as it has come.
struct Walk<'a, S> {
    subject: &'a S,
    listener: &'a Listener<'a>,
    request: &'a TracedRequest,
    index: &'a RouteIndex,
    trace: BalancerTrace,
}

pub(super) fn follow(subject: &impl Subject, listener: &Listener<'_>, request: &TracedRequest) -> BalancerTrace {
    let index = RouteIndex::new(Arc::clone(listener.table));
    let mut walk = Walk { subject, listener, request, index: &index, trace: start(subject, listener, request) };
    let outcome = match walk.handshake() {
        Ok(true) => walk.serve_request(),
        Ok(false) => walk.serve_connection(),
        Err(reason) => Outcome::refuse(reason),
    };
    BalancerTrace { outcome, ..walk.trace }
}

fn start(subject: &impl Subject, listener: &Listener<'_>, request: &TracedRequest) -> BalancerTrace {
    let Listener { balancer, plan, table, .. } = listener;
    let access = match &plan.allow {
        Allow::Anyone => None,
        Allow::Only(networks) if networks.is_empty() => Some("the listener is open to nobody".into()),
        Allow::Only(networks) => Some(format!("the listener is open only to {}", some_of(networks.iter()))),
    };
    let proxies = table.proxy_header_from.as_ref().map(|proxies| {
        format!("a connection from {} must begin with a PROXY header", crate::guard_words::clients(proxies))
    });
    BalancerTrace {
        object: object(subject, balancer),
        listener: ListenerTrace {
            address: plan.socket.address.ip(),
            port: request.port,
            protocol: plan.socket.protocol,
            mode: route_words::mode(plan, table),
            name: None,
            owner: None,
            hostnames: Vec::new(),
        },
        normal_path: None,
        route: None,
        backends: Vec::new(),
        outcome: Outcome::Relay,
        misses: Vec::new(),
        more_misses: 0,
        notes: access.into_iter().chain(proxies).collect(),
    }
}

impl<'a, S: Subject> Walk<'a, S> {
    /// Returns whether the listener goes on to read HTTP, or why it closes the connection.
    fn handshake(&mut self) -> Result<bool, String> {
        let Listener { plan, table, .. } = self.listener;
        if !expects_tls(plan, table) {
            return Ok(plan.http.is_some());
        }
        let host = self.index.host(self.request.sni.as_deref()).ok_or_else(|| self.unknown_server_name())?;
        self.reach(host);
        let (is_http, certificates) = match &host.tls {
            Some(tls) if tls.mode == TlsMode::Passthrough => return Ok(false),
            Some(tls) => (tls.mode == TlsMode::Https, &tls.certificates),
            None => (plan.http.is_some(), &plan.certificates),
        };
        if certificates.iter().all(|plan| plan.certificate.is_none()) && !self.subject.assumes_certificates() {
            if !host.tls.as_ref().is_some_and(|tls| tls.falls_back_to_self_signed) {
                return Err("the listener has no usable certificate, so the handshake fails".into());
            }
            self.trace.notes.push("the server name has no usable certificate, so it gets a self-signed one".into());
        }
        if host.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some() && !tls.admits_unverified) {
            self.trace.notes.push("the client must show a certificate that the listener's CAs verify".into());
        }
        if is_http && !self.request.scheme.is_http() {
            return Err("the listener expects HTTP inside TLS; start the URL with https://".into());
        }
        Ok(is_http)
    }

    fn unknown_server_name(&self) -> String {
        let names = some_of(self.listener.table.hosts.iter().flat_map(|host| &host.names));
        match &self.request.sni {
            Some(name) => format!("no listener has the hostname {name}; this port has {names}"),
            None => format!("the client sends no server name, and this port has only {names}; give one with --sni"),
        }
    }

    /// Notes the virtual host that the request has reached.
    fn reach(&mut self, host: &VirtualHost) {
        let listener = &mut self.trace.listener;
        listener.name.clone_from(&host.section);
        listener.owner = (*host.owner != self.listener.balancer).then(|| host.owner.to_string());
        listener.hostnames = host.names.iter().map(ToString::to_string).collect();
        if host.tls.as_ref().is_some_and(|tls| tls.mode != TlsMode::Https) {
            listener.mode = "tls".into();
        }
    }

    fn serve_connection(&mut self) -> Outcome {
        match self.choose_route(MatchInput::connection(self.request.sni.as_deref()), None) {
            Some((host, route)) if !is_placeholder(route) => {
                self.take(host, route);
                self.choose_backend(route, None)
            }
            _ => Outcome::refuse("no route takes the connection"),
        }
    }

    fn serve_request(&mut self) -> Outcome {
        let request = self.request;
        let address = SocketAddr::new(self.listener.plan.socket.address.ip(), request.port);
        let client = ClientInfo::new(CLIENT, address, request.scheme.has_tls());
        let fields = request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        let fields = Fields::borrowing(request.headers.len(), fields);
        let mut head = RequestHead::new(&request.method, request.target.as_str(), Version::Http11, fields);
        if let Err(bad) = head.check() {
            return Outcome::respond(bad.status(), bad.details());
        }
        head.take_connection_options();
        if let Some(refusal) = self.check_server_name(&head) {
            return refusal;
        }
        let input = MatchInput::of(request.sni.as_deref(), &head);
        let Some((host, route)) = self.choose_route(input, Some(head.path())) else {
            return Outcome::respond(404, "no route matches the request");
        };
        if let Some(id) = self.index.find(input) {
            self.index.note_captures(id, &mut head);
        }
        let mut exchange = Exchange::new(head, &client);
        let answer = exchange.pass(&route.filters);
        self.trace.notes.extend(exchange.notes());
        match answer {
            Some(answer @ Outcome::Respond { status: 404, .. }) if nginx::is_not_found(route) => answer,
            None if is_placeholder(route) => Outcome::respond(503, "no rule matches the request"),
            answer => {
                self.take(host, route);
                answer.unwrap_or_else(|| self.choose_backend(route, Some(&exchange)))
            }
        }
    }

    /// Where each virtual host has its own TLS, a request must be for the host that its handshake has chosen.
    fn check_server_name(&self, head: &RequestHead<'_>) -> Option<Outcome> {
        let by_sni = self.index.host(self.request.sni.as_deref()).filter(|host| host.tls.is_some())?;
        match self.index.host(head.host()) {
            Some(by_host) if self.listener.table.semantics == Semantics::Nginx => nginx::misdirected(by_sni, by_host),
            Some(by_host) if std::ptr::eq(by_host, by_sni) => None,
            Some(_) => Some(Outcome::respond(421, "the Host belongs to another listener than the server name does")),
            None => Some(Outcome::respond(404, "no listener has the request's Host")),
        }
    }

    fn choose_route(&mut self, input: MatchInput<'_>, path: Option<&str>) -> Option<(&'a VirtualHost, &'a Route)> {
        let explanation = self.index.explain(input);
        self.trace.normal_path = explanation.normal_path.filter(|normal| Some(normal.as_str()) != path);
        let taken = explanation.route.and_then(|route| self.index.route(route));
        let is_matched = taken.is_some_and(|route| !is_placeholder(route));
        for miss in explanation.misses.into_iter().filter(|miss| miss.is_near || !is_matched) {
            let Some(route) = self.index.route(miss.route) else { continue };
            misses::add(&mut self.trace, object(self.subject, &route.owner), route.rule.as_deref(), miss.why);
        }
        let Some(host) = explanation.host.and_then(|host| self.listener.table.hosts.get(host)) else {
            let names = some_of(self.listener.table.hosts.iter().flat_map(|host| &host.names));
            self.trace.notes.push(format!("no listener has the request's host; this port has {names}"));
            return None;
        };
        self.reach(host);
        Some((host, self.index.route(explanation.route?)?))
    }

    fn take(&mut self, host: &VirtualHost, route: &Route) {
        self.trace.route = Some(RouteTrace {
            object: object(self.subject, &route.owner),
            rule: route.rule.as_deref().map(String::from),
            matcher: host.describe(route),
            filters: route_words::filters(&route.filters, self.listener.plan),
            timeouts: route.tries.as_deref().and_then(route_words::timeouts),
            retries: route.tries.as_deref().and_then(route_words::retries),
            diagnostics: Vec::new(),
        });
    }

    fn choose_backend(&mut self, route: &Route, exchange: Option<&Exchange<'_>>) -> Outcome {
        self.trace.backends = backends::of(self.subject, self.listener, route, exchange);
        backends::main_outcome(&self.trace.backends, route, exchange.is_some())
    }
}

/// A Service's table ends in a route with no backend if no rule takes what the others leave.
fn is_placeholder(route: &Route) -> bool {
    route.split != Split::Strict && route.matches.is_empty() && route.backends.is_empty()
}
