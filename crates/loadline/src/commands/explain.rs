use std::process::ExitCode;

use anyhow::{Result, anyhow};
use loadline_dialects::{Explanation, explain, explanations, nearest_key};
use loadline_model::quoted;
use serde_json::{Value, json};

use crate::cli::{ExplainArgs, Format};
use crate::output::{print, print_json, table};

pub fn run(args: &ExplainArgs) -> Result<ExitCode> {
    let find = |key: &String| {
        explain(key).ok_or_else(|| anyhow!("{} is not a key; the nearest is {}", quoted(key), nearest_key(key)))
    };
    match (args.key.as_ref().map(find).transpose()?, args.output) {
        (Some(key), Format::Text) => print(&page(&key))?,
        (Some(key), Format::Json) => print_json(&json!({"keys": [as_json(key)]}))?,
        (None, Format::Text) => print(&index())?,
        (None, Format::Json) => print_json(&json!({"keys": explanations().map(as_json).collect::<Vec<_>>()}))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn index() -> String {
    let header = ["KEY", "DEFAULT", "VALUES"].map(String::from).to_vec();
    let rows = explanations().map(|key| vec![key.key, key.row.default.unwrap_or("-").into(), key.values]);
    table("", &std::iter::once(header).chain(rows).collect::<Vec<_>>())
}

fn page(key: &Explanation) -> String {
    let facts = [
        ("Dialect:", Some(key.dialect)),
        ("Values:", Some(&key.values)),
        ("Default:", Some(key.row.default.unwrap_or("none"))),
        ("One port:", key.per_port.as_deref()),
        ("Example:", Some(key.row.example)),
    ];
    let rows: Vec<_> = facts.into_iter().filter_map(|(name, fact)| Some(vec![name.into(), fact?.into()])).collect();
    format!("{}\n\n{}\n\n{}", key.key, key.behaviour(), table("  ", &rows))
}

fn as_json(key: Explanation) -> Value {
    json!({
        "key": key.key,
        "dialect": key.dialect,
        "values": key.values,
        "default": key.row.default,
        "perPort": key.per_port,
        "example": key.row.example,
        "behaviour": key.behaviour(),
    })
}
