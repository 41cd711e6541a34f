//! Change tracking. Behind each delta link is a ledger in the state directory, which tells what its client has.
//!
//! A ledger is JSON Lines: a heading, each file's ETag, and then each row's hash. The ETags are those of a listing that was
//! made before the files were read, so a file that changes in between is only read once more than it need be.

use std::fs::{DirBuilder, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::{HashMap, HashSet};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::task::block_in_place;

use super::entities::{Entities, Feed, Key, Writer};
use super::options::Selection;
use crate::lake::Entry;
use crate::read;
use crate::sql::error::{EXPIRED, IO};
use crate::sql::{Rows, SqlError, ViewTable};
use crate::text::fingerprint;

const FORMAT_VERSION: u32 = 1;
/// Of the links that follow one from another, so many of the newest stay good.
const LINKS_PER_CHAIN: usize = 8;
const LINKS_PER_USER: usize = 1000;
const REMOVALS_AT_ONCE: usize = 4096;

#[derive(Serialize, Deserialize, PartialEq)]
struct Subject {
    format_version: u32,
    user: String,
    source: String,
    view: String,
    lake: String,
    meaning: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Line {
    Heading(Subject, Selection),
    File(String, String),
    /// Each row's number and hash. A file may have several such lines.
    Rows(String, Vec<(i64, u64)>),
}

type Lines = Box<dyn Iterator<Item = serde_json::Result<Line>> + Send>;

/// The ledger of a link that a client has come back with.
pub struct Earlier {
    chain: String,
    pub selection: Selection,
    lines: Lines,
}

pub struct Deltas {
    pub directory: PathBuf,
    pub lifetime: Duration,
}

fn expired() -> SqlError {
    let causes = "the delta link has expired, or is another user's, or its view has changed";
    SqlError::new(EXPIRED, format!("{causes}; read the entity set afresh"))
}

fn unwritable(error: impl std::fmt::Display) -> SqlError {
    SqlError::new(IO, format!("cannot keep a delta link in the state directory: {error}"))
}

fn subject(user: &str, table: &ViewTable) -> Subject {
    Subject {
        format_version: FORMAT_VERSION,
        user: user.to_owned(),
        source: table.source.clone(),
        view: table.name.clone(),
        lake: table.lake.id().to_owned(),
        meaning: table.view.meaning.clone(),
    }
}

fn random() -> String {
    format!("{:016x}", rand::random::<u64>())
}

impl Deltas {
    /// A token is `USER-CHAIN-LINK`, each in hexadecimal.
    pub fn open(&self, user: &str, table: &ViewTable, token: &str) -> Result<Earlier, SqlError> {
        let open = || {
            let is_token = token.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
            let (chain, _) = token.rsplit_once('-').filter(|_| is_token)?;
            let file = File::open(self.directory.join(token)).ok()?;
            let (used, toucher) = (file.metadata().ok()?.modified().ok()?, file.try_clone().ok()?);
            let mut lines = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter();
            let Line::Heading(of, selection) = lines.next()?.ok()? else { return None };
            let is_of_lake = table.lake.is_stored_as(&of.lake);
            let wanted = Subject { lake: of.lake.clone(), ..subject(user, table) };
            (is_of_lake && of == wanted && !self.is_past(used))
                .then(|| toucher.set_modified(SystemTime::now()))?
                .ok()?;
            Some(Earlier { chain: chain.to_owned(), selection, lines: Box::new(lines) })
        };
        block_in_place(open).ok_or_else(expired)
    }

    fn is_past(&self, used: SystemTime) -> bool {
        used.elapsed().is_ok_and(|unused| unused > self.lifetime)
    }

    /// Lists the lake, and begins the next ledger. Gives the files that must be read.
    pub async fn track(
        self: &Arc<Self>,
        user: &str,
        table: &ViewTable,
        selection: &Selection,
        earlier: Option<Earlier>,
    ) -> Result<(Tracker, Vec<Entry>), SqlError> {
        let listing = read::list(&table.lake, &table.view, &table.view.files.prefixes(), true);
        let mut files: Vec<Entry> = listing.try_concat().await?;
        let chain =
            earlier.as_ref().map_or_else(|| format!("{}-{}", fingerprint(user), random()), |of| of.chain.clone());
        block_in_place(|| {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.directory).map_err(unwritable)?;
            let mut tracker = Tracker {
                deltas: self.clone(),
                token: format!("{chain}-{}", random()),
                ledger: BufWriter::new(NamedTempFile::new_in(&self.directory).map_err(unwritable)?),
                unseen: HashMap::default(),
                run: Default::default(),
            };
            tracker.write(&Line::Heading(subject(user, table), selection.clone()))?;
            let etags: HashMap<&str, Option<&str>> = files
                .iter()
                .map(|file| (&*file.path, file.version.as_ref().and_then(|version| version.proof())))
                .collect();
            for (path, etag) in etags.iter().filter_map(|(path, etag)| Some((*path, (*etag)?))) {
                tracker.write(&Line::File(path.to_owned(), etag.to_owned()))?;
            }
            let mut unchanged = HashSet::default();
            for line in earlier.into_iter().flat_map(|earlier| earlier.lines) {
                match line.map_err(|_| expired())? {
                    Line::File(path, etag) if etags.get(&*path) == Some(&Some(&*etag)) => _ = unchanged.insert(path),
                    Line::Rows(path, rows) if !unchanged.contains(&path) => {
                        // Whether a row of a file that is still there has gone, or only left the filter, is not known.
                        let reason = if selection.filter.is_some() && etags.contains_key(&*path) {
                            "changed"
                        } else {
                            "deleted"
                        };
                        tracker.unseen.entry(path).or_insert((reason, HashMap::default())).1.extend(rows);
                    }
                    rows @ Line::Rows(..) => tracker.write(&rows)?,
                    _ => {}
                }
            }
            files.retain(|file| !unchanged.contains(&file.path));
            Ok((tracker, files))
        })
    }

    /// Removes the ledgers that have expired and, of those whose names open with `prefix`, all but the newest `most`.
    pub fn sweep(&self, prefix: &str, most: usize) {
        let files = std::fs::read_dir(&self.directory).into_iter().flatten().flatten();
        let own = files.filter(|file| file.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()));
        let mut dated: Vec<_> =
            own.filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, file.path()))).collect();
        dated.sort_unstable();
        for (age, (used, file)) in dated.into_iter().rev().enumerate() {
            if age >= most || self.is_past(used) {
                let _ = std::fs::remove_file(file);
            }
        }
    }
}

pub struct Tracker {
    deltas: Arc<Deltas>,
    /// It is good once the feed has ended.
    pub token: String,
    ledger: BufWriter<NamedTempFile>,
    /// The client's rows of changed files that have not come again, with the reason for their removal.
    unseen: HashMap<String, (&'static str, HashMap<i64, u64>)>,
    /// The latest rows of one file, which are not in the ledger yet.
    run: (String, Vec<(i64, u64)>),
}

impl Tracker {
    /// The rows that differ from the client's, and then those that it must remove. `deleted` is their context URL.
    pub fn feed(self, rows: Rows, writer: Writer, deleted: String) -> Feed {
        let next = move |(mut tracker, mut rows, writer): (Self, Rows, Writer)| {
            let deleted = deleted.clone();
            async move {
                let entities = match rows.try_next().await? {
                    Some(batch) => writer.write(&batch, |key, properties| tracker.differs(key, properties))?,
                    None if tracker.unseen.is_empty() => return block_in_place(|| tracker.finish()).map(|()| None),
                    None => tracker.removals(&writer, &deleted),
                };
                Ok(Some((entities, (tracker, rows, writer))))
            }
        };
        futures::stream::try_unfold((self, rows.fuse().boxed(), writer), next).boxed()
    }

    fn write(&mut self, line: &Line) -> Result<(), SqlError> {
        serde_json::to_writer(&mut self.ledger, line).map_err(unwritable)?;
        self.ledger.write_all(b"\n").map_err(unwritable)
    }

    fn end_run(&mut self) -> Result<(), SqlError> {
        let (file, rows) = std::mem::take(&mut self.run);
        if rows.is_empty() { Ok(()) } else { self.write(&Line::Rows(file, rows)) }
    }

    fn differs(&mut self, (file, row): Key, properties: &[u8]) -> Result<bool, SqlError> {
        let (file, digest) = (file.unwrap_or_default(), ring::digest::digest(&ring::digest::SHA256, properties));
        let hash = digest.as_ref().first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes));
        if self.run.0 != file || self.run.1.len() >= read::BATCH_ROWS {
            self.end_run()?;
            self.run.0 = file.to_owned();
        }
        self.run.1.push((row, hash));
        Ok(self.unseen.get_mut(file).and_then(|(_, rows)| rows.remove(&row)) != Some(hash))
    }

    fn removals(&mut self, writer: &Writer, context: &str) -> Entities {
        let mut entities = Entities::default();
        for (file, (reason, rows)) in self.unseen.extract_if(|_, _| true) {
            for row in rows.into_keys() {
                let (context, id) = (json!(context), json!(writer.id((Some(&file), row))));
                entities
                    .text
                    .extend(format!(r#",{{"@odata.context":{context},"id":{id},"reason":"{reason}"}}"#).bytes());
                entities.ends.push(entities.text.len());
            }
            if entities.ends.len() >= REMOVALS_AT_ONCE {
                break;
            }
        }
        entities
    }

    fn finish(mut self) -> Result<(), SqlError> {
        self.end_run()?;
        let persist = || {
            let file = self.ledger.into_inner()?;
            file.as_file().sync_all()?;
            io::Result::Ok(file.persist(self.deltas.directory.join(&self.token))?)
        };
        persist().map_err(unwritable)?;
        for ((end, _), most) in self.token.rmatch_indices('-').zip([LINKS_PER_CHAIN, LINKS_PER_USER]) {
            self.deltas.sweep(&self.token[..end], most);
        }
        Ok(())
    }
}
