//! Reads and writes the percent escapes of a URL.

use std::borrow::Cow;

/// Which bytes a segment of a normal path has unescaped. It is a table, since each byte of each path is looked up.
static PLAIN: [bool; 256] = {
    let (mut table, mut at) = ([false; 256], 0);
    while at < table.len() {
        let byte = at as u8;
        table[at] = is_unreserved(byte) || matches!(byte, b'!' | b'$' | b'&'..=b',' | b':' | b'=' | b'@');
        at += 1;
    }
    table
};

/// One byte of a decoded text.
#[derive(Clone, Copy)]
pub(crate) struct Decoded<'a> {
    pub byte: u8,
    /// The byte itself, or its escape.
    pub spelling: &'a [u8],
    /// Where the spelling ends in the text.
    pub end: usize,
}

impl Decoded<'_> {
    pub fn is_escaped(self) -> bool {
        self.spelling.len() > 1
    }

    /// Whether this is a percent sign that starts no escape.
    pub fn is_stray_percent(self) -> bool {
        self.spelling == b"%"
    }
}

/// Whether a byte means the same with and without an escape (RFC 3986, section 2.3).
pub(crate) const fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')
}

pub(crate) fn is_plain(byte: u8) -> bool {
    PLAIN[usize::from(byte)]
}

pub(crate) fn unescape(high: u8, low: u8) -> Option<u8> {
    u8::try_from(char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?).ok()
}

pub(crate) fn bytes(text: &str) -> impl Iterator<Item = Decoded<'_>> {
    let (text, mut end) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        let start = end;
        let escaped = if let [b'%', high, low, ..] = text[start..] { unescape(high, low) } else { None };
        let byte = escaped.or(text.get(start).copied())?;
        end += if escaped.is_some() { 3 } else { 1 };
        Some(Decoded { byte, spelling: &text[start..end], end })
    })
}

/// Decodes each escape once. A percent sign that starts no escape stays.
pub(crate) fn decode(text: &str) -> Cow<'_, [u8]> {
    if text.contains('%') { bytes(text).map(|decoded| decoded.byte).collect() } else { text.as_bytes().into() }
}

/// Appends a byte as a segment of a normal path spells it.
pub(crate) fn push(text: &mut String, byte: u8) {
    push_bytes(text, &[byte], is_plain);
}

/// Appends bytes, and escapes all but those of ASCII that `stays` accepts.
pub(crate) fn push_bytes(text: &mut String, bytes: &[u8], stays: impl Fn(u8) -> bool) {
    const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
    for &byte in bytes {
        if byte.is_ascii() && stays(byte) {
            text.push(byte.into());
        } else {
            text.extend([b'%', DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]].map(char::from));
        }
    }
}

/// Appends text, and escapes its control characters, the characters in `also`, and bytes that are no UTF-8.
pub(crate) fn push_text(text: &mut String, bytes: &[u8], also: &[char]) {
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() || also.contains(&character) {
                push_bytes(text, character.encode_utf8(&mut [0; 4]).as_bytes(), |_| false);
            } else {
                text.push(character);
            }
        }
        push_bytes(text, chunk.invalid(), |_| false);
    }
}

/// Whether nginx leaves a byte unescaped in a path.
pub(crate) fn stays_in_path(byte: u8) -> bool {
    is_plain(byte) || b"/;[]".contains(&byte)
}

/// Whether nginx leaves a byte of a path unescaped when it moves that to the query.
pub(crate) fn stays_in_query(byte: u8) -> bool {
    stays_in_path(byte) && !b"&+;".contains(&byte)
}
