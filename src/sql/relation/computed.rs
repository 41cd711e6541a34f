//! DataFusion moves a condition below a projection by writing each column's expression in its place. Through a chain of
//! projections that each use a column twice, it doubles at every step. So a column whose expression has grown large is
//! marked as computed, and conditions on it stay above the mark. Conditions on other columns pass.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

use super::Name;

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

    /// The input, if the plan is a mark.
    pub fn unmarked(plan: &LogicalPlan) -> Option<LogicalPlan> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref::<Self>().map(|mark| mark.input.clone())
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

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.columns.iter().cloned().collect()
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
