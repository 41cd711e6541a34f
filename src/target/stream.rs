//! A consumer with no database that lakeview could write to. Its ledger is a SQLite file in the state directory.
//!
//! The ledger is written before a batch is sent, each entry with the batch's number, and a removed file leaves its entry
//! behind. A resume token names the last batch that the consumer has, so whatever came after that is sent again.

use std::collections::HashSet;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};
use tokio::sync::{mpsc, watch};
use tokio::task::block_in_place;

use super::{ChangedFile, FileChange, Ledger, Result, Target, TargetError};
use crate::lake::Lake;
use crate::read::Batches;
use crate::text::fingerprint;
use crate::view::View;

const FORMAT_VERSION: u32 = 1;
/// The entries of removed files are kept for so many batches. An older token has expired.
const REMEMBERED_BATCHES: i64 = 10_000;
const FILES_AT_ONCE: usize = 1000;
/// Past so many, a user's ledger that was used least lately goes.
pub const LEDGERS_PER_USER: usize = 256;

/// The ledgers that streams have open, each as often as it is open.
static OPEN: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

const TABLES: &str = "
    CREATE TABLE consumer (subject TEXT NOT NULL, writer TEXT NOT NULL, last_batch INTEGER NOT NULL);
    CREATE TABLE ledger (
        file TEXT PRIMARY KEY, etag TEXT, view_hash TEXT NOT NULL, batch INTEGER NOT NULL, is_removed INTEGER NOT NULL
    ) WITHOUT ROWID;
    CREATE INDEX removed ON ledger (batch) WHERE is_removed;";

/// A batch is `Files`, `Rows` and `End`, in that order.
pub enum Message {
    Files(Vec<SentFile>),
    Rows(RecordBatch),
    End {
        resume_token: String,
    },
    /// Between two batches.
    CaughtUp,
}

pub struct SentFile {
    pub path: String,
    /// Whether its rows go, and whether it may have new ones.
    pub drops_rows: bool,
    pub is_replaced: bool,
    pub fault: Option<String>,
}

pub struct Consumer {
    id: String,
    file: PathBuf,
    /// This stream's, by which a later one fences it off.
    writer: String,
    /// What the ledger is of: the user, the lake and the view's columns.
    subject: String,
    user_and_lake: String,
    ledger: Mutex<Connection>,
    /// Locked for a whole batch.
    messages: tokio::sync::Mutex<mpsc::Sender<Message>>,
    /// The latest resume token that the consumer has confirmed.
    acknowledged: watch::Receiver<String>,
}

fn subject(user_and_lake: &str, view: &View) -> String {
    let columns: Vec<_> = view.columns.iter().map(|column| (&column.name, column.datatype.to_string())).collect();
    serde_json::json!([user_and_lake, view.name, columns]).to_string()
}

/// Removes ledgers until the user has room for one more, and tells whether that was possible. Their names open with `owner`.
fn make_room(directory: &Path, owner: &str, open: &[PathBuf]) -> bool {
    let files = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let own = files.filter(|file| file.file_name().to_str().is_some_and(|name| is_id(name) && name.starts_with(owner)));
    let mut dated: Vec<_> =
        own.filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, file.path()))).collect();
    dated.sort_unstable();
    let open: HashSet<&PathBuf> = open.iter().collect();
    let surplus = (dated.len() + 1).saturating_sub(LEDGERS_PER_USER);
    let unused = dated.iter().map(|(_, file)| file).filter(|file| !open.contains(file));
    unused.take(surplus).filter(|file| std::fs::remove_file(file).is_ok()).count() == surplus
}

fn is_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub enum Started {
    Consumer(Box<Consumer>),
    /// The token is lost, expired, or not for this user, lake and view.
    Expired,
    /// All the ledgers that the user may have are open.
    NoRoom,
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let mut open = OPEN.lock();
        if let Some(place) = open.iter().position(|file| *file == self.file) {
            open.swap_remove(place);
        }
    }
}

pub struct Ends {
    pub messages: mpsc::Sender<Message>,
    pub acknowledged: watch::Receiver<String>,
}

impl Consumer {
    /// An empty token starts afresh.
    pub fn start(directory: &Path, token: &str, user: &str, lake: &Lake, view: &View, ends: Ends) -> Result<Started> {
        let owner = &fingerprint(user)[..8];
        let mut open = OPEN.lock();
        let (id, has_batch) = match token.split_once('-').map(|(id, batch)| (id, batch.parse::<i64>())) {
            _ if token.is_empty() && !make_room(directory, owner, &open) => return Ok(Started::NoRoom),
            _ if token.is_empty() => (format!("{owner}{:024x}", rand::random::<u128>() >> 32), None),
            Some((id, Ok(batch))) if is_id(id) && directory.join(id).exists() => (id.to_owned(), Some(batch)),
            _ => return Ok(Started::Expired),
        };
        let file = directory.join(&id);
        let writer = format!("{:032x}", rand::random::<u128>());
        let user_and_lake = format!("{user:?} {}", lake.id());
        let subject_without_server = subject(&format!("{user:?} {}", lake.name()), view);
        let subject = subject(&user_and_lake, view);
        let created = DirBuilder::new().recursive(true).mode(0o700).create(directory);
        created.map_err(|error| TargetError::Unavailable(format!("cannot make {}: {error}", directory.display())))?;
        let mut ledger = Connection::open(&file)?;
        ledger.busy_timeout(Duration::from_secs(30))?;
        let transaction = ledger.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if let Some(batch) = has_batch {
            let version: u32 = transaction.query_row("PRAGMA user_version", [], |row| row.get(0))?;
            let take = "UPDATE consumer SET writer = ?1, subject = ?2 WHERE subject IN (?2, ?5) AND ?3 BETWEEN last_batch - ?4 AND last_batch";
            if version != FORMAT_VERSION
                || transaction
                    .execute(take, params![writer, subject, batch, REMEMBERED_BATCHES, subject_without_server])?
                    == 0
            {
                return Ok(Started::Expired);
            }
            transaction.execute("UPDATE ledger SET etag = NULL, is_removed = 0 WHERE batch > ?1", [batch])?;
        } else {
            transaction.execute_batch(&format!("{TABLES} PRAGMA user_version = {FORMAT_VERSION}"))?;
            transaction.execute("INSERT INTO consumer VALUES (?1, ?2, 0)", [&subject, &writer])?;
        }
        transaction.commit()?;
        let Ends { messages, acknowledged } = ends;
        open.push(file.clone());
        Ok(Started::Consumer(Box::new(Self {
            id,
            file,
            writer,
            subject,
            user_and_lake,
            ledger: Mutex::new(ledger),
            messages: messages.into(),
            acknowledged,
        })))
    }

    /// Removes the ledgers that no stream has used for so long.
    pub fn sweep(directory: &Path, lifetime: Duration) {
        for file in std::fs::read_dir(directory).into_iter().flatten().flatten() {
            let unused = file.metadata().and_then(|found| found.modified()).ok().and_then(|used| used.elapsed().ok());
            if unused.is_some_and(|unused| unused > lifetime) {
                let _ = std::fs::remove_file(file.path());
            }
        }
    }

    pub async fn tell_caught_up(&self) {
        let _ = self.messages.lock().await.send(Message::CaughtUp).await;
    }

    pub fn has_columns_of(&self, view: &View) -> bool {
        subject(&self.user_and_lake, view) == self.subject
    }

    pub(super) fn open(self: &Arc<Self>, view: &View) -> Result<Stream> {
        if !self.has_columns_of(view) {
            return Err(TargetError::Unfit("the view's columns have changed; empty the copy, and start afresh".into()));
        }
        Ok(Stream { consumer: self.clone(), view_hash: view.meaning.clone() })
    }

    fn taken_over(&self) -> TargetError {
        TargetError::FenceLost(format!("of the consumer {}", &self.id[24..]))
    }

    /// Returns the batch's number.
    fn record(&self, files: &[ChangedFile], view_hash: &str) -> Result<i64> {
        let mut ledger = self.ledger.lock();
        let transaction = ledger.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let is_sent = files.iter().any(|(.., change)| !matches!(change, FileChange::Confirm { .. }));
        let count = "UPDATE consumer SET last_batch = last_batch + ?2 WHERE writer = ?1 RETURNING last_batch";
        let batch: i64 = transaction
            .query_row(count, params![self.writer, is_sent], |row| row.get(0))
            .optional()?
            .ok_or_else(|| self.taken_over())?;
        for (path, _, change) in files {
            match change {
                FileChange::Confirm { etag } => {
                    transaction.prepare_cached("UPDATE ledger SET etag = ?2 WHERE file = ?1")?.execute([path, etag])?
                }
                _ => transaction
                    .prepare_cached("REPLACE INTO ledger VALUES (?1, ?2, ?3, ?4, ?5)")?
                    .execute(params![path, change.entry().flatten(), view_hash, batch, change.entry().is_none()])?,
            };
        }
        transaction.execute("DELETE FROM ledger WHERE is_removed AND batch < ?1", [batch - REMEMBERED_BATCHES])?;
        Ok(transaction.commit().map(|()| batch)?)
    }

    async fn send(&self, files: &[ChangedFile], rows: Batches, batch: i64) -> Option<()> {
        let messages = self.messages.lock().await;
        for some in files.chunks(FILES_AT_ONCE) {
            let sent = some.iter().filter(|(.., change)| !matches!(change, FileChange::Confirm { .. }));
            let sent = sent.map(|(path, _, change)| SentFile {
                path: path.clone(),
                drops_rows: change.drops_rows(),
                is_replaced: matches!(change, FileChange::Replace { .. }),
                fault: if let FileChange::Reject { fault, .. } = change { Some(fault.explain(path)) } else { None },
            });
            messages.send(Message::Files(sent.collect())).await.ok()?;
        }
        for rows in rows {
            messages.send(Message::Rows(rows.ok()?)).await.ok()?;
        }
        let token = format!("{}-{batch}", self.id);
        messages.send(Message::End { resume_token: token.clone() }).await.ok()?;
        self.acknowledged.clone().wait_for(|acknowledged| *acknowledged == token).await.ok().map(drop)
    }
}

pub struct Stream {
    consumer: Arc<Consumer>,
    view_hash: String,
}

impl Stream {
    fn entries(&self, condition: &str, values: &[&str], ledger: &mut Ledger) -> Result<()> {
        let sql =
            format!("SELECT file, iif(view_hash = ?1, etag, NULL) FROM ledger WHERE NOT is_removed AND {condition}");
        let (connection, values) = (self.consumer.ledger.lock(), [&[&*self.view_hash], values].concat());
        let mut statement = connection.prepare_cached(&sql)?;
        for entry in statement.query_map(rusqlite::params_from_iter(values), |row| Ok((row.get(0)?, row.get(1)?)))? {
            ledger.extend([entry?]);
        }
        Ok(())
    }
}

#[async_trait]
impl Target for Stream {
    async fn ledger_below(&mut self, directory: &str) -> Result<Ledger> {
        let mut ledger = Ledger::default();
        let below = "file >= ?2 AND file < ?2 || char(1114111)";
        block_in_place(|| self.entries(below, &[directory], &mut ledger)).map(|()| ledger)
    }

    async fn ledger_of(&mut self, files: &[&str]) -> Result<Ledger> {
        let mut ledger = Ledger::default();
        block_in_place(|| files.iter().try_for_each(|file| self.entries("file = ?2", &[file], &mut ledger)))
            .map(|()| ledger)
    }

    async fn apply(&mut self, files: &[ChangedFile], rows: Batches) -> Result<()> {
        let batch = block_in_place(|| self.consumer.record(files, &self.view_hash))?;
        if files.iter().all(|(.., change)| matches!(change, FileChange::Confirm { .. })) {
            return Ok(());
        }
        // The ledger is now ahead of the consumer, and only its resume token can set that right.
        let cut_off = || TargetError::Unfit("the batch was cut off; resume from the last token".into());
        self.consumer.send(files, rows, batch).await.ok_or_else(cut_off)
    }

    async fn check(&mut self) -> Result<()> {
        let Consumer { file, writer, ledger, .. } = &*self.consumer;
        // Closing a file would drop SQLite's locks on it, so it is touched by its name.
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let touched = utimensat(CWD, file, &Timestamps { last_access: now, last_modification: now }, AtFlags::empty());
        touched.map_err(|_| TargetError::Unfit("the ledger is lost; empty the copy, and start afresh".into()))?;
        let current: String =
            block_in_place(|| ledger.lock().query_row("SELECT writer FROM consumer", [], |row| row.get(0)))?;
        if current == *writer { Ok(()) } else { Err(self.consumer.taken_over()) }
    }

    /// The consumer is told of each, and keeps count itself.
    async fn rejects(&mut self) -> Result<u64> {
        Ok(0)
    }

    async fn is_reject(&mut self, _: &str) -> Result<bool> {
        Ok(false)
    }
}
