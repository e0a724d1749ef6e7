//! The last fifteen minutes, as lines.

use crate::admin::view::History;

pub struct Chart {
    pub title: &'static str,
    pub class: &'static str,
    pub total: u64,
    /// The highest rate of any step, for each second.
    pub peak: String,
    /// The points of an SVG polyline, in a box that is as wide as the whole steps and 1 high.
    pub points: String,
}

impl History {
    pub(super) fn charts(&self) -> [Chart; 3] {
        [("Served", "served", &self.served), ("Errors", "errors", &self.errors), ("Bytes", "bytes", &self.bytes)].map(
            |(title, class, counts)| {
                // The last step is under way, so it would always look like a fall.
                let whole = || (0..Self::STEPS - 1).map(|step| counts.get(step).copied().unwrap_or(0));
                let highest = whole().max().unwrap_or(0) as f64;
                let point = |(step, count)| format!("{step},{:.3}", 1.0 - count as f64 / highest.max(1.0));
                Chart {
                    title,
                    class,
                    total: counts.iter().sum(),
                    peak: format!("{:.1}", highest / Self::STEP_SECONDS as f64),
                    points: whole().enumerate().map(point).collect::<Vec<_>>().join(" "),
                }
            },
        )
    }
}
