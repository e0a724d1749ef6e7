use std::net::IpAddr;

use loadline_model::{AddressWish, Diagnostic, DualStack, Family, Placement, Scope, Service, Stated, Zones, quoted};

use crate::grammar::{Value, Word};
use crate::setting::Setting;
use crate::settings::Settings;

const IP_FIELD: &str = "spec.loadBalancerIP";

pub(super) fn placement(service: &Service, settings: &mut Settings<'_>) -> Option<Placement> {
    let fixed = fixed_addresses(service, settings);
    let reserving_key = settings.stated::<Vec<IpAddr>>(Setting::ReservedAddress, None).map(|reserved| reserved.key);
    let stated = settings.get::<Value>(Setting::Families, None);
    let families = match stated {
        Some(Value::Word(Word::Family(family))) => vec![family],
        Some(Value::Word(Word::DualStack)) => vec![Family::IPv4, Family::IPv6],
        _ => families(service, &fixed),
    };
    let may_do_without = service.dual_stack == Some(DualStack::Prefer) && stated != Some(Value::Word(Word::DualStack));
    let ipv6_scope = families.contains(&Family::IPv6).then(|| settings.get(Setting::Ipv6Scope, None)).flatten();
    for Stated { key, value } in fixed.iter().filter(|fixed| !families.contains(&Family::of(fixed.value))) {
        let fields = if settings.is_for_a_gateway {
            "loadline.io/ip-families"
        } else {
            "spec.ipFamilies or spec.ipFamilyPolicy"
        };
        let (noun, family) = (settings.noun, Family::of(*value));
        let message = format!("{key} asks for {value}, but the {noun} has no {family}; set {fields}");
        settings.report(Diagnostic::error("family_mismatch", key, message));
    }
    let wish = |(index, &family): (usize, &Family)| {
        let fixed = fixed.iter().find(|fixed| Family::of(fixed.value) == family).cloned();
        let required = index == 0 || fixed.is_some() || !may_do_without;
        let reserved = fixed.as_ref().is_some_and(|fixed| Some(&fixed.key) == reserving_key.as_ref());
        AddressWish { family, fixed, required, reserved, scope: ipv6_scope.filter(|_| family == Family::IPv6) }
    };
    let (zones, pool) = (zones(settings), settings.stated(Setting::Pool, None));
    Some(Placement {
        stays_in_zone: zones.is_some() && settings.get(Setting::CrossZone, None) == Some(false),
        zones,
        keep: settings.get(Setting::Keep, None)?,
        scope_stated: settings.stated::<Scope>(Setting::Scope, None).is_some(),
        scope: settings.get(Setting::Scope, None)?,
        preferred_pool: pool.is_none().then(|| settings.stated(Setting::PreferredPool, None)).flatten(),
        pool,
        sharing_key: settings.stated(Setting::SharingKey, None),
        addresses: families.iter().enumerate().map(wish).collect(),
    })
}

fn zones(settings: &mut Settings<'_>) -> Option<Stated<Zones>> {
    let Stated { key, value } = settings.given(Setting::Zones, None)?;
    let value = match value {
        Some(Zones::All(_)) => Zones::All(settings.stated(Setting::Subnets, None)),
        listed => listed?,
    };
    Some(Stated { key, value })
}

fn fixed_addresses(service: &Service, settings: &mut Settings<'_>) -> Vec<Stated<IpAddr>> {
    let named = settings.stated::<Vec<IpAddr>>(Setting::Addresses, None);
    let mut fixed: Vec<Stated<IpAddr>> = match named.or_else(|| settings.stated(Setting::ReservedAddress, None)) {
        Some(Stated { key, value }) => value.into_iter().map(|value| Stated { key: key.clone(), value }).collect(),
        None => Vec::new(),
    };
    let Some(text) = &service.load_balancer_ip else { return fixed };
    let Ok(value) = text.trim().parse::<IpAddr>() else {
        let message = format!("{IP_FIELD} is {}, but must be one IP address", quoted(text));
        settings.report(Diagnostic::error("invalid_address", IP_FIELD, message));
        return fixed;
    };
    match fixed.iter().find(|other| Family::of(other.value) == Family::of(value)) {
        Some(other) if other.value != value => {
            let message = format!("{IP_FIELD} is {value}, but {} asks for {}; remove one", other.key, other.value);
            settings.report(Diagnostic::error("conflicting_keys", IP_FIELD, message));
        }
        Some(_) => {}
        None => fixed.push(Stated { key: IP_FIELD.into(), value }),
    }
    fixed
}

/// An API server fills in `spec.ipFamilies`. A manifest in a folder may leave it to the addresses that it names.
fn families(service: &Service, fixed: &[Stated<IpAddr>]) -> Vec<Family> {
    let mut families = service.families.clone();
    if families.is_empty() {
        families.extend(fixed.iter().map(|fixed| Family::of(fixed.value)));
    }
    let first = families.first().copied().unwrap_or(Family::IPv4);
    if families.len() > 1 || service.dual_stack.is_some() { vec![first, first.other()] } else { vec![first] }
}
