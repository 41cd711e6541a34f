//! Reads a batch, commits it, and finds the file at fault when that fails.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::task::block_in_place;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::listings::GRACE;
use super::{HEARTBEAT, Session};
use crate::extract::Fault;
use crate::lake::MountPoints;
use crate::read::{FileResult, ReadError};
use crate::subscription::batch::{self, ReadBatch};
use crate::subscription::marks::{Absence, Batch, Change};
use crate::subscription::refusals::Refused;
use crate::subscription::runner::Halt;
use crate::target::{ChangeBatch, ChangedFile, FileChange, Ledger};

/// A file whose rows find no room is left alone for so many times as long as it took to learn that.
const PAUSE_AFTER_NO_ROOM: u32 = 10;
/// Where a reject loses its rows, its refusal waits so long for others, which would show that the table is at fault.
const WAIT_FOR_MORE_REFUSALS: Duration = Duration::from_secs(1);
/// Events wait meanwhile, so a lake that is slow to list is left to the full listing.
const LOOK_FOR_ANY_FILE: Duration = Duration::from_millis(500);

pub type Reading = AbortOnDropHandle<Result<ReadBatch, ReadError>>;

impl Session<'_> {
    pub(super) fn start_reading(&self) -> Option<(Batch, Reading)> {
        let batch = self.runner.marks().take()?;
        let lake = self.runner.inbox.subscription.lake.clone();
        let reading = batch::read(lake, self.projection.clone(), batch::paths(&batch));
        Some((batch, AbortOnDropHandle::new(tokio::spawn(reading))))
    }

    pub(super) fn put_back_ahead(&mut self) {
        if let Some((batch, _)) = self.ahead.take() {
            self.runner.marks().put_back(batch);
        }
    }

    pub(super) async fn write(&mut self, batch: Batch, reading: Reading) -> Result<(), Halt> {
        let started = Instant::now();
        self.runner.refusals.supersede(&batch);
        self.runner.inbox.update(|figures| figures.writing = (batch.len(), batch.iter().map(|mark| mark.since).min()));
        let written = self.try_write(&batch, reading).await;
        self.runner.inbox.update(|figures| figures.writing = (0, None));
        if !matches!(written, Err(Halt::Locked(_))) {
            self.runner.lock_is_free();
        }
        let halt = match written {
            Ok(unread) => {
                self.runner.marks().finish(batch, &unread);
                return Ok(());
            }
            Err(halt) => halt,
        };
        // It was read before this batch will be read again, and so must not be written after it.
        self.put_back_ahead();
        match (halt, &batch::paths(&batch)[..]) {
            (Halt::Refused(fault), [path]) => return self.hold_refusal(batch, path, fault).await,
            (Halt::NoRoom(problem), [path]) => {
                self.runner.marks().finish(batch, &[path.clone()].into());
                self.retry_after(started.elapsed() * PAUSE_AFTER_NO_ROOM, format!("{path}: {problem}"), None);
            }
            (Halt::Refused(_) | Halt::NoRoom(_), _) => self.runner.marks().halve(batch),
            (halt, _) => {
                self.runner.marks().put_back(batch);
                return Err(halt);
            }
        }
        Ok(())
    }

    /// Returns the files that could not be read.
    async fn try_write(&mut self, batch: &Batch, reading: Reading) -> Result<HashSet<String>, Halt> {
        let read = reading.await??;
        let (unread, failure) = read.unread(batch);
        failure.map_or(Ok(()), |error| self.retry_later(error, unread.len()))?;
        if self.runner.marks().has_plain_backlog() && self.runner.refusals.is_empty() && !self.wants_listing() {
            self.ahead = self.start_reading();
        }
        self.note_empty_files(batch, &read);
        let paths: Vec<&str> = read.outcomes.iter().map(|outcome| outcome.path.as_str()).collect();
        let ledger: Ledger = self.target.ledger_of(&paths).await?;
        let gone = read.gone().filter(|path| ledger.contains_key(path.as_str())).collect();
        let mut left_alone = self.doubtful_removals(batch, gone, &read.mounts).await?;
        left_alone.extend(unread.iter().cloned());
        self.apply(block_in_place(|| read.into_changes(&ledger, &left_alone, &self.view))?).await?;
        Ok(unread)
    }

    /// Of the table's files that have turned out to be gone, those that keep their rows until a full listing has judged.
    async fn doubtful_removals(
        &mut self,
        batch: &Batch,
        mut gone: HashSet<&String>,
        mounts: &MountPoints,
    ) -> Result<HashSet<String>, Halt> {
        if gone.is_empty() {
            return Ok(HashSet::new());
        }
        let owned = |paths: HashSet<&String>| paths.into_iter().cloned().collect();
        if let Some(loss) = self.runner.guard.unmounted(mounts, gone.iter().map(|path| path.as_str())) {
            self.suspend(loss);
            // Other disks may have gone with it.
            self.list_again(GRACE);
            return Ok(owned(gone));
        } else if self.runner.guard.loss().is_some() {
            // These events may be all that the suspension waits for.
            self.list_again(GRACE);
        }
        for mark in batch.iter().filter(|mark| mark.absence == Absence::Expected) {
            mark.paths.iter().for_each(|path| _ = gone.remove(path));
        }
        if gone.is_empty() || self.runner.allowed.mass_delete {
            return Ok(HashSet::new());
        }
        let unread = self.runner.marks().backlog().0 + self.ahead.as_ref().map_or(0, |(batch, _)| batch.len());
        let known = self.runner.inbox.figures().files as usize;
        if self.runner.guard.admits_unexplained(gone.len(), unread, known)
            && timeout(LOOK_FOR_ANY_FILE, self.runner.inbox.subscription.lake.may_be_empty()).await == Ok(false)
        {
            return Ok(HashSet::new());
        }
        self.list_again(if self.runner.inbox.subscription.events.is_some() { GRACE } else { Duration::ZERO });
        Ok(owned(gone))
    }

    fn note_empty_files(&self, batch: &Batch, read: &ReadBatch) {
        let empty =
            read.outcomes.iter().filter(|file| matches!(&file.result, FileResult::Read(version) if version.size == 0));
        let mut empty: HashSet<&String> = empty.map(|file| &file.path).collect();
        let mut marks = self.runner.marks();
        for (path, looks) in batch.iter().flat_map(|mark| mark.paths.iter().map(|path| (path, mark.looks))) {
            if empty.remove(path) {
                marks.found_empty(path, looks, Instant::now());
            }
        }
    }

    /// For a batch of one file, which the target has refused.
    async fn hold_refusal(&mut self, batch: Batch, path: &str, fault: Box<Fault>) -> Result<(), Halt> {
        let is_new = match self.target.is_reject(path).await {
            Ok(is_reject) => !is_reject,
            Err(error) => match error.into() {
                // The name itself is at fault.
                Halt::Refused(_) => false,
                halt => {
                    self.runner.marks().put_back(batch);
                    return Err(halt);
                }
            },
        };
        // If it waited, a table that was mended meanwhile would take the reject, and the file would lose its rows for nothing.
        let waits =
            self.view.skips_bad_files && self.runner.inbox.subscription.events.is_some() && !batch[0].was_unrecordable;
        let until = Instant::now() + if waits { WAIT_FOR_MORE_REFUSALS } else { Duration::ZERO };
        let answer = fault.value.clone().unwrap_or_default();
        let is_suspicious = is_new && !batch[0].is_table_sound && !self.runner.allowed.mass_reject;
        self.runner.refusals.hold(Refused { path: path.to_owned(), fault, batch }, is_suspicious, until);
        if is_suspicious && self.runner.refusals.blames_table() {
            self.runner.marks().forget_suspects();
            return Err(Halt::RefusesAll(answer));
        }
        self.runner.marks().spread_search();
        Ok(())
    }

    /// Makes rejects of the refused files that need wait no longer.
    pub(super) async fn record_refusals(&mut self) -> Result<(), Halt> {
        let is_searching = self.runner.marks().is_searching();
        let due = self.runner.refusals.take_due(is_searching, Instant::now());
        let mut groups = Vec::from_iter((!due.is_empty()).then_some(due));
        while let Some(mut group) = groups.pop() {
            match self.reject(&group).await {
                Ok(()) => {
                    // The table has changed its mind, so it may now take the file too.
                    for Refused { path, .. } in group.into_iter().filter(|file| file.batch[0].was_unrecordable) {
                        self.runner.marks().note(Change::Files(vec![path], Absence::Unexplained), None, Instant::now());
                    }
                }
                Err(Halt::Refused(_)) if group.len() > 1 => groups.extend([group.split_off(group.len() / 2), group]),
                Err(Halt::Refused(fault)) => {
                    let Refused { path, mut batch, .. } = group.remove(0);
                    batch[0].was_unrecordable = true;
                    let problem = format!(
                        "the target refuses even to record {path} as a reject; check the table's triggers and foreign keys, or rename the file"
                    );
                    self.runner.marks().finish(batch, &[path].into());
                    self.retry_after(Duration::ZERO, problem, fault.value);
                }
                Err(halt) => {
                    let left = groups.into_iter().chain([group]).flatten().flat_map(|refused| refused.batch);
                    self.runner.marks().put_back(left.collect());
                    return Err(halt);
                }
            }
        }
        Ok(())
    }

    async fn reject(&mut self, refused: &[Refused]) -> Result<(), Halt> {
        let paths: Vec<&str> = refused.iter().map(|file| file.path.as_str()).collect();
        let ledger = self.target.ledger_of(&paths).await?;
        let change = |Refused { path, fault, .. }: &Refused| -> ChangedFile {
            let change = FileChange::Reject { fault: fault.clone(), keeps_rows: !self.view.skips_bad_files };
            (path.clone(), ledger.contains_key(path.as_str()), change)
        };
        self.apply(ChangeBatch { files: refused.iter().map(change).collect(), rows: Box::new(std::iter::empty()) })
            .await
    }

    async fn apply(&mut self, ChangeBatch { files, rows }: ChangeBatch) -> Result<(), Halt> {
        if files.is_empty() {
            return Ok(());
        }
        let has_rows = Arc::new(AtomicBool::new(false));
        let seen = has_rows.clone();
        let rows =
            rows.inspect(move |batch| _ = seen.fetch_or(batch.as_ref().is_ok_and(|b| b.num_rows() > 0), Relaxed));
        self.target.apply(&files, Box::new(rows)).await?;
        self.next_heartbeat = Instant::now() + HEARTBEAT;
        if has_rows.load(Relaxed) {
            self.runner.refusals.target_took_rows();
            self.runner.marks().target_took_rows();
        }
        self.runner.committed(&files);
        let rejects_more = files.iter().any(|(.., change)| matches!(change, FileChange::Reject { .. }));
        if rejects_more || self.runner.inbox.figures().rejects > 0 {
            let rejects = self.target.rejects().await?;
            self.runner.inbox.update(|figures| figures.rejects = rejects);
        }
        Ok(())
    }
}
