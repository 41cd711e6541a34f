//! Subqueries in expressions. Each becomes one row of aggregates for each outer row, joined to it, so that it can stand
//! anywhere that a value can. Only a condition that alone decides whether a row stays becomes a semi join.

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, Operator, ident, lit, when};
use datafusion::sql::sqlparser::ast::{self, Query};

use super::aggregates::Site;
use super::comparison::comparison;
use super::expressions::without_parentheses;
use super::grouping::Regrouper;
use super::operators::symbol_of;
use super::scope::Deferred;
use super::{Binder, Bound, Column, Typed};
use crate::sql::error::{Computed, SYNTAX, unsupported};
use crate::sql::relation::{self, Name, Outputs, Relation, balanced, columns_of};
use crate::sql::{SqlError, Type};

#[derive(Clone)]
pub struct Subquery {
    /// Values of the outer row, such as the left side of `IN`, which are computed first.
    pub arguments: Outputs,
    /// Each gives exactly one row.
    pub rows: Vec<Relation>,
}

impl Subquery {
    pub fn gives(&self, column: &Name) -> bool {
        self.arguments.iter().any(|(name, _)| name == column)
            || self.rows.iter().any(|row| row.columns.contains(column))
    }

    pub fn outer_columns(&self) -> impl Iterator<Item = &Name> {
        self.rows
            .iter()
            .flat_map(|row| &row.outer_columns)
            .chain(self.arguments.iter().flat_map(|(_, value)| columns_of(value)))
    }
}

fn has_one_row(relation: &Relation) -> bool {
    match &relation.operator {
        relation::Operator::OneRow => true,
        relation::Operator::Aggregate { groups, .. } => groups.is_empty(),
        relation::Operator::Project(_) => has_one_row(&relation.inputs[0]),
        _ => false,
    }
}

fn values_of(rows: &Bound) -> Vec<Typed> {
    rows.columns.iter().map(|column| column.value.clone()).collect()
}

pub fn first_rows(relation: Relation, count: usize) -> Relation {
    match relation.outer_columns.is_empty() {
        true => relation.then(relation::Operator::Order { keys: Vec::new(), skip: 0, fetch: Some(count) }),
        false => relation,
    }
}

impl Binder<'_> {
    fn subquery(&mut self, query: &Query) -> Computed<Bound> {
        let rows = self.query(query)?;
        self.resolved(rows)
    }

    fn defer(&mut self, arguments: Outputs, rows: Vec<Relation>) {
        self.level().subqueries.push(Subquery { arguments, rows });
    }

    /// The count of its rows, in the one row that is also given.
    fn counted(&mut self, relation: Relation) -> Computed<(Relation, Expr)> {
        let (row, mut values) = self
            .summarize(relation, Vec::new(), |binder| Ok(vec![binder.count(&Site::default(), &Typed::integer(1))?]))?;
        Ok((row, values.remove(0).expr))
    }

    pub(super) fn exists(&mut self, query: &Query) -> Computed<Expr> {
        let rows = self.query(query)?.relation.project(Vec::new());
        let (row, count) = self.counted(first_rows(rows, 1))?;
        self.defer(Vec::new(), vec![row]);
        Ok(count.gt(lit(0i64)))
    }

    /// The columns of its only row, or NULLs.
    pub(super) fn row_subquery(&mut self, query: &Query) -> Computed<Vec<Column>> {
        let mut rows = self.subquery(query)?;
        if !has_one_row(&rows.relation) {
            let values = values_of(&rows);
            let (row, found) = self.summarize(first_rows(rows.relation, 2), Vec::new(), |binder| {
                let count = binder.count(&Site::default(), &Typed::integer(1))?;
                let only = |value: &Typed| {
                    let found = binder.extreme(&Site::default(), value, false)?;
                    Ok(Typed {
                        expr: binder.internal("only_row", &[count.clone(), found], value.kind.clone()).expr,
                        ..value.clone()
                    })
                };
                values.iter().map(only).collect()
            })?;
            rows.relation = row;
            rows.columns.iter_mut().zip(found).for_each(|(column, value)| column.value = value);
        }
        self.defer(Vec::new(), vec![rows.relation]);
        Ok(rows.columns)
    }

    pub(super) fn scalar_subquery(&mut self, query: &Query) -> Computed<Column> {
        let [only] = self
            .row_subquery(query)?
            .try_into()
            .map_err(|_| SqlError::new(SYNTAX, "subquery must return only one column"))?;
        Ok(only)
    }

    pub(super) fn array_subquery(&mut self, query: &Query) -> Computed<Typed> {
        let rows = self.subquery(query)?;
        let [value] =
            values_of(&rows).try_into().map_err(|_| SqlError::new(SYNTAX, "subquery must return only one column"))?;
        if value.kind.element().is_some() {
            return Err(unsupported("arrays of several dimensions", "use jsonb_agg"));
        }
        let site = Site::ordered(rows.order.keys);
        let (row, mut found) =
            self.summarize(rows.relation, Vec::new(), |binder| Ok(vec![binder.collect(&site, &value)?]))?;
        self.defer(Vec::new(), vec![row]);
        let kind = value.kind.array();
        let empty = Typed::new(lit(datafusion::common::ScalarValue::new_default(&kind.arrow())?), kind.clone());
        Ok(self.internal("coalesce", &[found.remove(0), empty], kind))
    }

    /// Gives the fields as columns, so that each is computed once.
    fn arguments_of(&mut self, row: &ast::Expr) -> Computed<(Outputs, Vec<Typed>)> {
        let mut arguments = Outputs::new();
        let mut fields = self.row(row)?;
        for field in fields.iter_mut().filter(|field| field.kind != Type::Unknown && field.expr.as_literal().is_none())
        {
            let name = self.names.fresh("argument");
            arguments.push((name.clone(), std::mem::replace(&mut field.expr, ident(name))));
        }
        Ok((arguments, fields))
    }

    fn row_test(&self, left: &[Typed], symbol: &str, right: &[Typed]) -> Computed<Expr> {
        match (comparison(symbol), left, right) {
            (Some(operator), ..) if left.len() == right.len() => self.compare_rows(left, operator, right),
            (None, [left], [right]) => {
                Ok(self.expect(self.operator(symbol, left.clone(), right.clone())?, &Type::Bool, "ANY")?.expr)
            }
            _ => Err(SqlError::new(
                SYNTAX,
                format!("the subquery has {} columns, and is compared with {}", right.len(), left.len()),
            )),
        }
    }

    /// `left symbol ANY (query)`: true if the test holds for a row, and otherwise NULL if it is NULL for one.
    pub(super) fn any_row(&mut self, left: &ast::Expr, symbol: &str, query: &Query) -> Computed<Expr> {
        let (arguments, left) = self.arguments_of(left)?;
        let rows = self.subquery(query)?;
        let right = values_of(&rows);
        let test = self.row_test(&left, symbol, &right)?;
        let has_null = |row: &[Typed]| Computed::Ok(!self.null_test(row.to_vec(), true)?);
        let [left_has_null, right_has_null] = [has_null(&left)?, has_null(&right)?];
        let is_plain = left.len() == 1 && !matches!(left[0].kind, Type::Record(_));
        let by_extremes = comparison(symbol).filter(|operator| is_plain && *operator != Operator::Eq);
        let shared =
            if by_extremes.is_some() { Some(rows.relation.clone()) } else { rows.relation.clone().for_many_readers() };
        let Some(relation) = shared else { return self.any_row_in_one_pass(arguments, rows.relation, test) };
        let mut joined = Vec::new();
        let mut is_any = |binder: &mut Self, conditions: Vec<Expr>| {
            let (row, count) = binder.counted(relation.clone().filter(conditions))?;
            joined.push(row);
            Computed::Ok(count.gt(lit(0i64)))
        };
        let mut holds = if by_extremes.is_none() { is_any(self, vec![test.clone()])? } else { lit(false) };
        let is_open = if is_plain {
            let (row, found) = self.summarize(relation.clone(), Vec::new(), |binder| {
                let site = Site::default();
                let mut found = vec![binder.count(&site, &Typed::integer(1))?, binder.count(&site, &right[0])?];
                for is_greatest in by_extremes.iter().flat_map(|_| [false, true]) {
                    found.push(binder.extreme(&site, &right[0], is_greatest)?);
                }
                Ok(found)
            })?;
            joined.push(row);
            // If an order holds for any value, it does for the least or the greatest.
            let tests = found[2..].iter().map(|extreme| self.row_test(&left, symbol, std::slice::from_ref(extreme)));
            holds = balanced(tests.collect::<Computed<_>>()?, Expr::or).unwrap_or(holds);
            let [all, given] = [0, 1].map(|place| found[place].expr.clone());
            all.clone().gt(given).or(all.gt(lit(0i64)).and(left_has_null))
        } else {
            // Each looks at only the few rows with a NULL, on its own side.
            is_any(self, vec![left_has_null, test.clone().is_null()])?
                .or(is_any(self, vec![right_has_null, test.is_null()])?)
        };
        self.defer(arguments, joined);
        Ok(when(holds, lit(true)).when(is_open, Typed::null(Type::Bool).expr).otherwise(lit(false))?)
    }

    /// It tries every pair, and so is for rows that cannot be read twice.
    fn any_row_in_one_pass(&mut self, arguments: Outputs, rows: Relation, test: Expr) -> Computed<Expr> {
        let (row, found) = self.summarize(rows, Vec::new(), |binder| {
            [test.clone(), test.is_null()]
                .into_iter()
                .map(|verdict| binder.extreme(&Site::default(), &Typed::boolean(verdict), true))
                .collect()
        })?;
        self.defer(arguments, vec![row]);
        let [holds, is_open] = [0, 1].map(|place| found[place].expr.clone());
        Ok(when(holds, lit(true)).when(is_open, Typed::null(Type::Bool).expr).otherwise(lit(false))?)
    }

    /// A value such as `random()` becomes a column, so that it is the same wherever it is used.
    pub(super) fn computed_once(&mut self, value: Typed) -> Typed {
        if !value.expr.is_volatile() {
            return value;
        }
        let name = self.names.fresh("once");
        let column = value.as_column(&name);
        self.defer(vec![(name, value.expr)], Vec::new());
        column
    }

    /// Keeps the rows for which the condition holds. Those that need no subquery are applied first.
    pub(super) fn filter(&mut self, mut input: Relation, condition: &ast::Expr, place: &str) -> Computed<Relation> {
        let mut conditions = Vec::new();
        let mut joins = Vec::new();
        for part in conjuncts(condition) {
            let (left, symbol, query) = match part {
                ast::Expr::Exists { subquery, negated } => {
                    let kind = if *negated { JoinType::LeftAnti } else { JoinType::LeftSemi };
                    joins.push((self.query(subquery)?.relation.project(Vec::new()), kind, Outputs::new(), Vec::new()));
                    continue;
                }
                ast::Expr::InSubquery { expr, subquery, negated: false } => (expr, "=".to_owned(), subquery),
                ast::Expr::AnyOp { left, compare_op, right, .. }
                    if let ast::Expr::Subquery(query) = without_parentheses(right)
                        && symbol_of(compare_op) == "=" =>
                {
                    (left, "=".to_owned(), query)
                }
                _ => {
                    conditions.push(self.condition(part, place)?);
                    continue;
                }
            };
            let (arguments, left) = self.arguments_of(left)?;
            let rows = self.subquery(query)?;
            let test = self.row_test(&left, &symbol, &values_of(&rows))?;
            joins.push((rows.relation, JoinType::LeftSemi, arguments, vec![test]));
        }
        let arguments = joins.iter().flat_map(|(_, _, arguments, _)| arguments).map(|(_, value)| value);
        conditions.iter().chain(arguments).try_for_each(|value| self.level().forbid_all(value, place))?;
        let level = self.level();
        let (waiting, ready): (Vec<Expr>, _) =
            conditions.into_iter().partition(|condition| level.subqueries_of(condition).next().is_some());
        input = input.filter(ready);
        for (rows, kind, arguments, tests) in joins {
            input = self.attach(input, arguments.iter().map(|(_, value)| value), None)?.extend(arguments);
            input = input.lateral(rows, kind, tests, &self.names)?;
        }
        Ok(self.attach(input, &waiting, None)?.filter(waiting))
    }

    /// Adds the columns of the subqueries and set-returning functions that these use. With a regrouper, the input is groups.
    pub(super) fn attach<'e>(
        &mut self,
        mut input: Relation,
        users: impl IntoIterator<Item = &'e Expr>,
        regrouper: Option<&Regrouper>,
    ) -> Computed<Relation> {
        let wanted: Vec<&Name> =
            users.into_iter().flat_map(columns_of).filter(|name| !input.columns.contains(name)).collect();
        let level = self.level();
        let subqueries: Vec<Subquery> =
            level.subqueries.iter().filter(|own| wanted.iter().any(|name| own.gives(name))).cloned().collect();
        let mut sets: Outputs = level.sets.iter().filter(|(name, _)| wanted.contains(&name)).cloned().collect();
        let regroup = |outputs: &mut Outputs| {
            outputs.iter_mut().try_for_each(|(_, value)| regrouper.map_or(Ok(()), |own| own.regroup(value)))
        };
        for Subquery { mut arguments, rows } in subqueries {
            regroup(&mut arguments)?;
            input = self
                .attach(input, arguments.iter().map(|(_, value)| value).collect::<Vec<_>>(), regrouper)?
                .extend(arguments);
            for row in rows {
                let is_lost = |name: &&Name| {
                    regrouper.is_some_and(|own| own.lost.contains(name)) && !input.columns.contains(name)
                };
                if let Some((lost, regrouper)) = row.outer_columns.iter().find(is_lost).zip(regrouper) {
                    return Err(regrouper.ungrouped(lost));
                }
                input = input.lateral(row, JoinType::Inner, Vec::new(), &self.names)?;
            }
        }
        if sets.is_empty() {
            return Ok(input);
        }
        if sets.len() > 1 && sets.iter().any(|(_, array)| self.level().uses(array, Deferred::Set)) {
            return Err(unsupported("nested set-returning functions beside others", "call them in FROM"));
        }
        regroup(&mut sets)?;
        input = self.attach(input, sets.iter().map(|(_, array)| array).collect::<Vec<_>>(), regrouper)?;
        let position = self.names.fresh("position");
        self.level().last_position = Some(position.clone());
        let arrays = sets.iter().map(|(name, _)| name.clone()).collect();
        Ok(input.extend(sets).then(relation::Operator::Unnest { arrays, position, keeps_empty: false }))
    }
}

fn conjuncts(condition: &ast::Expr) -> Vec<&ast::Expr> {
    let mut found = Vec::new();
    let mut waiting = vec![condition];
    while let Some(next) = waiting.pop() {
        match without_parentheses(next) {
            ast::Expr::BinaryOp { left, op: ast::BinaryOperator::And, right } => waiting.extend([&**right, &**left]),
            other => found.push(other),
        }
    }
    found
}
