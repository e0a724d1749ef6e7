//! The kernel path, in network namespaces and with no cluster. Needs root; `lab/run` starts it.

mod alerts;
mod bgp;
mod browser;
mod bypass;
mod dashboard;
mod direct;
mod disk;
mod exposure;
mod fleet;
mod handover;
mod hostnames;
mod lifetime;
mod model;
mod moves;
mod operating;
mod packets;
mod path_tests;
mod refusals;
mod resizing;
mod scenarios;
mod totals;
