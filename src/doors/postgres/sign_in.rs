//! From a new socket to a known user: TLS, and then SCRAM-SHA-256 (RFC 5802).
//!
//! `pgwire` has the exchange too, but needs what would let its holder sign in, where we keep only a verifier.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use pgwire::api::auth::sasl::scram::random_nonce;
use pgwire::api::auth::{finish_authentication, protocol_negotiation};
use pgwire::api::{ClientInfo, PgWireConnectionState, PidSecretKeyGenerator};
use pgwire::messages::startup::{Authentication, PasswordMessageFamily};
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use super::Server;
use super::settings::Settings;
use super::wire::Wire;
use crate::doors::Account;
use crate::sql::error::PROTOCOL_VIOLATION;
use crate::sql::{DATABASE, SqlError};

/// With its place among the connections.
type SignedIn = (Arc<Account>, OwnedSemaphorePermit, Settings);

fn violation(problem: impl ToString) -> SqlError {
    SqlError::new(PROTOCOL_VIOLATION, problem)
}

/// `None` if the client was turned away, or came only to cancel another's statement.
pub async fn sign_in(server: &Server, socket: TcpStream) -> Option<(Wire, SignedIn)> {
    let mut wire = Wire::new(pgwire::tokio::server::negotiate_tls(socket, server.tls.clone()).await.ok()??);
    match exchange(server, &mut wire).await {
        Ok(signed_in) => Some((wire, signed_in?)),
        Err(error) => {
            wire.end_with(error).await;
            None
        }
    }
}

async fn exchange(server: &Server, wire: &mut Wire) -> Result<Option<SignedIn>, SqlError> {
    let startup = match wire.receive().await? {
        PgWireFrontendMessage::Startup(startup) => startup,
        PgWireFrontendMessage::CancelRequest(request) => {
            if let Some(canceller) = server.cancellers.lock().get(&(request.pid, request.secret_key.to_bytes())) {
                canceller.lock().cancel();
            }
            return Ok(None);
        }
        _ => return Err(violation("sign in first")),
    };
    if server.needs_tls && !wire.socket.is_secure() {
        return Err(SqlError::new("28000", "this listener takes only TLS connections; set sslmode=require"));
    } else if let Some(other) = startup.parameters.get("database").filter(|database| *database != DATABASE) {
        return Err(SqlError::new("3D000", format!("database \"{other}\" does not exist; connect to {DATABASE}")));
    }
    protocol_negotiation(&mut wire.socket, &startup).await.map_err(violation)?;
    wire.socket.set_state(PgWireConnectionState::AuthenticationInProgress);
    let account = scram(server, wire, startup.parameters.get("user").map_or("", String::as_str)).await?;
    let settings = Settings::at_start(&startup.parameters)?;
    let seat = server.access.enter_room()?;
    wire.flush().await?;
    let (process, key) = server.keys.generate(&wire.socket);
    wire.socket.set_pid_and_secret_key(process, key);
    finish_authentication(&mut wire.socket, &settings).await.map_err(violation)?;
    Ok(Some((account, seat, settings)))
}

async fn ask(wire: &mut Wire, question: Authentication) -> Result<PasswordMessageFamily, SqlError> {
    wire.send(PgWireBackendMessage::Authentication(question));
    match wire.receive().await? {
        PgWireFrontendMessage::PasswordMessageFamily(answer) => Ok(answer),
        _ => Err(violation("sign in first")),
    }
}

async fn scram(server: &Server, wire: &mut Wire, name: &str) -> Result<Arc<Account>, SqlError> {
    let malformed = || violation("the SCRAM message is malformed");
    let first = ask(wire, Authentication::SASL(vec!["SCRAM-SHA-256".into()])).await?;
    let first = first.into_sasl_initial_response().map_err(violation)?.data.unwrap_or_default();
    let first = std::str::from_utf8(&first).map_err(violation)?;
    // No channel binding is offered.
    let (header, bare) =
        first.split_at_checked(3).filter(|(header, _)| ["n,,", "y,,"].contains(header)).ok_or_else(malformed)?;
    let nonce =
        bare.split(',').find_map(|part| part.strip_prefix("r=")).ok_or_else(malformed)?.to_owned() + &random_nonce();

    let verifier = server.access.verifier(name);
    let challenge = format!("r={nonce},s={},i={}", BASE64_STANDARD.encode(&verifier.salt), verifier.iterations);
    let last = ask(wire, Authentication::SASLContinue(challenge.clone().into())).await?;
    let last = last.into_sasl_response().map_err(violation)?.data;
    let echo = format!("c={},r={nonce}", BASE64_STANDARD.encode(header));
    let proof = last.strip_prefix(format!("{echo},p=").as_bytes()).and_then(|proof| BASE64_STANDARD.decode(proof).ok());
    let proof = proof.ok_or_else(malformed)?;

    let proves = async { verifier.answer(&format!("{bare},{challenge},{echo}"), &proof) };
    let (account, answer) = server.access.try_guess(wire.socket.socket_addr().ip(), name, proves).await?;
    let answer = format!("v={}", BASE64_STANDARD.encode(answer));
    wire.send(PgWireBackendMessage::Authentication(Authentication::SASLFinal(answer.into())));
    Ok(account)
}
