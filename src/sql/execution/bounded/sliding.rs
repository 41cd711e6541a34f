//! Windows that give a row's values as soon as its frame has gone by. DataFusion holds the rows that wait for that, and
//! those that later frames reach back to. This reckons both against the query's memory.

use std::sync::Arc;
use std::task::Poll;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::expressions::{Literal, lit};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, create_window_expr};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::metered::{count_values, restart_count};
use super::repeats::{as_function, most_for_a_row};
use super::{Batches, BoundedExec};
use crate::sql::execution::Run;
use crate::sql::execution::size::{batch_rows, bytes_of, slices};

/// A frame that reaches back no further holds no more than a batch or two.
const FEW_ROWS: u64 = 10_000;

struct Gauge {
    memory: MemoryReservation,
    /// Rows that have gone in and not come out.
    waiting: usize,
    /// Rows that the last frame reached back to.
    behind: usize,
    rows: usize,
    bytes: usize,
    /// The most that any row so far may add to each row of the result.
    repeated_width: usize,
}

impl Gauge {
    fn take_in(&mut self, batch: &RecordBatch) -> Result<()> {
        self.waiting += batch.num_rows();
        self.rows += batch.num_rows();
        self.bytes += bytes_of(batch);
        // What it holds is copied as each batch is added. The batch itself was not of its making.
        let held = self.waiting - batch.num_rows() + self.behind;
        let results = (self.waiting - batch.num_rows()) * self.repeated_width;
        self.memory.try_resize(2 * held * self.bytes.div_ceil(self.rows.max(1)) + results)
    }
}

/// The frame of the rows that a call holds on to, if they may be many.
fn long_reach(call: &Arc<dyn WindowExpr>) -> Option<WindowFrame> {
    let frame = call.get_window_frame();
    let (units, offset) = match (as_function(call, &["lag", "lead"]), &frame.start_bound) {
        (Some(function), _) => match function.args().get(1)?.downcast_ref::<Literal>()?.value() {
            ScalarValue::Int64(Some(rows)) => (WindowFrameUnits::Rows, ScalarValue::UInt64(Some(rows.unsigned_abs()))),
            _ => return None,
        },
        (None, WindowFrameBound::Preceding(offset)) if !offset.is_null() => (frame.units, offset.clone()),
        _ => return None,
    };
    let is_short = units == WindowFrameUnits::Rows && matches!(offset, ScalarValue::UInt64(Some(..=FEW_ROWS)));
    (!is_short)
        .then(|| WindowFrame::new_bounds(units, WindowFrameBound::Preceding(offset), WindowFrameBound::CurrentRow))
}

pub fn execute(window: &BoundedWindowAggExec, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
    let memory = MemoryConsumer::new("window").register(context.memory_pool());
    let gauge = Arc::new(Mutex::new(Gauge { memory, waiting: 0, behind: 0, rows: 0, bytes: 0, repeated_width: 0 }));
    let inlet = gauge.clone();
    let written = window.window_expr().to_vec();
    let gauged = move |input: &super::Plan, partition, context| {
        let calls = written.clone();
        let gauge = inlet.clone();
        let in_slices = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let mut gauge = gauge.lock();
            gauge.repeated_width = gauge.repeated_width.max(most_for_a_row(&calls, &batch)?);
            Result::<_>::Ok(stream::iter(slices(batch, batch_rows(gauge.repeated_width)).map(Ok)))
        };
        let gauge = inlet.clone();
        let note = move |batch: Result<RecordBatch>| {
            // A window below this one counts its values on the same thread.
            restart_count();
            batch.and_then(|batch| gauge.lock().take_in(&batch).map(|()| batch))
        };
        Ok(input.execute(partition, context)?.map(in_slices).try_flatten().map(note).boxed())
    };
    let input = Arc::new(BoundedExec { input: window.input().clone(), execute: Arc::new(gauged) });

    // Only a count over the same frame tells how many rows that is.
    let mut calls = window.window_expr().to_vec();
    for call in window.window_expr() {
        if let Some(frame) = long_reach(call) {
            let (count, name) = (count_udaf().into(), format!("reach {}", calls.len()));
            let (keys, order) = (call.partition_by(), call.order_by());
            calls.push(create_window_expr(
                &count,
                name,
                &[lit(1)],
                keys,
                order,
                frame.into(),
                input.schema(),
                false,
                false,
                None,
            )?);
        }
    }
    let wanted: Vec<usize> = (0..window.schema().fields().len()).collect();
    let governor = Run::of(&context).governor.clone();
    let counting = BoundedWindowAggExec::try_new(calls, input, window.input_order_mode.clone(), false)?;
    let mut batches = counting.execute(partition, context)?;
    Ok(stream::poll_fn(move |task| {
        let batch = std::task::ready!(count_values(&governor, 1, || batches.poll_next_unpin(task)));
        Poll::Ready(batch.map(|batch| {
            let batch = batch?;
            let counts = batch.columns()[wanted.len()..].iter().map(|counts| counts.as_primitive::<Int64Type>());
            let mut gauge = gauge.lock();
            gauge.waiting -= batch.num_rows();
            gauge.behind = counts.filter_map(|counts| counts.values().last()).max().map_or(0, |rows| *rows as usize);
            Ok(batch.project(&wanted)?)
        }))
    })
    .boxed())
}
