//! A listener's routes. Every kind of configuration compiles to these types, and the proxy reads no others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Allow, Filter, HostMatch, HostTls, Match, MemberTlsDetails, Owner, Seconds};

/// A client gets the virtual host with the best name for it, or else the one that has no names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RouteTable {
    pub hosts: Vec<VirtualHost>,
    /// What a group's [`MemberTls`](crate::MemberTls) can't hold, by the group's index.
    #[serde(default)]
    pub member_tls: BTreeMap<usize, MemberTlsDetails>,
    #[serde(default)]
    pub semantics: Semantics,
    /// Connections from these addresses must begin with a PROXY header, which then names the client.
    #[serde(default)]
    pub proxy_header_from: Option<Allow>,
}

/// Whose rules a table's requests are matched by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Semantics {
    #[default]
    Native,
    /// A path is matched with every escape decoded, dot segments resolved and slashes merged, and in no other way. A
    /// request may have another host than its server name, unless that host verifies clients or passes through.
    Nginx,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct VirtualHost {
    /// A connection that was opened to one owner's host is closed when another owner takes the host.
    pub owner: Arc<Owner>,
    /// The name of the Gateway API listener that this host serves.
    #[serde(default)]
    pub section: Option<String>,
    pub names: Vec<HostMatch>,
    /// Either every host of a table has this, and the client's server name chooses among them, or none has.
    #[serde(default)]
    pub tls: Option<Box<HostTls>>,
    /// The first route that matches takes the request or the connection.
    pub routes: Vec<Route>,
}

/// Which requests or connections to take, what to do with them, and where to send them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Route {
    pub owner: Arc<Owner>,
    /// The name of the owner's rule that this route comes from, or else the rule's number.
    #[serde(default)]
    pub rule: Option<Arc<str>>,
    /// The route applies if any one of these matches. A route with no matches applies to everything.
    pub matches: Vec<Match>,
    pub filters: Vec<Filter>,
    pub backends: Vec<Backend>,
    #[serde(default)]
    pub split: Split,
    /// How long a member may be silent during an HTTP request. `None` uses the listener's idle timeout.
    pub server_timeout: Option<Seconds>,
    /// How long a connection that has switched protocols may be silent. `None` uses the listener's idle timeout.
    #[serde(default)]
    pub upgrade_timeout: Option<Seconds>,
    #[serde(default)]
    pub tries: Option<Arc<Tries>>,
    /// Each HTTP request gets a line in the access log.
    pub is_logged: bool,
}

/// How a route divides its traffic among its backends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Split {
    /// The backends take turns. One that has no usable member leaves its share to the others.
    #[default]
    InTurn,
    /// Like `InTurn`, but the client's address chooses the first backend to try.
    ByClient,
    /// The backends take turns, and the share of one that can't serve fails. Only this split applies a backend's
    /// filters, since a request stays with its backend through every try.
    Strict,
    /// Like `InTurn`, but a request that asks for a member gets it even if that member's backend has no weight.
    Canary,
}

/// A group's share of a route's traffic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backend {
    /// An index into the listener's groups. `None` is for a reference that is invalid, whose share is refused.
    pub group: Option<usize>,
    /// At 0 the group keeps its connections and gets no new one.
    pub weight: u32,
    /// These follow the route's filters.
    #[serde(default)]
    pub filters: Vec<Filter>,
}

/// How long a request may take, and when it is sent again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Tries {
    /// The limit from the request's head to the end of its response, over all tries. Zero means that there is none.
    pub request_timeout: Option<Duration>,
    /// The limit from the start of one try to the end of its response. Zero means that there is none.
    pub try_timeout: Option<Duration>,
    /// How many more tries a request gets after a failed connection, a try's timeout or one of `retry_statuses`.
    pub retries: u32,
    pub retry_statuses: Vec<u16>,
    /// The shortest pause before a retry.
    pub backoff: Duration,
    /// If this is set, it says which failures are retried, in place of Gateway API's rule.
    #[serde(default)]
    pub retry_on: Option<RetryOn>,
}

/// Which failures are retried, as nginx's `proxy_next_upstream` says it. `retries` then counts failed connects too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RetryOn {
    /// A connection was refused, reset or closed, or its handshake failed.
    pub errors: bool,
    /// The connect timeout or the server timeout has passed.
    pub timeouts: bool,
    pub invalid_responses: bool,
    /// A POST, PATCH or LOCK that has been sent may be sent again, after a listed status too.
    pub non_idempotent: bool,
}

impl Tries {
    /// A request gets at most this many retries, whatever its route asks for.
    pub const MAX_RETRIES: u32 = 10;
}

impl RouteTable {
    /// Every route with its host, in the order in which status lists them.
    pub fn routes(&self) -> impl Iterator<Item = (&VirtualHost, &Route)> {
        self.hosts.iter().flat_map(|host| host.routes.iter().map(move |route| (host, route)))
    }
}

impl VirtualHost {
    /// A host that has no names and no routes.
    pub fn new(owner: Arc<Owner>) -> Self {
        Self { owner, section: None, names: Vec::new(), tls: None, routes: Vec::new() }
    }

    /// Says what a request must have to take `route` of this host, such as `host a.test`. `None` if any request does.
    pub fn describe(&self, route: &Route) -> Option<String> {
        let has_name =
            |conditions: &Match| conditions.host.is_some() || (conditions.sni.is_some() && self.section.is_some());
        let has_its_own_names = route.matches.iter().any(has_name);
        let names = self.names.iter().filter(|_| !has_its_own_names).map(|name| format!("host {name}")).collect();
        let matches: Vec<String> = route.matches.iter().map(Match::to_string).collect();
        let parts: Vec<String> =
            [names, matches].iter().filter(|choices| !choices.is_empty()).map(|choices| choices.join(" or ")).collect();
        (!parts.is_empty()).then(|| parts.join(", with "))
    }
}

impl Route {
    /// A route that matches everything, and has no backends.
    pub fn new(owner: Arc<Owner>) -> Self {
        Self {
            owner,
            rule: None,
            matches: Vec::new(),
            filters: Vec::new(),
            backends: Vec::new(),
            split: Split::InTurn,
            server_timeout: None,
            upgrade_timeout: None,
            tries: None,
            is_logged: false,
        }
    }
}

impl Backend {
    pub fn new(group: Option<usize>, weight: u32) -> Self {
        Self { group, weight, filters: Vec::new() }
    }
}
