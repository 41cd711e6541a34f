//! What a worker answers: the library's service for plans, and two questions of the agent's.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Path, Request};
use axum::middleware::{self, Next};
use axum::routing::post;
use axum::{Json, Router};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion_distributed::{DistributedExt, Worker, WorkerQueryContext};
use futures::TryFutureExt;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;

use super::codec::Codec;
use super::{END_PATH, Links, QUERY_HEADER, READY_PATH};
use crate::lake::Lake;
use crate::sql::governor::Governor;
use crate::sql::{Progress, Resources, execution, functions};

/// How long the progress of a query that has ended here waits for the agent to ask.
const KEPT_FOR: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
struct Query {
    progress: Arc<Progress>,
    governor: Governor,
}

/// By their ids, each with when it was last seen running.
#[derive(Default)]
struct Queries(Mutex<HashMap<String, (Query, Instant)>>);

impl Queries {
    fn join(&self, id: &str, query_memory: usize) -> Query {
        let mut queries = self.0.lock();
        queries.retain(|_, (query, seen)| {
            if Arc::strong_count(&query.progress) > 1 {
                *seen = Instant::now();
            }
            seen.elapsed() < KEPT_FOR
        });
        let new = || (Query { progress: Arc::default(), governor: Governor::new(query_memory) }, Instant::now());
        queries.entry(id.to_owned()).or_insert_with(new).0.clone()
    }

    fn end(&self, id: &str) -> Arc<Progress> {
        let query = self.0.lock().remove(id).map(|(query, _)| query).unwrap_or_default();
        query.governor.stop();
        query.progress
    }
}

/// With the functions that the query's plan may call.
pub(super) fn state(mut builder: SessionStateBuilder) -> SessionState {
    builder.scalar_functions().get_or_insert_default().extend(functions::for_workers());
    builder.aggregate_functions().get_or_insert_default().extend(functions::accumulators::for_workers());
    builder.build()
}

/// Plans run on `computing`, and all else on the caller's runtime.
pub fn service(links: Links, lakes: Vec<Lake>, resources: Resources, computing: Handle) -> Router {
    let (codec, queries) = (Codec::new(lakes, resources.cache), Arc::<Queries>::default());
    let (to_others, joined) = (links.clone(), queries.clone());
    let begin = move |WorkerQueryContext { mut builder, headers }| {
        let id = headers.get(QUERY_HEADER).and_then(|id| id.to_str().ok()).unwrap_or_default();
        let Query { progress, governor } = joined.join(id, resources.query_memory);
        let config = builder.config().get_or_insert_default();
        config.set_extension(progress);
        let runtime = execution::limit(config, &governor, resources.total_memory.clone())?;
        let builder = builder.with_runtime_env(runtime).with_distributed_channel_resolver(to_others.clone());
        Ok(state(builder.with_distributed_user_codec(codec.clone())))
    };
    let worker = Worker::from_session_builder(move |context| std::future::ready(begin(context)));
    let process = rand::random::<u64>().to_string();
    Routes::new(worker.into_worker_server())
        .prepare()
        .into_axum_router()
        .layer(middleware::from_fn(move |request: Request, next: Next| {
            AbortOnDropHandle::new(computing.spawn(next.run(request))).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
        }))
        .route(READY_PATH, post(process))
        .route(
            &format!("{END_PATH}{{query}}"),
            post(async move |Path(query): Path<String>| Json(queries.end(&query).tally())),
        )
        .layer(middleware::from_fn(move |request: Request, next: Next| {
            let admitted = links.admit(request.headers());
            async move {
                admitted?;
                Ok::<_, StatusCode>(next.run(request).await)
            }
        }))
}
