//! From `lakeview.toml` to checked settings.
//!
//! Each part is resolved when a command asks for it, so a query does not need the variables of a target or a user.
//! A message gives the line and the key, and never the text there, which may be a secret.

mod cluster;
mod doors;
mod file;
mod subscriptions;
mod values;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};

pub use doors::{Door, Listen};
use file::Setting;
use values::expand;
pub use values::{parse_duration, parse_size};

use crate::catalog::{Catalog, Source};
use crate::lake::{Identity, Lake, LakeSettings};
use crate::read::Cache;
use crate::sql::{Resources, SharedMemory};
use crate::text::{did_you_mean, line_at, read_text, sql_name};

pub const DEFAULT_FILE: &str = "lakeview.toml";
pub const DEFAULT_STATE: &str = ".lakeview";
pub const DEFAULT_QUERY_MEMORY: usize = 256 << 20;
/// Or twice `query_memory`, if that is more.
const DEFAULT_TOTAL_QUERY_MEMORY: usize = 2 << 30;
const DEFAULT_CACHE: usize = 512 << 20;

pub struct Config {
    path: PathBuf,
    /// What paths in the file are relative to.
    base: PathBuf,
    text: String,
    file: file::File,
}

/// Serde's message, with the nearest key for an unknown one, and without the value that had the wrong type.
fn reworded(message: &str) -> String {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match (&quoted[..], message.rsplit_once(", expected ")) {
        ([key, known @ ..], _) if message.starts_with("unknown field") => {
            format!("the key {key} is unknown; {}", did_you_mean(key, known.iter().copied()))
        }
        ([key], _) if message.starts_with("missing field") => format!("the key {key} is missing; add it"),
        (_, Some((_, expected))) if message.starts_with("invalid type") => {
            format!(
                "the value must be {}",
                expected.replace("a string", "text in quotes").replace("a sequence", "a list, […]")
            )
        }
        _ if message.contains("escape") => format!("{message}; put text that has backslashes in 'single quotes'"),
        _ => message.to_owned(),
    }
}

pub fn json_schema() -> serde_json::Value {
    schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<file::File>().to_value()
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path).map_err(|error| match path.exists() {
            true => error,
            false => anyhow!("there is no {}; name the configuration with --config FILE", path.display()),
        })?;
        let file: file::File = toml::from_str(&text).map_err(|error| {
            let line = line_at(&text, error.span().map_or(0, |span| span.start));
            anyhow!("{}, line {line}: {}", path.display(), reworded(error.message()))
        })?;
        ensure!(
            !file.sources.is_empty(),
            "{}: there is no source; add [sources.NAME], with lake and views",
            path.display()
        );
        Ok(Self { path: path.to_owned(), base: path.parent().unwrap_or(path).to_owned(), text, file })
    }

    /// Expands a setting and reads it. An error gets the setting's place.
    fn read<T>(&self, key: &str, setting: &Setting, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let parsed = expand(setting.0.get_ref(), |name| std::env::var(name).ok()).and_then(|text| parse(&text));
        parsed.with_context(|| {
            format!("{}, line {}, {key}", self.path.display(), line_at(&self.text, setting.0.span().start))
        })
    }

    fn optional<T>(
        &self,
        key: &str,
        setting: &Option<Setting>,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        setting.as_ref().map(|setting| self.read(key, setting, parse)).transpose()
    }

    fn optional_text(&self, key: &str, setting: &Option<Setting>) -> Result<Option<String>> {
        self.optional(key, setting, |text| Ok(text.to_owned()))
    }

    fn file_path(&self, key: &str, setting: &Setting) -> Result<PathBuf> {
        self.read(key, setting, |text| Ok(self.base.join(text)))
    }

    pub fn state(&self) -> Result<PathBuf> {
        self.file.state.as_ref().map_or(Ok(self.base.join(DEFAULT_STATE)), |state| self.file_path("state", state))
    }

    pub fn query_memory(&self) -> Result<usize> {
        Ok(self.optional("query_memory", &self.file.query_memory, parse_size)?.unwrap_or(DEFAULT_QUERY_MEMORY))
    }

    /// For the queries of an agent or a worker.
    pub fn resources(&self) -> Result<Resources> {
        let cache = self.optional("cache", &self.file.cache, parse_size)?.unwrap_or(DEFAULT_CACHE);
        let query_memory = self.query_memory()?;
        let total = self.optional("total_query_memory", &self.file.total_query_memory, parse_size)?;
        let total = total.unwrap_or(DEFAULT_TOTAL_QUERY_MEMORY.max(query_memory.saturating_mul(2)));
        Ok(Resources {
            cache: (cache > 0).then(|| Arc::new(Cache::new(cache))),
            query_memory,
            total_memory: Arc::new(SharedMemory::new(total)),
            query_time: self.optional("query_time", &self.file.limits.query_time, parse_duration)?,
            cluster: None,
        })
    }

    /// One for each source. `private` are further files that must not be read as data, should they lie in a lake.
    pub fn lakes(&self, mut private: Vec<PathBuf>) -> Result<Vec<Lake>> {
        private.extend([self.state()?, self.path.clone()]);
        private.extend(self.file.tls.iter().flat_map(|tls| self.file_path("key", &tls.key)));
        let password_files = self.file.users.values().filter_map(|user| user.password_file.as_ref());
        private.extend(password_files.flat_map(|file| self.file_path("password_file", file)));
        private.extend(
            self.file
                .subscriptions
                .values()
                .flat_map(|written| self.address(written))
                .flat_map(|address| address.files()),
        );
        let lake = |(name, written): (&String, &file::Source)| {
            let settings = LakeSettings {
                location: self.read("lake", &written.lake, |text| Ok(text.to_owned()))?,
                base: self.base.clone(),
                connection_string: self.optional_text("storage", &written.storage)?,
                identity: written.identity.as_ref().map(|identity| self.identity(identity)).transpose()?,
                requests: written.requests.map(|requests| requests.get().into()),
                private: private.clone(),
            };
            self.read(&format!("sources.{name}"), &written.lake, |_| Lake::new(settings))
        };
        self.file.sources.iter().map(lake).collect()
    }

    pub fn catalog(&self, private: Vec<PathBuf>) -> Result<Catalog> {
        let mut sources: Vec<Arc<Source>> = Vec::new();
        for ((name, written), lake) in self.file.sources.iter().zip(self.lakes(private)?) {
            let is_taken = |schema: &str| {
                ["pg_catalog", "information_schema"].contains(&schema)
                    || sources.iter().any(|source| source.name == schema)
            };
            if name.is_empty() || name.contains('.') || is_taken(&sql_name(name)) {
                bail!(
                    "{}: a source cannot be named {name:?}, since it is also a schema in SQL; rename it",
                    self.path.display()
                );
            }
            sources.push(Arc::new(
                self.read("views", &written.views, |views| Source::load(name, lake, &self.base.join(views)))?,
            ));
        }
        Ok(Catalog { sources })
    }

    fn identity(&self, written: &file::Identity) -> Result<Identity> {
        Ok(Identity {
            kind: written.kind,
            tenant_id: self.optional_text("tenant_id", &written.tenant_id)?,
            client_id: self.optional_text("client_id", &written.client_id)?,
            client_secret: self.optional_text("client_secret", &written.client_secret)?,
            token_file: self
                .optional("token_file", &written.token_file, |file| Ok(self.base.join(file).display().to_string()))?,
            endpoint: self.optional_text("endpoint", &written.endpoint)?,
        })
    }
}
