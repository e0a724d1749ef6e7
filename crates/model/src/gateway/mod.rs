//! The objects of Gateway API's standard channel, field for field.
//!
//! A field that a later version may give more values is text here, so that the planner can report an unknown value in
//! the object's status.

mod gateways;
mod policies;
mod references;
mod routes;

pub use gateways::*;
pub use policies::*;
pub use references::*;
pub use routes::*;

pub const GROUP: &str = "gateway.networking.k8s.io";
/// The `controllerName` of the GatewayClasses that Loadline serves.
pub const CONTROLLER: &str = "loadline.io/gateway";
/// The chart's GatewayClass. A folder has it too, unless it declares a class of this name.
pub const DEFAULT_CLASS: &str = "loadline";
/// Marks a class that the leader created, and that an uninstall must therefore delete.
pub const CREATED_KEY: &str = "loadline.io/created-by-leader";
