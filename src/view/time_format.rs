//! A column's `format`: how its dates and times are written. `extract` does the reading.

use std::iter::Peekable;
use std::str::Chars;

use super::Datatype;

const MAX_SECTIONS: usize = 16;

#[derive(Debug, Clone)]
pub enum TimeFormat {
    Iso,
    /// A count since 1970, of a unit that is this power of ten in microseconds.
    Epoch {
        power: u8,
    },
    /// A Java `DateTimeFormatter` pattern.
    Pattern(Vec<Part>),
}

#[derive(Debug, Clone)]
pub enum Part {
    Text(String),
    Number {
        field: TimeField,
        min_digits: usize,
        max_digits: usize,
    },
    /// An English month, weekday, or AM and PM.
    Word {
        field: TimeField,
        full: bool,
    },
    Offset(OffsetStyle),
    Optional(Vec<Part>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeField {
    Year,
    /// `yy`, from 2000 to 2099.
    ShortYear,
    Month,
    Day,
    DayOfYear,
    Weekday,
    Hour,
    ClockHour,
    Afternoon,
    Minute,
    Second,
    Fraction,
}

#[derive(Debug, Clone, Copy)]
pub struct OffsetStyle {
    pub takes_z: bool,
    pub colons: bool,
    pub needs_minutes: bool,
    pub takes_seconds: bool,
    /// `GMT`, or `GMT+01:00`.
    pub after_gmt: bool,
}

impl TimeFormat {
    pub fn parse(written: &str, datatype: Datatype) -> Result<Self, String> {
        match written.to_ascii_lowercase().as_str() {
            "iso" => Ok(Self::Iso),
            "epoch-seconds" => Ok(Self::Epoch { power: 6 }),
            "epoch-millis" => Ok(Self::Epoch { power: 3 }),
            "epoch-micros" => Ok(Self::Epoch { power: 0 }),
            other if other.starts_with("epoch") => Err("write epoch-seconds, epoch-millis or epoch-micros".into()),
            other if other.contains('%') => Err("patterns are Java's, as in yyyy-MM-dd HH:mm:ss, with no %".into()),
            _ => {
                let parts = parse_section(&mut written.chars().peekable(), 0)?;
                check_fields(&parts, datatype)?;
                Ok(Self::Pattern(parts))
            }
        }
    }
}

fn parse_section(pattern: &mut Peekable<Chars>, depth: usize) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    while let Some(character) = pattern.next() {
        parts.push(match character {
            '[' if depth == MAX_SECTIONS => return Err(format!("optional sections nest deeper than {MAX_SECTIONS}")),
            '[' => Part::Optional(parse_section(pattern, depth + 1)?),
            ']' if depth == 0 => return Err("a ] has no [ before it".into()),
            ']' => break,
            '\'' => Part::Text(parse_quoted(pattern)?),
            letter if letter.is_ascii_alphabetic() => {
                parse_letters(letter, 1 + std::iter::from_fn(|| pattern.next_if_eq(&letter)).count())?
            }
            other => Part::Text(other.into()),
        });
    }
    Ok(parts)
}

fn parse_quoted(pattern: &mut Peekable<Chars>) -> Result<String, String> {
    let mut text = String::new();
    loop {
        match pattern.next().ok_or("the closing ' is missing")? {
            '\'' if pattern.next_if_eq(&'\'').is_none() => return Ok(if text.is_empty() { "'".into() } else { text }),
            character => text.push(character),
        }
    }
}

fn parse_letters(letter: char, count: usize) -> Result<Part, String> {
    use TimeField::*;
    let number = |field, max_digits| Part::Number { field, min_digits: count, max_digits };
    let offset = |count: usize, takes_z, after_gmt| {
        let (colons, needs_minutes, takes_seconds) = (count == 3 || count == 5, count > 1, count > 3);
        Part::Offset(OffsetStyle { takes_z, colons, needs_minutes, takes_seconds, after_gmt })
    };
    Ok(match (letter, count) {
        ('y' | 'u', 2) => number(ShortYear, 2),
        ('y' | 'u', 1..=4) => number(Year, 4),
        ('M', 1..=2) => number(Month, 2),
        ('M', 3..=4) => Part::Word { field: Month, full: count == 4 },
        ('d', 1..=2) => number(Day, 2),
        ('D', 1..=3) => number(DayOfYear, 3),
        ('E', 1..=4) => Part::Word { field: Weekday, full: count == 4 },
        ('H', 1..=2) => number(Hour, 2),
        ('h', 1..=2) => number(ClockHour, 2),
        ('a', 1) => Part::Word { field: Afternoon, full: true },
        ('m', 1..=2) => number(Minute, 2),
        ('s', 1..=2) => number(Second, 2),
        ('S', 1..=9) => number(Fraction, count),
        ('X' | 'x', 1..=5) => offset(count, letter == 'X', false),
        ('Z', 1..=3) => offset(2, false, false),
        ('Z', 4..=5) => offset(5, count == 5, count == 4),
        ('Y', _) => return Err("Y is the week-based year; write yyyy".into()),
        _ => {
            let letters = letter.to_string().repeat(count);
            return Err(format!(
                "{letters} is no field; the letters are y u M d D E H h m s S a X x Z, and other text is quoted, as in 'T'"
            ));
        }
    })
}

/// Refuses patterns that could only give a wrong value, such as `yyyy-mm-dd`.
fn check_fields(parts: &[Part], datatype: Datatype) -> Result<(), String> {
    use TimeField::*;
    fn holds(parts: &[Part], wanted: TimeField) -> bool {
        parts.iter().any(|part| match part {
            Part::Number { field, .. } | Part::Word { field, .. } => *field == wanted,
            Part::Optional(inner) => holds(inner, wanted),
            Part::Text(_) | Part::Offset(_) => false,
        })
    }
    let has = |field| holds(parts, field);
    let has_hour = has(Hour) || has(ClockHour);
    let problem = if has(Minute) && !has_hour {
        "m is the minute, and the pattern has no hour; the month is M"
    } else if has(DayOfYear) && has(Month) && !has(Day) {
        "D is the day of the year; the day of the month is d"
    } else if has(Day) && !has(Month) {
        "the pattern has a day but no month; the month is M"
    } else if has(ClockHour) && !has(Afternoon) {
        "h counts from 1 to 12 and needs a, for AM or PM; the hour from 0 to 23 is H"
    } else if has(Second) && !has(Minute) {
        "the pattern has seconds but no minutes; the minute is m"
    } else if has(Fraction) && !has(Second) {
        "S is the fraction of a second; the second is s"
    } else if datatype == Datatype::Time && !has_hour {
        "a time needs an hour, HH"
    } else if datatype != Datatype::Time && !has(Year) && !has(ShortYear) {
        "a date needs a year, yyyy"
    } else {
        return Ok(());
    };
    Err(problem.into())
}
