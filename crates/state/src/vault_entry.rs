//! The stored form of an entry of the vault, in a file and in a Secret alike.

use loadline_model::{Change, Input, LEDGER_FORMAT, OrderDetails, VaultEntry};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct Stored {
    format: u32,
    kept: serde_json::Value,
    #[serde(default)]
    details: serde_json::Value,
}

/// An entry, with the details that only an order has.
pub type Whole = (VaultEntry, OrderDetails);

/// What tells the planner of an entry, or with `None` of its removal.
pub fn inputs(name: &str, whole: Option<Whole>) -> Vec<Input> {
    let (kept, details) = whole.unzip();
    let details = details.filter(|details| *details != OrderDetails::default()).map(Box::new);
    vec![Change::Kept(name.into(), kept).into(), Input::OrderDetails(name.into(), details)]
}

pub fn encode(kept: &VaultEntry, details: &OrderDetails) -> Vec<u8> {
    let mut stored = json!({"format": LEDGER_FORMAT, "kept": kept});
    if *details != OrderDetails::default() {
        stored["details"] = json!(details);
    }
    stored.to_string().into_bytes()
}

/// Why an entry can't be read. No variant holds the parser's message, which can quote a key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    #[error("it has format {0}, from a later Loadline")]
    TooNew(u32),
    #[error("it is not an entry of the vault")]
    Malformed,
}

pub fn decode(bytes: &[u8]) -> Result<Whole, DecodeError> {
    let Stored { format, kept, details } = serde_json::from_slice(bytes).map_err(|_| DecodeError::Malformed)?;
    if format > LEDGER_FORMAT {
        return Err(DecodeError::TooNew(format));
    }
    let whole = serde_json::from_value::<(_, Option<_>)>(json!([kept, details]));
    whole.map(|(kept, details)| (kept, details.unwrap_or_default())).map_err(|_| DecodeError::Malformed)
}
