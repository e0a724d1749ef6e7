//! A network plugin's rules on a machine of the rig, and what they see of the pods' traffic.

use serde_json::Value;

use crate::rig::Rig;
use crate::wait::until;

/// As Calico's do, they drop what conntrack calls invalid, and masquerade what pods start. They count the packets of
/// one client, since probes pass them too.
const RULES: &str = "table inet cni {
    counter forwarded {}
    counter invalid {}
    chain judge {
        type filter hook forward priority 0
        ct state invalid counter name invalid drop
        ct original ip saddr 198.18.1.2 counter name forwarded
        ct original ip6 saddr fd00:18:1::2 counter name forwarded
    }
    chain out {
        type nat hook postrouting priority 100
        iifname cni0 oifname eth0 masquerade
    }
}";

pub struct Rules<'a> {
    rig: &'a Rig,
    machine: &'a str,
}

impl<'a> Rules<'a> {
    pub fn add(rig: &'a Rig, machine: &'a str) -> Self {
        rig.on(machine, &format!("echo '{RULES}' | nft --file -"));
        Self { rig, machine }
    }

    /// `counter` is `forwarded` or `invalid`.
    pub fn packets(&self, counter: &str) -> u64 {
        let listed = self.rig.on(self.machine, &format!("nft --json list counter inet cni {counter}"));
        serde_json::from_str::<Value>(&listed).unwrap()["nftables"][1]["counter"]["packets"].as_u64().unwrap()
    }

    /// How many packets pass the rules during 100 exchanges.
    pub fn seen_of(&self, mut exchange: impl FnMut()) -> u64 {
        let before = self.packets("forwarded");
        (0..100).for_each(|_| exchange());
        self.packets("forwarded") - before
    }

    /// Waits until both directions bypass the stack.
    #[track_caller]
    pub fn await_bypass(&self, mut exchange: impl FnMut()) {
        until("a bypass", || self.seen_of(&mut exchange), |seen| *seen < 50);
    }
}
