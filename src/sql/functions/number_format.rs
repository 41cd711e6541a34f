//! `to_char` of numbers, for templates of the form `FM$9,990.00` with text before and after.

use std::sync::LazyLock;

use regex::Regex;

use super::Registry;
use super::input::parse_numeric;
use crate::numeric::Numeric;
use crate::numeric::Rounding::HalfAwayFromZero;
use crate::sql::error::{Computed, unsupported};

#[derive(Clone, Copy, PartialEq)]
enum Sign {
    /// A minus or a space, ahead of the digits.
    Plain,
    Leading,
    Trailing,
    TrailingMinus,
    /// A negative number stands in angle brackets.
    Brackets,
}

struct Template {
    is_padded: bool,
    prefix: String,
    sign: Sign,
    /// Of `9`, `0` and `,`.
    whole: String,
    /// Of `9` and `0`, if there is a point.
    fraction: Option<String>,
    suffix: String,
}

impl Template {
    fn parse(written: &str) -> Computed<Self> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            let text = r#"(?:[ $%€£#()]|"[^"\\]*")*"#;
            let form = format!(r"(?i)^(FM)?({text})(S)?([90](?:[90,G]*[90])?)?(?:[.D]([90]*))?(S|MI|PR)?({text})$");
            Regex::new(&form).expect("the pattern is valid")
        });
        let parts = FORM
            .captures(written)
            .filter(|parts| parts.get(4).or(parts.get(5)).is_some_and(|digits| !digits.is_empty()));
        let parts = parts.ok_or_else(|| {
            unsupported(
                format_args!("the number template '{written}'"),
                "write one like 'FM9,990.00', with 9, 0, a comma, a point and S",
            )
        })?;
        let part = |index: usize| parts.get(index).map_or("", |part| part.as_str());
        Ok(Self {
            is_padded: part(1).is_empty(),
            prefix: part(2).replace('"', ""),
            sign: match (part(3), &*part(6).to_ascii_uppercase()) {
                ("", "") => Sign::Plain,
                (_, "") => Sign::Leading,
                ("", "S") => Sign::Trailing,
                ("", "MI") => Sign::TrailingMinus,
                ("", _) => Sign::Brackets,
                _ => return Err(unsupported(format_args!("the number template '{written}'"), "give it one sign")),
            },
            whole: part(4).replace(['G', 'g'], ","),
            fraction: parts.get(5).map(|digits| digits.as_str().to_owned()),
            suffix: part(7).replace('"', ""),
        })
    }

    fn places(&self) -> usize {
        self.fraction.as_ref().map_or(0, String::len)
    }

    /// `digits` has the template's places, or fewer where a float knows no more.
    fn fill(&self, digits: &str, is_negative: bool) -> String {
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let slots = self.whole.matches(['9', '0']).count();
        // A lone zero ahead of the point shows only where the template asks for it.
        let whole = if whole == "0" && self.fraction.is_some() && !fraction.is_empty() { "" } else { whole };
        let overflows = whole.len() > slots;
        let mut digits = whole.chars().rev();
        let zeros_from = self.whole.find('0').unwrap_or(self.whole.len());
        let mut shown: Vec<char> = Vec::new();
        for (place, slot) in self.whole.char_indices().rev() {
            let is_filled = place >= zeros_from || overflows || digits.clone().next().is_some();
            shown.extend(match slot {
                _ if !is_filled => None,
                ',' => Some(','),
                _ if overflows => Some('#'),
                _ => digits.next().or(Some('0')),
            });
        }
        let blanks = if self.is_padded { self.whole.len() - shown.len() } else { 0 };
        let blank = if self.is_padded { " " } else { "" };
        let (before, after) = match (self.sign, is_negative) {
            (Sign::Plain | Sign::Leading, true) => ("-", ""),
            (Sign::Trailing | Sign::TrailingMinus, true) => ("", "-"),
            (Sign::Brackets, true) => ("<", ">"),
            (Sign::Plain, false) => (blank, ""),
            (Sign::Leading, false) => ("+", ""),
            (Sign::Trailing, false) => ("", "+"),
            (Sign::TrailingMinus, false) => ("", blank),
            (Sign::Brackets, false) => (blank, blank),
        };
        let mut number: String = shown.into_iter().rev().collect();
        if let Some(template) = self.fraction.as_ref().filter(|template| template.is_empty() || !fraction.is_empty()) {
            let kept = match self.is_padded {
                true => fraction.len(),
                false => fraction.trim_end_matches('0').len().max(template.rfind('0').map_or(0, |last| last + 1)),
            };
            if number.is_empty() && kept == 0 {
                number.push('0');
            }
            // With no places after it, the point shows only under FM.
            if !template.is_empty() || !self.is_padded {
                number.push('.');
            }
            number +=
                &if overflows { "#".repeat(fraction.len()) } else { fraction[..kept.min(fraction.len())].to_owned() };
        }
        format!("{}{}{before}{number}{after}{}", self.prefix, " ".repeat(blanks), self.suffix)
    }
}

fn of_numeric(number: &Numeric, template: &str) -> Computed<String> {
    let template = Template::parse(template)?;
    let rounded = number.rounded(template.places() as i32, HalfAwayFromZero);
    Ok(template.fill(&rounded.abs().to_string(), rounded.signum() < 0))
}

/// No more than `reliable` digits are shown.
fn of_float(number: f64, reliable: u32, template: &str) -> Computed<String> {
    parse_numeric(&number.to_string())?;
    let template = Template::parse(template)?;
    let places = template.places().min((reliable as usize).saturating_sub(format!("{:.0}", number.abs()).len()));
    Ok(template.fill(&format!("{:.places$}", number.abs()), number.is_sign_negative()))
}

pub fn register(registry: &mut Registry) {
    registry.add([
        function!("to_char", |number: i32, template: &str| -> String {
            of_numeric(&Numeric::new(number, 0), template)?
        }),
        function!("to_char", |number: i64, template: &str| -> String {
            of_numeric(&Numeric::new(number, 0), template)?
        }),
        function!("to_char", |number: Numeric, template: &str| -> String { of_numeric(&number, template)? }),
        function!("to_char", |number: f32, template: &str| -> String {
            of_float(number.into(), f32::DIGITS, template)?
        }),
        function!("to_char", |number: f64, template: &str| -> String { of_float(number, f64::DIGITS, template)? }),
    ]);
}
