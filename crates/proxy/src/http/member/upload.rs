//! A request's body on its way to a member through hyper or `h2`. Each frame is read only when the member can take it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use hyper::body::{Body, Bytes, Frame, SizeHint};
use loadline_members::Moment;

use crate::http::guards::body_limit::TooLarge;
use crate::http::in_flight::Progress;
use crate::http::request_body::BodyStream;

/// By default a member of HTTP/2 takes this much of a body at first. So it gets no more before it refuses a stream.
/// This is also the largest body that a route's retries send again.
pub(in crate::http) const MAX_KEPT: usize = 64 * 1024;

/// The body for one try of a request.
pub(in crate::http) struct Upload {
    /// `None` if the request has no body.
    source: Option<Rc<RefCell<Source>>>,
    /// Data that an earlier try has taken from the source, and that this try sends first.
    replayed: VecDeque<Bytes>,
    /// The number of this try. Only the latest may read the source.
    number: u32,
}

struct Source {
    body: BodyStream,
    progress: Rc<Progress>,
    /// All the data that has been read, and its length, for as long as a further try may need it.
    kept: Option<(VecDeque<Bytes>, usize)>,
    tries: u32,
    /// The try that waits for the client. It is woken when another takes over, so that it gives up its connection.
    reader: Option<Waker>,
}

/// Keeps the start of a body for another try, until it is dropped.
pub(in crate::http) struct Rewind(Option<Rc<RefCell<Source>>>);

impl Upload {
    pub fn new(body: BodyStream, progress: &Rc<Progress>) -> Self {
        progress.is_uploaded.set(body.is_end_stream());
        let has_body = !body.is_end_stream();
        let source =
            has_body.then(|| Source { body, progress: Rc::clone(progress), kept: None, tries: 0, reader: None });
        Self { source: source.map(RefCell::new).map(Rc::new), replayed: VecDeque::new(), number: 0 }
    }

    /// Starts to keep the body. Call this before any of it is read.
    pub fn keep(&self) -> Rewind {
        self.source.iter().for_each(|source| source.borrow_mut().kept = Some(Default::default()));
        Rewind(self.source.clone())
    }
}

impl Rewind {
    /// Whether all that has been read of the body is still kept.
    pub fn is_whole(&self) -> bool {
        self.0.as_ref().is_none_or(|source| source.borrow().kept.is_some())
    }

    /// The body from its start, unless too much of it has gone by. The new try reports to `progress`.
    pub fn upload(&self, progress: &Rc<Progress>) -> Option<Upload> {
        let Some(shared) = &self.0 else { return Some(Upload { source: None, replayed: VecDeque::new(), number: 0 }) };
        let source = &mut *shared.borrow_mut();
        let replayed = source.kept.as_ref()?.0.clone();
        source.tries += 1;
        source.reader.take().into_iter().for_each(Waker::wake);
        source.progress = Rc::clone(progress);
        progress.is_uploaded.set(false);
        Some(Upload { source: Some(Rc::clone(shared)), replayed, number: source.tries })
    }
}

impl Drop for Rewind {
    fn drop(&mut self) {
        self.0.iter().for_each(|source| source.borrow_mut().kept = None);
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Self { source: Some(source), replayed, number } = self.get_mut() else { return Poll::Ready(None) };
        let Source { body, progress, kept, tries, reader } = &mut *source.borrow_mut();
        if number != tries {
            return Poll::Ready(Some(Err("the request has been sent again".into())));
        }
        let repeated = replayed.pop_front();
        let is_new = repeated.is_none();
        let frame = match repeated {
            Some(data) => Poll::Ready(Some(Ok(Frame::data(data)))),
            None => Pin::new(&mut *body).poll_frame(cx),
        };
        if let (true, Poll::Ready(Some(frame))) = (is_new, &frame) {
            *kept = kept.take().and_then(|(mut frames, length)| {
                let data = frame.as_ref().ok()?.data_ref().filter(|data| length + data.len() <= MAX_KEPT)?;
                frames.extend((!data.is_empty()).then(|| data.clone()));
                Some((frames, length + data.len()))
            });
        }
        if frame.is_pending() && kept.is_some() {
            *reader = Some(cx.waker().clone());
        }
        progress.upload_failed.set(matches!(frame, Poll::Ready(Some(Err(_)))));
        progress.is_too_large.set(matches!(&frame, Poll::Ready(Some(Err(error))) if error.is::<TooLarge>()));
        let was_waiting = progress.awaits_client.replace(frame.is_pending());
        if frame.is_ready() || !was_waiting {
            progress.last.set(Moment::now());
        }
        progress.is_uploaded.set(matches!(frame, Poll::Ready(None)) || (replayed.is_empty() && body.is_end_stream()));
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.replayed.is_empty() && self.source.as_ref().is_none_or(|source| source.borrow().body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let replayed = self.replayed.iter().map(|data| data.len() as u64).sum::<u64>();
        let rest = self.source.as_ref().map_or(Some(0), |source| source.borrow().body.size_hint().exact());
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(rest.saturating_add(replayed)))
    }
}
