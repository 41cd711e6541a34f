//! `json` and `jsonb`. Both are held as text, which is taken apart one level at a time, so that a `json` keeps its
//! spelling and its repeated keys, and a number all its digits.

mod access;
mod build;
mod tree;

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

pub use tree::{key, normalized};

use super::Registry;
use super::values::Json;
use crate::sql::error::{BAD_ARGUMENT, BAD_TEXT, Computed};
use crate::sql::{SqlError, Type};

pub fn register(registry: &mut Registry) {
    access::register(registry);
    build::register(registry);
    tree::register(registry);
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Computed<T> {
    serde_json::from_str(text)
        .map_err(|error| SqlError::new(BAD_TEXT, format!("invalid input syntax for type json: {error}")))
}

pub fn validated(text: &str) -> Computed<Json<'_>> {
    parse::<&RawValue>(text).map(|_| Json(text.into()))
}

/// As `json_typeof` names it.
fn kind_of(text: &str) -> &'static str {
    match text.trim_ascii_start().as_bytes().first() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

/// A `jsonb` number or boolean as a SQL one.
pub fn scalar<T: std::str::FromStr>(text: &str, to: &Type) -> Computed<Option<T>> {
    (text != "null").then(|| text.parse()).transpose().map_err(|_| {
        SqlError::new(
            BAD_ARGUMENT,
            format!("cannot cast jsonb {} to type {to}; use ->> and cast the text", kind_of(text)),
        )
    })
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members in their order, repeats included.
struct Members<'a>(Vec<(Cow<'a, str>, &'a str)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((Text(name), value)) = members.next_entry::<Text, &RawValue>()? {
            self.0.push((name, value.get()));
        }
        Ok(self)
    }
}

/// One level of a document. What lies below stays text.
enum Level<'a> {
    Object(Vec<(Cow<'a, str>, &'a str)>),
    Array(Vec<&'a str>),
    Scalar(&'a str),
}

impl<'a> Level<'a> {
    fn of(text: &'a str) -> Computed<Self> {
        Ok(match kind_of(text) {
            "object" => Self::Object(parse::<Members>(text)?.0),
            "array" => Self::Array(parse::<Vec<&RawValue>>(text)?.into_iter().map(RawValue::get).collect()),
            _ => Self::Scalar(parse::<&RawValue>(text)?.get()),
        })
    }
}

/// As `->>` gives it: a string without its quotes, and nothing for `null`.
fn as_text(value: &str) -> Computed<Option<Cow<'_, str>>> {
    Ok(match kind_of(value) {
        "null" => None,
        "string" => Some(parse::<Text>(value)?.0),
        _ => Some(value.into()),
    })
}

fn quoted(text: &str) -> String {
    let mut out = Vec::with_capacity(text.len() + 2);
    crate::notation::write_json_string(text.as_bytes(), &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

/// A negative one counts from the end.
fn index_in(length: usize, index: i32) -> Option<usize> {
    let index = if index < 0 { length.checked_sub(index.unsigned_abs() as usize)? } else { index as usize };
    (index < length).then_some(index)
}
