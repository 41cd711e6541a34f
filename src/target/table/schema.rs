//! Makes the tables, and checks that a table's columns are those of its view.

use std::collections::BTreeMap;

use super::{Table, history, name};
use crate::target::{Result, TargetError};
use crate::text::{quote_identifier, sql_name};
use crate::view::{Datatype, FILE_COLUMN, ROW_COLUMN, View};

/// Each column's type, by its name.
pub type Signature = BTreeMap<String, String>;

/// Each column's name and type, as the database reports them.
pub type Existing = [(String, String)];

impl Table {
    /// The view's columns, and those of history.
    pub(super) fn columns<'a>(&self, view: &'a View) -> Vec<(&'a str, Datatype)> {
        let added = history::COLUMNS.into_iter().filter(|_| self.settings.keeps_history);
        view.columns.iter().map(|column| (column.name.as_str(), column.datatype)).chain(added).collect()
    }

    pub(super) fn signature(&self, view: &View) -> Signature {
        self.columns(view).into_iter().map(|(name, datatype)| (name.to_owned(), datatype.to_string())).collect()
    }

    /// Makes one of lakeview's own tables, if it is missing.
    pub(super) async fn create_own_table(&mut self, name: &str) -> Result<()> {
        // Asked first, since PostgreSQL refuses even IF NOT EXISTS to a user who may not create tables.
        if self.has_own_table(name).await? {
            return Ok(());
        }
        self.database.lock(name::FENCE).await?;
        let (path, text, long) = self.database.dialect().own_types();
        let of_file = format!("table_name {path} NOT NULL, file {path} NOT NULL");
        let columns = match name {
            name::FENCE => format!(
                "table_name {text} PRIMARY KEY, format_version INTEGER NOT NULL, subscription {text} NOT NULL, \
                 lake {text} NOT NULL, view_columns {long} NOT NULL, epoch BIGINT NOT NULL, token {text} NOT NULL, \
                 committed_at TIMESTAMP"
            ),
            name::LEDGER => {
                format!("{of_file}, etag {text}, view_hash {text} NOT NULL, PRIMARY KEY (table_name, file)")
            }
            name::REJECTS => format!(
                "{of_file}, line BIGINT, column_name {text}, reason {text} NOT NULL, PRIMARY KEY (table_name, file)"
            ),
            _ => format!(
                "table_name {text} PRIMARY KEY, phase {text} NOT NULL, last_sequence BIGINT NOT NULL, \
                 is_staging INTEGER NOT NULL"
            ),
        };
        if !self.has_own_table(name).await? {
            let sql = format!("CREATE TABLE {} ({columns})", self.settings.table.beside(name).quoted());
            self.database.execute(&sql, &[]).await?;
        }
        Ok(())
    }

    /// It lasts as long as the connection.
    pub(super) async fn create_batch_table(&mut self) -> Result<()> {
        let dialect = self.database.dialect();
        let ((table, kind), (path, text, _)) = (dialect.temporary(name::BATCH), dialect.own_types());
        self.database.execute(&format!("CREATE {kind} TABLE {table} (file {path}, change {text})"), &[]).await.map(drop)
    }

    pub(super) async fn create(&mut self, view: &View) -> Result<()> {
        let columns: Vec<String> = self.columns(view).into_iter().map(|column| self.definition(column)).collect();
        let key = [FILE_COLUMN, history::SEQUENCE, ROW_COLUMN].into_iter();
        let key: Vec<String> = key
            .filter(|name| self.settings.keeps_history || *name != history::SEQUENCE)
            .map(quote_identifier)
            .collect();
        let sql = format!("CREATE TABLE {} ({}, PRIMARY KEY ({}))", self.rows, columns.join(", "), key.join(", "));
        self.database.execute(&sql, &[]).await.map(drop)
    }

    /// `recorded` is what the fence says that the columns were.
    pub(super) fn check_columns(
        &self,
        view: &View,
        existing: &Existing,
        recorded: Option<&Signature>,
        mend: &str,
    ) -> Result<()> {
        let table = &self.settings.table;
        let problem = match self.columns(view).into_iter().find(|column| self.fit(*column, existing) != Some(true)) {
            _ if recorded.is_some_and(|recorded| *recorded != self.signature(view)) => {
                format!("the view's columns are no longer those of {table}")
            }
            Some(column) => format!("the table {table} lacks the column {}", self.definition(column)),
            None => return Ok(()),
        };
        Err(TargetError::Unfit(format!("{problem}; {mend}")))
    }

    pub(super) fn column_type(&self, (name, datatype): (&str, Datatype)) -> String {
        let dialect = self.database.dialect();
        if name == FILE_COLUMN { dialect.own_types().0.into() } else { dialect.column_type(datatype) }
    }

    /// The defaults serve a first load that the user makes.
    fn definition(&self, column: (&str, Datatype)) -> String {
        let default = history::default(column.0).filter(|_| self.settings.keeps_history);
        let default = default.map(|value| format!(" DEFAULT {value}")).unwrap_or_default();
        format!("{} {}{default}", quote_identifier(column.0), self.column_type(column))
    }

    /// Whether the table's column holds the view's, if it has one of that name.
    pub(super) fn fit(&self, (name, datatype): (&str, Datatype), existing: &Existing) -> Option<bool> {
        let (_, actual) = existing.iter().find(|(own, _)| sql_name(own) == name)?;
        Some(
            actual.eq_ignore_ascii_case(&self.column_type((name, datatype)))
                || self.database.dialect().holds(actual, datatype),
        )
    }
}
