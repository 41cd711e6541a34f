//! Reads a document that is too large to hold, in two passes.
//!
//! The first checks it, and keeps its *outline*: the document without the members that no path wants, and with a hole
//! for the array that drives rows. That array's elements are set aside in *stretches*. The second pass puts each
//! stretch into the hole and reads the result as an ordinary document, so parents that follow the array are known.

use std::sync::Arc;

use super::scan::{self, Breach, BreachKind, Next, Scan, breach, byte, space_end};
use super::{checked_utf8, fault_of, walk};
use crate::extract::tree::{NodeId, ROOT};
use crate::extract::{Extractor, Fault, MAX_HELD_BYTES, Place, Plan};

/// A container that has not ended after so many bytes is entered, rather than waited for.
const ENTER_AFTER: usize = 64 << 10;

pub struct Outline {
    plan: Arc<Plan>,
    /// The names that lead to the array that drives rows, if it can be read in stretches.
    streamed: Option<Vec<String>>,
    /// The containers around the document.
    depth: usize,
    open: Vec<Container>,
    expects: Expects,
    text: Vec<u8>,
    /// The line in the file of each value that was copied into `text`, by its offset there.
    lines: Vec<(usize, u64)>,
    hole: Option<usize>,
    stretches: Vec<Stretch>,
    bytes_aside: u64,
}

/// Whole elements, with commas between them.
#[derive(Debug, Clone, Copy)]
pub struct Stretch {
    /// Its place among the bytes that were set aside.
    pub offset: u64,
    pub len: usize,
    line: u64,
    first_index: u64,
}

#[derive(Clone, Copy)]
struct Container {
    closer: u8,
    /// `None` if no path wants it.
    node: Option<NodeId>,
    /// Whether it is the array that drives rows, or lies on the way there.
    on_the_way: bool,
    children: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Expects {
    Child,
    ChildOrEnd,
    CommaOrEnd,
    Nothing,
}

/// Counts the lines of one piece, going forwards only.
struct Lines<'a> {
    data: &'a [u8],
    counted: usize,
    line: u64,
}

impl Lines<'_> {
    fn at(&mut self, offset: usize) -> u64 {
        self.line += count_lines(&self.data[std::mem::replace(&mut self.counted, offset)..offset]);
        self.line
    }
}

pub fn count_lines(data: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', data).count() as u64
}

impl Outline {
    pub fn new(plan: Arc<Plan>, in_array: bool) -> Self {
        Self {
            streamed: plan.streamed_array().map(|names| names.into_iter().map(str::to_owned).collect()),
            plan,
            depth: in_array.into(),
            open: Vec::new(),
            expects: Expects::Child,
            text: Vec::new(),
            lines: Vec::new(),
            hole: None,
            stretches: Vec::new(),
            bytes_aside: 0,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.expects == Expects::Nothing
    }

    pub fn stretches(&self) -> &[Stretch] {
        &self.stretches
    }

    /// Takes what it can of the document's next bytes, which start on `line`, and returns how many that was.
    /// The caller must keep all that is added to `aside`, in order.
    pub fn feed<'a>(
        &mut self,
        data: &'a [u8],
        line: u64,
        ends_file: bool,
        aside: &mut Vec<&'a [u8]>,
    ) -> Result<usize, Box<Fault>> {
        let data = checked_utf8(data, ends_file)?;
        let (mut at, mut lines) = (0, Lines { data, counted: 0, line });
        while !self.is_complete() {
            at = space_end(data, at);
            match self.advance(data, at, &mut lines, aside) {
                Ok(next) => at = next,
                Err(Breach { kind: BreachKind::End, .. }) if !ends_file => break,
                Err(breach) => return Err(fault_of(data, breach)),
            }
        }
        if self.text.len() > MAX_HELD_BYTES || at == 0 && data.len() + 4 > MAX_HELD_BYTES {
            let problem = format!(
                "more than {} MiB of one document would be held at once; split it, or let \"from\" step through its large array",
                MAX_HELD_BYTES >> 20
            );
            return Err(Fault::new(Place::Offset(at), problem));
        }
        Ok(at)
    }

    /// Takes one step, or none if the data ends first.
    fn advance<'a>(&mut self, data: &'a [u8], at: usize, lines: &mut Lines, aside: &mut Vec<&'a [u8]>) -> Scan {
        let Some(&parent) = self.open.last() else { return self.value(data, (at, at), Some(ROOT), true, lines) };
        let next = match self.expects {
            Expects::CommaOrEnd => scan::next_child(data, at, parent.closer)?,
            Expects::ChildOrEnd if byte(data, at) == parent.closer => Next::Closed(at + 1),
            _ if parent.on_the_way && parent.closer == b']' => return self.stretch(data, at, lines, aside),
            _ => return self.child(data, at, parent, lines),
        };
        match next {
            Next::Child(start) => {
                self.expects = Expects::Child;
                Ok(start)
            }
            Next::Closed(end) => {
                self.text.extend(parent.node.map(|_| parent.closer));
                self.open.pop();
                self.expects = if self.open.is_empty() { Expects::Nothing } else { Expects::CommaOrEnd };
                Ok(end)
            }
        }
    }

    fn child(&mut self, data: &[u8], at: usize, parent: Container, lines: &mut Lines) -> Scan {
        let node = parent.node.map(|node| &self.plan.tree[node]);
        let (index, level) = (parent.children, self.open.len() - 1);
        if parent.closer == b']' {
            // Unwanted elements before a wanted one are kept too, so that indexes stay true.
            let wanted = node.and_then(|node| {
                let fixed = node.element(index).map(|child| child.node);
                node.any_element.or(fixed).or(parent.node.filter(|_| index < node.elements_end()))
            });
            return self.value(data, (at, at), wanted, false, lines);
        }
        let (name, start) = scan::name(data, at)?;
        let wanted = node.and_then(|node| node.any_member.or(walk::member(node, data, name).map(|child| child.node)));
        let leads_on = |names: &Vec<String>| names[level].as_bytes() == name.decoded(data);
        let on_the_way = parent.on_the_way && self.streamed.as_ref().is_some_and(leads_on);
        self.value(data, (at, start), wanted, on_the_way, lines)
    }

    /// Copies, drops or enters the value at `start`. Its name, if it has one, begins at `at`.
    fn value(
        &mut self,
        data: &[u8],
        (at, start): (usize, usize),
        node: Option<NodeId>,
        on_the_way: bool,
        lines: &mut Lines,
    ) -> Scan {
        let (opener, level) = (byte(data, start), self.open.len());
        let leads_on = |names: &Vec<String>| opener == if level == names.len() { b'[' } else { b'{' };
        let streams = on_the_way && self.streamed.as_ref().is_some_and(leads_on);
        let whole =
            if streams { Err(breach(data, data.len(), BreachKind::End)) } else { self.whole_value(data, start) };
        let (end, entered) = match whole {
            Ok(end) => (end, false),
            Err(Breach { kind: BreachKind::End, .. })
                if streams || matches!(opener, b'{' | b'[') && data.len() - start > ENTER_AFTER =>
            {
                scan::first_child(data, start, self.depth + level, 0)?;
                (start + 1, true)
            }
            Err(breach) => return Err(breach),
        };

        if node.is_some() {
            self.text.extend((level > 0 && !self.ends_in_opener()).then_some(b','));
            self.lines.push((self.text.len(), lines.at(at)));
            self.text.extend_from_slice(&data[at..end]);
        }
        if on_the_way {
            // Of a repeated key the last wins.
            self.hole = (streams && opener == b'[').then_some(self.text.len());
            self.stretches.clear();
        }
        if let Some(parent) = self.open.last_mut() {
            parent.children += 1;
        }
        self.expects = if level == 0 { Expects::Nothing } else { Expects::CommaOrEnd };
        if entered {
            let closer = if opener == b'{' { b'}' } else { b']' };
            self.open.push(Container { closer, node, on_the_way: streams, children: 0 });
            self.expects = Expects::ChildOrEnd;
        }
        Ok(end)
    }

    fn ends_in_opener(&self) -> bool {
        matches!(self.text.last(), Some(b'{' | b'['))
    }

    /// The end of a value. A number that touches the end of the data may go on, so it counts as unfinished.
    fn whole_value(&self, data: &[u8], start: usize) -> Scan {
        match scan::value_end(data, start, self.depth + self.open.len())? {
            end if end == data.len() && data[end - 1].is_ascii_digit() => Err(breach(data, end, BreachKind::End)),
            end => Ok(end),
        }
    }

    /// Sets aside as many whole elements as the data holds.
    fn stretch<'a>(&mut self, data: &'a [u8], start: usize, lines: &mut Lines, aside: &mut Vec<&'a [u8]>) -> Scan {
        const LONGEST: usize = 1 << 20;
        let (mut end, mut count) = (self.whole_value(data, start)?, 1);
        while end - start < LONGEST
            && let Ok(Next::Child(next)) = scan::next_child(data, end, b']')
            && let Ok(next_end) = self.whole_value(data, next)
        {
            (end, count) = (next_end, count + 1);
        }
        let array = self.open.last_mut().expect("the array is open");
        let (len, first_index) = (end - start, array.children as u64);
        array.children += count;
        self.stretches.push(Stretch { offset: self.bytes_aside, len, line: lines.at(start), first_index });
        self.bytes_aside += len as u64;
        aside.push(&data[start..end]);
        self.expects = Expects::CommaOrEnd;
        Ok(end)
    }

    fn line_of(&self, offset: usize) -> u64 {
        let (start, line) = self.lines[self.lines.partition_point(|(start, _)| *start <= offset) - 1];
        line + count_lines(&self.text[start..offset])
    }
}

impl Extractor {
    /// Appends the rows of the outline with one stretch in its hole.
    ///
    /// With none, the outline is read as it stands. That gives all the rows if there are no stretches, and the
    /// row that `outer` keeps if the stretches gave none.
    pub fn outlined(
        &mut self,
        outline: &Outline,
        stretch: Option<(Stretch, &[u8])>,
        drain: crate::extract::Drain,
    ) -> Result<(), Box<Fault>> {
        let (hole, elements) = (outline.hole.unwrap_or(0), stretch.map_or(&[][..], |(_, elements)| elements));
        let document = match stretch {
            Some(_) => std::borrow::Cow::Owned([&outline.text[..hole], elements, &outline.text[hole..]].concat()),
            None => outline.text.as_slice().into(),
        };
        self.rows.stretch = stretch.map(|(stretch, _)| stretch.first_index);
        let walked = self.walk_document(&document, 0, false, true).map_err(Box::from);
        let done = walked.and_then(|_| self.finish_document(&document, drain));
        self.rows.stretch = None;
        done.map_err(|mut fault| {
            let offset = if let Place::Offset(offset) = fault.place { offset } else { 0 };
            fault.place = Place::Line(match (offset.checked_sub(hole), stretch) {
                (Some(inside), Some((stretch, _))) if inside < elements.len() => {
                    stretch.line + count_lines(&elements[..inside])
                }
                (Some(_), _) => outline.line_of(offset - elements.len()),
                (None, _) => outline.line_of(offset),
            });
            fault
        })
    }
}
