//! From a value to a column's type: the right value, NULL (`None`), or a problem that names the mend.

pub mod number;
mod pattern;
pub mod short;
pub mod text;
pub mod time;

use super::value::{Typed, Value};
use crate::notation::OutOfCalendar;
use crate::view::Datatype;

/// One pointer wide, so that a result of a conversion comes back in registers.
#[expect(clippy::box_collection)]
pub struct Problem(Box<String>);

pub type Converted<T> = Result<T, Problem>;

impl Problem {
    #[cold]
    fn new(text: impl Into<String>) -> Self {
        Self(Box::new(text.into()))
    }

    /// For a value that is not of the kind that the type takes.
    #[cold]
    fn unfit(value: Value, datatype: Datatype) -> Self {
        let mend = "change the datatype, or add \"onerror\": \"null\"";
        Self::new(match value {
            Value::Object(..) => format!("an object cannot be {datatype}; let the path go on to one of its members"),
            Value::Array(..) => format!("an array cannot be {datatype}; let the path go on to an element, such as [0]"),
            _ => format!("the value cannot be read as {datatype}; {mend}"),
        })
    }

    pub fn into_text(self) -> String {
        *self.0
    }
}

impl From<OutOfCalendar> for Problem {
    fn from(error: OutOfCalendar) -> Self {
        Self::new(format!("{error}; check the \"format\", or add \"onerror\": \"null\""))
    }
}

/// The text of a number or string without the spaces around it, or `None` if that leaves nothing.
#[inline(always)]
fn trimmed(value: Value<'_>, datatype: Datatype) -> Converted<Option<&[u8]>> {
    match value {
        Value::Number(text) => Ok(Some(text)),
        Value::Text(text) | Value::Bytes(text) => Ok(Some(text.trim_ascii()).filter(|text| !text.is_empty())),
        _ => Err(Problem::unfit(value, datatype)),
    }
}

/// As [`trimmed`], but Avro's numbers are written out too.
#[inline(always)]
fn spelled<'a>(value: Value<'a>, datatype: Datatype, scratch: &'a mut Vec<u8>) -> Converted<Option<&'a [u8]>> {
    match value {
        Value::Typed(number) if number.is_number() => Ok(Some(value.text(scratch)?)),
        _ => trimmed(value, datatype),
    }
}

pub fn boolean(value: Value) -> Converted<Option<bool>> {
    let number = match value {
        Value::Bool(value) => return Ok(Some(value)),
        Value::Text(text) | Value::Bytes(text) if text.trim_ascii().eq_ignore_ascii_case(b"true") => {
            return Ok(Some(true));
        }
        Value::Text(text) | Value::Bytes(text) if text.trim_ascii().eq_ignore_ascii_case(b"false") => {
            return Ok(Some(false));
        }
        Value::Typed(Typed::Integer(number)) => Ok(Some(number)),
        _ => number::integer(value, Datatype::BigInt, &mut Vec::new()),
    };
    match number {
        Ok(number @ (None | Some(0 | 1))) => Ok(number.map(|number| number == 1)),
        _ => Err(Problem::unfit(value, Datatype::Boolean)),
    }
}
