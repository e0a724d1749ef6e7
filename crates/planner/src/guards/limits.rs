//! Limits on each client's requests.

use loadline_model::{Allow, Owner, Rate, RateLimit, RateLimitSettings, hash_bytes};

use super::{GuardFault, Part, networks};

const DEFAULT_BURST_MULTIPLIER: u32 = 5;
const DEFAULT_STATUS: u16 = 429;

pub(super) fn rate_limit(settings: &RateLimitSettings, owner: &Owner) -> Result<RateLimit, GuardFault> {
    let counts = [settings.per_second, settings.per_minute, settings.at_once];
    if counts == [None; 3] || counts.contains(&Some(0)) {
        return Err(Part::RateLimit.fault("must have a limit, and each limit must be at least 1"));
    }
    let mut limit = RateLimit::default();
    limit.status = settings.status.unwrap_or(DEFAULT_STATUS);
    if !(400..=599).contains(&limit.status) {
        return Err(Part::RateLimit.fault(format!("has the status {}, which must be 400 to 599", limit.status)));
    }
    let multiplier = settings.burst_multiplier.unwrap_or(DEFAULT_BURST_MULTIPLIER);
    let rate = |requests: u32, seconds| Rate::new(requests, seconds, requests.saturating_mul(multiplier));
    limit.rates.extend(settings.per_second.map(|requests| rate(requests, 1)));
    limit.rates.extend(settings.per_minute.map(|requests| rate(requests, 60)));
    limit.at_once = settings.at_once;
    limit.exempt = networks(&settings.exempt, Part::RateLimit)?.map(Allow::only);
    limit.zone = hash_bytes(owner.to_string().as_bytes());
    Ok(limit)
}
