//! How requests to Azure Storage are signed. Nothing is tried that the user did not ask for.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use object_store::azure::{AzureAccessKey, AzureCredential, AzureCredentialProvider, MicrosoftAzureBuilder};
use object_store::{ClientOptions, RetryConfig, StaticCredentialProvider};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::location::Location;
use crate::connection_string::ConnectionString;

/// The key that Microsoft publishes for its emulators.
const EMULATOR_KEY: &str = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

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

#[derive(Debug, Clone, Copy, Deserialize, clap::ValueEnum)]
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

fn fixed(credential: AzureCredential) -> Option<AzureCredentialProvider> {
    Some(Arc::new(StaticCredentialProvider::new(credential)))
}

fn shared_access(query: &str) -> anyhow::Result<Option<AzureCredentialProvider>> {
    // Not form decoding: a + in a signature is a plus.
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = query.trim_start_matches('?').split('&').filter_map(|pair| pair.split_once('='));
    let pairs: Vec<_> = pairs.map(|(key, value)| (decode(key), decode(value))).collect();
    anyhow::ensure!(
        pairs.iter().any(|(key, _)| key == "sig"),
        "the SAS has no sig=; copy all of it, and quote it in a shell"
    );
    Ok(fixed(AzureCredential::SASToken(pairs)))
}

/// `None` means that requests go unsigned. `connected` tells whether the connection string is for the lake's account.
pub fn choose(
    location: &Location,
    url_query: Option<&str>,
    connection: Option<&ConnectionString>,
    connected: bool,
    identity: Option<&Identity>,
) -> anyhow::Result<Option<AzureCredentialProvider>> {
    if let Some(identity) = identity {
        return identity.provider(location);
    } else if let Some(query) = url_query {
        return shared_access(query);
    }
    if let Some(connection) = connection {
        let account = &location.account;
        anyhow::ensure!(
            connected,
            "the lake is in the account {account}, but the connection string is for another; use {account}'s"
        );
        if let Some(key) =
            connection.get("AccountKey").or(connection.is_set("UseDevelopmentStorage").then_some(EMULATOR_KEY))
        {
            let key =
                AzureAccessKey::try_new(key).ok().context("the AccountKey is not base64; copy it from Azure again")?;
            return Ok(fixed(AzureCredential::AccessKey(key)));
        } else if let Some(query) = connection.get("SharedAccessSignature") {
            return shared_access(query);
        }
    }
    bail!(
        "no credential is given for the storage account {}. The choices are: a connection string with an AccountKey or \
         a SharedAccessSignature (AZURE_STORAGE_CONNECTION_STRING, or `storage` in the configuration); a SAS in the \
         lake's URL; or an identity (--identity, or `identity`): managed, workload, service-principal, cli or anonymous",
        location.account
    )
}

impl Identity {
    /// `object_store` fetches and renews the tokens. It takes the first way for which it has all the settings,
    /// so each kind must give it exactly its own.
    fn provider(&self, location: &Location) -> anyhow::Result<Option<AzureCredentialProvider>> {
        let optional = |given: &Option<String>, variable: &str| given.clone().or_else(|| std::env::var(variable).ok());
        let required = |given: &Option<String>, key: &str, variable: &str| {
            optional(given, variable)
                .with_context(|| format!("this identity needs {key}; set it, or the variable {variable}"))
        };
        let endpoint = match self.kind {
            IdentityKind::Managed => optional(&self.endpoint, "IDENTITY_ENDPOINT"),
            _ => optional(&self.endpoint, "AZURE_AUTHORITY_HOST"),
        };
        let url = endpoint.as_deref().map(url::Url::parse).transpose().context("the identity's endpoint is no URL")?;
        let is_loopback = url.is_some_and(|url| url.host_str().is_some_and(crate::tls::is_loopback));
        let mut builder = MicrosoftAzureBuilder::new()
            .with_account(&location.account)
            .with_container_name(&location.container)
            .with_client_options(ClientOptions::new().with_allow_http(is_loopback))
            .with_retry(RetryConfig {
                max_retries: 3,
                retry_timeout: Duration::from_secs(15),
                ..RetryConfig::default()
            });
        let application = |builder: MicrosoftAzureBuilder| {
            let builder = builder
                .with_tenant_id(required(&self.tenant_id, "tenant_id", "AZURE_TENANT_ID")?)
                .with_client_id(required(&self.client_id, "client_id", "AZURE_CLIENT_ID")?);
            anyhow::Ok(match &endpoint {
                Some(authority) => builder.with_authority_host(authority.trim_end_matches('/')),
                None => builder,
            })
        };
        builder = match self.kind {
            IdentityKind::Anonymous => return Ok(None),
            IdentityKind::Cli => builder.with_use_azure_cli(true),
            IdentityKind::ServicePrincipal => application(builder)?.with_client_secret(required(
                &self.client_secret,
                "client_secret",
                "AZURE_CLIENT_SECRET",
            )?),
            IdentityKind::Workload => application(builder)?.with_federated_token_file(required(
                &self.token_file,
                "token_file",
                "AZURE_FEDERATED_TOKEN_FILE",
            )?),
            IdentityKind::Managed => {
                if let Some(client_id) = optional(&self.client_id, "AZURE_CLIENT_ID") {
                    builder = builder.with_client_id(client_id);
                }
                endpoint.into_iter().fold(builder, MicrosoftAzureBuilder::with_msi_endpoint)
            }
        };
        Ok(Some(builder.build()?.credentials().clone()))
    }
}
