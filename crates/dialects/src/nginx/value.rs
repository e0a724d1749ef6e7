//! The forms that a value can have.

use loadline_model::{Pattern, Template, is_label, parse_network};

use super::PathNames;

/// The limit on one Ingress's aliases, each of which has a copy of its host's routes.
const MAX_ALIASES: usize = 100;

#[derive(Clone, Copy, Debug)]
pub(super) enum Form {
    Flag,
    /// A whole number within these bounds.
    Number(u32, u32),
    Size,
    /// One of these words, in any case.
    OneOf(&'static [&'static str]),
    /// Some of these words, with spaces between them.
    SomeOf(&'static [&'static str]),
    /// One line of text.
    Text,
    /// Text that is never used, and so may hold anything.
    Any,
    /// The name of a header or a cookie.
    Token,
    /// Text that fits into an attribute of a cookie.
    Word,
    Path,
    Template,
    Pattern,
    /// An object's name, with or without its namespace.
    Reference,
    Service,
    Host,
    Hosts,
    /// Any entries. Those that are no origins are dropped later, each with a warning.
    Origins,
    Networks,
    Statuses,
    List,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Flag(bool),
    Number(u64),
    Text(String),
    List(Vec<String>),
    Pattern(Pattern),
}

impl Form {
    pub fn parse(self, text: &str) -> Option<Value> {
        let text_if = |is_valid: bool| is_valid.then(|| Value::Text(text.into()));
        let is_line = !text.contains(char::is_control);
        match self {
            Self::Flag => flag(text).map(Value::Flag),
            Self::Number(least, most) => {
                text.parse().ok().filter(|number| (least..=most).contains(number)).map(u64::from).map(Value::Number)
            }
            Self::Size => size(text).map(Value::Number),
            Self::OneOf(words) => {
                words.iter().find(|word| word.eq_ignore_ascii_case(text)).map(|word| Value::Text((*word).into()))
            }
            Self::SomeOf(words) => list(text.split_whitespace(), |word| words.contains(&word)),
            Self::Text => text_if(is_line),
            Self::Any => text_if(true),
            Self::Token => text_if(is_token(text)),
            Self::Word => text_if(text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b';')),
            Self::Path => text_if(text.starts_with('/') && text.len() > 1 && is_line),
            Self::Template => text_if(is_line && Template::parse(text, &PathNames::default().constants()).is_ok()),
            Self::Pattern => {
                let pattern = Pattern::from(format!("(?s).*(?:{text}).*"));
                (Pattern::from(text.to_owned()).check().is_ok() && pattern.check().is_ok())
                    .then_some(Value::Pattern(pattern))
            }
            Self::Reference => text_if(text.splitn(2, '/').all(is_dns_name)),
            Self::Service | Self::Host => text_if(is_dns_name(&text.to_ascii_lowercase())),
            Self::Hosts => {
                let lower = text.to_ascii_lowercase();
                let names = lower.split([',', ' ']).filter(|name| !name.is_empty());
                let is_few = names.clone().count() <= MAX_ALIASES;
                list(names, |name| is_few && is_dns_name(name.strip_prefix("*.").unwrap_or(name)))
            }
            Self::Origins => list(text.split(','), |_| true),
            Self::Networks => list(text.split(','), |network| parse_network(network).is_some())
                .filter(|networks| *networks != Value::List(Vec::new())),
            Self::Statuses => {
                list(text.split(','), |status| status.parse().is_ok_and(|status| (300..600).contains(&status)))
            }
            Self::List => list(text.split(','), |item| !item.contains(char::is_control)),
        }
    }

    pub fn describe(self) -> String {
        match self {
            Self::Flag => "true or false".into(),
            Self::Number(least, u32::MAX) => format!("a whole number from {least}, with no unit"),
            Self::Number(least, most) => format!("a whole number from {least} to {most}, with no unit"),
            Self::Size => "a number of bytes, which may end in k, m or g".into(),
            Self::OneOf(words) => format!("one of {}", words.join(", ")),
            Self::SomeOf(words) => format!("some of {}, with spaces between them", words.join(", ")),
            Self::Text => "one line of text".into(),
            Self::Any => "any text".into(),
            Self::Token => "a name of letters, digits and any punctuation that HTTP allows in a token".into(),
            Self::Word => "text without spaces or semicolons".into(),
            Self::Path => "a path below /".into(),
            Self::Template => "text whose variables Loadline knows, such as $host and $request_uri".into(),
            Self::Pattern => "a regular expression without lookaround or backreferences".into(),
            Self::Reference => "NAME or NAMESPACE/NAME".into(),
            Self::Service => "the name of a Service in the Ingress's namespace".into(),
            Self::Origins => "origins such as https://example.com:8443, with commas between them".into(),
            Self::Host => "a host name".into(),
            Self::Hosts => format!("up to {MAX_ALIASES} host names, with commas between them"),
            Self::Networks => "addresses or CIDRs, with commas between them".into(),
            Self::Statuses => "statuses from 300 to 599, with commas between them".into(),
            Self::List => "a list with commas".into(),
        }
    }
}

/// These are the spellings that Go accepts.
fn flag(text: &str) -> Option<bool> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Some(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Some(false),
        _ => None,
    }
}

fn size(text: &str) -> Option<u64> {
    let lower = text.to_ascii_lowercase();
    let mut units = [('k', 10), ('m', 20), ('g', 30)].into_iter();
    let (digits, shift) =
        units.find_map(|(unit, shift)| Some((lower.strip_suffix(unit)?, shift))).unwrap_or((&lower, 0));
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)
}

fn list<'t>(items: impl Iterator<Item = &'t str>, is_valid: impl Fn(&str) -> bool) -> Option<Value> {
    let items = items.map(str::trim).filter(|item| !item.is_empty());
    items.map(|item| is_valid(item).then(|| item.to_owned())).collect::<Option<_>>().map(Value::List)
}

pub(super) fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_label)
}

/// Whether ingress-nginx keeps this entry of `cors-allow-origin`.
pub(super) fn is_origin(text: &str) -> bool {
    let Some((scheme, rest)) = text.split_once("://") else { return text == "*" || text == "null" };
    let (host, port) = rest.split_once(':').unwrap_or((rest, "0"));
    let host = host.strip_prefix("*.").unwrap_or(host);
    let is_scheme = !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_lowercase());
    let is_port = !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit());
    is_scheme && is_port && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

/// Whether a ConfigMap may set this header. The headers that frame a message are the proxy's alone.
pub fn is_settable_header(name: &str, value: &str) -> bool {
    let framing =
        ["connection", "content-length", "host", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];
    is_token(name) && !framing.iter().any(|kept| kept.eq_ignore_ascii_case(name)) && !value.contains(char::is_control)
}
