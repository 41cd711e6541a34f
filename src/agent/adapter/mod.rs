//! The gRPC service of `proto/lakeview.proto`.

mod changes;

#[allow(clippy::all, reason = "it is generated")]
mod proto {
    tonic::include_proto!("lakeview.v1");
}

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::writer::StreamWriter;
use futures::stream::BoxStream;
use tonic::{Request, Response, Status, Streaming};

pub use changes::sweep;
use proto::adapter_server::AdapterServer;
use proto::control_subscription_request::Order;

use super::Agent;
use super::orders::place;
use super::status::SubscriptionStatus;
use crate::doors::Account;
use crate::doors::grpc::sign_in;
use crate::sql::{self, SqlError, Table};
use crate::target::Command;

pub struct Adapter(Arc<Agent>);

pub fn service(agent: Arc<Agent>) -> AdapterServer<Adapter> {
    let most_bytes = agent.access.limits.request_bytes;
    AdapterServer::new(Adapter(agent)).max_decoding_message_size(most_bytes)
}

type Answer<T> = Result<Response<T>, Status>;

fn in_ipc(schema: &Schema, rows: Option<&RecordBatch>) -> Result<bytes::Bytes, SqlError> {
    let mut writer = StreamWriter::try_new(Vec::new(), schema)?;
    rows.into_iter().try_for_each(|rows| writer.write(rows))?;
    Ok(writer.into_inner()?.into())
}

fn describe(table: &Table) -> Result<proto::View, SqlError> {
    let columns = table.fixed_schema.fields().iter().map(|field| proto::Column {
        name: field.name().clone(),
        datatype: sql::datatype(field).map_or_else(|| field.data_type().to_string(), |datatype| datatype.to_string()),
        description: sql::description(field).unwrap_or_default().into(),
    });
    Ok(proto::View {
        name: format!("{}.{}", table.source, table.name),
        description: table.description.clone().unwrap_or_default(),
        columns: columns.collect(),
        arrow_schema: in_ipc(&table.fixed_schema, None)?,
        has_changes: table.view().is_some(),
    })
}

async fn as_admin<T>(request: Request<T>) -> Result<T, SqlError> {
    let (account, message) = sign_in(request).await?;
    account.check_admin().map(|()| message)
}

impl Adapter {
    async fn table(&self, account: &Account, written: &str) -> Result<Arc<Table>, SqlError> {
        self.0.access.session(account).await?.table(written)
    }
}

#[tonic::async_trait]
impl proto::adapter_server::Adapter for Adapter {
    type StreamChangesStream = BoxStream<'static, Result<proto::StreamChangesResponse, Status>>;

    async fn list_views(&self, request: Request<proto::ListViewsRequest>) -> Answer<proto::ListViewsResponse> {
        let session = self.0.access.session(&sign_in(request).await?.0).await?;
        let views = session.tables().map(|table| describe(table)).collect::<Result<_, _>>()?;
        Ok(Response::new(proto::ListViewsResponse { views }))
    }

    async fn describe_view(&self, request: Request<proto::DescribeViewRequest>) -> Answer<proto::View> {
        let (account, asked) = sign_in(request).await?;
        Ok(Response::new(describe(&*self.table(&account, &asked.view).await?)?))
    }

    async fn list_subscriptions(
        &self,
        request: Request<proto::ListSubscriptionsRequest>,
    ) -> Answer<proto::ListSubscriptionsResponse> {
        as_admin(request).await?;
        let subscriptions = self.0.subscriptions.iter().map(|inbox| {
            let SubscriptionStatus { name, view, state, problem, files, pending, rejects, lag_seconds, .. } =
                SubscriptionStatus::of_running(inbox);
            proto::Subscription {
                name,
                view,
                state,
                problem: problem.unwrap_or_default(),
                files,
                pending,
                rejects,
                lag_seconds,
            }
        });
        Ok(Response::new(proto::ListSubscriptionsResponse { subscriptions: subscriptions.collect() }))
    }

    async fn control_subscription(
        &self,
        request: Request<proto::ControlSubscriptionRequest>,
    ) -> Answer<proto::ControlSubscriptionResponse> {
        let asked = as_admin(request).await?;
        let command = match asked.order() {
            Order::Unspecified => return Err(Status::invalid_argument("give an order")),
            Order::Queue => Command::Queue,
            Order::Distribute => Command::Distribute,
            Order::Suspend => Command::Suspend,
            Order::Resume => Command::Resume,
            Order::Reset => Command::Reset { discards_history: asked.discard_history },
        };
        let placed = place(&self.0.subscriptions, Some(&asked.name), &command.into());
        let reports = placed.map_err(|error| Status::not_found(error.to_string()))?.await;
        let summary = reports.into_iter().map(|report| report.answer).collect::<Result<_, _>>();
        Ok(Response::new(proto::ControlSubscriptionResponse { summary: summary.map_err(Status::failed_precondition)? }))
    }

    async fn stream_changes(
        &self,
        request: Request<Streaming<proto::StreamChangesRequest>>,
    ) -> Answer<Self::StreamChangesStream> {
        let (account, requests) = sign_in(request).await?;
        self.changes(&account, requests).await.map(Response::new)
    }
}
