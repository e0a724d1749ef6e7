//! Loadline's plain data. It makes no decisions and has no defaults: those belong to the dialects and the planner.
//!
//! [`Inputs`] are admitted into the [`Ledger`], which holds each balancer's [`Intent`], and resolved into a
//! [`BalancerSpec`] for each balancer and machine.
#![forbid(unsafe_code)]

mod acme;
mod address_filter;
mod allow;
mod bgp;
mod certificate;
mod compat;
mod diagnostic;
mod filter;
mod fleet;
pub mod gateway;
mod guard_keys;
mod guard_settings;
mod guards;
mod hash;
pub mod ingress;
mod input;
mod inputs;
mod intent;
mod inventory;
mod job;
mod ledger;
mod matching;
mod names;
mod net;
mod owner;
mod password;
mod pattern;
mod placement;
mod plan;
mod policy;
mod probe_report;
mod report;
mod resource;
mod responses;
mod route;
mod route_tls;
mod routing;
mod rule_conditions;
mod service;
mod sharing;
mod spec;
mod template;
mod tls;

pub use acme::*;
pub use address_filter::AddressFilter;
pub use allow::*;
pub use bgp::*;
pub use certificate::*;
pub use compat::*;
pub use diagnostic::*;
pub use filter::*;
pub use fleet::*;
pub use guard_settings::*;
pub use guards::*;
pub use hash::*;
pub use input::*;
pub use inputs::*;
pub use intent::*;
pub use inventory::*;
pub use job::*;
pub use ledger::*;
pub use matching::*;
pub use names::*;
pub use net::*;
pub use owner::*;
pub use password::*;
pub use pattern::*;
pub use placement::*;
pub use plan::*;
pub use policy::*;
pub use probe_report::*;
pub use report::*;
pub use resource::*;
pub use responses::*;
pub use route::*;
pub use route_tls::*;
pub use routing::*;
pub use rule_conditions::*;
pub use service::*;
pub use sharing::*;
pub use spec::*;
pub use template::*;
pub use tls::*;

/// Lets serde omit a field that has its default value, so that adding a field doesn't rewrite older records.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
