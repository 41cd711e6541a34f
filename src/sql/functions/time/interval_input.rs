//! Reads intervals: `1 year 2 mons -3 days 04:05:06`, `1-2`, `3 hours ago`, and ISO 8601's `P1Y2M3DT4H`.

use std::sync::LazyLock;

use regex::Regex;

use super::{BAD_FORMAT, DAYS_PER_MONTH, Unit, in_range, interval, negated};
use crate::notation::MICROS_PER_DAY;
use crate::sql::SqlError;
use crate::sql::error::Computed;
use crate::sql::functions::input::is_space;
use crate::sql::functions::values::Interval;

#[derive(Default)]
struct Parts {
    months: i128,
    days: i128,
    micros: i128,
    /// Each may be given once.
    units: Vec<Unit>,
}

/// A whole part and a fraction, each with the number's sign.
fn number(text: &str) -> Option<(i128, f64)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let has_whole = whole.contains(|c: char| c.is_ascii_digit());
    let whole: i64 = if has_whole || fraction.is_empty() { whole.parse().ok()? } else { 0 };
    Some((whole.into(), sign * format!("0.{fraction}0").parse::<f64>().ok()?))
}

impl Parts {
    fn claim(&mut self, unit: Unit) -> Option<()> {
        (!self.units.contains(&unit)).then(|| self.units.push(unit))
    }

    /// A fraction spills into the smaller parts, but that of a year is rounded to months.
    fn add(&mut self, amount: &str, unit: Unit) -> Option<()> {
        self.claim(unit)?;
        let (whole, fraction) = number(amount)?;
        match (unit, unit.micros(), unit.months()) {
            (Unit::Day | Unit::Week, ..) => {
                let days: i8 = if unit == Unit::Week { 7 } else { 1 };
                self.days += whole * i128::from(days);
                self.add_days(fraction * f64::from(days));
            }
            (Unit::Month, ..) => {
                self.months += whole;
                self.add_days(fraction * DAYS_PER_MONTH as f64);
            }
            (Unit::Quarter, ..) | (_, None, None) => return None,
            (_, Some(micros), _) => {
                self.micros += whole * i128::from(micros);
                self.add_micros(fraction * micros as f64);
            }
            (_, _, Some(months)) => {
                self.months += whole * i128::from(months) + (fraction * f64::from(months)).round_ties_even() as i128;
            }
        }
        Some(())
    }

    fn add_days(&mut self, days: f64) {
        self.days += days.trunc() as i128;
        self.add_micros(days.fract() * MICROS_PER_DAY as f64);
    }

    /// A half goes towards zero.
    fn add_micros(&mut self, micros: f64) {
        self.micros += (micros.trunc() + if micros.fract().abs() > 0.5 { micros.signum() } else { 0.0 }) as i128;
    }

    fn add_clock(&mut self, clock: &str) -> Option<()> {
        let sign = if clock.starts_with('-') { "-" } else { "" };
        let parts: Vec<&str> = clock.trim_start_matches(['+', '-']).split(':').collect();
        let [hours, minutes, seconds] = match parts[..] {
            [minutes, seconds] if seconds.contains('.') => ["0", minutes, seconds],
            [hours, minutes] => [hours, minutes, "0"],
            [hours, minutes, seconds] => [hours, minutes, seconds],
            _ => return None,
        };
        let (whole_seconds, fraction) = number(seconds)?;
        (hours.parse::<u64>().is_ok() && minutes.parse::<u8>().ok()? < 60 && whole_seconds <= 60).then_some(())?;
        let micros = (fraction * 1e6).round_ties_even();
        self.add(&format!("{sign}{hours}"), Unit::Hour)?;
        self.add(&format!("{sign}{minutes}"), Unit::Minute)?;
        self.add(&format!("{sign}{whole_seconds}"), Unit::Second)?;
        self.add(&format!("{sign}{micros}"), Unit::Microsecond)?;
        self.claim(Unit::Millisecond)
    }

    fn add_years_and_months(&mut self, text: &str) -> Option<()> {
        let (years, months) = text.rsplit_once('-')?;
        let sign = if years.starts_with('-') { "-" } else { "" };
        self.add(years, Unit::Year)?;
        self.add(&format!("{sign}{}", months.parse::<u8>().ok().filter(|months| *months < 12)?), Unit::Month)
    }

    fn of_iso(text: &str) -> Option<Self> {
        let mut parts = Self::default();
        let (date, time) = text.split_once('T').unwrap_or((text, ""));
        let date_units = [('Y', Unit::Year), ('M', Unit::Month), ('W', Unit::Week), ('D', Unit::Day)];
        let time_units = [('H', Unit::Hour), ('M', Unit::Minute), ('S', Unit::Second)];
        for (text, units) in [(date, &date_units[..]), (time, &time_units[..])] {
            for piece in text.split_inclusive(char::is_alphabetic) {
                let (letter, unit) = units.iter().find(|(letter, _)| piece.ends_with(*letter))?;
                parts.add(piece.strip_suffix(*letter).filter(|amount| !amount.starts_with('+'))?, *unit)?;
            }
        }
        (!text.is_empty()).then_some(parts)
    }

    /// From the last token to the first, since a number's unit follows it.
    fn of_tokens(tokens: &[&str], default_unit: Unit) -> Option<Self> {
        let mut parts = Self::default();
        let mut unit = default_unit;
        let mut awaits_number = false;
        for token in tokens.iter().rev() {
            let is_word = token.starts_with(char::is_alphabetic);
            let is_clock = token.contains(':');
            let is_years_and_months = token.rfind('-').is_some_and(|place| place > 0);
            if awaits_number && (is_word || is_clock || is_years_and_months) {
                return None;
            }
            awaits_number = is_word;
            if is_word {
                unit = Unit::named(token)?;
                continue;
            } else if is_clock {
                parts.add_clock(token)?;
            } else if is_years_and_months {
                parts.add_years_and_months(token)?;
            } else {
                parts.add(token, unit)?;
            }
            // A bare number ahead of hours counts days.
            if is_clock || unit == Unit::Hour {
                unit = Unit::Day;
            }
        }
        (!tokens.is_empty() && !awaits_number).then_some(parts)
    }
}

/// A number at the end has `default_unit`.
pub fn parse_interval(text: &str, default_unit: Unit) -> Computed<Interval> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[-+]? *[0-9.]+(?::[0-9:.]+|-[0-9]+)?|[a-z]+|[^\s@,]").expect("the pattern is valid")
    });
    let lower = text.to_ascii_lowercase();
    let tokens: Vec<String> = TOKEN.find_iter(&lower).map(|token| token.as_str().replace(is_space, "")).collect();
    let tokens: Vec<&str> = tokens.iter().map(String::as_str).collect();
    let is_ago = tokens.last() == Some(&"ago");
    let parts = match text.strip_prefix('P') {
        Some(iso) => Parts::of_iso(iso),
        None => Parts::of_tokens(&tokens[..tokens.len() - usize::from(is_ago)], default_unit),
    };
    let parts = parts.ok_or_else(|| {
        SqlError::new(
            BAD_FORMAT,
            format!("invalid input syntax for type interval: \"{text}\"; write it like '1 day 02:30:00'"),
        )
    })?;
    let narrow = |part: i128| in_range(i64::try_from(part).ok());
    let span = interval(narrow(parts.months)?, narrow(parts.days)?, narrow(parts.micros)?)?;
    if is_ago { negated(span) } else { Ok(span) }
}
