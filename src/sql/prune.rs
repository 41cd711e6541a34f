//! Leaves files unread, and parts of the lake unlisted, by the filters on columns that describe a file.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::PhysicalExpr;

use crate::extract::FileColumns;
use crate::lake::Entry;
use crate::read::facts;
use crate::view::{FILE_COLUMN, View, both};

/// Whether a listing is enough to decide the filter.
pub fn concerns_only_files(view: &View, filter: &Expr) -> bool {
    let describes_file = |name: &str| view.columns.iter().any(|column| column.name == name && column.describes_file());
    let columns = filter.column_refs();
    !columns.is_empty() && !filter.is_volatile() && columns.iter().all(|column| describes_file(&column.name))
}

#[derive(Debug)]
pub struct Pruner {
    view: Arc<View>,
    pub columns: Vec<usize>,
    schema: SchemaRef,
    pub predicate: Arc<dyn PhysicalExpr>,
}

impl Pruner {
    pub fn new(state: &dyn Session, view: &Arc<View>, filters: &[Expr]) -> Result<Option<Self>> {
        let Some(filter) = conjunction(filters.iter().cloned()) else { return Ok(None) };
        let is_used = |index: &usize| filter.column_refs().iter().any(|used| used.name == view.columns[*index].name);
        let columns: Vec<usize> = (0..view.columns.len()).filter(is_used).collect();
        let filter = datafusion::logical_expr::expr_rewriter::unnormalize_col(filter);
        Self::on(view, columns, |schema| state.create_physical_expr(filter, &DFSchema::try_from(schema.clone())?))
            .map(Some)
    }

    /// `predicate` is given the schema of these columns.
    pub fn on(
        view: &Arc<View>,
        columns: Vec<usize>,
        predicate: impl FnOnce(&SchemaRef) -> Result<Arc<dyn PhysicalExpr>>,
    ) -> Result<Self> {
        let schema = Arc::new(view.schema().project(&columns)?);
        Ok(Self { view: view.clone(), columns, predicate: predicate(&schema)?, schema })
    }

    pub fn needs_versions(&self) -> bool {
        self.columns.iter().any(|&index| self.view.columns[index].describes_version())
    }

    /// A file stays if the filter cannot be decided for it. Reading it then reports why, if it has rows.
    pub fn prune(&self, page: &mut Vec<Entry>) {
        let mut values = FileColumns::new(self.view.clone(), self.columns.clone());
        let converted: Vec<bool> =
            page.iter().map(|file| values.push(facts(&file.path, file.version.as_ref()), 1).is_ok()).collect();
        let values = values.finish();
        let verdicts = RecordBatch::try_new(self.schema.clone(), values.columns)
            .map_err(Into::into)
            .and_then(|batch| self.predicate.evaluate(&batch)?.into_array(values.rows));
        let Ok(verdicts) = verdicts else { return };
        let (mut verdicts, mut converted) = (verdicts.as_boolean().iter(), converted.into_iter());
        page.retain(|_| converted.next() == Some(false) || verdicts.next() == Some(Some(true)));
    }
}

/// The listings that cover all files that both the view and the filters take.
pub fn prefixes(view: &View, filters: &[Expr]) -> Vec<String> {
    filters.iter().filter_map(filter_prefixes).fold(view.files.prefixes(), |ours, theirs| both(&ours, &theirs))
}

/// Texts of which one opens `_file` wherever the filter holds, if it shows any.
fn filter_prefixes(filter: &Expr) -> Option<Vec<String>> {
    let is_file = |expr: &Expr| matches!(expr, Expr::Column(column) if column.name == FILE_COLUMN);
    let text = |expr: &Expr| Some(expr.as_literal()?.try_as_str()??.to_owned());
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Eq if is_file(left) => Some(vec![text(right)?]),
            Operator::Eq if is_file(right) => Some(vec![text(left)?]),
            Operator::Or => Some([filter_prefixes(left)?, filter_prefixes(right)?].concat()),
            Operator::And => filter_prefixes(left).or_else(|| filter_prefixes(right)),
            _ => None,
        },
        Expr::InList(list) if !list.negated && is_file(&list.expr) => list.list.iter().map(text).collect(),
        Expr::Like(like) if !like.negated && !like.case_insensitive && is_file(&like.expr) => {
            // The binder leaves no escape in it.
            Some(vec![text(&like.pattern)?.split(['%', '_']).next()?.to_owned()])
        }
        Expr::ScalarFunction(call) if super::functions::name_of(call) == "starts_with" && is_file(&call.args[0]) => {
            Some(vec![text(&call.args[1])?])
        }
        _ => None,
    }
}
