//! Tokens from Microsoft Entra ID. `object_store` can fetch them too, but only for Storage, and never tells when they end.

mod arc;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::header::{AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use object_store::ClientOptions;
use object_store::client::{HttpClient, HttpConnector, HttpRequest, HttpRequestBody, HttpResponse, ReqwestConnector};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::form_urlencoded::Serializer;

use crate::backoff::Backoff;

const AUTHORITY: &str = "https://login.microsoftonline.com";
const METADATA_SERVICE: &str = "http://169.254.169.254/metadata/identity/oauth2/token";
const ANSWER_WITHIN: Duration = Duration::from_secs(15);
/// How long a token service that is busy, or being updated, is asked again.
const PATIENCE: Duration = Duration::from_secs(10);
/// Older versions of `az` tell only a local time, but give no token that has less than this left.
const LEAST_LIFE: Duration = Duration::from_secs(300);
/// After a failure, so that hundreds of waiting requests do not each ask again.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// A Microsoft Entra ID identity. What is left out is taken from the variables that Azure's own tools read.
#[derive(Clone)]
pub struct Identity {
    pub kind: IdentityKind,
    pub tenant_id: Option<String>,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub token_file: Option<String>,
    /// Where tokens come from, if not from Azure's public cloud or its metadata service.
    pub endpoint: Option<String>,
}

#[derive(Debug, Clone, Copy, Deserialize, clap::ValueEnum, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum IdentityKind {
    Managed,
    Workload,
    ServicePrincipal,
    /// Whoever is signed in with `az login`.
    Cli,
    /// For a public container.
    Anonymous,
}

impl From<IdentityKind> for Identity {
    fn from(kind: IdentityKind) -> Self {
        Self { kind, tenant_id: None, client_id: None, client_secret: None, token_file: None, endpoint: None }
    }
}

#[derive(Clone)]
pub struct Token {
    pub text: String,
    /// Half-way through its life.
    pub renew_at: Instant,
    pub ends_at: Instant,
}

enum Way {
    Cli,
    Managed {
        url: String,
    },
    /// The form lacks only a workload's token, which is read anew each time since it is replaced.
    Application {
        url: String,
        form: String,
        token_file: Option<PathBuf>,
    },
}

/// One identity's tokens for one service.
pub struct Tokens {
    way: Way,
    scope: String,
    client: HttpClient,
    /// With when to ask again.
    latest: Mutex<Option<(Result<Token, String>, Instant)>>,
    renewed_after_refusal: parking_lot::Mutex<Option<Instant>>,
}

impl std::fmt::Debug for Tokens {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.scope)
    }
}

impl Tokens {
    /// `None` for an anonymous identity. `resource` is the service's URL, such as `https://storage.azure.com`.
    pub fn new(identity: &Identity, resource: &str) -> Result<Option<Self>> {
        let optional = |given: &Option<String>, variable: &str| given.clone().or_else(|| std::env::var(variable).ok());
        let required = |given: &Option<String>, key: &str, variable: &str| {
            optional(given, variable)
                .with_context(|| format!("this identity needs {key}; set it, or the variable {variable}"))
        };
        let (scope, mut form) = (format!("{resource}/.default"), Serializer::new(String::new()));
        let way = match identity.kind {
            IdentityKind::Anonymous => return Ok(None),
            IdentityKind::Cli => Way::Cli,
            IdentityKind::Managed => {
                // Only Azure Arc sets this variable, and it knows no earlier version.
                let version = if std::env::var_os("IMDS_ENDPOINT").is_some() { "2019-11-01" } else { "2019-08-01" };
                form.extend_pairs([("api-version", version), ("resource", resource)]);
                form.extend_pairs(optional(&identity.client_id, "AZURE_CLIENT_ID").map(|id| ("client_id", id)));
                let endpoint = optional(&identity.endpoint, "IDENTITY_ENDPOINT");
                Way::Managed { url: format!("{}?{}", endpoint.as_deref().unwrap_or(METADATA_SERVICE), form.finish()) }
            }
            kind @ (IdentityKind::Workload | IdentityKind::ServicePrincipal) => {
                let tenant = required(&identity.tenant_id, "tenant_id", "AZURE_TENANT_ID")?;
                form.append_pair("client_id", &required(&identity.client_id, "client_id", "AZURE_CLIENT_ID")?);
                form.extend_pairs([("grant_type", "client_credentials"), ("scope", &scope)]);
                let token_file = if matches!(kind, IdentityKind::Workload) {
                    form.append_pair("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
                    Some(required(&identity.token_file, "token_file", "AZURE_FEDERATED_TOKEN_FILE")?.into())
                } else {
                    form.append_pair(
                        "client_secret",
                        &required(&identity.client_secret, "client_secret", "AZURE_CLIENT_SECRET")?,
                    );
                    None
                };
                let authority = optional(&identity.endpoint, "AZURE_AUTHORITY_HOST").unwrap_or(AUTHORITY.into());
                let url = format!("{}/{tenant}/oauth2/v2.0/token", authority.trim_end_matches('/'));
                Way::Application { url, form: form.finish(), token_file }
            }
        };
        // A secret goes in the clear only on loopback. The metadata service is asked for none, and has no TLS.
        let allows_http = match &way {
            Way::Application { url, .. } => {
                let url = url::Url::parse(url).context("the identity's endpoint is no URL")?;
                url.host_str().is_some_and(crate::tls::is_loopback)
            }
            _ => true,
        };
        let options = ClientOptions::new().with_allow_http(allows_http).with_timeout(ANSWER_WITHIN);
        Ok(Some(Self {
            way,
            scope,
            client: ReqwestConnector::default().connect(&options)?,
            latest: Mutex::default(),
            renewed_after_refusal: Default::default(),
        }))
    }

    /// If a new one cannot be had, the old one serves for as long as it lasts.
    pub async fn get(&self) -> Result<Token> {
        let mut latest = self.latest.lock().await;
        let (token, _) = match latest.clone() {
            Some(fresh) if Instant::now() < fresh.1 => fresh,
            old => {
                let still_good = old.and_then(|(token, _)| token.ok()).filter(|token| Instant::now() < token.ends_at);
                let patience = if still_good.is_some() { Duration::ZERO } else { PATIENCE };
                let token = self.fetch(patience).await.or_else(|error| still_good.ok_or_else(|| format!("{error:#}")));
                let again = token.as_ref().ok().map(|token| token.renew_at).filter(|at| *at > Instant::now());
                latest.insert((token, again.unwrap_or(Instant::now() + ASK_AGAIN_AFTER))).clone()
            }
        };
        token.map_err(anyhow::Error::msg)
    }

    /// A service has refused this token, so the next one is fetched anew.
    pub async fn refused(&self, text: &str) {
        let mut latest = self.latest.lock().await;
        if let Some((Ok(token), ask_again)) = &mut *latest
            && token.text == text
        {
            let mut renewed = self.renewed_after_refusal.lock();
            // Hundreds of requests may be refused, and the new token may be the same one.
            if renewed.is_none_or(|when| when.elapsed() > ASK_AGAIN_AFTER) {
                *renewed = Some(Instant::now());
                *ask_again = Instant::now();
                token.ends_at = Instant::now();
            }
        }
    }

    async fn fetch(&self, patience: Duration) -> Result<Token> {
        let answer = match &self.way {
            Way::Cli => self.ask_cli().await?,
            Way::Managed { url } => self.ask_service(patience, || managed_request(url)).await?,
            Way::Application { url, form, token_file } => {
                let assertion = token_file.as_deref().map(crate::text::read_text).transpose()?;
                let assertion = assertion.iter().map(|token| ("client_assertion", token.trim()));
                let form = Serializer::new(form.clone()).extend_pairs(assertion).finish();
                let request = || http::Request::post(url).header("content-type", "application/x-www-form-urlencoded");
                self.ask_service(patience, || request().body(form.clone().into())).await?
            }
        };
        let answer: Value = serde_json::from_slice(&answer).ok().context("the answer is no token")?;
        let text =
            answer["access_token"].as_str().or(answer["accessToken"].as_str()).context("the answer has no token")?;
        let life = life_left(&answer, chrono::Utc::now().timestamp() as u64);
        let now = Instant::now();
        Ok(Token { text: text.to_owned(), renew_at: now + life / 2, ends_at: now + life })
    }

    async fn ask_cli(&self) -> Result<Vec<u8>> {
        let mut az = tokio::process::Command::new("az");
        let ran = az.args(["account", "get-access-token", "--output", "json", "--scope", &self.scope]).output().await;
        let ran = ran.context("cannot run az; install the Azure CLI")?;
        ensure!(ran.status.success(), "az says: {}", String::from_utf8_lossy(&ran.stderr).trim());
        Ok(ran.stdout)
    }

    async fn ask_service(
        &self,
        patience: Duration,
        request: impl Fn() -> http::Result<HttpRequest>,
    ) -> Result<Vec<u8>> {
        let started = Instant::now();
        let mut backoff = Backoff::default();
        loop {
            let (head, body) = self.send(request()?).await?.into_parts();
            let body = body.bytes().await?;
            let is_passing = match head.status.as_u16() {
                200..300 => return Ok(body.into()),
                408 | 429 | 500.. => true,
                // So says the metadata service while it is being updated.
                404 | 410 => matches!(self.way, Way::Managed { .. }),
                _ => false,
            };
            let asked_for =
                head.headers.get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse::<u16>().ok());
            let pause = backoff.next_pause().max(Duration::from_secs(asked_for.unwrap_or(0).into()));
            if !is_passing || started.elapsed() + pause > patience {
                let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
                bail!("the answer is {} {}", head.status, answer["error_description"].as_str().unwrap_or_default());
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// Answers Azure Arc's challenge, if one comes.
    async fn send(&self, mut request: HttpRequest) -> Result<HttpResponse> {
        let response = self.client.execute(request.clone()).await?;
        let challenge = response.headers().get(WWW_AUTHENTICATE).and_then(|header| header.to_str().ok());
        let (Way::Managed { .. }, 401, Some(challenge)) = (&self.way, response.status().as_u16(), challenge) else {
            return Ok(response);
        };
        request.headers_mut().insert(AUTHORIZATION, arc::answer(challenge, arc::KEY_DIRECTORY.as_ref())?.parse()?);
        Ok(self.client.execute(request).await?)
    }
}

fn managed_request(url: &str) -> http::Result<HttpRequest> {
    let request = http::Request::get(url).header("metadata", "true");
    let secret = std::env::var("IDENTITY_HEADER").into_iter();
    secret.fold(request, |request, secret| request.header("x-identity-header", secret)).body(HttpRequestBody::empty())
}

/// `now` is in seconds since 1970. A managed identity's service hands out tokens from a cache, and counts `expires_in`
/// from when they were issued.
fn life_left(answer: &Value, now: u64) -> Duration {
    let seconds = |key: &str| answer[key].as_u64().or_else(|| answer[key].as_str()?.parse().ok());
    let left = [seconds("expires_in"), seconds("expires_on").map(|end| end.saturating_sub(now))];
    left.into_iter().flatten().min().map_or(LEAST_LIFE, |left| Duration::from_secs(left.min(86_400)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_ends_at_the_earlier_of_its_two_times() {
        let left = |answer| life_left(&answer, 1000).as_secs();
        assert_eq!(left(json!({"expires_in": "86400", "expires_on": "1600"})), 600);
        assert_eq!(left(json!({"expires_in": 60, "expires_on": 5000})), 60);
        assert_eq!(left(json!({"expires_on": 900})), 0);
        assert_eq!(left(json!({})), LEAST_LIFE.as_secs());
    }
}
