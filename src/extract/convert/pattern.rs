//! Reads a date or time by a Java `DateTimeFormatter` pattern, strictly: all fields must agree, and none rolls over.

use chrono::{Datelike, NaiveDate};

use super::time::{Moment, fraction_micros, micros_of_day, offset_seconds, two_digits};
use crate::notation::MONTHS;
use crate::view::time_format::{OffsetStyle, Part, TimeField};

const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// What has been read so far. An optional section that does not fit goes back to a copy.
#[derive(Clone, Copy)]
struct Reading<'a> {
    rest: &'a [u8],
    fields: [Option<u32>; TimeField::Fraction as usize + 1],
    offset: Option<i32>,
}

pub fn read(text: &[u8], parts: &[Part], is_time: bool) -> Option<Moment> {
    let mut reading = Reading { rest: text, fields: Default::default(), offset: None };
    reading.parts(parts)?;
    reading.rest.is_empty().then(|| reading.resolve(is_time))?
}

impl Reading<'_> {
    fn parts(&mut self, parts: &[Part]) -> Option<()> {
        for (index, part) in parts.iter().enumerate() {
            match *part {
                Part::Text(ref text) => self.rest = self.rest.strip_prefix(text.as_bytes())?,
                Part::Number { field, min_digits, max_digits } => {
                    // As in Java, `Hmm` leaves the minutes their two digits.
                    let fixed_width = |next: &Part| match *next {
                        Part::Number { min_digits, max_digits, .. } if min_digits == max_digits => Some(min_digits),
                        _ => None,
                    };
                    let reserved: usize = parts[index + 1..].iter().map_while(fixed_width).sum();
                    let available = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
                    let count = available.checked_sub(reserved).filter(|count| *count >= min_digits)?.min(max_digits);
                    let digits = self.rest.split_off(..count)?;
                    let number = digits.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0'));
                    match field {
                        TimeField::Fraction => self.set(field, fraction_micros(digits) as u32)?,
                        TimeField::ShortYear => self.set(TimeField::Year, 2000 + number)?,
                        _ => self.set(field, number)?,
                    }
                }
                Part::Word { field, full } => self.word(field, full)?,
                Part::Offset(style) => self.offset = Some(self.offset(style)?),
                Part::Optional(ref inner) => {
                    let before = *self;
                    if self.parts(inner).is_none() {
                        *self = before;
                    }
                }
            }
        }
        Some(())
    }

    fn set(&mut self, field: TimeField, value: u32) -> Option<()> {
        (*self.fields[field as usize].get_or_insert(value) == value).then_some(())
    }

    /// Sets the field to the word's place in its list, from 1.
    fn word(&mut self, field: TimeField, full: bool) -> Option<()> {
        let words: &[&str] = match field {
            TimeField::Month => &MONTHS,
            TimeField::Weekday => &WEEKDAYS,
            _ => &["AM", "PM"],
        };
        let opens = |word: &[u8]| self.rest.get(..word.len()).is_some_and(|text| text.eq_ignore_ascii_case(word));
        let mut spellings = words.iter().map(|word| &word.as_bytes()[..if full { word.len() } else { 3 }]).zip(1..);
        let (word, number) = spellings.find(|(word, _)| opens(word))?;
        self.rest = &self.rest[word.len()..];
        self.set(field, number)
    }

    fn offset(&mut self, style: OffsetStyle) -> Option<i32> {
        if style.after_gmt {
            self.rest = self.rest.strip_prefix(b"GMT")?;
        }
        let sign = match *self.rest {
            [sign @ (b'+' | b'-'), ..] => sign,
            [b'Z', ref rest @ ..] if style.takes_z => {
                self.rest = rest;
                return Some(0);
            }
            _ => return style.after_gmt.then_some(0),
        };
        self.rest = &self.rest[1..];
        let hours = self.pair(false)?;
        let minutes = self.pair(style.colons).or((!style.needs_minutes).then_some(0))?;
        let seconds = if style.takes_seconds { self.pair(style.colons) } else { None };
        offset_seconds(sign, hours, minutes, seconds.unwrap_or(0))
    }

    fn pair(&mut self, after_colon: bool) -> Option<u32> {
        let digits = if after_colon { self.rest.strip_prefix(b":")? } else { self.rest };
        let &[tens, ones, ref rest @ ..] = digits else { return None };
        let number = two_digits(tens, ones)?;
        self.rest = rest;
        Some(number)
    }

    fn resolve(&self, is_time: bool) -> Option<Moment> {
        use TimeField::*;
        let get = |field: TimeField| self.fields[field as usize];
        let agrees = |field: TimeField, value: u32| get(field).is_none_or(|written| written == value);

        let days = match get(Year) {
            Some(year) => {
                let date = match get(DayOfYear) {
                    Some(day) => NaiveDate::from_yo_opt(year as i32, day)?,
                    None => NaiveDate::from_ymd_opt(year as i32, get(Month).unwrap_or(1), get(Day).unwrap_or(1))?,
                };
                let weekday = date.weekday().number_from_monday();
                let agreed = agrees(Month, date.month()) && agrees(Day, date.day()) && agrees(Weekday, weekday);
                agreed.then(|| date.to_epoch_days().into())?
            }
            None if is_time => 0,
            None => return None,
        };
        let hour = match get(ClockHour) {
            Some(hour @ 1..=12) => hour % 12 + 12 * (get(Afternoon)? - 1),
            Some(_) => return None,
            None => get(Hour).unwrap_or(0),
        };
        (agrees(Hour, hour) && agrees(Afternoon, 1 + hour / 12)).then_some(())?;
        let micros = micros_of_day(hour, get(Minute).unwrap_or(0), get(Second).unwrap_or(0))?;
        Some(Moment { days, micros: micros + i64::from(get(Fraction).unwrap_or(0)), offset: self.offset })
    }
}
