//! The keys that servers sign with. Thousands of virtual hosts may have one certificate, so each is loaded only once.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use aws_lc_rs::digest::{SHA256, digest};
use loadline_model::Certificate;
use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::sign::CertifiedKey;

use crate::certificate::load;

/// No host can have this name (RFC 2606), so the certificate passes for none.
const FALLBACK_NAME: &str = "loadline.invalid";
const FALLBACK_SUBJECT: &str = "Loadline default certificate";

static LOADED: Mutex<Loaded> = Mutex::new(Loaded { keys: BTreeMap::new(), sweep_at: 0 });

/// A key is freed with the last server that uses it, since this table holds it weakly.
struct Loaded {
    /// Each key is found by the hashes of its chain and of its PEM.
    keys: BTreeMap<[Vec<u8>; 2], Weak<CertifiedKey>>,
    /// The table drops its freed keys whenever it has doubled.
    sweep_at: usize,
}

pub(crate) fn shared(certificate: &Certificate) -> Option<Arc<CertifiedKey>> {
    let id = [&certificate.chain, &certificate.key.0].map(|pem| digest(&SHA256, pem.as_bytes()).as_ref().to_vec());
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(key) = loaded.keys.get(&id).and_then(Weak::upgrade) {
        return Some(key);
    }
    let key = Arc::new(load(&certificate.chain, &certificate.key.0).ok()?);
    if loaded.keys.len() >= loaded.sweep_at {
        loaded.keys.retain(|_, key| key.strong_count() > 0);
        loaded.sweep_at = loaded.keys.len() * 2;
    }
    loaded.keys.insert(id, Arc::downgrade(&key));
    Some(key)
}

/// The self-signed certificate of this process, which is made at the first call.
pub(crate) fn fallback() -> Result<Arc<CertifiedKey>, rustls::Error> {
    static FALLBACK: LazyLock<Result<Arc<CertifiedKey>, rustls::Error>> = LazyLock::new(|| {
        make_fallback().map_err(|error| rustls::Error::General(format!("cannot sign a default certificate: {error}")))
    });
    FALLBACK.clone()
}

fn make_fallback() -> Result<Arc<CertifiedKey>, Box<dyn std::error::Error>> {
    let (mut params, key) = (CertificateParams::new([FALLBACK_NAME.to_owned()])?, KeyPair::generate()?);
    params.distinguished_name.push(DnType::CommonName, FALLBACK_SUBJECT);
    Ok(Arc::new(load(&params.self_signed(&key)?.pem(), &key.serialize_pem())?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn certificate() -> Certificate {
        let (chain, key) = crate::self_signed("a.test").unwrap();
        crate::read_certificate(&chain, &key).unwrap()
    }

    #[test]
    fn equal_certificates_share_a_key_for_as_long_as_it_is_used() {
        let (one, other) = (certificate(), certificate());
        let key = shared(&one).unwrap();
        assert!(!Arc::ptr_eq(&key, &shared(&other).unwrap()));
        assert!(Arc::ptr_eq(&key, &shared(&one).unwrap()));
        assert!(Arc::into_inner(key).is_some());
    }

    #[test]
    fn a_loaded_chain_is_not_served_for_another_key() {
        let (one, mut forged) = (certificate(), certificate());
        let _key = shared(&one).unwrap();
        forged.chain = one.chain;
        assert!(shared(&forged).is_none());
    }

    #[test]
    fn the_process_has_one_fallback() {
        assert!(Arc::ptr_eq(&fallback().unwrap(), &fallback().unwrap()));
    }
}
