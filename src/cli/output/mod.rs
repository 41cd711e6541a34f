//! The formats of `lakeview query`.

mod lines;
mod table;

use std::io::Write;
use std::path::Path;

use arrow::datatypes::SchemaRef;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::Handle;

use crate::sql::{Rows, SqlError};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Jsonl,
    Parquet,
}

impl Format {
    pub fn of_file(file: &Path) -> Option<Self> {
        match file.extension()?.to_ascii_lowercase().to_str()? {
            "csv" => Some(Self::Csv),
            "jsonl" | "ndjson" | "json" => Some(Self::Jsonl),
            "parquet" => Some(Self::Parquet),
            _ => None,
        }
    }
}

/// Writes all the rows. It blocks, so it runs on a thread of its own.
pub fn write(format: Format, schema: SchemaRef, rows: Rows, out: &mut (dyn Write + Send)) -> anyhow::Result<()> {
    match format {
        Format::Table => table::write(&schema, blocking(rows), out)?,
        Format::Csv | Format::Jsonl => {
            let lines = std::sync::Arc::new(lines::Lines::new(format, &schema));
            let mut header = lines.header();
            let encoded = rows.map_ok(move |batch| {
                let lines = lines.clone();
                let encoding = tokio::spawn(async move { lines.encode(&batch) });
                async { encoding.await.map_err(|error| SqlError::new(crate::sql::error::IO, error))? }
            });
            // The header waits for the first rows, so that a query that fails at once prints nothing.
            for text in blocking(encoded.try_buffered(4).boxed()) {
                let text = text?;
                out.write_all(&std::mem::take(&mut header))?;
                out.write_all(&text)?;
            }
            out.write_all(&header)?;
        }
        Format::Parquet => {
            let properties = WriterProperties::builder()
                .set_compression(Compression::SNAPPY)
                .set_max_row_group_row_count(Some(1 << 17));
            let mut writer = ArrowWriter::try_new(
                &mut *out,
                schema,
                Some(properties.set_max_row_group_bytes(Some(64 << 20)).build()),
            )?;
            for batch in blocking(rows) {
                writer.write(&batch?)?;
            }
            writer.close()?;
        }
    }
    Ok(out.flush()?)
}

fn blocking<T>(mut stream: futures::stream::BoxStream<'static, T>) -> impl Iterator<Item = T> {
    let runtime = Handle::current();
    std::iter::from_fn(move || runtime.block_on(stream.next()))
}
