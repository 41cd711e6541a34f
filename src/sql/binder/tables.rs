//! What a table's name stands for: a query of `WITH`, a view, a SQL view, or a table of the catalog.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::logical_expr::{ident, lit};
use datafusion::sql::sqlparser::ast::{Query, TableSampleKind, TableSampleMethod};

use super::expressions::refuse;
use super::library::from_library;
use super::scope::Scope;
use super::{Binder, Bound, Column, Order, Origin, Typed};
use crate::lake::Entry;
use crate::sql::engine::Definition;
use crate::sql::error::{Computed, FAULTY_VIEW};
use crate::sql::execution::hide_error;
use crate::sql::relation::{Operator, Relation};
use crate::sql::{DATABASE, SqlError, Table, Type, ViewTable};
use crate::view::Datatype;

impl Binder<'_> {
    /// Also gives its schema, if it has one.
    pub(super) fn named_table(&mut self, written: &[String]) -> Computed<(Bound, Option<String>)> {
        if let [name] = written
            && let Some((_, rows)) = self.common_tables.iter().rfind(|(known, _)| known == name)
        {
            return Ok((self.projected(rows.relation.clone(), rows.columns.clone(), rows.order.clone()), None));
        }
        let key = match written {
            [name] => (self.view_source.clone().unwrap_or_else(|| self.session.home.clone()), name.clone()),
            [schema, name] => (schema.clone(), name.clone()),
            [database, schema, name] if database == DATABASE => (schema.clone(), name.clone()),
            _ => return Err(self.session.no_such_view(&written.join("."))),
        };
        let is_hidden = self.view_source.is_some() && !self.session.tables.contains_key(&key);
        self.reads_hidden_table |= is_hidden;
        let tables = if self.view_source.is_some() { &self.session.all_tables } else { &self.session.tables };
        let rows = match (tables.get(&key), self.system_tables.get(&key)) {
            (Some(table), _) => {
                let table = table.clone().map_err(|fault| SqlError::new(FAULTY_VIEW, fault))?;
                let was_hidden = self.is_in_hidden_table;
                self.is_in_hidden_table |= is_hidden;
                let rows = self.table_rows(&table, None);
                self.is_in_hidden_table = was_hidden;
                rows?
            }
            (None, Some(table)) => self.scan(&key.1, table.clone()),
            (None, None) => return Err(self.session.no_such_view(&written.join("."))),
        };
        Ok((rows, Some(key.0)))
    }

    pub(super) fn scan(&self, name: &str, table: Arc<dyn TableProvider>) -> Bound {
        let schema = table.schema();
        let names: Vec<String> = schema.fields().iter().map(|field| self.names.fresh(field.name())).collect();
        let columns = schema.fields().iter().zip(&names);
        let columns = columns.map(|(field, name)| Column {
            label: field.name().clone(),
            value: from_library(ident(name), field.data_type()),
        });
        let columns: Vec<Column> = columns.collect();
        let relation = Relation::new(Operator::Scan { name: name.into(), table }, Vec::new(), names);
        match columns.iter().all(|column| column.value.expr.try_as_col().is_some()) {
            true => Bound { relation, columns, order: Order::default() },
            false => self.projected(relation, columns, Order::default()),
        }
    }

    pub fn view_rows(&mut self, table: Arc<ViewTable>) -> Bound {
        let mut rows = self.scan(&table.name, table.clone());
        for (place, column) in rows.columns.iter_mut().enumerate() {
            column.value.origin = Some(Origin { table: table.clone(), place, is_hidden: false });
            if table.view.columns[place].datatype == Datatype::Json {
                column.value.kind = Type::Json;
            }
        }
        self.views.push(table);
        rows
    }

    /// Of a view, only these files are read, if any are given.
    fn table_rows(&mut self, table: &Table, files: Option<Vec<Entry>>) -> Computed<Bound> {
        match &table.definition {
            Definition::View(view) if self.is_in_hidden_table => {
                Ok(self.view_rows(Arc::new(view.behind(self.outermost_view.clone()))))
            }
            Definition::View(view) => {
                Ok(self.view_rows(files.map_or(view.clone(), |files| Arc::new(view.of_files(files)))))
            }
            Definition::Query(query, _) => self.sql_view(query, table),
        }
    }

    /// Whoever may read it needs no grant on the views that it reads.
    fn sql_view(&mut self, query: &Query, table: &Table) -> Computed<Bound> {
        let levels = std::mem::take(&mut self.levels);
        let common_tables = std::mem::take(&mut self.common_tables);
        let outer_source = self.view_source.replace(table.source.clone());
        if outer_source.is_none() {
            self.outermost_view = Some(table.name.clone());
        }
        let rows = self.query(query);
        self.levels = levels;
        self.common_tables = common_tables;
        self.view_source = outer_source;
        let is_barrier = self.view_source.is_none() && std::mem::take(&mut self.reads_hidden_table);
        let hide = |error| if is_barrier { hide_error(&table.name, &error) } else { error };
        let mut rows = self.resolved(rows.map_err(hide)?)?;
        if is_barrier {
            rows = self.projected(rows.relation, rows.columns, rows.order);
            rows.relation = rows.relation.then(Operator::SecurityBarrier { view: table.name.clone() });
            rows.columns
                .iter_mut()
                .filter_map(|column| column.value.origin.as_mut())
                .for_each(|origin| origin.is_hidden = true);
        }
        Ok(rows)
    }

    /// Lets queries read the table by this name, with the types that a client without SQL is shown.
    pub fn define(&mut self, name: &str, table: &Table, files: Option<Vec<Entry>>) -> Computed<()> {
        let rows = self.table_rows(table, files)?;
        let rows = self.map_columns(rows, |_, value| {
            let is_text = matches!(
                value.kind,
                Type::Interval | Type::Json | Type::Jsonb | Type::Uuid | Type::Array(_) | Type::Record(_)
            );
            let kind = if is_text { Type::Text } else { value.kind.with_fixed_scales() };
            Ok(Typed { origin: value.origin.clone(), ..self.convert(value, &kind)? })
        })?;
        self.common_tables.push((name.to_owned(), rows));
        Ok(())
    }

    /// Both methods take each row by itself.
    pub(super) fn sampled(&mut self, rows: Relation, sample: &TableSampleKind) -> Computed<Relation> {
        let (TableSampleKind::AfterTableAlias(sample) | TableSampleKind::BeforeTableAlias(sample)) = sample;
        let (Some(TableSampleMethod::Bernoulli | TableSampleMethod::System), Some(share), None) =
            (&sample.name, &sample.quantity, &sample.seed)
        else {
            return Err(refuse(
                sample,
                "write TABLESAMPLE BERNOULLI (percent), or filter by md5() for a sample that repeats",
            ));
        };
        self.within(Scope::default(), |binder| {
            let percent = binder
                .expression(&share.value)
                .and_then(|percent| binder.expect(percent, &Type::Float8, "TABLESAMPLE"))?;
            match percent.expr.as_literal() {
                Some(datafusion::common::ScalarValue::Float64(Some(percent @ 0.0..=100.0))) if share.unit.is_none() => {
                    Ok(rows.filter(vec![binder.call_by_name("random", Vec::new())?.expr.lt(lit(percent / 100.0))]))
                }
                _ => Err(SqlError::new("2202H", "sample percentage must be a constant between 0 and 100")),
            }
        })
    }
}
