//! `extract`, `date_part` and `date_trunc`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array};
use arrow::datatypes::{Date32Type, TimestampMicrosecondType};
use chrono::{Datelike, NaiveDate};

use super::zone::with_zone;
use super::{MICROS_PER_HOUR, MICROS_PER_MINUTE, Zone, date_of, finite, interval, midnight, start_of};
use crate::notation::{MICROS_PER_DAY, MICROS_PER_SECOND, OutOfCalendar, SECONDS_PER_DAY, calendar_date};
use crate::numeric::Numeric;
use crate::sql::error::{BAD_ARGUMENT, Computed, NOT_SUPPORTED};
use crate::sql::functions::Registry;
use crate::sql::functions::kernel::{Call, Function};
use crate::sql::functions::values::{Date, Interval, Time, Timestamp, TimestampTz};
use crate::sql::{SqlError, Type};

/// The lengths come first, from the shortest.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
    Epoch,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Julian,
    Timezone,
    TimezoneHour,
    TimezoneMinute,
}

impl Unit {
    pub fn named(name: &str) -> Option<Self> {
        // PostgreSQL looks at no more than ten letters.
        let mut letters = [0; 10];
        letters.iter_mut().zip(name.bytes()).for_each(|(letter, byte)| *letter = byte.to_ascii_lowercase());
        Some(match &letters[..name.len().min(10)] {
            b"microsecon" | b"us" | b"usec" | b"usecs" | b"usecond" | b"useconds" => Self::Microsecond,
            b"millisecon" | b"ms" | b"msec" | b"msecs" | b"msecond" | b"mseconds" => Self::Millisecond,
            b"second" | b"seconds" | b"s" | b"sec" | b"secs" => Self::Second,
            b"minute" | b"minutes" | b"m" | b"min" | b"mins" => Self::Minute,
            b"hour" | b"hours" | b"h" | b"hr" | b"hrs" => Self::Hour,
            b"day" | b"days" | b"d" => Self::Day,
            b"week" | b"weeks" | b"w" => Self::Week,
            b"month" | b"months" | b"mon" | b"mons" => Self::Month,
            b"quarter" | b"qtr" => Self::Quarter,
            b"year" | b"years" | b"y" | b"yr" | b"yrs" => Self::Year,
            b"decade" | b"decades" | b"dec" | b"decs" => Self::Decade,
            b"century" | b"centuries" | b"c" | b"cent" => Self::Century,
            b"millennium" | b"millennia" | b"mil" | b"mils" => Self::Millennium,
            b"epoch" => Self::Epoch,
            b"dow" => Self::DayOfWeek,
            b"isodow" => Self::IsoDayOfWeek,
            b"doy" => Self::DayOfYear,
            b"isoyear" => Self::IsoYear,
            b"julian" => Self::Julian,
            b"timezone" => Self::Timezone,
            b"timezone_h" => Self::TimezoneHour,
            b"timezone_m" => Self::TimezoneMinute,
            _ => return None,
        })
    }

    /// Of a unit up to a day.
    pub(super) fn micros(self) -> Option<i64> {
        [1, 1000, MICROS_PER_SECOND, MICROS_PER_MINUTE, MICROS_PER_HOUR, MICROS_PER_DAY].get(self as usize).copied()
    }

    /// Of a unit from a month up.
    pub(super) fn months(self) -> Option<i32> {
        [1, 3, 12, 120, 1200, 12_000].get((self as usize).checked_sub(Self::Month as usize)?).copied()
    }
}

/// Calls `compute` with the unit, and words the error for one that it has no answer for.
fn by_unit<T>(name: &str, kind: Type, compute: impl FnOnce(Unit) -> Computed<Option<T>>) -> Computed<T> {
    let unit = Unit::named(name)
        .ok_or_else(|| SqlError::new(BAD_ARGUMENT, format!("unit \"{name}\" not recognized for type {kind}")))?;
    compute(unit)?.ok_or_else(|| SqlError::new(NOT_SUPPORTED, format!("unit \"{name}\" not supported for type {kind}")))
}

/// The scale of every value that `extract` gives, if they have one.
pub fn extracted_places(unit: &str, from: &Type) -> Option<i32> {
    match Unit::named(unit)? {
        _ if *from == Type::Date => Some(0),
        Unit::Julian => None,
        Unit::Epoch | Unit::Second => Some(6),
        Unit::Millisecond => Some(3),
        _ => Some(0),
    }
}

/// `micros` may be negative, or longer than a day.
#[inline]
fn of_clock(unit: Unit, micros: i64) -> Option<Numeric> {
    Some(match unit {
        Unit::Microsecond => Numeric::new(micros % MICROS_PER_MINUTE, 0),
        Unit::Millisecond => Numeric::new(micros % MICROS_PER_MINUTE, 3),
        Unit::Second => Numeric::new(micros % MICROS_PER_MINUTE, 6),
        Unit::Minute => Numeric::new(micros / MICROS_PER_MINUTE % 60, 0),
        Unit::Hour => Numeric::new(micros / MICROS_PER_HOUR, 0),
        Unit::Epoch => Numeric::new(micros, 6),
        _ => return None,
    })
}

pub const JULIAN_DAY_OF_1970: i64 = 2_440_588;

#[inline]
fn of_date(unit: Unit, days: i64) -> Computed<Option<Numeric>> {
    let date = calendar_date(days)?;
    let number: i64 = match unit {
        Unit::Day => date.day().into(),
        Unit::Week => date.iso_week().week().into(),
        Unit::Month => date.month().into(),
        Unit::Quarter => date.quarter().into(),
        Unit::Year => date.year().into(),
        Unit::Decade => (date.year() / 10).into(),
        Unit::Century => ((date.year() + 99) / 100).into(),
        Unit::Millennium => ((date.year() + 999) / 1000).into(),
        Unit::Epoch => days * SECONDS_PER_DAY,
        Unit::DayOfWeek => date.weekday().num_days_from_sunday().into(),
        Unit::IsoDayOfWeek => date.weekday().number_from_monday().into(),
        Unit::DayOfYear => date.ordinal().into(),
        Unit::IsoYear => date.iso_week().year().into(),
        Unit::Julian => days + JULIAN_DAY_OF_1970,
        _ => return Ok(None),
    };
    Ok(Some(Numeric::new(number, 0)))
}

#[inline]
fn of_timestamp(unit: Unit, micros: i64) -> Computed<Option<Numeric>> {
    let time = finite(micros)?.rem_euclid(MICROS_PER_DAY);
    let days = micros.div_euclid(MICROS_PER_DAY);
    Ok(match unit {
        Unit::Epoch => of_clock(unit, micros),
        Unit::Julian => {
            let fraction = Numeric::new(time, 0).divided_by(&Numeric::new(MICROS_PER_DAY, 0));
            of_date(unit, days)?.zip(fraction).map(|(day, fraction)| day.plus(&fraction))
        }
        _ if unit <= Unit::Hour => of_clock(unit, time),
        _ => of_date(unit, days)?,
    })
}

fn of_instant(unit: Unit, instant: i64, zone: &Zone) -> Computed<Option<Numeric>> {
    let offset = |part: fn(i32) -> i32| Ok(Some(Numeric::new(part(zone.offset_at(finite(instant)?)), 0)));
    match unit {
        Unit::Epoch => of_timestamp(unit, instant),
        Unit::Timezone => offset(|seconds| seconds),
        Unit::TimezoneHour => offset(|seconds| seconds / 3600),
        Unit::TimezoneMinute => offset(|seconds| seconds / 60 % 60),
        _ => of_timestamp(unit, zone.local(instant)?),
    }
}

fn of_interval(unit: Unit, span: Interval) -> Option<Numeric> {
    let number = match unit {
        Unit::Day => span.days,
        Unit::Week => span.days / 7,
        Unit::Month => span.months % 12,
        Unit::Quarter if span.months < 0 => span.months % 12 / 3 - 1,
        Unit::Quarter => span.months % 12 / 3 + 1,
        Unit::Epoch => {
            // A year has 365.25 days.
            let quarter_days =
                1461 * i128::from(span.months / 12) + 120 * i128::from(span.months % 12) + 4 * i128::from(span.days);
            return Some(Numeric::new(
                quarter_days * i128::from(MICROS_PER_DAY / 4) + i128::from(span.nanoseconds / 1000),
                6,
            ));
        }
        _ if unit <= Unit::Hour => return of_clock(unit, span.nanoseconds / 1000),
        _ => span.months / unit.months()?,
    };
    Some(Numeric::new(number, 0))
}

fn first_day(unit: Unit, date: NaiveDate) -> Option<NaiveDate> {
    match unit {
        Unit::Week => Some(date.week(chrono::Weekday::Mon).first_day()),
        Unit::Month => date.with_day(1),
        Unit::Quarter => date_of(date.year(), date.month0() as i32 / 3 * 3 + 1, 1),
        Unit::Year | Unit::Decade => date_of(date.year() - date.year() % (unit.months()? / 12), 1, 1),
        _ => date_of(date.year() - (date.year() - 1) % (unit.months()? / 12), 1, 1),
    }
}

fn truncated(unit: Unit, micros: i64) -> Computed<Option<i64>> {
    if let Some(length) = unit.micros() {
        return Ok(Some(finite(micros)? - micros.rem_euclid(length)));
    }
    let first = first_day(unit, calendar_date(micros.div_euclid(MICROS_PER_DAY))?);
    if first.is_some_and(|first| first.year() < 1) { Err(OutOfCalendar.into()) } else { Ok(first.map(start_of)) }
}

/// Within a day the offset stays what it was.
fn truncated_in_zone(unit: &str, instant: i64, zone: &Zone) -> Computed<TimestampTz> {
    by_unit(unit, Type::TimestampTz, |unit| {
        let local = zone.local(instant)?;
        let start = |start| if unit < Unit::Day { Ok(start + (instant - local)) } else { zone.instant(start) };
        truncated(unit, local)?.map(start).transpose()
    })
    .map(TimestampTz)
}

fn truncated_interval(unit: Unit, span: Interval) -> Computed<Option<Interval>> {
    let micros = span.nanoseconds / 1000;
    match (unit.micros(), unit.months()) {
        _ if unit == Unit::Day => interval(span.months.into(), span.days.into(), 0).map(Some),
        (Some(length), _) => interval(span.months.into(), span.days.into(), micros - micros % length).map(Some),
        (_, Some(length)) => interval((span.months - span.months % length).into(), 0, 0).map(Some),
        _ => Ok(None),
    }
}

/// `extract` of a constant unit from dates or timestamps, straight into Arrow's decimals.
fn extract_fixed(call: &Call) -> Computed<ArrayRef> {
    let name = call.arguments[0].array.as_string::<i32>().value(0);
    let values = call.array(1)?;
    let kind = Type::nearest(values.data_type());
    let unit = by_unit(name, kind.clone(), |unit| Ok(Some(unit)))?;
    let unscaled = |found: Option<Numeric>| match found.and_then(|number| number.unscaled()) {
        Some(unscaled) => Ok(unscaled),
        None => by_unit(name, kind.clone(), |_| Ok(None)),
    };
    let decimals: Decimal128Array = match values.as_primitive_opt::<Date32Type>() {
        Some(dates) => dates.try_unary(|days| unscaled(of_date(unit, days.into())?))?,
        None => values
            .as_primitive::<TimestampMicrosecondType>()
            .try_unary(|micros| unscaled(of_timestamp(unit, micros)?))?,
    };
    Ok(Arc::new(decimals.with_data_type(call.returns.clone())))
}

pub fn register(registry: &mut Registry) {
    registry.add_internal([Function::untyped("extract", extract_fixed)]);
    registry.add([
        function!("extract", |unit: &str, date: Date| -> Numeric { by_unit(unit, Type::Date, |unit| of_date(unit, date.0.into()))? }),
        function!("extract", |unit: &str, time: Time| -> Numeric { by_unit(unit, Type::Time, |unit| Ok(of_clock(unit, time.0)))? }),
        function!("extract", |unit: &str, at: Timestamp| -> Numeric { by_unit(unit, Type::Timestamp, |unit| of_timestamp(unit, at.0))? }),
        function!("extract", [context] |unit: &str, at: TimestampTz| -> Numeric {
            by_unit(unit, Type::TimestampTz, |unit| of_instant(unit, at.0, &context.zone))?
        }),
        function!("extract", |unit: &str, span: Interval| -> Numeric { by_unit(unit, Type::Interval, |unit| Ok(of_interval(unit, span)))? }),
        function!("date_part", |unit: &str, date: Date| -> f64 {
            by_unit(unit, Type::Timestamp, |unit| of_timestamp(unit, midnight(date.0)?))?.to_f64()
        }),
        function!("date_part", |unit: &str, time: Time| -> f64 { by_unit(unit, Type::Time, |unit| Ok(of_clock(unit, time.0)))?.to_f64() }),
        function!("date_part", |unit: &str, at: Timestamp| -> f64 {
            by_unit(unit, Type::Timestamp, |unit| of_timestamp(unit, at.0))?.to_f64()
        }),
        function!("date_part", [context] |unit: &str, at: TimestampTz| -> f64 {
            by_unit(unit, Type::TimestampTz, |unit| of_instant(unit, at.0, &context.zone))?.to_f64()
        }),
        function!("date_part", |unit: &str, span: Interval| -> f64 {
            by_unit(unit, Type::Interval, |unit| Ok(of_interval(unit, span)))?.to_f64()
        }),
        function!("date_trunc", |unit: &str, at: Timestamp| -> Timestamp {
            Timestamp(by_unit(unit, Type::Timestamp, |unit| truncated(unit, at.0))?)
        }),
        function!("date_trunc", [context] |unit: &str, at: TimestampTz| -> TimestampTz { truncated_in_zone(unit, at.0, &context.zone)? }),
        function!("date_trunc", |unit: &str, at: TimestampTz, zone: &str| -> TimestampTz {
            with_zone(zone, |zone| truncated_in_zone(unit, at.0, zone))?
        }),
        function!("date_trunc", |unit: &str, span: Interval| -> Interval { by_unit(unit, Type::Interval, |unit| truncated_interval(unit, span))? }),
    ]);
}
