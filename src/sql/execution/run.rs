//! Runs a plan, within its user's share of the machine and its own limits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::execute_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::sql::error::{CANCELLED, INTERNAL};
use crate::sql::{Plan, Progress, Resources, Session, SqlError};

/// For threads that plan SQL, which recurses. Only what is used of it takes memory.
const STACK_BYTES: usize = 256 << 20;

/// A query that loses a worker before its first row starts again, on those left.
const TRIES_ON_WORKERS: usize = 3;

/// What fails only on workers: a stage has waited ten minutes for its start, or has lost what was known of its input's order.
const FAULTS_OF_WORKERS: [&str; 2] = ["waiting for the plan to be set", "expression to be ordered"];

pub type Rows = BoxStream<'static, Result<RecordBatch, SqlError>>;

/// A runtime whose threads can plan SQL.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()
}

/// Where one user's queries compute. With threads of their own, the system shares the cores fairly between users, and a
/// heavy query holds up no socket and no subscription.
#[derive(Clone)]
pub struct Share {
    runtime: Handle,
    /// A query holds one only while it computes, and not while its client reads.
    turns: Arc<Semaphore>,
}

impl Share {
    /// Its threads live as long as the process.
    pub fn new(queries_at_once: usize) -> std::io::Result<Self> {
        let runtime = Box::leak(Box::new(runtime()?)).handle().clone();
        Ok(Self { runtime, turns: Arc::new(Semaphore::new(queries_at_once)) })
    }

    /// The caller's own runtime.
    pub fn unlimited() -> Self {
        Self { runtime: Handle::current(), turns: Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)) }
    }
}

impl Session {
    /// Dropping the stream stops the query.
    pub fn run(&self, plan: Plan) -> Rows {
        let ((batches, mut receiver), unwanted) = (mpsc::channel(1), CancellationToken::new());
        let (resources, turns) = (self.resources.clone(), self.share.turns.clone());
        let query = Query { plan, resources, turns, batches, unwanted: unwanted.clone(), has_given_rows: false };
        let running = query.run(self.context.state());
        let stops = unwanted.drop_guard();
        let ending = futures::stream::once(AbortOnDropHandle::new(self.share.runtime.spawn(running))).filter_map(
            |ended| async { ended.unwrap_or_else(|error| Err(SqlError::new(INTERNAL, error))).err().map(Err) },
        );
        let rows = futures::stream::poll_fn(move |context| {
            let _stops = &stops;
            receiver.poll_recv(context)
        })
        .map(Ok)
        .chain(ending)
        .boxed();
        self.resources.query_time.into_iter().fold(rows, within)
    }
}

/// Only the time spent waiting for rows counts, so a slow reader does not run out of it.
fn within(rows: Rows, limit: Duration) -> Rows {
    let next = move |(mut rows, left): (Rows, Duration)| async move {
        let started = Instant::now();
        let Ok(batch) = tokio::time::timeout(left, rows.try_next()).await else {
            let problem = format!(
                "canceling statement due to statement timeout, after {limit:?}; narrow it, or raise query_time or statement_timeout"
            );
            return Err(SqlError::new(CANCELLED, problem));
        };
        Ok(batch?.map(|batch| (batch, (rows, left.saturating_sub(started.elapsed())))))
    };
    futures::stream::try_unfold((rows, limit), next).boxed()
}

struct Query {
    plan: Plan,
    resources: Resources,
    turns: Arc<Semaphore>,
    batches: mpsc::Sender<RecordBatch>,
    unwanted: CancellationToken,
    has_given_rows: bool,
}

impl Query {
    async fn run(mut self, state: SessionState) -> Result<(), SqlError> {
        let mut tries_left = TRIES_ON_WORKERS;
        while let Some(cluster) = &self.resources.cluster
            && let mut spread = state.clone()
            && let Some(crew) = cluster.enlist(&mut spread, &self.plan.views).await?
        {
            let Err(error) = self.give_rows(spread).await else {
                crew.report_to(&Progress::of(state.config())).await;
                return Ok(());
            };
            let Some(loss) = crew.loss().await else {
                if self.has_given_rows || !FAULTS_OF_WORKERS.iter().any(|text| error.message.contains(text)) {
                    return Err(error);
                }
                Progress::of(state.config())
                    .warn("the query ran again without workers: they could not run a part of it".into());
                break;
            };
            tries_left -= 1;
            if self.has_given_rows || tries_left == 0 {
                return Err(loss);
            }
        }
        self.give_rows(state).await
    }

    async fn give_rows(&mut self, mut state: SessionState) -> Result<(), SqlError> {
        let turn = self.turns.acquire().await;
        state.mark_start_execution();
        let runtime = super::limit(state.config_mut(), self.resources.query_memory, self.unwanted.clone())?;
        let task = Arc::new(TaskContext::from(&state).with_runtime(runtime));
        let plan = state.create_physical_plan(&self.plan.logical()?).await?;
        let mut rows: Rows = execute_stream(plan, task)?.err_into().boxed();
        let mut next = rows.try_next().await;
        drop(turn);
        while let Some(batch) = next?
            && self.batches.send(batch).await.is_ok()
        {
            self.has_given_rows = true;
            let _turn = self.turns.acquire().await;
            next = rows.try_next().await;
        }
        Ok(())
    }
}
