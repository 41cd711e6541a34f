//! An aggregate as a window function gives a value for each row, and one such as `array_agg` gives ever larger ones.
//! DataFusion makes those of a whole batch in one go, so they are counted as they are made.

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};

use crate::sql::governor::{self, Governor};

/// These take little time for a row, give no value wider than they are given, and pass over NULLs.
pub(super) const PLAIN_AGGREGATES: [&str; 9] =
    ["count", "sum", "avg", "min", "max", "bool_and", "bool_or", "numeric_sum", "float_moments"];

thread_local! {
    static MADE_BYTES: Cell<usize> = const { Cell::new(0) };
    static REPEATS: Cell<usize> = const { Cell::new(1) };
}

/// `None` if the aggregate needs no meter.
pub fn metered(function: &Arc<AggregateUDF>, is_whole_partition: bool) -> Option<Arc<AggregateUDF>> {
    let name = format!("metered_{}", function.name());
    // These may give one long value for every row. For a whole partition, `partitions` sees to that.
    let may_repeat = ["min", "max"].contains(&function.name()) && !is_whole_partition;
    (may_repeat || !PLAIN_AGGREGATES.contains(&function.name()))
        .then(|| Arc::new(Metered { name, inner: function.clone() }.into()))
}

/// Runs window functions on one batch. Each value that an aggregate gives stands for so many rows.
pub(super) fn count_values<T>(governor: &Governor, repeats: usize, work: impl FnOnce() -> T) -> T {
    restart_count();
    REPEATS.set(repeats);
    governor.run(work)
}

pub(super) fn restart_count() {
    MADE_BYTES.set(0);
    REPEATS.set(1);
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Metered {
    name: String,
    inner: Arc<AggregateUDF>,
}

impl AggregateUDFImpl for Metered {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.inner.return_field(arguments)
    }

    fn is_nullable(&self) -> bool {
        self.inner.is_nullable()
    }

    fn default_value(&self, kind: &DataType) -> Result<ScalarValue> {
        self.inner.default_value(kind)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.inner.state_fields(call)
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Meter(self.inner.accumulator(call)?)))
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Meter(self.inner.create_sliding_accumulator(call)?)))
    }
}

#[derive(Debug)]
struct Meter(Box<dyn Accumulator>);

impl Accumulator for Meter {
    fn evaluate(&mut self) -> Result<ScalarValue> {
        governor::check()?;
        let value = self.0.evaluate()?;
        // The values are copied once more, into one array.
        let bytes = value.data_type().primitive_width().unwrap_or_else(|| value.size());
        MADE_BYTES.set(MADE_BYTES.get() + 2 * bytes * REPEATS.get());
        governor::check_size(MADE_BYTES.get())?;
        Ok(value)
    }

    fn update_batch(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(arrays)
    }

    fn supports_retract_batch(&self) -> bool {
        self.0.supports_retract_batch()
    }

    fn retract_batch(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        self.0.retract_batch(arrays)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
