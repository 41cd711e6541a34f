//! OData 4.0, in JSON, with one service for each source at `/odata/SOURCE/`.

mod delta;
mod entities;
mod expression;
mod model;
mod options;
mod pages;
mod results;
mod tokens;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::json;

use delta::Deltas;
use entities::{Entities, Feed, Writer, in_url};
use expression::Parser;
use model::EntitySet;
use options::{Format, Metadata, Options};
use pages::{DEFAULT_PAGE_ROWS, Heading, Paged};
use results::Results;
use tokens::{malformed, unsupported};

use super::{Access, http as web};
use crate::read::{ReadError, Spool};
use crate::sql::error::{NO_DATA, NO_SUCH_TABLE};
use crate::sql::{Rows, Session, SqlError};

const SWEEP_EVERY: Duration = Duration::from_secs(5);

struct Service {
    access: Arc<Access>,
    results: Results,
    deltas: Arc<Deltas>,
    trusts_proxy: bool,
}

/// Delta links are kept in `directory`. The future lets go of expired links, for ever.
pub fn router(access: Arc<Access>, directory: PathBuf, trusts_proxy: bool) -> (Router, impl Future<Output = ()>) {
    let deltas = Arc::new(Deltas { directory, lifetime: access.limits.delta_link });
    let service = Arc::new(Service { results: Results::new(access.limits.next_link), access, deltas, trusts_proxy });
    let router = Router::new().route("/odata/{*path}", axum::routing::any(respond)).with_state(service.clone());
    (router, async move {
        loop {
            tokio::time::sleep(SWEEP_EVERY.min(service.results.lifetime)).await;
            service.results.sweep().await;
            tokio::task::block_in_place(|| service.deltas.sweep("", usize::MAX));
        }
    })
}

async fn respond(State(service): State<Arc<Service>>, request: Parts) -> Response {
    let mut response = service.answer(&request).await.unwrap_or_else(IntoResponse::into_response);
    response.headers_mut().insert("odata-version", HeaderValue::from_static("4.0"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn json_response(format: Format, body: impl IntoResponse) -> Response {
    let level = match format.metadata {
        Metadata::None => "none",
        Metadata::Minimal => "minimal",
        Metadata::Full => "full",
    };
    let kind = format!(
        "application/json;odata.metadata={level};IEEE754Compatible={};charset=utf-8",
        format.quotes_long_numbers
    );
    ([(CONTENT_TYPE, kind)], body).into_response()
}

/// One request for one entity set.
struct Call<'a> {
    service: &'a Service,
    user: &'a str,
    session: Session,
    /// The service's URL, which ends in a slash.
    root: String,
    set: EntitySet,
    options: Options,
    format: Format,
}

impl Service {
    async fn answer(&self, request: &Parts) -> Result<Response, SqlError> {
        let account = web::sign_in(&request.headers, &request.extensions).await?;
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            let refusal = SqlError::new(crate::sql::error::READ_ONLY, "lakeview is read-only, and takes only GET");
            return Ok((StatusCode::METHOD_NOT_ALLOWED, [("allow", "GET, HEAD")], refusal).into_response());
        }
        if request.headers.contains_key("odata-isolation") {
            return Ok((StatusCode::PRECONDITION_FAILED, unsupported("snapshots across files")).into_response());
        }
        let (session, options, user) =
            (self.access.session(&account).await?, Options::parse(request)?, &account.user.name);
        let path = percent_decode_str(&request.uri.path()["/odata/".len()..]).decode_utf8().map_err(malformed)?;
        let (source, resource) = path.split_once('/').unwrap_or((&path, ""));
        let root = format!("{}/odata/{}/", web::origin(request, self.trusts_proxy), in_url(source));
        let source = &crate::text::sql_name(source);
        if session.context.catalog(crate::sql::DATABASE).and_then(|database| database.schema(source)).is_none() {
            return Err(SqlError::new(NO_SUCH_TABLE, format!("there is no source {source} with views for this user")));
        } else if resource == "$metadata" {
            let xml = model::metadata(&EntitySet::all(&session, source)).map_err(malformed)?;
            return Ok(([(CONTENT_TYPE, "application/xml;charset=utf-8")], xml).into_response());
        } else if resource.starts_with('$') {
            return Err(unsupported(resource));
        }
        let (name, rest) = resource.split_at(resource.find(['(', '/']).unwrap_or(resource.len()));
        if rest == "/$count" {
            let count = options.selection.count(&session, &EntitySet::find(&session, source, name)?).await?;
            return Ok(count.to_string().into_response());
        }
        let Some(format) = options.json_format() else {
            return Ok((StatusCode::NOT_ACCEPTABLE, unsupported("any format but JSON")).into_response());
        };
        if resource.is_empty() {
            let sets = EntitySet::all(&session, source).into_iter();
            let sets: Vec<_> =
                sets.map(|set| json!({"name": set.name, "kind": "EntitySet", "url": in_url(&set.name)})).collect();
            return Ok(json_response(
                format,
                format!(r#"{{"@odata.context":{},"value":{}}}"#, json!(format!("{root}$metadata")), json!(sets)),
            ));
        } else if let Some(token) = &options.skip_token {
            let (result, number) = self.results.find(user, token)?;
            let page = page(&mut *result.lock().await, number, &options).await;
            // The link's time runs from the page's end.
            return self.results.find(user, token).and(page);
        }
        let call =
            Call { service: self, user, set: EntitySet::find(&session, source, name)?, session, root, options, format };
        match rest.strip_prefix('(').and_then(|open| open.strip_suffix(')')) {
            _ if ["", "/", "()"].contains(&rest) => call.collection().await,
            Some(key) => call.entity(key).await,
            None => Err(unsupported(format_args!("the path {resource}; ask for an entity set, or for one entity"))),
        }
    }
}

async fn page(result: &mut Paged, number: usize, options: &Options) -> Result<Response, SqlError> {
    result.heading.page_rows = options.page_rows.unwrap_or(result.heading.page_rows);
    let mut response = json_response(result.heading.format, result.page(number).await?);
    let mut applied: Vec<String> = options.page_rows.iter().map(|rows| format!("odata.maxpagesize={rows}")).collect();
    applied.extend(result.heading.delta_token.iter().map(|_| "odata.track-changes".to_owned()));
    if let Some(applied) = applied.join(", ").parse().ok().filter(|_| !applied.is_empty()) {
        response.headers_mut().insert("preference-applied", applied);
    }
    Ok(response)
}

impl Call<'_> {
    fn context(&self, suffix: &str) -> Result<Option<String>, SqlError> {
        let context = format!("{}$metadata#{}{suffix}", self.root, self.options.selection.context(&self.set)?);
        Ok(Some(context).filter(|_| self.format.metadata != Metadata::None))
    }

    fn writer(&self, format: Format) -> Result<Writer, SqlError> {
        Ok(Writer::new(&self.root, &self.set, &self.options.selection.properties(&self.set)?, format))
    }

    async fn entity(self, key: &str) -> Result<Response, SqlError> {
        let Self { session, set, options, .. } = &self;
        let condition = Parser::new(key, set, &options.selection.aliases)?.key()?;
        let feed = self.writer(self.format)?.feed(options.rows(session, set, None, Some(condition), true).await?);
        let found = feed.try_filter(|entities| std::future::ready(!entities.ends.is_empty())).try_next().await?;
        let entity =
            found.ok_or_else(|| SqlError::new(NO_DATA, format!("{} has no entity with this key", set.name)))?;
        let context = self.context("/$entity")?.map(|context| format!(r#""@odata.context":{},"#, json!(context)));
        Ok(json_response(
            self.format,
            [b"{", context.unwrap_or_default().as_bytes(), &entity.text[2..entity.ends[0]]].concat(),
        ))
    }

    async fn collection(mut self) -> Result<Response, SqlError> {
        let (deltas, view) = (&self.service.deltas, self.set.table.view());
        let earlier = match (&self.options.delta_token, view) {
            (Some(token), Some(view)) => Some(deltas.open(self.user, view, token)?),
            (Some(_), None) => return Err(unsupported("changes to a SQL view")),
            (None, _) => None,
        };
        if let Some(earlier) = &earlier {
            let (selection, page_rows) = (earlier.selection.clone(), self.options.page_rows);
            self.options = Options { selection, page_rows, tracks_changes: true, ..Options::default() };
        }
        let Self { session, set, options: options @ Options { selection, .. }, .. } = &self;
        let context = self.context(if earlier.is_some() { "/$delta" } else { "" })?;
        let (url, is_limited) =
            (format!("{}{}", self.root, in_url(&set.name)), options.top.is_some() || options.skip > 0);

        // Which rows pass a filter that reads the clock changes without any file changing.
        let reads_clock = selection.condition(set)?.is_some_and(|condition| condition.to_string().contains("now()"));
        let (tracker, files) = match view.filter(|_| options.tracks_changes && !reads_clock) {
            Some(view) => Some(deltas.track(self.user, view, selection, earlier).await?).unzip(),
            None => (None, None),
        };
        let mut rows = options.rows(session, set, files, selection.condition(set)?, tracker.is_none()).await?;
        let count = match (options.counts, is_limited) {
            (false, _) => None,
            (true, true) => Some(selection.count(session, set).await?),
            (true, false) => Some(count_ahead(&mut rows).await?),
        };
        let delta_token = tracker.as_ref().map(|tracker| tracker.token.clone());
        let feed = match tracker {
            None => self.writer(self.format)?.feed(rows),
            Some(tracker) => {
                // Changes cannot be applied without ids.
                let metadata =
                    if self.format.metadata == Metadata::None { Metadata::Minimal } else { self.format.metadata };
                let deleted = format!("{}$metadata#{}/$deletedEntity", self.root, set.name);
                let feed = tracker.feed(rows, self.writer(Format { metadata, ..self.format })?, deleted);
                if is_limited { limited(feed, options.skip, options.top) } else { feed }
            }
        };
        let heading = Heading { url, context, count, delta_token, format: self.format, page_rows: DEFAULT_PAGE_ROWS };
        let mut result = Paged::new(heading, feed, session.progress.clone());
        let first = page(&mut result, 0, options).await?;
        self.service.results.keep(self.user, result).await;
        Ok(first)
    }
}

/// Reads all the rows ahead, so that their count is that of the very rows that the pages have.
async fn count_ahead(rows: &mut Rows) -> Result<u64, SqlError> {
    let (mut spool, mut count) = (Spool::default(), 0);
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows() as u64;
        spool.push(batch).map_err(ReadError::spooling)?;
    }
    *rows = futures::stream::iter(spool.finish()).err_into().boxed();
    Ok(count)
}

/// `$skip` and `$top` for a feed that must run to its end, since its delta link is for all of its rows.
fn limited(feed: Feed, mut skip: usize, top: Option<usize>) -> Feed {
    let mut room = top.unwrap_or(usize::MAX);
    let cut = move |Entities { text, ends }| {
        let (skipped, kept) = ends.split_at(skip.min(ends.len()));
        let (start, kept) = (skipped.last().copied().unwrap_or(0), &kept[..room.min(kept.len())]);
        (skip, room) = (skip - skipped.len(), room - kept.len());
        Entities { text: text[start..].to_vec(), ends: kept.iter().map(|end| end - start).collect() }
    };
    feed.map_ok(cut).boxed()
}
