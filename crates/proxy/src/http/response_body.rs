//! A response's body. Each part is read from the member only when the client can take it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::body::{Body, Bytes, Frame, SizeHint};

use super::guards::Places;
use super::member::direct::MemberResponse;
use super::member::sender::Download;

#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one, and a box would cost an allocation")]
pub(super) enum ResponseBody {
    /// The body of one of Loadline's own responses, until it has been taken.
    Local(Option<Bytes>),
    Direct(MemberResponse),
    Streamed(Box<Download>),
    /// The body of a request that counts towards its client's limit until it has ended.
    Counted(Box<(Self, Places)>),
}

impl ResponseBody {
    pub fn as_direct(&mut self) -> Option<&mut MemberResponse> {
        match self {
            Self::Direct(response) => Some(response),
            Self::Counted(counted) => counted.0.as_direct(),
            Self::Local(_) | Self::Streamed(_) => None,
        }
    }

    /// Takes the part of the body that is there without a wait.
    pub fn take_buffered(&mut self) -> Vec<u8> {
        match self {
            Self::Local(text) => text.take().map(Vec::from).unwrap_or_default(),
            Self::Direct(response) => std::mem::take(&mut response.data),
            Self::Streamed(_) => Vec::new(),
            Self::Counted(counted) => counted.0.take_buffered(),
        }
    }

    /// Whether all data has been taken. Trailers may still follow.
    pub fn has_ended(&self) -> bool {
        match self {
            Self::Local(text) => text.is_none(),
            Self::Direct(response) => response.data.is_empty() && response.body.has_ended(),
            Self::Streamed(download) => download.has_ended(),
            Self::Counted(counted) => counted.0.has_ended(),
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match &mut *self {
            Self::Local(text) => Poll::Ready(text.take().map(|text| Ok(Frame::data(text)))),
            Self::Direct(response) => response.poll_frame(cx),
            Self::Streamed(download) => download.poll_frame(cx),
            Self::Counted(counted) => Pin::new(&mut counted.0).poll_frame(cx),
        }
    }

    /// This is true from the start for a response that is only headers, which gRPC needs to stay so.
    fn is_end_stream(&self) -> bool {
        match self {
            Self::Local(_) => self.has_ended(),
            Self::Direct(response) => self.has_ended() && !response.body.has_trailers(),
            Self::Streamed(download) => download.body.is_end_stream(),
            Self::Counted(counted) => counted.0.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Local(text) => SizeHint::with_exact(text.as_ref().map_or(0, |text| text.len() as u64)),
            // The head states the length, if the member did. A chunked body stays so, as it does on the fast path.
            Self::Direct(_) => SizeHint::new(),
            Self::Streamed(download) => download.body.size_hint(),
            Self::Counted(counted) => counted.0.size_hint(),
        }
    }
}
