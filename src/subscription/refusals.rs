//! Tells files that the target refuses from a target that refuses everything, such as one whose trigger always raises.
//!
//! A refusal is held, and becomes a reject only once the target has taken other rows, or the search for refused files
//! has ended with few of them. It does no I/O and reads no clock.

use std::collections::{HashMap, HashSet};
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
    /// By path.
    held: HashMap<String, Refused>,
    held_until: Option<Instant>,
    /// New files that the target has refused since it last took rows.
    running: HashSet<String>,
}

impl Refusals {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Only a suspicious refusal speaks against the table.
    pub fn hold(&mut self, refused: Refused, is_suspicious: bool, until: Instant) {
        if is_suspicious {
            self.running.insert(refused.path.clone());
            self.held_until = self.held_until.max(Some(until));
        }
        self.held.insert(refused.path.clone(), refused);
    }

    pub fn blames_table(&self) -> bool {
        self.running.len() >= MASS_REJECT_FILES
    }

    pub fn target_took_rows(&mut self) {
        self.held_until = None;
        self.running.clear();
    }

    /// These files are about to be tried again, so what was said of them no longer holds.
    pub fn supersede(&mut self, batch: &Batch) {
        for path in batch.iter().flat_map(|mark| &mark.paths) {
            if self.held.remove(path).is_some() {
                self.running.remove(path);
            }
        }
    }

    /// The ledger has not changed for them, so the next listing finds them again.
    pub fn forget_held(&mut self) {
        self.held.drain().for_each(|(path, _)| _ = self.running.remove(&path));
        self.held_until = None;
    }

    pub fn held_until(&self) -> Option<Instant> {
        self.held_until
    }

    /// Those that are to become rejects now.
    pub fn take_due(&mut self, is_searching: bool, now: Instant) -> Vec<Refused> {
        let is_due = match self.held_until {
            Some(until) => !is_searching && until <= now,
            None => !is_searching || self.held.len() >= RECORDED_AT_ONCE,
        };
        if !is_due {
            return Vec::new();
        }
        self.held_until = None;
        self.held.drain().map(|(_, refused)| refused).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::extract::Place;

    #[test]
    fn one_file_that_is_refused_again_and_again_does_not_blame_the_table() {
        let mut refusals = Refusals::default();
        let now = Instant::now();
        for _ in 0..2 * MASS_REJECT_FILES {
            let fault = Box::new(Fault { place: Place::File, column: None, problem: String::new(), value: None });
            refusals.hold(Refused { path: "a".into(), fault, batch: Batch::new() }, true, now);
            assert_eq!(refusals.take_due(false, now).len(), 1);
        }
        assert!(!refusals.blames_table());
    }
}
