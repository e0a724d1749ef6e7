//! Turns a Service into an [`Intent`]. No clock and no I/O.
//!
//! A key is one [`Row`]. A [`Dialect`] is a table of rows, each of which fills a [`Setting`], and `build` makes the
//! intent from the settings alone. Parsing, `explain`, suggestions and the reference pages all come from the rows.
#![forbid(unsafe_code)]

mod build;
mod dialect;
mod explain;
mod grammar;
mod row;
mod settings;
mod tables;

use loadline_model::{Diagnostic, Intent, Service};

pub use dialect::{DIALECTS, Dialect};
pub use explain::{Explanation, explain, explanations, nearest_key, reference_page};
pub use row::{Row, Setting};

/// What a dialect made of a Service.
#[derive(Debug)]
pub struct Reading {
    pub dialect: &'static str,
    /// `None` exactly when a diagnostic is an error.
    pub intent: Option<Intent>,
    pub diagnostics: Vec<Diagnostic>,
}

/// Whether Services of this `spec.loadBalancerClass` are Loadline's.
pub fn serves_class(class: &str) -> bool {
    Dialect::of_class(class).is_some()
}

pub fn read(service: &Service) -> Reading {
    let dialect = Dialect::of(service);
    let mut settings = settings::Settings::read(dialect, service);
    let intent = build::intent(service, &mut settings);
    let diagnostics = settings.finish();
    let rejected = diagnostics.iter().any(Diagnostic::is_error);
    Reading { dialect: dialect.name, intent: intent.filter(|_| !rejected), diagnostics }
}

#[cfg(test)]
mod tests;
