//! Whether a table takes changes. That is kept beside it, so it outlasts the agent and its disk.

use super::{Table, name};
use crate::target::{Ledger, Result, TargetError};
use crate::view::View;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    /// It waits for `queue`.
    Created,
    /// The user loads it, and it waits for `distribute`.
    Queued,
    #[default]
    Following,
    /// It waits for `resume`.
    Suspended,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Command {
    Queue,
    Distribute,
    Suspend,
    Resume,
    Reset {
        discards_history: bool,
    },
    /// Write these files again, whatever the ledger says.
    Repair(Vec<String>),
}

/// A table that has the default one needs no row in `lakeview_state`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct State {
    pub phase: Phase,
    /// The last `_change_sequence`.
    pub sequence: i64,
    /// Whether `after_batch` has been seen to move the rows out, so that an empty table is no sign of harm.
    pub is_staging: bool,
}

const PHASES: [(Phase, &str); 4] = [
    (Phase::Created, "created"),
    (Phase::Queued, "queued"),
    (Phase::Following, "following"),
    (Phase::Suspended, "suspended"),
];

impl Phase {
    pub fn name(self) -> &'static str {
        PHASES.iter().find(|(phase, _)| *phase == self).map_or("", |(_, name)| name)
    }

    /// What it waits for.
    pub fn explain(self, subscription: &str) -> String {
        let run = |order| format!("run `lakeview subscription {order} {subscription}`");
        match self {
            Self::Created => format!("it has not been started; {}", run("queue")),
            Self::Queued => format!("it is queued; load the table, and then {}", run("distribute")),
            Self::Suspended => format!("it is suspended by order; {}", run("resume")),
            Self::Following => "it follows the lake".into(),
        }
    }

    /// `has_rows` is of the table as the command leaves it.
    pub(super) fn after(
        self,
        command: Option<&Command>,
        has_rows: bool,
        starts_by_order: bool,
        name: &str,
    ) -> Result<Self> {
        use Phase::*;
        let refused = |why: String| Err(TargetError::Unfit(why));
        Ok(match (command, self) {
            (Some(Command::Reset { .. }), _) if starts_by_order && !has_rows => Created,
            (Some(Command::Queue), Queued) => Queued,
            (Some(Command::Queue), _) if has_rows => {
                return refused(format!(
                    "the table has rows; empty it, or run `lakeview subscription reset {name}` first"
                ));
            }
            (Some(Command::Queue), _) => Queued,
            (Some(Command::Reset { .. }), _)
            | (Some(Command::Distribute), Queued)
            | (Some(Command::Resume), Suspended) => Following,
            (Some(Command::Suspend), Following | Suspended) => Suspended,
            (None, _) | (_, Following) => self,
            (Some(_), _) => return refused(self.explain(name)),
        })
    }
}

impl Table {
    pub(super) async fn read_state(&mut self, has_fence: bool) -> Result<()> {
        let numbers = "CAST(last_sequence AS TEXT), CAST(is_staging AS TEXT)";
        let (sql, name) =
            (format!("SELECT phase, {numbers} FROM {} WHERE table_name = $1", self.states), self.name.clone());
        let row = if has_fence && self.has_own_table(name::STATE).await? {
            self.first_row(&sql, &[&name]).await?
        } else {
            None
        };
        let [phase, sequence, is_staging] = [0, 1, 2].map(|column| row.as_ref().and_then(|row| row[column].as_deref()));
        let phase = match PHASES.iter().find(|(_, name)| Some(*name) == phase) {
            None if !has_fence && self.settings.starts_by_order => Phase::Created,
            Some((Phase::Created, _)) if !self.settings.starts_by_order => Phase::Following,
            found => found.map(|(phase, _)| *phase).unwrap_or_default(),
        };
        let sequence = sequence.and_then(|number| number.parse().ok()).unwrap_or(0);
        self.state = State { phase, sequence, is_staging: is_staging == Some("1") };
        Ok(())
    }

    pub(super) async fn write_state(&mut self) -> Result<()> {
        self.create_own_table(name::STATE).await?;
        let State { phase, sequence, is_staging } = self.state;
        self.database.execute(&format!("DELETE FROM {} WHERE table_name = $1", self.states), &[&self.name]).await?;
        let sql = format!(
            "INSERT INTO {} (table_name, phase, last_sequence, is_staging) VALUES ($1, $2, CAST($3 AS BIGINT), {})",
            self.states,
            u8::from(is_staging)
        );
        self.database.execute(&sql, &[&self.name, phase.name(), &sequence.to_string()]).await.map(drop)
    }

    /// Notes the files that the user has loaded. Their ETags are unknown, so each will be read, and written if it differs.
    pub(super) async fn seed_ledger(&mut self, view: &View) -> Result<()> {
        // A load that is still under way would otherwise bring rows that the ledger knows nothing of.
        if let Some(sql) = self.database.dialect().lock_table(&self.rows) {
            self.database.execute(&sql, &[]).await?;
        }
        let digests = self.digests(view, None).await?;
        if digests.contains_key("") {
            let table = &self.settings.table;
            return Err(TargetError::Unfit(format!(
                "{table} has rows without a _file; load it with all of the view's columns"
            )));
        }
        let digests: Vec<(String, String)> =
            digests.into_iter().map(|(file, digest)| (file, digest.to_string())).collect();
        self.has_rows = self.has_any_row().await?;
        self.note(&digests.iter().map(|(file, digest)| (&**file, Some(&**digest))).collect::<Vec<_>>()).await
    }

    pub(super) async fn distrust(&mut self, files: &[String]) -> Result<()> {
        let entries: Ledger = files.iter().map(|file| (file.as_str().into(), None)).collect();
        let files: Vec<&str> = entries.keys().map(|file| &**file).collect();
        self.forget(&self.ledger.clone(), &files).await?;
        self.note(&files.into_iter().map(|file| (file, None)).collect::<Vec<_>>()).await
    }
}

#[cfg(test)]
mod tests {
    use super::Command::*;
    use super::Phase::*;

    #[test]
    fn an_order_out_of_turn_is_refused_with_the_one_that_is_due() {
        let after = |phase: super::Phase, command, has_rows| {
            phase.after(Some(&command), has_rows, true, "s").map_err(|e| e.to_string())
        };
        assert_eq!(after(Created, Queue, false), Ok(Queued));
        assert_eq!(after(Queued, Distribute, true), Ok(Following));
        assert_eq!(after(Suspended, Reset { discards_history: false }, false), Ok(Created));
        assert_eq!(after(Suspended, Reset { discards_history: false }, true), Ok(Following));
        assert!(after(Created, Distribute, false).unwrap_err().contains("subscription queue s"));
        assert!(after(Queued, Resume, true).unwrap_err().contains("subscription distribute s"));
        assert!(after(Following, Queue, true).unwrap_err().contains("has rows"));
    }
}
