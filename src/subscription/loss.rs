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

#[derive(Debug, Clone)]
enum Cause {
    Unmounted(PathBuf),
    Empty,
    /// It was unmounted or empty, and most of its files are not back.
    StillMissing,
    MassDelete {
        missing: usize,
        known: usize,
    },
}

/// Files that are missing, and whose rows are kept.
#[derive(Clone)]
pub struct Loss {
    cause: Cause,
    /// The directory, if it has gone as a whole. The root is `""`.
    directory: Option<String>,
    /// A few of them, whose return is a reason to list again.
    pub witnesses: Vec<String>,
}

impl Loss {
    fn new<'a>(cause: Cause, directory: Option<&str>, missing: impl Iterator<Item = &'a str>) -> Self {
        Self {
            cause,
            directory: directory.map(str::to_owned),
            witnesses: missing.take(WITNESSES).map(str::to_owned).collect(),
        }
    }

    /// Whether no event could explain it.
    pub fn is_certain(&self) -> bool {
        matches!(self.cause, Cause::Unmounted(_))
    }

    pub fn explain(&self, subscription: &str) -> String {
        let directory = self.directory.as_deref().unwrap_or_default();
        let cause = match &self.cause {
            Cause::Unmounted(point) => format!("{} is no longer mounted; mount it again", point.display()),
            Cause::Empty if directory.is_empty() => {
                "the lake has turned up with no file at all; check its path and its mounts".into()
            }
            Cause::Empty => format!("the mount point {directory} has turned up empty; check what is mounted there"),
            Cause::StillMissing => {
                let place = if directory.is_empty() { "the lake" } else { directory };
                format!("most files of {place} are still missing; check its path and its mounts")
            }
            Cause::MassDelete { missing, known } => {
                format!(
                    "the lake's listing would remove {missing} of the table's {known} files; check the lake and the view"
                )
            }
        };
        format!(
            "{cause}. The rows are kept until the files are back; if they are gone for good, run \
             `lakeview subscription resume {subscription}` or `lakeview sync --allow-mass-delete`"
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
        if let Some(directory) = &loss.directory {
            self.last_seen.note_lost(directory);
        }
        self.loss = Some(loss);
    }

    pub fn is_new_unmount(&self, loss: &Loss) -> bool {
        loss.is_certain() && loss.directory.as_ref().is_some_and(|directory| !self.last_seen.is_lost(directory))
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
        let missing = listing.missing().len();
        let known = listing.known;
        if let Some(loss) = self.unmounted(&self.last_seen.throughout_listing(), listing.missing()) {
            return Some(loss);
        }
        let wanted = listing.missing().filter(|path| view.files.takes(path));
        let lost_whole = listing.tallies.iter().find_map(|Tally { directory, known, listed }| {
            let below = wanted.clone().filter(|path| path.starts_with(directory));
            let is_empty = if directory.is_empty() { listing.is_lake_empty } else { *listed == 0 };
            let cause = if is_empty && below.clone().next().is_some() {
                Cause::Empty
            } else if self.last_seen.is_lost(directory) && below.clone().count() * 2 > *known {
                // A stray new file, or another disk in its place, is no sign that the files are back.
                Cause::StillMissing
            } else {
                return None;
            };
            Some(Loss::new(cause, Some(directory), below))
        });
        if is_mass_delete(missing, known) {
            let directory = lost_whole.and_then(|loss| loss.directory);
            return Some(Loss::new(Cause::MassDelete { missing, known }, directory.as_deref(), wanted));
        }
        lost_whole
    }

    /// `mounted` is what was mounted when these files were found missing.
    pub fn unmounted<'a>(&self, mounted: &MountPoints, missing: impl Iterator<Item = &'a str> + Clone) -> Option<Loss> {
        self.last_seen.lacking_in(mounted).find_map(|(point, directory)| {
            let below = missing.clone().filter(|path| path.starts_with(&directory));
            Some(Loss::new(Cause::Unmounted(point.to_owned()), Some(&directory), below))
                .filter(|loss| !loss.witnesses.is_empty())
        })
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
