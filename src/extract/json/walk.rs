//! The general walker: one pass over a JSON value that checks all of it and keeps what the tree asks for.

use super::escapes;
use super::scan::{self, BreachKind, Quoted, Scan, breach, byte};
use super::shape::Shapes;
use crate::extract::frames::{Frames, List, OpenList, Slot, SlotId, Span};
use crate::extract::tree::{Child, Node, NodeId, Tree};

pub struct Walker<'a> {
    pub data: &'a [u8],
    /// Where `data` starts, as spans count. It is not 0 for embedded JSON.
    pub origin: u32,
    /// The bytes that spans outside the side buffer point into.
    pub source: &'a [u8],
    pub tree: &'a Tree,
    pub frames: &'a mut Frames,
    pub shapes: &'a mut Shapes,
}

/// The child that a member's name leads to.
#[inline(always)]
pub fn member(node: &Node, data: &[u8], name: Quoted) -> Option<Child> {
    if name.escaped {
        node.member(&name.decoded(data))
    } else {
        node.member_ending(&data[..name.end], name.end - name.start)
    }
}

impl Walker<'_> {
    #[inline(always)]
    pub(super) fn offset(&self, at: usize) -> u32 {
        self.origin + at as u32
    }

    /// Reads a string from just past its opening quote. Returns its content, and its closing quote.
    #[inline(always)]
    pub(super) fn text(&mut self, start: usize) -> Scan<(Span, usize)> {
        let end = scan::plain_end(self.data, start);
        if byte(self.data, end) == b'"' {
            return Ok((self.span(start, end), end));
        }
        let mut decoded = Ok((0, true));
        let span = self.frames.aside(|side| decoded = escapes::decode(self.data, start, side));
        let (end, is_unicode) = decoded?;
        self.frames.has_broken_text |= !is_unicode;
        Ok((span, end))
    }

    #[inline(always)]
    pub(super) fn span(&self, start: usize, end: usize) -> Span {
        Span { start: self.offset(start), end: self.offset(end) }
    }

    #[inline(always)]
    pub(super) fn scalar_slot(&self, start: usize, end: usize) -> Slot {
        match byte(self.data, start) {
            b'n' => Slot::Null,
            letter @ (b't' | b'f') => Slot::Bool { at: self.offset(start), value: letter == b't' },
            _ => Slot::Number(self.span(start, end)),
        }
    }

    /// Walks the value that starts at `at`, inside `depth` containers, into a frame. Returns its end.
    #[inline(always)]
    pub(super) fn value(&mut self, at: usize, node: NodeId, frame: SlotId, depth: usize) -> Scan {
        let (slot, end) = match byte(self.data, at) {
            b'{' => return self.object(at, node, frame, depth),
            b'[' => return self.array(at, node, frame, depth),
            b'"' => {
                let (span, quote) = self.text(at + 1)?;
                (Slot::Text { at: self.offset(at), span }, quote + 1)
            }
            _ => {
                let end = scan::scalar_end(self.data, at)?;
                (self.scalar_slot(at, end), end)
            }
        };
        self.frames.put(frame, self.tree[node].width, slot);
        Ok(end)
    }

    #[inline(always)]
    fn child(&mut self, at: usize, child: Option<Child>, parent: SlotId, depth: usize) -> Scan {
        match child {
            Some(child) => self.value(at, child.node, parent + child.offset, depth),
            None => scan::value_end(self.data, at, depth),
        }
    }

    #[inline(always)]
    fn listed(&mut self, at: usize, open: &mut OpenList, name: Span, node: NodeId, depth: usize) -> Scan {
        match self.frames.append(open, name, self.tree[node].width) {
            Some(frame) => self.record(at, node, frame, depth),
            None => Err(breach(self.data, at, BreachKind::TooManyValues)),
        }
    }

    fn object(&mut self, start: usize, node: NodeId, frame: SlotId, depth: usize) -> Scan {
        let (data, node, at) = (self.data, &self.tree[node], self.offset(start));
        self.frames.put(frame, node.width, Slot::Object { at, list: List::default() });
        let Some(any) = node.any_member else {
            return scan::object(
                data,
                start,
                depth,
                #[inline(always)]
                |name, value| self.child(value, member(node, data, name), frame, depth + 1),
            );
        };
        let mut open = OpenList::default();
        let end = scan::object(data, start, depth, |name, value| {
            let name = if name.escaped { self.text(name.start)?.0 } else { self.span(name.start, name.end) };
            self.listed(value, &mut open, name, any, depth + 1)
        })?;
        let list = self.frames.without_repeats(self.source, open.list, self.tree[any].width);
        self.frames.slots[frame as usize] = Slot::Object { at, list };
        Ok(end)
    }

    fn array(&mut self, start: usize, node: NodeId, frame: SlotId, depth: usize) -> Scan {
        let (data, node, at) = (self.data, &self.tree[node], self.offset(start));
        self.frames.put(frame, node.width, Slot::Array { at, list: List::default() });
        let Some(any) = node.any_element else {
            let mut index = 0;
            return scan::array(
                data,
                start,
                depth,
                #[inline(always)]
                |element| {
                    index += 1;
                    self.child(element, node.element(index - 1), frame, depth + 1)
                },
            );
        };
        let mut open = OpenList::default();
        let end = scan::array(data, start, depth, |element| {
            self.listed(element, &mut open, Span::default(), any, depth + 1)
        })?;
        self.frames.slots[frame as usize] = Slot::Array { at, list: open.list };
        Ok(end)
    }
}
