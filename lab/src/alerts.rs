//! The chart's alert rules, as Prometheus' promtool evaluates them.

use std::process::Command;

use serde_json::json;

use crate::process::output;

pub const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../chart/files/alerts.yaml");

/// Checks how many alerts match each selector after two hours. Each series comes with its values for each minute, in
/// promtool's notation. A selector is such as `alertname="LoadlineMachineDown"`.
#[track_caller]
pub fn assert_firing(series: &[(String, String)], expected: &[(String, usize)]) {
    let input: Vec<_> = series.iter().map(|(series, values)| json!({"series": series, "values": values})).collect();
    let check = |(selector, count): &(String, usize)| {
        let expression = format!(r#"count(ALERTS{{alertstate="firing",{selector}}}) or vector(0)"#);
        json!({"expr": expression, "eval_time": "2h", "exp_samples": [{"labels": "{}", "value": count}]})
    };
    let test = json!({"interval": "1m", "input_series": input, "promql_expr_test": Vec::from_iter(expected.iter().map(check))});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"rule_files": [RULES], "tests": [test]}).to_string()).unwrap();
    output(Command::new("promtool").args(["test", "rules"]).arg(file.path()), "")
        .unwrap_or_else(|said| panic!("{said}"));
}

/// The series of one machine's scrape, as if they never changed.
pub fn steady(machine: &str, metrics: &str) -> Vec<(String, String)> {
    let series = |line: &str| {
        let (series, value) = line.rsplit_once(' ')?;
        let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
        Some((format!(r#"{name}{{instance="{machine}",{labels}"#), format!("{value}+0x120")))
    };
    metrics.lines().filter(|line| !line.starts_with('#')).filter_map(series).collect()
}
