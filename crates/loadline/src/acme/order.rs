//! One order, from the first request to the stored certificate (RFC 8555).

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use instant_acme::{Identifier, NewOrder, OrderStatus, RetryPolicy};
use loadline_model::{Certificate, OpenOrder, Order, OrderFailure, Private, hash_bytes, printable, shortened};
use tokio::time::timeout;

use super::authority::{Authority, is_problem};
use super::batches::Name;
use super::challenges::{Proofs, Unproved, setup};
use super::checks::certificate_id;
use super::http::Throttled;
use super::schedule::{is_old, pause};
use super::vault::{State, Vault, edit};
use crate::run::unix_time;

/// The limit on each of an order's two parts: to prove its names, and to fetch its certificate.
const DEADLINE: Duration = Duration::from_secs(240);
const PATIENCE: RetryPolicy = RetryPolicy::new().initial_delay(Duration::from_millis(250)).timeout(DEADLINE);
const TOO_LONG: &str = "the CA took too long";
const MAX_MESSAGE: usize = 600;

/// An open order that can never give a certificate.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Lost(String);

impl Authority {
    /// Orders one certificate for all `names`, and returns once the outcome is stored.
    pub async fn order(&self, vault: &impl Vault, names: &[Name]) {
        let Some(first) = names.first() else { return };
        // A new leader may not have seen its predecessor's last write yet.
        if edit(vault, &first.wanted.entry, |_| {}).await != first.state {
            return;
        }
        let mut proofs = Proofs::new(names);
        let opened = timeout(DEADLINE, self.open(vault, names, &mut proofs)).await.context(TOO_LONG).flatten();
        proofs.withdraw().await;
        let error = match opened {
            Ok(open) => {
                let keep = |state: &mut State| _ = state.details.open.get_or_insert_with(|| open.clone());
                let stored = edit(vault, &first.wanted.entry, keep).await.details.open;
                return self.finish(vault, &stored.unwrap_or(open)).await;
            }
            Err(error) => error,
        };
        let unproved = error.downcast_ref::<Unproved>();
        let whys: Vec<_> = names
            .iter()
            .map(|name| match unproved {
                Some(Unproved(whys)) => whys.get(&name.wanted.domain).cloned(),
                None => Some(format!("{error:#}")),
            })
            .collect();
        for (name, why) in names.iter().zip(whys) {
            let setup = if why.is_some() { Some(setup(&name.wanted, &self.resolver).await) } else { None };
            let failure = why.map(|why| self.failure(&name.wanted.domain, &name.state, &why, Throttled::until(&error)));
            let record = |state: &mut State| {
                (state.order.challenge, state.details.txt) = (None, None);
                if failure.is_some() {
                    (state.order.failure, state.details.setup_at_failure) = (failure.clone(), setup);
                    state.details.throttled_until = Throttled::until(&error);
                }
            };
            edit(vault, &name.wanted.entry, record).await;
        }
    }

    fn failure(&self, domain: &str, former: &State, why: &str, throttled_until: Option<i64>) -> OrderFailure {
        let count = former.order.failure.as_ref().map_or(1, |failure| failure.count.saturating_add(1));
        let (now, message) = (unix_time(), shortened(&printable(why), MAX_MESSAGE));
        let pause = pause(self.first_retry, count).max(throttled_until.map_or(0, |until| until - now));
        tracing::warn!(domain, "an order failed, and is tried again in {pause} s: {message}");
        OrderFailure { message, count, retry_at: now + pause }
    }

    /// Takes the order as far as it goes without a certificate coming into being.
    async fn open(&self, vault: &impl Vault, names: &[Name], proofs: &mut Proofs<'_>) -> Result<OpenOrder> {
        let domains: Vec<String> = names.iter().map(|name| name.wanted.domain.clone()).collect();
        let mut order = self.place(vault, &names[0], &domains).await.map_err(|error| blame(error, &domains))?;
        proofs.prove(&mut order, vault, &self.resolver).await?;
        let (key, namespace) = (Private(loadline_tls::new_key()?), names[0].wanted.namespace.clone());
        Ok(OpenOrder::new(self.directory.clone(), order.url().into(), namespace, domains, key))
    }

    async fn place(&self, vault: &impl Vault, first: &Name, domains: &[String]) -> Result<instant_acme::Order> {
        let (namespace, former) = (&first.wanted.namespace, &first.state.order);
        let identifiers: Vec<_> = domains.iter().cloned().map(Identifier::Dns).collect();
        let account = self.account(vault, namespace).await?;
        let replaced = former.certificate.as_ref().filter(|_| former.directory.as_ref() == Some(&self.directory));
        // Let's Encrypt exempts such an order from its limits, but refuses a second one for the same certificate.
        if let Some(id) = replaced.and_then(|certificate| certificate_id(certificate)) {
            match account.new_order(&NewOrder::new(&identifiers).replaces(id)).await.map_err(anyhow::Error::from) {
                Err(error) if Throttled::until(&error).is_none() => {
                    tracing::info!(
                        domain = domains[0],
                        "the order doesn't name the certificate that it replaces: {error}"
                    );
                }
                placed => return placed,
            }
        }
        match account.new_order(&NewOrder::new(&identifiers)).await {
            // The CA has forgotten the account, as after a restore from its backup.
            Err(error) if is_problem(&error, "accountDoesNotExist") => {
                self.forget_account(vault, namespace).await;
                Ok(self.account(vault, namespace).await?.new_order(&NewOrder::new(&identifiers)).await?)
            }
            placed => Ok(placed?),
        }
    }

    /// Fetches an open order's certificate, whichever machine began it. The order stays open until every name has the
    /// certificate, or the CA says that there is none.
    pub async fn finish(&self, vault: &impl Vault, open: &OpenOrder) {
        let fetched = timeout(DEADLINE, self.fetch(vault, open)).await.context(TOO_LONG).flatten().map(Arc::new);
        let (now, throttled_until) = (unix_time(), fetched.as_ref().err().and_then(Throttled::until));
        let why = match &fetched {
            // Count an old certificate as a failure, or it would be ordered again each second.
            Ok(certificate) if is_old(certificate, now) => {
                Some("the new certificate is already old; check this machine's clock".into())
            }
            Ok(_) => None,
            Err(error) => Some(format!("{error:#}")),
        };
        let is_over = fetched.as_ref().err().is_none_or(anyhow::Error::is::<Lost>);
        for domain in open.domains.iter().rev() {
            let entry = Order::name(&open.namespace, domain);
            let former = edit(vault, &entry, |_| {}).await;
            let failure = why.as_ref().map(|why| self.failure(domain, &former, why, throttled_until));
            let record = |state: &mut State| {
                (state.order.challenge, state.details.txt, state.details.setup_at_failure) = (None, None, None);
                (state.order.failure, state.details.throttled_until) = (failure.clone(), throttled_until);
                state.details.open.take_if(|stored| is_over && stored == open);
                fetched.iter().for_each(|certificate| state.receive(certificate, open, now));
            };
            edit(vault, &entry, record).await;
            fetched.iter().for_each(|_| tracing::info!(domain, "a certificate was issued"));
        }
    }

    async fn fetch(&self, vault: &impl Vault, open: &OpenOrder) -> Result<Certificate> {
        if open.directory != self.directory {
            return Err(Lost(format!("it was begun at {}", open.directory)).into());
        }
        let mut order = match self.account(vault, &open.namespace).await?.order(open.url.clone()).await {
            Err(error) if is_final(&error) => {
                return Err(Lost(format!("the CA no longer has the order: {error}")).into());
            }
            order => order?,
        };
        if order.state().status == OrderStatus::Pending {
            order.poll_ready(&PATIENCE).await?;
        }
        match order.state().status {
            OrderStatus::Invalid => {
                let detail = order.state().error.as_ref().map_or(String::new(), |problem| format!(": {problem}"));
                return Err(Lost(format!("the CA has given the order up{detail}")).into());
            }
            OrderStatus::Ready => {
                order.finalize_csr(&loadline_tls::signing_request(&open.domains, &open.key.0)?).await?
            }
            _ => {}
        }
        let chain = order.poll_certificate(&PATIENCE).await?;
        loadline_tls::read_certificate(&chain, &open.key.0)
            .map_err(|why| Lost(format!("of the CA's answer, {why}")).into())
    }
}

impl State {
    fn receive(&mut self, certificate: &Arc<Certificate>, open: &OpenOrder, now: i64) {
        match self.order.certificate.replace(Arc::clone(certificate)) {
            Some(former) if former == *certificate => return,
            Some(former) => {
                let was_young = now < former.not_before + (former.not_after - former.not_before) / 3;
                self.details.early_renewals = if was_young { self.details.early_renewals.saturating_add(1) } else { 0 };
            }
            None => self.details.first_order = Some((now, hash_bytes(open.url.as_bytes()))),
        }
        (self.order.directory, self.details.issued_at, self.details.renew_at) =
            (Some(open.directory.clone()), now, None);
    }
}

/// Whether asking again would get the same refusal.
fn is_final(error: &instant_acme::Error) -> bool {
    let instant_acme::Error::Api(problem) = error else { return false };
    matches!(problem.status, Some(400..=404)) && !is_problem(error, "badNonce")
}

/// Puts a refusal on the names that it is about, so that the others are ordered without them.
fn blame(error: anyhow::Error, domains: &[String]) -> anyhow::Error {
    let Some(instant_acme::Error::Api(problem)) = error.downcast_ref() else { return error };
    let of_domain = |domain: &String| {
        let is_about_it = |part: &&instant_acme::Subproblem| part.identifier == Some(Identifier::Dns(domain.clone()));
        let listed = problem.subproblems.iter().find(is_about_it).and_then(|part| part.detail.clone());
        // Boulder lists no subproblem for a single name, and quotes it instead.
        let quoted = || problem.detail.clone().filter(|detail| detail.contains(&format!("\"{domain}\"")));
        Some((domain.clone(), listed.or_else(quoted)?))
    };
    let unproved = Unproved(domains.iter().filter_map(of_domain).collect());
    if unproved.0.is_empty() { error } else { anyhow!(unproved) }
}
