//! The HTTP client for the CA. It turns a request to wait into an error that says for how long.

use std::pin::Pin;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use hyper::body::Bytes;
use hyper::header::RETRY_AFTER;
use hyper::{Request, StatusCode};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient, Problem};
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::schedule::{HOUR, WEEK};
use crate::run::unix_time;

#[derive(Debug, thiserror::Error)]
#[error("the CA asks for a pause of {seconds} s: {detail}")]
pub(super) struct Throttled {
    seconds: i64,
    detail: String,
}

impl Throttled {
    /// The end of the pause, if `error` is a request to wait.
    pub fn until(error: &anyhow::Error) -> Option<i64> {
        let Error::Other(cause) = error.downcast_ref()? else { return None };
        Some(unix_time() + cause.downcast_ref::<Self>()?.seconds)
    }
}

struct Patient<C>(C);

/// With no `roots`, the system's verify the CA.
pub(super) fn client(roots: Option<&RootCertStore>) -> Result<Box<dyn HttpClient>> {
    let (builder, provider) = (HttpsConnectorBuilder::new(), Arc::new(default_provider()));
    let tls = match roots {
        Some(roots) => {
            let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
            builder.with_tls_config(config.with_root_certificates(roots.clone()).with_no_client_auth())
        }
        None => builder.with_provider_and_platform_verifier(provider)?,
    };
    let connector = tls.https_only().enable_all_versions().build();
    Ok(Box::new(Patient(Client::builder(TokioExecutor::new()).build::<_, BodyWrapper<Bytes>>(connector))))
}

impl<C: HttpClient> HttpClient for Patient<C> {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let response = self.0.request(request);
        Box::pin(async move {
            let mut response = response.await?;
            let (status, field) = (response.parts.status, response.parts.headers.get(RETRY_AFTER));
            let asks_to_wait = [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&status);
            let seconds =
                field.filter(|_| asks_to_wait).and_then(|field| seconds(field.to_str().ok()?, SystemTime::now()));
            let Some(seconds) = seconds else { return Ok(response) };
            let problem = serde_json::from_slice::<Problem>(&response.body.into_bytes().await.map_err(Error::Other)?);
            let detail = problem.ok().and_then(|problem| problem.detail).unwrap_or_else(|| status.to_string());
            Err(Error::Other(Box::new(Throttled { seconds, detail })))
        })
    }
}

/// Reads `Retry-After`, which is a number of seconds or a date. No limit of a public CA lasts over a week.
fn seconds(text: &str, now: SystemTime) -> Option<i64> {
    let until_date = || Some(httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default().as_secs());
    Some(text.parse().ok().or_else(until_date)?.min((WEEK + HOUR) as u64) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Fri, 01 Jan 2027 00:00:00 GMT").unwrap();
        let texts =
            ["120", "Fri, 01 Jan 2027 01:00:00 GMT", "Thu, 31 Dec 2026 00:00:00 GMT", "99999999999", "-1", "soon"];
        assert_eq!(
            texts.map(|text| seconds(text, now)),
            [Some(120), Some(HOUR), Some(0), Some(WEEK + HOUR), None, None]
        );
    }
}
