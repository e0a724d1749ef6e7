//! Adds and removes a challenge's record by DNS UPDATE (RFC 2136), signed with TSIG (RFC 8945).

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hickory_proto::op::{Message, ResponseCode, update_message};
use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::rdata::tsig::{TsigAlgorithm, TsigError};
use hickory_proto::rr::{Name, RData, Record, RecordSet, RecordType, TSigner};
use loadline_model::{DnsUpdates, Password, TxtRecord, challenge_record, is_within};
use loadline_planner::WantedCertificate;
use tokio::time::{Instant, sleep};

use super::dns::{self, Resolver, name};
use crate::run::unix_time;

/// A CA's resolver may keep the record of a failed try for this many seconds.
const TTL: u32 = 1;
/// How many seconds the two clocks may differ. RFC 8945 recommends this value.
const FUDGE: u16 = 300;
const POLL: Duration = Duration::from_secs(1);

pub(super) struct Updater<'a> {
    settings: &'a DnsUpdates,
    key: &'a Password,
}

impl<'a> Updater<'a> {
    pub fn of(wanted: &'a WantedCertificate) -> Option<Self> {
        Some(Self { settings: wanted.policy.as_ref()?.dns_updates.as_ref()?, key: wanted.dns_key.as_ref()? })
    }

    /// Where the record for `domain` goes. A domain outside the zone needs a CNAME that leads into it.
    pub async fn record_name(&self, domain: &str, resolver: &Resolver) -> Result<String> {
        let (source, zone) = (challenge_record(domain), &self.settings.zone);
        if is_within(&source, zone) {
            return Ok(source);
        }
        let target =
            resolver.names(&source, RecordType::CNAME).await?.into_iter().find(|target| is_within(target, zone));
        target
            .with_context(|| format!("{source} is outside the zone {zone}, so it needs a CNAME to a name in that zone"))
    }

    pub async fn add(&self, record: &TxtRecord) -> Result<()> {
        self.send(record, |records, zone| update_message::append(records, zone, false, false)).await
    }

    pub async fn remove(&self, record: &TxtRecord) {
        let removal = self.send(record, |records, zone| update_message::delete_by_rdata(records, zone, false));
        if let Err(error) = removal.await {
            tracing::warn!("the TXT record at {} is left behind: {error:#}", record.name);
        }
    }

    async fn send(&self, record: &TxtRecord, build: fn(RecordSet, Name) -> Message) -> Result<()> {
        let DnsUpdates { server, zone, key_name, .. } = self.settings;
        let failure = || format!("cannot update {} at {server}", record.name);
        if !is_within(&record.name, zone) {
            bail!("{}, since it is outside the zone {zone}", failure());
        }
        let data = RData::TXT(TXT::try_new(std::iter::once(record.text.as_bytes()))?);
        let mut message = build(Record::from_rdata(name(&record.name)?, TTL, data).into(), name(zone)?);
        let verifier = message.finalize(&self.signer()?, unix_time() as u64)?;
        let answer = dns::exchange(server, &message).await.with_context(failure)?;
        let parsed = Message::from_vec(&answer).with_context(failure)?;
        let advice = match parsed.metadata.response_code {
            ResponseCode::NoError => {
                let verified = verifier.context("the update was not signed")?.verify(&answer);
                return verified.map(drop).context("its answer is not signed by the key").with_context(failure);
            }
            ResponseCode::NotAuth => match parsed.signature().and_then(|signature| signature.data.error) {
                Some(TsigError::BadKey) => format!("BADKEY; it has no key {key_name} with that algorithm"),
                Some(TsigError::BadSig) => format!("BADSIG; it has another secret for the key {key_name}"),
                Some(TsigError::BadTime) => "BADTIME; its clock and this machine's differ by over five minutes".into(),
                _ => format!("NOTAUTH; it is not the primary server of a zone {zone}"),
            },
            ResponseCode::Refused => format!("REFUSED; let the key {key_name} update that name's TXT records"),
            code => code.to_string(),
        };
        bail!("{}: it answers {advice}", failure())
    }

    fn signer(&self) -> Result<TSigner> {
        let DnsUpdates { key_name, algorithm, key_secret, .. } = self.settings;
        // The decoder's error would quote a byte of the key.
        let key = STANDARD.decode(self.key.0.trim_ascii());
        let key = key.map_err(|_| {
            anyhow!(
                "the password of the Secret {key_secret} must be the TSIG key in base64; put that text under stringData"
            )
        })?;
        Ok(TSigner::new(key, TsigAlgorithm::from_name(Name::from_ascii(algorithm)?), name(key_name)?, FUDGE)?)
    }

    /// Waits until each server of the zone has the record, since the CA may ask any of them.
    pub async fn await_servers(&self, record: &TxtRecord, resolver: &Resolver, deadline: Instant) -> Result<()> {
        let has_it = |found: &RData| matches!(found, RData::TXT(text) if text.to_string() == record.text);
        for server in resolver.names(&self.settings.zone, RecordType::NS).await? {
            let addresses: Vec<_> =
                resolver.addresses(&server).await?.into_iter().map(|ip| (ip, dns::PORT).into()).collect();
            let unreachable = || format!("cannot ask {server}");
            while !dns::ask(&addresses[..], &record.name, RecordType::TXT)
                .await
                .with_context(unreachable)?
                .iter()
                .any(has_it)
            {
                if Instant::now() >= deadline {
                    bail!("{server} still lacks it");
                }
                sleep(POLL).await;
            }
        }
        Ok(())
    }
}
