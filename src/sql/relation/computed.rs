//! DataFusion moves a condition below a projection by writing each column's expression in its place. Through a chain of
//! projections that each use a column twice, it doubles at every step. So a column whose expression has grown large is
//! marked as computed, and conditions on it stay above the mark. Conditions on other columns pass, unless they
//! can fail: one that stays may be their guard.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Extension, Filter, LogicalPlan, UserDefinedLogicalNodeCore};

use super::{Name, balanced, columns_of};
use crate::sql::functions::may_fail;

const MOST_PARTS: usize = 100;
const DEEPEST: usize = 20;

/// Of an expression once its columns are written out.
#[derive(Clone, Copy, Default)]
pub struct Bulk {
    parts: usize,
    depth: usize,
}

/// Of the columns that projections have made.
#[derive(Default)]
pub struct Bulks(HashMap<Name, Bulk>);

impl Bulks {
    fn of(&self, expr: &Expr) -> Bulk {
        if let Some(column) = expr.try_as_col() {
            return self.0.get(&column.name).copied().unwrap_or(Bulk { parts: 1, depth: 1 });
        }
        let mut bulk = Bulk { parts: 1, depth: 1 };
        let _ = expr.apply_children(|child| {
            let below = self.of(child);
            bulk = Bulk { parts: bulk.parts + below.parts, depth: bulk.depth.max(below.depth + 1) };
            Ok(TreeNodeRecursion::Continue)
        });
        bulk
    }

    /// Notes a column's expression, or one of them if it is a union's. Tells whether the column must be marked.
    pub fn note(&mut self, name: &Name, value: &Expr) -> bool {
        let bulk = self.of(value);
        let is_large = bulk.parts > MOST_PARTS || bulk.depth > DEEPEST;
        if !is_large {
            let known = self.0.entry(name.clone()).or_default();
            *known = Bulk { parts: known.parts.max(bulk.parts), depth: known.depth.max(bulk.depth) };
        }
        is_large
    }
}

/// It changes no row, and is taken out again once the plan has settled.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct ComputedColumns {
    input: LogicalPlan,
    columns: BTreeSet<Name>,
}

impl ComputedColumns {
    pub fn mark(input: LogicalPlan, columns: BTreeSet<Name>) -> LogicalPlan {
        if columns.is_empty() {
            input
        } else {
            LogicalPlan::Extension(Extension { node: Arc::new(Self { input, columns }) })
        }
    }

    fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    /// The input, if the plan is a mark.
    pub fn unmarked(plan: &LogicalPlan) -> Option<LogicalPlan> {
        Self::of(plan).map(|mark| mark.input.clone())
    }

    /// If the plan is a filter on a mark, this moves the conditions that may pass below it. DataFusion moves none.
    pub fn let_conditions_pass(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
        let Some(mark) = Self::of(&filter.input) else { return Ok(Transformed::no(plan)) };
        let conditions = split_conjunction_owned(filter.predicate.clone());
        let is_on_marked = |condition: &Expr| columns_of(condition).any(|name| mark.columns.contains(name));
        let may_have_guard = conditions.iter().any(is_on_marked);
        let (staying, passing): (Vec<Expr>, Vec<Expr>) = conditions
            .into_iter()
            .partition(|condition| is_on_marked(condition) || may_have_guard && may_fail(condition));
        if passing.is_empty() {
            return Ok(Transformed::no(plan));
        }
        let below = filtered(mark.input.clone(), passing)?;
        filtered(Self::mark(below, mark.columns.clone()), staying).map(Transformed::yes)
    }
}

fn filtered(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match balanced(conditions, Expr::and) {
        Some(condition) => Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

impl UserDefinedLogicalNodeCore for ComputedColumns {
    fn name(&self) -> &str {
        "ComputedColumns"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ComputedColumns: {:?}", self.columns)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { input: inputs.remove(0), columns: self.columns.clone() })
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![wanted.to_vec()])
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }
}
