//! The names of types, as a cast writes them.

use datafusion::sql::sqlparser::ast::{ArrayElemTypeDef, CharacterLength, DataType, ExactNumberInfo, TimezoneInfo};

use crate::sql::error::{BAD_ARGUMENT, Computed, unsupported};
use crate::sql::functions::time::Unit;
use crate::sql::{SqlError, Type};

/// What a cast holds its result to.
#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Any,
    Characters(i32),
    Digits {
        precision: i32,
        scale: i32,
    },
    /// Of a second.
    Places(i32),
    /// An interval's last field.
    Field(Unit),
}

pub struct TypeName {
    pub kind: Type,
    pub size: Size,
    /// The name of a column that it is the cast of.
    pub label: &'static str,
}

/// `None` for one that lakeview does not have.
pub fn type_named(written: &DataType) -> Option<Type> {
    TypeName::of(written, true).ok().map(|name| name.kind)
}

impl TypeName {
    /// With `allows_system_types`, as for a query on the catalog, an `oid` is an integer.
    pub fn of(written: &DataType, allows_system_types: bool) -> Computed<Self> {
        use DataType::*;
        use TimezoneInfo::{Tz, WithTimeZone, WithoutTimeZone};
        let places = |places: &Option<u64>| places.map_or(Size::Any, |places| Size::Places(places.min(6) as i32));
        let (kind, size, label) = match written {
            Bool | Boolean => (Type::Bool, Size::Any, "bool"),
            SmallInt(None) | Int2(None) | TinyInt(None) => (Type::Int2, Size::Any, "int2"),
            Int(None) | Integer(None) | Int4(None) => (Type::Int4, Size::Any, "int4"),
            BigInt(None) | Int8(None) => (Type::Int8, Size::Any, "int8"),
            Real | Float4 | Float(ExactNumberInfo::Precision(1..=24)) => (Type::Float4, Size::Any, "float4"),
            DoublePrecision
            | Float8
            | Double(ExactNumberInfo::None)
            | Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..=53)) => (Type::Float8, Size::Any, "float8"),
            Numeric(digits) | Decimal(digits) | Dec(digits) => (Type::NUMERIC, numeric_size(digits)?, "numeric"),
            Text | String(None) => (Type::Text, Size::Any, "text"),
            Varchar(length) | CharacterVarying(length) | CharVarying(length) => {
                (Type::Text, text_size(length)?, "varchar")
            }
            Char(_) | Character(_) => return Err(padded_text()),
            Bytea => (Type::Bytea, Size::Any, "bytea"),
            Date => (Type::Date, Size::Any, "date"),
            Time(size, TimezoneInfo::None | WithoutTimeZone) => (Type::Time, places(size), "time"),
            Timestamp(size, TimezoneInfo::None | WithoutTimeZone) => (Type::Timestamp, places(size), "timestamp"),
            Timestamp(size, WithTimeZone | Tz) => (Type::TimestampTz, places(size), "timestamptz"),
            Interval { fields: None, precision } => (Type::Interval, places(precision), "interval"),
            Interval { fields: Some(fields), precision } => {
                (Type::Interval, interval_size(&fields.to_string(), *precision)?, "interval")
            }
            JSON => (Type::Json, Size::Any, "json"),
            JSONB => (Type::Jsonb, Size::Any, "jsonb"),
            Uuid => (Type::Uuid, Size::Any, "uuid"),
            Array(ArrayElemTypeDef::SquareBracket(element, _)) => {
                let element = Self::of(element, allows_system_types)?;
                // PostgreSQL pays no heed to the dimensions that a type's name has.
                let kind = if element.kind.element().is_some() { element.kind } else { element.kind.array() };
                return Ok(Self { kind, ..element });
            }
            Regclass if allows_system_types => (Type::Int4, Size::Any, "regclass"),
            Custom(name, sizes) => return Self::custom(&super::name_parts(name), sizes, allows_system_types),
            other => return Err(unknown(&other.to_string().to_lowercase())),
        };
        Ok(Self { kind, size, label })
    }

    fn custom(name: &[String], sizes: &[String], allows_system_types: bool) -> Computed<Self> {
        let last = name.last().map_or("", String::as_str);
        let plain = |kind, size, label| Ok(Self { kind, size, label });
        match last {
            "name" => plain(Type::Text, Size::Characters(63), "name"),
            "bpchar" | "char" if allows_system_types => plain(Type::Text, Size::Any, "bpchar"),
            "bpchar" | "char" => Err(padded_text()),
            "oid" | "regclass" | "regproc" | "regtype" | "regnamespace" if allows_system_types => {
                plain(Type::Int4, Size::Any, "oid")
            }
            // Such as pg_catalog.int4.
            _ => {
                let sizes = if sizes.is_empty() { String::new() } else { format!("({})", sizes.join(",")) };
                match crate::sql::syntax::parse_type(&format!("{last}{sizes}")) {
                    Ok(DataType::Custom(..)) | Err(_) => Err(unknown(last)),
                    Ok(known) => Self::of(&known, allows_system_types),
                }
            }
        }
    }
}

fn unknown(name: &str) -> SqlError {
    unsupported(
        format_args!("the type {name}"),
        "use text, a number, a date or time type, boolean, bytea, json, uuid, or an array of one",
    )
}

fn padded_text() -> SqlError {
    unsupported("char(n), whose text is padded with spaces", "cast to varchar(n) or text")
}

fn numeric_size(digits: &ExactNumberInfo) -> Computed<Size> {
    match *digits {
        ExactNumberInfo::None => Ok(Size::Any),
        ExactNumberInfo::Precision(precision @ 1..=1000) => Ok(Size::Digits { precision: precision as i32, scale: 0 }),
        ExactNumberInfo::PrecisionAndScale(precision @ 1..=1000, scale @ -1000..=1000) => {
            Ok(Size::Digits { precision: precision as i32, scale: scale as i32 })
        }
        _ => Err(SqlError::new(
            BAD_ARGUMENT,
            "a numeric's precision must be from 1 to 1000, and its scale from -1000 to 1000",
        )),
    }
}

fn text_size(length: &Option<CharacterLength>) -> Computed<Size> {
    match length {
        Some(CharacterLength::IntegerLength { length: 0, .. }) => {
            Err(SqlError::new(BAD_ARGUMENT, "length for type varchar must be at least 1"))
        }
        Some(CharacterLength::IntegerLength { length, .. }) => {
            Ok(Size::Characters((*length).try_into().unwrap_or(i32::MAX)))
        }
        _ => Ok(Size::Any),
    }
}

/// `fields` is such as `DAY` or `DAY TO SECOND`.
pub fn interval_size(fields: &str, places: Option<u64>) -> Computed<Size> {
    let last = fields.rsplit(' ').next().unwrap_or_default();
    // After any other word PostgreSQL would see an alias, and under MINUTE TO SECOND it reads 1:30 in another way.
    if !["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"].contains(&last) || fields == "MINUTE TO SECOND" {
        return Err(unsupported(
            format_args!("{fields} after an interval"),
            "write the unit inside the quotes, as in interval '3 days'",
        ));
    }
    Ok(match Unit::named(last) {
        Some(Unit::Second) | None => Size::Places(places.unwrap_or(6).min(6) as i32),
        Some(unit) => Size::Field(unit),
    })
}
