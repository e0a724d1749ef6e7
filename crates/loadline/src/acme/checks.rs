//! What may bring an order forward: the CA's renewal information (RFC 9773), and a change in a failed name's DNS.

use std::time::Duration;

use anyhow::{Context, Result};
use instant_acme::CertificateIdentifier;
use loadline_model::Certificate;
use tokio::time::timeout;

use super::authority::Authority;
use super::batches::Name;
use super::challenges::setup;
use super::http::Throttled;
use super::schedule::{HOUR, time_in};
use super::vault::{State, Vault, edit};
use crate::run::unix_time;

const DEADLINE: Duration = Duration::from_secs(60);
/// RFC 9773 suggests these bounds on the time between two questions, and this time after an error.
const MIN_INTERVAL: i64 = 60;
const MAX_INTERVAL: i64 = 24 * HOUR;
const USUAL_INTERVAL: i64 = 6 * HOUR;
/// After an error that may pass, a revocation should not wait for the usual interval.
const INTERVAL_AFTER_ERROR: i64 = HOUR / 4;
const DNS_INTERVAL: i64 = 10;
/// Let's Encrypt allows a name five failures an hour, and some DNS answers change all the time.
const INTERVAL_AFTER_CHANGE: i64 = HOUR / 4;

pub(super) fn certificate_id(certificate: &Certificate) -> Option<CertificateIdentifier<'static>> {
    let chain = loadline_tls::certificates(&certificate.chain)?;
    CertificateIdentifier::try_from(chain.first()?).ok().map(CertificateIdentifier::into_owned)
}

impl Authority {
    /// Stores when the CA wants the certificate of these names renewed, and returns the time of the next check.
    pub async fn check_renewal(&self, vault: &impl Vault, names: &[Name]) -> i64 {
        let Some((first, certificate)) =
            names.first().and_then(|name| Some((name, name.state.order.certificate.as_ref()?)))
        else {
            return unix_time() + USUAL_INTERVAL;
        };
        let asked = timeout(DEADLINE, self.renewal_time(vault, &first.wanted.namespace, certificate)).await;
        let (renew_at, interval) = match asked.context("the CA took too long").flatten() {
            Ok(Some(answer)) => answer,
            Ok(None) => return unix_time() + USUAL_INTERVAL,
            Err(error) => {
                tracing::warn!(
                    domain = first.wanted.domain,
                    "cannot ask the CA when to renew, so the last time stands: {error:#}"
                );
                return Throttled::until(&error).unwrap_or(0).max(unix_time() + INTERVAL_AFTER_ERROR);
            }
        };
        let next_check = unix_time() + interval.clamp(MIN_INTERVAL, MAX_INTERVAL);
        for name in names.iter().filter(|name| name.state.details.renew_at != Some(renew_at)) {
            if renew_at <= unix_time() {
                tracing::info!(domain = name.wanted.domain, "the CA asks for a renewal now");
            }
            let store = |state: &mut State| {
                if state.order.certificate.as_ref() == Some(certificate) {
                    state.details.renew_at = Some(renew_at);
                }
            };
            edit(vault, &name.wanted.entry, store).await;
        }
        next_check
    }

    /// `None` if the CA has no renewal information.
    async fn renewal_time(
        &self,
        vault: &impl Vault,
        namespace: &str,
        certificate: &Certificate,
    ) -> Result<Option<(i64, i64)>> {
        let Some(id) = certificate_id(certificate) else { return Ok(None) };
        let (info, interval) = match self.account(vault, namespace).await?.renewal_info(&id).await {
            Err(instant_acme::Error::Unsupported(_)) => return Ok(None),
            answer => answer?,
        };
        let window = info.suggested_window.start.unix_timestamp()..info.suggested_window.end.unix_timestamp();
        Ok(Some((time_in(window, certificate), interval.as_secs().try_into().unwrap_or(MAX_INTERVAL))))
    }

    /// Ends a failed name's pause if its setup has changed, and returns the time of the next check.
    pub async fn check_setup(&self, vault: &impl Vault, name: &Name) -> i64 {
        if name.state.details.setup_at_failure == Some(setup(&name.wanted, &self.resolver).await) {
            return unix_time() + DNS_INTERVAL.min(self.first_retry);
        }
        tracing::info!(
            domain = name.wanted.domain,
            "the name's DNS or settings have changed, so it is ordered again now"
        );
        let end_pause =
            |state: &mut State| state.order.failure.iter_mut().for_each(|failure| failure.retry_at = unix_time());
        edit(vault, &name.wanted.entry, end_pause).await;
        // A user often mends one record and then another.
        let is_early = name.state.order.failure.as_ref().is_some_and(|failure| failure.count <= 2);
        unix_time() + if is_early { DNS_INTERVAL } else { INTERVAL_AFTER_CHANGE }
    }
}
