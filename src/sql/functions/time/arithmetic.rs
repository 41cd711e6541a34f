//! Arithmetic on dates, times and intervals, and the functions that make them out of numbers.

use chrono::{Datelike, Months, NaiveDate};

use super::zone::with_zone;
use super::{
    DAYS_PER_MONTH, FIELD_OVERFLOW, MICROS_PER_HOUR, MICROS_PER_MINUTE, Zone, civil, date_of, finite, in_range,
    interval, is_infinite, midnight, start_of, time_of,
};
use crate::notation::{MICROS_PER_DAY, OutOfCalendar, SECONDS_PER_DAY};
use crate::postgres_format::EPOCH_MICROS;
use crate::sql::error::{Computed, division_by_zero};
use crate::sql::functions::values::{Date, Interval, Read, Time, Timestamp, TimestampTz, collect};
use crate::sql::functions::{Function, Registry};
use crate::sql::{SqlError, Type};

fn micros(span: Interval) -> i64 {
    span.nanoseconds / 1000
}

/// In nanoseconds, by which intervals compare.
pub fn length(span: Interval) -> i128 {
    let days = i128::from(span.months) * i128::from(DAYS_PER_MONTH) + i128::from(span.days);
    days * i128::from(MICROS_PER_DAY) * 1000 + i128::from(span.nanoseconds)
}

pub fn negated(span: Interval) -> Computed<Interval> {
    in_range(span.checked_neg())
}

pub fn sum(a: Interval, b: Interval) -> Computed<Interval> {
    interval(i64::from(a.months) + i64::from(b.months), i64::from(a.days) + i64::from(b.days), micros(a) + micros(b))
}

pub fn times(span: Interval, factor: f64) -> Computed<Interval> {
    scaled([span.months.into(), span.days.into(), micros(span)], |part| part * factor)
}

/// Months, days and microseconds, each times a factor. What is left of a month goes to the days, and of a day to the time.
pub fn scaled(parts: [i64; 3], scale: impl Fn(f64) -> f64) -> Computed<Interval> {
    let [months, days, micros] = parts.map(|part| scale(part as f64));
    let to_micros = |number: f64| (number * 1e6).round_ties_even() / 1e6;
    let more_days = to_micros(months.fract() * DAYS_PER_MONTH as f64);
    let seconds = to_micros((days.fract() + more_days - more_days.trunc()) * SECONDS_PER_DAY as f64);
    let whole_days = (seconds / SECONDS_PER_DAY as f64).trunc();
    let micros = (micros + (seconds - whole_days * SECONDS_PER_DAY as f64) * 1e6).round_ties_even();
    let days = days.trunc() + more_days.trunc() + whole_days;
    if !(months + days + micros).is_finite() {
        return Err(crate::sql::error::unsupported("an interval that is not finite", "scale it by a finite number"));
    }
    interval(months as i64, days as i64, micros as i64)
}

/// It stops at a month's last day.
fn add_months(start: i64, months: i32) -> Computed<i64> {
    if months == 0 {
        return Ok(start);
    }
    let day = NaiveDate::from_epoch_days(super::day_of(start)).ok_or(OutOfCalendar)?;
    let count = Months::new(months.unsigned_abs());
    let day = if months < 0 { day.checked_sub_months(count) } else { day.checked_add_months(count) };
    Ok(start_of(day.ok_or(OutOfCalendar)?) + start.rem_euclid(MICROS_PER_DAY))
}

fn add_days(start: i64, days: i32) -> Computed<i64> {
    in_range(i64::from(days).checked_mul(MICROS_PER_DAY).and_then(|micros| start.checked_add(micros)))
}

fn add_time(start: i64, span: Interval) -> Computed<i64> {
    // PostgreSQL's timestamps begin in 4714 BC.
    in_range(start.checked_add(micros(span)).filter(|sum| *sum >= -2_440_588 * MICROS_PER_DAY))
}

pub fn add(start: i64, span: Interval) -> Computed<i64> {
    add_time(add_days(add_months(finite(start)?, span.months)?, span.days)?, span)
}

/// Months and days go by the zone's clocks, and hours by the time that passes.
pub fn add_in_zone(start: i64, span: Interval, zone: &Zone) -> Computed<i64> {
    let mut instant = finite(start)?;
    if span.months != 0 {
        instant = zone.instant(add_months(zone.local(instant)?, span.months)?)?;
    }
    if span.days != 0 {
        instant = zone.instant(add_days(zone.local(instant)?, span.days)?)?;
    }
    add_time(instant, span)
}

fn difference(a: i64, b: i64) -> Computed<Interval> {
    let micros = in_range(finite(a)?.checked_sub(finite(b)?))?;
    interval(0, micros / MICROS_PER_DAY, micros % MICROS_PER_DAY)
}

fn finite_day(Date(days): Date) -> Computed<i32> {
    if days.unsigned_abs() == i32::MAX as u32 { Err(OutOfCalendar.into()) } else { Ok(days) }
}

fn days_later(date: Date, days: i64) -> Computed<Date> {
    // PostgreSQL's dates go from 4714 BC to the year 5,874,897.
    let day = i64::from(finite_day(date)?) + days;
    in_range((-2_440_588..2_145_042_906).contains(&day).then_some(Date(day as i32)))
}

fn time_later(Time(time): Time, micros: i64) -> Time {
    Time((time + micros).rem_euclid(MICROS_PER_DAY))
}

fn at_time(date: Date, Time(time): Time) -> Computed<Timestamp> {
    Ok(Timestamp(finite(midnight(date.0)?)? + time))
}

/// Field by field, borrowing the days of the earlier date's month. `is_negative` is whether `a` comes before `b`.
fn age(a: i64, b: i64, is_negative: bool) -> Computed<Interval> {
    let (later, earlier) = if is_negative { (b, a) } else { (a, b) };
    let [end, start] = [civil(later)?, civil(earlier)?];
    let time = later.rem_euclid(MICROS_PER_DAY) - earlier.rem_euclid(MICROS_PER_DAY);
    let mut days = i64::from(end.day()) - i64::from(start.day()) + time.div_euclid(MICROS_PER_DAY);
    let mut months = i64::from(end.year() - start.year()) * 12 + i64::from(end.month()) - i64::from(start.month());
    while days < 0 {
        days += i64::from(start.num_days_in_month());
        months -= 1;
    }
    let sign = if is_negative { -1 } else { 1 };
    interval(sign * months, sign * days, sign * time.rem_euclid(MICROS_PER_DAY))
}

/// Moves whole units from the smaller part to the larger, and leaves the two with one sign.
fn carried(large: i64, small: i64, unit: i64) -> (i64, i64) {
    let total = i128::from(large) * i128::from(unit) + i128::from(small);
    ((total / i128::from(unit)) as i64, (total % i128::from(unit)) as i64)
}

fn justified(span: Interval) -> Computed<Interval> {
    let (days, micros) =
        carried(i64::from(span.months) * DAYS_PER_MONTH + i64::from(span.days), micros(span), MICROS_PER_DAY);
    interval(days / DAYS_PER_MONTH, days % DAYS_PER_MONTH, micros)
}

fn date_bin(stride: Interval, moment: i64, origin: i64) -> Computed<i64> {
    if stride.months != 0 {
        return Err(SqlError::new(
            "0A000",
            "timestamps cannot be binned into intervals containing months or years; use date_trunc",
        ));
    }
    let stride = i64::try_from(length(stride) / 1000).ok().filter(|stride| *stride > 0);
    let stride = stride.ok_or_else(|| SqlError::new(FIELD_OVERFLOW, "stride must be greater than zero"))?;
    in_range(moment.checked_sub(in_range(finite(moment)?.checked_sub(finite(origin)?))?.rem_euclid(stride)))
}

fn field_overflow() -> SqlError {
    SqlError::new(FIELD_OVERFLOW, "date or time field value out of range")
}

fn make_date(year: i32, month: i32, day: i32) -> Computed<NaiveDate> {
    match year {
        1..=9999 => date_of(year, month, day).ok_or_else(field_overflow),
        _ => Err(OutOfCalendar.into()),
    }
}

fn to_micros(seconds: f64) -> Computed<i64> {
    in_range((seconds.abs() < 9e12).then(|| (seconds * 1e6).round_ties_even() as i64))
}

fn make_time(hour: i32, minute: i32, seconds: f64) -> Computed<i64> {
    let micros = Some(to_micros(seconds)?).filter(|micros| *micros <= MICROS_PER_MINUTE);
    micros.and_then(|micros| time_of(hour.into(), minute.into(), micros)).ok_or_else(field_overflow)
}

fn make_timestamp([year, month, day, hour, minute]: [i32; 5], seconds: f64) -> Computed<i64> {
    Ok(start_of(make_date(year, month, day)?) + make_time(hour, minute, seconds)?)
}

/// Halves go away from zero.
fn rounded(micros: i64, places: i32) -> i64 {
    let unit = 10i64.pow(6 - places.clamp(0, 6) as u32);
    (micros.abs() + unit / 2) / unit * unit * micros.signum()
}

/// PostgreSQL counts from the year 2000.
fn rounded_moment(micros: i64, places: i32) -> i64 {
    if is_infinite(micros) { micros } else { rounded(micros - EPOCH_MICROS, places) + EPOCH_MICROS }
}

/// Of two periods, each as its two ends in either order. An end that is NULL leaves the answer open where it would matter.
fn overlaps(ends: [Option<i64>; 4]) -> Option<bool> {
    let ordered = |a: Option<i64>, b: Option<i64>| match a.zip(b) {
        Some((a, b)) => Some((a.min(b), Some(a.max(b)))),
        None => Some((a.or(b)?, None)),
    };
    let mut periods = [ordered(ends[0], ends[1])?, ordered(ends[2], ends[3])?];
    periods.sort_unstable();
    let [(first_start, first_end), (second_start, second_end)] = periods;
    if first_start == second_start {
        return first_end.and(second_end).map(|_| true);
    }
    if second_start < first_end? { Some(true) } else { second_end.map(|_| false) }
}

pub fn register(registry: &mut Registry) {
    registry.add([
        function!("+", |date: Date, days: i32| -> Date { days_later(date, days.into())? }),
        function!("+", |days: i32, date: Date| -> Date { days_later(date, days.into())? }),
        function!("-", |date: Date, days: i32| -> Date { days_later(date, -i64::from(days))? }),
        function!("-", |a: Date, b: Date| -> i32 { in_range(finite_day(a)?.checked_sub(finite_day(b)?))? }),
        function!("+", |date: Date, time: Time| -> Timestamp { at_time(date, time)? }),
        function!("+", |time: Time, date: Date| -> Timestamp { at_time(date, time)? }),
        function!("+", |date: Date, span: Interval| -> Timestamp { Timestamp(add(midnight(date.0)?, span)?) }),
        function!("+", |span: Interval, date: Date| -> Timestamp { Timestamp(add(midnight(date.0)?, span)?) }),
        function!("-", |date: Date, span: Interval| -> Timestamp { Timestamp(add(midnight(date.0)?, negated(span)?)?) }),
        function!("+", |at: Timestamp, span: Interval| -> Timestamp { Timestamp(add(at.0, span)?) }),
        function!("+", |span: Interval, at: Timestamp| -> Timestamp { Timestamp(add(at.0, span)?) }),
        function!("-", |at: Timestamp, span: Interval| -> Timestamp { Timestamp(add(at.0, negated(span)?)?) }),
        function!("-", |a: Timestamp, b: Timestamp| -> Interval { difference(a.0, b.0)? }),
        function!("+", [context] |at: TimestampTz, span: Interval| -> TimestampTz { TimestampTz(add_in_zone(at.0, span, &context.zone)?) }),
        function!("+", [context] |span: Interval, at: TimestampTz| -> TimestampTz { TimestampTz(add_in_zone(at.0, span, &context.zone)?) }),
        function!("-", [context] |at: TimestampTz, span: Interval| -> TimestampTz {
            TimestampTz(add_in_zone(at.0, negated(span)?, &context.zone)?)
        }),
        function!("-", |a: TimestampTz, b: TimestampTz| -> Interval { difference(a.0, b.0)? }),
        function!("+", |time: Time, span: Interval| -> Time { time_later(time, micros(span)) }),
        function!("+", |span: Interval, time: Time| -> Time { time_later(time, micros(span)) }),
        function!("-", |time: Time, span: Interval| -> Time { time_later(time, -micros(span)) }),
        function!("-", |a: Time, b: Time| -> Interval { interval(0, 0, a.0 - b.0)? }),
        function!("+", |a: Interval, b: Interval| -> Interval { sum(a, b)? }),
        function!("-", |a: Interval, b: Interval| -> Interval { sum(a, negated(b)?)? }),
        function!("-", |span: Interval| -> Interval { negated(span)? }),
        function!("*", |span: Interval, factor: f64| -> Interval { times(span, factor)? }),
        function!("*", |factor: f64, span: Interval| -> Interval { times(span, factor)? }),
        function!("/", |span: Interval, divisor: f64| -> Interval {
            if divisor == 0.0 {
                return Err(division_by_zero());
            }
            scaled([span.months.into(), span.days.into(), micros(span)], |part| part / divisor)?
        }),
        function!("age", |a: Timestamp, b: Timestamp| -> Interval { age(a.0, b.0, a.0 < b.0)? }),
        function!("age", [context] |a: TimestampTz, b: TimestampTz| -> Interval {
            age(context.zone.local(a.0)?, context.zone.local(b.0)?, a.0 < b.0)?
        }),
        function!("age", [context] |at: Timestamp| -> Interval {
            let today = midnight(super::day_of(context.zone.local(context.now)?))?;
            age(today, at.0, today < at.0)?
        }),
        function!("age", [context] |at: TimestampTz| -> Interval {
            let today = midnight(super::day_of(context.zone.local(context.now)?))?;
            age(today, context.zone.local(at.0)?, context.zone.instant(today)? < at.0)?
        }),
        function!("justify_hours", |span: Interval| -> Interval {
            let (days, micros) = carried(span.days.into(), micros(span), MICROS_PER_DAY);
            interval(span.months.into(), days, micros)?
        }),
        function!("justify_days", |span: Interval| -> Interval {
            let (months, days) = carried(span.months.into(), span.days.into(), DAYS_PER_MONTH);
            interval(months, days, micros(span))?
        }),
        function!("justify_interval", |span: Interval| -> Interval { justified(span)? }),
        function!("date_bin", |stride: Interval, at: Timestamp, origin: Timestamp| -> Timestamp {
            Timestamp(date_bin(stride, at.0, origin.0)?)
        }),
        function!("date_bin", |stride: Interval, at: TimestampTz, origin: TimestampTz| -> TimestampTz {
            TimestampTz(date_bin(stride, at.0, origin.0)?)
        }),
        function!("isfinite", |date: Date| -> bool { finite_day(date).is_ok() }),
        function!("isfinite", |at: Timestamp| -> bool { !is_infinite(at.0) }),
        function!("isfinite", |at: TimestampTz| -> bool { !is_infinite(at.0) }),
        function!("isfinite", |_span: Interval| -> bool { true }),
        function!("make_date", |year: i32, month: i32, day: i32| -> Date { Date(make_date(year, month, day)?.to_epoch_days()) }),
        function!("make_time", |hour: i32, minute: i32, seconds: f64| -> Time { Time(make_time(hour, minute, seconds)?) }),
        function!("make_timestamp", |year: i32, month: i32, day: i32, hour: i32, minute: i32, seconds: f64| -> Timestamp {
            Timestamp(make_timestamp([year, month, day, hour, minute], seconds)?)
        }),
        function!("make_timestamptz", [context] |year: i32, month: i32, day: i32, hour: i32, minute: i32, seconds: f64| -> TimestampTz {
            TimestampTz(context.zone.instant(make_timestamp([year, month, day, hour, minute], seconds)?)?)
        }),
        function!("make_timestamptz", |year: i32, month: i32, day: i32, hour: i32, minute: i32, seconds: f64, zone: &str| -> TimestampTz {
            let local = make_timestamp([year, month, day, hour, minute], seconds)?;
            // Only here does a bare offset count east of Greenwich, as in a literal.
            TimestampTz(match zone.starts_with(|first: char| !first.is_ascii_alphabetic()) {
                true => super::moment_input::offset_zone(zone).ok_or_else(field_overflow)?.instant(local)?,
                false => with_zone(zone, |zone| zone.instant(local))?,
            })
        }),
        function!("make_interval", |years: i32, months: i32, weeks: i32, days: i32, hours: i32, minutes: i32, seconds: f64| -> Interval {
            let time = i64::from(hours) * MICROS_PER_HOUR + i64::from(minutes) * MICROS_PER_MINUTE;
            let time = in_range(time.checked_add(to_micros(seconds)?))?;
            interval(i64::from(years) * 12 + i64::from(months), i64::from(weeks) * 7 + i64::from(days), time)?
        }),
        function!("to_timestamp", |seconds: f64| -> TimestampTz {
            let since_2000 = to_micros(seconds - (EPOCH_MICROS / 1_000_000) as f64).map_err(|_| OutOfCalendar)?;
            TimestampTz(since_2000 + EPOCH_MICROS)
        }),
    ]);
    registry.add_internal([
        Function::untyped("overlaps", |call| {
            let ends = call
                .arrays()?
                .iter()
                .map(|ends| arrow::compute::cast(ends, &Type::Int8.arrow()))
                .collect::<Result<Vec<_>, _>>()?;
            collect(
                (0..call.rows)
                    .map(|row| Ok(overlaps(std::array::from_fn(|end| i64::read(&i64::source(&ends[end]), row))))),
            )
        }),
        function!("rounded_time", |time: Time, places: i32| -> Time { Time(rounded(time.0, places)) }),
        function!("rounded_timestamp", |at: Timestamp, places: i32| -> Timestamp {
            Timestamp(rounded_moment(at.0, places))
        }),
        function!("rounded_instant", |at: TimestampTz, places: i32| -> TimestampTz {
            TimestampTz(rounded_moment(at.0, places))
        }),
        function!("rounded_interval", |span: Interval, places: i32| -> Interval {
            interval(span.months.into(), span.days.into(), rounded(micros(span), places))?
        }),
    ]);
}
