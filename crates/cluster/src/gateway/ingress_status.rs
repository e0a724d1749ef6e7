//! Decides what to write to an Ingress's status, which has addresses and nothing that says whose they are.

use loadline_model::{Report, ResourceId, ResourceKind, printable};
use loadline_objects::kinds::gateway::{StatusUpdate, status_reset, status_update};

use super::detail::Observed;
use super::writer::now;
use crate::FIELD_MANAGER;
use crate::ingress::Ingresses;

/// A controller that is being replaced may overwrite the status once more as it stops.
const TOLERATED_WRITES: u32 = 3;

/// Another controller keeps overwriting the status.
pub(super) struct Contest {
    pub message: String,
    pub is_new: bool,
}

/// Another controller's addresses stay until Loadline has some to put in their place.
pub(super) fn update(observed: &Observed, report: Option<&Report>, ingresses: &Ingresses) -> Option<StatusUpdate> {
    let status = observed.status();
    if report.is_some_and(|report| !report.addresses.is_empty()) {
        return status_update(ResourceKind::Ingress, &status, report, &now());
    }
    let is_ours = match observed.address_writer.as_deref() {
        Some(writer) => writer == FIELD_MANAGER,
        // A restore from a backup may drop the field managers.
        None => {
            let mut ips = status["loadBalancer"]["ingress"].as_array()?.iter().map(|entry| entry["ip"].as_str());
            ips.all(|ip| ip.and_then(|ip| ip.parse().ok()).is_some_and(|ip| ingresses.has_address(ip)))
        }
    };
    status_reset(ResourceKind::Ingress, &status, &now()).filter(|_| is_ours)
}

/// `writes` is how often the present report has been written already.
pub(super) fn contest(id: &ResourceId, observed: &Observed, writes: u32) -> Option<Contest> {
    let rival = observed.address_writer.as_deref().filter(|writer| *writer != FIELD_MANAGER);
    (writes >= TOLERATED_WRITES).then(|| Contest {
        message: printable(&format!(
            "{} keeps overwriting the addresses of {id}, so Loadline writes them less often; stop that controller, or \
             give it --update-status=false",
            rival.unwrap_or("another controller")
        )),
        is_new: writes == TOLERATED_WRITES,
    })
}

#[cfg(test)]
mod tests {
    use loadline_objects::Kind;
    use serde_json::json;

    use super::super::Detail;
    use super::*;

    fn is_written(manager: &str, report: Option<&Report>) -> bool {
        let fields = json!({"f:status": {"f:loadBalancer": {"f:ingress": {}}}});
        let object = json!({
            "metadata": {"managedFields": [{"manager": manager, "fieldsV1": fields}]},
            "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}},
        });
        let detail = Detail::of(&serde_json::from_value(object).unwrap(), Kind::Ingress).unwrap();
        update(detail.observed().unwrap(), report, &Ingresses::default()).is_some()
    }

    #[test]
    fn another_controllers_addresses_are_replaced_but_never_removed() {
        let mut report = Report::default();
        assert!(is_written(FIELD_MANAGER, None) && is_written(FIELD_MANAGER, Some(&report)));
        assert!(!is_written("nginx", None) && !is_written("nginx", Some(&report)));
        report.addresses.push([192, 0, 2, 2].into());
        assert!(is_written("nginx", Some(&report)));
    }
}
