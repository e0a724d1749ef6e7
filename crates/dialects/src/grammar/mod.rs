//! The forms that a key's text can take, as data.

mod expect;
mod headers;
mod lists;
mod render;
mod routing;
mod value;

use std::net::IpAddr;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
pub(crate) use expect::{EVERY_STATUS, Expect};
use loadline_model::{HttpVersion, Private, parse_network, parse_span, quoted};
pub(crate) use routing::WrittenRule;
pub(crate) use value::{FromValue, Mode, ProbeKind, SslMode, Sticky, Value, Word};

/// The limit on a text: long enough for any probe's path or payload, and short enough for one datagram.
const MAX_TEXT: usize = 1024;
const MAX_LIST: usize = 1000;

pub(crate) const METHODS: &[(&str, Word)] = &[
    ("GET", Word::Text("GET")),
    ("HEAD", Word::Text("HEAD")),
    ("OPTIONS", Word::Text("OPTIONS")),
    ("POST", Word::Text("POST")),
    ("PUT", Word::Text("PUT")),
    ("TRACE", Word::Text("TRACE")),
    ("PATCH", Word::Text("PATCH")),
    ("DELETE", Word::Text("DELETE")),
    ("CONNECT", Word::Text("CONNECT")),
];
pub(crate) const HTTP_VERSIONS: &[(&str, Word)] =
    &[("1.0", Word::Http(HttpVersion::V1_0)), ("1.1", Word::Http(HttpVersion::V1_1))];
pub(crate) const COOKIE_NAME: Grammar =
    Grammar::Pattern("[-a-zA-Z0-9_.]{1,200}", "up to 200 letters, digits, dots, underscores and hyphens");
pub(crate) const FLAGS: &[(&str, Word)] = &[("true", Word::Flag(true)), ("false", Word::Flag(false))];

#[derive(Debug)]
pub(crate) enum Grammar {
    Seconds(RangeInclusive<u32>),
    Number(RangeInclusive<u32>),
    /// A port, or this word, which reads as 0.
    PortOr(&'static str),
    PortRange,
    /// One of these words, in upper or lower case. Any other text is salvaged as the last word.
    Words(&'static [(&'static str, Word)]),
    /// Like `Words`, but case-sensitive.
    Exact(&'static [(&'static str, Word)]),
    /// A list of these words.
    Several(&'static [&'static str]),
    /// A name or ID from the inventory.
    Name,
    Names,
    Domain,
    Domains,
    Address,
    Addresses,
    Networks,
    Path,
    Host,
    Statuses,
    Expect,
    Text,
    /// PEM text. It may be a private key, so no message quotes it.
    Pem,
    Rules,
    Split,
    /// A JSON object of header names, each with its value or null.
    Headers,
    /// Text that a regular expression matches in full. The second field describes the expression in words.
    Pattern(&'static str, &'static str),
    /// Up to this many IDs, each of which may be the last segment of a URL.
    References(usize),
    /// Required labels, each as `key` or `key=value`.
    Selector,
    /// `one`, `all`, or a list of `ZONE[:SUBNET[:ADDRESS[:RESERVED]]]`.
    Zones,
    /// Two or more of `ZONE:SUBNET[:ADDRESS[:RESERVED]]`.
    ZoneList,
    /// Like `ZoneList`, but as JSON.
    ZoneObjects,
    /// A list of `TEXT:PORT`. The fields are a pattern for the text, and a description of one entry.
    Pairs(&'static str, &'static str),
    Tags,
    /// The inner grammar, limited to this many characters.
    Short(usize, &'static Grammar),
}

/// Why a text doesn't fit its grammar.
#[derive(Debug)]
pub(crate) struct Misfit {
    pub code: &'static str,
    /// The part of the message that follows the key's name.
    pub problem: String,
    /// The nearest number in range, or the entries of a list that are good.
    pub salvage: Option<Value>,
}

impl Misfit {
    fn invalid(problem: impl ToString) -> Self {
        Self { code: "invalid_annotation_value", problem: problem.to_string(), salvage: None }
    }
}

impl Grammar {
    /// The accepted values, in words that follow "must be".
    pub fn describe(&self) -> String {
        match self {
            Self::Seconds(range) => format!("{} to {} seconds", range.start(), range.end()),
            Self::Number(range) => format!("a whole number from {} to {}", range.start(), range.end()),
            Self::PortOr(word) => format!("a port or {word}"),
            Self::PortRange => "LOW-HIGH, two ports of which the first is the lower".into(),
            Self::Several(words) => format!("any of {}, separated by commas", alternatives(words.iter().copied())),
            Self::ZoneList => "two or more different zones as ZONE:SUBNET[:IPV4[:EIP]], separated by commas".into(),
            Self::ZoneObjects => "a JSON array of two or more different zones, each with zoneId, subnetId and perhaps eipId or ipv4Address".into(),
            Self::Pairs(_, entry) => format!("{entry}, separated by commas"),
            Self::Tags => format!("up to {} of KEY=VALUE or KEY, separated by commas", lists::MAX_TAGS),
            Self::Short(most, inner) => format!("{}, in up to {most} characters", inner.describe()),
            Self::Words(words) | Self::Exact(words) => alternatives(words.iter().map(|(spelling, _)| *spelling)),
            Self::Name => "a name or ID".into(),
            Self::Names => "names or IDs, separated by commas".into(),
            Self::Domain => "a domain name".into(),
            Self::Domains => "domain names or wildcards, separated by commas".into(),
            Self::Address => "one IP address".into(),
            Self::Addresses => "one IP address, or one of each family separated by a comma".into(),
            Self::Networks => "CIDRs or addresses, separated by commas".into(),
            Self::Path => "a URL path that starts with /".into(),
            Self::Host => "a host name, with or without a port".into(),
            Self::Statuses => "HTTP status codes or ranges, separated by commas".into(),
            Self::Expect => {
                "status CODES, rstatus PATTERN, string TEXT or rstring PATTERN, each perhaps after a !".into()
            }
            Self::Text => format!("text of up to {MAX_TEXT} bytes"),
            Self::Pem => "PEM in base64".into(),
            Self::Pattern(_, words) => (*words).into(),
            Self::References(most) => format!("1 to {most} different IDs or URLs that end in one, separated by commas"),
            Self::Selector => "labels as KEY or KEY=VALUE, separated by commas".into(),
            Self::Zones => {
                "one, all, or different zones as ZONE[:POOL[:ADDRESS[:RESERVED]]], separated by commas".into()
            }
            Self::Headers => "a JSON object of header names, each with its value, or null to remove it".into(),
            Self::Rules => "a JSON array of rules".into(),
            Self::Split => "a JSON array of services with weights".into(),
        }
    }

    pub fn parse(&self, written: &str) -> Result<Value, Misfit> {
        let text = written.trim();
        let misfit = || match items(text).count() {
            count if count > MAX_LIST => {
                Misfit::invalid(format!("has {count} entries, but no list may have over {MAX_LIST}"))
            }
            _ => Misfit::invalid(format!("is {}, but must be {}", quoted(text), self.describe())),
        };
        if !matches!(self, Self::Text | Self::Expect | Self::Pem) && is_template_debris(text) {
            let problem =
                format!("is {}, which a template left unrendered; give it a value or remove it", quoted(text));
            return Err(Misfit { code: "unrendered_template", problem, salvage: None });
        }
        let value = match self {
            Self::Seconds(range) | Self::Number(range) => {
                let number: i128 = text.parse().map_err(|_| Misfit::invalid(misfit().problem + ", in digits alone"))?;
                let nearest = number.clamp((*range.start()).into(), (*range.end()).into());
                let value = Value::Number(nearest as u32);
                return if nearest == number {
                    Ok(value)
                } else {
                    Err(Misfit { code: "out_of_range", salvage: Some(value), ..misfit() })
                };
            }
            Self::PortOr(word) if text.eq_ignore_ascii_case(word) => Some(Value::Number(0)),
            Self::PortOr(_) => text.parse::<u16>().ok().filter(|port| *port > 0).map(|port| Value::Number(port.into())),
            Self::PortRange => port_range(text).map(Value::Ports),
            Self::Words(words) | Self::Exact(words) => {
                let fits = |spelling: &str| {
                    spelling == text || (matches!(self, Self::Words(_)) && spelling.eq_ignore_ascii_case(text))
                };
                let found = words.iter().find(|(spelling, _)| fits(spelling)).map(|(_, word)| Value::Word(*word));
                return found
                    .ok_or_else(|| Misfit { salvage: words.last().map(|(_, word)| Value::Word(*word)), ..misfit() });
            }
            Self::Several(words) => list(text, |item| words.contains(&item).then(|| item.to_owned())).map(Value::Names),
            Self::ZoneList => lists::zone_list(text).and_then(lists::spread).map(|zones| Value::Zones(Some(zones))),
            Self::ZoneObjects => {
                lists::zone_objects(text).and_then(lists::spread).map(|zones| Value::Zones(Some(zones)))
            }
            Self::Pairs(pattern, _) => lists::pairs(pattern, text).map(Value::Pairs),
            Self::Tags => match lists::tags(text) {
                Some((tags, true)) => return Err(Misfit { salvage: Some(Value::Tags(tags)), ..misfit() }),
                tags => tags.map(|(tags, _)| Value::Tags(tags)),
            },
            Self::Short(most, inner) => inner.parse(text).ok().filter(|_| text.chars().count() <= *most),
            Self::Name => name(text).map(Value::Text),
            Self::Names => list(text, name).map(Value::Names),
            Self::Domain => domain(text).map(Value::Text),
            Self::Domains => list(text, domain_or_wildcard).map(Value::Names),
            Self::Address => text.parse().ok().map(|ip| Value::Addresses(vec![ip])),
            Self::Addresses => list(text, |item| item.parse::<IpAddr>().ok())
                .filter(|ips| matches!(ips[..], [_]) || matches!(ips[..], [a, b] if a.is_ipv4() != b.is_ipv4()))
                .map(Value::Addresses),
            Self::Networks => return networks(text),
            Self::Path => is_path(text).then(|| Value::Text(text.into())),
            Self::Host => is_host(text).then(|| Value::Text(text.into())),
            Self::Statuses => list(text, |item| parse_span(item, EVERY_STATUS)).map(Value::Statuses),
            Self::Expect => expect::parse(text).map(Value::Expect),
            // Spaces and a final newline may matter in a payload.
            Self::Text => (written.len() <= MAX_TEXT).then(|| Value::Text(written.into())),
            Self::Pem => {
                return pem(text).ok_or_else(|| Misfit::invalid("is not PEM in base64, as `base64 -w0 FILE` makes it"));
            }
            Self::Pattern(pattern, _) => lists::matches(pattern, text).then(|| Value::Text(text.into())),
            Self::References(most) => lists::references(text, *most).map(Value::Names),
            Self::Selector => lists::selector(text).map(Value::Selector),
            Self::Zones => lists::zones(text).map(Value::Zones),
            Self::Headers => return headers::parse(text).map(Value::Headers).map_err(Misfit::invalid),
            Self::Rules => return routing::rules(text).map(Value::Rules).map_err(Misfit::invalid),
            Self::Split => return routing::split(text).map(Value::Children).map_err(Misfit::invalid),
        };
        value.ok_or_else(misfit)
    }
}

fn is_template_debris(text: &str) -> bool {
    matches!(text, "<nil>" | "<no value>") || text.contains("${") || text.starts_with("{{")
}

pub(crate) fn port_range(text: &str) -> Option<RangeInclusive<u16>> {
    parse_span(text, 1..=u16::MAX).filter(|ports| ports.start() < ports.end())
}

fn name(text: &str) -> Option<String> {
    let fits = text.len() <= 253 && text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',');
    fits.then(|| text.into())
}

/// Parses a domain name, and returns it in lower case with no final dot.
fn domain(text: &str) -> Option<String> {
    let text = text.strip_suffix('.').unwrap_or(text);
    let is_label = |label: &str| {
        let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        (1..=63).contains(&label.len()) && label.bytes().all(fits) && !label.starts_with('-') && !label.ends_with('-')
    };
    (text.len() <= 253 && text.split('.').all(is_label)).then(|| text.to_ascii_lowercase())
}

fn domain_or_wildcard(text: &str) -> Option<String> {
    text.strip_prefix("*.").map_or_else(|| domain(text), |parent| Some(format!("*.{}", domain(parent)?)))
}

fn is_path(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_graphic() && !b"#\"<>`".contains(&byte);
    text.starts_with('/') && text.len() <= MAX_TEXT && text.bytes().all(allowed)
}

fn is_host(text: &str) -> bool {
    text.len() <= 260 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte))
}

/// Parses PEM, either plain or in base64 that may be folded. Plain PEM can't be mistaken for base64.
fn pem(text: &str) -> Option<Value> {
    let decoded = || String::from_utf8(STANDARD.decode(text.split_whitespace().collect::<String>()).ok()?).ok();
    let text = text.trim_start_matches('\u{feff}');
    let pem = if text.starts_with("-----") { text.into() } else { decoded()? };
    pem.contains("-----BEGIN ").then_some(Value::Pem(Private(pem)))
}

fn networks(text: &str) -> Result<Value, Misfit> {
    let good: Vec<_> = items(text).filter_map(parse_network).collect();
    match items(text).find(|item| parse_network(item).is_none()).or(good.is_empty().then_some(text)) {
        None => Ok(Value::Networks(good)),
        Some(bad) => Err(Misfit {
            code: "invalid_cidr",
            problem: format!("holds {}, but each entry must be a CIDR such as 192.0.2.0/24", quoted(bad)),
            salvage: (!good.is_empty()).then_some(Value::Networks(good)),
        }),
    }
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn list<T>(text: &str, item: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    let items: Vec<T> = items(text).map(item).collect::<Option<_>>()?;
    (1..=MAX_LIST).contains(&items.len()).then_some(items)
}

fn alternatives<'a>(words: impl Iterator<Item = &'a str>) -> String {
    match words.collect::<Vec<_>>().split_last() {
        Some((last, [])) => (*last).into(),
        Some((last, others)) => format!("{} or {last}", others.join(", ")),
        None => String::new(),
    }
}
