//! DataFusion's operators gather thousands of rows into each batch, however wide they are, and take that number from their
//! context. So each gets a context of its own, between a node above it and one below, while its input keeps the query's.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion_distributed::DistributedExec;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{Batches, BoundedExec, Execute, Plan};
use crate::sql::execution::size::{batch_rows, bytes_of};

/// A batch with so many rows, or so many bytes, is worth passing on.
const ENOUGH_ROWS: usize = 1024;
const ENOUGH_BYTES: usize = 1 << 20;
/// A sort that merges what it has spilled holds about so many batches.
const BATCHES_HELD: usize = 8;

/// In an operator's own context: the rows of each partition of its input.
struct Inlet(Box<dyn Fn(usize) -> Result<Batches> + Send + Sync>);

/// For a plan that is about to run. The parts that go to workers must stay as they are.
pub fn bound_batches(plan: Plan) -> Result<Plan> {
    let skip_spread = |node: Plan| {
        let next = if node.is::<DistributedExec>() { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue };
        Ok(Transformed::new(node, false, next))
    };
    let bound = |node: Plan| {
        let groups = node.downcast_ref::<AggregateExec>().is_some_and(|aggregate| !aggregate.group_expr().is_empty());
        let execute: Arc<Execute> = if groups || node.is::<SortExec>() {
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

/// For an operator that reads only its own partition. The first batch tells how wide the rows are.
fn by_row_width(operator: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
    let mut input = input_of(operator).execute(partition, context.clone())?.fuse();
    let operator = operator.clone();
    let started = async move {
        let first = input.try_next().await?;
        let width = first.as_ref().map_or(0, |batch| bytes_of(batch) / batch.num_rows().max(1));
        let input = Mutex::new(Some(stream::iter(first.map(Ok)).chain(input).boxed()));
        let inlet = move |_| input.lock().take().ok_or_else(|| internal_datafusion_err!("the input is read twice"));
        execute(&operator, partition, &context, batch_rows(width * BATCHES_HELD), Inlet(Box::new(inlet)))
    };
    Ok(stream::once(started).try_flatten().boxed())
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

async fn next_joined(mut batches: Batches, enough_rows: usize) -> Result<Option<(RecordBatch, Batches)>> {
    let mut gathered = Vec::new();
    let mut rows = 0;
    let mut bytes = 0;
    while rows < enough_rows
        && bytes < ENOUGH_BYTES
        && let Some(batch) = batches.try_next().await?
    {
        rows += batch.num_rows();
        bytes += bytes_of(&batch);
        gathered.push(batch);
    }
    Ok(match &gathered[..] {
        [] => None,
        [only] => Some((only.clone(), batches)),
        [first, ..] => Some((concat_batches(first.schema_ref(), &gathered)?, batches)),
    })
}
