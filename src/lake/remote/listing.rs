//! Lists blobs. A listing that outgrows one page is split by directory, and the directories are listed in parallel.
//!
//! Names are not assumed to come in any order, but for this: those that share a directory come together.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use quick_xml::events::{BytesStart, Event};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::blob::parse_modified;
use super::{RemoteLake, encode};
use crate::lake::{Entry, LakeError, Listing};

/// Pages that may be on their way, or waiting to be taken.
const PAGES_AT_ONCE: usize = 16;
/// With more directories than this in a page, they are too small to be worth a request each.
const SMALL_DIRECTORIES: usize = 16;
const MOST_DIRECTORIES: usize = 256;

#[derive(Default)]
struct Page {
    files: Vec<Entry>,
    directories: Vec<String>,
    /// Empty on the last page. A page may have no entries and still not be the last.
    marker: String,
}

struct Lister {
    lake: Arc<RemoteLake>,
    pages: mpsc::Sender<Vec<Entry>>,
    room: Semaphore,
    has_found: AtomicBool,
}

impl RemoteLake {
    pub(in crate::lake) fn list(self: Arc<Self>, prefix: &str) -> Listing {
        let (pages, mut receiver) = mpsc::channel(1);
        let (lister, prefix) = (
            Lister { lake: self, pages, room: Semaphore::new(PAGES_AT_ONCE), has_found: false.into() },
            prefix.to_owned(),
        );
        let listing = AbortOnDropHandle::new(tokio::spawn(async move {
            lister.walk(prefix).await?;
            if lister.has_found.load(Relaxed) { Ok(()) } else { lister.lake.check_directory().await }
        }));
        let ending =
            listing.map(|joined| joined.unwrap_or_else(|error| Err(LakeError::Unavailable(error.to_string()))));
        let pages = stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok);
        pages.chain(ending.into_stream().map_ok(|()| Vec::new())).boxed()
    }

    /// A listing of next to nothing, since a SAS may allow no other question about the container.
    pub(in crate::lake) async fn check(&self) -> Result<(), LakeError> {
        self.page("~~", "", true).await?;
        self.check_directory().await
    }

    /// Only a Data Lake account has directories that can be missing. In any other, one that has no blobs is just empty.
    /// A reader may not be allowed to ask which kind it is, so an empty listing is never proof of an empty lake.
    async fn check_directory(&self) -> Result<(), LakeError> {
        let Some(directory) = self.location.directory.strip_suffix('/').filter(|_| self.is_azure()) else {
            return Ok(());
        };
        if self.get(&format!("{}/{}", self.url, encode(directory)), &[]).await?.is_not_found() {
            let account = self.get(&format!("{}?restype=account&comp=properties", self.url), &[]).await?;
            if account.header("x-ms-is-hns-enabled").is_some_and(|flag| flag.eq_ignore_ascii_case("true")) {
                return Err(LakeError::RootMissing(format!(
                    "the directory {} does not exist; check the lake's URL",
                    self.name
                )));
            }
        }
        Ok(())
    }

    async fn page(&self, prefix: &str, marker: &str, one_level: bool) -> Result<Page, LakeError> {
        let prefix = [&self.location.directory, prefix].concat();
        let (listing, marker_key) = match self.is_azure() {
            true => ("restype=container&comp=list&include=metadata", "marker"),
            false => ("list-type=2", "continuation-token"),
        };
        let mut url = format!("{}?{listing}", self.url);
        for (key, value) in
            [("prefix", prefix.as_str()), (marker_key, marker), ("delimiter", if one_level { "/" } else { "" })]
        {
            if !value.is_empty() {
                url += &format!("&{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
            }
        }
        let reply = self.get(&url, &[]).await?;
        if !reply.status.is_success() {
            return Err(self.refusal("", &reply));
        }
        parse_page(&reply.body, self).map_err(|cause| {
            LakeError::Unavailable(format!(
                "cannot list {}: the answer is not a storage service's ({cause}); check the endpoint",
                self.name
            ))
        })
    }
}

/// The directory directly below `directory` that holds the path.
fn child_of<'a>(directory: &str, path: &'a str) -> Option<&'a str> {
    Some(&path[..=directory.len() + path.strip_prefix(directory)?.find('/')?])
}

/// The files and directories directly below `directory` that the paths show.
fn children_among<'a>(directory: &str, paths: &'a [String]) -> HashSet<&'a str> {
    let inside = paths.iter().filter(|path| path.starts_with(directory));
    inside.map(|path| child_of(directory, path).unwrap_or(path)).collect()
}

impl Lister {
    /// Gets a page and passes on the files that `keep` leaves of it. Returns what `keep` does, and the marker.
    async fn pass_on<T>(
        &self,
        (prefix, marker, one_level): (&str, &str, bool),
        keep: impl FnOnce(&mut Page) -> T,
    ) -> Result<(T, String), LakeError> {
        let _room = self.room.acquire().await;
        let mut page = self.lake.page(prefix, marker, one_level).await?;
        self.has_found.fetch_or(!page.files.is_empty(), Relaxed);
        let kept = keep(&mut page);
        // If nobody listens any more, this task is about to be aborted.
        let _ = self.pages.send(page.files).await;
        Ok((kept, page.marker))
    }

    fn walk(&self, prefix: String) -> BoxFuture<'_, Result<(), LakeError>> {
        async move {
            let paths = |page: &mut Page| -> Vec<String> {
                page.files.iter().filter(|_| !page.marker.is_empty()).map(|file| file.path.clone()).collect()
            };
            let (seen, mut marker) = self.pass_on((&prefix, "", false), paths).await?;
            let (unfinished, others) = self.split(&prefix, seen).await?;
            let carry_on = async {
                while !marker.is_empty() {
                    let keep_inside = |page: &mut Page| {
                        let listed = page.files.len();
                        page.files.retain(|file| file.path.starts_with(&unfinished));
                        if page.files.len() < listed {
                            page.marker.clear();
                        }
                    };
                    marker = self.pass_on((&prefix, &marker, false), keep_inside).await?.1;
                }
                Ok(())
            };
            let others = futures::future::try_join_all(others.into_iter().map(|other| self.walk(other)));
            tokio::try_join!(carry_on, others).map(drop)
        }
        .boxed()
    }

    /// Given a first page, finds the directory in which it stopped and the directories that it has not reached.
    /// Files beside those directories are passed on.
    async fn split(&self, prefix: &str, seen: Vec<String>) -> Result<(String, Vec<String>), LakeError> {
        let (mut unfinished, mut others) = (prefix, Vec::new());
        while let Some(child) = seen.last().and_then(|last| child_of(unfinished, last)) {
            let reached = children_among(unfinished, &seen);
            if reached.len() > SMALL_DIRECTORIES {
                break;
            }
            let unreached = |level: &mut Page| {
                let splits = level.marker.is_empty() && level.directories.len() <= MOST_DIRECTORIES;
                level.files.retain(|file| splits && !reached.contains(file.path.as_str()));
                level.directories.retain(|directory| !reached.contains(directory.as_str()));
                splits.then(|| std::mem::take(&mut level.directories))
            };
            let (Some(directories), _) = self.pass_on((unfinished, "", true), unreached).await? else { break };
            others.extend(directories);
            unfinished = child;
        }
        Ok((unfinished.to_owned(), others))
    }
}

fn text(reader: &mut quick_xml::Reader<&[u8]>, element: &BytesStart) -> anyhow::Result<String> {
    let text = quick_xml::escape::unescape(&reader.read_text(element.name())?)?.into_owned();
    // A name with characters that XML cannot hold comes percent-encoded.
    Ok(match element.try_get_attribute("Encoded")? {
        Some(encoded) if *encoded.value == *b"true" => percent_decode_str(&text).decode_utf8()?.into_owned(),
        _ => text,
    })
}

/// Where two names stand together, the first is Azure's and the second S3's.
fn parse_page(xml: &[u8], lake: &RemoteLake) -> anyhow::Result<Page> {
    let (root, mut is_cut) = (&lake.location.directory, false);
    let mut reader = quick_xml::Reader::from_str(std::str::from_utf8(xml)?.trim_start_matches('\u{feff}'));
    let (mut page, mut name, mut is_directory) = (Page::default(), None::<String>, false);
    let (mut etag, mut size, mut modified) = (None, None, None);
    loop {
        match reader.read_event()? {
            Event::Start(element) => match element.name().as_ref() {
                b"Name" | b"Key" | b"Prefix" => {
                    name = text(&mut reader, &element)?.strip_prefix(root).map(str::to_owned)
                }
                b"Etag" | b"ETag" => etag = Some(text(&mut reader, &element)?),
                b"Content-Length" | b"Size" => size = reader.read_text(element.name())?.parse().ok(),
                b"Last-Modified" | b"LastModified" => modified = parse_modified(&reader.read_text(element.name())?),
                b"ResourceType" => is_directory |= reader.read_text(element.name())? == "directory",
                b"IsTruncated" => is_cut = reader.read_text(element.name())? == "true",
                b"NextMarker" | b"NextContinuationToken" => page.marker = text(&mut reader, &element)?,
                // Its keys are the user's, and may be named like the elements above.
                b"Metadata" => {
                    is_directory |=
                        reader.read_text(element.name())?.to_ascii_lowercase().contains("<hdi_isfolder>true<")
                }
                _ => {}
            },
            Event::End(element)
                if matches!(element.name().as_ref(), b"Blob" | b"Contents" | b"BlobPrefix" | b"CommonPrefixes") =>
            {
                let (is_directory, properties) =
                    (std::mem::take(&mut is_directory), (etag.take(), size.take(), modified.take()));
                match (name.take(), properties) {
                    (Some(path), _) if matches!(element.name().as_ref(), b"BlobPrefix" | b"CommonPrefixes") => {
                        page.directories.push(path)
                    }
                    (Some(path), _) if is_directory || path.is_empty() || path.ends_with('/') => {}
                    (Some(path), (Some(etag), Some(size), Some(modified))) => {
                        page.files.push(Entry { path, version: Some(lake.version(&etag, size, modified)) });
                    }
                    (None, _) if is_directory => {}
                    _ => anyhow::bail!("a blob lacks its name, ETag, size or time"),
                }
            }
            Event::End(element) if matches!(element.name().as_ref(), b"EnumerationResults" | b"ListBucketResult") => {
                anyhow::ensure!(!is_cut || !page.marker.is_empty(), "it is cut short, and does not say where to go on");
                return Ok(page);
            }
            Event::Eof => anyhow::bail!("it ends too early"),
            _ => {}
        }
    }
}
