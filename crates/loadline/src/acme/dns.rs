//! Questions to name servers. They go over TCP, so no answer is cut short or easy to forge.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_secs(5);
pub(super) const PORT: u16 = 53;

pub(super) fn name(text: &str) -> Result<Name> {
    Name::from_ascii(format!("{}.", text.trim_end_matches('.'))).with_context(|| format!("{text} is no valid DNS name"))
}

/// Sends one message, and returns the answer's bytes.
pub(super) async fn exchange(server: impl ToSocketAddrs, message: &Message) -> Result<Vec<u8>> {
    let bytes = message.to_vec()?;
    let talk = async {
        let mut stream = TcpStream::connect(server).await?;
        stream.write_all(&[&(bytes.len() as u16).to_be_bytes(), &bytes[..]].concat()).await?;
        let mut answer = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut answer).await.map(|_| answer)
    };
    Ok(timeout(DEADLINE, talk).await.context("it did not answer over TCP in time")??)
}

/// The records of this type in a server's answer. A name that doesn't exist has none.
pub(super) async fn ask(server: impl ToSocketAddrs, text: &str, kind: RecordType) -> Result<Vec<RData>> {
    let mut question = Message::query();
    question.metadata.recursion_desired = true;
    question.add_query(Query::query(name(text)?, kind));
    let answer = Message::from_vec(&exchange(server, &question).await?)?;
    let code = answer.metadata.response_code;
    ensure!([ResponseCode::NoError, ResponseCode::NXDomain].contains(&code), "it answers: {code}");
    Ok(answer.answers.into_iter().map(|record| record.data).filter(|data| data.record_type() == kind).collect())
}

/// The operator's choice of a recursive server, or with `None` the machine's.
pub(super) struct Resolver(pub Option<SocketAddr>);

impl Resolver {
    fn servers(&self) -> Result<Vec<SocketAddr>> {
        if let Some(server) = self.0 {
            return Ok(vec![server]);
        }
        let (config, _) = resolv_conf::Config::parse_with_errors(&std::fs::read("/etc/resolv.conf")?);
        Ok(config.get_nameservers_or_local().into_iter().map(|ip| SocketAddr::new(ip.into(), PORT)).collect())
    }

    async fn look_up(&self, text: &str, kind: RecordType) -> Result<Vec<RData>> {
        let failure = || format!("cannot look up {kind} of {text}; see --acme-resolver");
        ask(&self.servers().with_context(failure)?[..], text, kind).await.with_context(failure)
    }

    /// The names in the CNAME or NS records of `text`, in lower case and with no final dot.
    pub async fn names(&self, text: &str, kind: RecordType) -> Result<Vec<String>> {
        let found = self.look_up(text, kind).await?;
        Ok(found.iter().map(|data| data.to_string().trim_end_matches('.').to_ascii_lowercase()).collect())
    }

    /// The addresses are sorted.
    pub async fn addresses(&self, text: &str) -> Result<Vec<IpAddr>> {
        let found = [self.look_up(text, RecordType::A).await?, self.look_up(text, RecordType::AAAA).await?];
        let mut addresses: Vec<_> = found.iter().flatten().filter_map(RData::ip_addr).collect();
        addresses.sort();
        Ok(addresses)
    }
}
