//! What a database's driver must do. All else about a target is written once, in portable SQL.

mod hana;
mod hana_sql;
mod postgres;
mod sqlite;

use std::path::{Path, PathBuf};

use anyhow::bail;
use async_trait::async_trait;

use arrow::datatypes::Schema;

use hana::{Hana, HanaAddress};
use postgres::{Postgres, PostgresAddress};
use sqlite::Sqlite;

use super::{Result, TableName};
use crate::read::Batches;
use crate::text::quote_identifier;
use crate::view::Datatype;

/// A row of a query whose columns are all text.
pub type TextRow = Vec<Option<String>>;

/// To a column.
pub enum Alteration {
    /// With its type.
    Add(String),
    /// To this type, in an empty table.
    Retype(String),
    /// To this type, which holds all of its values.
    Widen(String),
    /// To this quoted name.
    Rename(String),
    Drop,
}

/// Where a database's SQL differs from the others'.
pub trait Dialect: Sync {
    /// As `columns` would report it.
    fn column_type(&self, datatype: Datatype) -> String;

    /// Whether a column of this type holds every value of the datatype unaltered.
    fn holds(&self, column_type: &str, datatype: Datatype) -> bool;

    /// The types of a path, which must sort by bytes, of short text, and of long text.
    fn own_types(&self) -> (&'static str, &'static str, &'static str);

    fn alter(&self, table: &str, column: &str, change: Alteration) -> Vec<String>;

    /// Whether it answers one question about many files sooner than a question about each.
    fn stores_columns(&self) -> bool {
        false
    }

    /// What to select so that `query` gives the column's value as text that loses nothing. Bytes are in hexadecimal.
    fn as_text(&self, column: &str, _: Datatype) -> String {
        column.to_owned()
    }

    /// A temporary table's name, and the words between `CREATE` and `TABLE`.
    fn temporary(&self, name: &str) -> (String, &'static str) {
        (name.to_owned(), "TEMPORARY")
    }

    /// Waits for those who write to the table.
    fn lock_table(&self, table: &str) -> Option<String> {
        Some(format!("LOCK TABLE {table} IN EXCLUSIVE MODE"))
    }
}

/// Statements number their parameters `$1`, `$2` and so on, in the order in which they first stand.
#[async_trait]
pub trait Database: Send {
    fn dialect(&self) -> &'static dyn Dialect;

    async fn begin(&mut self) -> Result<()>;

    async fn commit(&mut self) -> Result<()> {
        self.execute("COMMIT", &[]).await.map(drop)
    }

    async fn rollback(&mut self) -> Result<()> {
        self.execute("ROLLBACK", &[]).await.map(drop)
    }

    /// Ends the session of a writer that has frozen with the table's fence row locked, where the database would not.
    async fn outwait_frozen_writer(&mut self, _fence: &str, _table: &str) -> Result<()> {
        Ok(())
    }

    /// Waits until no other transaction has locked this name, which need not be that of a table yet. Without it, one of two
    /// writers that make the same table fails, and tries again.
    async fn lock(&mut self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// Returns how many rows it changed.
    async fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64>;

    /// A user's SQL, as it is.
    async fn run_script(&mut self, sql: &str) -> Result<()>;

    async fn query(&mut self, sql: &str, parameters: &[&str], each: &mut (dyn FnMut(TextRow) + Send)) -> Result<()>;

    /// As `query`, for a statement that ends in a column, which is to be one of `values`. It need not give rows.
    async fn query_among(&mut self, sql: &str, parameters: &[&str], values: &[&str]) -> Result<Vec<TextRow>>;

    /// The rows of a query with one parameter, for each of these values.
    async fn query_each(&mut self, sql: &str, values: &[&str]) -> Result<Vec<TextRow>> {
        let mut found = Vec::new();
        for value in values {
            self.query(sql, &[value], &mut |row| found.push(row)).await?;
        }
        Ok(found)
    }

    /// Inserts in bulk, into the columns that the batches' fields name.
    async fn insert(&mut self, table: &str, batches: Batches) -> Result<()>;

    /// Each column's name and type. There are none if there is no such table.
    async fn columns(&mut self, table: &TableName) -> Result<Vec<(String, String)>>;
}

fn column_list(schema: &Schema) -> String {
    schema.fields().iter().map(|field| quote_identifier(field.name())).collect::<Vec<_>>().join(", ")
}

/// Where a database is. It has no `Debug`, since it may hold a password.
#[derive(Clone)]
pub enum Address {
    Postgres(Box<PostgresAddress>),
    Sqlite(PathBuf),
    Hana(Box<HanaAddress>),
}

impl Address {
    /// Files are relative to `base`.
    pub fn parse(written: &str, base: &Path) -> anyhow::Result<Self> {
        match written.trim().split_once(':') {
            Some(("postgres" | "postgresql", _)) => {
                Ok(Self::Postgres(Box::new(PostgresAddress::parse(written.trim(), base)?)))
            }
            Some(("hdbsql" | "hdbsqls", _)) => Ok(Self::Hana(Box::new(HanaAddress::parse(written.trim(), base)?))),
            Some(("sqlite", file)) if !file.trim_matches('/').is_empty() => {
                Ok(Self::Sqlite(base.join(file.strip_prefix("//").unwrap_or(file))))
            }
            _ => {
                bail!(
                    "lakeview writes to no such target; write postgres://USER:PASSWORD@HOST/DATABASE, sqlite:FILE or hdbsqls://USER:PASSWORD@HOST:PORT"
                )
            }
        }
    }

    /// The files that the database keeps on this machine.
    pub fn files(&self) -> Vec<PathBuf> {
        let Self::Sqlite(file) = self else { return Vec::new() };
        let beside = |suffix: &str| [file.as_os_str(), suffix.as_ref()].join("".as_ref() as &std::ffi::OsStr).into();
        ["", "-wal", "-shm", "-journal"].map(beside).into()
    }

    pub async fn connect(&self) -> Result<Box<dyn Database>> {
        Ok(match self {
            Self::Postgres(address) => Box::new(Postgres::connect(address).await?),
            Self::Sqlite(file) => Box::new(Sqlite::open(file)?),
            Self::Hana(address) => Box::new(Hana::connect(address).await?),
        })
    }
}
