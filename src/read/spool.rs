//! Rows that must wait: in memory while they are few, and otherwise in a temporary file that has no name.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

const MEMORY_BYTES: usize = 16 << 20;

/// A copy reads the same rows.
#[derive(Debug, Clone)]
pub struct Spool {
    held: Vec<RecordBatch>,
    /// How many more bytes may be held.
    room: usize,
    overflow: Option<Arc<File>>,
    /// Where each batch after the held ones lies in the file.
    written: Vec<Range<u64>>,
}

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>;

impl Default for Spool {
    fn default() -> Self {
        Self::holding(MEMORY_BYTES)
    }
}

impl Spool {
    pub fn holding(bytes: usize) -> Self {
        Self { held: Vec::new(), room: bytes, overflow: None, written: Vec::new() }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<(), ArrowError> {
        if self.room > 0 {
            self.room = self.room.saturating_sub(batch.get_array_memory_size());
            self.held.push(batch);
            return Ok(());
        }
        let file = match &mut self.overflow {
            Some(file) => file,
            none => none.insert(Arc::new(tempfile::tempfile()?)),
        };
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(&batch)?;
        let bytes = writer.into_inner()?;
        file.write_all(&bytes)?;
        let start = self.written.last().map_or(0, |last| last.end);
        self.written.push(start..start + bytes.len() as u64);
        Ok(())
    }

    /// The batch that came as this one, from 0.
    pub fn get(&self, index: usize) -> Option<Result<RecordBatch, ArrowError>> {
        if let Some(batch) = self.held.get(index) {
            return Some(Ok(batch.clone()));
        }
        let (range, file) = self.written.get(index - self.held.len()).zip(self.overflow.as_ref())?;
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let read = file.read_exact_at(&mut bytes, range.start).map_err(ArrowError::from);
        read.and_then(|()| StreamReader::try_new(&bytes[..], None)?.next().transpose()).transpose()
    }

    /// The batches, in the order in which they came.
    pub fn finish(mut self) -> Batches {
        let held = std::mem::take(&mut self.held);
        Box::new(held.into_iter().map(Ok).chain((0..).map_while(move |index| self.get(index))))
    }
}
