//! The one join operator. A lake has no statistics, so it finds out as it runs which side is the smaller, and builds its
//! table of that. If neither fits in memory, it joins them in parts. Each part is joined by DataFusion's own operators,
//! none of which then has to spill, or to read an input twice.

mod joiner;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, JoinOn, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements, Partitioning,
    PlanProperties,
};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Side {
    Left,
    Right,
}

#[derive(Debug, Clone)]
struct Condition {
    kind: JoinType,
    /// Pairs that must be equal.
    keys: JoinOn,
    filter: Option<JoinFilter>,
    null_equality: NullEquality,
}

impl Condition {
    /// DataFusion's join, which holds all of one side in memory.
    fn in_memory(&self, [left, right]: [Plan; 2], held: Side, mode: PartitionMode) -> Result<Plan> {
        let Self { kind, keys, filter, null_equality } = self.clone();
        let swaps = held == Side::Right;
        if !keys.is_empty() {
            let join = HashJoinExec::try_new(left, right, keys, filter, &kind, None, mode, null_equality, false)?;
            if swaps { join.swap_inputs(mode) } else { Ok(Arc::new(join)) }
        } else if filter.is_none() && kind == JoinType::Inner {
            let join = CrossJoinExec::new(left, right);
            if swaps { join.swap_inputs() } else { Ok(Arc::new(join)) }
        } else {
            let join = NestedLoopJoinExec::try_new(left, right, filter, &kind, None)?;
            if swaps { join.swap_inputs() } else { Ok(Arc::new(join)) }
        }
    }
}

#[derive(Debug)]
pub struct AdaptiveJoinExec {
    condition: Condition,
    inputs: [Plan; 2],
    /// Whether both inputs come parted by their keys, as on workers.
    is_partitioned: bool,
    properties: Arc<PlanProperties>,
}

impl AdaptiveJoinExec {
    fn new(condition: Condition, inputs: [Plan; 2], is_partitioned: bool) -> Result<Self> {
        let schema = condition.in_memory(stand_ins(&inputs), Side::Left, PartitionMode::CollectLeft)?.schema();
        let partitions = if is_partitioned { inputs[0].output_partitioning().partition_count() } else { 1 };
        // It promises no order, so that nothing above it counts on one.
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Both,
            Boundedness::Bounded,
        );
        Ok(Self { condition, inputs, is_partitioned, properties: Arc::new(properties) })
    }

    /// `None` if the plan is none of DataFusion's joins.
    pub fn in_place_of(plan: &Plan, inputs: &[Plan]) -> Result<Option<Plan>> {
        let without_keys = |kind, filter: Option<&JoinFilter>| Condition {
            kind,
            keys: Vec::new(),
            filter: filter.cloned(),
            null_equality: NullEquality::NullEqualsNothing,
        };
        let mut is_partitioned = false;
        let condition = if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            is_partitioned = join.mode != PartitionMode::CollectLeft;
            Condition {
                keys: join.on.clone(),
                null_equality: join.null_equality,
                ..without_keys(join.join_type, join.filter())
            }
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            without_keys(*join.join_type(), join.filter())
        } else if plan.is::<CrossJoinExec>() {
            without_keys(JoinType::Inner, None)
        } else {
            return Ok(None);
        };
        Ok(Some(Arc::new(Self::new(condition, [inputs[0].clone(), inputs[1].clone()], is_partitioned)?)))
    }

    /// DataFusion's join on empty inputs, which tells all about this one. It is how this travels to a worker.
    pub fn outline(&self) -> Result<Plan> {
        let mode = if self.is_partitioned { PartitionMode::Partitioned } else { PartitionMode::CollectLeft };
        self.condition.in_memory(stand_ins(&self.inputs), Side::Left, mode)
    }
}

fn stand_ins(inputs: &[Plan; 2]) -> [Plan; 2] {
    inputs.each_ref().map(|input| Arc::new(EmptyExec::new(input.schema())) as Plan)
}

impl DisplayAs for AdaptiveJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Adaptive ")?;
        self.outline().map_err(|_| fmt::Error)?.fmt_as(format, f)
    }
}

impl ExecutionPlan for AdaptiveJoinExec {
    fn name(&self) -> &str {
        "AdaptiveJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        if !self.is_partitioned {
            return InputDistributionRequirements::new(vec![Distribution::SinglePartition; 2]);
        }
        let (left, right) = self.condition.keys.iter().cloned().unzip();
        InputDistributionRequirements::co_partitioned(vec![
            Distribution::KeyPartitioned(left),
            Distribution::KeyPartitioned(right),
        ])
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.outline()?.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(self.condition.clone(), [inputs[0].clone(), inputs[1].clone()], self.is_partitioned)?))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let schemas: [SchemaRef; 2] = self.inputs.each_ref().map(|input| input.schema());
        let joiner = joiner::Joiner::new(&self.condition, schemas, self.schema(), &context)?;
        let [left, right] = self.inputs.each_ref().map(|input| input.execute(partition, context.clone()));
        Ok(joiner.run([left?, right?], self.is_partitioned))
    }
}
