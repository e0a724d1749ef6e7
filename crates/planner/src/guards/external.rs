//! Checks the settings of external authentication, and finds who answers its questions.

use loadline_http::header_fault;
use loadline_model::{Assigned, ExternalAuth, ExternalAuthSettings, GroupPlan, Host, Template, quoted};

use super::server::{Server, Source};
use super::url::{self, AuthUrl};
use super::{GuardFault, Part, Scope};
use crate::world::View;

const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"];

pub(super) struct External {
    /// This has no group yet, since each listener numbers its own.
    auth: ExternalAuth,
    /// With `None`, the listener's own routes answer.
    server: Option<Server>,
}

impl External {
    pub fn check(
        view: &View<'_>,
        settings: &ExternalAuthSettings,
        scope: &Scope<'_>,
        warnings: &mut Vec<GuardFault>,
    ) -> Result<Self, GuardFault> {
        let url = AuthUrl::parse(&settings.url, scope.constants).map_err(|problem| Part::AuthUrl.fault(problem))?;
        let host = url.host.filter(|host| !is_served(view, host, scope));
        let server = host.map(|host| Server::new(host, url.port, url.has_tls, scope));
        if let Some(server) = &server {
            let skipped = server.check(view).map_err(|problem| Part::AuthUrl.fault(problem))?;
            warnings.extend(skipped.map(|problem| Part::AuthUrl.fault(problem)));
        }
        let signin = |text: &String| url::signin(text, settings.signin_parameter.as_deref(), scope.constants);
        let signin = settings.signin_url.as_ref().map(signin).transpose();

        let mut auth = ExternalAuth::default();
        (auth.host, auth.target, auth.always_sets_cookie) = (url.host_header, url.target, settings.always_set_cookie);
        auth.signin = signin.map_err(|problem| Part::SigninUrl.fault(problem))?;
        auth.method = settings.method.as_deref().map(method).transpose()?;
        let headers = settings.request_headers.iter().map(|(name, value)| request_header(name, value, scope));
        auth.request_headers = headers.collect::<Result<_, _>>()?;
        auth.response_headers = response_headers(&settings.response_headers)?;
        Ok(Self { auth, server })
    }

    pub fn asks_own_routes(&self) -> bool {
        self.server.is_none()
    }

    pub fn auth(&self, view: &View<'_>, address: &Assigned, groups: &mut Vec<GroupPlan>) -> ExternalAuth {
        let mut auth = self.auth.clone();
        auth.group = self.server.as_ref().map(|server| server.group(view, address, groups));
        auth
    }
}

/// A Service's name is never the listener's, even while the Service is missing. Any tenant could give a route that
/// host, and answer in the server's place.
fn is_served(view: &View<'_>, host: &Host, scope: &Scope<'_>) -> bool {
    let Host::Name(name) = host else { return false };
    let is_plain_name = || matches!(Source::of(view, host), Source::Host(same) if same == *host);
    name.split('.').nth(2) != Some("svc") && is_plain_name() && (scope.serves_host)(name)
}

fn method(written: &str) -> Result<String, GuardFault> {
    let known = METHODS.into_iter().find(|method| method.eq_ignore_ascii_case(written));
    let problem = || format!("is {}, but must be one of {}", quoted(written), METHODS.join(", "));
    known.map(String::from).ok_or_else(|| Part::AuthMethod.fault(problem()))
}

fn request_header(name: &str, value: &str, scope: &Scope<'_>) -> Result<(String, Template), GuardFault> {
    let refuse = |why: &str| Part::AuthRequestHeaders.fault(format!("can't set the header {}: {why}", quoted(name)));
    if let Some(why) = unusable(name, Some(value)) {
        return Err(refuse(why));
    }
    let value = Template::parse(value, scope.constants).map_err(|unknown| refuse(&unknown.to_string()))?;
    Ok((name.to_ascii_lowercase(), value))
}

fn response_headers(written: &[String]) -> Result<Vec<String>, GuardFault> {
    let check = |name: &String| match unusable(name, None) {
        Some(why) => Err(Part::AuthResponseHeaders.fault(format!("can't copy the header {}: {why}", quoted(name)))),
        None => Ok(name.to_ascii_lowercase()),
    };
    let mut names: Vec<String> = written.iter().map(check).collect::<Result<_, _>>()?;
    names.sort();
    names.dedup();
    Ok(names)
}

/// The usual advice for the Host header is about a route's filters, and would mislead here.
fn unusable(name: &str, value: Option<&str>) -> Option<&'static str> {
    name.eq_ignore_ascii_case("host").then_some("only Loadline sets it; remove it").or(header_fault(name, value))
}
