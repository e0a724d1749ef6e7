//! Collects the interim responses, such as 103 Early Hints, that hyper reads from a member.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Waker};

use hyper::{HeaderMap, Request, StatusCode};
use loadline_http::ResponseHead;

use crate::http::front_end::{FrontEnd, fields_of};

/// How many interim responses may wait for the request's task to run. Further ones are dropped.
const MAX_WAITING: usize = 8;

/// The interim responses of one request. It has a lock only because hyper's callback must be `Sync`.
#[derive(Clone, Default)]
pub(super) struct Interims(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    responses: VecDeque<(StatusCode, HeaderMap)>,
    reader: Option<Waker>,
}

impl Interims {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Collects an HTTP/1.1 member's interim responses to `request`, except 100, which Loadline sends itself.
    pub fn of<B>(request: &mut Request<B>) -> Self {
        let collected = Self::default();
        let interims = collected.clone();
        hyper::ext::on_informational(request, move |sent| {
            let mut queue = interims.queue();
            if sent.status() != StatusCode::CONTINUE && queue.responses.len() < MAX_WAITING {
                queue.responses.push_back((sent.status(), sent.headers().clone()));
                queue.reader.take().into_iter().for_each(Waker::wake);
            }
        });
        collected
    }

    /// Sends the collected responses to the client. The task is woken when another comes.
    pub fn pass_on(&self, front_end: &impl FrontEnd, cx: &Context<'_>) {
        let mut queue = self.queue();
        queue.reader.get_or_insert_with(|| cx.waker().clone());
        for (status, headers) in queue.responses.drain(..) {
            let mut fields = fields_of(&headers);
            fields.remove_hop_by_hop();
            fields.remove("content-length");
            front_end.send_interim(&ResponseHead::new(
                status.as_u16(),
                status.canonical_reason().unwrap_or_default(),
                fields,
            ));
        }
    }
}
