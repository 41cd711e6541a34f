//! Tells files that were deleted from files that are only out of sight, as after an unmount or with a mistyped path.
//!
//! An event that tells of a removal explains it. Any other removal is judged by a full listing, but for a large table's
//! odd file that goes between its event and its read. Nothing explains the files of a file system that is no longer mounted.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::last_seen::LastSeen;
use super::reconcile::{Comparison, Tally};
use crate::lake::{Lake, MountPoints};
use crate::view::View;

const MASS_DELETE_FILES: usize = 100;
/// Between two full listings, one in so many files may go with no event to explain it.
const ONE_UNEXPLAINED_IN: usize = 1000;
const WITNESSES: usize = 4;
const LOOK_FOR_WITNESSES_EVERY: Duration = Duration::from_secs(2);

/// Each but the last is of one of the lake's directories, which has gone as a whole. The root is `""`.
#[derive(Debug, Clone)]
enum Cause {
    Unmounted {
        point: PathBuf,
        directory: String,
    },
    Empty(String),
    /// It was unmounted or empty, and most of its files are not back.
    StillMissing(String),
    MassDelete {
        missing: usize,
        known: usize,
    },
}

impl Cause {
    fn directory(&self) -> Option<&str> {
        match self {
            Self::Unmounted { directory, .. } | Self::Empty(directory) | Self::StillMissing(directory) => {
                Some(directory)
            }
            Self::MassDelete { .. } => None,
        }
    }

    fn explain(&self) -> String {
        match self {
            Self::Unmounted { point, .. } => format!("{} is no longer mounted; mount it again", point.display()),
            Self::Empty(directory) if directory.is_empty() => {
                "the lake has turned up with no file at all; check its path and its mounts".into()
            }
            Self::Empty(directory) => {
                format!("the mount point {directory} has turned up empty; check what is mounted there")
            }
            Self::StillMissing(directory) => {
                let place = if directory.is_empty() { "the lake" } else { directory };
                format!("most files of {place} are still missing; check its path and its mounts")
            }
            Self::MassDelete { missing, known } => {
                format!(
                    "the lake's listing would remove {missing} of the table's {known} files; check the lake and the view"
                )
            }
        }
    }
}

/// Files that are missing, and whose rows are kept.
#[derive(Clone, Default)]
pub struct Loss {
    causes: Vec<Cause>,
    /// A few of the files for each cause. Their return is a reason to list again.
    pub witnesses: Vec<String>,
}

impl Loss {
    fn add<'a>(&mut self, cause: Cause, missing: impl Iterator<Item = &'a str>) {
        self.causes.push(cause);
        self.witnesses.extend(missing.take(WITNESSES).map(str::to_owned));
    }

    fn if_any(self) -> Option<Self> {
        (!self.causes.is_empty()).then_some(self)
    }

    fn unmounted_directories(&self) -> impl Iterator<Item = &str> {
        self.causes.iter().filter(|cause| matches!(cause, Cause::Unmounted { .. })).filter_map(Cause::directory)
    }

    /// Whether no event could explain it.
    pub fn is_certain(&self) -> bool {
        self.unmounted_directories().next().is_some()
    }

    pub fn explain(&self, subscription: &str) -> String {
        let causes: Vec<String> = self.causes.iter().map(Cause::explain).collect();
        format!(
            "{}. The rows are kept until the files are back; if they are gone for good, run \
             `lakeview subscription resume {subscription}` or `lakeview sync --allow-mass-delete`",
            causes.join(". Also, ")
        )
    }
}

/// That many files are more often a wrong path than a deletion.
fn is_mass_delete(missing: usize, known: usize) -> bool {
    missing >= MASS_DELETE_FILES && missing * 2 > known
}

pub struct LossGuard {
    last_seen: LastSeen,
    /// Files that have lost their rows since the last full listing, with no event to explain it.
    unexplained: usize,
    loss: Option<Loss>,
}

impl LossGuard {
    pub fn new(last_seen: LastSeen) -> Self {
        Self { last_seen, unexplained: 0, loss: None }
    }

    /// What the subscription is suspended for.
    pub fn loss(&self) -> Option<&Loss> {
        self.loss.as_ref()
    }

    pub fn suspend(&mut self, loss: Loss) {
        loss.causes.iter().filter_map(Cause::directory).for_each(|directory| self.last_seen.note_lost(directory));
        self.loss = Some(loss);
    }

    pub fn has_new_unmount(&self, loss: &Loss) -> bool {
        loss.unmounted_directories().any(|directory| !self.last_seen.is_lost(directory))
    }

    /// Those of which `judge` needs tallies.
    pub fn directories(&self) -> BTreeSet<String> {
        self.last_seen.directories()
    }

    pub fn start_full_listing(&mut self) {
        self.last_seen.start_listing();
    }

    /// The full listing stands, and the files that it misses may go.
    pub fn accept_listing(&mut self) {
        self.last_seen.accept_listing();
        self.unexplained = 0;
        self.loss = None;
    }

    /// `None` if a full listing's missing files may go.
    pub fn judge(&self, listing: &Comparison, view: &View) -> Option<Loss> {
        let mut loss = self.unmounted(&self.last_seen.throughout_listing(), listing.missing()).unwrap_or_default();
        let unmounted: Vec<String> = loss.unmounted_directories().map(str::to_owned).collect();
        let others = listing.missing().filter(|path| !unmounted.iter().any(|directory| path.starts_with(directory)));
        let wanted = others.clone().filter(|path| view.files.takes(path));
        for Tally { directory, known, listed } in &listing.tallies {
            let below = wanted.clone().filter(|path| path.starts_with(directory));
            let is_empty = if directory.is_empty() { listing.is_lake_empty } else { *listed == 0 };
            if is_empty && below.clone().next().is_some() {
                loss.add(Cause::Empty(directory.clone()), below);
            } else if self.last_seen.is_lost(directory) && below.clone().count() * 2 > *known {
                // A stray new file, or another disk in its place, is no sign that the files are back.
                loss.add(Cause::StillMissing(directory.clone()), below);
            }
        }
        let missing = others.count();
        if is_mass_delete(missing, listing.known) {
            loss.add(Cause::MassDelete { missing, known: listing.known }, wanted);
        }
        loss.if_any()
    }

    /// `mounted` is what was mounted when these files were found missing.
    pub fn unmounted<'a>(&self, mounted: &MountPoints, missing: impl Iterator<Item = &'a str> + Clone) -> Option<Loss> {
        let mut loss = Loss::default();
        for (point, directory) in self.last_seen.lacking_in(mounted) {
            let mut below = missing.clone().filter(|path| path.starts_with(&directory)).peekable();
            if below.peek().is_some() {
                loss.add(Cause::Unmounted { point: point.to_owned(), directory: directory.clone() }, below);
            }
        }
        loss.if_any()
    }

    /// Whether so many files may go without a listing, which for a large table is dear. It must not be the start of a mass
    /// delete, even if the `unread` files that wait behind them are all gone too.
    pub fn admits_unexplained(&mut self, gone: usize, unread: usize, known: usize) -> bool {
        self.unexplained += gone;
        self.unexplained <= known / ONE_UNEXPLAINED_IN
            && self.unexplained < MASS_DELETE_FILES
            && !is_mass_delete(self.unexplained + unread, known)
    }
}

/// Ends when the lake has one of these files again. That is far cheaper than listing it over and over.
pub async fn any_is_back(lake: Lake, witnesses: Vec<String>) {
    loop {
        tokio::time::sleep(LOOK_FOR_WITNESSES_EVERY).await;
        for path in &witnesses {
            if lake.has(path).await.unwrap_or(false) {
                return;
            }
        }
    }
}
