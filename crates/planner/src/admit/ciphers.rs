//! Checks a listener's TLS versions and cipher suites against what can be served.

use loadline_model::{Diagnostic, Intent, Owner, Stated, TlsVersion, TlsWish, quoted};
use loadline_tls::{Support, support};

use super::Review;
use crate::inventory::find;

const UNTIL: &str = "until the operator sets --allow-legacy-tls";
/// A Gateway never uses OpenSSL, whatever the operator allows.
const ON_A_GATEWAY: &str = "by a Gateway";

impl Review<'_> {
    pub fn settle_ciphers(&mut self, intent: &mut Intent) {
        for wish in intent.listeners.iter_mut().map(|listener| &mut listener.tls) {
            self.find_policy(wish);
            let ciphers = wish.effective_ciphers();
            if let Some(Stated { key, .. }) = wish.oldest.as_ref().filter(|_| ciphers.oldest > ciphers.newest) {
                let message = format!(
                    "{key} asks for {}, but the TLS policy ends at {}; remove one of them",
                    ciphers.oldest, ciphers.newest
                );
                self.diagnostics.push(Diagnostic::error("conflicting_keys", key, message));
            } else if matches!(self.owner, Owner::Gateway(_)) {
                self.diagnostics.extend(shortfall(wish, ON_A_GATEWAY));
            } else if !self.view.options().allow_legacy_tls {
                self.diagnostics.extend(shortfall(wish, UNTIL));
            }
        }
    }

    fn find_policy(&mut self, wish: &mut TlsWish) {
        let Some(Stated { key, value: id }) = &wish.policy else { return };
        match find(self.view.tls_policies(), id, &self.name.namespace) {
            Some((_, policy)) => wish.ciphers = Some(Stated { key: key.clone(), value: policy.ciphers.clone() }),
            None if self.view.options().assume_ids => {}
            None => {
                let message = format!(
                    "{key} names {}, which is not built in, and namespace {} has no such TlsPolicy; declare it",
                    quoted(id),
                    self.name.namespace
                );
                self.diagnostics.push(Diagnostic::error("unknown_tls_policy", key, message));
            }
        }
    }
}

/// Reports the TLS versions and cipher suites that can't be served without OpenSSL. `limit` ends each message.
fn shortfall(wish: &TlsWish, limit: &str) -> Option<Diagnostic> {
    let ciphers = wish.effective_ciphers();
    let lacking = ciphers.suites.iter().find(|suite| support(suite) != Support::Always);
    let policy_key = wish.ciphers.as_ref().map(|ciphers| &ciphers.key);
    let key = wish
        .oldest
        .as_ref()
        .filter(|oldest| oldest.value < TlsVersion::V1_2)
        .map(|oldest| &oldest.key)
        .or(policy_key)?;
    let unusable = lacking.cloned().or((ciphers.newest < TlsVersion::V1_2).then(|| ciphers.newest.to_string()));
    Some(match (unusable, ciphers.oldest < TlsVersion::V1_2) {
        (Some(what), _) if wish.policy.is_some() => Diagnostic::error(
            "legacy_tls_off",
            key,
            format!("{key} names a policy with {what}, which is not served {limit}"),
        ),
        (_, true) if !key.is_empty() => Diagnostic::warning(
            "legacy_tls_off",
            key,
            format!("{key} asks for {}, but only 1.2 and later are served {limit}", ciphers.oldest),
        ),
        (None, false) => return None,
        _ => {
            let message =
                format!("of the TLS policy, only ECDHE with AES-GCM or ChaCha20 is served, from TLS 1.2 on, {limit}");
            Diagnostic::note("legacy_tls_off", if key.is_empty() { "spec.loadBalancerClass" } else { key }, message)
        }
    })
}
