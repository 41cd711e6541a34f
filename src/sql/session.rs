//! One user's view of the tables.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider};
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::sqlparser::ast::{Statement, visit_relations};

use super::engine::Tables;
use super::error::{FAULTY_VIEW, NO_SUCH_TABLE, suggestion};
use super::execution::optimizer;
use super::schema::SourceSchema;
use super::{DATABASE, Engine, Output, Progress, Resources, Share, SqlError, Table, Zone};
use crate::catalog::User;
use crate::text::sql_name;

/// What a client has chosen that bears on its answers.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub output: Output,
    pub zone: Zone,
    /// In microseconds since 1970. It is what `now()` gives.
    pub transaction_start: Option<i64>,
    /// Whether the client is `postgres_fdw`, which needs the collation "C".
    pub is_foreign_server: bool,
}

/// A clone is the same session. [`Session::fork`] makes another.
#[derive(Clone)]
pub struct Session {
    pub context: SessionContext,
    pub progress: Arc<Progress>,
    pub settings: Settings,
    pub resources: Resources,
    pub(super) share: Share,
    /// The source whose tables need no schema in front.
    pub(super) home: String,
    /// Those that the user may read.
    pub(super) tables: Arc<Tables>,
    /// For SQL views to read.
    pub(super) all_tables: Arc<Tables>,
}

/// The fault of a SQL view may tell of the views below it, or quote its text.
fn hide_faults_of_sql_views(tables: &mut Tables, engine: &Engine) {
    for ((source, name), table) in tables {
        if table.is_err() && engine.catalog.source(source).is_some_and(|source| source.queries.contains_key(name)) {
            *table = Err(format!("the view {name} is faulty; ask an admin, whose log has the cause"));
        }
    }
}

impl Session {
    /// Tables of the source `home` need no schema in front.
    pub(super) fn new(engine: &Engine, user: &User, share: Share, home: Option<&str>) -> Result<Self, SqlError> {
        let progress = Arc::<Progress>::default();
        let mut config = SessionConfig::new()
            .with_default_catalog_and_schema(DATABASE, home.unwrap_or("public"))
            .with_create_default_catalog_and_schema(false)
            .with_information_schema(true)
            .with_extension(progress.clone());
        let options = config.options_mut();
        optimizer::configure(options);
        // Reading files keeps a few cores busy by itself, and spreading its rows over them would only add copies.
        options.optimizer.enable_round_robin_repartition =
            engine.resources.cache.is_some() || options.execution.target_partitions > 4;

        let mut tables = engine.tables.clone();
        tables.retain(|(source, name), _| user.may_read(source, name));
        if tables.len() < engine.tables.len() {
            hide_faults_of_sql_views(&mut tables, engine);
        }
        let schemas = MemoryCatalogProvider::new();
        for source in &engine.catalog.sources {
            let own = tables.iter().filter(|((of, _), _)| *of == source.name);
            let own = own.map(|((_, name), table)| (name.clone(), table.clone()));
            let schema = SourceSchema(own.collect());
            if !schema.0.is_empty() || home == Some(&source.name) {
                schemas.register_schema(&source.name, Arc::new(schema))?;
            }
        }
        let state = SessionStateBuilder::new()
            .with_config(config)
            .with_default_features()
            .with_optimizer_rules(optimizer::logical_rules())
            .with_physical_optimizer_rules(optimizer::physical_rules());
        let context = SessionContext::new_with_state(state.build());
        context.register_catalog(DATABASE, Arc::new(schemas));
        Ok(Self {
            context,
            progress,
            settings: Settings::default(),
            resources: engine.resources.clone(),
            share,
            home: home.unwrap_or("public").to_owned(),
            tables: Arc::new(tables),
            all_tables: Arc::new(engine.tables.clone()),
        })
    }

    /// A session on the same tables, with its own progress.
    pub fn fork(&self) -> Self {
        let (mut state, progress) = (self.context.state(), Arc::<Progress>::default());
        state.config_mut().set_extension(progress.clone());
        Self {
            context: SessionContext::new_with_state(state),
            progress,
            settings: self.settings.clone(),
            resources: self.resources.clone(),
            share: self.share.clone(),
            home: self.home.clone(),
            tables: self.tables.clone(),
            all_tables: self.all_tables.clone(),
        }
    }

    /// Those that the user may read, less the faulty ones.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values().flatten()
    }

    /// Finds `SOURCE.VIEW` or, with one source, `VIEW`.
    pub fn table(&self, written: &str) -> Result<Arc<Table>, SqlError> {
        let (source, name) = written.split_once('.').unwrap_or((&self.home, written));
        let found = self.tables.get(&(sql_name(source), sql_name(name))).ok_or_else(|| self.no_such_view(written))?;
        found.clone().map_err(|fault| SqlError::new(FAULTY_VIEW, fault))
    }

    /// The names of a source's tables, each with the table or its fault.
    pub fn tables_of(&self, source: &str) -> impl Iterator<Item = (&str, Result<&Arc<Table>, SqlError>)> {
        let own = self.tables.iter().filter(move |((of, _), _)| of == source);
        own.map(|((_, name), table)| (&**name, table.as_ref().map_err(|fault| SqlError::new(FAULTY_VIEW, fault))))
    }

    /// Whether the statement may read a view, rather than only the catalog.
    pub fn reads_view(&self, statement: &Statement) -> bool {
        let found = visit_relations(statement, |name| {
            let last = name.0.last().and_then(|part| part.as_ident()).map_or("", |ident| &ident.value);
            let is_view = self.tables.keys().any(|(_, view)| view.eq_ignore_ascii_case(last));
            if is_view { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        found.is_break()
    }

    pub(super) fn no_such_view(&self, written: &str) -> SqlError {
        let spelled = |(source, name): &(String, String)| {
            if *source == self.home { name.clone() } else { format!("{source}.{name}") }
        };
        let known: Vec<String> = self.tables.keys().map(spelled).collect();
        let hint = match known.iter().find(|known| known.rsplit('.').next() == written.rsplit('.').next()) {
            Some(elsewhere) => format!("; did you mean {elsewhere}?"),
            None => suggestion(written, known.iter().map(String::as_str)),
        };
        SqlError::new(NO_SUCH_TABLE, format!("there is no view {written}{hint}"))
    }
}
