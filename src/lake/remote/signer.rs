//! Signs a request as its service wants it.

use std::sync::Arc;

use http::HeaderValue;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::azure::{AzureAuthorizer, AzureCredential, AzureCredentialProvider};
use object_store::client::HttpRequest;
use object_store::gcp::GcpCredentialProvider;

use crate::identity::Tokens;

pub enum Signer {
    /// With `None`, for a public container.
    Azure(Option<AzureCredentialProvider>),
    Entra(Arc<Tokens>),
    /// With the region.
    Aws(AwsCredentialProvider, String),
    Google(GcpCredentialProvider),
    /// For a public bucket.
    Anonymous,
}

impl Signer {
    pub(super) async fn sign(&self, request: &mut HttpRequest, account: &str) -> anyhow::Result<()> {
        match self {
            Self::Azure(Some(provider)) => {
                AzureAuthorizer::new(&*provider.get_credential().await?, account).authorize(request)
            }
            Self::Entra(tokens) => {
                let token = tokens.get().await?.text;
                // The library would panic at what a header cannot hold.
                HeaderValue::from_str(&token)?;
                AzureAuthorizer::new(&AzureCredential::BearerToken(token), account).authorize(request)
            }
            Self::Azure(None) => {
                _ = request.headers_mut().insert("x-ms-version", HeaderValue::from_static("2023-11-03"))
            }
            Self::Aws(provider, region) => {
                let credential = provider.get_credential().await?;
                // The library would panic at what a header cannot hold.
                for part in [&credential.key_id, region].into_iter().chain(&credential.token) {
                    HeaderValue::from_str(part)?;
                }
                AwsAuthorizer::new(&credential, "s3", region).authorize(request, None)
            }
            Self::Google(provider) => {
                let token = format!("Bearer {}", provider.get_credential().await?.bearer);
                request.headers_mut().insert(http::header::AUTHORIZATION, token.parse()?);
            }
            Self::Anonymous => {}
        }
        Ok(())
    }

    /// For a request that the service has answered with 401. Tells whether another token can be had.
    pub(super) async fn drop_token(&self, authorization: Option<&HeaderValue>) -> bool {
        let token = authorization.and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
        let (Self::Entra(tokens), Some(token)) = (self, token) else { return false };
        tokens.refused(token).await;
        true
    }
}
