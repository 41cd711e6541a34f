//! The Rust types in which kernels take and give one row's values.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, BooleanBuilder, Decimal128Array, GenericByteBuilder,
    LargeBinaryArray, LargeBinaryBuilder, ListArray, NullBufferBuilder, PrimitiveArray, PrimitiveBuilder, StringArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{
    BinaryType, Date32Type, Field, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType, Utf8Type,
};

use crate::numeric::Numeric;
use crate::sql::error::{Computed, OUT_OF_RANGE};
use crate::sql::governor::{Governor, check_size};
use crate::sql::{SqlError, Type};

pub trait Read<'a>: Sized {
    type Source;
    fn kind() -> Type;
    fn source(array: &'a ArrayRef) -> Self::Source;
    /// `None` for a NULL.
    fn read(source: &Self::Source, row: usize) -> Option<Self>;

    fn all(array: &'a ArrayRef) -> impl Iterator<Item = Option<Self>> {
        let source = Self::source(array);
        (0..array.len()).map(move |row| Self::read(&source, row))
    }
}

pub trait Write: Sized {
    type Builder;
    fn kind() -> Type;
    fn builder(rows: usize) -> Self::Builder;
    fn write(self, builder: &mut Self::Builder) -> Computed<()>;
    fn write_null(builder: &mut Self::Builder);
    fn finish(builder: Self::Builder) -> ArrayRef;
}

pub fn collect<T: Write>(values: impl Iterator<Item = Computed<T>>) -> Computed<ArrayRef> {
    let mut builder = T::builder(values.size_hint().0);
    let governor = Governor::current();
    for value in values {
        governor.check()?;
        value?.write(&mut builder)?;
    }
    Ok(T::finish(builder))
}

/// NULL gives NULL.
pub fn map<'a, A: Read<'a>, R: Write>(array: &'a ArrayRef, compute: impl Fn(A) -> Computed<R>) -> Computed<ArrayRef> {
    collect(A::all(array).map(|value| value.map(&compute).transpose()))
}

/// Days since 1970.
#[derive(Clone, Copy)]
pub struct Date(pub i32);
/// Microseconds since midnight.
#[derive(Clone, Copy)]
pub struct Time(pub i64);
/// Microseconds since 1970, on a clock of no zone.
#[derive(Clone, Copy)]
pub struct Timestamp(pub i64);
/// Microseconds since 1970 in UTC.
#[derive(Clone, Copy)]
pub struct TimestampTz(pub i64);
pub type Interval = IntervalMonthDayNano;

macro_rules! primitives {
    ($($rust:ty, $arrow:ty, $kind:ident, $wrap:expr, $unwrap:expr;)*) => {$(
        impl<'a> Read<'a> for $rust {
            type Source = &'a PrimitiveArray<$arrow>;

            fn kind() -> Type {
                Type::$kind
            }

            fn source(array: &'a ArrayRef) -> Self::Source {
                array.as_primitive()
            }

            #[inline]
            fn read(source: &Self::Source, row: usize) -> Option<Self> {
                source.is_valid(row).then(|| source.value(row)).map($wrap)
            }
        }

        impl Write for $rust {
            type Builder = PrimitiveBuilder<$arrow>;

            fn kind() -> Type {
                Type::$kind
            }

            fn builder(rows: usize) -> Self::Builder {
                PrimitiveBuilder::with_capacity(rows).with_data_type(Type::$kind.arrow())
            }

            #[inline]
            fn write(self, builder: &mut Self::Builder) -> Computed<()> {
                builder.append_option(Some(self).map($unwrap));
                Ok(())
            }

            fn write_null(builder: &mut Self::Builder) {
                builder.append_null();
            }

            fn finish(mut builder: Self::Builder) -> ArrayRef {
                Arc::new(builder.finish())
            }
        }
    )*};
}

primitives! {
    i16, Int16Type, Int2, i16::from, i16::from;
    i32, Int32Type, Int4, i32::from, i32::from;
    i64, Int64Type, Int8, i64::from, i64::from;
    f32, Float32Type, Float4, f32::from, f32::from;
    f64, Float64Type, Float8, f64::from, f64::from;
    Interval, IntervalMonthDayNanoType, Interval, Interval::from, Interval::from;
    Date, Date32Type, Date, Date, |Date(days)| days;
    Time, Time64MicrosecondType, Time, Time, |Time(micros)| micros;
    Timestamp, TimestampMicrosecondType, Timestamp, Timestamp, |Timestamp(micros)| micros;
    TimestampTz, TimestampMicrosecondType, TimestampTz, TimestampTz, |TimestampTz(micros)| micros;
}

/// JSON as it was written.
pub struct Json<'a>(pub Cow<'a, str>);
/// JSON as PostgreSQL shows a `jsonb`.
pub struct Jsonb<'a>(pub Cow<'a, str>);

macro_rules! readable {
    ($($rust:ty, $array:ty, $kind:ident, $source:ident, $wrap:expr;)*) => {$(
        impl<'a> Read<'a> for $rust {
            type Source = &'a $array;

            fn kind() -> Type {
                Type::$kind
            }

            fn source(array: &'a ArrayRef) -> Self::Source {
                array.$source()
            }

            #[inline]
            fn read(source: &Self::Source, row: usize) -> Option<Self> {
                source.is_valid(row).then(|| source.value(row)).map($wrap)
            }
        }
    )*};
}

readable! {
    bool, BooleanArray, Bool, as_boolean, std::convert::identity;
    &'a str, StringArray, Text, as_string, std::convert::identity;
    &'a [u8], BinaryArray, Bytea, as_binary, std::convert::identity;
    Json<'a>, StringArray, Json, as_string, |text| Json(Cow::Borrowed(text));
    Jsonb<'a>, StringArray, Jsonb, as_string, |text| Jsonb(Cow::Borrowed(text));
}

macro_rules! writable_bytes {
    ($($rust:ty, $arrow:ty, $kind:ident, |$own:ident| $bytes:expr;)*) => {$(
        impl Write for $rust {
            type Builder = GenericByteBuilder<$arrow>;

            fn kind() -> Type {
                Type::$kind
            }

            fn builder(rows: usize) -> Self::Builder {
                GenericByteBuilder::with_capacity(rows, 8 * rows)
            }

            #[inline]
            fn write($own, builder: &mut Self::Builder) -> Computed<()> {
                check_size(builder.values_slice().len() + $bytes.len())?;
                builder.append_value($bytes);
                Ok(())
            }

            fn write_null(builder: &mut Self::Builder) {
                builder.append_null();
            }

            fn finish(mut builder: Self::Builder) -> ArrayRef {
                Arc::new(builder.finish())
            }
        }
    )*};
}

writable_bytes! {
    &str, Utf8Type, Text, |self| self;
    String, Utf8Type, Text, |self| self;
    Cow<'_, str>, Utf8Type, Text, |self| self;
    Json<'_>, Utf8Type, Json, |self| self.0;
    Jsonb<'_>, Utf8Type, Jsonb, |self| self.0;
    &[u8], BinaryType, Bytea, |self| self;
    Vec<u8>, BinaryType, Bytea, |self| self;
}

impl Write for bool {
    type Builder = BooleanBuilder;

    fn kind() -> Type {
        Type::Bool
    }

    fn builder(rows: usize) -> Self::Builder {
        BooleanBuilder::with_capacity(rows)
    }

    #[inline]
    fn write(self, builder: &mut Self::Builder) -> Computed<()> {
        builder.append_value(self);
        Ok(())
    }

    fn write_null(builder: &mut Self::Builder) {
        builder.append_null();
    }

    fn finish(mut builder: Self::Builder) -> ArrayRef {
        Arc::new(builder.finish())
    }
}

pub enum Numerics<'a> {
    Fixed(&'a Decimal128Array),
    Varying(&'a LargeBinaryArray),
}

impl<'a> Read<'a> for Numeric {
    type Source = Numerics<'a>;

    fn kind() -> Type {
        Type::NUMERIC
    }

    fn source(array: &'a ArrayRef) -> Self::Source {
        array.as_primitive_opt().map_or_else(|| Numerics::Varying(array.as_binary()), Numerics::Fixed)
    }

    #[inline]
    fn read(source: &Self::Source, row: usize) -> Option<Self> {
        match source {
            Numerics::Fixed(array) => array.is_valid(row).then(|| Self::new(array.value(row), array.scale().into())),
            Numerics::Varying(array) => array.is_valid(row).then(|| Self::decode(array.value(row))),
        }
    }
}

pub fn too_many_digits() -> SqlError {
    SqlError::new(OUT_OF_RANGE, "the number has more than 1,000 digits; round it")
}

impl Write for Numeric {
    /// With room to encode one value.
    type Builder = (LargeBinaryBuilder, Vec<u8>);

    fn kind() -> Type {
        Type::NUMERIC
    }

    fn builder(rows: usize) -> Self::Builder {
        (LargeBinaryBuilder::with_capacity(rows, 18 * rows), Vec::new())
    }

    #[inline]
    fn write(self, (builder, encoded): &mut Self::Builder) -> Computed<()> {
        if !self.is_within_limits() {
            return Err(too_many_digits());
        }
        encoded.clear();
        self.encode(encoded);
        check_size(builder.values_slice().len())?;
        builder.append_value(encoded);
        Ok(())
    }

    fn write_null((builder, _): &mut Self::Builder) {
        builder.append_null();
    }

    fn finish((mut builder, _): Self::Builder) -> ArrayRef {
        Arc::new(builder.finish())
    }
}

impl<'a, T: Read<'a>> Read<'a> for Option<T> {
    type Source = T::Source;

    fn kind() -> Type {
        T::kind()
    }

    fn source(array: &'a ArrayRef) -> Self::Source {
        T::source(array)
    }

    fn read(source: &Self::Source, row: usize) -> Option<Self> {
        Some(T::read(source, row))
    }
}

impl<T: Write> Write for Option<T> {
    type Builder = T::Builder;

    fn kind() -> Type {
        T::kind()
    }

    fn builder(rows: usize) -> Self::Builder {
        T::builder(rows)
    }

    #[inline]
    fn write(self, builder: &mut Self::Builder) -> Computed<()> {
        match self {
            Some(value) => return value.write(builder),
            None => T::write_null(builder),
        }
        Ok(())
    }

    fn write_null(builder: &mut Self::Builder) {
        T::write_null(builder);
    }

    fn finish(builder: Self::Builder) -> ArrayRef {
        T::finish(builder)
    }
}

/// A SQL array.
pub struct List<T>(pub Vec<T>);

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        Self(elements.into_iter().collect())
    }
}

/// Where a row's elements are among all of an array's.
pub fn element_range(lists: &ListArray, row: usize) -> Option<std::ops::Range<usize>> {
    let offsets = lists.value_offsets();
    lists.is_valid(row).then(|| offsets[row] as usize..offsets[row + 1] as usize)
}

impl<'a, T: Read<'a>> Read<'a> for List<Option<T>> {
    type Source = (&'a ListArray, T::Source);

    fn kind() -> Type {
        T::kind().array()
    }

    fn source(array: &'a ArrayRef) -> Self::Source {
        (array.as_list(), T::source(array.as_list::<i32>().values()))
    }

    fn read((lists, elements): &Self::Source, row: usize) -> Option<Self> {
        Some(element_range(lists, row)?.map(|index| T::read(elements, index)).collect())
    }
}

/// For the arrays that one call makes for one batch of rows. An element is gathered once, and then copied.
pub fn check_element_count(count: usize) -> Computed<()> {
    check_size(count.saturating_mul(16))
}

/// The bounds of lists whose elements are gathered apart.
pub struct ListBounds {
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl ListBounds {
    pub fn new() -> Self {
        Self { offsets: vec![0], nulls: NullBufferBuilder::new(0) }
    }

    fn end(&self) -> i32 {
        self.offsets[self.offsets.len() - 1]
    }

    pub fn push(&mut self, length: usize) -> Computed<()> {
        check_element_count(self.end() as usize + length)?;
        self.offsets.push(self.end() + length as i32);
        self.nulls.append_non_null();
        Ok(())
    }

    pub fn push_null(&mut self) {
        self.offsets.push(self.end());
        self.nulls.append_null();
    }

    pub fn finish(mut self, elements: ArrayRef) -> ArrayRef {
        let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
        Arc::new(ListArray::new(field, OffsetBuffer::new(self.offsets.into()), elements, self.nulls.finish()))
    }
}

impl<T: Write> Write for List<T> {
    type Builder = (ListBounds, T::Builder);

    fn kind() -> Type {
        T::kind().array()
    }

    fn builder(rows: usize) -> Self::Builder {
        (ListBounds::new(), T::builder(rows))
    }

    fn write(self, (bounds, elements): &mut Self::Builder) -> Computed<()> {
        bounds.push(self.0.len())?;
        self.0.into_iter().try_for_each(|element| element.write(elements))
    }

    fn write_null((bounds, _): &mut Self::Builder) {
        bounds.push_null();
    }

    fn finish((bounds, elements): Self::Builder) -> ArrayRef {
        bounds.finish(T::finish(elements))
    }
}

/// The same lists, with their elements changed. `change` sees no element that is in none of them.
pub fn map_elements(lists: &ArrayRef, change: impl FnOnce(&ArrayRef) -> Computed<ArrayRef>) -> Computed<ArrayRef> {
    let lists = lists.as_list::<i32>();
    let mut bounds = ListBounds::new();
    let mut indexes = Vec::new();
    for row in 0..lists.len() {
        match element_range(lists, row) {
            Some(range) => {
                bounds.push(range.len())?;
                indexes.extend(range.map(|index| index as u32));
            }
            None => bounds.push_null(),
        }
    }
    let elements = arrow::compute::take(lists.values(), &arrow::array::UInt32Array::from(indexes), None)?;
    Ok(bounds.finish(change(&elements)?))
}
