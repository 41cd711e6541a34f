//! Reads dates, times and timestamps, in the common ones of PostgreSQL's styles. `1/2/2024` has its month first.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{BAD_FORMAT, FIELD_OVERFLOW, MONTHS, WEEKDAYS, Zone, date_of, day_of, field_overflow, midnight, time_of};
use crate::notation::{MICROS_PER_DAY, MICROS_PER_SECOND, OutOfCalendar};
use crate::sql::error::Computed;
use crate::sql::functions::Context;
use crate::sql::functions::input::is_space;
use crate::sql::{SqlError, Type};

/// What a text says, each part only if it is there.
#[derive(Default)]
struct Moment {
    days: Option<i32>,
    time: Option<i64>,
    zone: Option<Zone>,
}

pub fn parse_date(text: &str, context: &Context) -> Computed<i32> {
    parse(text, context, Type::Date, |moment| moment.days)
}

pub fn parse_time(text: &str, context: &Context) -> Computed<i64> {
    parse(text, context, Type::Time, |moment| moment.time)
}

/// A zone counts for nothing.
pub fn parse_timestamp(text: &str, context: &Context) -> Computed<i64> {
    parse(text, context, Type::Timestamp, |moment| moment.local())
}

pub fn parse_instant(text: &str, context: &Context) -> Computed<i64> {
    let (local, zone) = parse(text, context, Type::TimestampTz, |moment| Some((moment.local()?, moment.zone)))?;
    zone.as_ref().unwrap_or(&context.zone).instant(local)
}

impl Moment {
    fn local(&self) -> Option<i64> {
        midnight(self.days?).ok()?.checked_add(self.time.unwrap_or(0))
    }
}

fn parse<T>(text: &str, context: &Context, kind: Type, pick: impl FnOnce(Moment) -> Option<T>) -> Computed<T> {
    let trimmed = text.trim_matches(is_space);
    let moment = match plain_iso(trimmed) {
        Some(moment) => Some(moment),
        None => spelled(&trimmed.to_ascii_lowercase(), context).map_err(|error| match error.code {
            FIELD_OVERFLOW => SqlError::new(FIELD_OVERFLOW, format!("{error}: \"{text}\"")),
            _ => error,
        })?,
    };
    moment.and_then(pick).ok_or_else(|| {
        let model = match kind {
            Type::Date => "2024-01-31",
            Type::Time => "13:45:00",
            _ => "2024-01-31 13:45:00",
        };
        SqlError::new(BAD_FORMAT, format!("invalid input syntax for type {kind}: \"{text}\"; write it like '{model}'"))
    })
}

/// A shortcut for the commonest two forms, which whole columns have.
fn plain_iso(text: &str) -> Option<Moment> {
    let number = |range: std::ops::Range<usize>| {
        text.as_bytes()[range]
            .iter()
            .try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + i32::from(byte - b'0')))
    };
    let time = match text.as_bytes() {
        [_, _, _, _, b'-', _, _, b'-', _, _] => None,
        [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', _, _, b':', _, _, b':', _, _] => Some(time_of(
            number(11..13)?.into(),
            number(14..16)?.into(),
            i64::from(number(17..19)?) * MICROS_PER_SECOND,
        )?),
        _ => return None,
    };
    let date = date_of(number(0..4).filter(|year| *year > 0)?, number(5..7)?, number(8..10)?)?;
    Some(Moment { days: Some(date.to_epoch_days()), time, zone: None })
}

/// Each has the groups `y`, `m` and `d`.
const DATES: [&str; 8] = [
    r"(?<y>\d{3,})-(?<m>\d\d?)-(?<d>\d\d?)",
    r"(?<y>\d{3,})[/.](?<m>\d\d?)[/.](?<d>\d\d?)",
    r"(?<m>\d\d?)[-/](?<d>\d\d?)[-/](?<y>\d+)",
    r"(?<m>\d\d?)\.(?<d>\d\d?)\.(?<y>\d+)",
    r"(?<y>\d{4}|\d\d)(?<m>\d\d)(?<d>\d\d)",
    r"(?<y>\d{3,})[-/ ](?<m>[a-z]{3,})[-/ ](?<d>\d\d?)",
    r"(?<d>\d\d?)(?:[-/]| +)(?<m>[a-z]{3,})(?:[-/]|,? +)(?<y>\d+)",
    r"(?<m>[a-z]{3,})(?:[-/]| +)(?<d>\d\d?)(?:[-/]|,? +|,)(?<y>\d+)",
];

fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// The number, from 1, of a name or of its first three letters.
pub fn named(word: &str, names: &[&str]) -> Option<i32> {
    let is_it = |name: &&str| name.eq_ignore_ascii_case(word) || name[..3].eq_ignore_ascii_case(word);
    Some(names.iter().position(is_it)? as i32 + 1)
}

/// `text` is in lower case. `None` if it is in no known style.
fn spelled(text: &str, context: &Context) -> Computed<Option<Moment>> {
    static DATE_STYLES: LazyLock<[Regex; 8]> = LazyLock::new(|| {
        DATES.map(|date| compiled(&format!(r"^{}(?<rest>$|[ ,tz+].*)", date.replace(r"\d", "[0-9]"))))
    });
    let now = context.zone.local(context.now)?;
    let on = |days: i32| Moment { days: Some(days), ..Moment::default() };
    match text {
        "infinity" | "+infinity" => return Ok(Some(on(i32::MAX))),
        "-infinity" => return Ok(Some(on(-i32::MAX))),
        "epoch" => return Ok(Some(Moment { zone: Some(Zone::default()), ..on(0) })),
        "now" => {
            let zone = Zone::east(context.zone.offset_at(context.now))?;
            return Ok(Some(Moment {
                time: Some(now.rem_euclid(MICROS_PER_DAY)),
                zone: Some(zone),
                ..on(day_of(now))
            }));
        }
        "allballs" => return Ok(Some(Moment { time: Some(0), ..Moment::default() })),
        _ => {}
    }
    let (first_word, after_word) = text.split_once([' ', ',']).unwrap_or((text, ""));
    if let Some(place) = ["yesterday", "today", "tomorrow"].iter().position(|word| *word == first_word) {
        return with_clock(on(day_of(now) + place as i32 - 1), after_word);
    }
    let text = if named(first_word, &WEEKDAYS).is_some() { after_word.trim_start() } else { text };
    let Some(parts) = DATE_STYLES.iter().find_map(|style| style.captures(text)) else {
        return with_clock(Moment::default(), text);
    };
    let rest = parts["rest"].trim_start_matches([' ', ',']);
    let (rest, is_before_christ) =
        rest.strip_suffix("bc").map_or((rest.trim_end_matches("ad"), false), |rest| (rest, true));
    let Some(month) =
        parts["m"].parse().ok().or_else(|| named(if &parts["m"] == "sept" { "sep" } else { &parts["m"] }, &MONTHS))
    else {
        return Ok(None);
    };
    let year = match parts["y"].parse().map_err(|_| field_overflow())? {
        year if parts["y"].len() <= 2 && !is_before_christ => year + if year < 70 { 2000 } else { 1900 },
        0 => return Err(field_overflow()),
        200_000.. => return Err(OutOfCalendar.into()),
        year if is_before_christ => 1 - year,
        year => year,
    };
    let date = date_of(year, month, parts["d"].parse().unwrap_or(0)).ok_or_else(field_overflow)?;
    with_clock(on(date.to_epoch_days()), rest.trim_end())
}

fn with_clock(mut moment: Moment, text: &str) -> Computed<Option<Moment>> {
    static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
        compiled(
            r"(?x)^(?:t?(?:(?<h>[0-9]{1,2}):(?<m>[0-9]{1,2})(?::(?<s>[0-9]{1,2})(?<f>\.[0-9]*)?)?
                | (?<packed>[0-9]{4}(?:[0-9]{2})?)) \x20*(?<half>[ap]m\b)?)?
              \x20*(?<zone>[-+a-z].*)?$",
        )
    });
    let Some(parts) = CLOCK.captures(text.trim_start()) else { return Ok(None) };
    if parts.name("h").or(parts.name("packed")).is_some() {
        moment.time = Some(clock_time(&parts).ok_or_else(field_overflow)?);
    }
    moment.zone = match parts.name("zone").map(|zone| zone.as_str()) {
        None => return Ok(Some(moment)),
        Some(offset) if offset.starts_with(['+', '-']) => offset_zone(offset),
        Some(name) => Zone::abbreviated_or_named(name).ok(),
    };
    Ok(moment.zone.is_some().then_some(moment))
}

fn clock_time(parts: &Captures) -> Option<i64> {
    let packed = parts.name("packed").map_or("", |packed| packed.as_str());
    let number = |name: &str, at: usize| {
        parts
            .name(name)
            .map(|part| part.as_str())
            .or(packed.get(at..at + 2))
            .map_or(0, |digits| digits.parse().unwrap_or(0))
    };
    let hour = match (number("h", 0), parts.name("half").map(|half| half.as_str())) {
        (hour, None) => hour,
        (13.., _) => return None,
        (hour, Some(half)) => hour % 12 + if half == "pm" { 12 } else { 0 },
    };
    let fraction = parts.name("f").and_then(|fraction| fraction.as_str().parse::<f64>().ok()).unwrap_or(0.0);
    time_of(hour, number("m", 2), number("s", 4) * MICROS_PER_SECOND + (fraction * 1e6).round_ties_even() as i64)
}

/// Such as `+02`, `-0530` or `+05:30`, east of Greenwich.
pub fn offset_zone(text: &str) -> Option<Zone> {
    let digits = text.strip_prefix(['+', '-'])?.trim_start();
    let parts: Vec<&str> = match digits.len() {
        3.. if !digits.contains(':') => digits.split_at_checked(digits.len() - 2).map(<[&str; 2]>::from)?.into(),
        _ => digits.split(':').collect(),
    };
    let number = |index: usize| parts.get(index).map_or(Some(0), |part| part.parse::<u8>().ok().map(i32::from));
    let [hours @ ..16, minutes @ ..60, seconds @ ..60] = [number(0)?, number(1)?, number(2)?] else { return None };
    let sign = if text.starts_with('-') { -1 } else { 1 };
    Zone::east(sign * (hours * 3600 + minutes * 60 + seconds)).ok().filter(|_| parts.len() <= 3)
}
