//! JSON: a file's sequence of documents, and JSON embedded in a document.

mod escapes;
mod outline;
mod scan;
mod shape;
mod walk;

pub use outline::{Outline, Stretch, count_lines};
use scan::{Breach, BreachKind, breach, byte, space_end};
pub(super) use shape::Shapes;
use walk::Walker;

use super::convert::text::decode_base64;
use super::fault::{Fault, Place};
use super::frames::Slot;
use super::tree::ROOT;
use super::{Drain, Extractor};
use crate::view::{Embedded, Embedding};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Where a piece of a file starts, among the file's documents.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    BetweenValues,
    /// The other three lie in an array at the top of the file, whose elements are documents.
    AfterBracket,
    AfterElement,
    AfterComma,
}

/// How far the extractor came in a piece. What is left is the start of a document.
#[derive(Debug, Clone, Copy)]
pub struct Reach {
    pub bytes: usize,
    pub position: Position,
    /// The start of the last document that was read whole.
    pub last_document: Option<usize>,
    /// The line breaks in `bytes`, if they are known without a search.
    pub lines: Option<u64>,
}

impl From<Breach> for Box<Fault> {
    fn from(breach: Breach) -> Self {
        Fault::new(Place::Offset(breach.at as usize), breach.kind)
    }
}

/// The bytes that are whole characters. Unless they end the file, a character may be cut off at their end.
fn checked_utf8(data: &[u8], ends_file: bool) -> Result<&[u8], Box<Fault>> {
    match simdutf8::compat::from_utf8(data) {
        Ok(_) => Ok(data),
        Err(error) if error.error_len().is_none() && !ends_file => Ok(&data[..error.valid_up_to()]),
        Err(error) => Err(Fault::new(
            Place::Offset(error.valid_up_to()),
            "the text is not UTF-8; save the file as UTF-8, or if it is neither JSON nor Avro, leave it out with \"namefilter\"",
        )),
    }
}

impl Extractor {
    /// Appends the rows of the whole documents in a piece of a file. The last piece must leave nothing over.
    pub fn json(
        &mut self,
        data: &[u8],
        mut position: Position,
        ends_file: bool,
        drain: Drain,
    ) -> Result<Reach, Box<Fault>> {
        let data = checked_utf8(data, ends_file)?;
        let (mut at, mut last_document, mut lines) = (0, None, 0);
        self.shapes.all_on_one_line = true;
        let unwraps = self.plan.view.unwraps_top_array();
        loop {
            let gap = at..space_end(data, at);
            (at, lines) = (gap.end, lines + data[gap].iter().filter(|byte| **byte == b'\n').count() as u64);
            let reach =
                Reach { bytes: at, position, last_document, lines: self.shapes.all_on_one_line.then_some(lines) };
            if at == data.len() && (!ends_file || position == Position::BetweenValues) {
                return Ok(reach);
            }
            (at, position) = match (position, byte(data, at)) {
                (Position::BetweenValues, b'[') if unwraps => (at + 1, Position::AfterBracket),
                // Files that were joined end to end have one at each seam.
                (Position::BetweenValues, 0xEF) if data[at..].starts_with(BYTE_ORDER_MARK) => (at + 3, position),
                (Position::AfterBracket | Position::AfterElement, b']') => (at + 1, Position::BetweenValues),
                (Position::AfterElement, b',') => (at + 1, Position::AfterComma),
                (Position::AfterElement, _) => return Err(fault_of(data, breach(data, at, BreachKind::ArrayComma))),
                _ => {
                    let in_array = position != Position::BetweenValues;
                    let end = match self.walk_document(data, at, in_array, ends_file) {
                        Ok(end) => end,
                        Err(Breach { kind: BreachKind::End, .. }) if !ends_file => {
                            return Ok(reach);
                        }
                        Err(breach) => return Err(fault_of(data, breach)),
                    };
                    self.finish_document(data, drain).map_err(|mut fault| {
                        if fault.place == Place::File {
                            fault.place = Place::Offset(at);
                        }
                        fault
                    })?;
                    last_document = Some(at);
                    (end, if in_array { Position::AfterElement } else { position })
                }
            };
        }
    }

    #[inline]
    fn walk_document(&mut self, data: &[u8], at: usize, in_array: bool, ends_file: bool) -> Result<usize, Breach> {
        let tree = &self.plan.tree;
        self.frames.reset(tree[ROOT].width);
        let mut walker =
            Walker { data, origin: 0, source: data, tree, frames: &mut self.frames, shapes: &mut self.shapes };
        let end = walker.record(at, ROOT, 0, in_array.into())?;
        // Only what follows a number or word shows that it has ended: `2024-01` is not two documents.
        let is_closed = matches!(byte(data, at), b'{' | b'[' | b'"')
            || if end == data.len() { ends_file } else { in_array || space_end(data, end) > end };
        if is_closed { Ok(end) } else { Err(breach(data, end, BreachKind::Value)) }
    }

    /// Replaces the text or bytes at each embedded path with the JSON that they hold.
    pub(super) fn parse_embedded(&mut self, source: &[u8]) -> Result<(), Box<Fault>> {
        let Self { plan, frames, shapes, scratch, .. } = self;
        for ((route, node), Embedded { written, path, embedding }) in plan.embedded.iter().zip(&plan.view.embedded) {
            let document = frames.document(source);
            let mut found = None;
            document.bounded(|| {
                route.select(&document, 0, 0, &mut |node| found = Some((node.frame, document.slot(node.frame))))
            });
            let Some((frame, slot @ (Slot::Text { span, .. } | Slot::Bytes(span)))) = found else { continue };
            let place = slot.offset().map_or(Place::File, Place::Offset);
            let bad = |problem: &dyn std::fmt::Display| {
                Fault::new(place, format!("in the JSON embedded at {written}, {problem}"))
            };

            let (data, origin) = match embedding {
                Embedding::Json if span.start < super::frames::SIDE => {
                    (&source[span.start as usize..span.end as usize], span.start)
                }
                Embedding::Json => {
                    scratch.clear();
                    scratch.extend_from_slice(document.bytes(span));
                    (&scratch[..], span.start)
                }
                Embedding::Base64Json if decode_base64(document.bytes(span), scratch) => {
                    (&scratch[..], frames.aside(|side| side.extend_from_slice(scratch)).start)
                }
                Embedding::Base64Json => {
                    return Err(bad(&"the base64 is malformed; if it is plain JSON, write \"json\""));
                }
            };
            checked_utf8(data, true)
                .map_err(|_| bad(&"the bytes are not UTF-8, so they are no JSON; mend the file"))?;
            let start = space_end(data, if data.starts_with(BYTE_ORDER_MARK) { 3 } else { 0 });
            if start == data.len() {
                frames.slots[frame as usize] = Slot::Null;
                continue;
            }
            let mut walker = Walker { data, origin, source, tree: &plan.tree, frames, shapes };
            match walker.record(start, *node, frame, path.segments.len()) {
                Ok(end) if space_end(data, end) == data.len() => {}
                Ok(_) => return Err(bad(&"more follows the JSON value; mend the file")),
                Err(breach) => return Err(bad(&breach.kind)),
            }
        }
        Ok(())
    }
}

fn fault_of(data: &[u8], mut breach: Breach) -> Box<Fault> {
    if breach.kind == BreachKind::End {
        // A file that is cut short has its fault on the last line that holds anything.
        breach.at = data.trim_ascii_end().len() as u32;
    }
    // What stands there shows at once a comment, a stray mark, or the NULs of UTF-16 that lacks its byte-order mark.
    let rest = data[breach.at as usize..].split(|byte| *byte == b'\n').next().unwrap_or_default();
    let value = Some(&rest[..rest.len().min(24)]).filter(|rest| !rest.is_empty() && breach.kind != BreachKind::End);
    Box::new(Fault {
        value: value.and_then(|rest| super::value::Value::Text(rest).excerpt()),
        ..*Box::<Fault>::from(breach)
    })
}
