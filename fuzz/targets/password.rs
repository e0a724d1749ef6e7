//! A line of an htpasswd file, and a client's Authorization header on the next line.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| loadline_proxy::fuzz_password(bytes));
