pub struct Summary {
    pub least: f64,
    pub median: f64,
    /// The 99th percentile.
    pub tail: f64,
    pub most: f64,
}

impl Summary {
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        let mut samples: Vec<f64> = samples.into_iter().collect();
        samples.sort_by(f64::total_cmp);
        let last = samples.len() - 1;
        Self {
            least: samples[0],
            median: f64::midpoint(samples[last / 2], samples[last.div_ceil(2)]),
            tail: samples[last - last / 100],
            most: samples[last],
        }
    }
}
