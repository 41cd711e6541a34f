//! Packs the rows of many small files into one batch, and passes those of a large file on as they come.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;

use super::cache::Key;
use super::crew::{Busy, Crew, Walked, is_overfull};
use super::projection::Assembler;
use super::spool::Spool;
use super::window::Window;
use super::{BATCH_ROWS, Chunk, FileResult, Outcome, Shared, Stop, avro, json};
use crate::extract::{Arrays, Builders, Drain, Extractor};
use crate::lake::{OpenFile, Version};

const BATCH_BYTES: usize = 4 << 20;
/// How long rows wait for their batch to fill.
const PATIENCE: Duration = Duration::from_millis(100);

/// One reading thread's extractors, and its batch in the making.
pub struct Packer {
    crew: Crew,
    pub batch: OpenBatch,
}

/// All but the rows, which are in the builders of the crew's own extractor.
pub struct OpenBatch {
    pub shared: Arc<Shared>,
    assembler: Assembler,
    /// The files that are done, whose rows are the first `done_rows`.
    outcomes: Vec<Outcome>,
    cached_as: Vec<(Option<Key>, u64)>,
    done_rows: usize,
    since: Instant,
}

impl Packer {
    pub fn new(shared: Arc<Shared>) -> Self {
        let crew = Crew::new(shared.request.projection.plan.clone());
        let batch = OpenBatch {
            assembler: Assembler::new(shared.request.projection.clone()),
            shared,
            outcomes: Vec::new(),
            cached_as: Vec::new(),
            done_rows: 0,
            since: Instant::now(),
        };
        Self { crew, batch }
    }

    /// After a `Stop` the file has left no rows behind, unless `passed_on` has been set.
    pub fn read(&mut self, path: &str, file: OpenFile, buffer: &mut Vec<u8>, passed_on: &mut bool) -> Result<(), Stop> {
        let key = self.batch.shared.cache.as_ref().and_then(|cache| cache.key(path, &file.version));
        let outlet = Outlet {
            batch: &mut self.batch,
            path,
            version: &file.version,
            moved: 0,
            held: Spool::default(),
            key,
            for_cache: key.map(|_| (Vec::new(), 0)),
        };
        let mut rows = FileRows { crew: &mut self.crew, outlet };
        let read = Window::open(file.content, buffer).and_then(|mut window| match window.is_avro() {
            true => avro::read(&mut window, &mut rows),
            false => json::read(&mut window, &mut rows),
        });
        *passed_on = rows.outlet.moved > 0 && !rows.outlet.batch.shared.request.whole_files;
        let read = read.and_then(|()| rows.outlet.finish(rows.crew.own.rows()));
        if read.is_err() {
            self.crew.own.rows().truncate(self.batch.done_rows);
        }
        read
    }

    /// Notes how a file ended.
    pub fn end_file(&mut self, path: String, result: FileResult) -> Result<(), Stop> {
        let is_urgent =
            matches!(result, FileResult::Bad(..) | FileResult::Failed(_)) && !self.batch.shared.request.whole_files;
        self.batch.outcomes.push(Outcome { path, result });
        if is_urgent || self.batch.is_due(self.crew.own.rows()) || self.batch.outcomes.len() >= BATCH_ROWS {
            self.flush()?;
        }
        Ok(())
    }

    /// Between files.
    pub fn flush(&mut self) -> Result<(), Stop> {
        self.batch.flush(self.crew.own.rows()).map(drop)
    }
}

impl OpenBatch {
    fn is_due(&self, rows: &Builders) -> bool {
        // Small batches let all threads see soon that a limit has been reached.
        let most_rows = self.shared.request.limit.map_or(BATCH_ROWS, |limit| (limit / 16).clamp(1, BATCH_ROWS));
        rows.rows() >= most_rows || rows.bytes() >= BATCH_BYTES || self.since.elapsed() > PATIENCE
    }

    /// Sends the files that are done, and returns the rows that come after theirs.
    fn flush(&mut self, rows: &mut Builders) -> Result<Arrays, Stop> {
        let mut all = rows.finish();
        self.shared.prepare_to_keep(&mut all);
        let done_rows = std::mem::take(&mut self.done_rows);
        self.since = Instant::now();
        if self.outcomes.is_empty() {
            return Ok(all);
        }
        let (done, rest) = (all.slice(0, done_rows), all.slice(done_rows, all.rows - done_rows));
        let rows = self.assembler.assemble(&done);
        if let Some(cache) = &self.shared.cache {
            cache.insert(vec![done], &std::mem::take(&mut self.cached_as));
        }
        let outcomes = std::mem::take(&mut self.outcomes);
        self.send(rows, outcomes)?;
        Ok(rest)
    }

    pub fn send(&self, rows: RecordBatch, outcomes: Vec<Outcome>) -> Result<(), Stop> {
        self.shared.rows_sent.fetch_add(rows.num_rows(), Relaxed);
        Busy::except_for(|| self.shared.chunks.blocking_send(Ok(Chunk { rows, outcomes })))
            .map_err(|_| Stop::Unwanted)?;
        self.shared.check_wanted()
    }
}

/// The rows of the file that is being read.
pub struct FileRows<'a> {
    pub crew: &'a mut Crew,
    outlet: Outlet<'a>,
}

impl FileRows<'_> {
    pub fn rows(&mut self) -> u64 {
        self.outlet.moved + (self.crew.own.rows().rows() - self.outlet.batch.done_rows) as u64
    }

    pub fn check_wanted(&self) -> Result<(), Stop> {
        self.outlet.batch.shared.check_wanted()
    }

    /// Walks the pieces in parallel. The first one's rows are the file's at once, and go on their way as they multiply.
    /// Each other's are the file's only once they are given to `accept`.
    pub fn walk<P: Sync, R: Send>(
        &mut self,
        pieces: &[P],
        walk: &(impl Fn(&mut Extractor, &P, Drain) -> R + Sync),
    ) -> Result<Vec<Walked<R>>, Stop> {
        let shared = self.outlet.batch.shared.clone();
        let mut stop = None;
        let mut drain = |rows: &mut Builders| {
            let is_full = is_overfull(rows) || rows.bytes() >= BATCH_BYTES;
            stop = if is_full { self.outlet.pass_on_own(rows) } else { shared.check_wanted() }.err();
            if stop.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let walked = self.crew.walk(pieces, walk, &mut drain, &|| shared.check_wanted().is_ok());
        stop.map_or(Ok(walked), Err)
    }

    /// Adds a piece's rows after all those so far, unless it has failed. One that a helper has given up is walked now.
    pub fn accept<P: Sync, T: Send, E: Send>(
        &mut self,
        walked: Walked<Result<T, E>>,
        piece: &P,
        walk: &(impl Fn(&mut Extractor, &P, Drain) -> Result<T, E> + Sync),
    ) -> Result<Result<T, E>, Stop> {
        match walked {
            Walked::ByHelper(Ok(result), mut rows) => {
                self.outlet.batch.shared.prepare_to_keep(&mut rows);
                self.outlet.pass_on_own(self.crew.own.rows())?;
                self.outlet.pass_on(rows).map(|()| Ok(result))
            }
            Walked::ByOwn(result) | Walked::ByHelper(result, _) => Ok(result),
            Walked::GivenUp => {
                let walked = self.walk(std::slice::from_ref(piece), walk)?.remove(0);
                self.accept(walked, piece, walk)
            }
        }
    }

    pub fn pass_on_if_full(&mut self) -> Result<(), Stop> {
        let rows = self.crew.own.rows();
        if self.outlet.batch.is_due(rows) { self.outlet.pass_on_own(rows) } else { self.check_wanted() }
    }
}

/// Where the rows of the file that is being read go.
struct Outlet<'a> {
    batch: &'a mut OpenBatch,
    path: &'a str,
    version: &'a Version,
    /// How many have left the extractor. With `whole_files` they wait in `held` for the file's end.
    moved: u64,
    held: Spool,
    key: Option<Key>,
    /// The batches that have left, and their size, while the cache may still take them.
    for_cache: Option<(Vec<Arrays>, usize)>,
}

impl Outlet<'_> {
    fn pass_on_own(&mut self, rows: &mut Builders) -> Result<(), Stop> {
        let own = self.batch.flush(rows)?;
        self.pass_on(own)
    }

    fn pass_on(&mut self, content: Arrays) -> Result<(), Stop> {
        if content.rows == 0 {
            return Ok(());
        }
        let open = &mut *self.batch;
        open.assembler.note(self.path, self.version, self.moved, content.rows).map_err(Stop::Bad)?;
        let batch = open.assembler.assemble(&content);
        self.moved += content.rows as u64;
        if let Some((batches, bytes)) = &mut self.for_cache {
            *bytes += content.bytes() + size_of::<Arrays>();
            batches.push(content);
        }
        self.for_cache.take_if(|(_, bytes)| open.shared.cache.as_ref().is_none_or(|cache| !cache.has_room_for(*bytes)));
        match open.shared.request.whole_files {
            true => self.held.push(batch).map_err(Stop::spooling).and_then(|()| open.shared.check_wanted()),
            false => open.send(batch, Vec::new()),
        }
    }

    fn finish(mut self, rows: &mut Builders) -> Result<(), Stop> {
        if self.moved == 0 {
            let open = self.batch;
            open.assembler.note(self.path, self.version, 0, rows.rows() - open.done_rows).map_err(Stop::Bad)?;
            open.done_rows = rows.rows();
            if open.shared.cache.is_some() {
                open.cached_as.push((self.key, open.done_rows as u64));
            }
            return Ok(());
        }
        self.pass_on_own(rows)?;
        if let (Some(cache), Some((batches, _))) = (&self.batch.shared.cache, self.for_cache) {
            cache.insert(batches, &[(self.key, self.moved)]);
        }
        let mut held = self.held.finish();
        held.try_for_each(|batch| self.batch.send(batch.map_err(Stop::spooling)?, Vec::new()))
    }
}
