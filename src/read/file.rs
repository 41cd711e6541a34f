//! Packs the rows of many small files into one batch, and passes those of a large file on as they come.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;

use super::cache::Key;
use super::crew::{Busy, Crew};
use super::projection::Assembler;
use super::spool::Spool;
use super::window::Window;
use super::{BATCH_ROWS, Chunk, FileResult, Outcome, Shared, Stop, avro, json};
use crate::extract::Arrays;
use crate::lake::{OpenFile, Version};

const BATCH_BYTES: usize = 4 << 20;
/// How long rows wait for their batch to fill.
const PATIENCE: Duration = Duration::from_millis(100);

/// One reading thread's batch in the making.
pub struct Packer {
    pub shared: Arc<Shared>,
    crew: Crew,
    assembler: Assembler,
    /// The files that are done, whose rows are the first `done_rows` in the crew's own extractor.
    outcomes: Vec<Outcome>,
    cached_as: Vec<(Option<Key>, u64)>,
    done_rows: usize,
    since: Instant,
}

impl Packer {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            crew: Crew::new(shared.request.projection.plan.clone()),
            assembler: Assembler::new(shared.request.projection.clone()),
            shared,
            outcomes: Vec::new(),
            cached_as: Vec::new(),
            done_rows: 0,
            since: Instant::now(),
        }
    }

    /// After a `Stop` the file has left no rows behind, unless `passed_on` has been set.
    pub fn read(&mut self, path: &str, file: OpenFile, buffer: &mut Vec<u8>, passed_on: &mut bool) -> Result<(), Stop> {
        let key = self.shared.cache.as_ref().and_then(|cache| cache.key(path, &file.version));
        let for_cache = key.map(|_| (Vec::new(), 0));
        let mut rows =
            FileRows { packer: self, path, version: &file.version, moved: 0, held: Spool::default(), key, for_cache };
        let read = Window::open(file.content, buffer).and_then(|mut window| match window.is_avro() {
            true => avro::read(&mut window, &mut rows),
            false => json::read(&mut window, &mut rows),
        });
        *passed_on = rows.moved > 0 && !rows.packer.shared.request.whole_files;
        let read = read.and_then(|()| rows.finish());
        if read.is_err() {
            self.crew.own.rows().truncate(self.done_rows);
        }
        read
    }

    /// Notes how a file ended.
    pub fn end_file(&mut self, path: String, result: FileResult) -> Result<(), Stop> {
        let is_urgent =
            matches!(result, FileResult::Bad(..) | FileResult::Failed(_)) && !self.shared.request.whole_files;
        self.outcomes.push(Outcome { path, result });
        if is_urgent || self.is_full() || self.outcomes.len() >= BATCH_ROWS || self.since.elapsed() > PATIENCE {
            self.flush()?;
        }
        Ok(())
    }

    fn is_full(&mut self) -> bool {
        let rows = self.crew.own.rows();
        // Small batches let all threads see soon that a limit has been reached.
        let most_rows = self.shared.request.limit.map_or(BATCH_ROWS, |limit| (limit / 16).clamp(1, BATCH_ROWS));
        rows.rows() >= most_rows || rows.bytes() >= BATCH_BYTES
    }

    /// Sends the files that are done, and returns the rows that come after theirs.
    pub fn flush(&mut self) -> Result<Arrays, Stop> {
        let mut all = self.crew.own.rows().finish();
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
    packer: &'a mut Packer,
    path: &'a str,
    version: &'a Version,
    /// How many have left the extractor. With `whole_files` they wait in `held` for the file's end.
    moved: u64,
    held: Spool,
    key: Option<Key>,
    /// The batches that have left, and their size, while the cache may still take them.
    for_cache: Option<(Vec<Arrays>, usize)>,
}

impl FileRows<'_> {
    pub fn crew(&mut self) -> &mut Crew {
        &mut self.packer.crew
    }

    pub fn rows(&mut self) -> u64 {
        self.moved + (self.packer.crew.own.rows().rows() - self.packer.done_rows) as u64
    }

    pub fn check_wanted(&self) -> Result<(), Stop> {
        self.packer.shared.check_wanted()
    }

    /// Adds a helper's rows, after all those so far.
    pub fn append(&mut self, rows: Option<Arrays>) -> Result<(), Stop> {
        let Some(mut rows) = rows else { return Ok(()) };
        self.packer.shared.prepare_to_keep(&mut rows);
        self.pass_on_own()?;
        self.pass_on(rows)
    }

    pub fn pass_on_if_full(&mut self) -> Result<(), Stop> {
        if self.packer.is_full() || self.packer.since.elapsed() > PATIENCE {
            self.pass_on_own()
        } else {
            self.check_wanted()
        }
    }

    fn pass_on_own(&mut self) -> Result<(), Stop> {
        let own = self.packer.flush()?;
        self.pass_on(own)
    }

    fn pass_on(&mut self, content: Arrays) -> Result<(), Stop> {
        if content.rows == 0 {
            return Ok(());
        }
        let packer = &mut *self.packer;
        packer.assembler.note(self.path, self.version, self.moved, content.rows).map_err(Stop::Bad)?;
        let batch = packer.assembler.assemble(&content);
        self.moved += content.rows as u64;
        if let Some((batches, bytes)) = &mut self.for_cache {
            *bytes += content.bytes();
            batches.push(content);
        }
        self.for_cache
            .take_if(|(_, bytes)| packer.shared.cache.as_ref().is_none_or(|cache| !cache.has_room_for(*bytes)));
        match packer.shared.request.whole_files {
            true => self.held.push(batch).map_err(Stop::spooling),
            false => packer.send(batch, Vec::new()),
        }
    }

    fn finish(mut self) -> Result<(), Stop> {
        if self.moved == 0 {
            let (rows, packer) = (self.rows() as usize, self.packer);
            packer.assembler.note(self.path, self.version, 0, rows).map_err(Stop::Bad)?;
            packer.done_rows += rows;
            if packer.shared.cache.is_some() {
                packer.cached_as.push((self.key, packer.done_rows as u64));
            }
            return Ok(());
        }
        self.pass_on_own()?;
        if let (Some(cache), Some((batches, _))) = (&self.packer.shared.cache, self.for_cache) {
            cache.insert(batches, &[(self.key, self.moved)]);
        }
        let mut held = self.held.finish();
        held.try_for_each(|batch| self.packer.send(batch.map_err(Stop::spooling)?, Vec::new()))
    }
}
