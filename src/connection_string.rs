//! Azure's `Key=value;Key=value` strings. They hold secrets, so no message ever repeats one.

use anyhow::Context;

pub struct ConnectionString(Vec<(String, String)>);

impl ConnectionString {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        // Quotes come along when a line is copied from a shell script or an environment file.
        let parts = text.trim().trim_matches(['"', '\'']).split(';').map(str::trim).filter(|part| !part.is_empty());
        let pair = |(index, part): (usize, &str)| {
            let (key, value) = part.split_once('=').with_context(|| {
                format!(
                    "part {} of the connection string is not Key=value; copy the whole string from Azure",
                    index + 1
                )
            })?;
            Ok((key.trim().to_owned(), value.trim().to_owned()))
        };
        parts.enumerate().map(pair).collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.0.iter().rfind(|(known, _)| known.eq_ignore_ascii_case(key));
        found.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
    }

    pub fn is_set(&self, flag: &str) -> bool {
        self.get(flag).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}
