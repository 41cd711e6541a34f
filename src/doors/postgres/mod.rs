//! The PostgreSQL wire protocol.
//!
//! `pgwire` gives the messages and TLS. The conversation is our own, so that each client has its own session,
//! cursors take parameters, a client that leaves stops its scan, and rows go from Arrow straight into the socket's buffer.

mod catalog;
mod command;
mod connection;
mod copy;
mod extended;
mod rows;
mod settings;
mod sign_in;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use pgwire::api::RandomPidSecretKeyGenerator;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use connection::Connection;
use wire::Canceller;

use super::access::SIGN_IN_WITHIN;
use super::{Access, Listener};

struct Server {
    access: Arc<Access>,
    tls: Option<TlsAcceptor>,
    needs_tls: bool,
    keys: RandomPidSecretKeyGenerator,
    /// By the process id and key that each client was given.
    cancellers: Mutex<HashMap<(i32, Bytes), Canceller>>,
}

pub async fn serve(listener: Listener, access: Arc<Access>) {
    let (tls, needs_tls) = (listener.acceptor(&[b"postgresql"]), listener.needs_tls);
    let server = Arc::new(Server { access, tls, needs_tls, keys: Default::default(), cancellers: Mutex::default() });
    super::accept(listener.socket, |socket| server.clone().converse(socket)).await;
}

impl Server {
    async fn converse(self: Arc<Self>, socket: TcpStream) {
        let Some(waiting) = self.access.enter_lobby() else { return };
        let signing_in = tokio::time::timeout(SIGN_IN_WITHIN, sign_in::sign_in(&self, socket));
        let Ok(Some((mut wire, (account, _seat, settings)))) = signing_in.await else { return };
        drop(waiting);
        let views = self.access.views();
        let session = match catalog::session(&self.access, &views, &account).await {
            Ok(session) => session,
            Err(error) => return wire.end_with(error).await,
        };
        let _registered = Registered { server: &self, key: wire.key() };
        self.cancellers.lock().insert(wire.key(), wire.canceller.clone());
        wire.most_message_bytes = self.access.limits.request_bytes;
        Connection::new(wire, self.access.clone(), account, views, session, settings).run().await;
    }
}

struct Registered<'a> {
    server: &'a Server,
    key: (i32, Bytes),
}

impl Drop for Registered<'_> {
    fn drop(&mut self) {
        self.server.cancellers.lock().remove(&self.key);
    }
}
