//! Elects the machine that holds each address, and announces the address to the network.
//!
//! An address is never put on an interface, where the kernel would go on answering for it after this process froze
//! or died. Every machine receives it through a local route, and only its holder answers ARP and NDP.

mod announcer;
mod bgp;
mod compat;
mod election;
mod interfaces;
mod layer2;
mod routes;
mod task;

pub use announcer::{AddressState, Announcer, AnnouncerState, Listening, Offer, Options, Report};
pub use bgp::{PeerState, PeerStates};
#[expect(deprecated, reason = "released names stay exported")]
pub use compat::Bequest;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub use election::simulation::Simulated;
pub use election::{DeletedPods, Peers};
pub use interfaces::Network;
pub use routes::remove_routes;

/// The entry points for the targets in `fuzz/`.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::bgp::fuzz::{bfd, bgp};
    pub use crate::election::fuzz::membership;
    pub use crate::layer2::fuzz as neighbours;
}
