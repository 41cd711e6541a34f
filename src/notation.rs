//! How values are written as text, wherever they go: into a `JSON` column, a file, a table or the wire.

use chrono::{Datelike, NaiveDate};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const SECONDS_PER_DAY: i64 = 86_400;
pub const MICROS_PER_DAY: i64 = SECONDS_PER_DAY * MICROS_PER_SECOND;

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

#[derive(Debug, thiserror::Error)]
#[error("the date lies outside the years 1 to 9999, or the time outside a day")]
pub struct OutOfCalendar;

pub fn write_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// The shortest text that reads back as the same float. The others are `NaN`, `Infinity` and `-Infinity`.
pub fn write_float<F: ryu::Float + Into<f64>>(number: F, out: &mut Vec<u8>) {
    let mut buffer = ryu::Buffer::new();
    let text = match number.into() {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => buffer.format(number),
    };
    out.extend_from_slice(text.as_bytes());
}

/// `unscaled` is a whole number in text, to be divided by ten to the power of `scale`.
pub fn write_decimal(unscaled: &str, scale: i64, out: &mut Vec<u8>) {
    let digits = unscaled.trim_start_matches('-').as_bytes();
    if digits.len() < unscaled.len() {
        out.push(b'-');
    }
    let places = scale.unsigned_abs() as usize;
    if scale <= 0 {
        out.extend_from_slice(digits);
        out.resize(out.len() + if digits == b"0" { 0 } else { places }, b'0');
        return;
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.push(b'.');
    out.resize(out.len() + places - fraction.len(), b'0');
    out.extend_from_slice(fraction);
}

/// The date of a day counted from 1970, if it lies in the years that every target takes.
pub fn calendar_date(days: i64) -> Result<NaiveDate, OutOfCalendar> {
    let date = i32::try_from(days).ok().and_then(NaiveDate::from_epoch_days);
    date.filter(|date| (1..=9999).contains(&date.year())).ok_or(OutOfCalendar)
}

pub fn within_day(micros: i64) -> Result<i64, OutOfCalendar> {
    if (0..MICROS_PER_DAY).contains(&micros) { Ok(micros) } else { Err(OutOfCalendar) }
}

fn two_digits(number: u32) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

pub fn write_date(days: i64, out: &mut Vec<u8>) -> Result<(), OutOfCalendar> {
    let date = calendar_date(days)?;
    let year = date.year() as u32;
    let [[a, b], [c, d], [e, f], [g, h]] = [year / 100, year % 100, date.month(), date.day()].map(two_digits);
    out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
    Ok(())
}

/// `ticks` counts from midnight, in units of a second with `digits` decimal places. Trailing zeros are left out.
pub fn write_time(ticks: i64, digits: u32, out: &mut Vec<u8>) {
    let mut unit = 10i64.pow(digits);
    let (seconds, mut fraction) = ((ticks / unit) as u32, ticks % unit);
    let [[a, b], [c, d], [e, f]] = [seconds / 3600 % 100, seconds / 60 % 60, seconds % 60].map(two_digits);
    out.extend_from_slice(&[a, b, b':', c, d, b':', e, f]);
    if fraction > 0 {
        out.push(b'.');
    }
    while fraction > 0 {
        unit /= 10;
        out.push(b'0' + (fraction / unit) as u8);
        fraction %= unit;
    }
}

/// As [`write_time`], counting from 1970, with `separator` between date and time.
pub fn write_timestamp(ticks: i64, digits: u32, separator: u8, out: &mut Vec<u8>) -> Result<(), OutOfCalendar> {
    let per_day = SECONDS_PER_DAY * 10i64.pow(digits);
    write_date(ticks.div_euclid(per_day), out)?;
    out.push(separator);
    write_time(ticks.rem_euclid(per_day), digits, out);
    Ok(())
}

/// As PostgreSQL writes it, such as `1 year 2 mons -3 days +04:05:06`.
pub fn interval(months: i32, days: i32, nanos: i64) -> String {
    let (mut parts, mut after_minus) = (Vec::new(), false);
    let mut sign = |is_negative: bool| match (is_negative, std::mem::replace(&mut after_minus, is_negative)) {
        (true, _) => "-",
        (false, true) => "+",
        (false, false) => "",
    };
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            parts.push(format!(
                "{}{} {unit}{}",
                sign(count < 0),
                count.unsigned_abs(),
                if count == 1 { "" } else { "s" }
            ));
        }
    }
    if nanos != 0 || parts.is_empty() {
        const PER_HOUR: u64 = 3_600_000_000_000;
        let mut clock = Vec::new();
        write_time((nanos.unsigned_abs() % PER_HOUR) as i64, 9, &mut clock);
        let hours = nanos.unsigned_abs() / PER_HOUR;
        parts.push(format!("{}{hours:02}{}", sign(nanos < 0), String::from_utf8_lossy(&clock[2..])));
    }
    parts.join(" ")
}

pub fn write_base64(bytes: &[u8], out: &mut Vec<u8>) {
    use base64::Engine;
    out.extend_from_slice(base64::prelude::BASE64_STANDARD.encode(bytes).as_bytes());
}

pub fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| b"0123456789abcdef"[digit as usize]));
}

/// As RFC 4180 has it. Empty text is quoted, which tells it from NULL.
#[inline]
pub fn write_csv_text(text: &[u8], out: &mut Vec<u8>) {
    let needs_quotes =
        text.iter().fold(text.is_empty(), |found, byte| found | matches!(byte, b',' | b'"' | b'\n' | b'\r'));
    if !needs_quotes {
        return out.extend_from_slice(text);
    }
    out.push(b'"');
    for part in text.split_inclusive(|byte| *byte == b'"') {
        out.extend_from_slice(part);
        out.extend(part.ends_with(b"\"").then_some(b'"'));
    }
    out.push(b'"');
}

/// The text in quotes, with only the escapes that JSON demands.
pub fn write_json_string(text: &[u8], out: &mut Vec<u8>) {
    let needs_escape = |byte: u8| byte < b' ' || byte == b'"' || byte == b'\\';
    out.push(b'"');
    // A fold has no early exit, so it compiles to vector code.
    if !text.iter().fold(false, |found, &byte| found | needs_escape(byte)) {
        out.extend_from_slice(text);
    } else {
        for &byte in text {
            match byte {
                b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                b'\t' => out.extend_from_slice(b"\\t"),
                0x08 => out.extend_from_slice(b"\\b"),
                0x0c => out.extend_from_slice(b"\\f"),
                ..b' ' => {
                    out.extend_from_slice(b"\\u00");
                    write_hex(&[byte], out);
                }
                _ => out.push(byte),
            }
        }
    }
    out.push(b'"');
}

/// A number that is not negative, and its unit in lower case.
pub fn split_unit(text: &str) -> Option<(f64, String)> {
    let (number, unit) = text.trim().split_at(text.trim().find(char::is_alphabetic).unwrap_or(text.trim().len()));
    Some((number.trim().parse().ok().filter(|number| *number >= 0.0)?, unit.to_ascii_lowercase()))
}

pub fn parse_duration(text: &str) -> Option<std::time::Duration> {
    let (number, unit) = split_unit(text)?;
    let seconds = match unit.as_str() {
        "ms" => number / 1000.0,
        "s" | "sec" => number,
        "m" | "min" => number * 60.0,
        "h" => number * 3600.0,
        "d" => number * 86_400.0,
        _ => return None,
    };
    (seconds <= 1e9).then(|| std::time::Duration::from_secs_f64(seconds))
}
