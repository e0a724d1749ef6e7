//! Lays out the routes of one host, in order of precedence.

use std::sync::Arc;

use loadline_dialects::nginx::PathNames;
use loadline_model::ingress::IngressBackend;
use loadline_model::{
    AccessRule, Allow, Backend, Filter, Match, Owner, PathMatch, Piece, Respond, Route, Split, Template, parse_network,
};

use super::Port;
use super::filters::ServedPath;
use super::groups::Way;
use crate::ingress::Ingress;
use crate::ingress::backends::{Destination, port_text};
use crate::ingress::checked::Checked;
use crate::ingress::host::Host;
use crate::ingress::paths::{Location, Outcome, literal_start, pattern_matches, plain_matches};

/// Clients learn nothing of the cause, which is in the Ingress's diagnostics.
const REFUSED: &str = "This path is unavailable because of its configuration.";

impl<'a> Port<'_, 'a> {
    pub(super) fn host_routes(&mut self, host: &Host<'a>) -> Vec<Route> {
        let class = &self.layout.class;
        let matches = if host.has_patterns {
            pattern_matches(&host.locations, |location| class.asks_for_patterns(location))
        } else {
            plain_matches(&host.locations)
        };
        let mut routes = Vec::new();
        if let Some((ingress, path)) =
            host.app_root(class).filter(|(ingress, _)| self.layout.served(host, *ingress).is_some())
        {
            let route = self.answer(Some(ingress), respond(302, Some(Template::text(path)), ""));
            routes.push(at_path(route, &PathMatch::Exact("/".into())));
        }
        for (path, outcome) in matches {
            let of_path = match outcome {
                Outcome::Serve(index) => self.location_routes(host, &host.locations[index]),
                Outcome::AddSlash(index) => vec![self.slash_route(host, &host.locations[index])],
            };
            routes.extend(of_path.into_iter().map(|route| at_path(route, &path)));
        }
        match &host.fallback {
            Some(fallback) => routes.extend(self.location_routes(host, fallback)),
            None if host.locations.iter().any(Location::is_root) => {}
            None => routes.push(self.unmatched_route(host)),
        }
        routes
    }

    /// A route with the filters that every route has. Without an Ingress, it is the class's.
    fn route(&self, ingress: Option<Ingress<'a>>) -> Route {
        let class = &self.layout.class;
        let owner = ingress.map(|ingress| Arc::new(Owner::Attached(ingress.id.clone())));
        let mut route = Route::new(owner.unwrap_or_else(|| Arc::clone(&self.layout.owner)));
        let settings = ingress.map_or(class.global_settings(), |ingress| class.settings(ingress));
        route.is_logged =
            settings.is_logged() && (ingress.is_some() || settings.flag("enable-access-log-for-default-backend"));
        route.server_timeout = settings.seconds("proxy-read-timeout");
        route.upgrade_timeout = route.server_timeout;
        route
    }

    fn answer(&self, ingress: Option<Ingress<'a>>, answer: Filter) -> Route {
        let mut route = self.route(ingress);
        route.filters = self.first_filters(None);
        route.filters.push(answer);
        route
    }

    fn slash_route(&self, host: &Host<'a>, location: &Location<'a>) -> Route {
        let origin = [Piece::Scheme, Piece::Text("://".into()), Piece::Host];
        let rest = [Piece::Text(encode_path(location.path)), Piece::QuestionMark, Piece::Query];
        let target = origin.into_iter().chain(rest).collect();
        let is_refused = host.refused_by.is_some() || self.layout.class.is_refused();
        self.answer(
            Some(location.ingress),
            if is_refused { respond(503, None, REFUSED) } else { respond(301, Some(target), "") },
        )
    }

    pub(super) fn twin_route(&self, host: &Host<'a>, ingress: Ingress<'a>) -> Route {
        let target =
            [Piece::Scheme, Piece::Text(format!("://{}", host.name)), Piece::TrimmedRequestUri].into_iter().collect();
        self.answer(Some(ingress), respond(self.layout.class.global_settings().redirect_status(), Some(target), ""))
    }

    pub(super) fn passthrough_route(&mut self, root: &Location<'a>) -> Route {
        let mut route = self.route(Some(root.ingress));
        let way = Way { is_passthrough: true, ..Way::plain(self.layout.class.settings(root.ingress)) };
        let group = root.backend.and_then(|backend| self.group(&self.destination(root.ingress, backend), way));
        route.backends.push(Backend::new(group, 1));
        route
    }

    /// The default host's last route, if no Ingress takes its other requests.
    fn unmatched_route(&mut self, host: &Host<'a>) -> Route {
        let (layout, settings) = (self.layout, self.layout.class.global_settings());
        if layout.class.is_refused() || host.refused_by.is_some() {
            return self.answer(None, respond(503, None, REFUSED));
        }
        let Some(group) = self.class_backend() else { return self.answer(None, not_found()) };
        let mut route = self.route(None);
        route.filters = self.first_filters(None);
        route.filters.extend(host.client_auth.as_ref().map(|auth| Filter::ClientCertificate(auth.rule)));
        route.filters.extend(settings.guards().body_limit.map(Filter::BodyLimit));
        if let blocked @ [_, ..] = settings.list("block-cidrs") {
            let mut rule = AccessRule::default();
            rule.clients = Some(Allow::all_but(blocked.iter().filter_map(|network| parse_network(network))));
            route.filters.push(Filter::Access(Arc::new(rule)));
        }
        route.filters.extend(self.request_headers(&PathNames::default(), Vec::new()));
        route.backends.push(Backend::new(Some(group), 1));
        route
    }

    pub(super) fn class_backend(&mut self) -> Option<usize> {
        let class = &self.layout.class;
        let destination =
            class.default_backend(self.resolver.view).filter(|found| !matches!(found, Destination::Missing(..)))?;
        self.group(&destination, Way::plain(class.global_settings()))
    }

    fn destination(&self, ingress: Ingress<'a>, backend: &IngressBackend) -> Destination<'a> {
        Destination::of(self.resolver.view, ingress.namespace(), backend)
    }

    /// One route, or with a canary one for each of its conditions.
    fn location_routes(&mut self, host: &Host<'a>, location: &Location<'a>) -> Vec<Route> {
        let (layout, ingress) = (self.layout, location.ingress);
        let Some(checked) = layout.served(host, ingress) else {
            return vec![self.answer(Some(ingress), respond(503, None, REFUSED))];
        };
        let settings = layout.class.settings(ingress);
        let passes_through = host.passthrough.is_some_and(|root| root.ingress.id == ingress.id);
        let way = Way::of(settings, &checked.member_tls, self.is_tls, passes_through);
        let (group, is_stand_in) = self.main_group(location, checked, way);
        let (service, port) = match location.backend {
            Some(IngressBackend::Service(service, port)) => (service.as_str(), port_text(port)),
            _ => ("", String::new()),
        };
        let mut names = PathNames::default();
        (names.namespace, names.ingress, names.path) = (ingress.namespace(), &ingress.id.name.name, location.path);
        (names.service, names.port) = (service, &port);

        let mut route = self.route(Some(ingress));
        route.rule = Some(location.path.into());
        route.tries = Some(Arc::new(settings.tries()));
        route.filters = self.filters(&ServedPath { host, location, checked, settings, names, is_stand_in });
        let Some(group) = group else {
            route.filters.push(not_found());
            return vec![route];
        };
        route.backends.push(Backend::new(Some(group), 1));
        if !matches!(route.filters.last(), Some(Filter::AffinityCookie(_) | Filter::HashBy(_))) {
            route.filters.extend(self.groups.plans[group].policy.cookie.clone().map(Filter::Sticky));
        }
        self.with_canary(route, host, location, way)
    }

    /// The location's group, and whether that is the `default-backend` in place of a backend without members.
    fn main_group(&mut self, location: &Location<'a>, checked: &Checked<'a>, way: Way<'_>) -> (Option<usize>, bool) {
        let Some(backend) = location.backend else { return (self.class_backend(), false) };
        let destination = self.destination(location.ingress, backend);
        if let Some(stand_in) = &checked.default_backend
            && self.usable_group(&destination, way).is_none()
            && let Some(group) = self.usable_group(stand_in, Way::plain(self.layout.class.settings(location.ingress)))
        {
            return (Some(group), true);
        }
        (self.group(&destination, way), false)
    }

    /// A canary that is refused or has no members leaves all requests to the main backend.
    fn with_canary(&mut self, mut route: Route, host: &Host<'a>, location: &Location<'a>, way: Way<'_>) -> Vec<Route> {
        let (view, class) = (self.resolver.view, &self.layout.class);
        let is_sound =
            |canary: Ingress<'a>| !host.refused.contains(canary.id) && Checked::canary(view, class, canary).is_ok();
        let Some((canary, backend)) = location.canary.filter(|(canary, _)| is_sound(*canary)) else {
            return vec![route];
        };
        let settings = class.settings(canary);
        let way = Way { scheduler: settings.scheduler(), ..way };
        let main = route.backends.first().and_then(|backend| backend.group);
        let Some(group) =
            self.usable_group(&self.destination(canary, backend), way).filter(|group| main != Some(*group))
        else {
            return vec![route];
        };
        if !matches!(route.filters.last(), Some(Filter::AffinityCookie(_) | Filter::HashBy(_) | Filter::Sticky(_))) {
            route.filters.extend(settings.affinity(&cookie_path(host, location), &PathNames::default()));
        }
        route.split = Split::Canary;
        let share = |(conditions, [main_weight, weight]): (Match, [u32; 2])| {
            let mut route = route.clone();
            route.matches.extend((conditions != Match::default()).then_some(conditions));
            route.backends = vec![Backend::new(main, main_weight), Backend::new(Some(group), weight)];
            route
        };
        settings.canary_shares().into_iter().map(share).collect()
    }
}

fn at_path(mut route: Route, path: &PathMatch) -> Route {
    let mut conditions = route.matches.pop().unwrap_or_default();
    conditions.path = Some(path.clone());
    route.matches.push(conditions);
    route
}

fn respond(status: u16, location: Option<Template>, reason: &str) -> Filter {
    let mut respond = Respond::default();
    (respond.status, respond.location, respond.reason) = (status, location, reason.into());
    Filter::Respond(Arc::new(respond))
}

fn not_found() -> Filter {
    respond(404, None, "No rule has this host and path.")
}

/// The Path of an affinity cookie, unless an annotation says otherwise.
pub(super) fn cookie_path(host: &Host<'_>, location: &Location<'_>) -> String {
    encode_path(if host.has_patterns { literal_start(location.path) } else { location.path })
}

/// A rule's path is in decoded form, while a header needs it as a client would send it.
fn encode_path(path: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~!$&'()*+=:@".contains(&byte);
    path.bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") })
        .collect()
}
