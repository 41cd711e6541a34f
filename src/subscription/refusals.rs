//! Tells files that the target refuses from a target that refuses everything, such as one whose trigger always raises.
//!
//! A refusal is held, and becomes a reject only once the target has taken other rows, or the search for refused files
//! has ended with few of them. It does no I/O and reads no clock.

use std::collections::HashMap;
use std::time::Instant;

use super::marks::Batch;
use crate::extract::Fault;

/// With so many new files refused and none taken, the table is at fault.
pub const MASS_REJECT_FILES: usize = 100;
/// So many are worth a transaction while the search goes on.
const RECORDED_AT_ONCE: usize = 256;

pub struct Refused {
    pub path: String,
    pub fault: Box<Fault>,
    /// Its marks, which hold their events' receipts.
    pub batch: Batch,
}

#[derive(Default)]
pub struct Refusals {
    /// By path, each with whether it counts in `running`.
    held: HashMap<String, (Refused, bool)>,
    held_until: Option<Instant>,
    /// New files that the target has refused since it last took rows.
    running: usize,
    /// Whether it has taken rows during the present search, which clears it for the rest of that.
    is_cleared: bool,
}

impl Refusals {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// A file that is a reject already is not suspicious.
    pub fn hold(&mut self, refused: Refused, is_suspicious: bool, until: Instant) {
        let counts = is_suspicious && !self.is_cleared;
        if counts {
            self.running += 1;
            self.held_until = Some(until);
        }
        self.held.insert(refused.path.clone(), (refused, counts));
    }

    pub fn blames_table(&self) -> bool {
        self.running >= MASS_REJECT_FILES
    }

    pub fn target_took_rows(&mut self) {
        self.held.values_mut().for_each(|(_, counts)| *counts = false);
        self.held_until = None;
        self.running = 0;
        self.is_cleared = true;
    }

    /// These files are about to be tried again, so what was said of them no longer holds.
    pub fn supersede(&mut self, batch: &Batch) {
        for path in batch.iter().flat_map(|mark| &mark.paths) {
            self.running -= usize::from(self.held.remove(path).is_some_and(|(_, counts)| counts));
        }
    }

    /// The ledger has not changed for them, so the next listing finds them again.
    pub fn forget_held(&mut self) {
        self.running -= self.held.drain().filter(|(_, (_, counts))| *counts).count();
        self.held_until = None;
    }

    pub fn held_until(&self) -> Option<Instant> {
        self.held_until
    }

    /// Those that are to become rejects now.
    pub fn take_due(&mut self, is_searching: bool, now: Instant) -> Vec<Refused> {
        self.is_cleared &= is_searching;
        let is_due = match self.held_until {
            Some(until) => !is_searching && until <= now,
            None => !is_searching || self.held.len() >= RECORDED_AT_ONCE,
        };
        if !is_due {
            return Vec::new();
        }
        self.held_until = None;
        self.held.drain().map(|(_, (refused, _))| refused).collect()
    }
}
