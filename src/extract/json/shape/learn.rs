//! Adds the steps of one checked record to a shape.

use super::{MAX_STEPS, MAX_STRETCH, NO_STEP, Opening, Shape, Step, Target, Then, Turn, lists};
use crate::extract::json::scan::{self, Scan, byte};
use crate::extract::json::walk::member;
use crate::extract::tree::{Child, Node, NodeId, Tree};

const MAX_STEPS_FROM_ONE_STATE: usize = 8;

impl Shape {
    pub(super) fn learn(&mut self, data: &[u8], at: usize, tree: &Tree, node: NodeId) {
        if self.steps.is_empty() {
            self.steps.push(Step::unknown());
        }
        if self.steps.len() < MAX_STEPS && self.places.len() < MAX_STEPS {
            let mut lesson = Lesson { shape: self, data, tree, state: Some(0), stretch_start: at, opens: Vec::new() };
            let root = Target { node, offset: 0, width: tree[node].width };
            if let Ok(end) = lesson.value(at, 0, Some(root), 0) {
                lesson.step(end, Then::End, None, 0);
            }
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
        self.shape.spans_lines |= stretch.contains(&b'\n') || matches!(then, Then::Listing { .. });
        let Shape { steps, states, .. } = &mut *self.shape;
        let Some(state) = self.state.take().filter(|_| stretch.len() <= MAX_STRETCH && steps.len() < MAX_STEPS) else {
            return;
        };
        let following = |&index: &u32| Some(steps[index as usize].otherwise).filter(|&other| other != NO_STEP);
        let siblings: Vec<u32> = std::iter::successors(Some(state), following).collect();
        let mut known = siblings.iter().map(|&index| &steps[index as usize]);
        if let Some(known) = known.find(|step| {
            (step.then == then || then == Then::Text && matches!(step.then, Then::SizedText { .. }))
                && *step.stretch == *stretch
        }) {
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
