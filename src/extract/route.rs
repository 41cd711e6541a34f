//! A path, first added to the tree and then compiled against it, and its evaluation on frames.

use super::frames::{Document, Slot, SlotId, Span};
use super::tree::{Draft, NodeId, Tree};
use crate::view::path::{Filter, Need, Path, Query, Segment, Selector};

#[derive(Debug)]
pub struct Route {
    steps: Vec<Step>,
    /// Set on a query in a filter that opens with `$`.
    from_start: bool,
    pub singular: bool,
}

#[derive(Debug)]
enum Step {
    /// Any number of names and indexes that have fixed places.
    Offset(u32),
    Search(Segment<Route>),
}

/// A node that a path found.
#[derive(Debug, Clone, Copy)]
pub struct Found {
    pub frame: SlotId,
    pub key: Key,
}

/// What leads to a node.
#[derive(Debug, Clone, Copy)]
pub enum Key {
    /// The path's own last name or index.
    AsWritten,
    Index(u32),
    Name(Span),
}

/// Makes the tree keep what a path looks at, and returns the node of what it finds.
pub fn want_path(draft: &mut Draft, path: &Path, from: NodeId, start: NodeId) -> NodeId {
    path.segments.iter().fold(from, |node, segment| match segment.single() {
        Some(Selector::Name(name)) => draft.member(node, name),
        Some(&Selector::Index(index)) if index >= 0 => draft.element(node, index as usize),
        _ => {
            if segment.descendant {
                draft.keep_whole(node);
            }
            let child = draft.any_child(node);
            segment.map(&mut |query, need| want_query(draft, query, need, child, start));
            child
        }
    })
}

/// The same for a filter that tests `node`, and whose `$` is that node too.
pub fn want_filter(draft: &mut Draft, filter: &Filter<Query>, node: NodeId) {
    filter.map(&mut |query, need| want_query(draft, query, need, node, node));
}

fn want_query(draft: &mut Draft, query: &Query, need: Need, current: NodeId, start: NodeId) {
    let found = want_path(draft, &query.path, if query.from_start { start } else { current }, start);
    if need == Need::Content {
        draft.keep_whole(found);
    }
}

impl Route {
    /// Compiles a path that [`want_path`] has added, and gives the node of what it finds.
    pub fn compile(tree: &Tree, path: &Path, from: NodeId, start: NodeId) -> (Self, NodeId) {
        let (mut steps, mut node) = (Vec::new(), from);
        for segment in &path.segments {
            let (fixed, any) = match segment.single() {
                Some(Selector::Name(name)) => (tree[node].member(name.as_bytes()), tree[node].any_member),
                Some(&Selector::Index(index)) if index >= 0 => {
                    (tree[node].element(index as usize), tree[node].any_element)
                }
                _ => (None, tree[node].any_element),
            };
            node = fixed.map(|child| child.node).or(any).expect("the path was added to the tree");
            match (fixed, steps.last_mut()) {
                (Some(child), Some(Step::Offset(offset))) => *offset += child.offset,
                (Some(child), _) => steps.push(Step::Offset(child.offset)),
                (None, _) => {
                    steps.push(Step::Search(segment.map(&mut |query, _| Self::query(tree, query, node, start))))
                }
            }
        }
        (Self { steps, from_start: false, singular: path.is_singular() }, node)
    }

    pub fn query(tree: &Tree, query: &Query, current: NodeId, start: NodeId) -> Self {
        let from = if query.from_start { start } else { current };
        Self { from_start: query.from_start, ..Self::compile(tree, &query.path, from, start).0 }
    }

    /// The place of what it finds in the frame where it starts, if that is fixed.
    #[inline]
    pub fn offset(&self) -> Option<u32> {
        match self.steps[..] {
            [] => Some(0),
            [Step::Offset(offset)] => Some(offset),
            _ => None,
        }
    }

    /// Calls `each` with every node found, in the order of RFC 9535.
    #[inline]
    pub fn select(&self, document: &Document, current: SlotId, start: SlotId, each: &mut impl FnMut(Found)) {
        let from = if self.from_start { start } else { current };
        match self.offset() {
            Some(offset) if matches!(document.slot(from + offset), Slot::Absent) => {}
            Some(offset) => each(Found { frame: from + offset, key: Key::AsWritten }),
            None => Search { document, start, each }.follow(&self.steps, Found { frame: from, key: Key::AsWritten }),
        }
    }
}

struct Search<'a, F> {
    document: &'a Document<'a>,
    start: SlotId,
    each: &'a mut F,
}

impl<F: FnMut(Found)> Search<'_, F> {
    #[inline]
    fn follow(&mut self, mut steps: &[Step], mut node: Found) {
        if let [Step::Offset(offset), rest @ ..] = steps {
            (steps, node) = (rest, Found { frame: node.frame + offset, key: Key::AsWritten });
        }
        match steps {
            [Step::Search(segment), rest @ ..] => self.search(segment, rest, node.frame),
            _ if matches!(self.document.slot(node.frame), Slot::Absent) => {}
            _ => (self.each)(node),
        }
    }

    fn search(&mut self, segment: &Segment<Route>, rest: &[Step], frame: SlotId) {
        let document = self.document;
        let (list, is_array) = match document.slot(frame) {
            Slot::Array { list, .. } => (list, true),
            Slot::Object { list, .. } => (list, false),
            _ => return,
        };
        if !document.take_steps(1 + list.len as usize * segment.selectors.len()) {
            return;
        }
        let children = || {
            document.children(list).zip(0..).map(move |((name, frame), index)| Found {
                frame,
                key: if is_array { Key::Index(index) } else { Key::Name(name) },
            })
        };
        let len = i64::from(list.len);
        for selector in &segment.selectors {
            match *selector {
                Selector::Wildcard => children().for_each(|child| self.follow(rest, child)),
                Selector::Filter(ref filter) => {
                    let start = self.start;
                    let passing = children().filter(|child| filter.holds(document, child.frame, start));
                    passing.for_each(|child| self.follow(rest, child));
                }
                Selector::Name(ref name) if !is_array => {
                    if let Some((name, frame)) = document.member(list, name.as_bytes()) {
                        self.follow(rest, Found { frame, key: Key::Name(name) });
                    }
                }
                Selector::Index(index) if is_array => {
                    let index = usize::try_from(if index < 0 { len + index } else { index });
                    if let Some(child) = index.ok().and_then(|index| children().nth(index)) {
                        self.follow(rest, child);
                    }
                }
                Selector::Slice { start, end, step } if is_array => {
                    let elements: Vec<Found> = children().collect();
                    slice(start, end, step, len).for_each(|index| self.follow(rest, elements[index as usize]));
                }
                _ => {}
            }
        }
        if segment.descendant {
            children().for_each(|child| self.search(segment, rest, child.frame));
        }
    }
}

/// The indexes of a slice, by section 2.3.4.2.2 of RFC 9535.
fn slice(start: Option<i64>, end: Option<i64>, step: i64, len: i64) -> impl Iterator<Item = i64> {
    let (low, high) = if step < 0 { (-1, len - 1) } else { (0, len) };
    let bound = |index: i64| (if index < 0 { len + index } else { index }).clamp(low, high);
    let (from, to) = if step < 0 { (high, low) } else { (low, high) };
    let (from, to) = (start.map_or(from, bound), end.map_or(to, bound));
    std::iter::successors(Some(from), move |index| Some(index + step))
        .take_while(move |&index| step > 0 && index < to || step < 0 && index > to)
}
