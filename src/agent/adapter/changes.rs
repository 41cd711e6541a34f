//! `StreamChanges`: a subscription that lasts as long as the call, with the caller as its target.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{mpsc, watch};
use tokio::task::block_in_place;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use super::proto::file_change::Kind;
use super::proto::stream_changes_request::Message as Asked;
use super::proto::stream_changes_response::Message as Told;
use super::{Adapter, Agent, in_ipc, proto};
use crate::doors::Account;
use crate::subscription::{Allowed, Inbox, Order, Standing};
use crate::target::Destination;
use crate::target::stream::{Consumer, Ends, LEDGERS_PER_USER, Message, SentFile, Started};

/// In the state directory.
const LEDGERS: &str = "streams";
/// Clients take 4 MiB unless they are told otherwise.
const MESSAGE_BYTES: usize = 2 << 20;

/// Lets go of expired resume tokens, for ever.
pub async fn sweep(agent: Arc<Agent>) {
    loop {
        let lifetime = agent.access.limits.delta_link;
        // A stream that runs touches its ledger every few seconds.
        block_in_place(|| Consumer::sweep(&agent.state_directory.join(LEDGERS), lifetime.max(Duration::from_secs(5))));
        tokio::time::sleep(lifetime.min(Duration::from_secs(60))).await;
    }
}

fn file_change(SentFile { path, drops_rows, is_replaced, fault }: SentFile) -> proto::FileChange {
    let kind = match (is_replaced, drops_rows) {
        (true, _) => Kind::Replace,
        (false, true) => Kind::Remove,
        (false, false) => Kind::Reject,
    };
    proto::FileChange { file: path, kind: kind.into(), reason: fault.unwrap_or_default() }
}

fn row_messages(rows: &RecordBatch) -> Result<Vec<Told>, Status> {
    let (bytes, half) = (in_ipc(rows.schema_ref(), Some(rows))?, rows.num_rows() / 2);
    if bytes.len() <= MESSAGE_BYTES || half == 0 {
        return Ok(vec![Told::Rows(bytes)]);
    }
    Ok([row_messages(&rows.slice(0, half))?, row_messages(&rows.slice(half, rows.num_rows() - half))?].concat())
}

fn told(message: Message) -> Result<Vec<Told>, Status> {
    Ok(vec![match message {
        Message::Files(files) => Told::Files(proto::Files { changes: files.into_iter().map(file_change).collect() }),
        Message::Rows(rows) => return row_messages(&rows),
        Message::End { resume_token } => Told::End(proto::End { resume_token }),
        Message::CaughtUp => Told::CaughtUp(proto::CaughtUp {}),
    }])
}

/// Ends when the consumer has closed its side.
async fn take_acknowledgements(
    mut requests: Streaming<proto::StreamChangesRequest>,
    latest: watch::Sender<String>,
) -> Result<(), Status> {
    while let Some(request) = requests.message().await? {
        let Some(Asked::Ack(token)) = request.message else {
            return Err(Status::invalid_argument("after start, send only ack"));
        };
        latest.send_replace(token);
    }
    Ok(())
}

/// Tells of the first time that it has caught up, and ends when it can go no further.
async fn accompany(inbox: &Inbox, order: Order, consumer: &Consumer) -> Status {
    while inbox.order(order.clone()).await.is_err() && inbox.standing().is_active() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    if inbox.standing().is_active() {
        consumer.tell_caught_up().await;
    }
    let figures = inbox.stands_still().await;
    match figures.standing {
        Standing::Replaced => Status::aborted("another stream has resumed from this consumer's token"),
        _ if inbox.view().is_ok_and(|view| !consumer.has_columns_of(&view)) => {
            Status::out_of_range(figures.problem.unwrap_or_default())
        }
        _ => Status::failed_precondition(figures.problem.unwrap_or_default()),
    }
}

impl Adapter {
    pub(super) async fn changes(
        &self,
        account: &Account,
        mut requests: Streaming<proto::StreamChangesRequest>,
    ) -> Result<BoxStream<'static, Result<proto::StreamChangesResponse, Status>>, Status> {
        let Some(Asked::Start(start)) = requests.message().await?.and_then(|first| first.message) else {
            return Err(Status::invalid_argument("send start first"));
        };
        let (agent, table) = (&self.0, self.table(account, &start.view).await?);
        let view = &table.view().ok_or_else(|| Status::invalid_argument("a SQL view can only be queried"))?.view;
        let source = agent
            .access
            .views()
            .engine
            .catalog
            .source(&table.source)
            .cloned()
            .ok_or(Status::not_found("the source is gone"))?;

        let ((messages, mut outgoing), (latest, acknowledged)) = (mpsc::channel(2), watch::channel(String::new()));
        let directory = agent.state_directory.join(LEDGERS);
        let ends = Ends { messages, acknowledged };
        let started = block_in_place(|| {
            Consumer::start(&directory, &start.resume_token, &account.user.name, &source.lake, view, ends)
        });
        let consumer: Arc<Consumer> = match started.map_err(|error| Status::unavailable(error.to_string()))? {
            Started::Consumer(consumer) => consumer.into(),
            Started::Expired => {
                return Err(Status::out_of_range(
                    "the resume token is lost or expired, or the view's columns have changed; empty the copy, and start afresh",
                ));
            }
            Started::NoRoom => {
                return Err(Status::resource_exhausted(format!(
                    "a user may have {LEDGERS_PER_USER} streams open; end one"
                )));
            }
        };

        let (name, destination) =
            (format!("the stream of {} to {}", start.view, account.user.name), Destination::Stream(consumer.clone()));
        let (subscription, queue) = (agent.config.subscription(name, &source, &table.name, destination, true))
            .map_err(|error| Status::failed_precondition(format!("{error:#}")))?;
        let (inbox, run) = subscription.start();
        agent.send_events_to(&inbox, queue);
        let order = Order { command: None, allowed: Allowed::any_loss(start.allow_mass_delete) };
        let ended = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::select! {
                // The order must be placed before the first listing.
                biased;
                status = accompany(&inbox, order, &consumer) => Err(status),
                closed = take_acknowledgements(requests, latest) => closed,
                () = run => Ok(()),
            }
        }));
        let ending = stream::once(ended).filter_map(|ended| async {
            ended.unwrap_or_else(|error| Err(Status::internal(error.to_string()))).err().map(Err)
        });
        let messages = stream::poll_fn(move |context| outgoing.poll_recv(context)).map(told);
        let messages = messages
            .map_ok(|all| stream::iter(all).map(|told| Ok(proto::StreamChangesResponse { message: Some(told) })));
        Ok(messages.try_flatten().chain(ending).boxed())
    }
}
