//! Says which route a request takes, and why the nearest others don't take it. This scans every route.

use std::cmp::Reverse;

use loadline_model::{HostMatch, Match, PathMatch, Route, Semantics, ValueMatch, quoted};

use super::conditions::Condition;
use super::input::NormalInput;
use super::{MatchInput, RouteId, RouteIndex};
use crate::{nginx_path, percent};

const MAX_MISSES: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The path as routes see it. `None` for a connection, which has no path.
    pub normal_path: Option<String>,
    /// The number of the virtual host, which is known even if none of its routes matches.
    pub host: Option<usize>,
    pub route: Option<RouteId>,
    /// The nearest routes that have lost, the nearest first.
    pub misses: Vec<Miss>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Miss {
    pub route: RouteId,
    /// A clause whose subject is the route. Users' text in it is quoted, and has no control characters.
    pub why: String,
    /// False if the route needs another name, or a path that starts with another segment.
    pub is_near: bool,
}

#[derive(Clone, Copy)]
enum Loss<'a> {
    RanksLower,
    Fails(Condition<'a>),
    OnOtherHost,
}

/// How far a route is from taking a request. The nearest comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    Rank,
    MethodHeaderOrQuery,
    /// This counts the bytes that the two paths start with alike.
    Path(Reverse<usize>),
    /// This counts the bytes that the two names end with alike.
    Name(Reverse<usize>),
    VirtualHost,
}

impl RouteIndex {
    pub fn explain(&self, input: MatchInput<'_>) -> Explanation {
        let route = self.find(input);
        let mut input = NormalInput::without_path(input, self.table.semantics);
        input.read_path();
        let host = self.host_number(input.name());

        let losers = self.all_routes().filter(|(id, _)| Some(*id) != route);
        let mut near: Vec<_> =
            losers.filter_map(|(id, loser)| Some((id, loss(loser, Some(id.host) == host, &input)?))).collect();
        near.sort_by_cached_key(|(_, loss)| loss.distance(&input));
        let misses = near.into_iter().take(MAX_MISSES).map(|(route, loss)| {
            let why = match loss {
                Loss::RanksLower => "it matches too, but ranks lower".into(),
                Loss::Fails(condition) => failure(condition, &input),
                Loss::OnOtherHost => self.other_host(route.host, host.is_some()),
            };
            Miss { route, why, is_near: loss.is_near(&input) }
        });
        Explanation { misses: misses.collect(), normal_path: shown_path(&input), host, route }
    }

    fn all_routes(&self) -> impl Iterator<Item = (RouteId, &Route)> {
        self.table.hosts.iter().enumerate().flat_map(|(host, virtual_host)| {
            virtual_host.routes.iter().enumerate().map(move |(number, route)| (RouteId { host, route: number }, route))
        })
    }

    fn other_host(&self, number: usize, has_host: bool) -> String {
        let host = &self.table.hosts[number];
        let names: Vec<String> = host.names.iter().map(|name| quoted(&name.to_string())).collect();
        let place = match (&host.section, &names[..]) {
            (Some(section), []) => format!("the listener {}", quoted(section)),
            (Some(section), _) => format!("the listener {} for {}", quoted(section), names.join(" and ")),
            (None, []) => "the default virtual host".into(),
            (None, _) => format!("the virtual host for {}", names.join(" and ")),
        };
        let outcome = if has_host { "the request goes to another" } else { "the request has another name" };
        format!("it would match, but it is on {place}, and {outcome}")
    }
}

/// Why a route has lost, judged by its nearest match. `None` if more than one thing is in its way.
fn loss<'a>(route: &'a Route, is_on_host: bool, input: &NormalInput<'_>) -> Option<Loss<'a>> {
    let despite_matching = if is_on_host { Loss::RanksLower } else { Loss::OnOtherHost };
    let of_match = |conditions: &'a Match| {
        let mut failed = Condition::all(conditions).filter(|condition| !condition.holds(input));
        match failed.next() {
            None => Some(despite_matching),
            Some(condition) => (is_on_host && failed.next().is_none()).then_some(Loss::Fails(condition)),
        }
    };
    let losses = route.matches.iter().filter_map(of_match).chain(route.matches.is_empty().then_some(despite_matching));
    losses.min_by_key(|loss| loss.distance(input))
}

impl Loss<'_> {
    fn is_near(self, input: &NormalInput<'_>) -> bool {
        match self {
            Self::Fails(Condition::Path(wanted)) => {
                let paths = [path_words(wanted).1, input.path.as_deref().unwrap_or_default()];
                let [wanted, found] = paths.map(|path| path.split('/').nth(1).unwrap_or_default().to_ascii_lowercase());
                // One segment may start with the other, since `/api` is easily expected to take `/apis`.
                !wanted.is_empty() && !found.is_empty() && (wanted.starts_with(&found) || found.starts_with(&wanted))
            }
            Self::Fails(Condition::Host(_) | Condition::Sni(_)) => false,
            // An Ingress's rule has no condition on the name, since its virtual host stands for that.
            Self::OnOtherHost => input.semantics != Semantics::Nginx,
            _ => true,
        }
    }

    fn distance(self, input: &NormalInput<'_>) -> Distance {
        let of_name = |wanted: &HostMatch, name: Option<&str>| {
            Distance::Name(alike(wanted.to_string().bytes().rev(), name.unwrap_or_default().bytes().rev()))
        };
        match self {
            Self::RanksLower => Distance::Rank,
            Self::Fails(Condition::Path(wanted)) => {
                Distance::Path(alike(path_words(wanted).1.bytes(), input.path.as_deref().unwrap_or_default().bytes()))
            }
            Self::Fails(Condition::Host(wanted)) => of_name(wanted, input.host.as_deref()),
            Self::Fails(Condition::Sni(wanted)) => of_name(wanted, input.sni.as_deref()),
            Self::Fails(_) => Distance::MethodHeaderOrQuery,
            Self::OnOtherHost => Distance::VirtualHost,
        }
    }
}

fn alike(one: impl Iterator<Item = u8>, other: impl Iterator<Item = u8>) -> Reverse<usize> {
    Reverse(one.zip(other).take_while(|(one, other)| one == other).count())
}

/// Says what a condition needs, and what the request has in its place.
fn failure(condition: Condition<'_>, input: &NormalInput<'_>) -> String {
    let lossy = |value: &[u8]| quoted(&String::from_utf8_lossy(value));
    let (needed, found) = match condition {
        Condition::Sni(name) => {
            (format!("the server name {}", quoted(&name.to_string())), input.sni.as_deref().map(quoted))
        }
        Condition::Host(name) => (format!("the host {}", quoted(&name.to_string())), input.host.as_deref().map(quoted)),
        Condition::Path(wanted) => {
            let (words, path) = path_words(wanted);
            (format!("{words} {}", quoted(path)), shown_path(input).as_deref().map(quoted))
        }
        Condition::Method(method) => (format!("the method {}", quoted(method)), input.method().map(quoted)),
        Condition::Header(name, wanted) => {
            (format!("the header {} {}", quoted(name), value_words(wanted)), input.header(name).as_deref().map(lossy))
        }
        Condition::Query(name, wanted) => (
            format!("the query parameter {} {}", quoted(name), value_words(wanted)),
            input.parameter(name).map(|value| lossy(&percent::decode(value))),
        ),
        Condition::Cookie(name, wanted) => {
            (format!("the cookie {} {}", quoted(name), value_words(wanted)), input.cookie(name).map(lossy))
        }
    };
    format!("it needs {needed}, but the request has {}", found.as_deref().unwrap_or("none"))
}

/// A path that nginx has decoded may have any byte, so those that are no text get their escapes back.
fn shown_path(input: &NormalInput<'_>) -> Option<String> {
    let path = input.path.as_deref()?;
    if input.semantics != Semantics::Nginx {
        return Some(path.into());
    }
    let mut shown = String::new();
    percent::push_text(&mut shown, &nginx_path::bytes(path), &[]);
    Some(shown)
}

fn path_words(wanted: &PathMatch) -> (&'static str, &str) {
    match wanted {
        PathMatch::Exact(path) => ("the exact path", path),
        PathMatch::SegmentPrefix(prefix) => ("a path under", prefix),
        PathMatch::PlainPrefix(prefix) => ("a path that starts with", prefix),
        PathMatch::Pattern(pattern) => ("a path like", pattern.as_str()),
        _ => ("a path of an unknown kind", ""),
    }
}

fn value_words(wanted: &ValueMatch) -> String {
    match wanted {
        ValueMatch::Exact(value) => format!("to be {}", quoted(value)),
        ValueMatch::Pattern(pattern) => format!("to be like {}", quoted(pattern.as_str())),
        _ => "to have a value of an unknown kind".into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{head, index, under};

    #[test]
    fn misses_come_nearest_first_and_say_what_the_request_has() {
        let routes = vec![
            json!([{"host": {"exact": "b.test"}}]),
            json!([under("/shop")]),
            json!([under("/api/v2")]),
            json!([{"method": "POST", "path": {"exact": "/far"}}]),
            json!([{"headers": [["version", {"exact": "two\n"}]]}]),
            json!([{"query": [["q", {"pattern": "a+"}]]}]),
            json!([under("/api")]),
            json!([]),
        ];
        let index = index(&[(&[], vec![json!([under("/api")]), json!([under("/far")])]), (&["*.test"], routes)]);
        let head = head("GET", "/x/../%61pi/v1", &[("host", "a.test"), ("Version", "one")]);
        let explanation = index.explain(MatchInput::of(None, &head));
        assert_eq!((explanation.normal_path.as_deref(), explanation.host), (Some("/api/v1"), Some(1)));
        assert_eq!(explanation.route, Some(RouteId { host: 1, route: 6 }));
        let misses: Vec<_> = explanation.misses.iter().map(|miss| (miss.route.route, miss.why.as_str())).collect();
        let expected = [
            (7, "it matches too, but ranks lower"),
            (4, r#"it needs the header "version" to be "two\n", but the request has "one""#),
            (5, r#"it needs the query parameter "q" to be like "a+", but the request has none"#),
            (2, r#"it needs a path under "/api/v2", but the request has "/api/v1""#),
            (1, r#"it needs a path under "/shop", but the request has "/api/v1""#),
            (0, r#"it needs the host "b.test", but the request has "a.test""#),
            (0, "it would match, but it is on the default virtual host, and the request goes to another"),
        ];
        assert_eq!(misses, expected);
        let far = explanation.misses.iter().filter(|miss| !miss.is_near).map(|miss| miss.route.route);
        assert_eq!(far.collect::<Vec<_>>(), [1, 0]);
    }

    #[test]
    fn of_many_misses_the_ten_nearest_are_listed() {
        let index = index(&[(&[], (0..100).map(|number| json!([under(&format!("/p{number}"))])).collect())]);
        let explanation = index.explain(MatchInput::request(None, None, "/p77x"));
        assert_eq!((explanation.host, explanation.route, explanation.misses.len()), (Some(0), None, 10));
        assert_eq!(explanation.misses[0].route.route, 77);
    }
}
