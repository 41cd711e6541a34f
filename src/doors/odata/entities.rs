//! Rows as OData's JSON.

use arrow::array::RecordBatch;
use base64::prelude::{BASE64_URL_SAFE, Engine};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::model::{EntitySet, Property};
use super::options::{Format, Metadata};
use crate::cells::{Cell, Cells};
use crate::notation::write_json_string;
use crate::sql::{Rows, SqlError};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'\'');

pub fn in_url(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// JSON objects, each after a comma.
#[derive(Default)]
pub struct Entities {
    pub text: Vec<u8>,
    pub ends: Vec<usize>,
}

pub type Feed = BoxStream<'static, Result<Entities, SqlError>>;

/// A row's file, unless it is of a SQL view, and its number.
pub type Key<'a> = (Option<&'a str>, i64);

pub struct Writer {
    /// The entity set's.
    url: String,
    /// What comes before each property's value.
    lead_ins: Vec<Vec<u8>>,
    format: Format,
    /// For `odata.metadata=full`.
    type_annotation: Option<String>,
    writes_ids: bool,
}

impl Writer {
    /// A client must be able to tell which entity it has, by its key or else by its id.
    pub fn new(root: &str, set: &EntitySet, properties: &[&Property], format: Format) -> Self {
        let is_full = format.metadata == Metadata::Full;
        let lead_in = |property: &&Property| match (&property.name, property.edm_type()) {
            (name, kind) if !is_full || ["String", "Boolean"].contains(&kind) => format!(r#","{name}":"#),
            (name, kind) => format!(r##","{name}@odata.type":"#{kind}","{name}":"##),
        };
        let lacks_key = properties.iter().filter(|property| property.is_key).count() < set.keys().count();
        Self {
            url: format!("{root}{}", in_url(&set.name)),
            lead_ins: properties.iter().map(lead_in).map(String::into_bytes).collect(),
            format,
            type_annotation: is_full.then(|| format!(r##","@odata.type":"#{}""##, set.qualified_type())),
            writes_ids: is_full || lacks_key && format.metadata == Metadata::Minimal,
        }
    }

    pub fn feed(self, rows: Rows) -> Feed {
        rows.and_then(move |batch| std::future::ready(self.write(&batch, |_, _| Ok(true)))).boxed()
    }

    /// The batch has the properties and then the keys. `keeps` is given each row's key and the text of its properties.
    pub fn write(
        &self,
        batch: &RecordBatch,
        mut keeps: impl FnMut(Key, &[u8]) -> Result<bool, SqlError>,
    ) -> Result<Entities, SqlError> {
        let columns = Cells::of_batch(batch)?;
        let (values, keys) = columns.split_at(self.lead_ins.len());
        let (mut out, mut ends) = (Vec::with_capacity(batch.num_rows() * 40 * columns.len()), Vec::new());
        for row in 0..batch.num_rows() {
            let file = if let Cell::Text(file) = keys[0].get(row) { Some(file) } else { None };
            let key = (file, if let Cell::Int64(number) = keys[keys.len() - 1].get(row) { number } else { 0 });
            let start = out.len();
            out.push(b',');
            out.extend(self.type_annotation.iter().flat_map(|annotation| annotation.bytes()));
            if self.writes_ids {
                out.extend_from_slice(br#","@odata.id":"#);
                write_json_string(self.id(key).as_bytes(), &mut out);
            }
            let properties = out.len();
            for (column, lead_in) in values.iter().zip(&self.lead_ins) {
                out.extend_from_slice(lead_in);
                self.write_value(column.get(row), &mut out)?;
            }
            if keeps(key, &out[properties..])? {
                out[start + 1] = b'{';
                out.push(b'}');
                ends.push(out.len());
            } else {
                out.truncate(start);
            }
        }
        Ok(Entities { text: out, ends })
    }

    pub fn id(&self, (file, row): Key) -> String {
        match file {
            Some(file) => format!("{}(_file='{}',_row={row})", self.url, in_url(&file.replace('\'', "''"))),
            None => format!("{}({row})", self.url),
        }
    }

    #[inline]
    fn write_value(&self, cell: Cell, out: &mut Vec<u8>) -> Result<(), SqlError> {
        let float = match cell {
            Cell::Float32(number) => number.into(),
            Cell::Float64(number) => number,
            _ => 0.0,
        };
        match cell {
            Cell::Null => out.extend_from_slice(b"null"),
            Cell::Text(text) => write_json_string(text.as_bytes(), out),
            Cell::Binary(bytes) => write_json_string(BASE64_URL_SAFE.encode(bytes).as_bytes(), out),
            _ if float.is_nan() => out.extend_from_slice(br#""NaN""#),
            _ if float.is_infinite() => out.extend_from_slice(if float > 0.0 { br#""INF""# } else { br#""-INF""# }),
            Cell::Bool(_) | Cell::Int16(_) | Cell::Int32(_) | Cell::Float32(_) | Cell::Float64(_) => cell.write(out)?,
            _ if cell.is_finite_number() && !self.format.quotes_long_numbers => cell.write(out)?,
            _ => {
                out.push(b'"');
                cell.write(out)?;
                out.extend(matches!(cell, Cell::Timestamp { zoned: false, .. }).then_some(b'Z'));
                out.push(b'"');
            }
        }
        Ok(())
    }
}
