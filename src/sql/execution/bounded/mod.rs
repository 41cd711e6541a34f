//! DataFusion's windows and `unnest` take no account of memory. Each gets a [`BoundedExec`] above it, which keeps its place
//! and its properties in the plan, and runs it within the query's memory. `batch_size` uses the same node for operators
//! that would make too large a batch of wide rows.

mod batch_size;
mod metered;
mod partitions;
mod repeats;
mod sliding;
mod unnest;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use futures::stream::BoxStream;

pub use batch_size::execute_bounded;
pub use metered::metered;

use super::cooperative::cooperative;

type Plan = Arc<dyn ExecutionPlan>;
type Batches = BoxStream<'static, Result<RecordBatch>>;
type Execute = dyn Fn(&Plan, usize, Arc<TaskContext>) -> Result<Batches> + Send + Sync;

/// Gives its input's rows, by other means.
pub struct BoundedExec {
    input: Plan,
    execute: Arc<Execute>,
}

impl BoundedExec {
    pub fn is_needed_above(plan: &Plan) -> bool {
        plan.is::<WindowAggExec>() || plan.is::<BoundedWindowAggExec>() || plan.is::<UnnestExec>()
    }

    pub fn above(input: Plan) -> Plan {
        Arc::new(Self { input, execute: Arc::new(within_memory) })
    }
}

fn within_memory(plan: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
    if let Some(window) = plan.downcast_ref() {
        partitions::execute(window, partition, context)
    } else if let Some(window) = plan.downcast_ref() {
        sliding::execute(window, partition, context)
    } else if let Some(unnest) = plan.downcast_ref() {
        unnest::execute(unnest, partition, context)
    } else {
        Ok(plan.execute(partition, context)?.boxed())
    }
}

impl fmt::Debug for BoundedExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for BoundedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for BoundedExec {
    fn name(&self) -> &str {
        "BoundedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: inputs.remove(0), execute: self.execute.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = (self.execute)(&self.input, partition, context)?;
        Ok(cooperative(self.schema(), batches))
    }
}
