//! Values as PostgreSQL sends and takes them, in text and in binary. The wire protocol and `COPY` share this.

use pgwire::api::Type;

use crate::cells::Cell;
use crate::notation::{self, MICROS_PER_DAY, OutOfCalendar};
use crate::view::Datatype;

/// PostgreSQL counts from 2000, so many days after 1970.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * MICROS_PER_DAY;

/// A column's type, and its modifier or -1.
pub fn column_type(datatype: Datatype) -> (Type, i32) {
    const HEADER: i32 = 4;
    match datatype {
        Datatype::Boolean => (Type::BOOL, -1),
        Datatype::TinyInt | Datatype::SmallInt => (Type::INT2, -1),
        Datatype::Integer => (Type::INT4, -1),
        Datatype::BigInt => (Type::INT8, -1),
        Datatype::Decimal { precision, scale, .. } => {
            (Type::NUMERIC, (i32::from(precision) << 16 | i32::from(scale)) + HEADER)
        }
        Datatype::Real => (Type::FLOAT4, -1),
        Datatype::Double => (Type::FLOAT8, -1),
        Datatype::Text { length: Some(length) } => (Type::VARCHAR, length as i32 + HEADER),
        Datatype::Text { length: None } => (Type::TEXT, -1),
        // Not jsonb, which would respell numbers and reorder members.
        Datatype::Json => (Type::JSON, -1),
        Datatype::Binary { .. } => (Type::BYTEA, -1),
        Datatype::Date => (Type::DATE, -1),
        Datatype::Time => (Type::TIME, -1),
        Datatype::Timestamp => (Type::TIMESTAMP, -1),
        Datatype::SecondDate => (Type::TIMESTAMP, 0),
    }
}

/// As PostgreSQL's `format_type` spells it.
pub fn type_name(kind: &Type, modifier: i32) -> String {
    let size = modifier - 4;
    match (kind.clone(), modifier) {
        (Type::BOOL, _) => "boolean".into(),
        (Type::INT2, _) => "smallint".into(),
        (Type::INT4, _) => "integer".into(),
        (Type::INT8, _) => "bigint".into(),
        (Type::FLOAT4, _) => "real".into(),
        (Type::FLOAT8, _) => "double precision".into(),
        (Type::NUMERIC, 0..) => format!("numeric({},{})", size >> 16, size & 0xffff),
        (Type::VARCHAR, 0..) => format!("character varying({size})"),
        (Type::VARCHAR, _) => "character varying".into(),
        (Type::TIME, _) => "time without time zone".into(),
        (Type::TIMESTAMP, 0..) => format!("timestamp({modifier}) without time zone"),
        (Type::TIMESTAMP, _) => "timestamp without time zone".into(),
        (Type::TIMESTAMPTZ, _) => "timestamp with time zone".into(),
        (other, _) => other.name().into(),
    }
}

/// Writes a field of a row: its length, and then its bytes.
#[inline(always)]
pub fn write_field(cell: Cell, binary: bool, out: &mut Vec<u8>) -> Result<(), OutOfCalendar> {
    let start = out.len();
    out.extend_from_slice(&(-1i32).to_be_bytes());
    match cell {
        Cell::Null => return Ok(()),
        Cell::Text(text) => out.extend_from_slice(text.as_bytes()),
        _ if binary => write_binary(cell, out),
        _ => write_text(cell, out)?,
    }
    let length = (out.len() - start - 4) as i32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

#[inline(always)]
fn write_text(cell: Cell, out: &mut Vec<u8>) -> Result<(), OutOfCalendar> {
    match cell {
        Cell::Bool(value) => out.push(if value { b't' } else { b'f' }),
        Cell::Binary(bytes) => {
            out.extend_from_slice(b"\\x");
            notation::write_hex(bytes, out);
        }
        Cell::Timestamp { micros, zoned } => {
            notation::write_timestamp(micros, 6, b' ', out)?;
            out.extend_from_slice(if zoned { b"+00" } else { b"" });
        }
        Cell::Float32(_) | Cell::Float64(_) => {
            cell.write(out)?;
            out.truncate(out.len() - if out.ends_with(b".0") { 2 } else { 0 });
        }
        _ => cell.write(out)?,
    }
    Ok(())
}

#[inline(always)]
fn write_binary(cell: Cell, out: &mut Vec<u8>) {
    match cell {
        Cell::Null => {}
        Cell::Bool(value) => out.push(value.into()),
        Cell::Int16(number) => out.extend_from_slice(&number.to_be_bytes()),
        Cell::Int32(number) => out.extend_from_slice(&number.to_be_bytes()),
        Cell::Int64(number) | Cell::Time(number) => out.extend_from_slice(&number.to_be_bytes()),
        Cell::Float32(number) => out.extend_from_slice(&number.to_be_bytes()),
        Cell::Float64(number) => out.extend_from_slice(&number.to_be_bytes()),
        Cell::Decimal { unscaled, scale } => write_numeric(unscaled, scale, out),
        Cell::Text(text) => out.extend_from_slice(text.as_bytes()),
        Cell::Binary(bytes) => out.extend_from_slice(bytes),
        Cell::Date(days) => out.extend_from_slice(&days.saturating_sub(EPOCH_DAYS).to_be_bytes()),
        Cell::Timestamp { micros, .. } => out.extend_from_slice(&micros.saturating_sub(EPOCH_MICROS).to_be_bytes()),
    }
}

/// Digits in base 10,000 that meet at the decimal point, after their count, the first one's weight, sign and scale.
fn write_numeric(unscaled: i128, scale: i8, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(unscaled.unsigned_abs()).as_bytes();
    // The first digit stands for this power of ten.
    let power = digits.len() as i32 - 1 - i32::from(scale);
    let leading_zeros = (3 - power.rem_euclid(4)) as usize;
    let mut groups = [0i16; 11];
    for (place, digit) in (leading_zeros..).zip(digits) {
        groups[place / 4] += i16::from(digit - b'0') * [1000, 100, 10, 1][place % 4];
    }
    let count = groups.iter().rposition(|group| *group != 0).map_or(0, |last| last + 1);
    let weight = if count == 0 { 0 } else { power.div_euclid(4) as i16 };
    let header = [count as i16, weight, if unscaled < 0 { 0x4000 } else { 0 }, scale.max(0).into()];
    out.extend(header.iter().chain(&groups[..count]).flat_map(|word| word.to_be_bytes()));
}

/// The text of a binary `numeric`. `None` if it is malformed, or not finite.
pub fn read_numeric(bytes: &[u8]) -> Option<String> {
    let words: Vec<i16> = bytes.as_chunks().0.iter().map(|word| i16::from_be_bytes(*word)).collect();
    let [count, weight @ -100..=100, sign @ (0 | 0x4000), scale @ 0..=400, ref groups @ ..] = words[..] else {
        return None;
    };
    if groups.len() != count as usize || groups.iter().any(|group| !(0..10_000).contains(group)) {
        return None;
    }
    let group = |power: i16| {
        format!("{:04}", usize::try_from(weight - power).ok().and_then(|index| groups.get(index)).unwrap_or(&0))
    };
    let whole: String = (0..=weight.max(0)).rev().map(group).collect();
    let fraction: String = (1..=(scale + 3) / 4).map(|place| group(-place)).collect();
    let whole = &whole[whole.find(|digit| digit != '0').unwrap_or(whole.len() - 1)..];
    let (sign, point) = (if sign == 0 { "" } else { "-" }, if scale == 0 { "" } else { "." });
    Some(format!("{sign}{whole}{point}{}", &fraction[..scale as usize]))
}
