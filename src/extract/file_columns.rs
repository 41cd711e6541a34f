//! The columns that a file's path and version give: `_file`, `capture` and `file`.

use std::sync::Arc;

use super::builder::{Arrays, Builders};
use super::fault::{Fault, Place};
use super::value::{Typed, Value};
use crate::view::{FileProperty, Source, View, split_path};

#[derive(Debug, Clone, Copy, Default)]
pub struct FileFacts<'a> {
    pub path: &'a str,
    pub etag: &'a str,
    pub size: u64,
    /// In microseconds since 1970.
    pub modified: i64,
}

pub struct FileColumns {
    view: Arc<View>,
    columns: Vec<usize>,
    builders: Builders,
}

impl FileColumns {
    /// `columns` are indexes of columns that describe the file.
    pub fn new(view: Arc<View>, columns: Vec<usize>) -> Self {
        Self { builders: Builders::new(&view, &columns), view, columns }
    }

    /// Adds the file's values for so many rows or, if one of them does not convert, nothing.
    pub fn push(&mut self, file: FileFacts, rows: usize) -> Result<(), Box<Fault>> {
        if rows == 0 {
            return Ok(());
        }
        let before = self.builders.rows();
        let pushed = self.builders.columns.iter_mut().zip(&self.columns).try_for_each(|(builder, &index)| {
            let value = match &self.view.columns[index].source {
                Source::Capture(group) => {
                    self.view.files.capture(group, file.path).map_or(Value::Null, |text| Value::Text(text.as_bytes()))
                }
                Source::File(FileProperty::Path) => Value::Text(file.path.as_bytes()),
                Source::File(FileProperty::Name) => Value::Text(split_path(file.path).1.as_bytes()),
                Source::File(FileProperty::Etag) => Value::Text(file.etag.as_bytes()),
                Source::File(FileProperty::Size) => Value::Typed(Typed::Integer(file.size as i64)),
                Source::File(FileProperty::Modified) => {
                    Value::Typed(Typed::Timestamp { ticks: file.modified, digits: 6, utc: true })
                }
                _ => unreachable!("these columns describe the file"),
            };
            let pushed = builder.push(value).and_then(|()| builder.repeat_last(rows - 1));
            pushed.map_err(|refusal| builder.fault(*refusal, Place::File))
        });
        match pushed {
            Ok(()) => self.builders.end_rows(rows),
            Err(_) => self.builders.truncate(before),
        }
        pushed
    }

    pub fn finish(&mut self) -> Arrays {
        self.builders.finish()
    }
}
