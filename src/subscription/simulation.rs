//! Drives the deciding parts, `Marks`, `Comparison` and `batch::change`, through seeded interleavings of their steps with
//! changes to a lake and with faults. The lake, the queue and the target are models.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Instant;

use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};

use super::batch::{change, paths};
use super::marks::{Absence, Batch, Change, Directories, Marks};
use super::reconcile::Comparison;
use crate::extract::{Fault, Place};
use crate::lake::{Entry, LakeError, Version};
use crate::read::FileResult;
use crate::target::{FileChange, Ledger};

const DIRECTORIES: [&str; 3] = ["a/", "a/b/", "c/"];
const STEPS: usize = 300;

/// What may be taken out, to show that the simulation notices.
#[derive(Clone, Copy, PartialEq)]
enum Lacking {
    Nothing,
    Fence,
    Reconcile,
}

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Good,
    Bad,
    /// Only the target finds fault with it.
    Refused,
}

#[derive(Clone, Default)]
struct Target {
    /// The version that each file's rows are from.
    rows: BTreeMap<String, u32>,
    ledger: BTreeMap<String, Option<String>>,
    fence: u32,
}

/// A batch, the paths that are still to be read, and what has been.
type Reading = (Batch, Vec<String>, Vec<(String, FileResult)>);

/// A listing under way, with the directories that it covers and the last path that it has passed.
type Listing = (Comparison, Vec<String>, String);

#[derive(Default)]
struct Agent {
    token: u32,
    marks: Marks,
    reading: Option<Reading>,
    listings: [Option<Listing>; 2],
}

struct World {
    random: StdRng,
    lacking: Lacking,
    has_faults: bool,
    now: Instant,
    lake: BTreeMap<String, (u32, Content)>,
    versions: u32,
    events: Vec<Change>,
    target: Target,
    backup: Target,
    /// Whether anything has happened that only a listing can make up for.
    has_lost_events: bool,
}

fn version(number: u32) -> Version {
    Version { etag: number.to_string(), size: 1, modified: 0, settled: true }
}

impl World {
    fn chance(&mut self, percent: u32) -> bool {
        self.has_faults && self.random.random_ratio(percent, 100)
    }

    fn any_path(&mut self) -> String {
        format!("{}{}", DIRECTORIES[self.random.random_range(0..3)], self.random.random_range(0..3))
    }

    fn put(&mut self, path: &str, content: Content) {
        self.versions += 1;
        self.lake.insert(path.to_owned(), (self.versions, content));
    }

    fn change_lake(&mut self, drops_events: bool) {
        let (path, other) = (self.any_path(), self.any_path());
        let events = match self.random.random_range(0..12) {
            0..2 => vec![Change::Files(
                vec![self.lake.remove_entry(&path).map_or(path, |(path, _)| path)],
                Absence::Expected,
            )],
            2..4 => {
                self.lake.remove(&path).into_iter().for_each(|(_, content)| self.put(&other, content));
                vec![Change::Files(vec![path, other], Absence::Expected)]
            }
            4 => {
                let moved: Vec<_> = self.lake.extract_if(.., |path, _| path.starts_with("a/b/")).collect();
                moved.into_iter().for_each(|(path, (_, content))| self.put(&path.replace("a/b/", "c/"), content));
                ["a/b/", "c/"].map(|directory| Change::Directory(directory.into(), Absence::Expected)).into()
            }
            kind => {
                self.put(&path, [Content::Bad, Content::Refused].get(kind - 5).copied().unwrap_or(Content::Good));
                vec![Change::Files(vec![path], Absence::Unexplained)]
            }
        };
        let copies = if drops_events && self.chance(20) { 0 } else { 1 + usize::from(self.chance(20)) };
        self.has_lost_events |= copies == 0;
        self.events.extend(std::iter::repeat_n(events, copies).flatten());
    }

    fn ledger_below(&self, directories: &[String]) -> Ledger {
        let below = self
            .target
            .ledger
            .iter()
            .filter(|(path, _)| directories.iter().any(|directory| path.starts_with(directory)));
        below.map(|(path, etag)| (path.as_str().into(), etag.as_deref().map(Into::into))).collect()
    }

    /// As after each connection to the target.
    fn reconnect(&mut self, agent: &mut Agent) {
        agent.reading.take().into_iter().for_each(|(batch, ..)| agent.marks.put_back(batch));
        agent.listings = Default::default();
        if self.lacking != Lacking::Reconcile {
            agent.marks.note(Change::Everything, None, self.now);
        }
    }

    fn start_agent(&mut self) -> Agent {
        self.versions += 1;
        let mut agent = Agent { token: self.versions, ..Agent::default() };
        self.target.fence = agent.token;
        self.reconnect(&mut agent);
        agent
    }

    /// Listings start only between batches, and pass one file at a time while the lake changes.
    fn list(&mut self, agent: &mut Agent, is_full: bool) {
        let Some((mut comparison, directories, passed)) = agent.listings[usize::from(is_full)].take() else {
            let directories = match is_full {
                _ if agent.reading.is_some() => return,
                true if agent.marks.wants_full_listing() => {
                    agent.marks.start_full_listing();
                    vec![String::new()]
                }
                false if agent.marks.wants_directories() => agent.marks.start_directories().outermost,
                _ => return,
            };
            agent.listings[usize::from(is_full)] = Some((
                Comparison::new(self.ledger_below(&directories), Default::default()),
                directories,
                String::new(),
            ));
            return;
        };
        let is_next = |path: &String| *path > passed && directories.iter().any(|directory| path.starts_with(directory));
        match self.lake.iter().find(|(path, _)| is_next(path)) {
            Some((path, (number, _))) => {
                comparison.see(Entry { path: path.clone(), version: Some(version(*number)) });
                agent.listings[usize::from(is_full)] = Some((comparison, directories, path.clone()));
            }
            None if is_full => agent.marks.listed(comparison.into_marks(self.now, |_| Absence::Expected)),
            None => agent
                .marks
                .listed_directories(comparison.into_marks(self.now, |_| Absence::Unexplained), Directories::default()),
        }
    }

    /// Takes a batch, reads one of its files, or commits it.
    fn work(&mut self, agent: &mut Agent) {
        let Some((batch, mut unread, mut read)) = agent.reading.take() else {
            agent.reading =
                agent.marks.take().map(|batch| (paths(&batch), batch)).map(|(paths, batch)| (batch, paths, Vec::new()));
            return;
        };
        let Some(path) = unread.pop() else { return self.commit(agent, batch, read) };
        let result = match self.lake.get(&path).copied() {
            _ if self.chance(5) => FileResult::Failed(LakeError::Unavailable(String::new())),
            None => FileResult::Gone,
            Some((number, Content::Bad)) => FileResult::Bad(version(number), Fault::new(Place::File, "")),
            // The size stands for what the target will find.
            Some((number, content)) => {
                FileResult::Read(Version { size: (content == Content::Good).into(), ..version(number) })
            }
        };
        read.push((path, result));
        agent.reading = Some((batch, unread, read));
    }

    fn commit(&mut self, agent: &mut Agent, batch: Batch, mut read: Vec<(String, FileResult)>) {
        if self.target.fence != agent.token && self.lacking != Lacking::Fence {
            return;
        }
        let has_failed =
            |path: &String| read.iter().any(|(own, result)| own == path && matches!(result, FileResult::Failed(_)));
        let unread: HashSet<String> =
            batch.iter().filter(|mark| mark.paths.iter().any(has_failed)).flat_map(|mark| mark.paths.clone()).collect();
        read.retain(|(path, _)| !unread.contains(path));
        if let Some((_, result)) =
            read.iter_mut().find(|(_, result)| matches!(result, FileResult::Read(Version { size: 0, .. })))
        {
            if paths(&batch).len() > 1 {
                return agent.marks.halve(batch);
            }
            *result = FileResult::Bad(version(0), Fault::new(Place::File, ""));
        }
        let (fails, seems_to_fail) = (self.chance(3), self.chance(3));
        for (path, result) in read.into_iter().filter(|_| !fails) {
            match change(result, self.target.ledger.get(&path).map(Option::as_deref), String::new, false) {
                Some(FileChange::Replace { etag } | FileChange::Confirm { etag }) => {
                    let (number, before) = (etag.parse().unwrap(), self.target.rows.get(&path).copied());
                    assert!(before <= Some(number), "{path} has gone back to an older version");
                    self.target.rows.insert(path.clone(), number);
                    self.target.ledger.insert(path, Some(etag));
                }
                Some(FileChange::Remove) => _ = (self.target.rows.remove(&path), self.target.ledger.remove(&path)),
                Some(FileChange::Reject { .. }) => _ = self.target.ledger.insert(path, None),
                None => {}
            }
        }
        if fails || seems_to_fail {
            agent.marks.put_back(batch);
            return self.reconnect(agent);
        }
        agent.marks.finish(batch, &unread);
    }

    fn step(&mut self, agent: &mut Agent) {
        match self.random.random_range(0..10) {
            0 => agent.marks.retry(),
            1..3 => {
                if let Some(any) = (0..self.events.len()).choose(&mut self.random) {
                    agent.marks.note(self.events.swap_remove(any), None, self.now);
                }
            }
            kind @ 3..6 => self.list(agent, kind > 3),
            _ => self.work(agent),
        }
    }
}

fn simulate(seed: u64, lacking: Lacking) {
    let mut world = World {
        random: StdRng::seed_from_u64(seed),
        lacking,
        has_faults: true,
        now: Instant::now(),
        lake: BTreeMap::new(),
        versions: 0,
        events: Vec::new(),
        target: Target::default(),
        backup: Target::default(),
        has_lost_events: false,
    };
    let (mut agent, mut frozen) = (world.start_agent(), Agent::default());
    for _ in 0..STEPS {
        match world.random.random_range(0..200) {
            0 => agent = world.start_agent(),
            1 => frozen = std::mem::replace(&mut agent, world.start_agent()),
            2 => world.backup = world.target.clone(),
            3 => {
                world.target = Target { fence: agent.token, ..world.backup.clone() };
                world.reconnect(&mut agent);
            }
            4..7 => world.work(&mut frozen),
            7..30 => world.change_lake(seed.is_multiple_of(2)),
            _ => world.step(&mut agent),
        }
    }
    // All calms down. Where no event was lost, there is no last listing to cover up a mistake.
    world.has_faults = false;
    if world.has_lost_events && lacking != Lacking::Reconcile {
        agent.marks.note(Change::Everything, None, world.now);
    }
    let is_busy = |agent: &Agent| {
        let has_listing = agent.listings.iter().any(Option::is_some) || agent.marks.wants_full_listing();
        has_listing || agent.reading.is_some() || agent.marks.has_events() || agent.marks.backlog().0 > 0
    };
    while is_busy(&agent) || !world.events.is_empty() {
        world.step(&mut agent);
    }
    for path in world.lake.keys().chain(world.target.rows.keys()).collect::<BTreeSet<_>>() {
        match world.lake.get(path) {
            Some((_, Content::Bad | Content::Refused)) => {
                assert_eq!(world.target.ledger.get(path), Some(&None), "seed {seed}")
            }
            found => assert_eq!(world.target.rows.get(path), found.map(|(number, _)| number), "seed {seed}, {path}"),
        }
    }
}

#[test]
fn the_target_ends_equal_to_the_lake_in_every_interleaving() {
    (0..5000).for_each(|seed| simulate(seed, Lacking::Nothing));
}

#[test]
#[should_panic(expected = "has gone back to an older version")]
fn without_the_fence_a_frozen_writer_does_harm() {
    (0..5000).for_each(|seed| simulate(seed, Lacking::Fence));
}

#[test]
#[should_panic(expected = "seed")]
fn without_the_reconcile_changes_are_missed() {
    (0..5000).for_each(|seed| simulate(seed, Lacking::Reconcile));
}
