//! Opens one session after another, and answers orders.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::last_seen::LastSeen;
use super::loss::{Loss, LossGuard};
use super::marks::Marks;
use super::refusals::{MASS_REJECT_FILES, Refusals};
use super::session::Session;
use super::{Allowed, Answer, Figures, Inbox, Standing};
use crate::backoff::Backoff;
use crate::extract::{Fault, Place};
use crate::lake::LakeError;
use crate::read::ReadError;
use crate::target::{ChangedFile, Command, FileChange, Phase, TargetError, Writer};

const REJECTS_LOGGED_AT_ONCE: usize = 20;
const REJECTS_REMEMBERED: usize = 10_000;
/// How long an order waits for another session's lock. `distribute` waits for as long as the user's load takes.
const ORDER_WAITS_FOR_LOCK: Duration = Duration::from_secs(120);
const SUSPEND_WAITS_FOR_LOCK: Duration = Duration::from_secs(6);
/// Some locks fail a statement at once, as `NOWAIT` in a trigger does.
const PAUSE_AFTER_LOCK: Duration = Duration::from_millis(500);

/// Why a session ends.
pub enum Halt {
    /// Tried again by itself.
    Down(String),
    /// Another session holds a lock. Nothing has changed, and it is tried again on the same connection.
    Locked(String),
    /// The rows of a batch do not fit the temporary directory. A session finds the file itself.
    NoRoom(String),
    /// The target has refused file after file, the last with this answer. Waits for an order.
    RefusesAll(String),
    /// Waits for an order.
    Suspended(String),
    /// By an order, until another.
    Held(Phase),
    /// The order cannot be carried out, and all stays as it was.
    OrderRefused(String),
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
        match error {
            ReadError::Spooling(problem) => Self::NoRoom(problem),
            other => Self::Down(other.to_string()),
        }
    }
}

impl From<TargetError> for Halt {
    fn from(error: TargetError) -> Self {
        match error {
            TargetError::Unavailable(problem) => Self::Down(problem),
            TargetError::Locked => Self::Locked(error.to_string()),
            TargetError::Unfit(problem) => Self::Suspended(problem),
            TargetError::FenceLost(_) => Self::Replaced(error.to_string()),
            TargetError::Refused { column, answer } => {
                let problem = super::REFUSED.into();
                Self::Refused(Box::new(Fault { place: Place::File, column, problem, value: Some(answer) }))
            }
        }
    }
}

impl From<tokio::task::JoinError> for Halt {
    fn from(error: tokio::task::JoinError) -> Self {
        ReadError::from(error).into()
    }
}

/// What outlasts a session.
pub struct Runner {
    pub inbox: Arc<Inbox>,
    pub writer: Writer,
    /// The orders that are being carried out, and what they ask.
    waiting: Vec<oneshot::Sender<Answer>>,
    pub command: Option<Command>,
    pub allowed: Allowed,
    /// When the first of those orders came, and the figures then.
    ordered_at: Instant,
    before: Figures,
    pub guard: LossGuard,
    pub refusals: Refusals,
    /// Since when another session's lock has been in the way.
    locked_since: Option<Instant>,
    /// Whether the log is yet to say that the table is up to date.
    was_behind: bool,
    /// A reject is read again at each listing, and logged only once.
    logged_rejects: HashSet<String>,
}

pub async fn run(inbox: Arc<Inbox>) {
    let span = tracing::info_span!("subscription", subscription = inbox.subscription.name);
    let runner = Runner {
        writer: Writer::new(&inbox.subscription.name, inbox.subscription.lake.clone()),
        guard: LossGuard::new(LastSeen::load(&inbox.subscription)),
        inbox,
        waiting: Vec::new(),
        command: None,
        allowed: Allowed::default(),
        ordered_at: Instant::now(),
        refusals: Refusals::default(),
        locked_since: None,
        before: Figures::default(),
        was_behind: true,
        logged_rejects: HashSet::new(),
    };
    runner.run().instrument(span).await;
}

fn refuses_all(subscription: &str) -> String {
    format!(
        "the target has refused {MASS_REJECT_FILES} files running and taken none; check the table's triggers and constraints, \
         and run `lakeview subscription resume {subscription}`, or if the files are at fault, `lakeview sync --allow-mass-reject`"
    )
}

impl Runner {
    async fn run(mut self) {
        let (mut backoff, inbox) = (Backoff::default(), self.inbox.clone());
        let name = &inbox.subscription.name;
        loop {
            self.take_orders();
            let ended = async { Session::open(&mut self).await?.follow().await }.await;
            // The target's answer may quote a value, and so is kept from the log.
            let mut detail = None;
            let (problem, standing) = match ended {
                Ok(()) => continue,
                Err(Halt::OrderRefused(problem)) => {
                    self.answer_orders(Err(&problem));
                    continue;
                }
                Err(Halt::Locked(problem)) => {
                    self.wait_for_lock(problem).await;
                    continue;
                }
                Err(Halt::Down(problem) | Halt::NoRoom(problem)) => (problem, Standing::Down),
                Err(Halt::RefusesAll(answer)) => {
                    detail = Some(format!("The target says: {answer}"));
                    (format!("suspended: {}", refuses_all(name)), Standing::Suspended)
                }
                Err(Halt::Refused(fault)) => (fault.problem, Standing::Down),
                Err(Halt::Suspended(problem)) => (format!("suspended: {problem}"), Standing::Suspended),
                Err(Halt::Held(phase)) => (phase.explain(name), Standing::Held(phase)),
                Err(Halt::Replaced(problem)) => (problem, Standing::Replaced),
            };
            let is_as_ordered = match standing {
                Standing::Held(Phase::Suspended) => self.command == Some(Command::Suspend),
                _ => matches!(standing, Standing::Held(_)),
            };
            self.locked_since = None;
            let problem = self.report(standing, problem, detail);
            self.answer_orders(if is_as_ordered { Ok(&problem) } else { Err(&problem) });
            let ordered = async {
                while inbox.orders.lock().is_empty() {
                    inbox.woken.notified().await;
                }
            };
            let pause = if standing == Standing::Down { backoff.next_pause() } else { Duration::MAX };
            let _ = tokio::time::timeout(pause, ordered).await;
        }
    }

    /// Shows a problem in the status, and logs it if it is new. Returns it with the detail, which is not logged.
    fn report(&mut self, standing: Standing, logged: String, detail: Option<String>) -> String {
        let subscription = &self.inbox.subscription;
        let problem = detail.map_or(logged.clone(), |detail| format!("{logged}. {detail}"));
        // A command that runs without an agent prints the answer itself, unless it goes on waiting.
        let is_answered = !self.waiting.is_empty() && subscription.events.is_none() && self.locked_since.is_none();
        if self.inbox.figures().problem.as_ref() != Some(&problem) && !is_answered {
            match standing {
                Standing::Held(_) => tracing::info!("{}: {logged}", subscription.name),
                _ if self.locked_since.is_some() => tracing::warn!("{}: {logged}", subscription.name),
                _ => tracing::error!("{}: {logged}", subscription.name),
            }
        }
        self.inbox.update(|figures| {
            figures.standing = standing;
            figures.problem = Some(problem.clone());
            figures.behind_since.get_or_insert_with(Instant::now);
        });
        self.was_behind = true;
        problem
    }

    /// The standing of a session that is connected, and has not caught up.
    fn go_on(&mut self) {
        match self.guard.loss().map(|loss| loss.explain(&self.inbox.subscription.name)) {
            Some(problem) => drop(self.report(Standing::AwaitingFiles, format!("suspended: {problem}"), None)),
            None => self.inbox.update(|figures| (figures.standing, figures.problem) = (Standing::Loading, None)),
        }
    }

    pub fn connected(&mut self, rejects: u64) {
        self.inbox.update(|figures| figures.rejects = rejects);
        self.locked_since = None;
        if self.guard.loss().is_some() {
            self.go_on();
        } else {
            // The last problem stays on show until the table has caught up, since it may come again.
            self.inbox.update(|figures| figures.standing = Standing::Loading);
        }
    }

    pub async fn wait_for_lock(&mut self, problem: String) {
        let since = *self.locked_since.get_or_insert_with(Instant::now);
        let problem = self.report(Standing::Down, problem, None);
        let patience = match self.command {
            Some(Command::Distribute) => Duration::MAX,
            Some(Command::Suspend) => SUSPEND_WAITS_FOR_LOCK,
            _ => ORDER_WAITS_FOR_LOCK,
        };
        if since.max(self.ordered_at).elapsed() >= patience {
            self.answer_orders(Err(&problem));
        }
        tokio::time::sleep(PAUSE_AFTER_LOCK).await;
    }

    pub fn lock_is_free(&mut self) {
        if self.locked_since.take().is_some() {
            self.go_on();
        }
    }

    /// Shows a problem of some files at once, unless a graver one is on show.
    pub fn show_problem(&mut self, problem: &str) {
        if matches!(self.inbox.standing(), Standing::Loading | Standing::Following) {
            self.inbox.update(|figures| figures.problem = Some(problem.to_owned()));
        }
    }

    pub fn awaits_files(&mut self, loss: Loss) {
        self.guard.suspend(loss);
        self.go_on();
        let problem = self.inbox.figures().problem.unwrap_or_default();
        self.answer_orders(Err(&problem));
    }

    /// Tells whether that has ended a suspension.
    pub fn accept_listing(&mut self) -> bool {
        let was_suspended = self.guard.loss().is_some();
        self.guard.accept_listing();
        if was_suspended {
            self.go_on();
        }
        was_suspended
    }

    pub fn marks(&self) -> MutexGuard<'_, Marks> {
        self.inbox.marks.lock()
    }

    /// Takes the orders up to the next command, and tells whether there were any.
    pub fn take_orders(&mut self) -> bool {
        let (inbox, mut any) = (self.inbox.clone(), false);
        while self.command.is_none()
            && let Some((order, sender)) = { inbox.orders.lock().pop_front() }
        {
            if order.command.is_some() && !self.waiting.is_empty() {
                self.answer_orders(Err("another order has come meanwhile; see `lakeview status`"));
            }
            if self.waiting.is_empty() {
                self.before = inbox.figures();
                self.ordered_at = Instant::now();
            }
            self.allowed.mass_delete |= order.allowed.mass_delete;
            self.allowed.new_unmount |= order.allowed.new_unmount;
            self.allowed.mass_reject |= order.allowed.mass_reject;
            (self.command, any) = (order.command, true);
            self.waiting.push(sender);
        }
        any
    }

    /// What an order allowed ends with it.
    pub fn answer_orders(&mut self, answer: Result<&str, &str>) {
        self.allowed = Allowed::default();
        self.command = None;
        self.waiting.drain(..).for_each(|sender| _ = sender.send(answer.map(Into::into).map_err(Into::into)));
    }

    /// All that the last full listing marked has been tried. `unread` is why some of it is still to do.
    pub fn caught_up(&mut self, unread: Option<&str>) {
        if self.locked_since.is_some() {
            return;
        }
        let now = self.inbox.figures();
        if (now.standing, now.problem.as_deref(), now.behind_since) != (Standing::Following, unread, None) {
            self.inbox.update(|figures| {
                (figures.standing, figures.problem, figures.behind_since) =
                    (Standing::Following, unread.map(Into::into), None);
            });
        }
        if let Some(problem) = unread {
            return self.answer_orders(Err(problem));
        } else if !self.was_behind && self.waiting.is_empty() {
            return;
        }
        let (subscription, before) = (&self.inbox.subscription, &self.before);
        let [loaded, removed, rejected] =
            [now.loaded - before.loaded, now.removed - before.removed, now.rejected - before.rejected];
        let mut summary = format!(
            "{} is up to date: {loaded} loaded, {removed} removed, {rejected} rejected",
            subscription.destination
        );
        if rejected > 0 {
            summary += " (see the table lakeview_rejects)";
        }
        if std::mem::take(&mut self.was_behind) {
            tracing::info!("{}: {summary}", subscription.name);
        }
        self.answer_orders(Ok(&summary));
    }

    pub fn committed(&mut self, files: &[ChangedFile]) {
        self.inbox.update(|figures| {
            for (_, is_known, change) in files {
                let is_removed = matches!(change, FileChange::Remove);
                figures.files = (figures.files + u64::from(!is_known)).saturating_sub(is_removed.into());
                figures.loaded += u64::from(matches!(change, FileChange::Replace { .. }));
                figures.removed += u64::from(is_removed);
                figures.rejected += u64::from(matches!(change, FileChange::Reject { .. }));
            }
        });
        if self.logged_rejects.len() > REJECTS_REMEMBERED {
            self.logged_rejects.clear();
        }
        let reject = |(path, _, change): &ChangedFile| match change {
            FileChange::Reject { fault, .. } => Some(fault.redacted(path)),
            _ => None,
        };
        let new = files.iter().filter_map(reject).filter(|reject| self.logged_rejects.insert(reject.clone()));
        new.take(REJECTS_LOGGED_AT_ONCE)
            .for_each(|reject| tracing::warn!("{}: rejected {reject}", self.inbox.subscription.name));
    }
}
