//! The last steps of aggregates, window functions and subqueries, which make their values out of simpler ones: sums,
//! counts, and the array of a group's values.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{SortOptions, take};
use arrow::row::{RowConverter, SortField};

use super::accumulators::{Moments, statistic};
use super::kernel::{Call, Function};
use super::values::{Interval, List, ListBounds, Read, Write, collect, element_range};
use super::{Registry, keys, time};
use crate::numeric::Numeric;
use crate::sql::error::{Computed, OUT_OF_RANGE};
use crate::sql::{SqlError, Type};

/// Bytes that sort as the arguments after the first do. That one has `a` or `d` for each that ascends or descends, in
/// upper case if its NULLs come first.
fn ordered_key(call: &Call) -> Computed<ArrayRef> {
    let columns = (1..call.arguments.len()).map(|index| call.array(index)).collect::<Computed<Vec<_>>>()?;
    let directions = call.arguments[0].array.as_string::<i32>().value(0).chars();
    let fields = columns.iter().zip(directions).map(|(column, direction)| {
        let options = SortOptions::new(direction.eq_ignore_ascii_case(&'d'), direction.is_uppercase());
        SortField::new_with_options(column.data_type().clone(), options)
    });
    Ok(std::sync::Arc::new(RowConverter::new(fields.collect())?.convert_columns(&columns)?.try_into_binary()?))
}

/// Takes arrays of records, each a value and its key, and gives the values in order. With the second argument, repeats are
/// left out.
fn arrange(call: &Call) -> Computed<ArrayRef> {
    let lists = call.array(0)?;
    let lists = lists.as_list::<i32>();
    let values = lists.values().as_struct().column(0);
    let keys = lists.values().as_struct().column(1).as_binary::<i32>();
    let is_distinct = call.arguments[1].array.as_boolean().value(0);
    let mut bounds = ListBounds::new();
    let mut indexes = Vec::new();
    for row in 0..call.rows {
        let Some(range) = element_range(lists, row) else {
            bounds.push_null();
            continue;
        };
        let mut own: Vec<usize> = range.collect();
        own.sort_by_key(|index| keys.value(*index));
        if is_distinct {
            own.dedup_by_key(|index| keys.value(*index));
        }
        bounds.push(own.len())?;
        indexes.extend(own.into_iter().map(|index| index as u32));
    }
    Ok(bounds.finish(take(values, &UInt32Array::from(indexes), None)?))
}

fn checked_fraction(fraction: f64) -> Computed<f64> {
    match (0.0..=1.0).contains(&fraction) {
        true => Ok(fraction),
        false => Err(SqlError::new(OUT_OF_RANGE, format!("percentile value {fraction} is not between 0 and 1"))),
    }
}

/// Of sorted values with no NULL among them. `between` goes the share of the way from one to the next.
fn continuous<T: Copy>(
    values: &[Option<T>],
    fraction: Option<f64>,
    between: fn(T, T, f64) -> Computed<T>,
) -> Computed<Option<T>> {
    let Some(fraction) = fraction else { return Ok(None) };
    let place = checked_fraction(fraction)? * values.len().saturating_sub(1) as f64;
    let at = |place: f64| values.get(place as usize).copied().flatten();
    let Some((low, high)) = at(place.floor()).zip(at(place.ceil())) else { return Ok(None) };
    if place.fract() == 0.0 { Ok(Some(low)) } else { between(low, high, place.fract()).map(Some) }
}

/// For one fraction, or an array of them.
fn percentile_cont<T: for<'a> Read<'a> + Write + Copy>(
    call: &Call,
    between: fn(T, T, f64) -> Computed<T>,
) -> Computed<ArrayRef> {
    let lists = call.array(0)?;
    let fractions = call.array(1)?;
    let lists = List::<Option<T>>::all(&lists);
    if fractions.as_list_opt::<i32>().is_none() {
        let pairs = lists.zip(f64::all(&fractions));
        return collect(
            pairs.map(|(list, fraction)| continuous(&list.map_or(Vec::new(), |list| list.0), fraction, between)),
        );
    }
    collect(lists.zip(List::<Option<f64>>::all(&fractions)).map(|(list, fractions)| {
        let Some((List(values), List(fractions))) = list.zip(fractions) else { return Ok(None) };
        fractions
            .into_iter()
            .map(|fraction| continuous(&values, fraction, between))
            .collect::<Computed<List<_>>>()
            .map(Some)
    }))
}

/// For one fraction, or an array of them.
fn percentile_disc(call: &Call) -> Computed<ArrayRef> {
    let lists = call.array(0)?;
    let lists = lists.as_list::<i32>();
    let index = |row: usize, fraction: Option<f64>| {
        let Some((fraction, range)) = fraction.map(checked_fraction).transpose()?.zip(element_range(lists, row)) else {
            return Ok(None);
        };
        let place = (fraction * range.len() as f64).ceil().max(1.0) as usize;
        Computed::Ok(Some((range.start + place - 1) as u32))
    };
    let fractions = call.array(1)?;
    if fractions.as_list_opt::<i32>().is_none() {
        let indexes = f64::all(&fractions).enumerate().map(|(row, fraction)| index(row, fraction));
        return Ok(take(lists.values(), &indexes.collect::<Computed<UInt32Array>>()?, None)?);
    }
    let mut bounds = ListBounds::new();
    let mut indexes = Vec::new();
    for (row, fractions) in List::<Option<f64>>::all(&fractions).enumerate() {
        let Some(List(fractions)) = fractions.filter(|_| lists.is_valid(row)) else {
            bounds.push_null();
            continue;
        };
        bounds.push(fractions.len())?;
        for fraction in fractions {
            indexes.push(index(row, fraction)?);
        }
    }
    Ok(bounds.finish(take(lists.values(), &UInt32Array::from(indexes), None)?))
}

/// Of sorted values, the first of those that are most frequent.
fn mode(call: &Call) -> Computed<ArrayRef> {
    let lists = call.array(0)?;
    let lists = lists.as_list::<i32>();
    let element = call.context.types[0].element().unwrap_or(&Type::Text);
    let keys = keys::rows(&[keys::keys(lists.values(), element)?])?;
    let most_frequent = |row| {
        let indexes: Vec<usize> = element_range(lists, row)?.collect();
        let runs = indexes.chunk_by(|a, b| keys.row(*a) == keys.row(*b));
        Some(runs.rev().max_by_key(|run| run.len())?[0] as u32)
    };
    Ok(take(lists.values(), &(0..call.rows).map(most_frequent).collect::<UInt32Array>(), None)?)
}

/// `lost` is 1 for a sample, and 0 for a whole population.
fn variance(count: i64, sum: &Numeric, squares: &Numeric, lost: i64) -> Option<Numeric> {
    let numerator = squares.times(&Numeric::new(count, 0)).minus(&sum.times(sum));
    match numerator.signum() {
        _ if count <= lost => None,
        1 => numerator.divided_by(&Numeric::new(i128::from(count) * i128::from(count - lost), 0)),
        _ => Some(Numeric::default()),
    }
}

/// The first buckets take the rows that are left over.
fn ntile(row_number: i64, rows: i64, buckets: i32) -> Computed<i32> {
    if buckets <= 0 {
        return Err(SqlError::new("22014", "argument of ntile must be greater than zero"));
    }
    let size = rows / i64::from(buckets);
    let larger = rows % i64::from(buckets);
    let in_larger = larger * (size + 1);
    let before = row_number - 1;
    Ok(if before < in_larger { before / (size + 1) } else { larger + (before - in_larger) / size } as i32 + 1)
}

/// The value of a scalar subquery, after the count of its rows.
fn only_row(call: &Call) -> Computed<ArrayRef> {
    if i64::all(&call.arguments[0].array).flatten().any(|count| count > 1) {
        let problem = "more than one row returned by a subquery used as an expression; aggregate it, or add LIMIT 1";
        return Err(SqlError::new("21000", problem));
    }
    call.array(1)
}

pub fn register(registry: &mut Registry) {
    registry.add_internal([
        Function::untyped("ordered_key", ordered_key).harmless(),
        Function::untyped("arrange", arrange),
        Function::untyped("percentile_of_floats", |call| {
            percentile_cont::<f64>(call, |low, high, share| Ok(low + (high - low) * share))
        }),
        Function::untyped("percentile_of_intervals", |call| {
            percentile_cont::<Interval>(call, |low, high, share| {
                time::sum(low, time::times(time::sum(high, time::negated(low)?)?, share)?)
            })
        }),
        Function::untyped("percentile_disc", percentile_disc),
        Function::untyped("mode", mode).with_context(),
        Function::untyped("only_row", only_row),
        function!("variance", |count: i64, sum: Numeric, squares: Numeric, lost: i64| -> Option<Numeric> {
            variance(count, &sum, &squares, lost)
        }),
        function!("statistic", |name: &str, moments: List<Option<f64>>| -> Option<f64> {
            statistic(name, Moments::from_array(moments).checked()?)
        }),
        function!("checked_sum", |sum: f64, probe: f64| -> f64 {
            super::arithmetic::checked_float(sum, &[probe], true)?
        }),
        function!("deviation", |variance: Numeric| -> Numeric { variance.sqrt_to(variance.scale()) }),
        function!("ntile", |row_number: i64, rows: i64, buckets: i32| -> i32 { ntile(row_number, rows, buckets)? }),
        function!("joined", |texts: List<Option<&str>>, separators: List<Option<&str>>| -> String {
            let separators = std::iter::once(None).chain(separators.0.into_iter().skip(1));
            separators.zip(texts.0).flat_map(|(separator, text)| [separator, text]).flatten().collect()
        }),
        function!("months", |span: Interval| -> i64 { span.months.into() }),
        function!("days", |span: Interval| -> i64 { span.days.into() }),
        function!("microseconds", |span: Interval| -> i64 { span.nanoseconds / 1000 }),
        function!("interval_per_row", |months: i64, days: i64, micros: Numeric, count: i64| -> Interval {
            let micros = time::in_range(micros.unscaled().and_then(|micros| i64::try_from(micros).ok()))?;
            match count {
                1 => time::interval(months, days, micros)?,
                _ => time::scaled([months, days, micros], |part| part / count as f64)?,
            }
        }),
        Function::untyped("field_of_each", |call| {
            let place = i32::all(&call.arguments[1].array).flatten().next().unwrap_or(0) as usize;
            super::values::map_elements(&call.array(0)?, |records| {
                Ok(records.as_struct().flatten().1.swap_remove(place))
            })
        }),
    ]);
}
