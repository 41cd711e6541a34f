//! The one routine: on one connection, make the target's ledger agree with the lake, and keep it so.
//!
//! This file has the loop and its timers. `listings` finds what differs, and `writing` reads and commits it.

mod listings;
mod writing;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::OptionFuture;
use tokio_util::task::AbortOnDropHandle;

use self::listings::{Doubt, Listing};
use self::writing::Reading;
use super::marks::{Batch, Change, Directories};
use super::runner::{Halt, Runner};
use crate::backoff::Backoff;
use crate::lake::LakeError;
use crate::read::Projection;
use crate::target::{Command, Opened, Target, TargetError};
use crate::view::View;

/// How often a writer that commits nothing checks its connection and its fence.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// Many unreadable files are tried again less often, by this much for each.
const PAUSE_PER_FILE: Duration = Duration::from_millis(2);

pub struct Session<'a> {
    runner: &'a mut Runner,
    view: Arc<View>,
    projection: Arc<Projection>,
    target: Box<dyn Target>,
    full_listing: Option<Listing>,
    directory_listing: Option<(Listing, Directories)>,
    next_full_listing: Instant,
    next_heartbeat: Instant,
    /// Whether a full listing has ended since the last order to catch up, and nothing waits for another.
    has_listed: bool,
    doubt: Option<Doubt>,
    /// While files are lost, it ends when one of them is back.
    lookout: Option<AbortOnDropHandle<()>>,
    /// The next batch, being read while the one before it is written.
    ahead: Option<(Batch, Reading)>,
    /// When to try again what could not be read, and why it could not.
    retry: Option<Instant>,
    last_failure: String,
    backoff: Backoff,
    /// The listings that have failed.
    unlisted: Vec<Change>,
}

impl<'a> Session<'a> {
    pub async fn open(runner: &'a mut Runner) -> Result<Self, Halt> {
        let view = runner.inbox.view().map_err(Halt::Suspended)?;
        let subscription = &runner.inbox.subscription;
        let command = runner.command.as_ref();
        // An order to stand still must not depend on the lake.
        if command != Some(&Command::Suspend) {
            subscription.lake.check().await?;
        }
        let mut target = match subscription.destination.open(&mut runner.writer, &view, command).await {
            Ok(Opened::Following(target)) => target,
            Ok(Opened::Held(phase)) => return Err(Halt::Held(phase)),
            Err(TargetError::Unfit(problem)) if command.is_some() => return Err(Halt::OrderRefused(problem)),
            Err(error) => return Err(error.into()),
        };
        runner.command = None;
        runner.connected(target.rejects().await?);
        Ok(Self {
            projection: Arc::new(Projection::whole(&view)),
            runner,
            view,
            target,
            full_listing: None,
            directory_listing: None,
            next_full_listing: Instant::now(),
            next_heartbeat: Instant::now() + HEARTBEAT,
            has_listed: false,
            doubt: None,
            lookout: None,
            ahead: None,
            retry: None,
            last_failure: String::new(),
            backoff: Backoff::default(),
            unlisted: Vec::new(),
        })
    }

    /// Returns only to be opened again, for a command or a changed view.
    pub async fn follow(&mut self) -> Result<(), Halt> {
        loop {
            if !self.runner.inbox.view().is_ok_and(|view| Arc::ptr_eq(&view, &self.view)) {
                return Ok(());
            }
            if self.runner.take_orders() {
                if self.runner.command.is_some() {
                    return Ok(());
                }
                self.full_listing = None;
                self.list_again(Duration::ZERO);
                self.retry = self.retry.map(|_| Instant::now());
            }
            match self.step().await {
                Err(Halt::Locked(problem)) => self.runner.wait_for_lock(problem).await,
                other => other?,
            }
        }
    }

    /// Writes one batch, or waits for something to happen. If it fails on a lock, nothing is forgotten.
    async fn step(&mut self) -> Result<(), Halt> {
        if self.next_heartbeat <= Instant::now() {
            self.target.check().await?;
            self.next_heartbeat = Instant::now() + HEARTBEAT;
            // A batch that was put back may be about to meet the same lock.
            if !self.runner.marks().has_put_back() {
                self.runner.lock_is_free();
            }
        }
        let next_look = self.note_what_is_due();
        if let Some(listed) = self.full_listing.as_mut().and_then(|listing| listing.now_or_never()) {
            self.end_full_listing(listed?)?;
        }
        if let Some(listed) = self.directory_listing.as_mut().and_then(|(listing, _)| listing.now_or_never()) {
            self.end_directory_listing(listed?)?;
        }
        if self.runner.guard.loss().is_some() {
            // Listings find the others again when the suspension ends.
            self.runner.marks().keep_only_removals();
        }
        if self.ahead.is_none() {
            self.record_refusals().await?;
            self.start_listings().await?;
            // While failed files are being tried again, their problem stays on show.
            let is_retrying = self.runner.marks().is_searching() && self.runner.inbox.figures().problem.is_some();
            if self.has_listed && self.runner.marks().has_caught_up() && self.runner.refusals.is_empty() && !is_retrying
            {
                let has_unread = self.runner.marks().unread() > 0;
                self.runner.caught_up(has_unread.then_some(&self.last_failure));
            }
        }
        match self.ahead.take().or_else(|| self.start_reading()) {
            Some((batch, reading)) => self.write(batch, reading).await,
            None => self.wait(next_look).await,
        }
    }

    /// Tells when an empty file is next to be looked at.
    fn note_what_is_due(&mut self) -> Option<Instant> {
        let now = Instant::now();
        let mut marks = self.runner.marks();
        if self.next_full_listing <= now {
            marks.note(Change::Everything, None, now);
            self.next_full_listing = now + self.runner.inbox.subscription.reconcile;
        }
        if self.retry.take_if(|due| *due <= now).is_some() {
            marks.retry();
            self.unlisted.drain(..).for_each(|change| marks.note(change, None, now));
        }
        marks.look_again(now)
    }

    async fn wait(&mut self, next_look: Option<Instant>) -> Result<(), Halt> {
        let timers = [self.retry, next_look, self.runner.refusals.held_until(), Some(self.next_heartbeat)];
        let due = timers.into_iter().flatten().fold(self.next_full_listing, Instant::min);
        let directory_listing = self.directory_listing.as_mut().map(|(listing, _)| listing);
        tokio::select! {
            () = self.runner.inbox.woken.notified() => {}
            () = tokio::time::sleep_until(due.into()) => {}
            Some(listed) = OptionFuture::from(self.full_listing.as_mut()) => self.end_full_listing(listed?)?,
            Some(listed) = OptionFuture::from(directory_listing) => self.end_directory_listing(listed?)?,
            Some(_) = OptionFuture::from(self.lookout.as_mut()) => {
                self.lookout = None;
                self.list_again(Duration::ZERO);
            }
        }
        Ok(())
    }

    /// The table does not count as up to date until that listing has been worked off.
    fn list_again(&mut self, within: Duration) {
        self.next_full_listing = self.next_full_listing.min(Instant::now() + within);
        self.has_listed = false;
    }

    fn retry_later(&mut self, error: &LakeError, files: usize) -> Result<(), Halt> {
        if matches!(error, LakeError::RootMissing(_)) {
            return Err(error.clone().into());
        }
        let waiting = (files + self.runner.marks().unread()).min(100_000) as u32;
        self.retry_after(PAUSE_PER_FILE * waiting, error.to_string(), None);
        Ok(())
    }

    /// The pause is on top of the usual one. The target's answer may quote a value, and so is kept from the log.
    fn retry_after(&mut self, pause: Duration, failure: String, answer: Option<String>) {
        if self.retry.is_none() {
            self.retry = Some(Instant::now() + self.backoff.next_pause() + pause);
            if !self.last_failure.starts_with(&failure) {
                tracing::warn!("{}: {failure}", self.runner.inbox.subscription.name);
            }
            self.last_failure =
                answer.map_or(failure.clone(), |answer| format!("{failure}. The target says: {answer}"));
            self.runner.show_problem(&self.last_failure);
        }
    }
}

/// What events asked for is not forgotten with the connection.
impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.put_back_ahead();
        self.runner.refusals.forget_held();
        let now = Instant::now();
        let mut marks = self.runner.marks();
        self.unlisted.drain(..).for_each(|change| marks.note(change, None, now));
        if let Some((_, directories)) = self.directory_listing.take() {
            marks.put_back_directories(directories, now);
        }
    }
}
