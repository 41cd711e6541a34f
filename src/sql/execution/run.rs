//! Runs a plan, within its user's share of the machine and its own limits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::execution::{SessionState, TaskContext};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::Share;
use super::bounded::execute_bounded;
use super::share::{plan_apart, timed_out};
use crate::sql::error::INTERNAL;
use crate::sql::governor::{Governor, StopOnDrop};
use crate::sql::{Plan, Progress, Resources, Session, SqlError};

/// A query that loses a worker before its first row starts again, on those left.
const TRIES_ON_WORKERS: usize = 3;

/// What fails only on workers: a stage has waited ten minutes for its start, or has lost what was known of its input's order.
const FAULTS_OF_WORKERS: [&str; 2] = ["waiting for the plan to be set", "expression to be ordered"];

pub type Rows = BoxStream<'static, Result<RecordBatch, SqlError>>;

impl Session {
    /// Dropping the stream stops the query.
    pub fn run(&self, plan: Plan) -> Rows {
        let (batches, mut receiver) = mpsc::channel(1);
        let governor = Governor::new(self.resources.query_memory);
        let stops = StopOnDrop(governor.clone());
        let planning_time = plan.planning_time;
        let resources = self.resources.clone();
        let query = Query { plan, resources, share: self.share.clone(), batches, governor, has_given_rows: false };
        let running = query.run(self.context.state());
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
        self.resources.query_time.into_iter().fold(rows, |rows, limit| within(rows, limit, planning_time))
    }
}

/// Only the time spent waiting for rows counts, so a slow reader does not run out of it.
fn within(rows: Rows, limit: Duration, spent: Duration) -> Rows {
    let next = move |(mut rows, left): (Rows, Duration)| async move {
        let started = Instant::now();
        let batch = tokio::time::timeout(left, rows.try_next()).await.map_err(|_| timed_out(limit))?;
        Ok(batch?.map(|batch| (batch, (rows, left.saturating_sub(started.elapsed())))))
    };
    futures::stream::try_unfold((rows, limit.saturating_sub(spent)), next).boxed()
}

struct Query {
    plan: Plan,
    resources: Resources,
    share: Share,
    batches: mpsc::Sender<RecordBatch>,
    governor: Governor,
    has_given_rows: bool,
}

impl Query {
    async fn run(mut self, state: SessionState) -> Result<(), SqlError> {
        // After a failure, parts of it may still be computing.
        let _stops = StopOnDrop(self.governor.clone());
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
        let turn = self.share.turns.acquire().await;
        let runtime = super::limit(state.config_mut(), &self.governor, self.share.memory.clone())?;
        // This copies the options for the plan's functions, so the governor must be among them by now.
        state.mark_start_execution();
        let task = Arc::new(TaskContext::from(&state).with_runtime(runtime));
        let plan = self.plan.clone();
        let planning = async move { Ok(state.create_physical_plan(&plan.logical()?).await?) };
        let plan = plan_apart(&self.share.runtime, &self.governor, planning).await?;
        let mut rows: Rows = execute_bounded(plan, task)?.err_into().boxed();
        let mut next = rows.try_next().await;
        drop(turn);
        while let Some(batch) = next?
            && self.batches.send(batch).await.is_ok()
        {
            self.has_given_rows = true;
            let _turn = self.share.turns.acquire().await;
            next = rows.try_next().await;
        }
        Ok(())
    }
}
