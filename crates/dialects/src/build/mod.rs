//! From settings and the Service's own fields to an intent. Nothing here knows a provider.
//!
//! A function returns `None` only after an error has been reported.

mod access;
mod listener;
mod placement;
mod probe;

use loadline_model::{Intent, Service};

use crate::settings::Settings;

pub(crate) fn intent(service: &Service, settings: &mut Settings) -> Option<Intent> {
    // Each part runs even after another has failed, so that one reading reports every error.
    let placement = placement::placement(service, settings);
    let access = access::access(service, settings);
    let listeners = listener::listeners(service, settings);
    Some(Intent { dialect: settings.dialect.name.into(), placement: placement?, access, listeners: listeners? })
}
