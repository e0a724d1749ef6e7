//! What a proxy in front of Loadline sends first.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| loadline_proxy::fuzz_proxy_header(bytes));
