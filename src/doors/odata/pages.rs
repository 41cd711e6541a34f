//! Server paging. All pages come from one running query, which goes on as they are asked for.
//!
//! Those that have been sent are kept in a temporary file, so a client that lost one can ask for it again.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;
use tokio::task::block_in_place;

use super::entities::{Entities, Feed};
use super::options::Format;
use crate::read::{ReadError, Spool};
use crate::sql::error::EXPIRED;
use crate::sql::{Progress, SqlError};

pub const DEFAULT_PAGE_ROWS: usize = 10_000;
/// A page ends with the row that passes this.
const PAGE_BYTES: usize = 16 << 20;
/// The most that a query may still give, and take, when it is wound up.
const REST_BYTES: usize = 64 << 20;
const REST_WITHIN: Duration = Duration::from_secs(5);

/// What is the same on every page.
pub struct Heading {
    /// The entity set's.
    pub url: String,
    pub context: Option<String>,
    pub count: Option<u64>,
    pub delta_token: Option<String>,
    pub format: Format,
    pub page_rows: usize,
}

pub struct Paged {
    pub id: String,
    pub heading: Heading,
    progress: Arc<Progress>,
    feed: Feed,
    /// What has come from the feed, and how many of those are on pages.
    waiting: (Entities, usize),
    /// The page that is being filled, which outlasts a request that is given up.
    filling: (Vec<u8>, usize),
    sent: Vec<Range<u64>>,
    file: Option<File>,
    is_complete: bool,
    failure: Option<SqlError>,
}

pub fn expired() -> SqlError {
    SqlError::new(EXPIRED, "the next link has expired, or is another user's; ask for the first page again")
}

fn abandoned() -> SqlError {
    let cause = "the next link has expired, since its user has too many results that are not read to their ends";
    SqlError::new(EXPIRED, format!("{cause}; ask for the first page again, and give $top for a preview"))
}

fn as_batch(Entities { text, ends }: Entities) -> Result<RecordBatch, arrow::error::ArrowError> {
    let offsets = OffsetBuffer::new([0].into_iter().chain(ends).map(|end| end as i64).collect());
    RecordBatch::try_from_iter([("entity", Arc::new(LargeBinaryArray::try_new(offsets, text.into(), None)?) as _)])
}

fn as_entities(batch: &RecordBatch) -> Entities {
    let entities = batch.column(0).as_binary::<i64>();
    let ends = entities.value_offsets()[1..].iter().map(|end| *end as usize).collect();
    Entities { text: entities.value_data().to_vec(), ends }
}

impl Paged {
    pub fn new(heading: Heading, feed: Feed, progress: Arc<Progress>) -> Self {
        let (id, (waiting, filling, sent, file)) = (format!("{:032x}", rand::random::<u128>()), Default::default());
        Self {
            id,
            heading,
            progress,
            feed: feed.fuse().boxed(),
            waiting,
            filling,
            sent,
            file,
            is_complete: false,
            failure: None,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete || self.failure.is_some()
    }

    /// Ends the query. What it has yet to give goes into a temporary file if that is little, and otherwise expires.
    pub async fn wind_up(&mut self) {
        let mut feed = std::mem::replace(&mut self.feed, futures::stream::empty().boxed());
        let spooled = async {
            let mut spool = Spool::holding(0);
            let mut bytes = 0;
            while let Some(entities) = feed.try_next().await? {
                bytes += entities.text.len();
                if bytes > REST_BYTES {
                    return Err(abandoned());
                }
                as_batch(entities).and_then(|batch| spool.push(batch)).map_err(ReadError::spooling)?;
            }
            Ok(spool)
        };
        match tokio::time::timeout(REST_WITHIN, spooled).await.unwrap_or_else(|_| Err(abandoned())) {
            Ok(spool) => {
                self.feed = futures::stream::iter(spool.finish().map(|batch| Ok(as_entities(&batch?)))).fuse().boxed()
            }
            Err(error) => {
                self.failure = Some(error);
                self.waiting = Default::default();
            }
        }
    }

    pub async fn page(&mut self, number: usize) -> Result<Vec<u8>, SqlError> {
        let spooling = |error| SqlError::from(ReadError::spooling(error));
        if let (Some(range), Some(file)) = (self.sent.get(number), &self.file) {
            let mut page = vec![0; (range.end - range.start) as usize];
            return block_in_place(|| file.read_exact_at(&mut page, range.start)).map(|()| page).map_err(spooling);
        } else if let Some(failure) = &self.failure {
            return Err(failure.clone());
        } else if number != self.sent.len() || self.is_complete {
            return Err(expired());
        }
        let filled = self.fill().await;
        let page = filled.and_then(|has_more| {
            let page = self.close_page(has_more);
            self.is_complete = !has_more;
            if has_more || number > 0 {
                block_in_place(|| self.keep(&page)).map(|()| page).map_err(spooling)
            } else {
                Ok(page)
            }
        });
        // Otherwise a client that tried again could take the rest for the whole.
        page.inspect_err(|error| (self.failure, self.feed) = (Some(error.clone()), futures::stream::empty().boxed()))
    }

    /// Returns whether there are more rows than fit.
    async fn fill(&mut self) -> Result<bool, SqlError> {
        loop {
            let ((Entities { text, ends }, next), (page, rows)) = (&mut self.waiting, &mut self.filling);
            while let Some(&end) = ends.get(*next) {
                if *rows >= self.heading.page_rows || page.len() >= PAGE_BYTES {
                    return Ok(true);
                }
                page.extend_from_slice(&text[next.checked_sub(1).map_or(0, |last| ends[last])..end]);
                (*next, *rows) = (*next + 1, *rows + 1);
            }
            let Some(more) = self.feed.try_next().await? else { return Ok(false) };
            self.waiting = (more, 0);
        }
    }

    fn close_page(&mut self, has_more: bool) -> Vec<u8> {
        let Heading { url, context, count, delta_token, format, .. } = &self.heading;
        let member = |name: &str, value: serde_json::Value| format!("{}:{value}", json!(name));
        let count = count.map(|count| if format.quotes_long_numbers { json!(count.to_string()) } else { json!(count) });
        let mut before: Vec<String> = context.iter().map(|url| member("@odata.context", json!(url))).collect();
        before.extend(count.map(|count| member("@odata.count", count)));
        before.push(r#""value":["#.into());

        let mut after = vec!["]".to_owned()];
        let warning = |message| json!({"code": "01000", "message": message, "severity": "warning"});
        let warnings: Vec<_> = self.progress.take_warnings().into_iter().map(warning).collect();
        after.extend((!warnings.is_empty()).then(|| member("@Org.OData.Core.V1.Messages", json!(warnings))));
        after.extend(match (has_more, delta_token) {
            (true, _) => {
                Some(member("@odata.nextLink", json!(format!("{url}?$skiptoken={}-{}", self.id, self.sent.len() + 1))))
            }
            (false, token) => {
                token.as_ref().map(|token| member("@odata.deltaLink", json!(format!("{url}?$deltatoken={token}"))))
            }
        });
        let (rows, _) = std::mem::take(&mut self.filling);
        [b"{", before.join(",").as_bytes(), rows.get(1..).unwrap_or_default(), after.join(",").as_bytes(), b"}"]
            .concat()
    }

    fn keep(&mut self, page: &[u8]) -> std::io::Result<()> {
        let (file, start) =
            (self.file.take().map_or_else(tempfile::tempfile, Ok)?, self.sent.last().map_or(0, |last| last.end));
        self.file.insert(file).write_all_at(page, start)?;
        self.sent.push(start..start + page.len() as u64);
        Ok(())
    }
}
