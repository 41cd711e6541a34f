//! The mount points on which a subscription has seen its lake. They are kept in the state directory, so that an unmount
//! between two runs shows too. If that file is lost, the other rules of `loss` still hold.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Subscription;
use crate::lake::{Lake, MountPoints};
use crate::text::fingerprint;

const FORMAT_VERSION: u32 = 1;
/// In the state directory.
const DIRECTORY: &str = "mounts";

#[derive(Serialize, Deserialize)]
struct Stored {
    format_version: u32,
    points: MountPoints,
}

pub struct KnownMounts {
    lake: Lake,
    file: Option<PathBuf>,
    points: MountPoints,
    at_listing_start: MountPoints,
}

impl KnownMounts {
    pub fn load(subscription: &Subscription) -> Self {
        let name = fingerprint(&format!("{}\0{}", subscription.name, subscription.lake.id()));
        let file = subscription.state_directory.as_ref().map(|state| state.join(DIRECTORY).join(name));
        let stored = file.as_ref().and_then(|file| serde_json::from_slice::<Stored>(&std::fs::read(file).ok()?).ok());
        let points = stored.filter(|stored| stored.format_version == FORMAT_VERSION).map(|stored| stored.points);
        Self {
            lake: subscription.lake.clone(),
            file,
            points: points.unwrap_or_default(),
            at_listing_start: MountPoints::new(),
        }
    }

    pub fn start_listing(&mut self) {
        self.at_listing_start = self.lake.mount_points();
        self.replace(&self.points | &self.at_listing_start);
    }

    /// Those that were mounted when the listing began, and still are.
    pub fn throughout_listing(&self) -> MountPoints {
        &self.at_listing_start & &self.lake.mount_points()
    }

    /// For a listing that stands. One that has gone only since its start is not forgotten: the listing may have seen its files.
    pub fn forget_unmounted(&mut self) {
        self.replace(&self.at_listing_start | &self.lake.mount_points());
    }

    /// The known points that are not among these, each with the lake's directory that lay on it.
    pub fn lacking_in<'a>(&'a self, mounted: &'a MountPoints) -> impl Iterator<Item = (&'a Path, String)> {
        self.points.difference(mounted).map(|point| {
            let directory = match point.strip_prefix(self.lake.name()) {
                Ok(below) if below != Path::new("") => format!("{}/", below.display()),
                _ => String::new(),
            };
            (point.as_path(), directory)
        })
    }

    fn replace(&mut self, points: MountPoints) {
        if points == self.points {
            return;
        }
        self.points = points;
        let Some(file) = &self.file else { return };
        let write = || {
            let directory = file.parent().unwrap_or(file);
            std::fs::create_dir_all(directory)?;
            let draft = tempfile::NamedTempFile::new_in(directory)?;
            serde_json::to_writer(&draft, &Stored { format_version: FORMAT_VERSION, points: self.points.clone() })?;
            anyhow::Ok(draft.persist(file)?)
        };
        if let Err(error) = write() {
            tracing::warn!("cannot note the lake's mount points in {}: {error}", file.display());
        }
    }
}
