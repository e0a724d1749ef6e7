//! The median ratios of several runs as bars, in SVG. The scale is logarithmic, so that half and double look alike.

use serde_json::Value;

use crate::summary::Summary;
use crate::workload::Workload;
use crate::{Args, report};

const LEFT: f64 = 380.0;
const A_DOUBLING: f64 = 110.0;
const ROW: usize = 24;

pub fn run(args: &Args) {
    let runs: &Vec<Value> = &args.json.iter().map(|path| report::read(path)).collect();
    let tables = runs.first().expect("the chart needs --json");
    let series = [
        ("kernel", "Direct ratio", "Direct, beside kube-proxy"),
        ("kernel", "NAT ratio", "NAT"),
        ("proxy", "Ratio", "Proxy"),
    ];
    let bars = series.into_iter().zip(["#1a7f37", "#6aa84f", "#0969da"]).flat_map(|((table, column, way), colour)| {
        let rows = tables[table].as_array().into_iter().flatten();
        // What the kernel path adds to a bulk transfer is within the noise, and can come out below zero.
        let rows = rows.filter(move |row| table != "kernel" || row["Workload"] != Workload::Bulk.label());
        rows.map(move |row| {
            let all = runs.iter().flat_map(|run| run[table].as_array().into_iter().flatten());
            let alike = all.filter(|other| other["Workload"] == row["Workload"]);
            let ratios = Summary::of(alike.map(|other| other[column].as_f64().unwrap()));
            (format!("{way}: {}", row["Workload"].as_str().unwrap()), ratios, colour)
        })
    });
    let bars: Vec<_> = bars.collect();
    let (height, x) = (ROW * bars.len() + 70, |ratio: f64| (LEFT + A_DOUBLING * ratio.log2()).round());
    println!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="800" height="{height}" font-family="sans-serif" font-size="13">"#
    );
    println!(r#"<rect width="100%" height="100%" fill="white"/>"#);
    println!(
        r#"<text x="10" y="22" font-weight="bold">The cheapest peer's CPU over Loadline's; longer is better</text>"#
    );
    for ratio in [1.0, 2.0, 4.0, 8.0] {
        println!(r##"<path d="M{} 34V{}" stroke="#ccc"/>"##, x(ratio), height - 28);
        println!(r#"<text x="{}" y="{}" text-anchor="middle">{ratio}×</text>"#, x(ratio), height - 12);
    }
    for ((label, Summary { median: ratio, least, most, .. }, colour), top) in bars.into_iter().zip((40..).step_by(ROW))
    {
        let (start, end) = (x(ratio.min(1.0)), x(ratio.max(1.0)));
        println!(r#"<text x="10" y="{}">{label}</text>"#, top + 13);
        println!(r#"<rect x="{start}" y="{top}" width="{}" height="17" fill="{colour}"/>"#, end - start + 1.0);
        println!(r#"<text x="{}" y="{}">{least:.2} to {most:.2}</text>"#, end + 6.0, top + 13);
    }
    println!("</svg>");
}
