//! Extracted rows in memory, by ETag. It only ever saves the read of a file that a fresh listing shows to be unchanged.
//!
//! Rows stay in the batches that they were extracted into, so a file costs about 35 bytes besides its Arrow data: a
//! hash of its view, path and ETag, where its rows end, and a place in one table. A file that changes simply gets
//! another hash, and its old rows go when their segment does.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use hashbrown::HashTable;
use parking_lot::RwLock;
use ring::digest::{Context, SHA256};

use crate::extract::{Arrays, Plan};
use crate::lake::{Entry, Lake, Version};

/// 128 bits of SHA-256, so that two files never meet, by chance or by design.
pub type Key = [u64; 2];

const TABLE_BYTES_PER_FILE: usize = 16;

pub struct Cache {
    capacity: usize,
    /// Counts scans.
    clock: AtomicU64,
    store: RwLock<Store>,
}

#[derive(Default)]
struct Store {
    /// Each file's segment, and its place among that segment's files.
    table: HashTable<(u32, u32)>,
    segments: HashMap<u32, Arc<Segment>>,
    /// The segments by the last scan known to have used them. That is brought up to date only when one is to go.
    by_age: BTreeMap<(u64, u32), ()>,
    next_id: u32,
    bytes: usize,
}

/// One batch with the rows of many files, or all the batches of one file.
pub struct Segment {
    columns: Vec<usize>,
    batches: Vec<Arrays>,
    keys: Box<[Key]>,
    row_ends: Box<[u32]>,
    bytes: usize,
    last_scan: AtomicU64,
}

pub struct Hit {
    pub segment: Arc<Segment>,
    /// Which of the segment's rows are the file's.
    pub rows: Range<usize>,
}

impl Segment {
    /// Its batches, with only these of its columns.
    pub fn batches<'a>(&'a self, columns: &'a [usize]) -> impl Iterator<Item = Arrays> + 'a {
        self.batches.iter().map(move |batch| {
            let wanted = self.columns.iter().zip(&batch.columns).filter(|(index, _)| columns.contains(index));
            Arrays { rows: batch.rows, columns: wanted.map(|(_, column)| column.clone()).collect() }
        })
    }

    pub fn is_one_batch(&self) -> bool {
        self.batches.len() == 1
    }
}

impl Cache {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, clock: AtomicU64::new(0), store: RwLock::default() }
    }

    pub fn for_scan(self: &Arc<Self>, lake: &Lake, plan: &Plan) -> ScanCache {
        let mut view = Context::new(&SHA256);
        for part in [lake.id(), "\0", &plan.view.meaning, "\0"] {
            view.update(part.as_bytes());
        }
        ScanCache { cache: self.clone(), view, columns: plan.columns.clone(), scan: self.clock.fetch_add(1, Relaxed) }
    }
}

/// The cache as one scan sees it.
pub struct ScanCache {
    cache: Arc<Cache>,
    view: Context,
    columns: Vec<usize>,
    scan: u64,
}

impl ScanCache {
    /// `None` for a version whose ETag proves nothing yet.
    pub fn key(&self, path: &str, version: &Version) -> Option<Key> {
        let mut hash = self.view.clone();
        for part in [version.proof()?, "\0", path] {
            hash.update(part.as_bytes());
        }
        let digest = hash.finish();
        Some(std::array::from_fn(|half| u64::from_le_bytes(digest.as_ref().as_chunks().0[half])))
    }

    /// Whether the rows of one file are still few enough to keep.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        bytes <= self.cache.capacity / 2
    }

    pub fn find(&self, entry: &Entry) -> Option<Hit> {
        let key = self.key(&entry.path, entry.version.as_ref()?)?;
        let store = self.cache.store.read();
        store.table.iter_hash(key[0]).find_map(|&(id, place)| {
            let (segment, place) = (&store.segments[&id], place as usize);
            let has_columns =
                || segment.columns == self.columns || self.columns.iter().all(|index| segment.columns.contains(index));
            (segment.keys[place] == key && has_columns()).then(|| {
                segment.last_scan.fetch_max(self.scan, Relaxed);
                let start = place.checked_sub(1).map_or(0, |before| segment.row_ends[before]);
                Hit { segment: segment.clone(), rows: start as usize..segment.row_ends[place] as usize }
            })
        })
    }

    /// `files` has each file's key, if it has one, and the count of rows up to its end.
    pub fn insert(&self, batches: Vec<Arrays>, files: &[(Option<Key>, u64)]) {
        let row_ends: Result<Box<[u32]>, _> = files.iter().map(|(_, end)| u32::try_from(*end)).collect();
        let (Ok(row_ends), true) = (row_ends, files.iter().any(|(key, _)| key.is_some())) else { return };
        let per_file = size_of::<Key>() + size_of::<u32>() + TABLE_BYTES_PER_FILE;
        let bytes = size_of::<Segment>() + files.len() * per_file + batches.iter().map(Arrays::bytes).sum::<usize>();
        let keys = files.iter().map(|(key, _)| key.unwrap_or_default()).collect();
        let segment =
            Segment { columns: self.columns.clone(), batches, keys, row_ends, bytes, last_scan: self.scan.into() };

        let mut store = self.cache.store.write();
        while store.bytes + bytes > self.cache.capacity {
            // A scan never pushes out its own rows. Otherwise one that outgrows the cache would keep none that it needs.
            if !store.evict_older_than(self.scan) {
                return;
            }
        }
        store.add(segment, self.scan);
    }
}

impl Store {
    fn add(&mut self, segment: Segment, scan: u64) {
        while self.segments.contains_key(&self.next_id) {
            self.next_id = self.next_id.wrapping_add(1);
        }
        let (id, segment) = (self.next_id, Arc::new(segment));
        self.bytes += segment.bytes;
        self.by_age.insert((scan, id), ());
        self.segments.insert(id, segment.clone());
        for (key, place) in segment.keys.iter().zip(0..).filter(|(key, _)| **key != Key::default()) {
            self.table.insert_unique(key[0], (id, place), |(id, place)| self.segments[id].keys[*place as usize][0]);
        }
    }

    /// Drops the segment that has gone unused for longest, if that was before this scan.
    fn evict_older_than(&mut self, scan: u64) -> bool {
        while let Some(oldest) = self.by_age.first_entry().filter(|oldest| oldest.key().0 < scan) {
            let ((known, id), ()) = oldest.remove_entry();
            let segment = self.segments[&id].clone();
            let last_scan = segment.last_scan.load(Relaxed);
            if last_scan > known {
                self.by_age.insert((last_scan, id), ());
                continue;
            }
            for (key, place) in segment.keys.iter().zip(0..) {
                if let Ok(entry) = self.table.find_entry(key[0], |found| *found == (id, place)) {
                    entry.remove();
                }
            }
            self.bytes -= segment.bytes;
            self.segments.remove(&id);
            return true;
        }
        false
    }
}
