//! DataFusion's operators gather thousands of rows into each batch, however wide they are, and take that number from their
//! context. So each gets a context of its own, between a node above it and one below, while its input keeps the query's.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{exec_datafusion_err, internal_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use datafusion_distributed::DistributedExec;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{Batches, BoundedExec, Execute, Plan};
use crate::sql::execution::size::{BATCH_BYTES, batch_rows, bytes_of};

/// A batch with so many rows, or so many bytes, is worth passing on.
const ENOUGH_ROWS: usize = 1024;
const ENOUGH_BYTES: usize = 1 << 20;
/// A sort that merges what it has spilled holds about so many batches.
const BATCHES_HELD: usize = 8;

/// In an operator's own context: the rows of each partition of its input.
struct Inlet(Box<dyn Fn(usize) -> Result<Batches> + Send + Sync>);

/// Runs a whole plan.
pub fn execute_bounded(plan: Plan, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
    execute_stream(bound_batches(plan)?, context)
}

/// The parts that go to workers must stay as they are.
fn bound_batches(plan: Plan) -> Result<Plan> {
    let skip_spread = |node: Plan| {
        let next = if node.is::<DistributedExec>() { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue };
        Ok(Transformed::new(node, false, next))
    };
    let bound = |node: Plan| {
        let groups = node.downcast_ref::<AggregateExec>().is_some_and(|aggregate| !aggregate.group_expr().is_empty());
        let execute: Arc<Execute> = if groups || node.is::<SortExec>() || node.is::<SortPreservingMergeExec>() {
            Arc::new(by_row_width)
        } else if node.downcast_ref::<RepartitionExec>().is_some_and(|repartition| !repartition.preserve_order()) {
            Arc::new(joined_afterwards)
        } else {
            return Ok(Transformed::no(node));
        };
        let below =
            |input| Ok(Transformed::yes(Arc::new(BoundedExec { input, execute: Arc::new(from_inlet) }) as Plan));
        Ok(Transformed::yes(Arc::new(BoundedExec { input: node.map_children(below)?.data, execute }) as Plan))
    };
    Ok(plan.transform_down_up(skip_spread, bound)?.data)
}

fn from_inlet(_: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
    let Some(inlet) = context.session_config().get_extension::<Inlet>() else {
        return internal_err!("the operator has no inlet");
    };
    inlet.0(partition)
}

/// What is below the operator's [`from_inlet`] node.
fn input_of(operator: &Plan) -> Plan {
    operator.children()[0].children()[0].clone()
}

fn execute(operator: &Plan, partition: usize, outer: &TaskContext, batch_rows: usize, inlet: Inlet) -> Result<Batches> {
    let config = outer.session_config().clone().with_batch_size(batch_rows).with_extension(Arc::new(inlet));
    let context = TaskContext::default().with_session_config(config).with_runtime(outer.runtime_env());
    Ok(operator.execute(partition, Arc::new(context))?.boxed())
}

/// The first rows tell how wide they are. A merge reads all of its input's partitions, and the others only their own.
fn by_row_width(operator: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
    let input = input_of(operator);
    let partitions = match operator.is::<SortPreservingMergeExec>() {
        true => 0..input.output_partitioning().partition_count(),
        false => partition..partition + 1,
    };
    let inputs = partitions.clone().map(|partition| Ok(input.execute(partition, context.clone())?.boxed()));
    let mut inputs: Vec<Batches> = inputs.collect::<Result<_>>()?;
    let operator = operator.clone();
    let started = async move {
        let measured = match inputs.len() {
            1 => vec![measure(inputs.remove(0)).await?],
            // Each may be a sort, which does all its work before its first row.
            _ => {
                let tasks = inputs.into_iter().map(|input| SpawnedTask::spawn(measure(input)).join_unwind());
                try_join_all(tasks.map(|task| async { task.await.map_err(|error| exec_datafusion_err!("{error}"))? }))
                    .await?
            }
        };
        let width = measured.iter().map(|(width, _)| *width).max().unwrap_or(0);
        let inputs =
            Mutex::new(partitions.zip(measured.into_iter().map(|(_, input)| input)).collect::<HashMap<_, _>>());
        let inlet = move |partition| {
            inputs.lock().remove(&partition).ok_or_else(|| internal_datafusion_err!("the input is read twice"))
        };
        execute(&operator, partition, &context, batch_rows(width * BATCHES_HELD), Inlet(Box::new(inlet)))
    };
    Ok(stream::once(started).try_flatten().boxed())
}

/// The mean width of the first rows, and all the rows.
async fn measure(batches: Batches) -> Result<(usize, Batches)> {
    let mut batches = batches.fuse().boxed();
    let first = gather(&mut batches, ENOUGH_ROWS, BATCH_BYTES).await?;
    let rows: usize = first.iter().map(RecordBatch::num_rows).sum();
    let width = first.iter().map(bytes_of).sum::<usize>() / rows.max(1);
    Ok((width, stream::iter(first).map(Ok).chain(batches).boxed()))
}

/// A repartition is told to gather nothing, and its small batches are joined up to a number of bytes.
fn joined_afterwards(repartition: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
    let input = input_of(repartition);
    let outer = context.clone();
    let inlet = move |partition| Ok(input.execute(partition, outer.clone())?.boxed());
    let batches = execute(repartition, partition, &context, 1, Inlet(Box::new(inlet)))?;
    // A join asks for fewer where it will repeat wide rows.
    let enough_rows = ENOUGH_ROWS.min(context.session_config().batch_size());
    Ok(stream::try_unfold(batches.fuse().boxed(), move |batches| next_joined(batches, enough_rows)).boxed())
}

async fn gather(batches: &mut Batches, enough_rows: usize, enough_bytes: usize) -> Result<Vec<RecordBatch>> {
    let mut gathered = Vec::new();
    let mut rows = 0;
    let mut bytes = 0;
    while rows < enough_rows
        && bytes < enough_bytes
        && let Some(batch) = batches.try_next().await?
    {
        rows += batch.num_rows();
        bytes += bytes_of(&batch);
        gathered.push(batch);
    }
    Ok(gathered)
}

async fn next_joined(mut batches: Batches, enough_rows: usize) -> Result<Option<(RecordBatch, Batches)>> {
    let gathered = gather(&mut batches, enough_rows, ENOUGH_BYTES).await?;
    Ok(match &gathered[..] {
        [] => None,
        [only] => Some((only.clone(), batches)),
        [first, ..] => Some((concat_batches(first.schema_ref(), &gathered)?, batches)),
    })
}
