//! Answers the admin port's questions about the machine as a whole.

use std::collections::BTreeSet;

use loadline_announce::PeerState;
use loadline_fastpath::{Kernel, PathFault};
use loadline_model::{AddressRange, Assigned, ObjectRef, Owner};
use loadline_planner::PoolUsage;

use super::faults::Faults;
use super::names::Names;
use super::node::Node;
use super::order_view::order;
use super::source::SourceState;
use super::unix_time;
use crate::admin::asker::Subject;
use crate::admin::view::{BgpPeerView, DirectFaultView, KernelView, PoolView, ReservationView, StatusView};

impl Node {
    /// The owners that a question is about.
    pub fn owners(&self, subject: &Subject, source: &SourceState) -> Vec<Owner> {
        if let Subject::One(name) = subject {
            return Names::new(self, source).owners_of(name);
        }
        let inputs = self.planner.inputs();
        let asking = inputs.services.iter().filter(|(_, service)| service.is_load_balancer).map(|(name, _)| name);
        let recorded = inputs.ledger.balancers.values().map(|record| &record.service);
        let running = self.data_plane.balancers.values().map(|running| &running.spec.plan.service);
        let unread: Vec<_> = source.owner_problems.keys().map(Owner::stored_name).collect();
        let names: BTreeSet<&ObjectRef> = asking.chain(recorded).chain(running).chain(&unread).collect();
        names.into_iter().map(Owner::of).collect()
    }

    /// The status without its balancers, which are those of `owners`.
    pub fn overview(&self, subject: &Subject, owners: &[Owner], source: &SourceState) -> StatusView {
        let mut status = self.machine_view(source);
        let wanted = match subject {
            Subject::Everything => {
                status.lists_everything = true;
                status.history = self.history.history(None, unix_time());
                status.reservations = self.reservations();
                status.pools = self.planner.pool_usage().into_iter().map(pool).collect();
                self.planner.wanted_certificates()
            }
            Subject::One(_) => {
                let histories =
                    owners.iter().map(|owner| self.history.history(Some(&owner.stored_name()), unix_time()));
                histories.for_each(|history| status.history += &history);
                owners.iter().flat_map(|owner| self.planner.wanted_certificates_of(owner)).collect()
            }
        };
        status.orders = wanted.into_iter().map(|wanted| order(&self.planner, &self.acme_directory, wanted)).collect();
        status
    }

    pub fn machine_view(&self, source: &SourceState) -> StatusView {
        let Self { admin, data_plane, .. } = self;
        let kernel = data_plane.kernel_path.kernel.as_ref();
        let control_tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        StatusView {
            machine: self.name.clone(),
            instance: admin.instance.clone(),
            bgp_peers: data_plane.announcer.bgp_peers().into_iter().map(bgp_peer).collect(),
            region: admin.region.clone(),
            ready: self.is_ready && kernel.is_none_or(Kernel::is_in_charge),
            kernel: kernel.and_then(kernel_view),
            kernel_fault: data_plane.kernel_path.fault().map(String::from),
            dropped_log_lines: loadline_proxy::dropped_log_lines(),
            dropped_stderr_lines: crate::log::dropped_lines(),
            tasks: data_plane.proxy.tasks() + data_plane.prober.tasks() + control_tasks,
            admissions: self.planner.admissions(),
            leader: source.leader,
            config_age_seconds: source.age.map(|age| age.as_secs_f64()),
            problems: source
                .problems
                .iter()
                .cloned()
                .chain(Faults::of(&self.name, data_plane).machine_warnings())
                .collect(),
            ..StatusView::default()
        }
    }

    fn reservations(&self) -> Vec<ReservationView> {
        let records = self.planner.inputs().ledger.balancers.values();
        let left = records.flat_map(|record| record.left_addresses().map(move |assigned| (&record.service, assigned)));
        let view = |(service, assigned): (&ObjectRef, &Assigned)| ReservationView {
            address: assigned.ip,
            pool: assigned.pool.clone(),
            namespace: service.namespace.clone(),
            name: service.name.clone(),
        };
        left.map(view).collect()
    }
}

fn pool(PoolUsage { name, pool, ranges, used, free, .. }: PoolUsage<'_>) -> PoolView {
    let range = |AddressRange { first, last }: &AddressRange| {
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    };
    PoolView {
        name: name.into(),
        scope: pool.scope.to_string(),
        ranges: ranges.iter().map(range).collect(),
        used,
        free,
    }
}

fn kernel_view(kernel: &Kernel) -> Option<KernelView> {
    let (flows, most_flows) = kernel.flows()?;
    let fault = |(machine, fault): (String, PathFault)| DirectFaultView {
        machine,
        cause: fault.to_string(),
        way: if fault.leaves_tunnel() { "tunnel" } else { "nat" }.into(),
    };
    Some(KernelView { flows, most_flows, direct_faults: kernel.path_faults().into_iter().map(fault).collect() })
}

fn bgp_peer((name, state): (String, PeerState)) -> BgpPeerView {
    let PeerState { target, is_up, routes, is_bfd_up, problem, .. } = state;
    BgpPeerView { name, target, up: is_up, routes, bfd_up: is_bfd_up, problem }
}
