//! A table, printed as Markdown row by row, and kept as JSON if that is asked for.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::Args;

pub struct Table<'a> {
    name: &'static str,
    columns: &'a [&'a str],
    json: Option<&'a Path>,
}

/// A text, a figure, a range of two, or null.
pub type Cell = Value;

impl<'a> Table<'a> {
    pub fn start(name: &'static str, about: &str, columns: &'a [&'a str], args: &'a Args) -> Self {
        println!("\n{about}\n\n| {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len() - 1));
        Self { name, columns, json: args.json.first().map(PathBuf::as_path) }
    }

    pub fn row(&self, cells: &[Cell]) {
        assert_eq!(cells.len(), self.columns.len());
        println!("| {} |", cells.iter().map(in_words).collect::<Vec<_>>().join(" | "));
        if let Some(path) = self.json {
            let mut tables = read(path);
            let mut rows = tables[self.name].as_array().cloned().unwrap_or_default();
            rows.retain(|row| row[self.columns[0]] != cells[0]);
            rows.push(self.columns.iter().copied().zip(cells.iter().cloned()).collect());
            tables[self.name] = rows.into();
            fs::write(path, format!("{tables:#}\n")).unwrap();
        }
    }
}

pub fn read(path: &Path) -> Value {
    fs::read(path).map_or(json!({}), |bytes| serde_json::from_slice(&bytes).unwrap())
}

/// Three digits are more than any figure here can be trusted for.
fn in_words(cell: &Cell) -> String {
    match (cell, cell.as_f64().filter(|_| cell.is_f64())) {
        (_, Some(figure)) => {
            format!("{figure:.*}", [10.0, 100.0].iter().filter(|bound| figure.abs() < **bound).count())
        }
        (Value::Array(ends), _) => ends.iter().map(in_words).collect::<Vec<_>>().join(" to "),
        (Value::String(text), _) => text.clone(),
        (Value::Null, _) => String::new(),
        (other, _) => other.to_string(),
    }
}
