//! `generate_series`, as the array of each row's values.

use super::kernel::Function;
use super::values::{Interval, List, Timestamp, TimestampTz, check_element_count};
use super::{Registry, time};
use crate::numeric::Numeric;
use crate::sql::error::{BAD_ARGUMENT, Computed};
use crate::sql::{SqlError, governor};

fn zero_step() -> SqlError {
    SqlError::new(BAD_ARGUMENT, "step size cannot equal zero")
}

fn whole_numbers(first: i64, last: i64, step: i64) -> Computed<impl Iterator<Item = i64>> {
    let distance = (i128::from(last) - i128::from(first)) * i128::from(step.signum());
    let steps = distance.checked_div_euclid(i128::from(step).abs()).ok_or_else(zero_step)?;
    let count = usize::try_from((steps + 1).max(0)).unwrap_or(usize::MAX);
    check_element_count(count)?;
    Ok((0..count as i64).map(move |index| first.wrapping_add(index.wrapping_mul(step))))
}

/// `excess` has the sign of a value less the last one, and `direction` that of the step.
fn stepped<T>(
    first: T,
    direction: i8,
    excess: impl Fn(&T) -> i8,
    next: impl Fn(&T) -> Computed<T>,
) -> Computed<Vec<T>> {
    if direction == 0 {
        return Err(zero_step());
    }
    let mut values = Vec::new();
    let mut value = first;
    while excess(&value) != direction {
        governor::check()?;
        check_element_count(values.len() * size_of::<T>().div_ceil(8))?;
        let following = next(&value)?;
        values.push(std::mem::replace(&mut value, following));
    }
    Ok(values)
}

fn numerics(first: Numeric, last: &Numeric, step: &Numeric) -> Computed<List<Numeric>> {
    stepped(first, step.signum(), |value| value.compare(last) as i8, |value| Ok(value.plus(step))).map(List)
}

fn moments(first: i64, last: i64, step: Interval, add: impl Fn(i64, Interval) -> Computed<i64>) -> Computed<Vec<i64>> {
    time::finite(last)?;
    stepped(first, time::length(step).signum() as i8, |value| value.cmp(&last) as i8, |value| add(*value, step))
}

pub fn register(registry: &mut Registry) {
    let series = [
        function!("generate_series", |first: i32, last: i32| -> List<i32> {
            whole_numbers(first.into(), last.into(), 1)?.map(|value| value as i32).collect()
        }),
        function!("generate_series", |first: i32, last: i32, step: i32| -> List<i32> {
            whole_numbers(first.into(), last.into(), step.into())?.map(|value| value as i32).collect()
        }),
        function!("generate_series", |first: i64, last: i64| -> List<i64> { whole_numbers(first, last, 1)?.collect() }),
        function!("generate_series", |first: i64, last: i64, step: i64| -> List<i64> {
            whole_numbers(first, last, step)?.collect()
        }),
        function!("generate_series", |first: Numeric, last: Numeric| -> List<Numeric> {
            numerics(first, &last, &Numeric::new(1, 0))?
        }),
        function!("generate_series", |first: Numeric, last: Numeric, step: Numeric| -> List<Numeric> {
            numerics(first, &last, &step)?
        }),
        function!("generate_series", |first: Timestamp, last: Timestamp, step: Interval| -> List<Timestamp> {
            moments(first.0, last.0, step, time::add)?.into_iter().map(Timestamp).collect()
        }),
        function!("generate_series", [context] |first: TimestampTz, last: TimestampTz, step: Interval| -> List<TimestampTz> {
            let add = |instant, step| time::add_in_zone(instant, step, &context.zone);
            moments(first.0, last.0, step, add)?.into_iter().map(TimestampTz).collect()
        }),
    ];
    registry.add(series.map(Function::returning_set));
}
