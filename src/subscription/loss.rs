//! Tells files that were deleted from files that are only out of sight, as after an unmount or with a mistyped path.
//!
//! An event that tells of a removal explains it. Any other removal is judged by a full listing, but for a large table's
//! odd file that goes between its event and its read. Nothing explains the files of a file system that is no longer mounted.

use std::path::PathBuf;
use std::time::Duration;

use super::last_seen::LastSeen;
use super::reconcile::Comparison;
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
    EmptyLake,
    MassDelete { missing: usize, known: usize },
}

/// Files that are missing, and whose rows are kept.
#[derive(Clone)]
pub struct Loss {
    cause: Cause,
    is_lake_empty: bool,
    /// A few of them, whose return is a reason to list again.
    pub witnesses: Vec<String>,
}

impl Loss {
    fn new<'a>(cause: Cause, missing: impl Iterator<Item = &'a str>) -> Self {
        Self { cause, is_lake_empty: false, witnesses: missing.take(WITNESSES).map(str::to_owned).collect() }
    }

    /// Whether no event could explain it.
    pub fn is_certain(&self) -> bool {
        matches!(self.cause, Cause::Unmounted(_))
    }

    pub fn explain(&self, subscription: &str) -> String {
        let cause = match &self.cause {
            Cause::Unmounted(point) => format!("{} is no longer mounted; mount it again", point.display()),
            Cause::EmptyLake => "the lake has turned up with no file at all; check its path and its mounts".into(),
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
        if loss.is_lake_empty {
            self.last_seen.found_empty();
        }
        self.loss = Some(loss);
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
        // A stray new file in an empty lake is no sign that the others are back.
        let was_empty = self.last_seen.was_empty();
        let cause = if is_mass_delete(missing, known) {
            Cause::MassDelete { missing, known }
        } else if missing > 0 && listing.is_lake_empty || was_empty && missing * 2 > known {
            Cause::EmptyLake
        } else {
            return None;
        };
        let loss = Loss::new(cause, listing.missing().filter(|path| view.files.takes(path)));
        Some(Loss { is_lake_empty: listing.is_lake_empty, ..loss })
    }

    /// `mounted` is what was mounted when these files were found missing.
    pub fn unmounted<'a>(&self, mounted: &MountPoints, missing: impl Iterator<Item = &'a str> + Clone) -> Option<Loss> {
        self.last_seen.lacking_in(mounted).find_map(|(point, directory)| {
            let below = missing.clone().filter(|path| path.starts_with(&directory));
            Some(Loss::new(Cause::Unmounted(point.to_owned()), below)).filter(|loss| !loss.witnesses.is_empty())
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
