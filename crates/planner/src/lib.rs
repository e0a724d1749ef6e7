//! Every decision that Loadline makes, as pure functions of its [`Inputs`](loadline_model::Inputs).
//!
//! `admit` turns one owner's object into the writes that its balancer needs, and `resolve` turns one balancer into what
//! a machine must do. Both read through a view that records what they read, so the [`Planner`] knows which of them each
//! change of input affects.
#![forbid(unsafe_code)]

mod accepted;
mod acme;
mod admit;
mod bars;
mod bgp;
mod children;
mod compat;
mod fleet;
mod gateway;
mod guards;
mod hosts;
mod ingress;
mod inventory;
mod links;
mod machine;
mod missing;
mod options;
mod path;
mod planner;
mod queue;
mod resolve;
mod world;

pub use acme::{WantedCertificate, WantedOrder, wanted_orders};
pub use admit::Judgement;
pub use missing::Missing;
pub use options::{Acme, Options, Site};
pub use planner::{Planner, PoolUsage, Settled, effect};
