//! Refuses a request whose body is too large.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame};

use crate::http::refusal::Refusal;
use crate::http::request_body::{BodyError, BodyStream, RequestBody};

/// A body of unknown length that fails in place of the frame that passes its limit. So it never ends for the member.
pub(in crate::http) struct LimitedBody {
    body: BodyStream,
    /// How many more bytes may come. `None` once there were too many.
    left: Option<u64>,
}

#[derive(Debug)]
pub(in crate::http) struct TooLarge;

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the request's body is over its route's limit")
    }
}

impl std::error::Error for TooLarge {}

/// Each front end holds a client to the length that it has stated, so only other bodies are counted.
pub(in crate::http) fn apply(limit: u64, body: &mut RequestBody<'_>) -> Result<(), Refusal> {
    let check = |length: u64| if length > limit { Err(Refusal::BodyTooLarge) } else { Ok(()) };
    let stream = match body {
        RequestBody::Whole(bytes) => return check(bytes.len() as u64),
        RequestBody::Streaming(stream) => stream,
    };
    if let Some(length) = stream.size_hint().exact() {
        return check(length);
    }
    let body = std::mem::replace(stream, BodyStream::Buffered(Bytes::new()));
    *stream = BodyStream::Limited(Box::new(LimitedBody { body, left: Some(limit) }));
    Ok(())
}

impl LimitedBody {
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if let Some(left) = self.left {
            let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()? else {
                return Poll::Ready(None);
            };
            self.left = left.checked_sub(frame.data_ref().map_or(0, |data| data.len() as u64));
            if self.left.is_some() {
                return Poll::Ready(Some(Ok(frame)));
            }
        }
        Poll::Ready(Some(Err(TooLarge.into())))
    }

    pub fn is_end_stream(&self) -> bool {
        self.left.is_some() && self.body.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn a_body_over_its_limit_never_ends() {
        for (limit, expected) in [(5, [Some(true), None]), (4, [Some(false); 2])] {
            let mut body = LimitedBody { body: BodyStream::Buffered("hello".into()), left: Some(limit) };
            let mut next = |()| {
                body.poll_frame(&mut Context::from_waker(Waker::noop())).map(|frame| frame.map(|frame| frame.is_ok()))
            };
            assert_eq!([(); 2].map(&mut next), expected.map(Poll::Ready));
            assert_eq!(body.is_end_stream(), limit == 5);
        }
    }
}
