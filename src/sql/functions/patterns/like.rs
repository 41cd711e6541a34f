//! The patterns of `LIKE` and `SIMILAR TO`.

use crate::sql::error::Computed;
use crate::sql::{SqlError, governor};

/// In new starts of a match, each of which may take as long as the pattern.
const CHECKED_EVERY: usize = 256;
const BAD_ESCAPE: &str = "22025";

/// An empty text means that there is none.
pub fn escape_character(text: &str) -> Computed<Option<char>> {
    match text.chars().count() {
        0 | 1 => Ok(text.chars().next()),
        _ => Err(SqlError::new(BAD_ESCAPE, "invalid escape string; it must be empty or one character")),
    }
}

/// The same pattern, with a backslash as its escape character.
pub fn with_backslashes(pattern: &str, escape: Option<char>) -> String {
    let mut characters = pattern.chars();
    let mut spelled = String::new();
    while let Some(character) = characters.next() {
        let escapes = Some(character) == escape;
        spelled.extend((escapes || character == '\\').then_some('\\'));
        spelled.extend(if escapes { characters.next() } else { Some(character) });
    }
    spelled
}

pub fn is_like(text: &str, pattern: &str) -> Computed<bool> {
    let mut text = text.chars();
    let mut pattern = pattern.chars();
    let mut after_percent = None;
    let mut restarts = 0usize;
    loop {
        let goes_on = match pattern.next() {
            Some('%') => {
                after_percent = Some((text.clone(), pattern.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            Some('\\') => match (pattern.next(), text.next()) {
                (None, Some(_)) => {
                    return Err(SqlError::new(BAD_ESCAPE, "LIKE pattern must not end with escape character"));
                }
                (wanted, found) => found.is_some() && wanted == found,
            },
            None if text.as_str().is_empty() => return Ok(true),
            wanted => wanted == text.next(),
        };
        if !goes_on {
            // The last % takes one more character.
            let Some((rest, _)) = &mut after_percent else { return Ok(false) };
            if rest.next().is_none() {
                return Ok(false);
            }
            restarts += 1;
            if restarts.is_multiple_of(CHECKED_EVERY) {
                governor::check()?;
            }
            (text, pattern) = after_percent.clone().unwrap_or((text, pattern));
        }
    }
}

/// As `similar_to_escape` spells it. Between two escaped quotes stands the part that `substring` gives.
pub fn similar_as_regex(pattern: &str, escape: Option<char>) -> Computed<String> {
    let mut regex = String::from("^(?:");
    let mut quotes = ["){1,1}?(", "){1,1}(?:"].into_iter();
    let mut rest = pattern;
    while let Some(character) = rest.chars().next() {
        let length = if character == '[' { super::translate::bracket_length(rest) } else { None };
        let (piece, tail) = rest.split_at(length.unwrap_or(character.len_utf8()));
        rest = tail;
        match character {
            _ if Some(character) == escape => {
                let Some(escaped) = rest.chars().next() else { break };
                rest = &rest[escaped.len_utf8()..];
                let too_many = || SqlError::new("2200C", "the pattern may have only two escaped quotes");
                if escaped == '"' {
                    regex.push_str(quotes.next().ok_or_else(too_many)?)
                } else {
                    regex.extend(['\\', escaped])
                }
            }
            '[' => regex.push_str(&with_backslashes(piece, escape)),
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '(' => regex.push_str("(?:"),
            '\\' | '.' | '^' | '$' => regex.extend(['\\', character]),
            _ => regex.push(character),
        }
    }
    Ok(regex + ")$")
}
