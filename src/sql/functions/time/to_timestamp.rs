//! `to_date` and `to_timestamp`, which read a text by a template.

use std::collections::HashMap;

use chrono::{NaiveDate, Weekday};

use super::template::{Field, Item, with_items};
use super::{BAD_FORMAT, MONTHS, WEEKDAYS, Zone, date_of, field_overflow, start_of, time_of};
use crate::notation::{MICROS_PER_SECOND, OutOfCalendar};
use crate::sql::SqlError;
use crate::sql::error::{Computed, unsupported};
use crate::sql::functions::Registry;
use crate::sql::functions::input::is_space;
use crate::sql::functions::values::{Date, TimestampTz};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Year,
    Month,
    Day,
    DayOfYear,
    IsoYear,
    IsoWeek,
    IsoDay,
    Hour,
    Minute,
    Second,
    Micros,
    /// 0 in the morning, and 12 in the afternoon.
    HalfDay,
    OffsetSign,
    OffsetHour,
    OffsetMinute,
    Ignored,
}

/// The part that a pattern of digits gives, and how many digits it has.
fn digits_of(pattern: &str) -> Option<(Part, usize)> {
    Some(match pattern {
        "YYYY" | "YYY" | "YY" | "Y" => (Part::Year, pattern.len()),
        "IYYY" => (Part::IsoYear, 4),
        "MM" => (Part::Month, 2),
        "DD" => (Part::Day, 2),
        "DDD" => (Part::DayOfYear, 3),
        "IW" => (Part::IsoWeek, 2),
        "ID" => (Part::IsoDay, 1),
        "HH" | "HH12" | "HH24" => (Part::Hour, 2),
        "MI" => (Part::Minute, 2),
        "SS" => (Part::Second, 2),
        "MS" => (Part::Micros, 3),
        "US" | "FF6" => (Part::Micros, 6),
        "TZM" => (Part::OffsetMinute, 2),
        "TZH" => (Part::OffsetHour, 2),
        "Q" | "D" => (Part::Ignored, 1),
        _ => return None,
    })
}

fn is_separator(character: char) -> bool {
    character.is_ascii_punctuation()
}

struct Scanner<'a> {
    text: &'a str,
    rest: &'a str,
    parts: HashMap<Part, i64>,
    has_twelve_hours: bool,
    /// How many more characters have been passed over than the template has, since the last field.
    surplus: i32,
}

impl Scanner<'_> {
    fn invalid(&self, pattern: &str) -> SqlError {
        let found: String = self.rest.chars().take(pattern.len()).collect();
        SqlError::new(BAD_FORMAT, format!("invalid value \"{found}\" for \"{pattern}\" in \"{}\"", self.text))
    }

    fn skip(&mut self, is_skipped: impl Fn(char) -> bool) -> bool {
        self.rest.strip_prefix(is_skipped).map(|rest| self.rest = rest).is_some()
    }

    fn skip_spaces(&mut self) {
        while self.skip(is_space) {
            self.surplus += 1;
        }
    }

    fn set(&mut self, part: Part, value: i64) -> Computed<()> {
        match self.parts.insert(part, value) {
            Some(other) if other != value && other != 0 && part != Part::Ignored => {
                Err(SqlError::new(BAD_FORMAT, "the template has conflicting values for one field"))
            }
            _ => Ok(()),
        }
    }

    /// The place, from 0, of the word that comes next.
    fn word<'w>(&mut self, pattern: &str, words: impl IntoIterator<Item = &'w str>) -> Computed<i64> {
        let starts = |word: &str| self.rest.get(..word.len()).is_some_and(|head| head.eq_ignore_ascii_case(word));
        let (word, place) =
            words.into_iter().zip(0..).find(|(word, _)| starts(word)).ok_or_else(|| self.invalid(pattern))?;
        self.rest = &self.rest[word.len()..];
        Ok(place)
    }

    /// With `is_fixed`, as when other digits follow at once, it takes exactly `width` digits.
    fn number(&mut self, field: Field, (part, width): (Part, usize), is_fixed: bool) -> Computed<()> {
        if part == Part::OffsetHour {
            // The sign may have been passed over as a separator.
            let before = &self.text[..self.text.len() - self.rest.len()];
            let is_negative =
                self.rest.starts_with('-') || !self.rest.starts_with('+') && self.surplus > 0 && before.ends_with('-');
            self.skip(|sign| matches!(sign, '+' | '-'));
            self.set(Part::OffsetSign, if is_negative { -1 } else { 1 })?;
        }
        if part == Part::Year && self.rest.starts_with('-') {
            return Err(OutOfCalendar.into());
        }
        let available = self.rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(self.rest.len());
        let count = if is_fixed { width } else { available };
        let value: i32 = self.rest[..available]
            .get(..count)
            .and_then(|digits| digits.parse().ok())
            .ok_or_else(|| self.invalid(field.pattern))?;
        self.rest = &self.rest[count..];
        if field.ordinal.is_some() {
            self.skip(|_| true);
            self.skip(|_| true);
        }
        let value = match (part, value.into()) {
            // The nearest to 2020.
            (Part::Year, year @ ..70) if width < 4 && count < 4 => year + 2000,
            (Part::Year, year @ ..100) if width < 4 && count < 4 => year + 1900,
            (Part::Year, year @ ..520) if width < 4 && count < 4 => year + 2000,
            (Part::Year, year) if width < 4 && count < 4 => year + 1000,
            (Part::Micros, fraction) => fraction * 10i64.pow(6 - count.min(width) as u32),
            (_, value) => value,
        };
        self.set(part, value)
    }

    fn field(&mut self, field: Field, next: Option<&Item>) -> Computed<()> {
        let pattern = field.pattern;
        self.has_twelve_hours |= matches!(pattern, "HH" | "HH12" | "AM" | "PM" | "A.M." | "P.M.");
        let (part, value) = match (pattern, digits_of(pattern)) {
            (_, Some(digits)) => {
                let digits_follow = match next {
                    Some(Item::Field(next)) => {
                        digits_of(next.pattern).is_some_and(|(part, _)| part != Part::OffsetHour)
                    }
                    Some(Item::Character { character, .. }) => character.is_ascii_digit(),
                    None => false,
                };
                return self.number(field, digits, digits_follow && field.is_padded && field.ordinal.is_none());
            }
            ("MONTH", _) => (Part::Month, self.word(pattern, MONTHS)? + 1),
            ("MON", _) => (Part::Month, self.word(pattern, MONTHS.map(|month| &month[..3]))? + 1),
            ("DAY", _) => (Part::Ignored, self.word(pattern, WEEKDAYS)?),
            ("DY", _) => (Part::Ignored, self.word(pattern, WEEKDAYS.map(|day| &day[..3]))?),
            ("AM" | "PM", _) => (Part::HalfDay, self.word(pattern, ["am", "pm"])? * 12),
            ("A.M." | "P.M.", _) => (Part::HalfDay, self.word(pattern, ["a.m.", "p.m."])? * 12),
            _ => {
                let instead = "use YYYY, MM, Mon, DD, HH24, MI, SS, US, TZH and TZM, or a cast";
                return Err(unsupported(format_args!("{pattern} in a template to read by"), instead));
            }
        };
        self.set(part, value)
    }

    /// What the text leaves out at its end counts as not given.
    fn scan(&mut self, items: &[Item]) -> Computed<()> {
        for (index, item) in items.iter().enumerate() {
            if self.rest.is_empty() {
                break;
            } else if index == 0 {
                self.skip_spaces();
            }
            match *item {
                Item::Field(field) => {
                    self.skip_spaces();
                    self.field(field, items.get(index + 1))?;
                    self.surplus = 0;
                    self.skip_spaces();
                }
                Item::Character { character, is_quoted: false } if is_space(character) || is_separator(character) => {
                    self.surplus += i32::from(self.skip(|next| is_space(next) || is_separator(next))) - 1;
                }
                Item::Character { .. } if self.surplus > 0 => self.surplus -= 1,
                Item::Character { .. } => drop(self.skip(|_| true)),
            }
        }
        Ok(())
    }

    /// A month or a day of 0 counts as not given, too.
    fn given(&self, part: Part) -> Option<i32> {
        self.parts.get(&part).map(|value| *value as i32).filter(|value| *value != 0)
    }

    fn date(&self) -> Computed<NaiveDate> {
        let is_given = |parts: &[Part]| parts.iter().any(|part| self.parts.contains_key(part));
        let year = self.given(Part::Year).or(self.given(Part::IsoYear)).ok_or(OutOfCalendar)?;
        let date = if is_given(&[Part::IsoYear, Part::IsoWeek, Part::IsoDay]) {
            if is_given(&[Part::Year, Part::Month, Part::Day, Part::DayOfYear, Part::Ignored])
                || self.given(Part::IsoWeek).is_none()
            {
                return Err(SqlError::new(
                    BAD_FORMAT,
                    "an ISO week date needs IYYY and IW, and no field of the other calendar",
                ));
            }
            let day = u8::try_from(self.given(Part::IsoDay).unwrap_or(1) - 1)
                .ok()
                .and_then(|day| Weekday::try_from(day).ok());
            day.and_then(|day| NaiveDate::from_isoywd_opt(year, self.given(Part::IsoWeek)? as u32, day))
        } else if let Some(day) = self.given(Part::DayOfYear) {
            NaiveDate::from_yo_opt(year, day as u32).filter(|_| !is_given(&[Part::Month, Part::Day]))
        } else {
            date_of(year, self.given(Part::Month).unwrap_or(1), self.given(Part::Day).unwrap_or(1))
        };
        date.ok_or_else(field_overflow)
    }

    fn time(&self) -> Computed<i64> {
        let part = |part| self.parts.get(&part).copied().unwrap_or(0);
        let hour = match part(Part::Hour) {
            hour @ 1..=12 if self.has_twelve_hours => hour % 12 + part(Part::HalfDay),
            hour if self.has_twelve_hours => {
                return Err(SqlError::new(
                    BAD_FORMAT,
                    format!("hour \"{hour}\" is invalid for the 12-hour clock; use HH24"),
                ));
            }
            hour => hour,
        };
        let is_valid = hour < 24 && part(Part::Second) < 60 && part(Part::Micros) < MICROS_PER_SECOND;
        let time = time_of(hour, part(Part::Minute), part(Part::Second) * MICROS_PER_SECOND + part(Part::Micros));
        time.filter(|_| is_valid).ok_or_else(field_overflow)
    }

    fn zone(&self) -> Computed<Option<Zone>> {
        let [hours, minutes] = [Part::OffsetHour, Part::OffsetMinute].map(|part| self.parts.get(&part).copied());
        match (hours.unwrap_or(0), minutes.unwrap_or(0)) {
            _ if hours.or(minutes).is_none() => Ok(None),
            (hours @ ..16, minutes @ ..60) => {
                Zone::east(self.given(Part::OffsetSign).unwrap_or(1) * (hours * 3600 + minutes * 60) as i32).map(Some)
            }
            _ => Err(field_overflow()),
        }
    }
}

fn scanned<'a>(text: &'a str, template: &str) -> Computed<Scanner<'a>> {
    let mut scanner = Scanner { text, rest: text, parts: HashMap::new(), has_twelve_hours: false, surplus: 0 };
    with_items(template, |items| scanner.scan(items)).map(|()| scanner)
}

pub fn register(registry: &mut Registry) {
    registry.add([
        function!("to_date", |text: &str, template: &str| -> Date {
            let scanner = scanned(text, template)?;
            Date(scanner.time().and(scanner.date())?.to_epoch_days())
        }),
        function!("to_timestamp", [context] |text: &str, template: &str| -> TimestampTz {
            let scanner = scanned(text, template)?;
            let local = start_of(scanner.date()?) + scanner.time()?;
            TimestampTz(scanner.zone()?.as_ref().unwrap_or(&context.zone).instant(local)?)
        }),
    ]);
}
