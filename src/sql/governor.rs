//! Lets code that never waits, such as the planner or a function on one batch, learn that its query is no longer wanted,
//! and how much memory it may take.
//!
//! Such code is far from any session, so the governor is found on the thread. Whoever calls it sets that with
//! [`Governor::run`]. DataFusion carries it to functions in its options, also on workers.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};

use super::SqlError;
use super::error::{CANCELLED, Computed, OUT_OF_MEMORY, TOO_LARGE};

/// What one call may always make for one batch of rows.
const LEAST_ROOM: usize = 64 << 20;
/// Arrow's offsets end at 2 GiB.
const MOST_ROOM: usize = 1 << 30;

thread_local! {
    static CURRENT: RefCell<Option<Governor>> = const { RefCell::new(None) };
    /// The bytes that the running call may make.
    static ROOM: Cell<usize> = const { Cell::new(LEAST_ROOM) };
}

/// Copies govern the same query.
#[derive(Debug, Clone, Default)]
pub struct Governor {
    is_stopped: Arc<AtomicBool>,
    pub query_memory: usize,
}

/// Stops the query when it is dropped.
pub struct StopOnDrop(pub Governor);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// What the thread had before, which it gets back even after a panic.
struct Outer(Option<Governor>, usize);

impl Drop for Outer {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
        ROOM.set(self.1);
    }
}

impl Governor {
    pub fn new(query_memory: usize) -> Self {
        Self { is_stopped: Arc::default(), query_memory }
    }

    /// That of the running code, or else one that never stops.
    pub fn current() -> Self {
        CURRENT.with_borrow(Clone::clone).unwrap_or_default()
    }

    pub fn of(options: &ConfigOptions) -> Self {
        options.extensions.get().cloned().unwrap_or_else(Self::current)
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    #[inline]
    pub fn check(&self) -> Computed<()> {
        if self.is_stopped.load(Relaxed) { Err(stopped()) } else { Ok(()) }
    }

    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        self.run_on(&[], work)
    }

    /// For a call on arguments of these sizes. Wide rows are no fault of the function's, so it may make about as much as
    /// it is given, but a chain of calls must not double that again and again.
    pub fn run_on<T>(&self, argument_bytes: &[usize], work: impl FnOnce() -> T) -> T {
        let own = LEAST_ROOM.max(self.query_memory / 2);
        let largest = argument_bytes.iter().copied().max().unwrap_or(0);
        let room = (own + argument_bytes.iter().sum::<usize>()).min(own.saturating_mul(2).max(largest + largest / 4));
        let _outer = Outer(CURRENT.replace(Some(self.clone())), ROOM.replace(room.min(MOST_ROOM)));
        work()
    }
}

#[cold]
fn stopped() -> SqlError {
    SqlError::new(CANCELLED, "the query was stopped")
}

/// Fails if the running query is no longer wanted.
pub fn check() -> Computed<()> {
    CURRENT.with_borrow(|governor| governor.as_ref().map_or(Ok(()), Governor::check))
}

/// Fails if the running call may not make so many bytes.
#[inline]
pub fn check_size(bytes: usize) -> Computed<()> {
    if bytes <= LEAST_ROOM || bytes <= ROOM.get() { Ok(()) } else { Err(no_room()) }
}

#[cold]
fn no_room() -> SqlError {
    match ROOM.get() {
        MOST_ROOM => {
            SqlError::new(TOO_LARGE, "the values of one expression come to more than 1 GiB at once; make them shorter")
        }
        _ => SqlError::new(
            OUT_OF_MEMORY,
            "the values of one expression need more memory than the query may use; make them shorter, or raise query_memory",
        ),
    }
}

impl ConfigExtension for Governor {
    const PREFIX: &'static str = "lakeview";
}

/// It has no settings.
impl ExtensionOptions for Governor {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, _: &str) -> datafusion::error::Result<()> {
        datafusion::common::config_err!("there is no setting {key}")
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        Vec::new()
    }
}
