//! The admin port. It only reads, and gets all that it shows by asking the control loop.

pub mod control_socket;
pub mod dashboard;
mod gateway_words;
mod metrics;
pub mod token;
pub mod view;
mod words;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use loadline_model::ObjectRef;
use percent_encoding::percent_decode_str;
use token::Token;
use tokio::sync::{mpsc, oneshot};
use view::StatusView;

use crate::cli::RunArgs;
use crate::run::handover::InheritedSockets;
use crate::trace::view::TraceView;
use crate::trace::{Query, TracedRequest};

pub const STATUS_PATH: &str = "/api/v1/status";
pub const TRACE_PATH: &str = "/api/v1/trace";
const MAX_QUESTIONS: usize = 64;
/// The limit on the body of a trace's query, in bytes.
const MAX_QUERY: usize = 64 * 1024;
const JSON: &str = "application/json";
const PLAIN: &str = "text/plain; charset=utf-8";
const HTML: &str = "text/html; charset=utf-8";
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; frame-ancestors 'none'";

pub enum Question {
    Status(Subject, oneshot::Sender<StatusView>),
    Trace(Box<TracedRequest>, oneshot::Sender<TraceView>),
}

pub enum Subject {
    Machine,
    Everything,
    One(ObjectRef),
}

/// The control loop's side of the admin port.
pub struct Admin {
    pub questions: mpsc::Receiver<Question>,
    /// Distinguishes this process's pod from another on the same node.
    pub instance: Option<String>,
    pub region: Option<String>,
}

impl Admin {
    pub fn start(args: &RunArgs, sockets: &mut InheritedSockets) -> Result<Self> {
        let questions = serve(&args.admin, Token::read(&args.token)?, sockets)?;
        Ok(Self { questions, instance: args.instance.clone(), region: args.reading.region.clone() })
    }
}

fn serve(address: &str, token: Option<Token>, sockets: &mut InheritedSockets) -> Result<mpsc::Receiver<Question>> {
    let (questions, inbox) = mpsc::channel(MAX_QUESTIONS);
    let serve = move |stream, client: SocketAddr| {
        let (questions, token) = (questions.clone(), token.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            let has_token = token.as_ref().is_some_and(|token| token.is_shown_by(request.headers()));
            respond(request, has_token || client.ip().to_canonical().is_loopback(), questions.clone())
        });
        hyper::server::conn::http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service)
    };
    let bound = control_socket::open("admin", address, sockets, serve.clone())
        .with_context(|| format!("cannot serve the admin port on {address}; choose another with --admin"))?;
    tracing::info!("the admin port is http://{}/", bound.map_or(address.into(), |bound| bound.to_string()));
    // Listen on loopback too: a forwarded port arrives there, and needs no token.
    let beyond_loopback = |bound: &SocketAddr| !bound.ip().is_loopback() && !bound.ip().is_unspecified();
    if let Some(bound) = bound.or_else(|| address.parse().ok()).filter(beyond_loopback) {
        let local = SocketAddr::from((Ipv4Addr::LOCALHOST, bound.port())).to_string();
        if let Err(error) = control_socket::open("admin", &local, sockets, serve) {
            tracing::warn!("cannot serve the admin port on {local} too: {error}");
        }
    }
    Ok(inbox)
}

async fn respond(
    request: Request<Incoming>,
    is_trusted: bool,
    questions: mpsc::Sender<Question>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let answer = match request.uri().path() {
        TRACE_PATH => trace(request, is_trusted, &questions).await,
        _ => content(&request, is_trusted, &questions).await.map(|(kind, body)| (StatusCode::OK, kind, body)),
    };
    let (status, content_type, body) = match answer {
        Ok(answer) => answer,
        Err(status @ StatusCode::UNAUTHORIZED) => {
            (status, PLAIN, format!("{status}: beyond loopback this needs the token of --admin-token-file\n"))
        }
        Err(status) => (status, PLAIN, format!("{status}\n")),
    };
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

async fn content(
    request: &Request<Incoming>,
    is_trusted: bool,
    questions: &mpsc::Sender<Question>,
) -> Result<(&'static str, String), StatusCode> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return Err(StatusCode::METHOD_NOT_ALLOWED);
    }
    let broken = StatusCode::INTERNAL_SERVER_ERROR;
    let page = |page: askama::Result<String>| Ok((HTML, page.map_err(|_| broken)?));
    let json = |status: StatusView| Ok((JSON, serde_json::to_string(&status).map_err(|_| broken)?));
    let one = |namespace: &str, name: &str| {
        let [namespace, name] = [namespace, name].map(|part| percent_decode_str(part).decode_utf8_lossy());
        ask(questions, Subject::One(ObjectRef::new(namespace, name)))
    };
    match request.uri().path().split('/').filter(|segment| !segment.is_empty()).collect::<Vec<_>>()[..] {
        ["metrics"] => Ok((metrics::CONTENT_TYPE, metrics::encode(&ask(questions, Subject::Everything).await?))),
        // The process is alive if the control loop answers.
        ["healthz"] => ask(questions, Subject::Machine).await.map(|_| (PLAIN, "ok\n".into())),
        ["healthz", id] if ask(questions, Subject::Machine).await?.instance.as_deref() == Some(id) => {
            Ok((PLAIN, "ok\n".into()))
        }
        ["healthz", _] => Err(StatusCode::CONFLICT),
        ["readyz"] if ask(questions, Subject::Machine).await?.ready => Ok((PLAIN, "ok\n".into())),
        ["readyz"] => Err(StatusCode::SERVICE_UNAVAILABLE),
        _ if !is_trusted => Err(StatusCode::UNAUTHORIZED),
        [] => page(dashboard::list(&ask(questions, Subject::Everything).await?, request.uri().query().unwrap_or(""))),
        ["balancers", namespace, name] => page(dashboard::balancer(&one(namespace, name).await?)),
        ["dashboard.css"] => Ok(("text/css; charset=utf-8", include_str!("../../assets/dashboard.css").into())),
        ["dashboard.js"] => Ok(("text/javascript; charset=utf-8", include_str!("../../assets/dashboard.js").into())),
        ["api", "v1", "status"] => json(ask(questions, Subject::Everything).await?),
        ["api", "v1", "status", namespace, name] => json(one(namespace, name).await?),
        _ => Err(StatusCode::NOT_FOUND),
    }
}

/// A trace changes nothing. It is a POST so that the traced headers, which may be secrets, are in no URL.
async fn trace(
    request: Request<Incoming>,
    is_trusted: bool,
    questions: &mpsc::Sender<Question>,
) -> Result<(StatusCode, &'static str, String), StatusCode> {
    if !is_trusted {
        return Err(StatusCode::UNAUTHORIZED);
    }
    if request.method() != Method::POST {
        return Err(StatusCode::METHOD_NOT_ALLOWED);
    }
    let body = Limited::new(request.into_body(), MAX_QUERY).collect().await;
    let body = body.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?.to_bytes();
    let traced = match Query::from_json(&body).and_then(|query| query.read()) {
        Ok(traced) => traced,
        Err(fault) => return Ok((StatusCode::BAD_REQUEST, PLAIN, format!("{fault}\n"))),
    };
    let (answer, answered) = oneshot::channel();
    let _ = questions.send(Question::Trace(Box::new(traced), answer)).await;
    let view = answered.await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok((StatusCode::OK, JSON, serde_json::to_string(&view).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?))
}

async fn ask(questions: &mpsc::Sender<Question>, about: Subject) -> Result<StatusView, StatusCode> {
    let needs_one = matches!(about, Subject::One(_));
    let (answer, answered) = oneshot::channel();
    let _ = questions.send(Question::Status(about, answer)).await;
    let status: StatusView = answered.await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    if needs_one && status.balancers.is_empty() { Err(StatusCode::NOT_FOUND) } else { Ok(status) }
}
