//! The filters that answer a request, or change where it goes and what comes back, in the ways that nginx has.

use serde::{Deserialize, Serialize};

use crate::{Pattern, Template};

/// Answers every request itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Respond {
    pub status: u16,
    /// A Location that starts with `/` gets the request's scheme and host in front.
    pub location: Option<Template>,
    /// Why, in plain text for the body.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RequireHttps {
    pub status: u16,
    pub keeps_trailing_slash: bool,
}

/// nginx's `rewrite PATTERN TARGET break`. A target that starts with a scheme redirects with 302.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PatternRewrite {
    /// A path that this doesn't match stays as it is.
    pub pattern: Pattern,
    pub target: Template,
}

impl PatternRewrite {
    pub fn new(pattern: Pattern, target: Template) -> Self {
        Self { pattern, target }
    }
}

/// ingress-nginx's CORS, which sends the same lists whatever a request asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FixedCors {
    /// Each is `*` or an origin, in which `*.` stands for one label.
    pub origins: Vec<String>,
    pub methods: String,
    pub headers: String,
    pub expose_headers: Option<String>,
    pub allows_credentials: bool,
    pub max_age: u32,
}

/// Replaces the start of a response's Location, and of the URL in its Refresh.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReplaceLocation {
    pub from: Template,
    pub to: Template,
}

/// An HttpOnly cookie that holds a member's mark. It is Secure if the client's scheme is HTTPS.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AffinityCookie {
    pub name: String,
    pub path: String,
    pub domain: Option<String>,
    pub max_age: Option<u32>,
    /// The cookie expires this many seconds after it is set.
    pub expires_in: Option<u32>,
    pub same_site: Option<String>,
    pub is_always_secure: bool,
}

/// Replaces a response that has one of these statuses, Loadline's own included, with a group's answer to the same
/// request for the path `/`, with no body.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ErrorPages {
    pub statuses: Vec<u16>,
    /// An index into the listener's groups.
    pub group: usize,
    /// The headers that the group gets besides X-Code and X-Format, each by its name in lower case.
    pub headers: Vec<(String, Template)>,
}
