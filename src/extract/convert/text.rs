//! Text, JSON and binary values.

use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::{Converted, Problem};
use crate::extract::value::Value;
use crate::view::Datatype;

pub fn utf8(text: &[u8]) -> Converted<&str> {
    simdutf8::basic::from_utf8(text).map_err(|_| {
        Problem::new(
            "the value is not valid Unicode (bytes that are not UTF-8, or half of a surrogate pair); \
             read bytes as VARBINARY, or add \"onerror\": \"null\"",
        )
    })
}

/// The text, if it is Unicode and no longer than `length`, or else cut to that with `truncates`.
#[inline(always)]
pub fn fitted(text: &[u8], length: Option<u32>, truncates: bool) -> Converted<&[u8]> {
    let length = length.map_or(usize::MAX, |length| length as usize);
    if text.len() <= length && text.is_ascii() { Ok(text) } else { fitted_by_characters(text, length, truncates) }
}

fn fitted_by_characters(bytes: &[u8], length: usize, truncates: bool) -> Converted<&[u8]> {
    let text = utf8(bytes)?;
    match (text.len() > length).then(|| text.char_indices().nth(length)).flatten() {
        None => Ok(bytes),
        Some((cut, _)) if truncates => Ok(&bytes[..cut]),
        Some(_) => Err(Problem::new(format!(
            "the text has {} characters and the column takes {length}; lengthen it, or add \"truncate\": true",
            text.chars().count()
        ))),
    }
}

pub fn json<'a>(value: Value, scratch: &'a mut Vec<u8>) -> Converted<&'a [u8]> {
    scratch.clear();
    value.write_json(scratch)?;
    Ok(utf8(scratch)?.as_bytes())
}

pub fn binary<'a>(value: Value<'a>, length: Option<u32>, scratch: &'a mut Vec<u8>) -> Converted<Option<&'a [u8]>> {
    let bytes = match value {
        Value::Bytes(bytes) => bytes,
        Value::Text(text) if text.trim_ascii().is_empty() => return Ok(None),
        Value::Text(text) if decode_base64(text, scratch) => scratch,
        Value::Text(_) => {
            return Err(Problem::new("the text is not base64; read it as TEXT, or add \"onerror\": \"null\""));
        }
        _ => return Err(Problem::unfit(value, Datatype::Binary { length })),
    };
    match length {
        Some(length) if bytes.len() > length as usize => {
            Err(Problem::new(format!("the value has {} bytes and the column takes {length}; lengthen it", bytes.len())))
        }
        _ => Ok(Some(bytes)),
    }
}

/// Replaces `out` with the bytes. It takes both alphabets, with or without padding and line breaks.
pub fn decode_base64(text: &[u8], out: &mut Vec<u8>) -> bool {
    const CONFIG: GeneralPurposeConfig =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    static ENGINES: [GeneralPurpose; 2] =
        [GeneralPurpose::new(&STANDARD, CONFIG), GeneralPurpose::new(&URL_SAFE, CONFIG)];
    let mut decode = |text: &[u8]| {
        ENGINES.iter().any(|engine| {
            out.clear();
            engine.decode_vec(text, out).is_ok()
        })
    };
    decode(text) || decode(&text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect::<Vec<_>>())
}
