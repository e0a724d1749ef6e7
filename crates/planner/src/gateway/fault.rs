use loadline_model::{Condition, Diagnostic, printable, shortened};

/// The limit on a condition's message. It is far below what the API server allows, and more than anyone reads.
const MAX_MESSAGE: usize = 2000;
const MAX_CHOICES: usize = 8;

/// Something that is wrong with a field, under the reason that Gateway API has for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub reason: &'static str,
    pub field: String,
    pub message: String,
}

impl Fault {
    pub fn new(reason: &'static str, field: String, message: String) -> Self {
        Self { reason, field, message }
    }

    /// A fault whose message is the field's name, and then `problem`.
    pub fn at(reason: &'static str, field: impl std::fmt::Display, problem: impl std::fmt::Display) -> Self {
        Self::new(reason, field.to_string(), format!("{field} {problem}"))
    }

    pub fn unsupported(field: impl std::fmt::Display, problem: impl std::fmt::Display) -> Self {
        Self::at("UnsupportedValue", field, problem)
    }

    /// The diagnostic's code is the reason in snake case, such as `backend_not_found`.
    pub fn diagnostic(&self) -> Diagnostic {
        let mut code = String::new();
        for word in self.reason.replace("CA", "Ca").replace("TLS", "Tls").chars() {
            code.extend((word.is_ascii_uppercase() && !code.is_empty()).then_some('_'));
            code.push(word.to_ascii_lowercase());
        }
        Diagnostic::error(&code, &self.field, &self.message)
    }
}

pub(super) fn condition(kind: &str, holds: bool, reason: &str, message: &str) -> Condition {
    Condition { kind: kind.into(), holds, reason: reason.into(), message: shortened(&printable(message), MAX_MESSAGE) }
}

/// A condition that holds, with its kind as its reason, unless there are faults. It then has the first one's reason.
pub(super) fn unless<'a>(kind: &str, faults: impl IntoIterator<Item = &'a Fault>) -> Condition {
    let faults: Vec<&Fault> = faults.into_iter().collect();
    condition(kind, faults.is_empty(), faults.first().map_or(kind, |first| first.reason), &messages(faults))
}

/// The first few of `choices`, for a message.
pub(super) fn choices(choices: impl Iterator<Item = String>) -> String {
    let all: Vec<String> = choices.collect();
    match all.split_at_checked(MAX_CHOICES) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => all.join(", "),
    }
}

pub(super) fn messages<'a>(faults: impl IntoIterator<Item = &'a Fault>) -> String {
    faults.into_iter().map(|fault| fault.message.as_str()).collect::<Vec<_>>().join(". ")
}
