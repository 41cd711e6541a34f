//! A source as a DataFusion schema, with only the views that one user may read. It serves to list them.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, Session, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::Table;
use super::error::{FAULTY_VIEW, SqlError};

#[derive(Debug)]
pub struct SourceSchema(pub BTreeMap<String, Result<Arc<Table>, String>>);

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.fixed_schema.clone()
    }

    fn table_type(&self) -> TableType {
        if self.view().is_some() { TableType::Base } else { TableType::View }
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        datafusion::common::internal_err!("only the binder reads a table's rows")
    }
}

#[async_trait]
impl SchemaProvider for SourceSchema {
    /// A faulty view is not listed, or it would break every look at the catalog. Asked for by name, it tells its fault.
    fn table_names(&self) -> Vec<String> {
        self.0.iter().filter(|(_, table)| table.is_ok()).map(|(name, _)| name.clone()).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let table = self.0.get(name).cloned().transpose().map_err(|fault| SqlError::new(FAULTY_VIEW, fault))?;
        Ok(table.map(|table| table as _))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }
}
