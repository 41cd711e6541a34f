//! Predicts the shape of records, because machine-written JSON repeats the same bytes between its values.
//!
//! A *record* is a document, or a child in a list. Its shape is a small automaton, learned from records that the
//! general walker has checked. A state is a place in the record, just past a value. A step from it is the *stretch* of
//! punctuation, names and white space up to the next value. Since the place fixes which containers are open, bytes
//! that were valid there once are valid there again: one comparison checks them, and only the values are scanned.
//!
//! After some records, `shortcut` adds longer steps over the values that never varied, and notes fixed lengths.
//!
//! When no step fits, the general walker takes the record from its start. Shapes are bounded, and one that keeps
//! missing is left alone for ever longer, so files that do not repeat pay next to nothing.

mod learn;
mod shortcut;

use foldhash::HashMap;
use wide::{u8x16, u8x32};

use super::scan::{self, Scan, block, byte};
use super::walk::Walker;
use crate::extract::MAX_DEPTH;
use crate::extract::frames::{List, Slot, SlotId, Span};
use crate::extract::tree::{Node, NodeId, Tree};
use shortcut::Habits;

const MAX_STEPS: usize = 4096;
const MAX_STRETCH: usize = 1024;
const NO_STEP: u32 = u32::MAX;

/// One shape for each node of the tree. A shape is taken out while it is in use.
pub struct Shapes {
    by_node: Vec<Option<Box<Shape>>>,
    /// Cleared by any record that may hold a line break. While it stands, lines can be counted between records alone.
    pub all_on_one_line: bool,
}

impl Shapes {
    pub fn new(tree: &Tree) -> Self {
        let shape = |_| Some(Box::new(Shape { habits: Some(Habits::default()), ..Shape::default() }));
        Self { by_node: (0..tree.len()).map(shape).collect(), all_on_one_line: true }
    }
}

#[derive(Default)]
struct Shape {
    /// A state is known by the index of its first step. A record starts at 0.
    steps: Vec<Step>,
    /// Numbers the places, each by its parent's number and its own name or index.
    places: HashMap<(u32, Turn), u32>,
    /// The state after the value at each place.
    states: HashMap<u32, u32>,
    deepest: usize,
    /// Whether a stretch has a line break, or a listing may.
    spans_lines: bool,
    /// What the first records have shown, until the shortcuts are made.
    habits: Option<Habits>,
    /// Rises with misses and falls with hits.
    doubt: u32,
    /// Records to leave to the general walker, and how often that has happened.
    pause: u32,
    pauses: u32,
}

#[derive(PartialEq, Eq, Hash)]
enum Turn {
    Member(Box<[u8]>),
    Element(usize),
}

#[derive(Clone)]
struct Step {
    /// The first 32 bytes of the stretch, with a bit in `unused` for each that it lacks.
    head: [u8x16; 2],
    unused: u32,
    stretch: Box<[u8]>,
    /// The containers that open in the stretch and have a slot.
    opens: Box<[Opening]>,
    then: Then,
    /// The value's place in the record's frame, if it is kept.
    target: Option<Target>,
    next: u32,
    /// Another step from the same state.
    otherwise: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Then {
    /// The stretch ends with the opening quote.
    Text,
    Scalar,
    /// Text that has had this many bytes so far.
    SizedText {
        len: u8,
    },
    /// A container whose children are listed, for the general walker. It lies so deep in the record.
    Listing {
        depth: u8,
    },
    End,
    /// Holds the place of a state's first step until that is learned.
    Unknown,
}

#[derive(Clone, Copy)]
struct Target {
    node: NodeId,
    offset: u32,
    width: u32,
}

#[derive(Clone, Copy)]
struct Opening {
    target: Target,
    /// The bracket's position in the stretch.
    position: u32,
    is_array: bool,
}

/// Whether the node lists the children of a container that opens with this byte.
fn lists(node: &Node, opener: u8) -> bool {
    opener == b'{' && node.any_member.is_some() || opener == b'[' && node.any_element.is_some()
}

impl Step {
    fn new(stretch: &[u8], opens: Box<[Opening]>, then: Then, target: Option<Target>, next: u32) -> Self {
        let (head, unused) = ([block(stretch, 0), block(stretch, 16)], u32::MAX.unbounded_shl(stretch.len() as u32));
        Self { head, unused, stretch: stretch.into(), opens, then, target, next, otherwise: NO_STEP }
    }

    fn unknown() -> Self {
        Self::new(b"", Box::default(), Then::Unknown, None, NO_STEP)
    }

    #[inline(always)]
    fn fits(&self, data: &[u8], at: usize) -> bool {
        let Some(window) = data.get(at..at + 32) else { return data[at..].starts_with(&self.stretch) };
        let same = |half: usize| block(window, 16 * half).simd_eq(self.head[half]).to_bitmask();
        same(0) | same(1) << 16 | self.unused == u32::MAX && (self.stretch.len() <= 32 || self.tail_fits(data, at))
    }

    /// The last 32 bytes overlap those before them, so no length needs a case of its own.
    #[inline(always)]
    fn tail_fits(&self, data: &[u8], at: usize) -> bool {
        let Some(found) = data.get(at..at + self.stretch.len()) else { return false };
        let same =
            |(found, known): (&[u8; 32], &[u8; 32])| u8x32::from_array(*found).simd_eq(u8x32::from_array(*known)).all();
        found.last_chunk().zip(self.stretch.last_chunk()).is_some_and(same)
            && found[32..].as_chunks().0.iter().zip(self.stretch[32..].as_chunks().0).all(same)
    }
}

impl Walker<'_> {
    /// Walks a record into its frame, by its shape if that fits. Returns its end.
    #[inline]
    pub fn record(&mut self, at: usize, node: NodeId, frame: SlotId, depth: usize) -> Scan {
        let opener = byte(self.data, at);
        if matches!(opener, b'{' | b'[')
            && !lists(&self.tree[node], opener)
            && let Some(mut shape) = self.shapes.by_node[node as usize].take()
        {
            let walked = self.shaped_record(&mut shape, at, node, frame, depth);
            self.shapes.by_node[node as usize] = Some(shape);
            return walked;
        }
        self.unpredicted(at, node, frame, depth)
    }

    fn unpredicted(&mut self, at: usize, node: NodeId, frame: SlotId, depth: usize) -> Scan {
        self.shapes.all_on_one_line = false;
        self.value(at, node, frame, depth)
    }

    fn shaped_record(&mut self, shape: &mut Shape, at: usize, node: NodeId, frame: SlotId, depth: usize) -> Scan {
        if shape.pause > 0 || depth + shape.deepest >= MAX_DEPTH {
            shape.pause = shape.pause.saturating_sub(1);
            return self.unpredicted(at, node, frame, depth);
        }
        let (slots, side) = (self.frames.slots.len(), self.frames.side.len());
        let predicted = match shape.habits {
            None => self.predict(&shape.steps, at, frame, depth, |_, _| {})?,
            Some(_) => self.predict_and_observe(shape, at, frame, depth)?,
        };
        if let Some(end) = predicted {
            shape.doubt = shape.doubt.saturating_sub(1);
            self.shapes.all_on_one_line &= !shape.spans_lines;
            return Ok(end);
        }
        self.frames.slots.truncate(slots);
        self.frames.side.truncate(side);
        let end = self.unpredicted(at, node, frame, depth)?;
        shape.learn(self.data, at, self.tree, node);
        shape.missed();
        Ok(end)
    }

    #[cold]
    fn predict_and_observe(
        &mut self,
        shape: &mut Shape,
        at: usize,
        frame: SlotId,
        depth: usize,
    ) -> Scan<Option<usize>> {
        let mut habits = shape.habits.take().unwrap_or_default();
        let end = self.predict(&shape.steps, at, frame, depth, |step, value| habits.observe(step, value));
        shape.habits = if matches!(end, Ok(Some(_))) { habits.after_record(&mut shape.steps) } else { Some(habits) };
        end
    }

    /// `None` if the record leaves the known shape. `observe` is given each step taken, with its value as written.
    #[inline(always)]
    fn predict(
        &mut self,
        steps: &[Step],
        mut at: usize,
        frame: SlotId,
        depth: usize,
        mut observe: impl FnMut(u32, &[u8]),
    ) -> Scan<Option<usize>> {
        let (data, mut index) = (self.data, 0);
        while let Some(step) = steps.get(index as usize) {
            let taken = std::mem::replace(&mut index, step.otherwise);
            if !step.fits(data, at) {
                continue;
            }
            let start = at + step.stretch.len();
            let end = match step.then {
                Then::Text | Then::SizedText { .. } => {
                    let (span, quote) = match step.then {
                        Then::SizedText { len } if scan::is_plain_string(data, start, len.into()) => {
                            (self.span(start, start + usize::from(len)), start + usize::from(len))
                        }
                        _ if step.target.is_some() => self.text(start)?,
                        _ => (Span::default(), scan::string(data, start)?.end),
                    };
                    self.open(step, at, frame);
                    if let Some(target) = step.target {
                        self.frames.put(
                            frame + target.offset,
                            target.width,
                            Slot::Text { at: self.offset(start), span },
                        );
                    }
                    quote + 1
                }
                Then::Scalar => {
                    let Ok(end) = scan::scalar_end(data, start) else { continue };
                    self.open(step, at, frame);
                    if let Some(target) = step.target {
                        self.frames.put(frame + target.offset, target.width, self.scalar_slot(start, end));
                    }
                    end
                }
                Then::Listing { depth: inside } => {
                    let (b'{' | b'[', Some(target)) = (byte(data, start), step.target) else { continue };
                    self.open(step, at, frame);
                    self.listing(start, target, frame, depth + inside as usize)?
                }
                Then::End => {
                    self.open(step, at, frame);
                    observe(taken, &[]);
                    return Ok(Some(start));
                }
                Then::Unknown => continue,
            };
            observe(taken, data.get(start..end).unwrap_or_default());
            (at, index) = (end, step.next);
        }
        Ok(None)
    }

    #[inline(never)]
    fn listing(&mut self, at: usize, target: Target, frame: SlotId, depth: usize) -> Scan {
        self.value(at, target.node, frame + target.offset, depth)
    }

    #[inline(always)]
    fn open(&mut self, step: &Step, stretch_start: usize, frame: SlotId) {
        for opening in &step.opens {
            let (at, list) = (self.offset(stretch_start) + opening.position, List::default());
            let slot = if opening.is_array { Slot::Array { at, list } } else { Slot::Object { at, list } };
            self.frames.put(frame + opening.target.offset, opening.target.width, slot);
        }
    }
}

impl Shape {
    #[cold]
    fn missed(&mut self) {
        const TOO_MUCH_DOUBT: u32 = 256;
        self.doubt += 8;
        if self.doubt > TOO_MUCH_DOUBT {
            self.pauses = (self.pauses + 1).min(10);
            (self.pause, self.doubt) = (16 << self.pauses, TOO_MUCH_DOUBT - 32);
        }
    }
}
