//! The loaded views, by source, and who may read them.

mod password;
mod user;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};

pub use password::Verifier;
pub use user::{Grant, User};

use crate::lake::Lake;
use crate::text::{did_you_mean, read_text, sql_name};
use crate::view::View;

/// A view, or why its file is faulty. A faulty one never stops the others.
pub type Loaded = Result<Arc<View>, String>;

/// What follows the fault of an edit.
pub const KEPT: &str = " (the last good version is still served)";

/// One lake with its views. It is a schema in SQL.
pub struct Source {
    pub name: String,
    pub lake: Lake,
    pub directory: PathBuf,
    /// By the name that SQL knows.
    pub views: BTreeMap<String, Loaded>,
    pub queries: BTreeMap<String, Result<SqlFile, String>>,
    /// Why a file is not used, though a view of its name is.
    pub set_aside: BTreeMap<String, String>,
    texts: Vec<(PathBuf, Option<Vec<u8>>)>,
}

/// A view that is a query on other views.
#[derive(Debug, Clone, PartialEq)]
pub struct SqlFile {
    pub path: PathBuf,
    pub sql: String,
}

pub struct Catalog {
    pub sources: Vec<Arc<Source>>,
}

impl Source {
    pub fn load(name: &str, lake: Lake, directory: &Path) -> anyhow::Result<Self> {
        let files = Self::files(directory).with_context(|| {
            format!("cannot read the views in {}; name a directory of .view files", directory.display())
        })?;
        let texts = files.iter().map(|file| (file.clone(), std::fs::read(file).ok())).collect();
        let views = by_name(&files, "view", |file| View::load(file).map(Arc::new));
        let mut queries = by_name(&files, "sql", |file| Ok(SqlFile { path: file.to_owned(), sql: read_text(file)? }));
        let shadowed = queries.extract_if(.., |name, _| views.contains_key(name));
        let set_aside = shadowed.map(|(name, _)| {
            (name.clone(), format!("{name}.sql is not used, since {name}.view has its name; rename one"))
        });
        let (name, set_aside) = (sql_name(name), set_aside.collect());
        Ok(Self { name, lake, directory: directory.to_owned(), views, queries, set_aside, texts })
    }

    /// The `.view` and `.sql` files, in order.
    pub fn files(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
        let mut files =
            std::fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
        // Editors and archivers leave hidden files such as .#patient.view and ._patient.view.
        files.retain(|file| file.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
        files.retain(|file| has_extension(file, "view") || has_extension(file, "sql"));
        files.sort();
        Ok(files)
    }

    /// As its files are now. A view whose edit is faulty stays as it was.
    pub fn reloaded(&self) -> anyhow::Result<Self> {
        let mut new = Self::load(&self.name, self.lake.clone(), &self.directory)?;
        for (name, view) in &mut new.views {
            if let (Err(fault), Some(good @ Ok(_))) = (&*view, self.views.get(name)) {
                new.set_aside.insert(name.clone(), format!("{fault}{KEPT}"));
                view.clone_from(good);
            }
        }
        Ok(new)
    }

    pub fn has_texts_of(&self, other: &Self) -> bool {
        self.texts == other.texts
    }
}

fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

fn by_name<T>(
    files: &[PathBuf],
    extension: &str,
    load: impl Fn(&Path) -> anyhow::Result<T>,
) -> BTreeMap<String, Result<T, String>> {
    let mut found = BTreeMap::new();
    for file in files.iter().filter(|file| has_extension(file, extension)) {
        let table = sql_name(&file.file_stem().unwrap_or_default().to_string_lossy());
        let loaded = match found.contains_key(&table) {
            true => Err(format!(
                "{}: another file defines {table} too, since letter case does not count; rename one",
                file.display()
            )),
            false => load(file).map_err(|error| format!("{error:#}")),
        };
        found.insert(table, loaded);
    }
    found
}

impl Catalog {
    /// The source whose tables need no schema in front.
    pub fn only_source(&self) -> Option<&Arc<Source>> {
        self.sources.first().filter(|_| self.sources.len() == 1)
    }

    pub fn source(&self, name: &str) -> Option<&Arc<Source>> {
        self.sources.iter().find(|source| source.name == name)
    }

    /// Every view's source and name.
    pub fn views(&self) -> impl Iterator<Item = (&Arc<Source>, &String, &Loaded)> {
        self.sources.iter().flat_map(|source| source.views.iter().map(move |(name, view)| (source, name, view)))
    }

    /// Finds `SOURCE.VIEW` or, with one source, `VIEW`.
    pub fn find(&self, written: &str) -> anyhow::Result<(&Arc<Source>, &str)> {
        let qualified = written.split_once('.').map(|(source, view)| (sql_name(source), sql_name(view)));
        let is_meant = |source: &Source, name: &String| match &qualified {
            Some((in_source, view)) if *in_source == source.name => view == name,
            _ => self.only_source().is_some() && sql_name(written) == *name,
        };
        match self.views().find(|(source, name, _)| is_meant(source, name)) {
            Some((source, name, _)) => Ok((source, name)),
            None if self.sources.iter().any(|source| source.queries.keys().any(|name| is_meant(source, name))) => {
                bail!("{written} is a SQL view, which can only be queried; name a .view file")
            }
            None => {
                let known: Vec<String> =
                    self.views().map(|(source, name, _)| format!("{}.{name}", source.name)).collect();
                bail!("there is no view {written}; {}", did_you_mean(written, known.iter().map(String::as_str)))
            }
        }
    }
}
