//! Conversions between types. Arrow's own cut fractions off, miss the nearest float, and read other texts.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, StructArray};
use arrow::compute::cast_with_options;
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Int64Type};

use super::input::{parse_array, parse_bool, parse_bytea, parse_float, parse_integer, parse_numeric, parse_uuid};
use super::kernel::{Call, Context, Function};
use super::values::{Date, Interval, Json, Jsonb, List, Read, Time, Timestamp, TimestampTz, map, map_elements};
use super::{Registry, json, output, time};
use crate::cells::STRICT;
use crate::notation::MICROS_PER_DAY;
use crate::numeric::Numeric;
use crate::numeric::Rounding::HalfAwayFromZero;
use crate::sql::error::{Computed, OUT_OF_RANGE, out_of_range};
use crate::sql::types::{Category, Digits};
use crate::sql::{SqlError, Type};

/// Whether a written cast may go from the one to the other.
pub fn exists(from: &Type, to: &Type) -> bool {
    use Type::*;
    let is_number = |kind: &Type| kind.category() == Category::Number;
    match (from, to) {
        (Text | Unknown, to) => !to.holds(|kind| matches!(kind, Record(_) | Other(_))),
        (_, Text) | (Bool, Int4) | (Int4, Bool) | (Json, Jsonb) | (Jsonb, Json | Bool) => true,
        (Date | Timestamp | TimestampTz, Date | Timestamp | TimestampTz) => true,
        (Timestamp | TimestampTz | Interval, Time) | (Time, Interval) => true,
        (Array(from), Array(to)) => exists(from, to),
        (Record(from), Record(to)) => from.len() == to.len() && from.iter().zip(to).all(|(a, b)| exists(&a.1, &b.1)),
        _ => from.is(to) || (is_number(from) || *from == Jsonb) && is_number(to),
    }
}

pub fn convert(array: &ArrayRef, from: &Type, to: &Type, context: &Context) -> Computed<ArrayRef> {
    let zone = &context.zone;
    match (from, to) {
        _ if from == to => Ok(array.clone()),
        (Type::Bool, Type::Text) => map(array, |value: bool| Ok(if value { "true" } else { "false" })),
        (_, Type::Text) => output::texts(array, from, zone),
        (Type::Text | Type::Unknown, _) => parse(array, to, context),
        (Type::Array(from), Type::Array(to)) => map_elements(array, |elements| convert(elements, from, to, context)),
        (Type::Record(from), Type::Record(to)) => {
            let columns = array.as_struct().columns().iter().zip(from.iter().zip(to));
            let columns = columns.map(|(column, (from, to))| convert(column, &from.1, &to.1, context));
            record(
                columns.collect::<Computed<_>>()?,
                &Type::Record(to.clone()).arrow(),
                array.nulls().cloned(),
                array.len(),
            )
        }
        (Type::Json, Type::Jsonb) => map(array, |Json(text)| json::normalized(&text)),
        (Type::Jsonb, Type::Json) => Ok(array.clone()),
        (Type::Jsonb, Type::Bool) => map(array, |Jsonb(text)| json::scalar::<bool>(&text, to)),
        (Type::Jsonb, _) => {
            let numbers = map(array, |Jsonb(text)| json::scalar::<Numeric>(&text, to))?;
            convert(&numbers, &Type::NUMERIC, to, context)
        }
        (Type::Date, Type::Timestamp) => map(array, |Date(days)| time::midnight(days).map(Timestamp)),
        (Type::Date, Type::TimestampTz) => {
            map(array, |Date(days)| zone.instant(time::midnight(days)?).map(TimestampTz))
        }
        (Type::Timestamp, Type::TimestampTz) => map(array, |Timestamp(local)| zone.instant(local).map(TimestampTz)),
        (Type::Timestamp, Type::Date) => map(array, |Timestamp(micros)| Ok(Date(time::day_of(micros)))),
        (Type::Timestamp, Type::Time) => {
            map(array, |Timestamp(micros)| Ok(Time(time::finite(micros)?.rem_euclid(MICROS_PER_DAY))))
        }
        (Type::TimestampTz, _) => {
            let locals = map(array, |TimestampTz(instant)| zone.local(instant).map(Timestamp))?;
            convert(&locals, &Type::Timestamp, to, context)
        }
        (Type::Time, Type::Interval) => map(array, |Time(micros)| time::interval(0, 0, micros)),
        (Type::Interval, Type::Time) => {
            map(array, |span: Interval| Ok(Time((span.nanoseconds / 1000).rem_euclid(MICROS_PER_DAY))))
        }
        _ => convert_number(array, from, to, context),
    }
}

pub fn record(
    columns: Vec<ArrayRef>,
    kind: &DataType,
    nulls: Option<arrow::buffer::NullBuffer>,
    rows: usize,
) -> Computed<ArrayRef> {
    let DataType::Struct(fields) = kind else { unreachable!("a record is held in a struct") };
    Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, rows)?))
}

fn parse(texts: &ArrayRef, to: &Type, context: &Context) -> Computed<ArrayRef> {
    match to {
        Type::Bool => map(texts, parse_bool),
        Type::Int2 => map(texts, |text| parse_integer::<i16>(text, to)),
        Type::Int4 => map(texts, |text| parse_integer::<i32>(text, to)),
        Type::Int8 => map(texts, |text| parse_integer::<i64>(text, to)),
        Type::Numeric(_) => convert(&map(texts, parse_numeric)?, &Type::NUMERIC, to, context),
        Type::Float4 => map(texts, |text| parse_float::<f32>(text, to)),
        Type::Float8 => map(texts, |text| parse_float::<f64>(text, to)),
        Type::Bytea => map(texts, parse_bytea),
        Type::Date => map(texts, |text| time::parse_date(text, context).map(Date)),
        Type::Time => map(texts, |text| time::parse_time(text, context).map(Time)),
        Type::Timestamp => map(texts, |text| time::parse_timestamp(text, context).map(Timestamp)),
        Type::TimestampTz => map(texts, |text| time::parse_instant(text, context).map(TimestampTz)),
        Type::Interval => map(texts, |text| time::parse_interval(text, time::Unit::Second)),
        Type::Json => map(texts, json::validated),
        Type::Jsonb => map(texts, json::normalized),
        Type::Uuid => map(texts, parse_uuid),
        Type::Array(element) => {
            let lists = map(texts, |text| parse_array(text).map(List))?;
            map_elements(&lists, |elements| parse(elements, element, context))
        }
        _ => Ok(texts.clone()),
    }
}

fn convert_number(array: &ArrayRef, from: &Type, to: &Type, context: &Context) -> Computed<ArrayRef> {
    let by_arrow =
        |array: &ArrayRef, to: &Type| cast_with_options(array, &to.arrow(), &STRICT).map_err(|_| out_of_range(to));
    match (from, to) {
        (Type::Numeric(_), Type::Numeric(Digits::Fixed { precision, scale })) => to_decimals(array, *precision, *scale),
        (Type::Numeric(_), Type::Numeric(_)) => map(array, Ok::<Numeric, _>),
        (Type::Numeric(_), Type::Float8) => map(array, |number: Numeric| match number.to_f64() {
            float if float.is_infinite() || float == 0.0 && number.signum() != 0 => Err(out_of_range(to)),
            float => Ok(float),
        }),
        (Type::Numeric(_), Type::Float4) => map(array, |number: Numeric| parse_float::<f32>(&number.to_string(), to)),
        (Type::Numeric(_), _) => {
            let whole = |number: Numeric| i64::try_from(number.rounded(0, HalfAwayFromZero).unscaled()?).ok();
            by_arrow(&map(array, |number| whole(number).ok_or_else(|| out_of_range(to)))?, to)
        }
        (Type::Float4, Type::Numeric(_)) => {
            convert(&map(array, |x: f32| from_float(x.into(), f32::DIGITS))?, &Type::NUMERIC, to, context)
        }
        (Type::Float8, Type::Numeric(_)) => {
            convert(&map(array, |x: f64| from_float(x, f64::DIGITS))?, &Type::NUMERIC, to, context)
        }
        (_, Type::Numeric(_)) => {
            // Several times faster than Arrow's cast, which would check each value's precision.
            let decimals =
                by_arrow(array, &Type::Int8)?.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(i128::from);
            let kind = Type::Numeric(from.digits().unwrap_or(Digits::of(19, 0)));
            convert(&(Arc::new(decimals.with_data_type(kind.arrow())) as _), &kind, to, context)
        }
        (Type::Float8, Type::Float4) => map(array, narrowed),
        _ if from.is_float() && to.is_integer() => {
            by_arrow(&map(&by_arrow(array, &Type::Float8)?, |x: f64| Ok(x.round_ties_even()))?, to)
        }
        _ => by_arrow(array, to),
    }
}

/// PostgreSQL keeps the digits that every float of the size has right.
fn from_float(number: f64, digits: u32) -> Computed<Numeric> {
    Ok(parse_numeric(&format!("{number:.*e}", digits as usize - 1))?.trimmed())
}

fn overflow(precision: i32, scale: i32) -> SqlError {
    let problem =
        format!("numeric field overflow: the value does not fit numeric({precision},{scale}); give it more digits");
    SqlError::new(OUT_OF_RANGE, problem)
}

fn to_decimals(numbers: &ArrayRef, precision: u8, scale: i8) -> Computed<ArrayRef> {
    let fit = |number: Numeric| {
        let unscaled = number.rounded(scale.into(), HalfAwayFromZero).unscaled();
        let unscaled = unscaled.filter(|value| Decimal128Type::is_valid_decimal_precision(*value, precision));
        unscaled.ok_or_else(|| overflow(precision.into(), scale.into()))
    };
    let decimals: Decimal128Array =
        Numeric::all(numbers).map(|number| number.map(fit).transpose()).collect::<Computed<_>>()?;
    Ok(Arc::new(decimals.with_data_type(DataType::Decimal128(precision, scale))))
}

pub fn narrowed(number: f64) -> Computed<f32> {
    let real = number as f32;
    let fits = real.is_finite() == number.is_finite() && (real == 0.0) == (number == 0.0);
    if fits { Ok(real) } else { Err(out_of_range(Type::Float4)) }
}

fn cast(call: &Call) -> Computed<ArrayRef> {
    convert(&call.array(0)?, &call.context.types[0], &call.context.types[1], &call.context)
}

pub(super) fn register(registry: &mut Registry) {
    registry.add_internal([
        Function::untyped("cast", cast).with_context(),
        Function::untyped("widen", cast).with_context().harmless(),
        Function::untyped("record", |call| record(call.arrays()?, call.returns, None, call.rows)).harmless(),
        Function::untyped("field", |call| {
            let place = i32::all(&call.arguments[1].array).flatten().next().unwrap_or(0);
            Ok(call.array(0)?.as_struct().flatten().1.swap_remove(place as usize))
        })
        .harmless(),
        function!("sized_numeric", |number: Numeric, precision: i32, scale: i32| -> Numeric {
            let rounded = number.rounded(scale, HalfAwayFromZero);
            if rounded.signum() != 0 && rounded.exponent() >= precision - scale {
                return Err(overflow(precision, scale));
            }
            rounded
        }),
    ]);
}
