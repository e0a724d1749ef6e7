//! Checks a user's password, without stalling the worker and without revealing which users exist.

mod cache;
mod crypt_text;
mod des_crypt;
mod fair_queue;
mod hashes;
mod md5_crypt;
mod threads;

use std::sync::Arc;
use std::time::Duration;

use cache::{Login, keyed_digest};
#[cfg(fuzzing)]
pub(super) use hashes::matches;
use loadline_members::Moment;
use loadline_model::{Owner, Private};
use threads::Check;
use tokio::time::timeout;

use crate::http::refusal::Refusal;

/// How long a request waits for its turn and its hash.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// `users` must be sorted by name. The routes of one `owner` share a turn at the threads.
pub(super) async fn verify(
    owner: &Arc<Owner>,
    users: &[(String, Private)],
    name: &[u8],
    password: &[u8],
) -> Result<bool, Refusal> {
    let Some((hash, is_known_user)) = hash_for(users, name) else { return Ok(false) };
    if !hashes::is_slow(hash) {
        return Ok(hashes::matches(password, hash) && is_known_user);
    }
    if password.len() > hashes::MAX_SLOW_PASSWORD {
        return Ok(false);
    }
    let login = Login::new(name, password, hash).ok_or(Refusal::OutOfResources)?;
    if login.has_succeeded(Moment::now()) && is_known_user {
        return Ok(true);
    }
    let check = Check { password: password.into(), hash: hash.into(), login, is_known_user };
    let verdict = timeout(MAX_WAIT, threads::submit(owner, check)).await;
    verdict.ok().and_then(Result::ok).ok_or(Refusal::PasswordsBusy)
}

/// The hash to compute, and whether it is this user's. An unknown name always gets the same other user's hash, so it
/// takes as long as a real one does, even where the users' costs differ.
fn hash_for<'a>(users: &'a [(String, Private)], name: &[u8]) -> Option<(&'a str, bool)> {
    let draw = keyed_digest(&[name]).and_then(|digest| digest.first_chunk().copied()).map_or(0, usize::from_le_bytes);
    let stand_in = users.get(draw.checked_rem(users.len())?)?;
    let place = users.partition_point(|(other, _)| other.as_bytes() < name);
    let known = users.get(place).filter(|(other, _)| other.as_bytes() == name);
    let (_, Private(hash)) = known.unwrap_or(stand_in);
    Some((hash, known.is_some()))
}

#[cfg(test)]
mod tests {
    use loadline_model::ObjectRef;

    use super::*;

    #[tokio::test]
    async fn an_unknown_name_fails_even_with_the_password_of_the_hash_that_it_borrows() {
        let owner = Arc::new(Owner::Service(ObjectRef::new("shop", "web")));
        for hash in ["{PLAIN}secret", "$apr1$x9/Lq0.a$IsGA.sY7.A19eQrLw1hQ91"] {
            let users = [("ann".to_string(), Private(hash.into()))];
            assert_eq!(verify(&owner, &users, b"ann", b"secret").await, Ok(true));
            assert_eq!(verify(&owner, &users, b"ann", b"wrong").await, Ok(false));
            assert_eq!(verify(&owner, &users, b"bob", b"secret").await, Ok(false));
        }
    }
}
