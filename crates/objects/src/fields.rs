//! Checks of single fields, which several kinds share.

use loadline_model::{Diagnostic, Grant, Protocol, quoted};

/// The error has the field at fault as its key.
pub(crate) type Converted<T> = Result<T, Box<Diagnostic>>;

pub(crate) fn invalid(field: &str, problem: impl AsRef<str>) -> Box<Diagnostic> {
    Box::new(Diagnostic::error("invalid_field", field, format!("{field} {}", problem.as_ref())))
}

pub(crate) fn unknown_field(field: &str) -> Diagnostic {
    let message = format!("{field} is not a field of this kind; check its spelling and indentation");
    Diagnostic::error("unknown_field", field, message)
}

/// Returns `None` for a field that is absent or empty.
pub(crate) fn one_of<T: Copy>(field: &str, text: Option<&str>, choices: &[(&str, T)]) -> Converted<Option<T>> {
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(None) };
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    match choices.iter().find(|(name, _)| *name == text) {
        Some((_, choice)) => Ok(Some(*choice)),
        None => Err(invalid(field, format!("is {}, but must be one of {}", quoted(text), names()))),
    }
}

pub(crate) fn protocol(field: &str, text: Option<&str>) -> Converted<Protocol> {
    let choices = [("TCP", Protocol::Tcp), ("UDP", Protocol::Udp), ("SCTP", Protocol::Sctp)];
    Ok(one_of(field, text, &choices)?.unwrap_or(Protocol::Tcp))
}

pub(crate) fn port(field: &str, number: i32) -> Converted<u16> {
    let port = u16::try_from(number).ok().filter(|port| *port > 0);
    port.ok_or_else(|| {
        invalid(
            field,
            format!("is {}, but must be 1 to 65535", if number == 0 { "missing".into() } else { number.to_string() }),
        )
    })
}

/// The items of an annotation that holds a list.
pub(crate) fn comma_list(text: Option<&String>) -> Vec<String> {
    let items = text.into_iter().flat_map(|list| list.split(',')).map(str::trim);
    items.filter(|item| !item.is_empty()).map(String::from).collect()
}

pub(crate) fn grant(ids: Option<Vec<String>>, namespaces: Option<Vec<String>>) -> Grant {
    Grant { ids: ids.unwrap_or_default(), namespaces: namespaces.unwrap_or_default() }
}
