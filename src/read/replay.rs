//! Makes batches of the rows that the cache holds.

use std::sync::Arc;

use arrow::array::Array;
use arrow::compute::interleave;

use super::cache::{Hit, Segment};
use super::file::OpenBatch;
use super::projection::Assembler;
use super::{BATCH_ROWS, FileResult, Outcome, Stop};
use crate::extract::Arrays;
use crate::lake::{Entry, Version};

/// A file with this many rows makes a batch of its own, with no copy.
const OWN_BATCH_ROWS: usize = 512;

pub fn replay(batch: &OpenBatch, hits: Vec<(Entry, Hit)>) -> Result<(), Stop> {
    let assembler = Assembler::new(batch.shared.request.projection.clone());
    let mut replay = Replay { batch, assembler, sources: Vec::new(), picks: Vec::new(), outcomes: Vec::new() };
    for (Entry { path, version }, hit) in hits {
        let version = version.expect("only a listed version is looked up");
        let result = match replay.file(&path, &version, hit) {
            Ok(()) => FileResult::Read(version),
            Err(Stop::Bad(fault)) => FileResult::Bad(version, fault),
            Err(other) => return Err(other),
        };
        replay.outcomes.push(Outcome { path, result });
        if replay.picks.len() >= BATCH_ROWS {
            replay.flush()?;
        }
    }
    replay.flush()
}

struct Replay<'a> {
    batch: &'a OpenBatch,
    assembler: Assembler,
    sources: Vec<(Arc<Segment>, Arrays)>,
    /// For each row of the coming batch, its source and its row there.
    picks: Vec<(usize, usize)>,
    outcomes: Vec<Outcome>,
}

impl Replay<'_> {
    fn file(&mut self, path: &str, version: &Version, Hit { segment, rows }: Hit) -> Result<(), Stop> {
        let columns = &self.batch.shared.request.projection.plan.columns;
        if segment.is_one_batch() && rows.len() < OWN_BATCH_ROWS {
            self.assembler.note(path, version, 0, rows.len()).map_err(Stop::Bad)?;
            let source =
                self.sources.iter().rposition(|(known, _)| Arc::ptr_eq(known, &segment)).unwrap_or_else(|| {
                    self.sources.extend(segment.batches(columns).map(|batch| (segment.clone(), batch)));
                    self.sources.len() - 1
                });
            self.picks.extend(rows.map(|row| (source, row)));
            return Ok(());
        }
        self.flush()?;
        let mut first = 0;
        for batch in segment.batches(columns) {
            let batch = if segment.is_one_batch() { batch.slice(rows.start, rows.len()) } else { batch };
            self.assembler.note(path, version, first, batch.rows).map_err(Stop::Bad)?;
            first += batch.rows as u64;
            self.batch.send(self.assembler.assemble(&batch), Vec::new())?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Stop> {
        if self.outcomes.is_empty() {
            return Ok(());
        }
        let schema = &self.batch.shared.request.projection.schema;
        let rows = match self.sources.first() {
            None => arrow::array::RecordBatch::new_empty(schema.clone()),
            Some((_, first)) => {
                let gather = |column: usize| {
                    let arrays: Vec<&dyn Array> =
                        self.sources.iter().map(|(_, batch)| batch.columns[column].as_ref()).collect();
                    interleave(&arrays, &self.picks)
                };
                let columns = (0..first.columns.len()).map(gather).collect::<Result<_, _>>().map_err(Stop::spooling)?;
                self.assembler.assemble(&Arrays { rows: self.picks.len(), columns })
            }
        };
        self.sources.clear();
        self.picks.clear();
        self.batch.send(rows, std::mem::take(&mut self.outcomes))
    }
}
