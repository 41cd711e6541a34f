//! The formats of `lakeview query`.

mod lines;
mod parquet;
mod table;

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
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
            let lines = lines::Lines::new(format, &schema);
            let mut header = lines.header();
            // The header waits for the first rows, so that a query that fails at once prints nothing.
            for text in in_parallel(rows, move |batch| Ok(lines.encode(&batch)?)) {
                let text = text?;
                out.write_all(&std::mem::take(&mut header))?;
                out.write_all(&text)?;
            }
            out.write_all(&header)?;
        }
        Format::Parquet => parquet::write(schema, rows, out)?,
    }
    Ok(out.flush()?)
}

/// Encodes several parts at once, and gives them in order.
fn in_parallel<P: Send + 'static, E: Send + 'static>(
    parts: BoxStream<'static, Result<P, SqlError>>,
    encode: impl Fn(P) -> anyhow::Result<E> + Send + Sync + 'static,
) -> impl Iterator<Item = anyhow::Result<E>> {
    let encode = Arc::new(encode);
    let encoded = parts.err_into().map_ok(move |part| {
        let encode = encode.clone();
        tokio::spawn(async move { encode(part) }).map(|joined| joined?)
    });
    blocking(encoded.try_buffered(3).boxed())
}

fn blocking<T>(mut stream: BoxStream<'static, T>) -> impl Iterator<Item = T> {
    let runtime = Handle::current();
    std::iter::from_fn(move || runtime.block_on(stream.next()))
}
