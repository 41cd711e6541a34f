//! `LIKE`, `SIMILAR TO` and regular expressions.

mod like;
mod regex;
mod translate;

use super::Registry;
use super::arrays::any;
use super::values::List;
use crate::sql::error::{BAD_ARGUMENT, Computed};
use crate::sql::{SqlError, governor};
use regex::{Groups, with_regex};

fn bad_argument(name: &str, value: i32) -> SqlError {
    SqlError::new(BAD_ARGUMENT, format!("invalid value for parameter \"{name}\": {value}"))
}

fn without_global<'a>(flags: &'a str, function: &str) -> Computed<&'a str> {
    match flags.contains('g') {
        true => Err(SqlError::new(
            BAD_ARGUMENT,
            format!("{function}() does not support the \"global\" option; use regexp_matches"),
        )),
        false => Ok(flags),
    }
}

fn is_match(text: &str, pattern: &str, flags: &str, is_ascii: bool) -> Computed<bool> {
    with_regex(pattern, flags, is_ascii, |regex| regex.is_match(text))
}

/// The groups of the first `most` matches, from the character at `start` on.
fn find_all(text: &str, pattern: &str, flags: &str, is_ascii: bool, start: i32, most: usize) -> Computed<Vec<Groups>> {
    let skipped = usize::try_from(start.saturating_sub(1)).map_err(|_| bad_argument("start", start))?;
    let is_past_end = skipped > 0 && skipped > super::text::length(text) as usize;
    let most = if is_past_end { 0 } else { most };
    with_regex(pattern, flags, is_ascii, |regex| {
        let mut found = Vec::new();
        for groups in regex.matches(text, super::text::offset(text, skipped)).take(most) {
            let groups = groups?;
            governor::check()?;
            governor::check_size(found.len() * (32 + 32 * groups.len()))?;
            found.push(groups);
        }
        Ok(found)
    })
}

/// The groups' texts or, if there is no group, that of the whole match.
fn captured(text: &str, groups: Groups) -> List<Option<&str>> {
    let skipped = usize::from(groups.len() > 1);
    groups.into_iter().skip(skipped).map(|group| group.map(|range| &text[range])).collect()
}

fn first_match<'a>(
    text: &'a str,
    pattern: &str,
    flags: &str,
    is_ascii: bool,
) -> Computed<Option<List<Option<&'a str>>>> {
    let found = find_all(text, pattern, without_global(flags, "regexp_match")?, is_ascii, 1, 1)?;
    Ok(found.into_iter().next().map(|groups| captured(text, groups)))
}

fn most_for(flags: &str) -> usize {
    if flags.contains('g') { usize::MAX } else { 1 }
}

fn all_matches<'a>(text: &'a str, pattern: &str, flags: &str, is_ascii: bool) -> Computed<List<List<Option<&'a str>>>> {
    Ok(find_all(text, pattern, flags, is_ascii, 1, most_for(flags))?
        .into_iter()
        .map(|groups| captured(text, groups))
        .collect())
}

fn replace(text: &str, pattern: &str, replacement: &str, flags: &str, is_ascii: bool) -> Computed<String> {
    let mut out = String::with_capacity(text.len());
    let mut copied = 0;
    for groups in find_all(text, pattern, flags, is_ascii, 1, most_for(flags))? {
        let whole = groups[0].clone().unwrap_or_default();
        let group = |number: usize| groups.get(number).cloned().flatten().map_or("", |range| &text[range]);
        out.push_str(&text[copied..whole.start]);
        copied = whole.end;
        let mut characters = replacement.chars().peekable();
        while let Some(character) = characters.next() {
            match characters.next_if(|next| character == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
                Some('&') => out.push_str(group(0)),
                Some(digit @ '1'..='9') => out.push_str(group(digit as usize - '0' as usize)),
                _ => out.push(character),
            }
        }
        governor::check_size(out.len())?;
    }
    Ok(out + &text[copied..])
}

/// An empty match splits nothing at either end, or right after another match.
fn split<'a>(text: &'a str, pattern: &str, flags: &str, is_ascii: bool) -> Computed<List<&'a str>> {
    let mut parts = Vec::new();
    let mut start = 0;
    for groups in find_all(text, pattern, without_global(flags, "regexp_split_to_array")?, is_ascii, 1, usize::MAX)? {
        let whole = groups[0].clone().unwrap_or_default();
        if whole.start < text.len() && whole.end > start {
            parts.push(&text[start..whole.start]);
            start = whole.end;
        }
    }
    parts.push(&text[start..]);
    Ok(List(parts))
}

/// Where the match with this number, from 1, lies.
fn nth(text: &str, pattern: &str, [start, number]: [i32; 2], flags: &str, is_ascii: bool) -> Computed<Option<Groups>> {
    let count = usize::try_from(number).ok().filter(|count| *count > 0).ok_or_else(|| bad_argument("n", number))?;
    Ok(find_all(text, pattern, without_global(flags, "regexp_substr")?, is_ascii, start, count)?
        .into_iter()
        .nth(count - 1))
}

fn substr<'a>(
    text: &'a str,
    pattern: &str,
    places: [i32; 2],
    flags: &str,
    is_ascii: bool,
) -> Computed<Option<&'a str>> {
    Ok(nth(text, pattern, places, flags, is_ascii)?.and_then(|groups| groups[0].clone()).map(|range| &text[range]))
}

fn instr(text: &str, pattern: &str, places: [i32; 2], is_ascii: bool) -> Computed<i32> {
    let whole = nth(text, pattern, places, "", is_ascii)?.and_then(|groups| groups[0].clone());
    Ok(whole.map_or(0, |range| super::text::length(&text[..range.start]) + 1))
}

fn count(text: &str, pattern: &str, start: i32, flags: &str, is_ascii: bool) -> Computed<i32> {
    Ok(find_all(text, pattern, without_global(flags, "regexp_count")?, is_ascii, start, usize::MAX)?.len() as i32)
}

/// `operator` is `~~` or `~`, with `!` before it to negate it and `*` after it to ignore case.
fn holds(operator: &str, text: &str, pattern: &str, is_ascii: bool) -> Computed<bool> {
    let matches = match operator.trim_start_matches('!') {
        "~~" => like::is_like(text, pattern)?,
        "~~*" => like::is_like(&super::text::lower(text, is_ascii), &super::text::lower(pattern, is_ascii))?,
        "~" => is_match(text, pattern, "", is_ascii)?,
        _ => is_match(text, pattern, "i", is_ascii)?,
    };
    Ok(matches != operator.starts_with('!'))
}

macro_rules! operators {
    ($($operator:literal),*) => {
        [$(function!($operator, [context] |text: &str, pattern: &str| -> bool { holds($operator, text, pattern, context.is_ascii)? })),*]
    };
}

pub fn register(registry: &mut Registry) {
    registry.add(operators!("~~", "~~*", "!~~", "!~~*", "~", "~*", "!~", "!~*"));
    registry.add_internal([function!("matches_any", [context] |text: Option<&str>, patterns: List<Option<&str>>, operator: &str| -> Option<bool> {
        let verdict = |pattern| text.zip(pattern).map(|(text, pattern)| holds(operator, text, pattern, context.is_ascii)).transpose();
        any(patterns.0.into_iter().map(verdict).collect::<Computed<Vec<_>>>()?.into_iter())
    })]);
    let splits = [
        function!("regexp_split_to_array", [context] |text: &str, pattern: &str| -> List<&str> { split(text, pattern, "", context.is_ascii)? }),
        function!("regexp_split_to_array", [context] |text: &str, pattern: &str, flags: &str| -> List<&str> {
            split(text, pattern, flags, context.is_ascii)?
        }),
    ];
    registry.add(splits.clone().map(|function| function.named("regexp_split_to_table").returning_set()));
    registry.add(splits);
    registry.add([
        function!("like_escape", |pattern: &str, escape: &str| -> String { like::with_backslashes(pattern, like::escape_character(escape)?) }),
        function!("similar_to_escape", |pattern: &str| -> String { like::similar_as_regex(pattern, Some('\\'))? }),
        function!("similar_to_escape", |pattern: &str, escape: &str| -> String { like::similar_as_regex(pattern, like::escape_character(escape)?)? }),
        function!("substring", [context] |text: &str, pattern: &str| -> Option<&str> {
            first_match(text, pattern, "", context.is_ascii)?.and_then(|groups| groups.0[0])
        }),
        function!("substring", [context] |text: &str, pattern: &str, escape: &str| -> Option<&str> {
            let pattern = like::similar_as_regex(pattern, like::escape_character(escape)?)?;
            first_match(text, &pattern, "", context.is_ascii)?.and_then(|groups| groups.0[0])
        }),
        function!("regexp_like", [context] |text: &str, pattern: &str| -> bool { is_match(text, pattern, "", context.is_ascii)? }),
        function!("regexp_like", [context] |text: &str, pattern: &str, flags: &str| -> bool {
            is_match(text, pattern, without_global(flags, "regexp_like")?, context.is_ascii)?
        }),
        function!("regexp_match", [context] |text: &str, pattern: &str| -> Option<List<Option<&str>>> { first_match(text, pattern, "", context.is_ascii)? }),
        function!("regexp_match", [context] |text: &str, pattern: &str, flags: &str| -> Option<List<Option<&str>>> {
            first_match(text, pattern, flags, context.is_ascii)?
        }),
        function!("regexp_matches", [context] |text: &str, pattern: &str| -> List<List<Option<&str>>> { all_matches(text, pattern, "", context.is_ascii)? })
            .returning_set(),
        function!("regexp_matches", [context] |text: &str, pattern: &str, flags: &str| -> List<List<Option<&str>>> {
            all_matches(text, pattern, flags, context.is_ascii)?
        })
        .returning_set(),
        function!("regexp_replace", [context] |text: &str, pattern: &str, new: &str| -> String { replace(text, pattern, new, "", context.is_ascii)? }),
        function!("regexp_replace", [context] |text: &str, pattern: &str, new: &str, flags: &str| -> String {
            replace(text, pattern, new, flags, context.is_ascii)?
        }),
        function!("regexp_count", [context] |text: &str, pattern: &str| -> i32 { count(text, pattern, 1, "", context.is_ascii)? }),
        function!("regexp_count", [context] |text: &str, pattern: &str, start: i32| -> i32 { count(text, pattern, start, "", context.is_ascii)? }),
        function!("regexp_count", [context] |text: &str, pattern: &str, start: i32, flags: &str| -> i32 {
            count(text, pattern, start, flags, context.is_ascii)?
        }),
        function!("regexp_substr", [context] |text: &str, pattern: &str| -> Option<&str> { substr(text, pattern, [1, 1], "", context.is_ascii)? }),
        function!("regexp_substr", [context] |text: &str, pattern: &str, start: i32| -> Option<&str> {
            substr(text, pattern, [start, 1], "", context.is_ascii)?
        }),
        function!("regexp_substr", [context] |text: &str, pattern: &str, start: i32, number: i32| -> Option<&str> {
            substr(text, pattern, [start, number], "", context.is_ascii)?
        }),
        function!("regexp_substr", [context] |text: &str, pattern: &str, start: i32, number: i32, flags: &str| -> Option<&str> {
            substr(text, pattern, [start, number], flags, context.is_ascii)?
        }),
        function!("regexp_instr", [context] |text: &str, pattern: &str| -> i32 { instr(text, pattern, [1, 1], context.is_ascii)? }),
        function!("regexp_instr", [context] |text: &str, pattern: &str, start: i32| -> i32 { instr(text, pattern, [start, 1], context.is_ascii)? }),
        function!("regexp_instr", [context] |text: &str, pattern: &str, start: i32, number: i32| -> i32 {
            instr(text, pattern, [start, number], context.is_ascii)?
        }),
    ]);
}
