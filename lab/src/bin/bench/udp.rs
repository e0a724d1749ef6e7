//! UDP load: 128 flows, each with one 64-byte datagram in flight, against an echo server.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::network::Host;

const FLOWS: usize = 128;
const LOST_AFTER: Duration = Duration::from_millis(500);

pub struct Echo(Arc<AtomicBool>, Option<JoinHandle<()>>);

impl Echo {
    pub fn start(address: SocketAddr) -> Self {
        let stop = Arc::<AtomicBool>::default();
        let stopped = Arc::clone(&stop);
        let echo = move || {
            Host::Backend.enter();
            let socket = UdpSocket::bind(address).unwrap();
            socket.set_read_timeout(Some(LOST_AFTER)).unwrap();
            socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20).unwrap();
            let mut datagram = [0; 128];
            while !stopped.load(Relaxed) {
                if let Ok((length, client)) = socket.recv_from(&mut datagram) {
                    let _ = socket.send_to(&datagram[..length], client);
                }
            }
        };
        Self(stop, Some(std::thread::spawn(echo)))
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
        self.1.take().map(JoinHandle::join);
    }
}

pub struct Flows {
    sockets: Vec<UdpSocket>,
    pub lost: u64,
}

impl Flows {
    pub fn new(to: SocketAddr) -> Self {
        let open = |_| {
            let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
            socket.connect(to).and_then(|()| socket.set_read_timeout(Some(LOST_AFTER))).unwrap();
            socket
        };
        Self { sockets: (0..FLOWS).map(open).collect(), lost: 0 }
    }

    /// Returns how many datagrams came back.
    pub fn run_for(&mut self, length: Duration) -> u64 {
        let (end, mut datagram, mut answered) = (Instant::now() + length, [7; 64], 0);
        self.sockets.iter().for_each(|socket| _ = socket.send(&datagram));
        loop {
            let is_last = Instant::now() >= end;
            for socket in &self.sockets {
                let came_back = socket.recv(&mut datagram).is_ok();
                (answered, self.lost) = (answered + u64::from(came_back), self.lost + u64::from(!came_back));
                if !is_last {
                    let _ = socket.send(&datagram);
                }
            }
            if is_last {
                return answered;
            }
        }
    }
}
