//! A message's header fields.

use std::borrow::Cow;

/// The most fields that a head may have. hyper has the same limit.
pub const MAX_FIELDS: usize = 100;
/// Room for the fields that Loadline usually adds, so that adding them allocates nothing.
const SPARE: usize = 3;

/// Whether a server that turns headers into variables, as CGI does, reads `name` as `other`.
pub(crate) fn is_read_as(name: &str, other: &str) -> bool {
    let plain = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    name.len() == other.len() && name.bytes().map(plain).eq(other.bytes().map(plain))
}

/// Header fields in their order. Each borrows the parser's bytes until it is edited. Names are compared without case.
#[derive(Clone, Debug, Default)]
pub struct Fields<'a>(Vec<(Cow<'a, str>, Cow<'a, [u8]>)>);

impl<'a> Fields<'a> {
    /// `count` is how many fields there are at most.
    pub fn borrowing(count: usize, fields: impl Iterator<Item = (&'a str, &'a [u8])>) -> Self {
        let mut all = Vec::with_capacity(count + SPARE);
        all.extend(fields.map(|(name, value)| (Cow::Borrowed(name), Cow::Borrowed(value))));
        Self(all)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &[u8])> + Clone {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    /// The values of every field of this name.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.iter().filter(move |(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn first(&self, name: &str) -> Option<&[u8]> {
        self.all(name).next()
    }

    /// The first value of this name that still borrows the parser's bytes, and so outlasts any edit.
    pub(crate) fn first_as_received(&self, name: &str) -> Option<&'a [u8]> {
        self.0.iter().find_map(|(other, value)| match value {
            Cow::Borrowed(value) if other.eq_ignore_ascii_case(name) => Some(*value),
            _ => None,
        })
    }

    /// The one value that all fields of this name amount to (RFC 9110, section 5.3).
    pub(crate) fn combined(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        let mut values = self.all(name);
        let mut combined = Cow::Borrowed(values.next()?);
        for value in values {
            let separator: &[u8] = if name.eq_ignore_ascii_case("cookie") { b"; " } else { b"," };
            combined.to_mut().extend(separator.iter().chain(value));
        }
        Some(combined)
    }

    /// The items of a field that is a comma-separated list, over all of its lines.
    pub fn items(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.all(name).flat_map(|value| value.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
    }

    pub fn append(&mut self, name: impl Into<Cow<'a, str>>, value: impl Into<Cow<'a, [u8]>>) {
        self.0.push((name.into(), value.into()));
    }

    /// Replaces every field of this name with one.
    pub fn set(&mut self, name: impl Into<Cow<'a, str>>, value: impl Into<Cow<'a, [u8]>>) {
        let name = name.into();
        self.remove(&name);
        self.append(name, value);
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
    }

    pub(crate) fn retain(&mut self, mut keeps: impl FnMut(&str) -> bool) {
        self.0.retain(|(name, _)| keeps(name));
    }

    /// The value of the first cookie of this name. As in nginx, the name may be in any case, and may follow a comma.
    pub(crate) fn cookie(&self, name: &str) -> Option<&[u8]> {
        self.all("cookie").find_map(|line| {
            let separators = line.iter().enumerate().filter(|(_, byte)| matches!(byte, b';' | b','));
            [0].into_iter().chain(separators.map(|(at, _)| at + 1)).find_map(|start| {
                let (other, rest) = line[start..].trim_ascii_start().split_at_checked(name.len())?;
                let value = rest.trim_ascii_start().strip_prefix(b"=");
                let value = value.filter(|_| other.eq_ignore_ascii_case(name.as_bytes()))?;
                value.trim_ascii_start().split(|byte| *byte == b';').next()
            })
        })
    }

    /// Makes one field of all that have this name.
    pub(crate) fn join(&mut self, name: &'a str, separator: &[u8]) {
        if self.all(name).nth(1).is_some() {
            self.set(name, self.all(name).collect::<Vec<_>>().join(separator));
        }
    }

    /// Replaces the value of each field of this name for which `rewrite` returns one.
    pub(crate) fn rewrite(&mut self, name: &str, mut rewrite: impl FnMut(&[u8]) -> Option<Vec<u8>>) {
        for (_, value) in self.0.iter_mut().filter(|(other, _)| other.eq_ignore_ascii_case(name)) {
            if let Some(new) = rewrite(value) {
                *value = new.into();
            }
        }
    }

    /// Whether the message has a `Transfer-Encoding` other than plain `chunked`.
    pub fn has_other_coding(&self) -> bool {
        self.all("transfer-encoding").enumerate().any(|(line, name)| line > 0 || !name.eq_ignore_ascii_case(b"chunked"))
    }

    /// Removes the fields that concern only the connection that the message came on (RFC 9110, section 7.6.1). If
    /// `Connection` asks for an upgrade, this returns the value of `Upgrade`.
    pub fn remove_hop_by_hop(&mut self) -> Option<Vec<u8>> {
        const ALWAYS: [&str; 6] =
            ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];
        let is_always = |name: &str| ALWAYS.iter().any(|known| name.eq_ignore_ascii_case(known));
        if !self.iter().any(|(name, _)| is_always(name)) {
            return None;
        }
        let is_named = |name: &str| self.items("connection").any(|item| item.eq_ignore_ascii_case(name.as_bytes()));
        let upgrade = self.first("upgrade").filter(|_| is_named("upgrade")).map(Vec::from);
        let names_others = self.items("connection").any(|item| !item.eq_ignore_ascii_case(b"keep-alive"));
        if names_others {
            let mut options: Vec<Vec<u8>> = self.items("connection").map(<[u8]>::to_ascii_lowercase).collect();
            options.sort_unstable();
            // A client must not be able to remove the host that it was routed by.
            self.0.retain(|(name, _)| {
                name.eq_ignore_ascii_case("host")
                    || options.binary_search(&name.as_bytes().to_ascii_lowercase()).is_err()
            });
        }
        self.0.retain(|(name, _)| !is_always(name));
        upgrade
    }

    /// Asks for, or agrees to, a switch to `protocols` on the next connection.
    pub fn add_upgrade(&mut self, protocols: Vec<u8>) {
        self.append("connection", &b"upgrade"[..]);
        self.append("upgrade", protocols);
    }
}
