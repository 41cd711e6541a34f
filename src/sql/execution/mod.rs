//! From a plan to rows. Every query, SQL view and worker's task goes through the same rules, which `optimizer` lists.

mod barrier;
mod bounded;
mod cooperative;
mod join;
mod memory;
pub mod optimizer;
mod run;
mod share;
mod size;
mod subplan;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::SessionConfig;

pub use barrier::{hidden_error, hidden_warning, hide_error};
pub use bounded::{BoundedExec, metered};
pub use join::AdaptiveJoinExec;
use memory::QueryMemory;
pub use memory::SharedMemory;
pub use run::Rows;
pub use share::{Share, runtime};
pub use subplan::Subplan;

use super::governor::Governor;

/// What the operators of one run of a query share.
struct Run {
    memory: Arc<QueryMemory>,
    /// Those that are running, which divide that memory.
    joins: AtomicUsize,
    governor: Governor,
}

impl Run {
    fn new(governor: Governor, shared: Arc<SharedMemory>) -> Arc<Self> {
        let memory = Arc::new(QueryMemory::new(governor.clone(), shared));
        Arc::new(Self { memory, joins: AtomicUsize::new(0), governor })
    }

    fn of(context: &TaskContext) -> Arc<Self> {
        context.session_config().get_extension().unwrap_or_else(|| Self::new(Governor::default(), Arc::default()))
    }
}

/// Holds what runs under this configuration to the query's memory, and stops it once it is unwanted.
pub fn limit(config: &mut SessionConfig, governor: &Governor, shared: Arc<SharedMemory>) -> Result<Arc<RuntimeEnv>> {
    let run = Run::new(governor.clone(), shared);
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(run.memory.clone());
    config.set_extension(run);
    config.options_mut().extensions.insert(governor.clone());
    runtime.with_max_temp_directory_size(u64::MAX).build_arc()
}
