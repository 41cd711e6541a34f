//! A whole query: `WITH`, its body, and its order and limits.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::MemTable;
use datafusion::common::ScalarValue;
use datafusion::functions_window::rank::rank_udwf;
use datafusion::logical_expr::{Expr, ident, lit};
use datafusion::sql::sqlparser::ast::{
    self, Cte, LimitClause, OrderByExpr, OrderByKind, Query, SetExpr, SetOperator, SetQuantifier, TableAlias,
    visit_relations,
};

use super::conversion::common_type;
use super::expressions::refuse;
use super::scope::Scope;
use super::select::referenced;
use super::{Binder, Bound, Column, Order, Typed, identifier, name_parts};
use crate::sql::error::{BAD_REFERENCE, Computed, SYNTAX, TOO_COMPLEX, TYPE_MISMATCH, unsupported};
use crate::sql::relation::{Operator, Relation, window_call};
use crate::sql::types::Digits;
use crate::sql::{SqlError, Type};

/// Views on views, and queries of `WITH` on each other, can double a plan's size at each level.
const MOST_OPERATORS: usize = 20_000;
const MOST_COLUMNS: usize = 1_000_000;

/// Gives the first columns the alias's names.
pub fn relabel(columns: &mut [Column], alias: &TableAlias) -> Computed<()> {
    if alias.columns.len() > columns.len() || alias.columns.iter().any(|column| column.data_type.is_some()) {
        let problem = format!(
            "table \"{}\" has {} columns; give at most so many names, with no types",
            alias.name.value,
            columns.len()
        );
        return Err(SqlError::new(BAD_REFERENCE, problem));
    }
    columns.iter_mut().zip(&alias.columns).for_each(|(column, written)| column.label = identifier(&written.name));
    Ok(())
}

fn count_references(within: &impl ast::Visit, name: &str) -> usize {
    let mut count = 0;
    let _ = visit_relations(within, |written| {
        count += usize::from(name_parts(written) == [name]);
        ControlFlow::<()>::Continue(())
    });
    count
}

fn order_by(query: &Query) -> Computed<&[OrderByExpr]> {
    match query.order_by.as_ref().map(|order| &order.kind) {
        None => Ok(&[]),
        Some(OrderByKind::Expressions(keys)) => Ok(keys),
        Some(OrderByKind::All(_)) => Err(unsupported("ORDER BY ALL", "list the columns")),
    }
}

fn schema_of(kinds: &[Type]) -> SchemaRef {
    Arc::new(Schema::new(
        kinds
            .iter()
            .zip(1..)
            .map(|(kind, place)| Field::new(format!("column{place}"), kind.arrow(), true))
            .collect::<Vec<_>>(),
    ))
}

impl Binder<'_> {
    pub fn query(&mut self, query: &Query) -> Computed<Bound> {
        crate::sql::governor::check()?;
        if !query.locks.is_empty() {
            return Err(crate::sql::syntax::read_only());
        } else if query.for_clause.is_some()
            || query.settings.is_some()
            || query.format_clause.is_some()
            || !query.pipe_operators.is_empty()
        {
            return Err(refuse(query, "use only PostgreSQL's clauses"));
        }
        let in_scope = self.common_tables.len();
        let rows = self.with_common_tables(query);
        self.common_tables.truncate(in_scope);
        let rows = self.limited(rows?, query)?;
        if rows.relation.size > MOST_OPERATORS || self.names.count() > MOST_COLUMNS {
            return Err(SqlError::new(
                TOO_COMPLEX,
                "the query is too large once its views and WITH queries are written out; simplify it",
            ));
        }
        Ok(rows)
    }

    fn with_common_tables(&mut self, query: &Query) -> Computed<Bound> {
        let in_scope = self.common_tables.len();
        for (with, table) in query.with.iter().flat_map(|with| with.cte_tables.iter().map(move |table| (with, table))) {
            let name = identifier(&table.alias.name);
            if self.common_tables[in_scope..].iter().any(|(known, _)| *known == name) {
                return Err(SqlError::new("42712", format!("WITH query name \"{name}\" specified more than once")));
            }
            let mut later =
                with.cte_tables.iter().skip(self.common_tables.len() - in_scope + 1).filter(|_| with.recursive);
            if later.any(|later| count_references(&table.query, &identifier(&later.alias.name)) > 0) {
                return Err(unsupported("a WITH query that reads a later one", "change their order"));
            }
            let own_references = if with.recursive { count_references(&table.query, &name) } else { 0 };
            let rows = if own_references > 0 { self.recursive(&name, table)? } else { self.query(&table.query)? };
            let mut rows = self.resolved(rows)?;
            relabel(&mut rows.columns, &table.alias)?;
            if count_references(query, &name) > own_references + 1 {
                let apart =
                    || unsupported("a WITH query that uses an outer query's columns and is read twice", "read it once");
                rows.relation = rows.relation.for_many_readers().ok_or_else(apart)?;
            } else if with.recursive {
                // A recursion's step reads it again and again.
                rows.relation = rows.relation.clone().for_many_readers().unwrap_or(rows.relation);
            }
            self.common_tables.push((name, rows));
        }
        let order_by = order_by(query)?;
        match &*query.body {
            SetExpr::Select(select) => self.select(select, order_by),
            other => self.body(other).and_then(|rows| self.ordered(rows, order_by)),
        }
    }

    pub(super) fn body(&mut self, body: &SetExpr) -> Computed<Bound> {
        match body {
            SetExpr::Select(select) => self.select(select, &[]),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { .. } => self.set_operation(body),
            SetExpr::Values(values) => self.values(values),
            _ => Err(crate::sql::syntax::read_only()),
        }
    }

    fn ordered(&mut self, rows: Bound, order_by: &[OrderByExpr]) -> Computed<Bound> {
        if order_by.is_empty() {
            return Ok(rows);
        }
        let rows = self.resolved(rows)?;
        self.within(Scope { tables: Vec::new(), columns: rows.columns.clone() }, |binder| {
            let mut keys = Vec::new();
            for key in order_by {
                let value = referenced(&rows.columns, &key.expr, "ORDER BY")?
                    .cloned()
                    .map_or_else(|| binder.expression(&key.expr), Ok)?;
                binder.level().forbid_all(&value.expr, "this ORDER BY")?;
                keys.push(binder.sort_key(&value, key.options.asc, key.options.nulls_first)?);
            }
            let input = binder.attach(rows.relation, keys.iter().map(|key| &key.expr), None)?;
            Ok(binder.projected(input, rows.columns, Order { keys, is_written: true }))
        })
    }

    /// `None` for NULL, which sets no limit.
    fn row_count(&mut self, written: &ast::Expr, clause: &str) -> Computed<Option<usize>> {
        let value = self.within(Scope::default(), |binder| binder.expression(written))?;
        let value = if value.kind.converts_to(&Type::Float8) {
            self.convert(value, &Type::Int8)?
        } else {
            self.expect(value, &Type::Int8, clause)?
        };
        match crate::sql::functions::constant(&value.expr) {
            Some(ScalarValue::Int64(Some(..0))) => {
                Err(SqlError::new("2201W", format!("{clause} must not be negative")))
            }
            Some(ScalarValue::Int64(count)) => Ok(count.map(|count| count as usize)),
            _ => Err(unsupported(
                format_args!("{clause} with a count that is not a constant"),
                "number the rows with row_number(), and filter them",
            )),
        }
    }

    fn limited(&mut self, mut rows: Bound, query: &Query) -> Computed<Bound> {
        let (limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref())
            }
            Some(other) => return Err(refuse(other, "write LIMIT count OFFSET count")),
        };
        let skip = offset.map(|offset| self.row_count(&offset.value, "OFFSET")).transpose()?.flatten().unwrap_or(0);
        let fetch = match (&query.fetch, limit) {
            (Some(fetch), None) if !fetch.percent => {
                fetch.quantity.as_ref().map_or(Ok(Some(1)), |count| self.row_count(count, "FETCH"))?
            }
            (Some(fetch), _) => return Err(refuse(fetch, "give one limit, in rows")),
            (None, limit) => limit.map(|count| self.row_count(count, "LIMIT")).transpose()?.flatten(),
        };
        let keys = if rows.order.is_written { rows.order.keys.clone() } else { Vec::new() };
        rows.relation = match (query.fetch.as_ref().filter(|fetch| fetch.with_ties), fetch) {
            (Some(_), Some(count @ 1..)) if query.order_by.is_some() => {
                let rank = self.names.fresh("rank");
                // The order of a set-returning function's rows breaks no tie.
                let written = keys.iter().take(order_by(query)?.len()).cloned().collect();
                let ranked = rows.relation.window(vec![(rank.clone(), window_call(rank_udwf(), Vec::new(), written))]);
                ranked.filter(vec![ident(rank).lt_eq(lit((skip + count) as u64))]).then(Operator::Order {
                    keys,
                    skip,
                    fetch: None,
                })
            }
            (Some(_), None | Some(1..)) => {
                return Err(SqlError::new(SYNTAX, "WITH TIES needs an ORDER BY and a count"));
            }
            (_, None) if skip == 0 => rows.relation,
            _ => rows.relation.then(Operator::Order { keys, skip, fetch }),
        };
        Ok(rows)
    }

    /// Columns of these types, named as those of `VALUES` are.
    fn new_columns(&self, kinds: &[Type]) -> (Vec<String>, Vec<Column>) {
        let column = |(kind, place): (&Type, usize)| {
            let name = self.names.fresh("column");
            (name.clone(), Column { label: format!("column{place}"), value: Typed::new(ident(name), kind.clone()) })
        };
        kinds.iter().zip(1..).map(column).unzip()
    }

    fn values(&mut self, values: &ast::Values) -> Computed<Bound> {
        self.within(Scope::default(), |binder| {
            let rows = values.rows.iter().map(|row| binder.expressions(row.iter())).collect::<Computed<Vec<_>>>()?;
            if rows.iter().any(|row| row.len() != rows[0].len()) {
                return Err(SqlError::new(SYNTAX, "VALUES lists must all be the same length"));
            }
            let column = |place: usize| binder.unify(rows.iter().map(|row| row[place].clone()).collect(), "VALUES");
            let mut columns = (0..rows[0].len()).map(column).collect::<Computed<Vec<_>>>()?;
            // A column of each row's number keeps their order.
            columns.push((0..rows.len()).map(|row| Typed::integer(row as i32)).collect());
            let kinds: Vec<Type> = columns.iter().map(|column| column[0].kind.clone()).collect();
            let (names, mut outputs) = binder.new_columns(&kinds);
            let keys = outputs.pop().map(|number| number.value.expr.sort(true, false)).into_iter().collect();
            let constants = |column: &Vec<Typed>| {
                column.iter().map(|value| value.expr.as_literal().cloned()).collect::<Option<Vec<_>>>()
            };
            let relation = if let Some(constants) = columns.iter().map(constants).collect::<Option<Vec<_>>>() {
                let arrays = constants.into_iter().map(ScalarValue::iter_to_array).collect::<Result<_, _>>()?;
                let batch = RecordBatch::try_new_with_options(schema_of(&kinds), arrays, &RecordBatchOptions::new())?;
                let table = Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?);
                Relation::new(Operator::Scan { name: "values".into(), table }, Vec::new(), names)
            } else {
                let mut inputs = Vec::new();
                for row in 0..rows.len() {
                    let row: Vec<Expr> = columns.iter().map(|column| column[row].expr.clone()).collect();
                    row.iter().try_for_each(|value| binder.level().forbid_all(value, "VALUES"))?;
                    inputs.push(
                        binder
                            .attach(Relation::one_row(), &row, None)?
                            .project(names.iter().cloned().zip(row).collect()),
                    );
                }
                if inputs.len() == 1 { inputs.remove(0) } else { Relation::new(Operator::Union, inputs, names) }
            };
            Ok(Bound { relation, columns: outputs, order: Order { keys, is_written: true } })
        })
    }

    fn recursive(&mut self, name: &str, table: &Cte) -> Computed<Bound> {
        let malformed = || {
            SqlError::new(
                "42P19",
                format!("write the recursive query \"{name}\" as a first part, UNION, and a part that reads it once"),
            )
        };
        let Query { with: None, body, order_by: None, limit_clause: None, fetch: None, .. } = &*table.query else {
            return Err(unsupported(
                "WITH, ORDER BY or LIMIT at the top of a recursive query",
                "move it to the query that reads it",
            ));
        };
        let SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, left, right } = &**body else {
            return Err(malformed());
        };
        if count_references(left, name) > 0 || count_references(right, name) > 1 {
            return Err(malformed());
        }
        let first = self.body(left).and_then(|first| self.resolved(first))?;
        let mut kinds: Vec<Type> = first.columns.iter().map(|column| column.value.kind.clone()).collect();
        let table_name = self.names.fresh(name);
        let labelled = |binder: &Self, operator: Operator, inputs: Vec<Relation>, kinds: &[Type]| {
            let (names, mut columns) = binder.new_columns(kinds);
            columns.iter_mut().zip(&first.columns).for_each(|(column, first)| column.label.clone_from(&first.label));
            relabel(&mut columns, &table.alias).map(|()| Bound {
                relation: Relation::new(operator, inputs, names),
                columns,
                order: Order::default(),
            })
        };
        // A numeric's digits may grow with each step, so it may not keep those of the first part.
        let step = loop {
            let work_table = labelled(
                self,
                Operator::WorkTable { name: table_name.clone(), schema: schema_of(&kinds) },
                Vec::new(),
                &kinds,
            )?;
            self.common_tables.push((name.to_owned(), work_table));
            let step = self.body(right);
            self.common_tables.pop();
            let step = step?;
            let widened = kinds.iter().zip(&step.columns).map(|(kind, column)| {
                let common = common_type([kind, &column.value.kind]).filter(|common| common.is(kind))?;
                Some(if common == *kind {
                    common
                } else if common.element().is_some() {
                    Type::NUMERIC.array()
                } else {
                    Type::NUMERIC
                })
            });
            let widened = widened.collect::<Option<Vec<Type>>>().filter(|_| step.columns.len() == kinds.len());
            let mismatch = || {
                SqlError::new(
                    TYPE_MISMATCH,
                    format!("the two parts of \"{name}\" differ in their columns' types; cast those of the first"),
                )
            };
            if std::mem::replace(&mut kinds, widened.ok_or_else(mismatch)?) == kinds {
                break step;
            }
        };
        let is_distinct = *set_quantifier != SetQuantifier::All;
        let has_many_spellings = |kind: &Type| {
            matches!(kind, Type::Numeric(Digits::Varying { .. }) | Type::Interval | Type::Json | Type::Jsonb)
        };
        if step.relation.work_tables > 1 || is_distinct && kinds.iter().any(|kind| kind.holds(has_many_spellings)) {
            return Err(unsupported("this step of a recursive query", "use UNION ALL, and keep subqueries out of it"));
        }
        let inputs = vec![self.with_types(first.clone(), &kinds)?, self.with_types(step, &kinds)?];
        labelled(self, Operator::Recursive { name: table_name, is_distinct }, inputs, &kinds)
    }
}
