//! From a plan to rows. Every query, SQL view and worker's task goes through the same rules, which `optimizer` lists.

mod join;
mod memory;
pub mod optimizer;
mod run;
mod subplan;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionConfig;
use tokio_util::sync::CancellationToken;

pub use join::AdaptiveJoinExec;
pub use run::{Rows, Share, runtime};
pub use subplan::Subplan;

/// What the operators of one run of a query share.
#[derive(Default)]
struct Run {
    query_memory: usize,
    /// Those that are running, which divide that memory.
    joins: AtomicUsize,
    unwanted: CancellationToken,
}

/// Holds what runs under this configuration to the memory, and stops it once it is unwanted.
pub fn limit(config: &mut SessionConfig, query_memory: usize, unwanted: CancellationToken) -> Result<Arc<RuntimeEnv>> {
    config.set_extension(Arc::new(Run { query_memory, joins: AtomicUsize::new(0), unwanted }));
    memory::runtime(query_memory)
}
