//! The words, signs and literals of OData's expressions.

use std::sync::LazyLock;

use arrow::datatypes::DataType;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, Timelike};
use datafusion::sql::sqlparser::ast::{DataType as SqlType, ExactNumberInfo, Expr, TimezoneInfo};
use regex::Regex;

use crate::sql::SqlError;
use crate::sql::error::{NOT_SUPPORTED, SYNTAX};
use crate::sql::syntax::build::{boolean, cast, null, quoted};

#[derive(Debug, Clone, PartialEq)]
pub enum Token<'a> {
    /// A name, an operator, an alias with its `@`, or one sign.
    Word(&'a str),
    Literal(Box<Term>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    /// A number that makes others beside it its kind.
    Single,
    Text,
    Binary,
    /// A date or a timestamp.
    Instant,
    Time,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Term {
    pub expr: Expr,
    pub kind: Kind,
    pub may_be_null: bool,
    /// For a literal that lies after this value, and before the next microsecond.
    pub lies_just_after: bool,
}

impl Term {
    pub fn new(expr: Expr, kind: Kind, may_be_null: bool) -> Self {
        Self { expr, kind, may_be_null, lies_just_after: false }
    }
}

pub fn malformed(problem: impl ToString) -> SqlError {
    SqlError::new(SYNTAX, problem)
}

pub fn unsupported(what: impl std::fmt::Display) -> SqlError {
    SqlError::new(NOT_SUPPORTED, format!("lakeview does not support {what}"))
}

pub fn tokens(text: &str) -> Result<Vec<Token<'_>>, SqlError> {
    // In a query a plus arrives as a space, and some clients do not escape the one in an offset.
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?x)
            [a-zA-Z]*'(?:[^']|'')*'
            | [0-9]{4}-[0-9]{2}-[0-9]{2}(?:[Tt][0-9:.]+(?:[Zz]|[-+\x20][0-9]{2}:[0-9]{2})?)?
            | [0-9]{2}:[0-9:.]+
            | -?[0-9]+(?:\.[0-9]+)?(?:[eE][-+\x20]?[0-9]+)?
            | -INF
            | [@$]?[\w.]+
            | \S";
        Regex::new(pattern).expect("the pattern is valid")
    });
    TOKEN.find_iter(text).map(|found| token(found.as_str())).collect()
}

fn token(text: &str) -> Result<Token<'_>, SqlError> {
    let known = |expr, kind| Ok(Token::Literal(Term::new(expr, kind, kind == Kind::Null).into()));
    let wrong = |what: &str| malformed(format!("{text} is no {what}"));
    if let Some((prefix, inside)) = text.strip_suffix('\'').and_then(|open| open.split_once('\'')) {
        return match prefix.to_ascii_lowercase().as_str() {
            "" => known(cast(quoted(inside.replace("''", "'")), SqlType::Text), Kind::Text),
            "binary" => {
                let bytes =
                    BASE64_URL_SAFE_NO_PAD.decode(inside.trim_end_matches('=')).map_err(|_| wrong("base64url"))?;
                known(cast(quoted(format!("\\x{}", crate::text::hex(&bytes))), SqlType::Bytea), Kind::Binary)
            }
            "duration" | "geography" | "geometry" => Err(unsupported(format_args!("{prefix} literals"))),
            _ => Err(wrong("literal of OData 4.0")),
        };
    }
    let just_after = |value: Expr, kind, nanos: u32| {
        Ok(Token::Literal(
            Term { lies_just_after: !nanos.is_multiple_of(1000), ..Term::new(value, kind, false) }.into(),
        ))
    };
    let plain = text.replace(' ', "+").to_ascii_uppercase();
    match text {
        "null" => known(null(), Kind::Null),
        "true" | "false" => known(boolean(text == "true"), Kind::Boolean),
        "INF" | "-INF" | "NaN" => known(cast(quoted(text), SqlType::Float8), Kind::Number),
        _ if !text.trim_start_matches('-').starts_with(|first: char| first.is_ascii_digit()) => Ok(Token::Word(text)),
        _ if plain.contains('T') => {
            let (zoned, formats) = (plain.replace('Z', "+00:00"), ["%Y-%m-%dT%H:%M:%S%.f%:z", "%Y-%m-%dT%H:%M%:z"]);
            let instant = formats.iter().find_map(|format| DateTime::parse_from_str(&zoned, format).ok());
            let instant = instant.ok_or_else(|| wrong("timestamp; write one like 2024-02-29T12:00:00Z"))?;
            let utc = instant.naive_utc();
            just_after(
                cast(quoted(on_day(utc.date(), &clock(utc.time()))), SqlType::Timestamp(None, TimezoneInfo::None)),
                Kind::Instant,
                instant.nanosecond(),
            )
        }
        _ if text.contains(':') => {
            let time: NaiveTime = text.parse().map_err(|_| wrong("time of day"))?;
            just_after(
                cast(quoted(clock(time)), SqlType::Time(None, TimezoneInfo::None)),
                Kind::Time,
                time.nanosecond(),
            )
        }
        _ if plain.contains('E') => known(cast(quoted(plain), SqlType::Float8), Kind::Number),
        _ if text[1..].contains('-') => {
            let date: NaiveDate = text.parse().map_err(|_| wrong("date"))?;
            known(cast(quoted(on_day(date, "")), SqlType::Date), Kind::Instant)
        }
        _ if text.parse::<i64>().is_ok() => known(cast(quoted(text), SqlType::BigInt(None)), Kind::Number),
        _ => known(cast(quoted(text), SqlType::Numeric(ExactNumberInfo::None)), Kind::Number),
    }
}

/// Cut to microseconds.
fn clock(time: NaiveTime) -> String {
    time.format("%H:%M:%S%.6f").to_string()
}

/// SQL has no year 0, which an offset can lead into.
fn on_day(date: NaiveDate, clock: &str) -> String {
    let (is_common_era, year) = date.year_ce();
    format!("{year:04}-{} {clock}{}", date.format("%m-%d"), if is_common_era { "" } else { " BC" })
}

impl Kind {
    pub fn of(kind: &DataType) -> Self {
        match crate::cells::cell_type(kind) {
            DataType::Boolean => Self::Boolean,
            DataType::Float32 => Self::Single,
            DataType::Binary => Self::Binary,
            DataType::Date32 | DataType::Timestamp(..) => Self::Instant,
            DataType::Time64(_) => Self::Time,
            other if other.is_numeric() => Self::Number,
            _ => Self::Text,
        }
    }

    pub fn goes_with(self, other: Self) -> bool {
        let family = |kind| if kind == Self::Single { Self::Number } else { kind };
        family(self) == family(other) || self == Self::Null || other == Self::Null
    }
}
