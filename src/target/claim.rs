//! Sets a table up, and takes its fence.
//!
//! The fence row names the table's owner, and holds the token of the one writer that may change it. Its `epoch` rises
//! with each writer, and with the clock. So a writer that comes back can tell a successor, which has a later epoch, from a database that
//! was restored from a backup, which has an earlier one.

use std::collections::BTreeMap;

use super::{Result, Target, TargetError};
use crate::text::quote_identifier;
use crate::view::{Column, FILE_COLUMN, ROW_COLUMN, View};

/// Of the fence, ledger and reject tables together.
pub const FORMAT_VERSION: u32 = 1;

/// One run of one subscription.
pub struct Writer {
    pub subscription: String,
    pub lake: String,
    pub(super) token: String,
    /// `None` until it has held the fence.
    epoch: Option<u64>,
}

impl Writer {
    pub fn new(subscription: &str, lake: &str) -> Self {
        Self {
            subscription: subscription.into(),
            lake: lake.into(),
            token: format!("{:032x}", rand::random::<u128>()),
            epoch: None,
        }
    }
}

struct Fence {
    subscription: String,
    lake: String,
    /// The view's, by name, when the table was made or last reset.
    columns: BTreeMap<String, String>,
    epoch: u64,
    token: String,
}

fn signature(view: &View) -> BTreeMap<String, String> {
    view.columns.iter().map(|column| (column.name.clone(), column.datatype.to_string())).collect()
}

impl Target {
    /// With `reset`, the table and its ledger are emptied, and the table is given the view's columns.
    /// If anything is refused, nothing has changed.
    pub async fn claim(&mut self, writer: &mut Writer, view: &View, reset: bool) -> Result<()> {
        self.database.begin().await?;
        let claimed = self.claim_in_transaction(writer, view, reset).await;
        self.end_transaction(claimed).await.map_err(|error| match error {
            TargetError::Refused { answer, .. } => {
                TargetError::Unfit(format!("cannot set up the table {}: {answer}", self.table))
            }
            other => other,
        })?;
        self.token.clone_from(&writer.token);
        Ok(())
    }

    async fn claim_in_transaction(&mut self, writer: &mut Writer, view: &View, reset: bool) -> Result<()> {
        self.create_own_tables().await?;
        self.database.lock(&self.table.name).await?;
        let fence = self.read_fence().await?;
        let existing = self.database.columns(&self.table).await?;
        let has_rows = !existing.is_empty() && self.has_any_row().await?;
        self.has_rows = has_rows && !reset;
        self.check_owner(fence.as_ref(), writer, has_rows, reset)?;

        let subscription = &writer.subscription;
        let mend =
            format!("run `lakeview subscription reset {subscription}`, which empties the table and loads it again");
        if existing.is_empty() {
            let columns: Vec<String> = view.columns.iter().map(|column| self.definition(column)).collect();
            let sql = format!(
                "CREATE TABLE {} ({}, PRIMARY KEY (\"{FILE_COLUMN}\", \"{ROW_COLUMN}\"))",
                self.rows,
                columns.join(", ")
            );
            self.database.execute(&sql, &[]).await?;
        } else if reset {
            self.database.execute(&format!("DELETE FROM {}", self.rows), &[]).await?;
            self.alter_columns(view, &existing, fence.as_ref()).await?;
        } else if fence.as_ref().is_some_and(|fence| fence.columns != signature(view)) {
            return Err(TargetError::Unfit(format!(
                "the view's columns are no longer those of {}; {mend}",
                self.table
            )));
        } else if let Some(column) = view.columns.iter().find(|column| self.fit(column, &existing) != Some(true)) {
            return Err(TargetError::Unfit(format!(
                "the table {} lacks the column {}; {mend}",
                self.table,
                self.definition(column)
            )));
        }
        if reset || !has_rows {
            // Whatever these say of a table that is new, or that someone has emptied, is no longer so.
            for own in [self.ledger.clone(), self.rejects.clone()] {
                self.database.execute(&format!("DELETE FROM {own} WHERE table_name = $1"), &[&self.table.name]).await?;
            }
        }

        let epoch = match (&fence, writer.epoch) {
            (Some(fence), _) if fence.token == writer.token => fence.epoch,
            (_, Some(own)) => own,
            (_, None) => {
                fence.as_ref().map_or(0, |fence| fence.epoch + 1).max(chrono::Utc::now().timestamp_millis() as u64)
            }
        };
        let columns = serde_json::to_string(&signature(view)).unwrap_or_default();
        let sql = match fence {
            Some(_) => format!(
                "UPDATE {} SET subscription = $1, lake = $2, view_columns = $3, epoch = {epoch}, token = $4 WHERE table_name = $5",
                self.fence
            ),
            None => format!(
                "INSERT INTO {} (subscription, lake, view_columns, epoch, token, table_name, format_version) \
                 VALUES ($1, $2, $3, {epoch}, $4, $5, {FORMAT_VERSION})",
                self.fence
            ),
        };
        self.database.execute(&sql, &[subscription, &writer.lake, &columns, &writer.token, &self.table.name]).await?;
        // Noted before the commit, which may succeed and still report a failure.
        writer.epoch = Some(epoch);
        Ok(())
    }

    fn check_owner(&self, fence: Option<&Fence>, writer: &Writer, has_rows: bool, reset: bool) -> Result<()> {
        let table = &self.table;
        let problem = match fence {
            None if has_rows => {
                format!("the table {table} has rows that lakeview did not write; name another table, or empty it")
            }
            Some(fence) if fence.subscription != writer.subscription => format!(
                "the table {table} belongs to the subscription {} on {}; name another table, or to hand it over, \
                 empty it and delete its row in {}",
                fence.subscription, fence.lake, self.fence
            ),
            Some(fence) if fence.token != writer.token && writer.epoch.is_some_and(|own| fence.epoch >= own) => {
                return Err(TargetError::FenceLost(table.to_string()));
            }
            Some(fence) if fence.lake != writer.lake && has_rows && !reset => format!(
                "the table {table} follows the lake {}, not {}; mend the source's lake, or run `lakeview subscription reset {}`",
                fence.lake, writer.lake, writer.subscription
            ),
            _ => return Ok(()),
        };
        Err(TargetError::Unfit(problem))
    }

    async fn create_own_tables(&mut self) -> Result<()> {
        let path = self.database.path_type();
        let of_file = format!("table_name {path} NOT NULL, file {path} NOT NULL");
        let fence = "table_name TEXT PRIMARY KEY, format_version INTEGER NOT NULL, subscription TEXT NOT NULL, lake TEXT NOT NULL, \
                     view_columns TEXT NOT NULL, epoch BIGINT NOT NULL, token TEXT NOT NULL, committed_at TIMESTAMP";
        let tables = [
            (super::FENCE, fence.to_owned()),
            (super::LEDGER, format!("{of_file}, etag TEXT, view_hash TEXT NOT NULL, PRIMARY KEY (table_name, file)")),
            (
                super::REJECTS,
                format!(
                    "{of_file}, line BIGINT, column_name TEXT, reason TEXT NOT NULL, PRIMARY KEY (table_name, file)"
                ),
            ),
        ];
        for (name, columns) in tables {
            // Asked first, since PostgreSQL refuses even IF NOT EXISTS to a user who may not create tables.
            let table = self.table.beside(name);
            if self.database.columns(&table).await?.is_empty() {
                self.database.lock(super::FENCE).await?;
                self.database
                    .execute(&format!("CREATE TABLE IF NOT EXISTS {} ({columns})", table.quoted()), &[])
                    .await?;
            }
        }
        Ok(())
    }

    /// Locks the row first, so that a transaction of the writer before has ended by the time it is read.
    async fn read_fence(&mut self) -> Result<Option<Fence>> {
        let (fence, name) = (self.fence.clone(), self.table.name.clone());
        let newer = format!("SELECT CAST(format_version AS TEXT) FROM {fence} WHERE format_version > {FORMAT_VERSION}");
        if self.first_row(&newer, &[]).await?.is_some() {
            return Err(TargetError::Unfit(format!("{fence} was written by a newer lakeview; upgrade this one")));
        }
        self.database.execute(&format!("UPDATE {fence} SET epoch = epoch WHERE table_name = $1"), &[&name]).await?;
        let sql = format!(
            "SELECT subscription, lake, view_columns, CAST(epoch AS TEXT), token FROM {fence} WHERE table_name = $1"
        );
        Ok(self.first_row(&sql, &[&name]).await?.map(|mut row| {
            let [subscription, lake, columns, epoch, token] =
                std::array::from_fn(|column| row[column].take().unwrap_or_default());
            Fence {
                subscription,
                lake,
                columns: serde_json::from_str(&columns).unwrap_or_default(),
                epoch: epoch.parse().unwrap_or(0),
                token,
            }
        }))
    }

    fn definition(&self, column: &Column) -> String {
        let kind = if column.name == FILE_COLUMN {
            self.database.path_type().into()
        } else {
            self.database.column_type(column.datatype)
        };
        format!("{} {kind}", quote_identifier(&column.name))
    }

    /// Whether the table's column holds the view's, if it has one of that name.
    fn fit(&self, column: &Column, existing: &[(String, String)]) -> Option<bool> {
        let (_, actual) = existing.iter().find(|(name, _)| crate::text::sql_name(name) == column.name)?;
        Some(self.database.holds(actual, column.datatype))
    }

    /// Columns that the table's users have added stay, and so do their indexes and grants.
    async fn alter_columns(&mut self, view: &View, existing: &[(String, String)], fence: Option<&Fence>) -> Result<()> {
        let (table, wanted, mut statements) = (&self.rows, signature(view), Vec::new());
        for column in &view.columns {
            match self.fit(column, existing) {
                None => statements.push(format!("ALTER TABLE {table} ADD COLUMN {}", self.definition(column))),
                Some(true) if fence.is_none_or(|fence| fence.columns.get(&column.name) == wanted.get(&column.name)) => {
                }
                Some(_) => {
                    let kind = self.database.column_type(column.datatype);
                    statements.extend(self.database.retype(table, &quote_identifier(&column.name), &kind));
                }
            }
        }
        let was_ours = |name: &String| fence.is_some_and(|fence| fence.columns.contains_key(name));
        for (name, _) in existing.iter().filter(|(name, _)| was_ours(name) && !wanted.contains_key(name)) {
            statements.push(format!("ALTER TABLE {table} DROP COLUMN {}", quote_identifier(name)));
        }
        for statement in statements {
            self.database.execute(&statement, &[]).await?;
        }
        Ok(())
    }
}
