//! Functions on `bytea`.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, SHA384, SHA512, digest};

use super::Registry;
use super::input::{parse_escaped, parse_hex};
use super::text::window;
use crate::sql::SqlError;
use crate::sql::error::{BAD_ARGUMENT, Computed, unsupported};

fn unknown_encoding(name: &str) -> SqlError {
    SqlError::new(BAD_ARGUMENT, format!("unrecognized encoding: \"{name}\"; use hex, base64 or escape"))
}

fn encode(bytes: &[u8], encoding: &str) -> Computed<String> {
    /// These fill a line of base64.
    const LINE_BYTES: usize = 57;
    let line = |bytes: &[u8]| BASE64_STANDARD.encode(bytes) + if bytes.len() == LINE_BYTES { "\n" } else { "" };
    let escaped = |byte: &u8| match byte {
        0 | 128.. => format!("\\{byte:03o}"),
        b'\\' => "\\\\".into(),
        _ => char::from(*byte).into(),
    };
    match &*encoding.to_ascii_lowercase() {
        "hex" => Ok(crate::text::hex(bytes)),
        "base64" => Ok(bytes.chunks(LINE_BYTES).map(line).collect()),
        "escape" => Ok(bytes.iter().map(escaped).collect()),
        _ => Err(unknown_encoding(encoding)),
    }
}

fn decode(text: &str, encoding: &str) -> Computed<Vec<u8>> {
    use base64::engine::{GeneralPurpose, general_purpose::PAD};
    const BASE64: GeneralPurpose =
        GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
    match &*encoding.to_ascii_lowercase() {
        "hex" => parse_hex(text),
        "base64" => BASE64
            .decode(text.replace([' ', '\t', '\n', '\r'], ""))
            .map_err(|_| SqlError::new(BAD_ARGUMENT, "invalid base64: it has a wrong symbol, or lacks its padding")),
        "escape" => parse_escaped(text),
        _ => Err(unknown_encoding(encoding)),
    }
}

fn substring(bytes: &[u8], start: i32, count: Option<i32>) -> Computed<&[u8]> {
    let (skipped, taken) = window(start, count)?;
    let rest = bytes.get(skipped..).unwrap_or_default();
    Ok(rest.get(..taken).unwrap_or(rest))
}

fn check_utf8(encoding: &str) -> Computed<()> {
    match encoding.replace('-', "").eq_ignore_ascii_case("utf8") {
        true => Ok(()),
        false => Err(unsupported(format_args!("the encoding \"{encoding}\""), "use 'UTF8'")),
    }
}

pub fn register(registry: &mut Registry) {
    let substrings = [
        function!("substr", |bytes: &[u8], start: i32| -> &[u8] { substring(bytes, start, None)? }),
        function!("substr", |bytes: &[u8], start: i32, count: i32| -> &[u8] { substring(bytes, start, Some(count))? }),
    ];
    registry.add(substrings.clone().map(|function| function.named("substring")));
    registry.add(substrings);
    registry.add([
        function!("||", |a: &[u8], b: &[u8]| -> Vec<u8> { [a, b].concat() }),
        function!("length", |bytes: &[u8]| -> i32 { bytes.len() as i32 }),
        function!("octet_length", |bytes: &[u8]| -> i32 { bytes.len() as i32 }),
        function!("bit_length", |bytes: &[u8]| -> i32 { (bytes.len() as i32).saturating_mul(8) }),
        function!("position", |bytes: &[u8], part: &[u8]| -> i32 {
            memchr::memmem::find(bytes, part).map_or(0, |at| at as i32 + 1)
        }),
        function!("get_byte", |bytes: &[u8], index: i32| -> i32 {
            let byte = usize::try_from(index).ok().and_then(|index| bytes.get(index));
            i32::from(*byte.ok_or_else(|| SqlError::new("2202E", format!("index {index} is out of range")))?)
        }),
        function!("encode", |bytes: &[u8], encoding: &str| -> String { encode(bytes, encoding)? }),
        function!("decode", |text: &str, encoding: &str| -> Vec<u8> { decode(text, encoding)? }),
        function!("convert_to", |text: &str, encoding: &str| -> &[u8] {
            check_utf8(encoding).map(|()| text.as_bytes())?
        }),
        function!("convert_from", |bytes: &[u8], encoding: &str| -> &str {
            check_utf8(encoding)?;
            let text = std::str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
            text.ok_or_else(|| SqlError::new("22021", "invalid byte sequence for encoding \"UTF8\""))?
        }),
        function!("sha256", |bytes: &[u8]| -> Vec<u8> { digest(&SHA256, bytes).as_ref().into() }),
        function!("sha384", |bytes: &[u8]| -> Vec<u8> { digest(&SHA384, bytes).as_ref().into() }),
        function!("sha512", |bytes: &[u8]| -> Vec<u8> { digest(&SHA512, bytes).as_ref().into() }),
    ]);
}
