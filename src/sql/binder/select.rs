//! One `SELECT`, clause by clause, in the order in which they take effect.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, SortExpr, ident};
use datafusion::sql::sqlparser::ast::{
    self, Distinct, GroupByExpr, NamedWindowExpr, OrderByExpr, Select, SelectItem, SelectItemQualifiedWildcardKind,
    WildcardAdditionalOptions,
};

use super::expressions::{refuse, without_parentheses};
use super::grouping::{Grouping, Regrouper, sets_of};
use super::labels::label_of;
use super::scope::Deferred;
use super::{Binder, Bound, Column, Order, Typed, identifier, name_parts};
use crate::sql::SqlError;
use crate::sql::error::{AMBIGUOUS_COLUMN, BAD_REFERENCE, Computed, SYNTAX, TOO_COMPLEX, TYPE_MISMATCH};
use crate::sql::relation::{Outputs, Relation};

/// As in PostgreSQL.
const MOST_RESULTS: usize = 1664;

/// What is computed after the grouping.
struct Results {
    columns: Vec<Column>,
    having: Option<Expr>,
    qualify: Option<Expr>,
    order: Order,
    distinct_on: Vec<Expr>,
}

impl Results {
    /// All but `HAVING` and `QUALIFY`.
    fn values(&mut self) -> impl Iterator<Item = &mut Expr> {
        let columns = self.columns.iter_mut().map(|column| &mut column.value.expr);
        columns.chain(self.order.keys.iter_mut().map(|key| &mut key.expr)).chain(&mut self.distinct_on)
    }
}

/// The column that a number or a bare name in `ORDER BY` or `GROUP BY` stands for.
pub fn referenced<'a>(columns: &'a [Column], item: &ast::Expr, clause: &str) -> Computed<Option<&'a Typed>> {
    match without_parentheses(item) {
        ast::Expr::Value(value) if !matches!(value.value, ast::Value::Placeholder(_)) => {
            let place = value
                .to_string()
                .parse::<usize>()
                .map_err(|_| SqlError::new(SYNTAX, format!("non-integer constant in {clause}")))?;
            let column = columns.get(place.wrapping_sub(1));
            Ok(Some(
                &column
                    .ok_or_else(|| {
                        SqlError::new(BAD_REFERENCE, format!("{clause} position {place} is not in select list"))
                    })?
                    .value,
            ))
        }
        ast::Expr::Identifier(name) => {
            let label = identifier(name);
            let mut found = columns.iter().filter(|column| column.label == label).map(|column| &column.value);
            let first = found.next();
            match first.is_some_and(|first| found.any(|other| other.expr != first.expr)) {
                true => Err(SqlError::new(
                    AMBIGUOUS_COLUMN,
                    format!("{clause} \"{label}\" is ambiguous; give its position"),
                )),
                false => Ok(first),
            }
        }
        _ => Ok(None),
    }
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &Select, order_by: &[OrderByExpr]) -> Computed<Bound> {
        let has_foreign_clause = select.top.is_some()
            || select.prewhere.is_some()
            || !(select.lateral_views.is_empty() && select.connect_by.is_empty() && select.sort_by.is_empty())
            || !(select.cluster_by.is_empty() && select.distribute_by.is_empty());
        if select.into.is_some() {
            return Err(crate::sql::syntax::read_only());
        } else if has_foreign_clause {
            return Err(refuse(select, "use only PostgreSQL's clauses, such as LIMIT"));
        }
        let source = self.sources(&select.from)?;
        self.within(source.scope, |binder| {
            binder.level().order = source.order;
            let mut input = source.relation;
            if let Some(condition) = &select.selection {
                input = binder.filter(input, condition, "WHERE")?;
            }
            let mut results = binder.results(select, order_by)?;
            if results.columns.len() > MOST_RESULTS {
                return Err(SqlError::new(
                    TOO_COMPLEX,
                    format!("a query may have {MOST_RESULTS} columns; select fewer"),
                ));
            }
            let grouping = binder.grouping(&select.group_by, &results)?;
            let (input, regrouper) = binder.grouped(input, grouping, &mut results)?;
            binder.finished(input, regrouper.as_ref(), results, select.distinct == Some(Distinct::Distinct))
        })
    }

    fn results(&mut self, select: &Select, order_by: &[OrderByExpr]) -> Computed<Results> {
        self.level().is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(items, _) if items.is_empty());
        for ast::NamedWindowDefinition(name, window) in &select.named_window {
            let spec = match window {
                NamedWindowExpr::NamedWindow(other) => self.named_window(other)?,
                NamedWindowExpr::WindowSpec(spec) => self.complete_window(spec)?,
            };
            self.level().named_windows.insert(identifier(name), spec);
        }
        let mut columns = Vec::new();
        for item in &select.projection {
            columns.extend(self.select_item(item)?);
        }
        self.level().aliases = columns.clone();
        let mut keys = Vec::new();
        for key in order_by {
            let value = self.output_or_expression(&columns, &key.expr, "ORDER BY")?;
            self.check_collation(&value)?;
            keys.push(self.sort_key(&value, key.options.asc, key.options.nulls_first)?);
        }
        let mut distinct_on = Vec::new();
        if let Some(Distinct::On(items)) = &select.distinct {
            for item in items {
                distinct_on.push(
                    self.output_or_expression(&columns, item, "DISTINCT ON").and_then(|value| self.key(&value))?.expr,
                );
            }
            let leading = keys.iter().take_while(|key| distinct_on.contains(&key.expr)).count();
            if leading < keys.len() && distinct_on.iter().any(|own| keys[..leading].iter().all(|key| key.expr != *own))
            {
                return Err(SqlError::new(
                    BAD_REFERENCE,
                    "SELECT DISTINCT ON expressions must match initial ORDER BY expressions",
                ));
            }
        }
        let having = select.having.as_ref().map(|condition| self.condition(condition, "HAVING")).transpose()?;
        having
            .iter()
            .try_for_each(|having| self.level().forbid(having, &[Deferred::Window, Deferred::Set], "HAVING"))?;
        let qualify = select.qualify.as_ref().map(|condition| self.condition(condition, "QUALIFY")).transpose()?;
        Ok(Results { columns, having, qualify, order: Order { is_written: !keys.is_empty(), keys }, distinct_on })
    }

    fn output_or_expression(&mut self, columns: &[Column], item: &ast::Expr, clause: &str) -> Computed<Typed> {
        referenced(columns, item, clause)?.cloned().map_or_else(|| self.expression(item), Ok)
    }

    fn select_item(&mut self, item: &SelectItem) -> Computed<Vec<Column>> {
        let is_plain = |options: &WildcardAdditionalOptions| options.to_string().is_empty();
        match item {
            SelectItem::UnnamedExpr(expr) if let ast::Expr::Subquery(query) = without_parentheses(expr) => {
                Ok(vec![self.scalar_subquery(query)?])
            }
            SelectItem::UnnamedExpr(expr) => Ok(vec![Column { label: label_of(expr), value: self.expression(expr)? }]),
            SelectItem::ExprWithAlias { expr, alias } if alias.quote_style != Some('\'') => {
                Ok(vec![Column { label: identifier(alias), value: self.expression(expr)? }])
            }
            SelectItem::Wildcard(_)
                if self.level().scope.tables.is_empty() && self.level().scope.columns.is_empty() =>
            {
                Err(SqlError::new(SYNTAX, "SELECT * with no tables specified is not valid"))
            }
            SelectItem::Wildcard(options) if is_plain(options) => Ok(self.level().scope.columns.clone()),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options)
                if is_plain(options) =>
            {
                Ok(self.table(&name_parts(table))?.columns.clone())
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::Expr(record), options)
                if is_plain(options) =>
            {
                let record = self.expression(record)?;
                self.fields(&record)
                    .ok_or_else(|| SqlError::new(TYPE_MISMATCH, format!("type {} is not composite", record.kind)))
            }
            other => Err(refuse(other, "write a value, and a name after AS")),
        }
    }

    /// `None` if the query does not group.
    fn grouping(&mut self, group_by: &GroupByExpr, results: &Results) -> Computed<Option<Grouping>> {
        let mut grouping = Grouping::by(Vec::new());
        match group_by {
            GroupByExpr::Expressions(items, modifiers) if modifiers.is_empty() => {
                for item in items {
                    let sets = sets_of(item)?
                        .into_iter()
                        .map(|set| set.into_iter().map(|key| self.group_key(&results.columns, key)).collect());
                    grouping.add(sets.collect::<Computed<_>>()?)?;
                }
            }
            GroupByExpr::All(modifiers) if modifiers.is_empty() => {
                let level = self.level();
                let is_key = |value: &&Typed| {
                    ![Deferred::Aggregate, Deferred::Window].iter().any(|kind| level.uses(&value.expr, *kind))
                };
                grouping
                    .add(vec![results.columns.iter().map(|column| &column.value).filter(is_key).cloned().collect()])?;
            }
            other => return Err(refuse(other, "write GROUP BY ROLLUP (…)")),
        }
        let level = self.level();
        Ok((level.is_grouped
            || results.having.is_some()
            || !level.aggregates.is_empty()
            || !level.groupings.is_empty())
        .then_some(grouping))
    }

    /// Here a column of `FROM` comes before one of the select list.
    fn group_key(&mut self, columns: &[Column], item: &ast::Expr) -> Computed<Typed> {
        let is_input = matches!(without_parentheses(item), ast::Expr::Identifier(name) if self.level().scope.columns.iter().any(|own| own.label == identifier(name)));
        let key = self.output_or_expression(if is_input { &[] } else { columns }, item, "GROUP BY")?;
        self.level().forbid(&key.expr, &[Deferred::Aggregate, Deferred::Window], "GROUP BY").map(|()| key)
    }

    fn grouped(
        &mut self,
        input: Relation,
        grouping: Option<Grouping>,
        results: &mut Results,
    ) -> Computed<(Relation, Option<Regrouper>)> {
        let Some(grouping) = grouping else { return Ok((input, None)) };
        let calls: Vec<Expr> = self.level().aggregates.iter().map(|own| own.call.clone()).collect();
        let input = self.attach(input, grouping.keys.iter().map(|key| &key.expr).chain(&calls), None)?;
        let (groups, regrouper) = self.group(input, &grouping)?;
        results.values().try_for_each(|value| regrouper.regroup(value))?;
        // A constant that is a key is NULL where a grouping set leaves it out.
        for Column { value, .. } in results.columns.iter_mut().filter(|column| column.value.expr.as_literal().is_some())
        {
            if let Some(key) = grouping.keys.iter().position(|key| key.expr == value.expr && key.kind == value.kind) {
                *value = self.known(value.clone())?.as_column(regrouper.column_of(key));
            }
        }
        results.having.iter_mut().chain(&mut results.qualify).try_for_each(|condition| regrouper.regroup(condition))?;
        let level = self.level();
        for (_, call) in &mut level.windows {
            if let Expr::WindowFunction(call) = call
                && call.params.order_by == level.order.keys
            {
                // It had taken over the order of the rows, which groups do not have.
                call.params.order_by.clear();
            }
            regrouper.regroup(call)?;
        }
        level.order = Order::default();
        level.last_position = None;
        let groups =
            self.attach(groups, &results.having, Some(&regrouper))?.filter(results.having.iter().cloned().collect());
        Ok((groups, Some(regrouper)))
    }

    fn finished(
        &mut self,
        input: Relation,
        regrouper: Option<&Regrouper>,
        mut results: Results,
        is_distinct: bool,
    ) -> Computed<Bound> {
        let windows: Outputs = std::mem::take(&mut self.level().windows);
        let input = self.attach(input, windows.iter().map(|(_, call)| call), regrouper)?.window(windows);
        let input = self.attach(input, &results.qualify, regrouper)?.filter(results.qualify.iter().cloned().collect());
        let values: Vec<Expr> = results.values().map(|value| value.clone()).collect();
        let input = self.attach(input, &values, regrouper)?;
        let Results { mut columns, mut order, mut distinct_on, .. } = results;
        order.keys.retain(|key| key.expr.as_literal().is_none());
        if is_distinct {
            return self.distinct_in_order(input, columns, order);
        } else if !order.is_written {
            order = std::mem::take(&mut self.level().order);
        }
        order.keys.extend(self.level().last_position.take().map(|position| ident(position).sort(true, false)));
        let mut input = self.with_erratic_values(input, &mut columns, &mut order)?;
        if !distinct_on.is_empty() {
            let mut outputs = Outputs::new();
            let known = columns
                .iter_mut()
                .filter(|column| column.value.kind != crate::sql::Type::Unknown)
                .map(|column| &mut column.value.expr);
            for value in known.chain(order.keys.iter_mut().map(|key| &mut key.expr)).chain(&mut distinct_on) {
                if outputs.iter().all(|(_, known)| known != value) {
                    outputs.push((self.names.fresh("value"), value.clone()));
                }
                *value =
                    outputs.iter().find(|(_, known)| known == value).map(|(name, _)| ident(name)).unwrap_or_default();
            }
            input = self.first_of_each(input.project(outputs), &distinct_on, &order.keys);
        }
        Ok(self.projected(input, columns, order))
    }

    /// A value such as `random()` must be the same in the order as in the row, so it is computed ahead of both.
    fn with_erratic_values(&self, input: Relation, columns: &mut [Column], order: &mut Order) -> Computed<Relation> {
        let mut computed = Outputs::new();
        for column in columns.iter_mut().filter(|column| column.value.expr.is_volatile()) {
            let name = self.names.fresh(&column.label);
            let value = std::mem::replace(&mut column.value.expr, ident(&name));
            for key in &mut order.keys {
                let replace =
                    |part: Expr| Ok(if part == value { Transformed::yes(ident(&name)) } else { Transformed::no(part) });
                key.expr = std::mem::take(&mut key.expr).transform_down(replace)?.data;
            }
            computed.push((name, value));
        }
        Ok(input.extend(computed))
    }

    fn distinct_in_order(&mut self, input: Relation, columns: Vec<Column>, order: Order) -> Computed<Bound> {
        let keys = columns.iter().map(|column| Ok(self.key(&column.value)?.expr)).collect::<Computed<Vec<_>>>()?;
        let rows = self.distinct(self.resolved(self.projected(input, columns, Order::default()))?)?;
        let on_groups = |key: &SortExpr| {
            let place = keys.iter().position(|own| *own == key.expr);
            let place = place.ok_or_else(|| {
                SqlError::new(BAD_REFERENCE, "for SELECT DISTINCT, ORDER BY expressions must appear in select list")
            })?;
            Ok(key.with_expr(self.key(&rows.columns[place].value)?.expr))
        };
        let keys = order.keys.iter().map(on_groups).collect::<Computed<_>>()?;
        Ok(self.projected(rows.relation, rows.columns, Order { keys, ..order }))
    }
}
