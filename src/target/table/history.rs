//! `mode = "history"`: each change of a file is appended, under a number of its own.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, TimestampMicrosecondArray};
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::Table;
use super::apply::texts;
use crate::read::Batches;
use crate::target::{ChangedFile, Result};
use crate::view::{Datatype, FILE_COLUMN, ROW_COLUMN};

pub const TYPE: &str = "_change_type";
const TIME: &str = "_change_time";
pub const SEQUENCE: &str = "_change_sequence";

pub const COLUMNS: [(&str, Datatype); 3] =
    [(TYPE, Datatype::Text { length: Some(1) }), (TIME, Datatype::Timestamp), (SEQUENCE, Datatype::BigInt)];

/// The type of the one row that says that a file has no rows any more.
pub const DELETED: &str = "D";

pub fn default(column: &str) -> Option<&'static str> {
    [(TYPE, "'I'"), (TIME, "CURRENT_TIMESTAMP"), (SEQUENCE, "0")]
        .into_iter()
        .find(|(name, _)| *name == column)
        .map(|found| found.1)
}

fn stamps(changes: Vec<(&str, i64)>, now: i64) -> [(&'static str, ArrayRef); 3] {
    [
        (TYPE, texts(changes.iter().map(|(kind, _)| Some(kind)))),
        (TIME, Arc::new(TimestampMicrosecondArray::from_value(now, changes.len()))),
        (SEQUENCE, Arc::new(Int64Array::from_iter_values(changes.iter().map(|(_, sequence)| *sequence)))),
    ]
}

impl Table {
    pub(super) async fn append_history(&mut self, changed: &[&ChangedFile], rows: Batches) -> Result<()> {
        let known: Vec<&str> = changed.iter().filter(|(_, is_known, _)| *is_known).map(|(path, ..)| &**path).collect();
        let live = self.files_with_rows(&known).await?;
        let kind = |path: &String| if live.contains(path) { "U" } else { "I" };
        let numbered = changed.iter().zip(self.state.sequence + 1..);
        let changes: HashMap<String, _> =
            numbered.map(|((path, ..), number)| (path.clone(), (kind(path), number))).collect();
        self.state.sequence += changed.len() as i64;

        let (now, changes, emptied) =
            (chrono::Utc::now().timestamp_micros(), Arc::new(changes), Arc::new(Mutex::new(live)));
        let (of_file, unseen) = (changes.clone(), emptied.clone());
        let stamp = move |batch: RecordBatch| {
            let (files, mut unseen) = (batch[FILE_COLUMN].as_string::<i32>().iter().flatten(), unseen.lock());
            let changes = files.inspect(|file| _ = unseen.remove(*file)).map(|file| of_file[file]).collect();
            let own =
                batch.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(batch.columns().to_vec());
            RecordBatch::try_from_iter(own.chain(stamps(changes, now)))
        };
        self.database.insert(&self.rows, Box::new(rows.map(move |batch| stamp(batch?)))).await?;

        let emptied: Vec<String> = emptied.lock().drain().collect();
        let key = [
            (FILE_COLUMN, texts(emptied.iter().map(Some))),
            (ROW_COLUMN, Arc::new(Int64Array::from_value(0, emptied.len())) as _),
        ];
        let stamps = stamps(emptied.iter().map(|file| (DELETED, changes[file].1)).collect(), now);
        let markers = (!emptied.is_empty()).then(|| RecordBatch::try_from_iter(key.into_iter().chain(stamps)));
        self.database.insert(&self.rows, Box::new(markers.into_iter())).await
    }

    /// Of these files, those whose latest version has rows. A staging table cannot tell, so there it is all of them.
    async fn files_with_rows(&mut self, files: &[&str]) -> Result<HashSet<String>> {
        if self.state.is_staging {
            return Ok(files.iter().map(|file| file.to_string()).collect());
        }
        let rows = if self.database.dialect().stores_columns() {
            let sql = format!(
                "SELECT DISTINCT \"{FILE_COLUMN}\", \"{TYPE}\" FROM {} AND \"{FILE_COLUMN}\"",
                self.latest_rows()
            );
            self.database.query_among(&sql, &[], files).await?
        } else {
            // One step down the key for each file, however long its history.
            let sql = format!(
                "SELECT \"{FILE_COLUMN}\", \"{TYPE}\" FROM {} WHERE \"{FILE_COLUMN}\" = $1 ORDER BY \"{SEQUENCE}\" DESC LIMIT 1",
                self.rows
            );
            self.database.query_each(&sql, files).await?
        };
        let live = rows.into_iter().filter(|row| row[1].as_deref() != Some(DELETED));
        Ok(live.filter_map(|mut row| row[0].take()).collect())
    }

    /// What follows `FROM`, for the rows that should equal the lake's. It ends in a condition.
    pub(super) fn latest_rows(&self) -> String {
        let (rows, file) = (&self.rows, FILE_COLUMN);
        match self.settings.keeps_history {
            true => format!(
                "{rows} own WHERE \"{TYPE}\" <> '{DELETED}' AND \"{SEQUENCE}\" = \
                 (SELECT max(\"{SEQUENCE}\") FROM {rows} other WHERE other.\"{file}\" = own.\"{file}\")"
            ),
            false => format!("{rows} WHERE 1 = 1"),
        }
    }
}
