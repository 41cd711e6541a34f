//! Windows that need the end of a row's partition. DataFusion would hold all of their input. This holds one partition, and
//! spills that if the windows only aggregate it whole, as `sum(x) OVER ()` does.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::{concat, concat_batches};
use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::common::utils::evaluate_partition_ranges;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::windows::WindowAggExec;
use futures::{StreamExt, TryStreamExt, stream};

use super::Batches;
use super::metered::count_values;
use super::repeats::{bytes_for_partition, most_for_a_row, plain_whole_aggregate, whole_aggregate};
use crate::read::Spool;
use crate::sql::SqlError;
use crate::sql::error::OUT_OF_MEMORY;
use crate::sql::execution::Run;
use crate::sql::execution::memory::Held;
use crate::sql::execution::size::{BATCH_BYTES, batch_rows, bytes_of, slices, widest_row};
use crate::sql::governor::{self, Governor};

/// A partition may take so many times `query_memory` on disk, and always this much.
const DISK_FACTOR: usize = 16;
const LEAST_DISK: usize = 1 << 30;

type Rows = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub fn execute(window: &WindowAggExec, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
    let input = window.input().execute(partition, context.clone())?;
    let mut windows = Windows {
        calls: window.window_expr().to_vec(),
        schema: window.schema(),
        run: Run::of(&context),
        context,
        open: None,
    };
    let batches = input.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
    let results = batches.map_ok(Some).chain(stream::iter([Ok(None)])).map(move |batch| {
        let rows = match batch? {
            Some(batch) => windows.push(batch)?,
            None => windows.close()?,
        };
        Result::<_>::Ok(stream::iter(rows))
    });
    Ok(results.try_flatten().boxed())
}

struct Windows {
    calls: Vec<Arc<dyn WindowExpr>>,
    schema: SchemaRef,
    run: Arc<Run>,
    context: Arc<TaskContext>,
    /// The partition that the last batch ended in, with its key.
    open: Option<(Vec<ScalarValue>, Partition)>,
}

enum Partition {
    InMemory { batches: Vec<RecordBatch>, memory: MemoryReservation },
    Spooled { spool: Spool, bytes: usize, room: usize, held: Held, accumulators: Vec<Box<dyn Accumulator>> },
}

impl Windows {
    /// The input is sorted by partition. Gives the rows of those that end in this batch.
    fn push(&mut self, batch: RecordBatch) -> Result<Rows> {
        let keys = self.calls[0].partition_by().iter().map(|key| key.evaluate(&batch)?.into_array(batch.num_rows()));
        let keys: Vec<ArrayRef> = keys.collect::<Result<_>>()?;
        let key_at = |row| keys.iter().map(|key| ScalarValue::try_from_array(key, row)).collect::<Result<Vec<_>>>();
        let columns = keys.iter().map(|key| arrow::compute::SortColumn { values: key.clone(), options: None });
        let ranges = evaluate_partition_ranges(batch.num_rows(), &columns.collect::<Vec<_>>())?;
        let mut runs = ranges.iter().map(|range| batch.slice(range.start, range.len()));

        let first_key = key_at(0)?;
        if let Some((_, partition)) = self.open.as_mut().filter(|(key, _)| *key == first_key) {
            runs.next().map_or(Ok(()), |run| partition.add(run, &self.calls, &self.run))?;
        }
        let Some(last) = runs.next_back() else { return Ok(Box::new(std::iter::empty())) };
        let closed = self.close()?;
        let whole: Vec<RecordBatch> = runs.collect();
        let count: usize = whole.iter().map(RecordBatch::num_rows).sum();
        let start = batch.num_rows() - last.num_rows() - count;
        let inner = self.evaluate(batch.slice(start, count), whole)?;

        let mut partition = self.start_partition()?;
        partition.add(last, &self.calls, &self.run)?;
        self.open = Some((key_at(batch.num_rows() - 1)?, partition));
        Ok(Box::new(closed.chain(inner)))
    }

    fn start_partition(&self) -> Result<Partition> {
        // The binder leaves these no FILTER.
        let aggregates: Option<Vec<_>> = self.calls.iter().map(plain_whole_aggregate).collect();
        let Some(aggregates) = aggregates else {
            let memory = MemoryConsumer::new("window").register(self.context.memory_pool());
            return Ok(Partition::InMemory { batches: Vec::new(), memory });
        };
        let room = self.run.memory.allowance() / 8;
        Ok(Partition::Spooled {
            spool: Spool::holding(room),
            bytes: 0,
            room,
            held: Held::new(self.run.memory.clone()),
            accumulators: aggregates.iter().map(|aggregate| aggregate.create_accumulator()).collect::<Result<_>>()?,
        })
    }

    fn close(&mut self) -> Result<Rows> {
        match self.open.take().map(|(_, partition)| partition) {
            None => Ok(Box::new(std::iter::empty())),
            Some(Partition::InMemory { batches, memory }) => {
                let rows = concat_batches(batches[0].schema_ref(), &batches)?;
                drop(batches);
                Ok(Box::new(self.evaluate(rows.clone(), vec![rows])?.inspect(move |_| {
                    let _memory = &memory;
                })))
            }
            Some(Partition::Spooled { spool, held, mut accumulators, .. }) => {
                let values: Vec<ScalarValue> =
                    accumulators.iter_mut().map(|sum| sum.evaluate()).collect::<Result<_>>()?;
                let most = batch_rows(values.iter().map(ScalarValue::size).sum());
                let schema = self.schema.clone();
                let batches = spool.finish().flat_map(move |batch| in_slices(batch.map_err(Into::into), |_| most));
                Ok(Box::new(batches.map(move |batch| {
                    let _held = &held;
                    let batch = batch?;
                    let repeated = values.iter().map(|value| value.to_array_of_size(batch.num_rows()));
                    extended(&schema, &batch, repeated.collect::<Result<_>>()?)
                })))
            }
        }
    }

    /// `partitions` are those that the rows consist of.
    fn evaluate(&self, rows: RecordBatch, partitions: Vec<RecordBatch>) -> Result<Rows> {
        let results = Results {
            repeated_width: most_for_a_row(&self.calls, &rows)?,
            calls: self.calls.clone(),
            schema: self.schema.clone(),
            governor: self.run.governor.clone(),
            rows,
            partitions: partitions.into_iter(),
        };
        Ok(Box::new(results.flat_map(|rows| in_slices(rows, |rows| batch_rows(widest_row(rows.columns()))))))
    }
}

fn in_slices(batch: Result<RecordBatch>, most_rows: impl Fn(&RecordBatch) -> usize) -> Vec<Result<RecordBatch>> {
    match batch {
        Ok(batch) => slices(batch.clone(), most_rows(&batch)).map(Ok).collect(),
        Err(error) => vec![Err(error)],
    }
}

/// Whole partitions with their windows' values, as many at a time as make a batch.
struct Results {
    calls: Vec<Arc<dyn WindowExpr>>,
    schema: SchemaRef,
    governor: Governor,
    /// Those of the partitions that are left.
    rows: RecordBatch,
    partitions: std::vec::IntoIter<RecordBatch>,
    /// The most that a row's results take where they repeat another row's value.
    repeated_width: usize,
}

impl Results {
    fn next_batch(&mut self) -> Result<RecordBatch> {
        let mut columns: Vec<Vec<ArrayRef>> = vec![Vec::new(); self.calls.len()];
        let mut count = 0;
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && let Some(partition) = self.partitions.next()
        {
            self.governor.check()?;
            if partition.num_rows() * self.repeated_width > 4 * BATCH_BYTES {
                let most = self.calls.iter().map(|call| bytes_for_partition(call, &partition)).sum::<Result<_>>()?;
                self.governor.run_on(&[bytes_of(&partition)], || governor::check_size(most))?;
            }
            for (call, parts) in self.calls.iter().zip(&mut columns) {
                let repeats = whole_aggregate(call).map_or(1, |_| partition.num_rows());
                let part = count_values(&self.governor, repeats, || call.evaluate(&partition))?;
                bytes += part.get_buffer_memory_size();
                parts.push(part);
            }
            count += partition.num_rows();
        }
        let rows = self.rows.slice(0, count);
        self.rows = self.rows.slice(count, self.rows.num_rows() - count);
        let joined =
            |parts: &Vec<ArrayRef>| concat(&parts.iter().map(|part| part.as_ref()).collect::<Vec<&dyn Array>>());
        extended(&self.schema, &rows, columns.iter().map(joined).collect::<Result<_, _>>()?)
    }
}

impl Iterator for Results {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.partitions.len() > 0).then(|| self.next_batch())
    }
}

fn extended(schema: &SchemaRef, rows: &RecordBatch, more: Vec<ArrayRef>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(schema.clone(), [rows.columns(), &more].concat())?)
}

impl Partition {
    fn add(&mut self, rows: RecordBatch, calls: &[Arc<dyn WindowExpr>], run: &Run) -> Result<()> {
        run.governor.check()?;
        match self {
            Self::InMemory { batches, memory } => {
                // The rows are copied into one batch, and an aggregate gathers a value for each.
                let gathered = calls.iter().filter(|call| !call.expressions().is_empty()).count();
                memory.try_grow(2 * bytes_of(&rows) + rows.num_rows() * (8 * calls.len() + 48 * gathered.min(1)))?;
                batches.push(rows);
            }
            Self::Spooled { spool, bytes, room, held, accumulators } => {
                for (call, accumulator) in calls.iter().zip(accumulators) {
                    accumulator.update_batch(&call.evaluate_args(&rows)?)?;
                }
                *bytes += bytes_of(&rows);
                if *bytes > LEAST_DISK.max(run.governor.query_memory.saturating_mul(DISK_FACTOR)) {
                    let problem = "a window's partition is too large even to spill; narrow it, or raise query_memory";
                    return Err(SqlError::new(OUT_OF_MEMORY, problem).into());
                }
                held.set((*bytes).min(*room));
                spool.push(rows)?;
            }
        }
        Ok(())
    }
}
