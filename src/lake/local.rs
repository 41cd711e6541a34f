//! A lake in a local directory.
//!
//! Below the root no link is followed: each directory is opened from the one above it, so no path, however the
//! directories change meanwhile, leads outside.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use tokio::sync::mpsc;

use super::{Entry, LakeError, Listing, MountPoints, OpenFile, Version, has_dot_part, resolve};
use crate::view::split_path;

/// File systems stamp changes coarsely, so a second change this soon after the first may not show.
const UNSETTLED_FOR: Duration = Duration::from_secs(2);
const PAGE: usize = 1024;
const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub struct LocalLake {
    /// As it was given, which may be by way of links.
    written: PathBuf,
    root: PathBuf,
    name: String,
    private: Vec<String>,
}

/// The directory of the last file opened. Files come in runs from one directory.
#[derive(Default)]
pub struct OpenDirectory(Option<(String, OwnedFd)>);

/// `None` for what is not there, or is a link, or is not the directory that it should be.
fn if_present<T>(opened: rustix::io::Result<T>) -> rustix::io::Result<Option<T>> {
    match opened {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG | Errno::NXIO) => Ok(None),
        other => other.map(Some),
    }
}

fn open_directory(parent: impl AsFd, name: &str) -> rustix::io::Result<Option<OwnedFd>> {
    if_present(rustix::fs::openat(parent, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty()))
}

/// The ETag has the change time, which no program can set back.
#[allow(clippy::unnecessary_cast)] // The fields' types differ between platforms.
fn version(stat: &Stat) -> Version {
    let changed = Duration::new(stat.st_ctime as u64, stat.st_ctime_nsec as u32);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Version {
        etag: format!("{:x}-{:x}-{:x}", changed.as_nanos() as u64, stat.st_size, stat.st_ino),
        size: stat.st_size as u64,
        modified: (stat.st_mtime as i64).saturating_mul(1_000_000) + stat.st_mtime_nsec as i64 / 1000,
        settled: now.saturating_sub(changed) > UNSETTLED_FOR,
    }
}

impl LocalLake {
    pub(super) fn new(directory: &Path, private: &[PathBuf]) -> anyhow::Result<Self> {
        let root = resolve(directory)?;
        let mut below_root = Vec::new();
        for path in private {
            let path = resolve(path)?;
            anyhow::ensure!(
                !root.starts_with(&path),
                "the lake lies inside {}, which is lakeview's own; move one",
                path.display()
            );
            below_root.extend(path.strip_prefix(&root).ok().and_then(Path::to_str).map(str::to_owned));
        }
        Ok(Self {
            written: std::path::absolute(directory)?,
            name: root.display().to_string(),
            root,
            private: below_root,
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub fn mount_points(&self) -> MountPoints {
        super::mounts::around(&self.root)
    }

    pub fn is_private(&self, path: &str) -> bool {
        let inside = |own: &String| path.strip_prefix(own).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        self.private.iter().any(inside)
    }

    fn unavailable(&self, path: &str, error: impl Into<io::Error>) -> LakeError {
        let error = error.into();
        let mend = if error.kind() == io::ErrorKind::PermissionDenied { "; let lakeview's user read it" } else { "" };
        LakeError::Unavailable(format!("cannot read {}: {error}{mend}", self.root.join(path).display()))
    }

    pub(super) fn check(&self) -> Result<(), LakeError> {
        self.check_links()?;
        self.directory("").map(drop)
    }

    /// A link that has been pointed elsewhere means another lake. Reading on in the old one would give stale rows.
    fn check_links(&self) -> Result<(), LakeError> {
        match [&self.written, &self.root].map(std::fs::canonicalize) {
            [Ok(now), before] if before.as_ref().ok() != Some(&now) => Err(LakeError::RootMissing(format!(
                "the lake {} now leads to {}, and no longer to {}; point it back, or restart lakeview",
                self.written.display(),
                now.display(),
                self.name
            ))),
            _ => Ok(()),
        }
    }

    fn directory(&self, path: &str) -> Result<Option<OwnedFd>, LakeError> {
        let root = if_present(rustix::fs::open(&self.root, DIRECTORY, Mode::empty()));
        let mut directory = root.map_err(|error| self.unavailable("", error))?.ok_or_else(|| {
            LakeError::RootMissing(format!("the lake {} is not a directory that exists; check the path", self.name))
        })?;
        if has_dot_part(path) {
            return Ok(None);
        }
        for name in path.split_terminator('/') {
            match open_directory(&directory, name).map_err(|error| self.unavailable(path, error))? {
                Some(child) => directory = child,
                None => return Ok(None),
            }
        }
        Ok(Some(directory))
    }

    /// `None` if the lake has no such file.
    pub fn open(&self, path: &str, last: &mut OpenDirectory) -> Result<Option<OpenFile>, LakeError> {
        if self.is_private(path) {
            return Ok(None);
        }
        let (parent, name) = split_path(path);
        let (directory, is_fresh) = match last.0.take() {
            Some((known, directory)) if known == parent => ((known, directory), false),
            _ => match self.directory(parent)? {
                Some(directory) => ((parent.to_owned(), directory), true),
                None => return Ok(None),
            },
        };
        // Without NONBLOCK, a named pipe would make this wait for ever.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened = if_present(rustix::fs::openat(&directory.1, name, flags, Mode::empty()));
        let Some(file) = opened.map_err(|error| self.unavailable(path, error))? else {
            // The directory that was kept may itself be gone, and only a fresh look can tell.
            return if is_fresh { Ok(None) } else { self.open(path, last) };
        };
        last.0 = Some(directory);
        let stat = rustix::fs::fstat(&file).map_err(|error| self.unavailable(path, error))?;
        Ok((FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile).then(|| {
            let version = version(&stat);
            let content = Unchanging { file: file.into(), path: path.to_owned(), left: version.size, stat };
            OpenFile { version, content: Box::new(content) }
        }))
    }

    pub(super) fn list(self: Arc<Self>, prefix: String, versions: bool) -> Listing {
        let (pages, mut receiver) = mpsc::channel(2);
        // A thread of its own, since a slow reader of the listing may hold it up for long.
        let walking = std::thread::Builder::new().name("list".into()).spawn(move || {
            let mut walk = Walk { lake: &self, versions, page: Vec::new(), pages };
            let walked = self.check_links().and_then(|()| walk.run(&prefix)).map(|()| std::mem::take(&mut walk.page));
            let _ = walk.pages.blocking_send(walked);
        });
        match walking {
            Ok(_) => futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed(),
            Err(error) => {
                futures::stream::iter([Err(LakeError::Unavailable(format!("cannot start a thread: {error}")))]).boxed()
            }
        }
    }
}

struct Walk<'a> {
    lake: &'a LocalLake,
    versions: bool,
    page: Vec<Entry>,
    pages: mpsc::Sender<Result<Vec<Entry>, LakeError>>,
}

impl Walk<'_> {
    fn run(&mut self, prefix: &str) -> Result<(), LakeError> {
        let (parent, opening) = prefix.split_at(prefix.rfind('/').map_or(0, |slash| slash + 1));
        match self.lake.directory(parent)? {
            Some(directory) => self.directory(&directory, parent, opening),
            None => Ok(()),
        }
    }

    /// `path` is empty or ends in a slash. Only names that start with `opening` count.
    fn directory(&mut self, directory: &OwnedFd, path: &str, opening: &str) -> Result<(), LakeError> {
        let lake = self.lake;
        let failed = |error: Errno| lake.unavailable(path, error);
        let (mut subdirectories, mut first_own) = (Vec::new(), self.page.len());
        for entry in Dir::read_from(directory).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let Ok(name) = entry.file_name().to_str() else {
                tracing::warn!(
                    "{path}{} is left out, since its name is not UTF-8; rename it",
                    entry.file_name().to_string_lossy()
                );
                continue;
            };
            let path = [path, name].concat();
            if name == "." || name == ".." || !name.starts_with(opening) || lake.is_private(&path) {
                continue;
            }
            let (mut kind, mut listed) = (entry.file_type(), None);
            if kind == FileType::Unknown || self.versions && kind == FileType::RegularFile {
                let stat = if_present(rustix::fs::statat(directory, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW));
                let Some(stat) = stat.map_err(failed)? else { continue };
                (kind, listed) = (FileType::from_raw_mode(stat.st_mode), Some(version(&stat)));
            }
            match kind {
                FileType::RegularFile => self.page.push(Entry { path, version: listed }),
                FileType::Directory => subdirectories.push(name.to_owned()),
                FileType::Symlink => {
                    tracing::warn!("{path} is left out, since it is a link; put the file itself into the lake")
                }
                _ => {}
            }
            if self.page.len() == PAGE {
                first_own = 0;
                if self.pages.blocking_send(Ok(std::mem::take(&mut self.page))).is_err() {
                    return Ok(());
                }
            }
        }
        // Nothing relies on this order. It only makes a small lake read as its owner would expect.
        self.page[first_own..].sort_unstable_by(|a, b| a.path.cmp(&b.path));
        subdirectories.sort_unstable();
        for name in subdirectories {
            let child =
                open_directory(directory, &name).map_err(|error| lake.unavailable(&[path, &name].concat(), error))?;
            if let Some(child) = child.filter(|_| !self.pages.is_closed()) {
                self.directory(&child, &[path, &name, "/"].concat(), "")?;
            }
        }
        Ok(())
    }
}

/// Gives the content that the file had when it was opened, or an error.
struct Unchanging {
    file: File,
    path: String,
    left: u64,
    stat: Stat,
}

impl Read for Unchanging {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min(self.left.try_into().unwrap_or(usize::MAX));
        if wanted == 0 {
            return Ok(0);
        }
        let failed = |error: io::Error| LakeError::Unavailable(format!("cannot read {}: {error}", self.path));
        let count = self.file.read(&mut buffer[..wanted]).map_err(failed)?;
        // Not the change time, which also moves when another file is renamed over this one.
        let written = |stat: &Stat| (stat.st_size, stat.st_mtime, stat.st_mtime_nsec);
        if count == 0
            || written(&rustix::fs::fstat(&self.file).map_err(|error| failed(error.into()))?) != written(&self.stat)
        {
            return Err(LakeError::Changed(self.path.clone()).into());
        }
        self.left -= count as u64;
        Ok(count)
    }
}
