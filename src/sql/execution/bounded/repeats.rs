//! A window call such as `first_value` may give one row's long value for every row. This tells ahead what that would take.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use datafusion::error::Result;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, StandardWindowExpr, WindowExpr};
use datafusion::physical_plan::windows::{WindowUDFExpr, create_window_expr};

use super::metered::PLAIN_AGGREGATES;
use crate::sql::execution::size::widest_row;

type Call = Arc<dyn WindowExpr>;

/// The function, if the call is of one with such a name.
pub fn as_function<'a>(call: &'a Call, names: &[&str]) -> Option<&'a WindowUDFExpr> {
    let standard = call.as_any().downcast_ref::<StandardWindowExpr>()?;
    let function = standard.get_standard_func_expr().as_any().downcast_ref::<WindowUDFExpr>()?;
    names.contains(&function.fun().name()).then_some(function)
}

fn as_picker(call: &Call) -> Option<&WindowUDFExpr> {
    as_function(call, &["first_value", "last_value", "nth_value"])
}

/// The aggregate, if the call gives one value for all of a partition's rows.
pub fn whole_aggregate(call: &Call) -> Option<&AggregateFunctionExpr> {
    let frame = call.get_window_frame();
    let aggregate = call.as_any().downcast_ref::<PlainAggregateWindowExpr>()?.get_aggregate_expr();
    (frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded()).then_some(aggregate)
}

/// The same, if it has no meter, and its partition can spill.
pub fn plain_whole_aggregate(call: &Call) -> Option<&AggregateFunctionExpr> {
    whole_aggregate(call)
        .filter(|aggregate| PLAIN_AGGREGATES.contains(&aggregate.fun().name()) && !aggregate.is_distinct())
}

/// The most that the calls' values take for a row, but for those that a meter counts.
pub fn most_for_a_row(calls: &[Call], rows: &RecordBatch) -> Result<usize> {
    let mut width = 0;
    for call in calls.iter().filter(|call| as_picker(call).is_some() || plain_whole_aggregate(call).is_some()) {
        if !call.field()?.data_type().is_primitive() {
            width += widest_row(call.evaluate_args(rows)?.first());
        }
    }
    Ok(width)
}

/// What the call's values will take for a partition, unless a meter counts them. It costs about as much as the call.
pub fn bytes_for_partition(call: &Call, rows: &RecordBatch) -> Result<usize> {
    if let Some(aggregate) = plain_whole_aggregate(call) {
        let mut accumulator = aggregate.create_accumulator()?;
        accumulator.update_batch(&call.evaluate_args(rows)?)?;
        return Ok(widest_row([&accumulator.evaluate()?.to_array()?]) * rows.num_rows());
    }
    let Some(picker) = as_picker(call) else { return Ok(0) };
    // The same call on the values' widths picks the same rows.
    let values = call.evaluate_args(rows)?.remove(0);
    let width = |row| values.is_valid(row).then(|| widest_row([&values.slice(row, 1)]) as i64);
    let widths: Int64Array = (0..values.len()).map(width).collect();
    let mut fields = rows.schema().fields().to_vec();
    fields.push(Arc::new(Field::new("width", DataType::Int64, true)));
    let rows = RecordBatch::try_new(Arc::new(Schema::new(fields)), [rows.columns(), &[Arc::new(widths)]].concat())?;
    let mut arguments = picker.args().to_vec();
    arguments[0] = Arc::new(Column::new("width", rows.num_columns() - 1));
    let mut most = 0;
    // The call does not tell which of the two it does.
    for ignores_nulls in [false, true] {
        let on_widths = create_window_expr(
            &picker.fun().clone().into(),
            "widths".into(),
            &arguments,
            call.partition_by(),
            call.order_by(),
            call.get_window_frame().clone(),
            rows.schema(),
            ignores_nulls,
            false,
            None,
        )?;
        most = most.max(on_widths.evaluate(&rows)?.as_primitive::<Int64Type>().iter().flatten().sum::<i64>());
    }
    Ok(most as usize)
}
