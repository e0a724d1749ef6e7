//! Remembers recent successes, so that a client pays for a slow hash once and not with every request.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aws_lc_rs::hmac::{self, HMAC_SHA256, Key};
use hashlink::LruCache;
use loadline_members::Moment;

use super::hashes::is_equal;

const SHARDS: usize = 16;
const USERS_A_SHARD: usize = 1024;
/// A success is forgotten once it has not been used for this long.
const MAX_IDLE: Duration = Duration::from_secs(300);

type Digest = [u8; 32];
type Shard = LruCache<Digest, (Digest, Moment)>;

/// This is `None` if the system has no random numbers.
static KEY: LazyLock<Option<Key>> =
    LazyLock::new(|| Key::generate(HMAC_SHA256, &aws_lc_rs::rand::SystemRandom::new()).ok());
static SUCCESSES: LazyLock<[Mutex<Shard>; SHARDS]> =
    LazyLock::new(|| std::array::from_fn(|_| Mutex::new(LruCache::new(USERS_A_SHARD))));

/// A name and a password, as digests that also cover the stored hash. So a new hash finds none of the old successes.
#[derive(Clone, Copy)]
pub(super) struct Login {
    /// A user has one entry, since bcrypt and DES accept endless variants of a password.
    user: Digest,
    password: Digest,
}

impl Login {
    pub fn new(name: &[u8], password: &[u8], hash: &str) -> Option<Self> {
        let user = keyed_digest(&[name, hash.as_bytes()])?;
        Some(Self { user, password: keyed_digest(&[&user, password])? })
    }

    pub fn has_succeeded(&self, now: Moment) -> bool {
        let mut shard = self.shard();
        let is_same =
            |(password, used): &&mut (Digest, Moment)| is_equal(password, self.password) && now < *used + MAX_IDLE;
        shard.get_mut(&self.user).filter(is_same).map(|(_, used)| *used = now).is_some()
    }

    pub fn note_success(&self, now: Moment) {
        self.shard().insert(self.user, (self.password, now));
    }

    fn shard(&self) -> MutexGuard<'static, Shard> {
        SUCCESSES[usize::from(self.user[0]) % SHARDS].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A digest by a key that only this process has.
pub(super) fn keyed_digest(parts: &[&[u8]]) -> Option<Digest> {
    let mut context = hmac::Context::with_key(KEY.as_ref()?);
    for part in parts {
        context.update(&part.len().to_le_bytes());
        context.update(part);
    }
    context.sign().as_ref().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_success_holds_only_for_its_name_password_and_hash() {
        let login = |name: &str, password: &str, hash| Login::new(name.as_bytes(), password.as_bytes(), hash).unwrap();
        login("ann", "right", "old").note_success(Moment::ZERO);
        let others = [login("bob", "right", "old"), login("ann", "wrong", "old"), login("ann", "right", "new")];
        assert!(others.iter().all(|other| !other.has_succeeded(Moment::ZERO)));
        assert!(login("ann", "right", "old").has_succeeded(Moment::ZERO));
        assert!(!login("ann", "right", "old").has_succeeded(Moment::ZERO + MAX_IDLE));
    }
}
