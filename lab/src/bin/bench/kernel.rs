//! What the kernel path costs. It has no process to charge: it runs on the sender's core, which is the load's. So
//! its cost is what that core spends on a request beyond a run with no hop, plus Loadline's housekeeping.

use loadline_lab::process::output;
use serde_json::json;

use crate::Args;
use crate::contenders::Contender::{
    self, Direct, Haproxy, KubeProxy, Nat, NewerNginx, Nginx, NoHop, Routed, ThroughNode, ThroughTwoNodes,
};
use crate::contenders::{Stage, versions};
use crate::cost::{cheapest_peer, errors, measure};
use crate::network::Host;
use crate::report::Table;
use crate::summary::Summary;
use crate::workload::Workload;

const WORKLOADS: [Workload; 4] = [Workload::KeepAlive, Workload::NewConnection, Workload::Bulk, Workload::Udp];
const CONTENDERS: [Contender; 10] =
    [Haproxy, Nginx, NewerNginx, NoHop, Routed, Nat, ThroughNode, ThroughTwoNodes, KubeProxy, Direct];

pub fn run(args: &Args) {
    for host in [Host::Holder, Host::Node, Host::Entry, Host::Exit] {
        output(host.command("nft").arg("--file").arg(args.kernel_rules.as_ref().unwrap()), "").unwrap();
    }
    let about = format!(
        "{}. Microseconds of CPU that a hop adds to a request, medians of {} slices. The direct way's ratio is \
         kube-proxy's cost over its own, and NAT's ratio is the cheapest proxy's over its own.",
        versions(args),
        args.rounds
    );
    let columns = [
        "Workload",
        "One node's routing",
        "Two nodes' routing",
        "kube-proxy",
        "Direct",
        "Direct ratio",
        "Over one node",
        "Over two nodes",
        "Cheapest proxy",
        "Routing",
        "NAT",
        "NAT ratio",
        "Errors",
    ];
    let table = Table::start("kernel", &about, &columns, args);
    for workload in args.chosen(&WORKLOADS) {
        let stage = Stage::new(workload, &CONTENDERS, args);
        let records = measure(&stage, &CONTENDERS, args.rounds);
        [Nat, Direct].into_iter().for_each(|contender| stage.assert_no_fallback(contender));
        let (of, peer) = (
            |contender| records.iter().find(|record| record.contender == contender).unwrap(),
            cheapest_peer(&records).cost(),
        );
        let added = |contender| {
            let (measured, bare) = (of(contender), of(NoHop));
            Summary::of(
                measured
                    .load_costs
                    .iter()
                    .zip(&bare.load_costs)
                    .map(|(with, without)| with - without + measured.whole_cost),
            )
            .median
        };
        let [one, two, kube_proxy, direct, routed, nat] =
            [ThroughNode, ThroughTwoNodes, KubeProxy, Direct, Routed, Nat].map(added);
        let figures = [one, two, kube_proxy, direct, kube_proxy / direct, direct / one, direct / two];
        let cells = figures.into_iter().chain([peer, routed, nat, peer / nat]).map(|figure| json!(figure));
        table.row(
            &[json!(workload.label())].into_iter().chain(cells).chain([json!(errors(&records))]).collect::<Vec<_>>(),
        );
    }
}
