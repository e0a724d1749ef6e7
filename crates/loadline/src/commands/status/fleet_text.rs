//! The verdicts and the machines of a status, as text for people.

use loadline_model::printable;

use super::text::{capped, rest, strings};
use crate::admin::dashboard::MAX_RULES;
use crate::admin::view::{BalancerView, Health, MachineView, StatusView, Traffic};
use crate::output::table;

pub fn state(health: &Option<Health>) -> &'static str {
    health.as_ref().map_or("-", |health| health.state.name())
}

fn fault(name: &str, health: &Health) -> String {
    printable(&format!("{name} is {}: {}", health.state.in_words(), health.explanation())) + "\n"
}

/// A line for each balancer and route that is not serving, with the worst first.
pub fn faults(status: &StatusView) -> String {
    let name = |balancer: &BalancerView| format!("{}/{}", balancer.namespace, balancer.unique_name());
    let balancers = status.balancers.iter().filter_map(|balancer| Some((balancer, balancer.health.as_ref()?)));
    let balancers = balancers.filter(|(_, health)| !health.is_serving()).map(|(view, health)| (name(view), health));
    let mut all: Vec<_> =
        balancers.chain(status.routes.iter().map(|route| (route.full_name(), &route.health))).collect();
    all.sort_by_key(|(_, health)| std::cmp::Reverse(health.state));
    let (shown, more) = capped(all, MAX_RULES, |_| true);
    let lines: String = shown.iter().map(|(name, health)| fault(name, health)).collect();
    if lines.is_empty() { lines } else { format!("\n{lines}{}", rest("", more, "faults")) }
}

/// The lines under a balancer's title.
pub fn summary(balancer: &BalancerView) -> String {
    let Traffic { open, served, errors, refused, bytes } = balancer.traffic;
    let health = balancer.health.iter().map(|health| match health.is_serving() {
        true => "It is serving.\n".into(),
        false => fault("It", health),
    });
    let traffic =
        format!("Traffic: {served} served, {errors} errors, {refused} refused by source, {open} open, {bytes} bytes\n");
    health.chain((!balancer.listeners.is_empty()).then_some(traffic)).collect()
}

/// Each machine's share. A machine that runs alone has no table.
pub fn machines(status: &StatusView) -> String {
    if status.machines.len() < 2 {
        return String::new();
    }
    let row = |machine: &&MachineView| {
        let Some(answer) = machine.answer else { return strings([&machine.name, "?", "?", "?", "?", "?"]) };
        let Traffic { open, served, errors, bytes, .. } = answer.traffic;
        let counts = [answer.addresses_held as u64, open, served, errors, bytes].map(|count| count.to_string());
        std::iter::once(machine.name.clone()).chain(counts).collect()
    };
    let is_of_note = |machine: &&MachineView| machine.answer.is_none_or(|answer| answer.traffic != Traffic::default());
    let (shown, more) = capped(&status.machines, MAX_RULES, is_of_note);
    let header = strings(["MACHINE", "ADDRESSES", "OPEN", "SERVED", "ERRORS", "BYTES"]);
    let rows: Vec<_> = std::iter::once(header).chain(shown.iter().map(row)).collect();
    let silent: String = status.silence_in_words().iter().take(MAX_RULES).map(|line| printable(line) + "\n").collect();
    format!("\n{}{}{silent}", table("", &rows), rest("", more, "machines"))
}
