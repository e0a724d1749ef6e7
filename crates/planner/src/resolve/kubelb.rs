//! The members that a LoadBalancer lists. A tenant chooses them, so each is checked against the addresses that tenants
//! must not reach.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use loadline_model::{Family, Host, Hosts, Listener, MemberPlan, MemberTier, ObjectRef, Record, quoted};

use super::Resolver;
use crate::world::View;

/// A listener's members, of both IP families.
pub(crate) fn kubelb_members(view: &View<'_>, record: &Record, listener: &Listener) -> Vec<SocketAddr> {
    Resolver::new(view, record).tenant_members(listener, None).into_iter().map(|member| member.address).collect()
}

impl Resolver<'_> {
    /// The listed members of `family`, or those of the other family if `family` has none.
    pub fn tenant_members(&mut self, listener: &Listener, family: Option<Family>) -> Vec<MemberPlan> {
        let mut found = BTreeSet::new();
        for target in listener.targets.iter().flatten() {
            for host in self.hosts(&target.hosts) {
                found.extend(self.addresses_of(host).into_iter().map(|ip| SocketAddr::new(ip, target.port)));
            }
        }
        let stated = self.record.intent.member_rules.family;
        found.retain(|member| {
            stated.is_none_or(|wanted| wanted == Family::of(member.ip())) && self.may_reach(*member, listener)
        });
        if let Some(family) = family.filter(|family| found.iter().any(|member| Family::of(member.ip()) == *family)) {
            found.retain(|member| Family::of(member.ip()) == family);
        }
        found.into_iter().map(|address| MemberPlan::new(address, 1, MemberTier::Ready, None)).collect()
    }

    fn hosts(&mut self, hosts: &Hosts) -> Vec<Host> {
        let list = match hosts {
            Hosts::Listed(hosts) => return hosts.clone(),
            Hosts::Reference(list) => ObjectRef::new(&self.record.service.namespace, list),
        };
        let Some(written) = self.view.host_list(&list) else {
            if !self.view.options().assume_ids {
                self.report(
                    "unknown_addresses",
                    format!(
                        "there is no Addresses object {} in its namespace, so that group has no members",
                        quoted(&list.name)
                    ),
                );
            }
            return Vec::new();
        };
        let skip = |resolver: &mut Self, problem| {
            resolver.report("member_skipped", format!("an entry of the Addresses {list} is left out: it {problem}"))
        };
        written.iter().filter_map(|host| host.read().map_err(|problem| skip(self, problem)).ok()).collect()
    }

    fn addresses_of(&mut self, host: Host) -> Vec<IpAddr> {
        let name = match host {
            Host::Ip(ip) => return vec![ip],
            Host::Name(name) => name,
        };
        let answer = self.view.resolved(&name);
        if answer.is_some_and(Vec::is_empty) {
            self.report("member_skipped", format!("{name} is left out: it does not resolve"));
        }
        answer.cloned().unwrap_or_default()
    }

    /// Whether the tenant may reach `member`. The probe's port is checked too, since it may differ from the member's.
    fn may_reach(&mut self, member: SocketAddr, listener: &Listener) -> bool {
        let (ip, view) = (member.ip(), self.view);
        let ends = listener.range.iter().flat_map(|range| [*range.start(), *range.end()]);
        let ports = ends.chain([member.port()]).chain(listener.policy.probe.as_ref().and_then(|probe| probe.port));
        let bar = view.tenant_bar(ip, &self.record.service.namespace).or_else(|| view.machine_bar(ip, ports));
        let Some(why) = bar else { return self.may_forward_to(member, listener) };
        self.report("member_skipped", format!("{member} is left out: {why}"));
        false
    }
}
