//! A source as a DataFusion schema, with only the views that one user may read.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::error::Result;

use super::error::{FAULTY_VIEW, SqlError};
use super::scan::ViewTable;
use crate::catalog::{Source, User};
use crate::read::Cache;

#[derive(Debug)]
pub struct SourceSchema {
    tables: BTreeMap<String, Result<Arc<ViewTable>, String>>,
}

impl SourceSchema {
    pub fn new(source: &Source, user: &User, cache: Option<&Arc<Cache>>) -> Self {
        let granted = source.views.iter().filter(|(name, _)| user.may_read(&source.name, name));
        let table = |view| {
            Arc::new(ViewTable {
                lake: source.lake.clone(),
                view,
                cache: cache.cloned(),
                network: tokio::runtime::Handle::current(),
            })
        };
        Self { tables: granted.map(|(name, view)| (name.clone(), view.clone().map(table))).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }
}

#[async_trait]
impl SchemaProvider for SourceSchema {
    /// A faulty view is not listed, or it would break every look at the catalog. Asked for by name, it tells its fault.
    fn table_names(&self) -> Vec<String> {
        self.tables.iter().filter(|(_, table)| table.is_ok()).map(|(name, _)| name.clone()).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        match self.tables.get(name) {
            Some(Ok(table)) => Ok(Some(table.clone())),
            Some(Err(fault)) => Err(SqlError::new(FAULTY_VIEW, fault).into()),
            None => Ok(None),
        }
    }

    fn table_exist(&self, name: &str) -> bool {
        self.tables.contains_key(name)
    }
}
