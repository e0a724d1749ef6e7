//! The pages of certificates, pools and machines, the form for a trace, and the page for a name that is not there.

use askama::Template;
use loadline_model::ObjectRef;

use super::{field, first_of, now, time};
use crate::admin::view::{BalancerView, CertificateView, OrderView, StatusView};
use crate::trace::Query;

const MAX_ROWS: usize = 500;

#[derive(Template)]
#[template(path = "certificates.html")]
struct Certificates<'a> {
    status: &'a StatusView,
    served: (Vec<(&'a BalancerView, &'a CertificateView)>, usize),
    orders: (Vec<&'a OrderView>, usize),
}

#[derive(Template)]
#[template(path = "pools.html")]
struct Pools<'a> {
    status: &'a StatusView,
}

#[derive(Template)]
#[template(path = "machines.html")]
struct Machines<'a> {
    status: &'a StatusView,
}

#[derive(Template)]
#[template(path = "missing.html")]
struct Missing<'a> {
    status: &'a StatusView,
    name: &'a ObjectRef,
}

#[derive(Template)]
#[template(path = "trace.html")]
struct Trace<'a> {
    status: &'a StatusView,
    form: &'a TraceForm,
    outcome: Option<Result<String, String>>,
}

pub struct TraceForm {
    url: String,
    method: String,
    /// One header on each line.
    headers: String,
}

impl TraceForm {
    pub fn of(form: &[u8]) -> Self {
        let [url, method, headers] = ["url", "method", "headers"].map(|name| field(form, name).unwrap_or_default());
        Self { url, method, headers }
    }

    pub fn query(&self) -> Query {
        Query {
            url: self.url.trim().into(),
            method: Some(self.method.trim().to_owned()).filter(|method| !method.is_empty()),
            headers: self.headers.lines().filter(|line| !line.trim().is_empty()).map(String::from).collect(),
            sni: None,
            balancer: None,
        }
    }
}

/// The certificates that are missing or expire first come first, and so do the orders that fail.
pub fn certificates(status: &StatusView) -> askama::Result<String> {
    let mut served = Vec::new();
    for balancer in &status.balancers {
        let mut own: Vec<_> = balancer.own_listeners().flat_map(|listener| &listener.certificates).collect();
        own.sort_by_key(|certificate| &certificate.source);
        own.dedup_by_key(|certificate| &certificate.source);
        served.extend(own.into_iter().map(|certificate| (balancer, certificate)));
    }
    served.sort_by_key(|(_, certificate)| certificate.not_after);
    let mut orders: Vec<_> = status.orders.iter().collect();
    orders.sort_by_key(|order| (order.last_error.is_none(), order.not_after));
    Certificates { status, served: first_of(served, MAX_ROWS), orders: first_of(orders, MAX_ROWS) }.render()
}

pub fn pools(status: &StatusView) -> askama::Result<String> {
    Pools { status }.render()
}

pub fn machines(status: &StatusView) -> askama::Result<String> {
    Machines { status }.render()
}

pub fn missing(status: &StatusView, name: &ObjectRef) -> askama::Result<String> {
    Missing { status, name }.render()
}

/// `outcome` is the trace's text, or why the form can't be traced.
pub fn trace(status: &StatusView, form: &TraceForm, outcome: Option<Result<String, String>>) -> askama::Result<String> {
    Trace { status, form, outcome }.render()
}
