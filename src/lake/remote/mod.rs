//! A lake in Azure Blob Storage or Data Lake Gen2, Amazon S3 or Google Cloud Storage.
//!
//! `object_store` gives the HTTP client, the tokens and the signatures. The two requests, list and get, are our own:
//! its paths cannot hold every blob name, and its errors do not tell a missing blob from a missing container.

mod azure;
mod blob;
mod bucket;
mod listing;
mod signer;
mod throttle;

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::TryStreamExt;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, Method, Request, StatusCode};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody, ReqwestConnector,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::timeout;

pub use azure::shared_access;
pub use blob::first_range;
pub use bucket::is_bucket;
pub use signer::Signer;
use throttle::Throttle;

use super::{LakeError, LakeSettings};
use crate::backoff::Backoff;
use crate::connection_string::ConnectionString;

const DEFAULT_REQUESTS: usize = 256;
/// How long one request is tried again while storage is busy.
const PATIENCE: Duration = Duration::from_secs(60);
/// A request may be silent for so long at first, and twice as long at each further try.
const FIRST_SILENCE: Duration = Duration::from_secs(10);
/// How often it is tried when no answer comes at all.
const TRIES_UNANSWERED: u32 = 5;
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Debug, PartialEq, Eq)]
pub struct Location {
    /// The service's URL, without a slash at the end.
    pub endpoint: String,
    /// Only in Azure.
    pub account: String,
    /// Or bucket.
    pub container: String,
    /// Empty, or ending in a slash.
    pub directory: String,
}

pub struct RemoteLake {
    location: Location,
    name: String,
    id: String,
    /// The container's URL, without the lake's directory.
    url: String,
    client: HttpClient,
    signer: Signer,
    throttle: Throttle,
}

/// A request to the lake's account.
pub struct Call<'a> {
    pub method: Method,
    pub url: &'a str,
    pub headers: &'a [(HeaderName, String)],
    pub body: &'a str,
    /// In place of the lake's.
    pub signer: Option<&'a Signer>,
}

pub struct Reply {
    pub status: StatusCode,
    headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Of the blob itself, rather than of its container.
    fn is_not_found(&self) -> bool {
        self.status == StatusCode::NOT_FOUND
            && matches!(self.error_code(), "BlobNotFound" | "PathNotFound" | "NoSuchKey")
    }

    pub fn error_code(&self) -> &str {
        let in_body = || Some(std::str::from_utf8(&self.body).ok()?.split_once("<Code>")?.1.split_once('<')?.0);
        self.header("x-ms-error-code").or_else(|| in_body().filter(|_| !self.status.is_success())).unwrap_or("")
    }
}

fn encode(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, ENCODED)
}

/// The deepest cause. The layers above it repeat the URL, which may hold a SAS.
fn root_cause(error: &dyn std::error::Error) -> String {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string();
    cause.split_once('?').map_or(cause.as_str(), |(before, _)| before).to_owned()
}

/// An endpoint without what may differ between two ways of writing it. A bucket's name is the same in all of AWS's regions.
fn server(endpoint: &str) -> String {
    let Ok(url) = url::Url::parse(endpoint) else { return endpoint.to_owned() };
    let host = match url.host_str().unwrap_or_default() {
        "127.0.0.1" | "[::1]" => "localhost",
        host if host.starts_with("s3") && host.ends_with(".amazonaws.com") => "s3.amazonaws.com",
        host => host,
    };
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}{port}{}", host.replace(".privatelink.", "."), url.path().trim_end_matches('/'))
}

impl RemoteLake {
    pub(super) fn new(settings: &LakeSettings) -> anyhow::Result<Self> {
        let connection = settings.connection_string.as_deref().map(ConnectionString::parse).transpose()?;
        let (written, connection, identity) =
            (settings.location.trim(), connection.as_ref(), settings.identity.as_ref());
        let (scheme, (location, signer)) = match bucket::split(written) {
            Some(("s3", path)) => ("s3", bucket::amazon(path, connection, identity)?),
            Some((scheme, path)) => (scheme, bucket::google(path, connection, identity)?),
            None => ("az", azure::locate(written, connection, identity)?),
        };
        let options = ClientOptions::new()
            .with_allow_http(location.endpoint.starts_with("http:"))
            .with_timeout_disabled()
            .with_user_agent(http::HeaderValue::from_static(concat!("lakeview/", env!("CARGO_PKG_VERSION"))));
        let Location { endpoint, account, container, directory } = &location;
        let name = match scheme {
            "az" => format!("az://{container}@{account}/{directory}"),
            _ => format!("{scheme}://{container}/{directory}"),
        };
        Ok(Self {
            id: format!("{name} at {}", server(endpoint)),
            name,
            url: format!("{endpoint}/{}", encode(container)),
            client: ReqwestConnector::default().connect(&options)?,
            signer,
            throttle: Throttle::new(settings.requests.unwrap_or(DEFAULT_REQUESTS)),
            location,
        })
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    pub fn is_azure(&self) -> bool {
        matches!(self.signer, Signer::Azure(_) | Signer::Entra(_))
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    /// The most that may be in flight.
    pub fn requests(&self) -> usize {
        self.throttle.most()
    }

    async fn get(&self, url: &str, headers: &[(HeaderName, String)]) -> Result<Reply, LakeError> {
        self.send(Call { method: Method::GET, url, headers, body: "", signer: None }).await
    }

    /// Sends it, and again with growing pauses while storage is busy or out of reach.
    pub async fn send(&self, call: Call<'_>) -> Result<Reply, LakeError> {
        let signer = call.signer.unwrap_or(&self.signer);
        let started = Instant::now();
        let mut backoff = Backoff::default();
        let mut silence = FIRST_SILENCE;
        let mut unanswered = 0;
        let mut has_renewed_token = false;
        loop {
            let permit = self.throttle.admit().await;
            let mut request = Request::builder().method(&call.method).uri(call.url);
            for (name, value) in call.headers {
                request = request.header(name, value);
            }
            let mut request =
                request.body(HttpRequestBody::from(call.body.to_owned())).map_err(|error| self.unreachable(&error))?;
            signer.sign(&mut request, &self.location.account).await.map_err(|error| {
                LakeError::Unavailable(format!("cannot sign in to {}: {error:#}; check the identity", self.name))
            })?;
            let authorization = request.headers().get(AUTHORIZATION).cloned();
            let reply = self.exchange(request, silence).await;
            let is_patient = started.elapsed() < PATIENCE;
            match reply {
                Ok(reply) if is_patient && matches!(reply.status.as_u16(), 408 | 429 | 500 | 502..=504) => {
                    self.throttle.refused()
                }
                Ok(reply)
                    if reply.status == StatusCode::UNAUTHORIZED
                        && !has_renewed_token
                        && signer.drop_token(authorization.as_ref()).await =>
                {
                    has_renewed_token = true
                }
                Ok(reply) => {
                    self.throttle.answered();
                    return Ok(reply);
                }
                Err(error) => {
                    unanswered += 1;
                    if !is_patient || unanswered == TRIES_UNANSWERED {
                        return Err(self.unreachable(&error));
                    } else if error.kind() == HttpErrorKind::Timeout {
                        self.throttle.refused();
                        silence *= 2;
                    }
                }
            }
            drop(permit);
            tokio::time::sleep(backoff.next_pause()).await;
        }
    }

    /// It fails if nothing comes for that long. A slow line may take as long as it needs.
    async fn exchange(&self, request: HttpRequest, silence: Duration) -> Result<Reply, HttpError> {
        let stalled = |_| HttpError::new(HttpErrorKind::Timeout, std::io::Error::from(std::io::ErrorKind::TimedOut));
        let (head, body) = timeout(silence, self.client.execute(request)).await.map_err(stalled)??.into_parts();
        let mut body = body.bytes_stream();
        let mut pieces = Vec::new();
        while let Some(piece) = timeout(silence, body.try_next()).await.map_err(stalled)?? {
            pieces.push(piece);
        }
        let body = if pieces.len() == 1 { pieces.remove(0) } else { pieces.concat().into() };
        Ok(Reply { status: head.status, headers: head.headers, body })
    }

    fn unreachable(&self, error: &dyn std::error::Error) -> LakeError {
        let (endpoint, cause) = (&self.location.endpoint, root_cause(error));
        LakeError::Unavailable(format!("cannot reach {endpoint}: {cause}; check the lake's URL and the network"))
    }

    /// The error for a reply that is no success. `path` is what was asked for.
    fn refusal(&self, path: &str, reply: &Reply) -> LakeError {
        let Location { account, container, .. } = &self.location;
        let mend = match (reply.status.as_u16(), reply.error_code()) {
            (_, "ContainerNotFound" | "FilesystemNotFound" | "ContainerBeingDeleted") => {
                return LakeError::RootMissing(format!(
                    "the account {account} has no container {container}; check the lake's URL"
                ));
            }
            (_, "NoSuchBucket") => {
                return LakeError::RootMissing(format!("there is no bucket {container}; check the lake's URL"));
            }
            (301, _) | (_, "AuthorizationHeaderMalformed") => {
                "give the bucket's region, as AWS_REGION or as Region in `storage`"
            }
            (_, "BlobArchived" | "BlobBeingRehydrated" | "InvalidObjectState") => {
                "move the blob out of the archive tier, or filter it out of the view"
            }
            (401 | 403, _) if !self.is_azure() => {
                "check the credential: it must be allowed to list the bucket and get its objects"
            }
            (401 | 403 | 404, _) if self.is_azure() => {
                "check the credential: a SAS needs read and list and must not have expired, and an identity needs \
                 the role Storage Blob Data Reader"
            }
            (429 | 500.., _) => "storage stayed busy; try again, or lower `requests`",
            _ => "check the lake's URL",
        };
        let (status, code) = (reply.status.as_u16(), reply.error_code());
        LakeError::Unavailable(format!("cannot read {}{path}: storage answers {status} {code}; {mend}", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::server;

    #[test]
    fn a_server_is_the_same_however_its_endpoint_is_written() {
        assert_eq!(server("https://s3.eu-west-1.amazonaws.com"), server("https://s3.us-east-1.amazonaws.com"));
        assert_eq!(server("https://Store.example.com:443/"), server("http://store.example.com"));
        assert_eq!(server("http://127.0.0.1:9000"), server("http://localhost:9000"));
        assert_ne!(server("http://localhost:9000"), server("http://localhost:9001"));
    }
}
