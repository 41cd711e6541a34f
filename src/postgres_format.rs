//! Values as PostgreSQL sends and takes them, in text and in binary. The wire protocol and `COPY` share this.

use pgwire::api::Type;

use crate::cells::Cell;
use crate::notation::{self, MICROS_PER_DAY, OutOfCalendar};
use crate::view::Datatype;

/// PostgreSQL counts from 2000, so many days after 1970.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * MICROS_PER_DAY;

/// Around the rows of a binary `COPY`.
pub const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const COPY_TRAILER: &[u8] = &(-1i16).to_be_bytes();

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
pub fn write_text(cell: Cell, out: &mut Vec<u8>) -> Result<(), OutOfCalendar> {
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
        // Its day has an end, 24:00:00.
        Cell::Time(micros) => notation::write_time(micros, 6, out),
        Cell::Float32(number) => write_float(number, f32::DIGITS, out),
        Cell::Float64(number) => write_float(number, f64::DIGITS, out),
        _ => cell.write(out)?,
    }
    Ok(())
}

/// With the shortest digits that read back the same, and an exponent where C's `%g` with so many `digits` would have one.
fn write_float<F: ryu::Float + Into<f64> + std::fmt::LowerExp>(number: F, digits: u32, out: &mut Vec<u8>) {
    let magnitude = number.into().abs();
    if !magnitude.is_finite() || magnitude == 0.0 || (2e-4..10f64.powi(digits as i32)).contains(&magnitude) {
        notation::write_float(number, out);
        return out.truncate(out.len() - if out.ends_with(b".0") { 2 } else { 0 });
    }
    let scientific = format!("{number:e}");
    match scientific.split_once('e').unwrap_or_default() {
        (_, "-4") => notation::write_float(number, out),
        (mantissa, exponent) => out.extend(format!("{mantissa}e{:+03}", exponent.parse().unwrap_or(0)).bytes()),
    }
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
        Cell::Decimal { unscaled, scale } => write_numeric(itoa::Buffer::new().format(unscaled), scale.into(), out),
        Cell::Numeric(text) => {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            write_numeric(&[whole, fraction].concat(), fraction.len() as i32, out);
        }
        Cell::Text(text) => out.extend_from_slice(text.as_bytes()),
        Cell::Binary(bytes) => out.extend_from_slice(bytes),
        Cell::Date(days) => out.extend_from_slice(&days.saturating_sub(EPOCH_DAYS).to_be_bytes()),
        Cell::Timestamp { micros, .. } => out.extend_from_slice(&micros.saturating_sub(EPOCH_MICROS).to_be_bytes()),
    }
}

/// Digits in base 10,000 that meet at the decimal point, after their count, the first one's weight, sign and scale.
fn write_numeric(unscaled: &str, scale: i32, out: &mut Vec<u8>) {
    let digits = unscaled.trim_start_matches(['-', '0']).as_bytes();
    // The first digit stands for this power of ten.
    let power = digits.len() as i32 - 1 - scale;
    let leading_zeros = (3 - power.rem_euclid(4)) as usize;
    let digits = &digits[..digits.iter().rposition(|digit| *digit != b'0').map_or(0, |last| last + 1)];
    let (count, weight) = match digits {
        [] => (0, 0),
        _ => ((leading_zeros + digits.len()).div_ceil(4), power.div_euclid(4)),
    };
    let header = [count as i16, weight as i16, if unscaled.starts_with('-') { 0x4000 } else { 0 }, scale.max(0) as i16];
    let digit = |place: usize| digits.get(place.wrapping_sub(leading_zeros)).map_or(0, |digit| i16::from(digit - b'0'));
    let groups = (0..count).map(|group| (4 * group..4 * group + 4).fold(0, |sum, place| sum * 10 + digit(place)));
    header.into_iter().chain(groups).for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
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
