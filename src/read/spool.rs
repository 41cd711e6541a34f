//! Rows that must wait: in memory while they are few, and otherwise in a temporary file that has no name.

use std::fs::File;
use std::io::{BufWriter, Seek};

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

const MEMORY_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Spool {
    held: Vec<RecordBatch>,
    held_bytes: usize,
    overflow: Option<StreamWriter<BufWriter<File>>>,
}

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>;

impl Spool {
    pub fn push(&mut self, batch: RecordBatch) -> Result<(), ArrowError> {
        if self.held_bytes < MEMORY_BYTES {
            self.held_bytes += batch.get_array_memory_size();
            self.held.push(batch);
            return Ok(());
        }
        match &mut self.overflow {
            Some(writer) => writer.write(&batch),
            none => {
                none.insert(StreamWriter::try_new_buffered(tempfile::tempfile()?, batch.schema_ref())?).write(&batch)
            }
        }
    }

    /// The batches, in the order in which they came.
    pub fn finish(self) -> Result<Batches, ArrowError> {
        let overflow = self.overflow.map(|writer| {
            let mut file = writer.into_inner()?.into_inner().map_err(|error| error.into_error())?;
            file.rewind()?;
            StreamReader::try_new_buffered(file, None)
        });
        Ok(Box::new(self.held.into_iter().map(Ok).chain(overflow.transpose()?.into_iter().flatten())))
    }
}
