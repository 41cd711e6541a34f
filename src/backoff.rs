//! Pauses between tries that keep failing.

use std::time::{Duration, Instant};

const SHORTEST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(5);
/// A failure after so long without one starts afresh.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Backoff {
    last: Option<(Instant, Duration)>,
}

impl Backoff {
    /// About twice the last pause.
    pub fn next_pause(&mut self) -> Duration {
        let recent = self.last.filter(|(when, _)| when.elapsed() < FORGOTTEN_AFTER);
        let pause = recent.map_or(SHORTEST, |(_, pause)| LONGEST.min(pause * 2));
        self.last = Some((Instant::now(), pause));
        pause.mul_f64(rand::random_range(0.5..1.0))
    }
}
