//! What a database's driver must do. All else about a target is written once, in portable SQL.

use std::path::{Path, PathBuf};

use anyhow::bail;
use async_trait::async_trait;

use super::postgres::{Postgres, PostgresAddress};
use super::sqlite::Sqlite;
use super::{Result, TableName};
use crate::read::Batches;
use crate::view::Datatype;

/// A row of a query whose columns are all text.
pub type TextRow = Vec<Option<String>>;

/// Statements number their parameters `$1`, `$2` and so on, in the order in which they first stand.
#[async_trait]
pub trait Database: Send {
    /// As `columns` would report it.
    fn column_type(&self, datatype: Datatype) -> String;

    /// Whether a column of this type holds every value of the datatype unaltered.
    fn holds(&self, column_type: &str, datatype: Datatype) -> bool;

    /// The type of a column of paths, which must sort by bytes.
    fn path_type(&self) -> &'static str;

    /// Statements that give a column of an empty table another type.
    fn retype(&self, table: &str, column: &str, column_type: &str) -> Vec<String>;

    async fn begin(&mut self) -> Result<()>;

    /// Waits until no other transaction has locked this name, which need not be that of a table yet.
    async fn lock(&mut self, name: &str) -> Result<()>;

    /// Returns how many rows it changed.
    async fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64>;

    async fn query(&mut self, sql: &str, parameters: &[&str], each: &mut (dyn FnMut(TextRow) + Send)) -> Result<()>;

    /// As `query`, for a statement that ends in a column, which is to be one of `values`. It need not give rows.
    async fn query_among(&mut self, sql: &str, parameters: &[&str], values: &[&str]) -> Result<Vec<TextRow>>;

    /// Inserts in bulk, into the columns that the batches' fields name.
    async fn insert(&mut self, table: &str, batches: Batches) -> Result<()>;

    /// Each column's name and type. There are none if there is no such table.
    async fn columns(&mut self, table: &TableName) -> Result<Vec<(String, String)>>;
}

/// Where a database is. It has no `Debug`, since it may hold a password.
#[derive(Clone)]
pub enum Address {
    Postgres(Box<PostgresAddress>),
    Sqlite(PathBuf),
}

impl Address {
    /// Files are relative to `base`.
    pub fn parse(written: &str, base: &Path) -> anyhow::Result<Self> {
        match written.trim().split_once(':') {
            Some(("postgres" | "postgresql", _)) => {
                Ok(Self::Postgres(Box::new(PostgresAddress::parse(written.trim(), base)?)))
            }
            Some(("sqlite", file)) if !file.trim_matches('/').is_empty() => {
                Ok(Self::Sqlite(base.join(file.strip_prefix("//").unwrap_or(file))))
            }
            _ => {
                bail!("lakeview writes to no such target; write postgres://USER:PASSWORD@HOST/DATABASE or sqlite:FILE")
            }
        }
    }

    /// The files that the database keeps on this machine.
    pub fn files(&self) -> Vec<PathBuf> {
        let Self::Sqlite(file) = self else { return Vec::new() };
        let beside = |suffix: &str| [file.as_os_str(), suffix.as_ref()].join("".as_ref() as &std::ffi::OsStr).into();
        ["", "-wal", "-shm", "-journal"].map(beside).into()
    }

    pub(super) async fn connect(&self) -> Result<Box<dyn Database>> {
        Ok(match self {
            Self::Postgres(address) => Box::new(Postgres::connect(address).await?),
            Self::Sqlite(file) => Box::new(Sqlite::open(file)?),
        })
    }
}
