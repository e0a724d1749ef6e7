//! This machine's data plane: brings the proxy, the kernel path and the announcer in step with the plan.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loadline_announce::{Announcer, DeletedPods, Listening, Offer};
use loadline_fastpath::Kernel;
use loadline_members::{Group, Limiter, Prober};
use loadline_model::{BalancerId, BalancerSpec, BgpPlans, ListenerKey, ListenerPlan, SpecChanges};
use loadline_proxy::{FrozenRelay, Listener, Proxy};
use tokio::sync::oneshot;

use super::budgets::Budgets;
use super::candidates::candidates;
use super::handover::tell_lingering;
use super::kernel_path::KernelPath;
use crate::cli::RunArgs;

const RANGE_NEEDS: &str =
    "a range of ports needs the privileges of the kernel path, and an address beyond this machine's own";

/// The BGP identifiers that the operator has set, by the BgpPeer's name.
pub type RouterIds = BTreeMap<String, Ipv4Addr>;

/// The balancers that have changed, with all of the machine's BGP peers.
pub struct PlanUpdate {
    pub balancers: SpecChanges,
    pub bgp: BgpPlans,
    pub router_ids: RouterIds,
}

pub struct DataPlane {
    pub proxy: Proxy,
    pub kernel_path: KernelPath,
    pub prober: Prober,
    pub announcer: Announcer,
    pub balancers: BTreeMap<BalancerId, Running>,
    pub budgets: Budgets,
    /// The BGP peers, as the announcer was last told.
    bgp: Option<(BgpPlans, RouterIds)>,
    /// The proxy's side of each listener, which has the members' health.
    listeners: HashMap<ListenerKey, Arc<Listener>>,
    /// Balancers with a listener that could not be bound.
    unbound: BTreeSet<BalancerId>,
    /// Where lingering processes have their sockets. `None` once this process is one of them.
    state_path: Option<PathBuf>,
    /// The prober's thread ends when this is dropped.
    probing: Option<oneshot::Sender<()>>,
}

pub struct Running {
    pub spec: BalancerSpec,
    pub listeners: BTreeMap<ListenerKey, Bound>,
    limiter: Arc<Limiter>,
}

pub struct Bound {
    pub listener: Arc<Listener>,
    /// Why the listener has no sockets.
    pub error: Option<String>,
    /// The socket that the listener's clients are steered to, if it has none on its own port.
    steered: Option<Arc<OwnedFd>>,
    /// That socket was opened for a range of ports.
    serves_range: bool,
}

impl DataPlane {
    pub fn start(args: &RunArgs, kernel_path: KernelPath, announcer: Announcer) -> io::Result<Self> {
        // Probes have a thread of their own, so that a busy control loop can't make probes time out.
        let probes = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let prober = Prober::new(probes.handle().clone());
        let (probing, has_ended) = oneshot::channel();
        std::thread::Builder::new().name("prober".into()).spawn(move || probes.block_on(has_ended))?;
        Ok(Self {
            proxy: Proxy::start_with(
                args.workers.map_or_else(std::thread::available_parallelism, Ok)?,
                args.http1_parser.into(),
            )?,
            kernel_path,
            bgp: None,
            prober,
            announcer,
            balancers: BTreeMap::new(),
            budgets: Budgets::default(),
            listeners: HashMap::new(),
            unbound: BTreeSet::new(),
            state_path: Some(args.state.clone()),
            probing: Some(probing),
        })
    }

    pub fn spec(&self, id: &BalancerId) -> Option<&BalancerSpec> {
        self.balancers.get(id).map(|running| &running.spec)
    }

    pub fn serve(&mut self, PlanUpdate { balancers, bgp, router_ids }: PlanUpdate) {
        self.apply(balancers);
        let peers = (bgp, router_ids);
        if self.bgp.as_ref() != Some(&peers) {
            self.bgp = Some(peers.clone());
            self.announcer.set_bgp_peers_with(peers.0, peers.1);
        }
    }

    pub fn has_bgp_peers(&self) -> bool {
        self.bgp.as_ref().is_some_and(|(plans, _)| !plans.is_empty())
    }

    /// Removals come first, since another balancer of the batch may want what they free. An address is offered
    /// only once its listeners are bound.
    fn apply(&mut self, changes: SpecChanges) {
        let (mut closed, mut lost) = (Vec::new(), BTreeSet::new());
        for (id, spec) in &changes {
            let plan = spec.as_ref().map(|spec| &spec.plan);
            let Some(running) = self.balancers.get_mut(id) else { continue };
            let planned: BTreeSet<ListenerKey> =
                plan.iter().flat_map(|plan| &plan.listeners).map(|listener| listener.socket).collect();
            for (key, bound) in running.listeners.extract_if(.., |key, _| !planned.contains(key)) {
                bound.listener.retire();
                closed.push(key);
            }
            lost.extend(addresses(&running.spec).filter(|ip| !spec.iter().flat_map(addresses).any(|kept| kept == *ip)));
        }
        for key in &closed {
            self.listeners.remove(key);
            self.kernel_path
                .kernel
                .iter_mut()
                .for_each(|kernel| kernel.remove_listener(*key, !lost.contains(&key.address.ip())));
        }
        self.proxy.close(&closed);
        self.proxy.disconnect(&lost);
        self.tell_lingering(&lost);

        let mut offers: BTreeMap<IpAddr, Option<Offer>> = lost.into_iter().map(|ip| (ip, None)).collect();
        for (id, spec) in changes {
            let former = self.balancers.remove(&id);
            self.unbound.remove(&id);
            if let Some(spec) = spec {
                let running = self.update(former, spec);
                offers.extend(running.offers());
                self.unbound.extend(running.listeners.values().any(|bound| bound.error.is_some()).then(|| id.clone()));
                self.balancers.insert(id, running);
            }
        }
        if let Some(kernel) = &mut self.kernel_path.kernel {
            offers.iter().for_each(|(ip, offer)| kernel.set_address(*ip, offer.is_some()));
        }
        if !offers.is_empty() {
            self.announcer.offer(offers.into_iter().collect());
        }
    }

    fn update(&mut self, former: Option<Running>, spec: BalancerSpec) -> Running {
        let (former_spec, mut listeners, limiter) =
            former.map(|former| (Some(former.spec), former.listeners, former.limiter)).unwrap_or_default();
        limiter.set(spec.plan.limits);
        let mut former_listeners = former_spec.iter().flat_map(BalancerSpec::listeners);
        for (planned, table) in spec.listeners() {
            let is_new = !listeners.contains_key(&planned.socket);
            let bound = listeners.entry(planned.socket).or_insert_with(|| {
                let listener = Arc::new(Listener::with_routes(planned, table, &limiter, &self.prober));
                self.listeners.insert(planned.socket, Arc::clone(&listener));
                Bound { listener, error: None, steered: None, serves_range: false }
            });
            let is_edited = former_listeners.next() != Some((planned, table)) && !is_new;
            if is_edited {
                bound.listener.set_routes(planned, table, &self.prober);
            }
            if is_new || is_edited || bound.error.is_some() {
                bound.listener.budget.store(planned.budget.as_ref().map(|budget| self.budgets.limiter(budget)));
                let error = self.listen(bound, planned, is_new).err().map(|error| error.to_string());
                if let Some(error) = error.as_ref().filter(|_| error != bound.error) {
                    tracing::error!(service = %spec.plan.service, "{error}");
                    self.kernel_path.kernel.iter_mut().for_each(|kernel| kernel.remove_listener(planned.socket, true));
                }
                bound.error = error;
            }
        }
        // A copy has no spare capacity in its lists, which would be most of their size.
        Running { spec: spec.clone(), listeners, limiter }
    }

    /// The proxy listens on either path: it takes this machine's own clients, and whatever the kernel leaves to it.
    fn listen(&mut self, bound: &mut Bound, plan: &ListenerPlan, is_new: bool) -> io::Result<()> {
        let key = plan.socket;
        let can_steer = self.kernel_path.kernel.as_ref().is_some_and(|kernel| kernel.guards(key.address.ip()));
        if is_new || bound.error.is_some() || (plan.range.is_some() && !bound.serves_range) {
            if !is_new {
                self.proxy.close(&[key]);
            }
            bound.steered = None;
            bound.steered = self.open(&bound.listener, plan, can_steer)?;
            bound.serves_range = plan.range.is_some();
        }
        match self.kernel_path.kernel.as_mut().filter(|_| !key.address.ip().is_loopback()) {
            Some(kernel) => kernel.set_listener(plan, candidates(&bound.listener), bound.steered.as_deref()),
            None => Ok(()),
        }
    }

    /// Returns the socket that the listener's clients must be steered to, if any.
    fn open(&self, listener: &Arc<Listener>, plan: &ListenerPlan, can_steer: bool) -> io::Result<Option<Arc<OwnedFd>>> {
        let steered = || self.proxy.open_steered(listener).map(Arc::new).map(Some);
        match plan.range {
            Some(_) if can_steer => steered(),
            Some(_) => Err(io::Error::other(format!("cannot listen on {}: {RANGE_NEEDS}", plan.socket))),
            None if can_steer && let Some(common) = self.proxy.open_without_socket(listener)? => Ok(Some(common)),
            None => match self.proxy.open(listener) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && can_steer => steered(),
                opened => opened.map(|()| None),
            },
        }
    }

    pub fn follow_health(&mut self, hosts: HashSet<IpAddr>) {
        let Some(kernel) = &mut self.kernel_path.kernel else { return };
        for listener in kernel.listeners_with(hosts).iter().filter_map(|key| self.listeners.get(key)) {
            kernel.set_members(listener.key, candidates(listener));
        }
        kernel.take_over_if_due();
    }

    /// What `look` finds in each group of each listener.
    pub fn groups<T>(&self, look: impl Fn(&Group) -> T) -> impl Iterator<Item = T> {
        self.listeners
            .values()
            .flat_map(move |listener| listener.config().router.groups.iter().map(&look).collect::<Vec<_>>())
    }

    pub fn suspect_members_on(&self, node: &String) {
        let on_node = |group: &Group| -> Vec<_> {
            group
                .slots()
                .iter()
                .filter(|slot| slot.node.as_ref() == Some(node))
                .map(|slot| Arc::clone(&slot.member))
                .collect()
        };
        self.prober.suspect(self.groups(on_node).flatten().collect::<Vec<_>>().iter().map(|member| &**member));
    }

    /// Has new clients avoid these pods, as they will once the plan shows that the pods are terminating.
    pub fn avoid_deleted(&mut self, pods: &DeletedPods) {
        for listener in self.listeners.values() {
            let config = listener.config();
            let members = config.router.groups.iter().flat_map(Group::slots).map(|slot| &slot.member);
            if members.filter(|member| member.set_deleted(pods.contains(member.address.ip()))).count() > 0 {
                let kernel = self.kernel_path.kernel.iter_mut();
                kernel.for_each(|kernel| kernel.set_members(listener.key, candidates(listener)));
            }
        }
    }

    pub fn tell_lingering(&self, unreachable: &BTreeSet<IpAddr>) {
        self.state_path.iter().for_each(|state| tell_lingering(state, unreachable));
    }

    /// Leaves new clients, and the kernel path, to a successor.
    pub fn yield_clients(&self) {
        self.kernel_path.kernel.iter().for_each(Kernel::pause);
        self.listeners.values().for_each(|listener| listener.yield_clients());
        self.proxy.pause_common(true);
    }

    /// Undoes [`yield_clients`](Self::yield_clients).
    pub fn reclaim_clients(&mut self) {
        self.listeners.values().for_each(|listener| listener.reclaim_clients());
        self.proxy.pause_common(false);
        self.proxy.pause_replies(false);
        if let Some(Err(error)) = self.kernel_path.kernel.as_mut().map(Kernel::reclaim) {
            tracing::error!("cannot take the kernel path back from the other process; restart Loadline: {error}");
        }
    }

    /// Makes [`yield_clients`](Self::yield_clients) final. Only open TCP connections go on.
    pub async fn leave_to_successor(&mut self) {
        self.announcer.stop().await;
        (self.kernel_path.kernel, self.state_path, self.probing) = (None, None, None);
        let bound = self.balancers.values_mut().flat_map(|running| running.listeners.values_mut());
        bound.for_each(|bound| bound.steered = None);
        self.stop_listening();
    }

    pub fn listener(&self, key: &ListenerKey) -> Option<&Arc<Listener>> {
        self.listeners.get(key)
    }

    pub fn listener_keys(&self) -> Vec<ListenerKey> {
        self.listeners.keys().copied().collect()
    }

    /// Goes on with a frozen relay of one of the [`listener_keys`](Self::listener_keys).
    pub fn resume_relay(&self, relay: FrozenRelay) {
        if let Some(listener) = self.listeners.get(&relay.0.listener) {
            self.proxy.resume_relay(listener, relay);
        }
    }

    pub fn plan_is_complete(&mut self) {
        self.announcer.sweep();
        self.kernel_path.plan_is_complete();
    }

    /// Binds the unbound listeners again, since their ports may be free by now.
    pub fn retry_binds(&mut self) {
        let again = self.unbound.iter().map(|id| (id.clone(), self.spec(id).cloned())).collect();
        self.apply(again);
    }

    /// Stops accepting connections. Open connections continue.
    pub fn stop_listening(&mut self) {
        self.unbound.clear();
        self.proxy
            .close(&self.balancers.values().flat_map(|running| running.listeners.keys().copied()).collect::<Vec<_>>());
    }

    pub fn has_connections(&self) -> bool {
        self.open_connections() > 0
    }

    /// This counts the proxy's connections and UDP flows, and not the kernel's.
    pub fn open_connections(&self) -> u64 {
        let listeners = self.balancers.values().flat_map(|running| running.listeners.values());
        listeners.map(|bound| bound.listener.counters.open.load(Relaxed)).sum()
    }

    /// Ends every connection and probe, and withdraws every address.
    pub fn clear(&mut self) {
        self.apply(self.balancers.keys().map(|id| (id.clone(), None)).collect());
    }
}

impl Running {
    fn offers(&self) -> impl Iterator<Item = (IpAddr, Option<Offer>)> {
        self.spec.plan.addresses.iter().map(|plan| {
            let mut errors = self
                .listeners
                .iter()
                .filter(|(key, _)| key.address.ip() == plan.assigned.ip)
                .map(|(_, bound)| &bound.error);
            let listening = match errors.clone().flatten().next() {
                None => Listening::All,
                Some(error) if errors.any(Option::is_none) => Listening::Some(error.clone()),
                Some(error) => Listening::None(error.clone()),
            };
            (plan.assigned.ip, Some(Offer { plan: plan.clone(), listening }))
        })
    }
}

fn addresses(spec: &BalancerSpec) -> impl Iterator<Item = IpAddr> {
    spec.plan.addresses.iter().map(|address| address.assigned.ip)
}
