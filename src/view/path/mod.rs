//! RFC 9535 JSONPath, as a syntax tree.
//!
//! The tree is generic over the queries inside its filters, so that `extract` can compile those and keep the rest.

mod iregexp;
mod parse;

use regex::bytes::Regex;

pub use iregexp::compile_iregexp;
pub use parse::{PathError, parse_accessor, parse_filter, parse_path};

#[derive(Debug, Clone, Default)]
pub struct Path {
    pub segments: Vec<Segment<Query>>,
}

#[derive(Debug, Clone)]
pub struct Segment<Q> {
    /// `..`: the selectors apply to the node and to everything below it.
    pub descendant: bool,
    pub selectors: Vec<Selector<Q>>,
}

#[derive(Debug, Clone)]
pub enum Selector<Q> {
    Name(String),
    Index(i64),
    Wildcard,
    Slice { start: Option<i64>, end: Option<i64>, step: i64 },
    Filter(Filter<Q>),
}

/// A path inside a filter.
#[derive(Debug, Clone)]
pub struct Query {
    /// Whether it opens with `$`, the node where the enclosing path starts, rather than `@`.
    pub from_start: bool,
    pub path: Path,
}

#[derive(Debug, Clone)]
pub enum Filter<Q> {
    Any(Vec<Filter<Q>>),
    All(Vec<Filter<Q>>),
    Not(Box<Filter<Q>>),
    Exists(Q),
    Compare(Operand<Q>, Comparison, Operand<Q>),
    /// `match()` and `search()`.
    Matches(Operand<Q>, Pattern<Q>),
}

#[derive(Debug, Clone)]
pub enum Pattern<Q> {
    /// `None` for a literal that is no regex, which matches nothing.
    Literal(Option<Regex>),
    Found {
        text: Operand<Q>,
        whole: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Debug, Clone)]
pub enum Operand<Q> {
    Literal(Literal),
    /// The one node that the query finds: a singular query, or `value()`.
    Value(Q),
    Length(Box<Operand<Q>>),
    Count(Q),
}

#[derive(Debug, Clone)]
pub enum Literal {
    Null,
    Bool(bool),
    /// As written, so that it compares exactly.
    Number(String),
    Text(String),
}

/// What a filter needs of the nodes that a query finds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Presence,
    Content,
}

impl Path {
    /// Whether it has only names and indexes, and so finds one node at most.
    pub fn is_singular(&self) -> bool {
        self.segments.iter().all(|segment| segment.single().is_some())
    }

    /// Whether it opens by stepping into an array.
    pub fn enters_array(&self) -> bool {
        self.segments
            .first()
            .is_some_and(|first| !first.descendant && first.selectors.iter().any(|s| !matches!(s, Selector::Name(_))))
    }
}

impl<Q> Segment<Q> {
    /// The name or index, if the segment is just that.
    pub fn single(&self) -> Option<&Selector<Q>> {
        match self.selectors.as_slice() {
            [only @ (Selector::Name(_) | Selector::Index(_))] if !self.descendant => Some(only),
            _ => None,
        }
    }

    pub fn map<R>(&self, query: &mut dyn FnMut(&Q, Need) -> R) -> Segment<R> {
        let selectors = self.selectors.iter().map(|selector| match selector {
            Selector::Name(name) => Selector::Name(name.clone()),
            Selector::Index(index) => Selector::Index(*index),
            Selector::Wildcard => Selector::Wildcard,
            &Selector::Slice { start, end, step } => Selector::Slice { start, end, step },
            Selector::Filter(filter) => Selector::Filter(filter.map(query)),
        });
        Segment { descendant: self.descendant, selectors: selectors.collect() }
    }
}

impl<Q> Filter<Q> {
    pub fn map<R>(&self, query: &mut dyn FnMut(&Q, Need) -> R) -> Filter<R> {
        match self {
            Filter::Any(parts) => Filter::Any(parts.iter().map(|part| part.map(query)).collect()),
            Filter::All(parts) => Filter::All(parts.iter().map(|part| part.map(query)).collect()),
            Filter::Not(inner) => Filter::Not(Box::new(inner.map(query))),
            Filter::Exists(found) => Filter::Exists(query(found, Need::Presence)),
            Filter::Compare(left, comparison, right) => {
                // No literal is an array or object, so a comparison with one never looks inside either.
                let with_literal = matches!(left, Operand::Literal(_)) || matches!(right, Operand::Literal(_));
                let need = if with_literal { Need::Presence } else { Need::Content };
                Filter::Compare(left.map(need, query), *comparison, right.map(need, query))
            }
            Filter::Matches(text, pattern) => {
                let pattern = match pattern {
                    Pattern::Literal(regex) => Pattern::Literal(regex.clone()),
                    Pattern::Found { text, whole } => {
                        Pattern::Found { text: text.map(Need::Presence, query), whole: *whole }
                    }
                };
                Filter::Matches(text.map(Need::Presence, query), pattern)
            }
        }
    }
}

impl<Q> Operand<Q> {
    fn map<R>(&self, need: Need, query: &mut dyn FnMut(&Q, Need) -> R) -> Operand<R> {
        match self {
            Operand::Literal(literal) => Operand::Literal(literal.clone()),
            Operand::Value(found) => Operand::Value(query(found, need)),
            Operand::Length(inner) => Operand::Length(Box::new(inner.map(Need::Content, query))),
            Operand::Count(found) => Operand::Count(query(found, Need::Presence)),
        }
    }
}
