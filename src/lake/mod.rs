//! Where files are: a directory on this machine, or in Azure, S3 or Google Cloud Storage.
//!
//! Paths are relative to the lake's root, with `/` between their parts, and are never encoded.

mod local;
mod mounts;
pub mod remote;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::TryStreamExt;
use futures::stream::BoxStream;

pub use local::{LocalLake, OpenDirectory};
pub use mounts::MountPoints;
pub use remote::RemoteLake;

pub use crate::identity::{Identity, IdentityKind};

#[derive(Clone)]
pub enum Lake {
    Local(Arc<LocalLake>),
    Remote(Arc<RemoteLake>),
}

/// How to reach a lake. It has no `Debug`, since it holds secrets.
#[derive(Default)]
pub struct LakeSettings {
    /// A directory or a URL.
    pub location: String,
    /// What a relative directory is relative to.
    pub base: PathBuf,
    pub connection_string: Option<String>,
    pub identity: Option<Identity>,
    /// The most requests in flight.
    pub requests: Option<usize>,
    /// Files and directories of a local lake that are lakeview's own, and so never data.
    pub private: Vec<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub path: String,
    /// As listed. It may have changed by the time that the file is read.
    pub version: Option<Version>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Version {
    /// Without quotes.
    pub etag: String,
    pub size: u64,
    /// In microseconds since 1970.
    pub modified: i64,
    /// False while a further change could leave the ETag as it is.
    pub settled: bool,
}

impl Version {
    /// The ETag, if finding it again would prove that the content is the same.
    pub fn proof(&self) -> Option<&str> {
        self.settled.then_some(&self.etag)
    }
}

/// One version of a file. Reading fails with a [`LakeError`] inside the `io::Error`, rather than go on in another.
pub struct OpenFile {
    pub version: Version,
    pub content: Box<dyn Read + Send>,
}

/// None of these means that a file is gone.
#[derive(Debug, Clone, thiserror::Error)]
pub enum LakeError {
    #[error("{0}")]
    RootMissing(String),
    #[error("{0} changed while it was being read; try again")]
    Changed(String),
    /// Network, permission and the like.
    #[error("{0}")]
    Unavailable(String),
}

impl From<LakeError> for io::Error {
    fn from(error: LakeError) -> Self {
        io::Error::other(error)
    }
}

pub type Listing = BoxStream<'static, Result<Vec<Entry>, LakeError>>;

impl Lake {
    /// Checks the settings. It makes no request, so a lake that is missing shows on first use.
    pub fn new(settings: LakeSettings) -> anyhow::Result<Self> {
        let location = settings.location.trim();
        anyhow::ensure!(!location.is_empty(), "the lake is empty text; give a directory or a URL");
        let directory = match location.split_once("://") {
            None => settings.base.join(location),
            Some(("file", _)) => url::Url::parse(location)?.to_file_path().unwrap_or_else(|()| location.into()),
            Some(_) => return Ok(Self::Remote(Arc::new(RemoteLake::new(&settings)?))),
        };
        Ok(Self::Local(Arc::new(LocalLake::new(&directory, &settings.private)?)))
    }

    /// For people. It holds no secret, and leaves out the server.
    pub fn name(&self) -> &str {
        match self {
            Self::Local(lake) => lake.name(),
            Self::Remote(lake) => lake.name(),
        }
    }

    /// The same text for every way of writing this lake's location, and another for any other lake. It holds no secret.
    pub fn id(&self) -> &str {
        match self {
            Self::Local(lake) => lake.name(),
            Self::Remote(lake) => lake.id(),
        }
    }

    /// Whether what has been stored about a lake means this one. What was stored without its server has only the name.
    pub fn is_stored_as(&self, stored: &str) -> bool {
        stored == self.id() || stored == self.name()
    }

    pub fn mount_points(&self) -> MountPoints {
        match self {
            Self::Local(lake) => lake.mount_points(),
            Self::Remote(_) => MountPoints::new(),
        }
    }

    /// Whether no file at all can be found in it.
    pub async fn may_be_empty(&self) -> bool {
        let mut pages = self.list("", false);
        while let Ok(Some(page)) = pages.try_next().await {
            if !page.is_empty() {
                return false;
            }
        }
        true
    }

    pub async fn has(&self, path: &str) -> Result<bool, LakeError> {
        let opened = match self {
            Self::Local(lake) => tokio::task::block_in_place(|| lake.open(path, &mut OpenDirectory::default())),
            Self::Remote(lake) => lake.open(&Entry { path: path.to_owned(), version: None }).await,
        };
        Ok(opened?.is_some())
    }

    /// Whether the root can be reached.
    pub async fn check(&self) -> Result<(), LakeError> {
        match self {
            Self::Local(lake) => lake.check(),
            Self::Remote(lake) => lake.check().await,
        }
    }

    /// `None` if there is no such file. It blocks, so it is for reading threads only.
    pub fn open(
        &self,
        entry: &Entry,
        last: &mut OpenDirectory,
        runtime: &tokio::runtime::Handle,
    ) -> Result<Option<OpenFile>, LakeError> {
        match self {
            Self::Local(lake) => lake.open(&entry.path, last),
            Self::Remote(lake) => runtime.block_on(lake.open(entry)),
        }
    }

    /// The files whose paths open with `prefix`, in no set order. Without `versions`, a local lake leaves those out.
    pub fn list(&self, prefix: &str, versions: bool) -> Listing {
        match self {
            Self::Local(lake) => lake.clone().list(prefix.to_owned(), versions),
            Self::Remote(lake) => lake.clone().list(prefix),
        }
    }
}

/// Whether a path has a `.` or `..` part, and so could lead out of the root.
pub fn has_dot_part(path: &str) -> bool {
    path.split('/').any(|part| part == "." || part == "..")
}

/// What tells a local file or directory from another that has taken its name.
pub fn file_identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|found| (found.dev(), found.ino()))
}

/// The absolute path with links resolved, as far as it exists.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    Ok(match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(resolved), ..) => resolved,
        (Err(_), Some(parent), Some(name)) => resolve(parent)?.join(name),
        (Err(_), ..) => path,
    })
}
