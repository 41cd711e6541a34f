//! A request's body that is read to its end, even if the answer did not need it.
//!
//! hyper closes an HTTP/1 connection whose last body is unread, without saying so in the answer. A client that has been
//! refused would then lose its next request, such as the same one with a password.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::access::SIGN_IN_WITHIN;

pub struct DrainedBody {
    /// `None` only while it is dropped.
    body: Option<Incoming>,
    /// The most bytes that are read just to be thrown away.
    most_drained: usize,
}

impl DrainedBody {
    pub fn new(body: Incoming, most_drained: usize) -> Self {
        Self { body: Some(body), most_drained }
    }
}

impl Body for DrainedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

impl Drop for DrainedBody {
    fn drop(&mut self) {
        if let Some(body) = self.body.take().filter(|body| self.most_drained > 0 && !body.is_end_stream()) {
            let draining = axum::body::to_bytes(axum::body::Body::new(body), self.most_drained);
            tokio::spawn(tokio::time::timeout(SIGN_IN_WITHIN, draining));
        }
    }
}
