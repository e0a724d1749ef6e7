//! Asks the other machines for their figures and verdicts, and answers them.

mod merge;
mod share;
mod wire;

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use loadline_announce::Peers;
use loadline_model::Machines;
use serde::{Deserialize, Serialize};
use share::Share;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use wire::{Session, Side};

use super::asker::{Asker, Detail, Gone, Subject};
use super::view::StatusView;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// Asks only for the balancers and routes that are not serving.
    Troubles,
    Figures(Subject),
}

/// Each other machine's share, or why it has given none.
#[derive(Default)]
pub struct Answers(BTreeMap<String, Result<Share, String>>);

#[derive(Clone)]
pub struct Fleet {
    pub asker: Asker,
    pub machine: Arc<str>,
    /// Questions come from this address, so that a firewall's rule for the machines covers them.
    pub address: Option<IpAddr>,
    pub peers: watch::Receiver<Peers>,
    pub heard: watch::Receiver<Machines>,
}

impl Fleet {
    /// This machine's status, with the whole fleet's figures and verdicts.
    pub async fn status(&self, subject: Subject, detail: Detail) -> Result<StatusView, Gone> {
        let request = Request::Figures(subject.clone());
        let (local, answers) = tokio::join!(self.asker.local(subject, detail), self.ask_all(&request));
        Ok(answers.merge(local?))
    }

    pub async fn ask_all(&self, request: &Request) -> Answers {
        let request: Arc<[u8]> = serde_json::to_vec(request).unwrap_or_default().into();
        let machines = self.peers.borrow().machines.clone();
        let (mut answers, mut asking) = (Answers::default(), JoinSet::new());
        for (name, address) in machines.into_iter().filter(|(name, _)| **name != *self.machine) {
            if self.heard.borrow().get(&name).is_some_and(|machine| machine.is_alive) {
                let (fleet, request) = (self.clone(), Arc::clone(&request));
                asking.spawn(async move { (fleet.ask(&name, address, &request).await, name) });
            } else {
                answers.0.insert(name, Err("it sends no heartbeats, or none with this machine's secret".into()));
            }
        }
        answers.0.extend(asking.join_all().await.into_iter().map(|(answer, name)| (name, answer)));
        answers
    }

    async fn ask(&self, name: &str, address: SocketAddr, request: &[u8]) -> Result<Share, String> {
        let connected = timeout(CONNECT_TIMEOUT, self.connect(address)).await.unwrap_or_else(|late| Err(late.into()));
        let stream = connected.map_err(|error| {
            format!(
                "cannot connect to TCP {address}: {}; open that port between the machines, or upgrade it",
                error.kind()
            )
        })?;
        let exchange = async {
            let mut session = self.open(stream, Side::Asking, name).await?;
            session.send(request).await?;
            io::Result::Ok(serde_json::from_slice(&session.receive().await?)?)
        };
        match timeout(ANSWER_TIMEOUT, exchange).await {
            Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Err("it is starting or stopping".into()),
            Ok(answer) => answer.map_err(|error| error.to_string()),
            Err(_) => Err(format!("it gave no answer within {} s", ANSWER_TIMEOUT.as_secs())),
        }
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if let Some(own) = self.address {
            socket.bind((own, 0).into())?;
        }
        socket.connect(address).await
    }

    async fn open(&self, stream: TcpStream, side: Side, answering: &str) -> io::Result<Session<TcpStream>> {
        let secret = self.peers.borrow().secret.clone();
        if secret.is_empty() {
            return Err(io::Error::other("this machine doesn't have the machines' secret yet"));
        }
        stream.set_nodelay(true)?;
        Session::open(stream, side, &secret, answering).await
    }

    /// Answers another machine's question. Anyone else gets only a random number.
    pub async fn answer(self, stream: TcpStream) -> io::Result<()> {
        let mut session = self.open(stream, Side::Answering, &self.machine).await?;
        let share = match serde_json::from_slice(&session.receive().await?)? {
            Request::Troubles => self.asker.verdicts().await.map(|verdicts| verdicts.map(Share::of_verdicts)),
            Request::Figures(subject) => {
                let detail = if matches!(subject, Subject::One(_)) { Detail::Members } else { Detail::Nothing };
                self.asker.local(subject, detail).await.map(|local| Some(Share::of(local)))
            }
        };
        match share {
            Ok(Some(share)) => session.send(&serde_json::to_vec(&share)?).await,
            Ok(None) | Err(Gone) => Ok(()),
        }
    }
}

impl Answers {
    /// The machines that have not answered, each with the reason.
    pub fn silent(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().filter_map(|(name, answer)| Some((name, answer.as_ref().err()?)))
    }
}
