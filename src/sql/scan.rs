//! A view as a DataFusion table.
//!
//! The scan is one partition, since `read` spreads over the cores by itself and keeps far more requests in flight than
//! one for each partition.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, EmptyRecordBatchStream, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::Progress;
use super::cluster::{Slice, is_spread};
use super::error::{BAD_DATA, SqlError};
use super::estimate::Size;
use super::execution::{hidden_error, hidden_warning};
use super::prune::{self, Pruner};
use crate::extract::Fault;
use crate::lake::{Entry, Lake};
use crate::read::{self, BATCH_ROWS, Cache, Chunk, FileResult, Projection, Request};
use crate::view::View;

const PAGE_FILES: usize = 1000;
/// For one scan, of the bad files that its user is not told of.
const MOST_LOGGED: usize = 20;

#[derive(Clone)]
pub struct ViewTable {
    pub source: String,
    pub name: String,
    pub lake: Lake,
    pub view: Arc<View>,
    /// What to read in place of a listing.
    pub(super) files: Option<Arc<[Entry]>>,
    /// The SQL view through which alone the user may read it.
    pub(super) hidden_by: Option<String>,
    /// As it was last counted.
    pub(super) size: Arc<Mutex<Option<Size>>>,
    cache: Option<Arc<Cache>>,
    /// The runtime for requests to the lake, which must not wait behind a query's computing.
    network: Handle,
}

impl ViewTable {
    pub(super) fn new(
        source: &str,
        name: &str,
        lake: Lake,
        view: Arc<View>,
        cache: Option<Arc<Cache>>,
        network: Handle,
    ) -> Self {
        Self {
            source: source.into(),
            name: name.into(),
            lake,
            view,
            files: None,
            hidden_by: None,
            size: Arc::default(),
            cache,
            network,
        }
    }

    pub(super) fn of_files(&self, files: Vec<Entry>) -> Self {
        Self { files: Some(files.into()), ..self.clone() }
    }

    pub(super) fn behind(&self, sql_view: Option<String>) -> Self {
        Self { hidden_by: sql_view, ..self.clone() }
    }

    pub(super) fn scanned_by(node: &LogicalPlan) -> Option<Self> {
        let LogicalPlan::TableScan(scan) = node else { return None };
        source_as_provider(&scan.source).ok()?.downcast_ref().cloned()
    }
}

impl fmt::Debug for ViewTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.view.name)
    }
}

#[async_trait]
impl TableProvider for ViewTable {
    fn schema(&self) -> SchemaRef {
        self.view.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Never exact, since a file may change between its listing and its read.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match prune::concerns_only_files(&self.view, filter) {
            true => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        columns: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = columns.cloned().unwrap_or_else(|| (0..self.view.columns.len()).collect());
        Ok(Arc::new(LakeScan {
            prefixes: prune::prefixes(&self.view, filters),
            pruner: Pruner::new(state, &self.view, filters)?.map(Arc::new),
            limit,
            ..LakeScan::new(self.clone(), columns, is_spread(state.config()))
        }))
    }
}

#[derive(Debug, Clone)]
pub(super) struct LakeScan {
    pub table: ViewTable,
    pub columns: Vec<usize>,
    pub projection: Arc<Projection>,
    pub prefixes: Vec<String>,
    pub pruner: Option<Arc<Pruner>>,
    pub limit: Option<usize>,
    /// On a worker, the files that are its own.
    pub slice: Option<Slice>,
    pub properties: Arc<PlanProperties>,
}

impl LakeScan {
    /// One that may be spread has a second, empty partition, so that no plan takes the first for all the rows.
    pub fn new(table: ViewTable, columns: Vec<usize>, may_be_spread: bool) -> Self {
        let projection = Arc::new(Projection::new(&table.view, &columns));
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(projection.schema.clone()),
            Partitioning::UnknownPartitioning(1 + usize::from(may_be_spread)),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Self {
            table,
            columns,
            projection,
            prefixes: vec![String::new()],
            pruner: None,
            limit: None,
            slice: None,
            properties,
        }
    }
}

impl DisplayAs for LakeScan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let columns: Vec<_> = self.projection.schema.fields().iter().map(|field| field.name()).collect();
        write!(f, "LakeScan: view={}, columns={columns:?}, prefixes={:?}", self.table.view.name, self.prefixes)?;
        self.limit.map_or(Ok(()), |limit| write!(f, ", limit={limit}"))
    }
}

impl ExecutionPlan for LakeScan {
    fn name(&self) -> &str {
        "LakeScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if partition > 0 {
            return Ok(Box::pin(EmptyRecordBatchStream::new(self.schema())));
        }
        let ViewTable { lake, view, files, cache, network, .. } = self.table.clone();
        let (progress, slice) = (Progress::of(context.session_config()), self.slice.clone());
        let (pruner, prefixes, listed) = (self.pruner.clone(), self.prefixes.clone(), progress.clone());
        let versions = cache.is_some() || pruner.as_ref().is_some_and(|pruner| pruner.needs_versions());
        let count = files.as_ref().map_or(0, |files| files.len());
        let skips = view.skips_bad_files;
        let request =
            Request { lake, projection: self.projection.clone(), whole_files: skips, limit: self.limit, cache };

        // Nothing starts until the first rows are asked for: the second side of a join may have long to wait.
        let start = async move {
            let _entered = network.enter();
            listed.scans.fetch_add(1, Relaxed);
            let files = match files {
                Some(files) => {
                    let page = move |start| Ok(files[start..files.len().min(start + PAGE_FILES)].to_vec());
                    futures::stream::iter((0..count).step_by(PAGE_FILES).map(page)).boxed()
                }
                None => read::list(&request.lake, &view, &prefixes, versions),
            };
            let files = files.map_ok(move |mut page| {
                slice.iter().for_each(|slice| page.retain(|file| slice.has(&file.path)));
                listed.files_taken.fetch_add(page.len() as u64, Relaxed);
                pruner.iter().for_each(|pruner| pruner.prune(&mut page));
                listed.files_to_read.fetch_add(page.len() as u64, Relaxed);
                page
            });
            read::read(request, files.boxed())
        };
        let chunks = futures::stream::once(start).flatten();
        let mut reporter = Reporter { table: self.table.clone(), progress, hidden_files: 0 };
        let batches = chunks.map(move |chunk| Result::<_>::Ok(reporter.checked(chunk.map_err(SqlError::from)?)?));
        let batches = batches.map_ok(|batch| futures::stream::iter(slices(batch).map(Ok))).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.projection.schema.clone(), batches)))
    }
}

/// A piece of a file can have very many short rows, and a sort must be able to hold a few batches of what is made of them.
fn slices(batch: RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    let size = if rows <= 4 * BATCH_ROWS { rows.max(1) } else { BATCH_ROWS };
    (0..rows).step_by(size).map(move |start| batch.slice(start, size.min(rows - start)))
}

/// Tells what has become of a scan's files.
struct Reporter {
    table: ViewTable,
    progress: Arc<Progress>,
    hidden_files: usize,
}

impl Reporter {
    fn checked(&mut self, chunk: Chunk) -> Result<RecordBatch, SqlError> {
        self.progress.files_read.fetch_add(chunk.outcomes.len() as u64, Relaxed);
        self.progress.rows.fetch_add(chunk.rows.num_rows() as u64, Relaxed);
        for outcome in chunk.outcomes {
            match outcome.result {
                FileResult::Read(_) | FileResult::Gone => {}
                FileResult::Bad(_, fault) => self.bad_file(&outcome.path, &fault)?,
                FileResult::Failed(error) => return Err(error.into()),
            }
        }
        Ok(chunk.rows)
    }

    fn bad_file(&mut self, path: &str, fault: &Fault) -> Result<(), SqlError> {
        let ViewTable { view, hidden_by, .. } = &self.table;
        let error = SqlError::new(BAD_DATA, fault.explain(path));
        let Some(sql_view) = hidden_by else {
            return view.skips_bad_files.then(|| self.progress.warn(format!("skipped {error}"))).ok_or(error);
        };
        self.hidden_files += 1;
        if self.hidden_files <= MOST_LOGGED {
            tracing::warn!("the SQL view {sql_view} has met a bad file of {}: {}", view.name, fault.redacted(path));
        }
        if !view.skips_bad_files {
            return Err(hidden_error(sql_view, &error));
        }
        if self.hidden_files == 1 {
            self.progress.warn(hidden_warning(sql_view));
        }
        Ok(())
    }
}
