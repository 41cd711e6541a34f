//! The operators and functions that take parts out of a document.

use std::borrow::Cow;

use super::{Level, as_text, index_in, kind_of};
use crate::sql::SqlError;
use crate::sql::error::{BAD_ARGUMENT, Computed};
use crate::sql::functions::Registry;
use crate::sql::functions::values::{Json, Jsonb, List};

type Members<'a> = Vec<(Cow<'a, str>, &'a str)>;

/// Of a repeated key, the last counts.
fn find<'a>(members: Members<'a>, name: &str) -> Option<&'a str> {
    members.into_iter().rfind(|(key, _)| key == name).map(|(_, value)| value)
}

fn member<'a>(document: &'a str, name: &str) -> Computed<Option<&'a str>> {
    Ok(if let Level::Object(members) = Level::of(document)? { find(members, name) } else { None })
}

/// To `jsonb`, a scalar is an array of itself.
fn element(document: &str, index: i32, is_binary: bool) -> Computed<Option<&str>> {
    Ok(match Level::of(document)? {
        Level::Array(elements) => index_in(elements.len(), index).map(|index| elements[index]),
        Level::Scalar(value) if is_binary => index_in(1, index).map(|_| value),
        _ => None,
    })
}

fn at_path<'a>(document: &'a str, List(path): List<Option<&str>>) -> Computed<Option<&'a str>> {
    let mut value = document.trim_ascii();
    for step in path {
        let found = match (Level::of(value)?, step) {
            (Level::Object(members), Some(name)) => find(members, name),
            (Level::Array(elements), Some(index)) => index
                .trim_start()
                .parse()
                .ok()
                .and_then(|index| index_in(elements.len(), index))
                .map(|index| elements[index]),
            _ => None,
        };
        let Some(found) = found else { return Ok(None) };
        value = found;
    }
    Ok(Some(value))
}

fn text_of(value: Option<&str>) -> Computed<Option<Cow<'_, str>>> {
    value.map_or(Ok(None), as_text)
}

fn wrong_kind(document: &str, wanted: &str) -> SqlError {
    let found = kind_of(document);
    SqlError::new(
        BAD_ARGUMENT,
        format!("the JSON value must be an {wanted}, and its type is {found}; test json_typeof first"),
    )
}

fn elements(document: &str) -> Computed<impl ExactSizeIterator<Item = &str>> {
    if let Level::Array(elements) = Level::of(document)? {
        Ok(elements.into_iter())
    } else {
        Err(wrong_kind(document, "array"))
    }
}

fn members(document: &str) -> Computed<impl Iterator<Item = (Cow<'_, str>, &str)>> {
    if let Level::Object(members) = Level::of(document)? {
        Ok(members.into_iter())
    } else {
        Err(wrong_kind(document, "object"))
    }
}

/// Whether an object has the key, or an array the string.
fn has_key(document: &str, key: &str) -> Computed<bool> {
    let is_key =
        |value: &str| kind_of(value) == "string" && as_text(value).is_ok_and(|text| text.as_deref() == Some(key));
    Ok(match Level::of(document)? {
        Level::Object(members) => find(members, key).is_some(),
        Level::Array(elements) => elements.into_iter().any(is_key),
        Level::Scalar(value) => is_key(value),
    })
}

fn has_keys(document: &str, List(keys): List<Option<&str>>) -> Computed<Vec<bool>> {
    keys.into_iter().flatten().map(|key| has_key(document, key)).collect()
}

macro_rules! for_both_types {
    ($registry:ident, $kind:ident, $prefix:literal, $is_binary:literal) => {
        $registry.add([
            function!("->", |document: $kind, name: &str| -> Option<$kind> {
                member(&document.0, name)?.map(|value| $kind(value.into()))
            }),
            function!("->", |document: $kind, index: i32| -> Option<$kind> {
                element(&document.0, index, $is_binary)?.map(|value| $kind(value.into()))
            }),
            function!("#>", |document: $kind, path: List<Option<&str>>| -> Option<$kind> {
                at_path(&document.0, path)?.map(|value| $kind(value.into()))
            }),
            function!("->>", |document: $kind, name: &str| -> Option<Cow<str>> {
                text_of(member(&document.0, name)?)?
            }),
            function!("->>", |document: $kind, index: i32| -> Option<Cow<str>> {
                text_of(element(&document.0, index, $is_binary)?)?
            }),
            function!("#>>", |document: $kind, path: List<Option<&str>>| -> Option<Cow<str>> {
                text_of(at_path(&document.0, path)?)?
            }),
            function!(concat!($prefix, "_typeof"), |document: $kind| -> &str { kind_of(&document.0) }),
            function!(concat!($prefix, "_array_length"), |document: $kind| -> i32 {
                elements(&document.0)?.len() as i32
            }),
        ]);
        let sets = [
            function!(concat!($prefix, "_array_elements"), |document: $kind| -> List<$kind> {
                elements(&document.0)?.map(|value| $kind(value.into())).collect()
            }),
            function!(concat!($prefix, "_array_elements_text"), |document: $kind| -> List<Option<Cow<str>>> {
                elements(&document.0)?.map(as_text).collect::<Computed<_>>()?
            }),
            function!(concat!($prefix, "_object_keys"), |document: $kind| -> List<Cow<str>> {
                members(&document.0)?.map(|(key, _)| key).collect()
            }),
        ];
        $registry.add(sets.map(|function| function.returning_set()));
    };
}

pub fn register(registry: &mut Registry) {
    for_both_types!(registry, Json, "json", false);
    for_both_types!(registry, Jsonb, "jsonb", true);
    registry.add([
        function!("?", |document: Jsonb, key: &str| -> bool { has_key(&document.0, key)? }),
        function!("?|", |document: Jsonb, keys: List<Option<&str>>| -> bool {
            has_keys(&document.0, keys)?.contains(&true)
        }),
        function!("?&", |document: Jsonb, keys: List<Option<&str>>| -> bool {
            !has_keys(&document.0, keys)?.contains(&false)
        }),
    ]);
    registry.add_internal([
        function!("member_values", |document: Json| -> List<&str> {
            members(&document.0)?.map(|(_, value)| value).collect()
        }),
        function!("member_texts", |document: Json| -> List<Option<Cow<str>>> {
            members(&document.0)?.map(|(_, value)| as_text(value)).collect::<Computed<_>>()?
        }),
    ]);
}
