//! Finds the dialect and the row that read an annotation.

use loadline_model::{ACME_KEY, Diagnostic, Scope, Service};

use crate::dialect::{Dialect, split_port};
use crate::explain::nearest_name;
use crate::grammar::{Value, Word};
use crate::row::{OnInvalid, Row};
use crate::setting::Setting;
use crate::settings::Settings;
use crate::tables::DIALECTS;
use crate::tables::private_words::PRIVATE_WORDS;

pub(crate) fn read(settings: &mut Settings<'_>, service: &Service, key: &str, text: &str) {
    match find(settings, service, key, text) {
        Ok(Some((row, _))) if row.setting == Setting::Inert => {
            let message = format!("{key} matters only to its provider, and changes nothing here");
            settings.report(Diagnostic::note("inert_key", key, message));
        }
        Ok(Some((row, port))) => settings.parse(key, row, port, text),
        Ok(None) => settings.unread.push(key.into()),
        Err(diagnostic) => {
            settings.unread.push(key.into());
            settings.unknown_keys += usize::from(diagnostic.code == "unknown_key");
            settings.report(*diagnostic);
        }
    }
}

/// A row with the port that the key is for, or `None` for a key that has nothing to do with Loadline.
type Found = Result<Option<(&'static Row, Option<u16>)>, Box<Diagnostic>>;

/// Whether a key's name is that of [`ACME_KEY`], or a slip for it.
pub(crate) fn resembles_acme(name: &str) -> bool {
    strsim::damerau_levenshtein(&name.to_lowercase(), "acme") <= 1
}

fn find(settings: &Settings<'_>, service: &Service, key: &str, text: &str) -> Found {
    let Settings { dialect: chosen, options, .. } = settings;
    let warn = |code, why: String| Err(Box::new(Diagnostic::warning(code, key, format!("{key} {why}"))));
    let reads_it = |dialect: &&&Dialect| {
        dialect.name == chosen.name || (service.class.is_none() && dialect.strip_prefix(key).is_some())
    };
    if let Some(message) = DIALECTS.iter().filter(reads_it).find_map(|dialect| (dialect.refuses)(key, text)) {
        return Err(Box::new(Diagnostic::error("legacy_key", key, message)));
    }
    if let Some(row) = PRIVATE_WORDS.row(key).or_else(|| chosen.row(key).filter(|_| key.contains('/'))) {
        return Ok(Some((row, None)));
    }
    let Some((family, name)) =
        DIALECTS.iter().find_map(|&dialect| Some((dialect, options.strip_prefix(dialect, key)?)))
    else {
        let is_near = |prefix: &str| strsim::damerau_levenshtein(&prefix.to_lowercase(), "loadline.io") <= 2;
        return match key.split_once('/').filter(|(prefix, _)| is_near(prefix)) {
            Some((_, name)) => warn("unknown_key", format!("is not a key; the nearest is loadline.io/{name}")),
            None => Ok(None),
        };
    };
    if service.class.is_some() && !family.is_native() && !family.is_neutral && family.name != chosen.name {
        // Ignoring a key that asks for a private balancer would expose the Service.
        return match family.variants().filter_map(|variant| variant.row(name)).find(|row| says_private(row, text)) {
            Some(row) => Ok(Some((row, None))),
            None => warn(
                "unread_key",
                format!("is not read, since spec.loadBalancerClass chooses the {} dialect", chosen.name),
            ),
        };
    }
    let current = format!("{}{name}", family.prefixes.first().unwrap_or(&""));
    let is_older = family.prefixes.iter().skip(1).any(|prefix| key.starts_with(prefix));
    // A neutral dialect's two prefixes have equal rank, so their values only have to agree.
    if is_older && !family.is_neutral && service.annotations.get(&current).is_some_and(|text| !text.trim().is_empty()) {
        return warn("unused_key", format!("has no effect: {current} overrides it"));
    }
    let (owner, (port, name)) = (family.variant_for(service), split_port(name));
    let Some(row) = owner.row(name) else {
        return match (family.variants().any(|variant| variant.row(name).is_some()), family.classes.first()) {
            (true, Some(class)) if owner.borrows.is_some() => warn(
                "unread_key",
                format!("is not read for the classic balancer; set spec.loadBalancerClass to {class}"),
            ),
            (true, Some(class)) => {
                warn("unread_key", format!("is the classic balancer's, and is not read with the class {class}"))
            }
            _ if owner.is_native() && resembles_acme(name) && settings.is_for_a_gateway => {
                warn("unknown_key", format!("is not a key; the nearest is {ACME_KEY}"))
            }
            _ if owner.is_native() && resembles_acme(name) => warn(
                "unknown_key",
                "is not a key of a Service; to order certificates, list the names in loadline.io/acme-domains".into(),
            ),
            _ => warn(
                "unknown_key",
                format!("is not a key; the nearest is {}", options.key(owner, nearest_name(owner, name))),
            ),
        };
    };
    match port {
        Some(_) if !row.per_port => {
            warn("unknown_key", format!("is not a key; {} has no form for one port", options.key(owner, name)))
        }
        Some(port) if !service.ports.iter().any(|declared| declared.port == port) => {
            let lack = if settings.is_for_a_gateway { "no listener has the" } else { "spec.ports has no" };
            warn("unused_key", format!("has no effect, since {lack} port {port}"))
        }
        _ => Ok(Some((row, port))),
    }
}

fn says_private(row: &Row, text: &str) -> bool {
    let salvages = matches!(row.on_invalid, OnInvalid::Salvage(_));
    let value = row.grammar.parse(text).map_or_else(|misfit| misfit.salvage.filter(|_| salvages), Some);
    row.setting == Setting::Scope && value == Some(Value::Word(Word::Scope(Scope::Private)))
}
