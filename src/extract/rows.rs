//! From the frames of one document to rows: `where`, the levels of `from`, and each column's pick.

use std::sync::Arc;

use super::Drain;
use super::builder::{Builders, Refusal};
use super::fault::{Fault, Place};
use super::frames::{Document, Slot, SlotId};
use super::plan::{Pick, Plan};
use super::route::{Found, Key, Route};
use super::value::{Typed, Value, write_json_array};
use crate::view::path::Selector;
use crate::view::{Datatype, Several};

const DRAIN_EVERY: u32 = 16;
const TOO_MANY_STEPS: &str = "a path takes too many steps in this document, or finds the same values too often; \
                              write it with fewer descendant segments (..)";

#[cold]
fn too_many_steps() -> Box<Fault> {
    Fault::new(Place::File, TOO_MANY_STEPS)
}

pub struct Rows {
    pub builders: Builders,
    /// Set while the document holds only a stretch of the array that drives rows: the index of its first element.
    pub stretch: Option<u64>,
    /// The node of each level, the document first. `None` where `outer` keeps a row for nothing.
    nodes: Vec<Option<Found>>,
    /// Buffers that are kept between rows: the nodes found by each level, those found by a column, and two for text.
    level_finds: Vec<Vec<Found>>,
    finds: Vec<SlotId>,
    combined: Vec<u8>,
    scratch: Vec<u8>,
    /// Nodes that levels have found since the drain was called.
    undrained: u32,
}

impl Rows {
    pub fn new(plan: &Arc<Plan>) -> Self {
        let mut nodes = vec![None; plan.levels.len() + 1];
        nodes[0] = Some(Found { frame: 0, key: Key::AsWritten });
        Self {
            builders: Builders::new(&plan.view, &plan.columns),
            stretch: None,
            nodes,
            level_finds: vec![Vec::new(); plan.levels.len()],
            finds: Vec::new(),
            combined: Vec::new(),
            scratch: Vec::new(),
            undrained: 0,
        }
    }

    #[inline]
    pub fn append(&mut self, plan: &Plan, document: &Document, drain: Drain) -> Result<(), Box<Fault>> {
        match &plan.condition {
            Some(condition) if !document.bounded(|| condition.holds(document, 0, 0)).ok_or_else(too_many_steps)? => {
                Ok(())
            }
            _ => self.descend(plan, document, 0, 0, drain),
        }
    }

    /// Applies the path of the next level to the node of this one.
    fn descend(
        &mut self,
        plan: &Plan,
        document: &Document,
        level: usize,
        frame: SlotId,
        drain: Drain,
    ) -> Result<(), Box<Fault>> {
        let route = &plan.levels[level];
        // The usual level, such as `$`, leads to one object.
        if let Some(frame) = route.offset().map(|offset| frame + offset)
            && let Slot::Object { .. } = document.slot(frame)
        {
            return self.enter(plan, document, level + 1, Found { frame, key: Key::AsWritten }, drain);
        }
        let mut finds = std::mem::take(&mut self.level_finds[level]);
        finds.clear();
        let mut note = |found: Found| match document.slot(found.frame) {
            Slot::Null if route.singular => {}
            Slot::Array { list, .. } if route.singular && plan.view.unwrap => {
                let elements = document.children(list).zip(0..);
                finds.extend(elements.map(|((_, frame), index)| Found { frame, key: Key::Index(index) }));
            }
            _ => document.gather(&mut finds, found),
        };
        document.bounded(|| route.select(document, frame, frame, &mut note)).ok_or_else(too_many_steps)?;
        for &found in &finds {
            self.enter(plan, document, level + 1, found, drain)?;
            self.undrained = (self.undrained + 1) % DRAIN_EVERY;
            if self.undrained == 0 && drain(&mut self.builders).is_break() {
                return Err(Fault::new(Place::File, "the reading was broken off"));
            }
        }
        if finds.is_empty() && plan.view.outer && (level > 0 || self.stretch.is_none()) {
            self.nodes[level + 1..].fill(None);
            self.row(plan, document)?;
        }
        self.level_finds[level] = finds;
        Ok(())
    }

    #[inline(always)]
    fn enter(
        &mut self,
        plan: &Plan,
        document: &Document,
        level: usize,
        node: Found,
        drain: Drain,
    ) -> Result<(), Box<Fault>> {
        self.nodes[level] = Some(node);
        if level == plan.levels.len() {
            self.row(plan, document)
        } else {
            self.descend(plan, document, level, node.frame, drain)
        }
    }

    #[inline]
    fn row(&mut self, plan: &Plan, document: &Document) -> Result<(), Box<Fault>> {
        for (index, pick) in plan.picks.iter().enumerate() {
            let pushed = match *pick {
                Pick::Slot { level, offset } => match self.nodes[level] {
                    Some(node) => self.builders.columns[index].push_slot(document, node.frame + offset),
                    None => self.builders.columns[index].push(Value::Null),
                },
                Pick::Routes(ref routes, ref several) => self.push_routed(index, routes, several, document),
                Pick::Position(level) => {
                    let position = self.position(plan, document, level);
                    self.builders.columns[index].push(position)
                }
            };
            if let Err(refusal) = pushed {
                return Err(self.fault(index, pick, *refusal, document));
            }
        }
        self.builders.end_rows(1);
        Ok(())
    }

    #[inline(never)]
    fn push_routed(
        &mut self,
        index: usize,
        routes: &[(usize, Route)],
        several: &Several,
        document: &Document,
    ) -> Result<(), Box<Refusal>> {
        let (builder, finds) = (&mut self.builders.columns[index], &mut self.finds);
        let is_null = |frame: &SlotId| matches!(document.slot(*frame), Slot::Null);
        let mut singular = true;
        for (level, route) in routes {
            finds.clear();
            singular = true;
            if let Some(node) = self.nodes[*level] {
                singular = route.singular;
                let select =
                    || route.select(document, node.frame, node.frame, &mut |found| document.gather(finds, found.frame));
                if document.bounded(select).is_none() {
                    return Err(Refusal::of_path(TOO_MANY_STEPS));
                }
            }
            if !finds.iter().all(is_null) {
                break;
            }
        }
        self.combined.clear();
        let value = match (several, &finds[..]) {
            (Several::Refuse, _) if !singular && builder.datatype() == Datatype::Json => {
                let written = write_json_array(finds.iter().map(|frame| document.found(*frame)), &mut self.combined);
                written.map(|()| Value::Json(&self.combined)).map_err(|error| error.to_string())
            }
            (_, []) => Ok(Value::Null),
            (Several::Refuse, [frame]) | (Several::First, [frame, ..]) | (Several::Last, [.., frame]) => {
                Ok(document.found(*frame))
            }
            (Several::Refuse, _) => Err(format!(
                "the path finds {} values; add \"pick\": \"first\" or \"last\", or \"join\", or let them drive rows in \"from\"",
                finds.len()
            )),
            (Several::Join(_), _) if finds.iter().all(is_null) => Ok(Value::Null),
            (Several::Join(separator), _) => {
                let joined = finds.iter().filter(|frame| !is_null(frame)).enumerate().try_for_each(|(index, frame)| {
                    self.combined.extend_from_slice(if index > 0 { separator.as_bytes() } else { b"" });
                    document.found(*frame).text(&mut self.scratch).map(|text| self.combined.extend_from_slice(text))
                });
                joined.map(|()| Value::Text(&self.combined)).map_err(|error| error.to_string())
            }
        };
        match value {
            Ok(value) => builder.push(value),
            Err(problem) => builder.refuse(problem, None),
        }
    }

    fn position<'a>(&self, plan: &'a Plan, document: &'a Document, level: usize) -> Value<'a> {
        let integer = |index: i64| Value::Typed(Typed::Integer(index));
        let (Some(node), Some(above)) = (self.nodes[level], level.checked_sub(1)) else { return Value::Null };
        let segments = &plan.view.levels[above].segments;
        match node.key {
            Key::Name(name) => Value::Text(document.bytes(name)),
            Key::Index(index) => {
                let in_stretch = level == 1 && segments.iter().rev().skip(1).all(|segment| segment.single().is_some());
                integer(i64::from(index) + self.stretch.filter(|_| in_stretch).unwrap_or(0) as i64)
            }
            Key::AsWritten => match segments.last().and_then(|last| last.single()) {
                Some(Selector::Name(name)) => Value::Text(name.as_bytes()),
                Some(Selector::Index(index)) => integer(*index),
                _ => self.position(plan, document, above),
            },
        }
    }

    /// Places the fault at the value or, if that was not in the file as such, at the nearest node around it.
    #[cold]
    fn fault(&self, index: usize, pick: &Pick, refusal: Refusal, document: &Document) -> Box<Fault> {
        let value = match *pick {
            Pick::Slot { level, offset } => self.nodes[level].map(|node| node.frame + offset),
            Pick::Routes(..) => self.finds.first().copied(),
            Pick::Position(_) => None,
        };
        let around = self.nodes.iter().rev().flatten().map(|node| node.frame);
        let offset = value.into_iter().chain(around).find_map(|frame| document.slot(frame).offset());
        self.builders.columns[index].fault(refusal, offset.map_or(Place::File, Place::Offset))
    }
}
