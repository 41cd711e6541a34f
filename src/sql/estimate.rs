//! What a query would give and cost, in the terms of PostgreSQL's planner.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, Operator};
use futures::TryStreamExt;

use super::scan::ViewTable;
use super::{Plan, Session, SqlError, prune};

/// A view is counted for so long, and what is left is reckoned from the files that were listed by then.
const COUNT_FOR: Duration = Duration::from_secs(1);
const COUNT_HOLDS: Duration = Duration::from_secs(600);

/// Every scan lists the lake, which is what makes one scan for each row of another table a bad plan.
const LISTING_COST: f64 = 1000.0;
const FILE_COST: f64 = 1.0;
const ROW_COST: f64 = 0.01;

#[derive(Debug, Clone, Copy)]
pub struct Size {
    files: f64,
    rows: f64,
    counted: Instant,
}

#[derive(Default)]
struct Estimate {
    rows: f64,
    cost: f64,
}

impl Session {
    /// The first line of PostgreSQL's `EXPLAIN`, which is all that `postgres_fdw` reads.
    pub async fn estimate(&self, plan: Plan) -> Result<String, SqlError> {
        let plan = self.planning(async move |session| Ok(session.context.state().optimize(&plan.logical()?)?)).await?;
        let mut views = Vec::new();
        plan.apply_with_subqueries(|node| {
            views.extend(ViewTable::scanned_by(node));
            Ok(TreeNodeRecursion::Continue)
        })?;
        for view in views {
            if view.size.lock().is_none_or(|size| size.counted.elapsed() > COUNT_HOLDS) {
                let size = self.count(&view).await?;
                *view.size.lock() = Some(size);
            }
        }
        let Estimate { rows, cost } = estimate(&plan);
        let widths = plan.schema().fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(32));
        let (start, width) = (cost.min(LISTING_COST), widths.sum::<usize>());
        Ok(format!("Lake Scan  (cost={start:.2}..{cost:.2} rows={:.0} width={width})", rows.max(1.0)))
    }

    async fn count(&self, view: &ViewTable) -> Result<Size, SqlError> {
        let mut session = self.fork();
        // Workers tell their progress only at the end, which this may not wait for.
        session.resources.cluster = None;
        let rows = session.run(session.plan_count(view.clone().into())?).try_for_each(|_| async { Ok(()) });
        tokio::time::timeout(COUNT_FOR, rows).await.unwrap_or(Ok(()))?;
        let progress = &session.progress;
        let [files, read, rows] =
            [&progress.files_taken, &progress.files_read, &progress.rows].map(|n| n.load(Relaxed));
        Ok(Size { files: files as f64, rows: rows as f64 * files as f64 / read.max(1) as f64, counted: Instant::now() })
    }
}

/// The share of rows that a condition is taken to keep, as PostgreSQL guesses it without statistics.
fn selectivity(condition: &Expr) -> f64 {
    match condition {
        Expr::BinaryExpr(operation) => match operation.op {
            Operator::Eq => 0.005,
            Operator::NotEq => 0.995,
            Operator::And => selectivity(&operation.left) * selectivity(&operation.right),
            Operator::Or => (selectivity(&operation.left) + selectivity(&operation.right)).min(1.0),
            _ => 1.0 / 3.0,
        },
        Expr::IsNotNull(_) => 0.995,
        _ => 1.0 / 3.0,
    }
}

fn estimate(plan: &LogicalPlan) -> Estimate {
    let inputs: Vec<Estimate> = plan.inputs().into_iter().map(estimate).collect();
    let rows_in = || inputs.iter().map(|input| input.rows);
    let (all, cost) = (rows_in().sum::<f64>(), inputs.iter().map(|input| input.cost).sum::<f64>());
    let rows = match plan {
        LogicalPlan::TableScan(scan) => {
            let view = ViewTable::scanned_by(plan);
            let (files, rows) =
                view.as_ref().and_then(|view| *view.size.lock()).map_or((1.0, 1000.0), |s| (s.files, s.rows));
            let narrows =
                view.is_some_and(|table| prune::prefixes(&table.view, &scan.filters) != table.view.files.prefixes());
            let share = if narrows { 0.005 } else { 1.0 };
            return Estimate { rows, cost: LISTING_COST + share * (files * FILE_COST + rows * ROW_COST) };
        }
        LogicalPlan::Filter(node) => {
            all * split_conjunction(&node.predicate).into_iter().map(selectivity).product::<f64>()
        }
        LogicalPlan::Aggregate(node) => all.min(200f64.powi(node.group_expr.len() as i32)),
        LogicalPlan::Join(node) if node.on.is_empty() => {
            rows_in().product::<f64>() * node.filter.as_ref().map_or(1.0, selectivity)
        }
        LogicalPlan::Join(_) => rows_in().fold(0.0, f64::max),
        LogicalPlan::Limit(node) => match node.get_fetch_type() {
            Ok(FetchType::Literal(Some(most))) => all.min(most as f64),
            _ => all,
        },
        _ => all,
    };
    Estimate { rows, cost: cost + all * ROW_COST / 10.0 }
}
