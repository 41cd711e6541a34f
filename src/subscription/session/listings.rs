//! Starts listings, and takes what they find.

use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;

use super::Session;
use crate::lake::LakeError;
use crate::subscription::loss::{self, Loss};
use crate::subscription::marks::{Absence, Change};
use crate::subscription::reconcile::{Comparison, compare};
use crate::subscription::runner::Halt;

/// How long events get to explain missing files before that suspends the subscription.
pub const GRACE: Duration = Duration::from_secs(1);
/// And how long if events keep coming that explain none of them.
const LONGEST_GRACE: Duration = Duration::from_secs(30);

pub type Listing = AbortOnDropHandle<Result<Comparison, LakeError>>;

/// Listings look like a loss, and events may yet explain it.
#[derive(Clone, Copy)]
pub struct Doubt {
    /// How many files the last listing missed.
    missing: usize,
    since: Instant,
}

impl Session<'_> {
    fn wants_full_listing(&self) -> bool {
        self.full_listing.is_none() && self.runner.marks().wants_full_listing()
    }

    fn wants_directory_listing(&self) -> bool {
        self.directory_listing.is_none() && self.runner.marks().wants_directories()
    }

    pub(super) fn wants_listing(&self) -> bool {
        self.wants_full_listing() || self.wants_directory_listing()
    }

    pub(super) async fn start_listings(&mut self) -> Result<(), Halt> {
        if self.wants_full_listing() {
            self.runner.marks().start_full_listing();
            self.runner.guard.start_full_listing();
            let listing = self.list(vec![String::new()]).await;
            self.full_listing = Some(listing.inspect_err(|_| self.list_again(Duration::ZERO))?);
        }
        if self.wants_directory_listing() {
            let directories = self.runner.marks().start_directories();
            match self.list(directories.outermost.clone()).await {
                Ok(listing) => self.directory_listing = Some((listing, directories)),
                Err(halt) => {
                    self.runner.marks().put_back_directories(directories, Instant::now());
                    return Err(halt);
                }
            }
        }
        Ok(())
    }

    async fn list(&mut self, directories: Vec<String>) -> Result<Listing, Halt> {
        let mut ledger = self.target.ledger_below(&directories[0]).await?;
        if directories[0].is_empty() {
            self.runner.inbox.update(|figures| figures.files = ledger.len() as u64);
        }
        for directory in &directories[1..] {
            ledger.extend(self.target.ledger_below(directory).await?);
        }
        let lake = self.runner.inbox.subscription.lake.clone();
        let comparing = compare(lake, self.view.clone(), directories, ledger, self.runner.guard.directories());
        Ok(AbortOnDropHandle::new(tokio::spawn(comparing)))
    }

    pub(super) fn end_full_listing(&mut self, listed: Result<Comparison, LakeError>) -> Result<(), Halt> {
        self.full_listing = None;
        let comparison = match listed {
            Ok(comparison) => comparison,
            Err(error) => {
                self.unlisted.push(Change::Everything);
                self.runner.answer_orders(Err(&error.to_string()));
                return self.retry_later(&error, 0);
            }
        };
        let is_allowed = |loss: &Loss| match self.runner.guard.has_new_unmount(loss) {
            true => self.runner.allowed.new_unmount,
            false => self.runner.allowed.mass_delete,
        };
        match self.runner.guard.judge(&comparison, &self.view).filter(|loss| !is_allowed(loss)) {
            Some(loss) if loss.is_certain() || !self.may_be_explained(comparison.missing().len()) => self.suspend(loss),
            Some(_) => self.list_again(GRACE),
            None => {
                let was_suspended = self.runner.accept_listing();
                self.runner.marks().listed(comparison.into_marks(Instant::now(), |_| Absence::Expected));
                self.doubt = None;
                self.lookout = None;
                self.has_listed = true;
                // Events were dropped while it ran, also those of directories that it had passed.
                if was_suspended && self.runner.inbox.subscription.events.is_some() {
                    self.list_again(Duration::ZERO);
                }
            }
        }
        Ok(())
    }

    /// Events may be on their way, or may have come while the listing ran.
    fn may_be_explained(&mut self, missing: usize) -> bool {
        if self.runner.inbox.subscription.events.is_none() || self.runner.guard.loss().is_some() {
            return false;
        }
        let before = self.doubt.unwrap_or(Doubt { missing: usize::MAX, since: Instant::now() });
        self.doubt = Some(Doubt { missing, ..before });
        let has_events = self.runner.marks().has_events() || self.directory_listing.is_some();
        missing < before.missing || has_events && before.since.elapsed() < LONGEST_GRACE
    }

    pub(super) fn suspend(&mut self, loss: Loss) {
        let lake = self.runner.inbox.subscription.lake.clone();
        self.lookout = Some(AbortOnDropHandle::new(tokio::spawn(loss::any_is_back(lake, loss.witnesses.clone()))));
        self.doubt = None;
        self.has_listed = false;
        self.runner.awaits_files(loss);
    }

    pub(super) fn end_directory_listing(&mut self, listed: Result<Comparison, LakeError>) -> Result<(), Halt> {
        let Some((_, directories)) = self.directory_listing.take() else { return Ok(()) };
        match listed {
            Ok(comparison) => {
                let differences = comparison.into_marks(Instant::now(), |path| directories.absence_of(path));
                self.runner.marks().listed_directories(differences, directories);
                Ok(())
            }
            Err(error) => {
                self.unlisted.extend(directories.changes());
                self.retry_later(&error, 0)
            }
        }
    }
}
