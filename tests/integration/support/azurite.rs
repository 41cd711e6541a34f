//! Microsoft's storage emulator, and a container in it for each test.

use std::sync::LazyLock;

use base64::Engine;
use object_store::ClientOptions;
use object_store::azure::{AzureAccessKey, AzureAuthorizer, AzureCredential};
use object_store::client::{HttpConnector, HttpRequestBody, ReqwestConnector};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::service::Service;
use super::{block_on, free_port, tool, unique_name};

pub const ACCOUNT: &str = "lakeaccount";
pub const KEY: &str = "YSBrZXkgZm9yIHRlc3Rz";

static SERVER: LazyLock<(u16, Service)> = LazyLock::new(|| {
    let (port, program) = (free_port(), tool("azurite/node_modules/.bin/azurite-blob"));
    let script = format!(
        "AZURITE_ACCOUNTS={ACCOUNT}:{KEY} exec '{}' --blobHost 127.0.0.1 --blobPort {port} --inMemoryPersistence --silent \
         --disableTelemetry --skipApiVersionCheck",
        program.display()
    );
    (port, Service::start(&script, &[], port, "successfully listens"))
});

pub fn endpoint() -> String {
    format!("http://127.0.0.1:{}/{ACCOUNT}", SERVER.0)
}

pub fn connection_string() -> String {
    format!("DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={};", endpoint())
}

pub struct Container {
    pub name: String,
}

impl Container {
    pub fn new() -> Self {
        Self::with(&[])
    }

    pub fn with(headers: &[(&str, &str)]) -> Self {
        let container = Self { name: unique_name() };
        container.request("PUT", "?restype=container", headers, Vec::new());
        container
    }

    fn request(&self, method: &str, target: &str, headers: &[(&str, &str)], body: Vec<u8>) {
        static CLIENT: LazyLock<object_store::client::HttpClient> = LazyLock::new(|| {
            ReqwestConnector::default()
                .connect(&ClientOptions::new().with_allow_http(true).with_pool_max_idle_per_host(0))
                .unwrap()
        });
        let request = http::Request::builder().method(method).uri(format!("{}/{}{target}", endpoint(), self.name));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut request = request.header("content-length", body.len()).body(HttpRequestBody::from(body)).unwrap();
        AzureAuthorizer::new(&AzureCredential::AccessKey(AzureAccessKey::try_new(KEY).unwrap()), ACCOUNT)
            .authorize(&mut request);
        let reply = block_on(CLIENT.execute(request)).unwrap();
        assert!(reply.status().is_success(), "{method} {target}: {reply:?}");
    }

    fn target(path: &str) -> String {
        format!("/{}", utf8_percent_encode(path, NON_ALPHANUMERIC).to_string().replace("%2F", "/"))
    }

    pub fn put(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.request("PUT", &Self::target(path), &[("x-ms-blob-type", "BlockBlob")], content.into());
    }

    /// As Hadoop marks a directory.
    pub fn put_directory(&self, path: &str) {
        let headers = [("x-ms-blob-type", "BlockBlob"), ("x-ms-meta-hdi_isfolder", "true")];
        self.request("PUT", &Self::target(path), &headers, Vec::new());
    }

    pub fn delete(&self, path: &str) {
        self.request("DELETE", &Self::target(path), &[], Vec::new());
    }

    pub fn delete_container(&self) {
        self.request("DELETE", "?restype=container", &[], Vec::new());
    }

    /// A SAS for the container, in the format of version 2018-03-28.
    pub fn sas(&self, permissions: &str) -> String {
        let base64 = base64::prelude::BASE64_STANDARD;
        let signed = format!("{permissions}\n\n2999-01-01\n/blob/{ACCOUNT}/{}\n\n\n\n2018-03-28\n\n\n\n\n", self.name);
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &base64.decode(KEY).unwrap());
        let signature = base64.encode(ring::hmac::sign(&key, signed.as_bytes()));
        format!(
            "sv=2018-03-28&sr=c&sp={permissions}&se=2999-01-01&sig={}",
            utf8_percent_encode(&signature, NON_ALPHANUMERIC)
        )
    }

    /// The lines of a source whose lake is the directory `FHIR`.
    pub fn source(&self) -> String {
        format!(
            "lake = 'abfss://{}@{ACCOUNT}.dfs.core.windows.net/FHIR'\nstorage = '{}'",
            self.name,
            connection_string()
        )
    }
}
