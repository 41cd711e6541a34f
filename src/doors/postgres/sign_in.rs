//! From a new socket to a known user: TLS, and then SCRAM-SHA-256.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pgwire::api::auth::sasl::SASLAuthStartupHandler;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramAuth, gen_salted_password};
use pgwire::api::auth::{AuthSource, LoginInfo, Password, StartupHandler};
use pgwire::api::{ClientInfo, METADATA_USER, PgWireConnectionState};
use pgwire::error::{PgWireError, PgWireResult};
use pgwire::messages::PgWireFrontendMessage;
use ring::hmac;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use super::Server;
use super::settings::Reported;
use super::wire::Wire;
use crate::catalog::User;
use crate::sql::error::PROTOCOL_VIOLATION;
use crate::sql::{DATABASE, Session, SqlError};

const MOST_MESSAGE_BYTES: usize = 10_000;
const PAUSE_AFTER_WRONG_PASSWORD: Duration = Duration::from_millis(500);

pub struct Account {
    pub user: User,
    salted_password: Vec<u8>,
    /// What each of the user's connections starts from.
    pub session: OnceCell<Session>,
}

pub struct Accounts {
    by_name: HashMap<String, Account>,
    salt_key: hmac::Key,
}

impl std::fmt::Debug for Accounts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Accounts")
    }
}

impl Accounts {
    pub fn new(users: Vec<User>) -> Self {
        let mut accounts =
            Self { by_name: HashMap::new(), salt_key: hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>()) };
        for user in users {
            let salted_password = gen_salted_password(&user.password, &accounts.salt(&user.name), SCRAM_ITERATIONS);
            accounts.by_name.insert(user.name.clone(), Account { user, salted_password, session: OnceCell::new() });
        }
        accounts
    }

    /// A name that is nobody's has a steady salt too, so that the exchange does not tell who exists.
    fn salt(&self, name: &str) -> Vec<u8> {
        hmac::sign(&self.salt_key, name.as_bytes()).as_ref()[..16].to_vec()
    }
}

#[async_trait]
impl AuthSource for Accounts {
    async fn get_password(&self, login: &LoginInfo) -> PgWireResult<Password> {
        let name = login.user().unwrap_or_default();
        let known = self.by_name.get(name).map(|account| account.salted_password.clone());
        Ok(Password::new(Some(self.salt(name)), known.unwrap_or_else(|| rand::random::<[u8; 32]>().into())))
    }
}

/// `None` if the client was turned away, or came only to cancel another's statement.
pub async fn sign_in(server: &Server, socket: TcpStream) -> Option<(Wire, &Account)> {
    let mut wire = Wire::new(pgwire::tokio::server::negotiate_tls(socket, server.tls.clone()).await.ok()??);
    match exchange(server, &mut wire).await {
        Ok(account) => Some((wire, account?)),
        Err(error) => {
            wire.end_with(error).await;
            None
        }
    }
}

async fn exchange<'a>(server: &'a Server, wire: &mut Wire) -> Result<Option<&'a Account>, SqlError> {
    let scram = SASLAuthStartupHandler::new(Arc::new(Reported))
        .with_scram(ScramAuth::new(server.accounts.clone()))
        .with_pid_secret_key_generator(server.keys.clone());
    let user = |wire: &Wire| wire.socket.metadata().get(METADATA_USER).cloned().unwrap_or_default();
    while !matches!(wire.socket.state(), PgWireConnectionState::ReadyForQuery) {
        let message = wire.receive(MOST_MESSAGE_BYTES).await?;
        match &message {
            PgWireFrontendMessage::CancelRequest(request) => {
                if let Some(canceller) = server.cancellers.lock().get(&(request.pid, request.secret_key.to_bytes())) {
                    canceller.lock().cancel();
                }
                return Ok(None);
            }
            PgWireFrontendMessage::Startup(_) if server.needs_tls && !wire.socket.is_secure() => {
                return Err(SqlError::new("28000", "this listener takes only TLS connections; set sslmode=require"));
            }
            PgWireFrontendMessage::Startup(startup) => {
                if let Some(other) = startup.parameters.get("database").filter(|database| *database != DATABASE) {
                    return Err(SqlError::new(
                        "3D000",
                        format!("database \"{other}\" does not exist; connect to {DATABASE}"),
                    ));
                }
            }
            PgWireFrontendMessage::PasswordMessageFamily(_) => {}
            _ => return Err(SqlError::new(PROTOCOL_VIOLATION, "sign in first")),
        }
        match scram.on_startup(&mut wire.socket, message).await {
            Err(PgWireError::InvalidPassword(_)) => {
                // What was typed as the name is not logged, since that is sometimes a password.
                tracing::warn!("a sign-in from {} failed", wire.socket.socket_addr().ip());
                tokio::time::sleep(PAUSE_AFTER_WRONG_PASSWORD).await;
                return Err(SqlError::new(
                    "28P01",
                    format!("password authentication failed for user \"{}\"", user(wire)),
                ));
            }
            answered => answered.map_err(|error| SqlError::new(PROTOCOL_VIOLATION, error))?,
        }
    }
    Ok(server.accounts.by_name.get(&user(wire)))
}
