//! Faults of this machine's kernel and network, which only this machine can know. It reports them itself.

use std::collections::{BTreeMap, BTreeSet};

use loadline_fastpath::{Kernel, PathFault};
use loadline_model::{ClientAddress, DataPath, Diagnostic, Event, ListenerKey, ListenerPlan, ObjectRef, Owner};

use super::addresses::Addresses;
use super::data_plane::DataPlane;
use crate::output::some_of;

/// Limits the load on the API server from a fault that affects thousands of Services.
const SERVICE_EVENTS_A_SECOND: usize = 10;
pub const DIRECT_WAY_BROKEN: &str = "direct_way_broken";
const FIREWALL_ADVICE: &str = "open the port, and let it forward to pods (docs/firewalld.md)";

/// A kind of fault, with the reasons of the Events for its start and its end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    code: &'static str,
    began: &'static str,
    ended: &'static str,
    /// The message of the Event for its end.
    ended_message: &'static str,
}

const NO_KERNEL: Kind = Kind {
    code: "no_kernel_path",
    began: "KernelPathUnavailable",
    ended: "KernelPathAvailable",
    ended_message: "the kernel path serves again",
};
const DIRECT: Kind = Kind {
    code: DIRECT_WAY_BROKEN,
    began: "DirectWayBroken",
    ended: "DirectWayRestored",
    ended_message: "the direct way works again to every machine that is up",
};
const FIREWALL: Kind = Kind {
    code: "rejected_by_firewall",
    began: "FirewallRejects",
    ended: "FirewallAccepts",
    ended_message: "this machine's firewall no longer rejects clients",
};
const UNHOOKED: Kind = Kind {
    code: "interface_not_hooked",
    began: "InterfaceNotHooked",
    ended: "InterfaceHooked",
    ended_message: "the kernel path serves every interface again",
};

/// The faults for which an Event has been published.
#[derive(Default)]
pub struct Reported {
    machine: BTreeSet<(Kind, String)>,
    /// Each owner's stored name, with the code of its diagnostic.
    services: BTreeSet<(ObjectRef, String)>,
}

/// Events, each with its Service, or with none if it is about this machine.
pub type FaultEvents = Vec<(Option<ObjectRef>, Event)>;

/// The faults that a machine's data plane has now.
pub struct Faults<'a> {
    machine: &'a String,
    data_plane: &'a DataPlane,
    kernel: Option<&'a Kernel>,
    /// The listeners whose clients the firewall rejects, in order.
    rejected: Vec<ListenerKey>,
}

impl<'a> Faults<'a> {
    pub fn of(machine: &'a String, data_plane: &'a DataPlane) -> Self {
        let kernel = data_plane.kernel_path.kernel.as_ref();
        Self { machine, data_plane, kernel, rejected: kernel.map(Kernel::rejected_listeners).unwrap_or_default() }
    }

    /// What is wrong on the way to `machines`, and how to mend it.
    fn describe(&self, fault: PathFault, machines: &str) -> String {
        match fault {
            PathFault::Tunnel => {
                format!(
                    "nothing gets through the tunnel to {machines}; open UDP port {} between the machines",
                    self.data_plane.kernel_path.tunnel_port
                )
            }
            PathFault::ReversePath => format!(
                "strict rp_filter on {machines} drops clients' packets, since its route to them is by another \
                 interface; set net.ipv4.conf.all.rp_filter=2 there"
            ),
            PathFault::Replies => format!(
                "replies that {machines} sends from a balancer's address are dropped; let every machine use those \
                 addresses, in the router's rp_filter and the switch's or hypervisor's anti-spoofing"
            ),
            _ => format!(
                "packets with a client's source don't reach {machines} by MAC address; turn anti-spoofing off, or \
                 set --direct tunnel"
            ),
        }
    }

    fn faults(&self) -> BTreeSet<(Kind, String)> {
        let lack = self
            .data_plane
            .kernel_path
            .fault()
            .map(|why| (NO_KERNEL, format!("the proxy serves every listener, since {why}")));
        let mut faults: BTreeSet<_> = lack.into_iter().collect();
        let Some(kernel) = self.kernel else { return faults };
        let mut by_cause: BTreeMap<PathFault, Vec<String>> = BTreeMap::new();
        kernel.path_faults().into_iter().for_each(|(machine, fault)| by_cause.entry(fault).or_default().push(machine));
        for (fault, machines) in by_cause {
            let way = if fault.leaves_tunnel() { "wholly through the tunnel" } else { "by NAT" };
            let cause = self.describe(fault, &some_of(&machines));
            faults.insert((DIRECT, format!("pods on {} are reached {way}, since {cause}", some_of(&machines))));
        }
        if !self.rejected.is_empty() {
            faults
                .insert((FIREWALL, format!("this machine's firewall rejects a balancer's clients; {FIREWALL_ADVICE}")));
        }
        if let interfaces @ [_, ..] = &kernel.unhooked_interfaces()[..] {
            let message = format!(
                "the proxy serves what passes {}, since an ingress qdisc is there; replace that with clsact",
                some_of(interfaces)
            );
            faults.insert((UNHOOKED, message));
        }
        faults
    }

    pub fn machine_warnings(&self) -> impl Iterator<Item = Diagnostic> {
        self.faults().into_iter().map(|(kind, message)| Diagnostic::warning(kind.code, "", message))
    }

    /// Warns of a listener that must preserve the client's address, but has a pod to which it can't.
    pub fn broken_direct_way(&self, plan: &ListenerPlan) -> Option<Diagnostic> {
        let DataPath::Kernel(ClientAddress::Kept(Some(key))) = &plan.path else { return None };
        let (machine, fault) = self.kernel?.broken_paths(plan.socket).pop_first()?;
        let message = format!(
            "{key} asks for the client's address, but pods on {machine} see that of {}, since {}",
            self.machine,
            self.describe(fault, machine)
        );
        Some(Diagnostic::warning("client_address_hidden", key, message))
    }

    pub fn rejection(&self, plan: &ListenerPlan) -> Option<Diagnostic> {
        self.rejected.binary_search(&plan.socket).ok()?;
        let message = format!("the firewall of {} rejects clients of {}; {FIREWALL_ADVICE}", self.machine, plan.socket);
        Some(Diagnostic::warning(FIREWALL.code, "", message))
    }

    /// Only an address's holder warns of a broken direct way, since only it has that address's clients.
    fn service_warnings(&self, addresses: &Addresses) -> BTreeMap<(ObjectRef, String), String> {
        let mut warnings = BTreeMap::new();
        for running in self.data_plane.balancers.values() {
            for plan in &running.spec.plan.listeners {
                let holder = addresses.holder(plan.socket.address.ip());
                let hidden = (holder == Some(self.machine)).then(|| self.broken_direct_way(plan)).flatten();
                for warning in hidden.into_iter().chain(self.rejection(plan)) {
                    let service = plan.guest.as_ref().unwrap_or(&running.spec.plan.service);
                    warnings.entry((service.clone(), warning.code)).or_insert(warning.message);
                }
            }
        }
        warnings
    }
}

impl Reported {
    /// Returns Events for the faults that have begun or ended since the last call, which should be a second ago.
    pub fn update(&mut self, present: &Faults<'_>, addresses: &Addresses) -> FaultEvents {
        let faults = present.faults();
        let kinds = |faults: &BTreeSet<(Kind, String)>| faults.iter().map(|(kind, _)| *kind).collect::<BTreeSet<_>>();
        let began = faults.difference(&self.machine).map(|(kind, message)| Event::warning(kind.began, message));
        let ended = (&kinds(&self.machine) - &kinds(&faults)).into_iter();
        let ended = ended.map(|kind| Event::normal(kind.ended, kind.ended_message));
        let mut events: FaultEvents = began.chain(ended).map(|event| (None, event)).collect();

        let warnings = if faults.is_empty() { BTreeMap::new() } else { present.service_warnings(addresses) };
        self.machine = faults;
        self.services.retain(|subject| warnings.contains_key(subject));
        let unreported = warnings.into_iter().filter(|(subject, _)| self.services.insert(subject.clone()));
        for ((service, _), message) in unreported.take(SERVICE_EVENTS_A_SECOND) {
            events.push((Some(service), Event::warning("LoadBalancerWarning", message)));
        }
        events
    }
}

pub fn log(service: Option<&ObjectRef>, event: &Event) {
    let message = loadline_model::printable(&event.message);
    match service {
        Some(service) => loadline_cluster::log_event(service, event),
        None if event.warning => tracing::warn!(reason = event.reason, "{message}"),
        None => tracing::info!(reason = event.reason, "{message}"),
    }
}

pub fn log_health(owner: &Owner, Event { warning, reason, message, .. }: &Event) {
    let object = loadline_model::printable(&owner.to_string());
    if *warning {
        tracing::warn!(object, reason, "{message}");
    } else {
        tracing::info!(object, reason, "{message}");
    }
}
