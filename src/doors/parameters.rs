//! A statement's parameters. Their values take their places in the syntax tree, and never pass through SQL text.

use std::ops::ControlFlow;

use arrow::datatypes::SchemaRef;
use datafusion::sql::sqlparser::ast::{DataType, Expr, Statement, Value, visit_expressions, visit_expressions_mut};
use pgwire::api::Type;
use tokio_postgres::types::{FromSql, Kind};

use super::encoding::wire_type;
use crate::cells::Cell;
use crate::postgres_format::{EPOCH_DAYS, EPOCH_MICROS, read_numeric, type_name};
use crate::sql::error::{BAD_TEXT, SYNTAX, TOO_COMPLEX};
use crate::sql::output::{array_literal, cell_text};
use crate::sql::syntax::build::{self, cast};
use crate::sql::{self, Session, SqlError, syntax};

/// The index, from 0, if the expression is `$n`.
fn placeholder(expr: &Expr) -> Option<usize> {
    let Expr::Value(value) = expr else { return None };
    let Value::Placeholder(name) = &value.value else { return None };
    usize::from(name.strip_prefix('$')?.parse::<u16>().ok()?).checked_sub(1)
}

/// The types that the client has declared, and for the rest those that the statement implies.
pub async fn types(session: &Session, query: &Statement, mut types: Vec<Type>) -> Result<Vec<Type>, SqlError> {
    let _ = visit_expressions(query, |expr| {
        if let Some(index) = placeholder(expr).filter(|index| *index >= types.len()) {
            types.resize(index + 1, Type::UNKNOWN);
        }
        ControlFlow::<()>::Continue(())
    });
    if types.contains(&Type::UNKNOWN) {
        let implied = session.parameter_types(query.clone()).await?;
        for (kind, number) in types.iter_mut().zip(1..).filter(|(kind, _)| **kind == Type::UNKNOWN) {
            *kind = implied.get(&number).map_or(Type::UNKNOWN, wire_type);
        }
    }
    Ok(types)
}

pub fn declared(written: &DataType) -> Type {
    sql::type_named(written).map_or(Type::UNKNOWN, |kind| wire_type(&kind))
}

/// A parameter may stand in many places, and each gets a copy of its value.
const MOST_SUBSTITUTED_BYTES: usize = 32 << 20;

pub fn substitute(query: &mut Statement, values: &[Expr]) -> Result<(), SqlError> {
    let (sizes, mut total): (Vec<usize>, _) = (values.iter().map(|value| value.to_string().len()).collect(), 0);
    let substituted = visit_expressions_mut(query, |expr| {
        let Some(index) = placeholder(expr) else { return ControlFlow::Continue(()) };
        total += sizes.get(index).unwrap_or(&0);
        match values.get(index) {
            None => return ControlFlow::Break(SqlError::new(SYNTAX, "a parameter has no value; bind one for each")),
            _ if total > MOST_SUBSTITUTED_BYTES => {
                return ControlFlow::Break(SqlError::new(
                    TOO_COMPLEX,
                    "the parameters come to more than 32 MiB where they are used",
                ));
            }
            Some(value) => *expr = value.clone(),
        }
        ControlFlow::Continue(())
    });
    substituted.break_value().map_or(Ok(()), Err)
}

/// The statement's columns, before its parameters have values.
pub async fn columns(session: &Session, query: &Statement, types: &[Type]) -> Result<SchemaRef, SqlError> {
    let stand_in = |(kind, number): (&Type, usize)| {
        Ok(sql_type(kind)?.into_iter().fold(Expr::value(Value::Placeholder(format!("${number}"))), cast))
    };
    let mut query = query.clone();
    substitute(&mut query, &types.iter().zip(1..).map(stand_in).collect::<Result<Vec<_>, SqlError>>()?)?;
    session.describe(query).await
}

pub fn typed(text: Option<String>, kind: &Type) -> Result<Expr, SqlError> {
    let literal = text.map_or_else(build::null, build::quoted);
    Ok(match sql_type(kind)? {
        Some(data_type) => cast(literal, data_type),
        None => literal,
    })
}

/// `None` for text of any kind, which then takes the type of what it meets, as a quoted literal does.
pub fn sql_type(kind: &Type) -> Result<Option<DataType>, SqlError> {
    if [Type::UNKNOWN, Type::TEXT, Type::VARCHAR, Type::BPCHAR, Type::NAME, Type::CHAR].contains(kind) {
        return Ok(None);
    }
    let name = match kind.kind() {
        Kind::Array(element) => format!("{}[]", sql_type(element)?.unwrap_or(DataType::Text)),
        _ if *kind == Type::OID => type_name(&Type::INT8, -1),
        _ => type_name(kind, -1),
    };
    syntax::parse_type(&name)
        .map(Some)
        .map_err(|_| SqlError::new(SYNTAX, format!("lakeview takes no parameter of the type {kind}")))
}

pub fn value(bytes: Option<&[u8]>, kind: &Type, is_binary: bool) -> Result<Expr, SqlError> {
    let text =
        |bytes: &[u8]| if is_binary { binary_as_text(bytes, kind) } else { String::from_utf8(bytes.to_vec()).ok() };
    let malformed =
        || SqlError::new(BAD_TEXT, format!("a parameter is no {kind} that lakeview can read; send it as UTF-8 text"));
    typed(bytes.map(|bytes| text(bytes).ok_or_else(malformed)).transpose()?, kind)
}

/// An element of an array in binary, as text.
struct Element(Option<String>);

impl FromSql<'_> for Element {
    fn from_sql(kind: &Type, bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(Some(binary_as_text(bytes, kind).ok_or("malformed")?)))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(None))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

fn binary_as_text(bytes: &[u8], kind: &Type) -> Option<String> {
    let long = || bytes.try_into().ok().map(i64::from_be_bytes);
    let int = || bytes.try_into().ok().map(i32::from_be_bytes);
    let cell = match *kind {
        Type::BOOL => Cell::Bool(bytes != [0]),
        Type::INT2 => Cell::Int16(i16::from_be_bytes(bytes.try_into().ok()?)),
        Type::INT4 | Type::OID => Cell::Int32(int()?),
        Type::INT8 => Cell::Int64(long()?),
        Type::FLOAT4 => Cell::Float32(f32::from_bits(int()? as u32)),
        Type::FLOAT8 => Cell::Float64(f64::from_bits(long()? as u64)),
        Type::BYTEA => Cell::Binary(bytes),
        Type::DATE => Cell::Date(int()?.checked_add(EPOCH_DAYS)?),
        Type::TIME => Cell::Time(long().filter(|micros| *micros >= 0)?),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            Cell::Timestamp { micros: long()?.checked_add(EPOCH_MICROS)?, zoned: *kind == Type::TIMESTAMPTZ }
        }
        Type::INTERVAL => {
            let parts = i128::from_be_bytes(bytes.try_into().ok()?);
            return Some(crate::notation::interval(
                parts as i32,
                (parts >> 32) as i32,
                ((parts >> 64) as i64).checked_mul(1000)?,
            ));
        }
        Type::UUID => return Some(crate::text::hex(bytes)),
        Type::JSON => Cell::Text(std::str::from_utf8(bytes).ok()?),
        Type::JSONB => Cell::Text(std::str::from_utf8(bytes.strip_prefix(&[1])?).ok()?),
        Type::NUMERIC => return read_numeric(bytes),
        _ if matches!(kind.kind(), Kind::Array(_)) => {
            let elements = Vec::<Element>::from_sql(kind, bytes).ok()?;
            return Some(array_literal(elements.iter().map(|Element(text)| text.as_deref())));
        }
        _ if sql_type(kind).ok()?.is_none() => Cell::Text(std::str::from_utf8(bytes).ok()?),
        _ => return None,
    };
    cell_text(cell).ok()
}
