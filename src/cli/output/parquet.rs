//! Parquet, with its row groups encoded in parallel.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::compute_leaves;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use futures::{StreamExt, TryStreamExt};

use crate::read::BATCH_ROWS;
use crate::sql::Rows;

const GROUP_ROWS: usize = 1 << 17;
const GROUP_BYTES: usize = 24 << 20;
/// A column of unique values fills its dictionary for nothing, so that is kept small.
const DICTIONARY_BYTES: usize = 256 << 10;

pub fn write(schema: SchemaRef, rows: Rows, out: &mut (dyn Write + Send)) -> anyhow::Result<()> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_write_batch_size(BATCH_ROWS);
    let (mut file, factory) =
        ArrowWriter::try_new(out, schema.clone(), Some(properties.build()))?.into_serialized_writer()?;
    let groups = futures::stream::try_unfold(rows.fuse(), async |mut rows| {
        let (mut group, mut count, mut bytes) = (Vec::new(), 0, 0);
        while count < GROUP_ROWS
            && bytes < GROUP_BYTES
            && let Some(batch) = rows.try_next().await?
        {
            (count, bytes) = (count + batch.num_rows(), bytes + batch.get_array_memory_size());
            group.push(batch);
        }
        Ok((!group.is_empty()).then_some((group, rows)))
    });
    let encode = move |group: Vec<RecordBatch>| {
        // The group's number matters only for encryption.
        let mut writers = factory.create_column_writers(0)?;
        for batch in group {
            let mut writers = writers.iter_mut();
            for (field, column) in schema.fields().iter().zip(batch.columns()) {
                compute_leaves(field, column)?
                    .iter()
                    .zip(&mut writers)
                    .try_for_each(|(leaf, writer)| writer.write(leaf))?;
            }
        }
        Ok(writers.into_iter().map(|writer| writer.close()).collect::<Result<Vec<_>, _>>()?)
    };
    for chunks in super::in_parallel(groups.boxed(), encode) {
        let (chunks, mut group) = (chunks?, file.next_row_group()?);
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        group.close()?;
    }
    file.close()?;
    Ok(())
}
