//! From a statement to a plan.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    DescribeAlias, Expr, Query, Statement, Value, Visit, visit_expressions, visit_relations,
};

use super::binder::{Binder, Bound, Column, name_parts};
use super::error::{Computed, unsupported};
use super::relation::{Relation, lower};
use super::{Session, SqlError, Table, Type, ViewTable, syntax};
use crate::lake::Entry;

const SYSTEM_SCHEMAS: [&str; 2] = ["pg_catalog", "information_schema"];

#[derive(Clone)]
pub struct Plan {
    work: Work,
    /// Its names and notes are the client's. The batches have the same types under other names.
    pub schema: SchemaRef,
    pub(super) views: Vec<Arc<ViewTable>>,
    /// It counts towards the query's time.
    pub(super) planning_time: Duration,
}

#[derive(Clone)]
enum Work {
    Rows(Relation),
    Explain {
        rows: Relation,
        is_verbose: bool,
        runs: bool,
    },
    /// `SHOW TABLES` and `DESCRIBE`, which read only the catalog.
    Listing(Box<LogicalPlan>),
}

impl Plan {
    fn new(work: Work, schema: SchemaRef, views: Vec<Arc<ViewTable>>) -> Self {
        Self { work, schema, views, planning_time: Duration::ZERO }
    }

    fn timed(self, started: Instant) -> Self {
        Self { planning_time: started.elapsed(), ..self }
    }

    /// For one run.
    pub(super) fn logical(&self) -> Computed<LogicalPlan> {
        Ok(match &self.work {
            Work::Rows(rows) => lower(rows)?,
            Work::Explain { rows, is_verbose, runs } => {
                LogicalPlanBuilder::from(lower(rows)?).explain(*is_verbose, *runs)?.build()?
            }
            Work::Listing(plan) => LogicalPlan::clone(plan),
        })
    }
}

impl Session {
    pub async fn plan(&self, statement: Statement) -> Computed<Plan> {
        let started = Instant::now();
        let planned = self.planning(async move |session| {
            check_no_parameters(&statement)?;
            session.plan_with_parameters(statement).await
        });
        Ok(planned.await?.timed(started))
    }

    /// The columns of a statement that may have parameters.
    pub async fn describe(&self, statement: Statement) -> Computed<SchemaRef> {
        self.planning(async move |session| Ok(session.plan_with_parameters(statement).await?.schema)).await
    }

    /// Each parameter is NULL in it.
    async fn plan_with_parameters(&self, statement: Statement) -> Computed<Plan> {
        let state = self.context.state();
        let system_tables = system_tables(&state, &statement).await?;
        let query_plan = |query: &Query| {
            let mut binder = Binder::new(self, &state, system_tables);
            let rows = binder.query(query)?;
            self.finish(binder, rows).map(|(plan, _)| plan)
        };
        match &statement {
            Statement::Query(query) => query_plan(query),
            Statement::Explain { statement, analyze, verbose, format, options, describe_alias, .. } => {
                let Statement::Query(query) = &**statement else { return Err(syntax::read_only()) };
                let mut plan = query_plan(query)?;
                let is_on = |name: &str| {
                    let is_set = |value: String| !["false", "off", "0"].contains(&value.to_lowercase().as_str());
                    let mut options =
                        options.iter().flatten().filter(|option| option.name.value.eq_ignore_ascii_case(name));
                    options.any(|option| option.arg.as_ref().is_none_or(|value| is_set(value.to_string())))
                };
                let (Work::Rows(rows), None, false, DescribeAlias::Explain) =
                    (plan.work, format, is_on("format"), describe_alias)
                else {
                    return Err(unsupported(
                        "DESCRIBE of a query, or a FORMAT for EXPLAIN",
                        "write EXPLAIN, EXPLAIN VERBOSE or EXPLAIN ANALYZE",
                    ));
                };
                plan.work = Work::Explain {
                    rows,
                    is_verbose: *verbose || is_on("verbose"),
                    runs: *analyze || is_on("analyze"),
                };
                Ok(Plan { schema: LogicalPlan::explain_schema(), ..plan })
            }
            Statement::ExplainTable { .. } | Statement::ShowTables { .. } | Statement::ShowColumns { .. } => {
                if let Statement::ExplainTable { table_name, .. } = &statement {
                    self.table(&name_parts(table_name).join("."))?;
                }
                let plan =
                    state.statement_to_plan(datafusion::sql::parser::Statement::Statement(Box::new(statement))).await?;
                let schema = plan.schema().inner().clone();
                Ok(Plan::new(Work::Listing(Box::new(plan)), schema, Vec::new()))
            }
            _ => Err(syntax::read_only()),
        }
    }

    fn finish(&self, binder: Binder, rows: Bound) -> Computed<(Plan, Vec<Column>)> {
        let output = self.settings.output;
        let (relation, columns) = binder.for_client(rows, |kind| output.type_for(kind))?;
        Ok((Plan::new(Work::Rows(relation), output.schema(&columns), binder.views), columns))
    }

    fn plan_by(&self, bind: impl FnOnce(&mut Binder) -> Computed<Bound>) -> Computed<(Plan, Vec<Column>)> {
        let state = self.context.state();
        let mut binder = Binder::new(self, &state, HashMap::new());
        let rows = bind(&mut binder)?;
        self.finish(binder, rows)
    }

    /// For a door that has no SQL. The query knows the table as `name` and, of a view, reads just these files, if any are given.
    pub async fn plan_on(
        &self,
        name: &'static str,
        table: Arc<Table>,
        files: Option<Vec<Entry>>,
        query: Query,
    ) -> Computed<Plan> {
        let started = Instant::now();
        let planned = self.planning(async move |session| {
            session.plan_by(|binder| binder.define(name, &table, files).and_then(|()| binder.query(&query)))
        });
        Ok(planned.await?.0.timed(started))
    }

    pub(super) fn columns_of(&self, query: &Query) -> Computed<Vec<Column>> {
        check_no_parameters(query)?;
        self.plan_by(|binder| binder.query(query)).map(|(_, columns)| columns)
    }

    /// The view's rows, with no column.
    pub(super) fn plan_count(&self, view: Arc<ViewTable>) -> Computed<Plan> {
        let without_columns = |mut rows: Bound| {
            rows.columns.clear();
            Ok(rows)
        };
        self.plan_by(|binder| without_columns(binder.view_rows(view))).map(|(plan, _)| plan)
    }

    /// The types that the statement implies for its parameters, by their numbers. What is wrong with it shows when it is
    /// planned with values.
    pub async fn parameter_types(&self, statement: Statement) -> Computed<BTreeMap<usize, Type>> {
        let implied = self.planning(async move |session| {
            let state = session.context.state();
            let system_tables = system_tables(&state, &statement).await.unwrap_or_default();
            let mut binder = Binder::new(&session, &state, system_tables);
            if let Statement::Query(query) = &statement {
                let _ = binder.query(query);
            }
            Ok(binder.parameters.into_inner())
        });
        implied.await
    }
}

fn check_no_parameters(statement: &impl Visit) -> Computed<()> {
    let found = visit_expressions(statement, |expr| match expr {
        Expr::Value(value) if matches!(value.value, Value::Placeholder(_)) => ControlFlow::Break(value.to_string()),
        _ => ControlFlow::Continue(()),
    });
    found
        .break_value()
        .map_or(Ok(()), |name| Err(SqlError::new("42P02", format!("there is no parameter {name}; write its value"))))
}

pub(super) fn system_table_names(statement: &impl Visit) -> impl Iterator<Item = (String, String)> {
    let mut names = Vec::new();
    let _ = visit_relations(statement, |name| {
        if let [.., schema, table] = &name_parts(name)[..]
            && SYSTEM_SCHEMAS.contains(&schema.as_str())
        {
            names.push((schema.clone(), table.clone()));
        }
        ControlFlow::<()>::Continue(())
    });
    names.into_iter()
}

/// These are found ahead, since that may have to wait and binding cannot.
async fn system_tables(
    state: &SessionState,
    statement: &Statement,
) -> Computed<HashMap<(String, String), Arc<dyn TableProvider>>> {
    let mut tables = HashMap::new();
    for (schema, name) in system_table_names(statement) {
        if let Ok(provider) = state.schema_for_ref(TableReference::partial(&*schema, &*name))
            && let Some(table) = provider.table(&name).await?
        {
            tables.insert((schema, name), table);
        }
    }
    Ok(tables)
}
