//! The general walker: one pass over a JSON value that checks all of it and keeps what the tree asks for.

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
    #[cold]
    fn by_escaped_name(node: &Node, escaped: &[u8]) -> Option<Child> {
        let mut name = Vec::new();
        scan::unescape(escaped, &mut name);
        node.member(&name)
    }
    let written = &data[name.start..name.end];
    if name.escaped { by_escaped_name(node, written) } else { node.member(written) }
}

impl Walker<'_> {
    #[inline(always)]
    pub(super) fn offset(&self, at: usize) -> u32 {
        self.origin + at as u32
    }

    #[inline(always)]
    fn span(&mut self, text: Quoted) -> Span {
        match text.escaped {
            false => Span { start: self.offset(text.start), end: self.offset(text.end) },
            true => self.frames.aside(|side| scan::unescape(&self.data[text.start..text.end], side)),
        }
    }

    #[inline(always)]
    pub(super) fn text_slot(&mut self, text: Quoted) -> Slot {
        Slot::Text { at: self.offset(text.start), span: self.span(text) }
    }

    #[inline(always)]
    pub(super) fn scalar_slot(&self, start: usize, end: usize) -> Slot {
        match byte(self.data, start) {
            b'n' => Slot::Null,
            letter @ (b't' | b'f') => Slot::Bool { at: self.offset(start), value: letter == b't' },
            _ => Slot::Number(Span { start: self.offset(start), end: self.offset(end) }),
        }
    }

    /// Walks the value that starts at `at`, inside `depth` containers, into a frame. Returns its end.
    #[inline(always)]
    pub(super) fn value(&mut self, at: usize, node: NodeId, frame: SlotId, depth: usize) -> Scan {
        let (slot, end) = match byte(self.data, at) {
            b'{' => return self.object(at, node, frame, depth),
            b'[' => return self.array(at, node, frame, depth),
            b'"' => {
                let text = scan::string(self.data, at + 1)?;
                (self.text_slot(text), text.end + 1)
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
            let name = self.span(name);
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
