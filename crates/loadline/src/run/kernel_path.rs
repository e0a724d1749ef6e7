//! The kernel path's life on this machine: untried, loading, running, or absent for a reason.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Result, bail};
use loadline_announce::Announcer;
use loadline_fastpath::{Direct, Kernel, Options};
use loadline_model::Machines;

use crate::cli::{self, Forwarding, KernelArgs};

/// How often to see whether the verifier has finished.
pub const LOAD_POLL: Duration = Duration::from_millis(10);
pub const TURNED_OFF: &str = "--forwarding is proxy";

pub struct KernelPath {
    pub kernel: Option<Kernel>,
    /// The options, which are kept until the kernel path has been tried.
    options: Option<Options>,
    /// Why this machine forwards nothing in the kernel.
    pub absence: Option<String>,
    /// The planner has not been told of the absence yet.
    is_absence_new: bool,
    pub tunnel_cookie: Option<[u8; 6]>,
    pub tunnel_port: u16,
    /// The direct way is used whatever a test would find.
    trusts_direct: bool,
    forbids_bypass: bool,
}

impl KernelPath {
    pub fn new(args: &KernelArgs, machine: &str, peer_address: Option<IpAddr>) -> Self {
        Self {
            kernel: None,
            options: Some(options(args, machine, peer_address)),
            absence: (args.forwarding == Forwarding::Proxy).then(|| TURNED_OFF.into()),
            is_absence_new: false,
            tunnel_cookie: None,
            tunnel_port: args.tunnel_port,
            trusts_direct: args.trust_direct,
            forbids_bypass: args.no_bypass,
        }
    }

    pub fn is_untried(&self) -> bool {
        self.options.is_some()
    }

    pub fn is_loading(&self) -> bool {
        self.kernel.as_ref().is_some_and(Kernel::is_loading)
    }

    /// Why this machine has no kernel path, unless its operator chose that.
    pub fn fault(&self) -> Option<&str> {
        self.absence.as_deref().filter(|why| *why != TURNED_OFF)
    }

    /// Returns whether this call has begun to load the programs.
    pub fn begin(&mut self, lock: Option<OwnedFd>) -> bool {
        let Some(options) = self.options.take() else { return false };
        match Kernel::begin(options, lock) {
            Ok(mut kernel) => {
                if self.forbids_bypass {
                    kernel.forbid_bypass();
                }
                self.kernel = Some(kernel);
            }
            Err(why) => {
                tracing::warn!("undeclared ports are not closed, since {why}");
                self.record_absence(why.to_string());
            }
        }
        self.kernel.is_some()
    }

    fn record_absence(&mut self, why: String) {
        if self.absence.is_none() {
            (self.absence, self.is_absence_new) = (Some(why), true);
        }
    }

    /// Does `step`, and tells the other machines what this one can do. Returns the cause of a new failure.
    pub fn drive(&mut self, announcer: &Announcer, step: impl FnOnce(&mut Kernel)) -> Option<String> {
        if let Some(kernel) = &mut self.kernel {
            let tested = if self.trusts_direct { BTreeSet::new() } else { announcer.answering_machines() };
            kernel.set_answering_machines(tested);
            step(kernel);
            announcer.set_direct(kernel.takes_direct(), kernel.answers_path_tests());
            if let Some(why) = kernel.fault().map(String::from) {
                self.record_absence(why);
            }
        }
        std::mem::take(&mut self.is_absence_new).then(|| self.absence.clone()).flatten()
    }

    pub fn set_peers(&mut self, machines: Machines, tunnel_cookie: Option<[u8; 6]>) {
        self.tunnel_cookie = tunnel_cookie;
        if let Some(kernel) = &mut self.kernel {
            kernel.set_machines(machines, tunnel_cookie);
        }
    }

    pub fn plan_is_complete(&mut self) {
        self.kernel.iter_mut().for_each(Kernel::plan_is_complete);
    }

    /// Fails if the kernel path is required and doesn't work, or if a successor can't take over its predecessor's.
    pub fn ensure_usable(&mut self, is_inherited: bool, is_required: bool) -> Result<()> {
        let (Some(why), kernel) = (&self.absence, &mut self.kernel) else { return Ok(()) };
        if is_inherited && kernel.as_ref().is_none_or(|kernel| kernel.fault().is_some() && kernel.is_successor()) {
            bail!("cannot take the kernel path over, since {why}");
        }
        if is_required {
            // Remove the programs, since no process would keep them up to date.
            let _ = kernel.take_if(|_| !is_inherited).map(Kernel::remove);
            bail!("--forwarding is kernel, but {why}");
        }
        Ok(())
    }
}

fn options(args: &KernelArgs, machine: &str, peer_address: Option<IpAddr>) -> Options {
    Options {
        pins: args.bpf_fs.clone(),
        forwards: args.forwarding != Forwarding::Proxy,
        flows: args.kernel_flows,
        machine: machine.into(),
        peer_address,
        direct: match args.direct {
            cli::Direct::Auto => Direct::Auto,
            cli::Direct::Tunnel => Direct::Tunnel,
            cli::Direct::Off => Direct::Off,
        },
        tunnel_port: args.tunnel_port,
    }
}
