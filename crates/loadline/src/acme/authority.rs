//! The CA that the operator has named, and Loadline's accounts with it.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use instant_acme::{Account, ExternalAccountKey, NewAccount};
use loadline_model::{OrderDetails, Private, VaultEntry, hash_bytes};
use loadline_state::vault_entry::Whole;
use tokio::sync::Mutex;
use tokio_rustls::rustls::RootCertStore;

use super::dns::Resolver;
use super::vault::{Vault, edit_whole};
use crate::cli::AcmeArgs;

pub(super) struct Authority {
    pub directory: String,
    /// The pause after the first failure, in seconds. Each further pause is four times the last.
    pub first_retry: i64,
    pub resolver: Resolver,
    /// These verify the directory, instead of the system's roots.
    roots: Option<RootCertStore>,
    contact: Option<String>,
    binding: Option<ExternalAccountKey>,
    has_shared_account: bool,
    /// Orders that start together must not each make an account.
    registration: Mutex<()>,
}

fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn roots(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(loadline_tls::certificates(&read(path)?).unwrap_or_default());
    ensure!(!roots.is_empty(), "{} holds no certificate in PEM", path.display());
    Ok(roots)
}

fn binding(id: &str, path: &Path) -> Result<ExternalAccountKey> {
    let key = URL_SAFE_NO_PAD.decode(read(path)?.trim().trim_end_matches('=')).ok().filter(|key| !key.is_empty());
    let key = key.with_context(|| format!("{} must hold only the CA's HMAC key, in base64url", path.display()))?;
    Ok(ExternalAccountKey::new(id.into(), &key))
}

impl Authority {
    pub fn new(directory: &str, args: &AcmeArgs) -> Result<Self> {
        ensure!(args.acme_accept_terms, "to use {directory}, read its terms of service and add --acme-accept-terms");
        let binding =
            args.acme_eab_key_id.as_ref().zip(args.acme_eab_key_file.as_ref()).map(|(id, path)| binding(id, path));
        Ok(Self {
            directory: directory.into(),
            first_retry: args.acme_retry.into(),
            resolver: Resolver(args.acme_resolver),
            roots: args.acme_ca.as_deref().map(roots).transpose()?,
            contact: args.acme_email.as_ref().map(|email| format!("mailto:{email}")),
            binding: binding.transpose()?,
            has_shared_account: args.acme_shared_account,
            registration: Mutex::new(()),
        })
    }

    /// Namespaces share no account by default, since a CA issues again with no challenge for any domain that an
    /// account has proved.
    fn account_entry(&self, namespace: &str) -> String {
        let owner = if self.has_shared_account { "all.namespaces" } else { namespace };
        format!("account.{owner}.{:016x}", hash_bytes(self.directory.as_bytes()))
    }

    /// Returns the namespace's account, and makes it if there is none.
    pub async fn account(&self, vault: &impl Vault, namespace: &str) -> Result<Account> {
        let (entry, builder) = (self.account_entry(namespace), || {
            super::http::client(self.roots.as_ref()).map(Account::builder_with_http)
        });
        let unusable = || format!("cannot use {}", self.directory);
        let registration = self.registration.lock().await;
        let mut stored = edit_whole(vault, &entry, |stored| stored).await;
        if stored.is_none() {
            let contact = Vec::from_iter(self.contact.as_deref());
            let request = NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
            let made = builder()?.create(&request, self.directory.clone(), self.binding.as_ref()).await;
            let (_, credentials) = made.map_err(with_advice).with_context(unusable)?;
            let made: Whole =
                (VaultEntry::Account(Private(serde_json::to_string(&credentials)?)), OrderDetails::default());
            stored = edit_whole(vault, &entry, |stored| stored.or_else(|| Some(made.clone()))).await;
        }
        drop(registration);
        let credentials = match stored {
            Some((VaultEntry::Account(Private(stored)), _)) => serde_json::from_str(&stored).ok(),
            _ => None,
        };
        let credentials = credentials.ok_or_else(|| anyhow!("the vault's entry {entry} is damaged; delete it"))?;
        builder()?.from_credentials(credentials).await.map_err(with_advice).with_context(unusable)
    }

    pub async fn forget_account(&self, vault: &impl Vault, namespace: &str) {
        edit_whole(vault, &self.account_entry(namespace), |_| None).await;
    }
}

/// Whether the CA has answered with this kind of problem, such as `badNonce`.
pub(super) fn is_problem(error: &instant_acme::Error, kind: &str) -> bool {
    let instant_acme::Error::Api(problem) = error else { return false };
    problem.r#type.as_ref().is_some_and(|urn| urn.rsplit(':').next() == Some(kind))
}

fn with_advice(error: instant_acme::Error) -> anyhow::Error {
    if matches!(error, instant_acme::Error::Json(_)) {
        return anyhow!("its answer is not an ACME directory's; check --acme-directory");
    }
    let (needs_binding, error) = (is_problem(&error, "externalAccountRequired"), anyhow!(error));
    if needs_binding {
        error.context("the operator must give --acme-eab-key-id and --acme-eab-key-file")
    } else if format!("{error:#}").contains("UnknownIssuer") {
        error.context("a private CA needs its root in --acme-ca")
    } else {
        error
    }
}
