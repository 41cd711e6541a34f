//! The JSON grammar, written once: functions that check one token or container and return where it ends.
//!
//! Text is searched 16 bytes at a time, with instructions that every x86-64 and AArch64 processor has.

use wide::u8x16;

use super::escapes;
use crate::extract::MAX_DEPTH;

/// A breach of the grammar. It is small, so that results come back in registers.
#[derive(Debug, Clone, Copy)]
pub struct Breach {
    pub at: u32,
    pub kind: BreachKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BreachKind {
    #[error(
        "a JSON value is expected here; mend the file, or leave it out with \"namefilter\" or \"onerror\": \"skip\""
    )]
    Value,
    #[error("a name in double quotes is expected here; JSON allows no comments, single quotes or trailing commas")]
    Name,
    #[error("a colon is expected after the name; mend the file")]
    Colon,
    #[error("a comma or }} is expected here; mend the file")]
    ObjectComma,
    #[error("a comma or ] is expected here; mend the file")]
    ArrayComma,
    #[error("the number is malformed; JSON allows no leading zeros and needs digits on both sides of a point")]
    Number,
    #[error("the escape in this string is unknown; a backslash itself is written \\\\")]
    Escape,
    #[error(
        "a string holds a raw line break or control character; close the string, or write the character as an escape"
    )]
    Control,
    #[error("the JSON ends in the middle of a value; the file is cut short, or still being written")]
    End,
    #[error("the JSON nests deeper than {MAX_DEPTH}; flatten the document")]
    Depth,
    #[error("the document has too many values to hold at once; split it")]
    TooManyValues,
}

pub type Scan<T = usize> = Result<T, Breach>;

#[cold]
pub fn breach(data: &[u8], at: usize, kind: BreachKind) -> Breach {
    match at < data.len() {
        true => Breach { at: at as u32, kind },
        false => Breach { at: data.len() as u32, kind: BreachKind::End },
    }
}

/// The byte there, or 0, which the grammar allows nowhere, past the end.
#[inline(always)]
pub fn byte(data: &[u8], at: usize) -> u8 {
    data.get(at).copied().unwrap_or(0)
}

/// The 16 bytes from there, with zeros past the end.
#[inline(always)]
pub fn block(data: &[u8], at: usize) -> u8x16 {
    // A number comes back in registers. A vector would come back in memory, and take the usual case there with it.
    #[cold]
    #[inline(never)]
    fn padded(data: &[u8], at: usize) -> u128 {
        let (rest, mut bytes) = (data.get(at..).unwrap_or_default(), [0; 16]);
        bytes[..rest.len()].copy_from_slice(rest);
        u128::from_le_bytes(bytes)
    }
    match data.get(at..at + 16).and_then(|bytes| bytes.try_into().ok()) {
        Some(bytes) => u8x16::from_array(bytes),
        None => wide::bytemuck::cast(padded(data, at).to_le()),
    }
}

#[inline(always)]
fn equal(block: u8x16, wanted: u8) -> u8x16 {
    block.simd_eq(u8x16::splat(wanted))
}

#[inline(always)]
fn at_most(block: u8x16, highest: u8) -> u8x16 {
    block.min(u8x16::splat(highest)).simd_eq(block)
}

/// The end of the run of bytes that `belongs` marks.
#[inline(always)]
fn run_end(data: &[u8], mut at: usize, belongs: impl Fn(u8x16) -> u8x16) -> usize {
    loop {
        let run = belongs(block(data, at)).to_bitmask().trailing_ones() as usize;
        at += run;
        if run < 16 {
            return at;
        }
    }
}

#[inline(always)]
pub fn space_end(data: &[u8], at: usize) -> usize {
    match byte(data, at) {
        b'!'.. => at,
        b' ' if byte(data, at + 1) > b' ' => at + 1,
        _ => run_end(data, at, |b| equal(b, b' ') | equal(b, b'\n') | equal(b, b'\r') | equal(b, b'\t')),
    }
}

/// A string's content, between its quotes.
#[derive(Debug, Clone, Copy)]
pub struct Quoted {
    pub start: usize,
    pub end: usize,
    pub escaped: bool,
}

/// A bit for each of the next 16 bytes that a string cannot simply hold.
#[inline(always)]
pub fn specials(data: &[u8], at: usize) -> u32 {
    let bytes = block(data, at);
    (equal(bytes, b'"') | equal(bytes, b'\\') | at_most(bytes, 0x1f)).to_bitmask()
}

/// Whether the string has exactly this many bytes, and no escape. Unlike a search for its end, this lets the processor
/// go on to what follows before the answer is in.
#[inline(always)]
pub fn is_plain_string(data: &[u8], start: usize, len: usize) -> bool {
    let (mut at, end, mut special) = (start, start + len, 0);
    while at + 16 <= end {
        special |= specials(data, at);
        at += 16;
    }
    special | specials(data, at) & ((1 << (end - at)) - 1) == 0 && byte(data, end) == b'"'
}

/// The first byte from there on that a string cannot simply hold. Past the end of the data, that is the end.
#[inline(always)]
pub fn plain_end(data: &[u8], mut at: usize) -> usize {
    loop {
        match specials(data, at) {
            0 => at += 16,
            special => return at + special.trailing_zeros() as usize,
        }
    }
}

/// `start` is just past the opening quote.
#[inline(always)]
pub fn string(data: &[u8], start: usize) -> Scan<Quoted> {
    #[inline(never)]
    fn checked_end(data: &[u8], at: usize) -> Scan {
        Ok(escapes::read(data, at, None)?.0)
    }
    let end = plain_end(data, start);
    match byte(data, end) {
        b'"' => Ok(Quoted { start, end, escaped: false }),
        _ => Ok(Quoted { start, end: checked_end(data, end)?, escaped: true }),
    }
}

impl Quoted {
    /// The text, with its escapes decoded.
    #[cold]
    pub fn decoded(self, data: &[u8]) -> Vec<u8> {
        let mut text = Vec::new();
        let _checked_before = escapes::decode(data, self.start, &mut text);
        text
    }
}

/// The end of a number, `true`, `false` or `null`.
#[inline(always)]
pub fn scalar_end(data: &[u8], start: usize) -> Scan {
    // One look finds the end of a plain number. Whether it is one is settled aside, while the processor goes on.
    let bits = |marks: fn(u8x16) -> u8x16| {
        marks(block(data, start)).to_bitmask() | marks(block(data, start + 16)).to_bitmask() << 16
    };
    let sign = u32::from(byte(data, start) == b'-');
    let len = (bits(|bytes| digits(bytes) | equal(bytes, b'.')) | sign).trailing_ones();
    let (end, first) = (start + len as usize, start + sign as usize);
    let points = bits(|bytes| equal(bytes, b'.')) & !u32::MAX.unbounded_shl(len);
    let has_digits =
        (len > sign) & (points & (points.wrapping_sub(1) | 1 << sign | 1u32.unbounded_shl(len.wrapping_sub(1))) == 0);
    let has_leading_zero = (byte(data, first) == b'0') & byte(data, first + 1).is_ascii_digit();
    if has_digits & !has_leading_zero & (len < 32) & (byte(data, end) | 0x20 != b'e') {
        Ok(end)
    } else {
        any_scalar_end(data, start)
    }
}

#[inline(always)]
fn digits(bytes: u8x16) -> u8x16 {
    at_most(bytes - u8x16::splat(b'0'), 9)
}

#[inline(never)]
fn any_scalar_end(data: &[u8], start: usize) -> Scan {
    let digits_end = |at: usize| {
        Some(run_end(data, at, digits)).filter(|end| *end > at).ok_or_else(|| breach(data, at, BreachKind::Number))
    };
    let first = start + usize::from(byte(data, start) == b'-');
    if !byte(data, first).is_ascii_digit() {
        return word_end(data, start);
    }
    let mut at = digits_end(first)?;
    if at > first + 1 && byte(data, first) == b'0' {
        return Err(breach(data, first, BreachKind::Number));
    }
    if byte(data, at) == b'.' {
        at = digits_end(at + 1)?;
    }
    if byte(data, at) | 0x20 == b'e' {
        at = digits_end(at + 1 + usize::from(matches!(byte(data, at + 1), b'+' | b'-')))?;
    }
    Ok(at)
}

fn word_end(data: &[u8], start: usize) -> Scan {
    let rest = data.get(start..).unwrap_or_default();
    let word = |word: &[u8]| match rest.starts_with(word) {
        true => Ok(start + word.len()),
        false => Err(breach(data, if word.starts_with(rest) { data.len() } else { start }, BreachKind::Value)),
    };
    match byte(data, start) {
        b't' => word(b"true"),
        b'f' => word(b"false"),
        b'n' => word(b"null"),
        b'N' => word(b"NaN"),
        b'I' => word(b"Infinity"),
        _ => word(b"-Infinity"),
    }
}

/// What follows an opening bracket: the start of the first child, or the end of the container.
pub enum Next {
    Child(usize),
    Closed(usize),
}

/// `at` is the opening bracket, with `depth` containers around it.
#[inline(always)]
pub fn first_child(data: &[u8], at: usize, depth: usize, closer: u8) -> Scan<Next> {
    if depth >= MAX_DEPTH {
        return Err(breach(data, at, BreachKind::Depth));
    }
    let at = space_end(data, at + 1);
    Ok(if byte(data, at) == closer { Next::Closed(at + 1) } else { Next::Child(at) })
}

/// `at` is the end of a child.
#[inline(always)]
pub fn next_child(data: &[u8], at: usize, closer: u8) -> Scan<Next> {
    let at = space_end(data, at);
    match byte(data, at) {
        b',' => Ok(Next::Child(space_end(data, at + 1))),
        found if found == closer => Ok(Next::Closed(at + 1)),
        _ => Err(breach(data, at, if closer == b'}' { BreachKind::ObjectComma } else { BreachKind::ArrayComma })),
    }
}

/// A member's name, and the start of its value.
#[inline(always)]
pub fn name(data: &[u8], at: usize) -> Scan<(Quoted, usize)> {
    if byte(data, at) != b'"' {
        return Err(breach(data, at, BreachKind::Name));
    }
    let name = string(data, at + 1)?;
    match space_end(data, name.end + 1) {
        colon if byte(data, colon) == b':' => Ok((name, space_end(data, colon + 1))),
        other => Err(breach(data, other, BreachKind::Colon)),
    }
}

/// Goes through a container. `each` is given the start of a child and returns its end.
#[inline(always)]
fn children(data: &[u8], at: usize, depth: usize, closer: u8, mut each: impl FnMut(usize) -> Scan) -> Scan {
    let mut next = first_child(data, at, depth, closer)?;
    loop {
        match next {
            Next::Child(start) => next = next_child(data, each(start)?, closer)?,
            Next::Closed(end) => return Ok(end),
        }
    }
}

#[inline(always)]
pub fn object(data: &[u8], at: usize, depth: usize, mut each: impl FnMut(Quoted, usize) -> Scan) -> Scan {
    children(
        data,
        at,
        depth,
        b'}',
        #[inline(always)]
        |start| {
            let (name, value) = name(data, start)?;
            each(name, value)
        },
    )
}

#[inline(always)]
pub fn array(data: &[u8], at: usize, depth: usize, each: impl FnMut(usize) -> Scan) -> Scan {
    children(data, at, depth, b']', each)
}

/// Checks any value without keeping it.
#[inline(always)]
pub fn value_end(data: &[u8], at: usize, depth: usize) -> Scan {
    match byte(data, at) {
        b'"' => Ok(string(data, at + 1)?.end + 1),
        b'{' | b'[' => container_end(data, at, depth),
        _ => scalar_end(data, at),
    }
}

fn container_end(data: &[u8], at: usize, depth: usize) -> Scan {
    match byte(data, at) {
        b'{' => object(
            data,
            at,
            depth,
            #[inline(always)]
            |_, value| value_end(data, value, depth + 1),
        ),
        _ => array(
            data,
            at,
            depth,
            #[inline(always)]
            |element| value_end(data, element, depth + 1),
        ),
    }
}
