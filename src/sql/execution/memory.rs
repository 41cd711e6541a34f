//! One query's memory, and what it shares with others: first with its user's other queries, and then with everyone's.
//!
//! In DataFusion's own pools all operators draw on one amount. A sort that merges what it has spilled then takes all
//! that is free, and the next one fails, with nothing of its own to spill. Here each sort has a share to itself.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool, MemoryReservation};

use crate::sql::SqlError;
use crate::sql::error::OUT_OF_MEMORY;
use crate::sql::governor::Governor;

/// Enough for a few batches.
const LEAST_SHARE: usize = 16 << 20;
/// So many operators of one query get that. More of them divide as much between them.
const FULL_SHARES: usize = 16;
/// So little is never refused, whatever others hold.
const NEXT_TO_NOTHING: usize = 4 << 20;

/// A bound on many queries together.
#[derive(Debug)]
pub struct SharedMemory {
    bytes: usize,
    used: AtomicUsize,
    /// Those that hold more than next to nothing.
    heavy_queries: AtomicUsize,
    outer: Option<Arc<Self>>,
}

impl Default for SharedMemory {
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

impl SharedMemory {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, used: AtomicUsize::new(0), heavy_queries: AtomicUsize::new(0), outer: None }
    }

    /// One user's queries always leave some for the others.
    pub fn for_one_user(self: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self { outer: Some(self.clone()), ..Self::new(self.bytes / 4 * 3) })
    }

    fn levels(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |level| level.outer.as_deref())
    }

    fn free(&self) -> usize {
        self.levels().map(|level| level.bytes.saturating_sub(level.used.load(Relaxed))).min().unwrap_or(0)
    }

    /// Half of an even part, since a sort takes twice its share while it merges.
    fn fair_part(&self) -> usize {
        self.levels().map(|level| level.bytes / (2 * level.heavy_queries.load(Relaxed)).max(1)).min().unwrap_or(0)
    }
}

#[derive(Debug)]
pub struct QueryMemory {
    governor: Governor,
    shared: Arc<SharedMemory>,
    used: AtomicUsize,
    is_heavy: AtomicBool,
    spillers: AtomicUsize,
    /// For operators that cannot spill, such as an aggregate into one array.
    common: GreedyMemoryPool,
}

impl QueryMemory {
    pub fn new(governor: Governor, shared: Arc<SharedMemory>) -> Self {
        Self {
            common: GreedyMemoryPool::new(governor.query_memory.max(LEAST_SHARE)),
            governor,
            shared,
            used: AtomicUsize::new(0),
            is_heavy: AtomicBool::new(false),
            spillers: AtomicUsize::new(0),
        }
    }

    /// What it may hold before it spills. That is less while many others run.
    pub fn allowance(&self) -> usize {
        let within_reach = self.used.load(Relaxed).saturating_add(self.shared.free());
        self.governor.query_memory.min(self.shared.fair_part().min(within_reach).max(NEXT_TO_NOTHING))
    }

    /// `None` for an operator that draws on the common amount.
    fn share(&self, reservation: &MemoryReservation) -> Option<usize> {
        let consumer = reservation.consumer();
        let share = || {
            let spillers = self.spillers.load(Relaxed).max(1);
            (LEAST_SHARE * FULL_SHARES / spillers.max(FULL_SHARES)).max(self.allowance() / spillers)
        };
        match consumer.can_spill() {
            true => Some(share()),
            // It must be able to hold all that its sort has gathered, with the keys.
            false => ["ExternalSorterMerge", "SortPreservingMerge"]
                .iter()
                .any(|name| consumer.name().starts_with(name))
                .then(|| 2 * LEAST_SHARE.max(self.governor.query_memory / self.spillers.load(Relaxed).max(1))),
        }
    }

    fn add(&self, bytes: usize) {
        let is_heavy = self.used.fetch_add(bytes, Relaxed) + bytes > NEXT_TO_NOTHING;
        let turns_heavy = is_heavy && !self.is_heavy.swap(true, Relaxed);
        for level in self.shared.levels() {
            level.used.fetch_add(bytes, Relaxed);
            level.heavy_queries.fetch_add(turns_heavy.into(), Relaxed);
        }
    }

    fn remove(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
        self.shared.levels().for_each(|level| _ = level.used.fetch_sub(bytes, Relaxed));
    }
}

impl Drop for QueryMemory {
    fn drop(&mut self) {
        let was_heavy = usize::from(*self.is_heavy.get_mut());
        self.shared.levels().for_each(|level| _ = level.heavy_queries.fetch_sub(was_heavy, Relaxed));
    }
}

/// Memory that an operator holds within a budget of its own, and that still counts towards the shared bounds.
pub struct Held {
    memory: Arc<QueryMemory>,
    bytes: AtomicUsize,
}

impl Held {
    pub fn new(memory: Arc<QueryMemory>) -> Self {
        Self { memory, bytes: AtomicUsize::new(0) }
    }

    pub fn set(&self, bytes: usize) {
        self.memory.add(bytes);
        self.memory.remove(self.bytes.swap(bytes, Relaxed));
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.memory.remove(*self.bytes.get_mut());
    }
}

impl fmt::Display for QueryMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl MemoryPool for QueryMemory {
    fn name(&self) -> &str {
        "query memory"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.spillers.fetch_add(consumer.can_spill().into(), Relaxed);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.spillers.fetch_sub(consumer.can_spill().into(), Relaxed);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        if self.share(reservation).is_none() {
            self.common.grow(reservation, bytes);
        }
        self.add(bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        if self.share(reservation).is_none() {
            self.common.shrink(reservation, bytes);
        }
        self.remove(bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.governor.check()?;
        let size = reservation.size() + bytes;
        let is_crowded = bytes > self.shared.free() && self.used.load(Relaxed) + bytes > NEXT_TO_NOTHING;
        let can_spill = reservation.consumer().can_spill();
        match self.share(reservation) {
            // One that holds nothing has nothing to spill.
            Some(_) if reservation.size() == 0 && (can_spill || !is_crowded) => {}
            _ if is_crowded && !can_spill => {
                let problem = "the running queries together need more memory than they may use; try again later, \
                               or raise total_query_memory";
                return Err(SqlError::new(OUT_OF_MEMORY, problem).into());
            }
            Some(share) if size > share || is_crowded => {
                return resources_err!("{} has used its share", reservation.consumer().name());
            }
            Some(_) => {}
            // Other operators may have overdrawn the common amount.
            None if size <= NEXT_TO_NOTHING => self.common.grow(reservation, bytes),
            None => self.common.try_grow(reservation, bytes)?,
        }
        self.add(bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.used.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reservation(user: &Arc<SharedMemory>) -> MemoryReservation {
        let pool: Arc<dyn MemoryPool> = Arc::new(QueryMemory::new(Governor::new(256 << 20), user.clone()));
        MemoryConsumer::new("array_agg").register(&pool)
    }

    #[test]
    fn queries_share_a_bound_of_which_one_user_cannot_take_all() {
        let total = Arc::new(SharedMemory::new(400 << 20));
        let [greedy, other] = [(); 2].map(|()| total.for_one_user());
        let first = reservation(&greedy);
        first.try_grow(250 << 20).unwrap();
        assert!(reservation(&greedy).try_grow(100 << 20).is_err());
        let others = reservation(&other);
        others.try_grow(150 << 20).unwrap();
        assert!(reservation(&other).try_grow(10 << 20).is_err());
        assert!(reservation(&other).try_grow(1 << 20).is_ok());
        drop((first, others));
        assert_eq!((total.used.load(Relaxed), total.heavy_queries.load(Relaxed)), (0, 0));
    }
}
