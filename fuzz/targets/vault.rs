//! A stored entry of the vault, which must survive being written again.
#![no_main]

use loadline_state::vault_entry::{decode, encode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok((entry, details)) = decode(bytes) else { return };
    assert!(decode(&encode(&entry, &details)).is_ok_and(|again| again == (entry, details)));
});
