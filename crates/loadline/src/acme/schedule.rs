//! When a certificate is ordered, and when a failed order is tried again. Times are seconds.

use std::ops::Range;

use loadline_model::{Certificate, hash_bytes};

use super::State;

pub(super) const HOUR: i64 = 3600;
pub(super) const WEEK: i64 = 7 * 24 * HOUR;
const MAX_PAUSE: i64 = 6 * HOUR;
/// Let's Encrypt suspends a name that goes on failing several times a day.
const HOURLY_FAILURES: u32 = 48;
/// The first pause between certificates that the CA wants replaced as soon as it has issued them.
const EARLY_RENEWAL_PAUSE: i64 = 30;

/// When one `part` of the certificate's lifetime is left.
fn with_left(certificate: &Certificate, part: i64) -> i64 {
    certificate.not_after - (certificate.not_after - certificate.not_before) / part
}

/// Whether at most a third of the certificate's lifetime is left.
pub(super) fn is_old(certificate: &Certificate, now: i64) -> bool {
    now >= with_left(certificate, 3)
}

/// When someone should look at a certificate that has not been renewed. Loadline and cert-manager renew before that.
pub fn alert_time(certificate: &Certificate) -> i64 {
    with_left(certificate, 6).max(certificate.not_after - 2 * WEEK)
}

/// A time in the CA's window, which every machine chooses alike.
pub(super) fn time_in(window: Range<i64>, certificate: &Certificate) -> i64 {
    let start = window.start.max(certificate.not_before).min(window.end);
    let length = window.end.min(certificate.not_after).saturating_sub(start).max(1);
    start + (hash_bytes(certificate.chain.as_bytes()) % length as u64) as i64
}

/// The pause after the `count`th failure in a row.
pub(super) fn pause(first: i64, count: u32) -> i64 {
    if count > HOURLY_FAILURES { MAX_PAUSE } else { HOUR.min(first << (2 * (count - 1).min(10))) }
}

impl State {
    fn renewal_time(&self, certificate: &Certificate) -> i64 {
        let Some(suggested) = self.details.renew_at else { return with_left(certificate, 3) };
        let pause =
            Some(self.details.early_renewals).filter(|count| *count > 0).map(|count| pause(EARLY_RENEWAL_PAUSE, count));
        suggested.max(pause.map_or(0, |pause| self.details.issued_at + pause)).min(with_left(certificate, 5))
    }

    /// Whether a limit of the operator's holds the order back.
    pub fn is_held(&self) -> bool {
        self.order.failure.as_ref().is_some_and(|failure| failure.count == 0)
    }

    /// A time that is too far ahead is ignored, since a wrong clock wrote it.
    pub(super) fn paused_until(&self, now: i64) -> i64 {
        let retry = self.order.failure.as_ref().filter(|_| !self.is_held()).map(|failure| failure.retry_at);
        let throttle = self.details.throttled_until.filter(|until| *until < now + 2 * WEEK);
        retry.filter(|at| *at < now + 2 * MAX_PAUSE).max(throttle).unwrap_or(0)
    }

    /// When the name is next ordered, which may be in the past. A certificate of another `directory` is replaced.
    pub fn next_attempt(&self, directory: &str, now: i64) -> i64 {
        let is_current =
            self.details.open.is_none() && self.order.directory.as_ref().is_none_or(|issuer| issuer == directory);
        let certificate = self.order.certificate.as_ref().filter(|_| is_current);
        certificate.map_or(0, |certificate| self.renewal_time(certificate)).max(self.paused_until(now))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use loadline_model::{OrderFailure, Private};

    use super::*;

    const DAY: i64 = 24 * HOUR;

    pub fn issued(chain: &str, days: i64) -> State {
        let (chain, key) = (chain.into(), Private(String::new()));
        let mut state = State::default();
        state.order.certificate =
            Some(Certificate { chain, key, names: Vec::new(), not_before: 0, not_after: days * DAY }.into());
        state
    }

    #[test]
    fn pauses_grow_and_one_from_a_clock_far_ahead_is_not_kept() {
        assert_eq!([1, 2, 4, 5, 48, 49].map(|count| pause(30, count)), [30, 120, 1920, HOUR, HOUR, MAX_PAUSE]);
        let is_due_with = |retry_at| {
            let mut state = State::default();
            state.order.failure = Some(OrderFailure { message: String::new(), count: 1, retry_at });
            state.next_attempt("", 100) <= 100
        };
        assert_eq!([100, 101, 100 + MAX_PAUSE, 100 + 24 * HOUR].map(is_due_with), [true, false, false, true]);
    }

    #[test]
    fn a_ca_moves_a_renewal_either_way_but_not_into_a_loop_or_past_the_alert() {
        let renewal = |renew_at, early_renewals| {
            let mut state = issued("", 90);
            (state.details.renew_at, state.details.early_renewals, state.details.issued_at) =
                (renew_at, early_renewals, HOUR);
            state.next_attempt("", HOUR)
        };
        assert_eq!(
            [None, Some(5), Some(65 * DAY), Some(89 * DAY)].map(|at| renewal(at, 0)),
            [60 * DAY, 5, 65 * DAY, 72 * DAY]
        );
        assert_eq!([1, 2, 60].map(|count| renewal(Some(5), count) - HOUR), [30, 120, MAX_PAUSE]);
        let alert = |days| alert_time(&issued("", days).order.certificate.unwrap()) / DAY;
        assert_eq!([6, 45, 90, 365].map(alert), [5, 37, 76, 351]);
    }

    #[test]
    fn a_renewal_is_within_the_window_and_the_lifetime_even_if_the_window_is_nonsense() {
        for chain in ["a", "b", "c", "d"] {
            let certificate = issued(chain, 90).order.certificate.unwrap();
            assert!((DAY..2 * DAY).contains(&time_in(DAY..2 * DAY, &certificate)));
            assert!((0..DAY).contains(&time_in(-9 * DAY..DAY, &certificate)));
            assert_eq!([time_in(-2..-1, &certificate), time_in(Range { start: 9, end: 7 }, &certificate)], [-1, 7]);
        }
    }
}
