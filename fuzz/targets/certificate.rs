//! A certificate that a client or a member shows, through Loadline's own verification and description.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| loadline_tls::fuzz_certificate(bytes));
