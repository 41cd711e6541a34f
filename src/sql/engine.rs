//! The tables of one catalog, ready to be queried.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use datafusion::sql::sqlparser::ast::Query;
use tokio::runtime::Handle;

use super::cluster::Cluster;
use super::scan::ViewTable;
use super::{Session, Share, SharedMemory, SqlError, result, sql_view};
use crate::catalog::{Catalog, SqlFile, User};
use crate::read::Cache;

/// What all queries draw on, and are held to.
#[derive(Clone, Default)]
pub struct Resources {
    pub cache: Option<Arc<Cache>>,
    /// What one query's sorts, joins and aggregates may hold before they spill to disk.
    pub query_memory: usize,
    /// What all queries together may hold.
    pub total_memory: Arc<SharedMemory>,
    pub query_time: Option<Duration>,
    pub cluster: Option<Arc<Cluster>>,
}

#[derive(Debug)]
pub struct Table {
    pub source: String,
    pub name: String,
    pub description: Option<String>,
    /// For PostgreSQL's clients.
    pub schema: SchemaRef,
    /// And for those that take Arrow.
    pub fixed_schema: SchemaRef,
    pub(super) definition: Definition,
}

#[derive(Debug)]
pub(super) enum Definition {
    View(Arc<ViewTable>),
    Query(Box<Query>, SqlFile),
}

impl Table {
    /// `None` for a SQL view.
    pub fn view(&self) -> Option<&ViewTable> {
        if let Definition::View(view) = &self.definition { Some(view) } else { None }
    }
}

/// By source and name, each table or its fault.
pub(super) type Tables = BTreeMap<(String, String), Result<Arc<Table>, String>>;

pub struct Engine {
    pub catalog: Arc<Catalog>,
    pub resources: Resources,
    pub(super) tables: Tables,
    /// Why a file is not used, though a table of its name is.
    pub(super) set_aside: BTreeMap<(String, String), String>,
}

impl Engine {
    /// Requests to lakes will be made on the runtime that this is called on.
    pub fn new(catalog: Arc<Catalog>, resources: Resources) -> Self {
        Self::after(&Tables::new(), catalog, resources)
    }

    /// A SQL view whose edit is faulty stays as it was.
    pub fn succeeded_by(&self, catalog: Arc<Catalog>) -> Self {
        Self::after(&self.tables, catalog, self.resources.clone())
    }

    fn after(earlier: &Tables, catalog: Arc<Catalog>, resources: Resources) -> Self {
        let mut tables = BTreeMap::new();
        for (source, name, view) in catalog.views() {
            let table = view.clone().map(|view| {
                let (description, table) = (
                    view.description.clone(),
                    ViewTable::new(
                        &source.name,
                        name,
                        source.lake.clone(),
                        view,
                        resources.cache.clone(),
                        Handle::current(),
                    ),
                );
                let table = Arc::new(table);
                let schema = result::schema_of_view(&table);
                let definition = Definition::View(table);
                let (source, name, fixed_schema) = (source.name.clone(), name.clone(), schema.clone());
                Arc::new(Table { source, name, description, schema, fixed_schema, definition })
            });
            tables.insert((source.name.clone(), name.clone()), table);
        }
        let set_aside = catalog.sources.iter().flat_map(|source| {
            source.set_aside.iter().map(|(name, fault)| ((source.name.clone(), name.clone()), fault.clone()))
        });
        let mut engine = Self { set_aside: set_aside.collect(), catalog, resources, tables };
        sql_view::plan_all(&mut engine, earlier);
        engine
    }

    /// What is wrong with views' files, each after the view's name.
    pub fn faults(&self) -> impl Iterator<Item = (String, &String)> {
        let faults = self.tables.iter().filter_map(|(key, table)| Some((key, table.as_ref().err()?)));
        faults.chain(&self.set_aside).map(|((source, name), fault)| (format!("{source}.{name}"), fault))
    }

    pub fn session(&self, user: &User, share: Share) -> Result<Session, SqlError> {
        Session::new(self, user, share, self.catalog.only_source().map(|source| source.name.as_str()))
    }
}
