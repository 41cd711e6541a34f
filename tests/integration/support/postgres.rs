//! A real PostgreSQL, with TLS, and a database in it for each test.

use std::process::Command;
use std::sync::LazyLock;

use super::service::Service;
use super::{Ran, certificate, free_port, tool, unique_name};

pub const PASSWORD: &str = "p@ss/w%rd";
const ENCODED_PASSWORD: &str = "p%40ss%2Fw%25rd";

struct Server {
    port: u16,
    certificate: String,
    _service: Service,
}

static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let (port, (certificate, key)) = (free_port(), certificate());
    // A collation other than C, as users have, so that a sort that is wrongly pushed down shows.
    let script = format!(
        "chmod 600 key && initdb -D data -U loader --pwfile=password -A scram-sha-256 -E UTF8 --no-sync \
         --locale-provider=icu --icu-locale=en-US --locale=C && \
         exec postgres -D data -p {port} -h 127.0.0.1 -k '' -F -c ssl=on -c ssl_cert_file=../certificate -c ssl_key_file=../key"
    );
    let files = [("password", PASSWORD), ("certificate", &certificate), ("key", &key)];
    let _service = Service::start(&script, &files, port, "ready to accept connections");
    Server { port, certificate, _service }
});

/// Runs each statement by itself, and prints rows with a `|` between their columns.
pub fn psql(url: &str, statements: &[&str]) -> Ran {
    let mut command = Command::new(tool("services/bin/psql"));
    command.env_clear().env("PGCLIENTENCODING", "UTF8").args([
        url,
        "-XAtq",
        "-v",
        "ON_ERROR_STOP=1",
        "-v",
        "VERBOSITY=verbose",
    ]);
    Ran::of(command.args(statements.iter().flat_map(|statement| ["-c", statement])))
}

pub struct Database {
    pub name: String,
}

impl Database {
    pub fn new() -> Self {
        let name = unique_name();
        Self { name: "postgres".into() }.sql(&format!("CREATE DATABASE {name}"));
        Self { name }
    }

    pub fn port() -> u16 {
        SERVER.port
    }

    pub fn certificate() -> &'static str {
        &SERVER.certificate
    }

    pub fn url_by(&self, port: u16) -> String {
        format!("postgres://loader:{ENCODED_PASSWORD}@127.0.0.1:{port}/{}", self.name)
    }

    pub fn url(&self) -> String {
        self.url_by(SERVER.port)
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        psql(&self.url(), &[sql]).lines()
    }

    /// For a table that may not exist yet: an error is given as the one row.
    pub fn try_sql(&self, sql: &str) -> Vec<String> {
        let ran = psql(&self.url(), &[sql]);
        if ran.code == Some(0) { ran.lines() } else { vec![ran.stderr] }
    }

    /// Imports the source `s` of the agent on this port into the schema `lake`.
    pub fn import(&self, port: u16, user: &str, password: &str) {
        self.sql(&format!(
            "CREATE EXTENSION postgres_fdw;
             CREATE SERVER lakeview FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{port}', dbname 'lakeview');
             CREATE USER MAPPING FOR CURRENT_USER SERVER lakeview OPTIONS (user '{user}', password '{password}');
             CREATE SCHEMA lake;
             IMPORT FOREIGN SCHEMA s FROM SERVER lakeview INTO lake"
        ));
    }
}
