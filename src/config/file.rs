//! `lakeview.toml` as written. The comments on the keys go into its JSON Schema. Nothing here has `Debug`, since
//! any text may be a secret.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use crate::lake::IdentityKind;

/// Text that may hold `${NAME}`, with its place in the file.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, description = "")]
pub struct Setting(#[schemars(with = "String")] pub Spanned<String>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "lakeview.toml")]
pub struct File {
    /// The state directory. The default is .lakeview.
    pub state: Option<Setting>,
    /// Memory for extracted rows, such as 512MB, or 0.
    pub cache: Option<Setting>,
    /// What one query may hold before it spills to disk. The default is 256MB.
    pub query_memory: Option<Setting>,
    /// What all running queries may hold together. The default is "2GB", or twice query_memory if that is more.
    pub total_query_memory: Option<Setting>,
    /// Each is a lake with its views, and a schema in SQL.
    #[serde(default)]
    pub sources: BTreeMap<String, Source>,
    /// Where clients connect.
    #[serde(default)]
    pub listen: Listen,
    /// For every listener.
    pub tls: Option<Tls>,
    /// What clients are held to.
    #[serde(default)]
    pub limits: Limits,
    /// Who may sign in.
    #[serde(default)]
    pub users: BTreeMap<String, User>,
    /// Tables that are kept equal to a view.
    #[serde(default)]
    pub subscriptions: BTreeMap<String, Subscription>,
    /// Workers over which queries are spread.
    pub cluster: Option<Cluster>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    /// Each as HOST:PORT. A worker does not read this.
    #[serde(default)]
    pub workers: Vec<Setting>,
    /// The same on the agent and on every worker, and 16 characters or more.
    pub secret: Setting,
    /// A PEM file with the issuer of the workers' certificates, if the system does not know it.
    pub ca: Option<Setting>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// A directory, or a URL such as abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/DIR or s3://BUCKET/DIR.
    pub lake: Setting,
    /// The directory of .view and .sql files.
    pub views: Setting,
    /// The storage account's connection string or, for a bucket, AccessKeyId=…;SecretAccessKey=…;Region=….
    pub storage: Option<Setting>,
    /// Sign in with this, rather than with a key.
    pub identity: Option<Identity>,
    /// The most requests in flight. The default is 256.
    pub requests: Option<NonZeroU16>,
    /// A connection string, or with an identity the namespace's host name.
    pub servicebus: Option<Setting>,
    /// For Service Bus, if it is not the lake's.
    pub servicebus_identity: Option<Identity>,
    /// The Service Bus queue, or TOPIC/Subscriptions/NAME.
    pub queuename: Option<Setting>,
    /// A Storage queue's name or URL, in place of Service Bus.
    pub storagequeue: Option<Setting>,
    /// The time between full listings. The default is 15m.
    pub reconcile: Option<Setting>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    pub kind: IdentityKind,
    pub tenant_id: Option<Setting>,
    pub client_id: Option<Setting>,
    pub client_secret: Option<Setting>,
    /// A workload identity's token.
    pub token_file: Option<Setting>,
    /// Where tokens come from, if not from Azure's public cloud.
    pub endpoint: Option<Setting>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Listen {
    /// HOST:PORT or off. The default is 127.0.0.1:5439.
    pub postgres: Option<Setting>,
    /// Flight SQL and the adapter service. The default is 127.0.0.1:50051.
    pub grpc: Option<Setting>,
    /// OData, the workbench and metrics. The default is 127.0.0.1:8080.
    pub http: Option<Setting>,
    /// Whether a proxy provides the TLS that a listener off loopback needs.
    #[serde(default)]
    pub tls_by_proxy: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// Such as 10m. The default is no limit.
    pub query_time: Option<Setting>,
    /// How many compute at once. The default is 32.
    pub queries_per_user: Option<NonZeroU16>,
    /// At all doors together. The default is 1000.
    pub connections: Option<NonZeroU16>,
    /// The default is 4MB.
    pub request_size: Option<Setting>,
    /// How long OData's next links last unused. The default is 15m.
    pub next_link: Option<Setting>,
    /// How long delta links and resume tokens last unused. The default is 7d.
    pub delta_link: Option<Setting>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// A PEM file with the chain.
    pub certificate: Setting,
    /// A PEM file.
    pub key: Setting,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct User {
    /// Give one of password, password_file and password_hash.
    pub password: Option<Setting>,
    pub password_file: Option<Setting>,
    /// From `lakeview password`.
    pub password_hash: Option<Setting>,
    /// What the user may read: SOURCE.VIEW or SOURCE.*.
    #[serde(default)]
    pub views: Vec<Setting>,
    /// May read everything, control subscriptions and use the workbench.
    #[serde(default)]
    pub admin: bool,
    /// May read all subscriptions' metrics.
    #[serde(default)]
    pub metrics: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subscription {
    /// SOURCE.VIEW
    pub view: Setting,
    /// postgres://USER:PASSWORD@HOST/DATABASE, sqlite:FILE or hdbsqls://USER:PASSWORD@HOST:PORT.
    pub target: Setting,
    /// TABLE or SCHEMA.TABLE. The default is the view's name.
    pub table: Option<Setting>,
    /// With manual it waits for `subscription queue` and `distribute`.
    #[serde(default)]
    pub start: Start,
    /// With history each change is appended.
    #[serde(default)]
    pub mode: Mode,
    /// SQL that runs in each batch's transaction.
    pub after_batch: Option<Setting>,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    #[default]
    Auto,
    Manual,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Replace,
    History,
}
