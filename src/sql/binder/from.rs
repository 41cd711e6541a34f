//! `FROM`, with its joins.

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{
    self, Join, JoinConstraint, JoinOperator, TableAlias, TableFactor, TableWithJoins,
};

use super::expressions::{refuse, without_parentheses};
use super::queries::relabel;
use super::scope::{Scope, Table, only};
use super::{Binder, Bound, Column, Order, identifier, name_parts};
use crate::sql::SqlError;
use crate::sql::error::{BAD_REFERENCE, Computed, NO_SUCH_COLUMN, SYNTAX, unsupported};
use crate::sql::relation::Relation;
use crate::sql::syntax::build;

pub struct Source {
    pub relation: Relation,
    pub scope: Scope,
    pub order: Order,
}

fn is_always_true(constraint: &JoinConstraint) -> bool {
    matches!(constraint, JoinConstraint::On(condition) if *without_parentheses(condition) == build::boolean(true))
}

impl Binder<'_> {
    pub(super) fn sources(&mut self, items: &[TableWithJoins]) -> Computed<Source> {
        let mut all = Source { relation: Relation::one_row(), scope: Scope::default(), order: Order::default() };
        for (item, place) in items.iter().zip(0..) {
            let next = self.joined(item, &all.scope)?;
            all = if place == 0 { next } else { self.join(all, next, JoinType::Inner, &JoinConstraint::None)? };
        }
        Ok(all)
    }

    /// `before` is what a lateral item may use, besides the items that it is joined to.
    fn joined(&mut self, item: &TableWithJoins, before: &Scope) -> Computed<Source> {
        use JoinOperator as Written;
        let mut left = self.factor(&item.relation, before, false)?;
        for Join { relation, join_operator, .. } in &item.joins {
            let (mut kind, constraint) = match join_operator {
                Written::CrossJoin(how) => (JoinType::Inner, how),
                Written::Join(JoinConstraint::None) | Written::Inner(JoinConstraint::None) => {
                    return Err(SqlError::new(
                        SYNTAX,
                        format!("the join of {relation} needs ON or USING; or write CROSS JOIN"),
                    ));
                }
                Written::Join(how) | Written::Inner(how) => (JoinType::Inner, how),
                Written::Left(how) | Written::LeftOuter(how) => (JoinType::Left, how),
                Written::Right(how) | Written::RightOuter(how) => (JoinType::Right, how),
                Written::FullOuter(how) => (JoinType::Full, how),
                Written::Semi(how) | Written::LeftSemi(how) => (JoinType::LeftSemi, how),
                Written::Anti(how) | Written::LeftAnti(how) => (JoinType::LeftAnti, how),
                _ => return Err(unsupported("this kind of join", "write a JOIN, LATERAL or EXISTS")),
            };
            // Such a function can itself give the row of NULLs, and then needs no join.
            let is_function = matches!(
                relation,
                TableFactor::Table { args: Some(_), .. } | TableFactor::Function { .. } | TableFactor::UNNEST { .. }
            );
            let keeps_empty = kind == JoinType::Left && is_function && is_always_true(constraint);
            let right = self.factor(relation, &before.clone().beside(left.scope.clone())?, keeps_empty)?;
            // A row of several NULLs could not be told from a missing one.
            if keeps_empty && !right.relation.outer_columns.is_empty() && right.scope.columns.len() == 1 {
                kind = JoinType::Inner;
            }
            left = self.join(left, right, kind, constraint)?;
        }
        Ok(left)
    }

    fn factor(&mut self, factor: &TableFactor, before: &Scope, keeps_empty: bool) -> Computed<Source> {
        let mut function =
            |name: &ast::ObjectName, arguments: &[ast::FunctionArg], alias: &Option<TableAlias>, is_numbered: bool| {
                let name = name_parts(name).pop().unwrap_or_default();
                self.within(before.clone(), |binder| {
                    binder.within(Scope::default(), |binder| {
                        binder.table_function(&name, arguments, alias.as_ref(), is_numbered, keeps_empty)
                    })
                })
            };
        match factor {
            TableFactor::Table { name, alias, args: Some(arguments), with_ordinality, .. } => {
                function(name, &arguments.args, alias, *with_ordinality)
            }
            TableFactor::Function { name, args, alias, with_ordinality, .. } => {
                function(name, args, alias, *with_ordinality)
            }
            TableFactor::UNNEST { array_exprs, alias, with_ordinality, with_offset: false, .. } => {
                let arguments: Vec<_> =
                    array_exprs.iter().map(|array| ast::FunctionArg::Unnamed(array.clone().into())).collect();
                function(&ast::Ident::new("unnest").into(), &arguments, alias, *with_ordinality)
            }
            TableFactor::Table { name, alias, with_hints, sample, .. } if with_hints.is_empty() => {
                let (mut rows, schema) = self.named_table(&name_parts(name))?;
                if let Some(sample) = sample {
                    rows.relation = self.sampled(rows.relation, sample)?;
                }
                self.source(rows, name_parts(name).pop(), schema, alias.as_ref())
            }
            TableFactor::Derived { lateral, subquery, alias, sample: None } => {
                let rows = self.within(if *lateral { before.clone() } else { Scope::default() }, |binder| {
                    binder.query(subquery)
                })?;
                self.source(self.resolved(rows)?, None, None, alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let inner = self.joined(table_with_joins, before)?;
                let Some(alias) = alias else { return Ok(inner) };
                self.source(
                    Bound { relation: inner.relation, columns: inner.scope.columns, order: inner.order },
                    None,
                    None,
                    Some(alias),
                )
            }
            other => Err(refuse(other, "read a view, a subquery or a function")),
        }
    }

    pub(super) fn source(
        &self,
        mut rows: Bound,
        name: Option<String>,
        schema: Option<String>,
        alias: Option<&TableAlias>,
    ) -> Computed<Source> {
        alias.iter().try_for_each(|alias| relabel(&mut rows.columns, alias))?;
        let name = alias.map(|alias| identifier(&alias.name)).or(name);
        let schema = schema.filter(|_| alias.is_none());
        let table =
            name.map(|name| Table { name, schema, columns: rows.columns.clone(), is_scalar: false, marker: None });
        Ok(Source {
            relation: rows.relation,
            scope: Scope { tables: table.into_iter().collect(), columns: rows.columns },
            order: rows.order,
        })
    }

    /// Lets a whole row tell a missing row from one of NULLs.
    fn marked(&self, mut source: Source) -> Source {
        let marker = self.names.fresh("found");
        source.scope.tables.iter_mut().for_each(|table| _ = table.marker.get_or_insert_with(|| marker.clone()));
        Source { relation: source.relation.extend(vec![(marker, lit(true))]), ..source }
    }

    fn join(
        &mut self,
        mut left: Source,
        mut right: Source,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Computed<Source> {
        let is_lateral = left.relation.columns.iter().any(|name| right.relation.outer_columns.contains(name));
        if matches!(kind, JoinType::Right | JoinType::Full) {
            if is_lateral {
                return Err(SqlError::new(
                    BAD_REFERENCE,
                    "the combining JOIN type must be INNER or LEFT for a LATERAL reference",
                ));
            }
            left = self.marked(left);
        }
        if matches!(kind, JoinType::Left | JoinType::Full) {
            right = self.marked(right);
        }
        let labels =
            |source: &Source| source.scope.columns.iter().map(|column| column.label.clone()).collect::<Vec<_>>();
        let merged: Vec<String> = match constraint {
            JoinConstraint::Using(names) => names.iter().flat_map(name_parts).collect(),
            JoinConstraint::Natural => {
                labels(&left).into_iter().filter(|label| labels(&right).contains(label)).collect()
            }
            _ => Vec::new(),
        };
        if let Some(twice) = merged.iter().enumerate().find(|(place, label)| merged[..*place].contains(label)) {
            return Err(SqlError::new(
                "42701",
                format!("column name \"{}\" appears more than once in USING clause", twice.1),
            ));
        }
        // The elements of each left row's array stay in their order.
        let order = if is_lateral {
            Order { keys: [left.order.keys, right.order.keys].concat(), is_written: false }
        } else {
            Order::default()
        };
        let pairs = merged.iter().map(|label| {
            let side = |scope: &Scope| {
                let missing = || {
                    SqlError::new(
                        NO_SUCH_COLUMN,
                        format!("column \"{label}\" specified in USING clause does not exist in both tables"),
                    )
                };
                Computed::Ok(only(&scope.columns, label)?.ok_or_else(missing)?.value.clone())
            };
            Ok([side(&left.scope)?, side(&right.scope)?])
        });
        let pairs = pairs.collect::<Computed<Vec<_>>>()?;
        let left_scope = left.scope.clone();
        let mut scope = left.scope.beside(right.scope)?;
        let mut relation = self.within(scope.clone(), |binder| match constraint {
            JoinConstraint::On(condition) => binder.join_on([left.relation, right.relation], kind, condition),
            _ => {
                let equalities =
                    pairs.iter().map(|[left, right]| binder.compare(left.clone(), Operator::Eq, right.clone()));
                left.relation.lateral(right.relation, kind, equalities.collect::<Computed<_>>()?, &binder.names)
            }
        })?;
        if matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti) {
            return Ok(Source { relation, scope: left_scope, order: Order::default() });
        }
        scope.columns.retain(|column| !merged.contains(&column.label));
        for (label, pair) in merged.into_iter().zip(pairs).rev() {
            let common = self.common_type_of(&pair, "JOIN/USING")?;
            // An inner join takes the side that needs no conversion.
            let takes_right = kind == JoinType::Right
                || kind == JoinType::Inner && !pair[0].kind.is(&common) && pair[1].kind.is(&common);
            let mut value = self.convert(pair[usize::from(takes_right)].clone(), &common)?;
            if kind == JoinType::Full {
                value = self.internal("coalesce", &self.unify(pair.into(), "JOIN/USING")?, value.kind);
            }
            if value.expr.try_as_col().is_none() {
                let name = self.names.fresh(&label);
                relation = relation.extend(vec![(name.clone(), value.expr.clone())]);
                value = value.as_column(&name);
            }
            scope.columns.insert(0, Column { label, value });
        }
        Ok(Source { relation, scope, order })
    }

    /// The subqueries of an outer join's condition go with the side that they use or, if they use both, with the inner one.
    fn join_on(&mut self, [left, right]: [Relation; 2], kind: JoinType, condition: &ast::Expr) -> Computed<Relation> {
        if kind == JoinType::Inner {
            let pairs = left.lateral(right, kind, Vec::new(), &self.names)?;
            return self.filter(pairs, condition, "JOIN/ON");
        }
        let condition = self.condition(condition, "JOIN/ON")?;
        self.level().forbid_all(&condition, "JOIN/ON")?;
        let (mut outer, mut inner, kind) =
            if kind == JoinType::Right { (right, left, JoinType::Left) } else { (left, right, kind) };
        for name in crate::sql::relation::columns_of(&condition) {
            let column: Expr = datafusion::logical_expr::ident(name);
            let level = self.level();
            let uses = |side: &Relation| {
                level.subqueries.iter().any(|own| own.outer_columns().any(|name| side.columns.contains(name)))
            };
            if level.subqueries_of(&column).next().is_none() {
                continue;
            } else if !uses(&inner) {
                outer = self.attach(outer, [&column], None)?;
            } else if kind == JoinType::Full && uses(&outer) {
                return Err(unsupported(
                    "subqueries on both sides of a FULL JOIN's condition",
                    "compute them in subqueries of FROM",
                ));
            } else {
                inner = self.attach(inner, [&column], None)?;
            }
        }
        outer.lateral(inner, kind, vec![condition], &self.names)
    }
}
