//! One change batch, in its transaction.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};

use super::{Table, fence_moved, name};
use crate::extract::Fault;
use crate::read::Batches;
use crate::target::{ChangedFile, FileChange, Result};
use crate::view::FILE_COLUMN;

impl Table {
    /// Returns whether the table then has rows.
    pub(super) async fn apply_in_transaction(&mut self, files: &[ChangedFile], rows: Batches) -> Result<bool> {
        let sql = format!("UPDATE {} SET committed_at = CURRENT_TIMESTAMP WHERE {}", self.fence, self.as_we_left_it());
        if self.database.execute(&sql, &[&self.name, &self.token]).await? != 1 {
            return Err(fence_moved());
        }
        let (before, mut rows) =
            (self.state, rows.filter(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0)).peekable());
        let adds_rows = rows.peek().is_some();
        let told = self.rejects_told_before(files).await?;
        let changed: Vec<&ChangedFile> =
            files.iter().filter(|(path, _, change)| change.drops_rows() && !told.contains(path)).collect();
        if self.settings.keeps_history {
            self.append_history(&changed, Box::new(rows)).await?;
        } else {
            let paths: Vec<&str> = changed.iter().map(|(path, ..)| path.as_str()).collect();
            if !paths.is_empty() {
                let sql = format!("DELETE FROM {} WHERE \"{FILE_COLUMN}\"", self.rows);
                self.database.query_among(&sql, &[], &paths).await?;
            }
            self.database.insert(&self.rows, Box::new(rows)).await?;
        }
        self.update_ledger(files).await?;
        let ran_after_batch = self.run_after_batch(&changed).await?;
        let has_rows = self.has_any_row().await?;
        self.state.is_staging |= ran_after_batch && adds_rows && !has_rows;
        if self.state != before {
            self.write_state().await?;
        }
        Ok(has_rows)
    }

    /// Bad files are tried again and again. What stands behind a staging table hears only once that one's rows are to go.
    async fn rejects_told_before(&mut self, files: &[ChangedFile]) -> Result<HashSet<String>> {
        let is_rejected =
            |(_, is_known, change): &&ChangedFile| *is_known && matches!(change, FileChange::Reject { .. });
        let rejected: Vec<&str> = files.iter().filter(is_rejected).map(|(path, ..)| &**path).collect();
        if !self.state.is_staging || rejected.is_empty() {
            return Ok(HashSet::new());
        }
        let sql = format!(
            "SELECT bad.file FROM {} bad JOIN {} known ON known.table_name = bad.table_name AND known.file = bad.file \
             WHERE bad.table_name = $1 AND known.view_hash = $2 AND bad.file",
            self.rejects, self.ledger
        );
        let rows = self.database.query_among(&sql, &[&self.name, &self.view_hash], &rejected).await?;
        Ok(rows.into_iter().filter_map(|mut row| row[0].take()).collect())
    }

    async fn update_ledger(&mut self, files: &[ChangedFile]) -> Result<()> {
        let known: Vec<&str> = files.iter().filter(|(_, is_known, _)| *is_known).map(|(path, ..)| &**path).collect();
        for own in [self.ledger.clone(), self.rejects.clone()] {
            self.forget(&own, &known).await?;
        }
        let entries: Vec<_> = files.iter().filter_map(|(path, _, change)| Some((&**path, change.entry()?))).collect();
        self.note(&entries).await?;

        let reject = |(path, _, change): &'_ ChangedFile| match change {
            FileChange::Reject { fault, .. } => Some((path.clone(), Fault::clone(fault))),
            _ => None,
        };
        let (paths, faults): (Vec<String>, Vec<Fault>) = files.iter().filter_map(reject).unzip();
        let line = |fault: &Fault| fault.line().map(|line| line as i64);
        let reasons = [
            ("line", Arc::new(Int64Array::from_iter(faults.iter().map(line))) as ArrayRef),
            ("column_name", texts(faults.iter().map(|fault| fault.column.as_ref()))),
            ("reason", texts(faults.iter().map(|fault| Some(storable(&fault.reason()))))),
        ];
        self.database.insert(&self.rejects, own_rows(&self.name, paths.iter().map(|path| &**path), reasons)).await
    }

    /// Takes files out of the ledger, or out of the rejects.
    pub(super) async fn forget(&mut self, own: &str, files: &[&str]) -> Result<()> {
        if !files.is_empty() {
            let sql = format!("DELETE FROM {own} WHERE table_name = $1 AND file");
            self.database.query_among(&sql, &[&self.name], files).await?;
        }
        Ok(())
    }

    /// Adds files to the ledger.
    pub(super) async fn note(&mut self, entries: &[(&str, Option<&str>)]) -> Result<()> {
        let others = [
            ("etag", texts(entries.iter().map(|(_, etag)| *etag))),
            ("view_hash", texts(entries.iter().map(|_| Some(&self.view_hash)))),
        ];
        self.database.insert(&self.ledger, own_rows(&self.name, entries.iter().map(|(path, _)| *path), others)).await
    }

    /// Returns whether there was anything to run.
    async fn run_after_batch(&mut self, changed: &[&ChangedFile]) -> Result<bool> {
        let Some(sql) = self.settings.after_batch.as_ref().filter(|_| !changed.is_empty()) else { return Ok(false) };
        let kind =
            |change: &FileChange| if matches!(change, FileChange::Replace { .. }) { "replace" } else { "remove" };
        let batch = RecordBatch::try_from_iter([
            ("file", texts(changed.iter().map(|(path, ..)| Some(path)))),
            ("change", texts(changed.iter().map(|(.., change)| Some(kind(change))))),
        ]);
        let table = self.database.dialect().temporary(name::BATCH).0;
        self.database.execute(&format!("DELETE FROM {table}"), &[]).await?;
        self.database.insert(&table, Box::new([batch].into_iter())).await?;
        self.database.run_script(sql).await.map(|()| true)
    }
}

/// Short enough for every database, and with no NUL.
fn storable(text: &str) -> String {
    text.replace('\0', "\\0").chars().take(2000).collect()
}

pub fn texts(values: impl Iterator<Item = Option<impl AsRef<str>>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values))
}

/// Rows for the ledger or the rejects.
fn own_rows<'a, const N: usize>(
    table: &str,
    files: impl ExactSizeIterator<Item = &'a str>,
    others: [(&str, ArrayRef); N],
) -> Batches {
    let count = files.len();
    let key = [("table_name", texts(std::iter::repeat_n(Some(table), count))), ("file", texts(files.map(Some)))];
    Box::new((count > 0).then(|| RecordBatch::try_from_iter(key.into_iter().chain(others))).into_iter())
}
