//! What the admin port answers at each path.

use std::convert::Infallible;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use hyper::{Method, Request, Response, StatusCode};
use loadline_model::ObjectRef;
use percent_encoding::percent_decode_str;
use serde::Serialize;

use super::asker::{Detail, Gone, Subject};
use super::dashboard::{self, Search, TraceForm};
use super::fleet::{Answers, Fleet};
use super::metrics;
use super::view::StatusView;
use crate::trace::view::TraceView;
use crate::trace::{Query, TracedRequest};

pub const STATUS_PATH: &str = "/api/v1/status";
pub const TRACE_PATH: &str = "/api/v1/trace";
/// The limit on the body of a trace's query, in bytes.
const MAX_QUERY: usize = 64 * 1024;
const PLAIN: &str = "text/plain; charset=utf-8";
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; frame-ancestors 'none'";

/// A status, a content type and a body.
struct Answer(StatusCode, &'static str, String);

#[derive(Clone)]
pub struct Site {
    pub fleet: Fleet,
    pub max_route_series: usize,
}

impl From<StatusCode> for Answer {
    fn from(status: StatusCode) -> Self {
        let why = match status {
            StatusCode::UNAUTHORIZED => ": beyond loopback this needs the token of --admin-token-file",
            _ => "",
        };
        Self(status, PLAIN, format!("{status}{why}\n"))
    }
}

impl From<Gone> for Answer {
    fn from(_: Gone) -> Self {
        StatusCode::SERVICE_UNAVAILABLE.into()
    }
}

fn ok(content_type: &'static str, body: impl Into<String>) -> Result<Answer, Answer> {
    Ok(Answer(StatusCode::OK, content_type, body.into()))
}

fn page(page: askama::Result<String>) -> Result<Answer, Answer> {
    ok("text/html; charset=utf-8", page.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?)
}

fn json(value: &impl Serialize) -> Result<Answer, Answer> {
    ok("application/json", serde_json::to_string(value).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?)
}

fn named(namespace: &str, name: &str) -> ObjectRef {
    let [namespace, name] = [namespace, name].map(|part| percent_decode_str(part).decode_utf8_lossy());
    ObjectRef::new(namespace, name)
}

impl Site {
    pub async fn respond(
        self,
        request: Request<Incoming>,
        is_trusted: bool,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let answer = match (request.method(), request.uri().path()) {
            (_, TRACE_PATH) | (&Method::POST, "/trace") if !is_trusted => Err(StatusCode::UNAUTHORIZED.into()),
            (&Method::POST, TRACE_PATH) => self.trace_json(request).await,
            (&Method::POST, "/trace") => self.trace_form(request).await,
            (&Method::GET | &Method::HEAD, path) if path != TRACE_PATH => {
                self.get(path, request.uri().query().unwrap_or(""), is_trusted).await
            }
            _ => Err(StatusCode::METHOD_NOT_ALLOWED.into()),
        };
        let (Ok(Answer(status, content_type, body)) | Err(Answer(status, content_type, body))) = answer;
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        let headers = [
            (CONTENT_TYPE, content_type),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CONTENT_SECURITY_POLICY, POLICY),
            (CACHE_CONTROL, "no-store"),
        ];
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Basic realm=\"Loadline\""));
        let headers = headers.into_iter().chain(challenge);
        response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        Ok(response)
    }

    async fn get(&self, path: &str, query: &str, is_trusted: bool) -> Result<Answer, Answer> {
        let (fleet, asker) = (&self.fleet, &self.fleet.asker);
        match path.split('/').filter(|segment| !segment.is_empty()).collect::<Vec<_>>()[..] {
            ["metrics"] => {
                let local = asker.local(Subject::Everything, Detail::Series).await?;
                ok(metrics::CONTENT_TYPE, metrics::encode(local, self.max_route_series))
            }
            // The process is alive if the node loop answers.
            ["healthz"] => asker.machine().await.map_err(Answer::from).and(ok(PLAIN, "ok\n")),
            ["healthz", id] if asker.machine().await?.instance.as_deref() == Some(id) => ok(PLAIN, "ok\n"),
            ["healthz", _] => Err(StatusCode::CONFLICT.into()),
            ["readyz"] if asker.machine().await?.ready => ok(PLAIN, "ok\n"),
            ["readyz"] => Err(StatusCode::SERVICE_UNAVAILABLE.into()),
            _ if !is_trusted => Err(StatusCode::UNAUTHORIZED.into()),
            [] => {
                let search = Search::of(query);
                let detail = if search.has_words() { Detail::Keywords } else { Detail::Nothing };
                page(dashboard::list(&fleet.status(Subject::Everything, detail).await?, &search))
            }
            ["balancers", namespace, name] => self.balancer_page(named(namespace, name), query).await,
            ["certificates"] => page(dashboard::certificates(&self.own_status().await?)),
            ["pools"] => page(dashboard::pools(&self.own_status().await?)),
            ["machines"] => page(dashboard::machines(&fleet.status(Subject::Everything, Detail::Nothing).await?)),
            ["trace"] => page(dashboard::trace(&asker.machine().await?, &TraceForm::of(query.as_bytes()), None)),
            ["dashboard.css"] => ok("text/css; charset=utf-8", include_str!("../../assets/dashboard.css")),
            ["dashboard.js"] => ok("text/javascript; charset=utf-8", include_str!("../../assets/dashboard.js")),
            ["api", "v1", "status"] => json(&fleet.status(Subject::Everything, Detail::Nothing).await?),
            ["api", "v1", "status", namespace, name] => {
                let status = fleet.status(Subject::One(named(namespace, name)), Detail::Everything).await?;
                if status.balancers.is_empty() { Err(StatusCode::NOT_FOUND.into()) } else { json(&status) }
            }
            _ => Err(StatusCode::NOT_FOUND.into()),
        }
    }

    /// A status for a page that shows only what every machine knows alike.
    async fn own_status(&self) -> Result<StatusView, Gone> {
        Ok(Answers::default().merge(self.fleet.asker.local(Subject::Everything, Detail::Nothing).await?))
    }

    async fn balancer_page(&self, name: ObjectRef, query: &str) -> Result<Answer, Answer> {
        let status = self.fleet.status(Subject::One(name.clone()), Detail::Everything).await?;
        // A Gateway that has another balancer's name has its page under its alias.
        match status.balancers.first() {
            Some(balancer) => page(dashboard::balancer(&status, balancer, query)),
            None => page(dashboard::missing(&status, &name))
                .map(|Answer(_, content_type, body)| Answer(StatusCode::NOT_FOUND, content_type, body)),
        }
    }

    /// A trace changes nothing. It is a POST so that the traced headers, which may be secrets, are in no URL.
    async fn trace_json(&self, request: Request<Incoming>) -> Result<Answer, Answer> {
        match Query::from_json(&body_of(request).await?).and_then(|query| query.read()) {
            Ok(traced) => json(&self.trace(traced).await?),
            Err(fault) => Err(Answer(StatusCode::BAD_REQUEST, PLAIN, format!("{fault}\n"))),
        }
    }

    async fn trace_form(&self, request: Request<Incoming>) -> Result<Answer, Answer> {
        let form = TraceForm::of(&body_of(request).await?);
        let outcome = match form.query().read() {
            Ok(traced) => Ok(crate::commands::trace::describe(&self.trace(traced).await?)),
            Err(fault) => Err(fault.to_string()),
        };
        page(dashboard::trace(&self.fleet.asker.machine().await?, &form, Some(outcome)))
    }

    async fn trace(&self, request: TracedRequest) -> Result<TraceView, Gone> {
        self.fleet.asker.ask(move |node, source| node.trace(&request, source)).await
    }
}

async fn body_of(request: Request<Incoming>) -> Result<Bytes, StatusCode> {
    let body = Limited::new(request.into_body(), MAX_QUERY).collect().await;
    Ok(body.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?.to_bytes())
}
