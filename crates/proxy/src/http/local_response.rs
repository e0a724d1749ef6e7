//! The pipeline's steps for a request that Loadline answers itself.

use hyper::StatusCode;
use loadline_http::{LocalResponse, RequestHead, ResponseHead, Version};
use loadline_model::{Semantics, Split};

use super::front_end::FrontEnd;
use super::pipeline::{Exchange, Response};
use super::refusal::Refusal;
use super::response_body::ResponseBody;
use crate::session::CloseReason;

impl<F: FrontEnd> Exchange<'_, F> {
    pub(super) fn respond_locally(&self, response: LocalResponse) -> Option<Response<F::Head>> {
        let LocalResponse { status, fields, body, .. } = response;
        let reason = StatusCode::from_u16(status).ok()?.canonical_reason().unwrap_or_default();
        let mut head = ResponseHead::new(status, reason, fields);
        (head.length, head.has_body) = (Some(body.len() as u64), !body.is_empty() && self.head.method != "HEAD");
        let body = ResponseBody::Local(head.has_body.then(|| body.into()));
        Some(Response { head: self.encode(head, None)?, status, body })
    }

    pub(super) fn refuse(&mut self, refusal: Refusal) -> Option<Response<F::Head>> {
        refusal.report(&self.client.session.listener, self.attempt.last_member);
        if refusal.is_by_guard() {
            self.end_filters();
            self.give_up_upload();
        } else if refusal.ends_the_connection() {
            self.client.session.finish(CloseReason::BadRequest);
        }
        let grpc_response = self.answers_in_grpc().then(|| refusal.grpc_response()).flatten();
        let mut response = grpc_response.unwrap_or_else(|| refusal.response());
        for (name, value) in self.guarded.iter().flat_map(|guarded| guarded.refusal_fields.iter()) {
            response.fields.append(name.to_owned(), value.to_owned());
        }
        self.respond_locally(response)
    }

    /// In HTTP/1, no request can follow a body that is left unread. The response then tells the client so.
    fn give_up_upload(&self) {
        let requests = &self.client.requests;
        if requests.may_be_uploading.get() && self.head.version != Version::Http2 && !self.attempt.is_subrequest {
            requests.has_refused_upload.set(true);
            self.client.session.finish(CloseReason::UploadRefused);
        }
    }

    /// Only Gateway API's routes, which are strict, answer in gRPC's terms.
    fn answers_in_grpc(&self) -> bool {
        is_grpc(&self.head)
            && self.attempt.config.router.table().semantics != Semantics::Nginx
            && self.attempt.route().is_none_or(|route| route.split == Split::Strict)
    }
}

fn is_grpc(head: &RequestHead<'_>) -> bool {
    const GRPC: &[u8] = b"application/grpc";
    let start = head.fields.first("content-type").and_then(|value| value.get(..GRPC.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(GRPC))
}
