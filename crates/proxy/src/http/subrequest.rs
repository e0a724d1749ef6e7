//! Builds the head of a request that Loadline makes on a client's behalf, to authenticate it or for an error page.

use loadline_http::{Fields, RequestHead, Version, header_fault};
use loadline_model::{Piece, Template};

/// A head with the client's headers, for a request that has no body and asks for no upgrade.
pub(super) fn head<'a>(original: &RequestHead<'a>, method: &'a str, target: String) -> RequestHead<'a> {
    let mut fields = original.fields.clone();
    fields.remove_hop_by_hop();
    fields.remove("content-length");
    // Some servers answer 411 to such a request if it states no length.
    if matches!(method, "POST" | "PUT" | "PATCH") {
        fields.append("content-length", &b"0"[..]);
    }
    let target = if target.starts_with('/') { target } else { format!("/{target}") };
    RequestHead::new(method, target, Version::Http11, fields)
}

pub(super) fn variable(piece: Piece) -> Template {
    [piece].into_iter().collect()
}

/// Replaces a header in every spelling, unless it frames or addresses the request. An empty value only removes it.
/// The value must have no control characters, as one from `Context::expand_header` has none.
pub(super) fn set_field<'a>(fields: &mut Fields<'a>, name: &'a str, value: &str) {
    if header_fault(name, None).is_some() {
        return;
    }
    remove_every_spelling(fields, name);
    if !value.is_empty() {
        fields.append(name, value.as_bytes().to_vec());
    }
}

/// Many servers read an underscore in a header's name as a hyphen, and some read other punctuation so too.
pub(super) fn is_same_name(one: &str, other: &str) -> bool {
    let normal = |byte: u8| if byte.is_ascii_alphanumeric() { byte.to_ascii_lowercase() } else { b'-' };
    one.len() == other.len() && one.bytes().map(normal).eq(other.bytes().map(normal))
}

pub(super) fn remove_every_spelling(fields: &mut Fields<'_>, name: &str) {
    let spellings: Vec<String> =
        fields.iter().filter(|(other, _)| is_same_name(other, name)).map(|(other, _)| other.into()).collect();
    spellings.iter().for_each(|spelling| fields.remove(spelling));
}

/// `Context::expand` escapes the variables of a URL, but leaves the spaces in the template's own text.
pub(super) fn escape_url(url: &str) -> String {
    url.replace(' ', "%20")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_replaces_every_spelling_and_cannot_frame_the_request() {
        let mut fields = Fields::default();
        ["X_User", "x-user", "x-users"].into_iter().for_each(|name| fields.append(name, &b"forged"[..]));
        set_field(&mut fields, "x-user", "a b");
        set_field(&mut fields, "content-length", "5");
        assert_eq!(fields.iter().collect::<Vec<_>>(), [("x-users", &b"forged"[..]), ("x-user", b"a b")]);
    }
}
