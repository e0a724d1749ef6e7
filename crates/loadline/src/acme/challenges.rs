//! Proves to the CA that Loadline controls an order's names.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use hickory_proto::rr::RecordType;
use instant_acme::{AuthorizationStatus, ChallengeStatus, ChallengeType, Order};
use loadline_model::{Challenge, ChallengeKind, TxtRecord, challenge_record, hash_bytes};
use loadline_planner::WantedCertificate;
use tokio::time::{Instant, sleep};

use super::batches::Name;
use super::dns::Resolver;
use super::rfc2136::Updater;
use super::vault::{Vault, edit};

/// How long an answer has to reach every machine before the CA is asked to check it.
const PROPAGATION: Duration = Duration::from_secs(1);
/// How long a zone's secondary servers have for the same.
const DNS_PROPAGATION: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_secs(1);

/// The names that can't be proved, each with the reason. The order's other names are not at fault.
#[derive(Debug, Default, thiserror::Error)]
#[error("some names can't be proved")]
pub(super) struct Unproved(pub BTreeMap<String, String>);

#[derive(Clone, Debug, PartialEq)]
enum Way {
    Port(ChallengeKind),
    /// The answer is a TXT record of this name.
    Dns(String),
}

impl Way {
    /// A delegation shows that its owner wants DNS-01, as for a name that the CA can't reach.
    async fn choose(wanted: &WantedCertificate, resolver: &Resolver) -> Result<Self> {
        if let Some(updater) = Updater::of(wanted) {
            return updater.record_name(&wanted.domain, resolver).await.map(Self::Dns);
        }
        match (wanted.port_challenge, wanted.zone_record.clone()) {
            (Some(_), Some(record)) if is_delegated(wanted, &record, resolver).await => Ok(Self::Dns(record)),
            (Some(kind), _) => Ok(Self::Port(kind)),
            (None, record) => record.map(Self::Dns).context("there is no way to prove it"),
        }
    }

    fn challenge_type(&self) -> ChallengeType {
        match self {
            Self::Port(ChallengeKind::Http01) => ChallengeType::Http01,
            Self::Port(ChallengeKind::TlsAlpn01) => ChallengeType::TlsAlpn01,
            Self::Dns(_) => ChallengeType::Dns01,
        }
    }

    /// The CA's words, with what the user can do about them.
    async fn explain(&self, wanted: &WantedCertificate, detail: &str, resolver: &Resolver) -> String {
        let delegation = wanted.delegation().filter(|_| Updater::of(wanted).is_none());
        let advice = match (self, delegation) {
            (Self::Dns(target), Some(record)) => {
                let found = resolver.names(&challenge_record(&wanted.domain), RecordType::CNAME).await;
                match found.unwrap_or_default().first() {
                    Some(found) if found == target => {
                        "its CNAME is right, so check that the CA can reach Loadline's zone.".into()
                    }
                    Some(found) => format!("its CNAME leads to {found}, but must be {record}"),
                    None => format!("it needs the DNS record {record}"),
                }
            }
            (Self::Dns(_), None) => return detail.into(),
            (Self::Port(_), Some(record)) => {
                format!("the name must lead to the balancer, or have the DNS record {record}")
            }
            (Self::Port(_), None) => "the name must lead to the balancer.".into(),
        };
        format!("{advice} The CA says: {detail}")
    }
}

async fn is_delegated(wanted: &WantedCertificate, record: &String, resolver: &Resolver) -> bool {
    let source = challenge_record(&wanted.domain);
    source == *record
        || resolver.names(&source, RecordType::CNAME).await.map(|targets| targets.contains(record)).unwrap_or_else(
            |error| {
                tracing::warn!(domain = wanted.domain, "the name is proved at a port, and not by DNS-01: {error:#}");
                false
            },
        )
}

/// A hash of what a failed order may have depended on: the name's DNS records, and the way to prove it.
pub(super) async fn setup(wanted: &WantedCertificate, resolver: &Resolver) -> u64 {
    let delegation = resolver.names(&challenge_record(&wanted.domain), RecordType::CNAME).await.ok();
    let addresses = match wanted.port_challenge {
        Some(_) => resolver.addresses(&wanted.domain).await.ok(),
        None => None,
    };
    let updates = wanted.policy.as_ref().and_then(|policy| policy.dns_updates.as_ref());
    let all = (delegation, addresses, wanted.port_challenge, &wanted.zone_record, updates, &wanted.dns_key);
    hash_bytes(&serde_json::to_vec(&all).unwrap_or_default())
}

/// The challenges of one order.
pub(super) struct Proofs<'a> {
    names: &'a [Name],
    /// The way of each name that the CA has to check.
    ways: BTreeMap<String, Way>,
    /// The records that other name servers may have been given.
    records: Vec<(Updater<'a>, TxtRecord)>,
}

impl<'a> Proofs<'a> {
    pub fn new(names: &'a [Name]) -> Self {
        Self { names, ways: BTreeMap::new(), records: Vec::new() }
    }

    /// Returns once the CA has accepted every name. The error may be [`Unproved`].
    pub async fn prove(&mut self, order: &mut Order, vault: &impl Vault, resolver: &Resolver) -> Result<()> {
        self.publish(order, vault, resolver).await?;
        if self.ways.is_empty() {
            return Ok(());
        }
        sleep(PROPAGATION).await;
        let deadline = Instant::now() + DNS_PROPAGATION;
        for (updater, record) in &self.records {
            if let Err(error) = updater.await_servers(record, resolver, deadline).await {
                tracing::warn!("the CA is asked although a name server may lack the record {}: {error:#}", record.name);
            }
        }
        let (mut authorizations, mut refusals) = (order.authorizations(), BTreeMap::new());
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            let domain = authorization.identifier().to_string();
            let Some(way) = self.ways.get(&domain) else { continue };
            // A CA may hand out an earlier order again, whose check has begun.
            let offered = authorization.challenge(way.challenge_type());
            if let Some(mut challenge) = offered.filter(|challenge| challenge.status == ChallengeStatus::Pending) {
                match challenge.set_ready().await {
                    // This may be the verdict already, from a CA that checks at once.
                    Err(error @ instant_acme::Error::Api(_)) => _ = refusals.insert(domain, error),
                    result => result?,
                }
            }
        }
        self.await_verdicts(order, refusals, resolver).await
    }

    fn name(&self, domain: &str) -> Result<&'a Name> {
        let found = self.names.iter().find(|name| name.wanted.domain == domain);
        found.with_context(|| format!("the CA asks for proof of {domain}, which was not ordered"))
    }

    async fn publish(&mut self, order: &mut Order, vault: &impl Vault, resolver: &Resolver) -> Result<()> {
        let (mut authorizations, mut unproved) = (order.authorizations(), Unproved::default());
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status != AuthorizationStatus::Pending {
                continue;
            }
            let name = self.name(&authorization.identifier().to_string())?;
            let published = async {
                let way = Way::choose(&name.wanted, resolver).await?;
                let kind = way.challenge_type();
                let offered = authorization
                    .challenge(kind.clone())
                    .with_context(|| format!("the CA offers no {kind:?} challenge"))?;
                let (token, proof) = (offered.token.clone(), offered.key_authorization());
                let (mut challenge, mut record) = (None, None);
                match &way {
                    &Way::Port(kind) => {
                        let (domain, key_authorization) = (name.wanted.domain.clone(), proof.as_str().into());
                        challenge = Some(Challenge { kind, domain, token, key_authorization });
                    }
                    Way::Dns(at) => record = Some(TxtRecord::new(at.clone(), proof.dns_value())),
                }
                self.store(name, challenge, record, vault).await.map(|()| way)
            };
            match published.await {
                Ok(way) => _ = self.ways.insert(name.wanted.domain.clone(), way),
                Err(error) => _ = unproved.0.insert(name.wanted.domain.clone(), format!("{error:#}")),
            }
        }
        if unproved.0.is_empty() { Ok(()) } else { Err(unproved.into()) }
    }

    /// A record is stored before it is sent, so that the next leader can remove it.
    async fn store(
        &mut self,
        name: &'a Name,
        challenge: Option<Challenge>,
        record: Option<TxtRecord>,
        vault: &impl Vault,
    ) -> Result<()> {
        let updater = Updater::of(&name.wanted);
        if let Some((updater, left)) = updater.as_ref().zip(name.state.details.txt.as_ref()) {
            updater.remove(left).await;
        }
        edit(vault, &name.wanted.entry, |state| {
            (state.order.challenge, state.details.txt) = (challenge.clone(), record.clone())
        })
        .await;
        if let Some((updater, record)) = updater.zip(record) {
            updater.add(&record).await?;
            self.records.push((updater, record));
        }
        Ok(())
    }

    /// Waits for every name's verdict, so that one failure doesn't hide another.
    async fn await_verdicts(
        &self,
        order: &mut Order,
        mut refusals: BTreeMap<String, instant_acme::Error>,
        resolver: &Resolver,
    ) -> Result<()> {
        let (mut authorizations, mut unproved) = (order.authorizations(), Unproved::default());
        sleep(POLL).await;
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            let domain = authorization.identifier().to_string();
            let Some(way) = self.ways.get(&domain) else { continue };
            while authorization.refresh().await?.status == AuthorizationStatus::Pending {
                refusals.remove(&domain).map_or(Ok(()), Err)?;
                sleep(POLL).await;
            }
            if authorization.status != AuthorizationStatus::Valid {
                let detail =
                    authorization.challenges.iter().find_map(|challenge| challenge.error.as_ref()?.detail.as_deref());
                let why =
                    way.explain(&self.name(&domain)?.wanted, detail.unwrap_or("the challenge failed"), resolver).await;
                unproved.0.insert(domain, why);
            }
        }
        if unproved.0.is_empty() { Ok(()) } else { Err(unproved.into()) }
    }

    pub async fn withdraw(self) {
        for (updater, record) in self.records {
            updater.remove(&record).await;
        }
    }
}
