//! The columns that are asked for, and how a batch of them is put together.
//!
//! Only columns from inside a file are extracted and cached. Those that describe the file, and `_row`, are added after.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;

use crate::extract::{Arrays, Fault, FileColumns, FileFacts, Plan};
use crate::lake::Version;
use crate::view::View;

#[derive(Debug)]
pub struct Projection {
    pub plan: Arc<Plan>,
    pub schema: SchemaRef,
    file_columns: Vec<usize>,
    origins: Vec<Origin>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Origin {
    Content(usize),
    File(usize),
    Row,
}

impl Projection {
    /// `columns` are indexes into the view's.
    pub fn new(view: &Arc<View>, columns: &[usize]) -> Self {
        // Whether a file is skipped must not depend on the query.
        let is_converted =
            |index: &usize| columns.contains(index) || view.skips_bad_files && !view.columns[*index].is_key();
        let converted = || (0..view.columns.len()).filter(is_converted);
        let content: Vec<usize> = converted().filter(|&index| view.columns[index].reads_content()).collect();
        let file_columns: Vec<usize> = converted().filter(|&index| view.columns[index].describes_file()).collect();
        let origin = |index: &usize| match (content.binary_search(index), file_columns.binary_search(index)) {
            (Ok(place), _) => Origin::Content(place),
            (_, Ok(place)) => Origin::File(place),
            _ => Origin::Row,
        };
        Self {
            schema: Arc::new(view.schema().project(columns).expect("the columns are the view's")),
            origins: columns.iter().map(origin).collect(),
            file_columns,
            plan: Arc::new(Plan::new(view.clone(), content)),
        }
    }

    pub fn whole(view: &Arc<View>) -> Self {
        Self::new(view, &Vec::from_iter(0..view.columns.len()))
    }
}

pub fn facts<'a>(path: &'a str, version: Option<&'a Version>) -> FileFacts<'a> {
    match version {
        Some(Version { etag, size, modified, .. }) => FileFacts { path, etag, size: *size, modified: *modified },
        None => FileFacts { path, ..FileFacts::default() },
    }
}

/// Notes which file each row of the coming batch is from.
pub struct Assembler {
    projection: Arc<Projection>,
    file_columns: FileColumns,
    row_numbers: Option<Vec<i64>>,
}

impl Assembler {
    pub fn new(projection: Arc<Projection>) -> Self {
        Self {
            file_columns: FileColumns::new(projection.plan.view.clone(), projection.file_columns.clone()),
            row_numbers: projection.origins.contains(&Origin::Row).then(Vec::new),
            projection,
        }
    }

    /// The next `rows` rows are the file's, from its row `first` on. After a fault nothing is noted.
    pub fn note(&mut self, path: &str, version: &Version, first: u64, rows: usize) -> Result<(), Box<Fault>> {
        self.file_columns.push(facts(path, Some(version)), rows)?;
        if let Some(numbers) = &mut self.row_numbers {
            numbers.extend((first as i64..).take(rows));
        }
        Ok(())
    }

    /// `content` must be the rows that were noted.
    pub fn assemble(&mut self, content: &Arrays) -> RecordBatch {
        let file_columns = self.file_columns.finish().columns;
        let row_numbers: ArrayRef =
            Arc::new(Int64Array::from(self.row_numbers.as_mut().map(std::mem::take).unwrap_or_default()));
        let columns = self.projection.origins.iter().map(|origin| match *origin {
            Origin::Content(place) => content.columns[place].clone(),
            Origin::File(place) => file_columns[place].clone(),
            Origin::Row => row_numbers.clone(),
        });
        let options = RecordBatchOptions::new().with_row_count(Some(content.rows));
        RecordBatch::try_new_with_options(self.projection.schema.clone(), columns.collect(), &options)
            .expect("the columns follow the view's schema")
    }
}
