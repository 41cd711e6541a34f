//! Makes a task that always has rows ready let go of its thread now and then, so that it can be stopped.
//!
//! DataFusion's own wrapper spends a part of the task's turn before it asks its input. In a plan with more than 128 of them
//! inside each other the turn is over before the innermost is reached, and the query spins for ever.

use std::task::{Context, Poll, Waker, ready};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::task::coop::poll_proceed;

pub fn cooperative(
    schema: SchemaRef,
    mut batches: BoxStream<'static, Result<RecordBatch>>,
) -> SendableRecordBatchStream {
    let batches = stream::poll_fn(move |task| {
        // Dropping this gives back what it took.
        drop(ready!(poll_proceed(task)));
        let batch = ready!(batches.poll_next_unpin(task));
        spend_part_of_turn();
        Poll::Ready(batch)
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}

pub fn spend_part_of_turn() {
    if let Poll::Ready(work) = poll_proceed(&mut Context::from_waker(Waker::noop())) {
        work.made_progress();
    }
}
