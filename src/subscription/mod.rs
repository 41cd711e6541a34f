//! Keeps a table equal to the lake.
//!
//! `marks` decides what is to be done, `reconcile` compares listings with the ledger, `batch` reads files, and `session`
//! drives them on one connection. This module opens one session after another, and takes events and orders.

mod batch;
mod marks;
mod reconcile;
mod session;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};

use marks::Marks;
pub use marks::{Change, Receipt};
use session::Session;

use crate::backoff::Backoff;
use crate::catalog::Loaded;
use crate::extract::Fault;
use crate::lake::{Lake, LakeError, has_dot_part};
use crate::read::ReadError;
use crate::target::{Address, ChangedFile, FileChange, TableName, Writer};

const REJECTS_LOGGED_AT_ONCE: usize = 20;

pub struct Subscription {
    pub name: String,
    pub lake: Lake,
    pub view: Loaded,
    pub target: Address,
    pub table: TableName,
    /// The time between full listings.
    pub reconcile: Duration,
    pub hears_events: bool,
}

/// Catch up with the lake, and report.
#[derive(Debug, Clone, Copy, Default)]
pub struct Order {
    pub allows_mass_delete: bool,
    pub resets: bool,
}

/// What was done, or why it could not be.
pub type Answer = Result<String, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// Or trying to.
    Following,
    Suspended,
    /// Another writer has taken the table.
    Replaced,
}

/// How the rest of the agent reaches a running subscription.
pub struct Inbox {
    pub name: String,
    pub lake: Lake,
    standing: Mutex<Standing>,
    view: Loaded,
    marks: Mutex<Marks>,
    orders: Mutex<Vec<(Order, oneshot::Sender<Answer>)>>,
    woken: Notify,
}

impl Inbox {
    pub fn standing(&self) -> Standing {
        *self.standing.lock()
    }

    /// The changes go into one batch if they fit. Returns whether any concerned this subscription.
    pub fn notify(&self, changes: impl IntoIterator<Item = Change>, receipt: &Receipt) -> bool {
        let Ok(view) = &self.view else { return false };
        let is_path = |path: &str| !has_dot_part(path) && !path.contains('\0');
        let (mut marks, mut concerned) = (self.marks.lock(), false);
        for mut change in changes {
            let concerns = match &mut change {
                Change::Files(paths) => {
                    paths.retain(|path| {
                        !path.is_empty() && !path.ends_with('/') && is_path(path) && view.files.takes(path)
                    });
                    !paths.is_empty()
                }
                Change::Directory(directory) => is_path(directory),
                Change::Everything => true,
            };
            if concerns {
                marks.note(change, receipt.clone());
                concerned = true;
            }
        }
        if concerned {
            self.woken.notify_one();
        }
        concerned
    }

    /// The order is placed at once, and the future gives its answer.
    pub fn order(&self, order: Order) -> impl Future<Output = Answer> + use<> {
        let (sender, answer) = oneshot::channel();
        self.orders.lock().push((order, sender));
        self.woken.notify_one();
        async { answer.await.unwrap_or_else(|_| Err("it has stopped; see the log".into())) }
    }
}

impl Subscription {
    /// The future runs for as long as it is polled.
    pub fn start(self) -> (Arc<Inbox>, impl Future<Output = ()>) {
        let inbox = Arc::new(Inbox {
            name: self.name.clone(),
            lake: self.lake.clone(),
            standing: Mutex::new(Standing::Following),
            view: self.view.clone(),
            marks: Mutex::default(),
            orders: Mutex::default(),
            woken: Notify::new(),
        });
        let runner = Runner {
            writer: Writer::new(&self.name, self.lake.name()),
            subscription: self,
            inbox: inbox.clone(),
            waiting: Vec::new(),
            allows_mass_delete: false,
            resets: false,
            counts: Counts::default(),
            trouble: Some(String::new()),
        };
        (inbox, runner.run())
    }
}

/// Why a session ends.
enum Halt {
    /// Tried again by itself.
    Down(String),
    /// Waits for an order.
    Suspended(String),
    /// For good.
    Replaced(String),
    /// The target refuses a value. A session mends this itself when it comes from a batch.
    Refused(Box<Fault>),
}

impl From<LakeError> for Halt {
    fn from(error: LakeError) -> Self {
        match error {
            LakeError::RootMissing(problem) => Self::Down(format!("suspended until the lake is back: {problem}")),
            other => Self::Down(other.to_string()),
        }
    }
}

impl From<ReadError> for Halt {
    fn from(error: ReadError) -> Self {
        Self::Down(error.to_string())
    }
}

impl From<tokio::task::JoinError> for Halt {
    fn from(error: tokio::task::JoinError) -> Self {
        ReadError::from(error).into()
    }
}

/// Files, since the last order.
#[derive(Default)]
struct Counts {
    loaded: u64,
    removed: u64,
    rejected: u64,
}

/// What outlasts a session.
struct Runner {
    subscription: Subscription,
    inbox: Arc<Inbox>,
    writer: Writer,
    /// The orders that are being carried out, and what they ask.
    waiting: Vec<oneshot::Sender<Answer>>,
    allows_mass_delete: bool,
    resets: bool,
    counts: Counts,
    /// What was last logged as wrong, until the table has caught up again.
    trouble: Option<String>,
}

impl Runner {
    async fn run(mut self) {
        let mut backoff = Backoff::default();
        loop {
            self.take_orders();
            let ended = async { Session::open(&mut self).await?.follow().await }.await;
            let (problem, standing) = match ended {
                Ok(()) => continue,
                Err(Halt::Down(problem)) => (problem, Standing::Following),
                Err(Halt::Refused(fault)) => (fault.problem, Standing::Following),
                Err(Halt::Suspended(problem)) => (format!("suspended: {problem}"), Standing::Suspended),
                Err(Halt::Replaced(problem)) => (problem, Standing::Replaced),
            };
            *self.inbox.standing.lock() = standing;
            if self.trouble.as_ref() != Some(&problem) && (self.waiting.is_empty() || self.subscription.hears_events) {
                tracing::error!("{}: {problem}", self.subscription.name);
            }
            self.answer_orders(Err(&problem));
            self.trouble = Some(problem);
            let ordered = async {
                while self.inbox.orders.lock().is_empty() {
                    self.inbox.woken.notified().await;
                }
            };
            let pause = if standing == Standing::Following { backoff.next_pause() } else { Duration::MAX };
            let _ = tokio::time::timeout(pause, ordered).await;
        }
    }

    fn marks(&self) -> MutexGuard<'_, Marks> {
        self.inbox.marks.lock()
    }

    /// Whether there were any.
    fn take_orders(&mut self) -> bool {
        let orders = std::mem::take(&mut *self.inbox.orders.lock());
        if !orders.is_empty() && self.waiting.is_empty() {
            self.counts = Counts::default();
        }
        let any = !orders.is_empty();
        for (order, sender) in orders {
            self.allows_mass_delete |= order.allows_mass_delete;
            self.resets |= order.resets;
            self.waiting.push(sender);
        }
        any
    }

    /// What an order allowed ends with it.
    fn answer_orders(&mut self, answer: Result<&str, &str>) {
        (self.allows_mass_delete, self.resets) = (false, false);
        self.waiting.drain(..).for_each(|sender| _ = sender.send(answer.map(Into::into).map_err(Into::into)));
    }

    /// All that the last full listing marked has been tried. `unread` is why some of it is still to do.
    fn caught_up(&mut self, unread: Option<&str>) {
        if let Some(problem) = unread {
            return self.answer_orders(Err(problem));
        } else if self.trouble.is_none() && self.waiting.is_empty() {
            return;
        }
        let (Counts { loaded, removed, rejected }, table) = (&self.counts, &self.subscription.table);
        let mut summary = format!("{table} is up to date: {loaded} loaded, {removed} removed, {rejected} rejected");
        if *rejected > 0 {
            summary += " (see the table lakeview_rejects)";
        }
        if self.trouble.take().is_some() {
            tracing::info!("{}: {summary}", self.subscription.name);
        }
        self.answer_orders(Ok(&summary));
    }

    fn committed(&mut self, files: &[ChangedFile]) {
        let rejected_before = self.counts.rejected;
        for (path, _, change) in files {
            match change {
                FileChange::Replace { .. } => self.counts.loaded += 1,
                FileChange::Remove => self.counts.removed += 1,
                FileChange::Reject { fault, .. } => {
                    self.counts.rejected += 1;
                    if self.counts.rejected - rejected_before <= REJECTS_LOGGED_AT_ONCE as u64 {
                        tracing::warn!("{}: rejected {}", self.subscription.name, fault.redacted(path));
                    }
                }
            }
        }
    }
}
