//! Sends copies of requests to a mirror. Each copy has a task of its own, and the real request never waits for it.

mod budget;
mod tee;

use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use budget::MirrorBudget;
use budget::Reservation;
use loadline_http::{RequestHead, is_login};
use loadline_members::{Flow, Group};
use loadline_model::Mirror;
pub(super) use tee::{CopiedBody, Tee};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::Client;
use super::in_flight::Progress;
use super::member::Attempt;
use super::member::copy::{self, Destination};
use super::member::sender::member_request;
use super::member::upload::Upload;
use super::pipeline::complete_head;
use super::refusal::Refusal;
use super::request_body::{BodyStream, RequestBody};

/// The limit from a copy's start to the end of its response.
const MAX_TIME: Duration = Duration::from_secs(30);

/// Why a copy was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Dropped {
    TooMany,
    ShortOfFiles,
    FellBehind,
    BodyCut,
    TooSlow,
    Failed(Refusal),
}

impl fmt::Display for Dropped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooMany => "too many copies are under way",
            Self::ShortOfFiles => "the worker's files are kept for real requests",
            Self::FellBehind => "too much of the body waits for the mirror",
            Self::BodyCut => "the real request ended before its body did",
            Self::TooSlow => "the mirror did not finish in time",
            Self::Failed(refusal) => refusal.describe().2,
        })
    }
}

impl std::error::Error for Dropped {}

/// Starts a copy of the request as it is now, if it is among the mirror's share. A `body` that streams is replaced by
/// one that also feeds the copy.
pub(super) fn send(
    client: &Client,
    attempt: &Attempt,
    mirror: &Mirror,
    head: &RequestHead<'_>,
    body: &mut RequestBody<'_>,
) {
    let router = &attempt.config.router;
    if attempt.route_id.is_some_and(|id| router.is_mirrored(id, mirror))
        && let Err(reason) = start(client, attempt, mirror.group, head, body)
    {
        log_drop(client.flow, router.groups.get(mirror.group), None, reason);
    }
}

fn start(
    client: &Client,
    attempt: &Attempt,
    group_index: usize,
    head: &RequestHead<'_>,
    body: &mut RequestBody<'_>,
) -> Result<(), Dropped> {
    let group = attempt.config.router.groups.get(group_index).ok_or(Dropped::Failed(Refusal::NoMember))?;
    let reservation = Reservation::take(client, group)?;
    let mut head = head.clone();
    complete_head(&mut head, client, body);
    // No other client may get a connection that has this client's login or PROXY header.
    let is_private = group.policy.proxy_protocol.is_some() || head.fields.all("authorization").any(is_login);
    let pool = (!is_private).then(|| Rc::clone(&client.worker.sessions.pool));
    let destination = Destination { config: Arc::clone(&attempt.config), group: group_index, flow: client.flow, pool };

    let copied = CopiedBody::of(body, &client.worker.mirrors)?;
    let upload = Upload::new(BodyStream::Copied(copied.clone()), &Progress::new());
    let request = member_request(&head, upload, group.connector.http2, group.connector.scheme());
    let request = request.ok_or(Dropped::Failed(Refusal::BadTarget))?;
    spawn_local(async move {
        let (_reservation, mut member) = (reservation, None);
        let reason = match timeout(MAX_TIME, copy::deliver(&destination, request, &mut member)).await {
            Ok(Ok(())) => None,
            Ok(Err(refusal)) => Some(Dropped::Failed(refusal)),
            Err(_) => Some(Dropped::TooSlow),
        };
        if let Some(reason) = copied.close().or(reason) {
            log_drop(destination.flow, destination.config.router.groups.get(destination.group), member, reason);
        }
    });
    Ok(())
}

fn log_drop(flow: Flow, group: Option<&Group>, member: Option<SocketAddr>, reason: Dropped) {
    tracing::debug!(
        listener = %flow.listener,
        client = %flow.client,
        mirror = group.map(|group| tracing::field::display(&group.service)),
        member = member.map(tracing::field::display),
        %reason,
        "a mirrored request was dropped"
    );
}
