//! Holds to the query's memory what DataFusion would make with no look at its size: a large constant for each row of a
//! batch, or the result of one of its own functions that multiply an argument.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, Int64Type, IntervalMonthDayNanoType, TimeUnit};

use super::kernel::{Argument, Call, Function};
use super::{Registry, time};
use crate::sql::SqlError;
use crate::sql::error::{Computed, TOO_LARGE};
use crate::sql::governor::check_size;

/// About a second's work.
const MOST_EDIT_STEPS: usize = 500_000_000;
const MICROS_PER_DAY: i128 = 86_400_000_000;

/// The kernel that gives the first argument of this function of DataFusion's, once it has checked the size of the result.
pub fn check_for(library_function: &str) -> Option<&'static str> {
    Some(match library_function {
        "repeat" | "array_repeat" => "checked_repeat",
        "lpad" | "rpad" | "array_resize" => "checked_fill",
        "range" | "generate_series" => "checked_series",
        "replace" => "checked_replace",
        "regexp_replace" | "array_replace_all" | "array_replace_n" => "checked_replace_any",
        "array_to_string" => "checked_join",
        _ => return None,
    })
}

/// One row of a call.
#[derive(Clone, Copy)]
struct Row<'a> {
    arguments: &'a [Argument],
    row: usize,
}

impl Row<'_> {
    fn value(self, index: usize) -> Option<ArrayRef> {
        let argument = self.arguments.get(index)?;
        Some(argument.array.slice(self.row & argument.mask, 1)).filter(|value| value.is_valid(0))
    }

    /// A whole number, or a time or an interval in microseconds.
    fn number(self, index: usize) -> Option<i128> {
        let value = self.value(index)?;
        Some(match value.data_type() {
            DataType::Date32 => i128::from(value.as_primitive::<Date32Type>().value(0)) * MICROS_PER_DAY,
            DataType::Interval(_) => {
                time::length(value.as_primitive_opt::<IntervalMonthDayNanoType>()?.value(0)) / 1000
            }
            DataType::Utf8 => return None,
            DataType::Timestamp(unit, _) if *unit != TimeUnit::Microsecond => return None,
            _ => arrow::compute::cast(&value, &DataType::Int64).ok()?.as_primitive::<Int64Type>().value(0).into(),
        })
    }

    fn count(self, index: usize) -> usize {
        self.number(index).map_or(0, |number| number.clamp(0, u32::MAX.into()) as usize)
    }

    fn text(self, index: usize) -> Option<String> {
        Some(self.value(index)?.as_string_opt::<i32>()?.value(0).to_owned())
    }

    /// A text's bytes, or an array's elements.
    fn length(self, index: usize) -> usize {
        self.value(index).map_or(0, |value| {
            value.as_list_opt::<i32>().map_or_else(|| bytes(&value), |list| list.value_length(0) as usize)
        })
    }

    fn bytes(self, index: usize) -> usize {
        self.value(index).map_or(0, |value| bytes(&value))
    }
}

/// Of the first value.
pub fn bytes(values: &ArrayRef) -> usize {
    match values.data_type() {
        DataType::Utf8 => values.as_string::<i32>().value(0).len(),
        DataType::List(_) => values.as_list::<i32>().value(0).to_data().get_slice_memory_size().unwrap_or(0),
        other => other.primitive_width().unwrap_or_else(|| values.to_data().get_slice_memory_size().unwrap_or(0)),
    }
}

fn checked(call: &Call, result_bytes: fn(Row) -> usize) -> Computed<ArrayRef> {
    let sizes = (0..call.rows).map(|row| result_bytes(Row { arguments: &call.arguments, row }));
    check_size(sizes.fold(0, usize::saturating_add))?;
    call.array(0)
}

fn series_bytes(row: Row) -> usize {
    let (first, last) =
        if row.arguments.len() == 1 { (Some(0), row.number(0)) } else { (row.number(0), row.number(1)) };
    let steps = first.zip(last).and_then(|(first, last)| (last - first).checked_div(row.number(2).unwrap_or(1)));
    8 * steps.unwrap_or(0).clamp(0, u32::MAX.into()) as usize
}

fn replace_bytes(row: Row) -> usize {
    let matches = row.text(0).zip(row.text(1)).map_or(0, |(text, old)| text.matches(&old).count());
    matches * row.bytes(2)
}

/// DataFusion's own cannot be stopped within a batch.
fn levenshtein(one: &str, other: &str) -> Computed<i32> {
    match one.len() * other.len() {
        ..=MOST_EDIT_STEPS => Ok(strsim::levenshtein(one, other) as i32),
        _ => Err(SqlError::new(
            TOO_LARGE,
            "the texts are too long for levenshtein; compare their first 20,000 characters",
        )),
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add_internal([
        Function::untyped("for_each_row", |call| call.array(0)).for_each_row().harmless(),
        Function::untyped("checked_repeat", |call| checked(call, |row| row.bytes(0).max(1) * row.count(1))),
        Function::untyped("checked_fill", |call| checked(call, |row| row.count(1) * row.bytes(2).max(4))),
        Function::untyped("checked_series", |call| checked(call, series_bytes)),
        Function::untyped("checked_replace", |call| checked(call, replace_bytes)),
        // How often a pattern matches is not known. A short replacement can only multiply the text a few times.
        Function::untyped("checked_replace_any", |call| checked(call, |row| row.length(0) * (row.bytes(2) / 16))),
        Function::untyped("checked_join", |call| checked(call, |row| row.length(0) * (row.bytes(1) + row.bytes(2)))),
        function!("levenshtein", |one: &str, other: &str| -> i32 { levenshtein(one, other)? }),
    ]);
}
