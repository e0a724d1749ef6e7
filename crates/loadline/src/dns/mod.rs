//! A small authoritative name server for the operator's zone, over UDP and TCP.

mod zone;

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use loadline_model::{Host, TxtRecord};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};
pub use zone::Hosts;
use zone::{Transport, Zone};

use crate::admin::control_socket::Connections;
use crate::run::handover::InheritedSockets;

const MAX_CONNECTIONS: usize = 256;
/// The time limit for one query and its answer over TCP.
const TCP_EXCHANGE_TIMEOUT: Duration = Duration::from_secs(5);
/// The size limit for a query, which is more than any query needs.
const MAX_QUESTION: usize = 1232;

pub struct NameServer {
    zone: Arc<ArcSwap<Zone>>,
    /// The addresses that the server listens on; `None` if the operator has named the zone's servers.
    own_addresses: Option<Vec<IpAddr>>,
}

impl NameServer {
    /// Starts the server on its own thread, so that neither a flood of queries nor a busy control loop delays the
    /// other.
    pub fn start(
        domain: &str,
        addresses: &[SocketAddr],
        servers: &[Host],
        inherited: &mut InheritedSockets,
    ) -> Result<Self> {
        ensure!(!addresses.is_empty(), "--dns-zone needs --dns-listen, an address of this machine to answer on");
        let own_addresses: Option<Vec<IpAddr>> =
            servers.is_empty().then(|| addresses.iter().map(SocketAddr::ip).collect());
        let servers: Vec<Host> =
            own_addresses.iter().flatten().copied().map(Host::Ip).chain(servers.to_vec()).collect();
        let zone = Arc::new(ArcSwap::from_pointee(Zone::new(domain, &servers)?));
        let bind = |address: &SocketAddr| {
            let failure = || format!("cannot answer DNS on {address}; see --dns-listen");
            let udp = inherited
                .socket(format!("dns udp {address}"), || std::net::UdpSocket::bind(address))
                .with_context(failure)?;
            let tcp = inherited
                .socket(format!("dns tcp {address}"), || std::net::TcpListener::bind(address))
                .with_context(failure)?;
            udp.set_nonblocking(true).and(tcp.set_nonblocking(true))?;
            Ok((udp, tcp))
        };
        let sockets = addresses.iter().map(bind).collect::<Result<Vec<_>>>()?;
        let (runtime, shared) =
            (tokio::runtime::Builder::new_current_thread().enable_all().build()?, Arc::clone(&zone));
        let activity = inherited.activity();
        let serve = async move {
            for (udp, tcp) in sockets {
                tokio::spawn(serve_udp(UdpSocket::from_std(udp)?, Arc::clone(&shared)));
                tokio::spawn(serve_tcp(TcpListener::from_std(tcp)?, Arc::clone(&shared)));
            }
            std::future::pending::<io::Result<()>>().await
        };
        let logged = async { serve.await.inspect_err(|error| tracing::error!("the name server has stopped: {error}")) };
        let run = move || runtime.block_on(activity.during(logged));
        std::thread::Builder::new().name("dns".into()).spawn(run)?;
        Ok(Self { zone, own_addresses })
    }

    /// Lists the other machines as the zone's servers too, since every machine answers for the zone.
    pub fn set_other_machines(&self, others: impl Iterator<Item = IpAddr>) {
        if let Some(listening) = &self.own_addresses {
            let all: BTreeSet<IpAddr> = listening.iter().copied().chain(others).collect();
            self.zone.store(Arc::new(self.zone.load().with_server_addresses(all.into_iter().collect())));
        }
    }

    /// Answers DNS-01 challenges with those of these records that are in the zone.
    pub fn publish_texts(&self, texts: Vec<TxtRecord>) {
        if let Some(zone) = self.zone.load().with_texts(texts) {
            self.zone.store(Arc::new(zone));
        }
    }

    /// Serves these hosts. Until the first call the server answers SERVFAIL, which resolvers don't cache as a missing
    /// name.
    pub fn publish(&self, hosts: Hosts) {
        if let Some(zone) = self.zone.load().with(hosts, crate::run::unix_time() as u32) {
            self.zone.store(Arc::new(zone));
        }
    }
}

async fn serve_udp(socket: UdpSocket, zone: Arc<ArcSwap<Zone>>) {
    let mut question = [0; MAX_QUESTION];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut question).await else { continue };
        let answer = zone.load().answer(&question[..length], Transport::Udp);
        if let Some(answer) = answer {
            let _ = socket.send_to(&answer, client).await;
        }
    }
}

async fn serve_tcp(listener: TcpListener, zone: Arc<ArcSwap<Zone>>) {
    let mut connections = Connections::new(MAX_CONNECTIONS);
    loop {
        let Ok((mut stream, client)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let zone = Arc::clone(&zone);
        let serve =
            async move { while let Ok(Ok(())) = timeout(TCP_EXCHANGE_TIMEOUT, exchange(&mut stream, &zone)).await {} };
        connections.spawn(client.ip(), serve).await;
    }
}

async fn exchange(stream: &mut TcpStream, zone: &ArcSwap<Zone>) -> io::Result<()> {
    let mut buffer = [0; MAX_QUESTION];
    let question = buffer.get_mut(..stream.read_u16().await?.into()).ok_or(io::ErrorKind::InvalidData)?;
    stream.read_exact(question).await?;
    let answer = zone.load().answer(question, Transport::Tcp).ok_or(io::ErrorKind::InvalidData)?;
    stream.write_all(&[&(answer.len() as u16).to_be_bytes(), &answer[..]].concat()).await
}
