//! Which IngressClasses are Loadline's, which Ingresses each has, and what its ConfigMap says.

use std::sync::LazyLock;

use loadline_dialects::nginx::{ClassKeys, Keys, Refusal, Settings};
use loadline_model::ingress::{CONTROLLER, DEFAULT_CLASS, IngressClassSpec};
use loadline_model::{Diagnostic, ObjectRef, Owner, Record, ResourceId, ResourceKind, Spec};

use super::Ingress;
use crate::options::{Options, Site};
use crate::world::{Link, View};

static NO_KEYS: LazyLock<Keys> = LazyLock::new(Keys::default);

/// A class that is Loadline's to serve.
pub(crate) struct Class<'a> {
    pub name: String,
    pub spec: Option<&'a IngressClassSpec>,
    pub keys: ClassKeys,
    /// The ConfigMap's name, if it is in use.
    pub config_name: Option<ObjectRef>,
    pub config: &'a Keys,
    /// Why the ConfigMap's guards are unknown, apart from a fault in `keys`.
    pub fault: Option<Diagnostic>,
    takes_classless: bool,
}

impl<'a> Class<'a> {
    /// `None` for any other kind of owner too.
    pub fn of(view: &View<'a>, owner: &Owner) -> Option<Self> {
        if let Owner::IngressClass(name) = owner { Self::named(view, name) } else { None }
    }

    pub fn of_ingress(view: &View<'a>, ingress: Ingress<'a>) -> Option<Self> {
        Self::named(view, ingress.spec.class.as_deref().or_else(|| default_class(view))?)
    }

    pub fn named(view: &View<'a>, name: &str) -> Option<Self> {
        let owner = Owner::IngressClass(name.into());
        let id = ResourceId::new(ResourceKind::IngressClass, ObjectRef::new("", name));
        let spec = view.resource(&id).and_then(|(_, class)| class_spec(&class.spec));
        let is_taken_over = view.taken_classes().iter().any(|taken| taken == name);
        let is_unreadable = spec.is_none() && view.invalidity(&owner).is_some();
        let is_ours = match spec {
            Some(spec) => spec.controller == CONTROLLER,
            None => Self::is_built_in(view.options(), name) || (is_unreadable && view.record(&owner.id()).is_some()),
        };
        if !is_ours && !is_taken_over {
            return None;
        }
        let annotations = view.service(&owner.stored_name()).map(|service| &service.annotations);
        let keys = ClassKeys::read(annotations.unwrap_or(&Default::default()));
        let usual = || is_taken_over.then(ClassKeys::usual_config_map);
        let config_name = keys.config_map.clone().or_else(usual);
        let config = config_name.as_ref().and_then(|name| view.nginx_config(name));
        let fault = match keys.config_map.as_ref().filter(|_| config.is_none() && !view.options().assume_ids) {
            Some(missing) => Some(format!(
                "{} names the ConfigMap {missing}, which doesn't exist; create it, or remove the key",
                ClassKeys::CONFIG_MAP
            )),
            None => is_unreadable.then(|| "the IngressClass can't be read; correct it".into()),
        };
        let refuse = |fault| {
            Diagnostic::error(
                "missing_reference",
                ClassKeys::CONFIG_MAP,
                format!("{fault}. Every path of the class answers 503"),
            )
        };
        Some(Self {
            name: name.into(),
            spec,
            keys,
            config_name: config_name.filter(|_| config.is_some()),
            config: config.unwrap_or(&NO_KEYS),
            fault: fault.map(refuse),
            takes_classless: default_class(view) == Some(name),
        })
    }

    pub fn is_built_in(options: &Options, name: &str) -> bool {
        name == DEFAULT_CLASS && (options.site == Site::Folder || options.assume_ids)
    }

    /// The classes that say that they are the default.
    pub fn defaults(view: &View<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
        let classes = view.linked(&Link::IngressClasses);
        let defaults = classes.filter(|(_, class)| class_spec(&class.spec).is_some_and(|spec| spec.is_default));
        defaults.map(|(id, _)| id.name.name.as_str())
    }

    pub fn owner(&self) -> Owner {
        Owner::IngressClass(self.name.clone())
    }

    pub fn record(&self, view: &View<'a>) -> Option<&'a Record> {
        view.record(&self.owner().id()).filter(|record| !record.is_left)
    }

    /// A class gets its balancer with its first Ingress, and then keeps it.
    pub fn wants_balancer(&self, view: &View<'a>) -> bool {
        self.record(view).is_some() || self.ingresses(view).next().is_some()
    }

    /// Whether every path answers 503, since a guard of the ConfigMap is unknown or can't be served.
    pub fn is_refused(&self) -> bool {
        self.fault.is_some() || self.keys.has_unreadable_config_map || self.config.refusal != Refusal::None
    }

    pub fn ingresses<'v>(&self, view: &'v View<'a>) -> impl Iterator<Item = Ingress<'a>> + use<'a, 'v> {
        let classes = [Some(Some(self.name.clone())), self.takes_classless.then_some(None)];
        let linked = classes.into_iter().flatten().flat_map(|class| view.linked(&Link::Ingresses(class)));
        linked.filter_map(|named| Ingress::new(view, named))
    }

    /// The class's Ingresses under a link, the oldest first.
    pub fn linked(&self, view: &View<'a>, link: &Link) -> Vec<Ingress<'a>> {
        let is_member =
            |ingress: &Ingress<'_>| ingress.spec.class.as_ref().map_or(self.takes_classless, |name| *name == self.name);
        let mut members: Vec<_> =
            view.linked(link).filter_map(|named| Ingress::new(view, named)).filter(is_member).collect();
        members.sort_by_key(Ingress::seniority);
        members
    }

    /// The Ingresses that have a rule for a host, without canaries.
    pub fn mains(&self, view: &View<'a>, host: &str) -> Vec<Ingress<'a>> {
        let mut members = self.linked(view, &Link::Host(host.into()));
        members.retain(|ingress| !ingress.is_canary());
        members
    }

    pub fn settings(&self, ingress: Ingress<'a>) -> Settings<'a> {
        Settings::new(&ingress.parsed.keys, self.config)
    }

    pub fn global_settings(&self) -> Settings<'a> {
        Settings::of_class(self.config)
    }
}

fn class_spec(spec: &Spec) -> Option<&IngressClassSpec> {
    if let Spec::IngressClass(spec) = spec { Some(spec) } else { None }
}

/// The class of the Ingresses that name none. Of several defaults, none counts.
fn default_class<'a>(view: &View<'a>) -> Option<&'a str> {
    match Class::defaults(view).collect::<Vec<_>>()[..] {
        [] => {
            let id = ResourceId::new(ResourceKind::IngressClass, ObjectRef::new("", DEFAULT_CLASS));
            let is_implied = Class::is_built_in(view.options(), DEFAULT_CLASS) && view.resource(&id).is_none();
            is_implied.then_some(DEFAULT_CLASS)
        }
        [only] => Some(only),
        _ => None,
    }
}
