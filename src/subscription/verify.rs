//! Compares the rows that a table really has with those that the lake gives now.
//!
//! A file that differs may just be on its way, so it is looked at again until it has stood still for a while.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use foldhash::{HashMap, HashSet};
use futures::{StreamExt, TryStreamExt};

use super::Subscription;
use crate::lake::Entry;
use crate::read::{self, FileResult, Projection, Request};
use crate::target::digest::{self, Digest, Digests};
use crate::target::{Inspector, Reject, TableSettings};
use crate::view::View;

const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// A file that still changes after so many times the wait is left unjudged.
const LONGEST_WAITS: u32 = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Difference {
    /// The lake has rows, and the table none.
    Missing,
    /// The table has an earlier version's rows.
    Stale,
    /// The table has rows of a file that is gone.
    Orphaned,
    /// The ledger has the file's version, and the rows are other than its.
    Altered,
}

#[derive(Default)]
pub struct Verdict {
    pub files: usize,
    pub differences: BTreeMap<String, Difference>,
    pub rejects: Vec<Reject>,
    /// Files that changed too often to be judged.
    pub restless: usize,
    /// Whether `after_batch` moves the rows out, so that only the ledger was compared.
    pub is_staging: bool,
}

/// A difference, and all that it was judged by.
#[derive(PartialEq)]
struct Finding {
    difference: Difference,
    in_lake: Option<(String, Digest)>,
    in_table: Option<Digest>,
}

struct Verifier<'a> {
    subscription: &'a Subscription,
    view: Arc<View>,
    table: Inspector,
}

/// `wait` is how long a file's difference must last.
pub async fn verify(subscription: &Subscription, settings: &TableSettings, wait: Duration) -> Result<Verdict> {
    let view = subscription.view.clone().map_err(|fault| anyhow!(fault))?;
    subscription.lake.check().await?;
    let mut verifier = Verifier { subscription, table: Inspector::connect(settings, &view.meaning).await?, view };
    let (findings, mut verdict) = verifier.look(None).await?;
    let (started, mut progressed) = (Instant::now(), Instant::now());
    let mut suspects: HashMap<String, (Finding, Instant)> =
        findings.into_iter().map(|(file, finding)| (file, (finding, started))).collect();
    // While suspects are being mended, the rest may be next.
    while suspects.values().any(|(_, since)| since.elapsed() < wait || progressed.elapsed() < wait)
        && progressed.elapsed() < wait * LONGEST_WAITS
    {
        tokio::time::sleep(BETWEEN_LOOKS).await;
        let (findings, again) = verifier.look(Some(suspects.keys().map(String::as_str).collect())).await?;
        if findings.len() < suspects.len() {
            progressed = Instant::now();
        }
        let aged = findings.into_iter().map(|(file, finding)| {
            let since = suspects.get(&file).filter(|(before, _)| *before == finding).map(|(_, since)| *since);
            (file, (finding, since.unwrap_or_else(Instant::now)))
        });
        suspects = aged.collect();
        verdict.rejects.extend(again.rejects);
    }
    verdict.rejects.sort_by(|a, b| a.file.cmp(&b.file));
    verdict.rejects.dedup_by(|a, b| a.file == b.file);
    let all = suspects.len();
    suspects.retain(|_, (_, since)| since.elapsed() >= wait);
    verdict.restless = all - suspects.len();
    verdict.differences = suspects.into_iter().map(|(file, (finding, _))| (file, finding.difference)).collect();
    Ok(verdict)
}

impl Verifier<'_> {
    /// Each readable file's ETag and digest, and the bad files.
    async fn read_lake(&mut self, files: Option<&[&str]>) -> Result<(HashMap<String, (String, Digest)>, Vec<Reject>)> {
        let (lake, view) = (self.subscription.lake.clone(), &self.view);
        let listing = match files {
            None => read::list(&lake, view, &view.files.prefixes(), true),
            Some(files) => {
                let taken = files.iter().filter(|path| !path.is_empty() && view.files.takes(path));
                futures::stream::iter([Ok(taken.map(|path| Entry { path: path.to_string(), version: None }).collect())])
                    .boxed()
            }
        };
        let request = Request {
            lake,
            projection: Arc::new(Projection::whole(view)),
            whole_files: true,
            limit: None,
            cache: None,
        };
        let (mut chunks, mut digests) = (read::read(request, listing), Digests::default());
        let (mut found, mut bad) = (HashMap::default(), Vec::new());
        while let Some(chunk) = chunks.try_next().await? {
            digest::add_batch(&mut digests, view, &chunk.rows, |_| true)?;
            for read::Outcome { path, result } in chunk.outcomes {
                match result {
                    FileResult::Read(version) => _ = found.insert(path, (version.etag, Digest::default())),
                    FileResult::Bad(_, fault) => bad.push(Reject {
                        file: path,
                        line: fault.line(),
                        reason: fault.reason(),
                        column: fault.column,
                    }),
                    FileResult::Gone => {}
                    FileResult::Failed(error) => return Err(error.into()),
                }
            }
        }
        found.iter_mut().for_each(|(path, (_, digest))| *digest = digests.remove(path).unwrap_or_default());
        Ok((found, bad))
    }

    /// At these files, or else at all.
    async fn look(&mut self, files: Option<Vec<&str>>) -> Result<(HashMap<String, Finding>, Verdict)> {
        let (lake, mut rejects) = self.read_lake(files.as_deref()).await?;
        let file_count = lake.len() + rejects.len();
        let (ledger, is_staging) = (self.table.ledger(files.as_deref()).await?, self.table.is_staging());
        let mut table =
            if is_staging { Digests::default() } else { self.table.digests(&self.view, files.as_deref()).await? };
        if is_staging {
            // The ledger stands in for the rows.
            table.extend(ledger.iter().map(|(file, entry)| match lake.get(&**file) {
                Some((etag, digest)) if is_entry_of(entry, etag, digest) => (file.to_string(), *digest),
                _ => (file.to_string(), Digest::UNKNOWN),
            }));
        }
        // A file that reads well is a reject only if the target has refused it.
        let listed = self.table.rejects(u32::MAX >> 1).await?;
        rejects.extend(
            listed
                .into_iter()
                .filter(|reject| reject.reason.starts_with(super::REFUSED) && lake.contains_key(&reject.file)),
        );
        let rejected: HashSet<&String> = rejects.iter().map(|reject| &reject.file).collect();

        let mut findings = HashMap::default();
        for file in lake.keys().chain(table.keys().filter(|file| !lake.contains_key(*file))) {
            let (in_lake, in_table) = (lake.get(file), table.get(file).copied());
            let difference = match (in_lake, in_table) {
                (_, Some(_)) if rejected.contains(file) && self.view.skips_bad_files && !is_staging => {
                    Difference::Stale
                }
                _ if rejected.contains(file) => continue,
                (Some((_, digest)), _) if *digest == in_table.unwrap_or_default() => continue,
                (None, _) => Difference::Orphaned,
                (_, None) => Difference::Missing,
                (Some((etag, digest)), _)
                    if ledger.get(&**file).is_some_and(|entry| is_entry_of(entry, etag, digest)) =>
                {
                    Difference::Altered
                }
                _ => Difference::Stale,
            };
            findings.insert(file.clone(), Finding { difference, in_lake: in_lake.cloned(), in_table });
        }
        Ok((findings, Verdict { files: file_count, rejects, is_staging, ..Verdict::default() }))
    }
}

fn is_entry_of(entry: &Option<Box<str>>, etag: &str, digest: &Digest) -> bool {
    entry.as_deref().is_some_and(|entry| entry == etag || entry == digest.to_string())
}
