//! Turns a subquery that uses the columns of the query around it into joins.
//!
//! There are three ways, tried in this order:
//!
//! 1. What works row by row, such as a projection, is done after the join.
//! 2. Conditions on outer columns are pulled up, and become the join's. Past a grouping or a limit they must be equalities.
//! 3. Otherwise the subquery runs once for all distinct values of the outer columns, its *domain*, as in Neumann and
//!    Kemper's "Unnesting Arbitrary Queries". That works for every shape, but the outer rows must be kept meanwhile.

use std::collections::BTreeSet;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, ident, lit, when};

use super::{Name, Names, Operator, Outputs, Relation, columns_of, passed};
use crate::sql::error::{Computed, unsupported};
use crate::sql::functions::row_key;

impl Relation {
    /// A join whose right side may use the left's columns.
    pub fn lateral(self, right: Self, kind: JoinType, conditions: Vec<Expr>, names: &Names) -> Computed<Self> {
        let outer: BTreeSet<Name> =
            self.columns.iter().filter(|name| right.outer_columns.contains(*name)).cloned().collect();
        if outer.is_empty() {
            return Ok(self.join(right, kind, conditions));
        }
        let correlation = Correlation { outer, names };
        if kind == JoinType::Inner
            && let Some(joined) = correlation.row_by_row(&self, &right)?
        {
            return Ok(joined.filter(conditions));
        }
        let keeps_right = matches!(kind, JoinType::Inner | JoinType::Left);
        let outputs = passed(self.columns.iter().chain(right.columns.iter().filter(|_| keeps_right)));
        if let Some(pulled) = correlation.pull_up(&right) {
            return Ok(self.join(pulled.relation, kind, [pulled.conditions, conditions].concat()).project(outputs));
        }
        let left = match self.stands_alone() {
            true => self.then(Operator::Shared),
            false => self.for_many_readers().filter(|left| left.work_tables == 0).ok_or_else(|| {
                unsupported(
                    "this subquery within a recursion or another subquery",
                    "tie it to the outer query by = alone",
                )
            })?,
        };
        let copies: Outputs = correlation.outer.iter().map(|name| (names.fresh(name), ident(name))).collect();
        let restored =
            copies.iter().zip(&correlation.outer).map(|((copy, _), name)| (name.clone(), ident(copy))).collect();
        let domain = left.clone().aggregate(copies, Vec::new()).project(restored);
        let (right, is_same) = correlation.set_apart(correlation.over_domain(&right, &domain)?);
        Ok(left.join(right, kind, [vec![is_same.condition()], conditions].concat()).project(outputs))
    }
}

struct Correlation<'a> {
    /// The outer columns that the subquery uses.
    outer: BTreeSet<Name>,
    names: &'a Names,
}

/// A relation with no outer columns, and the conditions that are left to apply to it.
struct Pulled {
    relation: Relation,
    conditions: Vec<Expr>,
}

/// The domain's columns on the two sides of a join.
struct Sides {
    left: Vec<Expr>,
    right: Vec<Expr>,
}

impl Sides {
    fn condition(&self) -> Expr {
        row_key(self.left.clone()).eq(row_key(self.right.clone()))
    }
}

/// Over no rows a count is 0, and all else that the binder uses is NULL.
fn with_empty_results(joined: Relation, kept: &[Name], calls: &Outputs, found: &Outputs) -> Computed<Relation> {
    let mut outputs = passed(kept);
    for ((name, call), (found, _)) in calls.iter().zip(found) {
        let value = match call {
            Expr::AggregateFunction(call) if call.func.name() == "count" => {
                when(ident(found).is_null(), lit(0i64)).otherwise(ident(found))?
            }
            Expr::AggregateFunction(call) if call.func.name() == "approx_distinct" => {
                when(ident(found).is_null(), lit(0u64)).otherwise(ident(found))?
            }
            _ => ident(found),
        };
        outputs.push((name.clone(), value));
    }
    Ok(joined.project(outputs))
}

fn partitioned(calls: &Outputs, by: impl Iterator<Item = Expr> + Clone) -> Outputs {
    let mut calls = calls.clone();
    for (_, call) in &mut calls {
        if let Expr::WindowFunction(call) = call {
            call.params.partition_by.extend(by.clone());
        }
    }
    calls
}

impl Correlation<'_> {
    fn is_in(&self, relation: &Relation) -> bool {
        !self.outer.is_disjoint(&relation.outer_columns)
    }

    fn is_used_by(&self, expr: &Expr) -> bool {
        columns_of(expr).any(|name| self.outer.contains(name))
    }

    fn renamed(&self, outputs: &Outputs) -> Outputs {
        outputs.iter().map(|(name, value)| (self.names.fresh(name), value.clone())).collect()
    }

    fn row_by_row(&self, left: &Relation, right: &Relation) -> Computed<Option<Relation>> {
        let below = || left.clone().lateral(right.inputs[0].clone(), JoinType::Inner, Vec::new(), self.names);
        Ok(Some(match &right.operator {
            Operator::Project(outputs) => below()?.project([passed(&left.columns), outputs.clone()].concat()),
            Operator::Filter(_) | Operator::Unnest { .. } => below()?.then(right.operator.clone()),
            // It gives a row also where nothing matches.
            Operator::Aggregate { groups, calls } if groups.is_empty() => {
                let Some((pulled, keys)) = self.pull_past(right) else { return Ok(None) };
                if keys.is_empty() && !pulled.conditions.is_empty() {
                    return Ok(None);
                }
                let found = self.renamed(calls);
                let grouped = pulled.relation.aggregate(passed(&keys), found.clone());
                with_empty_results(
                    left.clone().join(grouped, JoinType::Left, pulled.conditions),
                    &left.columns,
                    calls,
                    &found,
                )?
            }
            _ => return Ok(None),
        }))
    }

    fn pull_up(&self, relation: &Relation) -> Option<Pulled> {
        if !self.is_in(relation) {
            return Some(Pulled { relation: relation.clone(), conditions: Vec::new() });
        }
        let split = |conditions: Vec<Expr>| -> (Vec<Expr>, Vec<Expr>) {
            conditions.into_iter().flat_map(split_conjunction_owned).partition(|condition| self.is_used_by(condition))
        };
        let is_correlated_itself = relation.operator.expressions().iter().any(|expr| self.is_used_by(expr));
        match (&relation.operator, &relation.inputs[..]) {
            (Operator::Filter(condition), [input]) => {
                let below = self.pull_up(input)?;
                let (pulled, kept) = split(vec![condition.clone()]);
                Some(Pulled { relation: below.relation.filter(kept), conditions: [below.conditions, pulled].concat() })
            }
            (Operator::Join { kind: JoinType::Inner, conditions }, [left, right]) => {
                let [left, right] = [self.pull_up(left)?, self.pull_up(right)?];
                let (pulled, kept) = split(conditions.clone());
                let conditions = [left.conditions, right.conditions, pulled].concat();
                Some(Pulled { relation: left.relation.join(right.relation, JoinType::Inner, kept), conditions })
            }
            _ if is_correlated_itself => None,
            (
                Operator::Join { kind: kind @ (JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti), conditions },
                [left, right],
            ) if !self.is_in(right) => {
                let left = self.pull_up(left)?;
                Some(Pulled { relation: left.relation.join(right.clone(), *kind, conditions.clone()), ..left })
            }
            (Operator::Project(outputs), [input]) => self.pull_past_projection(outputs, self.pull_up(input)?),
            (Operator::Order { skip: 0, fetch: None, .. }, [input]) => self.pull_up(input),
            (Operator::Order { keys: order, skip, fetch }, _) => {
                let (below, keys) = self.pull_past(relation)?;
                let partition = keys.iter().map(ident).collect();
                Some(Pulled {
                    relation: below.relation.top_of_each(partition, order.clone(), *skip, *fetch, self.names),
                    ..below
                })
            }
            (Operator::Aggregate { groups, calls }, _) if !groups.is_empty() => {
                let (below, mut keys) = self.pull_past(relation)?;
                keys.retain(|key| groups.iter().all(|(group, _)| group != key));
                Some(Pulled {
                    relation: below.relation.aggregate([groups.clone(), passed(&keys)].concat(), calls.clone()),
                    ..below
                })
            }
            (Operator::Window(calls), _) => {
                let (below, keys) = self.pull_past(relation)?;
                Some(Pulled { relation: below.relation.window(partitioned(calls, keys.iter().map(ident))), ..below })
            }
            _ => None,
        }
    }

    /// The columns that the conditions use are passed on under new names, since the projection may give the old ones other
    /// values.
    fn pull_past_projection(&self, outputs: &Outputs, below: Pulled) -> Option<Pulled> {
        let is_used =
            |name: &&Name| below.conditions.iter().any(|condition| columns_of(condition).any(|used| used == *name));
        let carried = self.renamed(&passed(below.relation.columns.iter().filter(is_used)));
        let rename = |part: Expr| match carried.iter().find(|(_, old)| *old == part) {
            Some((new, _)) => Ok(Transformed::yes(ident(new))),
            None => Ok(Transformed::no(part)),
        };
        let conditions =
            below.conditions.iter().map(|condition| Some(condition.clone().transform_up(rename).ok()?.data));
        Some(Pulled {
            conditions: conditions.collect::<Option<_>>()?,
            relation: below.relation.project([outputs.clone(), carried].concat()),
        })
    }

    /// For an operator on whole sets of rows: its input, and the columns by which that falls into one set for each outer row.
    fn pull_past(&self, relation: &Relation) -> Option<(Pulled, Vec<Name>)> {
        if relation.operator.expressions().iter().any(|expr| self.is_used_by(expr)) {
            return None;
        }
        let below = self.pull_up(&relation.inputs[0])?;
        let is_inner = |expr: &Expr| columns_of(expr).any(|name| below.relation.columns.contains(name));
        let mut keys = Outputs::new();
        let mut conditions = Vec::new();
        for condition in &below.conditions {
            let (inner, outer) = match condition {
                _ if condition.is_volatile() => return None,
                _ if !is_inner(condition) => {
                    conditions.push(condition.clone());
                    continue;
                }
                Expr::BinaryExpr(BinaryExpr { left, op: datafusion::logical_expr::Operator::Eq, right }) => {
                    [(left, right), (right, left)]
                        .into_iter()
                        .find(|(inner, outer)| !self.is_used_by(inner) && !is_inner(outer))?
                }
                _ => return None,
            };
            let key = inner.try_as_col().map_or_else(|| self.names.fresh("key"), |column| column.name.clone());
            conditions.push(Expr::clone(outer).eq(ident(&key)));
            if keys.iter().all(|(known, _)| *known != key) {
                keys.push((key, Expr::clone(inner)));
            }
        }
        let key_names = keys.iter().map(|(name, _)| name.clone()).collect();
        keys.retain(|(name, _)| !below.relation.columns.contains(name));
        Some((Pulled { relation: below.relation.extend(keys), conditions }, key_names))
    }

    /// Gives the domain's columns new names, so that the relation can be joined to another that has them.
    fn set_apart(&self, relation: Relation) -> (Relation, Sides) {
        let copies = self.renamed(&passed(&self.outer));
        let sides = Sides {
            left: self.outer.iter().map(ident).collect(),
            right: copies.iter().map(|(name, _)| ident(name)).collect(),
        };
        let own = passed(relation.columns.iter().filter(|name| !self.outer.contains(*name)));
        (relation.project([own, copies].concat()), sides)
    }

    /// The relation's rows for each row of the domain, with the domain's columns beside them.
    fn over_domain(&self, relation: &Relation, domain: &Relation) -> Computed<Relation> {
        if !self.is_in(relation) {
            return Ok(domain.clone().join(relation.clone(), JoinType::Inner, Vec::new()));
        }
        let below = || self.over_domain(&relation.inputs[0], domain);
        let with_domain = |outputs: &Outputs| [outputs.clone(), passed(&self.outer)].concat();
        Ok(match &relation.operator {
            Operator::Project(outputs) => below()?.project(with_domain(outputs)),
            Operator::Filter(_) | Operator::Unnest { .. } => below()?.then(relation.operator.clone()),
            Operator::Window(calls) => {
                below()?.window(partitioned(calls, self.outer.iter().map(|name| row_key(vec![ident(name)]))))
            }
            Operator::Order { skip: 0, fetch: None, .. } => below()?,
            Operator::Order { keys, skip, fetch } => {
                let partition = vec![row_key(self.outer.iter().map(ident).collect())];
                below()?.top_of_each(partition, keys.clone(), *skip, *fetch, self.names)
            }
            Operator::Aggregate { groups, calls } if groups.is_empty() => {
                let found = self.renamed(calls);
                let (grouped, sides) = self.set_apart(below()?.aggregate(passed(&self.outer), found.clone()));
                let joined = domain.clone().join(grouped, JoinType::Left, vec![sides.condition()]);
                with_empty_results(joined, &domain.columns, calls, &found)?
            }
            Operator::Aggregate { groups, calls } => below()?.aggregate(with_domain(groups), calls.clone()),
            Operator::Union => {
                let in_order = |input: &Relation| {
                    Ok(self.over_domain(input, domain)?.project(with_domain(&passed(&input.columns))))
                };
                let inputs = relation.inputs.iter().map(in_order).collect::<Computed<_>>()?;
                Relation::new(Operator::Union, inputs, relation.columns.iter().chain(&self.outer).cloned().collect())
            }
            Operator::Join { kind, conditions } => {
                self.join_over_domain(relation, *kind, conditions.clone(), domain)?
            }
            _ => {
                return Err(unsupported(
                    "a recursive query that uses the columns of a query around it",
                    "move it to the top",
                ));
            }
        })
    }

    fn join_over_domain(
        &self,
        join: &Relation,
        kind: JoinType,
        conditions: Vec<Expr>,
        domain: &Relation,
    ) -> Computed<Relation> {
        let [left, right] = [&join.inputs[0], &join.inputs[1]];
        let outputs = passed(join.columns.iter().chain(&self.outer));
        let (left, right, kind) = match kind {
            JoinType::Right => (right, left, JoinType::Left),
            JoinType::Inner if !self.is_in(left) => (right, left, kind),
            _ => (left, right, kind),
        };
        let left = self.over_domain(left, domain)?;
        if kind != JoinType::Full && !self.is_in(right) {
            return Ok(left.join(right.clone(), kind, conditions).project(outputs));
        }
        let (right, sides) = self.set_apart(self.over_domain(right, domain)?);
        let joined = left.join(right, kind, [vec![sides.condition()], conditions].concat());
        if kind != JoinType::Full {
            return Ok(joined.project(outputs));
        }
        // A row that only one side has is NULL in all columns of the other.
        let mut outputs = passed(&join.columns);
        for ((name, left), right) in self.outer.iter().zip(sides.left).zip(sides.right) {
            outputs.push((name.clone(), when(left.clone().is_null(), right).otherwise(left)?));
        }
        Ok(joined.project(outputs))
    }
}
