//! The many ways to write where an Azure lake is.

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::connection_string::ConnectionString;
use crate::lake::has_dot_part;
use crate::lake::remote::Location;

pub const EMULATOR_ACCOUNT: &str = "devstoreaccount1";
const FORMS: &str = "write az://CONTAINER/DIR, abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/DIR, \
                     https://ACCOUNT.blob.core.windows.net/CONTAINER/DIR, s3://BUCKET/DIR, gs://BUCKET/DIR, or a local directory";

/// An account and its Blob service.
struct Service {
    account: String,
    endpoint: String,
}

impl Service {
    /// For a host such as `account.dfs.core.windows.net`. Every Data Lake account serves the Blob API too.
    fn on_host(scheme: &str, host: &str) -> Self {
        let host = host.to_ascii_lowercase();
        let account = host.split(['.', ':']).next().unwrap_or_default().to_owned();
        Self { account, endpoint: format!("{scheme}://{}", host.replacen(".dfs.", ".blob.", 1)) }
    }

    /// The service of an `http` or `https` URL, and the path below it. An emulator has the account in its path.
    fn of_url(text: &str) -> anyhow::Result<(Self, String)> {
        let url = Url::parse(text).ok().filter(|url| url.scheme().starts_with("http") && url.username().is_empty());
        let url = url.context("the URL is malformed")?;
        let mut service = Self::on_host(url.scheme(), url.authority());
        let mut path = url.path().trim_start_matches('/');
        if url.domain().is_none_or(|domain| !domain.contains('.')) || path.split('/').next() == Some(EMULATOR_ACCOUNT) {
            let (account, below) = path.split_once('/').unwrap_or((path, ""));
            service = Self { account: account.to_owned(), endpoint: format!("{}/{account}", service.endpoint) };
            path = below;
        }
        Ok((service, percent_decode_str(path).decode_utf8().context("the URL's path is not UTF-8")?.into_owned()))
    }

    fn of_connection(connection: &ConnectionString) -> anyhow::Result<Option<Self>> {
        if connection.is_set("UseDevelopmentStorage") {
            let endpoint = format!("http://127.0.0.1:10000/{EMULATOR_ACCOUNT}");
            return Ok(Some(Self { account: EMULATOR_ACCOUNT.into(), endpoint }));
        }
        let account = connection.get("AccountName");
        if let Some(endpoint) = connection.get("BlobEndpoint") {
            let (service, _) = Self::of_url(endpoint).context("in the connection string's BlobEndpoint")?;
            let endpoint = endpoint.trim_end_matches('/').replacen(".dfs.", ".blob.", 1);
            return Ok(Some(Self { account: account.map_or(service.account, str::to_ascii_lowercase), endpoint }));
        }
        let scheme = connection.get("DefaultEndpointsProtocol").unwrap_or("https");
        let suffix = connection.get("EndpointSuffix").unwrap_or("core.windows.net");
        Ok(account.map(|account| Self::on_host(scheme, &format!("{account}.blob.{suffix}"))))
    }
}

impl Location {
    /// `url` comes without its query. Also tells whether the connection string is for this lake's account.
    pub fn parse(url: &str, connection: Option<&ConnectionString>) -> anyhow::Result<(Self, bool)> {
        let (scheme, rest) = url.split_once("://").context(FORMS)?;
        let (authority, below) = rest.split_once('/').unwrap_or((rest, ""));
        let (written, path) = match (scheme.to_ascii_lowercase().as_str(), authority.split_once('@')) {
            ("http" | "https", _) => {
                Service::of_url(url).map(|(service, path)| (Some(service), path)).context(FORMS)?
            }
            ("abfs" | "abfss" | "wasb" | "wasbs" | "az" | "azure" | "adl", Some((container, host))) => {
                let host = if host.contains('.') { host.to_owned() } else { format!("{host}.blob.core.windows.net") };
                // It stands where a URL has its user, and so a variable there has been percent-encoded.
                let container = percent_decode_str(container).decode_utf8_lossy();
                (Some(Service::on_host("https", &host)), format!("{container}/{below}"))
            }
            ("abfs" | "abfss" | "az" | "azure" | "adl", None) => (None, rest.to_owned()),
            _ => bail!("lakeview reads no such URL as {scheme}://{authority}; {FORMS}"),
        };
        let (container, directory) = path.split_once('/').unwrap_or((&path, ""));
        ensure!(!container.is_empty(), "the lake's URL names no container; {FORMS}");
        ensure!(!has_dot_part(&path), "the lake's URL has a . or .. in its path; write the directory out");

        let (service, connected) = match (written, connection.map(Service::of_connection).transpose()?.flatten()) {
            (Some(written), Some(connected)) if written.account != connected.account => (written, false),
            // The URL's host knows its cloud, and only an explicit endpoint, such as an emulator's, knows better.
            (Some(written), _) if scheme.starts_with("http") || connection.is_none_or(names_no_endpoint) => {
                (written, true)
            }
            (_, Some(service)) | (Some(service), None) => (service, true),
            (None, None) => bail!(
                "{url} names no storage account; give a connection string (AZURE_STORAGE_CONNECTION_STRING, or \
                 `storage` in the configuration), or write abfss://{container}@ACCOUNT.dfs.core.windows.net/{directory}"
            ),
        };
        ensure!(
            Url::parse(&service.endpoint).is_ok(),
            "{} is no address of a storage account; {FORMS}",
            service.endpoint
        );
        let directory = match directory.trim_matches('/') {
            "" => String::new(),
            directory => format!("{directory}/"),
        };
        let Service { account, endpoint } = service;
        Ok((Self { endpoint, account, container: container.to_owned(), directory }, connected))
    }
}

fn names_no_endpoint(connection: &ConnectionString) -> bool {
    connection.get("BlobEndpoint").is_none() && !connection.is_set("UseDevelopmentStorage")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str, connection: Option<&str>) -> String {
        let connection = connection.map(|text| ConnectionString::parse(text).unwrap());
        match Location::parse(url, connection.as_ref()) {
            Ok((l, _)) => format!("{} {} {} {}", l.endpoint, l.account, l.container, l.directory),
            Err(error) => format!("{error:#}"),
        }
    }

    #[test]
    fn every_form_of_url_names_the_same_lake() {
        for url in [
            "abfss://main@acct.dfs.core.windows.net/FHIR/R 4",
            "abfs://main@acct.dfs.core.windows.net/FHIR/R 4/",
            "wasbs://main@acct.blob.core.windows.net/FHIR/R 4",
            "https://acct.blob.core.windows.net/main/FHIR/R%204",
            "https://ACCT.dfs.core.windows.net/main/FHIR/R 4/",
            "abfss://m%61in@acct.dfs.core.windows.net/FHIR/R 4",
            "az://main/FHIR/R 4",
            "abfss://main/FHIR/R 4",
        ] {
            let found = parse(url, Some("AccountName=acct;AccountKey=a2V5"));
            assert_eq!(found, "https://acct.blob.core.windows.net acct main FHIR/R 4/", "{url}");
        }
    }

    #[test]
    fn other_clouds_and_emulators_keep_their_hosts() {
        let cases = [
            (
                "abfss://c@a.dfs.core.chinacloudapi.cn",
                Some("AccountName=a"),
                "https://a.blob.core.chinacloudapi.cn a c ",
            ),
            (
                "az://c",
                Some("AccountName=a;EndpointSuffix=core.usgovcloudapi.net"),
                "https://a.blob.core.usgovcloudapi.net a c ",
            ),
            (
                "https://onelake.dfs.fabric.microsoft.com/w/i/Files",
                None,
                "https://onelake.blob.fabric.microsoft.com onelake w i/Files/",
            ),
            ("http://127.0.0.1:9/dev/c/d", None, "http://127.0.0.1:9/dev dev c d/"),
            (
                "abfss://c@dev.dfs.core.windows.net/d",
                Some("blobendpoint=http://localhost:9/dev/"),
                "http://localhost:9/dev dev c d/",
            ),
        ];
        for (url, connection, expected) in cases {
            assert_eq!(parse(url, connection), expected);
        }
    }

    #[test]
    fn a_faulty_url_is_told_its_mend() {
        assert!(parse("az://main/x", None).contains("names no storage account"));
        assert!(parse("https://acct.blob.core.windows.net/", None).contains("names no container"));
        assert!(parse("ftp://host/x", None).contains("az://CONTAINER/DIR"));
    }
}
