//! Compares a listing with the ledger.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use futures::TryStreamExt;

use super::marks::{Absence, Differences, Mark};
use crate::lake::{Entry, Lake, LakeError};
use crate::target::Ledger;
use crate::view::View;

pub struct Comparison {
    /// What the listing has not shown yet.
    unseen: Ledger,
    pub known: usize,
    /// Each path with its size.
    changed: Vec<(String, u64)>,
    to_rewrite: Vec<(String, u64)>,
    /// Whether it has no file at all, not even one that the view does not take. Only a full listing tells.
    pub is_lake_empty: bool,
    pub tallies: Vec<Tally>,
}

/// The files below one directory, in the ledger and in the listing.
pub struct Tally {
    pub directory: String,
    pub known: usize,
    pub listed: usize,
}

impl Comparison {
    /// The ledger must be read while no batch is under way, and before the listing starts. Otherwise a file that is read,
    /// then deleted and then committed would be in neither.
    pub fn new(ledger: Ledger, tallied: BTreeSet<String>) -> Self {
        let tally = |directory: String| {
            let known = ledger.keys().filter(|path| path.starts_with(&directory)).count();
            Tally { directory, known, listed: 0 }
        };
        let tallies = tallied.into_iter().map(tally).collect();
        Self {
            known: ledger.len(),
            unseen: ledger,
            changed: Vec::new(),
            to_rewrite: Vec::new(),
            is_lake_empty: false,
            tallies,
        }
    }

    pub fn see(&mut self, Entry { path, version }: Entry) {
        let size = version.as_ref().map_or(0, |version| version.size);
        self.tallies.iter_mut().for_each(|tally| tally.listed += usize::from(path.starts_with(&tally.directory)));
        match self.unseen.remove(path.as_str()) {
            Some(Some(loaded)) if Some(&*loaded) == version.as_ref().and_then(|version| version.proof()) => {}
            Some(None) => self.to_rewrite.push((path, size)),
            _ => self.changed.push((path, size)),
        }
    }

    pub fn missing(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.unseen.keys().map(|path| &**path)
    }

    /// A missing file is only marked. Its rows go when a read of that very file finds it gone.
    pub fn into_marks(self, now: Instant, absence_of: impl Fn(&str) -> Absence) -> Differences {
        let marks = |files: Vec<(String, u64)>| files.into_iter().map(|(path, size)| Mark::listed(path, size, now));
        let missing = self.unseen.into_keys().map(|path| {
            let absence = absence_of(&path);
            Mark::missing(path.into(), absence, now)
        });
        Differences {
            changed: marks(self.changed).chain(missing).collect(),
            to_rewrite: marks(self.to_rewrite).collect(),
        }
    }
}

/// Lists what the view takes of the directories, whose ledger this is.
pub async fn compare(
    lake: Lake,
    view: Arc<View>,
    directories: Vec<String>,
    ledger: Ledger,
    tallied: BTreeSet<String>,
) -> Result<Comparison, LakeError> {
    let mut comparison = Comparison::new(ledger, tallied);
    let is_full = directories == [""];
    let prefixes: Vec<String> =
        directories.into_iter().flat_map(|directory| crate::view::both(&view.files.prefixes(), &[directory])).collect();
    let mut pages = crate::read::list(&lake, &view, &prefixes, true);
    while let Some(page) = pages.try_next().await? {
        page.into_iter().for_each(|entry| comparison.see(entry));
    }
    if is_full && comparison.known > 0 && comparison.missing().len() == comparison.known {
        comparison.is_lake_empty = lake.may_be_empty().await;
    }
    Ok(comparison)
}
