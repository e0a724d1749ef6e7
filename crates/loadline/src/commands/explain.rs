use std::process::ExitCode;

use anyhow::{Result, anyhow};
use loadline_dialects::{Explanation, explain, explain_classic, explanations, nearest_key, nginx};
use loadline_model::{quoted, shortened};
use serde_json::{Value, json};

use crate::cli::{ExplainArgs, Format};
use crate::output::{print, print_json, table};

/// The most characters of a default in the index, where one long list would widen every row.
const MAX_DEFAULT: usize = 40;

/// What is shown of a key, whichever kind of row it has.
struct Entry {
    key: String,
    dialect: String,
    values: String,
    default: Option<&'static str>,
    per_port: Option<String>,
    example: Option<&'static str>,
    behaviour: String,
    /// The two fields below are only for ingress-nginx's keys.
    verdict: Option<&'static str>,
    place: Option<&'static str>,
}

impl From<Explanation> for Entry {
    fn from(explanation: Explanation) -> Self {
        let behaviour = explanation.behaviour();
        let Explanation { key, dialect, values, per_port, row } = explanation;
        let (default, example) = (row.default, Some(row.example));
        Self { key, dialect, values, default, per_port, example, behaviour, verdict: None, place: None }
    }
}

impl From<&nginx::Key> for Entry {
    fn from(key: &nginx::Key) -> Self {
        let place = match key.place {
            nginx::Place::ConfigMap => "the ConfigMap",
            nginx::Place::IngressClass => "an IngressClass",
            _ if key.is_in_config_map => "an Ingress, or the ConfigMap without the prefix",
            _ => "an Ingress",
        };
        Self {
            key: key.full_name(),
            dialect: nginx::NAME.into(),
            values: key.values(),
            default: key.default,
            per_port: None,
            example: None,
            behaviour: key.behaviour(),
            verdict: Some(key.support.name()),
            place: Some(place),
        }
    }
}

pub fn run(args: &ExplainArgs) -> Result<ExitCode> {
    let all = || explanations().map(Entry::from).chain([acme()]).chain(nginx::keys().map(Entry::from)).collect();
    let entries = args.key.as_deref().map(find).transpose()?.unwrap_or_else(all);
    match (&args.key, args.output) {
        (Some(_), Format::Text) => print(&entries.iter().map(page).collect::<Vec<_>>().join("\n"))?,
        (None, Format::Text) => print(&index(entries))?,
        (_, Format::Json) => print_json(&json!({"keys": entries.iter().map(as_json).collect::<Vec<_>>()}))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// This key is in no dialect's table, since no Service reads it.
fn acme() -> Entry {
    Entry {
        key: loadline_model::ACME_KEY.into(),
        dialect: "native".into(),
        values: "true or false".into(),
        default: Some("false"),
        per_port: None,
        example: None,
        behaviour: "Orders certificates for the hostnames of the listeners that end TLS, or for the hosts in spec.tls."
            .into(),
        verdict: None,
        place: Some("a Gateway, a ListenerSet, a listener's tls.options, or an Ingress"),
    }
}

/// A name without a prefix is a Service's key, if there is one.
fn find(key: &str) -> Result<Vec<Entry>> {
    if let Some(explanation) = explain(key) {
        let classic = explain_classic(&explanation);
        return Ok(std::iter::once(explanation).chain(classic).map(Entry::from).collect());
    }
    if [loadline_model::ACME_KEY, "acme"].contains(&key) {
        return Ok(vec![acme()]);
    }
    let nearest = || nginx::nearest_key(key).unwrap_or_else(|| nearest_key(key));
    let row =
        nginx::explain(key).ok_or_else(|| anyhow!("{} is not a key; the nearest is {}", quoted(key), nearest()))?;
    Ok(vec![row.into()])
}

fn index(entries: Vec<Entry>) -> String {
    let header = ["KEY", "DIALECT", "DEFAULT", "VALUES"].map(String::from).to_vec();
    let default = |key: &Entry| shortened(key.default.unwrap_or("-"), MAX_DEFAULT);
    let rows = entries.into_iter().map(|key| vec![key.key.clone(), key.dialect.clone(), default(&key), key.values]);
    table("", &std::iter::once(header).chain(rows).collect::<Vec<_>>())
}

fn page(key: &Entry) -> String {
    let facts = [
        ("Dialect:", Some(key.dialect.as_str())),
        ("Verdict:", key.verdict),
        ("Set on:", key.place),
        ("Values:", Some(&key.values)),
        ("Default:", Some(key.default.unwrap_or("none"))),
        ("One port:", key.per_port.as_deref()),
        ("Example:", key.example),
    ];
    let rows: Vec<_> = facts.into_iter().filter_map(|(name, fact)| Some(vec![name.into(), fact?.into()])).collect();
    format!("{}\n\n{}\n\n{}", key.key, key.behaviour, table("  ", &rows))
}

fn as_json(key: &Entry) -> Value {
    let mut entry = json!({
        "key": key.key,
        "dialect": key.dialect,
        "values": key.values,
        "default": key.default,
        "perPort": key.per_port,
        "example": key.example,
        "behaviour": key.behaviour,
    });
    if let Some((verdict, place)) = key.verdict.zip(key.place) {
        (entry["verdict"], entry["setOn"]) = (verdict.into(), place.into());
    }
    entry
}
