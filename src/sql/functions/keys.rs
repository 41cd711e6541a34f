//! What sorts and compares in a value's place, where Arrow's own order is not PostgreSQL's.
//!
//! Equal values can differ in their bytes: 1.5 and 1.50, 0 and -0, a day and 24 hours. Within arrays and records, NULLs
//! are equal and sort last.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, StructArray};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};

use super::kernel::{Call, Function};
use super::values::{Interval, Jsonb, Read, map, map_elements};
use super::{Registry, json, time};
use crate::numeric::Numeric;
use crate::sql::Type;
use crate::sql::error::Computed;
use crate::sql::types::Digits;

pub const ASCENDING: SortOptions = SortOptions { descending: false, nulls_first: false };

/// `None` if the value is its own key.
pub fn key_type(kind: &Type) -> Option<Type> {
    match kind {
        Type::Float4 | Type::Float8 => Some(Type::Float8),
        Type::Numeric(Digits::Varying { .. }) | Type::Interval | Type::Jsonb | Type::Array(_) | Type::Record(_) => {
            Some(Type::Bytea)
        }
        _ => None,
    }
}

/// NULL for NULL.
pub fn keys(array: &ArrayRef, kind: &Type) -> Computed<ArrayRef> {
    let nested = match kind {
        Type::Float4 | Type::Float8 => {
            let floats = arrow::compute::cast(array, &DataType::Float64)?;
            // Adding zero turns -0 into 0.
            let plain = |number: f64| if number.is_nan() { f64::NAN } else { number + 0.0 };
            return Ok(Arc::new(floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(plain)));
        }
        Type::Numeric(Digits::Varying { .. }) => {
            return map(array, |number: Numeric| {
                let mut key = Vec::with_capacity(32);
                number.write_key(&mut key);
                Ok(key)
            });
        }
        Type::Interval => {
            return map(array, |span: Interval| Ok((time::length(span) ^ i128::MIN).to_be_bytes().to_vec()));
        }
        Type::Jsonb => return map(array, |Jsonb(text)| json::key(&text)),
        Type::Array(element) => map_elements(array, |elements| keys(elements, element))?,
        Type::Record(fields) => {
            let columns = array.as_struct().columns().iter().zip(fields).map(|(column, (_, kind))| keys(column, kind));
            let columns: Vec<ArrayRef> = columns.collect::<Computed<_>>()?;
            let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
            Arc::new(StructArray::try_new_with_length(fields, columns, None, array.len())?)
        }
        _ => return Ok(array.clone()),
    };
    let (offsets, bytes, _) = rows(&[nested])?.try_into_binary()?.into_parts();
    Ok(Arc::new(BinaryArray::try_new(offsets, bytes, array.logical_nulls())?))
}

/// Each row as bytes that compare as the row does.
pub fn rows(columns: &[ArrayRef]) -> Computed<Rows> {
    let fields = columns.iter().map(|column| SortField::new_with_options(column.data_type().clone(), ASCENDING));
    Ok(RowConverter::new(fields.collect())?.convert_columns(columns)?)
}

/// DataFusion's grouping takes -0 for 0, so this must too.
fn row_key(call: &Call) -> Computed<ArrayRef> {
    let plain =
        |column: ArrayRef| if column.data_type().is_floating() { keys(&column, &Type::Float8) } else { Ok(column) };
    let columns = call.arrays()?.into_iter().map(plain).collect::<Computed<Vec<_>>>()?;
    Ok(Arc::new(rows(&columns)?.try_into_binary()?))
}

/// The key, then the value itself, then the key's length. The least of these holds the least value.
fn sortable(call: &Call) -> Computed<ArrayRef> {
    let values = call.array(0)?;
    let keys = rows(&[keys(&values, &call.context.types[0])?])?;
    let mut packed = BinaryBuilder::new();
    for (row, (key, value)) in keys.iter().zip(&rows(std::slice::from_ref(&values))?).enumerate() {
        let length = (key.data().len() as u32).to_le_bytes();
        packed.append_option(values.is_valid(row).then(|| [key.data(), value.data(), &length].concat()));
    }
    Ok(Arc::new(packed.finish()))
}

fn from_sortable(call: &Call) -> Computed<ArrayRef> {
    let converter = RowConverter::new(vec![SortField::new_with_options(call.returns.clone(), ASCENDING)])?;
    let null = converter.convert_columns(&[arrow::array::new_null_array(call.returns, 1)])?;
    let parser = converter.parser();
    let packed = call.array(0)?;
    let values = <&[u8]>::all(&packed).map(|bytes| match bytes.and_then(<[u8]>::split_last_chunk) {
        Some((both, length)) => parser.parse(&both[u32::from_le_bytes(*length) as usize..]),
        None => null.row(0),
    });
    Ok(converter.convert_rows(values)?.swap_remove(0))
}

/// It is its own inverse.
fn flip_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// The first argument that is not NULL.
fn coalesce(call: &Call) -> Computed<ArrayRef> {
    let mut arrays = call.arrays()?.into_iter().rev();
    let last = arrays.next().expect("there is an argument");
    Ok(arrays.try_fold(last, |later, own| {
        arrow::compute::kernels::zip::zip(&arrow::compute::is_not_null(&own)?, &own, &later)
    })?)
}

/// For each row, the argument that comes first in this order. NULLs come last.
fn extreme(call: &Call, wanted: std::cmp::Ordering) -> Computed<ArrayRef> {
    let arrays = call.arrays()?;
    let keys =
        arrays.iter().map(|array| rows(&[keys(array, &call.context.types[0])?])).collect::<Computed<Vec<_>>>()?;
    let best = |row: usize| {
        let candidates = (0..arrays.len()).filter(|index| arrays[*index].is_valid(row));
        let better = |best: usize, next: usize| {
            if keys[next].row(row).cmp(&keys[best].row(row)) == wanted { next } else { best }
        };
        (candidates.reduce(better).unwrap_or(0), row)
    };
    let sources: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
    Ok(arrow::compute::interleave(&sources, &(0..call.rows).map(best).collect::<Vec<_>>())?)
}

pub(super) fn register(registry: &mut Registry) {
    let kernels = [
        Function::untyped("key", |call| keys(&call.array(0)?, &call.context.types[0])).with_context(),
        Function::untyped("row_key", row_key),
        Function::untyped("opaque", |call| call.array(0)),
        Function::untyped("sortable", sortable).with_context(),
        Function::untyped("from_sortable", from_sortable),
        function!("float_bits", |x: f64| -> i64 {
            flip_negative(if x.is_nan() { f64::NAN } else { x }.to_bits() as i64)
        }),
        function!("from_float_bits", |bits: i64| -> f64 { f64::from_bits(flip_negative(bits) as u64) }),
        Function::untyped("coalesce", coalesce),
        Function::untyped("least", |call| extreme(call, std::cmp::Ordering::Less)).with_context(),
        Function::untyped("greatest", |call| extreme(call, std::cmp::Ordering::Greater)).with_context(),
    ];
    registry.add_internal(kernels.map(Function::harmless));
}
