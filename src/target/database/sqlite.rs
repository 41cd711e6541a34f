//! SQLite. Its calls block, so each runs where the runtime expects that.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, params_from_iter};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::block_in_place;

use super::{Alteration, Database, Dialect, TextRow, column_list};
use crate::cells::{Cell, Cells};
use crate::lake::{file_identity, resolve};
use crate::notation::{self, OutOfCalendar, write_timestamp};
use crate::read::Batches;
use crate::target::{LOCK_WAIT, Result, TableName, TargetError};
use crate::view::Datatype;

pub struct Sqlite {
    connection: Connection,
    file: PathBuf,
    identity: Option<(u64, u64)>,
    /// Held for a transaction.
    turn: Option<OwnedMutexGuard<()>>,
}

/// This process's writers of one file take turns here. SQLite's own lock is not fair, and a wait for it is taken for trouble.
fn turns_of(file: &Path) -> Arc<Mutex<()>> {
    static TURNS: parking_lot::Mutex<BTreeMap<PathBuf, Arc<Mutex<()>>>> = parking_lot::Mutex::new(BTreeMap::new());
    TURNS.lock().entry(resolve(file).unwrap_or_else(|_| file.to_owned())).or_default().clone()
}

impl From<rusqlite::Error> for TargetError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig | ErrorCode::TypeMismatch) => {
                Self::Refused { column: None, answer: error.to_string() }
            }
            Some(ErrorCode::DatabaseBusy) => Self::Locked,
            _ => Self::Unavailable(format!("SQLite: {error}")),
        }
    }
}

impl Sqlite {
    pub fn open(file: &Path) -> Result<Self> {
        let open = || {
            let connection = Connection::open(file)?;
            connection.busy_timeout(LOCK_WAIT)?;
            // Readers then never wait. A commit that a power cut loses takes its ledger rows with it, and is made again.
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
            Ok(Self { connection, file: file.to_owned(), identity: file_identity(file), turn: None })
        };
        block_in_place(open).map_err(|error: rusqlite::Error| match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => TargetError::Locked,
            _ => TargetError::Unavailable(format!(
                "cannot open {}: {error}; check the subscription's target",
                file.display()
            )),
        })
    }

    /// Fails if the file was replaced, as by a backup: all that followed would go to the old one, which nobody reads.
    fn check_file(&self) -> Result<()> {
        match file_identity(&self.file) == self.identity {
            true => Ok(()),
            false => Err(TargetError::Unavailable(format!("{} has been replaced", self.file.display()))),
        }
    }

    fn rows(&self, sql: &str, parameters: &[&str], each: &mut dyn FnMut(TextRow)) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let columns = statement.column_count();
        let mut rows = statement.query(params_from_iter(parameters))?;
        while let Some(row) = rows.next()? {
            each((0..columns).map(|column| row.get_ref(column).map(text)).collect::<rusqlite::Result<_>>()?);
        }
        Ok(())
    }
}

fn text(value: ValueRef) -> Option<String> {
    let mut text = Vec::new();
    match value {
        ValueRef::Null => return None,
        ValueRef::Integer(number) => notation::write_integer(number, &mut text),
        ValueRef::Real(number) => notation::write_float(number, &mut text),
        ValueRef::Text(bytes) => text.extend_from_slice(bytes),
        ValueRef::Blob(bytes) => notation::write_hex(bytes, &mut text),
    }
    Some(String::from_utf8_lossy(&text).into_owned())
}

/// SQLite has no exact decimals, dates or NaN, so those are text.
fn value<'a>(cell: Cell<'a>, scratch: &'a mut Vec<u8>) -> std::result::Result<ValueRef<'a>, OutOfCalendar> {
    scratch.clear();
    match cell {
        Cell::Null => return Ok(ValueRef::Null),
        Cell::Bool(value) => return Ok(ValueRef::Integer(value.into())),
        Cell::Int16(number) => return Ok(ValueRef::Integer(number.into())),
        Cell::Int32(number) => return Ok(ValueRef::Integer(number.into())),
        Cell::Int64(number) => return Ok(ValueRef::Integer(number)),
        Cell::Float64(number) if !number.is_nan() => return Ok(ValueRef::Real(number)),
        Cell::Text(text) => return Ok(ValueRef::Text(text.as_bytes())),
        Cell::Binary(bytes) => return Ok(ValueRef::Blob(bytes)),
        // As SQLite's own date functions write it.
        Cell::Timestamp { micros, .. } => write_timestamp(micros, 6, b' ', scratch)?,
        _ => cell.write(scratch)?,
    }
    Ok(match cell {
        // Through its text, so that 0.1 stays 0.1.
        Cell::Float32(number) if !number.is_nan() => {
            ValueRef::Real(fast_float2::parse(&scratch).unwrap_or(number.into()))
        }
        _ => ValueRef::Text(scratch),
    })
}

struct SqliteSql;

impl Dialect for SqliteSql {
    /// A type's name decides how SQLite converts values, and only one with TEXT in it leaves digits alone.
    fn column_type(&self, datatype: Datatype) -> String {
        match datatype {
            Datatype::Decimal { precision, scale, .. } => format!("DECIMAL_TEXT({precision},{scale})"),
            Datatype::Json => "TEXT".into(),
            Datatype::Binary { .. } => "BLOB".into(),
            other => other.to_string(),
        }
    }

    fn holds(&self, actual: &str, datatype: Datatype) -> bool {
        let storage = match datatype {
            Datatype::Boolean | Datatype::TinyInt | Datatype::SmallInt | Datatype::Integer | Datatype::BigInt => {
                "INTEGER"
            }
            Datatype::Real | Datatype::Double => "REAL",
            Datatype::Binary { .. } => "BLOB",
            _ => "TEXT",
        };
        actual.eq_ignore_ascii_case(&self.column_type(datatype)) || actual.eq_ignore_ascii_case(storage)
    }

    fn own_types(&self) -> (&'static str, &'static str, &'static str) {
        ("TEXT", "TEXT", "TEXT")
    }

    fn alter(&self, table: &str, column: &str, change: Alteration) -> Vec<String> {
        let (add, drop) = (
            |kind| format!("ALTER TABLE {table} ADD COLUMN {column} {kind}"),
            format!("ALTER TABLE {table} DROP COLUMN {column}"),
        );
        match change {
            Alteration::Add(kind) => vec![add(kind)],
            Alteration::Retype(kind) => vec![drop, add(kind)],
            // SQLite changes no column's type in place.
            Alteration::Widen(kind) => vec![
                format!("ALTER TABLE {table} ADD COLUMN lakeview_widened {kind}"),
                format!("UPDATE {table} SET lakeview_widened = {column}"),
                drop,
                format!("ALTER TABLE {table} RENAME COLUMN lakeview_widened TO {column}"),
            ],
            Alteration::Rename(name) => vec![format!("ALTER TABLE {table} RENAME COLUMN {column} TO {name}")],
            Alteration::Drop => vec![drop],
        }
    }

    /// A transaction has the whole database to itself.
    fn lock_table(&self, _: &str) -> Option<String> {
        None
    }
}

#[async_trait]
impl Database for Sqlite {
    fn dialect(&self) -> &'static dyn Dialect {
        &SqliteSql
    }

    async fn begin(&mut self) -> Result<()> {
        self.check_file()?;
        self.turn = None;
        let turn = turns_of(&self.file).lock_owned().await;
        self.execute("BEGIN IMMEDIATE", &[]).await?;
        self.turn = Some(turn);
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.execute("COMMIT", &[]).await.map(|_| self.turn = None)
    }

    async fn rollback(&mut self) -> Result<()> {
        let _turn = self.turn.take();
        self.execute("ROLLBACK", &[]).await.map(drop)
    }

    async fn run_script(&mut self, sql: &str) -> Result<()> {
        block_in_place(|| Ok(self.connection.execute_batch(sql)?))
    }

    async fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        block_in_place(|| Ok(self.connection.prepare_cached(sql)?.execute(params_from_iter(parameters))? as u64))
    }

    async fn query(&mut self, sql: &str, parameters: &[&str], each: &mut (dyn FnMut(TextRow) + Send)) -> Result<()> {
        self.check_file()?;
        block_in_place(|| self.rows(sql, parameters, each))
    }

    async fn query_among(&mut self, sql: &str, parameters: &[&str], values: &[&str]) -> Result<Vec<TextRow>> {
        let (sql, mut found) = (format!("{sql} = ${}", parameters.len() + 1), Vec::new());
        let mut one = |value: &&str| self.rows(&sql, &[parameters, &[value]].concat(), &mut |row| found.push(row));
        block_in_place(|| values.iter().try_for_each(&mut one))?;
        Ok(found)
    }

    async fn insert(&mut self, table: &str, mut batches: Batches) -> Result<()> {
        let mut scratch = Vec::new();
        let insert = |batch: std::result::Result<arrow::array::RecordBatch, _>| {
            let batch = batch?;
            let (columns, names) = (Cells::of_batch(&batch)?, column_list(batch.schema_ref()));
            let places = vec!["?"; columns.len()].join(",");
            let mut statement =
                self.connection.prepare_cached(&format!("INSERT INTO {table} ({names}) VALUES ({places})"))?;
            for row in 0..batch.num_rows() {
                for (place, column) in (1usize..).zip(&columns) {
                    statement.raw_bind_parameter(place, value(column.get(row), &mut scratch)?)?;
                }
                statement.raw_execute().map_err(|error| match error.sqlite_error_code() {
                    // The statement is sound, so a plain error comes from an index or trigger that cannot take the row.
                    Some(ErrorCode::Unknown) => TargetError::Refused { column: None, answer: error.to_string() },
                    _ => error.into(),
                })?;
            }
            Ok(())
        };
        block_in_place(|| batches.try_for_each(insert))
    }

    async fn columns(&mut self, table: &TableName) -> Result<Vec<(String, String)>> {
        let mut columns = Vec::new();
        let mut note =
            |row: TextRow| columns.push((row[0].clone().unwrap_or_default(), row[1].clone().unwrap_or_default()));
        self.query("SELECT name, type FROM pragma_table_info($1)", &[&table.name], &mut note).await?;
        Ok(columns)
    }
}
