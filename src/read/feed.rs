//! Turns listed files into work for the reading threads: it asks the cache, and fetches remote files ahead of them.

use std::sync::Arc;

use futures::TryStreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;

use super::cache::Hit;
use super::{ReadError, Shared};
use crate::lake::remote::first_range;
use crate::lake::{Entry, Lake, LakeError, Listing, OpenFile, RemoteLake};

/// The most that one scan fetches ahead of its threads.
const AHEAD_BYTES: usize = 64 << 20;

pub enum Work {
    /// A file that the reading thread opens itself.
    Open(Entry),
    Fetched(Entry, Result<Option<OpenFile>, LakeError>, Room),
    Cached(Vec<(Entry, Hit)>),
}

/// A fetched file's share of the scan's bounds, given back once it has been read.
pub struct Room {
    _files: OwnedSemaphorePermit,
    _bytes: OwnedSemaphorePermit,
}

pub async fn feed(shared: Arc<Shared>, mut files: Listing, work: mpsc::Sender<Vec<Work>>) -> Result<(), ReadError> {
    let mut fetcher = match &shared.request.lake {
        Lake::Local(_) => None,
        Lake::Remote(lake) => Some(Fetcher::new(lake.clone(), shared.request.limit.is_some(), work.clone())),
    };
    while let Some(page) = files.try_next().await? {
        let (mut hits, mut ready) = (Vec::new(), Vec::new());
        for entry in page {
            // The threads end once a limit is reached, though a paused reader may keep the stream for long.
            if work.is_closed() {
                return Ok(());
            }
            match (shared.cache.as_ref().and_then(|cache| cache.find(&entry)), &mut fetcher) {
                (Some(hit), _) => hits.push((entry, hit)),
                (None, Some(fetcher)) => fetcher.start(entry).await?,
                (None, None) => ready.push(Work::Open(entry)),
            }
        }
        ready.extend((!hits.is_empty()).then(|| Work::Cached(hits)));
        if !ready.is_empty() && work.send(ready).await.is_err() {
            return Ok(());
        }
    }
    if let Some(fetcher) = &mut fetcher {
        while fetcher.fetches.join_next().await.transpose()?.is_some() {}
    }
    Ok(())
}

struct Fetcher {
    lake: Arc<RemoteLake>,
    work: mpsc::Sender<Vec<Work>>,
    fetches: JoinSet<()>,
    files: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
    /// Files start few at a time and double with each round, so that a query that ends early has read little.
    first_round: usize,
    started: usize,
}

impl Fetcher {
    fn new(lake: Arc<RemoteLake>, has_limit: bool, work: mpsc::Sender<Vec<Work>>) -> Self {
        let first_round = if has_limit { 4 } else { 64 };
        let (files, bytes) = (Arc::new(Semaphore::new(first_round)), Arc::new(Semaphore::new(AHEAD_BYTES)));
        Self { lake, work, fetches: JoinSet::new(), files, bytes, first_round, started: 0 }
    }

    async fn start(&mut self, entry: Entry) -> Result<(), ReadError> {
        let size = first_range(&entry);
        let room = Room {
            _files: self.files.clone().acquire_owned().await.expect("the semaphore is never closed"),
            _bytes: self.bytes.clone().acquire_many_owned(size as u32).await.expect("the semaphore is never closed"),
        };
        self.started += 1;
        if self.started > self.first_round && self.started.is_multiple_of(2) && self.started < 4 * self.lake.requests()
        {
            self.files.add_permits(1);
        }
        let (lake, work) = (self.lake.clone(), self.work.clone());
        self.fetches.spawn(async move {
            tokio::select! {
                biased;
                () = work.closed() => {}
                opened = lake.open(&entry) => drop(work.send(vec![Work::Fetched(entry.clone(), opened, room)]).await),
            }
        });
        while self.fetches.try_join_next().transpose()?.is_some() {}
        Ok(())
    }
}
