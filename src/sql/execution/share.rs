//! One user's share of the machine.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::SharedMemory;
use crate::sql::error::{CANCELLED, Computed, INTERNAL, TOO_COMPLEX};
use crate::sql::governor::{Governor, StopOnDrop};
use crate::sql::{Session, SqlError};

/// For threads that plan SQL, which recurses. Only what is used of it takes memory.
const STACK_BYTES: usize = 256 << 20;
/// For one step of planning, whatever the query's own time limit.
const LONGEST_PLANNING: Duration = Duration::from_secs(30);

/// A runtime whose threads can plan SQL.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()
}

/// Where one user's queries are planned and computed. With threads of their own, the system shares the cores fairly
/// between users, and a heavy query holds up no socket and no subscription.
#[derive(Clone)]
pub struct Share {
    pub(super) runtime: Handle,
    /// A query holds one only while it computes, and not while its client reads.
    pub(super) turns: Arc<Semaphore>,
    pub(super) memory: Arc<SharedMemory>,
}

impl Share {
    /// Its threads live as long as the process.
    pub fn new(queries_at_once: usize, total_memory: &Arc<SharedMemory>) -> std::io::Result<Self> {
        let runtime = Box::leak(Box::new(runtime()?)).handle().clone();
        Ok(Self { runtime, turns: Arc::new(Semaphore::new(queries_at_once)), memory: total_memory.for_one_user() })
    }

    /// The caller's own runtime.
    pub fn unlimited() -> Self {
        let turns = Arc::new(Semaphore::new(Semaphore::MAX_PERMITS));
        Self { runtime: Handle::current(), turns, memory: Arc::default() }
    }
}

pub(super) fn timed_out(limit: Duration) -> SqlError {
    let problem = format!(
        "canceling statement due to statement timeout, after {limit:?}; narrow it, or raise query_time or statement_timeout"
    );
    SqlError::new(CANCELLED, problem)
}

/// Planning never waits, and so gets a thread to itself. Otherwise it would hold up all else on the runtime.
pub(super) async fn plan_apart<T: Send + 'static>(
    runtime: &Handle,
    governor: &Governor,
    planning: impl Future<Output = Computed<T>> + Send + 'static,
) -> Computed<T> {
    let governor = governor.clone();
    let planned = runtime.spawn_blocking(move || governor.run(|| Handle::current().block_on(planning)));
    let too_long =
        |_| SqlError::new(TOO_COMPLEX, format!("the query takes more than {LONGEST_PLANNING:?} to plan; simplify it"));
    tokio::time::timeout(LONGEST_PLANNING, planned)
        .await
        .map_err(too_long)?
        .map_err(|error| SqlError::new(INTERNAL, error))?
}

impl Session {
    /// Plans on the user's threads, in one of their turns and within the query's time. Dropping the future stops it.
    pub(in crate::sql) async fn planning<T: Send + 'static, F: Future<Output = Computed<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Self) -> F,
    ) -> Computed<T> {
        let governor = StopOnDrop(Governor::new(self.resources.query_memory));
        let work = work(self.clone());
        let planned = async {
            let turn = self.share.turns.clone().acquire_owned().await;
            let in_turn = async move {
                let _turn = turn;
                work.await
            };
            plan_apart(&self.share.runtime, &governor.0, in_turn).await
        };
        match self.resources.query_time {
            Some(limit) => tokio::time::timeout(limit, planned).await.map_err(|_| timed_out(limit))?,
            None => planned.await,
        }
    }
}
