//! Looks up all that one Ingress's annotations name, and finds whether its paths can be served.

use loadline_dialects::nginx::{Refusal, Settings};
use loadline_model::{Diagnostic, GuardSettings, HeaderEdits, MemberTls, MemberTlsDetails, ObjectRef, Owner};

use super::backends::Destination;
use super::references::{authority, object_name, permitted};
use super::{Class, Ingress, headers};
use crate::guards::{GuardFault, Guards, Part, Scope};
use crate::world::{MAX_ROUTES, View};

/// An Ingress whose references have all been found.
pub(crate) struct Checked<'a> {
    pub guards: Guards,
    /// The guards for the paths of `no-auth-locations`, if those differ.
    pub guards_without_auth: Option<Guards>,
    pub response_headers: HeaderEdits,
    pub member_tls: PodTls,
    /// The Service of the annotation `default-backend`.
    pub default_backend: Option<Destination<'a>>,
    pub warnings: Vec<Diagnostic>,
}

/// How the pods are reached, if by TLS.
#[derive(Clone)]
pub(crate) struct PodTls {
    pub secret: Option<ObjectRef>,
    pub tls: MemberTls,
    pub details: MemberTlsDetails,
}

/// Why an Ingress's paths answer 503. It is `None` if its keys' own diagnostics say so.
pub(crate) struct Refused(pub Option<Box<Diagnostic>>);

struct Checker<'c, 'a> {
    view: &'c View<'a>,
    class: &'c Class<'a>,
    ingress: Ingress<'a>,
    settings: Settings<'a>,
}

impl<'a> Checked<'a> {
    pub fn of(view: &View<'a>, class: &Class<'a>, ingress: Ingress<'a>) -> Result<Self, Refused> {
        let checker = Checker { view, class, ingress, settings: class.settings(ingress) };
        checker.check_standing()?;
        let mut wanted = checker.guard_settings()?;
        let guards = checker.guards(&wanted)?;
        let has_auth = wanted.basic_auth.take().is_some() | wanted.external_auth.take().is_some();
        let warning = |fault: &GuardFault| {
            let key = checker.key_of(fault.part);
            Diagnostic::warning("guard_fault", &key, format!("{key} {}", fault.problem))
        };
        let service = checker.settings.text("default-backend").map(|name| ObjectRef::new(ingress.namespace(), name));
        Ok(Self {
            warnings: guards.warnings.iter().map(warning).collect(),
            guards,
            guards_without_auth: has_auth.then(|| checker.guards(&wanted)).transpose()?,
            response_headers: checker.response_headers()?,
            member_tls: checker.member_tls()?,
            default_backend: service.map(|name| Destination::find(view, name, None)),
        })
    }

    /// Whether a canary may get traffic. It has the main Ingress's guards, so its own references don't count.
    pub fn canary(view: &View<'a>, class: &Class<'a>, ingress: Ingress<'a>) -> Result<(), Refused> {
        Checker { view, class, ingress, settings: class.settings(ingress) }.check_standing()
    }
}

impl Checker<'_, '_> {
    fn refuse(&self, code: &str, key: &str, problem: &str) -> Refused {
        let outcome =
            if self.ingress.is_canary() { "The canary gets no traffic" } else { "The Ingress's paths answer 503" };
        Refused(Some(Box::new(Diagnostic::error(code, key, format!("{key} {problem}. {outcome}")))))
    }

    /// Follows the reference in an annotation, if the annotation is set.
    fn follow<T>(&self, name: &str, find: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>, Refused> {
        let found = self.settings.text(name).map(find).transpose();
        found.map_err(|problem| self.refuse("invalid_reference", &self.settings.key(name), &problem))
    }

    fn check_standing(&self) -> Result<(), Refused> {
        if self.class.is_refused() {
            let problem = format!(
                "leads to the IngressClass {}, whose ConfigMap is missing or has a guard that can't be served; \
                 see that class's diagnostics",
                self.class.name
            );
            return Err(self.refuse("class_refused", "spec.ingressClassName", &problem));
        }
        if self.view.is_surplus(self.ingress.id) {
            let problem = format!("has more than {MAX_ROUTES} older Ingresses and routes; merge or remove some");
            return Err(self.refuse("too_many", "metadata.namespace", &problem));
        }
        if self.ingress.parsed.keys.refusal == Refusal::None { Ok(()) } else { Err(Refused(None)) }
    }

    fn guard_settings(&self) -> Result<GuardSettings, Refused> {
        let mut guards = self.settings.guards();
        let secret = self.follow("auth-secret", |text| permitted(self.class, self.ingress, text))?;
        if let Some((basic, secret)) = guards.basic_auth.as_mut().zip(secret) {
            basic.secret = if secret.namespace == self.ingress.namespace() { secret.name } else { secret.to_string() };
        }
        if let Some(external) = guards.external_auth.as_mut().filter(|_| self.settings.auth_family() == "auth") {
            let find = |text: &str| headers::all_of(self.view, &permitted(self.class, self.ingress, text)?);
            let headers = self.follow("auth-proxy-set-headers", find)?.into_iter().flatten();
            external.request_headers.extend(headers.map(|(name, value)| (name, value.into())));
        }
        Ok(guards)
    }

    fn guards(&self, wanted: &GuardSettings) -> Result<Guards, Refused> {
        let passes_through = |ingress: &Ingress<'_>| {
            self.class.keys.allows_passthrough && Settings::of_class(&ingress.parsed.keys).flag("ssl-passthrough")
        };
        let serves_host = |host: &str| {
            let mains = self.class.mains(self.view, &host.to_ascii_lowercase());
            !host.is_empty() && !mains.is_empty() && !mains.iter().any(passes_through)
        };
        let scope = Scope {
            owner: &Owner::Attached(self.ingress.id.clone()),
            namespace: self.ingress.namespace(),
            may_cross_namespaces: self.settings.flag("allow-cross-namespace-resources"),
            constants: &[("namespace", self.ingress.namespace()), ("ingress_name", &self.ingress.id.name.name)],
            serves_host: &serves_host,
        };
        Guards::check(self.view, wanted, &scope)
            .map_err(|fault| self.refuse("guard_refused", &self.key_of(fault.part), &fault.problem))
    }

    fn key_of(&self, part: Part) -> String {
        let of_auth = |rest: &str| format!("{}-{rest}", self.settings.auth_family());
        let keys = &self.ingress.parsed.keys;
        self.settings.key(&match part {
            Part::TrustedProxies => "proxy-real-ip-cidr".into(),
            Part::Allow if keys.has("allowlist-source-range") => "allowlist-source-range".into(),
            Part::Allow => "whitelist-source-range".into(),
            Part::Deny => "denylist-source-range".into(),
            Part::BasicSecret => "auth-secret".into(),
            Part::AuthUrl => of_auth("url"),
            Part::AuthMethod => of_auth("method"),
            Part::AuthRequestHeaders if keys.has("auth-proxy-set-headers") => "auth-proxy-set-headers".into(),
            Part::AuthRequestHeaders => of_auth("request-redirect"),
            Part::SigninUrl => of_auth("signin"),
            Part::AuthResponseHeaders => of_auth("response-headers"),
            Part::RateLimit => {
                ["limit-rpm", "limit-connections"].into_iter().find(|name| keys.has(name)).unwrap_or("limit-rps").into()
            }
        })
    }

    /// As in ingress-nginx, the ConfigMap may be another namespace's, since the operator has listed its headers.
    fn response_headers(&self) -> Result<HeaderEdits, Refused> {
        let allowed = self.settings.list("global-allowed-response-headers");
        let is_allowed = |name: &str| allowed.iter().any(|listed| listed.eq_ignore_ascii_case(name));
        let find = |text: &str| {
            let name = object_name(text, self.ingress.namespace());
            let headers = headers::all_of(self.view, &name)?;
            let is_unknown = self.view.options().assume_ids && self.class.config_name.is_none();
            match headers.iter().find(|(header, _)| !is_allowed(header) && !is_unknown) {
                Some((header, _)) => {
                    let header = if name.namespace == self.ingress.namespace() { header } else { "a header" };
                    Err(format!(
                        "sets {header}, which global-allowed-response-headers in the class's ConfigMap doesn't list"
                    ))
                }
                None => Ok(headers),
            }
        };
        let headers = self.follow("custom-headers", find)?.into_iter().flatten();
        Ok(headers.map(|(name, value)| (name, (!value.is_empty()).then(|| value.into()))).collect())
    }

    fn member_tls(&self) -> Result<PodTls, Refused> {
        let verifies = self.settings.text("proxy-ssl-verify") == Some("on");
        let find = |text: &str| {
            let name = permitted(self.class, self.ingress, text)?;
            match authority(self.view, &name)? {
                entries if verifies && entries.ca.is_none() => {
                    Err(format!("names the Secret {name}, which has no ca.crt"))
                }
                entries => Ok((name, entries)),
            }
        };
        let (secret, entries) = self.follow("proxy-ssl-secret", find)?.unzip();
        let (entries, name) = (entries.unwrap_or_default(), self.settings.text("proxy-ssl-name").map(String::from));
        let mut details = MemberTlsDetails::default();
        details.omits_sni = name.is_some() && self.settings.text("proxy-ssl-server-name") != Some("on");
        details.client_certificate = entries.certificate;
        Ok(PodTls { secret, tls: MemberTls { ca: entries.ca.filter(|_| verifies), name }, details })
    }
}
