//! Spreads queries over workers, by `datafusion-distributed`.
//!
//! Before each query the agent asks who is there. `spread` gives those workers the parts of the plan that can travel, `codec`
//! writes the scans among them, `links` carries them, and `worker` runs them.

mod codec;
mod links;
mod spread;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use futures::future::join_all;
use parking_lot::Mutex;
use url::Url;

pub use links::Links;
pub use spread::{Slice, is_spread};
pub use worker::service;

use super::error::RETRY;
use super::{Progress, SqlError, ViewTable};

const ANSWER_WITHIN: Duration = Duration::from_secs(3);
const READY_PATH: &str = "/ready";
/// With a query's id, it stops what is left of that query, and gives its progress.
const END_PATH: &str = "/end/";
const QUERY_HEADER: &str = "lakeview-query";

pub struct Cluster {
    links: Links,
    /// Each with what was wrong with it when it was last asked.
    workers: Vec<(Url, Mutex<Option<String>>)>,
}

/// The workers of one run of a query.
pub(super) struct Crew {
    links: Links,
    query: String,
    /// Each with a token that tells its process from a later one.
    members: Vec<(Url, bytes::Bytes)>,
}

impl Cluster {
    pub fn new(links: Links, workers: Vec<Url>) -> Self {
        Self { links, workers: workers.into_iter().map(|url| (url, Mutex::default())).collect() }
    }

    /// Makes the state spread a query on these views. `None` if there is none, or no worker answers.
    pub(super) async fn enlist(&self, state: &mut SessionState, views: &[Arc<ViewTable>]) -> Result<Option<Crew>> {
        let lakes: Vec<_> = views.iter().map(|table| table.lake.clone()).collect();
        if lakes.is_empty() {
            return Ok(None);
        }
        let answers = join_all(self.workers.iter().map(|(url, _)| self.links.ask(url, READY_PATH))).await;
        let (mut members, mut problems) = (Vec::new(), Vec::new());
        for ((url, known), answer) in self.workers.iter().zip(answers) {
            let problem = answer.as_ref().err().cloned();
            if std::mem::replace(&mut *known.lock(), problem.clone()).is_some() != problem.is_some() {
                match &problem {
                    Some(problem) => tracing::warn!("queries go on without it: {problem}"),
                    None => tracing::info!("the worker {} takes queries again", url.authority()),
                }
            }
            problems.extend(problem);
            members.extend(answer.map(|token| (url.clone(), token)));
        }
        if members.is_empty() {
            Progress::of(state.config()).warn(format!("the query ran without workers: {}", problems.join("; ")));
            return Ok(None);
        }
        let crew = Crew { links: self.links.clone(), query: format!("{:032x}", rand::random::<u128>()), members };
        *state = spread::over(&crew, state.clone(), lakes)?;
        Ok(Some(crew))
    }
}

impl Crew {
    /// The error to give in place of the query's own, if a worker has gone since the query began.
    pub async fn loss(&self) -> Option<SqlError> {
        let answers = join_all(self.members.iter().map(|(url, _)| self.links.ask(url, READY_PATH))).await;
        let ((lost, _), _) = self.members.iter().zip(answers).find(|((_, token), now)| now.as_ref() != Ok(token))?;
        let problem =
            format!("the worker {} was lost while the query ran; run it again, on those left", lost.authority());
        Some(SqlError::new(RETRY, problem))
    }

    /// Adds what the workers' scans have done, and which files they have skipped.
    pub async fn report_to(mut self, progress: &Progress) {
        let path = format!("{END_PATH}{}", self.query);
        let members = std::mem::take(&mut self.members);
        for answer in join_all(members.iter().map(|(url, _)| self.links.ask(url, &path))).await {
            match answer.and_then(|json| serde_json::from_slice(&json).map_err(|error| error.to_string())) {
                Ok(tally) => progress.add(tally),
                Err(problem) => progress.warn(format!("files may have been skipped without a warning: {problem}")),
            }
        }
    }
}

/// A join that gives no rows for long would not notice that nobody reads them.
impl Drop for Crew {
    fn drop(&mut self) {
        for (url, _) in self.members.drain(..) {
            let (links, path) = (self.links.clone(), format!("{END_PATH}{}", self.query));
            tokio::spawn(async move { links.ask(&url, &path).await });
        }
    }
}
