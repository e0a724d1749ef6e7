//! A status in words, for `status` and the dashboard alike.

use std::net::IpAddr;

use loadline_proxy::LATENCY_BOUNDS;

use super::view::{
    AddressView, BalancerView, BgpPeerView, CertificateView, ListenerView, MemberView, ProbeView, RuleView,
    SettingView, ShareView,
};

/// The most networks to show. A list that excludes a few networks can allow hundreds.
const MAX_NETWORKS: usize = 8;

impl BgpPeerView {
    pub fn in_words(&self) -> String {
        let bfd = self.bfd_up.map_or("", |is_up| if is_up { ", BFD up" } else { ", BFD down" });
        let problem = self.problem.as_ref().map(|why| format!(": {}", loadline_model::printable(why)));
        format!("{}{bfd}{}", if self.up { "up" } else { "down" }, problem.unwrap_or_default())
    }
}

fn joined(items: impl Iterator<Item = String>) -> String {
    Some(items.collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty()).unwrap_or_else(|| "-".into())
}

impl BalancerView {
    /// The name that no other balancer of the namespace has.
    pub fn unique_name(&self) -> &str {
        self.alias.as_ref().unwrap_or(&self.name)
    }

    pub fn address_list(&self) -> String {
        joined(self.addresses.iter().map(IpAddr::to_string))
    }

    pub fn port_list(&self) -> String {
        let of_first_address =
            self.listeners.iter().filter(|listener| Some(&listener.address) == self.addresses.first());
        joined(of_first_address.map(|listener| format!("{}/{}", listener.ports(), listener.protocol)))
    }

    /// The listeners that this balancer opened itself, so that those on a shared address count once.
    pub fn own_listeners(&self) -> impl Iterator<Item = &ListenerView> {
        let opener = self.host.as_ref().map(|_| format!("{}/{}", self.namespace, self.name));
        self.listeners.iter().filter(move |listener| listener.guest == opener)
    }

    pub fn source_in_words(&self, setting: &SettingView) -> String {
        match &setting.source {
            Some(source) if *source == setting.key => "that key".into(),
            Some(source) => loadline_model::printable(source),
            None => format!("the {} dialect", self.dialect),
        }
    }

    /// The members up and in total, over all of a Gateway's groups, or else for the listener with the fewest up.
    pub fn members_up(&self) -> String {
        if let Some(members) = &self.members {
            return format!("{}/{}", members.up, members.total);
        }
        let worst = self.listeners.iter().min_by_key(|listener| listener.members_up);
        joined(worst.map(|listener| format!("{}/{}", listener.members_up, listener.members_total)).into_iter())
    }
}

impl AddressView {
    pub fn in_words(&self) -> String {
        match (&self.problem, &self.holder) {
            (Some(problem), _) => format!("not served: {problem}"),
            (None, Some(holder)) if self.lacks_members => {
                format!("held by {holder}, and not published: it has no usable member")
            }
            (None, Some(holder)) if self.announce == "BGP" => {
                format!("announced over BGP by {holder}, and by every machine that can")
            }
            (None, Some(holder)) => format!("held by {holder}"),
            (None, None) => "waiting for a holder".into(),
        }
    }
}

impl ListenerView {
    pub fn ports(&self) -> String {
        self.range.map_or_else(|| self.port.to_string(), |[first, last]| format!("{first}-{last}"))
    }

    /// Why clients fail now, as far as the balancer can tell.
    pub fn faults(&self) -> Vec<String> {
        let outcome = if self.mode.starts_with("http") { "gets 503" } else { "is refused" };
        if self.rules.iter().any(|rule| rule.owner.is_some()) {
            let mut faults: Vec<String> = self.rules.iter().flat_map(|rule| self.route_faults(rule)).collect();
            // A rule is listed once for each of its hostnames and matches.
            faults.sort();
            faults.dedup();
            return faults;
        }
        let fault = |rule: &RuleView| {
            let members: Vec<_> =
                rule.shares.iter().filter(|share| share.weight > 0).flat_map(|share| self.members_of(share)).collect();
            let why = match members.len() {
                _ if members.iter().any(|member| member.is_usable()) => return None,
                0 => "it has no member".into(),
                1 => "its one member is down, draining or of weight 0".into(),
                count => format!("all its {count} members are down, draining or of weight 0"),
            };
            let rest = if self.rules.len() > 1 { "what no rule takes" } else { "every client" };
            Some(format!("{} {outcome}: {why}", rule.matcher.as_deref().unwrap_or(rest)))
        };
        // Beside rules, a last route that names nobody is meant to refuse, as for an unknown hostname.
        let is_meant_to_serve =
            |rule: &&RuleView| rule.matcher.is_some() || !rule.shares.is_empty() || self.rules.len() == 1;
        self.rules.iter().filter(|_| self.redirect_port.is_none()).filter(is_meant_to_serve).filter_map(fault).collect()
    }

    pub fn members_of(&self, share: &ShareView) -> &[MemberView] {
        self.members.get(share.members[0]..share.members[1]).unwrap_or_default()
    }

    pub fn responses_in_words(&self) -> Option<String> {
        let classes = (1..).zip(self.responses).filter(|(_, count)| *count > 0);
        let classes = joined(classes.map(|(digit, count)| format!("{count} of {digit}xx")));
        Some(format!("{classes}; half began {}, and 99% {}", self.latency(0.5)?, self.latency(0.99)?))
    }

    /// The bound within which this share of all responses began.
    fn latency(&self, share: f64) -> Option<String> {
        let (all, mut so_far) = (Some(self.latencies.iter().sum::<u64>()).filter(|all| *all > 0)?, 0);
        let reaches = |count: &u64| {
            so_far += count;
            so_far as f64 >= all as f64 * share
        };
        let bound = LATENCY_BOUNDS.get(self.latencies.iter().position(reaches)?);
        Some(bound.map_or("later than 10 s".into(), |bound| format!("within {} ms", bound / 1000)))
    }

    pub fn path_in_words(&self) -> String {
        let overflow = (self.overflowed > 0).then(|| format!("; {} packets found no room there", self.overflowed));
        format!("{}, since {}{}", self.path, self.path_reason, overflow.unwrap_or_default())
    }

    pub fn in_words(&self) -> String {
        if let Some(error) = &self.error {
            return error.clone();
        }
        let method = match (self.redirect_port, self.scheduler) {
            (Some(port), _) => format!("redirects to {port}"),
            _ if self.affinity => "client affinity".into(),
            (None, scheduler) => scheduler.map_or("forwards nothing".into(), |scheduler| scheduler.to_string()),
        };
        let mut words = format!("{}, {method}, {} open, {} in all", self.mode, self.open, self.accepted);
        let refusals = [
            (self.refused_by_access, "by source"),
            (self.refused_for_no_member, "for want of a member"),
            (self.refused_for_unknown_name, "for a server name that nothing serves"),
            (self.refused_at_limit, "at the limit"),
        ];
        words.extend(
            refusals.iter().filter(|(count, _)| *count > 0).map(|(count, why)| format!(", {count} refused {why}")),
        );
        words.extend(self.allow.as_ref().map(|networks| match networks.is_empty() {
            true => "; open to nobody".into(),
            false if networks.len() > MAX_NETWORKS => format!("; open only to {} networks", networks.len()),
            false => format!("; open only to {}", networks.join(", ")),
        }));
        words
    }
}

impl CertificateView {
    pub fn in_words(&self) -> String {
        let days = self.not_after.map(|not_after| (not_after - crate::run::unix_time()).div_euclid(86_400));
        match days {
            None => format!("{}: not there yet, so handshakes fail", self.source),
            Some(..0) => format!("{}: {}, expired", self.source, self.names.join(" ")),
            Some(days) => {
                let issuer = self.issuer.as_ref().map_or(String::new(), |issuer| format!(", issued by {issuer}"));
                format!("{}: {}, good for {days} days{issuer}", self.source, self.names.join(" "))
            }
        }
    }
}

impl MemberView {
    pub fn is_usable(&self) -> bool {
        self.weight > 0 && !["down", "draining"].contains(&self.state.as_str())
    }

    pub fn probe_in_words(&self) -> String {
        let words = |probe: &ProbeView| {
            format!("{} {} s ago: {}", if probe.passed { "passed" } else { "failed" }, probe.seconds_ago, probe.detail)
        };
        joined(self.last_probe.iter().map(words))
    }
}
