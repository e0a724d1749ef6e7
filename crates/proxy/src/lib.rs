//! The user-space data path.
//!
//! Each worker is a thread with its own runtime and its own socket for every listener, among which the kernel
//! spreads clients (`SO_REUSEPORT`). Where files are short a listener has one socket, whose worker spreads them. Workers
//! share a [`Listener`]'s configuration and counters, and no lock.

mod access_log;
mod bind;
mod budget;
mod common;
mod compat;
mod guard;
mod http;
#[cfg(feature = "legacy-tls")]
mod legacy;
mod listener;
mod listening;
mod proxy;
mod quota;
mod relay;
mod router;
mod session;
mod socket;
mod stream;
mod tcp;
mod udp;
mod worker;

pub use access_log::{dropped_log_lines, waiting_log_lines};
pub use compat::Route;
pub use http::FrontEndKind;
#[cfg(fuzzing)]
pub use http::fuzz as fuzz_password;
pub use listener::{Config, Counters, LATENCY_BOUNDS, Listener};
pub use listening::SharedSockets;
pub use proxy::{Http1Parser, Proxy, Sockets, raise_file_limit};
pub use relay::{FrozenRelay, RelayState};
pub use router::{BackendCounters, BackendKey, Router, ServerError};
#[cfg(fuzzing)]
pub use tcp::hello::fuzz as fuzz_hello;
#[cfg(fuzzing)]
pub use tcp::proxied::header::fuzz as fuzz_proxy_header;
pub use udp::FlowState;
