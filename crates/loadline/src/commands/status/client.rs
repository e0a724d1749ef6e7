//! A client of the admin port.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::request::Builder;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use loadline_cluster::pods::AdminPod;
use loadline_model::quoted;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::admin::token::Token;
use crate::admin::view::StatusView;
use crate::admin::{STATUS_PATH, TRACE_PATH};
use crate::trace::Query;
use crate::trace::view::TraceView;

const DEADLINE: Duration = Duration::from_secs(10);

pub enum Admin<'a> {
    Direct(&'a str, Option<Token>),
    Pod(&'a AdminPod),
}

impl<'a> Admin<'a> {
    pub fn at(address: &'a str, token: Option<Token>) -> Self {
        Self::Direct(address, token)
    }

    pub async fn status(&self, service: Option<&str>) -> Result<StatusView> {
        let name = service.unwrap_or_default();
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-/_.".contains(&byte));
        ensure!(is_plain, "{} is not NAMESPACE/NAME", quoted(name));
        match self.get(&format!("{STATUS_PATH}/{name}")).await? {
            (StatusCode::OK, body) => serde_json::from_slice(&body).with_context(|| self.unreachable()),
            (StatusCode::NOT_FOUND, _) if service.is_some() => {
                bail!("{name} has no balancer; `loadline status` lists those there are")
            }
            (status, _) => Err(self.refusal(status)),
        }
    }

    pub async fn trace(&self, query: &Query) -> Result<TraceView> {
        match self.send(Request::post(TRACE_PATH), serde_json::to_vec(query)?.into()).await? {
            (StatusCode::OK, body) => serde_json::from_slice(&body).with_context(|| self.unreachable()),
            (StatusCode::METHOD_NOT_ALLOWED, _) => {
                bail!("that instance is too old to trace; upgrade it, or trace its manifests with --file")
            }
            (StatusCode::PAYLOAD_TOO_LARGE, _) => bail!("the URL and the headers are too large; shorten them"),
            (status, _) => Err(self.refusal(status)),
        }
    }

    fn refusal(&self, status: StatusCode) -> anyhow::Error {
        match status {
            StatusCode::UNAUTHORIZED => anyhow!(
                "beyond loopback the admin port needs its token; give it with --admin-token-file, or use --kube"
            ),
            _ => anyhow!("{}: it says {status}", self.unreachable()),
        }
    }

    pub async fn get(&self, path: &str) -> Result<(StatusCode, Bytes)> {
        self.send(Request::get(path), Bytes::new()).await
    }

    async fn send(&self, request: Builder, body: Bytes) -> Result<(StatusCode, Bytes)> {
        let answer = async {
            match self {
                Self::Direct(address, token) => {
                    let request = token.iter().fold(request.header(HOST, *address), |request, token| {
                        request.header(AUTHORIZATION, token.header())
                    });
                    exchange(TcpStream::connect(address).await?, request, body).await
                }
                Self::Pod(pod) => exchange(pod.connect().await?, request.header(HOST, "localhost"), body).await,
            }
        };
        tokio::time::timeout(DEADLINE, answer)
            .await
            .with_context(|| self.unreachable())?
            .with_context(|| self.unreachable())
    }

    fn unreachable(&self) -> String {
        match self {
            Self::Direct(address, _) => {
                format!("no Loadline answers at {address}; name a running one's admin port with --admin, or use --kube")
            }
            Self::Pod(pod) => {
                format!("the pod on {} doesn't answer a forwarded port; try another with --node", pod.node)
            }
        }
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Builder,
    body: Bytes,
) -> Result<(StatusCode, Bytes)> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let response = sender.send_request(request.body(Full::new(body))?).await?;
    Ok((response.status(), response.into_body().collect().await?.to_bytes()))
}
