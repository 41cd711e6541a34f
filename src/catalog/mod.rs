//! The loaded views, by source, and who may read them.

mod user;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};

pub use user::{Grant, User};

use crate::lake::Lake;
use crate::text::{did_you_mean, sql_name};
use crate::view::View;

/// A view, or why its file is faulty. A faulty one never stops the others.
pub type Loaded = Result<Arc<View>, String>;

/// One lake with its views. It is a schema in SQL.
pub struct Source {
    pub name: String,
    pub lake: Lake,
    /// By the name that SQL knows.
    pub views: BTreeMap<String, Loaded>,
}

pub struct Catalog {
    pub sources: Vec<Arc<Source>>,
}

impl Source {
    pub fn load(name: &str, lake: Lake, directory: &Path) -> anyhow::Result<Self> {
        let unreadable =
            || format!("cannot read the views in {}; name a directory of .view files", directory.display());
        let mut files = Vec::new();
        for entry in std::fs::read_dir(directory).with_context(unreadable)? {
            let file = entry.with_context(unreadable)?.path();
            // Editors and archivers leave hidden files such as .#patient.view and ._patient.view.
            let is_hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            if file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("view")) && !is_hidden {
                files.push(file);
            }
        }
        let mut views = BTreeMap::new();
        for file in files {
            let table = sql_name(&file.file_stem().unwrap_or_default().to_string_lossy());
            let loaded = match views.contains_key(&table) {
                true => Err(format!(
                    "{}: another file defines {table} too, since letter case does not count; rename one",
                    file.display()
                )),
                false => View::load(&file).map(Arc::new).map_err(|error| format!("{error:#}")),
            };
            views.insert(table, loaded);
        }
        Ok(Self { name: sql_name(name), lake, views })
    }
}

impl Catalog {
    /// The source whose tables need no schema in front.
    pub fn only_source(&self) -> Option<&Arc<Source>> {
        self.sources.first().filter(|_| self.sources.len() == 1)
    }

    /// Every view's source and name.
    pub fn views(&self) -> impl Iterator<Item = (&Arc<Source>, &String, &Loaded)> {
        self.sources.iter().flat_map(|source| source.views.iter().map(move |(name, view)| (source, name, view)))
    }

    /// Finds `SOURCE.VIEW` or, with one source, `VIEW`.
    pub fn find(&self, written: &str) -> anyhow::Result<(&Arc<Source>, &Loaded)> {
        let qualified = written.split_once('.').map(|(source, view)| (sql_name(source), sql_name(view)));
        let is_meant = |source: &Source, name: &String| match &qualified {
            Some((in_source, view)) if *in_source == source.name => view == name,
            _ => self.only_source().is_some() && sql_name(written) == *name,
        };
        match self.views().find(|(source, name, _)| is_meant(source, name)) {
            Some((source, _, view)) => Ok((source, view)),
            None => {
                let known: Vec<String> =
                    self.views().map(|(source, name, _)| format!("{}.{name}", source.name)).collect();
                bail!("there is no view {written}; {}", did_you_mean(written, known.iter().map(String::as_str)))
            }
        }
    }
}
