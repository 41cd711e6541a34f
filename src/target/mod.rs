//! Where a subscription's rows go: a table in a database, or a consumer at the end of a stream.
//!
//! Each has a ledger, which is the only record of progress, and changes together with the rows that it tells of.

mod database;
pub mod digest;
pub mod stream;
mod table;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;

pub use database::Address;
pub use table::{Command, Inspector, Phase, Reject, TableName, TableSettings, Writer};

use crate::extract::Fault;
use crate::read::Batches;
use crate::view::View;

/// How long a statement waits for another session's lock, before the wait is shown and orders are heard.
const LOCK_WAIT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    /// Worth trying again, on a new connection. The last commit may or may not have happened.
    #[error("{0}")]
    Unavailable(String),
    /// For longer than [`LOCK_WAIT`]. Nothing has changed, and the connection is sound.
    #[error("another session holds a lock that the subscription needs; it goes on when that transaction ends")]
    Locked,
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

/// The files that a target knows, each with the ETag that its rows are from or, where no ETag was proof of them, their
/// [`digest`]. There is neither for a file that must be written again: a reject, or one read under another view.
pub type Ledger = HashMap<Box<str>, Option<Box<str>>>;

/// What becomes of one file.
pub enum FileChange {
    /// Its rows are those in the batch.
    Replace {
        etag: String,
    },
    /// Its rows are right as they are, and only its entry in the ledger changes.
    Confirm {
        etag: String,
    },
    Remove,
    Reject {
        fault: Box<Fault>,
        keeps_rows: bool,
    },
}

/// A path, whether the ledger has it, and what becomes of it.
pub type ChangedFile = (String, bool, FileChange);

impl FileChange {
    /// Whether the rows that the file had are to go.
    fn drops_rows(&self) -> bool {
        !matches!(self, Self::Confirm { .. } | Self::Reject { keeps_rows: true, .. })
    }

    /// Its entry in the ledger, if it keeps one.
    fn entry(&self) -> Option<Option<&str>> {
        match self {
            Self::Replace { etag } | Self::Confirm { etag } => Some(Some(etag)),
            Self::Reject { .. } => Some(None),
            Self::Remove => None,
        }
    }
}

pub struct ChangeBatch {
    pub files: Vec<ChangedFile>,
    pub rows: Batches,
}

/// One connection to one target, which this writer has claimed.
///
/// After an `Unavailable` it is dropped, and the target opened again. The ledger then tells what became of the last batch.
#[async_trait]
pub trait Target: Send {
    /// The ledger of a directory, which is empty or ends in a slash.
    async fn ledger_below(&mut self, directory: &str) -> Result<Ledger>;

    async fn ledger_of(&mut self, files: &[&str]) -> Result<Ledger>;

    /// All of it or none, and only while no other writer has claimed the target. A batch may come twice.
    async fn apply(&mut self, files: &[ChangedFile], rows: Batches) -> Result<()>;

    /// Fails if the connection is dead, or the target is no longer as this writer left it.
    async fn check(&mut self) -> Result<()>;

    /// How many files are rejects.
    async fn rejects(&mut self) -> Result<u64>;

    async fn is_reject(&mut self, file: &str) -> Result<bool>;
}

#[derive(Clone)]
pub enum Destination {
    Table(Box<TableSettings>),
    Stream(Arc<stream::Consumer>),
}

pub enum Opened {
    Following(Box<dyn Target>),
    /// It takes no changes until an order.
    Held(Phase),
}

impl Destination {
    /// Carries out the command, if there is one. If it is refused, nothing has changed.
    pub async fn open(&self, writer: &mut Writer, view: &View, command: Option<&Command>) -> Result<Opened> {
        match self {
            Self::Table(settings) => {
                table::Table::connect(settings, &view.meaning).await?.claim(writer, view, command).await
            }
            Self::Stream(consumer) => Ok(Opened::Following(Box::new(consumer.open(view)?))),
        }
    }

    pub fn table(&self) -> Option<&TableSettings> {
        if let Self::Table(settings) = self { Some(settings) } else { None }
    }
}

impl std::fmt::Display for Destination {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Table(settings) => settings.table.fmt(f),
            Self::Stream(_) => f.write_str("the copy"),
        }
    }
}
