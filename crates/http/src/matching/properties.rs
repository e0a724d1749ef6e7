//! Properties that must hold for random routes and random spellings. Each round's number is its seed.

use loadline_model::{Filter, mix};
use serde_json::{Value, json};

use super::conditions::Condition;
use super::*;
use crate::testing::{Exchange, head, index, under};
use crate::{Step, path, percent};

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = mix(self.0.wrapping_add(0x9e37_79b9_7f4a_7c15));
        (self.0 % limit as u64) as usize
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }

    fn maybe(&mut self, one_in: usize, make: impl FnOnce(&mut Self) -> Value) -> Option<Value> {
        (self.below(one_in) == 0).then(|| make(self))
    }

    fn name(&mut self) -> String {
        (0..=self.below(3)).map(|_| self.pick(&["a", "b"])).collect::<Vec<_>>().join(".")
    }

    fn host_match(&mut self) -> Value {
        json!({self.pick(&["exact", "oneLabelBelow", "below"]): self.name()})
    }

    fn path(&mut self, most: usize, pieces: &[&str]) -> String {
        ["/"].into_iter().chain((0..self.below(most + 1)).map(|_| self.pick(pieces))).collect()
    }

    fn conditions(&mut self) -> Value {
        let kinds = ["exact", "exact", "segmentPrefix", "segmentPrefix", "plainPrefix", "pattern"];
        let pair = |dice: &mut Self| json!(["k", {"exact": dice.pick(&["1", "2"])}]);
        json!({
            "sni": self.maybe(6, Self::host_match),
            "host": self.maybe(2, Self::host_match),
            "path": (self.below(8) > 0).then(|| json!({self.pick(&kinds): self.path(3, SHORT_PIECES)})),
            "method": self.maybe(4, |dice| dice.pick(&["GET", "PUT"]).into()),
            "headers": Vec::from_iter(self.maybe(4, pair)),
            "query": Vec::from_iter(self.maybe(4, pair)),
        })
    }
}

const SHORT_PIECES: &[&str] = &["a", "a", "b", "b", "/", "/", "/", ".", ";", "%2F", "%61", "%"];
#[rustfmt::skip]
const SPELLING_PIECES: &[&str] = &[
    "/", "/", "/", "/", "/", "/", "admin", "admin", "admin", "%61dmin", "open", "open", "@a", "%40a", "é", "%c3%a9",
    ".", "..", "..", "%2e%2E", "%2F", "%2f", "%5C", "\\", ";", ";x", "%3B", "%", "%32%65", "%00", "#",
];

#[test]
fn the_index_agrees_with_a_plain_scan() {
    let mut found_count = 0;
    for round in 0..400 {
        let mut dice = Dice(round);
        let route = |dice: &mut Dice| (0..=dice.below(2)).map(|_| dice.conditions()).collect();
        let index = index(&[(&[], (0..dice.below(60)).map(|_| route(&mut dice)).collect())]);
        for _ in 0..50 {
            let (sni, host) = (dice.name(), dice.name());
            let target = dice.path(5, SHORT_PIECES) + dice.pick(&["", "?k=1", "?k=2"]);
            let fields = [("host", host.as_str()), ("k", dice.pick(&["1", "2"]))];
            let head = head(dice.pick(&["GET", "PUT"]), &target, &fields);
            let input = MatchInput::of(Some(&sni), &head);

            let mut normal = NormalInput::without_path(input, Semantics::Native);
            normal.read_path();
            let holds = |conditions| Condition::all(conditions).all(|condition| condition.holds(&normal));
            let expected = index.table().hosts[0].routes.iter().position(|route| route.matches.iter().any(holds));
            assert_eq!(index.find(input).map(|id| id.route), expected, "round {round}: {sni} {host} {target}");
            found_count += usize::from(expected.is_some());
        }
    }
    assert!((5000..19_000).contains(&found_count), "{found_count} requests of 20,000 had a route");
}

/// The steps that members take to read a path, each in its own order, and each leaving some out.
const READING_STEPS: [fn(&str) -> String; 6] = [
    |path| String::from_utf8_lossy(&percent::decode(path)).into(),
    |path| path.replace('\\', "/"),
    |path| path.split('/').map(|segment| segment.split(';').next().unwrap()).collect::<Vec<_>>().join("/"),
    |path| (0..4).fold(path.into(), |path: String, _| path.replace("//", "/")),
    |path| path.split('\0').next().unwrap().into(),
    |path| {
        let mut segments = vec![""];
        for segment in path.split('/').skip(1) {
            match segment {
                ".." => segments.truncate((segments.len() - 1).max(1)),
                "." => {}
                _ => segments.push(segment),
            }
        }
        segments.extend((path.ends_with("/.") || path.ends_with("/..")).then_some(""));
        segments.join("/")
    },
];

fn random_reading(dice: &mut Dice, path: &str) -> String {
    let mut steps = READING_STEPS.to_vec();
    let count = dice.below(steps.len() + 1);
    (0..count).fold(path.into(), |path: String, _| steps.swap_remove(dice.below(steps.len()))(&path))
}

#[test]
fn no_spelling_of_a_guarded_path_reaches_a_member_as_that_path_through_another_route() {
    let guarded = ["/admin", "/open/admin", "/@a", "/é"];
    let is_guarded = |reading: &str| guarded.iter().any(|prefix| path::is_under(reading, prefix));
    let index = index(&[(&[], vec![guarded.iter().copied().map(under).collect(), json!([])])]);
    let mut forwarded_count = 0;
    for round in 0..100_000 {
        let mut dice = Dice(round);
        let sent = dice.path(8, SPELLING_PIECES);
        let route = index.find(MatchInput::request(None, None, &sent)).unwrap().route;
        let mut exchange = Exchange::get(&sent, &[]);
        if route == 0 || !matches!(exchange.request(&[Filter::NormalPath]), Step::Continue) {
            continue;
        }
        forwarded_count += 1;
        for reading in (0..8).map(|_| random_reading(&mut dice, exchange.head.path())) {
            assert!(!is_guarded(&reading), "round {round}: {sent} is read as {reading}");
        }
    }
    assert!(forwarded_count > 30_000, "only {forwarded_count} requests were forwarded");
}

#[test]
fn the_normal_form_of_a_normal_path_is_itself() {
    for round in 0..20_000 {
        let sent = Dice(round).path(8, SPELLING_PIECES);
        let normal = path::normal(&sent);
        // The dot segment keeps the path from being taken as ordinary, so both ways of reading it are compared.
        assert_eq!(path::normal(&format!("/.{normal}")), normal, "round {round}: {sent}");
    }
}
