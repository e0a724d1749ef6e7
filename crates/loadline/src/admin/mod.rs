//! The admin port, and the port that other machines ask. Both only read. They have a thread of their own, and get all
//! that they show by asking the node loop.

pub mod asker;
pub mod control_socket;
pub mod dashboard;
mod fleet;
mod gateway_words;
mod metrics;
mod paths;
pub mod token;
pub mod verdicts;
pub mod view;
mod words;

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use asker::{Asker, Question};
use fleet::Fleet;
use hyper::Request;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use loadline_announce::Peers;
use loadline_model::Machines;
use paths::Site;
pub use paths::{STATUS_PATH, TRACE_PATH};
use token::Token;
use tokio::sync::{mpsc, oneshot, watch};
use verdicts::News;

use crate::cli::RunArgs;
use crate::run::handover::InheritedSockets;

const MAX_QUESTIONS: usize = 64;

/// The node loop's side of the admin port.
pub struct Admin {
    pub questions: mpsc::Receiver<Question>,
    pub news: mpsc::Receiver<Vec<News>>,
    pub peers: watch::Sender<Peers>,
    /// Distinguishes this process's pod from another on the same node.
    pub instance: Option<String>,
    pub region: Option<String>,
    /// The thread ends when this is dropped.
    _running: oneshot::Sender<()>,
}

/// How this machine meets the others.
pub struct Machine<'a> {
    pub name: &'a str,
    pub peer_address: Option<SocketAddr>,
    pub heard: watch::Receiver<Machines>,
}

impl Admin {
    pub fn start(args: &RunArgs, machine: Machine<'_>, sockets: &mut InheritedSockets) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (handle, (_running, has_ended)) = (runtime.handle().clone(), oneshot::channel());
        std::thread::Builder::new().name("admin".into()).spawn(move || runtime.block_on(has_ended))?;
        let _on_that_thread = handle.enter();

        let ((asker, questions), (tell, news)) = (mpsc::channel(MAX_QUESTIONS), mpsc::channel(1));
        let peers = watch::Sender::default();
        let fleet = Fleet {
            asker: Asker(asker),
            machine: machine.name.into(),
            address: machine.peer_address.map(|address| address.ip()),
            peers: peers.subscribe(),
            heard: machine.heard,
        };
        let site = Site { fleet: fleet.clone(), max_route_series: args.max_route_series };
        serve(&args.admin, Token::read(&args.token)?, site, sockets)?;
        machine.peer_address.into_iter().for_each(|address| serve_machines(address, fleet.clone(), sockets));
        tokio::spawn(sockets.activity().during(verdicts::follow(fleet, tell)));
        let (instance, region) = (args.instance.clone(), args.reading.region.clone());
        Ok(Self { questions, news, peers, instance, region, _running })
    }
}

fn serve(address: &str, token: Option<Token>, site: Site, sockets: &mut InheritedSockets) -> Result<()> {
    let serve = move |stream, client: SocketAddr| {
        let (site, token) = (site.clone(), token.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            let has_token = token.as_ref().is_some_and(|token| token.is_shown_by(request.headers()));
            site.clone().respond(request, has_token || client.ip().to_canonical().is_loopback())
        });
        hyper::server::conn::http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service)
    };
    let bound = control_socket::open("admin", address, sockets, serve.clone())
        .with_context(|| format!("cannot serve the admin port on {address}; choose another with --admin"))?;
    tracing::info!("the admin port is http://{}/", bound.map_or(address.into(), |bound| bound.to_string()));
    // Listen on loopback too: a forwarded port arrives there, and needs no token.
    let beyond_loopback = |bound: &SocketAddr| !bound.ip().is_loopback() && !bound.ip().is_unspecified();
    if let Some(bound) = bound.or_else(|| address.parse().ok()).filter(beyond_loopback) {
        let local = SocketAddr::from((Ipv4Addr::LOCALHOST, bound.port())).to_string();
        if let Err(error) = control_socket::open("admin", &local, sockets, serve) {
            tracing::warn!("cannot serve the admin port on {local} too: {error}");
        }
    }
    Ok(())
}

/// Traffic doesn't need this port, so a machine runs without it.
fn serve_machines(address: SocketAddr, fleet: Fleet, sockets: &mut InheritedSockets) {
    let serve = move |stream, _| fleet.clone().answer(stream);
    if let Err(error) = control_socket::open("fleet", &address.to_string(), sockets, serve) {
        tracing::warn!("other machines will lack this one's figures, since it cannot listen on TCP {address}: {error}");
    }
}
