//! Every command but `run`.

pub mod check;
pub mod cleanup;
pub mod convert;
pub mod crds;
pub mod demo;
pub mod doctor;
pub mod explain;
mod files;
mod ingress_conversion;
pub mod manual;
pub mod release;
pub mod status;
pub mod tenant;
pub mod trace;
