//! One Ingress, and which of its annotations have a form in Gateway API.

use std::collections::BTreeSet;

use loadline_dialects::nginx::{self, Key, Keys, Place, Support};
use loadline_model::ingress::{IngressSpec, NGINX_PREFIX};
use loadline_model::{Diagnostic, Input, ObjectRef, Severity, Spec};
use loadline_objects::ObjectId;
use loadline_objects::manifest::Object;

use super::{Converted, difference, refusal};

/// The starts of the names of the keys that are converted. A key that is missing here is reported.
const CONVERTED: &str = "add-headers allow-cross- allowlist- app-root auth-always- auth-method auth-proxy- \
    auth-realm auth-request- auth-response- auth-secret auth-signin auth-type auth-url backend-protocol block-cidrs \
    canary cors- custom-headers denylist- enable-cors enable-global-auth enable-real-ip force-ssl-redirect \
    global-allowed- global-auth- hide-headers hsts http-redirect-code limit- no-auth- no-tls- permanent-redirect \
    proxy-body-size proxy-next-upstream proxy-read-timeout proxy-real-ip-cidr proxy-set-headers proxy-ssl- \
    rewrite-target satisfy ssl-passthrough ssl-redirect temporal-redirect upstream-vhost use-forwarded-headers \
    use-regex whitelist- x-forwarded-prefix";
/// The starts of the annotations that mean nothing on the new objects.
const OF_NO_USE: [&str; 3] = [NGINX_PREFIX, "kubernetes.io/ingress.class", "meta.helm.sh/"];

pub struct Source<'a> {
    object: &'a Object,
    pub spec: &'a IngressSpec,
    pub created: Option<i64>,
    pub keys: Keys,
    /// The empty text stands for any host.
    pub hosts: BTreeSet<&'a str>,
}

impl<'a> Source<'a> {
    pub fn of(object: &'a Object) -> Option<Self> {
        let Ok([Input::Resource(_, Some(resource))]) = object.content.as_deref() else { return None };
        let Spec::Ingress(spec) = &resource.spec else { return None };
        let hosts = spec.rules.iter().map(|rule| rule.host.as_deref().unwrap_or_default());
        let hosts = hosts.chain(spec.rules.is_empty().then_some("")).collect();
        Some(Self { object, spec, created: resource.created, keys: Keys::of_spec(spec), hosts })
    }

    pub fn id(&self) -> &'a ObjectId {
        &self.object.id
    }

    pub fn namespace(&self) -> &'a str {
        &self.object.id.namespace
    }

    pub fn locate(&self, diagnostic: Diagnostic) -> Diagnostic {
        self.object.origin.locate(diagnostic)
    }

    /// The object that `key` names as `NAME` or `NAMESPACE/NAME`, which must be in the Ingress's namespace.
    pub fn local(&self, key: &str, reference: &str) -> Converted<ObjectRef> {
        match reference.split_once('/').unwrap_or((self.namespace(), reference)) {
            (namespace, name) if namespace == self.namespace() => Ok(ObjectRef::new(namespace, name)),
            _ => Err(refusal(key, "names an object of another namespace; copy that into the Ingress's")),
        }
    }

    /// A warning for each annotation that is left out.
    pub fn audit(&self) -> Converted<Vec<Diagnostic>> {
        if let Some(error) = self.keys.diagnostics.iter().find(|found| found.is_error()) {
            return Err(refusal(&error.key, format!("can't be converted: {}", error.message)));
        }
        let mut warnings: Vec<_> =
            self.keys.diagnostics.iter().filter(|found| found.severity == Severity::Warning).cloned().collect();
        let text = |row: &Key| self.spec.annotations.get(&row.full_name()).map(String::as_str);
        for row in unconverted(&self.keys, text).filter(|row| row.place == Place::Ingress) {
            if row.is_guard {
                return Err(refusal(&row.full_name(), "is a guard that Gateway API and RoutePolicy have no form for"));
            }
            let advice = match row.name {
                "affinity" => "; put loadline.io/sticky-cookie: insert on the backend's Service",
                _ => "",
            };
            warnings.push(difference(&row.full_name(), format!("has no form in Gateway API, and is left out{advice}")));
        }
        let others = self.spec.annotations.keys().filter(|key| OF_NO_USE.iter().all(|start| !key.starts_with(start)));
        warnings.extend(others.map(|key| difference(key, "is not copied; put it where the tool that reads it looks")));
        Ok(warnings)
    }
}

/// The keys that change something for an Ingress, and that are not converted. `text` finds a key's value.
pub fn unconverted<'t>(keys: &Keys, text: impl Fn(&Key) -> Option<&'t str>) -> impl Iterator<Item = &'static Key> {
    nginx::keys().filter(move |row| {
        let is_converted = || CONVERTED.split_whitespace().any(|start| row.name.starts_with(start));
        keys.has(row.name) && row.support == Support::Served && text(row) != row.default && !is_converted()
    })
}
