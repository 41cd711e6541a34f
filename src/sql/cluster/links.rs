//! Connections to workers, from the agent and from other workers. Every request carries the secret.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::error::Result;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, WorkerChannel};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Request, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tonic::body::Body;
use tonic::transport::Endpoint;
use tower::ServiceExt;
use url::Url;

use super::ANSWER_WITHIN;
use crate::text::hex;
use crate::tls::{self, Check};

/// Plans are in a form that one version alone is sure to read aright.
/// After the release comes the version of the form in which plans travel.
const VERSION: (&str, &str) = ("lakeview-version", concat!(env!("CARGO_PKG_VERSION"), "+2"));
/// A worker that is frozen, or cut off, counts as lost after the two together.
const PING_EVERY: Duration = Duration::from_secs(5);
const PING_ANSWERED_WITHIN: Duration = Duration::from_secs(20);
const MOST_ANSWER_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Links(Arc<Shared>);

struct Shared {
    authorization: HeaderValue,
    tls: TlsConnector,
    /// Whether a worker on loopback gets TLS too.
    always_tls: bool,
    /// Connections must not wait behind a query's computing.
    network: Handle,
    channels: Mutex<HashMap<Url, BoxCloneSyncChannel>>,
}

impl Links {
    /// Workers' certificates are checked against `issuers`, or else the system's.
    pub fn new(secret: &str, issuers: Option<&Path>) -> anyhow::Result<Self> {
        let token = hex(digest(&SHA256, secret.as_bytes()).as_ref());
        let mut authorization: HeaderValue = format!("Bearer {token}").parse()?;
        authorization.set_sensitive(true);
        let mut tls = tls::client(Check::IssuerAndName, issuers)?;
        tls.alpn_protocols = vec![b"h2".into()];
        let (tls, always_tls, network) = (Arc::new(tls).into(), issuers.is_some(), Handle::current());
        Ok(Self(Arc::new(Shared { authorization, tls, always_tls, network, channels: Mutex::default() })))
    }

    /// For a worker: whether a request comes from its own cluster.
    pub(super) fn admit(&self, headers: &HeaderMap) -> Result<(), StatusCode> {
        // Digests are compared, so the time that it takes tells nothing.
        let hashed = |value: &HeaderValue| digest(&SHA256, value.as_bytes()).as_ref().to_vec();
        if headers.get(AUTHORIZATION).map(hashed) != Some(hashed(&self.0.authorization)) {
            Err(StatusCode::UNAUTHORIZED)
        } else if headers.get(VERSION.0).is_none_or(|version| version != VERSION.1) {
            Err(StatusCode::CONFLICT)
        } else {
            Ok(())
        }
    }

    /// It connects at first use, and again after a failure.
    fn channel(&self, url: &Url) -> BoxCloneSyncChannel {
        let open = || {
            let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
            let tls = (self.0.always_tls || !tls::is_loopback(&host)).then(|| self.0.tls.clone());
            let port = url.port_or_known_default().unwrap_or_default();
            let connect = tower::service_fn(move |_| {
                let (host, tls) = (host.clone(), tls.clone());
                async move {
                    let socket = TcpStream::connect((&*host, port)).await?;
                    socket.set_nodelay(true)?;
                    anyhow::Ok(TokioIo::new(match tls {
                        Some(tls) => Either::Left(tls.connect(ServerName::try_from(host)?, socket).await?),
                        None => Either::Right(socket),
                    }))
                }
            });
            let _entered = self.0.network.enter();
            let channel = Endpoint::from_static("http://worker")
                .connect_timeout(ANSWER_WITHIN)
                .http2_keep_alive_interval(PING_EVERY)
                .keep_alive_timeout(PING_ANSWERED_WITHIN)
                .keep_alive_while_idle(true)
                // A stream whose reader waits must not use up the window of all the others.
                .initial_connection_window_size(i32::MAX as u32)
                .connect_with_connector_lazy(connect);
            let authorization = self.0.authorization.clone();
            BoxCloneSyncChannel::new(channel.map_request(move |mut request: Request<Body>| {
                request.headers_mut().insert(AUTHORIZATION, authorization.clone());
                request.headers_mut().insert(VERSION.0, HeaderValue::from_static(VERSION.1));
                request
            }))
        };
        self.0.channels.lock().entry(url.clone()).or_insert_with(open).clone()
    }

    pub(super) async fn ask(&self, url: &Url, path: &str) -> Result<Bytes, String> {
        let asking = async {
            let answer = self.channel(url).oneshot(Request::post(path).body(Body::empty())?).await?;
            match answer.status() {
                StatusCode::OK => {
                    Ok(axum::body::to_bytes(axum::body::Body::new(answer.into_body()), MOST_ANSWER_BYTES).await?)
                }
                StatusCode::UNAUTHORIZED => anyhow::bail!("it has another secret"),
                StatusCode::CONFLICT => anyhow::bail!("it runs another version than {}", VERSION.1),
                status => anyhow::bail!("it answers {status}"),
            }
        };
        let answer = tokio::time::timeout(ANSWER_WITHIN, asking).await.unwrap_or_else(|late| Err(late.into()));
        answer.map_err(|error| format!("cannot use the worker {}: {}", url.authority(), error.root_cause()))
    }
}

#[async_trait]
impl ChannelResolver for Links {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        Ok(create_worker_client(self.channel(url)))
    }
}
