//! A copy of a request's head, kept in case it must be sent again. Nearly none ever is, so the copy is one flat
//! buffer: a clone of the header map would cost a twentieth of the whole request.

use hyper::header::{HeaderName, HeaderValue};
use hyper::{Method, Request, Uri};

use super::body::Upload;

pub(super) struct Replay {
    method: Method,
    target: Uri,
    /// Names and values in turn, each before a newline, which neither can hold.
    fields: Vec<u8>,
}

impl Replay {
    pub fn of(request: &Request<Upload>) -> Self {
        let mut fields = Vec::with_capacity(512);
        for (name, value) in request.headers() {
            for text in [name.as_str().as_bytes(), value.as_bytes()] {
                fields.extend_from_slice(text);
                fields.push(b'\n');
            }
        }
        Self { method: request.method().clone(), target: request.uri().clone(), fields }
    }

    pub fn into_request(self) -> Request<Upload> {
        let mut request = Request::new(Upload::empty());
        (*request.method_mut(), *request.uri_mut()) = (self.method, self.target);
        let mut texts = self.fields.split(|byte| *byte == b'\n');
        while let Some((name, value)) = texts.next().zip(texts.next()) {
            if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name), HeaderValue::from_bytes(value)) {
                request.headers_mut().append(name, value);
            }
        }
        request
    }
}
