//! Certificates, where they come from, and the vault that keeps Loadline's own.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::owner::OPERATOR_NAMESPACE;
use crate::{BalancerId, ObjectRef, hash_bytes};

/// Keeps a Secret from being deleted while a balancer uses it.
pub const IN_USE_FINALIZER: &str = "loadline.io/in-use";

/// Text that `Debug` doesn't show, so that it can't reach a log by accident.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Private(pub String);

impl fmt::Debug for Private {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(private)")
    }
}

/// A chain and its key, both PEM, that are known to belong together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    pub chain: String,
    pub key: Private,
    /// The host names that the certificate is valid for, in lower case.
    pub names: Vec<String>,
    /// The start of the validity period. This field and `not_after` are in seconds since 1970.
    pub not_before: i64,
    pub not_after: i64,
}

impl Certificate {
    pub fn is_for(&self, host: &str) -> bool {
        self.names.iter().any(|name| match name.strip_prefix("*.") {
            Some(parent) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(parent)),
            None => host.eq_ignore_ascii_case(name),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CertificateSource {
    /// A Secret's name or ID, which may come to exist later.
    Name(String),
    /// The ID or name of a Secret that must be usable now.
    Id(String),
    /// The Secret that admission resolved a `Name` or an `Id` to.
    /// The balancer then keeps its certificate if the ID is removed.
    Secret(ObjectRef),
    /// The name of a vault entry, which holds a copy of the certificate that is written in the Service.
    Inline(String),
    /// The domain to order a certificate for.
    Acme(String),
}

impl CertificateSource {
    pub fn secret(&self) -> Option<&ObjectRef> {
        if let Self::Secret(name) = self { Some(name) } else { None }
    }
}

/// A Secret of type `kubernetes.io/tls`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsSecret {
    pub ids: Vec<String>,
    /// The namespaces that may use a Secret that the operator shares. Empty means every namespace.
    pub namespaces: Vec<String>,
    /// The value of the Secret's `loadline.io/store` label.
    #[serde(default)]
    pub store: Option<String>,
    pub certificate: Option<Arc<Certificate>>,
    /// Why the Secret's current content is not a usable certificate.
    pub fault: Option<String>,
    /// The Secret's CA certificates for verifying peers, as PEM.
    pub ca: Option<Arc<str>>,
    /// True if the Secret has [`IN_USE_FINALIZER`].
    pub protected: bool,
    pub deleting: bool,
}

impl TlsSecret {
    /// Whether `namespace` may use this Secret. This applies only to Secrets in the operator's namespace.
    pub fn is_granted_to(&self, namespace: &str) -> bool {
        namespace == OPERATOR_NAMESPACE
            || self.namespaces.is_empty()
            || self.namespaces.iter().any(|granted| granted == namespace)
    }
}

/// An entry of the vault. It is stored, so its form follows the ledger's rules.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum VaultEntry {
    Inline {
        owner: BalancerId,
        certificate: Arc<Certificate>,
    },
    Order(Order),
    /// The ACME account's credentials, as JSON.
    Account(Private),
}

/// The state of the ACME order for one domain in one namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub certificate: Option<Arc<Certificate>>,
    /// The ACME directory of the CA that issued the certificate.
    #[serde(default)]
    pub directory: Option<String>,
    /// The open challenge. It is set only while the CA may try to validate it.
    pub challenge: Option<Challenge>,
    pub failure: Option<OrderFailure>,
}

impl Order {
    /// The order's name in the vault. It includes the namespace, so one namespace never gets another's certificate.
    pub fn name(namespace: &str, domain: &str) -> String {
        // A part of a Secret's name can't start with a hyphen.
        let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
        let readable: String = domain.replace('*', "any").chars().take(100).map(plain).collect();
        format!("acme.{}.{readable}-{:016x}", Self::owner(namespace), hash_bytes(domain.as_bytes()))
    }

    /// The form that a namespace takes in the name of a vault entry.
    pub fn owner(namespace: &str) -> &str {
        if namespace == OPERATOR_NAMESPACE { "shared.balancers" } else { namespace }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OrderFailure {
    pub message: String,
    /// The number of consecutive failures. It is 0 while a limit of the operator's holds the order back.
    pub count: u32,
    /// When to try again, in seconds since 1970.
    pub retry_at: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Challenge {
    pub kind: ChallengeKind,
    pub domain: String,
    pub token: String,
    pub key_authorization: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChallengeKind {
    Http01,
    TlsAlpn01,
}
