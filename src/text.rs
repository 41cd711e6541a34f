//! Small helpers for the text that users write and read.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, ensure};

/// Reads a file that a person saved: UTF-8, or whatever its byte-order mark says.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    let line = || line_at(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
    ensure!(!malformed, "{}, line {}: the text is not UTF-8; save the file as UTF-8", path.display(), line());
    Ok(text.into_owned())
}

/// The line, from 1, that holds a byte offset.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// The mend for a word that is not among those known: the nearest, or else all of them.
pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(word, known.iter().copied(), 2.max(word.len() / 4)) {
        Some(nearest) => format!("did you mean {nearest}?"),
        None if known.is_empty() => "there are none to choose from".to_owned(),
        None => format!("the choices are {}", known.join(", ")),
    }
}

/// The known word that takes the fewest edits to reach, if they are no more than `most_edits`.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>, most_edits: usize) -> Option<&'a str> {
    let distance = |other: &&str| strsim::damerau_levenshtein(&word.to_lowercase(), &other.to_lowercase());
    known.into_iter().min_by_key(distance).filter(|nearest| distance(nearest) <= most_edits)
}

/// The name that SQL knows: lower case if it can stand unquoted, and otherwise as written.
pub fn sql_name(written: &str) -> String {
    let plain = written.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if plain { written.to_ascii_lowercase() } else { written.to_owned() }
}

/// The name or, if that is taken, the first free one of `NAME_2`, `NAME_3` and so on. It is then taken.
pub fn unique(name: &str, taken: &mut HashSet<String>) -> String {
    let mut spellings = std::iter::once(name.to_owned()).chain((2..).map(|count| format!("{name}_{count}")));
    spellings.find(|spelling| taken.insert(spelling.clone())).unwrap_or_default()
}

/// A name as a quoted SQL identifier.
pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// SHA-256 in hexadecimal, cut to 64 bits: enough to tell two versions of one thing apart.
pub fn fingerprint(text: &str) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    hex(&digest.as_ref()[..8])
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The text with its control characters spelled out, so that it cannot steer a terminal. Line breaks stay.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() && character != '\n' {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}
