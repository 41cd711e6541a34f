//! Shares the cores: each reading thread keeps to its own file, and borrows the cores that are idle for a large one.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use crate::extract::{Arrays, Builders, Drain, Extractor, Plan};

/// The walkers recurse, though only to a bounded depth.
pub const STACK_BYTES: usize = 16 << 20;

/// Beyond this, reading the file is slower than walking it.
const MOST_ON_ONE_FILE: usize = 16;

/// A helper gives up a piece whose rows have multiplied to so many, or to so much text.
const OVERFULL_ROWS: usize = 256 << 10;
const OVERFULL_BYTES: usize = 16 << 20;

pub fn is_overfull(rows: &Builders) -> bool {
    rows.rows() >= OVERFULL_ROWS || rows.bytes() >= OVERFULL_BYTES
}

/// What has become of a piece.
pub enum Walked<R> {
    ByOwn(R),
    ByHelper(R, Arrays),
    /// It gives more rows than a helper may hold, and a helper cannot pass them on before those of earlier pieces.
    GivenUp,
}

pub static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

static BUSY: AtomicUsize = AtomicUsize::new(0);

static HELPERS: LazyLock<Option<rayon::ThreadPool>> = LazyLock::new(|| {
    let pool = rayon::ThreadPoolBuilder::new().num_threads((*CORES - 1).max(1)).stack_size(STACK_BYTES);
    pool.thread_name(|_| "read-helper".into()).build().ok()
});

/// Counts cores as busy while it lives.
pub struct Busy(usize);

impl Busy {
    pub fn new(cores: usize) -> Self {
        BUSY.fetch_add(cores, Relaxed);
        Self(cores)
    }

    /// Lets others have the caller's core while it waits.
    pub fn except_for<T>(wait: impl FnOnce() -> T) -> T {
        let _idle = Self::new(1usize.wrapping_neg());
        wait()
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        BUSY.fetch_sub(self.0, Relaxed);
    }
}

/// A reading thread's extractor, and those of its helpers.
pub struct Crew {
    pub plan: Arc<Plan>,
    pub own: Extractor,
    helpers: Vec<Extractor>,
}

impl Crew {
    pub fn new(plan: Arc<Plan>) -> Self {
        Self { own: Extractor::new(plan.clone()), plan, helpers: Vec::new() }
    }

    /// How many pieces could be walked at once just now.
    pub fn hands(&self) -> usize {
        (1 + CORES.saturating_sub(BUSY.load(Relaxed).max(1))).min(MOST_ON_ONE_FILE)
    }

    /// Walks the pieces in parallel. The first one's rows stay in `own`, unless `drain` takes them.
    pub fn walk<P: Sync, R: Send>(
        &mut self,
        pieces: &[P],
        walk: &(impl Fn(&mut Extractor, &P, Drain) -> R + Sync),
        drain: Drain,
        is_wanted: &(impl Fn() -> bool + Sync),
    ) -> Vec<Walked<R>> {
        let Some((first, others)) = pieces.split_first() else { return Vec::new() };
        if others.is_empty() {
            return vec![Walked::ByOwn(walk(&mut self.own, first, drain))];
        }
        while self.helpers.len() < others.len() {
            self.helpers.push(Extractor::new(self.plan.clone()));
        }
        let _busy = Busy::new(others.len());
        let mut results: Vec<_> = pieces.iter().map(|_| None).collect();
        let (own_result, other_results) = results.split_at_mut(1);
        let help = |((helper, piece), result): ((&mut Extractor, &P), &mut Option<_>)| {
            let mut gives_up = false;
            let walked = walk(helper, piece, &mut |rows| {
                gives_up = is_overfull(rows) || !is_wanted();
                if gives_up { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            let rows = helper.rows();
            rows.truncate(rows.rows()); // A fault may have left a row half done.
            let rows = rows.finish();
            *result = Some(if gives_up { Walked::GivenUp } else { Walked::ByHelper(walked, rows) });
        };
        let jobs = self.helpers.iter_mut().zip(others).zip(other_results);
        let mut lead = || own_result[0] = Some(Walked::ByOwn(walk(&mut self.own, first, drain)));
        match &*HELPERS {
            Some(pool) => pool.in_place_scope(|scope| {
                jobs.for_each(|job| scope.spawn(|_| help(job)));
                lead();
            }),
            None => {
                lead();
                jobs.for_each(help);
            }
        }
        results.into_iter().flatten().collect()
    }
}
