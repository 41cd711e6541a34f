//! The events of a local lake: the file system's own notifications.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use notify::event::{AccessKind, CreateKind, ModifyKind, RemoveKind, RenameMode};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};

use super::Followers;
use crate::backoff::Backoff;
use crate::lake::{LocalLake, file_identity};
use crate::subscription::{Absence, Change};

/// Notifications are gathered for this long, so that the halves of a rename meet.
const GATHERING: Duration = Duration::from_millis(2);
const TICK: Duration = Duration::from_millis(100);
/// The kernel tells a watch of no new mount, and of an unmount only once nothing uses the file system.
const CHECK_MOUNTS_EVERY: Duration = Duration::from_secs(1);
/// A file that is still open for writing is read once it has been quiet this long, or else every so often.
const QUIET: Duration = Duration::from_millis(400);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// Runs for ever. It watches the root anew whenever that comes back or is replaced.
pub async fn watch(lake: Arc<LocalLake>, followers: Arc<Followers>) {
    let tell = |changes: Vec<Change>| followers.each(|inbox| _ = inbox.notify(changes.iter().cloned(), &None));
    let (mut backoff, mut has_warned) = (Backoff::default(), false);
    loop {
        if let Some(root) = file_identity(lake.root()) {
            match watch_root(&lake, root, tell).await {
                Err(error) if !std::mem::replace(&mut has_warned, true) => tracing::error!(
                    "cannot watch {}: {error}; check fs.inotify.max_user_watches. Until then, only listings find changes",
                    lake.root().display()
                ),
                Err(_) => {}
                Ok(()) => tell(vec![Change::Everything]),
            }
        }
        tokio::time::sleep(backoff.next_pause()).await;
    }
}

/// Returns when the root must be watched anew.
async fn watch_root(lake: &LocalLake, root: (u64, u64), tell: impl Fn(Vec<Change>)) -> notify::Result<()> {
    let (sender, mut notifications) = mpsc::channel(16_384);
    let config = Config::default()
        .with_follow_symlinks(false)
        .with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
    // While this waits, the kernel's own queue fills, and then asks for a rescan.
    let mut watcher = RecommendedWatcher::new(move |notification| _ = sender.blocking_send(notification), config)?;
    let path = lake.root().to_owned();
    let mounts = lake.mount_points();
    let mut watching =
        tokio::task::spawn_blocking(move || watcher.watch(&path, RecursiveMode::Recursive).map(|()| watcher));
    let _watcher = loop {
        tokio::select! {
            watching = &mut watching => break watching.map_err(std::io::Error::other)??,
            // The watcher would stall if these were not taken. The listing that follows covers them.
            Some(_) = notifications.recv() => {}
        }
    };
    tell(vec![Change::Everything]);

    let (mut pending, mut gathered) = (Pending::default(), Vec::new());
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut mount_checks = tokio::time::interval(CHECK_MOUNTS_EVERY);
    mount_checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(first) = notifications.recv() => {
                tokio::time::sleep(GATHERING).await;
                gathered.push(first?);
                for _ in 0..notifications.len() {
                    gathered.extend(notifications.try_recv().ok().transpose()?);
                }
                let is_spoiled = gathered.iter().any(|event| spoils_watch(event, lake));
                tell(pending.sort_out(lake, gathered.drain(..).filter(|event| !is_unmount(event))));
                if is_spoiled {
                    return Ok(());
                }
            }
            _ = ticks.tick() => {
                tell(pending.due());
                // What the kernel has said of the old root, such as each file of an `rm -rf`, is passed on first.
                if notifications.is_empty() && file_identity(lake.root()) != Some(root) {
                    return Ok(());
                }
            }
            _ = mount_checks.tick() => if lake.mount_points() != mounts {
                return Ok(());
            }
        }
    }
}

fn is_unmount(event: &Event) -> bool {
    event.kind == EventKind::Remove(RemoveKind::Other)
}

/// Whether the root or a mount has gone, or the kernel's queue has overflowed, which leaves new directories unwatched.
fn spoils_watch(event: &Event, lake: &LocalLake) -> bool {
    let changes_nothing = event.kind.is_access() || matches!(event.kind, EventKind::Modify(ModifyKind::Metadata(_)));
    event.need_rescan() || is_unmount(event) || !changes_nothing && event.paths.iter().any(|path| path == lake.root())
}

#[derive(Default)]
struct Pending {
    /// Files that are being written, with when that was first and last noticed.
    open_files: HashMap<String, (Instant, Instant)>,
    /// A new directory is watched only a moment after it is announced, so it is listed a second time.
    new_directories: Vec<(Instant, String)>,
}

impl Pending {
    fn sort_out(&mut self, lake: &LocalLake, events: impl Iterator<Item = Event>) -> Vec<Change> {
        let (now, mut changes) = (Instant::now(), Vec::new());
        // A name that was moved may be a file or a directory. Only what it became can tell.
        let (mut files, mut moved, mut renamed_files) = (HashSet::new(), HashSet::new(), HashSet::new());
        let mut arrived = HashSet::new();
        let mut removed = HashSet::new();
        let is_file = |path: &String| lake.root().join(path).symlink_metadata().is_ok_and(|found| found.is_file());
        for event in events {
            let below = event.paths.iter().filter_map(|path| path.strip_prefix(lake.root()).ok()?.to_str());
            let paths: Vec<String> =
                below.filter(|path| !path.is_empty() && !lake.is_private(path)).map(str::to_owned).collect();
            if matches!(event.kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_))) {
                removed.extend(paths.iter().cloned());
            }
            match event.kind {
                EventKind::Modify(ModifyKind::Name(RenameMode::Both)) if paths.last().is_some_and(is_file) => {
                    renamed_files.extend(paths.iter().cloned());
                    changes.push(Change::Files(paths, Absence::Expected));
                }
                EventKind::Create(CreateKind::File)
                | EventKind::Modify(ModifyKind::Data(_) | ModifyKind::Metadata(_)) => {
                    for path in paths {
                        files.remove(&path);
                        self.open_files.entry(path).or_insert((now, now)).1 = now;
                    }
                }
                EventKind::Access(AccessKind::Close(_)) | EventKind::Remove(RemoveKind::File) => {
                    paths.iter().for_each(|path| _ = self.open_files.remove(path));
                    files.extend(paths);
                }
                EventKind::Modify(ModifyKind::Name(RenameMode::To)) if paths.iter().all(is_file) => {
                    arrived.extend(paths)
                }
                _ => moved.extend(paths),
            }
        }
        let absence = |path: &String| if removed.contains(path) { Absence::Expected } else { Absence::Unexplained };
        for path in moved.difference(&renamed_files) {
            changes.push(Change::Directory(format!("{path}/"), absence(path)));
            self.new_directories.push((now + QUIET, format!("{path}/")));
        }
        files.extend(moved.union(&arrived).filter(|path| !renamed_files.contains(*path)).cloned());
        changes.extend(files.iter().map(|path| Change::Files(vec![path.clone()], absence(path))));
        changes
    }

    fn due(&mut self) -> Vec<Change> {
        let now = Instant::now();
        let files = self.open_files.extract_if(|_, (first, last)| now >= *last + QUIET || now >= *first + LONGEST_WAIT);
        let directories = self
            .new_directories
            .extract_if(.., |(due, _)| *due <= now)
            .map(|(_, path)| Change::Directory(path, Absence::Unexplained));
        files.map(|(path, _)| Change::Files(vec![path], Absence::Unexplained)).chain(directories).collect()
    }
}
