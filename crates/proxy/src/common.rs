//! The common sockets, which take the TCP clients of listeners that have no socket of their own.
//!
//! With many listeners, a socket for each would leave no files for connections. The kernel path steers their clients
//! to these sockets, and the address that a client asked for then finds its listener.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::{Arc, PoisonError, RwLock};

use loadline_model::{ListenerKey, Protocol};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::sync::watch;

use crate::listener::Listener;
use crate::socket::register;
use crate::tcp;
use crate::worker::Worker;

/// The keys that the common sockets of each family have among the listeners' sockets. No listener has port 0.
pub(crate) const KEYS: [ListenerKey; 2] = [
    ListenerKey { address: SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0), protocol: Protocol::Tcp },
    ListenerKey { address: SocketAddr::new(std::net::IpAddr::V6(Ipv6Addr::LOCALHOST), 0), protocol: Protocol::Tcp },
];

#[derive(Debug, Default)]
pub(crate) struct Common {
    listeners: RwLock<HashMap<SocketAddr, Arc<Listener>>>,
    /// While this is true, the clients are left to another process.
    pub is_paused: watch::Sender<bool>,
}

impl Common {
    pub fn add(&self, listener: &Arc<Listener>) {
        let mut listeners = self.listeners.write().unwrap_or_else(PoisonError::into_inner);
        listeners.insert(listener.key.address, Arc::clone(listener));
    }

    /// Returns the listeners that were among `keys`, and whether they were the last.
    pub fn remove(&self, keys: &[ListenerKey]) -> (Vec<Arc<Listener>>, bool) {
        let mut listeners = self.listeners.write().unwrap_or_else(PoisonError::into_inner);
        let of_tcp = keys.iter().filter(|key| key.protocol == Protocol::Tcp);
        let removed: Vec<_> = of_tcp.filter_map(|key| listeners.remove(&key.address)).collect();
        let is_emptied = !removed.is_empty() && listeners.is_empty();
        (removed, is_emptied)
    }

    fn listener_of(&self, stream: &OwnedFd) -> Option<Arc<Listener>> {
        let address = SockRef::from(stream).local_addr().ok()?.as_socket()?;
        self.listeners.read().unwrap_or_else(PoisonError::into_inner).get(&address).cloned()
    }

    pub async fn serve(self: Arc<Self>, worker: Rc<Worker>, socket: Arc<OwnedFd>) -> io::Result<Infallible> {
        let (socket, mut is_paused) = (register(socket, Interest::READABLE)?, self.is_paused.subscribe());
        let unless_paused = async || drop(is_paused.wait_for(|is_paused| !is_paused).await);
        let admit = |stream, client| match self.listener_of(&stream) {
            Some(listener) => tcp::admit(&worker, &listener, stream, client),
            None => tcp::reset_on_close(&stream),
        };
        tcp::accept_all(&socket, unless_paused, admit).await
    }
}
