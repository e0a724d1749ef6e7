//! The object that a balancer or a route belongs to.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{BalancerId, HOSTNAME_BALANCER, Job, ObjectRef, Record, ResourceId, ResourceKind, hash_bytes};

/// The namespace in a SharedBalancer's stored name. No real namespace can have this name.
pub(crate) const OPERATOR_NAMESPACE: &str = "_shared";
/// The suffix of a KubeLB LoadBalancer's stored name. No Service's name has a dot.
const KUBELB_SUFFIX: &str = ".lb";
const GATEWAY_SUFFIX: &str = ".gateway";
/// It has two dots, so that a class's ID can't be taken for a Service's.
const CLASS_SUFFIX: &str = ".ingress.class";
/// The longest name of a Gateway that fits into a balancer's ID of 253 bytes, beside a namespace and the suffix.
const MAX_GATEWAY_NAME: usize = 180;

/// An object that asks for a balancer or a route, and that gets its status and Events.
///
/// The ledger and [`Inputs`](crate::Inputs) key every owner by an [`ObjectRef`], its *stored name*. Only this module
/// knows how a stored name encodes the kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Owner {
    Service(ObjectRef),
    /// A SharedBalancer, which has no namespace.
    Shared(String),
    /// A LoadBalancer object of KubeLB's.
    KubeLb(ObjectRef),
    /// Make this variant with [`Owner::gateway`].
    Gateway(ObjectRef),
    IngressClass(String),
    /// A route, a ListenerSet or an Ingress. It has a part in another's balancer, and no record.
    Attached(ResourceId),
}

impl Owner {
    /// The inverse of [`Owner::stored_name`].
    pub fn of(stored: &ObjectRef) -> Self {
        let without = |suffix| stored.name.strip_suffix(suffix).map(|name| ObjectRef::new(&stored.namespace, name));
        match (without(KUBELB_SUFFIX), without(GATEWAY_SUFFIX)) {
            (Some(name), _) => Self::KubeLb(name),
            _ if stored.namespace == OPERATOR_NAMESPACE => match stored.name.strip_suffix(CLASS_SUFFIX) {
                Some(name) => Self::IngressClass(name.into()),
                None => Self::Shared(stored.name.clone()),
            },
            (_, Some(name)) => Self::Gateway(name),
            _ => Self::Service(stored.clone()),
        }
    }

    /// The owner for a Gateway. A name that is too long for the ledger ends in its hash instead.
    pub fn gateway(ObjectRef { namespace, name }: &ObjectRef) -> Self {
        let start = name.get(..MAX_GATEWAY_NAME - 16).filter(|_| name.len() > MAX_GATEWAY_NAME);
        let shortened = start.map(|start| format!("{start}{:016x}", hash_bytes(name.as_bytes())));
        Self::Gateway(ObjectRef::new(namespace, shortened.as_ref().unwrap_or(name)))
    }

    /// The SharedBalancer that serves the hostnames of all KubeLB LoadBalancers.
    pub fn hostnames() -> Self {
        Self::Shared(HOSTNAME_BALANCER.into())
    }

    pub fn stored_name(&self) -> ObjectRef {
        match self {
            Self::Service(name) => name.clone(),
            Self::Shared(name) => ObjectRef::new(OPERATOR_NAMESPACE, name),
            Self::KubeLb(name) => ObjectRef::new(&name.namespace, format!("{}{KUBELB_SUFFIX}", name.name)),
            Self::Gateway(name) => ObjectRef::new(&name.namespace, format!("{}{GATEWAY_SUFFIX}", name.name)),
            Self::IngressClass(name) => ObjectRef::new(OPERATOR_NAMESPACE, format!("{name}{CLASS_SUFFIX}")),
            Self::Attached(id) => ObjectRef::new(&id.name.namespace, format!("{}.{}", id.name.name, id.kind.name())),
        }
    }

    /// The ID of this owner's record in the ledger.
    pub fn id(&self) -> BalancerId {
        BalancerId::of(&self.stored_name())
    }

    /// The object's `kind` in Kubernetes.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Service(_) => "Service",
            Self::Shared(_) => "SharedBalancer",
            Self::KubeLb(_) => "LoadBalancer",
            Self::Gateway(_) => ResourceKind::Gateway.name(),
            Self::IngressClass(_) => ResourceKind::IngressClass.name(),
            Self::Attached(id) => id.kind.name(),
        }
    }

    /// What messages call the object. The kinds that take a Service's keys and fields go by that word.
    pub fn noun(&self) -> &'static str {
        match self {
            Self::Shared(_) | Self::KubeLb(_) => "Service",
            _ => self.kind(),
        }
    }

    /// The object's name in Kubernetes.
    pub fn name(&self) -> &str {
        match self {
            Self::Service(name) | Self::KubeLb(name) | Self::Gateway(name) => &name.name,
            Self::Attached(id) => &id.name.name,
            Self::Shared(name) | Self::IngressClass(name) => name,
        }
    }

    /// The object's namespace in Kubernetes, if its kind has one.
    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::Service(name) | Self::KubeLb(name) | Self::Gateway(name) => Some(&name.namespace),
            Self::Attached(id) => Some(&id.name.namespace),
            Self::Shared(_) | Self::IngressClass(_) => None,
        }
    }

    /// The namespace that status, metrics and logs show.
    pub fn shown_namespace(&self) -> &str {
        self.namespace().unwrap_or(OPERATOR_NAMESPACE)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind(), self.name()),
            None => write!(f, "{} {}", self.kind(), self.name()),
        }
    }
}

impl BalancerId {
    /// The ID for an owner's stored name. A namespace can hold no dot, and a SharedBalancer's ID has none.
    pub fn of(stored: &ObjectRef) -> Self {
        match stored.namespace.as_str() {
            OPERATOR_NAMESPACE => Self(stored.name.clone()),
            namespace => Self(format!("{namespace}.{}", stored.name)),
        }
    }

    /// The inverse of [`BalancerId::of`].
    pub fn service(&self) -> Option<ObjectRef> {
        let (namespace, name) =
            self.0.split_once('.').filter(|_| !self.0.ends_with(CLASS_SUFFIX)).unwrap_or((OPERATOR_NAMESPACE, &self.0));
        (!name.is_empty()).then(|| ObjectRef::new(namespace, name))
    }

    /// The inverse of [`Owner::id`].
    pub fn owner(&self) -> Option<Owner> {
        self.service().as_ref().map(Owner::of)
    }
}

impl Record {
    pub fn owner(&self) -> Owner {
        Owner::of(&self.service)
    }
}

impl Job {
    pub fn owner(&self) -> Owner {
        Owner::of(&self.service)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_keeps_the_id_that_the_first_release_stored() {
        let web = ObjectRef::new("shop", "web");
        for (owner, id) in [
            (Owner::Service(web.clone()), "shop.web"),
            (Owner::KubeLb(web), "shop.web.lb"),
            (Owner::KubeLb(ObjectRef::new("shop", "a.lb")), "shop.a.lb.lb"),
            (Owner::Shared("edge".into()), "edge"),
            (Owner::gateway(&ObjectRef::new("shop", "a.lb")), "shop.a.lb.gateway"),
            (Owner::IngressClass("a.b".into()), "a.b.ingress.class"),
        ] {
            assert_eq!((owner.id().0.as_str(), owner.id().owner()), (id, Some(owner.clone())));
        }
    }
}
