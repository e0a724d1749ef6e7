//! MD5-crypt, and Apache's apr1, which differs from it only in its scheme's name.

use md5::{Digest, Md5};

pub(super) fn digest(password: &[u8], scheme: &str, salt: &[u8]) -> [u8; 16] {
    let mut digest = first_digest(password, scheme, salt);
    for round in 0..1000 {
        let (first, last) = if round % 2 == 1 { (password, &digest[..]) } else { (&digest[..], password) };
        let salt = if round % 3 == 0 { &[] } else { salt };
        let middle = if round % 7 == 0 { &[] } else { password };
        digest = md5(&[first, salt, middle, last]);
    }
    digest
}

fn first_digest(password: &[u8], scheme: &str, salt: &[u8]) -> [u8; 16] {
    let filler: Vec<u8> = md5(&[password, salt, password]).into_iter().cycle().take(password.len()).collect();
    let lengths = std::iter::successors(Some(password.len()), |length| Some(length / 2));
    let byte_for = |length: usize| if length % 2 == 1 { 0 } else { password[0] };
    let length_bits: Vec<u8> = lengths.take_while(|length| *length > 0).map(byte_for).collect();
    md5(&[password, b"$", scheme.as_bytes(), b"$", salt, &filler, &length_bits])
}

fn md5(parts: &[&[u8]]) -> [u8; 16] {
    parts.iter().fold(Md5::new(), Md5::chain_update).finalize().into()
}
