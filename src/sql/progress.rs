//! What a session's scans have done so far.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;

const MOST_WARNINGS: usize = 100;

#[derive(Default)]
pub struct Progress {
    pub scans: AtomicU64,
    /// By the views' own filters, and then by the query's too.
    pub files_taken: AtomicU64,
    pub files_to_read: AtomicU64,
    pub files_read: AtomicU64,
    pub rows: AtomicU64,
    /// With the count of those that were not kept.
    warnings: Mutex<(Vec<String>, usize)>,
}

/// A worker's progress, as it goes to the agent.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Tally {
    counts: [u64; 4],
    warnings: (Vec<String>, usize),
}

impl Progress {
    pub(super) fn of(config: &SessionConfig) -> Arc<Self> {
        config.get_extension().unwrap_or_default()
    }

    fn counts(&self) -> [&AtomicU64; 4] {
        [&self.files_taken, &self.files_to_read, &self.files_read, &self.rows]
    }

    pub(super) fn tally(&self) -> Tally {
        Tally { counts: self.counts().map(|count| count.load(Relaxed)), warnings: self.warnings.lock().clone() }
    }

    pub(super) fn add(&self, Tally { counts, warnings: (kept, more) }: Tally) {
        self.counts().into_iter().zip(counts).for_each(|(own, count)| _ = own.fetch_add(count, Relaxed));
        kept.into_iter().for_each(|warning| self.warn(warning));
        self.warnings.lock().1 += more;
    }

    /// The same warning is given once, so one that hides its files does not count them.
    pub(super) fn warn(&self, warning: String) {
        let (kept, more) = &mut *self.warnings.lock();
        match kept.len() {
            _ if kept.contains(&warning) => {}
            ..MOST_WARNINGS => kept.push(warning),
            _ => *more += 1,
        }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        let (mut warnings, more) = std::mem::take(&mut *self.warnings.lock());
        warnings.extend((more > 0).then(|| format!("skipped {more} more bad files")));
        warnings
    }
}
