//! The crypt of early Unix. Its salt changes DES itself, so no library of ciphers can compute it.
//!
//! The tables are those of FIPS 46-3, which numbers bits from 1 at the most significant.

use super::crypt_text::ALPHABET;

const KEY_CHOICE: [u8; 56] = [
    57, 49, 41, 33, 25, 17, 9, 1, 58, 50, 42, 34, 26, 18, 10, 2, 59, 51, 43, 35, 27, 19, 11, 3, 60, 52, 44, 36, 63, 55,
    47, 39, 31, 23, 15, 7, 62, 54, 46, 38, 30, 22, 14, 6, 61, 53, 45, 37, 29, 21, 13, 5, 28, 20, 12, 4,
];
const ROUND_KEY_CHOICE: [u8; 48] = [
    14, 17, 11, 24, 1, 5, 3, 28, 15, 6, 21, 10, 23, 19, 12, 4, 26, 8, 16, 7, 27, 20, 13, 2, 41, 52, 31, 37, 47, 55, 30,
    40, 51, 45, 33, 48, 44, 49, 39, 56, 34, 53, 46, 42, 50, 36, 29, 32,
];
const KEY_SHIFTS: [u8; 16] = [1, 1, 2, 2, 2, 2, 2, 2, 1, 2, 2, 2, 2, 2, 2, 1];
/// Each row has its 16 entries as hexadecimal digits.
const S_BOXES: [[u64; 4]; 8] = [
    [0xE4D12FB83A6C5907, 0x0F74E2D1A6CB9538, 0x41E8D62BFC973A50, 0xFC8249175B3EA06D],
    [0xF18E6B34972DC05A, 0x3D47F28EC01A69B5, 0x0E7BA4D158C6932F, 0xD8A13F42B67C05E9],
    [0xA09E63F51DC7B428, 0xD709346A285ECBF1, 0xD6498F30B12C5AE7, 0x1AD069874FE3B52C],
    [0x7DE3069A1285BC4F, 0xD8B56F03472C1AE9, 0xA690CB7DF13E5284, 0x3F06A1D8945BC72E],
    [0x2C417AB6853FD0E9, 0xEB2C47D150FA3986, 0x421BAD78F9C5630E, 0xB8C71E2D6F09A453],
    [0xC1AF92680D34E75B, 0xAF427C9561DE0B38, 0x9EF528C3704A1DB6, 0x432C95FABE17608D],
    [0x4B2EF08D3C975A61, 0xD0B7491AE35C2F86, 0x14BDC37EAF680592, 0x6BD814A7950FE23C],
    [0xD2846FB1A93E50C7, 0x1FD8A374C56B0E92, 0x7B419CE206ADF358, 0x21E74A8DFC90356B],
];
const ROUND_PERMUTATION: [u8; 32] = [
    16, 7, 20, 21, 29, 12, 28, 17, 1, 15, 23, 26, 5, 18, 31, 10, 2, 8, 24, 14, 32, 27, 3, 9, 19, 13, 30, 6, 22, 11, 4,
    25,
];
const FINAL_PERMUTATION: [u8; 64] = [
    40, 8, 48, 16, 56, 24, 64, 32, 39, 7, 47, 15, 55, 23, 63, 31, 38, 6, 46, 14, 54, 22, 62, 30, 37, 5, 45, 13, 53, 21,
    61, 29, 36, 4, 44, 12, 52, 20, 60, 28, 35, 3, 43, 11, 51, 19, 59, 27, 34, 2, 42, 10, 50, 18, 58, 26, 33, 1, 41, 9,
    49, 17, 57, 25,
];

/// The 11 characters that follow the salt in a hash. Only the password's first 8 bytes count.
pub(super) fn digest(password: &[u8], salt: [u8; 2]) -> Option<Vec<u8>> {
    let [low, high] = salt.map(|character| ALPHABET.iter().position(|other| *other == character));
    let swapped_bits = u64::from(((high? << 6 | low?) as u32).reverse_bits() >> 8);
    let keys = round_keys(password);
    let (mut left, mut right) = (0, 0);
    for _ in 0..25 {
        for key in keys {
            (left, right) = (right, left ^ round(right, key, swapped_bits));
        }
        (left, right) = (right, left);
    }
    let block = u128::from(permute(u64::from(left) << 32 | u64::from(right), 64, &FINAL_PERMUTATION)) << 2;
    Some((0..11).rev().map(|place| ALPHABET[(block >> (6 * place)) as usize & 63]).collect())
}

fn round_keys(password: &[u8]) -> [u64; 16] {
    const HALF: u64 = (1 << 28) - 1;
    let key = u64::from_be_bytes(std::array::from_fn(|index| password.get(index).map_or(0, |byte| byte << 1)));
    let key = permute(key, 64, &KEY_CHOICE);
    let mut halves = [key >> 28, key & HALF];
    KEY_SHIFTS.map(|shift| {
        halves = halves.map(|half| (half << shift | half >> (28 - shift)) & HALF);
        permute(halves[0] << 28 | halves[1], 56, &ROUND_KEY_CHOICE)
    })
}

fn round(half: u32, key: u64, swapped_bits: u64) -> u32 {
    let expanded = (0..8).fold(0, |bits, group| bits << 6 | u64::from(half.rotate_left(4 * group + 5) & 63));
    let difference = (expanded >> 24 ^ expanded) & swapped_bits;
    let input = expanded ^ difference ^ difference << 24 ^ key;
    let output = S_BOXES.iter().enumerate().fold(0, |bits, (group, rows)| {
        let six = (input >> (42 - 6 * group)) as usize & 63;
        let (row, column) = (six >> 4 & 2 | six & 1, six >> 1 & 15);
        bits << 4 | rows[row] >> (60 - 4 * column) & 15
    });
    permute(output, 32, &ROUND_PERMUTATION) as u32
}

fn permute(input: u64, width: u8, table: &[u8]) -> u64 {
    table.iter().fold(0, |bits, place| bits << 1 | input >> (width - place) & 1)
}
