//! Functions on text. Places count characters, from 1.

use std::borrow::Cow;

use arrow::array::{ArrayRef, AsArray};

use super::kernel::{Call, Function, Parameter};
use super::values::{List, Read, check_element_count, collect, map};
use super::{Registry, output};
use crate::sql::error::{BAD_ARGUMENT, Computed};
use crate::sql::governor::{self, check_size};
use crate::sql::{SqlError, Type};
use crate::text::quote_identifier;

/// In bytes, of the characters to trim or to translate.
const LONG_SET: usize = 1000;

/// The byte at which so many characters have gone by, or the end.
pub fn offset(text: &str, characters: usize) -> usize {
    match text.as_bytes().get(..characters).unwrap_or(text.as_bytes()) {
        head if head.is_ascii() => head.len(),
        _ => text.char_indices().nth(characters).map_or(text.len(), |(offset, _)| offset),
    }
}

pub fn length(text: &str) -> i32 {
    text.chars().count() as i32
}

fn lengths(call: &Call) -> Computed<ArrayRef> {
    let texts = call.array(0)?;
    let offsets = texts.as_string::<i32>().value_offsets();
    let bytes = &texts.as_string::<i32>().value_data()[offsets[0] as usize..offsets[texts.len()] as usize];
    // Then the offsets tell all, which is many times faster.
    if bytes.is_ascii() {
        Ok(arrow::compute::kernels::length::length(&texts)?)
    } else {
        map(&texts, |text| Ok(length(text)))
    }
}

/// How many items `substring` passes over, and how many it then takes.
pub fn window(start: i32, count: Option<i32>) -> Computed<(usize, usize)> {
    let first = i64::from(start).max(1);
    let taken = match count {
        Some(..0) => return Err(SqlError::new("22011", "negative substring length not allowed")),
        Some(count) => (i64::from(start) + i64::from(count) - first).max(0) as usize,
        None => usize::MAX,
    };
    Ok((first as usize - 1, taken))
}

fn substring(text: &str, start: i32, count: Option<i32>) -> Computed<&str> {
    let (skipped, taken) = window(start, count)?;
    let rest = &text[offset(text, skipped)..];
    Ok(&rest[..offset(rest, taken)])
}

/// A negative count says how many to leave out.
fn left(text: &str, count: i32) -> &str {
    &text[..offset(text, if count < 0 { (length(text) + count).max(0) } else { count } as usize)]
}

fn right(text: &str, count: i32) -> &str {
    &text[offset(text, if count < 0 { count.unsigned_abs() } else { (length(text) - count).max(0) as u32 } as usize)..]
}

fn padded(text: &str, width: i32, fill: &str, is_left: bool) -> Computed<String> {
    let kept = left(text, width.max(0));
    let lacking = (width.max(0) - length(kept)) as usize;
    check_size(lacking * fill.len().div_ceil(fill.chars().count().max(1)))?;
    let padding: String = fill.chars().cycle().take(lacking).collect();
    Ok(if is_left { padding + kept } else { kept.to_owned() + &padding })
}

fn overlay(text: &str, patch: &str, start: i32, count: i32) -> Computed<String> {
    let head = substring(text, 1, Some(start.saturating_sub(1)))?;
    let resume = start.checked_add(count).ok_or_else(|| crate::sql::error::out_of_range(Type::Int4))?;
    Ok([head, patch, substring(text, resume, None)?].concat())
}

/// Each character maps to one, as in PostgreSQL's locale C.UTF-8, so `ß` has no upper case.
pub fn lower_character(character: char, is_ascii: bool) -> char {
    if is_ascii { character.to_ascii_lowercase() } else { character.to_lowercase().next().unwrap_or(character) }
}

fn upper_character(character: char, is_ascii: bool) -> char {
    let mut upper = character.to_uppercase();
    match (upper.next(), upper.next()) {
        _ if is_ascii => character.to_ascii_uppercase(),
        (Some(only), None) => only,
        // Greek letters with an iota below have a capital of one character, and another spelling of two.
        _ => match character {
            '\u{1f80}'..='\u{1f87}' | '\u{1f90}'..='\u{1f97}' | '\u{1fa0}'..='\u{1fa7}' => {
                char::from_u32(character as u32 + 8)
            }
            '\u{1fb3}' | '\u{1fc3}' | '\u{1ff3}' => char::from_u32(character as u32 + 9),
            _ => None,
        }
        .unwrap_or(character),
    }
}

pub fn lower(text: &str, is_ascii: bool) -> String {
    if text.is_ascii() {
        text.to_ascii_lowercase()
    } else {
        text.chars().map(|c| lower_character(c, is_ascii)).collect()
    }
}

fn upper(text: &str, is_ascii: bool) -> String {
    if text.is_ascii() {
        text.to_ascii_uppercase()
    } else {
        text.chars().map(|c| upper_character(c, is_ascii)).collect()
    }
}

fn initcap(text: &str, is_ascii: bool) -> String {
    let mut is_within_word = false;
    let change = |character: char| {
        let changed = if is_within_word { lower_character } else { upper_character }(character, is_ascii);
        is_within_word = character.is_ascii_alphanumeric() || !is_ascii && character.is_alphabetic();
        changed
    };
    text.chars().map(change).collect()
}

fn split_part<'a>(text: &'a str, separator: &str, place: i32) -> Computed<&'a str> {
    let part = match place {
        0 => return Err(SqlError::new(BAD_ARGUMENT, "field position must not be zero")),
        _ if separator.is_empty() => (place.unsigned_abs() == 1).then_some(text),
        1.. => text.split(separator).nth(place as usize - 1),
        _ => text.split(separator).collect::<Vec<_>>().into_iter().nth_back(place.unsigned_abs() as usize - 1),
    };
    Ok(part.unwrap_or_default())
}

/// With no separator, each character is a part.
fn split<'a>(text: &'a str, separator: Option<&str>, null: Option<&str>) -> Computed<List<Option<&'a str>>> {
    if check_element_count(2 * text.len()).is_err() {
        check_element_count(2 * separator.map_or(text.len(), |separator| text.matches(separator).count()))?;
    }
    let parts: Vec<&str> = match separator {
        _ if text.is_empty() => Vec::new(),
        None => text.split_inclusive(|_| true).collect(),
        Some("") => vec![text],
        Some(separator) => text.split(separator).collect(),
    };
    Ok(parts.into_iter().map(|part| Some(part).filter(|part| Some(*part) != null)).collect())
}

fn replace<'a>(text: &'a str, old: &str, new: &str) -> Computed<Cow<'a, str>> {
    if old.is_empty() {
        return Ok(text.into());
    } else if new.len() > old.len() {
        check_size(text.matches(old).count() * new.len())?;
    }
    Ok(text.replace(old, new).into())
}

/// PostgreSQL's keywords that cannot stand everywhere as a name.
const RESERVED: &str = "all analyse analyze and any array as asc asymmetric authorization between bigint binary bit \
    boolean both case cast char character check coalesce collate collation column concurrently constraint create cross \
    current_catalog current_date current_role current_schema current_time current_timestamp current_user dec decimal \
    default deferrable desc distinct do else end except exists extract false fetch float for foreign freeze from full \
    grant greatest group grouping having ilike in initially inner inout int integer intersect interval into is isnull \
    join json json_array json_arrayagg json_object json_objectagg lateral leading least left like limit localtime \
    localtimestamp national natural nchar none normalize not notnull null nullif numeric offset on only or order out \
    outer overlaps overlay placing position precision primary real references returning right row select session_user \
    setof similar smallint some substring symmetric system_user table tablesample then time timestamp to trailing treat \
    trim true union unique user using values varchar variadic verbose when where window with xmlattributes xmlconcat \
    xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";

fn quote_if_needed(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if is_plain && !RESERVED.split(' ').any(|word| word == name) { name.to_owned() } else { quote_identifier(name) }
}

fn quote_literal(text: Option<&str>) -> String {
    let Some(text) = text else { return "NULL".into() };
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// Calls `compute` with each row's arguments, as their output functions write them.
fn on_texts(call: &Call, compute: impl Fn(&[Option<&str>]) -> Computed<Option<String>>) -> Computed<ArrayRef> {
    let typed = call.arguments.iter().zip(&call.context.types);
    let texts = typed.map(|(argument, kind)| output::texts(&argument.array, kind, &call.context.zone));
    let texts: Vec<ArrayRef> = texts.collect::<Computed<_>>()?;
    collect((0..call.rows).map(|row| {
        let values =
            texts.iter().zip(&call.arguments).map(|(texts, of)| <&str>::read(&texts.as_string(), row & of.mask));
        compute(&values.collect::<Vec<_>>())
    }))
}

/// NULLs are left out.
pub fn joined(values: &[Option<&str>], separator: &str) -> Computed<String> {
    let texts: Vec<&str> = values.iter().flatten().copied().collect();
    check_size(texts.iter().map(|text| text.len() + separator.len()).sum())?;
    Ok(texts.join(separator))
}

fn translate(text: &str, old: &str, new: &str) -> Computed<String> {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match old.find(character) {
            Some(at) => out.extend(new.chars().nth(length(&old[..at]) as usize)),
            None => out.push(character),
        }
        if old.len() > LONG_SET {
            governor::check()?;
        }
    }
    Ok(out)
}

/// Tells whether a character is among those of the set. A long one is not searched anew for each.
fn among(set: &str) -> impl Fn(char) -> bool {
    let hashed: Option<foldhash::HashSet<char>> = (set.len() > LONG_SET).then(|| set.chars().collect());
    move |character| hashed.as_ref().map_or_else(|| set.contains(character), |hashed| hashed.contains(&character))
}

/// Takes the digits at the start, if there are any.
fn take_number(rest: &mut &str) -> Option<usize> {
    let (digits, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    *rest = tail;
    (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX))
}

/// Takes `n$`, if that stands at the start.
fn take_position(rest: &mut &str) -> Option<usize> {
    let mut ahead = *rest;
    let position = take_number(&mut ahead)?;
    *rest = ahead.strip_prefix('$')?;
    Some(position)
}

fn format(mut rest: &str, values: &[Option<&str>]) -> Computed<String> {
    let wrong = |problem: &str| SqlError::new(BAD_ARGUMENT, format!("{problem} for format(); write %s, %I, %L or %%"));
    let mut last = 0;
    let mut value_at = |position: Option<usize>| {
        last = position.unwrap_or(last + 1);
        values.get(last.wrapping_sub(1)).copied().ok_or_else(|| wrong("too few arguments"))
    };
    let mut out = String::new();
    while let Some((plain, tail)) = rest.split_once('%') {
        out.push_str(plain);
        if let Some(tail) = tail.strip_prefix('%') {
            out.push('%');
            rest = tail;
            continue;
        }
        rest = tail;
        let position = take_position(&mut rest);
        let has_minus = rest.starts_with('-');
        rest = rest.trim_start_matches('-');
        let width: i32 = match rest.strip_prefix('*') {
            Some(tail) => {
                rest = tail;
                super::input::parse_integer(value_at(take_position(&mut rest))?.unwrap_or("0"), &Type::Int4)?
            }
            None => take_number(&mut rest).unwrap_or(0).try_into().map_err(|_| wrong("too large a width"))?,
        };
        let text = match (rest.chars().next(), value_at(position)) {
            (Some('s'), value) => value?.unwrap_or_default().to_owned(),
            (Some('L'), value) => quote_literal(value?),
            (Some('I'), value) => quote_if_needed(
                value?.ok_or_else(|| SqlError::new("22004", "null values cannot be formatted as an SQL identifier"))?,
            ),
            _ => return Err(wrong("unrecognized type specifier")),
        };
        rest = &rest[1..];
        out += &padded(&text, width.saturating_abs().max(length(&text)), " ", !has_minus && width >= 0)?;
        check_size(out.len())?;
    }
    Ok(out + rest)
}

fn character(code: i32) -> Computed<String> {
    // A lake's text can hold a NUL, and `replace(…, chr(0), '')` is how to be rid of it.
    let found = u32::try_from(code).ok().and_then(char::from_u32);
    found.map(String::from).ok_or_else(|| SqlError::new("54000", format!("there is no character with the code {code}")))
}

pub fn register(registry: &mut Registry) {
    registry.add_internal([function!("||", |a: &str, b: &str| -> String { [a, b].concat() }).harmless()]);
    let substrings = [
        function!("substr", |text: &str, start: i32| -> &str { substring(text, start, None)? }),
        function!("substr", |text: &str, start: i32, count: i32| -> &str { substring(text, start, Some(count))? }),
    ];
    registry.add(substrings.clone().map(|function| function.named("substring")));
    registry.add(substrings);
    let splits = [
        function!("string_to_array", |text: &str, separator: Option<&str>| -> List<Option<&str>> {
            split(text, separator, None)?
        }),
        function!("string_to_array", |text: &str, separator: Option<&str>, null: Option<&str>| -> List<Option<&str>> {
            split(text, separator, null)?
        }),
    ];
    registry.add(splits.clone().map(|function| function.named("string_to_table").returning_set()));
    registry.add(splits);
    let position = function!("strpos", |text: &str, part: &str| -> i32 {
        text.find(part).map_or(0, |at| length(&text[..at]) + 1)
    });
    registry.add([position.clone().named("position"), position]);
    let text = || Parameter::from(Type::Text);
    let of_any = [
        Function::new("concat", vec![Parameter::Any], Type::Text, |call| {
            on_texts(call, |values| joined(values, "").map(Some))
        }),
        Function::new("concat_ws", vec![text(), Parameter::Any], Type::Text, |call| {
            on_texts(call, |values| values[0].map(|separator| joined(&values[1..], separator)).transpose())
        }),
        Function::new("format", vec![text(), Parameter::Any], Type::Text, |call| {
            on_texts(call, |values| values[0].map(|template| format(template, &values[1..])).transpose())
        }),
    ];
    registry.add(of_any.map(|function| function.variadic().with_context()));
    registry.add([
        function!("format", |template: &str| -> String { format(template, &[])? }),
        Function::new("length", vec![text()], Type::Int4, lengths).harmless(),
        function!("octet_length", |text: &str| -> i32 { text.len() as i32 }),
        function!("bit_length", |text: &str| -> i32 { (text.len() as i32).saturating_mul(8) }),
        function!("lower", [context] |text: &str| -> String { lower(text, context.is_ascii) }).harmless(),
        function!("upper", [context] |text: &str| -> String { upper(text, context.is_ascii) }).harmless(),
        function!("initcap", [context] |text: &str| -> String { initcap(text, context.is_ascii) }),
        function!("left", |text: &str, count: i32| -> &str { left(text, count) }).harmless(),
        function!("right", |text: &str, count: i32| -> &str { right(text, count) }).harmless(),
        function!("starts_with", |text: &str, prefix: &str| -> bool { text.starts_with(prefix) }).harmless(),
        function!("btrim", |text: &str| -> &str { text.trim_matches(' ') }),
        function!("ltrim", |text: &str| -> &str { text.trim_start_matches(' ') }),
        function!("rtrim", |text: &str| -> &str { text.trim_end_matches(' ') }),
        function!("btrim", |text: &str, set: &str| -> &str { text.trim_matches(among(set)) }),
        function!("ltrim", |text: &str, set: &str| -> &str { text.trim_start_matches(among(set)) }),
        function!("rtrim", |text: &str, set: &str| -> &str { text.trim_end_matches(among(set)) }),
        function!("lpad", |text: &str, width: i32| -> String { padded(text, width, " ", true)? }),
        function!("rpad", |text: &str, width: i32| -> String { padded(text, width, " ", false)? }),
        function!("lpad", |text: &str, width: i32, fill: &str| -> String { padded(text, width, fill, true)? }),
        function!("rpad", |text: &str, width: i32, fill: &str| -> String { padded(text, width, fill, false)? }),
        function!("overlay", |text: &str, patch: &str, start: i32| -> String {
            overlay(text, patch, start, length(patch))?
        }),
        function!("overlay", |text: &str, patch: &str, start: i32, count: i32| -> String {
            overlay(text, patch, start, count)?
        }),
        function!("repeat", |text: &str, times: i32| -> String {
            check_size(text.len() * times.max(0) as usize)?;
            text.repeat(times.max(0) as usize)
        }),
        function!("replace", |text: &str, old: &str, new: &str| -> Cow<str> { replace(text, old, new)? }),
        function!("translate", |text: &str, old: &str, new: &str| -> String { translate(text, old, new)? }),
        function!("reverse", |text: &str| -> String { text.chars().rev().collect() }),
        function!("split_part", |text: &str, separator: &str, place: i32| -> &str {
            split_part(text, separator, place)?
        }),
        function!("ascii", |text: &str| -> i32 { text.chars().next().map_or(0, |first| first as i32) }),
        function!("chr", |code: i32| -> String { character(code)? }),
        function!("to_hex", |number: i32| -> String { format!("{number:x}") }),
        function!("to_hex", |number: i64| -> String { format!("{number:x}") }),
        function!("quote_ident", |name: &str| -> String { quote_if_needed(name) }),
        function!("quote_literal", |text: &str| -> String { quote_literal(Some(text)) }),
        function!("quote_nullable", |text: Option<&str>| -> String { quote_literal(text) }),
    ]);
}
