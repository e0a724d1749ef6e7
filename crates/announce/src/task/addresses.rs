//! Sets each address up on this machine, and reports its state.

use std::net::IpAddr;
use std::time::Instant;

use loadline_model::{AddressPlan, Announce, Serving};

use super::{Role, Task, should_announce};
use crate::announcer::{AddressState, Listening, Offer};
use crate::bgp::CarryError;
use crate::election::Fitness;
use crate::interfaces::InterfaceError;
use crate::layer2::Link;

/// How many addresses are set up between two polls of the sockets. The limit keeps heartbeats on time.
const SETUPS_A_TURN: usize = 64;

/// Why this machine can't serve an address. I/O errors are kept as text, so that outcomes can be compared.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum SetupError {
    /// None of the address's listeners is bound.
    #[error("{0}")]
    NotListening(String),
    /// The plan bars this machine from holding the address.
    #[error("{0}")]
    Barred(String),
    #[error("cannot add a local route, which needs CAP_NET_ADMIN: {0}")]
    Route(String),
    #[error(transparent)]
    Interface(#[from] InterfaceError),
    #[error("{0} is not an Ethernet interface")]
    NotEthernet(String),
    #[error("{0} is down")]
    InterfaceDown(String),
    #[error("cannot answer ARP and NDP, which needs CAP_NET_RAW: {0}")]
    Responder(String),
    #[error(transparent)]
    Bgp(CarryError),
}

impl Task {
    pub(super) async fn set_up_some(&mut self) {
        self.is_speaker_stale = true;
        for ip in std::iter::from_fn(|| self.to_set_up.pop_first()).take(SETUPS_A_TURN).collect::<Vec<_>>() {
            let Some(offer) = self.addresses.get(&ip).and_then(|address| address.offer.clone()) else {
                self.forget(ip).await;
                continue;
            };
            let mut role = self.set_up(ip, &offer).await;
            let is_routable = offer.plan.assigned.announce == Announce::Bgp && role == Ok(Role::Candidate);
            self.addresses.entry(ip).and_modify(|address| address.is_routable = is_routable);
            if is_routable {
                role = self.speaker.carries(&offer.plan.assigned).map_err(SetupError::Bgp).and(role);
            }
            let fitness = match offer.listening {
                _ if offer.plan.is_reluctant => Fitness::Reluctant,
                Listening::All => Fitness::Whole,
                _ => Fitness::Partial,
            };
            self.set_fitness(ip, (role == Ok(Role::Candidate) && !self.withdrawn).then_some(fitness));
            if let Some(address) = self.addresses.get_mut(&ip).filter(|address| address.role.as_ref() != Some(&role)) {
                match &role {
                    // The operator has chosen other machines for the address. Its status says so if none holds it.
                    Err(SetupError::Barred(_)) => {}
                    // A BGP session's failure is logged once for the session, not for each address.
                    Err(_) if is_routable => {}
                    Err(why) => tracing::warn!(address = %ip, "this machine cannot serve an address: {why}"),
                    Ok(_) if address.role.is_some() => self.election.listen_first(Instant::now()),
                    Ok(_) => {}
                }
                address.role = Some(role);
            }
            self.next_report = Some(Instant::now());
        }
    }

    /// A machine that serves an address, and is about to lose it, keeps its connections.
    pub(super) fn set_fitness(&mut self, ip: IpAddr, fitness: Option<Fitness>) {
        let is_willing = fitness.is_some_and(|fitness| fitness != Fitness::Reluctant);
        let is_routable = self.addresses.get(&ip).is_some_and(|address| address.is_routable);
        if is_willing && (is_routable || self.election.holds(ip)) {
            self.election.serve_again(ip);
        } else if self.election.holds(ip) || (self.announced.contains(&ip) && self.election.is_willing(ip)) {
            self.election.leave(ip);
        }
        self.election.set_fitness(ip, fitness);
    }

    async fn set_up(&mut self, ip: IpAddr, offer: &Offer) -> Result<Role, SetupError> {
        if let Listening::None(why) = &offer.listening {
            return Err(SetupError::NotListening(why.clone()));
        }
        // Every machine serves an unannounced address. A zonal address is still elected, to learn whether its zone has
        // a machine.
        let unannounced = match &offer.plan {
            AddressPlan { is_zonal: false, .. } => Ok(Role::Direct),
            AddressPlan { barred, .. } => barred.clone().map(SetupError::Barred).map_or(Ok(Role::Candidate), Err),
        };
        if ip.is_loopback() || self.interfaces.has_address(ip) {
            return unannounced;
        }
        self.route(ip).await.map_err(|error| SetupError::Route(error.to_string()))?;
        if offer.plan.assigned.announce != Announce::L2 {
            let _ = self.responder.set_link(ip, None);
        }
        if offer.plan.assigned.announce == Announce::None {
            return unannounced;
        }
        offer.plan.barred.clone().map(SetupError::Barred).map_or(Ok(()), Err)?;
        if offer.plan.assigned.announce == Announce::Bgp {
            return Ok(Role::Candidate);
        }
        let interface = self.interfaces.for_address(
            ip,
            offer.plan.assigned.interface.as_deref(),
            self.fallback_interface.as_deref(),
        )?;
        let mac = interface.mac.ok_or_else(|| SetupError::NotEthernet(interface.name.clone()))?;
        if !interface.has_carrier {
            return Err(SetupError::InterfaceDown(interface.name.clone()));
        }
        let moved = self.responder.set_link(ip, Some(Link { index: interface.index, mac }));
        if moved.map_err(|error| SetupError::Responder(error.to_string()))? {
            self.responder.announce(ip, Instant::now());
        }
        Ok(Role::Candidate)
    }

    pub(super) async fn forget(&mut self, ip: IpAddr) {
        self.election.set_fitness(ip, None);
        self.election.keep_nothing(ip);
        let _ = self.responder.set_link(ip, None);
        if self.addresses.remove(&ip).is_some_and(|address| address.route.is_some())
            && let Err(error) = self.routes.remove(ip).await
        {
            tracing::warn!(address = %ip, "cannot remove a local route: {error}");
        }
        let _ = self.reporter.send(vec![(ip, None)]);
    }

    pub(super) fn report(&mut self, now: Instant) {
        self.next_report = None;
        self.published.answering.send_replace(self.election.answering_machines());
        self.published.leaving.send_replace(self.election.leaving());
        self.published.passing.send_replace(self.election.passing_machines());
        let machines = self.election.machines();
        if *self.published.machines.borrow() != machines {
            self.published.machines.send_replace(machines);
        }
        let mut reports = Vec::new();
        for (ip, address) in &mut self.addresses {
            let (Some(offer), Some(role)) = (&address.offer, &address.role) else { continue };
            let is_elected =
                (offer.plan.assigned.announce != Announce::None || offer.plan.is_zonal) && *role != Ok(Role::Direct);
            let is_announcing =
                address.is_routable && role.is_ok() && should_announce(&offer.plan, &self.election, &self.machine);
            let holder = if *role == Ok(Role::Direct) || is_announcing {
                Some(self.machine.as_str())
            } else {
                self.election.holder(*ip)
            };
            address.unheld_since = holder.is_none().then(|| address.unheld_since.unwrap_or(now));
            let serving = match (address.unheld_since, &offer.listening) {
                (None, Listening::Some(why)) if holder == Some(&self.machine) => Some(Serving::No(why.clone())),
                (None, _) => Some(Serving::Yes),
                (Some(since), _) if is_elected && now < since + self.unheld_grace => {
                    self.next_report = self.next_report.into_iter().chain([since + self.unheld_grace]).min();
                    address.reported.serving.clone()
                }
                (Some(_), _) => Some(Serving::No(match role {
                    Ok(_) => "no machine holds it".into(),
                    Err(error) => error.to_string(),
                })),
            };
            let state = AddressState { holder: holder.map(String::from), serving };
            if state != address.reported {
                address.reported = state.clone();
                reports.push((*ip, Some(state)));
            }
        }
        if !reports.is_empty() {
            let _ = self.reporter.send(reports);
        }
    }
}
