//! How requests to Azure Storage are signed. Nothing is tried that the user did not ask for.

use std::sync::Arc;

use anyhow::{Context, bail};
use object_store::StaticCredentialProvider;
use object_store::azure::{AzureAccessKey, AzureCredential};
use percent_encoding::percent_decode_str;

use crate::connection_string::ConnectionString;
use crate::identity::{Identity, Tokens};
use crate::lake::remote::{Location, Signer};

/// The key that Microsoft publishes for its emulators.
const EMULATOR_KEY: &str = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

fn fixed(credential: AzureCredential) -> Signer {
    Signer::Azure(Some(Arc::new(StaticCredentialProvider::new(credential))))
}

pub fn shared_access(query: &str) -> anyhow::Result<Signer> {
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

/// `connected` tells whether the connection string is for the lake's account.
pub fn choose(
    location: &Location,
    url_query: Option<&str>,
    connection: Option<&ConnectionString>,
    connected: bool,
    identity: Option<&Identity>,
) -> anyhow::Result<Signer> {
    if let Some(identity) = identity {
        let tokens = Tokens::new(identity, "https://storage.azure.com")?;
        return Ok(tokens.map_or(Signer::Azure(None), |tokens| Signer::Entra(Arc::new(tokens))));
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
