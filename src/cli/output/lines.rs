//! CSV and JSON Lines.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::Format;
use crate::cells::{Cell, Cells};
use crate::notation::{write_csv_text, write_json_string};
use crate::sql::SqlError;

pub struct Lines {
    is_csv: bool,
    names: Vec<String>,
    /// In JSON, what comes before each column's value.
    lead_ins: Vec<Vec<u8>>,
}

impl Lines {
    pub fn new(format: Format, schema: &Schema) -> Self {
        let (mut names, mut lead_ins) = (Vec::<String>::new(), Vec::<Vec<u8>>::new());
        let mut keys = std::collections::HashSet::new();
        for name in schema.fields().iter().map(|field| field.name()) {
            // A join can give two columns one name, and a JSON reader would keep only one of them.
            let key = crate::text::unique(name, &mut keys);
            let mut lead_in = vec![if lead_ins.is_empty() { b'{' } else { b',' }];
            write_json_string(key.as_bytes(), &mut lead_in);
            lead_in.push(b':');
            lead_ins.push(lead_in);
            names.push(name.clone());
        }
        Self { is_csv: format == Format::Csv, names, lead_ins }
    }

    pub fn header(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (index, name) in self.names.iter().enumerate().filter(|_| self.is_csv) {
            write_csv_text(name.as_bytes(), &mut out);
            out.push(if index + 1 < self.names.len() { b',' } else { b'\n' });
        }
        out
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Vec<u8>, SqlError> {
        let columns = Cells::of_batch(batch)?;
        let mut out = Vec::with_capacity(batch.num_rows() * 32 * columns.len());
        for row in 0..batch.num_rows() {
            if self.is_csv {
                for (index, column) in columns.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    match column.get(row) {
                        Cell::Text(text) => write_csv_text(text.as_bytes(), &mut out),
                        Cell::Binary([]) => write_csv_text(b"", &mut out),
                        other => other.write(&mut out)?,
                    }
                }
            } else {
                for (column, lead_in) in columns.iter().zip(&self.lead_ins) {
                    out.extend_from_slice(lead_in);
                    match column.get(row) {
                        Cell::Null => out.extend_from_slice(b"null"),
                        Cell::Text(text) => write_json_string(text.as_bytes(), &mut out),
                        bare if bare.is_finite_number() || matches!(bare, Cell::Bool(_)) => bare.write(&mut out)?,
                        quoted => {
                            out.push(b'"');
                            quoted.write(&mut out)?;
                            out.push(b'"');
                        }
                    }
                }
                out.extend_from_slice(if columns.is_empty() { b"{}" } else { b"}" });
            }
            out.push(b'\n');
        }
        Ok(out)
    }
}
