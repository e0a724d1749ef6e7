//! The other machines of a fleet. Each runs Loadline's own heartbeats, and reports all members up with no probe.

use std::net::UdpSocket;
use std::time::Duration;

use loadline_announce::{Announcer, Options, Peers};
use loadline_lab::cluster::{NAMESPACE, kubectl, try_apply};
use loadline_model::ProbeReport;
use serde_json::json;
use tokio::sync::watch;

pub const MACHINES: u32 = 50;
/// The machine that is measured.
pub const OWN: &str = "edge";
const SECRET: &str = "thirty-two bytes for the machines";

pub fn machine(number: u32) -> String {
    if number.is_multiple_of(MACHINES) { OWN.into() } else { format!("other{}", number % MACHINES) }
}

pub struct StandIns {
    _announcers: Vec<Announcer>,
    report: watch::Sender<ProbeReport>,
}

impl StandIns {
    /// Call this on the host `control`, before the measured machine starts.
    pub fn start() -> Self {
        kubectl(&format!("-n {NAMESPACE} create secret generic loadline-peers --from-literal 'key={SECRET}'"));
        let sockets = (1..MACHINES).map(|number| (machine(number), UdpSocket::bind("198.18.0.1:0").unwrap()));
        let sockets: Vec<_> = sockets.collect();
        let mut peers = Peers { secret: SECRET.into(), ..Peers::default() };
        peers.machines.extend(sockets.iter().map(|(name, socket)| (name.clone(), socket.local_addr().unwrap())));
        let lease = |(name, address)| {
            let metadata = json!({
                "name": format!("loadline-machine-{name}"), "namespace": NAMESPACE,
                "labels": {"loadline.io/machine": ""}, "annotations": {"loadline.io/address": address},
            });
            json!({
                "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                "metadata": metadata, "spec": {"holderIdentity": name},
            })
        };
        try_apply(&peers.machines.iter().map(lease).collect::<Vec<_>>()).unwrap();
        peers.machines.insert(OWN.into(), ([198, 18, 0, 2], 9811).into());

        let (report, dead_after) = (watch::Sender::default(), Duration::from_millis(400));
        let start = |(machine, socket)| {
            let options = Options { machine, socket: Some(socket), interface: None, dead_after, is_heir: false };
            let (announcer, _) = Announcer::start(options).unwrap();
            announcer.set_peers(peers.clone());
            announcer.share_probes(report.subscribe());
            announcer
        };
        Self { _announcers: sockets.into_iter().map(start).collect(), report }
    }

    /// Does `work` while the measured machine must probe every member itself.
    pub fn without_sharing<T>(&self, work: impl FnOnce() -> T) -> T {
        self.report.send_replace(ProbeReport::of(0..u32::MAX));
        let result = work();
        self.report.send_replace(ProbeReport::default());
        result
    }
}
