//! A plan that is a table to the plan around it, so that the optimiser cannot see into it. It is planned by the same rules.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::bounded::execute_bounded;
use super::cooperative::cooperative;
use super::share::plan_apart;
use super::{Run, barrier};
use crate::cells::conformed;
use crate::read::Spool;
use crate::sql::SqlError;
use crate::sql::error::INTERNAL;

type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Debug, Clone)]
pub struct Subplan {
    plan: Arc<LogicalPlan>,
    schema: SchemaRef,
    /// `None` if each reader runs the plan itself.
    shared: Option<Arc<Mutex<SharedRows>>>,
    /// For a security barrier, the SQL view, of whose errors the user learns only the kind.
    hidden_view: Option<String>,
}

#[derive(Default)]
struct SharedRows {
    spool: Spool,
    /// `None` until the first reader comes.
    source: Option<stream::Fuse<Batches>>,
    /// Every reader must meet it, or would take the rows before it for all.
    failure: Option<Arc<DataFusionError>>,
}

impl fmt::Debug for SharedRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SharedRows")
    }
}

impl Subplan {
    fn streamed(plan: LogicalPlan) -> Self {
        let fields =
            plan.schema().fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
        Self {
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            plan: Arc::new(plan),
            shared: None,
            hidden_view: None,
        }
    }

    pub fn barrier(plan: LogicalPlan, view: String) -> Self {
        Self { hidden_view: Some(view), ..Self::streamed(plan) }
    }

    /// It runs once, as far as its fastest reader asks, and its rows are kept for the others.
    pub fn shared(plan: LogicalPlan) -> Self {
        Self { shared: Some(Arc::default()), ..Self::streamed(plan) }
    }

    /// A physical plan runs only once, and a recursive query asks for the rows again and again. So each run plans anew.
    fn run(&self, state: &SessionState, context: Arc<TaskContext>) -> Batches {
        let Self { plan, schema, hidden_view, .. } = self.clone();
        let state = state.clone();
        let started = async move {
            let planning = async move { Ok(state.create_physical_plan(&plan).await?) };
            let plan = plan_apart(&Handle::current(), &Run::of(&context).governor, planning).await?;
            execute_bounded(plan, context)
        };
        let batches = stream::once(started).try_flatten().map(move |batch| Ok(conformed(&batch?, &schema)?));
        let Some(view) = hidden_view else { return batches.boxed() };
        // A panic's message may quote a value too.
        let batches = AssertUnwindSafe(batches).catch_unwind().map(move |batch| {
            let batch: Result<_> = batch.unwrap_or_else(|_| Err(SqlError::new(INTERNAL, "a panic").into()));
            batch.map_err(|error| barrier::hide_error(&view, &error.into()).into())
        });
        batches.boxed()
    }

    fn read(&self, state: &SessionState, context: Arc<TaskContext>) -> Batches {
        let own_run = self.run(state, context);
        let Some(shared) = self.shared.clone() else { return own_run };
        let next = move |(index, own_run): (usize, Option<Batches>)| {
            let shared = shared.clone();
            // In a task of its own, so that a reader that is not being polled cannot keep the lock from the others.
            let fetching = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
                shared.lock().await.get(index, own_run).await
            }));
            async move {
                let batch = fetching.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
                Ok(batch.map(|batch| (batch, (index + 1, None))))
            }
        };
        stream::try_unfold((0, Some(own_run)), next).boxed()
    }
}

impl SharedRows {
    async fn get(&mut self, index: usize, own_run: Option<Batches>) -> Result<Option<RecordBatch>> {
        self.source = self.source.take().or(own_run.map(StreamExt::fuse));
        if let Some(batch) = self.spool.get(index) {
            return Ok(Some(batch?));
        }
        if let (None, Some(source)) = (&self.failure, &mut self.source) {
            let Some(batch) = source.next().await else { return Ok(None) };
            match batch.and_then(|batch| Ok(self.spool.push(batch.clone()).map(|()| batch)?)) {
                Ok(batch) => return Ok(Some(batch)),
                Err(error) => self.failure = Some(Arc::new(error)),
            }
        }
        self.failure.clone().map_or(Ok(None), |failure| Err(DataFusionError::Shared(failure)))
    }
}

#[async_trait]
impl TableProvider for Subplan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        state: &dyn Session,
        columns: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let state: &SessionState = state.as_any().downcast_ref().expect("DataFusion has one kind of session");
        let state = state.clone();
        let subplan = self.clone();
        let columns = columns.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        stream_as_plan(Arc::new(self.schema.project(&columns)?), move |context| {
            let columns = columns.clone();
            subplan.read(&state, context).map(move |batch| Ok(batch?.project(&columns)?)).boxed()
        })
    }
}

/// `open` is called each time that the plan runs.
pub fn stream_as_plan(
    schema: SchemaRef,
    open: impl Fn(Arc<TaskContext>) -> Batches + Send + Sync + 'static,
) -> Result<Arc<dyn ExecutionPlan>> {
    let partition = Arc::new(Opened { schema: schema.clone(), open });
    Ok(Arc::new(StreamingTableExec::try_new(schema, vec![partition], None, [], false, None)?))
}

struct Opened<F> {
    schema: SchemaRef,
    open: F,
}

impl<F> fmt::Debug for Opened<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Opened")
    }
}

impl<F: Fn(Arc<TaskContext>) -> Batches + Send + Sync> PartitionStream for Opened<F> {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        cooperative(self.schema.clone(), (self.open)(context))
    }
}
