//! A change batch: its files are read and checked whole, and only then compared with the ledger and written.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use futures::{StreamExt, TryStreamExt};

use super::marks::Batch;
use crate::lake::{Entry, Lake, LakeError, MountPoints};
use crate::read::{self, Batches, FileResult, Outcome, Projection, ReadError, Request, Spool};
use crate::target::digest::{self, Digests};
use crate::target::{ChangeBatch, FileChange, Ledger};
use crate::view::{FILE_COLUMN, View};

pub struct ReadBatch {
    pub outcomes: Vec<Outcome>,
    rows: Batches,
    /// What was mounted just after the read, if that has found any file gone.
    pub mounts: MountPoints,
}

/// Each path once.
pub fn paths(batch: &Batch) -> Vec<String> {
    let mut paths: Vec<String> = batch.iter().flat_map(|mark| mark.paths.iter().cloned()).collect();
    // In order, neighbours share a directory in the lake and a page in the table's index.
    paths.sort_unstable();
    paths.dedup();
    paths
}

pub async fn read(lake: Lake, projection: Arc<Projection>, paths: Vec<String>) -> Result<ReadBatch, ReadError> {
    let (taken, dropped): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| projection.plan.view.files.takes(path));
    let mut outcomes: Vec<Outcome> =
        dropped.into_iter().map(|path| Outcome { path, result: FileResult::Gone }).collect();
    let files = taken.into_iter().map(|path| Entry { path, version: None }).collect();
    let request = Request { lake: lake.clone(), projection, whole_files: true, limit: None, cache: None };
    let (mut chunks, mut spool) = (read::read(request, futures::stream::iter([Ok(files)]).boxed()), Spool::default());
    while let Some(chunk) = chunks.try_next().await? {
        outcomes.extend(chunk.outcomes);
        if chunk.rows.num_rows() > 0 {
            spool.push(chunk.rows).map_err(ReadError::spooling)?;
        }
    }
    let mut read = ReadBatch { outcomes, rows: spool.finish(), mounts: MountPoints::new() };
    if read.gone().next().is_some() {
        read.mounts = lake.mount_points();
    }
    Ok(read)
}

impl ReadBatch {
    pub fn gone(&self) -> impl Iterator<Item = &String> {
        self.outcomes.iter().filter(|file| matches!(file.result, FileResult::Gone)).map(|file| &file.path)
    }

    /// The files that could not be read, with the rest of their marks, and why the first could not.
    pub fn unread(&self, batch: &Batch) -> (HashSet<String>, Option<&LakeError>) {
        let failures = self.outcomes.iter().filter_map(|outcome| match &outcome.result {
            FileResult::Failed(error) => Some((&outcome.path, error)),
            _ => None,
        });
        let failed: HashSet<&String> = failures.clone().map(|(path, _)| path).collect();
        let marks = batch.iter().filter(|mark| mark.paths.iter().any(|path| failed.contains(path)));
        let gravest = failures.map(|(_, error)| error).min_by_key(|error| !matches!(error, LakeError::RootMissing(_)));
        (marks.flat_map(|mark| mark.paths.iter().cloned()).collect(), gravest)
    }

    /// What must change for the ledger to agree with what was read.
    pub fn into_changes(
        mut self,
        ledger: &Ledger,
        left_alone: &HashSet<String>,
        view: &View,
    ) -> Result<ChangeBatch, ReadError> {
        let loaded = |path: &str| ledger.get(path).map(Option::as_deref);
        let digested = self.outcomes.iter().filter(|outcome| needs_digest(&outcome.result, loaded(&outcome.path)));
        let (digested, mut digests) =
            (digested.map(|outcome| &*outcome.path).collect::<HashSet<_>>(), Digests::default());
        if !digested.is_empty() {
            let mut spool = Spool::default();
            for batch in self.rows {
                let batch = batch.map_err(ReadError::spooling)?;
                let added = digest::add_batch(&mut digests, view, &batch, |path| digested.contains(path));
                added.and_then(|()| spool.push(batch)).map_err(ReadError::spooling)?;
            }
            self.rows = spool.finish();
        }
        let (mut files, mut unwanted) = (Vec::new(), HashSet::new());
        for Outcome { path, result } in self.outcomes {
            let digest = || digests.get(&path).copied().unwrap_or_default().to_string();
            let change =
                change(result, loaded(&path), digest, view.skips_bad_files).filter(|_| !left_alone.contains(&path));
            if !matches!(change, Some(FileChange::Replace { .. })) {
                unwanted.insert(path.clone());
            }
            files.extend(
                change
                    .map(|change| (loaded(&path).is_some(), change))
                    .map(|(is_known, change)| (path, is_known, change)),
            );
        }
        if unwanted.is_empty() {
            return Ok(ChangeBatch { files, rows: self.rows });
        }
        let wanted_rows = move |batch: RecordBatch| {
            let paths = batch[FILE_COLUMN].as_string::<i32>();
            filter_record_batch(&batch, &BooleanArray::from_unary(paths, |path| !unwanted.contains(path)))
        };
        Ok(ChangeBatch { files, rows: Box::new(self.rows.map(move |batch| wanted_rows(batch?))) })
    }
}

/// Where an ETag cannot tell whether the target has the file's rows, their digest does, so that a history or a procedure
/// does not get one version twice.
fn needs_digest(result: &FileResult, loaded: Option<Option<&str>>) -> bool {
    let has_digest = loaded.flatten().is_some_and(|entry| entry.starts_with(digest::PREFIX));
    matches!(result, FileResult::Read(version) if has_digest || version.proof().is_none())
}

/// `loaded` is the file's entry in the ledger, if it has one. With `skips`, a bad file loses its rows.
pub fn change(
    result: FileResult,
    loaded: Option<Option<&str>>,
    digest: impl FnOnce() -> String,
    skips: bool,
) -> Option<FileChange> {
    let digest = needs_digest(&result, loaded).then(digest);
    match result {
        FileResult::Read(version) => {
            let etag = version.proof().map(str::to_owned).or(digest.clone()).unwrap_or_default();
            match loaded.flatten() {
                Some(entry) if entry == etag => None,
                Some(entry) if Some(entry) == digest.as_deref() => Some(FileChange::Confirm { etag }),
                _ => Some(FileChange::Replace { etag }),
            }
        }
        FileResult::Gone => loaded.map(|_| FileChange::Remove),
        FileResult::Bad(_, fault) => Some(FileChange::Reject { fault, keeps_rows: !skips }),
        FileResult::Failed(_) => None,
    }
}
