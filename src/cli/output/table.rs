//! A table for people. Its first rows set the widths, so that any number can follow without being held.

use std::io::{BufWriter, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;

use crate::cells::{Cell, Cells};
use crate::sql::SqlError;
use crate::text::printable;

const MEASURED_ROWS: usize = 1000;
/// A longer value is shown whole, but does not widen the other rows.
const WIDEST: usize = 120;

fn texts(batch: &RecordBatch) -> Result<Vec<Vec<String>>, SqlError> {
    let columns = Cells::of_batch(batch)?;
    let text = |cell: Cell| {
        let mut bytes = if cell == Cell::Null { b"NULL".to_vec() } else { Vec::new() };
        cell.write(&mut bytes)?;
        Ok(printable(&String::from_utf8_lossy(&bytes)))
    };
    (0..batch.num_rows()).map(|row| columns.iter().map(|column| text(column.get(row))).collect()).collect()
}

pub fn write(
    schema: &Schema,
    mut batches: impl Iterator<Item = Result<RecordBatch, SqlError>>,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    while rows.len() < MEASURED_ROWS
        && let Some(batch) = batches.next()
    {
        rows.extend(texts(&batch?)?);
    }
    let names: Vec<String> = schema.fields().iter().map(|field| printable(field.name())).collect();
    let widest =
        |column: usize| rows.iter().chain([&names]).flat_map(|row| row[column].lines()).map(|line| line.width()).max();
    let widths: Vec<usize> = (0..names.len()).map(|column| widest(column).unwrap_or(0).min(WIDEST)).collect();
    let rule = |[left, middle, right]: [&str; 3]| {
        format!("{left}{}{right}", widths.iter().map(|width| "─".repeat(width + 2)).collect::<Vec<_>>().join(middle))
    };
    let write_row = |out: &mut dyn Write, row: &[String]| {
        let mut cells: Vec<_> = row.iter().map(|text| text.lines()).collect();
        for _ in 0..row.iter().map(|text| text.lines().count()).max().unwrap_or(0).max(1) {
            for ((lines, width), field) in cells.iter_mut().zip(&widths).zip(schema.fields()) {
                let text = lines.next().unwrap_or("");
                let padding = " ".repeat(width.saturating_sub(text.width()));
                match field.data_type().is_numeric() {
                    true => write!(out, "│ {padding}{text} ")?,
                    false => write!(out, "│ {text}{padding} ")?,
                }
            }
            writeln!(out, "│")?;
        }
        anyhow::Ok(())
    };

    let mut out = BufWriter::new(out);
    writeln!(out, "{}", rule(["┌", "┬", "┐"]))?;
    write_row(&mut out, &names)?;
    writeln!(out, "{}", rule(["├", "┼", "┤"]))?;
    for rows in std::iter::once(Ok(rows)).chain(batches.map(|batch| texts(&batch?))) {
        rows?.iter().try_for_each(|row| write_row(&mut out, row))?;
    }
    writeln!(out, "{}", rule(["└", "┴", "┘"]))?;
    Ok(out.flush()?)
}
