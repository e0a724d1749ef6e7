//! A request as the client has sent it, which variables and later rewrites read whatever filters have made of it.

use std::borrow::Cow;

use loadline_model::Pattern;

use crate::{Fields, RequestHead};

#[derive(Clone, Debug, Default)]
pub(crate) struct Received<'a> {
    /// The target and the fields. This is `None` while the head itself still has them.
    head: Option<(Cow<'a, str>, Fields<'a>)>,
    /// The pattern whose groups in the path are `$1` to `$9`.
    pattern: Option<Pattern>,
}

impl<'a> RequestHead<'a> {
    /// Takes the head as it is now for what the client has sent.
    pub(crate) fn note_received(&mut self) {
        self.received.get_or_insert_default().head = Some((self.target.clone(), self.fields.clone()));
    }

    /// Call this before a change that later filters must not see.
    pub(crate) fn keep_received(&mut self) {
        if self.kept().is_none() {
            self.note_received();
        }
    }

    fn kept(&self) -> Option<&(Cow<'a, str>, Fields<'a>)> {
        self.received.as_ref()?.head.as_ref()
    }

    pub(crate) fn received_target(&self) -> &str {
        self.kept().map_or(&self.target, |(target, _)| target)
    }

    pub(crate) fn received_fields(&self) -> &Fields<'a> {
        self.kept().map_or(&self.fields, |(_, fields)| fields)
    }

    /// The path that the route has matched, whatever rewrites have made of it since.
    pub(crate) fn matched_path(&self) -> &str {
        let target = self.received_target();
        target.split_once('?').map_or(target, |(path, _)| path)
    }

    /// The query without its `?`.
    pub(crate) fn received_query(&self) -> &str {
        self.received_target().split_once('?').map_or("", |(_, query)| query)
    }

    pub(crate) fn received_host(&self) -> Option<&str> {
        str::from_utf8(self.received_fields().first("host")?).ok().filter(|host| !host.is_empty())
    }

    pub(crate) fn pattern(&self) -> Option<&Pattern> {
        self.received.as_ref()?.pattern.as_ref()
    }

    pub(crate) fn set_pattern(&mut self, pattern: &Pattern) {
        self.received.get_or_insert_default().pattern = Some(pattern.clone());
    }

    /// Gives the request an X-Request-ID, unless it has one.
    pub fn ensure_request_id(&mut self) {
        if self.fields.first("x-request-id").is_none_or(<[u8]>::is_empty) {
            let id = self.request_id().into_owned();
            self.fields.set("x-request-id", id);
        }
    }

    /// The client's X-Request-ID, or else 32 random hexadecimal digits. A client may choose it, so it is no secret.
    pub(crate) fn request_id(&self) -> Cow<'_, [u8]> {
        match self.received_fields().first("x-request-id") {
            Some(id) if !id.is_empty() => id.into(),
            _ => format!("{:032x}", **self.drawn_id.get_or_init(|| fastrand::u128(..).into())).into_bytes().into(),
        }
    }
}
