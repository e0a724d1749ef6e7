//! A member's reply to a probe, in HTTP/1.1 or HTTP/2.
#![no_main]

use loadline_model::HttpCheck;
use tokio::runtime::{Builder, Runtime};

thread_local!(static RUNTIME: Runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let check = HttpCheck {
        path: "/".into(),
        host: None,
        method: None,
        version: None,
        tls: false,
        statuses: vec![200..=299],
        body: Some("well".into()),
        body_is_pattern: bytes.len().is_multiple_of(2),
        body_is_barred: false,
    };
    RUNTIME.with(|runtime| runtime.block_on(loadline_members::fuzz_probe(&check, bytes.starts_with(&[0]), bytes)));
});
