//! How the rest of the agent reaches a running subscription.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot, watch};

use super::Subscription;
use super::marks::{Change, Marks, Receipt};
use crate::catalog::Loaded;
use crate::lake::has_dot_part;
use crate::target::{Command, Phase};

/// Carry out the command, catch up with the lake, and report.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Order {
    pub command: Option<Command>,
    pub allowed: Allowed,
}

/// What would otherwise suspend the subscription.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Allowed {
    pub mass_delete: bool,
    /// One of which nobody has been told yet.
    pub new_unmount: bool,
    pub mass_reject: bool,
}

impl Allowed {
    /// As by `--allow-mass-delete`.
    pub fn any_loss(is_allowed: bool) -> Self {
        Self { mass_delete: is_allowed, new_unmount: is_allowed, mass_reject: false }
    }
}

/// What was done, or why it could not be.
pub type Answer = Result<String, String>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Standing {
    /// It has not caught up since it connected.
    #[default]
    Loading,
    Following,
    /// It tries again by itself.
    Down,
    /// By a fault, until an order.
    Suspended,
    /// Until the lake has its missing files again, or events or an order say that they are gone.
    AwaitingFiles,
    /// By an order.
    Held(Phase),
    /// Another writer has taken the table.
    Replaced,
}

impl Standing {
    /// Whether it takes changes, or will as soon as it can connect.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Loading | Self::Following | Self::Down)
    }

    pub fn wants_events(self) -> bool {
        self.is_active() || self == Self::AwaitingFiles
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Loading => "loading",
            Self::Following => "following",
            Self::Down => "down",
            Self::Suspended | Self::AwaitingFiles => "suspended",
            Self::Held(phase) => phase.name(),
            Self::Replaced => "replaced",
        }
    }
}

/// How a subscription does. The counts are of files.
#[derive(Debug, Clone, Default)]
pub struct Figures {
    pub standing: Standing,
    pub problem: Option<String>,
    pub files: u64,
    pub rejects: u64,
    /// Since the start.
    pub loaded: u64,
    pub removed: u64,
    pub rejected: u64,
    /// Since when it may have missed changes.
    pub(super) behind_since: Option<Instant>,
    /// The marks of the batch under way, and the time of the oldest.
    pub(super) writing: (usize, Option<Instant>),
}

pub struct Inbox {
    pub subscription: Subscription,
    view: Mutex<Loaded>,
    figures: watch::Sender<Figures>,
    pub(super) marks: Mutex<Marks>,
    pub(super) orders: Mutex<VecDeque<(Order, oneshot::Sender<Answer>)>>,
    pub(super) woken: Notify,
}

impl From<Command> for Order {
    /// Whoever resumes, distributes or resets has looked at the lake.
    fn from(command: Command) -> Self {
        let mass_delete = matches!(command, Command::Resume | Command::Distribute | Command::Reset { .. });
        Self { command: Some(command), allowed: Allowed { mass_delete, ..Allowed::default() } }
    }
}

impl Inbox {
    pub(super) fn new(subscription: Subscription) -> Self {
        let figures = watch::Sender::new(Figures { behind_since: Some(Instant::now()), ..Figures::default() });
        let (marks, orders, woken) = Default::default();
        Self { view: Mutex::new(subscription.view.clone()), subscription, figures, marks, orders, woken }
    }

    pub fn figures(&self) -> Figures {
        self.figures.borrow().clone()
    }

    pub fn standing(&self) -> Standing {
        self.figures.borrow().standing
    }

    /// Waits until it takes no more changes.
    pub async fn stands_still(&self) -> Figures {
        let _ = self.figures.subscribe().wait_for(|figures| !figures.standing.is_active()).await;
        self.figures()
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Figures)) {
        self.figures.send_modify(change);
    }

    /// How many files wait to be looked at, and how long the target has been behind what is known of the lake.
    pub fn backlog(&self) -> (usize, Duration) {
        let ((waiting, oldest), Figures { behind_since, writing, .. }) = (self.marks.lock().backlog(), self.figures());
        let since = [oldest, behind_since, writing.1].into_iter().flatten().min();
        (waiting + writing.0, since.map(|since| since.elapsed()).unwrap_or_default())
    }

    pub fn view(&self) -> Loaded {
        self.view.lock().clone()
    }

    /// One that means the same changes nothing.
    pub fn change_view(&self, new: Loaded) {
        let meaning = |view: &Loaded| view.clone().map(|view| view.meaning.clone());
        if meaning(&new) != meaning(&self.view()) {
            *self.view.lock() = new;
            drop(self.order(Order::default()));
        }
    }

    /// The changes go into one batch if they fit. Returns whether any concerned this subscription.
    pub fn notify(&self, changes: impl IntoIterator<Item = Change>, receipt: &Receipt) -> bool {
        let Ok(view) = self.view() else { return false };
        let is_path = |path: &str| !has_dot_part(path) && !path.contains('\0');
        let (mut marks, mut concerned) = (self.marks.lock(), false);
        for mut change in changes {
            let concerns = match &mut change {
                Change::Files(paths, _) => {
                    paths.retain(|path| {
                        !path.is_empty() && !path.ends_with('/') && is_path(path) && view.files.takes(path)
                    });
                    !paths.is_empty()
                }
                Change::Directory(directory, _) => is_path(directory),
                Change::Everything => true,
            };
            if concerns {
                marks.note(change, receipt.clone(), Instant::now());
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
        self.orders.lock().push_back((order, sender));
        self.woken.notify_one();
        async { answer.await.unwrap_or_else(|_| Err("it has stopped; see the log".into())) }
    }
}
