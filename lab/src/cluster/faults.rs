//! Breaking the lab, and mending it again even if a test fails.

use std::process::Command;

use super::{on, script, try_on};
use crate::process::output;

#[must_use = "the fault ends when this is dropped"]
pub struct Undo(Option<Box<dyn FnOnce()>>);

impl Undo {
    pub fn with(undo: impl FnOnce() + 'static) -> Self {
        Self(Some(Box::new(undo)))
    }

    /// Runs `script` on `host` now, and `undo` later.
    pub fn after(host: &str, script: &str, undo: &str) -> Self {
        on(host, script);
        let (host, undo) = (host.to_owned(), undo.to_owned());
        Self::with(move || drop(try_on(&host, &undo)))
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|undo| undo());
    }
}

pub fn pull_cable(node: &'static str) -> Undo {
    let set = move |state| output(Command::new("ip").args(["-n", "k8slab-lan", "link", "set", node, state]), "");
    set("down").unwrap();
    Undo::with(move || drop(set("up")))
}

/// Applies nftables `rules` to the packets that reach `host`.
pub fn firewall(host: &str, rules: &str) -> Undo {
    let table = format!("table inet fault {{ chain input {{ type filter hook input priority -10; {rules}; }}; }}");
    Undo::after(host, &format!("echo '{table}' | nft -f -"), "nft delete table inet fault")
}

/// `how` is `drop`, or `reject with tcp reset`. The control host itself still reaches it.
pub fn cut_from_api_server(how: &str) -> Undo {
    firewall("control", &format!("iifname eth0 tcp dport 6443 {how}"))
}

/// That of `control` or `manager`. It answers nothing, and refuses nothing.
pub fn stop_api_server(host: &str) -> Undo {
    Undo::after(host, "kill -STOP $(busybox pidof kube-apiserver)", "kill -CONT $(busybox pidof kube-apiserver)")
}

/// A node has its own PID namespace, where the newest Loadline is that of its pod.
pub fn signal_loadline(node: &str, signal: &str) -> Undo {
    let pid = on(node, "pgrep -n -f '^loadline run'");
    let undo = if signal == "STOP" { format!("kill -CONT {pid}") } else { "true".into() };
    Undo::after(node, &format!("kill -{signal} {pid}"), &undo)
}

/// The environment that gives a process the time of day that `FAKETIME` or `FAKETIME_TIMESTAMP_FILE` names.
pub fn faked_clock() -> [String; 3] {
    let (tools, arch) = (output(script().arg("tools"), "").unwrap(), std::env::consts::ARCH);
    let library = format!("LD_PRELOAD={}/deb/usr/lib/{arch}-linux-gnu/faketime/libfaketimeMT.so.1", tools.trim());
    [library, "FAKETIME_NO_CACHE=1".into(), "FAKETIME_DONT_FAKE_MONOTONIC=1".into()]
}
