//! Reaching the API server, and what can go wrong.

use std::error::Error;
use std::time::Duration;

use kube::config::KubeConfigOptions;
use kube::{Client, Config};

const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{}", describe(.0))]
    Kube(Box<kube::Error>),
    #[error("the API server did not answer in time")]
    Timeout,
    #[error("{0}")]
    Refused(String),
}

impl From<kube::Error> for RequestError {
    fn from(error: kube::Error) -> Self {
        Self::Kube(Box::new(error))
    }
}

impl RequestError {
    /// Whether the account lacks the permission.
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// The HTTP status, if the server answered.
    pub(super) fn code(&self) -> Option<u16> {
        let Self::Kube(error) = self else { return None };
        if let kube::Error::Api(status) = &**error { Some(status.code) } else { None }
    }

    /// Whether the same request may yet succeed: the fault was the network's, or the server was busy.
    pub(super) fn is_temporary(&self) -> bool {
        !matches!(self, Self::Refused(_)) && self.code().is_none_or(|code| matches!(code, 409 | 429 | 500..))
    }

    /// Whether a watch that ended with this error can resume from its version: the fault was the network's, or is
    /// temporary.
    pub(super) fn is_resumable(&self) -> bool {
        let Self::Kube(error) = self else { return true };
        match &**error {
            kube::Error::Api(status) => {
                !matches!(status.code, 400 | 404 | 410) && !status.message.contains("Too large resource version")
            }
            // A resumed watch would deliver the same unreadable event again.
            kube::Error::SerdeError(_) => false,
            _ => true,
        }
    }
}

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.trim().into(),
        _ => std::iter::successors(Some(error as &dyn Error), |error| (*error).source())
            .last()
            .map(ToString::to_string)
            .unwrap_or_default(),
    }
}

pub(super) async fn request<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, RequestError> {
    Ok(tokio::time::timeout(DEADLINE, call).await.map_err(|_| RequestError::Timeout)??)
}

/// A client for the cluster that `KUBECONFIG` or the pod's service account names. Creating one sends no request.
pub struct Connection {
    pub(super) client: Client,
    /// The client for a process that watches. It can't upgrade a request, which port forwarding needs.
    pub(super) multiplexed: Client,
    /// The API server's host and port.
    pub server: (String, u16),
}

impl Connection {
    pub async fn infer() -> Result<Self, RequestError> {
        let advice = |error| {
            RequestError::Refused(format!("there is no cluster to use; set KUBECONFIG, or run in a pod: {error}"))
        };
        Self::by(Config::infer().await.map_err(advice)?)
    }

    /// Like [`infer`](Self::infer), but uses this context of the kubeconfig if one is given.
    pub async fn by_context(context: Option<&str>) -> Result<Self, RequestError> {
        let Some(context) = context else { return Self::infer().await };
        let options = KubeConfigOptions { context: Some(context.into()), ..KubeConfigOptions::default() };
        Self::by(Config::from_kubeconfig(&options).await.map_err(|error| RequestError::Refused(error.to_string()))?)
    }

    pub(super) fn by(mut config: Config) -> Result<Self, RequestError> {
        config.connect_timeout = Some(Duration::from_secs(5));
        let url = &config.cluster_url;
        let server = (url.host().unwrap_or_default().trim_matches(['[', ']']).into(), url.port_u16().unwrap_or(443));
        let client = Client::try_from(config.clone())?;
        Ok(Self { client, multiplexed: super::multiplexed::client(&config)?, server })
    }
}
