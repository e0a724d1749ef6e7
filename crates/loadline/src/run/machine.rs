//! This machine's data plane: brings the proxy and the announcer in step with the plan.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loadline_announce::{Announcer, Listening, Offer};
use loadline_members::{Limiter, Prober};
use loadline_model::{BalancerId, BalancerPlan, ListenerKey, PlanChanges};
use loadline_proxy::{Listener, Proxy};

pub struct Machine {
    proxy: Proxy,
    prober: Prober,
    pub announcer: Announcer,
    pub balancers: BTreeMap<BalancerId, Running>,
    /// Balancers with a listener that could not be bound.
    unbound: BTreeSet<BalancerId>,
}

pub struct Running {
    pub plan: BalancerPlan,
    pub listeners: BTreeMap<ListenerKey, Bound>,
    limiter: Arc<Limiter>,
}

pub struct Bound {
    pub listener: Arc<Listener>,
    /// Why it has no sockets.
    pub error: Option<String>,
}

impl Machine {
    pub fn start(workers: NonZeroUsize, announcer: Announcer) -> io::Result<Self> {
        // On a thread of their own, so that a busy control loop can't make probes time out.
        let probes = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let prober = Prober::new(probes.handle().clone());
        std::thread::Builder::new()
            .name("prober".into())
            .spawn(move || probes.block_on(std::future::pending::<()>()))?;
        Ok(Self {
            proxy: Proxy::start(workers)?,
            prober,
            announcer,
            balancers: BTreeMap::new(),
            unbound: BTreeSet::new(),
        })
    }

    pub fn plan(&self, id: &BalancerId) -> Option<&BalancerPlan> {
        self.balancers.get(id).map(|running| &running.plan)
    }

    /// Removals come first, since another balancer of the batch may want what they free. An address is offered
    /// only once its listeners are bound.
    pub fn apply(&mut self, changes: PlanChanges) {
        let (mut closed, mut lost) = (Vec::new(), BTreeSet::new());
        for (id, plan) in &changes {
            let Some(running) = self.balancers.get_mut(id) else { continue };
            let planned: BTreeSet<ListenerKey> =
                plan.iter().flat_map(|plan| &plan.listeners).map(|listener| listener.socket).collect();
            for (key, bound) in running.listeners.extract_if(.., |key, _| !planned.contains(key)) {
                bound.listener.retire();
                closed.push(key);
            }
            lost.extend(addresses(&running.plan).filter(|ip| !plan.iter().flat_map(addresses).any(|kept| kept == *ip)));
        }
        self.proxy.close(&closed);
        self.proxy.disconnect(&lost);

        let mut offers: BTreeMap<IpAddr, Option<Offer>> = lost.into_iter().map(|ip| (ip, None)).collect();
        for (id, plan) in changes {
            let former = self.balancers.remove(&id);
            self.unbound.remove(&id);
            if let Some(plan) = plan {
                let running = self.update(former, plan);
                offers.extend(running.offers());
                self.unbound.extend(running.listeners.values().any(|bound| bound.error.is_some()).then(|| id.clone()));
                self.balancers.insert(id, running);
            }
        }
        if !offers.is_empty() {
            self.announcer.offer(offers.into_iter().collect());
        }
    }

    fn update(&self, former: Option<Running>, plan: BalancerPlan) -> Running {
        let (former_plan, mut listeners, limiter) =
            former.map(|former| (Some(former.plan), former.listeners, former.limiter)).unwrap_or_default();
        limiter.set(plan.limits);
        for (index, planned) in plan.listeners.iter().enumerate() {
            let mut needs_sockets = false;
            let bound = listeners.entry(planned.socket).or_insert_with(|| {
                needs_sockets = true;
                Bound { listener: Arc::new(Listener::new(planned, &limiter, &self.prober)), error: None }
            });
            if !needs_sockets && former_plan.as_ref().and_then(|former| former.listeners.get(index)) != Some(planned) {
                bound.listener.update(planned, &self.prober);
            }
            if needs_sockets || bound.error.is_some() {
                let error = self.proxy.open(&bound.listener).err().map(|error| error.to_string());
                if let Some(error) = error.as_ref().filter(|_| error != bound.error) {
                    tracing::error!(service = %plan.service, "{error}");
                }
                bound.error = error;
            }
        }
        Running { plan, listeners, limiter }
    }

    /// Whoever had the port may have gone.
    pub fn retry_binds(&mut self) {
        let again = self.unbound.iter().map(|id| (id.clone(), self.plan(id).cloned())).collect();
        self.apply(again);
    }

    /// Takes no new connection. Those that are open go on.
    pub fn stop_listening(&mut self) {
        self.unbound.clear();
        self.proxy
            .close(&self.balancers.values().flat_map(|running| running.listeners.keys().copied()).collect::<Vec<_>>());
    }

    pub fn has_connections(&self) -> bool {
        self.balancers
            .values()
            .flat_map(|running| running.listeners.values())
            .any(|bound| bound.listener.counters.open.load(Relaxed) > 0)
    }

    /// Ends every connection and probe, and takes every address back.
    pub fn clear(&mut self) {
        self.apply(self.balancers.keys().map(|id| (id.clone(), None)).collect());
    }
}

impl Running {
    fn offers(&self) -> impl Iterator<Item = (IpAddr, Option<Offer>)> {
        self.plan.addresses.iter().map(|plan| {
            let mut own = self
                .listeners
                .iter()
                .filter(|(key, _)| key.address.ip() == plan.assigned.ip)
                .map(|(_, bound)| &bound.error);
            let listening = match own.clone().flatten().next() {
                None => Listening::All,
                Some(error) if own.any(Option::is_none) => Listening::Some(error.clone()),
                Some(error) => Listening::None(error.clone()),
            };
            (plan.assigned.ip, Some(Offer { plan: plan.clone(), listening }))
        })
    }
}

fn addresses(plan: &BalancerPlan) -> impl Iterator<Item = IpAddr> {
    plan.addresses.iter().map(|address| address.assigned.ip)
}
