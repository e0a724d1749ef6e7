//! nginx's normal form of a path: every escape is decoded once, dot segments are resolved and slashes are merged.

use std::borrow::Cow;

use crate::percent;

/// Patterns need text, but a decoded path may have bytes that are no UTF-8. The character at this number plus such a
/// byte stands for it. These are the last characters of Unicode, which are for private use.
const BYTE_BASE: u32 = 0x10_ff00;

/// Why nginx answers 400 to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    NoSlash,
    StrayPercent,
    Nul,
    AboveRoot,
}

impl Fault {
    pub fn details(self) -> &'static str {
        match self {
            Self::NoSlash => "doesn't start with a slash",
            Self::StrayPercent => "has a % with no two hexadecimal digits after it; write %25 for a percent sign",
            Self::Nul => "has %00, where some servers would end it",
            Self::AboveRoot => "has a .. that leads above the root",
        }
    }
}

/// Borrows a path that is normal already. A path with a [`fault`] has a normal form too, so that it finds a route.
pub(crate) fn normal(path: &str) -> Cow<'_, str> {
    if is_ordinary(path) { path.into() } else { text(&resolve(path).0).into() }
}

pub(crate) fn fault(path: &str) -> Option<Fault> {
    if is_ordinary(path) { None } else { resolve(path).1 }
}

/// The bytes that a normal path, or a part of one, stands for.
pub(crate) fn bytes(normal: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(normal.len());
    for character in normal.chars() {
        match byte_behind(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes
}

/// Whether a path is in the normal form. This takes one scan.
fn is_ordinary(path: &str) -> bool {
    let path = path.as_bytes();
    let is_ordinary_at = |(at, byte): (usize, &u8)| match byte {
        b'/' => {
            !matches!(path[at + 1..], [b'/', ..] | [b'.'] | [b'.', b'/', ..] | [b'.', b'.'] | [b'.', b'.', b'/', ..])
        }
        // In UTF-8, each character that stands for a byte starts with 0xf4.
        b'%' | b'#' | 0 | 0xf4 => false,
        _ => true,
    };
    path.starts_with(b"/") && path.iter().enumerate().all(is_ordinary_at)
}

fn resolve(path: &str) -> (Vec<u8>, Option<Fault>) {
    let path = path.split_once('#').map_or(path, |(path, _)| path);
    let decoded = percent::decode(path);
    let (mut names, mut has_final_slash, mut is_above_root) = (Vec::new(), false, false);
    for name in decoded.split(|byte| *byte == b'/') {
        has_final_slash = matches!(name, b"" | b"." | b"..");
        match name {
            b"" | b"." => {}
            b".." => is_above_root |= names.pop().is_none(),
            _ => names.push(name),
        }
    }
    names.extend(has_final_slash.then_some(&b""[..]));
    let faults = [
        (!path.starts_with('/'), Fault::NoSlash),
        (percent::bytes(path).any(|decoded| decoded.is_stray_percent()), Fault::StrayPercent),
        (decoded.contains(&0), Fault::Nul),
        (is_above_root, Fault::AboveRoot),
    ];
    let resolved = names.into_iter().flat_map(|name| b"/".iter().chain(name)).copied().collect();
    (resolved, faults.into_iter().find_map(|(applies, fault)| applies.then_some(fault)))
}

/// The inverse of [`bytes`].
fn text(bytes: &[u8]) -> String {
    let stand_in = |byte: u8| char::from_u32(BYTE_BASE + u32::from(byte));
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match byte_behind(character) {
                Some(_) => text.extend(character.encode_utf8(&mut [0; 4]).bytes().filter_map(stand_in)),
                None => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().copied().filter_map(stand_in));
    }
    text
}

fn byte_behind(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(BYTE_BASE)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_read_as_nginx_reads_it() {
        for (sent, expected) in [
            ("/x/..", "/"),
            ("/x/.", "/x/"),
            ("/x//../y", "/y"),
            ("/x%2f..%2Fy", "/y"),
            ("/%252e", "/%2e"),
            ("/x%3Fy%23z", "/x?y#z"),
            ("/x#y/../../z", "/x"),
            ("/caf%c3%a9%0a", "/café\n"),
        ] {
            assert_eq!((&*normal(sent), fault(sent)), (expected, None), "{sent}");
        }
    }

    #[test]
    fn an_ordinary_path_is_not_copied() {
        for path in ["/", "/a/", "/.well-known/..a/...", "/x;p/..;/\\y", "/café"] {
            assert!(matches!(normal(path), Cow::Borrowed(same) if same == path), "{path}");
        }
    }

    #[test]
    fn a_path_that_nginx_refuses_has_a_fault() {
        use Fault::*;
        let faults =
            ["*", "", "/x%", "/x%4", "/x%zz", "/x%00", "/..", "/x/%2e%2e/../y"].map(|path| fault(path).unwrap());
        assert_eq!(faults, [NoSlash, NoSlash, StrayPercent, StrayPercent, StrayPercent, Nul, AboveRoot, AboveRoot]);
    }

    #[test]
    fn bytes_that_are_no_text_survive_the_normal_form() {
        for path in ["/%ff%c3/é", "/%F4%8F%BC%AF", "/\u{10ff2f}"] {
            assert_eq!(bytes(&normal(path)), *percent::decode(path), "{path}");
        }
    }
}
