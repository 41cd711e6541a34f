//! Reads values from text, as PostgreSQL's input functions do. Dates and JSON have modules of their own.

use std::borrow::Cow;

use crate::numeric::Numeric;
use crate::sql::error::{BAD_TEXT, Computed, OUT_OF_RANGE, unsupported};
use crate::sql::{SqlError, Type};

pub fn invalid(text: &str, kind: impl std::fmt::Display) -> SqlError {
    SqlError::new(BAD_TEXT, format!("invalid input syntax for type {kind}: \"{text}\""))
}

fn too_large(text: &str, kind: &Type) -> SqlError {
    SqlError::new(OUT_OF_RANGE, format!("value \"{text}\" is out of range for type {kind}"))
}

/// White space as C has it.
pub fn is_space(character: char) -> bool {
    character.is_ascii_whitespace() || character == '\x0b'
}

pub fn parse_bool(text: &str) -> Computed<bool> {
    let word = text.trim_matches(is_space).to_ascii_lowercase();
    let starts = |whole: &&str| !word.is_empty() && word != "o" && whole.starts_with(&word);
    match (["true", "yes", "on", "1"].iter().any(starts), ["false", "no", "off", "0"].iter().any(starts)) {
        (false, false) => Err(invalid(text, Type::Bool)),
        (is_true, _) => Ok(is_true),
    }
}

/// `None` if an underscore stands anywhere but between two digits.
fn without_underscores(text: &str, is_digit: fn(char) -> bool) -> Option<Cow<'_, str>> {
    let is_between = |(at, _)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit);
    match text.contains('_') {
        true => text.match_indices('_').all(is_between).then(|| text.replace('_', "").into()),
        false => Some(text.into()),
    }
}

/// A whole number such as `0x1F`, `0o17` or `0b101`.
fn prefixed_integer(text: &str) -> Option<i128> {
    let (prefix, digits) = text.strip_prefix(['+', '-']).unwrap_or(text).split_at_checked(2)?;
    let (_, radix) =
        [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find(|(known, _)| prefix.eq_ignore_ascii_case(known))?;
    let digits = without_underscores(digits.strip_prefix('_').unwrap_or(digits), |digit| digit.is_ascii_hexdigit())?;
    let magnitude = i128::from_str_radix(&digits, radix).ok().filter(|_| !digits.starts_with(['+', '-']))?;
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

pub fn parse_integer<T: TryFrom<i128>>(text: &str, kind: &Type) -> Computed<T> {
    use std::num::IntErrorKind::{NegOverflow, PosOverflow};
    let trimmed = text.trim_matches(is_space);
    let number = match without_underscores(trimmed, |digit| digit.is_ascii_digit()).map(|digits| digits.parse()) {
        Some(Ok::<i128, std::num::ParseIntError>(number)) => number,
        Some(Err(error)) if matches!(error.kind(), PosOverflow | NegOverflow) => i128::MAX,
        _ => prefixed_integer(trimmed).ok_or_else(|| invalid(text, kind))?,
    };
    T::try_from(number).map_err(|_| too_large(text, kind))
}

pub fn parse_numeric(text: &str) -> Computed<Numeric> {
    let trimmed = text.trim_matches(is_space);
    let plain = without_underscores(trimmed, |digit| digit.is_ascii_digit()).and_then(|digits| digits.parse().ok());
    plain.or_else(|| Some(Numeric::new(prefixed_integer(trimmed)?, 0))).ok_or_else(|| match trimmed.parse::<f64>() {
        Ok(_) => SqlError::new(
            BAD_TEXT,
            format!("\"{text}\" is no finite number of up to 1,000 digits; use double precision"),
        ),
        Err(_) => invalid(text, Type::NUMERIC),
    })
}

pub fn parse_float<F: std::str::FromStr + Into<f64> + Copy>(text: &str, kind: &Type) -> Computed<F> {
    let trimmed = text.trim_matches(is_space);
    let number: F = trimmed.parse().map_err(|_| invalid(text, kind))?;
    let has_digits =
        trimmed.split(['e', 'E']).next().is_some_and(|digits| digits.contains(|c| ('1'..='9').contains(&c)));
    let is_lost = has_digits && (number.into().is_infinite() || number.into() == 0.0);
    if is_lost { Err(too_large(text, kind)) } else { Ok(number) }
}

pub fn parse_hex(digits: &str) -> Computed<Vec<u8>> {
    let mut bytes = Vec::with_capacity(digits.len() / 2);
    let mut rest = digits.chars();
    while let Some(high) = rest.find(|character| !matches!(character, ' ' | '\n' | '\t' | '\r')) {
        let pair = high.to_digit(16).zip(rest.next().and_then(|low| low.to_digit(16)));
        let (high, low) =
            pair.ok_or_else(|| SqlError::new("22023", "invalid hexadecimal data: write two digits for each byte"))?;
        bytes.push((high << 4 | low) as u8);
    }
    Ok(bytes)
}

/// Bytes as they are, but for `\\` and octal escapes.
pub fn parse_escaped(text: &str) -> Computed<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    loop {
        let (byte, tail) = match rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', tail @ ..] => (b'\\', tail),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', tail @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), tail)
            }
            [b'\\', ..] => return Err(invalid(text, Type::Bytea)),
            [byte, tail @ ..] => (*byte, tail),
        };
        bytes.push(byte);
        rest = tail;
    }
}

pub fn parse_bytea(text: &str) -> Computed<Vec<u8>> {
    text.strip_prefix("\\x").map_or_else(|| parse_escaped(text), parse_hex)
}

/// Gives it in lower case, with its hyphens in their usual places.
pub fn parse_uuid(text: &str) -> Computed<String> {
    let bare = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
    let is_group = |group: &str| !group.is_empty() && group.len().is_multiple_of(4);
    let digits = bare.replace('-', "").to_ascii_lowercase();
    if digits.len() != 32 || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) || !bare.split('-').all(is_group) {
        return Err(invalid(text, Type::Uuid));
    }
    Ok([0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-"))
}

/// The texts of the elements of an array such as `{a,"b c",NULL}`.
pub fn parse_array(literal: &str) -> Computed<Vec<Option<String>>> {
    let trimmed = literal.trim_matches(is_space);
    let inside =
        trimmed.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).map(|rest| rest.trim_start_matches(is_space));
    if trimmed.starts_with('[') && trimmed.contains("]=") || inside.is_some_and(|inside| inside.starts_with('{')) {
        return Err(unsupported("arrays of several dimensions, or with bounds of their own", "use jsonb"));
    }
    let malformed =
        || SqlError::new(BAD_TEXT, format!("malformed array literal: \"{literal}\"; write it as '{{a,b}}'"));
    inside.and_then(array_elements).ok_or_else(malformed)
}

fn array_elements(inside: &str) -> Option<Vec<Option<String>>> {
    let mut elements = Vec::new();
    let mut rest = inside.chars().peekable();
    let mut has_more = !inside.is_empty();
    while has_more {
        while rest.next_if(|next| is_space(*next)).is_some() {}
        let is_quoted = rest.next_if_eq(&'"').is_some();
        let mut text = String::new();
        // White space up to here was escaped, and so stays.
        let mut escaped_length = 0;
        let stop = loop {
            match (rest.next(), is_quoted) {
                (Some('\\'), _) => {
                    text.push(rest.next()?);
                    escaped_length = text.len();
                }
                (Some('"'), true) => break rest.find(|next| !is_space(*next)),
                (stop @ (Some(',') | None), false) => break stop,
                (Some('{' | '}' | '"'), false) | (None, true) => return None,
                (Some(character), _) => text.push(character),
            }
        };
        if !is_quoted {
            text.truncate(text.trim_end_matches(is_space).len().max(escaped_length));
        }
        if stop.is_some_and(|stop| stop != ',') || !is_quoted && text.is_empty() {
            return None;
        }
        has_more = stop.is_some();
        elements.push((is_quoted || escaped_length > 0 || !text.eq_ignore_ascii_case("null")).then_some(text));
    }
    Some(elements)
}
