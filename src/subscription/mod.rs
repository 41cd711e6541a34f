//! Keeps a target equal to the lake.
//!
//! `marks` decides what is to be done, `reconcile` compares listings with the ledger, `batch` reads files, and `session`
//! drives them on one connection. `runner` opens one session after another, and takes what comes to the `inbox`. `loss`
//! keeps the rows of files that are only out of sight, and `refusals` those of files that a broken table turns away.
//! `verify` checks the outcome, and trusts none of these.

mod batch;
mod inbox;
mod last_seen;
mod loss;
mod marks;
mod reconcile;
mod refusals;
mod runner;
mod session;
#[cfg(test)]
mod simulation;
pub mod verify;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use inbox::{Allowed, Answer, Figures, Inbox, Order, Standing};
pub use marks::{Absence, Change, Receipt};

use crate::catalog::Loaded;
use crate::lake::Lake;
use crate::target::Destination;

const REFUSED: &str = "the target refuses a value in this file; mend the file, or the table's constraint";

#[derive(Clone)]
pub struct Subscription {
    pub name: String,
    /// The names of its source and its view.
    pub source: String,
    pub view_name: String,
    pub lake: Lake,
    /// As it was at the start.
    pub view: Loaded,
    pub destination: Destination,
    /// The time between full listings.
    pub reconcile: Duration,
    /// What kind of thing tells it of changes, if anything does.
    pub events: Option<&'static str>,
    /// `None` if it keeps nothing from one run to the next.
    pub state_directory: Option<PathBuf>,
}

impl Subscription {
    /// The future runs for as long as it is polled.
    pub fn start(self) -> (Arc<Inbox>, impl Future<Output = ()>) {
        let inbox = Arc::new(Inbox::new(self));
        (inbox.clone(), runner::run(inbox))
    }
}
