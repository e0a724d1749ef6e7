//! What the tests of matching and of filters share.

use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use loadline_model::{Allow, Filter, HostMatch, Semantics, Template, TrustedProxies};
use serde_json::{Value, json};

use crate::{
    ClientInfo, Context, Fields, RequestHead, ResponseHead, RouteIndex, Step, Version, on_request, on_response_to,
};

/// Each host is its names, and the matches of each of its routes. `**.` in a name stands for one or more labels.
pub fn index(hosts: &[(&[&str], Vec<Value>)]) -> RouteIndex {
    index_with(Semantics::Native, hosts)
}

pub fn index_with(semantics: Semantics, hosts: &[(&[&str], Vec<Value>)]) -> RouteIndex {
    let owner = json!({"shared": "edge"});
    let route = |matches| json!({"owner": owner, "matches": matches, "filters": [], "backends": [], "isLogged": false});
    let name = |name: &&str| match name.strip_prefix("**.") {
        Some(parent) => HostMatch::Below(parent.into()),
        None => HostMatch::of(name),
    };
    let hosts = hosts.iter().map(|(names, routes)| {
        let (names, routes) = (Vec::from_iter(names.iter().map(name)), Vec::from_iter(routes.iter().map(route)));
        json!({"owner": owner, "names": names, "routes": routes})
    });
    RouteIndex::new(serde_json::from_value(json!({"hosts": Vec::from_iter(hosts), "semantics": semantics})).unwrap())
}

pub fn under(prefix: &str) -> Value {
    json!({"path": {"segmentPrefix": prefix}})
}

pub fn filter(json: Value) -> Filter {
    serde_json::from_value(json).unwrap()
}

pub fn template(text: &str) -> Template {
    Template::parse(text, &[]).unwrap()
}

pub fn trusting(proxies: &str) -> Filter {
    let proxies = Allow::only(proxies.split(' ').map(|network| network.parse().unwrap()));
    Filter::TrustedProxies(TrustedProxies::new(proxies).into())
}

pub fn tls_client() -> ClientInfo {
    ClientInfo::new("192.0.2.1", ([192, 0, 2, 2], 443).into(), true)
}

fn fields<'a>(pairs: &[(&'a str, &'a str)]) -> Fields<'a> {
    Fields::borrowing(pairs.len(), pairs.iter().map(|(name, value)| (*name, value.as_bytes())))
}

pub fn head<'a>(method: &'a str, target: &'a str, pairs: &[(&'a str, &'a str)]) -> RequestHead<'a> {
    RequestHead::new(method, target, Version::Http11, fields(pairs))
}

/// The fields as lines, sorted by name.
pub fn lines(fields: &Fields<'_>) -> Vec<String> {
    let mut pairs: Vec<_> = fields.iter().map(|(name, value)| (name.to_ascii_lowercase(), value)).collect();
    pairs.sort_by(|one, other| one.0.cmp(&other.0));
    pairs.iter().map(|(name, value)| format!("{name}: {}", String::from_utf8_lossy(value))).collect()
}

/// One request on its way through filters.
pub struct Exchange<'a> {
    pub head: RequestHead<'a>,
    pub context: Context<'a>,
}

impl<'a> Exchange<'a> {
    /// A request to port 80, without TLS.
    pub fn get(target: &'a str, pairs: &[(&'a str, &'a str)]) -> Self {
        static CLIENT: LazyLock<ClientInfo> =
            LazyLock::new(|| ClientInfo::new("192.0.2.1", ([192, 0, 2, 2], 80).into(), false));
        Self::of(&CLIENT, target, pairs)
    }

    pub fn of(client: &'a ClientInfo, target: &'a str, pairs: &[(&'a str, &'a str)]) -> Self {
        Self { head: head("GET", target, pairs), context: Context::new(client) }
    }

    /// The status and the Location of a filter's answer. `None` if the request goes on.
    pub fn redirect(&mut self, filters: &[Filter]) -> Option<String> {
        match self.request(filters) {
            Step::Continue => None,
            Step::Respond(local) => {
                Some(format!("{} {}", local.status, String::from_utf8_lossy(local.fields.first("location").unwrap())))
            }
            Step::Fail => panic!("a filter has failed"),
        }
    }

    pub fn expand(&self, text: &str) -> String {
        self.context.expand(&template(text), &self.head)
    }

    pub fn request(&mut self, filters: &[Filter]) -> Step {
        let mut steps = filters.iter().map(|filter| on_request(filter, &mut self.head, &mut self.context));
        steps.find(|step| !matches!(step, Step::Continue)).unwrap_or(Step::Continue)
    }

    /// The status and the lines that the client gets, if the member would answer 200 with the fields `of_member`.
    /// That member's mark is 10, and the year is 1970.
    pub fn response(&mut self, filters: &[Filter], of_member: &[(&str, &str)]) -> (u16, Vec<String>) {
        let mut head = match self.request(filters) {
            Step::Continue => {
                self.context.answering_member = Some(10);
                ResponseHead::new(200, "", fields(of_member))
            }
            Step::Respond(local) => ResponseHead::new(local.status, "", local.fields),
            Step::Fail => ResponseHead::new(500, "", Fields::default()),
        };
        filters
            .iter()
            .rev()
            .for_each(|filter| on_response_to(&self.head, filter, &mut head, &self.context, || UNIX_EPOCH));
        (head.status, lines(&head.fields))
    }
}
