//! The evaluation of filters. Numbers are compared by their digits, never as floats.

use std::cmp::Ordering;

use super::convert::number::compare_numbers;
use super::frames::{Document, SlotId};
use super::route::Route;
use super::value::{Typed, Value};
use crate::view::path::{Comparison, Filter, Literal, Operand, Pattern, compile_iregexp};

impl Filter<Route> {
    /// `current` is `@`, and `start` is `$`.
    pub fn holds(&self, document: &Document, current: SlotId, start: SlotId) -> bool {
        match self {
            Filter::Any(parts) => parts.iter().any(|part| part.holds(document, current, start)),
            Filter::All(parts) => parts.iter().all(|part| part.holds(document, current, start)),
            Filter::Not(inner) => !inner.holds(document, current, start),
            Filter::Exists(route) => count(route, document, current, start).0 > 0,
            Filter::Compare(left, comparison, right) => {
                let order = match (left.value(document, current, start), right.value(document, current, start)) {
                    (Some(left), Some(right)) => compare(left, right),
                    (None, None) => Some(Ordering::Equal),
                    _ => None,
                };
                match comparison {
                    Comparison::Equal => order == Some(Ordering::Equal),
                    Comparison::NotEqual => order != Some(Ordering::Equal),
                    Comparison::Less => order.is_some_and(Ordering::is_lt),
                    Comparison::LessOrEqual => order.is_some_and(Ordering::is_le),
                    Comparison::Greater => order.is_some_and(Ordering::is_gt),
                    Comparison::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
                }
            }
            Filter::Matches(subject, pattern) => {
                let (mut scratch, mut other_scratch) = (Vec::new(), Vec::new());
                let Some(subject) = subject.value(document, current, start).and_then(|v| as_string(v, &mut scratch))
                else {
                    return false;
                };
                match pattern {
                    Pattern::Literal(regex) => regex.as_ref().is_some_and(|regex| regex.is_match(subject)),
                    Pattern::Found { text, whole } => (text.value(document, current, start))
                        .and_then(|pattern| std::str::from_utf8(as_string(pattern, &mut other_scratch)?).ok())
                        .and_then(|pattern| compile_iregexp(pattern, *whole))
                        .is_some_and(|regex| regex.is_match(subject)),
                }
            }
        }
    }
}

/// How many nodes a query finds, and the last of them.
#[inline]
fn count(route: &Route, document: &Document, current: SlotId, start: SlotId) -> (i64, SlotId) {
    let mut seen = (0, 0);
    route.select(document, current, start, &mut |found| seen = (seen.0 + 1, found.frame));
    seen
}

impl Operand<Route> {
    /// `None` is the RFC's Nothing.
    #[inline]
    fn value<'a>(&'a self, document: &'a Document, current: SlotId, start: SlotId) -> Option<Value<'a>> {
        let integer = |number| Value::Typed(Typed::Integer(number));
        Some(match self {
            Operand::Literal(Literal::Null) => Value::Null,
            Operand::Literal(Literal::Bool(value)) => Value::Bool(*value),
            Operand::Literal(Literal::Number(text)) => Value::Number(text.as_bytes()),
            Operand::Literal(Literal::Text(text)) => Value::Text(text.as_bytes()),
            Operand::Value(route) => match count(route, document, current, start) {
                (1, frame) => document.found(frame),
                _ => return None,
            },
            Operand::Count(route) => integer(count(route, document, current, start).0),
            Operand::Length(inner) => integer(match inner.value(document, current, start)? {
                Value::Object(_, list) | Value::Array(_, list) => list.len.into(),
                other => String::from_utf8_lossy(as_string(other, &mut Vec::new())?).chars().count() as i64,
            }),
        })
    }
}

/// Avro's bytes, dates and times are strings to a filter, spelled as in a text column.
fn as_string<'a>(value: Value<'a>, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    match value {
        Value::Text(text) | Value::Bytes(text) => Some(text),
        Value::Typed(time) if !time.is_number() => value.text(scratch).ok(),
        _ => None,
    }
}

fn as_number<'a>(value: Value<'a>, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    match value {
        Value::Number(text) => Some(text),
        Value::Typed(number) if number.is_number() => value.text(scratch).ok(),
        _ => None,
    }
}

/// `None` for values that differ and have no order.
#[inline]
fn compare(left: Value, right: Value) -> Option<Ordering> {
    let equal = match (left, right) {
        // The order of UTF-8 bytes is that of code points.
        (Value::Text(left), Value::Text(right)) => return Some(left.cmp(right)),
        (Value::Null, Value::Null) => true,
        (Value::Bool(left), Value::Bool(right)) => left == right,
        (Value::Array(document, left), Value::Array(_, right)) => {
            let mut pairs = document.children(left).zip(document.children(right));
            left.len == right.len && pairs.all(|((_, left), (_, right))| same(document, left, right))
        }
        (Value::Object(document, left), Value::Object(_, right)) => {
            let sorted = |members| {
                let mut named: Vec<_> =
                    document.children(members).map(|(name, frame)| (document.bytes(name), frame)).collect();
                named.sort_unstable();
                named.into_iter()
            };
            left.len == right.len
                && sorted(left).zip(sorted(right)).all(|(a, b)| a.0 == b.0 && same(document, a.1, b.1))
        }
        _ => {
            let (mut one, mut other) = (Vec::new(), Vec::new());
            if let Some(left) = as_number(left, &mut one) {
                return compare_numbers(left, as_number(right, &mut other)?);
            }
            return Some(as_string(left, &mut one)?.cmp(as_string(right, &mut other)?));
        }
    };
    equal.then_some(Ordering::Equal)
}

fn same(document: &Document, left: SlotId, right: SlotId) -> bool {
    compare(document.found(left), document.found(right)) == Some(Ordering::Equal)
}
