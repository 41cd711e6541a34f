//! What `SET` and `SHOW` know. Clients set many things as they connect, and none changes how a query runs: times are
//! always UTC, and names are resolved in one way. A setting under which a client would misread an answer is refused.

use std::collections::HashMap;

use pgwire::api::ClientInfo;
use pgwire::api::auth::ServerParameterProvider;

use crate::sql::SqlError;
use crate::sql::error::NOT_SUPPORTED;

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

const OTHERS: [(&str, &str); 8] = [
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

pub struct Reported;

impl ServerParameterProvider for Reported {
    fn server_parameters<C: ClientInfo>(&self, _: &C) -> Option<HashMap<String, String>> {
        Some(REPORTED.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect())
    }
}

/// By names in lower case.
#[derive(Default)]
pub struct Settings(HashMap<String, String>);

impl Settings {
    pub fn set(&mut self, name: &str, value: String) -> Result<(), SqlError> {
        let plain = value.to_ascii_lowercase().replace('-', "");
        let is_fine = match name {
            "client_encoding" => ["utf8", "unicode", "sql_ascii", "default"].contains(&plain.as_str()),
            "standard_conforming_strings" => plain != "off",
            "role" | "session_authorization" => false,
            _ => self.0.len() < MOST_SETTINGS,
        };
        if !is_fine {
            return Err(SqlError::new(
                NOT_SUPPORTED,
                format!("lakeview cannot set {name} to {value}; leave it as it is"),
            ));
        } else if !REPORTED.iter().any(|(fixed, _)| fixed.eq_ignore_ascii_case(name)) {
            self.0.insert(name.to_owned(), value);
        }
        Ok(())
    }

    pub fn reset(&mut self, name: &str) {
        self.0.retain(|known, _| name != "all" && known != name);
    }

    pub fn show(&self, name: &str) -> Result<&str, SqlError> {
        let standard = || {
            REPORTED.iter().chain(&OTHERS).find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| *value)
        };
        let value = self.0.get(name).map(String::as_str).or_else(standard);
        value.ok_or_else(|| SqlError::new("42704", format!("unrecognized configuration parameter \"{name}\"")))
    }
}
