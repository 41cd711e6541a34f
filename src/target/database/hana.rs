//! SAP HANA, by `hdbconnect_async`. `hana_sql` has the dialect.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use hdbconnect_async::{
    ConnectParams, ConnectParamsBuilder, Connection, ConnectionConfiguration, ExecutionResult, HdbError, HdbResponse,
    HdbValue, PreparedStatement, ServerCerts,
};
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use tempfile::TempDir;

use super::hana_sql::{HanaSql, column_type_name, folded, parameter, translate};
use super::{Database, Dialect, TextRow, column_list};
use crate::cells::Cells;
use crate::notation::write_hex;
use crate::read::Batches;
use crate::target::{LOCK_WAIT, Result, TableName, TargetError};
use crate::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The driver would otherwise wait for ever for a server that has gone without a word.
const ANSWER_WITHIN: Duration = Duration::from_secs(600);
/// The length of an `IN` list. A shorter one is filled up, so that one statement serves for all.
const LIST_LENGTH: usize = 256;

#[derive(Clone)]
pub struct HanaAddress {
    /// Without TLS.
    builder: ConnectParamsBuilder,
    /// For messages.
    server: String,
    security: Security,
}

#[derive(Clone)]
enum Security {
    Plain,
    PublicIssuers,
    Issuers(Vec<CertificateDer<'static>>),
}

impl HanaAddress {
    /// The driver's own reading of a URL does not decode the password, and quotes the URL in its errors.
    pub fn parse(written: &str, base: &Path) -> anyhow::Result<Self> {
        const FORM: &str = "write hdbsqls://USER:PASSWORD@HOST:PORT, with ${NAME} for a password that has punctuation";
        let url = url::Url::parse(written).ok().filter(|_| written.matches('@').count() == 1).context(FORM)?;
        let (Some(host), Some(port), Some(password)) = (url.host_str(), url.port(), url.password()) else {
            bail!(FORM)
        };
        let (decode, mut builder) =
            (|text| percent_decode_str(text).decode_utf8_lossy().into_owned(), ConnectParams::builder());
        builder.hostname(host).port(port).dbuser(decode(url.username())).password(decode(password));
        let mut issuers = None::<PathBuf>;
        for (key, value) in url.query_pairs() {
            match &*key {
                "db" => _ = builder.dbname(value),
                "sslrootcert" => issuers = Some(base.join(&*value)),
                _ => bail!("the option {key} is unknown; the choices are db and sslrootcert"),
            }
        }
        let security = match (url.scheme(), issuers) {
            ("hdbsqls", Some(file)) => Security::Issuers(tls::certificates(&file)?),
            ("hdbsqls", None) => Security::PublicIssuers,
            _ => Security::Plain,
        };
        ensure!(url.path().trim_matches('/').is_empty(), "name a tenant database with ?db=NAME");
        builder.build().ok().context(FORM)?;
        Ok(Self { builder, server: format!("{host}:{port}"), security })
    }

    /// The driver takes certificates only as DER files in a directory, which it reads each time that it connects.
    fn parameters(&self) -> anyhow::Result<(ConnectParams, Option<TempDir>)> {
        tls::install_provider();
        let mut builder = self.builder.clone();
        let mut directory = None;
        match &self.security {
            Security::Plain => {}
            Security::PublicIssuers => _ = builder.tls_with(ServerCerts::RootCertificates),
            Security::Issuers(issuers) => {
                let path = directory.insert(tempfile::tempdir()?).path();
                for (number, issuer) in issuers.iter().enumerate() {
                    std::fs::write(path.join(format!("{number}.crt")), issuer)?;
                }
                builder.tls_with(ServerCerts::Directory(path.display().to_string()));
            }
        }
        Ok((builder.build()?, directory))
    }
}

/// By the server's code for an error.
fn classified(code: i32, text: &str) -> TargetError {
    match code {
        // A value that is too large or invalid, a NULL, a division by zero, a constraint, a check, a foreign key, or a user's SIGNAL.
        274 | 287 | 301..=304 | 314 | 339 | 359 | 461 | 462 | 677 | 10_000..=19_999 => {
            TargetError::Refused { column: None, answer: text.into() }
        }
        // The wait for a lock has timed out.
        131 => TargetError::Locked,
        _ => TargetError::Unavailable(format!("HANA: error {code}: {text}")),
    }
}

impl From<HdbError> for TargetError {
    fn from(error: HdbError) -> Self {
        if let Some(answer) = error.server_error() {
            return classified(answer.code(), answer.text());
        }
        match error {
            // Some rows of a batch have failed, and not always for their values.
            HdbError::ExecutionResults(results) => {
                let first = results.into_iter().find_map(|result| match result {
                    ExecutionResult::Failure(Some(answer)) | ExecutionResult::ExtraFailure(answer) => Some(answer),
                    _ => None,
                });
                let Some(answer) = first else {
                    return Self::Unavailable("HANA: a batch has failed, with no reason given".into());
                };
                match classified(answer.code(), answer.text()) {
                    // This is logged, and the server's text may quote a value.
                    Self::Unavailable(_) => {
                        Self::Unavailable(format!("HANA: a batch has failed with error {}", answer.code()))
                    }
                    other => other,
                }
            }
            HdbError::Serialization { .. } => Self::Refused { column: None, answer: error.display_with_inner() },
            _ => Self::Unavailable(format!("HANA: {}", error.display_with_inner())),
        }
    }
}

pub struct Hana {
    connection: Connection,
    prepared: HashMap<String, PreparedStatement>,
    /// The server's number for the connection.
    id: TextRow,
    _issuers: Option<TempDir>,
}

async fn text(value: HdbValue<'static>) -> Result<Option<String>> {
    let bytes = match value {
        HdbValue::NULL => return Ok(None),
        HdbValue::STRING(text) => return Ok(Some(text)),
        HdbValue::ASYNC_NCLOB(long) => return Ok(Some(long.into_string().await?)),
        HdbValue::ASYNC_CLOB(long) => return Ok(Some(long.into_string().await?)),
        HdbValue::DECIMAL(number) => return Ok(Some(number.to_plain_string())),
        HdbValue::BINARY(bytes) => bytes,
        HdbValue::ASYNC_BLOB(long) => long.into_bytes().await?,
        other => return Ok(Some(other.to_string())),
    };
    let mut digits = Vec::new();
    write_hex(&bytes, &mut digits);
    Ok(String::from_utf8(digits).ok())
}

impl Hana {
    pub async fn connect(address: &HanaAddress) -> Result<Self> {
        let failed = |cause: String| {
            let server = &address.server;
            TargetError::Unavailable(format!(
                "cannot connect to HANA at {server}: {cause}; check the subscription's target"
            ))
        };
        let (parameters, issuers) = address.parameters().map_err(|error| failed(format!("{error:#}")))?;
        // The setting for DDL is refused while auto-commit is on.
        let configuration =
            ConnectionConfiguration::default().with_auto_commit(false).with_read_timeout(Some(ANSWER_WITHIN));
        let connected =
            tokio::time::timeout(CONNECT_TIMEOUT, Connection::with_configuration(parameters, &configuration));
        let connected = connected.await.map_err(|_| failed("no answer".into()))?;
        let connection = connected.map_err(|error| failed(error.display_with_inner()))?;
        connection.exec("SET TRANSACTION AUTOCOMMIT DDL OFF").await?;
        connection.exec(format!("SET TRANSACTION LOCK WAIT TIMEOUT {}", LOCK_WAIT.as_millis())).await?;
        connection.commit().await?;
        connection.set_auto_commit(true).await;
        let mut hana = Self { connection, prepared: HashMap::new(), id: Vec::new(), _issuers: issuers };
        hana.id = hana.connection_id().await?;
        Ok(hana)
    }

    async fn connection_id(&mut self) -> Result<TextRow> {
        let value = self.connection.query("SELECT CURRENT_CONNECTION FROM DUMMY").await?.into_single_value().await?;
        Ok(vec![text(value).await?])
    }

    /// The driver connects again by itself, and would go on with a transaction whose first half is lost.
    async fn check_connection(&mut self) -> Result<()> {
        let is_same = self.connection_id().await? == self.id;
        if is_same { Ok(()) } else { Err(TargetError::Unavailable("HANA: the connection was lost".into())) }
    }

    async fn prepare(&mut self, sql: &str) -> Result<&mut PreparedStatement> {
        let statement = match self.prepared.remove(sql) {
            Some(statement) => statement,
            None => self.connection.prepare(translate(sql)).await?,
        };
        Ok(self.prepared.entry(sql.to_owned()).or_insert(statement))
    }

    async fn call(&mut self, sql: &str, parameters: &[&str]) -> Result<HdbResponse> {
        Ok(match parameters {
            [] => self.connection.statement(translate(sql)).await?,
            _ => self.prepare(sql).await?.execute(&parameters).await?,
        })
    }
}

#[async_trait]
impl Database for Hana {
    fn dialect(&self) -> &'static dyn Dialect {
        &HanaSql
    }

    async fn begin(&mut self) -> Result<()> {
        self.connection.set_auto_commit(false).await;
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.check_connection().await?;
        self.connection.commit().await?;
        self.connection.set_auto_commit(true).await;
        self.check_connection().await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.connection.rollback().await?;
        self.connection.set_auto_commit(true).await;
        Ok(())
    }

    async fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        let counts = self.call(sql, parameters).await?.get_affected_rows().unwrap_or_default();
        Ok(counts.into_iter().sum::<usize>() as u64)
    }

    async fn run_script(&mut self, sql: &str) -> Result<()> {
        Ok(self.connection.statement(sql).await.map(drop)?)
    }

    async fn query(&mut self, sql: &str, parameters: &[&str], each: &mut (dyn FnMut(TextRow) + Send)) -> Result<()> {
        let Ok(mut rows) = self.call(sql, parameters).await?.get_result_set() else { return Ok(()) };
        while let Some(row) = rows.next_row().await? {
            let mut texts = Vec::new();
            for value in row {
                texts.push(text(value).await?);
            }
            each(texts);
        }
        Ok(())
    }

    async fn query_among(&mut self, sql: &str, parameters: &[&str], values: &[&str]) -> Result<Vec<TextRow>> {
        let (sql, mut found) = (format!("{sql} IN ({})", ["?"; LIST_LENGTH].join(", ")), Vec::new());
        for some in values.chunks(LIST_LENGTH) {
            let all: Vec<&str> = parameters.iter().chain(some.iter().cycle().take(LIST_LENGTH)).copied().collect();
            self.query(&sql, &all, &mut |row| found.push(row)).await?;
        }
        Ok(found)
    }

    async fn insert(&mut self, table: &str, batches: Batches) -> Result<()> {
        for batch in batches {
            let batch = batch?;
            let (columns, names) = (Cells::of_batch(&batch)?, column_list(batch.schema_ref()));
            let sql = format!("INSERT INTO {table} ({names}) VALUES ({})", vec!["?"; columns.len()].join(", "));
            // Taken out, so that a refused value leaves no rows behind in it.
            self.prepare(&sql).await?;
            let Some(mut statement) = self.prepared.remove(&sql) else { continue };
            for row in 0..batch.num_rows() {
                let values = columns.iter().zip(batch.schema_ref().fields());
                let values = values.map(|(column, field)| parameter(column.get(row), field.name()));
                statement.add_batch(&values.collect::<Result<Vec<_>>>()?)?;
            }
            if batch.num_rows() > 0 {
                statement.execute_batch().await?;
            }
            self.prepared.insert(sql, statement);
        }
        Ok(())
    }

    async fn columns(&mut self, table: &TableName) -> Result<Vec<(String, String)>> {
        let schema = if table.schema.is_some() { "$2" } else { "CURRENT_SCHEMA" };
        let sql = format!(
            "SELECT COLUMN_NAME, DATA_TYPE_NAME, LENGTH, SCALE FROM SYS.TABLE_COLUMNS WHERE TABLE_NAME = $1 AND SCHEMA_NAME = {schema}"
        );
        let (names, mut columns) =
            ([&table.name].into_iter().chain(&table.schema).map(|name| folded(name)), Vec::new());
        let names: Vec<String> = names.collect();
        let mut note =
            |mut row: TextRow| columns.push((row[0].take().unwrap_or_default(), column_type_name(&row[1..])));
        self.query(&sql, &names.iter().map(String::as_str).collect::<Vec<_>>(), &mut note).await?;
        Ok(columns)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[test]
    fn only_an_error_about_a_value_makes_a_reject() {
        assert!(matches!(classified(274, "too large"), TargetError::Refused { .. }));
        assert!(matches!(classified(131, "lock wait timeout"), TargetError::Locked));
        for code in [4, 133] {
            assert!(matches!(classified(code, "no memory, or a deadlock"), TargetError::Unavailable(_)));
        }
    }

    /// Whether the driver trusts a server with a certificate of its own, and so goes on to greet it.
    async fn greets(trusts_its_certificate: bool) -> bool {
        let directory = tempfile::tempdir().unwrap();
        let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
        let write = |name: &str, text: String| std::fs::write(directory.path().join(name), text).unwrap();
        write("server.pem", own.cert.pem());
        write("key.pem", own.signing_key.serialize_pem());
        write("issuers.pem", other.cert.pem() + &if trusts_its_certificate { own.cert.pem() } else { String::new() });
        let server = tls::server(&directory.path().join("server.pem"), &directory.path().join("key.pem")).unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("hdbsqls://u:p@localhost:{}?sslrootcert=issuers.pem", listener.local_addr().unwrap().port());
        let address = HanaAddress::parse(&url, directory.path()).unwrap();
        let serving = async move {
            let socket = listener.accept().await?.0;
            tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(server)).accept(socket).await?.read_u8().await
        };
        let serving = tokio::time::timeout(CONNECT_TIMEOUT, serving);
        matches!(tokio::join!(serving, Hana::connect(&address)).0, Ok(Ok(_)))
    }

    #[tokio::test]
    async fn the_issuers_of_a_pem_file_are_trusted_and_no_others() {
        assert!(greets(true).await);
        assert!(!greets(false).await);
    }
}
