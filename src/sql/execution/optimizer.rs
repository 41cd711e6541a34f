//! The rules that every plan goes through: those of DataFusion's that the differential tests hold, and a few of our own.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, binary_expr, when};
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerContext, OptimizerRule};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::{ProjectionExec, remove_unnecessary_projections};

use super::{AdaptiveJoinExec, BoundedExec};
use crate::sql::functions::{self, is_kernel, may_fail};
use crate::sql::governor;
use crate::sql::relation::{ComputedColumns, balanced};

const LOGICAL_RULES: [&str; 10] = [
    "optimize_unions",
    "simplify_expressions",
    "extract_equijoin_predicate",
    "eliminate_duplicated_expr",
    "eliminate_filter",
    "eliminate_cross_join",
    "eliminate_outer_join",
    "push_down_limit",
    "push_down_filter",
    "optimize_projections",
];

const PHYSICAL_RULES: [&str; 7] = [
    "OutputRequirements",
    "LimitedDistinctAggregation",
    "EnsureRequirements",
    "CombinePartialFinalAggregate",
    "LimitPushdown",
    "EnsureCooperative",
    "SanityCheckPlan",
];

/// A larger constant would make a large array if it stood in each row of a batch.
const SMALL_CONSTANT_BYTES: usize = 4096;

pub fn configure(options: &mut ConfigOptions) {
    // The first logical rule makes its own passes, and the others must run only once.
    options.optimizer.max_passes = 1;
    // Its two planners disagree on whether some expressions can be NULL, which changes no value.
    options.execution.skip_physical_aggregate_schema_check = true;
    // A join spreads itself over the cores.
    options.optimizer.repartition_joins = false;
}

pub fn logical_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let mut standard = Optimizer::new();
    standard.rules.retain(|rule| LOGICAL_RULES.contains(&rule.name()));
    let pushing_past_marks = |rule: Arc<dyn OptimizerRule + Send + Sync>| match rule.name() {
        "push_down_filter" => Arc::new(PastMarks(rule)),
        _ => rule,
    };
    standard.rules = standard.rules.into_iter().map(pushing_past_marks).map(stoppable).collect();
    let rules: [Arc<dyn OptimizerRule + Send + Sync>; 5] = [
        Arc::new(Rearrange(standard)),
        Arc::new(GuardFailures),
        Arc::new(CommonSubexprEliminate::new()),
        Arc::new(OptimizeProjections::new()),
        Arc::new(Finish),
    ];
    rules.map(stoppable).into()
}

fn stoppable(rule: Arc<dyn OptimizerRule + Send + Sync>) -> Arc<dyn OptimizerRule + Send + Sync> {
    Arc::new(Stoppable(rule))
}

/// Fails before each step once the query is no longer wanted.
#[derive(Debug)]
struct Stoppable(Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for Stoppable {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        governor::check()?;
        self.0.rewrite(plan, config)
    }
}

/// DataFusion's rule that moves conditions down, which stops at the marks of computed columns.
#[derive(Debug)]
struct PastMarks(Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for PastMarks {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        self.0.rewrite(plan, config)?.transform_data(ComputedColumns::let_conditions_pass)
    }
}

/// Takes out the marks of computed columns, and holds large constants to the query's memory.
#[derive(Debug)]
struct Finish;

fn sized(expr: Expr) -> Result<Transformed<Expr>> {
    Ok(match expr.as_literal().filter(|constant| constant.size() > SMALL_CONSTANT_BYTES) {
        Some(constant) => {
            let returns = constant.data_type();
            Transformed::yes(functions::internal("for_each_row").call(vec![expr], returns))
        }
        None => Transformed::no(expr),
    })
}

/// Our own kernels, and comparisons, take a constant as it is.
fn with_sized_operands(expr: Expr) -> Result<Transformed<Expr>> {
    match &expr {
        Expr::ScalarFunction(call) if !is_kernel(call) => expr.map_children(sized),
        Expr::Alias(_) | Expr::Case(_) | Expr::AggregateFunction(_) | Expr::WindowFunction(_) => {
            expr.map_children(sized)
        }
        _ => Ok(Transformed::no(expr)),
    }
}

impl OptimizerRule for Finish {
    fn name(&self) -> &str {
        "finish"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match ComputedColumns::unmarked(&plan) {
            Some(input) => Ok(Transformed::yes(input)),
            // Each computed column has an alias, so no name changes.
            None => plan.map_expressions(|expr| expr.transform_up(with_sized_operands)),
        }
    }
}

pub fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules: Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> = vec![Arc::new(Own::AdaptJoins)];
    for rule in PhysicalOptimizer::new().rules {
        if rule.name() == "ProjectionPushdown" {
            rules.push(Arc::new(Own::PushDownColumns));
        } else if PHYSICAL_RULES.contains(&rule.name()) {
            rules.push(rule);
        }
    }
    rules.push(Arc::new(Own::BoundMemory));
    rules
}

/// DataFusion's rules, until the plan settles.
#[derive(Debug)]
struct Rearrange(Optimizer);

impl OptimizerRule for Rearrange {
    fn name(&self) -> &str {
        "rearrange"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        self.0.optimize(plan, &OptimizerContext::new().filter_null_keys(false), |_, _| {}).map(Transformed::yes)
    }
}

/// DataFusion computes both sides of `AND` and `OR` for most rows, so `b <> 0 AND a / b > 1` would divide by zero. Its
/// `CASE` computes only what it needs.
#[derive(Debug)]
struct GuardFailures;

/// For a condition that drops a row if it is NULL. A view's conditions and a query's have been merged in no set order,
/// so all that cannot fail come first.
fn in_steps(condition: Expr) -> Result<Expr> {
    let (failing, safe): (Vec<Expr>, Vec<Expr>) = split_conjunction_owned(condition).into_iter().partition(may_fail);
    let mut steps: Vec<Expr> = balanced(safe, Expr::and).into_iter().chain(failing).collect();
    let last = steps.pop().unwrap_or_default();
    steps.into_iter().rev().try_fold(last, |later, step| when(step, later).end())
}

fn guarded(expr: Expr) -> Result<Transformed<Expr>> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right })
            if may_fail(&right) && may_stand_twice(&left) =>
        {
            let is_open = if op == Operator::And { left.clone().is_not_false() } else { left.clone().is_not_true() };
            Ok(Transformed::yes(binary_expr(*left, op, when(is_open, *right).end()?)))
        }
        other => Ok(Transformed::no(other)),
    }
}

pub fn guard_failures(expr: Expr) -> Result<Expr> {
    Ok(expr.transform_up(guarded)?.data)
}

/// It must be small enough for that to happen again and again.
pub fn may_stand_twice(expr: &Expr) -> bool {
    let mut parts = 0;
    let _ = expr.apply(|_| {
        parts += 1;
        Ok(if parts < 200 { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    parts < 200 && !expr.is_volatile()
}

impl OptimizerRule for GuardFailures {
    fn name(&self) -> &str {
        "guard_failures"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, mut plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match &mut plan {
            LogicalPlan::TableScan(_) => return Ok(Transformed::no(plan)),
            LogicalPlan::Filter(filter) => filter.predicate = in_steps(std::mem::take(&mut filter.predicate))?,
            LogicalPlan::Join(join) => join.filter = join.filter.take().map(in_steps).transpose()?,
            _ => {}
        }
        let names = NamePreserver::new(&plan);
        plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(Transformed::yes(name.restore(guard_failures(expr)?)))
        })
    }
}

#[derive(Debug)]
enum Own {
    AdaptJoins,
    /// Moves down only projections that compute nothing. DataFusion's own rule would move `a / b` ahead of `WHERE b <> 0`.
    PushDownColumns,
    BoundMemory,
}

fn bounded(node: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    Ok(match node.downcast_ref::<FilterExec>() {
        // It would gather thousands of rows into one batch, however wide they are.
        Some(filter) => Transformed::yes(Arc::new(filter.with_batch_size(1)?)),
        None if BoundedExec::is_needed_above(&node) => Transformed::yes(BoundedExec::above(node)),
        None => Transformed::no(node),
    })
}

impl PhysicalOptimizerRule for Own {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let only_picks = |node: &ProjectionExec| node.expr().iter().all(|output| output.expr.is::<Column>());
        governor::check()?;
        let rewritten = match self {
            Self::AdaptJoins => plan.transform_down(|node| {
                let inputs: Vec<_> = node.children().into_iter().cloned().collect();
                Ok(AdaptiveJoinExec::in_place_of(&node, &inputs)?.map_or(Transformed::no(node), Transformed::yes))
            }),
            Self::PushDownColumns => plan.transform_down(|node| match node.downcast_ref().is_some_and(only_picks) {
                true => remove_unnecessary_projections(node),
                false => Ok(Transformed::no(node)),
            }),
            Self::BoundMemory => plan.transform_up(bounded),
        };
        Ok(rewritten?.data)
    }

    fn name(&self) -> &str {
        match self {
            Self::AdaptJoins => "AdaptJoins",
            Self::PushDownColumns => "PushDownColumns",
            Self::BoundMemory => "BoundMemory",
        }
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn datafusion_has_each_rule_that_is_named() {
        for name in LOGICAL_RULES {
            assert!(Optimizer::new().rules.iter().any(|rule| rule.name() == name), "{name}");
        }
        for name in PHYSICAL_RULES.into_iter().chain(["ProjectionPushdown"]) {
            assert!(PhysicalOptimizer::new().rules.iter().any(|rule| rule.name() == name), "{name}");
        }
    }
}
