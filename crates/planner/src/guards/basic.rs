//! Reads the users of basic authentication. No message quotes a Secret: even a user's name may be a misplaced password.

use std::collections::BTreeMap;

use loadline_model::{BasicAuth, BasicAuthSettings, ObjectRef, OpaqueSecret, Private, hash_fault, quoted};

use super::{GuardFault, Part, Scope};
use crate::world::View;

#[derive(Default)]
struct Users<'a> {
    /// Each user's hash, or `None` if it can't be used.
    hashes: BTreeMap<&'a str, Option<&'a str>>,
    skipped: usize,
    /// Which entry was the first to be skipped, and why.
    first_fault: Option<String>,
}

pub(super) fn check(
    view: &View<'_>,
    settings: &BasicAuthSettings,
    scope: &Scope<'_>,
    warnings: &mut Vec<GuardFault>,
) -> Result<BasicAuth, GuardFault> {
    let name = secret_name(&settings.secret, scope)?;
    let fault = |problem: &str| Part::BasicSecret.fault(format!("names the Secret {name}, {problem}"));
    let mut auth = BasicAuth::default();
    auth.realm.clone_from(&settings.realm);
    let Some(secret) = view.opaque_secret(&name) else {
        let problem = "which doesn't exist, or is no Opaque Secret with password hashes; create it";
        return if view.options().assume_ids { Ok(auth) } else { Err(fault(problem)) };
    };
    let users = match &secret.htpasswd {
        _ if settings.key_for_each_user => Users::of_keys(secret),
        Some(Private(text)) => Users::of_file(text),
        None => return Err(fault("which has no key auth; put an htpasswd file there")),
    };
    let usable = users.hashes.iter().filter_map(|(user, hash)| Some(((*user).into(), Private((*hash)?.into()))));
    auth.users = usable.collect();
    match (auth.users.is_empty(), users.first_fault) {
        (true, Some(first)) => return Err(fault(&format!("which has no usable user: {first}"))),
        (true, None) => return Err(fault("which has no user with a password hash; make one with `htpasswd -nB USER`")),
        (false, Some(first)) => {
            warnings.push(fault(&format!("of whose entries Loadline skips {}: {first}", users.skipped)));
        }
        (false, None) => {}
    }
    Ok(auth)
}

fn secret_name(written: &str, scope: &Scope<'_>) -> Result<ObjectRef, GuardFault> {
    let (namespace, name) = written.split_once('/').unwrap_or((scope.namespace, written));
    let problem = if name.is_empty() || name.contains('/') {
        "which is no Secret's name".into()
    } else if namespace != scope.namespace && !scope.may_cross_namespaces {
        format!("but the Secret must be in the namespace {}; copy it there", scope.namespace)
    } else {
        return Ok(ObjectRef::new(namespace, name));
    };
    Err(Part::BasicSecret.fault(format!("is {}, {problem}", quoted(written))))
}

impl<'a> Users<'a> {
    /// Reads lines of `USER:HASH[:COMMENT]`. As in nginx, only a user's first line counts.
    fn of_file(text: &'a str) -> Self {
        let mut users = Self::default();
        let lines = text.split('\n').map(|line| line.trim_start_matches('\u{feff}').trim());
        for (line, number) in lines.zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
            let mut fields = line.split(':');
            let fault = match (fields.next(), fields.next()) {
                (Some(""), _) | (None, _) | (_, None) => Some("it is not USER:HASH; mend or remove it"),
                (Some(user), _) if users.hashes.contains_key(user) => Some("an earlier line has its user; remove one"),
                (Some(user), Some(hash)) => users.add(user, hash.trim()),
            };
            users.skip(fault, format_args!("line {number}"));
        }
        users
    }

    fn of_keys(secret: &'a OpaqueSecret) -> Self {
        let mut users = Self::default();
        for (user, Private(hash)) in &secret.hashes {
            let fault = users.add(user, hash);
            users.skip(fault, format_args!("a hash"));
        }
        // The entry `auth` is kept apart, since it usually is a whole file.
        if let Some(Private(hash)) = &secret.htpasswd {
            let fault = users.add("auth", hash.trim());
            users.skip(fault, format_args!("the key auth"));
        }
        users
    }

    fn add(&mut self, user: &'a str, hash: &'a str) -> Option<&'static str> {
        let fault = hash_fault(hash);
        self.hashes.insert(user, fault.is_none().then_some(hash));
        fault
    }

    fn skip(&mut self, fault: Option<&str>, entry: std::fmt::Arguments<'_>) {
        let Some(why) = fault else { return };
        self.skipped += 1;
        self.first_fault.get_or_insert_with(|| format!("{entry} can't be used, since {why}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_may_have_a_byte_order_mark_carriage_returns_comments_and_a_third_field() {
        let users = Users::of_file("\u{feff}bob:{PLAIN}b\r\n# staff\r\n\r\nann:{PLAIN}a:Ann: sales \r\n");
        assert_eq!(users.hashes, [("ann", Some("{PLAIN}a")), ("bob", Some("{PLAIN}b"))].into());
        assert_eq!(users.first_fault, None);
    }

    #[test]
    fn a_bad_line_is_named_by_its_number_and_hides_a_later_line_of_its_user() {
        let users = Users::of_file("\nann:hunter2\nann:{PLAIN}a\nhunter3\n:{PLAIN}a");
        assert_eq!((users.hashes, users.skipped), ([("ann", None)].into(), 4));
        let fault = users.first_fault.unwrap();
        assert!(fault.starts_with("line 2 ") && !fault.contains("hunter") && !fault.contains("ann"), "{fault}");
    }
}
