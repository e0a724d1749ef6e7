//! Writes a digest as the MD5 and SHA variants of crypt do: in their base64, with its bytes in an order of their own.

pub(super) const ALPHABET: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

pub(super) const MD5_ORDER: [u8; 16] = [12, 6, 0, 13, 7, 1, 14, 8, 2, 15, 9, 3, 5, 10, 4, 11];
pub(super) const SHA256_ORDER: [u8; 32] = [
    20, 10, 0, 11, 1, 21, 2, 22, 12, 23, 13, 3, 14, 4, 24, 5, 25, 15, 26, 16, 6, 17, 7, 27, 8, 28, 18, 29, 19, 9, 30,
    31,
];
pub(super) const SHA512_ORDER: [u8; 64] = [
    42, 21, 0, 1, 43, 22, 23, 2, 44, 45, 24, 3, 4, 46, 25, 26, 5, 47, 48, 27, 6, 7, 49, 28, 29, 8, 50, 51, 30, 9, 10,
    52, 31, 32, 11, 53, 54, 33, 12, 13, 55, 34, 35, 14, 56, 57, 36, 15, 16, 58, 37, 38, 17, 59, 60, 39, 18, 19, 61, 40,
    41, 20, 62, 63,
];

pub(super) fn encode<const N: usize>(digest: [u8; N], order: [u8; N]) -> Vec<u8> {
    let characters = |group: &[u8]| {
        let bits = group.iter().rev().fold(0, |bits, index| bits << 8 | usize::from(digest[usize::from(*index)]));
        (0..=group.len()).map(move |place| ALPHABET[bits >> (6 * place) & 63])
    };
    order.chunks(3).flat_map(characters).collect()
}
