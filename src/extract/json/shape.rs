//! Predicts the shape of records, because machine-written JSON repeats the same bytes between its values.
//!
//! A *record* is a document, or a child in a list. Its shape is a small automaton, learned from records that the
//! general walker has checked. A state is a place in the record, just past a value. A step from it is the *stretch* of
//! punctuation, names and white space up to the next value. Since the place fixes which containers are open, bytes
//! that were valid there once are valid there again: one comparison checks them, and only the values are scanned.
//!
//! When no step fits, the general walker takes the record from its start. Shapes are bounded, and one that keeps
//! missing is left alone for ever longer, so files that do not repeat pay next to nothing.

use foldhash::HashMap;
use wide::u8x16;

use super::scan::{self, Scan, block, byte};
use super::walk::{Walker, member};
use crate::extract::MAX_DEPTH;
use crate::extract::frames::{List, Slot, SlotId};
use crate::extract::tree::{Child, Node, NodeId, Tree};

const MAX_STEPS: usize = 4096;
const MAX_STEPS_FROM_ONE_STATE: usize = 8;
const MAX_STRETCH: usize = 1024;
const NO_STEP: u32 = u32::MAX;

/// One shape for each node of the tree. A shape is taken out while it is in use.
pub struct Shapes(Vec<Option<Box<Shape>>>);

impl Shapes {
    pub fn new(tree: &Tree) -> Self {
        Self((0..tree.len()).map(|_| Some(Box::default())).collect())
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
        same(0) | same(1) << 16 | self.unused == u32::MAX
            && (self.stretch.len() <= 32 || data[at + 32..].starts_with(&self.stretch[32..]))
    }
}

impl Walker<'_> {
    /// Walks a record into its frame, by its shape if that fits. Returns its end.
    #[inline]
    pub fn record(&mut self, at: usize, node: NodeId, frame: SlotId, depth: usize) -> Scan {
        let opener = byte(self.data, at);
        if matches!(opener, b'{' | b'[')
            && !lists(&self.tree[node], opener)
            && let Some(mut shape) = self.shapes.0[node as usize].take()
        {
            let walked = self.shaped_record(&mut shape, at, node, frame, depth);
            self.shapes.0[node as usize] = Some(shape);
            return walked;
        }
        self.value(at, node, frame, depth)
    }

    fn shaped_record(&mut self, shape: &mut Shape, at: usize, node: NodeId, frame: SlotId, depth: usize) -> Scan {
        if shape.pause > 0 || depth + shape.deepest >= MAX_DEPTH {
            shape.pause = shape.pause.saturating_sub(1);
            return self.value(at, node, frame, depth);
        }
        let (slots, side) = (self.frames.slots.len(), self.frames.side.len());
        if let Some(end) = self.predict(&shape.steps, at, frame, depth)? {
            shape.doubt = shape.doubt.saturating_sub(1);
            return Ok(end);
        }
        self.frames.slots.truncate(slots);
        self.frames.side.truncate(side);
        let end = self.value(at, node, frame, depth)?;
        shape.missed(self.data, at, self.tree, node);
        Ok(end)
    }

    /// `None` if the record leaves the known shape.
    #[inline(always)]
    fn predict(&mut self, steps: &[Step], mut at: usize, frame: SlotId, depth: usize) -> Scan<Option<usize>> {
        let (data, mut index) = (self.data, 0);
        while let Some(step) = steps.get(index as usize) {
            index = step.otherwise;
            if !step.fits(data, at) {
                continue;
            }
            let start = at + step.stretch.len();
            let end = match step.then {
                Then::Text => {
                    let text = scan::string(data, start)?;
                    self.open(step, at, frame);
                    if let Some(target) = step.target {
                        let slot = self.text_slot(text);
                        self.frames.put(frame + target.offset, target.width, slot);
                    }
                    text.end + 1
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
                    return Ok(Some(start));
                }
                Then::Unknown => continue,
            };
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
    /// Learns from a record that did not fit, and that the general walker has since checked.
    #[cold]
    fn missed(&mut self, data: &[u8], at: usize, tree: &Tree, node: NodeId) {
        const TOO_MUCH_DOUBT: u32 = 256;
        if self.steps.is_empty() {
            self.steps.push(Step::unknown());
        }
        let known = self.steps.len();
        if known < MAX_STEPS && self.places.len() < MAX_STEPS {
            let mut lesson = Lesson { shape: self, data, tree, state: Some(0), stretch_start: at, opens: Vec::new() };
            let root = Target { node, offset: 0, width: tree[node].width };
            if let Ok(end) = lesson.value(at, 0, Some(root), 0) {
                lesson.step(end, Then::End, None, 0);
            }
        }
        self.doubt += 8;
        if self.doubt > TOO_MUCH_DOUBT {
            self.pauses = (self.pauses + 1).min(10);
            (self.pause, self.doubt) = (16 << self.pauses, TOO_MUCH_DOUBT - 32);
        }
    }
}

struct Lesson<'a> {
    shape: &'a mut Shape,
    data: &'a [u8],
    tree: &'a Tree,
    /// `None` once the record has outgrown the shape's bounds.
    state: Option<u32>,
    stretch_start: usize,
    opens: Vec<Opening>,
}

impl Lesson<'_> {
    fn value(&mut self, at: usize, place: u32, target: Option<Target>, depth: usize) -> Scan {
        let (data, tree, opener) = (self.data, self.tree, byte(self.data, at));
        let node = target.map(|target| &tree[target.node]);
        let is_listing = node.is_some_and(|node| lists(node, opener));
        if self.state.is_none() || is_listing || !matches!(opener, b'{' | b'[') {
            match opener {
                b'"' => self.step(at + 1, Then::Text, target, place),
                b'{' | b'[' => self.step(at, Then::Listing { depth: depth as u8 }, target, place),
                _ => self.step(at, Then::Scalar, target, place),
            }
            self.stretch_start = scan::value_end(data, at, depth)?;
            return Ok(self.stretch_start);
        }

        self.shape.deepest = self.shape.deepest.max(depth);
        let position = (at - self.stretch_start) as u32;
        self.opens.extend(target.map(|target| Opening { target, position, is_array: opener == b'[' }));
        let mut child = |start: usize, turn: Turn, child: Option<Child>| {
            let target = child.zip(target).map(|(child, parent)| Target {
                node: child.node,
                offset: parent.offset + child.offset,
                width: tree[child.node].width,
            });
            let fresh = self.shape.places.len() as u32 + 1;
            if fresh as usize > MAX_STEPS || matches!(&turn, Turn::Member(name) if name.len() > MAX_STRETCH) {
                self.state = None;
            }
            let place = self.state.map_or(0, |_| *self.shape.places.entry((place, turn)).or_insert(fresh));
            self.value(start, place, target, depth + 1)
        };
        if opener == b'{' {
            return scan::object(data, at, depth, |name, start| {
                let turn = Turn::Member(data[name.start..name.end].into());
                child(start, turn, node.and_then(|node| member(node, data, name)))
            });
        }
        // The elements past the last one that a path names are all one place.
        let (mut index, all_alike) = (0, node.map_or(0, Node::elements_end));
        scan::array(data, at, depth, |start| {
            index += 1;
            child(start, Turn::Element(all_alike.min(index - 1)), node.and_then(|node| node.element(index - 1)))
        })
    }

    /// Adds the step from the current state over the stretch that ends here, unless it is known.
    fn step(&mut self, end: usize, then: Then, target: Option<Target>, place: u32) {
        let (stretch, opens) = (&self.data[self.stretch_start..end], std::mem::take(&mut self.opens));
        let Shape { steps, states, .. } = &mut *self.shape;
        let Some(state) = self.state.take().filter(|_| stretch.len() <= MAX_STRETCH && steps.len() < MAX_STEPS) else {
            return;
        };
        let following = |&index: &u32| Some(steps[index as usize].otherwise).filter(|&other| other != NO_STEP);
        let siblings: Vec<u32> = std::iter::successors(Some(state), following).collect();
        let mut known = siblings.iter().map(|&index| &steps[index as usize]);
        if let Some(known) = known.find(|step| step.then == then && *step.stretch == *stretch) {
            self.state = Some(known.next);
        } else if siblings.len() < MAX_STEPS_FROM_ONE_STATE {
            let next = *states.entry(place).or_insert_with(|| {
                steps.push(Step::unknown());
                steps.len() as u32 - 1
            });
            let step = Step::new(stretch, opens.into(), then, target, next);
            if steps[state as usize].then == Then::Unknown {
                steps[state as usize] = step;
            } else {
                steps[siblings[siblings.len() - 1] as usize].otherwise = steps.len() as u32;
                steps.push(step);
            }
            self.state = Some(next);
        }
    }
}
