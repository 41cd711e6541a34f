//! Reads any Arrow column one cell at a time, as one of the few kinds that outputs and targets know.

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, RecordBatch, RecordBatchOptions, StringArray, StringBuilder,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::notation::{self, OutOfCalendar};
use crate::numeric::{NUMERIC, Numeric};

/// A value that does not fit is an error, rather than NULL.
pub const STRICT: CastOptions = CastOptions { safe: false, format_options: FormatOptions::new() };

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Int16(i16),
    Int32(i32),
    Int64(i64),
    Float32(f32),
    Float64(f64),
    Decimal {
        unscaled: i128,
        scale: i8,
    },
    /// A decimal of any size, in digits.
    Numeric(&'a str),
    Text(&'a str),
    Binary(&'a [u8]),
    /// Days since 1970.
    Date(i32),
    /// Microseconds since midnight.
    Time(i64),
    /// Microseconds since 1970. With `zoned` it is an instant, and is written with its offset.
    Timestamp {
        micros: i64,
        zoned: bool,
    },
}

pub struct Cells {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Bool(BooleanBuffer),
    Int16(ScalarBuffer<i16>),
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    Float32(ScalarBuffer<f32>),
    Float64(ScalarBuffer<f64>),
    Decimal(ScalarBuffer<i128>, i8),
    Numeric(StringArray),
    Text(StringArray),
    Binary(BinaryArray),
    Date(ScalarBuffer<i32>),
    Time(ScalarBuffer<i64>),
    Timestamp(ScalarBuffer<i64>, bool),
}

/// The type that a column's cells have. What has no kind of its own, such as a list, is text.
pub fn cell_type(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Boolean | Int16 | Int32 | Int64 | Float32 | Float64 | Decimal128(..) | &NUMERIC => data_type.clone(),
        Int8 | UInt8 => Int16,
        UInt16 => Int32,
        // SQL has no unsigned types. These are counts and ranks, and one past the signed range is an error.
        UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Decimal256(precision, scale @ ..=38) => Decimal128(38.min(*precision), *scale),
        Binary | BinaryView | FixedSizeBinary(_) => Binary,
        Date32 | Date64 => Date32,
        Time32(_) | Time64(_) => Time64(TimeUnit::Microsecond),
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.clone()),
        Dictionary(_, values) => cell_type(values),
        _ => Utf8,
    }
}

/// The batch with these types and names. A statement is described before its parameters' values are known, and those can
/// change a type.
pub fn conformed(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| cast_with_options(column, field.data_type(), &STRICT));
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &rows)
}

fn displayed(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if let Some(intervals) = array.as_primitive_opt::<IntervalMonthDayNanoType>() {
        let spelled = |span: IntervalMonthDayNano| notation::interval(span.months, span.days, span.nanoseconds);
        return Ok(std::sync::Arc::new(intervals.iter().map(|span| span.map(spelled)).collect::<StringArray>()));
    }
    let (formatter, nulls) =
        (ArrayFormatter::try_new(array, &FormatOptions::new().with_null("NULL"))?, array.logical_nulls());
    let mut texts = StringBuilder::new();
    for row in 0..array.len() {
        match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            true => texts.append_null(),
            false => texts.append_value(formatter.value(row).try_to_string()?),
        }
    }
    Ok(std::sync::Arc::new(texts.finish()))
}

impl Cells {
    pub fn of_batch(batch: &RecordBatch) -> Result<Vec<Self>, ArrowError> {
        batch.columns().iter().map(Self::new).collect()
    }

    pub fn new(array: &ArrayRef) -> Result<Self, ArrowError> {
        let kind = cell_type(array.data_type());
        let array = match kind == DataType::Utf8 && !array.data_type().is_string() {
            true => displayed(array)?,
            false => cast_with_options(array, &kind, &STRICT)?,
        };
        fn buffer<T: arrow::datatypes::ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
            let data = array.to_data();
            ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
        }
        let values = match kind {
            DataType::Boolean => Values::Bool(array.as_boolean().values().clone()),
            DataType::Int16 => Values::Int16(buffer(&array)),
            DataType::Int32 => Values::Int32(buffer(&array)),
            DataType::Int64 => Values::Int64(buffer(&array)),
            DataType::Float32 => Values::Float32(buffer(&array)),
            DataType::Float64 => Values::Float64(buffer(&array)),
            DataType::Decimal128(_, scale) => Values::Decimal(buffer(&array), scale),
            NUMERIC => {
                let spelled = |bytes| Numeric::decode(bytes).to_string();
                Values::Numeric(array.as_binary::<i64>().iter().map(|bytes| bytes.map(spelled)).collect())
            }
            DataType::Binary => Values::Binary(array.as_binary().clone()),
            DataType::Date32 => Values::Date(buffer(&array)),
            DataType::Time64(_) => Values::Time(buffer(&array)),
            DataType::Timestamp(_, zone) => Values::Timestamp(buffer(&array), zone.is_some()),
            _ => Values::Text(array.as_string().clone()),
        };
        Ok(Self { nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned(), values })
    }

    pub fn holds_nul(&self) -> bool {
        let Values::Text(texts) = &self.values else { return false };
        let offsets = texts.value_offsets();
        let bytes = &texts.value_data()[offsets[0] as usize..offsets[texts.len()] as usize];
        // A NULL may stand over any bytes.
        memchr::memchr(0, bytes).is_some() && texts.iter().flatten().any(|text| text.contains('\0'))
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Cell<'_> {
        match &self.values {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => Cell::Null,
            Values::Bool(values) => Cell::Bool(values.value(row)),
            Values::Int16(values) => Cell::Int16(values[row]),
            Values::Int32(values) => Cell::Int32(values[row]),
            Values::Int64(values) => Cell::Int64(values[row]),
            Values::Float32(values) => Cell::Float32(values[row]),
            Values::Float64(values) => Cell::Float64(values[row]),
            Values::Decimal(values, scale) => Cell::Decimal { unscaled: values[row], scale: *scale },
            Values::Numeric(values) => Cell::Numeric(values.value(row)),
            Values::Text(values) => Cell::Text(values.value(row)),
            Values::Binary(values) => Cell::Binary(values.value(row)),
            Values::Date(values) => Cell::Date(values[row]),
            Values::Time(values) => Cell::Time(values[row]),
            Values::Timestamp(values, zoned) => Cell::Timestamp { micros: values[row], zoned: *zoned },
        }
    }
}

impl Cell<'_> {
    /// Whether JSON can write it as a number.
    pub fn is_finite_number(self) -> bool {
        match self {
            Self::Int16(_) | Self::Int32(_) | Self::Int64(_) | Self::Decimal { .. } | Self::Numeric(_) => true,
            Self::Float32(number) => number.is_finite(),
            Self::Float64(number) => number.is_finite(),
            _ => false,
        }
    }

    /// Writes it with no quotes: decimals exact, dates and times in ISO 8601, binary in base64, and NULL as nothing.
    #[inline(always)]
    pub fn write(self, out: &mut Vec<u8>) -> Result<(), OutOfCalendar> {
        match self {
            Self::Null => {}
            Self::Bool(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
            Self::Int16(number) => notation::write_integer(number, out),
            Self::Int32(number) => notation::write_integer(number, out),
            Self::Int64(number) => notation::write_integer(number, out),
            Self::Float32(number) => notation::write_float(number, out),
            Self::Float64(number) => notation::write_float(number, out),
            Self::Decimal { unscaled, scale } => {
                notation::write_decimal(itoa::Buffer::new().format(unscaled), scale.into(), out)
            }
            Self::Numeric(text) | Self::Text(text) => out.extend_from_slice(text.as_bytes()),
            Self::Binary(bytes) => notation::write_base64(bytes, out),
            Self::Date(days) => notation::write_date(days.into(), out)?,
            Self::Time(micros) => notation::write_time(notation::within_day(micros)?, 6, out),
            Self::Timestamp { micros, zoned } => {
                notation::write_timestamp(micros, 6, b'T', out)?;
                out.extend(zoned.then_some(b'Z'));
            }
        }
        Ok(())
    }
}
