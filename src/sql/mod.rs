//! Read-only SQL on views, by DataFusion. Every door comes through a [`Session`], which sees one user's views.

pub mod dialect;
pub mod error;
mod exactness;
mod memory;
mod prune;
mod scan;
mod schema;
pub mod syntax;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider};
use datafusion::common::DFSchema;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{ExprSchemable, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::sqlparser::ast::{self, Statement};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

pub use error::SqlError;
use schema::SourceSchema;

use crate::catalog::{Catalog, User};
use crate::read::Cache;
use crate::text::did_you_mean;

/// The name of the one database.
pub const DATABASE: &str = "lakeview";

/// For threads that plan SQL, which recurses. Only what is used of it takes memory.
const STACK_BYTES: usize = 256 << 20;

const MAX_WARNINGS: usize = 100;

pub type Rows = BoxStream<'static, Result<RecordBatch, SqlError>>;

pub struct Engine {
    pub catalog: Arc<Catalog>,
    pub cache: Option<Arc<Cache>>,
    /// What one query's sorts, joins and aggregates may hold before they spill to disk.
    pub query_memory: usize,
    /// Where queries compute. With a runtime of their own, a heavy one holds up no socket and no subscription.
    pub runtime: Handle,
}

/// What a session's scans have done so far.
#[derive(Default)]
pub struct Progress {
    pub scans: AtomicU64,
    /// By the views' own filters, and then by the query's too.
    pub files_taken: AtomicU64,
    pub files_to_read: AtomicU64,
    pub files_read: AtomicU64,
    pub rows: AtomicU64,
    /// With the count of those that were not kept.
    warnings: Mutex<(Vec<String>, usize)>,
}

impl Progress {
    fn warn(&self, warning: String) {
        let (kept, more) = &mut *self.warnings.lock();
        if kept.len() < MAX_WARNINGS { kept.push(warning) } else { *more += 1 }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        let (mut warnings, more) = std::mem::take(&mut *self.warnings.lock());
        warnings.extend((more > 0).then(|| format!("skipped {more} more bad files")));
        warnings
    }
}

pub struct Session {
    pub context: SessionContext,
    pub progress: Arc<Progress>,
    query_memory: usize,
    runtime: Handle,
    /// The tables, as a query would name them.
    tables: Vec<String>,
}

impl Engine {
    pub fn session(&self, user: &User) -> Result<Session, SqlError> {
        let progress = Arc::<Progress>::default();
        let only_source = self.catalog.only_source().map(|source| source.name.as_str());
        let mut config = SessionConfig::new()
            .with_default_catalog_and_schema(DATABASE, only_source.unwrap_or("public"))
            .with_create_default_catalog_and_schema(false)
            .with_information_schema(true)
            .with_extension(progress.clone());
        let options = config.options_mut();
        options.sql_parser.parse_float_as_decimal = true;
        options.sql_parser.map_string_types_to_utf8view = false;
        // A hash join then builds all of its table before its first row, so it can be run again if that does not fit.
        options.optimizer.repartition_joins = false;
        // Reading files keeps a few cores busy by itself, and spreading its rows over them would only add copies.
        options.optimizer.enable_round_robin_repartition =
            self.cache.is_some() || options.execution.target_partitions > 4;

        let schemas = MemoryCatalogProvider::new();
        for source in &self.catalog.sources {
            let schema = SourceSchema::new(source, user, self.cache.as_ref());
            if !schema.is_empty() || only_source.is_some() {
                schemas.register_schema(&source.name, Arc::new(schema))?;
            }
        }
        let state = SessionStateBuilder::new()
            .with_config(config)
            .with_default_features()
            .with_type_planner(Arc::new(syntax::Types));
        let context = SessionContext::new_with_state(state.build());
        context.register_catalog(DATABASE, Arc::new(schemas));

        let granted = self.catalog.views().filter(|(source, name, _)| user.may_read(&source.name, name));
        let tables = granted
            .map(|(source, name, _)| only_source.map_or_else(|| format!("{}.{name}", source.name), |_| name.clone()));
        Ok(Session {
            context,
            progress,
            query_memory: self.query_memory,
            runtime: self.runtime.clone(),
            tables: tables.collect(),
        })
    }
}

impl Session {
    /// A session on the same tables, with its own progress.
    pub fn fork(&self) -> Self {
        let (mut state, progress) = (self.context.state(), Arc::<Progress>::default());
        state.config_mut().set_extension(progress.clone());
        Self {
            context: SessionContext::new_with_state(state),
            progress,
            query_memory: self.query_memory,
            runtime: self.runtime.clone(),
            tables: self.tables.clone(),
        }
    }

    /// Whether any source has a view of this name that the user may read.
    pub fn has_view(&self, name: &str) -> bool {
        self.tables.iter().any(|table| {
            table.eq_ignore_ascii_case(name)
                || table.split_once('.').is_some_and(|(_, view)| view.eq_ignore_ascii_case(name))
        })
    }

    /// The type of an expression that reads no column.
    pub fn type_of(&self, expr: ast::Expr) -> Option<DataType> {
        let schema = DFSchema::empty();
        let planned =
            self.context.state().create_logical_expr_from_sql_expr(ast::ExprWithAlias { expr, alias: None }, &schema);
        planned.ok()?.get_type(&schema).ok()
    }

    pub async fn plan(&self, mut statement: Statement) -> Result<LogicalPlan, SqlError> {
        if !syntax::only_reads(&statement) {
            return Err(syntax::read_only());
        }
        dialect::rewrite(&mut statement)?;
        let statement = datafusion::sql::parser::Statement::Statement(Box::new(statement));
        let plan =
            self.context.state().statement_to_plan(statement).await.map_err(|error| self.with_mend(error.into()))?;
        // `SELECT … INTO` and `WITH … INSERT` are queries to the parser.
        let reads = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        reads.verify_plan(&plan).map_err(|_| syntax::read_only())?;
        Ok(exactness::make_exact(plan)?)
    }

    fn with_mend(&self, mut error: SqlError) -> SqlError {
        if error.code == error::NO_SUCH_TABLE {
            let name = error.message.split('\'').nth(1).and_then(|name| name.splitn(3, '.').last()).unwrap_or_default();
            error.message =
                format!("there is no view {name}; {}", did_you_mean(name, self.tables.iter().map(String::as_str)));
        }
        error
    }

    /// Dropping the stream stops the query.
    pub fn run(&self, plan: LogicalPlan) -> Rows {
        let (batches, mut receiver) = mpsc::channel(1);
        let running =
            AbortOnDropHandle::new(self.runtime.spawn(run(self.context.state(), plan, self.query_memory, batches)));
        let ending = futures::stream::once(running).filter_map(|ended| async {
            ended.unwrap_or_else(|error| Err(SqlError::new(error::INTERNAL, error))).err().map(Err)
        });
        futures::stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(ending).boxed()
    }
}

async fn run(
    mut state: SessionState,
    plan: LogicalPlan,
    memory: usize,
    batches: mpsc::Sender<RecordBatch>,
) -> Result<(), SqlError> {
    let mut rows = start(&state, &plan, memory).await?;
    let mut next = rows.try_next().await;
    if next.as_ref().is_err_and(|error| error.code == error::OUT_OF_MEMORY) {
        // Hash joins are faster, but only sort-merge joins spill.
        drop(rows);
        let options = state.config_mut().options_mut();
        (options.optimizer.prefer_hash_join, options.optimizer.repartition_joins) = (false, true);
        options.execution.target_partitions = 2;
        rows = start(&state, &plan, memory).await?;
        next = rows.try_next().await;
    }
    while let Some(batch) = next?
        && batches.send(batch).await.is_ok()
    {
        next = rows.try_next().await;
    }
    Ok(())
}

/// A runtime whose threads can plan SQL.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()
}

async fn start(state: &SessionState, plan: &LogicalPlan, memory: usize) -> Result<Rows, SqlError> {
    let mut state = state.clone();
    state.mark_start_execution();
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(memory::QueryMemory::new(memory)));
    let task = datafusion::execution::TaskContext::from(&state)
        .with_runtime(runtime.with_max_temp_directory_size(u64::MAX).build_arc()?);
    Ok(execute_stream(state.create_physical_plan(plan).await?, Arc::new(task))?.err_into().boxed())
}
