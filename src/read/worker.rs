//! The reading threads. Each scan has its own, so one that waits for a slow client holds up no other.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::crew::{Busy, CORES, STACK_BYTES};
use super::feed::Work;
use super::file::Packer;
use super::window::PIECE_BYTES;
use super::{FileResult, ReadError, Shared, Stop, replay};
use crate::lake::{Entry, LakeError, OpenDirectory, OpenFile};

/// With no work for this long, a thread sends the rows that it has.
const IDLE: Duration = Duration::from_millis(20);
/// A scan that is done sooner than this needs only one thread, and keeps the listing's order.
const SHORT_SCAN: Duration = Duration::from_millis(2);
/// How often a file that keeps changing is read.
const TRIES: usize = 4;

pub struct Queue {
    waiting: VecDeque<Work>,
    coming: mpsc::Receiver<Vec<Work>>,
}

enum Taken {
    Work(Work),
    NothingYet,
    NothingMore,
}

struct Worker {
    packer: Packer,
    queue: Arc<Mutex<Queue>>,
    runtime: Handle,
    directory: OpenDirectory,
    buffer: Vec<u8>,
    /// Set on the first thread, from its first work until it has started the others.
    alone_since: Option<Instant>,
}

pub fn start(shared: Arc<Shared>, work: mpsc::Receiver<Vec<Work>>) {
    spawn(shared, Arc::new(Mutex::new(Queue { waiting: VecDeque::new(), coming: work })), Handle::current(), true);
}

fn spawn(shared: Arc<Shared>, queue: Arc<Mutex<Queue>>, runtime: Handle, is_first: bool) {
    let chunks = shared.chunks.clone();
    let spawned = std::thread::Builder::new().name("read".into()).stack_size(STACK_BYTES).spawn(move || {
        let chunks = shared.chunks.clone();
        let worked = std::panic::catch_unwind(AssertUnwindSafe(|| {
            let (directory, buffer) = (OpenDirectory::default(), Vec::new());
            Worker { packer: Packer::new(shared), queue, runtime, directory, buffer, alone_since: None }.run(is_first)
        }));
        // A thread that just ended would leave a result that is short and looks whole.
        let failure = match worked {
            Ok(Err(Stop::Broken(error))) => error,
            Err(_) => {
                ReadError::Broken("a reading thread failed, which is a fault in lakeview; please report it".into())
            }
            Ok(_) => return,
        };
        let _ = chunks.blocking_send(Err(failure));
    });
    if let (Err(error), true) = (spawned, is_first) {
        let _ = chunks.try_send(Err(ReadError::Broken(format!("cannot start a thread: {error}"))));
    }
}

impl Worker {
    fn run(&mut self, mut is_first: bool) -> Result<(), Stop> {
        loop {
            self.packer.batch.shared.check_wanted()?;
            let taken = self.take();
            let _busy = Busy::new(1);
            let work = match taken {
                Taken::Work(work) => work,
                Taken::NothingYet => {
                    self.packer.flush()?;
                    continue;
                }
                Taken::NothingMore => return self.packer.flush(),
            };
            if std::mem::take(&mut is_first) {
                self.alone_since = Some(Instant::now());
            } else if self.alone_since.is_some_and(|since| since.elapsed() > SHORT_SCAN) {
                self.start_others();
            }
            match work {
                Work::Cached(hits) => replay::replay(&self.packer.batch, hits)?,
                Work::Fetched(entry, opened, _room) => self.file(entry, opened)?,
                Work::Open(entry) => {
                    let opened = self.open(&entry);
                    self.file(entry, opened)?;
                }
            }
        }
    }

    fn take(&self) -> Taken {
        let Some(mut queue) = self.queue.try_lock_for(IDLE) else { return Taken::NothingYet };
        loop {
            if let Some(work) = queue.waiting.pop_front() {
                return Taken::Work(work);
            }
            match self.runtime.block_on(async { tokio::time::timeout(IDLE, queue.coming.recv()).await }) {
                Ok(Some(work)) => queue.waiting = work.into(),
                Ok(None) => return Taken::NothingMore,
                Err(_) => return Taken::NothingYet,
            }
        }
    }

    fn start_others(&mut self) {
        if self.alone_since.take().is_some() {
            (1..*CORES)
                .for_each(|_| spawn(self.packer.batch.shared.clone(), self.queue.clone(), self.runtime.clone(), false));
        }
    }

    fn open(&mut self, entry: &Entry) -> Result<Option<OpenFile>, LakeError> {
        self.packer.batch.shared.request.lake.open(entry, &mut self.directory, &self.runtime)
    }

    fn file(&mut self, entry: Entry, mut opened: Result<Option<OpenFile>, LakeError>) -> Result<(), Stop> {
        let mut tries = 1;
        let result = loop {
            let file = match opened {
                Ok(Some(file)) => file,
                Ok(None) => break FileResult::Gone,
                Err(error) => break FileResult::Failed(error),
            };
            if file.version.size > PIECE_BYTES as u64 {
                self.start_others();
            }
            let (version, mut passed_on) = (file.version.clone(), false);
            match self.packer.read(&entry.path, file, &mut self.buffer, &mut passed_on) {
                Ok(()) => break FileResult::Read(version),
                Err(Stop::Bad(fault)) => break FileResult::Bad(version, fault),
                Err(Stop::Lake(LakeError::Changed(_))) if !passed_on && tries < TRIES => tries += 1,
                Err(Stop::Lake(error)) => break FileResult::Failed(error),
                Err(other) => return Err(other),
            }
            opened = self.open(&entry);
        };
        self.packer.end_file(entry.path, result)
    }
}
