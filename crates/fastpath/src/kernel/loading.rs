//! Starts the kernel path. The guard is loaded at once, and the forwarding programs on a thread, since the verifier can
//! take long. The maps are filled meanwhile. If the forwarding programs fail to load, only the guard runs.

use std::io;
use std::os::fd::OwnedFd;
use std::thread::JoinHandle;

use aya::Ebpf;

use super::{Direct, Kernel, Options, Stage};
use crate::hooks::{detach_forwarders, has_forwarders, has_guard};
use crate::loader::{self, Tables};
use crate::netlink::TUNNEL;
use crate::network::Network;
use crate::notices::Notices;
use crate::pins::Pins;

pub(super) type Verifier = JoinHandle<(Ebpf, io::Result<()>)>;

impl Kernel {
    /// Starts the kernel path, and waits for the verifier. The error says why there is no kernel path, in words that
    /// follow "since".
    pub fn start(options: Options) -> Result<Self, String> {
        Self::start_with(options, None)
    }

    /// Like [`start`](Self::start), but can run beside another process, given a copy of its [`lock`](Self::lock).
    pub fn start_with(options: Options, lock: Option<OwnedFd>) -> Result<Self, String> {
        let is_alone = lock.is_none();
        let mut kernel = Self::begin(options, lock).map_err(|error| error.to_string())?;
        kernel.finish_load();
        let Some(fault) = kernel.fault.take() else { return Ok(kernel) };
        let _ = is_alone.then(|| kernel.remove());
        Err(fault)
    }

    /// Returns as soon as ports can be guarded, and fails only if they can't. Call [`poll_load`](Self::poll_load)
    /// while it [`is_loading`](Self::is_loading), and then look at its [`fault`](Self::fault).
    pub fn begin(mut options: Options, lock: Option<OwnedFd>) -> io::Result<Self> {
        let is_alone = lock.is_none();
        let pins = Pins::open(&options.pins, lock)?;
        let network = Network::read(options.peer_address)?;
        let notices = Notices::open()?;
        let with_flows = options.forwards.then(|| match &pins.fault {
            Some(fault) => Err(io::Error::other(fault.clone())),
            None => {
                options.flows = loader::room_for_flows(&pins, options.flows)?;
                loader::load(Some(&pins), options.flows)
            }
        });
        let (loaded, fault) = match with_flows {
            Some(Ok(loaded)) => (Ok(loaded), None),
            other => (loader::load(None, 0), other.and_then(Result::err).map(|error| error.to_string())),
        };
        // On failure, remove the old programs: with no process to update them, they must not intercept the proxy's
        // traffic.
        let (mut ebpf, outdated_maps) = loaded.inspect_err(|_| _ = is_alone.then(|| pins.remove_all()))?;
        options.forwards &= fault.is_none();
        let mut kernel = Self {
            options,
            ebpf: None,
            verifier: None,
            fault,
            is_successor: has_forwarders(&pins, &network.netlink),
            pins,
            tables: Tables::new(&ebpf)?,
            is_plan_complete: false,
            stage: Stage::Filling,
            outdated_maps,
            hooks: Default::default(),
            network,
            notices,
            interfaces: Default::default(),
            routes: Default::default(),
            paths: Default::default(),
            machines: Default::default(),
            cookie: None,
            addresses: Default::default(),
            listeners: Default::default(),
            users: Default::default(),
            leftovers: Default::default(),
            proxied_flows: Default::default(),
            shared: Default::default(),
        };
        // The links may have changed before the subscription to their notices began.
        kernel.network.read_links()?;
        if !has_guard(&kernel.pins) {
            kernel.hooks.attach_guard(&mut ebpf, &kernel.pins)?;
        }
        if kernel.options.forwards {
            let verify = move || {
                let outcome = loader::load_forwarders(&mut ebpf);
                (ebpf, outcome)
            };
            kernel.verifier = Some(std::thread::Builder::new().name("verifier".into()).spawn(verify)?);
        } else {
            kernel.ebpf = Some(ebpf);
        }
        Ok(kernel)
    }

    /// Sends every packet of a pod through the network stack. Call it straight after [`begin`](Self::begin).
    pub fn forbid_bypass(&mut self) {
        self.network.is_bypass_forbidden = true;
    }

    pub fn lock(&self) -> &OwnedFd {
        &self.pins.lock
    }

    pub fn is_loading(&self) -> bool {
        self.verifier.is_some()
    }

    /// Why the kernel path only guards ports, though it was asked to forward, in words that follow "since".
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    /// Whether another process's programs were forwarding when this one began.
    pub fn is_successor(&self) -> bool {
        self.is_successor
    }

    /// Whether this process's programs are attached, or the last one's still are.
    pub(super) fn is_forwarding(&self) -> bool {
        self.options.forwards && (self.is_successor || !self.is_loading())
    }

    /// Finishes loading if the verifier is done. It never blocks.
    pub fn poll_load(&mut self) {
        if self.verifier.as_ref().is_some_and(JoinHandle::is_finished) {
            self.finish_load();
        }
    }

    fn finish_load(&mut self) {
        let Some(verifier) = self.verifier.take() else { return };
        let (ebpf, loaded) = verifier.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        self.ebpf = Some(ebpf);
        if let Err(error) = loaded.and_then(|()| self.start_forwarding()) {
            (self.options.forwards, self.fault) = (false, Some(error.to_string()));
            for key in self.listeners.keys().copied().collect::<Vec<_>>() {
                self.listeners.entry(key).and_modify(|listener| listener.spec.config = None);
                self.set_members(key, Vec::new());
            }
        }
        if self.is_plan_complete {
            self.plan_is_complete();
        }
    }

    fn start_forwarding(&mut self) -> io::Result<()> {
        if let Err(error) = self.make_tunnel() {
            tracing::warn!("pods on other machines are reached by NAT, since there can be no VXLAN interface: {error}");
        }
        self.follow_network()?;
        if self.is_successor { Ok(()) } else { self.take_over() }
    }

    fn make_tunnel(&mut self) -> io::Result<()> {
        let Options { forwards, peer_address, direct, tunnel_port, .. } = self.options;
        let wanted = (forwards && peer_address.is_some() && direct != Direct::Off).then_some(tunnel_port);
        if self.network.tunnel().and_then(|tunnel| tunnel.port) == wanted {
            return Ok(());
        }
        self.network.netlink.remove_link(TUNNEL)?;
        let added = wanted.map_or(Ok(()), |port| self.network.netlink.add_tunnel(TUNNEL, port));
        self.network.read_links().and(added)
    }

    /// Removes everything but the guard. The tunnel goes first: with no program on it, it would accept anyone's
    /// packets.
    pub(super) fn leave_only_guard(&mut self) -> io::Result<()> {
        self.make_tunnel()?;
        detach_forwarders(&self.pins, &self.network.netlink)?;
        self.pins.remove_maps();
        Ok(())
    }
}
