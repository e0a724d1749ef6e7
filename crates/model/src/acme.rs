//! What the operator allows ACME to do, and the progress of an order.

use serde::{Deserialize, Serialize};

use crate::Private;

/// The annotation, or the listener's option, by which a Gateway, a ListenerSet or an Ingress asks for certificates.
pub const ACME_KEY: &str = "loadline.io/acme";
/// The label in the operator's DNS zone under which it answers DNS-01 challenges.
pub const ACME_LABEL: &str = "_acme";

/// Whether this value of [`ACME_KEY`] asks for certificates.
pub fn turns_acme_on(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case("true")
}

/// Lets namespaces order certificates for names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CertificatePolicy {
    /// Empty means every namespace.
    pub namespaces: Vec<String>,
    /// Each stands for itself and every name under it. Empty means every name.
    pub domains: Vec<String>,
    pub most_names: Option<u32>,
    pub orders_a_week: Option<u32>,
    pub dns_updates: Option<DnsUpdates>,
}

/// A name server that takes updates by RFC 2136.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DnsUpdates {
    /// A host and a port.
    pub server: String,
    pub zone: String,
    pub key_name: String,
    /// The name of the TSIG algorithm, such as `hmac-sha256`.
    pub algorithm: String,
    /// The name of the Secret that has the key, in the operator's namespace.
    pub key_secret: String,
}

/// Whether `name` is `domain`, or is under it.
pub fn is_within(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// The name at which a CA looks for the answer to a DNS-01 challenge.
pub fn challenge_record(domain: &str) -> String {
    format!("_acme-challenge.{}", domain.trim_start_matches("*."))
}

/// The fields that [`Order`](crate::Order) lacks. They are stored beside it, where the first release passes over them.
/// Times are seconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct OrderDetails {
    /// Only the entry of the order's first name has this.
    pub open: Option<OpenOrder>,
    /// The answer to an open DNS-01 challenge.
    pub txt: Option<TxtRecord>,
    pub issued_at: i64,
    /// When the name got its first certificate, and a number that the names of that order share.
    pub first_order: Option<(i64, u64)>,
    /// The time that was chosen from the CA's renewal information.
    pub renew_at: Option<i64>,
    /// How many certificates in a row were replaced while they were young.
    pub early_renewals: u32,
    /// The time that the CA's `Retry-After` gave.
    pub throttled_until: Option<i64>,
    /// A hash of the name's DNS records and settings when its order last failed.
    pub setup_at_failure: Option<u64>,
}

/// An order whose challenges are met. It is stored before the CA gets its key, so any machine can fetch the result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OpenOrder {
    pub directory: String,
    pub url: String,
    pub namespace: String,
    pub domains: Vec<String>,
    /// The certificate's key, as PEM.
    pub key: Private,
}

impl OpenOrder {
    pub fn new(directory: String, url: String, namespace: String, domains: Vec<String>, key: Private) -> Self {
        Self { directory, url, namespace, domains, key }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TxtRecord {
    /// This is in lower case, with no final dot.
    pub name: String,
    pub text: String,
}

impl TxtRecord {
    pub fn new(name: String, text: String) -> Self {
        Self { name, text }
    }
}
