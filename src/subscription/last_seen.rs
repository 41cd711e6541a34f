//! What a subscription has last seen of its lake: the mount points that it lay on, and what has been lost of it. That is kept in
//! the state directory, so that it counts between two runs too. If the file is lost, the other rules of `loss` still hold.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Subscription;
use crate::lake::{Lake, MountPoints};
use crate::text::fingerprint;

const FORMAT_VERSION: u32 = 1;
/// In the state directory.
const DIRECTORY: &str = "lakes";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Seen {
    mount_points: MountPoints,
    /// The directories that have been found unmounted or empty since the last listing that stood. The root is `""`.
    lost: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format_version: u32,
    #[serde(flatten)]
    seen: Seen,
}

pub struct LastSeen {
    lake: Lake,
    file: Option<PathBuf>,
    seen: Seen,
    at_listing_start: MountPoints,
}

impl LastSeen {
    pub fn load(subscription: &Subscription) -> Self {
        let name = fingerprint(&format!("{}\0{}", subscription.name, subscription.lake.id()));
        let file = subscription.state_directory.as_ref().map(|state| state.join(DIRECTORY).join(name));
        let stored = file.as_ref().and_then(|file| serde_json::from_slice::<Stored>(&std::fs::read(file).ok()?).ok());
        let seen = stored.filter(|stored| stored.format_version == FORMAT_VERSION).map(|stored| stored.seen);
        Self {
            lake: subscription.lake.clone(),
            file,
            seen: seen.unwrap_or_default(),
            at_listing_start: MountPoints::new(),
        }
    }

    pub fn start_listing(&mut self) {
        self.at_listing_start = self.lake.mount_points();
        self.replace(Seen { mount_points: &self.seen.mount_points | &self.at_listing_start, ..self.seen.clone() });
    }

    pub fn is_lost(&self, directory: &str) -> bool {
        self.seen.lost.contains(directory)
    }

    pub fn note_lost(&mut self, directory: &str) {
        let mut seen = self.seen.clone();
        seen.lost.insert(directory.to_owned());
        self.replace(seen);
    }

    /// Those that can go out of sight as a whole: the root, and each mount point in the lake.
    pub fn directories(&self) -> BTreeSet<String> {
        self.seen.mount_points.iter().map(|point| self.directory_on(point)).chain([String::new()]).collect()
    }

    fn directory_on(&self, point: &Path) -> String {
        match point.strip_prefix(self.lake.name()) {
            Ok(below) if below != Path::new("") => format!("{}/", below.display()),
            _ => String::new(),
        }
    }

    /// Those that were mounted when the listing began, and still are.
    pub fn throughout_listing(&self) -> MountPoints {
        &self.at_listing_start & &self.lake.mount_points()
    }

    /// A mount point that has gone only since the listing's start is not forgotten: the listing may have seen its files.
    pub fn accept_listing(&mut self) {
        self.replace(Seen { mount_points: &self.at_listing_start | &self.lake.mount_points(), lost: BTreeSet::new() });
    }

    /// The known points that are not among these, each with the lake's directory that lay on it.
    pub fn lacking_in<'a>(&'a self, mounted: &'a MountPoints) -> impl Iterator<Item = (&'a Path, String)> {
        self.seen.mount_points.difference(mounted).map(|point| (point.as_path(), self.directory_on(point)))
    }

    fn replace(&mut self, seen: Seen) {
        if seen == self.seen {
            return;
        }
        self.seen = seen;
        let Some(file) = &self.file else { return };
        let write = || {
            let directory = file.parent().unwrap_or(file);
            std::fs::create_dir_all(directory)?;
            let draft = tempfile::NamedTempFile::new_in(directory)?;
            serde_json::to_writer(&draft, &Stored { format_version: FORMAT_VERSION, seen: self.seen.clone() })?;
            anyhow::Ok(draft.persist(file)?)
        };
        if let Err(error) = write() {
            tracing::warn!("cannot note what was seen of the lake in {}: {error}", file.display());
        }
    }
}
