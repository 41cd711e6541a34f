//! `to_char` of timestamps and intervals.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate};

use super::fields::JULIAN_DAY_OF_1970;
use super::template::{Case, Field, Item, with_items};
use super::{MICROS_PER_HOUR, MICROS_PER_MINUTE, MONTHS, WEEKDAYS, Zone, civil, show_offset};
use crate::notation::{MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::sql::error::{Computed, unsupported};
use crate::sql::functions::Registry;
use crate::sql::functions::values::{Interval, Timestamp, TimestampTz};

const ROMAN_MONTHS: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

/// What a template can show of a value.
struct Shown<'a> {
    year: i64,
    month: i64,
    day: i64,
    micros: i64,
    /// An interval has none.
    date: Option<NaiveDate>,
    instant: Option<(i64, &'a Zone)>,
}

enum Piece {
    /// With the digits that zeros fill it up to.
    Number(i64, usize),
    /// With the width that spaces fill it up to.
    Word(&'static str, usize),
    Verbatim(String),
}

impl Shown<'_> {
    fn of_clock(&self, pattern: &str) -> Option<Piece> {
        use Piece::{Number, Verbatim, Word};
        let hour = self.micros / MICROS_PER_HOUR;
        let fraction = self.micros % MICROS_PER_SECOND;
        // The sign of a negative interval does not count towards the width.
        let signed = |number: i64, digits: usize| Number(number, digits + usize::from(number < 0));
        let places = |count: u32| Verbatim(format!("{:01$}", fraction / 10i64.pow(6 - count), count as usize));
        Some(match pattern {
            "HH" | "HH12" => Number(if hour % 12 == 0 { 12 } else { hour % 12 }, 2 + usize::from(hour < 0)),
            "HH24" => signed(hour, 2),
            "MI" => signed(self.micros / MICROS_PER_MINUTE % 60, 2),
            "SS" => signed(self.micros / MICROS_PER_SECOND % 60, 2),
            "MS" => places(3),
            "US" => places(6),
            "FF1" | "FF2" | "FF3" | "FF4" | "FF5" | "FF6" => places(u32::from(pattern.as_bytes()[2] - b'0')),
            "SSSS" | "SSSSS" => Number(self.micros / MICROS_PER_SECOND, 0),
            "AM" | "PM" => Word(if hour % 24 >= 12 { "PM" } else { "AM" }, 0),
            "A.M." | "P.M." => Word(if hour % 24 >= 12 { "P.M." } else { "A.M." }, 0),
            "MM" => signed(self.month, 2),
            "DD" => Number(self.day, 2),
            "YYYY" => signed(self.year, 4),
            "YYY" | "YY" | "Y" => signed(self.year % 10i64.pow(pattern.len() as u32), pattern.len()),
            "FX" => Word("", 0),
            _ => return None,
        })
    }

    fn of_calendar(&self, pattern: &str) -> Option<Piece> {
        use Piece::{Number, Verbatim, Word};
        let date = self.date?;
        let month = date.month0() as usize;
        let weekday = date.weekday().num_days_from_sunday() as usize;
        let iso_day = i64::from(date.weekday().number_from_monday());
        let offset = self.instant.map_or(0, |(instant, zone)| zone.offset_at(instant));
        Some(match pattern {
            "AD" | "BC" => Word("AD", 0),
            "A.D." | "B.C." => Word("A.D.", 0),
            "MONTH" => Word(MONTHS[month], 9),
            "MON" => Word(&MONTHS[month][..3], 0),
            "RM" => Word(ROMAN_MONTHS[month], 4),
            "DAY" => Word(WEEKDAYS[weekday], 9),
            "DY" => Word(&WEEKDAYS[weekday][..3], 0),
            "DDD" => Number(date.ordinal().into(), 3),
            "IDDD" => Number(i64::from(date.iso_week().week0()) * 7 + iso_day, 3),
            "D" => Number(weekday as i64 + 1, 0),
            "ID" => Number(iso_day, 0),
            "W" => Number(i64::from(date.day0() / 7 + 1), 0),
            "WW" => Number(i64::from(date.ordinal0() / 7 + 1), 2),
            "IW" => Number(date.iso_week().week().into(), 2),
            "Q" => Number(date.quarter().into(), 0),
            "CC" => Number((self.year + 99) / 100, 2),
            "Y,YYY" => Verbatim(format!("{},{:03}", self.year / 1000, self.year % 1000)),
            "IYYY" | "IYY" | "IY" | "I" => {
                Number(i64::from(date.iso_week().year()) % 10i64.pow(pattern.len() as u32), pattern.len())
            }
            "J" => Number(i64::from(date.to_epoch_days()) + JULIAN_DAY_OF_1970, 0),
            "TZ" => Verbatim(self.instant.map(|(instant, zone)| zone.abbreviation_at(instant)).unwrap_or_default()),
            "TZH" => Verbatim(show_offset(offset, true)[..3].to_owned()),
            "TZM" => Verbatim(show_offset(offset, true)[4..6].to_owned()),
            "OF" => Verbatim(show_offset(offset - offset % 60, false)),
            _ => return None,
        })
    }

    fn write(&self, field: Field, out: &mut String) -> Computed<()> {
        let piece = self.of_clock(field.pattern).or_else(|| self.of_calendar(field.pattern));
        let lacking =
            || unsupported(format_args!("{} in to_char of an interval", field.pattern), "use DD, HH24, MI and SS");
        let width = |width: usize| if field.is_padded { width } else { 0 };
        let start = out.len();
        let (case, suffix) = match piece.ok_or_else(lacking)? {
            Piece::Number(number, digits) => (write!(out, "{number:00$}", width(digits)).ok().and(field.ordinal), true),
            Piece::Word(word, letters) => (write!(out, "{word:0$}", width(letters)).ok().map(|()| field.case), false),
            Piece::Verbatim(text) if field.pattern == "TZ" => (out.write_str(&text).ok().map(|()| field.case), false),
            Piece::Verbatim(text) => (out.write_str(&text).ok().and(field.ordinal), true),
        };
        if suffix && case.is_some() {
            out.push_str(ordinal_suffix(&out[start..]));
        }
        match case {
            Some(Case::Upper) => out[start..].make_ascii_uppercase(),
            Some(Case::Lower) => out[start..].make_ascii_lowercase(),
            _ => {}
        }
        Ok(())
    }

    /// NULL for an empty template.
    fn by(&self, template: &str) -> Computed<Option<String>> {
        let mut out = String::with_capacity(template.len() + 8);
        with_items(template, |items| {
            items.iter().try_for_each(|item| match item {
                Item::Field(field) => self.write(*field, &mut out),
                Item::Character { character, .. } => {
                    out.push(*character);
                    Ok(())
                }
            })
        })?;
        Ok((!template.is_empty()).then_some(out))
    }
}

fn ordinal_suffix(digits: &str) -> &'static str {
    match digits.as_bytes() {
        [.., b'1', _] => "th",
        [.., b'1'] => "st",
        [.., b'2'] => "nd",
        [.., b'3'] => "rd",
        _ => "th",
    }
}

fn of_moment(local: i64, instant: Option<(i64, &Zone)>) -> Computed<Shown<'_>> {
    let date = civil(local)?.date();
    let micros = local.rem_euclid(MICROS_PER_DAY);
    Ok(Shown {
        year: date.year().into(),
        month: date.month().into(),
        day: date.day().into(),
        micros,
        date: Some(date),
        instant,
    })
}

pub fn register(registry: &mut Registry) {
    registry.add([
        function!("to_char", |at: Timestamp, template: &str| -> Option<String> {
            of_moment(at.0, None)?.by(template)?
        }),
        function!("to_char", [context] |at: TimestampTz, template: &str| -> Option<String> {
            of_moment(context.zone.local(at.0)?, Some((at.0, &context.zone)))?.by(template)?
        }),
        function!("to_char", |span: Interval, template: &str| -> Option<String> {
            let months = i64::from(span.months);
            let micros = span.nanoseconds / 1000;
            Shown { year: months / 12, month: months % 12, day: span.days.into(), micros, date: None, instant: None }
                .by(template)?
        }),
    ]);
}
