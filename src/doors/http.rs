//! HTTP/1 and HTTP/2, with or without TLS, for OData and for gRPC alike.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{Extensions, HeaderMap, StatusCode};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::either::Either;

use super::access::SIGN_IN_WITHIN;
use super::request_body::DrainedBody;
use super::{Access, Account, Greeter, Listener};
use crate::sql::SqlError;
use crate::sql::error::{self, WRONG_PASSWORD};

const IDLE: Duration = Duration::from_secs(120);
const MOST_STREAMS: u32 = 128;
/// hyper takes no smaller bound on a request's head.
const LEAST_HEAD_BYTES: usize = 8192;
const MOST_HEAD_BYTES: usize = 256 << 10;

/// The other end of a connection. Each request has it as an extension.
pub struct Peer {
    access: Arc<Access>,
    address: IpAddr,
    pub uses_tls: bool,
    /// Its place, and whether it has signed in.
    seat: Mutex<(OwnedSemaphorePermit, bool)>,
}

/// A request's user, by `Basic` or by a `Bearer` token that this agent has given out.
pub async fn sign_in(headers: &HeaderMap, extensions: &Extensions) -> Result<Arc<Account>, SqlError> {
    let missing = || SqlError::new(WRONG_PASSWORD, "sign in with a user name and a password");
    let peer: &Arc<Peer> = extensions.get().ok_or_else(missing)?;
    let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let account = match given.ok_or_else(missing)? {
        (scheme, token) if scheme.eq_ignore_ascii_case("bearer") => peer.access.try_token(token).ok_or_else(missing)?,
        (_, pair) => {
            // Arrow's Go client leaves the padding out.
            let pair = BASE64_STANDARD_NO_PAD.decode(pair.trim().trim_end_matches('=')).map_err(|_| missing())?;
            let pair = String::from_utf8_lossy(&pair);
            let (name, password) = pair.split_once(':').ok_or_else(missing)?;
            peer.access.try_password(peer.address, name, password).await?
        }
    };
    let mut seat = peer.seat.lock();
    if !seat.1 {
        *seat = (peer.access.enter_room()?, true);
    }
    Ok(account)
}

/// In OData's form, which serves for all HTTP answers.
impl IntoResponse for SqlError {
    fn into_response(self) -> Response {
        let challenge =
            (self.code == WRONG_PASSWORD).then_some([(WWW_AUTHENTICATE, r#"Basic realm="lakeview", charset="UTF-8""#)]);
        let body = Json(serde_json::json!({"error": {"code": self.code, "message": self.message}}));
        (status_of(&self), challenge, body).into_response()
    }
}

pub fn status_of(error: &SqlError) -> StatusCode {
    match error.code {
        WRONG_PASSWORD => StatusCode::UNAUTHORIZED,
        error::FORBIDDEN => StatusCode::FORBIDDEN,
        error::NO_SUCH_TABLE | error::NO_DATA => StatusCode::NOT_FOUND,
        error::CONFLICT => StatusCode::CONFLICT,
        error::EXPIRED => StatusCode::GONE,
        error::NOT_SUPPORTED => StatusCode::NOT_IMPLEMENTED,
        error::TOO_MANY_CONNECTIONS | error::RETRY | error::IO => StatusCode::SERVICE_UNAVAILABLE,
        error::CANCELLED => StatusCode::GATEWAY_TIMEOUT,
        error::BAD_DATA | error::FAULTY_VIEW | error::OUT_OF_MEMORY | error::INTERNAL => {
            StatusCode::INTERNAL_SERVER_ERROR
        }
        _ => StatusCode::BAD_REQUEST,
    }
}

/// How the client has reached this agent, such as `https://lake.example.com`.
pub fn origin(request: &Parts, trusts_proxy: bool) -> String {
    let header = |name| Some(request.headers.get(name)?.to_str().ok()?.split(',').next()?.trim());
    let forwarded = |name| header(name).filter(|_| trusts_proxy);
    let uses_tls = request.extensions.get::<Arc<Peer>>().is_some_and(|peer| peer.uses_tls);
    let scheme = forwarded("x-forwarded-proto").unwrap_or(if uses_tls { "https" } else { "http" });
    let host = forwarded("x-forwarded-host").or(header("host")).or(request.uri.authority().map(|host| host.as_str()));
    format!("{scheme}://{}", host.unwrap_or("localhost"))
}

pub async fn serve(listener: Listener, access: Arc<Access>, router: Router) {
    let greeter = listener.greeter(&[b"h2", b"http/1.1"]);
    super::accept(listener.socket, |socket| {
        let (greeter, access, router) = (greeter.clone(), access.clone(), router.clone());
        async move { drop(greet(socket, greeter, access, router).await) }
    })
    .await;
}

async fn greet(socket: TcpStream, greeter: Greeter, access: Arc<Access>, router: Router) -> std::io::Result<()> {
    let Some(seat) = access.enter_lobby() else { return Ok(()) };
    let (address, socket) = (socket.peer_addr()?.ip(), greeter.greet(socket).await?);
    let uses_tls = matches!(socket, Either::Left(_));
    converse(socket, Arc::new(Peer { access, address, uses_tls, seat: Mutex::new((seat, false)) }), router).await;
    Ok(())
}

async fn converse(socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, peer: Arc<Peer>, router: Router) {
    let head_bytes = peer.access.limits.request_bytes.clamp(LEAST_HEAD_BYTES, MOST_HEAD_BYTES);
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(head_bytes);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE).max_concurrent_streams(MOST_STREAMS);
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: http::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer.clone());
        // HTTP/2 ends the one stream, and keeps the connection.
        let most_drained = if request.version() < http::Version::HTTP_2 { peer.access.limits.request_bytes } else { 0 };
        router.call(request.map(|body| DrainedBody::new(body, most_drained)))
    });
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
    if tokio::time::timeout(SIGN_IN_WITHIN, &mut connection).await.is_ok() {
        return;
    }
    if !peer.seat.lock().1 {
        connection.as_mut().graceful_shutdown();
        if tokio::time::timeout(SIGN_IN_WITHIN, &mut connection).await.is_ok() || !peer.seat.lock().1 {
            return;
        }
    }
    let _ = connection.await;
}
