//! What `SET` and `SHOW` know. Clients set many things as they connect, and most change nothing. A setting under which a
//! client would misread an answer is refused.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use pgwire::api::ClientInfo;
use pgwire::api::auth::ServerParameterProvider;

use crate::sql::error::NOT_SUPPORTED;
use crate::sql::{SqlError, Zone};

/// The release whose catalog and protocol clients should expect.
pub const SERVER_VERSION: &str = "16.0";

/// Clients are told these when they sign in.
const REPORTED: [(&str, &str); 9] = [
    ("server_version", SERVER_VERSION),
    ("server_encoding", "UTF8"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("integer_datetimes", "on"),
    ("standard_conforming_strings", "on"),
    ("is_superuser", "off"),
];

const OTHERS: [(&str, &str); 11] = [
    ("max_index_keys", "32"),
    ("default_table_access_method", "heap"),
    ("statement_timeout", "0"),
    ("server_version_num", "160000"),
    ("transaction_isolation", "read committed"),
    ("default_transaction_isolation", "read committed"),
    ("transaction_read_only", "on"),
    ("max_identifier_length", "63"),
    ("application_name", ""),
    ("search_path", "\"$user\", public"),
    ("lc_collate", "C"),
];

const MOST_SETTINGS: usize = 1000;

pub fn standard() -> impl Iterator<Item = (&'static str, &'static str)> {
    REPORTED.into_iter().chain(OTHERS)
}

/// By names in lower case.
#[derive(Default)]
pub struct Settings {
    /// What the client asked for as it connected, to which `RESET` goes back.
    initial: HashMap<String, String>,
    of_session: HashMap<String, String>,
    /// As `of_session` was before the transaction changed it.
    committed: Option<HashMap<String, String>>,
    of_transaction: HashMap<String, String>,
}

impl ServerParameterProvider for Settings {
    fn server_parameters<C: ClientInfo>(&self, _: &C) -> Option<HashMap<String, String>> {
        Some(
            REPORTED
                .iter()
                .map(|(name, value)| (name.to_string(), self.show(&name.to_lowercase()).unwrap_or(value).to_owned()))
                .collect(),
        )
    }
}

/// Those among a client's first parameters that bear on its answers.
const AT_START: [&str; 3] = ["timezone", "datestyle", "intervalstyle"];

/// A bare number is in milliseconds.
fn duration(value: &str) -> Option<Duration> {
    let milliseconds = value.parse().ok().map(Duration::from_millis);
    milliseconds.or_else(|| crate::notation::parse_duration(value))
}

impl Settings {
    /// `options` may hold further ones, as `-c name=value`.
    pub fn at_start(parameters: &BTreeMap<String, String>) -> Result<Self, SqlError> {
        let options = parameters.get("options").into_iter().flat_map(|options| options.split_whitespace());
        let options =
            options.filter_map(|option| option.trim_start_matches("-c").trim_start_matches("--").split_once('='));
        let mut settings = Self::default();
        for (name, value) in options.chain(parameters.iter().map(|(name, value)| (name.as_str(), value.as_str()))) {
            if let Some(name) = AT_START.iter().find(|known| known.eq_ignore_ascii_case(name)) {
                settings.set(name, value.to_owned(), false)?;
            }
        }
        Ok(Self { initial: settings.of_session, ..Self::default() })
    }

    pub fn set(&mut self, name: &str, mut value: String, is_local: bool) -> Result<(), SqlError> {
        if value == "default" || name == "timezone" && value == "local" {
            self.reset(name);
            return Ok(());
        } else if name == "timezone" {
            value = Zone::of_session(&value)?.name().to_owned();
        }
        let plain = value.to_ascii_lowercase().replace('-', "");
        let is_fine = match name {
            "client_encoding" => ["utf8", "unicode", "sql_ascii", "default"].contains(&plain.as_str()),
            "standard_conforming_strings" => plain != "off",
            "datestyle" => plain.split(',').all(|part| ["iso", "mdy", "us"].contains(&part.trim())),
            "intervalstyle" => plain == "postgres",
            "bytea_output" => plain == "hex",
            "extra_float_digits" => value.parse::<i8>().is_ok_and(|digits| digits > 0),
            "role" | "session_authorization" => false,
            "statement_timeout" => duration(&value).is_some(),
            _ => self.of_session.len() + self.of_transaction.len() < MOST_SETTINGS,
        };
        if !is_fine {
            return Err(SqlError::new(
                NOT_SUPPORTED,
                format!("lakeview cannot set {name} to {value}; leave it as it is"),
            ));
        } else if name == "timezone" || !REPORTED.iter().any(|(fixed, _)| fixed.eq_ignore_ascii_case(name)) {
            self.committed.get_or_insert_with(|| self.of_session.clone());
            self.of_transaction.remove(name);
            if is_local { &mut self.of_transaction } else { &mut self.of_session }.insert(name.to_owned(), value);
        }
        Ok(())
    }

    pub fn reset(&mut self, name: &str) {
        self.committed.get_or_insert_with(|| self.of_session.clone());
        for values in [&mut self.of_session, &mut self.of_transaction] {
            values.retain(|known, _| name != "all" && known != name);
        }
    }

    pub fn end_transaction(&mut self, commits: bool) {
        if let Some(before) = self.committed.take().filter(|_| !commits) {
            self.of_session = before;
        }
        self.of_transaction.clear();
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.of_transaction.get(name).or(self.of_session.get(name)).or(self.initial.get(name)).map(String::as_str)
    }

    pub fn zone(&self) -> Zone {
        self.get("timezone").and_then(|name| Zone::of_session(name).ok()).unwrap_or_default()
    }

    /// `postgres_fdw` sets this path so that each function and operator is PostgreSQL's own.
    pub fn wants_only_postgres(&self) -> bool {
        self.get("search_path") == Some("pg_catalog")
    }

    pub fn statement_timeout(&self) -> Option<Duration> {
        duration(self.get("statement_timeout")?).filter(|limit| !limit.is_zero())
    }

    pub fn show(&self, name: &str) -> Result<&str, SqlError> {
        let standard = || standard().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value);
        let value = self.get(name).or_else(standard);
        value.ok_or_else(|| SqlError::new("42704", format!("unrecognized configuration parameter \"{name}\"")))
    }
}
