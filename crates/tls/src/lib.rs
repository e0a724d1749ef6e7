//! Certificates, and rustls' configurations for both sides. The only I/O is to read the machine's CAs, once.
#![forbid(unsafe_code)]

mod certificate;
mod chain;
mod client;
mod describe;
mod keys;
mod server;
mod suites;
#[cfg(test)]
mod tests;
mod verifiers;

use std::sync::{Arc, LazyLock};

pub use certificate::{
    authorities, certificates, fingerprint, is_ca_bundle, new_key, read_certificate, self_signed, signing_request,
};
#[cfg(fuzzing)]
pub use chain::fuzz as fuzz_certificate;
pub use client::Client;
pub use describe::{issuer, subject_and_issuer, to_pem};
use rustls::crypto::CryptoProvider;
pub use server::{Names, Server};
pub use suites::{Support, is_named, support};
pub use verifiers::ClientVerifier;

pub const ALPN_HTTP2: &[u8] = b"h2";
pub const ALPN_HTTP1: &[u8] = b"http/1.1";
/// The ALPN protocols that an HTTP listener accepts, in order of preference.
pub const ALPN_OF_HTTP: [&[u8]; 3] = [ALPN_HTTP2, ALPN_HTTP1, b"http/1.0"];

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
