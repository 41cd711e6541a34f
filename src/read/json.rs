//! Reads a JSON file in pieces, several at once when cores are idle.
//!
//! Where a document starts cannot be known without reading all that comes before it. So pieces are cut on a guess,
//! at bytes like those that led into an earlier document, and a piece counts only if the one before it ended exactly
//! there. A wrong guess costs time and never changes a row.

use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::Stop;
use super::file::FileRows;
use super::window::{PIECE_BYTES, Window};
use crate::extract::json::{Outline, Position, Stretch, count_lines};
use crate::extract::{Drain, Extractor, Fault, MAX_HELD_BYTES, Place};

/// A longer document is read in two passes, so that memory stays flat.
const WHOLE_DOCUMENT_BYTES: usize = 8 << 20;

/// Short documents are read this many bytes at a time, which stay in the core's own cache through all passes over them.
const CACHED_BYTES: usize = 256 << 10;

pub fn read(window: &mut Window, file: &mut FileRows) -> Result<(), Stop> {
    let mut reader = Reader { window, file, position: Position::BetweenValues, line: 1, lead_in: None };
    let mut least = PIECE_BYTES;
    loop {
        let progressed = reader.round(least)?;
        if reader.window.ends_file() && reader.window.data().is_empty() && reader.position == Position::BetweenValues {
            return Ok(());
        }
        if !progressed && least == WHOLE_DOCUMENT_BYTES {
            reader.huge_document()?;
        } else if !progressed {
            least = if least < PIECE_BYTES { PIECE_BYTES } else { WHOLE_DOCUMENT_BYTES };
        } else if least < WHOLE_DOCUMENT_BYTES {
            least = (32 * reader.window.data().len()).clamp(CACHED_BYTES, PIECE_BYTES);
        }
        reader.file.pass_on_if_full()?;
    }
}

struct Reader<'a, 'w, 'f> {
    window: &'a mut Window<'w>,
    file: &'a mut FileRows<'f>,
    /// Both are those of the window's start.
    position: Position,
    line: u64,
    lead_in: Option<LeadIn>,
}

/// The bytes around the start of a document.
struct LeadIn {
    bytes: Vec<u8>,
    /// How many of them come before it.
    before: usize,
}

impl LeadIn {
    /// A line break with its indent tells the depth. Without one, the first name must help.
    fn of(data: &[u8], start: usize) -> Option<Self> {
        let gap = data[..start].iter().rev().take(256).take_while(|byte| byte.is_ascii_whitespace() || **byte == b',');
        let gap_start = start - gap.count();
        let (from, to) = match memchr::memrchr(b'\n', &data[gap_start..start]) {
            Some(line_break) => (gap_start + line_break, start + 1),
            None => {
                let name_end = data[start..].iter().take(64).position(|byte| *byte == b':');
                (gap_start.checked_sub(1)?, start + name_end.unwrap_or(0) + 1)
            }
        };
        Some(Self { bytes: data[from..to].to_vec(), before: start - from })
    }
}

/// Turns an offset in `data`, which starts on `line`, into a line.
fn placed(mut fault: Box<Fault>, data: &[u8], line: u64) -> Stop {
    if let Place::Offset(offset) = fault.place {
        fault.place = Place::Line(line + count_lines(&data[..offset]));
    }
    Stop::Bad(fault)
}

impl Reader<'_, '_, '_> {
    /// Reads the whole documents of one window. `false` if the first document does not fit into it.
    fn round(&mut self, least: usize) -> Result<bool, Stop> {
        let hands = if self.lead_in.is_some() { self.file.crew.hands() } else { 1 };
        self.window.fill(least.max(if hands > 1 { hands * PIECE_BYTES } else { 0 }))?;
        let (data, ends_file) = (self.window.data(), self.window.ends_file());
        let pieces = self.cut(data, hands);
        let walk = |extractor: &mut Extractor, (range, position): &(Range<usize>, Position), drain: Drain| {
            let (piece, is_last) = (&data[range.clone()], ends_file && range.end == data.len());
            let reach = extractor.json(piece, *position, is_last, drain)?;
            Ok((reach, if is_last { 0 } else { reach.lines.unwrap_or_else(|| count_lines(&piece[..reach.bytes])) }))
        };
        let walked = self.file.walk(&pieces, &walk)?;

        let mut done = 0;
        for (cut @ (range, position), walked) in pieces.iter().zip(walked) {
            if (range.start, *position) != (done, self.position) {
                break;
            }
            let piece = &data[range.clone()];
            let result = self.file.accept(walked, cut, &walk)?;
            let (reach, lines) = result.map_err(|fault| placed(fault, piece, self.line))?;
            (done, self.position, self.line) = (done + reach.bytes, reach.position, self.line + lines);
            if let Some(start) = reach.last_document.filter(|_| !ends_file) {
                self.lead_in = LeadIn::of(piece, start).or(self.lead_in.take());
            }
        }
        self.window.consume(done);
        Ok(done > 0)
    }

    fn cut(&self, data: &[u8], hands: usize) -> Vec<(Range<usize>, Position)> {
        let mut pieces = vec![(0..data.len(), self.position)];
        let Some(lead_in) = &self.lead_in else { return pieces };
        let guessed = if self.position == Position::BetweenValues { self.position } else { Position::AfterComma };
        let share = (data.len() / hands).max(PIECE_BYTES / 4);
        for from in (1..hands).map(|hand| hand * share).take_while(|from| from + share <= data.len()) {
            if let Some(found) = memchr::memmem::find(&data[from..from + share], &lead_in.bytes) {
                let (start, last) = (from + found + lead_in.before, pieces.len() - 1);
                pieces[last].0.end = start;
                pieces.push((start..data.len(), guessed));
            }
        }
        pieces
    }

    fn huge_document(&mut self) -> Result<(), Stop> {
        let in_array = self.position != Position::BetweenValues;
        let mut outline = Outline::new(self.file.crew.plan.clone(), in_array);
        let mut elements = tempfile::tempfile().map_err(Stop::spooling)?;
        while !outline.is_complete() {
            let (data, mut aside) = (self.window.data(), Vec::new());
            let fed = outline.feed(data, self.line, self.window.ends_file(), &mut aside);
            let done = fed.map_err(|fault| placed(fault, data, self.line))?;
            aside.into_iter().try_for_each(|stretch| elements.write_all(stretch)).map_err(Stop::spooling)?;
            self.line += count_lines(&data[..done]);
            let wanted = if done == 0 { MAX_HELD_BYTES.min(2 * data.len()) } else { 0 };
            self.window.consume(done);
            self.window.fill(wanted.max(PIECE_BYTES))?;
            self.file.check_wanted()?;
        }
        if in_array {
            self.position = Position::AfterElement;
        }

        let walk_stretch = |extractor: &mut Extractor, stretch: &Stretch, drain: Drain| {
            let mut bytes = vec![0; stretch.len];
            elements.read_exact_at(&mut bytes, stretch.offset).map_err(Stop::spooling)?;
            extractor.outlined(&outline, Some((*stretch, &bytes)), drain).map_err(Stop::Bad)
        };
        let (rows_before, mut stretches) = (self.file.rows(), outline.stretches());
        while !stretches.is_empty() {
            let (now, later) = stretches.split_at(self.file.crew.hands().min(stretches.len()));
            for (stretch, walked) in now.iter().zip(self.file.walk(now, &walk_stretch)?) {
                self.file.accept(walked, stretch, &walk_stretch)??;
            }
            self.file.pass_on_if_full()?;
            stretches = later;
        }
        if self.file.rows() == rows_before {
            let walk_whole =
                |extractor: &mut Extractor, _: &(), drain: Drain| extractor.outlined(&outline, None, drain);
            let walked = self.file.walk(&[()], &walk_whole)?.remove(0);
            self.file.accept(walked, &(), &walk_whole)?.map_err(Stop::Bad)?;
        }
        Ok(())
    }
}
