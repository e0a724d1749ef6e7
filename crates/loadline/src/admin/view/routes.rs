//! A listener's routes, and what Gateway API's objects report.

use loadline_model::{Diagnostic, Verdict};
use serde::{Deserialize, Serialize};

use super::Health;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleView {
    /// What the rule matches; `None` for all that no other rule matches.
    pub matcher: Option<String>,
    pub shares: Vec<ShareView>,
    /// On a Gateway, the route that has the rule, as in `HTTPRoute shop/web`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The rule's name or number in that route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The name of the Gateway API listener that the route is attached to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listener: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<String>,
    /// The status with which a filter answers every request, so that no backend gets any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub local_status: Option<u16>,
    /// `None` if the rule is meant to answer its requests itself.
    #[serde(default)]
    pub health: Option<Health>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ShareView {
    /// The backend's Service. It is empty for an invalid backend.
    pub service: String,
    pub weight: u32,
    /// The start and the exclusive end of this share's part of the listener's `members`.
    pub members: [usize; 2],
    /// How many of the rule's requests or connections the backend has been given, over the machines that have answered.
    #[serde(default)]
    pub given: u64,
    /// True if the backend's reference is invalid, so that its share is refused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub invalid: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GatewayView {
    pub conditions: Vec<ConditionView>,
    /// The Gateway's listeners, and then those of its ListenerSets.
    pub listeners: Vec<GatewayListenerView>,
    /// The routes and ListenerSets that name the Gateway or one of its ListenerSets.
    pub attached: Vec<AttachedView>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayListenerView {
    pub name: String,
    /// The ListenerSet that has the listener, as `NAMESPACE/NAME`.
    pub listener_set: Option<String>,
    pub supported_kinds: Vec<String>,
    pub attached_routes: u32,
    pub conditions: Vec<ConditionView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AttachedView {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// True if this Gateway has accepted the object. It may still have faults, such as an invalid backend.
    pub accepted: bool,
    pub verdict: Verdict,
    /// A ListenerSet has none.
    #[serde(default)]
    pub health: Option<Health>,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ConditionView {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: bool,
    pub reason: String,
    pub message: String,
}
