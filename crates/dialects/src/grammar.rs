//! The forms that a key's text can take, as data.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use loadline_model::{MemberKind, ProxyProtocol, Scheduler, Scope, parse_span, quoted};

/// Long enough for any path or payload that a probe needs, and short enough for one datagram.
const LONGEST_TEXT: usize = 1024;
const LONGEST_LIST: usize = 64;

#[derive(Debug)]
pub(crate) enum Grammar {
    Seconds(RangeInclusive<u32>),
    Number(RangeInclusive<u32>),
    /// One of these, in any case.
    Words(&'static [(&'static str, Word)]),
    /// A name or ID from the inventory.
    Name,
    Names,
    Addresses,
    Path,
    Host,
    Statuses,
    Text,
}

/// What a word means, whichever way a provider spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Word {
    Scope(Scope),
    Mode(Mode),
    Members(MemberKind),
    Scheduler(Scheduler),
    ProxyProtocol(Option<ProxyProtocol>),
    Probe(ProbeKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Tcp,
    Http,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProbeKind {
    Auto,
    None,
    Tcp,
    Http,
    Udp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Value {
    Number(u32),
    Word(Word),
    Text(String),
    Names(Vec<String>),
    Addresses(Vec<IpAddr>),
    Statuses(Vec<RangeInclusive<u16>>),
}

/// Why a text doesn't fit its grammar.
#[derive(Debug)]
pub(crate) struct Misfit {
    pub code: &'static str,
    /// Follows the key's name.
    pub problem: String,
}

impl Grammar {
    /// The accepted values, in words that follow "must be".
    pub fn describe(&self) -> String {
        match self {
            Self::Seconds(range) => format!("{} to {} seconds", range.start(), range.end()),
            Self::Number(range) => format!("a whole number from {} to {}", range.start(), range.end()),
            Self::Words(words) => alternatives(words.iter().map(|(spelling, _)| *spelling)),
            Self::Name => "a name or ID".into(),
            Self::Names => format!("up to {LONGEST_LIST} names or IDs, separated by commas"),
            Self::Addresses => "one IP address, or one of each family separated by a comma".into(),
            Self::Path => "a URL path that starts with /".into(),
            Self::Host => "a host name, with or without a port".into(),
            Self::Statuses => "HTTP status codes or ranges, separated by commas".into(),
            Self::Text => format!("text of up to {LONGEST_TEXT} bytes"),
        }
    }

    pub fn parse(&self, written: &str) -> Result<Value, Misfit> {
        let text = written.trim();
        let misfit = |code| Misfit { code, problem: format!("is {}, but must be {}", quoted(text), self.describe()) };
        if !matches!(self, Self::Text) && is_template_debris(text) {
            let problem =
                format!("is {}, which a template left unrendered; give it a value or remove it", quoted(text));
            return Err(Misfit { code: "unrendered_template", problem });
        }
        let value = match self {
            Self::Seconds(range) | Self::Number(range) => match text.parse::<i128>() {
                Ok(number) => {
                    let fitting = u32::try_from(number).ok().filter(|number| range.contains(number));
                    Some(Value::Number(fitting.ok_or_else(|| misfit("out_of_range"))?))
                }
                Err(_) => None,
            },
            Self::Words(words) => words
                .iter()
                .find(|(spelling, _)| spelling.eq_ignore_ascii_case(text))
                .map(|(_, word)| Value::Word(*word)),
            Self::Name => name(text).map(Value::Text),
            Self::Names => list(text, name).map(Value::Names),
            Self::Addresses => list(text, |item| item.parse::<IpAddr>().ok())
                .filter(|ips| matches!(ips[..], [_]) || matches!(ips[..], [a, b] if a.is_ipv4() != b.is_ipv4()))
                .map(Value::Addresses),
            Self::Path => is_path(text).then(|| Value::Text(text.into())),
            Self::Host => is_host(text).then(|| Value::Text(text.into())),
            Self::Statuses => list(text, |item| parse_span(item, 100..=599)).map(Value::Statuses),
            // Spaces and a final newline may matter in a payload.
            Self::Text => (written.len() <= LONGEST_TEXT).then(|| Value::Text(written.into())),
        };
        value.ok_or_else(|| misfit("invalid_annotation_value"))
    }
}

fn is_template_debris(text: &str) -> bool {
    matches!(text, "<nil>" | "<no value>") || text.contains("${") || text.starts_with("{{")
}

fn name(text: &str) -> Option<String> {
    let fits = text.len() <= 253 && text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',');
    fits.then(|| text.into())
}

fn is_path(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_graphic() && !b"#\"<>`".contains(&byte);
    text.starts_with('/') && text.len() <= LONGEST_TEXT && text.bytes().all(allowed)
}

fn is_host(text: &str) -> bool {
    text.len() <= 260 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte))
}

fn list<T>(text: &str, item: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    let items: Vec<T> =
        text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(item).collect::<Option<_>>()?;
    (1..=LONGEST_LIST).contains(&items.len()).then_some(items)
}

fn alternatives<'a>(words: impl Iterator<Item = &'a str>) -> String {
    match words.collect::<Vec<_>>().split_last() {
        Some((last, [])) => (*last).into(),
        Some((last, others)) => format!("{} or {last}", others.join(", ")),
        None => String::new(),
    }
}

/// A type that a [`Value`] can hold.
pub(crate) trait FromValue: Sized {
    fn from_value(value: Value) -> Option<Self>;
}

macro_rules! from_value {
    ($($type:ty: $pattern:pat => $result:expr;)*) => {$(
        impl FromValue for $type {
            fn from_value(value: Value) -> Option<Self> {
                if let $pattern = value { Some($result) } else { None }
            }
        }
    )*};
}

from_value! {
    u32: Value::Number(number) => number;
    u16: Value::Number(number) => u16::try_from(number).ok()?;
    loadline_model::Seconds: Value::Number(number) => loadline_model::Seconds(number);
    String: Value::Text(text) => text;
    Vec<String>: Value::Names(names) => names;
    Vec<IpAddr>: Value::Addresses(addresses) => addresses;
    Vec<RangeInclusive<u16>>: Value::Statuses(statuses) => statuses;
    Scope: Value::Word(Word::Scope(scope)) => scope;
    Mode: Value::Word(Word::Mode(mode)) => mode;
    MemberKind: Value::Word(Word::Members(kind)) => kind;
    Scheduler: Value::Word(Word::Scheduler(scheduler)) => scheduler;
    Option<ProxyProtocol>: Value::Word(Word::ProxyProtocol(version)) => version;
    ProbeKind: Value::Word(Word::Probe(kind)) => kind;
}
