//! Dates, times and intervals.
//!
//! A value must lie in the years 1 to 9999 to be shown or taken apart. `infinity` is the largest number of its type, and
//! serves only to be compared with.

mod arithmetic;
mod fields;
mod interval_input;
mod moment_input;
mod template;
mod to_char;
mod to_timestamp;
mod zone;

use chrono::{NaiveDate, NaiveDateTime};

pub use arithmetic::{add, add_in_zone, length, negated, scaled, sum, times};
pub use fields::{Unit, extracted_places};
pub use interval_input::parse_interval;
pub use moment_input::{parse_date, parse_instant, parse_time, parse_timestamp};
pub use zone::Zone;

use super::Registry;
use super::values::Interval;
use crate::notation::{self, MICROS_PER_DAY, MICROS_PER_SECOND, MONTHS};
use crate::sql::SqlError;
use crate::sql::error::Computed;

const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
const DAYS_PER_MONTH: i64 = 30;
const FIELD_OVERFLOW: &str = "22008";
const BAD_FORMAT: &str = "22007";

const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

fn field_overflow() -> SqlError {
    SqlError::new(FIELD_OVERFLOW, "date/time field value out of range")
}

pub(super) fn register(registry: &mut Registry) {
    arithmetic::register(registry);
    fields::register(registry);
    to_char::register(registry);
    to_timestamp::register(registry);
    zone::register(registry);
}

pub fn in_range<T>(value: Option<T>) -> Computed<T> {
    value.ok_or_else(|| SqlError::new(FIELD_OVERFLOW, "the date or the interval is out of range"))
}

/// Arrow counts an interval's time in nanoseconds.
pub fn interval(months: i64, days: i64, micros: i64) -> Computed<Interval> {
    let too_long =
        || crate::sql::error::unsupported("an interval whose hours come to more than 292 years", "count days");
    let nanos = micros.checked_mul(1000).ok_or_else(too_long)?;
    Ok(Interval::new(in_range(months.try_into().ok())?, in_range(days.try_into().ok())?, nanos))
}

fn is_infinite(micros: i64) -> bool {
    micros.unsigned_abs() == i64::MAX as u64
}

pub fn finite(micros: i64) -> Computed<i64> {
    if is_infinite(micros) { Err(notation::OutOfCalendar.into()) } else { Ok(micros) }
}

pub fn midnight(days: i32) -> Computed<i64> {
    match days.unsigned_abs() == i32::MAX as u32 {
        true => Ok(i64::MAX * i64::from(days.signum())),
        false => i64::from(days).checked_mul(MICROS_PER_DAY).ok_or_else(|| notation::OutOfCalendar.into()),
    }
}

pub fn day_of(micros: i64) -> i32 {
    if is_infinite(micros) { i32::MAX * micros.signum() as i32 } else { micros.div_euclid(MICROS_PER_DAY) as i32 }
}

fn civil(micros: i64) -> Computed<NaiveDateTime> {
    let date = notation::calendar_date(micros.div_euclid(MICROS_PER_DAY))?;
    Ok(date.and_time(chrono::NaiveTime::MIN) + chrono::TimeDelta::microseconds(micros.rem_euclid(MICROS_PER_DAY)))
}

fn start_of(date: NaiveDate) -> i64 {
    i64::from(date.to_epoch_days()) * MICROS_PER_DAY
}

fn date_of(year: i32, month: i32, day: i32) -> Option<NaiveDate> {
    NaiveDate::from_ymd_opt(year, month.try_into().ok()?, day.try_into().ok()?)
}

/// A second of 60 and the hour 24 are allowed, up to the day's end.
fn time_of(hour: i64, minute: i64, micros: i64) -> Option<i64> {
    let is_valid =
        (0..=24).contains(&hour) && (0..60).contains(&minute) && (0..61 * MICROS_PER_SECOND).contains(&micros);
    is_valid
        .then(|| hour * MICROS_PER_HOUR + minute * MICROS_PER_MINUTE + micros)
        .filter(|time| *time <= MICROS_PER_DAY)
}

fn shown(write: impl FnOnce(&mut Vec<u8>) -> Result<(), notation::OutOfCalendar>) -> Computed<String> {
    let mut text = Vec::new();
    write(&mut text)?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

pub fn show_date(days: i32) -> Computed<String> {
    shown(|out| notation::write_date(days.into(), out))
}

pub fn show_time(micros: i64) -> String {
    let mut text = Vec::new();
    notation::write_time(micros, 6, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

pub fn show_timestamp(micros: i64) -> Computed<String> {
    shown(|out| notation::write_timestamp(micros, 6, b' ', out))
}

pub fn show_instant(instant: i64, zone: &Zone) -> Computed<String> {
    Ok(show_timestamp(zone.local(instant)?)? + &show_offset(zone.offset_at(instant), false))
}

/// Such as `-06` or `+05:30`.
pub fn show_offset(seconds: i32, always_has_minutes: bool) -> String {
    let sign = if seconds < 0 { '-' } else { '+' };
    match [seconds.abs() / 3600, seconds.abs() / 60 % 60, seconds.abs() % 60] {
        [hours, 0, 0] if !always_has_minutes => format!("{sign}{hours:02}"),
        [hours, minutes, 0] => format!("{sign}{hours:02}:{minutes:02}"),
        [hours, minutes, seconds] => format!("{sign}{hours:02}:{minutes:02}:{seconds:02}"),
    }
}
