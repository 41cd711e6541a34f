//! A view, cut to the columns that are asked for and compiled.

use std::sync::Arc;

use super::route::{Route, want_filter, want_path};
use super::tree::{Draft, ROOT, Tree};
use crate::view::path::{Filter, Path, Selector};
use crate::view::{Accessor, Column, Datatype, Embedded, Several, Source, View};

#[derive(Debug)]
pub struct Plan {
    pub view: Arc<View>,
    /// Indexes into the view's columns, all of which read the content of files.
    pub columns: Vec<usize>,
    pub(super) tree: Tree,
    pub(super) embedded: Vec<(Route, super::tree::NodeId)>,
    pub(super) condition: Option<Filter<Route>>,
    pub(super) levels: Vec<Route>,
    pub(super) picks: Vec<Pick>,
}

/// How a column gets its value, given the node of each level. The document is level 0.
#[derive(Debug)]
pub(super) enum Pick {
    /// The usual case: one singular path with a fixed place.
    Slot {
        level: usize,
        offset: u32,
    },
    Routes(Vec<(usize, Route)>, Several),
    Position(usize),
}

fn accessors(column: &Column) -> &[Accessor] {
    if let Source::Accessors(accessors, _) = &column.source { accessors } else { &[] }
}

/// Whether an object or array that the column finds is written out, rather than refused.
fn takes_containers(column: &Column) -> bool {
    matches!(column.datatype, Datatype::Text { .. } | Datatype::Json)
        || column.extract.is_some()
        || matches!(column.source, Source::Accessors(_, Several::Join(_)))
}

impl Plan {
    pub fn new(view: Arc<View>, columns: Vec<usize>) -> Self {
        let chosen = || columns.iter().map(|&index| &view.columns[index]);
        let tree = plant(&view, chosen());

        let mut nodes = vec![ROOT];
        let mut levels = Vec::new();
        for path in &view.levels {
            let from = nodes[levels.len()];
            let (route, node) = Route::compile(&tree, path, from, from);
            levels.push(route);
            nodes.push(node);
        }
        let route =
            |Accessor { level, path }: &Accessor| (*level, Route::compile(&tree, path, nodes[*level], nodes[*level]).0);
        let pick = |column: &Column| match &column.source {
            Source::Position(level) => Pick::Position(*level),
            Source::Accessors(accessors, several) => {
                let routes: Vec<_> = accessors.iter().map(route).collect();
                match (&routes[..], routes[0].1.offset()) {
                    (&[(level, _)], Some(offset)) if !matches!(several, Several::Join(_)) => {
                        Pick::Slot { level, offset }
                    }
                    _ => Pick::Routes(routes, several.clone()),
                }
            }
            _ => unreachable!("a plan has only columns that read content"),
        };
        Self {
            picks: chosen().map(pick).collect(),
            embedded: view
                .embedded
                .iter()
                .map(|Embedded { path, .. }| Route::compile(&tree, path, ROOT, ROOT))
                .collect(),
            condition: view.condition.as_ref().map(|filter| filter.map(&mut |q, _| Route::query(&tree, q, ROOT, ROOT))),
            levels,
            tree,
            columns,
            view,
        }
    }

    /// The names that lead to the array that drives rows, if its elements can be read a few at a time.
    /// They can when nothing but the first level of `from` looks at that array, and at one element at a time.
    pub fn streamed_array(&self) -> Option<Vec<&str>> {
        let view = &self.view;
        let first = &view.levels[0];
        let names: Vec<&str> = (first.segments.iter())
            .map_while(
                |segment| if let Some(Selector::Name(name)) = segment.single() { Some(name.as_str()) } else { None },
            )
            .collect();
        let one_at_a_time = match first.segments.get(names.len()) {
            Some(next) => !next.descendant && matches!(next.selectors[..], [Selector::Wildcard | Selector::Filter(_)]),
            None => view.unwrap,
        };
        let turns_off = |path: &Path| {
            let steps = path.segments.iter().map_while(|segment| segment.single());
            !looks_back(path)
                && steps.zip(&names).any(|(step, name)| !matches!(step, Selector::Name(own) if own == name))
        };
        let mut apart = view.embedded.iter().all(|Embedded { path, .. }| turns_off(path));
        if let Some(condition) = &view.condition {
            condition.map(&mut |query, _| apart &= turns_off(&query.path));
        }
        let mut used = self.columns.iter().flat_map(|&index| accessors(&view.columns[index]));
        let apart = apart && used.all(|accessor| accessor.level > 0 || turns_off(&accessor.path));
        (one_at_a_time && apart && !looks_back(first)).then_some(names)
    }
}

/// Whether a filter in the path uses `$`.
fn looks_back(path: &Path) -> bool {
    let mut found = false;
    for segment in &path.segments {
        segment.map(&mut |query, _| found |= query.from_start || looks_back(&query.path));
    }
    found
}

fn plant<'a>(view: &View, columns: impl Iterator<Item = &'a Column>) -> Tree {
    let mut draft = Draft::new();
    for Embedded { path, .. } in &view.embedded {
        want_path(&mut draft, path, ROOT, ROOT);
    }
    if let Some(condition) = &view.condition {
        want_filter(&mut draft, condition, ROOT);
    }
    let mut nodes = vec![ROOT];
    for (level, path) in view.levels.iter().enumerate() {
        let node = want_path(&mut draft, path, nodes[level], nodes[level]);
        if view.unwrap && path.is_singular() {
            draft.unwrap(node);
        }
        nodes.push(node);
    }
    for column in columns {
        for Accessor { level, path } in accessors(column) {
            let node = want_path(&mut draft, path, nodes[*level], nodes[*level]);
            if takes_containers(column) {
                draft.keep_whole(node);
            }
        }
    }
    draft.finish()
}
