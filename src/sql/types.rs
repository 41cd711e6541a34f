//! The types of SQL values, as PostgreSQL tells them apart, and the Arrow type that holds each.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::numeric::NUMERIC;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    /// Of `NULL`, a quoted literal or a parameter, until its use gives it a type.
    Unknown,
    Bool,
    Int2,
    Int4,
    Int8,
    Numeric(Digits),
    Float4,
    Float8,
    Text,
    Bytea,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
    Json,
    /// Held as the text that PostgreSQL would show.
    Jsonb,
    /// Held as text in lower case.
    Uuid,
    Array(Box<Type>),
    Record(Vec<(String, Type)>),
    /// What only DataFusion's own functions make and take, such as a map.
    Other(#[serde(skip, default = "no_type")] DataType),
}

fn no_type() -> DataType {
    DataType::Null
}

/// What is known of all values of one `numeric` expression.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Digits {
    /// They have one scale and fit in 128 bits, so Arrow's fast decimals hold them.
    Fixed { precision: u8, scale: i8 },
    /// Each has its own scale.
    Varying { most_places: Option<i8> },
}

const MOST_FIXED_DIGITS: i32 = 38;

impl Digits {
    /// For values that all have this scale, and up to `whole` digits before the point.
    pub fn of(whole: i32, scale: i32) -> Self {
        match (whole + scale).max(1) {
            precision @ ..=MOST_FIXED_DIGITS => Self::Fixed { precision: precision as u8, scale: scale as i8 },
            _ => Self::Varying { most_places: scale.try_into().ok() },
        }
    }

    pub fn most_places(self) -> Option<i8> {
        match self {
            Self::Fixed { scale, .. } => Some(scale),
            Self::Varying { most_places } => most_places,
        }
    }

    /// The most digits before the point, and the digits after it.
    pub fn fixed(self) -> Option<(i32, i32)> {
        let Self::Fixed { precision, scale } = self else { return None };
        Some((i32::from(precision) - i32::from(scale), scale.into()))
    }
}

/// Types of one category may stand in for each other.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Category {
    Number,
    String,
    DateTime,
    Timespan,
    Boolean,
    Array,
    Other,
}

impl Type {
    pub const NUMERIC: Self = Self::Numeric(Digits::Varying { most_places: None });

    pub fn array(self) -> Self {
        Self::Array(Box::new(self))
    }

    pub fn element(&self) -> Option<&Self> {
        if let Self::Array(element) = self { Some(element) } else { None }
    }

    /// Whether PostgreSQL would call the two one type.
    pub fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Numeric(_), Self::Numeric(_)) => true,
            (Self::Array(own), Self::Array(other)) => own.is(other),
            _ => self == other,
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::Int8)
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Self::Float4 | Self::Float8)
    }

    /// Of a `numeric`, or of a whole number taken as one.
    pub fn digits(&self) -> Option<Digits> {
        match self {
            Self::Int2 => Some(Digits::of(5, 0)),
            Self::Int4 => Some(Digits::of(10, 0)),
            Self::Int8 => Some(Digits::of(19, 0)),
            Self::Numeric(digits) => Some(*digits),
            _ => None,
        }
    }

    pub fn category(&self) -> Category {
        match self {
            Self::Int2 | Self::Int4 | Self::Int8 | Self::Numeric(_) | Self::Float4 | Self::Float8 => Category::Number,
            Self::Text => Category::String,
            Self::Date | Self::Time | Self::Timestamp | Self::TimestampTz => Category::DateTime,
            Self::Interval => Category::Timespan,
            Self::Bool => Category::Boolean,
            Self::Array(_) => Category::Array,
            _ => Category::Other,
        }
    }

    /// Whether it is the one of its category that PostgreSQL picks when in doubt.
    pub fn is_preferred(&self) -> bool {
        matches!(self, Self::Float8 | Self::Text | Self::TimestampTz | Self::Interval | Self::Bool)
    }

    /// Whether PostgreSQL converts it to the other with no cast written.
    pub fn converts_to(&self, other: &Self) -> bool {
        const LADDERS: [&[Type]; 3] = [
            &[Type::Int2, Type::Int4, Type::Int8, Type::NUMERIC, Type::Float4, Type::Float8],
            &[Type::Date, Type::Timestamp, Type::TimestampTz],
            &[Type::Time, Type::Interval],
        ];
        let climbs = |ladder: &&[Type]| ladder.iter().skip_while(|rung| !rung.is(self)).any(|rung| rung.is(other));
        match (self, other) {
            (Self::Unknown, _) => true,
            (Self::Array(own), Self::Array(other)) => own.converts_to(other),
            _ => self.is(other) || LADDERS.iter().any(climbs),
        }
    }

    /// Whether it, or a type within it, passes the test.
    pub fn holds(&self, test: fn(&Self) -> bool) -> bool {
        match self {
            _ if test(self) => true,
            Self::Array(element) => element.holds(test),
            Self::Record(fields) => fields.iter().any(|(_, kind)| kind.holds(test)),
            _ => false,
        }
    }

    /// With one scale for all values of each `numeric` in it, as Arrow's clients and DataFusion's functions need.
    pub fn with_fixed_scales(&self) -> Self {
        // What a view's bare `DECIMAL` has.
        const PLACES: i8 = 18;
        match self {
            Self::Numeric(Digits::Varying { most_places }) => {
                Self::Numeric(Digits::Fixed { precision: 38, scale: most_places.unwrap_or(PLACES).min(PLACES) })
            }
            Self::Array(element) => element.with_fixed_scales().array(),
            Self::Record(fields) => {
                Self::Record(fields.iter().map(|(name, kind)| (name.clone(), kind.with_fixed_scales())).collect())
            }
            other => other.clone(),
        }
    }

    pub fn arrow(&self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int2 => DataType::Int16,
            Self::Int4 => DataType::Int32,
            Self::Int8 => DataType::Int64,
            Self::Numeric(Digits::Fixed { precision, scale }) => DataType::Decimal128(*precision, *scale),
            Self::Numeric(_) => NUMERIC,
            Self::Float4 => DataType::Float32,
            Self::Float8 => DataType::Float64,
            Self::Unknown | Self::Text | Self::Json | Self::Jsonb | Self::Uuid => DataType::Utf8,
            Self::Bytea => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Array(element) => DataType::new_list(element.arrow(), true),
            Self::Record(fields) => DataType::Struct(
                fields.iter().map(|(name, kind)| Arc::new(Field::new(name, kind.arrow(), true))).collect(),
            ),
            Self::Other(kind) => kind.clone(),
        }
    }

    /// The nearest type to what a table or one of DataFusion's functions gives. The values may need Arrow's cast to it.
    pub fn nearest(kind: &DataType) -> Self {
        use DataType::*;
        match kind {
            Boolean => Self::Bool,
            Int8 | UInt8 | Int16 => Self::Int2,
            UInt16 | Int32 => Self::Int4,
            UInt32 | UInt64 | Int64 => Self::Int8,
            Decimal32(precision, scale @ 0..)
            | Decimal64(precision, scale @ 0..)
            | Decimal128(precision, scale @ 0..) => {
                Self::Numeric(Digits::Fixed { precision: *precision, scale: *scale })
            }
            Decimal128(_, scale) | Decimal256(_, scale) => {
                Self::Numeric(Digits::Fixed { precision: 38, scale: (*scale).clamp(0, 38) })
            }
            Float16 | Float32 => Self::Float4,
            Float64 => Self::Float8,
            Null | Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Bytea,
            Date32 | Date64 => Self::Date,
            Time32(_) | Time64(_) => Self::Time,
            Timestamp(_, None) => Self::Timestamp,
            Timestamp(..) => Self::TimestampTz,
            Interval(_) | Duration(_) => Self::Interval,
            List(element) | LargeList(element) | FixedSizeList(element, _) => {
                Self::nearest(element.data_type()).array()
            }
            Struct(fields) => Self::Record(
                fields.iter().map(|field| (field.name().clone(), Self::nearest(field.data_type()))).collect(),
            ),
            Dictionary(_, values) => Self::nearest(values),
            other => Self::Other(other.clone()),
        }
    }
}

/// As PostgreSQL names it in messages.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unknown => "unknown",
            Self::Bool => "boolean",
            Self::Int2 => "smallint",
            Self::Int4 => "integer",
            Self::Int8 => "bigint",
            Self::Numeric(_) => "numeric",
            Self::Float4 => "real",
            Self::Float8 => "double precision",
            Self::Text => "text",
            Self::Bytea => "bytea",
            Self::Date => "date",
            Self::Time => "time without time zone",
            Self::Timestamp => "timestamp without time zone",
            Self::TimestampTz => "timestamp with time zone",
            Self::Interval => "interval",
            Self::Json => "json",
            Self::Jsonb => "jsonb",
            Self::Uuid => "uuid",
            Self::Array(element) => return write!(f, "{element}[]"),
            Self::Record(_) => "record",
            Self::Other(DataType::Map(..)) => "map",
            Self::Other(_) => "variant",
        })
    }
}
