//! A table in a database that follows the lake, with its ledger, fence and rejects beside it.
//!
//! The ledger is the only record of progress, and changes in the same transaction as the rows that it tells of.

mod claim;
mod database;
mod postgres;
mod sqlite;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use foldhash::HashMap;

pub use claim::Writer;
pub use database::Address;
use database::{Database, TextRow};

use crate::extract::{Fault, Place};
use crate::read::Batches;
use crate::text::{quote_identifier, sql_name};
use crate::view::FILE_COLUMN;

const FENCE: &str = "lakeview_fence";
const LEDGER: &str = "lakeview_ledger";
const REJECTS: &str = "lakeview_rejects";

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    /// Worth trying again, on a new connection. The last commit may or may not have happened.
    #[error("{0}")]
    Unavailable(String),
    /// A value in the batch. Nothing has changed. `answer` may quote the value, so it is never logged.
    #[error("the target refuses a value")]
    Refused { column: Option<String>, answer: String },
    /// Only an operator can mend it.
    #[error("{0}")]
    Unfit(String),
    #[error("another lakeview has taken over the table {0}; stop one of the two")]
    FenceLost(String),
}

type Result<T> = std::result::Result<T, TargetError>;

impl From<arrow::error::ArrowError> for TargetError {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Unavailable(format!("cannot read the spooled rows: {error}"))
    }
}

impl From<crate::notation::OutOfCalendar> for TargetError {
    fn from(error: crate::notation::OutOfCalendar) -> Self {
        Self::Refused { column: None, answer: error.to_string() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableName {
    schema: Option<String>,
    name: String,
}

impl TableName {
    /// `TABLE` or `SCHEMA.TABLE`.
    pub fn parse(written: &str) -> anyhow::Result<Self> {
        let (schema, name) = written.split_once('.').map_or((None, written), |(schema, name)| (Some(schema), name));
        for part in schema.into_iter().chain([name]) {
            anyhow::ensure!(
                (1..=63).contains(&part.len()) && !part.contains(char::is_control),
                "a table's name has 1 to 63 bytes"
            );
        }
        anyhow::ensure!(
            ![FENCE, LEDGER, REJECTS].contains(&sql_name(name).as_str()),
            "{name} is lakeview's own table; choose another name"
        );
        Ok(Self { schema: schema.map(sql_name), name: sql_name(name) })
    }

    fn beside(&self, name: &str) -> Self {
        Self { schema: self.schema.clone(), name: name.to_owned() }
    }

    fn quoted(&self) -> String {
        self.schema.iter().chain([&self.name]).map(|part| quote_identifier(part)).collect::<Vec<_>>().join(".")
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&self.name)
    }
}

fn column_list(schema: &Schema) -> String {
    schema.fields().iter().map(|field| quote_identifier(field.name())).collect::<Vec<_>>().join(", ")
}

/// The files that a table knows, each with the ETag that its rows are from. There is none for a file that must be read
/// again whatever its ETag: a reject, one read under another view, or one whose ETag was not yet proof.
pub type Ledger = HashMap<Box<str>, Option<Box<str>>>;

/// What becomes of one file.
pub enum FileChange {
    /// Its rows are those in the batch.
    Replace {
        etag: Option<String>,
    },
    Remove,
    Reject {
        fault: Box<Fault>,
        keeps_rows: bool,
    },
}

/// A path, whether the ledger has it, and what becomes of it.
pub type ChangedFile = (String, bool, FileChange);

pub struct ChangeBatch {
    pub files: Vec<ChangedFile>,
    pub rows: Batches,
}

pub struct Target {
    database: Box<dyn Database>,
    table: TableName,
    /// The view's meaning.
    view_hash: String,
    token: String,
    /// As this writer last left the table. If someone empties it, the ledger is no longer true.
    has_rows: bool,
    /// The four tables, quoted.
    rows: String,
    fence: String,
    ledger: String,
    rejects: String,
}

impl Target {
    pub async fn connect(address: &Address, table: &TableName, view_hash: &str) -> Result<Self> {
        let [fence, ledger, rejects] = [FENCE, LEDGER, REJECTS].map(|name| table.beside(name).quoted());
        let (database, rows) = (address.connect().await?, table.quoted());
        Ok(Self {
            database,
            table: table.clone(),
            view_hash: view_hash.to_owned(),
            token: String::new(),
            has_rows: false,
            rows,
            fence,
            ledger,
            rejects,
        })
    }

    /// The ledger of a directory, which is empty or ends in a slash.
    pub async fn ledger_below(&mut self, directory: &str) -> Result<Ledger> {
        let (mut ledger, sql) =
            (Ledger::default(), format!("SELECT file, etag, view_hash FROM {} WHERE table_name = $1", self.ledger));
        let mut note = |row| ledger.extend([ledger_entry(row, &self.view_hash)]);
        match directory.strip_suffix('/') {
            None => self.database.query(&sql, &[&self.table.name], &mut note).await?,
            Some(name) => {
                // The digit 0 is the byte after the slash.
                let parameters = [&self.table.name, directory, &format!("{name}0")];
                self.database.query(&format!("{sql} AND file >= $2 AND file < $3"), &parameters, &mut note).await?;
            }
        }
        Ok(ledger)
    }

    pub async fn ledger_of(&mut self, files: &[&str]) -> Result<Ledger> {
        let sql = format!("SELECT file, etag, view_hash FROM {} WHERE table_name = $1 AND file", self.ledger);
        let rows = self.database.query_among(&sql, &[&self.table.name], files).await?;
        Ok(rows.into_iter().map(|row| ledger_entry(row, &self.view_hash)).collect())
    }

    /// Fails if the connection is dead, the fence is no longer this writer's, or someone has emptied the table.
    pub async fn check_fence(&mut self) -> Result<()> {
        let sql = format!("SELECT token FROM {} WHERE {}", self.fence, self.as_we_left_it());
        let (name, token) = (self.table.name.clone(), self.token.clone());
        self.first_row(&sql, &[&name, &token]).await?.map(drop).ok_or_else(fence_moved)
    }

    /// One transaction.
    pub async fn apply(&mut self, files: &[ChangedFile], rows: Batches) -> Result<()> {
        self.database.begin().await?;
        let applied = self.apply_in_transaction(files, rows).await;
        self.has_rows = self.end_transaction(applied).await?;
        Ok(())
    }

    /// Returns whether the table then has rows.
    async fn apply_in_transaction(&mut self, files: &[ChangedFile], rows: Batches) -> Result<bool> {
        let sql = format!("UPDATE {} SET committed_at = CURRENT_TIMESTAMP WHERE {}", self.fence, self.as_we_left_it());
        let Self { database, table: TableName { name, .. }, .. } = self;
        if database.execute(&sql, &[name, &self.token]).await? != 1 {
            return Err(fence_moved());
        }

        let keeps_rows = |change: &FileChange| matches!(change, FileChange::Reject { keeps_rows: true, .. });
        let emptied: Vec<&str> =
            files.iter().filter(|(.., change)| !keeps_rows(change)).map(|(path, ..)| path.as_str()).collect();
        database.query_among(&format!("DELETE FROM {} WHERE \"{FILE_COLUMN}\"", self.rows), &[], &emptied).await?;
        database.insert(&self.rows, rows).await?;

        let known: Vec<&str> =
            files.iter().filter(|(_, is_known, _)| *is_known).map(|(path, ..)| path.as_str()).collect();
        for own in [&self.ledger, &self.rejects].into_iter().filter(|_| !known.is_empty()) {
            database.query_among(&format!("DELETE FROM {own} WHERE table_name = $1 AND file"), &[name], &known).await?;
        }
        let (mut entries, mut rejects) = (Vec::new(), Vec::new());
        for (path, _, change) in files {
            match change {
                FileChange::Replace { etag } => entries.push((path, etag.as_deref())),
                FileChange::Remove => {}
                FileChange::Reject { fault, .. } => {
                    entries.push((path, None));
                    rejects.push((path, fault));
                }
            }
        }
        let ledger = [
            ("etag", texts(entries.iter().map(|(_, etag)| *etag))),
            ("view_hash", texts(entries.iter().map(|_| Some(&self.view_hash)))),
        ];
        database.insert(&self.ledger, own_rows(name, entries.iter().map(|(path, _)| *path), ledger)).await?;

        let line = |fault: &Fault| {
            if let Place::Line(line) | Place::Record(line) = fault.place { Some(line as i64) } else { None }
        };
        let reasons = [
            ("line", Arc::new(Int64Array::from_iter(rejects.iter().map(|(_, fault)| line(fault)))) as ArrayRef),
            ("column_name", texts(rejects.iter().map(|(_, fault)| fault.column.as_ref()))),
            ("reason", texts(rejects.iter().map(|(_, fault)| Some(fault.reason().replace('\0', "\\0"))))),
        ];
        database.insert(&self.rejects, own_rows(name, rejects.iter().map(|(path, _)| *path), reasons)).await?;
        self.has_any_row().await
    }

    /// A condition on the fence, whose parameters are the table's name and the token.
    fn as_we_left_it(&self) -> String {
        let not_emptied =
            if self.has_rows { format!(" AND EXISTS (SELECT 1 FROM {})", self.rows) } else { String::new() };
        format!("table_name = $1 AND token = $2{not_emptied}")
    }

    async fn has_any_row(&mut self) -> Result<bool> {
        Ok(self.first_row(&format!("SELECT 'row' FROM {} LIMIT 1", self.rows), &[]).await?.is_some())
    }

    async fn end_transaction<T>(&mut self, done: Result<T>) -> Result<T> {
        let done = match done {
            Ok(result) => self.database.execute("COMMIT", &[]).await.map(|_| result),
            failed => failed,
        };
        if done.is_err() {
            // If this fails too, the transaction has ended already, or the connection has.
            let _ = self.database.execute("ROLLBACK", &[]).await;
        }
        done
    }

    async fn first_row(&mut self, sql: &str, parameters: &[&str]) -> Result<Option<TextRow>> {
        let mut first = None;
        self.database.query(sql, parameters, &mut |row| _ = first.get_or_insert(row)).await?;
        Ok(first)
    }
}

/// Whether the fence is lost for good, or the database was restored, shows when the writer claims it again.
fn fence_moved() -> TargetError {
    TargetError::Unavailable("the table has been taken over, restored or emptied; claiming it again".into())
}

fn ledger_entry(mut row: TextRow, view_hash: &str) -> (Box<str>, Option<Box<str>>) {
    let etag = row[1].take().filter(|_| row[2].as_deref() == Some(view_hash));
    (row[0].take().unwrap_or_default().into(), etag.map(Into::into))
}

fn texts(values: impl Iterator<Item = Option<impl AsRef<str>>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values))
}

/// Rows for the ledger or the rejects.
fn own_rows<'a, const N: usize>(
    table: &str,
    files: impl ExactSizeIterator<Item = &'a String>,
    others: [(&str, ArrayRef); N],
) -> Batches {
    let count = files.len();
    let key = [("table_name", texts(std::iter::repeat_n(Some(table), count))), ("file", texts(files.map(Some)))];
    Box::new((count > 0).then(|| RecordBatch::try_from_iter(key.into_iter().chain(others))).into_iter())
}
