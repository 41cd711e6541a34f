//! A value on its way from a document to a column, and its two spellings: as text and as JSON.

use super::frames::{Document, List, Slot, SlotId};
use crate::notation::{self, OutOfCalendar};

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    /// As written.
    Number(&'a [u8]),
    /// UTF-8, unless an escape in it was half of a surrogate pair.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Typed(Typed),
    Object(&'a Document<'a>, List),
    Array(&'a Document<'a>, List),
    /// Compact JSON, already written.
    Json(&'a [u8]),
}

/// What Avro holds in binary.
#[derive(Debug, Clone, Copy)]
pub enum Typed {
    Integer(i64),
    Float(f32),
    Double(f64),
    /// Days since 1970.
    Date(i32),
    /// Microseconds since midnight.
    Time(i64),
    /// Since 1970, in units of a second with `digits` decimal places. Without `utc` it is a wall-clock time.
    Timestamp {
        ticks: i64,
        digits: u8,
        utc: bool,
    },
}

impl Document<'_> {
    /// `None` if the document has nothing there.
    #[inline(always)]
    pub fn value(&self, id: SlotId) -> Option<Value<'_>> {
        Some(match self.slot(id) {
            Slot::Absent | Slot::Link { .. } => return None,
            Slot::Null => Value::Null,
            Slot::Bool { value, .. } => Value::Bool(value),
            Slot::Number(span) => Value::Number(self.bytes(span)),
            Slot::Text { span, .. } => Value::Text(self.bytes(span)),
            Slot::Bytes(span) => Value::Bytes(self.bytes(span)),
            Slot::Typed(typed) => Value::Typed(typed),
            Slot::Object { list, .. } => Value::Object(self, list),
            Slot::Array { list, .. } => Value::Array(self, list),
        })
    }

    /// For a slot that is known to be filled, such as a child in a list.
    #[inline(always)]
    pub fn found(&self, id: SlotId) -> Value<'_> {
        self.value(id).unwrap_or(Value::Null)
    }
}

impl Typed {
    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer(_) | Self::Float(_) | Self::Double(_))
    }

    fn write(self, out: &mut Vec<u8>) -> Result<(), OutOfCalendar> {
        match self {
            Self::Integer(number) => notation::write_integer(number, out),
            Self::Float(number) => notation::write_float(number, out),
            Self::Double(number) => notation::write_float(number, out),
            Self::Date(days) => notation::write_date(days.into(), out)?,
            Self::Time(micros) => notation::write_time(notation::within_day(micros)?, 6, out),
            Self::Timestamp { ticks, digits, utc } => {
                notation::write_timestamp(ticks, digits.into(), b'T', out)?;
                out.extend(utc.then_some(b'Z'));
            }
        }
        Ok(())
    }
}

impl<'a> Value<'a> {
    /// Text as it is, and anything else as JSON without quotes. `scratch` holds it if it must be written.
    #[inline(always)]
    pub fn text(self, scratch: &'a mut Vec<u8>) -> Result<&'a [u8], OutOfCalendar> {
        if let Self::Text(text) | Self::Number(text) | Self::Bytes(text) | Self::Json(text) = self {
            return Ok(text);
        }
        scratch.clear();
        match self {
            Self::Typed(typed) => typed.write(scratch)?,
            other => other.write_json(scratch)?,
        }
        Ok(scratch)
    }

    pub fn write_json(self, out: &mut Vec<u8>) -> Result<(), OutOfCalendar> {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Bool(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
            Self::Number(text) | Self::Json(text) => out.extend_from_slice(text),
            Self::Text(text) => notation::write_json_string(text, out),
            Self::Typed(number) if number.is_number() => number.write(out)?,
            Self::Typed(time) => {
                out.push(b'"');
                time.write(out)?;
                out.push(b'"');
            }
            Self::Bytes(bytes) => {
                out.push(b'"');
                notation::write_base64(bytes, out);
                out.push(b'"');
            }
            Self::Array(document, elements) => {
                write_json_array(document.children(elements).map(|(_, frame)| document.found(frame)), out)?;
            }
            Self::Object(document, members) => {
                out.push(b'{');
                for (index, (name, frame)) in document.children(members).enumerate() {
                    out.extend((index > 0).then_some(b','));
                    notation::write_json_string(document.bytes(name), out);
                    out.push(b':');
                    document.found(frame).write_json(out)?;
                }
                out.push(b'}');
            }
        }
        Ok(())
    }

    /// The start of the value, for a message.
    pub fn excerpt(self) -> Option<String> {
        const LONGEST: usize = 60;
        if matches!(self, Self::Object(..) | Self::Array(..)) {
            return None;
        }
        let mut json = Vec::new();
        self.write_json(&mut json).ok()?;
        let text = String::from_utf8_lossy(&json);
        Some(match text.char_indices().nth(LONGEST) {
            Some((cut, _)) => format!("{}…", &text[..cut]),
            None => text.into_owned(),
        })
    }
}

pub fn write_json_array<'a>(values: impl Iterator<Item = Value<'a>>, out: &mut Vec<u8>) -> Result<(), OutOfCalendar> {
    out.push(b'[');
    for (index, value) in values.enumerate() {
        out.extend((index > 0).then_some(b','));
        value.write_json(out)?;
    }
    out.push(b']');
    Ok(())
}
