//! The walker for Avro: decodes a record in place, checks all of it, and keeps what the tree asks for.

use std::sync::Arc;

use arrow::datatypes::i256;
use wide::u8x32;

use super::cursor::{Cursor, Damage, Decoded};
use super::schema::{Content, Count, MAX_SCALE, Schema, Type, TypeId};
use crate::extract::MAX_DEPTH;
use crate::extract::frames::{Frames, List, OpenList, SIDE, Slot, SlotId, Span};
use crate::extract::tree::{Child, NodeId, Tree};
use crate::extract::value::Typed;
use crate::notation;

/// Avro has no lines, so its slots say that they stand nowhere.
const NOWHERE: u32 = SIDE;

/// A schema bound to the tree: what to do with each value, with no name left to look up.
pub struct Binding {
    pub schema: Arc<Schema>,
    steps: Vec<Step>,
}

/// A type, as one node of the tree reads it, or as it is skipped.
struct Step {
    kind: TypeId,
    form: Form,
    node: Option<NodeId>,
    width: u32,
    /// For each field or branch, or for any item and then for those that paths name.
    parts: Vec<Part>,
}

/// The usual types, told apart without a look into the schema.
#[derive(Clone, Copy)]
enum Form {
    Union,
    String,
    Integer,
    Double,
    Null,
    Record,
    Array,
    Map,
    Other,
}

#[derive(Clone, Copy)]
struct Part {
    step: u32,
    offset: u32,
}

impl Binding {
    pub fn new(schema: Arc<Schema>, tree: &Tree, root: NodeId) -> Self {
        let mut steps: Vec<Step> = Vec::new();
        let mut wanted = vec![(schema.root, Some(root))];
        let mut known = std::collections::HashMap::from([(wanted[0], 0)]);
        while let Some(&(kind, id)) = wanted.get(steps.len()) {
            let node = id.map(|id| &tree[id]);
            let mut part = |kind: TypeId, node: Option<NodeId>, offset: u32| {
                let step = *known.entry((kind, node)).or_insert_with(|| {
                    wanted.push((kind, node));
                    wanted.len() as u32 - 1
                });
                Part { step, offset }
            };
            let mut child = |kind: TypeId, any: Option<NodeId>, fixed: Option<Child>| {
                part(kind, any.or(fixed.map(|child| child.node)), fixed.map_or(0, |child| child.offset))
            };
            let (any_member, any_element) = node.map_or((None, None), |node| (node.any_member, node.any_element));
            let parts = match &schema.types[kind as usize] {
                Type::Union(branches) => branches.iter().map(|&branch| child(branch, id, None)).collect(),
                Type::Record(fields) => (fields.iter())
                    .map(|(name, kind)| child(*kind, any_member, node.and_then(|node| node.member(name.as_bytes()))))
                    .collect(),
                &Type::Array(item) | &Type::Map(item) => {
                    let any =
                        if matches!(schema.types[kind as usize], Type::Map(_)) { any_member } else { any_element };
                    let mut parts = vec![child(item, any, None)];
                    parts.extend(
                        node.into_iter().flat_map(|node| node.children()).map(|fixed| child(item, None, Some(fixed))),
                    );
                    parts
                }
                _ => Vec::new(),
            };
            let form = match schema.types[kind as usize] {
                Type::Union(_) => Form::Union,
                Type::String => Form::String,
                Type::Integer(Count::Plain) => Form::Integer,
                Type::Double => Form::Double,
                Type::Null => Form::Null,
                Type::Record(_) => Form::Record,
                Type::Array(_) => Form::Array,
                Type::Map(_) => Form::Map,
                _ => Form::Other,
            };
            steps.push(Step { kind, form, node: id, width: node.map_or(0, |node| node.width), parts });
        }
        Self { schema, steps }
    }
}

pub struct Walker<'a> {
    pub cursor: Cursor<'a>,
    pub binding: &'a Binding,
    pub tree: &'a Tree,
    pub frames: &'a mut Frames,
    /// How many more containers and items may come. Some take no bytes, so the data's end would not stop them.
    pub fuel: u64,
}

impl<'a> Walker<'a> {
    pub fn record(&mut self) -> Decoded<()> {
        self.burn(1)?;
        self.value(Part { step: 0, offset: 0 }, 0, 0)
    }

    #[inline(always)]
    fn burn(&mut self, values: u64) -> Decoded<()> {
        self.fuel = self.fuel.checked_sub(values).ok_or(Damage::TooManyValues)?;
        Ok(())
    }

    /// The span of the bytes that were just read.
    #[inline(always)]
    fn span(&self, bytes: &[u8]) -> Span {
        Span { start: (self.cursor.at - bytes.len()) as u32, end: self.cursor.at as u32 }
    }

    /// For the bytes that were just read. Short ones are told at one look, without a loop.
    #[inline(always)]
    fn is_ascii(&self, text: &[u8]) -> bool {
        match self.cursor.data[..self.cursor.at].last_chunk() {
            Some(chunk) if text.len() <= 32 => {
                u64::from(u8x32::from_array(*chunk).to_bitmask()) >> (32 - text.len()) == 0
            }
            _ => text.is_ascii(),
        }
    }

    #[inline(always)]
    fn string(&mut self) -> Decoded<&'a [u8]> {
        let text = self.cursor.bytes()?;
        if self.is_ascii(text) || simdutf8::basic::from_utf8(text).is_ok() { Ok(text) } else { Err(Damage::NotUtf8) }
    }

    #[inline(always)]
    fn value(&mut self, part: Part, parent: SlotId, depth: usize) -> Decoded<()> {
        let binding = self.binding;
        let (mut step, frame) = (&binding.steps[part.step as usize], parent + part.offset);
        loop {
            let keep = |frames: &mut Frames, slot| step.node.map_or((), |_| frames.put(frame, step.width, slot));
            match step.form {
                Form::Union => {
                    let branch = step.parts.get(self.cursor.size()?).ok_or(Damage::Malformed)?;
                    step = &binding.steps[branch.step as usize];
                    continue;
                }
                Form::String => {
                    let text = self.string()?;
                    let span = self.span(text);
                    keep(self.frames, Slot::Text { at: NOWHERE, span });
                }
                Form::Integer => keep(self.frames, Slot::Typed(Typed::Integer(self.cursor.long()?))),
                Form::Double => keep(self.frames, Slot::Typed(Typed::Double(f64::from_le_bytes(self.cursor.array()?)))),
                Form::Null => keep(self.frames, Slot::Null),
                Form::Record => self.fields(step, frame, depth)?,
                Form::Array => self.items::<false>(step, frame, depth)?,
                Form::Map => self.items::<true>(step, frame, depth)?,
                Form::Other => {
                    let slot = self.other_scalar(&binding.schema.types[step.kind as usize], step.node.is_some())?;
                    keep(self.frames, slot);
                }
            }
            return Ok(());
        }
    }

    fn other_scalar(&mut self, kind: &Type, kept: bool) -> Decoded<Slot> {
        Ok(match *kind {
            Type::Boolean => match self.cursor.array()? {
                [value @ (0 | 1)] => Slot::Bool { at: NOWHERE, value: value == 1 },
                _ => return Err(Damage::Malformed),
            },
            Type::Float => Slot::Typed(Typed::Float(f32::from_le_bytes(self.cursor.array()?))),
            Type::Integer(count) => Slot::Typed(counted(self.cursor.long()?, count).ok_or(Damage::Malformed)?),
            Type::Enum(ref symbols) => {
                let symbol = symbols.get(self.cursor.size()?).ok_or(Damage::Malformed)?;
                let symbol = if kept { symbol.as_bytes() } else { b"" };
                Slot::Text { at: NOWHERE, span: self.aside(symbol)? }
            }
            Type::Bytes(size, content) => {
                let bytes = match size {
                    Some(size) => self.cursor.take(size)?,
                    None => self.cursor.bytes()?,
                };
                if kept { self.bytes_slot(bytes, content)? } else { Slot::Null }
            }
            _ => unreachable!("`value` reads the other types"),
        })
    }

    /// Copies a name or symbol from the schema, which a few bytes of data can ask for many times over.
    fn aside(&mut self, text: &[u8]) -> Decoded<Span> {
        if self.frames.side.len() > crate::extract::MAX_HELD_BYTES {
            return Err(Damage::TooManyValues);
        }
        Ok(self.frames.aside(|side| side.extend_from_slice(text)))
    }

    fn bytes_slot(&mut self, bytes: &[u8], content: Content) -> Decoded<Slot> {
        let text = |span| Slot::Text { at: NOWHERE, span };
        let (unscaled, scale) = match content {
            Content::Plain => return Ok(Slot::Bytes(self.span(bytes))),
            Content::Uuid => return Ok(text(self.frames.aside(|side| write_uuid(bytes, side)))),
            Content::Duration => return Ok(text(self.frames.aside(|side| write_duration(bytes, side)))),
            Content::Decimal { scale } => (bytes, scale),
            Content::BigDecimal => {
                let mut inner = Cursor::new(bytes);
                (inner.bytes()?, inner.long()?)
            }
        };
        let unscaled = from_twos_complement(unscaled).filter(|_| scale.unsigned_abs() <= MAX_SCALE);
        let unscaled = unscaled.ok_or(Damage::HugeDecimal)?;
        self.aside(b"")?;
        Ok(Slot::Number(self.frames.aside(|side| match unscaled.to_i128() {
            Some(small) => notation::write_decimal(itoa::Buffer::new().format(small), scale, side),
            None => notation::write_decimal(&unscaled.to_string(), scale, side),
        })))
    }

    #[inline(always)]
    fn open(&mut self, step: &Step, frame: SlotId, depth: usize, empty: Slot) -> Decoded<()> {
        if depth >= MAX_DEPTH {
            return Err(Damage::Depth);
        }
        if step.node.is_some() {
            self.frames.put(frame, step.width, empty);
        }
        self.burn(1)
    }

    #[inline(always)]
    fn append(&mut self, open: &mut OpenList, name: Span, node: NodeId) -> Decoded<SlotId> {
        self.frames.append(open, name, self.tree[node].width).ok_or(Damage::TooManyValues)
    }

    fn fields(&mut self, step: &Step, frame: SlotId, depth: usize) -> Decoded<()> {
        self.open(step, frame, depth, Slot::Object { at: NOWHERE, list: List::default() })?;
        if let Some(any) = step.node.and_then(|node| self.tree[node].any_member) {
            return self.listed_fields(step, any, frame, depth);
        }
        for &part in &step.parts {
            self.value(part, frame, depth + 1)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn listed_fields(&mut self, step: &Step, any: NodeId, frame: SlotId, depth: usize) -> Decoded<()> {
        let Type::Record(fields) = &self.binding.schema.types[step.kind as usize] else {
            unreachable!("the form says so")
        };
        let mut open = OpenList::default();
        for (&part, (name, _)) in step.parts.iter().zip(fields) {
            let name = self.aside(name.as_bytes())?;
            let child = self.append(&mut open, name, any)?;
            self.value(part, child, depth + 1)?;
        }
        self.frames.slots[frame as usize] = Slot::Object { at: NOWHERE, list: open.list };
        Ok(())
    }

    fn items<const IS_MAP: bool>(&mut self, step: &Step, frame: SlotId, depth: usize) -> Decoded<()> {
        let container =
            |list| if IS_MAP { Slot::Object { at: NOWHERE, list } } else { Slot::Array { at: NOWHERE, list } };
        self.open(step, frame, depth, container(List::default()))?;
        let node = step.node.map(|node| &self.tree[node]);
        let any = node.and_then(|node| if IS_MAP { node.any_member } else { node.any_element });
        let (mut open, mut index) = (OpenList::default(), 0);
        while let count @ 1.. = self.cursor.items()? {
            self.burn(count)?;
            for _ in 0..count {
                let name = if IS_MAP { self.string()? } else { &[] };
                let (part, parent) = match any {
                    Some(any) => (step.parts[0], self.append(&mut open, self.span(name), any)?),
                    None => {
                        let fixed = node.and_then(|node| if IS_MAP { node.member(name) } else { node.element(index) });
                        let part = fixed.and_then(|fixed| step.parts.iter().find(|part| part.offset == fixed.offset));
                        (*part.unwrap_or(&step.parts[0]), frame)
                    }
                };
                self.value(part, parent, depth + 1)?;
                index += 1;
            }
        }
        if let Some(any) = any {
            let width = self.tree[any].width;
            let list = if IS_MAP { self.frames.without_repeats(self.cursor.data, open.list, width) } else { open.list };
            self.frames.slots[frame as usize] = container(list);
        }
        Ok(())
    }
}

fn counted(number: i64, count: Count) -> Option<Typed> {
    Some(match count {
        Count::Plain => Typed::Integer(number),
        Count::Days => Typed::Date(number.try_into().ok()?),
        Count::Time(unit) => Typed::Time(number.saturating_mul(unit)),
        Count::Timestamp { digits, utc } => Typed::Timestamp { ticks: number, digits, utc },
    })
}

/// `None` if the big-endian number needs more than 256 bits.
fn from_twos_complement(bytes: &[u8]) -> Option<i256> {
    let sign = if bytes.first().is_some_and(|first| *first >= 0x80) { 0xff } else { 0 };
    let (padding, digits) = bytes.split_at(bytes.len().saturating_sub(32));
    let mut wide = [sign; 32];
    wide[32 - digits.len()..].copy_from_slice(digits);
    (padding.iter().all(|byte| *byte == sign) && wide[0] >> 7 == sign >> 7).then(|| i256::from_be_bytes(wide))
}

fn write_uuid(bytes: &[u8], out: &mut Vec<u8>) {
    for group in [0..4, 4..6, 6..8, 8..10, 10..16] {
        out.extend((group.start > 0).then_some(b'-'));
        notation::write_hex(&bytes[group], out);
    }
}

/// Months, days and milliseconds, as an ISO 8601 duration.
fn write_duration(bytes: &[u8], out: &mut Vec<u8>) {
    let [months, days, millis] = std::array::from_fn(|part| u32::from_le_bytes(bytes.as_chunks().0[part]));
    out.extend_from_slice(format!("P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000).as_bytes());
}
