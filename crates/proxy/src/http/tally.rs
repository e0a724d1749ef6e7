//! What is counted and logged of a request once its response has ended.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use hyper::body::{Body, Bytes, Frame, SizeHint};
use loadline_members::Flow;
use loadline_model::Owner;

use super::request_body::{BodySize, data_length};
use super::response_body::ResponseBody;
use crate::access_log::{self, Entry, Event, milliseconds};
use crate::router::{BackendCounters, BackendKey};
use crate::session::add;

/// A front end counts the response's body in this, and drops it when that has ended or broken off.
pub(super) struct Tally {
    pub sent: u64,
    pub received: BodySize,
    pub counters: Option<Arc<BackendCounters>>,
    pub line: Option<Box<PendingLine>>,
}

/// All of a request's line in the access log that is known when its response begins.
pub(super) struct PendingLine {
    pub owner: Arc<Owner>,
    pub flow: Flow,
    pub route: Option<BackendKey>,
    pub member: Option<SocketAddr>,
    pub request: access_log::Request,
    pub began: Instant,
    pub took: Duration,
}

impl Tally {
    pub fn new(received: BodySize) -> Self {
        Self { sent: 0, received, counters: None, line: None }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let bytes = [self.received.get(), self.sent];
        if let Some(counters) = &self.counters {
            add(bytes[0], &counters.bytes_from_clients);
            add(bytes[1], &counters.bytes_to_clients);
        }
        if let Some(PendingLine { owner, flow, route, member, request, began, took }) = self.line.as_deref_mut() {
            request.total_milliseconds = milliseconds(began.elapsed());
            let (route, entry) = (route.as_ref(), Entry::Request(request));
            access_log::write(Event { owner, flow: *flow, route, member: *member, entry, bytes, took: *took });
        }
    }
}

/// A body that counts itself, for a front end that leaves it to hyper.
pub(super) struct TalliedBody(pub ResponseBody, pub Tally);

impl Body for TalliedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.0).poll_frame(cx));
        self.1.sent += data_length(frame.as_ref());
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
