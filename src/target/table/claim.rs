//! Sets a table up, and takes its fence.
//!
//! The fence row names the table's owner, and holds the token of the one writer that may change it. Its `epoch` rises
//! with each writer, and with the clock. So a writer that comes back can tell a successor, which has a later epoch, from a database that
//! was restored from a backup, which has an earlier one.

use super::lifecycle::{Command, Phase};
use super::schema::Signature;
use super::{Table, history, name};
use crate::lake::Lake;
use crate::target::{Opened, Result, TargetError};
use crate::view::View;

/// Of lakeview's own tables together.
pub const FORMAT_VERSION: u32 = 1;

/// One run of one subscription.
pub struct Writer {
    pub subscription: String,
    pub lake: Lake,
    pub(super) token: String,
    /// `None` until it has held the fence.
    epoch: Option<u64>,
}

impl Writer {
    pub fn new(subscription: &str, lake: Lake) -> Self {
        Self { subscription: subscription.into(), lake, token: format!("{:032x}", rand::random::<u128>()), epoch: None }
    }
}

struct Fence {
    subscription: String,
    lake: String,
    /// The view's, by name, when the table was made or last reset.
    columns: Signature,
    epoch: u64,
    token: String,
}

impl Table {
    pub async fn claim(mut self, writer: &mut Writer, view: &View, command: Option<&Command>) -> Result<Opened> {
        self.database.begin().await?;
        let claimed = self.claim_in_transaction(writer, view, command).await;
        let phase = self.end_transaction(claimed).await.map_err(|error| match error {
            TargetError::Refused { answer, .. } => {
                TargetError::Unfit(format!("cannot set up the table {}: {answer}", self.settings.table))
            }
            other => other,
        })?;
        self.token.clone_from(&writer.token);
        Ok(if phase == Phase::Following { Opened::Following(Box::new(self)) } else { Opened::Held(phase) })
    }

    async fn claim_in_transaction(
        &mut self,
        writer: &mut Writer,
        view: &View,
        command: Option<&Command>,
    ) -> Result<Phase> {
        self.database.lock(&self.name).await?;
        let fence = if self.has_own_table(name::FENCE).await? { self.read_fence().await? } else { None };
        self.read_state(fence.is_some()).await?;
        let before = self.state;
        let is_unchanged =
            |fence: &Fence| writer.lake.is_stored_as(&fence.lake) && fence.columns == self.signature(view);
        if command == Some(&Command::Suspend) && fence.as_ref().is_some_and(is_unchanged) {
            // The table itself is not touched, since a user's lock on it may be the reason for the order.
            self.state.phase =
                before.phase.after(command, true, self.settings.starts_by_order, &writer.subscription)?;
            self.check_owner(fence.as_ref(), writer, true, false)?;
            self.write_state().await?;
            return self.take_fence(fence, writer, view).await.map(|()| self.state.phase);
        }
        let existing = self.database.columns(&self.settings.table).await?;
        let has_rows = !existing.is_empty() && self.has_any_row().await?;
        let resets = matches!(command, Some(Command::Reset { .. }));
        let keeps_history =
            self.settings.keeps_history && has_rows && command == Some(&Command::Reset { discards_history: false });
        self.has_rows = has_rows && (!resets || keeps_history);
        self.state.phase =
            before.phase.after(command, self.has_rows, self.settings.starts_by_order, &writer.subscription)?;
        if fence.is_none() && self.state.phase == Phase::Created {
            return Ok(Phase::Created);
        }
        self.check_owner(fence.as_ref(), writer, has_rows, resets)?;

        for own in [name::FENCE, name::LEDGER, name::REJECTS] {
            self.create_own_table(own).await?;
        }
        let recorded = fence.as_ref().map(|fence| &fence.columns);
        let changes_mode =
            recorded.is_some_and(|recorded| recorded.contains_key(history::SEQUENCE) != self.settings.keeps_history);
        if existing.is_empty() {
            self.create(view).await?;
        } else if changes_mode {
            let table = &self.settings.table;
            return Err(TargetError::Unfit(format!(
                "{table} has the key of the other mode; name another table, or drop it"
            )));
        } else if keeps_history {
            self.extend_columns(view, &existing, recorded).await?;
        } else if resets {
            self.database.execute(&format!("DELETE FROM {}", self.rows), &[]).await?;
            self.alter_columns(view, &existing, recorded).await?;
        } else {
            let name = &writer.subscription;
            let effect = if self.settings.keeps_history { "keeps the history" } else { "empties the table" };
            let mend = format!("run `lakeview subscription reset {name}`, which {effect} and loads all files again");
            self.check_columns(view, &existing, recorded, &mend)?;
        }
        self.state.is_staging &= self.settings.after_batch.is_some() && !existing.is_empty();
        if keeps_history || resets && self.state.is_staging {
            // The rows stay, here or where they have moved to, so the ledger is kept: a file that has gone must still be told as removed.
            let sql = format!("UPDATE {} SET etag = NULL WHERE table_name = $1", self.ledger);
            self.database.execute(&sql, &[&self.name]).await?;
        }
        let seeds = before.phase == Phase::Queued && self.state.phase == Phase::Following;
        if seeds || !self.has_rows && !self.state.is_staging {
            // Whatever these say of a table that is new, or that someone has emptied, is no longer so.
            for own in [self.ledger.clone(), self.rejects.clone()] {
                self.database.execute(&format!("DELETE FROM {own} WHERE table_name = $1"), &[&self.name]).await?;
            }
        }
        match command {
            Some(Command::Distribute | Command::Reset { .. }) if seeds => self.seed_ledger(view).await?,
            Some(Command::Repair(files)) => self.distrust(files).await?,
            _ => {}
        }
        if self.state != before || self.settings.starts_by_order && fence.is_none() {
            self.write_state().await?;
        }
        if self.settings.after_batch.is_some() {
            self.create_batch_table().await?;
        }
        self.take_fence(fence, writer, view).await.map(|()| self.state.phase)
    }

    async fn take_fence(&mut self, fence: Option<Fence>, writer: &mut Writer, view: &View) -> Result<()> {
        let epoch = match (&fence, writer.epoch) {
            (Some(fence), _) if fence.token == writer.token => fence.epoch,
            (_, Some(own)) => own,
            (_, None) => {
                fence.as_ref().map_or(0, |fence| fence.epoch + 1).max(chrono::Utc::now().timestamp_millis() as u64)
            }
        };
        let columns = serde_json::to_string(&self.signature(view)).unwrap_or_default();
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
        self.database
            .execute(&sql, &[&writer.subscription, writer.lake.id(), &columns, &writer.token, &self.name])
            .await?;
        // Noted before the commit, which may succeed and still report a failure.
        writer.epoch = Some(epoch);
        Ok(())
    }

    fn check_owner(&self, fence: Option<&Fence>, writer: &Writer, has_rows: bool, reset: bool) -> Result<()> {
        let table = &self.settings.table;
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
            Some(fence) if !writer.lake.is_stored_as(&fence.lake) && has_rows && !reset => format!(
                "the table {table} follows the lake {}, not {}; mend the source's lake, or run `lakeview subscription reset {}`, \
                 or if only its server's address has changed, put the new one into the column lake of {}",
                fence.lake,
                writer.lake.id(),
                writer.subscription,
                self.fence
            ),
            _ => return Ok(()),
        };
        Err(TargetError::Unfit(problem))
    }

    /// Locks the row first, so that a transaction of the writer before has ended by the time it is read.
    async fn read_fence(&mut self) -> Result<Option<Fence>> {
        let (fence, name) = (self.fence.clone(), self.name.clone());
        let newer = format!("SELECT CAST(format_version AS TEXT) FROM {fence} WHERE format_version > {FORMAT_VERSION}");
        if self.first_row(&newer, &[]).await?.is_some() {
            return Err(TargetError::Unfit(format!("{fence} was written by a newer lakeview; upgrade this one")));
        }
        self.database.outwait_frozen_writer(&fence, &name).await?;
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
}
