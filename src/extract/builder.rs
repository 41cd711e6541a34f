//! Columns under construction. Unlike Arrow's own builders these can be cut back, to drop the rows of a bad file.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, BooleanBufferBuilder, Date32Array, Decimal128Array, Float32Array,
    Float64Array, Int16Array, Int32Array, Int64Array, StringArray, Time64MicrosecondArray, TimestampMicrosecondArray,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};

use super::convert::{self, Converted, number, short, text, time};
use super::fault::{Fault, Place};
use super::frames::{Document, Slot, SlotId};
use super::value::{Typed, Value};
use crate::view::time_format::TimeFormat;
use crate::view::{Column, Datatype, View};

/// Arrow's offsets end at 2 GiB. Batches are closed long before this, so only one document can reach it.
const MAX_COLUMN_BYTES: usize = 1 << 30;

/// Rows as one array for each column. The count stands beside them, because there may be no columns.
#[derive(Debug, Clone, Default)]
pub struct Arrays {
    pub rows: usize,
    pub columns: Vec<ArrayRef>,
}

impl Arrays {
    pub fn slice(&self, from: usize, rows: usize) -> Self {
        Self { rows, columns: self.columns.iter().map(|column| column.slice(from, rows)).collect() }
    }

    /// Gives up spare room, in the arrays that nothing else shares.
    pub fn shrink_to_fit(&mut self) {
        self.columns.iter_mut().for_each(arrow::array::Array::shrink_to_fit);
    }

    pub fn bytes(&self) -> usize {
        self.columns.iter().map(|column| column.get_array_memory_size()).sum()
    }
}

pub struct Builders {
    pub(super) columns: Vec<Builder>,
    rows: usize,
}

impl Builders {
    pub fn new(view: &View, columns: &[usize]) -> Self {
        Self { columns: columns.iter().map(|&index| Builder::new(view.columns[index].clone())).collect(), rows: 0 }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The size of the text and binary values so far.
    pub fn bytes(&self) -> usize {
        self.columns.iter().map(|column| column.bytes.len()).sum()
    }

    pub(super) fn end_rows(&mut self, rows: usize) {
        self.rows += rows;
    }

    /// Keeps the first rows, and drops the rest with any row that is half done.
    pub fn truncate(&mut self, rows: usize) {
        self.columns.iter_mut().for_each(|column| column.truncate(rows));
        self.rows = rows;
    }

    pub fn finish(&mut self) -> Arrays {
        Arrays { rows: std::mem::take(&mut self.rows), columns: self.columns.iter_mut().map(Builder::finish).collect() }
    }
}

pub struct Refusal {
    problem: String,
    value: Option<String>,
}

impl Refusal {
    /// For a path that could not be evaluated. That is no bad value, so no column makes a NULL of it.
    pub fn of_path(problem: &str) -> Box<Self> {
        Box::new(Self { problem: problem.into(), value: None })
    }
}

pub struct Builder {
    column: Column,
    values: Values,
    short_way: ShortWay,
    /// The text or binary values, back to back.
    bytes: Vec<u8>,
    /// The rows that are NULL.
    nulls: Vec<u32>,
    scratch: Vec<u8>,
}

#[derive(Clone, Copy)]
enum ShortWay {
    None,
    Text { length: u32 },
    Number,
    IsoTimestamp,
}

enum Values {
    Bool(Vec<bool>),
    I16(Vec<i16>),
    I32(Vec<i32>),
    I64(Vec<i64>),
    I128(Vec<i128>),
    F32(Vec<f32>),
    F64(Vec<f64>),
    /// Where each value starts in `bytes`.
    Starts(Vec<i32>),
}

macro_rules! with_vec {
    ($values:expr, $vec:ident => $body:expr) => {
        match $values {
            Values::Bool($vec) => $body,
            Values::I16($vec) => $body,
            Values::I32($vec) | Values::Starts($vec) => $body,
            Values::I64($vec) => $body,
            Values::I128($vec) => $body,
            Values::F32($vec) => $body,
            Values::F64($vec) => $body,
        }
    };
}

/// Takes the vector, and leaves one with the same room, so that the allocator can hand back an earlier batch's memory.
fn take<T>(vec: &mut Vec<T>) -> Vec<T> {
    let room = if vec.len() < vec.capacity() / 8 { vec.capacity() / 2 } else { vec.capacity() };
    std::mem::replace(vec, Vec::with_capacity(room))
}

/// Pushes the value if there is one, and tells whether there was.
#[inline(always)]
fn store<T>(vec: &mut Vec<T>, value: Option<T>) -> bool {
    value.map(|value| vec.push(value)).is_some()
}

impl Builder {
    fn new(column: Column) -> Self {
        let values = match column.datatype {
            Datatype::Boolean => Values::Bool(Vec::new()),
            Datatype::TinyInt | Datatype::SmallInt => Values::I16(Vec::new()),
            Datatype::Integer | Datatype::Date => Values::I32(Vec::new()),
            Datatype::BigInt | Datatype::Time | Datatype::Timestamp | Datatype::SecondDate => Values::I64(Vec::new()),
            Datatype::Decimal { .. } => Values::I128(Vec::new()),
            Datatype::Real => Values::F32(Vec::new()),
            Datatype::Double => Values::F64(Vec::new()),
            Datatype::Text { .. } | Datatype::Json | Datatype::Binary { .. } => Values::Starts(Vec::new()),
        };
        let short_way = match column.datatype {
            _ if column.extract.is_some() => ShortWay::None,
            Datatype::Text { length } => ShortWay::Text { length: length.unwrap_or(u32::MAX) },
            Datatype::Integer | Datatype::BigInt | Datatype::Double => ShortWay::Number,
            Datatype::Timestamp if matches!(column.formats[..], [TimeFormat::Iso, ..]) && column.timezone.is_none() => {
                ShortWay::IsoTimestamp
            }
            _ => ShortWay::None,
        };
        Self { column, values, short_way, bytes: Vec::new(), nulls: Vec::new(), scratch: Vec::new() }
    }

    pub fn datatype(&self) -> Datatype {
        self.column.datatype
    }

    /// As `push`, with a short way for the usual values, which need no converting or only parsing.
    #[inline(always)]
    pub fn push_slot(&mut self, document: &Document, id: SlotId) -> Result<(), Box<Refusal>> {
        match (self.short_way, document.slot(id), &mut self.values) {
            // Text has no more characters than bytes.
            (ShortWay::Text { length }, Slot::Text { span, .. }, Values::Starts(starts))
                if !document.has_broken_text
                    && span.end - span.start <= length
                    && self.bytes.len() < MAX_COLUMN_BYTES =>
            {
                starts.push(self.bytes.len() as i32);
                document.copy(span, &mut self.bytes);
            }
            (ShortWay::Number, Slot::Typed(Typed::Integer(number)), Values::I64(vec)) => vec.push(number),
            (ShortWay::Number, Slot::Typed(Typed::Integer(number)), Values::I32(vec))
                if i32::try_from(number).is_ok() =>
            {
                vec.push(number as i32);
            }
            (ShortWay::Number, Slot::Typed(Typed::Double(number)), Values::F64(vec)) => vec.push(number),
            (ShortWay::Number, Slot::Number(span), Values::I64(vec))
                if let Some(number) = short::integer(document.from(span)) =>
            {
                vec.push(number);
            }
            (ShortWay::Number, Slot::Number(span), Values::I32(vec))
                if let Some(Ok(number)) = short::integer(document.from(span)).map(i32::try_from) =>
            {
                vec.push(number)
            }
            (ShortWay::Number, Slot::Number(span), Values::F64(vec))
                if let Some(number) = short::double(document.from(span)) =>
            {
                vec.push(number);
            }
            (ShortWay::IsoTimestamp, Slot::Text { span, .. }, Values::I64(vec))
                if let Some(micros) = time::iso_utc(document.bytes(span)) =>
            {
                vec.push(micros);
            }
            _ => return self.push(document.found(id)),
        }
        Ok(())
    }

    #[inline(never)]
    pub fn push(&mut self, value: Value) -> Result<(), Box<Refusal>> {
        let stored = match value {
            Value::Null => Ok(false),
            _ if self.column.extract.is_some() => self.store_extracted(value),
            _ => self.store(value),
        };
        match stored {
            Ok(true) if self.bytes.len() > MAX_COLUMN_BYTES => Err(overfull()),
            Ok(true) => Ok(()),
            Ok(false) => {
                self.push_null();
                Ok(())
            }
            Err(problem) => self.refuse(problem.into_text(), Some(value)),
        }
    }

    /// An error of this column: NULL if the view asks for that.
    #[cold]
    pub fn refuse(&mut self, problem: String, value: Option<Value>) -> Result<(), Box<Refusal>> {
        if !self.column.nulls_errors {
            return Err(Box::new(Refusal { problem, value: value.and_then(Value::excerpt) }));
        }
        self.push_null();
        Ok(())
    }

    pub fn fault(&self, refusal: Refusal, place: Place) -> Box<Fault> {
        Box::new(Fault {
            place,
            column: Some(self.column.alias.clone()),
            problem: refusal.problem,
            value: refusal.value,
        })
    }

    fn push_null(&mut self) {
        self.nulls.push(with_vec!(&self.values, vec => vec.len()) as u32);
        match &mut self.values {
            Values::Starts(starts) => starts.push(self.bytes.len() as i32),
            values => with_vec!(values, vec => vec.push(Default::default())),
        }
    }

    /// Adds the last value again.
    pub fn repeat_last(&mut self, times: usize) -> Result<(), Box<Refusal>> {
        let rows = with_vec!(&self.values, vec => vec.len());
        if self.nulls.last() == Some(&(rows as u32 - 1)) {
            self.nulls.extend((rows..rows + times).map(|row| row as u32));
        }
        match &mut self.values {
            Values::Starts(starts) => {
                let last = starts[rows - 1] as usize..self.bytes.len();
                if last.end + last.len() * times > MAX_COLUMN_BYTES {
                    return Err(overfull());
                }
                for _ in 0..times {
                    starts.push(self.bytes.len() as i32);
                    self.bytes.extend_from_within(last.clone());
                }
            }
            values => with_vec!(values, vec => vec.resize(rows + times, vec[rows - 1])),
        }
        Ok(())
    }

    #[inline(never)]
    fn store_extracted(&mut self, value: Value) -> Converted<bool> {
        let mut scratch = Vec::new();
        let subject = text::utf8(value.text(&mut scratch)?)?;
        match self.column.extract.as_ref().and_then(|regex| regex.captures(subject)?.get(1)) {
            Some(group) => self.store(Value::Text(group.as_str().as_bytes())),
            None => Ok(false),
        }
    }

    /// `false` if the value counts as NULL.
    #[inline(always)]
    fn store(&mut self, value: Value) -> Converted<bool> {
        let Self { column, bytes, scratch, .. } = self;
        let datatype = column.datatype;
        Ok(match &mut self.values {
            Values::Starts(starts) => {
                let start = bytes.len();
                let stored = match datatype {
                    Datatype::Text { length } => {
                        bytes.extend_from_slice(text::fitted(value.text(scratch)?, length, column.truncates)?);
                        true
                    }
                    Datatype::Binary { length } => {
                        text::binary(value, length, scratch)?.map(|binary| bytes.extend_from_slice(binary)).is_some()
                    }
                    _ => {
                        bytes.extend_from_slice(text::json(value, scratch)?);
                        true
                    }
                };
                store(starts, stored.then_some(start as i32))
            }
            Values::Bool(vec) => store(vec, convert::boolean(value)?),
            Values::I16(vec) => store(vec, number::integer(value, datatype, scratch)?.map(|number| number as i16)),
            Values::I32(vec) if datatype == Datatype::Date => store(vec, time::date(value, column, scratch)?),
            Values::I32(vec) => store(vec, number::integer(value, datatype, scratch)?.map(|number| number as i32)),
            Values::I64(vec) => match datatype {
                Datatype::BigInt => store(vec, number::integer(value, datatype, scratch)?),
                Datatype::Time => store(vec, time::time(value, column, scratch)?),
                _ => store(vec, time::timestamp(value, column, scratch)?),
            },
            Values::I128(vec) => store(vec, number::decimal(value, datatype, scratch)?),
            Values::F32(vec) => store(vec, number::real(value)?),
            Values::F64(vec) => store(vec, number::double(value)?),
        })
    }

    fn truncate(&mut self, rows: usize) {
        if let Values::Starts(starts) = &self.values
            && let Some(&start) = starts.get(rows)
        {
            self.bytes.truncate(start as usize);
        }
        with_vec!(&mut self.values, vec => vec.truncate(rows));
        self.nulls.truncate(self.nulls.partition_point(|&row| (row as usize) < rows));
    }

    fn finish(&mut self) -> ArrayRef {
        let nulls = (!self.nulls.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(0);
            valid.append_n(with_vec!(&self.values, vec => vec.len()), true);
            self.nulls.drain(..).for_each(|row| valid.set_bit(row as usize, false));
            NullBuffer::new(valid.finish())
        });
        match (&mut self.values, self.column.datatype) {
            (Values::Bool(vec), _) => Arc::new(BooleanArray::new(take(vec).into(), nulls)),
            (Values::I16(vec), _) => Arc::new(Int16Array::new(take(vec).into(), nulls)),
            (Values::I32(vec), Datatype::Date) => Arc::new(Date32Array::new(take(vec).into(), nulls)),
            (Values::I32(vec), _) => Arc::new(Int32Array::new(take(vec).into(), nulls)),
            (Values::I64(vec), Datatype::BigInt) => Arc::new(Int64Array::new(take(vec).into(), nulls)),
            (Values::I64(vec), Datatype::Time) => Arc::new(Time64MicrosecondArray::new(take(vec).into(), nulls)),
            (Values::I64(vec), _) => Arc::new(TimestampMicrosecondArray::new(take(vec).into(), nulls)),
            (Values::I128(vec), datatype) => {
                Arc::new(Decimal128Array::new(take(vec).into(), nulls).with_data_type(datatype.arrow()))
            }
            (Values::F32(vec), _) => Arc::new(Float32Array::new(take(vec).into(), nulls)),
            (Values::F64(vec), _) => Arc::new(Float64Array::new(take(vec).into(), nulls)),
            (Values::Starts(starts), datatype) => {
                starts.push(self.bytes.len() as i32);
                let (offsets, bytes) = (OffsetBuffer::new(take(starts).into()), take(&mut self.bytes).into());
                match datatype {
                    Datatype::Binary { .. } => Arc::new(BinaryArray::new(offsets, bytes, nulls)),
                    _ => Arc::new(text_array(offsets, bytes, nulls)),
                }
            }
        }
    }
}

/// Arrow would check the text a second time, a byte at a time, which costs a twentieth of a whole scan.
#[allow(unsafe_code)]
fn text_array(offsets: OffsetBuffer<i32>, bytes: Buffer, nulls: Option<NullBuffer>) -> StringArray {
    debug_assert!(StringArray::try_new(offsets.clone(), bytes.clone(), nulls.clone()).is_ok());
    // SAFETY: each value was checked to be UTF-8, by its walker or by `convert::text`, and added whole at its offset.
    // `nulls` was made with the same length.
    unsafe { StringArray::new_unchecked(offsets, bytes, nulls) }
}

#[cold]
fn overfull() -> Box<Refusal> {
    let problem = "one document gives more than 1 GiB in this column; leave the column out, or split the document";
    Box::new(Refusal { problem: problem.into(), value: None })
}
