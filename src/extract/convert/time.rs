//! Dates and times: read as written, then placed in UTC.

use jiff::tz::AmbiguousOffset;
use jiff::{SignedDuration, civil};

use super::number::{Digits, Rest};
use super::{Converted, Problem, pattern, spelled};
use crate::extract::value::{Typed, Value};
use crate::notation::{MICROS_PER_DAY, MICROS_PER_SECOND, OutOfCalendar, within_day};
use crate::view::time_format::TimeFormat;
use crate::view::{Column, Datatype};

/// From 0001-01-01 to 9999-12-31, as days since 1970.
const CALENDAR: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

/// A date and time as written.
#[derive(Debug, Clone, Copy, Default)]
pub struct Moment {
    pub days: i64,
    /// Since midnight.
    pub micros: i64,
    /// In seconds east of UTC.
    pub offset: Option<i32>,
}

impl Moment {
    fn from_micros(micros: i128, offset: Option<i32>) -> Option<Self> {
        let micros = i64::try_from(micros).ok()?;
        Some(Self { days: micros.div_euclid(MICROS_PER_DAY), micros: micros.rem_euclid(MICROS_PER_DAY), offset })
    }
}

pub fn date(value: Value, column: &Column, scratch: &mut Vec<u8>) -> Converted<Option<i32>> {
    Ok(moment(value, column, scratch)?.map(|moment| moment.days as i32))
}

pub fn time(value: Value, column: &Column, scratch: &mut Vec<u8>) -> Converted<Option<i64>> {
    Ok(moment(value, column, scratch)?.map(|moment| moment.micros))
}

#[inline]
pub fn timestamp(value: Value, column: &Column, scratch: &mut Vec<u8>) -> Converted<Option<i64>> {
    let Some(moment) = moment(value, column, scratch)? else { return Ok(None) };
    let local = moment.days * MICROS_PER_DAY + moment.micros;
    let offset = match (moment.offset, &column.timezone) {
        (Some(offset), _) => offset,
        (None, None) => 0,
        (None, Some(zone)) => {
            let clock = civil::date(1970, 1, 1).at(0, 0, 0, 0).checked_add(SignedDuration::from_micros(local));
            match zone.to_ambiguous_timestamp(clock.map_err(|_| OutOfCalendar)?).offset() {
                AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => {
                    offset.seconds()
                }
                AmbiguousOffset::Gap { .. } => {
                    let zone = zone.iana_name().unwrap_or_default();
                    return Err(Problem::new(format!(
                        "the clocks of {zone} skipped this time; check the column's \"timezone\""
                    )));
                }
            }
        }
    };
    let utc = local - i64::from(offset) * MICROS_PER_SECOND;
    if offset != 0 && !CALENDAR.contains(&utc.div_euclid(MICROS_PER_DAY)) {
        return Err(OutOfCalendar.into());
    }
    Ok(Some(if column.datatype == Datatype::SecondDate { utc - utc.rem_euclid(MICROS_PER_SECOND) } else { utc }))
}

/// The usual timestamp, which has no offset from UTC to mind.
#[inline]
pub fn iso_utc(text: &[u8]) -> Option<i64> {
    iso_timestamp(text)
        .filter(|moment| matches!(moment.offset, None | Some(0)))
        .map(|moment| moment.days * MICROS_PER_DAY + moment.micros)
}

#[inline(always)]
fn moment(value: Value, column: &Column, scratch: &mut Vec<u8>) -> Converted<Option<Moment>> {
    let is_time = column.datatype == Datatype::Time;
    let moment = match value {
        Value::Typed(Typed::Time(micros)) if is_time => Moment { micros: within_day(micros)?, ..Moment::default() },
        Value::Typed(Typed::Date(days)) if !is_time => Moment { days: days.into(), ..Moment::default() },
        Value::Typed(Typed::Timestamp { ticks, digits, utc }) if !is_time => {
            let micros = match digits {
                3 => i128::from(ticks) * 1000,
                6 => ticks.into(),
                _ => ticks.div_euclid(1000).into(),
            };
            Moment::from_micros(micros, utc.then_some(0)).ok_or(OutOfCalendar)?
        }
        _ => {
            let Some(text) = spelled(value, column.datatype, scratch)? else { return Ok(None) };
            let read = |format: &TimeFormat| match format {
                TimeFormat::Iso if is_time => iso_time(text),
                TimeFormat::Iso => iso_timestamp(text),
                TimeFormat::Epoch { power } => epoch(text, *power),
                TimeFormat::Pattern(parts) => pattern::read(text, parts, is_time),
            };
            // A format that puts the value outside the calendar gives way to the next, as seconds do to milliseconds.
            for format in &column.formats {
                if let Some(read) = read(format).filter(|read| CALENDAR.contains(&read.days)) {
                    return Ok(Some(read));
                }
            }
            return Err(no_format_fits(column));
        }
    };
    if CALENDAR.contains(&moment.days) { Ok(Some(moment)) } else { Err(OutOfCalendar.into()) }
}

#[cold]
fn no_format_fits(column: &Column) -> Problem {
    let (iso, example) = match column.datatype {
        Datatype::Time => ("HH:MM[:SS]", r#""h:mm a""#),
        Datatype::Date => ("YYYY-MM-DD", r#""dd.MM.yyyy", "epoch-seconds", or ["iso", "yyyy[-M]"] for partial dates"#),
        _ => ("ISO 8601", r#""dd.MM.yyyy HH:mm" or "epoch-millis""#),
    };
    let datatype = column.datatype;
    Problem::new(match column.formats[..] {
        [TimeFormat::Iso] => {
            format!("the value is no real {datatype} in the form {iso}; give a \"format\", such as {example}")
        }
        _ => format!("the value is no real {datatype} in the column's \"format\"; change that, or list several"),
    })
}

fn epoch(text: &[u8], power: u8) -> Option<Moment> {
    let digits = Digits::parse(text)?;
    let (magnitude, rest) = digits.scaled(power)?;
    // Dropping the finer digits of a time moves it back, also before 1970.
    Moment::from_micros(if digits.negative { -magnitude - i128::from(rest != Rest::Zero) } else { magnitude }, Some(0))
}

#[inline(always)]
pub fn two_digits(tens: u8, ones: u8) -> Option<u32> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| u32::from(tens) * 10 + u32::from(ones))
}

#[inline(always)]
pub fn micros_of_day(hour: u32, minute: u32, second: u32) -> Option<i64> {
    (hour < 24 && minute < 60 && second < 60).then(|| i64::from(hour * 3600 + minute * 60 + second) * MICROS_PER_SECOND)
}

/// The first six of the digits after a second's point.
pub fn fraction_micros(digits: &[u8]) -> i64 {
    (0..6).fold(0, |micros, place| micros * 10 + digits.get(place).map_or(0, |digit| i64::from(digit - b'0')))
}

pub fn offset_seconds(sign: u8, hours: u32, minutes: u32, seconds: u32) -> Option<i32> {
    let size =
        (hours <= 18 && minutes < 60 && seconds < 60).then_some((hours * 3600 + minutes * 60 + seconds) as i32)?;
    Some(if sign == b'-' { -size } else { size })
}

/// `None` if there is no such day. A library's date type costs a tenth of a whole scan here.
#[inline(always)]
fn epoch_days(year: u32, month: u32, day: u32) -> Option<i64> {
    const BEFORE_MONTH: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    let is_leap = year.is_multiple_of(4) & (!year.is_multiple_of(100) | year.is_multiple_of(400));
    let before =
        |month: u32| Some(BEFORE_MONTH.get(month.checked_sub(1)? as usize)? + u32::from(is_leap & (month > 2)));
    let (years, day_of_year) = (year.checked_sub(1)?, before(month)? + day.checked_sub(1)?);
    let since_year_one = 365 * years + years / 4 - years / 100 + years / 400 + day_of_year;
    (day_of_year < before(month + 1)?).then(|| CALENDAR.start() + i64::from(since_year_one))
}

#[inline(always)]
fn iso_timestamp(text: &[u8]) -> Option<Moment> {
    let &[c1, c2, y1, y2, b'-', m1, m2, b'-', d1, d2, ref rest @ ..] = text else { return None };
    let year = two_digits(c1, c2)? * 100 + two_digits(y1, y2)?;
    let days = epoch_days(year, two_digits(m1, m2)?, two_digits(d1, d2)?)?;
    let (micros, rest) = match rest {
        [] => (0, rest),
        [b'T' | b't' | b' ', clock @ ..] => iso_clock(clock)?,
        _ => return None,
    };
    let offset = match *rest.strip_prefix(b" ").unwrap_or(rest) {
        [] => None,
        [b'Z' | b'z'] | [b'U', b'T', b'C'] => Some(0),
        [sign @ (b'+' | b'-'), h1, h2, ref minutes @ ..] => {
            let minutes = match *minutes {
                [] => 0,
                [b':', m1, m2] | [m1, m2] => two_digits(m1, m2)?,
                _ => return None,
            };
            Some(offset_seconds(sign, two_digits(h1, h2)?, minutes, 0)?)
        }
        _ => return None,
    };
    Some(Moment { days, micros, offset })
}

fn iso_time(text: &[u8]) -> Option<Moment> {
    let (micros, []) = iso_clock(text)? else { return None };
    Some(Moment { micros, ..Moment::default() })
}

/// The time of day, and what follows it.
#[inline(always)]
fn iso_clock(text: &[u8]) -> Option<(i64, &[u8])> {
    let &[h1, h2, b':', m1, m2, ref rest @ ..] = text else { return None };
    let (hour, minute) = (two_digits(h1, h2)?, two_digits(m1, m2)?);
    let &[b':', s1, s2, ref rest @ ..] = rest else { return Some((micros_of_day(hour, minute, 0)?, rest)) };
    let micros = micros_of_day(hour, minute, two_digits(s1, s2)?)?;
    let [b'.' | b',', rest @ ..] = rest else { return Some((micros, rest)) };
    let (digits, rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    (!digits.is_empty()).then(|| (micros + fraction_micros(digits), rest))
}

#[cfg(test)]
mod tests {
    #[test]
    fn days_agree_with_the_calendar() {
        for year in [1, 4, 100, 1600, 1900, 1969, 1970, 2000, 2023, 2024, 2100, 9999] {
            for (month, day) in (0..14).flat_map(|month| (0..33).map(move |day| (month, day))) {
                let expected =
                    chrono::NaiveDate::from_ymd_opt(year as i32, month, day).map(|date| date.to_epoch_days().into());
                assert_eq!(super::epoch_days(year, month, day), expected);
            }
        }
    }
}
