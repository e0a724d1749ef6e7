//! Builds an intent from the settings and the Service's fields. Nothing here is specific to a provider.
//!
//! A function returns `None` only after an error has been reported.

mod access;
pub(crate) mod filters;
mod forwarding;
mod kubelb;
mod listener;
mod members;
mod placement;
mod probe;
pub(crate) mod request_guards;
mod routing;
mod sharing;
mod suites;
mod tls;

use loadline_model::{Intent, Labels, ObjectRef, Service, Stated};
pub(crate) use suites::is_built_in_policy;
pub(crate) use tls::wants_tls;

use crate::setting::Setting;
use crate::settings::Settings;
use crate::tables::native::SPLITS_FROM;

pub(crate) fn intent(
    name: &ObjectRef,
    service: &Service,
    previous: Option<&Intent>,
    settings: &mut Settings<'_>,
) -> Option<Intent> {
    // Each part runs even after another has failed, so that one reading reports every error.
    let sharing = sharing::sharing(service, previous, settings);
    let front = kubelb::front(service, sharing.is_some(), settings);
    let groups = sharing::groups(service, settings);
    let placement = placement::placement(service, settings);
    let access = access::access(service, settings);
    let mut listeners = listener::listeners(name, service, settings)?;
    let rule_conditions = routing::add_rules(&mut listeners, previous, settings);
    let (plan, split) = (settings.stated(Setting::Plan, None), routing::split(settings));
    sharing::assign_groups(&mut listeners, service, sharing.as_ref(), settings);
    let dns_name = settings.stated::<String>(Setting::DnsName, None);
    // The frozen keys were applied before any key was read. This only marks the key as used.
    settings.stated::<Vec<String>>(Setting::FrozenKeys, None);
    // The planner reads this key, on a Service of any type. This only marks the key as used.
    settings.stated::<String>(SPLITS_FROM, None);
    let intent = Intent {
        route: None,
        front,
        dns_name: dns_name.map(|Stated { key, value }| Stated { key, value: value.to_ascii_lowercase() }),
        labels: Labels {
            name: settings.get(Setting::DisplayName, None),
            tags: settings.get(Setting::Tags, None).unwrap_or_default(),
        },
        project: settings.stated(Setting::Project, None),
        bandwidth: settings.stated(Setting::Bandwidth, None),
        member_rules: members::rules(settings),
        readiness_gate: members::readiness_gate(name, settings),
        sharing,
        groups,
        node_selector: settings.stated(Setting::NodeSelector, None),
        remembered: std::mem::take(&mut settings.remembered),
        dialect: settings.dialect.name.into(),
        placement: placement?,
        access,
        listeners,
        plan,
        split,
    };
    let mut intent = kubelb::complete(intent, name, service, settings)?;
    rule_conditions.iter().for_each(|(port, conditions)| intent.set_rule_conditions(*port, conditions));
    filters::add_filters(&mut intent, settings);
    request_guards::add_guards(&mut intent, service, settings);
    Some(intent)
}
