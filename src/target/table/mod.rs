//! A table in a database that follows the lake, with its ledger, fence and rejects beside it. All is in portable SQL.

mod apply;
mod claim;
mod columns;
mod history;
mod inspect;
mod lifecycle;
mod name;
mod schema;

use async_trait::async_trait;

pub use claim::Writer;
pub use inspect::{Inspector, Reject};
pub use lifecycle::{Command, Phase};
pub use name::TableName;

use super::database::{Address, Database, TextRow};
use super::{ChangedFile, Ledger, Result, Target, TargetError};
use crate::read::Batches;

#[derive(Clone)]
pub struct TableSettings {
    pub address: Address,
    pub table: TableName,
    /// `start = "manual"`
    pub starts_by_order: bool,
    /// `mode = "history"`
    pub keeps_history: bool,
    pub after_batch: Option<String>,
}

pub struct Table {
    database: Box<dyn Database>,
    settings: TableSettings,
    /// Without its schema.
    name: String,
    /// The view's meaning.
    view_hash: String,
    token: String,
    /// As this writer last left the table. If someone empties it, the ledger is no longer true.
    has_rows: bool,
    state: lifecycle::State,
    /// The tables, quoted.
    rows: String,
    fence: String,
    ledger: String,
    rejects: String,
    states: String,
}

impl Table {
    pub async fn connect(settings: &TableSettings, view_hash: &str) -> Result<Self> {
        let own = [name::FENCE, name::LEDGER, name::REJECTS, name::STATE];
        let [fence, ledger, rejects, states] = own.map(|name| settings.table.beside(name).quoted());
        Ok(Self {
            database: settings.address.connect().await?,
            settings: settings.clone(),
            name: settings.table.name.clone(),
            view_hash: view_hash.to_owned(),
            token: String::new(),
            has_rows: false,
            state: lifecycle::State::default(),
            rows: settings.table.quoted(),
            fence,
            ledger,
            rejects,
            states,
        })
    }

    async fn has_own_table(&mut self, name: &str) -> Result<bool> {
        Ok(!self.database.columns(&self.settings.table.beside(name)).await?.is_empty())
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
            Ok(result) => self.database.commit().await.map(|()| result),
            failed => failed,
        };
        if done.is_err() {
            // If this fails too, the transaction has ended already, or the connection has.
            let _ = self.database.rollback().await;
        }
        done
    }

    /// This table's rows in one of lakeview's own.
    async fn count(&mut self, own: &str) -> Result<u64> {
        let (sql, name) =
            (format!("SELECT CAST(count(*) AS TEXT) FROM {own} WHERE table_name = $1"), self.name.clone());
        Ok(self.first_row(&sql, &[&name]).await?.and_then(|mut row| row[0].take()?.parse().ok()).unwrap_or(0))
    }

    async fn first_row(&mut self, sql: &str, parameters: &[&str]) -> Result<Option<TextRow>> {
        let mut first = None;
        self.database.query(sql, parameters, &mut |row| _ = first.get_or_insert(row)).await?;
        Ok(first)
    }
}

#[async_trait]
impl Target for Table {
    async fn ledger_below(&mut self, directory: &str) -> Result<Ledger> {
        let (mut ledger, sql) =
            (Ledger::default(), format!("SELECT file, etag, view_hash FROM {} WHERE table_name = $1", self.ledger));
        let mut note = |row| ledger.extend([ledger_entry(row, &self.view_hash)]);
        match directory.strip_suffix('/') {
            None => self.database.query(&sql, &[&self.name], &mut note).await?,
            Some(name) => {
                // The digit 0 is the byte after the slash.
                let parameters = [&self.name, directory, &format!("{name}0")];
                self.database.query(&format!("{sql} AND file >= $2 AND file < $3"), &parameters, &mut note).await?;
            }
        }
        Ok(ledger)
    }

    async fn ledger_of(&mut self, files: &[&str]) -> Result<Ledger> {
        let sql = format!("SELECT file, etag, view_hash FROM {} WHERE table_name = $1 AND file", self.ledger);
        let rows = self.database.query_among(&sql, &[&self.name], files).await?;
        Ok(rows.into_iter().map(|row| ledger_entry(row, &self.view_hash)).collect())
    }

    async fn apply(&mut self, files: &[ChangedFile], rows: Batches) -> Result<()> {
        self.database.begin().await?;
        let before = self.state;
        let applied = self.apply_in_transaction(files, rows).await;
        self.has_rows = self.end_transaction(applied).await.inspect_err(|_| self.state = before)?;
        Ok(())
    }

    async fn check(&mut self) -> Result<()> {
        let sql = format!("SELECT token FROM {} WHERE {}", self.fence, self.as_we_left_it());
        let (name, token) = (self.name.clone(), self.token.clone());
        self.first_row(&sql, &[&name, &token]).await?.map(drop).ok_or_else(fence_moved)
    }

    async fn rejects(&mut self) -> Result<u64> {
        self.count(&self.rejects.clone()).await
    }

    async fn is_reject(&mut self, file: &str) -> Result<bool> {
        let sql = format!("SELECT file FROM {} WHERE table_name = $1 AND file", self.rejects);
        Ok(!self.database.query_among(&sql, &[&self.name], &[file]).await?.is_empty())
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
