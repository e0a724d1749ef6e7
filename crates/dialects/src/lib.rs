//! Turns a Service into an [`Intent`]. No clock and no I/O.
//!
//! A key is one [`Row`]. A [`Dialect`] is a table of rows, each of which fills a [`Setting`], and `build` makes the
//! intent from the settings alone. Parsing, `explain`, suggestions and the reference pages all come from the rows.
#![forbid(unsafe_code)]

mod build;
mod convert;
mod dialect;
mod explain;
mod gateway;
mod grammar;
mod guards;
mod history;
mod keys;
pub mod nginx;
mod options;
mod propagation;
mod row;
mod setting;
mod settings;
mod tables;
mod trace;

use loadline_model::{Diagnostic, Intent, ObjectRef, Owner, Service, VaultEntry};

pub use convert::{Conversion, convert};
pub use dialect::Dialect;
pub use explain::{Explanation, explain, explain_classic, explanations, nearest_key, reference_page};
pub use gateway::{backend_listener, gateway_service, unread_on_resource};
pub use options::Options;
pub use propagation::propagate;
pub use row::{OnChange, OnInvalid, Row};
pub use setting::Setting;
pub use tables::DIALECTS;
pub use trace::{InForce, in_force};

/// What a dialect made of a Service.
#[derive(Debug)]
pub struct Reading {
    pub dialect: &'static Dialect,
    /// `None` exactly when a diagnostic is an error.
    pub intent: Option<Intent>,
    /// The vault's entries that the intent names.
    pub inline: Vec<(String, VaultEntry)>,
    pub diagnostics: Vec<Diagnostic>,
}

/// Whether Services of this `spec.loadBalancerClass` are Loadline's.
pub fn serves_class(class: &str) -> bool {
    Dialect::of_class(class).is_some()
}

/// Reads a Service into an intent. `previous` is the intent in force, of which a dialect may keep a part.
pub fn read(name: &ObjectRef, service: &Service, previous: Option<&Intent>, options: &Options) -> Reading {
    read_tracing(name, service, previous, options, None)
}

fn read_tracing(
    name: &ObjectRef,
    service: &Service,
    previous: Option<&Intent>,
    options: &Options,
    trace: Option<&mut trace::Trace>,
) -> Reading {
    let dialect = Dialect::of(service, options);
    let mut settings = settings::Settings::read(dialect, &Owner::of(name), service, previous, options);
    settings.trace = trace.is_some().then(trace::Trace::default);
    let intent = build::intent(name, service, previous, &mut settings);
    intent.iter().for_each(|intent| guards::check(intent, previous, &mut settings));
    trace.into_iter().zip(settings.trace.take()).for_each(|(wanted, made)| *wanted = made);
    let inline = std::mem::take(&mut settings.inline);
    let diagnostics = settings.finish();
    let rejected = diagnostics.iter().any(Diagnostic::is_error);
    Reading { dialect, intent: intent.filter(|_| !rejected), inline, diagnostics }
}

#[cfg(test)]
mod tests;
