use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Generous, since it only bounds a failure.
const PATIENCE: Duration = Duration::from_secs(60);

/// Reads `observe` until `holds`, and returns that value.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut observe: impl FnMut() -> T, holds: impl Fn(&T) -> bool) -> T {
    let start = Instant::now();
    loop {
        let seen = observe();
        if holds(&seen) {
            return seen;
        }
        assert!(start.elapsed() < PATIENCE, "never saw {what}; last saw {seen:#?}");
        std::thread::sleep(Duration::from_millis(10).max(start.elapsed() / 20));
    }
}

#[track_caller]
pub fn until_equal<T: Debug + PartialEq<E>, E: Debug>(observe: impl FnMut() -> T, expected: E) {
    until(&format!("{expected:?}"), observe, |seen| *seen == expected);
}

#[track_caller]
pub fn until_ok<T: Debug, E: Debug>(what: &str, observe: impl FnMut() -> Result<T, E>) -> T {
    until(what, observe, Result::is_ok).unwrap()
}

#[track_caller]
pub fn until_err<T: Debug, E: Debug>(what: &str, observe: impl FnMut() -> Result<T, E>) -> E {
    until(what, observe, Result::is_err).unwrap_err()
}
