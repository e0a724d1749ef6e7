//! Copies a request's body for a mirror, at the pace at which the real member reads it.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use hyper::HeaderMap;
use hyper::body::{Body, Bytes, Frame};

use super::{Dropped, MirrorBudget};
use crate::http::request_body::{BodyError, BodyStream, RequestBody};

/// How far a copy may fall behind the real request, in bytes.
const MAX_BACKLOG: usize = 1024 * 1024;

/// The real request's body, which also feeds a copy.
pub(in crate::http) struct Tee {
    pub body: BodyStream,
    backlog: Rc<RefCell<Backlog>>,
}

/// The body of a copy.
#[derive(Clone)]
pub(in crate::http) struct CopiedBody(Rc<RefCell<Backlog>>);

/// What the real member has read, and the mirror has not.
struct Backlog {
    /// The bytes are copied, since a small slice would keep the whole of its read buffer alive.
    data: Vec<u8>,
    trailers: Option<Box<HeaderMap>>,
    /// How the body has ended. Nothing is added once this is set.
    end: Option<Result<(), Dropped>>,
    reader: Option<Waker>,
    budget: Rc<MirrorBudget>,
}

impl Backlog {
    fn push(&mut self, data: &[u8]) {
        if self.end.is_some() {
            return;
        }
        if self.data.len() + data.len() > MAX_BACKLOG || !self.budget.take_bytes(data.len()) {
            return self.finish(Err(Dropped::FellBehind));
        }
        self.data.extend_from_slice(data);
        self.wake();
    }

    fn take(&mut self) -> Vec<u8> {
        self.budget.return_bytes(self.data.len());
        std::mem::take(&mut self.data)
    }

    /// Only the first end counts.
    fn finish(&mut self, end: Result<(), Dropped>) {
        if self.end.get_or_insert(end).is_err() {
            self.take();
        }
        self.wake();
    }

    fn wake(&mut self) {
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.take();
    }
}

impl Tee {
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let backlog = &mut *self.backlog.borrow_mut();
        match &frame {
            Some(Ok(frame)) => {
                frame.data_ref().into_iter().for_each(|data| backlog.push(data));
                backlog.trailers = frame.trailers_ref().cloned().map(Box::new);
                if frame.is_trailers() || self.body.is_end_stream() {
                    backlog.finish(Ok(()));
                }
            }
            Some(Err(_)) => backlog.finish(Err(Dropped::BodyCut)),
            None => backlog.finish(Ok(())),
        }
        Poll::Ready(frame)
    }
}

/// hyper stops reading at a body's stated length, and so may never see its end.
impl Drop for Tee {
    fn drop(&mut self) {
        let is_whole = self.body.is_end_stream() || self.body.size_hint().exact() == Some(0);
        self.backlog.borrow_mut().finish(if is_whole { Ok(()) } else { Err(Dropped::BodyCut) });
    }
}

impl CopiedBody {
    /// Copies a whole `body` at once, and puts a [`Tee`] into one that streams.
    pub(super) fn of(body: &mut RequestBody<'_>, budget: &Rc<MirrorBudget>) -> Result<Self, Dropped> {
        let backlog = Backlog { data: Vec::new(), trailers: None, end: None, reader: None, budget: Rc::clone(budget) };
        let backlog = Rc::new(RefCell::new(backlog));
        match body {
            RequestBody::Whole(bytes) => {
                let backlog = &mut *backlog.borrow_mut();
                backlog.push(bytes);
                backlog.end.get_or_insert(Ok(())).as_ref().map_err(|reason| *reason)?;
            }
            RequestBody::Streaming(stream) => {
                let body = std::mem::replace(stream, BodyStream::Buffered(Bytes::new()));
                *stream = BodyStream::Teed(Box::new(Tee { body, backlog: Rc::clone(&backlog) }));
            }
        }
        Ok(Self(backlog))
    }

    /// Stops the copying, and returns why the body was given up, if that happened earlier.
    pub(super) fn close(&self) -> Option<Dropped> {
        let backlog = &mut *self.0.borrow_mut();
        let earlier = backlog.end.take().and_then(Result::err);
        backlog.finish(Err(Dropped::BodyCut));
        earlier
    }

    pub fn poll_frame(&self, cx: &Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let backlog = &mut *self.0.borrow_mut();
        match backlog.end {
            _ if !backlog.data.is_empty() => Poll::Ready(Some(Ok(Frame::data(backlog.take().into())))),
            Some(Ok(())) => Poll::Ready(backlog.trailers.take().map(|trailers| Ok(Frame::trailers(*trailers)))),
            Some(Err(reason)) => Poll::Ready(Some(Err(reason.into()))),
            None => {
                backlog.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    pub fn is_end_stream(&self) -> bool {
        let backlog = self.0.borrow();
        backlog.end == Some(Ok(())) && backlog.data.is_empty() && backlog.trailers.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(body: &mut BodyStream) -> Option<Result<usize, String>> {
        let Poll::Ready(frame) = Pin::new(body).poll_frame(&mut Context::from_waker(Waker::noop())) else {
            panic!("the body has nothing to read");
        };
        frame.map(|frame| frame.map(|frame| frame.into_data().unwrap().len()).map_err(|error| error.to_string()))
    }

    fn real_and_copy(length: usize) -> (BodyStream, BodyStream) {
        let mut body = RequestBody::Streaming(BodyStream::Buffered(vec![0; length].into()));
        let copy = CopiedBody::of(&mut body, &Rc::default()).unwrap();
        (body.into_stream(), BodyStream::Copied(copy))
    }

    #[test]
    fn a_copy_keeps_its_body_after_the_real_request_has_ended() {
        let (mut real, mut copy) = real_and_copy(5);
        assert_eq!(read(&mut real), Some(Ok(5)));
        drop(real);
        assert_eq!([read(&mut copy), read(&mut copy)], [Some(Ok(5)), None]);
    }

    #[test]
    fn a_copy_that_falls_behind_fails_alone() {
        let (mut real, mut copy) = real_and_copy(MAX_BACKLOG + 1);
        assert_eq!(read(&mut real), Some(Ok(MAX_BACKLOG + 1)));
        assert_eq!(read(&mut copy), Some(Err(Dropped::FellBehind.to_string())));
    }

    #[test]
    fn a_body_that_was_cut_short_never_looks_whole_to_the_mirror() {
        let (real, mut copy) = real_and_copy(5);
        drop(real);
        assert_eq!(read(&mut copy), Some(Err(Dropped::BodyCut.to_string())));
    }
}
