//! Turns paths into rows, each file with the version of the bytes that were actually read.
//!
//! `feed` fetches remote files with many requests in flight, and `worker` threads take them, or open local ones.
//! `json` and `avro` go through a file in pieces, and `file` packs the rows into batches.

mod avro;
mod cache;
mod crew;
mod feed;
mod file;
mod json;
mod projection;
mod replay;
mod spool;
mod window;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

pub use cache::Cache;
pub use projection::{Projection, facts};
pub use spool::{Batches, Spool};

use crate::extract::{Arrays, Fault};
use crate::lake::{Entry, Lake, LakeError, Listing, OpenDirectory, OpenFile, Version};
use crate::view::View;

/// Larger batches are no faster, and touch more fresh memory, which on a virtual machine is dear.
pub const BATCH_ROWS: usize = 3072;

pub struct Request {
    pub lake: Lake,
    pub projection: Arc<Projection>,
    /// Hold each file's rows back until all of it has been checked. Otherwise a large file that turns out
    /// to be bad, or changes, may already have given some.
    pub whole_files: bool,
    /// Reading stops once it has given so many rows, or more.
    pub limit: Option<usize>,
    pub cache: Option<Arc<Cache>>,
}

/// Rows, and the files that have ended with them or since the last chunk.
pub struct Chunk {
    pub rows: RecordBatch,
    pub outcomes: Vec<Outcome>,
}

pub struct Outcome {
    pub path: String,
    pub result: FileResult,
}

pub enum FileResult {
    Read(Version),
    /// The lake has just said that there is no such file.
    Gone,
    Bad(Version, Box<Fault>),
    Failed(LakeError),
}

/// What ends a whole read, rather than one file.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Listing(#[from] LakeError),
    /// Rows that had to wait found no room in the temporary directory.
    #[error("{0}")]
    Spooling(String),
    #[error("{0}")]
    Broken(String),
}

impl ReadError {
    pub fn spooling(error: impl std::fmt::Display) -> Self {
        let directory = std::env::temp_dir();
        Self::Spooling(format!(
            "cannot keep rows in {}: {error}; free some space there, or set TMPDIR",
            directory.display()
        ))
    }
}

impl From<tokio::task::JoinError> for ReadError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Broken(format!("reading failed, which is a fault in lakeview; please report it: {error}"))
    }
}

/// The files that a view takes, of those whose paths open with one of the prefixes. No prefix may open another.
pub fn list(lake: &Lake, view: &Arc<View>, prefixes: &[String], versions: bool) -> Listing {
    let view = view.clone();
    let listings = futures::stream::select_all(prefixes.iter().map(|prefix| lake.list(prefix, versions)));
    let taken = listings.map_ok(move |mut page| {
        page.retain(|entry| view.files.takes(&entry.path));
        page
    });
    taken.boxed()
}

/// Reads the files as they are now, in no set order. Dropping the stream stops all the work.
pub fn read(request: Request, files: Listing) -> BoxStream<'static, Result<Chunk, ReadError>> {
    let (chunks, mut receiver) = mpsc::channel(2);
    let (work, work_receiver) = mpsc::channel(if matches!(request.lake, Lake::Local(_)) { 2 } else { 16 });
    let cache = request.cache.as_ref().map(|cache| cache.for_scan(&request.lake, &request.projection.plan));
    let shared = Arc::new(Shared { request, cache, chunks, rows_sent: AtomicUsize::new(0) });
    worker::start(shared.clone(), work_receiver);

    let mut feeding = Some(AbortOnDropHandle::new(tokio::spawn(feed::feed(shared, files, work))));
    let chunks = futures::stream::poll_fn(move |context| {
        if let Some(task) = &mut feeding
            && let std::task::Poll::Ready(fed) = std::pin::Pin::new(task).poll(context)
        {
            feeding = None;
            if let Err(error) = fed.unwrap_or_else(|error| Err(error.into())) {
                return std::task::Poll::Ready(Some(Err(error)));
            }
        }
        match std::task::ready!(receiver.poll_recv(context)) {
            // The feed may yet turn out to have failed.
            None if feeding.is_some() => std::task::Poll::Pending,
            chunk => std::task::Poll::Ready(chunk),
        }
    });
    chunks.boxed()
}

/// `None` if the file is gone.
pub async fn is_avro(lake: &Lake, path: &str) -> Result<Option<bool>, ReadError> {
    let (lake, entry, runtime) =
        (lake.clone(), Entry { path: path.to_owned(), version: None }, tokio::runtime::Handle::current());
    let look = move || {
        let opens_so =
            |file: OpenFile| window::Window::open(file.content, &mut Vec::new()).is_ok_and(|window| window.is_avro());
        Ok(lake.open(&entry, &mut OpenDirectory::default(), &runtime)?.map(opens_so))
    };
    tokio::task::spawn_blocking(look).await?
}

/// What the feed and the threads of one read have in common.
struct Shared {
    request: Request,
    cache: Option<cache::ScanCache>,
    chunks: mpsc::Sender<Result<Chunk, ReadError>>,
    rows_sent: AtomicUsize,
}

impl Shared {
    fn prepare_to_keep(&self, rows: &mut Arrays) {
        if self.cache.is_some() || self.request.whole_files {
            rows.shrink_to_fit();
        }
    }

    fn check_wanted(&self) -> Result<(), Stop> {
        let has_enough = self.request.limit.is_some_and(|limit| self.rows_sent.load(Relaxed) >= limit);
        if has_enough || self.chunks.is_closed() { Err(Stop::Unwanted) } else { Ok(()) }
    }
}

/// Why a thread leaves a file before its end.
enum Stop {
    Bad(Box<Fault>),
    Lake(LakeError),
    /// Nobody wants more rows.
    Unwanted,
    /// The whole read must fail.
    Broken(ReadError),
}

impl Stop {
    fn spooling(error: impl std::fmt::Display) -> Self {
        Self::Broken(ReadError::spooling(error))
    }
}
