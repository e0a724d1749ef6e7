//! A status in words, for `status` and the dashboard alike.

use std::net::IpAddr;

use loadline_model::ListenerKey;
use loadline_proxy::LATENCY_BOUNDS;

use super::view::{
    AddressView, BalancerView, BgpPeerView, CertificateView, DisagreementView, Figures, Health, ListenerView,
    MemberFigures, MemberView, ProbeView, RuleView, SettingView, ShareView, StatusView, Traffic,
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

    pub fn members_up(&self) -> String {
        joined(self.members.iter().map(|members| format!("{}/{}", members.up, members.total)))
    }
}

impl StatusView {
    /// Names the machines whose figures are missing, if there are any.
    pub fn silence_in_words(&self) -> Vec<String> {
        let silent = self.machines.iter().filter_map(|machine| Some((&machine.name, machine.problem.as_ref()?)));
        silent.map(|(name, why)| format!("The totals lack the machine {name}: {why}.")).collect()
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

    pub fn key(&self) -> ListenerKey {
        ListenerKey { address: (self.address, self.port).into(), protocol: self.protocol }
    }

    /// The fleet's counts.
    pub fn figures(&self) -> &Figures {
        self.fleet.as_ref().unwrap_or(&self.own)
    }

    pub fn traffic(&self) -> Traffic {
        self.figures().traffic(self.mode.starts_with("http"))
    }

    /// The faults of the listener's rules, or else its own.
    pub fn faults(&self) -> Vec<String> {
        let own = self.health.as_ref().filter(|health| !health.is_serving());
        let of_rule = |rule: &RuleView| {
            let health = rule.health.as_ref().filter(|health| !health.is_serving() && Some(*health) != own)?;
            let name = rule.source_in_words().or_else(|| rule.matcher.clone());
            let name = name.or_else(|| (self.rules.len() > 1).then(|| "what no rule takes".into()))?;
            Some(format!("{name} is {}: {}", health.state.in_words(), health.explanation()))
        };
        let mut faults: Vec<String> = self.rules.iter().filter_map(of_rule).collect();
        // A rule is listed once for each of its hostnames and matches.
        faults.sort();
        faults.dedup();
        let is_of_a_rule =
            |own: &Health| self.rules.iter().flat_map(|rule| &rule.health).any(|rule| rule.cause == own.cause);
        let own = own.filter(|own| faults.is_empty() || !is_of_a_rule(own));
        own.map(Health::explanation).into_iter().chain(faults).collect()
    }

    pub fn members_of(&self, share: &ShareView) -> &[MemberView] {
        self.members.get(share.members[0]..share.members[1]).unwrap_or_default()
    }

    pub fn responses_in_words(&self) -> Option<String> {
        let classes = (1..).zip(self.figures().responses).filter(|(_, count)| *count > 0);
        let classes = joined(classes.map(|(digit, count)| format!("{count} of {digit}xx")));
        Some(format!("{classes}; half began {}, and 99% {}", self.latency(0.5)?, self.latency(0.99)?))
    }

    /// The bound within which this share of all responses began.
    fn latency(&self, share: f64) -> Option<String> {
        let (all, mut so_far) = (Some(self.figures().latencies.iter().sum::<u64>()).filter(|all| *all > 0)?, 0);
        let reaches = |count: &u64| {
            so_far += count;
            so_far as f64 >= all as f64 * share
        };
        let bound = LATENCY_BOUNDS.get(self.figures().latencies.iter().position(reaches)?);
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
        let mut words =
            format!("{}, {method}, {} open, {} in all", self.mode, self.figures().open, self.figures().accepted);
        let refusals = [
            (self.figures().refused_by_access, "by source"),
            (self.figures().refused_for_no_member, "for want of a member"),
            (self.figures().refused_for_unknown_name, "for a server name that nothing serves"),
            (self.figures().refused_at_limit, "at the limit"),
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
    /// The fleet's counts.
    pub fn figures(&self) -> &MemberFigures {
        self.fleet.as_ref().unwrap_or(&self.own)
    }

    pub fn is_troubled(&self) -> bool {
        self.state != "up" || self.trouble.is_some() || !self.disagreements.is_empty()
    }

    /// The state, unless `up` would mislead.
    pub fn state_in_words(&self) -> &str {
        match self.state.as_str() {
            "up" if self.trouble.is_some() => "unreachable",
            "up" if self.lacks_probe => "not probed",
            state => state,
        }
    }

    /// The trouble that the last probe doesn't show, and what other machines find.
    pub fn notes(&self) -> Vec<String> {
        let is_shown = |trouble: &String| self.last_probe.as_ref().is_some_and(|probe| probe.detail == *trouble);
        let own = self.trouble.iter().filter(|trouble| !is_shown(trouble));
        let theirs = self.disagreements.iter().map(|DisagreementView { machine, state, trouble }| {
            let state = if state == "up" && trouble.is_some() { "unreachable" } else { state };
            format!("{machine} finds it {state}{}", trouble.as_ref().map(|why| format!(": {why}")).unwrap_or_default())
        });
        own.map(|trouble| format!("it is {}: {trouble}", self.state_in_words())).chain(theirs).collect()
    }

    pub fn probe_in_words(&self) -> String {
        let words = |probe: &ProbeView| {
            format!("{} {} s ago: {}", if probe.passed { "passed" } else { "failed" }, probe.seconds_ago, probe.detail)
        };
        joined(self.last_probe.iter().map(words))
    }
}
