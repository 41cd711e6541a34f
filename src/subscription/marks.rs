//! Decides what to read and what to list next. It does no I/O and reads no clock, so any order of events can be tested.
//!
//! An event or a listing only *marks* a path. Taking a batch removes its marks before its files are read, so an event
//! that comes meanwhile marks the path anew, and it is read again.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Past so many waiting events, a full listing finds the rest. That bounds memory while a target is down.
const MOST_EVENTS: usize = 200_000;
const MOST_DIRECTORIES: usize = 10_000;

const MOST_EMPTY_FILES: usize = 10_000;
/// The pauses between them are 1, 4, 16, 64 and 256 seconds.
const LOOKS_AT_EMPTY_FILE: u8 = 6;

const BATCH_EVENTS: usize = 4096;
const BATCH_FILES: usize = 16_384;
const BATCH_BYTES: u64 = 64 << 20;
/// A batch with events in it takes this much smaller a share of the backlog, so that both move and events stay quick.
const BESIDE_EVENTS: usize = 64;
const DIRECTORIES_AT_ONCE: usize = 64;

/// What an event says, in paths below the lake root.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// One file, or the two names of a rename, which change in one transaction.
    Files(Vec<String>, Absence),
    /// It ends in a slash, or is empty for the lake's root.
    Directory(String, Absence),
    /// Events may have been missed.
    Everything,
}

/// What it would mean to find a file gone. The file is read in either case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Absence {
    /// Nothing has told of a removal, so it may be part of a loss.
    Unexplained,
    /// An event has told of a removal, or a full listing that stands has missed the file.
    Expected,
}

/// It is dropped once what it came with has been committed.
pub type Receipt = Option<Arc<dyn Send + Sync>>;

/// Paths that belong in one transaction.
pub struct Mark {
    pub paths: Vec<String>,
    /// As listed, or 0.
    size: u64,
    /// When the event came, or the listing ended.
    pub since: Instant,
    /// How often an event has led to a look at the file. For a listing's mark it is 0.
    pub looks: u8,
    pub absence: Absence,
    /// Whether the target has taken other rows since this mark's batch failed. A refusal is then the file's own fault.
    pub is_table_sound: bool,
    /// Whether the target has refused even to record the file as a reject.
    pub was_unrecordable: bool,
    _receipt: Receipt,
}

impl Mark {
    pub fn listed(path: String, size: u64, since: Instant) -> Self {
        Self {
            paths: vec![path],
            size,
            since,
            looks: 0,
            absence: Absence::Unexplained,
            is_table_sound: false,
            was_unrecordable: false,
            _receipt: None,
        }
    }

    pub fn missing(path: String, absence: Absence, since: Instant) -> Self {
        Self { absence, ..Self::listed(path, 0, since) }
    }

    fn is_from_event(&self) -> bool {
        self.looks > 0
    }
}

pub type Batch = Vec<Mark>;

/// The files in which a listing differs from the ledger.
#[derive(Default)]
pub struct Differences {
    pub changed: Vec<Mark>,
    /// Those whose entries ask for them to be written again. Among them are the rejects, which are likely to fail again.
    pub to_rewrite: Vec<Mark>,
}

/// Directories that are listed together.
#[derive(Default)]
pub struct Directories {
    /// None holds another.
    pub outermost: Vec<String>,
    /// Those of them, or in them, that an event says were removed.
    removed: BTreeSet<String>,
    receipts: Vec<Receipt>,
}

impl Directories {
    pub fn absence_of(&self, path: &str) -> Absence {
        let mut above = path.match_indices('/').map(|(slash, _)| &path[..=slash]).chain([""]);
        let is_removed = above.any(|directory| self.removed.contains(directory));
        if is_removed { Absence::Expected } else { Absence::Unexplained }
    }

    /// What would ask for them again.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let listed = self.outermost.iter().map(|directory| Change::Directory(directory.clone(), Absence::Unexplained));
        listed.chain(self.removed.iter().map(|directory| Change::Directory(directory.clone(), Absence::Expected)))
    }
}

/// Kinds of work that take turns, so that files that keep failing hold up no others.
#[derive(Clone, Copy)]
enum Lane {
    Fresh,
    EventSuspects,
    ListedSuspects,
    Retries,
}

const LANES: [Lane; 4] = [Lane::Fresh, Lane::EventSuspects, Lane::ListedSuspects, Lane::Retries];

#[derive(Default)]
pub struct Marks {
    from_events: VecDeque<Mark>,
    from_directories: VecDeque<Mark>,
    from_listings: VecDeque<Mark>,
    to_rewrite: VecDeque<Mark>,
    retries: VecDeque<Mark>,
    /// Parts of batches that have failed, each of which may hold a file at fault.
    event_suspects: VecDeque<Batch>,
    listed_suspects: VecDeque<Batch>,
    /// The index of the lane that was served last.
    last_lane: usize,
    /// Batches that go before all else and stay as they are, the next one last.
    put_back: Vec<Batch>,
    /// Files that could not be read.
    deferred: Vec<Mark>,
    /// Files that were empty when their event came, by when to look again, with the looks so far.
    empty: BTreeMap<(Instant, String), u8>,
    directories: BTreeMap<String, Absence>,
    directory_receipts: Vec<Receipt>,
    wants_full_listing: bool,
}

impl Marks {
    pub fn note(&mut self, change: Change, receipt: Receipt, now: Instant) {
        match change {
            Change::Files(paths, absence) if self.from_events.len() + self.unread() < MOST_EVENTS => {
                let mark = Mark {
                    paths,
                    size: 0,
                    since: now,
                    looks: 1,
                    absence,
                    is_table_sound: false,
                    was_unrecordable: false,
                    _receipt: receipt,
                };
                self.from_events.push_back(mark);
            }
            Change::Directory(directory, absence) if self.directory_receipts.len() < MOST_DIRECTORIES => {
                let known = self.directories.entry(directory).or_insert(absence);
                *known = absence.max(*known);
                self.directory_receipts.push(receipt);
            }
            _ => self.wants_full_listing = true,
        }
    }

    /// What a full listing has found.
    pub fn listed(&mut self, differences: Differences) {
        self.from_listings.extend(differences.changed);
        self.to_rewrite.extend(differences.to_rewrite);
    }

    pub fn listed_directories(&mut self, differences: Differences, directories: Directories) {
        let mut marks = differences.changed;
        marks.extend(differences.to_rewrite);
        if let Some(last) = marks.last_mut() {
            last._receipt = Some(Arc::new(directories.receipts));
        }
        self.from_directories.extend(marks);
    }

    /// For directories whose listing was given up.
    pub fn put_back_directories(&mut self, mut directories: Directories, now: Instant) {
        let receipt: Receipt = Some(Arc::new(std::mem::take(&mut directories.receipts)));
        directories.changes().for_each(|change| self.note(change, receipt.clone(), now));
    }

    /// Whether what listings have marked is all done, but for the deferred files.
    pub fn has_caught_up(&self) -> bool {
        self.from_listings.is_empty()
            && self.to_rewrite.is_empty()
            && self.listed_suspects.is_empty()
            && !self.has_put_back()
    }

    pub fn has_put_back(&self) -> bool {
        !self.put_back.is_empty()
    }

    /// Whether it is looking for the files that have made a batch fail.
    pub fn is_searching(&self) -> bool {
        !self.event_suspects.is_empty() || !self.listed_suspects.is_empty()
    }

    /// Whether batches wait that are worth reading ahead.
    pub fn has_plain_backlog(&self) -> bool {
        !self.has_caught_up() && !self.is_searching()
    }

    pub fn has_events(&self) -> bool {
        !self.from_events.is_empty() || !self.directories.is_empty() || !self.from_directories.is_empty()
    }

    /// A listing waits for the one before it to be worked off, or it would mark the same files again.
    pub fn wants_full_listing(&self) -> bool {
        self.wants_full_listing && self.has_caught_up()
    }

    pub fn wants_directories(&self) -> bool {
        !self.directories.is_empty() && self.from_directories.is_empty()
    }

    /// It will mark again whichever unread files still differ, and so lets go of those that need no reading after all.
    pub fn start_full_listing(&mut self) {
        (self.deferred, self.retries) = Default::default();
        self.wants_full_listing = false;
    }

    pub fn start_directories(&mut self) -> Directories {
        let mut taken = Directories::default();
        while let Some(next) = self.directories.first_entry() {
            let is_covered = taken.outermost.last().is_some_and(|outer| next.key().starts_with(outer));
            if !is_covered && taken.outermost.len() == DIRECTORIES_AT_ONCE {
                return taken;
            }
            let (directory, absence) = next.remove_entry();
            taken.removed.extend((absence == Absence::Expected).then(|| directory.clone()));
            taken.outermost.extend((!is_covered).then_some(directory));
        }
        Directories { receipts: std::mem::take(&mut self.directory_receipts), ..taken }
    }

    pub fn take(&mut self) -> Option<Batch> {
        self.put_back.pop().or_else(|| {
            LANES.iter().find_map(|_| {
                self.last_lane = (self.last_lane + 1) % LANES.len();
                let batch = match LANES[self.last_lane] {
                    Lane::Fresh => Some(self.take_fresh()),
                    Lane::EventSuspects => self.event_suspects.pop_front(),
                    Lane::ListedSuspects => self.listed_suspects.pop_front(),
                    Lane::Retries => Some(take_share(&mut self.retries, BESIDE_EVENTS)),
                };
                batch.filter(|batch| !batch.is_empty())
            })
        })
    }

    fn take_fresh(&mut self) -> Batch {
        let mut batch: Batch = self.from_events.drain(..self.from_events.len().min(BATCH_EVENTS)).collect();
        let share = if batch.is_empty() { 1 } else { BESIDE_EVENTS };
        batch.extend(take_share(&mut self.from_directories, share));
        if self.listed_suspects.is_empty() {
            let share = if batch.is_empty() { 1 } else { BESIDE_EVENTS };
            let listed = if self.from_listings.is_empty() { &mut self.to_rewrite } else { &mut self.from_listings };
            batch.extend(take_share(listed, share));
        }
        batch
    }

    /// Drops all marks but those that expect their files to be gone.
    pub fn keep_only_removals(&mut self) {
        let is_removal = |mark: &Mark| mark.absence == Absence::Expected;
        let queues = [&mut self.from_events, &mut self.from_directories, &mut self.from_listings, &mut self.retries];
        queues.into_iter().for_each(|queue| queue.retain(is_removal));
        self.to_rewrite.clear();
        self.directories.retain(|_, absence| *absence == Absence::Expected);
        if self.directories.is_empty() {
            self.directory_receipts.clear();
        }
    }

    /// For a batch that was taken and not committed.
    pub fn put_back(&mut self, batch: Batch) {
        self.put_back.push(batch);
    }

    /// Puts a batch of several paths back in halves, to find the file that has made it fail. Events are parted from the
    /// backlog first, since that is where known rejects are.
    pub fn halve(&mut self, mut batch: Batch) {
        let events = batch.iter().take_while(|mark| mark.is_from_event()).count();
        let second = match &mut batch[..] {
            [only] => vec![Mark {
                paths: only.paths.split_off(only.paths.len() / 2),
                _receipt: only._receipt.clone(),
                ..*only
            }],
            all if (1..all.len()).contains(&events) => batch.split_off(events),
            _ => batch.split_off(batch.len() / 2),
        };
        for half in [second, batch] {
            match half.iter().all(Mark::is_from_event) {
                true => self.event_suspects.push_front(half),
                false => self.listed_suspects.push_front(half),
            }
        }
    }

    /// Goes on with the largest parts, after a file at fault has been found. So the first few that are tried alone are a
    /// sample of the whole batch, and a run of bad files does not pass for a table that takes none.
    pub fn spread_search(&mut self) {
        for suspects in [&mut self.event_suspects, &mut self.listed_suspects] {
            if let Some(largest) = (0..suspects.len()).max_by_key(|index| suspects[*index].len()) {
                suspects.swap(0, largest);
            }
        }
    }

    pub fn target_took_rows(&mut self) {
        let suspects = self.event_suspects.iter_mut().chain(&mut self.listed_suspects).flatten();
        suspects.for_each(|mark| mark.is_table_sound = true);
    }

    /// The next full listing marks them again.
    pub fn forget_suspects(&mut self) {
        self.event_suspects.clear();
        self.listed_suspects.clear();
    }

    /// Ends a committed batch. The marks that have a path in `unread` wait for `retry`.
    pub fn finish(&mut self, batch: Batch, unread: &HashSet<String>) {
        self.deferred.extend(batch.into_iter().filter(|mark| mark.paths.iter().any(|path| unread.contains(path))));
    }

    /// Data Lake announces a file when it is made, and not again if its writer never says that it has closed it.
    pub fn found_empty(&mut self, path: &str, looks: u8, now: Instant) {
        if (1..LOOKS_AT_EMPTY_FILE).contains(&looks) && self.empty.len() < MOST_EMPTY_FILES {
            self.empty.insert((now + Duration::from_secs(4u64.pow(u32::from(looks) - 1)), path.to_owned()), looks + 1);
        }
    }

    /// Marks the empty files that are due, and tells when the next one is.
    pub fn look_again(&mut self, now: Instant) -> Option<Instant> {
        while let Some(due) = self.empty.first_entry().filter(|first| first.key().0 <= now) {
            let ((_, path), looks) = due.remove_entry();
            self.from_events.push_back(Mark { looks, ..Mark::listed(path, 0, now) });
        }
        self.empty.first_key_value().map(|((due, _), _)| *due)
    }

    /// How many marks wait, and since when the oldest does.
    pub fn backlog(&self) -> (usize, Option<Instant>) {
        let queues = [&self.from_events, &self.from_directories, &self.from_listings, &self.to_rewrite, &self.retries];
        let lists =
            || self.put_back.iter().chain(&self.event_suspects).chain(&self.listed_suspects).chain([&self.deferred]);
        let count = queues.iter().map(|queue| queue.len()).chain(lists().map(Vec::len)).sum();
        let firsts = queues.iter().filter_map(|queue| queue.front()).chain(lists().filter_map(|list| list.first()));
        (count, firsts.map(|mark| mark.since).min())
    }

    pub fn unread(&self) -> usize {
        self.deferred.len() + self.retries.len()
    }

    /// Each event marks a file that stays unreadable once more, so repeats are dropped here.
    pub fn retry(&mut self) {
        let mut seen = HashSet::new();
        self.retries.extend(self.deferred.drain(..).filter(|mark| seen.insert((mark.paths.clone(), mark.absence))));
    }
}

/// Takes a whole batch's worth divided by `share`, and at least one file.
fn take_share(backlog: &mut VecDeque<Mark>, share: usize) -> Batch {
    let mut batch = Batch::new();
    let mut bytes = 0;
    while batch.len() < BATCH_FILES / share
        && let Some(next) = backlog.front()
        && (batch.is_empty() || bytes + next.size <= BATCH_BYTES / share as u64)
    {
        bytes += next.size;
        batch.extend(backlog.pop_front());
    }
    if backlog.is_empty() {
        backlog.shrink_to_fit();
    }
    batch
}
