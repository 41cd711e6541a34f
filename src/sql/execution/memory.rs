//! One query's memory.
//!
//! In DataFusion's own pools all operators draw on one amount. A sort that merges what it has spilled then takes all
//! that is free, and the next one fails, with nothing of its own to spill. Here each sort has a share to itself.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};

/// Enough for a few batches.
const LEAST_SHARE: usize = 16 << 20;

pub fn runtime(bytes: usize) -> Result<Arc<RuntimeEnv>> {
    let builder = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(QueryMemory::new(bytes)));
    builder.with_max_temp_directory_size(u64::MAX).build_arc()
}

#[derive(Debug)]
struct QueryMemory {
    bytes: usize,
    spillers: AtomicUsize,
    /// For operators that cannot spill, such as a hash join.
    common: GreedyMemoryPool,
}

impl QueryMemory {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, spillers: AtomicUsize::new(0), common: GreedyMemoryPool::new(bytes.max(LEAST_SHARE)) }
    }

    /// `None` for an operator that draws on the common amount.
    fn share(&self, reservation: &MemoryReservation) -> Option<usize> {
        let (consumer, share) =
            (reservation.consumer(), LEAST_SHARE.max(self.bytes / self.spillers.load(Relaxed).max(1)));
        match consumer.can_spill() {
            true => Some(share),
            // It must be able to hold all that its sort has gathered, with the keys.
            false => ["ExternalSorterMerge", "SortPreservingMerge"]
                .iter()
                .any(|name| consumer.name().starts_with(name))
                .then_some(2 * share),
        }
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
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        if self.share(reservation).is_none() {
            self.common.shrink(reservation, bytes);
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        match self.share(reservation) {
            // Others may have overdrawn the common amount, and must not fail one that needs next to nothing.
            None if reservation.size() + bytes <= LEAST_SHARE / 4 => {
                self.common.grow(reservation, bytes);
                Ok(())
            }
            None => self.common.try_grow(reservation, bytes),
            // One that holds nothing has nothing to spill.
            Some(share) if reservation.size() == 0 || reservation.size() + bytes <= share => Ok(()),
            Some(_) => resources_err!("{} has used its share", reservation.consumer().name()),
        }
    }

    fn reserved(&self) -> usize {
        self.common.reserved()
    }
}
