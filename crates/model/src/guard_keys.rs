//! The guards that keys ask for, as the ledger stores them.

use crate::{GuardSettings, Intent};

/// The start of the keys under which [`Intent::remembered`] holds each port's guards, as JSON.
const KEY_PREFIX: &str = "guards/";

impl Intent {
    /// The guards of an HTTP port. `None` if they can't be read, and the port must then refuse every request.
    pub fn guards(&self, port: u16) -> Option<GuardSettings> {
        let stored = self.remembered.get(&format!("{KEY_PREFIX}{port}"));
        stored.map_or_else(|| Some(GuardSettings::default()), |json| serde_json::from_str(json).ok())
    }

    pub fn set_guards(&mut self, port: u16, guards: &GuardSettings) {
        let key = format!("{KEY_PREFIX}{port}");
        match crate::is_default(guards) {
            true => self.remembered.remove(&key),
            false => self.remembered.insert(key, serde_json::json!(guards).to_string()),
        };
    }

    /// The ports that have any guard.
    pub fn guarded_ports(&self) -> impl Iterator<Item = u16> {
        self.remembered.keys().filter_map(|key| key.strip_prefix(KEY_PREFIX)?.parse().ok())
    }
}
