//! SQL's types and values as PostgreSQL's clients know them, for those that are more than one of `cells`' kinds.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::IntervalMonthDayNanoType;
use pgwire::api::Type as WireType;
use tokio_postgres::types::Kind;

use crate::cells::Cells;
use crate::postgres_format::write_field;
use crate::sql::{SqlError, Type, Zone, output};

pub fn wire_type(kind: &Type) -> WireType {
    match kind {
        Type::Bool => WireType::BOOL,
        Type::Int2 => WireType::INT2,
        Type::Int4 => WireType::INT4,
        Type::Int8 => WireType::INT8,
        Type::Numeric(_) => WireType::NUMERIC,
        Type::Float4 => WireType::FLOAT4,
        Type::Float8 => WireType::FLOAT8,
        Type::Bytea => WireType::BYTEA,
        Type::Date => WireType::DATE,
        Type::Time => WireType::TIME,
        Type::Timestamp => WireType::TIMESTAMP,
        Type::TimestampTz => WireType::TIMESTAMPTZ,
        Type::Interval => WireType::INTERVAL,
        Type::Json => WireType::JSON,
        Type::Jsonb => WireType::JSONB,
        Type::Uuid => WireType::UUID,
        Type::Record(_) => WireType::RECORD,
        Type::Array(element) if matches!(**element, Type::Record(_)) => WireType::RECORD_ARRAY,
        Type::Array(element) => {
            let wanted = Kind::Array(wire_type(element));
            let mut built_in = (0..4000).filter_map(WireType::from_oid);
            built_in.find(|array| *array.kind() == wanted && array.name().starts_with('_')).unwrap_or(WireType::TEXT)
        }
        Type::Unknown | Type::Text | Type::Other(_) => WireType::TEXT,
    }
}

/// Cells that give the fields' bytes when they are written in that format.
pub fn cells(column: &ArrayRef, kind: &Type, is_binary: bool, zone: &Zone) -> Result<Cells, SqlError> {
    let is_nested = matches!(kind, Type::Array(_) | Type::Record(_));
    let encoded = match kind {
        Type::TimestampTz if !is_binary && !zone.is_utc() => output::texts(column, kind, zone)?,
        _ if is_nested && (!is_binary || wire_type(kind) == WireType::TEXT) => output::texts(column, kind, zone)?,
        Type::Interval | Type::Jsonb | Type::Uuid | Type::Array(_) | Type::Record(_) if is_binary => {
            in_binary(column, kind, zone)?
        }
        _ => column.clone(),
    };
    Ok(Cells::new(&encoded)?)
}

fn in_binary(column: &ArrayRef, kind: &Type, zone: &Zone) -> Result<ArrayRef, SqlError> {
    // The cells of an array's elements, or of each of a record's fields.
    let parts: Vec<(u32, Cells)> = match kind {
        Type::Array(element) => {
            vec![(wire_type(element).oid(), cells(column.as_list::<i32>().values(), element, true, zone)?)]
        }
        Type::Record(fields) => {
            let typed = column.as_struct().columns().iter().zip(fields);
            typed
                .map(|(values, (_, kind))| Ok((wire_type(kind).oid(), cells(values, kind, true, zone)?)))
                .collect::<Result<_, SqlError>>()?
        }
        _ => Vec::new(),
    };
    let encode = |row: usize| {
        let mut bytes = Vec::new();
        match kind {
            Type::Interval => {
                let span = column.as_primitive::<IntervalMonthDayNanoType>().value(row);
                bytes.extend((span.nanoseconds / 1000).to_be_bytes());
                bytes.extend([span.days, span.months].map(i32::to_be_bytes).concat());
            }
            // Its format's version comes first.
            Type::Jsonb => bytes.extend([1].into_iter().chain(column.as_string::<i32>().value(row).bytes())),
            Type::Uuid => {
                let digits = column.as_string::<i32>().value(row).replace('-', "");
                bytes.extend(u128::from_str_radix(&digits, 16).unwrap_or_default().to_be_bytes());
            }
            Type::Array(_) => {
                let (oid, elements) = &parts[0];
                let offsets = column.as_list::<i32>().value_offsets();
                let indexes = offsets[row] as usize..offsets[row + 1] as usize;
                let has_nulls = indexes.clone().any(|index| elements.get(index) == crate::cells::Cell::Null);
                // The count of dimensions, whether there are NULLs, the elements' type, their count, and the first subscript.
                let header = [u32::from(!indexes.is_empty()), has_nulls.into(), *oid, indexes.len() as u32, 1];
                bytes.extend(
                    header[..if indexes.is_empty() { 3 } else { 5 }].iter().flat_map(|word| word.to_be_bytes()),
                );
                indexes.into_iter().try_for_each(|index| write_field(elements.get(index), true, &mut bytes))?;
            }
            _ => {
                bytes.extend((parts.len() as u32).to_be_bytes());
                for (oid, values) in &parts {
                    bytes.extend(oid.to_be_bytes());
                    write_field(values.get(row), true, &mut bytes)?;
                }
            }
        }
        Ok(bytes)
    };
    let fields = (0..column.len()).map(|row| column.is_valid(row).then(|| encode(row)).transpose());
    Ok(Arc::new(fields.collect::<Result<BinaryArray, SqlError>>()?))
}
