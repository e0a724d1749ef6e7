//! Opens a new connection to a member.

use loadline_members::{Flow, Group};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::pool::{PoolKey, Pooled};
use crate::http::refusal::Refusal;
use crate::listener::Config;
use crate::tcp::{connect, into_stream};

/// Connects, sends the PROXY header if there is one, and makes the handshakes.
pub(super) async fn open<C: Pooled>(config: &Config, group: &Group, flow: Flow, key: PoolKey) -> Result<C, Refusal> {
    let header = config.proxy_header(group, flow);
    let opening = async {
        let mut stream = into_stream(connect(key.member, true).await?)?;
        stream.write_all(&header).await?;
        C::begin(group.connector.secure(stream, key.member, key.http2).await?, key).await
    };
    let opened = timeout(group.policy.connect_timeout.into(), opening).await;
    opened.map_err(|_| Refusal::ConnectTimeout)?.map_err(|error| Refusal::of_connect(&error))
}
