//! Sends the copy of a request to a member of a mirror's group. Nothing here needs the client's connection, and
//! nothing counts towards a member's health, since real requests may go to the same member.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use hyper::Request;
use hyper::body::Body;
use loadline_members::{Flow, Group, Moment};

use super::connection::{SendError, Sender};
use super::open::open;
use super::pool::{Pool, PoolKey, Pooled};
use super::upload::Upload;
use crate::http::refusal::Refusal;
use crate::http::request_body::BodyStream;
use crate::listener::Config;

pub(in crate::http) struct Destination {
    pub config: Arc<Config>,
    /// An index into the groups of `config`.
    pub group: usize,
    pub flow: Flow,
    /// `None` if the copy needs a connection of its own.
    pub pool: Option<Rc<Pool>>,
}

/// Sends the copy, and reads its response to the end. It goes to another member only if none of it was written.
pub(in crate::http) async fn deliver(
    to: &Destination,
    mut request: Request<Upload>,
    last_member: &mut Option<SocketAddr>,
) -> Result<(), Refusal> {
    let group = to.config.router.groups.get(to.group).ok_or(Refusal::NoMember)?;
    let (mut tried, mut failure, mut may_reuse) = (Vec::new(), Refusal::NoMember, true);
    while tried.len() <= group.policy.connect_retries as usize {
        let member = group.pick(to.flow, &tried, Moment::now()).ok_or(failure)?;
        *last_member = Some(member.address);
        let key = PoolKey::new(&to.config, group, member.address, to.flow, true);
        let mut connection = match to.connect(group, key, may_reuse).await {
            Ok(connection) => connection,
            Err(refusal) => {
                failure = refusal;
                tried.push(member.address);
                continue;
            }
        };
        poll_fn(|cx| connection.poll_ready(cx)).await;
        match connection.send(request).await {
            Ok(response) => {
                discard(response.into_body()).await?;
                if let Some(pool) = to.pool.as_ref().filter(|_| !key.http2 && !member.is_removed()) {
                    // A member may answer early, and then the connection is busy until the upload has ended.
                    poll_fn(|cx| connection.poll_ready(cx)).await;
                    pool.put(key, connection);
                }
                return Ok(());
            }
            Err(SendError::Unwritten(unwritten)) if may_reuse => request = *unwritten,
            Err(_) => return Err(Refusal::MemberClosed),
        }
        may_reuse = false;
    }
    Err(failure)
}

impl Destination {
    async fn connect(&self, group: &Group, key: PoolKey, may_reuse: bool) -> Result<Sender, Refusal> {
        if let Some(pooled) = self.pool.as_ref().filter(|_| may_reuse).and_then(|pool| pool.take(key)) {
            return Ok(pooled);
        }
        let connection: Sender = Box::pin(open(&self.config, group, self.flow, key)).await?;
        self.pool.iter().zip(connection.share()).for_each(|(pool, shared)| pool.put(key, shared));
        Ok(connection)
    }
}

async fn discard(mut body: BodyStream) -> Result<(), Refusal> {
    while let Some(frame) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {
        frame.map_err(|_| Refusal::MemberClosed)?;
    }
    Ok(())
}
