//! A request's body as it comes from the client, in any version of HTTP.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use h2::RecvStream;
use hyper::HeaderMap;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::CONTENT_LENGTH;

use super::guards::body_limit::LimitedBody;
use super::mirror::{CopiedBody, Tee};

pub(super) type BodyError = Box<dyn std::error::Error + Send + Sync>;

pub(super) enum RequestBody<'a> {
    /// The body has come with the head. It is empty for a request that has none.
    Whole(&'a [u8]),
    Streaming(BodyStream),
}

/// A body that is read frame by frame. A member's response is one too, if hyper or `h2` reads it.
pub(super) enum BodyStream {
    /// A whole body, until it has been read.
    Buffered(Bytes),
    Http1(Incoming),
    /// The number is how many bytes are still to come, if the client stated a length. `h2` enforces that length.
    Http2(RecvStream, Option<u64>),
    /// A body that a mirror gets too.
    Teed(Box<Tee>),
    /// What a mirror gets of a body. Its head states the length, if the client did.
    Copied(CopiedBody),
    /// A body that states no length, on a route that limits it.
    Limited(Box<LimitedBody>),
    /// A body with the number of its bytes that have been read.
    Counted(Box<Self>, Rc<Cell<u64>>),
}

/// How many bytes of a request's body have come.
pub(super) enum BodySize {
    Known(u64),
    Growing(Rc<Cell<u64>>),
}

impl BodySize {
    pub fn get(&self) -> u64 {
        match self {
            Self::Known(size) => *size,
            Self::Growing(size) => size.get(),
        }
    }
}

impl RequestBody<'_> {
    pub fn of_http1(body: Incoming) -> Self {
        if body.is_end_stream() { Self::Whole(&[]) } else { Self::Streaming(BodyStream::Http1(body)) }
    }

    pub fn of_http2(body: RecvStream, headers: &HeaderMap) -> Self {
        if body.is_end_stream() {
            Self::Whole(&[])
        } else {
            Self::Streaming(BodyStream::Http2(body, stated_length(headers)))
        }
    }

    pub fn is_streaming(&self) -> bool {
        matches!(self, Self::Streaming(_))
    }

    /// Starts to count the body. Call this before any of it is read.
    pub fn count(&mut self) -> BodySize {
        if let Self::Whole(bytes) = self {
            return BodySize::Known(bytes.len() as u64);
        }
        let size = Rc::default();
        *self = Self::Streaming(BodyStream::Counted(Box::new(self.take().into_stream()), Rc::clone(&size)));
        BodySize::Growing(size)
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::Whole(&[]))
    }

    pub fn into_stream(self) -> BodyStream {
        match self {
            Self::Whole(bytes) => BodyStream::Buffered(Bytes::copy_from_slice(bytes)),
            Self::Streaming(stream) => stream,
        }
    }
}

impl Body for BodyStream {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let (stream, left) = match self.get_mut() {
            Self::Buffered(bytes) => {
                return Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))));
            }
            Self::Http1(body) => return Pin::new(body).poll_frame(cx).map_err(Into::into),
            Self::Http2(stream, left) => (stream, left),
            Self::Teed(tee) => return tee.poll_frame(cx),
            Self::Copied(copy) => return copy.poll_frame(cx),
            Self::Limited(limited) => return limited.poll_frame(cx),
            Self::Counted(body, size) => {
                let frame = ready!(Pin::new(&mut **body).poll_frame(cx));
                size.update(|size| size + data_length(frame.as_ref()));
                return Poll::Ready(frame);
            }
        };
        let Some(data) = ready!(stream.poll_data(cx)).transpose()? else {
            return Poll::Ready(ready!(stream.poll_trailers(cx))?.map(|trailers| Ok(Frame::trailers(trailers))));
        };
        let _ = stream.flow_control().release_capacity(data.len());
        *left = left.map(|left| left.saturating_sub(data.len() as u64));
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Buffered(bytes) => bytes.is_empty(),
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2(stream, _) => stream.is_end_stream(),
            Self::Teed(tee) => tee.body.is_end_stream(),
            Self::Copied(copy) => copy.is_end_stream(),
            Self::Limited(limited) => limited.is_end_stream(),
            Self::Counted(body, _) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Buffered(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Http1(body) => body.size_hint(),
            Self::Http2(_, left) => left.map_or_else(SizeHint::new, SizeHint::with_exact),
            Self::Teed(tee) => tee.body.size_hint(),
            Self::Counted(body, _) => body.size_hint(),
            Self::Copied(_) | Self::Limited(_) => SizeHint::new(),
        }
    }
}

pub(super) fn data_length<E>(frame: Option<&Result<Frame<Bytes>, E>>) -> u64 {
    frame.and_then(|frame| frame.as_ref().ok()?.data_ref()).map_or(0, |data| data.len() as u64)
}

pub(super) fn stated_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
