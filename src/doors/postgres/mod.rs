//! The PostgreSQL wire protocol.
//!
//! `pgwire` gives the messages, TLS and SCRAM. The conversation is our own, so that each client has its own session,
//! cursors take parameters, a client that leaves stops its scan, and rows go from Arrow straight into the socket's buffer.

mod catalog;
mod command;
mod connection;
mod extended;
mod parameters;
mod rows;
mod settings;
mod sign_in;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use pgwire::api::RandomPidSecretKeyGenerator;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use connection::Connection;
use sign_in::Accounts;
use wire::Canceller;

use crate::catalog::User;
use crate::sql::{Engine, SqlError};

const MOST_CONNECTIONS: usize = 1000;
const MOST_SIGNING_IN: usize = 400;
const SIGN_IN_WITHIN: Duration = Duration::from_secs(30);

struct Server {
    engine: Engine,
    accounts: Arc<Accounts>,
    tls: Option<TlsAcceptor>,
    needs_tls: bool,
    room: Semaphore,
    /// For clients that have not signed in yet, so that they cannot use up the process's files.
    lobby: Semaphore,
    keys: Arc<RandomPidSecretKeyGenerator>,
    /// By the process id and key that each client was given.
    cancellers: Mutex<HashMap<(i32, Bytes), Canceller>>,
}

pub async fn serve(
    listener: TcpListener,
    engine: Engine,
    users: Vec<User>,
    tls: Option<rustls::ServerConfig>,
    needs_tls: bool,
) {
    let server = Arc::new(Server {
        engine,
        accounts: Arc::new(Accounts::new(users)),
        tls: tls.map(|mut config| {
            config.alpn_protocols = vec![b"postgresql".to_vec()];
            Arc::new(config).into()
        }),
        needs_tls,
        room: Semaphore::new(MOST_CONNECTIONS),
        lobby: Semaphore::new(MOST_SIGNING_IN),
        keys: Arc::default(),
        cancellers: Mutex::default(),
    });
    super::accept(listener, |socket| server.clone().converse(socket)).await;
}

impl Server {
    async fn converse(self: Arc<Self>, socket: TcpStream) {
        let Ok(waiting) = self.lobby.try_acquire() else { return };
        let Ok(Some((mut wire, account))) = tokio::time::timeout(SIGN_IN_WITHIN, sign_in::sign_in(&self, socket)).await
        else {
            return;
        };
        drop(waiting);
        let Ok(_room) = self.room.try_acquire() else {
            let problem = format!("lakeview has {MOST_CONNECTIONS} connections already; close some, and try again");
            return wire.end_with(SqlError::new("53300", problem)).await;
        };
        let session = match account.session.get_or_try_init(|| catalog::session(&self.engine, &account.user)).await {
            Ok(session) => session.fork(),
            Err(error) => return wire.end_with(error).await,
        };
        let _registered = Registered { server: &self, key: wire.key() };
        self.cancellers.lock().insert(wire.key(), wire.canceller.clone());
        Connection::new(wire, session).run().await;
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
