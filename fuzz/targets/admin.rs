//! What the admin port and the machines' TCP port parse themselves: a request to trace, and another machine's message.
#![no_main]
#![allow(dead_code, reason = "the two files are part of the program, which uses the rest of them")]

#[path = "../../crates/loadline/src/trace/query.rs"]
mod query;
#[path = "../../crates/loadline/src/admin/fleet/wire.rs"]
mod wire;

use tokio::runtime::{Builder, Runtime};

thread_local!(static RUNTIME: Runtime = Builder::new_current_thread().build().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(query) = query::Query::from_json(bytes) {
        let _ = query.read();
    }
    let receive = async {
        let stream = tokio::io::join(bytes, tokio::io::sink());
        wire::Session::open(stream, wire::Side::Answering, b"secret", "m1").await?.receive().await
    };
    assert!(RUNTIME.with(|runtime| runtime.block_on(receive)).is_err(), "a message with no signature was accepted");
});
