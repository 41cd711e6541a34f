//! `GROUP BY` with its grouping sets, `DISTINCT` and `DISTINCT ON`.

use arrow::datatypes::{DataType, Int32Type};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::{Case, Expr, SortExpr, cast, ident, lit, when};
use datafusion::sql::sqlparser::ast;

use super::aggregates::Site;
use super::calls::written_arguments;
use super::expressions::without_parentheses;
use super::scope::{AggregateCall, Scope};
use super::{Binder, Bound, Column, Order, Typed};
use crate::sql::error::{BAD_GROUPING, Computed, TOO_COMPLEX};
use crate::sql::functions::keys::key_type;
use crate::sql::relation::{Name, Operator, Outputs, Relation, passed};
use crate::sql::{SqlError, Type};

const MOST_SETS: usize = 256;
const MOST_KEYS: usize = 1664;

fn too_many_sets() -> SqlError {
    SqlError::new(
        TOO_COMPLEX,
        format!("a query may have {MOST_SETS} grouping sets, and {MOST_KEYS} keys; ask for fewer"),
    )
}

/// The sets of expressions that one item of `GROUP BY` stands for.
pub fn sets_of(item: &ast::Expr) -> Computed<Vec<Vec<&ast::Expr>>> {
    Ok(match item {
        ast::Expr::Rollup(parts) | ast::Expr::GroupingSets(parts) if parts.len() > MOST_SETS => {
            return Err(too_many_sets());
        }
        ast::Expr::Rollup(parts) => {
            (0..=parts.len()).rev().map(|count| parts[..count].iter().flatten().collect()).collect()
        }
        ast::Expr::Cube(parts) if parts.len() > MOST_SETS.ilog2() as usize => return Err(too_many_sets()),
        ast::Expr::Cube(parts) => {
            let chosen = |bits: usize| {
                parts
                    .iter()
                    .enumerate()
                    .filter(|(place, _)| bits >> place & 1 == 1)
                    .flat_map(|(_, part)| part)
                    .collect()
            };
            (0..1 << parts.len()).map(chosen).collect()
        }
        ast::Expr::GroupingSets(sets) => sets.iter().map(|set| set.iter().collect()).collect(),
        _ if let ast::Expr::Tuple(members) = without_parentheses(item) => vec![members.iter().collect()],
        _ => vec![vec![item]],
    })
}

/// Each set lists its keys by their places.
pub struct Grouping {
    pub keys: Vec<Typed>,
    pub sets: Vec<Vec<usize>>,
}

impl Grouping {
    pub fn by(keys: Vec<Typed>) -> Self {
        Self { sets: vec![(0..keys.len()).collect()], keys }
    }

    /// Joins each of its sets with each of these.
    pub fn add(&mut self, sets: Vec<Vec<Typed>>) -> Computed<()> {
        if self.sets.len() * sets.len() > MOST_SETS || sets.iter().any(|set| self.keys.len() + set.len() > MOST_KEYS) {
            return Err(too_many_sets());
        }
        let mut place_of = |key: Typed| {
            self.keys.iter().position(|known| known.expr == key.expr).unwrap_or_else(|| {
                self.keys.push(key);
                self.keys.len() - 1
            })
        };
        let sets: Vec<Vec<usize>> = sets.into_iter().map(|set| set.into_iter().map(&mut place_of).collect()).collect();
        self.sets = self.sets.iter().flat_map(|own| sets.iter().map(move |more| [&own[..], more].concat())).collect();
        Ok(())
    }
}

/// Rewrites what was bound on a query's rows, so that it reads the groups.
pub struct Regrouper {
    /// Each key, with the column that has its value.
    keys: Vec<(Expr, Name)>,
    /// Those of the rows.
    pub lost: Vec<Name>,
    /// As the query names them.
    columns: Vec<Column>,
}

impl Regrouper {
    pub fn ungrouped(&self, column: &str) -> SqlError {
        let known = self.columns.iter().find(|known| known.value.expr == ident(column));
        let label =
            known.map_or_else(|| column.rsplit_once('#').map_or(column, |(hint, _)| hint), |known| &known.label);
        SqlError::new(
            BAD_GROUPING,
            format!("column \"{label}\" must appear in the GROUP BY clause or be used in an aggregate function"),
        )
    }

    pub fn regroup(&self, expr: &mut Expr) -> Computed<()> {
        let replace = |part: Expr| match self.keys.iter().find(|(key, _)| *key == part && part.as_literal().is_none()) {
            Some((_, column)) => Ok(Transformed::new(ident(column), true, TreeNodeRecursion::Jump)),
            None if let Expr::Column(column) = &part
                && self.lost.contains(&column.name) =>
            {
                Err(self.ungrouped(&column.name).into())
            }
            None => Ok(Transformed::no(part)),
        };
        *expr = std::mem::take(expr).transform_down(replace)?.data;
        Ok(())
    }

    pub fn column_of(&self, key: usize) -> &Name {
        &self.keys[key].1
    }
}

fn integers(numbers: impl Iterator<Item = usize>) -> Expr {
    let numbers = numbers.map(|number| Some(number as i32));
    lit(ScalarValue::List(arrow::array::ListArray::from_iter_primitive::<Int32Type, _, _>([Some(numbers)]).into()))
}

fn only_where(call: &mut Expr, condition: Expr) -> Computed<()> {
    if let Expr::AggregateFunction(call) = call {
        let filter = call.params.filter.take().map_or(condition.clone(), |own| condition.and(*own));
        call.params.filter = Some(Box::new(filter));
    }
    Ok(())
}

impl Binder<'_> {
    pub(super) fn grouping_call(&mut self, call: &ast::Function) -> Computed<Typed> {
        let arguments = self.arguments(written_arguments(call))?.into_iter().map(|argument| argument.expr).collect();
        if let Some((known, _)) = self.level().groupings.iter().find(|(_, known)| *known == arguments) {
            return Ok(Typed::new(ident(known), Type::Int4));
        }
        let name = self.names.fresh("grouping");
        self.level().groupings.push((name.clone(), arguments));
        Ok(Typed::new(ident(name), Type::Int4))
    }

    /// Gives each row once for each of these numbers, which are then in the column `tag`.
    fn for_each_tag(&self, input: Relation, tag: &Name, tags: impl Iterator<Item = usize>) -> Relation {
        let unnest =
            Operator::Unnest { arrays: vec![tag.clone()], position: self.names.fresh("position"), keeps_empty: false };
        input.extend(vec![(tag.clone(), integers(tags))]).then(unnest)
    }

    /// Computes the aggregates that the level has asked for.
    pub(super) fn group(&mut self, mut input: Relation, grouping: &Grouping) -> Computed<(Relation, Regrouper)> {
        let lost = input.columns.clone();
        let tag = self.names.fresh("set");
        let has_sets = grouping.sets.len() > 1;
        let sets_with = |key: usize| {
            grouping.sets.iter().zip(0i32..).filter(move |(set, _)| set.contains(&key)).map(|(_, tag)| tag)
        };
        let mut groups = Outputs::new();
        if has_sets {
            input = self.with_sets(input, &tag, grouping)?;
            groups.push((tag.clone(), ident(&tag)));
        }
        let mut keys = Vec::new();
        let mut outputs = Outputs::new();
        for (place, written) in grouping.keys.iter().enumerate() {
            let mut key = self.known(written.clone())?;
            if key.expr.is_volatile() {
                let name = self.names.fresh("once");
                input = input.extend(vec![(name.clone(), std::mem::replace(&mut key.expr, ident(name)))]);
            }
            if sets_with(place).count() < grouping.sets.len() {
                key.expr = when(ident(&tag).in_list(sets_with(place).map(lit).collect(), false), key.expr).end()?;
            }
            let group = self.names.fresh("group");
            groups.push((group.clone(), self.key(&key)?.expr));
            // Equal values make one group, and one of them stands for it.
            let value = if key_type(&key.kind).is_some() {
                self.extreme(&Site::default(), &key, false)?.expr
            } else {
                ident(group)
            };
            // A subquery knows a column only by its name.
            let name = written.expr.try_as_col().map(|column| &column.name).filter(|name| lost.contains(name));
            let name = name
                .cloned()
                .filter(|name| outputs.iter().all(|(own, _)| own != name))
                .unwrap_or_else(|| self.names.fresh("key"));
            keys.push((written.expr.clone(), name.clone()));
            outputs.push((name, value));
        }
        for (name, arguments) in std::mem::take(&mut self.level().groupings) {
            let places: Option<Vec<usize>> =
                arguments.iter().map(|argument| keys.iter().position(|(key, _)| key == argument)).collect();
            let places = places
                .ok_or_else(|| SqlError::new(BAD_GROUPING, "arguments to GROUPING must be grouping expressions"))?;
            let bits = |set: &Vec<usize>| {
                lit(places.iter().fold(0, |bits, place| bits << 1 | i32::from(!set.contains(place))))
            };
            let arms = grouping.sets.iter().zip(0i32..).map(|(set, tag)| (Box::new(lit(tag)), Box::new(bits(set))));
            outputs.push((
                name,
                if has_sets {
                    Expr::Case(Case::new(Some(Box::new(ident(&tag))), arms.collect(), None))
                } else {
                    lit(0)
                },
            ));
        }
        let calls = std::mem::take(&mut self.level().aggregates);
        outputs.extend(passed(calls.iter().map(|call| &call.name)));
        Ok((
            self.aggregated(input, groups, calls)?.project(outputs),
            Regrouper { keys, lost, columns: self.level().scope.columns.clone() },
        ))
    }

    /// An empty set gives a group even of no rows, so each gets a stand-in row that no aggregate counts.
    fn with_sets(&mut self, input: Relation, tag: &Name, grouping: &Grouping) -> Computed<Relation> {
        let rows = self.for_each_tag(input, tag, 0..grouping.sets.len());
        let empty = || (0..grouping.sets.len()).filter(|set| grouping.sets[*set].is_empty());
        if empty().next().is_none() {
            return Ok(rows);
        }
        let is_real = self.names.fresh("real");
        self.level().aggregates.iter_mut().try_for_each(|own| only_where(&mut own.call, ident(&is_real)))?;
        let rows = rows.extend(vec![(is_real.clone(), lit(true))]);
        let value = |name: &Name| match name {
            _ if name == tag => ident(tag),
            _ if *name == is_real => lit(false),
            _ => lit(ScalarValue::Null),
        };
        let stand_ins = self.for_each_tag(Relation::one_row(), tag, empty());
        let stand_ins = stand_ins.project(rows.columns.iter().map(|name| (name.clone(), value(name))).collect());
        let columns = rows.columns.clone();
        Ok(Relation::new(Operator::Union, vec![rows, stand_ins], columns))
    }

    /// DataFusion's `count(DISTINCT …)` cannot spill. Grouping by its argument first can, and is possible where the other
    /// calls can be made of their results on parts.
    fn aggregated(&self, mut input: Relation, groups: Outputs, calls: Vec<AggregateCall>) -> Computed<Relation> {
        let parts = |call: &Expr| {
            if let Expr::AggregateFunction(call) = call { Some((call.func.clone(), call.params.clone())) } else { None }
        };
        let is_distinct_count = |own: &AggregateCall| {
            parts(&own.call).is_some_and(|(function, call)| function.name() == "count" && call.distinct)
        };
        let adds_up = |own: &AggregateCall| {
            parts(&own.call).is_some_and(|(function, call)| {
                ["count", "sum", "min", "max", "numeric_sum"].contains(&function.name()) && !call.distinct
            })
        };
        let distinct_counts = calls.iter().filter(|call| is_distinct_count(call)).count();
        if distinct_counts == 0 || !calls.iter().all(|call| is_distinct_count(call) || adds_up(call)) {
            return Ok(input.aggregate(groups, calls.into_iter().map(|own| (own.name, own.call)).collect()));
        }
        let tag = self.names.fresh("count");
        if distinct_counts > 1 {
            input = self.for_each_tag(input, &tag, 0..distinct_counts);
        }
        let outer_groups = passed(groups.iter().map(|(name, _)| name));
        let mut outputs = outer_groups.clone();
        let mut inner_groups = groups;
        let mut inner_calls = Outputs::new();
        let mut outer_calls = Outputs::new();
        for mut own in calls {
            let [part, total] = [self.names.fresh("part"), self.names.fresh("total")];
            let is_distinct = is_distinct_count(&own);
            if distinct_counts > 1 {
                let number = if is_distinct { inner_groups.len() - outer_groups.len() } else { 0 };
                only_where(&mut own.call, ident(&tag).eq(lit(number as i32)))?;
            }
            let Some((function, mut call)) = parts(&own.call) else { continue };
            let is_count = function.name() == "count";
            if is_distinct {
                let counted = call.args.swap_remove(0);
                inner_groups.push((
                    part.clone(),
                    call.filter.map_or(Ok(counted.clone()), |filter| when(*filter, counted).end())?,
                ));
            } else {
                inner_calls.push((part.clone(), own.call));
            }
            let function = if is_distinct {
                count_udaf()
            } else if is_count {
                sum_udaf()
            } else {
                function
            };
            outer_calls.push((total.clone(), function.call(vec![ident(part)])));
            let value =
                if is_count { when(ident(&total).is_null(), lit(0i64)).otherwise(ident(total))? } else { ident(total) };
            outputs.push((
                own.name,
                if matches!(own.returns, DataType::Decimal128(..)) { cast(value, own.returns) } else { value },
            ));
        }
        Ok(input.aggregate(inner_groups, inner_calls).aggregate(outer_groups, outer_calls).project(outputs))
    }

    /// Groups the rows by these keys, with the aggregates that `values` asks for. Gives the keys' values, and then its own.
    pub(super) fn summarize(
        &mut self,
        input: Relation,
        keys: Vec<Typed>,
        values: impl FnOnce(&mut Self) -> Computed<Vec<Typed>>,
    ) -> Computed<(Relation, Vec<Typed>)> {
        self.within(Scope::default(), |binder| {
            let values = values(binder)?;
            let grouping = Grouping::by(keys);
            let (relation, regrouper) = binder.group(input, &grouping)?;
            let keys = grouping
                .keys
                .into_iter()
                .enumerate()
                .map(|(place, key)| Ok(binder.known(key)?.as_column(regrouper.column_of(place))));
            Ok((relation, keys.chain(values.into_iter().map(Ok)).collect::<Computed<_>>()?))
        })
    }

    pub(super) fn distinct(&mut self, rows: Bound) -> Computed<Bound> {
        let keys = rows.columns.iter().map(|column| column.value.clone()).collect();
        let (relation, values) = self.summarize(rows.relation, keys, |_| Ok(Vec::new()))?;
        let columns = rows.columns.into_iter().zip(values).map(|(column, value)| Column { value, ..column });
        Ok(Bound { relation, columns: columns.collect(), order: Order::default() })
    }

    /// Of the rows that agree in the keys, keeps the first by the order. All are columns of the input.
    pub(super) fn first_of_each(&self, input: Relation, keys: &[Expr], order: &[SortExpr]) -> Relation {
        let is_key = |name: &Name| keys.contains(&ident(name));
        let order: Vec<SortExpr> = order.iter().filter(|key| !keys.contains(&key.expr)).cloned().collect();
        let first = |name: &Name| {
            let call = datafusion::logical_expr::expr::AggregateFunction::new_udf(
                first_value_udaf(),
                vec![ident(name)],
                false,
                None,
                order.clone(),
                None,
            );
            (self.names.fresh(name), Expr::AggregateFunction(call))
        };
        let groups = passed(input.columns.iter().filter(|name| is_key(name)));
        let others: Vec<&Name> = input.columns.iter().filter(|name| !is_key(name)).collect();
        let calls: Outputs = others.iter().map(|name| first(name)).collect();
        let restored = others.into_iter().zip(&calls).map(|(name, (found, _))| (name.clone(), ident(found)));
        let outputs = groups.iter().cloned().chain(restored).collect();
        input.aggregate(groups, calls).project(outputs)
    }
}
