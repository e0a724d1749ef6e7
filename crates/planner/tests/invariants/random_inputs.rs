//! Generates every kind of input, from so few names and addresses that they often collide.

use std::net::IpAddr;
use std::sync::Arc;

use loadline_model::*;

pub const START: i64 = 1000;
/// How many different results [`Step::kind`] has.
pub const KINDS: usize = 28;
pub const NAMESPACES: [&str; 2] = ["a", "b"];
pub const SERVICES: [&str; 3] = ["s0", "s1", "s2"];
const HOSTNAMES: [&str; 3] = ["one.test", "two.test", "name.lb.test"];
/// A pod, a Node, an address of a pool that is always there, and one of a pool that comes and goes.
const MEMBERS: [&str; 4] = ["10.1.0.1", "10.0.0.1", "192.0.2.1", "203.0.113.1"];
const SPLIT: &str = r#"[{"service": "s0", "weight": 1}, {"service": "s1", "weight": 1}]"#;
const FOREIGN_SPLIT: &str = r#"[{"service": "s0", "namespace": "b", "weight": 1}]"#;
/// A Service gets up to three of these sets of keys.
const KEYS: [&[(&str, &str)]; 27] = [
    &[("certificates", "tls")],
    &[("certificates", "shared-id"), ("tls-policy", "strict")],
    &[("certificates", "tls"), ("client-ca", "tls")],
    &[("acme-domains", "one.test"), ("protocol", "http")],
    &[("protocol", "http"), ("response-headers", r#"{"a": "b"}"#)],
    &[("protocol", "http"), ("member-tls", "true"), ("member-ca", "tls")],
    &[("split", SPLIT)],
    &[("split", FOREIGN_SPLIT)],
    &[("allow-splits-from", "a")],
    &[("shared-balancer", "edge")],
    &[("shared-balancer", "edge"), ("shared-listeners", "override")],
    &[("shared-balancer", "edge-id"), ("server-group", "web")],
    &[("sharing-key", "key")],
    &[("dns-name", "name")],
    &[("security-groups", "open")],
    &[("blocked-groups", "open")],
    &[("plan", "small")],
    &[("shared-bandwidth", "small")],
    &[("project", "team")],
    &[("pool", "z")],
    &[("zones", "all"), ("cross-zone", "false")],
    &[("members", "node-ports")],
    &[("node-selector", "edge")],
    &[("node-security-groups", "true")],
    &[("client-address", "keep")],
    &[("keep", "balancer")],
    &[("proxy-protocol", "v2"), ("private-link-fields", "vpc")],
];

pub struct Dice(u64);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(seed << 32)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0 += 1;
        mix(self.0) as usize % bound
    }

    fn flip(&mut self) -> bool {
        self.below(2) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn some_of<T: From<&'static str>>(&mut self, choices: &[&'static str]) -> Vec<T> {
        choices.iter().filter(|_| self.flip()).map(|choice| (*choice).into()).collect()
    }

    /// One time in four, the input is removed.
    pub fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.below(4) > 0).then(|| make(self))
    }

    pub fn name(&mut self, names: &[&str]) -> ObjectRef {
        ObjectRef::new(self.pick(&NAMESPACES), self.pick(names))
    }

    fn grant(&mut self, id: &'static str) -> Grant {
        Grant { ids: self.some_of(&[id]), namespaces: self.some_of(&["a"]) }
    }

    fn ips(&mut self) -> Vec<IpAddr> {
        self.some_of::<&str>(&MEMBERS).into_iter().map(|text| text.parse().unwrap()).collect()
    }

    fn hosts(&mut self) -> Vec<WrittenHost> {
        let host = |text: &str| WrittenHost { ip: text.into(), ..WrittenHost::default() };
        vec![host(self.pick(&MEMBERS)), host(self.pick(&["10.1.0.2", "member.test"]))]
    }

    fn certificate(&mut self) -> Arc<Certificate> {
        let (key, names) = (Private(String::new()), self.some_of(&HOSTNAMES));
        Arc::new(Certificate {
            chain: String::new(),
            key,
            names,
            not_before: 0,
            not_after: START + self.pick(&[5, 50]),
        })
    }

    pub fn keys(&mut self) -> std::collections::BTreeMap<String, String> {
        let sets: Vec<_> = (0..self.below(4)).map(|_| self.pick(&KEYS)).collect();
        sets.concat().into_iter().map(|(key, value)| (format!("loadline.io/{key}"), value.into())).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Input(Input),
    Time(i64),
    LoseKernel,
}

impl Step {
    /// Two steps with the same subject replace each other.
    pub fn subject(&self) -> Self {
        match self {
            Self::Input(input) => Self::Input(input.removal()),
            Self::Time(_) => Self::Time(0),
            Self::LoseKernel => Self::LoseKernel,
        }
    }

    /// The name of the innermost variant.
    pub fn kind(&self) -> String {
        let text = format!("{:?}", self.subject()).replace("Input(", "").replace("Change(", "");
        text.split('(').next().unwrap().into()
    }
}

pub fn pool(range: &str, zone: Option<&str>) -> AddressPool {
    AddressPool { ranges: vec![range.parse().unwrap()], zone: zone.map(String::from), ..crate::history::pool(0, 1) }
}

pub fn inventory() -> Vec<Change> {
    let open = SecurityGroup { grant: Grant::default(), allow: Vec::new() };
    vec![
        Change::Pool("p".into(), Some(pool("192.0.2.1-192.0.2.6", None))),
        Change::SecurityGroup("open".into(), Some(open)),
    ]
}

pub fn service(port: u16) -> Service {
    Service { is_load_balancer: true, ports: vec![ServicePort::new("", Protocol::Tcp, port)], ..Service::default() }
}

fn tcp_port(port: u16) -> EndpointPort {
    EndpointPort { name: String::new(), protocol: Protocol::Tcp, port }
}

pub fn slice(service: &str, addresses: &[&str], port: u16) -> EndpointSlice {
    let endpoint = |text: &&str| Endpoint {
        address: text.parse().unwrap(),
        state: EndpointState::Ready,
        node: Some("n1".into()),
        zone: None,
        waiting_pod: None,
    };
    let endpoints = addresses.iter().map(endpoint).collect();
    EndpointSlice { service: service.into(), ports: vec![tcp_port(port)], endpoints, weight: 1 }
}

pub fn load_balancer(
    exposure: Exposure,
    hosts: Vec<WrittenHost>,
    reference: Option<ObjectRef>,
    hostname: Option<String>,
) -> Service {
    let groups = vec![EndpointGroup { hosts, reference, ports: vec![tcp_port(80)] }];
    let spec = KubeLbSpec { exposure, groups, hostname, origin: None, allowed_keys: Vec::new() };
    Service { listed: Some(Box::new(spec)), ..service(80) }
}

/// A user's edit leaves an object's status and finalizers as they are.
pub fn edited(name: ObjectRef, new: Option<Service>, inputs: &Inputs) -> Input {
    let old = inputs.services.get(&name).cloned().unwrap_or_default();
    let new = match new {
        Some(new) => Some(Service { status: old.status, finalizers: old.finalizers, ..new }),
        None => (!old.finalizers.is_empty()).then_some(Service { deleting: true, ..old }),
    };
    Change::Service(name, new.map(Box::new)).into()
}

fn owner(dice: &mut Dice, inputs: &Inputs) -> Input {
    match dice.below(6) {
        0 => {
            let name = dice.pick(&["edge", "edge", HOSTNAME_BALANCER]);
            let new = dice.maybe(|dice| {
                let (ids, members, weights) = Default::default();
                let group = DeclaredGroup { name: "web".into(), ids, protocol: Protocol::Tcp, members, weights };
                let (grant, groups) = (dice.grant("edge-id"), vec![(group, Default::default())]);
                let shared = SharedBalancer { is_implied: false, grant, listeners: vec!["web".into()], groups };
                Service { class: Some(NATIVE_CLASS.into()), shared: Some(Box::new(shared)), ..service(81) }
            });
            edited(Owner::Shared(name.into()).stored_name(), new, inputs)
        }
        1 | 2 => {
            let name = dice.name(&["l0", "l1"]);
            let new = dice.maybe(|dice| {
                let exposure = dice.pick(&[Exposure::LoadBalancer, Exposure::ClusterIp]);
                let reference = dice.flip().then(|| ObjectRef::new("", "hosts"));
                let hostname = dice.maybe(|dice| dice.pick(&HOSTNAMES).into());
                Service { annotations: dice.keys(), ..load_balancer(exposure, dice.hosts(), reference, hostname) }
            });
            edited(Owner::KubeLb(name).stored_name(), new, inputs)
        }
        _ => {
            let name = dice.name(&SERVICES);
            let new = dice.maybe(|dice| {
                let mut new = Service { annotations: dice.keys(), ..service(dice.pick(&[80, 81, 443])) };
                (new.is_load_balancer, new.ports[0].node_port) =
                    (dice.below(8) > 0, Some(dice.pick(&[30_000, 30_001])));
                new
            });
            edited(name, new, inputs)
        }
    }
}

pub fn object(dice: &mut Dice) -> Change {
    match dice.below(7) {
        0 | 1 => {
            let name = dice.name(&SERVICES);
            let new = dice.maybe(|dice| slice(&name.name, &dice.some_of(&MEMBERS), 80));
            Change::Slice(name, new)
        }
        2 => {
            let number = dice.pick(&[0, 1]);
            let new = dice.maybe(|dice| Node {
                addresses: vec![[10, 0, 0, number].into()],
                zone: dice.maybe(|dice| dice.pick(&["east", "west"]).into()),
                labels: dice.some_of(&["edge"]).into_iter().map(|key| (key, String::new())).collect(),
                security_groups: dice.some_of(&["open"]),
                cordoned: dice.flip(),
                ..Node::default()
            });
            Change::Node(format!("n{number}"), new)
        }
        3 | 4 => Change::Secret(
            ObjectRef::new(dice.pick(&["a", "b", "operator"]), "tls"),
            dice.maybe(|dice| TlsSecret {
                ids: dice.some_of(&["shared-id"]),
                namespaces: dice.some_of(&["a"]),
                certificate: Some(dice.certificate()),
                ca: dice.maybe(|dice| dice.pick(&["one", "two"]).into()),
                ..TlsSecret::default()
            }),
        ),
        5 => Change::HostList(dice.name(&["hosts"]), dice.maybe(Dice::hosts)),
        _ => Change::Tenancy(
            dice.pick(&NAMESPACES).into(),
            dice.maybe(|dice| Tenancy {
                allowed_keys: dice.some_of(&["loadline.io/response-headers", "loadline.io/security-groups"]),
                hostnames: dice.some_of(&["one.test"]),
                member_networks: dice.flip().then(|| vec!["10.0.0.0/8".parse().unwrap()]),
            }),
        ),
    }
}

fn inventory_entry(dice: &mut Dice) -> Input {
    let change = match dice.below(12) {
        0 => Change::Pool(
            "z".into(),
            dice.maybe(|dice| AddressPool { grant: dice.grant("id"), ..pool("203.0.113.1", Some("east")) }),
        ),
        1 => Change::SecurityGroup(
            "open".into(),
            dice.maybe(|dice| {
                let rule = |ip: IpAddr| AllowRule { network: ip.into(), protocol: None, ports: Vec::new() };
                SecurityGroup { grant: dice.grant("id"), allow: dice.ips().into_iter().map(rule).collect() }
            }),
        ),
        2 => Change::Plan(
            "small".into(),
            dice.maybe(|dice| {
                let limits = Limits { bytes_a_second: Some(dice.pick(&[1000, 2000])), connections: None };
                Plan { grant: dice.grant("id"), enabled: true, regions: Vec::new(), limits }
            }),
        ),
        3 => Change::Project(
            dice.pick(&["team", DEFAULT_PROJECT]).into(),
            dice.maybe(|dice| Project {
                grant: dice.grant("id"),
                most_balancers: Some(dice.pick(&[1, 4])),
                most_addresses: None,
                pools: dice.some_of(&["p"]),
                security_groups: Vec::new(),
            }),
        ),
        4 => Change::TlsPolicy(
            "strict".into(),
            dice.maybe(|dice| TlsPolicy { grant: dice.grant("id"), ciphers: Ciphers::default() }),
        ),
        5 => Change::PrivateLink(
            "link".into(),
            dice.maybe(|dice| {
                let sources = dice.ips().into_iter().map(Into::into).collect();
                PrivateLink { grant: dice.grant("id"), sources, vpc: "v".into(), endpoint: "e".into() }
            }),
        ),
        6 => Change::BgpPeer(
            "peer".into(),
            dice.maybe(|_| {
                let plan = BgpPlan { outlet: Outlet::Table(7), pools: Vec::new(), attributes: Default::default() };
                Box::new(BgpPeer { node_selector: Default::default(), password_secret: None, plan })
            }),
        ),
        7 => Change::Password(ObjectRef::new("operator", "bgp"), dice.maybe(|_| Password(b"secret".into()))),
        8 => return Input::PeerDetails("peer".into(), dice.maybe(|_| PeerDetails::default())),
        9 => {
            let mut policy = CertificatePolicy::default();
            (policy.namespaces, policy.domains) = (dice.some_of(&["a"]), dice.some_of(&["two.test"]));
            return Input::CertificatePolicy("names".into(), dice.maybe(|_| policy));
        }
        10 => return Input::InvalidCertificatePolicy("names".into(), dice.maybe(|_| "a slip".into())),
        _ => {
            let mut details = PoolDetails::default();
            details.node_selectors = vec![serde_json::from_str(r#"{"matchLabels": {"edge": ""}}"#).unwrap()];
            return Input::PoolDetails("p".into(), dice.maybe(|_| details));
        }
    };
    change.into()
}

/// Generates an observation by a machine, or a change to the ledger that the leader didn't make.
fn event(dice: &mut Dice, inputs: &Inputs) -> Step {
    let address: IpAddr = [192, 0, 2, dice.pick(&[1, 2, 3])].into();
    let invalidity = dice.flip().then(|| "a slip".to_owned());
    Step::Input(match dice.below(11) {
        0 => Change::Resolved(dice.pick(&["member.test", "one.test"]).into(), dice.maybe(Dice::ips)).into(),
        1 => Change::MachineAddresses(dice.ips().into_iter().collect()).into(),
        2 | 3 => {
            Change::Serving(address, dice.maybe(|dice| dice.pick(&[Serving::Yes, Serving::No("down".into())]))).into()
        }
        4 => {
            let order = dice.maybe(|dice| Order { certificate: dice.maybe(Dice::certificate), ..Order::default() });
            Change::Kept(Order::name(dice.pick(&NAMESPACES), "one.test"), order.map(VaultEntry::Order)).into()
        }
        5 => Change::Claim(address, None).into(),
        6 => Change::Record(BalancerId::of(&dice.name(&SERVICES)), None).into(),
        7 => Input::InvalidOwner(Owner::Service(dice.name(&SERVICES)), invalidity),
        8 => Input::InvalidGroup("open".into(), invalidity),
        9 => return Step::Time(inputs.now + 10),
        _ => return Step::LoseKernel,
    })
}

pub fn step(dice: &mut Dice, inputs: &Inputs) -> Step {
    match dice.below(10) {
        0..4 => Step::Input(owner(dice, inputs)),
        4..7 => Step::Input(object(dice).into()),
        7 => Step::Input(inventory_entry(dice)),
        _ => event(dice, inputs),
    }
}
