//! PostgreSQL, loaded by binary `COPY`.

use std::collections::HashMap;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use async_trait::async_trait;
use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt};
use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{Alteration, Database, Dialect, TextRow, column_list};
use crate::cells::Cells;
use crate::postgres_format::{COPY_HEADER, COPY_TRAILER, column_type, type_name, write_field};
use crate::read::Batches;
use crate::target::{LOCK_WAIT, Result, TableName, TargetError};
use crate::tls::{self, Check};
use crate::view::Datatype;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const PIPELINED_QUERIES: usize = 256;

/// Tables grow faster than their statistics, and a plan that scanned one for each batch would make a load quadratic.
/// A writer that freezes in a transaction must not hold the fence for ever.
const SESSION: &str = "SET enable_seqscan = off; SET jit = off; SET idle_in_transaction_session_timeout = '60s'; \
                       SET client_min_messages = warning; SET DateStyle = ISO; SET extra_float_digits = 3";

#[derive(Clone)]
pub struct PostgresAddress {
    config: Config,
    tls: MakeRustlsConnect,
    /// For messages.
    name: String,
}

impl PostgresAddress {
    pub fn parse(url: &str, base: &Path) -> anyhow::Result<Self> {
        // The driver knows neither of these two options in full.
        let (url, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut mode, mut issuers, mut others) = (None, None, Vec::new());
        for option in query.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", "system")) => mode = mode.or(Some("verify-full")),
                Some(("sslrootcert", file)) => {
                    issuers = Some(base.join(&*percent_decode_str(file).decode_utf8_lossy()))
                }
                _ => others.push(option),
            }
        }
        let mut config: Config = format!("{url}?{}", others.join("&")).parse().map_err(|error| {
            anyhow!(
                "{}; write postgres://USER:PASSWORD@HOST/DATABASE, with ${{NAME}} for a password that has punctuation",
                describe(&error)
            )
        })?;
        let hosts: Vec<String> = (config.get_hosts().iter())
            .map(|host| match host {
                Host::Tcp(name) => name.clone(),
                Host::Unix(_) => "localhost".to_owned(),
            })
            .collect();
        let host = hosts.first().context("the target names no host; write postgres://USER:PASSWORD@HOST/DATABASE")?;
        // What follows an unescaped @ in a password would be taken for the host, and shown in messages.
        anyhow::ensure!(
            url.matches('@').count() <= 1 && !query.contains('@'),
            "write an @ in the user or password as %40"
        );

        // Rows leave this machine only to a server that has proved who it is, unless the URL says otherwise.
        let is_near = hosts.iter().all(|host| tls::is_loopback(host)) && issuers.is_none();
        let (ssl_mode, check) = match mode.unwrap_or(if is_near { "prefer" } else { "verify-full" }) {
            "disable" => (SslMode::Disable, Check::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, Check::Nothing),
            "require" if issuers.is_none() => (SslMode::Require, Check::Nothing),
            "require" | "verify-ca" => (SslMode::Require, Check::Issuer),
            "verify-full" => (SslMode::Require, Check::IssuerAndName),
            _ => bail!("the sslmode is unknown; the choices are disable, prefer, require, verify-ca and verify-full"),
        };
        config.ssl_mode(ssl_mode).keepalives_idle(Duration::from_secs(30)).tcp_user_timeout(Duration::from_secs(120));
        if config.get_application_name().is_none() {
            config.application_name("lakeview");
        }
        let name = format!("PostgreSQL at {host}:{}", config.get_ports().first().unwrap_or(&5432));
        Ok(Self { tls: MakeRustlsConnect::new(tls::client(check, issuers.as_deref())?), config, name })
    }
}

/// Never the error's detail, which may quote a row.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(answer), _) => answer.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for TargetError {
    fn from(error: tokio_postgres::Error) -> Self {
        // These classes tell of the connection, the server, permissions or the schema. A trigger may raise any other.
        const NOT_OF_A_VALUE: [&str; 13] =
            ["08", "25", "26", "28", "3D", "3F", "40", "42", "53", "55", "57", "58", "XX"];
        match error
            .as_db_error()
            .filter(|answer| !NOT_OF_A_VALUE.iter().any(|class| answer.code().code().starts_with(class)))
        {
            None if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => Self::Locked,
            Some(answer) => {
                let in_copy = || answer.where_()?.split_once(", column ")?.1.split(": \"").next();
                Self::Refused {
                    column: answer.column().or_else(in_copy).map(str::to_owned),
                    answer: answer.message().to_owned(),
                }
            }
            None => Self::Unavailable(format!("PostgreSQL: {}", describe(&error))),
        }
    }
}

pub struct Postgres {
    client: Client,
    prepared: HashMap<String, Statement>,
    /// Dropping it closes the socket at once, which rolls back.
    _connection: AbortOnDropHandle<()>,
}

fn text_row(row: &Row) -> Result<TextRow> {
    (0..row.len()).map(|column| Ok(row.try_get(column)?)).collect()
}

fn as_parameters<'a>(texts: &'a [&str]) -> Vec<&'a (dyn ToSql + Sync)> {
    texts.iter().map(|text| text as _).collect()
}

impl Postgres {
    pub async fn connect(address: &PostgresAddress) -> Result<Self> {
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, address.config.connect(address.tls.clone())).await;
        let (client, connection) = connected
            .map_err(|_| "no answer".to_owned())
            .and_then(|connected| connected.map_err(|error| describe(&error)))
            .map_err(|cause| {
                let mend = match cause.contains("TLS") {
                    true => "give its issuer with ?sslrootcert=FILE, or for a server without TLS add ?sslmode=disable",
                    false => "check the subscription's target",
                };
                TargetError::Unavailable(format!("cannot connect to {}: {cause}; {mend}", address.name))
            })?;
        let connection = AbortOnDropHandle::new(tokio::spawn(async move { drop(connection.await) }));
        client.batch_execute(&format!("{SESSION}; SET lock_timeout = {}", LOCK_WAIT.as_millis())).await?;
        Ok(Self { client, prepared: HashMap::new(), _connection: connection })
    }

    /// The first so many parameters are text.
    async fn prepare(&mut self, sql: &str, texts: usize) -> Result<Statement> {
        if !self.prepared.contains_key(sql) {
            let statement = self.client.prepare_typed(sql, &vec![Type::TEXT; texts]).await?;
            self.prepared.insert(sql.to_owned(), statement);
        }
        Ok(self.prepared[sql].clone())
    }
}

struct PostgresSql;

impl Dialect for PostgresSql {
    fn column_type(&self, datatype: Datatype) -> String {
        let (kind, modifier) = column_type(datatype);
        type_name(&kind, modifier)
    }

    fn holds(&self, actual: &str, datatype: Datatype) -> bool {
        let unbounded = type_name(&column_type(datatype).0, -1);
        let is_text = matches!(datatype, Datatype::Text { .. } | Datatype::Json);
        actual == self.column_type(datatype)
            || actual == unbounded
            || is_text && matches!(actual, "text" | "character varying")
    }

    fn own_types(&self) -> (&'static str, &'static str, &'static str) {
        ("text COLLATE \"C\"", "text", "text")
    }

    fn alter(&self, table: &str, column: &str, change: Alteration) -> Vec<String> {
        vec![match change {
            Alteration::Add(kind) => format!("ALTER TABLE {table} ADD COLUMN {column} {kind}"),
            Alteration::Retype(kind) => format!("ALTER TABLE {table} ALTER COLUMN {column} TYPE {kind} USING NULL"),
            Alteration::Widen(kind) => format!("ALTER TABLE {table} ALTER COLUMN {column} TYPE {kind}"),
            Alteration::Rename(name) => format!("ALTER TABLE {table} RENAME COLUMN {column} TO {name}"),
            Alteration::Drop => format!("ALTER TABLE {table} DROP COLUMN {column}"),
        }]
    }

    fn as_text(&self, column: &str, datatype: Datatype) -> String {
        match datatype {
            Datatype::Binary { .. } => format!("encode({column}, 'hex')"),
            _ => format!("CAST({column} AS TEXT)"),
        }
    }
}

#[async_trait]
impl Database for Postgres {
    fn dialect(&self) -> &'static dyn Dialect {
        &PostgresSql
    }

    async fn begin(&mut self) -> Result<()> {
        Ok(self.client.batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED").await?)
    }

    /// A session in the middle of a `COPY` does not count as idle, and so never times out.
    async fn outwait_frozen_writer(&mut self, fence: &str, table: &str) -> Result<()> {
        let sql = format!(
            "SELECT CASE WHEN wait_event = 'ClientRead' AND query_start < clock_timestamp() - interval '60s' \
             THEN pg_terminate_backend(pid) END FROM pg_stat_activity \
             WHERE backend_xid = (SELECT xmax FROM {fence} WHERE table_name = $1) AND usename = current_user \
             AND pid <> pg_backend_pid()"
        );
        let started = Instant::now();
        while self.execute(&sql, &[table]).await? > 0 {
            if started.elapsed() > LOCK_WAIT {
                return Err(TargetError::Locked);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
            self.execute("SELECT pg_stat_clear_snapshot()", &[]).await?;
        }
        Ok(())
    }

    async fn lock(&mut self, name: &str) -> Result<()> {
        self.execute("SELECT pg_advisory_xact_lock(hashtext('lakeview'), hashtext($1))", &[name]).await.map(drop)
    }

    async fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        let statement = self.prepare(sql, parameters.len()).await?;
        Ok(self.client.execute(&statement, &as_parameters(parameters)).await?)
    }

    async fn run_script(&mut self, sql: &str) -> Result<()> {
        // The user's plans are not ours to bend.
        Ok(self
            .client
            .batch_execute(&format!("SET LOCAL enable_seqscan = on; {sql}\n; SET LOCAL enable_seqscan = off"))
            .await?)
    }

    async fn query(&mut self, sql: &str, parameters: &[&str], each: &mut (dyn FnMut(TextRow) + Send)) -> Result<()> {
        let statement = self.prepare(sql, parameters.len()).await?;
        let mut rows = pin!(self.client.query_raw(&statement, as_parameters(parameters)).await?);
        while let Some(row) = rows.try_next().await? {
            each(text_row(&row)?);
        }
        Ok(())
    }

    async fn query_among(&mut self, sql: &str, parameters: &[&str], values: &[&str]) -> Result<Vec<TextRow>> {
        let statement =
            self.prepare(&format!("{sql} = ANY(${}::text[])", parameters.len() + 1), parameters.len()).await?;
        let mut parameters = as_parameters(parameters);
        parameters.push(&values);
        self.client.query(&statement, &parameters).await?.iter().map(text_row).collect()
    }

    async fn query_each(&mut self, sql: &str, values: &[&str]) -> Result<Vec<TextRow>> {
        let statement = self.prepare(sql, 1).await?;
        let queries: Vec<_> = values.iter().map(async |value| self.client.query(&statement, &[value]).await).collect();
        let rows: Vec<Row> = futures::stream::iter(queries).buffered(PIPELINED_QUERIES).try_concat().await?;
        rows.iter().map(text_row).collect()
    }

    async fn insert(&mut self, table: &str, mut batches: Batches) -> Result<()> {
        let Some(first) = batches.next().transpose()? else { return Ok(()) };
        let copy = self
            .prepare(&format!("COPY {table} ({}) FROM STDIN (FORMAT binary)", column_list(first.schema_ref())), 0)
            .await?;
        let mut sink = pin!(self.client.copy_in::<_, Bytes>(&copy).await?);
        let mut data = COPY_HEADER.to_vec();
        for batch in std::iter::once(Ok(first)).chain(batches) {
            let batch = batch?;
            let columns = Cells::of_batch(&batch)?;
            for row in 0..batch.num_rows() {
                data.extend_from_slice(&(columns.len() as i16).to_be_bytes());
                columns.iter().try_for_each(|column| write_field(column.get(row), true, &mut data))?;
                if data.len() >= 256 << 10 {
                    sink.send(std::mem::replace(&mut data, Vec::with_capacity(260 << 10)).into()).await?;
                }
            }
        }
        data.extend_from_slice(COPY_TRAILER);
        sink.send(data.into()).await?;
        Ok(sink.finish().await.map(drop)?)
    }

    async fn columns(&mut self, table: &TableName) -> Result<Vec<(String, String)>> {
        let sql = "SELECT attname::text, pg_catalog.format_type(atttypid, atttypmod) FROM pg_catalog.pg_attribute \
                   WHERE attrelid = pg_catalog.to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        let rows = self.client.query(sql, &[&table.quoted()]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }
}
