//! Puts a path's filters in the order in which nginx would apply them.

use std::sync::Arc;

use loadline_dialects::nginx::{PathNames, Settings};
use loadline_model::{ErrorPages, Filter, HeaderEdits, PatternRewrite, Piece, Rewrite, Template};

use super::Port;
use super::groups::Way;
use super::routes::cookie_path;
use crate::ingress::checked::Checked;
use crate::ingress::host::Host;
use crate::ingress::paths::Location;

/// A path that is served, with all that its filters are made from.
pub(super) struct ServedPath<'s, 'a> {
    pub host: &'s Host<'a>,
    pub location: &'s Location<'a>,
    pub checked: &'s Checked<'a>,
    pub settings: Settings<'a>,
    pub names: PathNames<'s>,
    /// The `default-backend` gets the requests, since the path's own backend has no members.
    pub is_stand_in: bool,
}

impl<'a> Port<'_, 'a> {
    /// The filters that every route starts with. `custom` are an Ingress's own response headers.
    pub(super) fn first_filters(&self, custom: Option<&HeaderEdits>) -> Vec<Filter> {
        let mut headers = self.layout.headers.response.clone();
        headers.extend(custom.cloned().unwrap_or_default());
        let mut filters = self.layout.identity.clone();
        filters.extend((!headers.is_empty()).then_some(Filter::ResponseHeaders(headers)));
        filters.extend(self.layout.hsts.clone().filter(|_| self.is_tls));
        filters
    }

    pub(super) fn filters(&mut self, path: &ServedPath<'_, 'a>) -> Vec<Filter> {
        let ServedPath { host, location, checked, settings, names, .. } = path;
        let skips_auth = settings.lists_path("no-auth-locations", location.path);
        let guards = checked.guards_without_auth.as_ref().filter(|_| skips_auth).unwrap_or(&checked.guards);
        let guards = guards.filters(self.resolver.view, self.address, &mut self.groups.plans);
        let (body_limit, guards): (Vec<_>, Vec<_>) =
            guards.into_iter().partition(|guard| matches!(guard, Filter::BodyLimit(_)));
        let certificate = host.client_auth.as_ref().map(|auth| Filter::ClientCertificate(auth.rule));

        let mut filters = self.first_filters(Some(&checked.response_headers));
        filters.extend(self.error_pages(path));
        filters.extend(settings.replace_location(names));
        filters.extend(certificate.clone().filter(|_| self.is_tls));
        filters.extend(body_limit);
        filters.extend(settings.cors());
        filters.extend(settings.redirect(names).filter(|_| !location.ingress.spec.rules.is_empty()));
        filters.extend(settings.require_https(location.path, host.certificate.has_tls));
        // Without TLS, a client is first sent to where it can show a certificate, and an ACME challenge needs none.
        filters.extend(certificate.filter(|_| !self.is_tls && !skips_auth));
        filters.extend(guards);
        filters.extend(self.rewrites(path));
        filters.extend(settings.affinity(&cookie_path(host, location), names));
        filters
    }

    fn error_pages(&mut self, path: &ServedPath<'_, 'a>) -> Option<Filter> {
        let mut pages = ErrorPages::default();
        pages.statuses = Some(path.settings.error_statuses()).filter(|statuses| !statuses.is_empty())?;
        let of_ingress = path.checked.default_backend.as_ref();
        let group = of_ingress.and_then(|backend| self.usable_group(backend, Way::plain(path.settings)));
        pages.group = group.or_else(|| self.class_backend())?;
        pages.headers = origin_headers(&path.names);
        pages.headers.push(("x-original-uri".into(), [Piece::RequestUri].into_iter().collect()));
        pages.headers.push(("x-request-id".into(), [Piece::RequestId].into_iter().collect()));
        Some(Filter::ErrorPages(Arc::new(pages)))
    }

    /// The changes to the request's path, host and headers.
    fn rewrites(&self, path: &ServedPath<'_, 'a>) -> Vec<Filter> {
        let ServedPath { location, settings, names, .. } = path;
        let (mut filters, mut headers) = (Vec::new(), Vec::new());
        if let Some(target) =
            settings.template("rewrite-target", names).filter(|_| self.layout.class.rewrites(location))
        {
            let rewrite = PatternRewrite::new(location.ingress.pattern(location.path), target);
            filters.push(Filter::PatternRewrite(Arc::new(rewrite)));
            headers.extend(
                settings.template("x-forwarded-prefix", names).map(|prefix| ("x-forwarded-prefix".into(), prefix)),
            );
        }
        if let Some(host) = settings.template("upstream-vhost", names) {
            let mut rewrite = Rewrite::default();
            rewrite.host = host.as_text().map(String::from);
            match rewrite.host {
                Some(_) => filters.push(Filter::Rewrite(Arc::new(rewrite))),
                None => headers.push(("host".into(), host)),
            }
        }
        if path.is_stand_in {
            headers.extend(origin_headers(names));
            headers.push(("x-code".into(), Template::text("503")));
            headers.push(("x-format".into(), [Piece::Header("accept".into())].into_iter().collect()));
        }
        filters.extend(self.request_headers(names, headers));
        filters
    }

    /// The class's request headers, followed by `further`.
    pub(super) fn request_headers(&self, names: &PathNames<'_>, further: Vec<(String, Template)>) -> Option<Filter> {
        let parse = |(name, text): &(String, &str)| {
            (name.clone(), Template::parse(text, &names.constants()).unwrap_or_default())
        };
        let headers: Vec<_> = self.layout.headers.request.iter().map(parse).chain(further).collect();
        (!headers.is_empty()).then(|| Filter::RequestTemplates(Arc::new(headers)))
    }
}

/// Tells a default backend whose request it answers.
fn origin_headers(names: &PathNames<'_>) -> Vec<(String, Template)> {
    let headers = [
        ("x-namespace", names.namespace),
        ("x-ingress-name", names.ingress),
        ("x-service-name", names.service),
        ("x-service-port", names.port),
    ];
    headers.map(|(name, text)| (name.into(), Template::text(text))).into()
}
