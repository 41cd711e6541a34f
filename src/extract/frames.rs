//! What a walker keeps of one document: frames of slots, laid out by the [`Tree`](super::tree::Tree).
//!
//! Text is not copied. A slot points into the bytes that were walked or, where those had to be decoded, into a side buffer.

use std::cell::Cell;

use foldhash::{HashMap, HashMapExt};

use super::value::Typed;

/// The index of a slot. A frame is known by that of its first.
pub type SlotId = u32;

/// Offsets from here on lie in the side buffer.
pub const SIDE: u32 = 1 << 31;

/// A document for which a view keeps more slots than this, a gigabyte of them, is refused.
pub const MAX_SLOTS: usize = 1 << 26;

/// One evaluation of a path may take so many steps, and `STEPS_PER_SLOT` more for each value that is kept. Each `..`
/// multiplies them by the document's depth.
const MOST_STEPS: i64 = 1 << 26;
const STEPS_PER_SLOT: i64 = 256;
/// And it may find so many nodes more than there are.
const MOST_REPEATS: usize = 1 << 22;

#[derive(Debug, Clone, Copy, Default)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

/// `at` is where the value was written, for the line in an error.
#[derive(Debug, Clone, Copy)]
pub enum Slot {
    Absent,
    Null,
    Bool {
        at: u32,
        value: bool,
    },
    Number(Span),
    Text {
        at: u32,
        span: Span,
    },
    Bytes(Span),
    Typed(Typed),
    Object {
        at: u32,
        list: List,
    },
    Array {
        at: u32,
        list: List,
    },
    /// Stands before the frame of each child in a list.
    Link {
        name: Span,
        next: SlotId,
    },
}

const _: () = assert!(size_of::<Slot>() == 16);

/// The children of a node that keeps them all. It is empty for one that keeps only those that paths name.
#[derive(Debug, Clone, Copy, Default)]
pub struct List {
    first: SlotId,
    pub len: u32,
}

#[derive(Default)]
pub struct OpenList {
    pub list: List,
    last: SlotId,
}

#[derive(Default)]
pub struct Frames {
    pub slots: Vec<Slot>,
    pub side: Vec<u8>,
    /// Whether an escape was half of a surrogate pair. If none was, the text of every slot is UTF-8.
    pub has_broken_text: bool,
    steps_left: Cell<i64>,
}

impl Slot {
    /// Where the value stands in the walked bytes, if it does.
    pub fn offset(self) -> Option<usize> {
        let (Slot::Bool { at, .. }
        | Slot::Number(Span { start: at, .. })
        | Slot::Text { at, .. }
        | Slot::Object { at, .. }
        | Slot::Array { at, .. }) = self
        else {
            return None;
        };
        (at < SIDE).then_some(at as usize)
    }
}

impl Frames {
    /// Begins a document, whose frame is at slot 0.
    #[inline]
    pub fn reset(&mut self, width: u32) {
        self.slots.clear();
        self.slots.resize(width as usize, Slot::Absent);
        self.side.clear();
        self.has_broken_text = false;
    }

    /// Sets the value of a frame. Of a repeated key the last wins, so all that an earlier value left is cleared.
    #[inline(always)]
    pub fn put(&mut self, frame: SlotId, width: u32, value: Slot) {
        if width > 1 && !matches!(self.slots[frame as usize], Slot::Absent) {
            self.clear(frame, width);
        }
        self.slots[frame as usize] = value;
    }

    #[cold]
    pub fn clear(&mut self, frame: SlotId, width: u32) {
        self.slots[frame as usize..][..width as usize].fill(Slot::Absent);
    }

    /// Adds an empty frame to a list. `None` if the document has too many.
    #[inline]
    pub fn append(&mut self, open: &mut OpenList, name: Span, width: u32) -> Option<SlotId> {
        let link = self.slots.len();
        if link > MAX_SLOTS {
            return None;
        }
        self.slots.resize(link + 1 + width as usize, Slot::Absent);
        self.slots[link] = Slot::Link { name, next: 0 };
        match &mut self.slots[open.last as usize] {
            Slot::Link { next, .. } if open.list.len > 0 => *next = link as SlotId,
            _ => open.list.first = link as SlotId,
        }
        open.last = link as SlotId;
        open.list.len += 1;
        Some(open.last + 1)
    }

    /// Adds what `write` writes to the side buffer.
    #[inline]
    pub fn aside(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Span {
        let start = SIDE | self.side.len() as u32;
        write(&mut self.side);
        Span { start, end: SIDE | self.side.len() as u32 }
    }

    /// An object's members without repeats: each name keeps its first place and its last value.
    pub fn without_repeats(&mut self, source: &[u8], members: List, width: u32) -> List {
        const FEW: u32 = 12;
        let document = self.document(source);
        let named = || document.children(members).map(|(name, frame)| (document.bytes(name), frame));
        let repeats = |(index, (name, _)): (usize, (&[u8], _))| named().take(index).any(|(other, _)| other == name);
        if members.len <= FEW && !named().enumerate().any(repeats) {
            return members;
        }
        let mut first_frames = HashMap::with_capacity(members.len as usize);
        let moves: Vec<_> = named().map(|(name, frame)| (frame, *first_frames.entry(name).or_insert(frame))).collect();
        let len = first_frames.len() as u32;
        let mut previous = members.first;
        for (frame, first_frame) in moves.into_iter().skip(1) {
            if frame != first_frame {
                self.slots.copy_within(frame as usize..(frame + width) as usize, first_frame as usize);
            } else if let Slot::Link { next, .. } = &mut self.slots[previous as usize] {
                previous = frame - 1;
                *next = previous;
            }
        }
        List { first: members.first, len }
    }

    #[inline]
    pub fn document<'a>(&'a self, source: &'a [u8]) -> Document<'a> {
        let Self { slots, side, has_broken_text, steps_left } = self;
        Document { source, slots, side, has_broken_text: *has_broken_text, steps_left }
    }
}

/// Filled frames, with the bytes that they point into.
#[derive(Clone, Copy)]
pub struct Document<'a> {
    source: &'a [u8],
    slots: &'a [Slot],
    side: &'a [u8],
    pub has_broken_text: bool,
    steps_left: &'a Cell<i64>,
}

impl<'a> Document<'a> {
    /// Evaluates a path or a filter. `None` if that was cut off, for taking too many steps or finding too many nodes.
    #[inline(always)]
    pub fn bounded<T>(&self, evaluate: impl FnOnce() -> T) -> Option<T> {
        self.steps_left.set(MOST_STEPS + STEPS_PER_SLOT * self.slots.len() as i64);
        let result = evaluate();
        (self.steps_left.get() >= 0).then_some(result)
    }

    /// Tells whether the evaluation may go on.
    #[inline(always)]
    pub fn take_steps(&self, steps: usize) -> bool {
        self.steps_left.update(|left| left - steps as i64);
        self.steps_left.get() >= 0
    }

    /// Notes a node that the evaluation has found.
    #[inline(always)]
    pub fn gather<T>(&self, finds: &mut Vec<T>, found: T) {
        if finds.len() < self.slots.len() + MOST_REPEATS { finds.push(found) } else { self.steps_left.set(-1) }
    }

    #[inline(always)]
    pub fn slot(&self, id: SlotId) -> Slot {
        self.slots[id as usize]
    }

    #[inline(always)]
    pub fn bytes(&self, span: Span) -> &'a [u8] {
        let (rest, len) = self.from(span);
        &rest[..len]
    }

    /// All the bytes from the span's start on, and its length. Code that reads a fixed number of them needs no loop.
    #[inline(always)]
    pub fn from(&self, span: Span) -> (&'a [u8], usize) {
        let buffer = if span.start < SIDE { self.source } else { self.side };
        (&buffer[(span.start & !SIDE) as usize..], (span.end - span.start) as usize)
    }

    /// Appends the bytes. Short ones go in one move of fixed size, which needs no call and no loop.
    #[inline(always)]
    pub fn copy(&self, span: Span, out: &mut Vec<u8>) {
        let (rest, len) = self.from(span);
        match rest.first_chunk::<48>() {
            Some(chunk) if len <= chunk.len() => {
                let end = out.len() + len;
                out.extend_from_slice(chunk);
                out.truncate(end);
            }
            _ => out.extend_from_slice(&rest[..len]),
        }
    }

    /// Each child's name, which is empty in an array, and its frame.
    #[inline]
    pub fn children(&self, list: List) -> impl Iterator<Item = (Span, SlotId)> + use<'a> {
        let (slots, mut link) = (self.slots, list.first);
        (0..list.len).map(move |_| {
            let Slot::Link { name, next } = slots[link as usize] else { unreachable!("lists are made of links") };
            (name, std::mem::replace(&mut link, next) + 1)
        })
    }

    pub fn member(&self, members: List, wanted: &[u8]) -> Option<(Span, SlotId)> {
        self.children(members).find(|(name, _)| self.bytes(*name) == wanted)
    }
}
