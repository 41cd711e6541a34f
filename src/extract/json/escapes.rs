//! The escapes in a string: checked, and decoded in the same pass if the text is wanted.

use super::scan::{BreachKind, Scan, breach, byte, specials};

/// What each letter after a backslash stands for, or 0.
const LETTERS: [u8; 256] = {
    let (mut table, pairs, mut pair) = ([0; 256], b"\"\"\\\\//b\x08f\x0cn\nr\rt\t", 0);
    while pair < pairs.len() {
        table[pairs[pair] as usize] = pairs[pair + 1];
        pair += 2;
    }
    table
};

/// Each hexadecimal digit's value. Any other byte has all bits set.
const DIGITS: [i8; 256] = {
    let (mut table, mut digit) = ([-1; 256], 0);
    while digit < 256 {
        if let Some(value) = (digit as u8 as char).to_digit(16) {
            table[digit] = value as i8;
        }
        digit += 1;
    }
    table
};

/// A string is taken in windows of fixed size, inside which no index needs checking. One search finds the special
/// bytes among the first 64, and the rest is room for the longest escape.
const WINDOW: usize = 80;

/// The UTF-16 unit of the `\u` escape that these bytes open with, if they do.
#[inline(always)]
fn unit(bytes: &[u8]) -> Option<u32> {
    let [b'\\', b'u', digits @ ..] = bytes.first_chunk::<6>()? else { return None };
    u32::try_from(digits.iter().fold(0, |unit, &digit| unit << 4 | i32::from(DIGITS[usize::from(digit)]))).ok()
}

/// A code point in UTF-8, and its length. Half of a surrogate pair gets three bytes that are not valid.
#[inline(always)]
fn utf8(code: u32) -> ([u8; 4], usize) {
    let spread = code & 0x3f | (code & 0xfc0) << 2 | (code & 0x3f000) << 4 | (code & 0x1c0000) << 6;
    match code {
        ..0x80 => (code.to_le_bytes(), 1),
        0x80..0x800 => (((spread | 0xc080) << 16).to_be_bytes(), 2),
        0x800..0x10000 => (((spread | 0xe08080) << 8).to_be_bytes(), 3),
        _ => ((spread | 0xf0808080).to_be_bytes(), 4),
    }
}

/// Goes from anywhere in a string to its closing quote. Returns that, and whether all of the text is Unicode.
#[inline(always)]
pub fn read(data: &[u8], mut start: usize, mut out: Option<&mut Vec<u8>>) -> Scan<(usize, bool)> {
    let (mut is_unicode, mut decoded, mut padded) = (true, [0; WINDOW], None);
    loop {
        let window: &[u8; WINDOW] = match data[start..].first_chunk() {
            Some(window) => window,
            None => padded.insert(std::array::from_fn(|index| byte(data, start + index))),
        };
        let found = (0..4).fold(0, |found, part| found | u64::from(specials(window, 16 * part)) << (16 * part));
        let (mut at, mut len, mut has_ended) = (0, 0, false);
        while at <= 48 && len <= 48 {
            let plain = (found >> at | 1 << 16).trailing_zeros().min(16) as usize;
            decoded[len..len + 16].copy_from_slice(&window[at..at + 16]);
            (at, len) = (at + plain, len + plain);
            match (window[at], LETTERS[usize::from(window[at + 1])]) {
                (b'\\', meant @ 1..) => {
                    decoded[len] = meant;
                    (at, len) = (at + 2, len + 1);
                }
                (b'\\', 0) => {
                    let mut code = unit(&window[at..]).ok_or_else(|| bad_escape(data, start + at))?;
                    at += 6;
                    if code & 0xf800 == 0xd800 {
                        match unit(&window[at..]).filter(|low| code < 0xdc00 && low & 0xfc00 == 0xdc00) {
                            Some(low) => (code, at) = (0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00), at + 6),
                            None => is_unicode = false,
                        }
                    }
                    let (bytes, count) = utf8(code);
                    decoded[len..len + 4].copy_from_slice(&bytes);
                    len += count;
                }
                (b'"', _) => {
                    has_ended = true;
                    break;
                }
                _ if plain == 16 => {}
                _ => return Err(breach(data, start + at, BreachKind::Control)),
            }
        }
        if let Some(out) = &mut out {
            out.extend_from_slice(&decoded);
            out.truncate(out.len() - WINDOW + len);
        }
        start += at;
        if has_ended {
            return Ok((start, is_unicode));
        }
    }
}

#[inline(never)]
pub fn decode(data: &[u8], start: usize, out: &mut Vec<u8>) -> Scan<(usize, bool)> {
    read(data, start, Some(out))
}

#[cold]
fn bad_escape(data: &[u8], at: usize) -> super::scan::Breach {
    let is_wrong = |&place: &usize| {
        if place == at + 1 { byte(data, place) != b'u' } else { !byte(data, place).is_ascii_hexdigit() }
    };
    breach(data, (at + 1..at + 6).find(is_wrong).unwrap_or(at), BreachKind::Escape)
}
