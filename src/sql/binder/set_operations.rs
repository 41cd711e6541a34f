//! `UNION`, `INTERSECT` and `EXCEPT`. The last two count each distinct row on both sides.

use datafusion::logical_expr::{ident, lit, when};
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};

use super::aggregates::Site;
use super::{Binder, Bound, Column, Order, Typed};
use crate::sql::error::{Computed, SYNTAX, unsupported};
use crate::sql::relation::{Operator, Relation};
use crate::sql::{SqlError, Type};

impl Binder<'_> {
    /// Exactly its columns, in their order and with these types.
    pub(super) fn with_types(&self, rows: Bound, kinds: &[Type]) -> Computed<Relation> {
        let output = |(column, kind): (Column, &Type)| {
            Ok((self.names.fresh(&column.label), self.convert(column.value, kind)?.expr))
        };
        Ok(rows.relation.project(rows.columns.into_iter().zip(kinds).map(output).collect::<Computed<_>>()?))
    }

    fn union_all(&self, sides: [Bound; 2], operator: SetOperator) -> Computed<Bound> {
        let [left, right] = &sides;
        if left.columns.len() != right.columns.len() {
            return Err(SqlError::new(SYNTAX, format!("each {operator} query must have the same number of columns")));
        }
        let pairs =
            left.columns.iter().zip(&right.columns).map(|(left, right)| [left.value.clone(), right.value.clone()]);
        let pairs = pairs.map(|pair| {
            if pair.iter().all(|value| value.origin.is_some()) { pair.map(Typed::json_column_as_text) } else { pair }
        });
        let kinds =
            pairs.map(|pair| self.common_type_of(&pair, &operator.to_string())).collect::<Computed<Vec<_>>>()?;
        let names: Vec<String> = left.columns.iter().map(|column| self.names.fresh(&column.label)).collect();
        let column = |((left, name), kind): ((&Column, &String), &Type)| Column {
            label: left.label.clone(),
            value: Typed::new(ident(name), kind.clone()),
        };
        let columns = left.columns.iter().zip(&names).zip(&kinds).map(column).collect();
        let inputs = sides.into_iter().map(|side| self.with_types(side, &kinds)).collect::<Computed<_>>()?;
        Ok(Bound { relation: Relation::new(Operator::Union, inputs, names), columns, order: Order::default() })
    }

    pub(super) fn set_operation(&mut self, body: &SetExpr) -> Computed<Bound> {
        let SetExpr::SetOperation { left, op, set_quantifier, right } = body else { return self.body(body) };
        let keeps_repeats = match set_quantifier {
            SetQuantifier::All => true,
            SetQuantifier::Distinct | SetQuantifier::None => false,
            other => return Err(unsupported(format_args!("{op} {other}"), "list the columns in one order")),
        };
        let mut sides = [self.body(left)?, self.body(right)?];
        if sides[0].columns.is_empty() {
            return Err(unsupported(format_args!("{op} of queries with no columns"), "select a constant"));
        }
        if *op == SetOperator::Union {
            let rows = self.union_all(sides, *op)?;
            return if keeps_repeats { Ok(rows) } else { self.distinct(rows) };
        }
        for (side, marker) in sides.iter_mut().zip([Typed::integer(1), Typed::null(Type::Int4)]) {
            side.columns.push(Column { label: "left".into(), value: marker });
        }
        let mut rows = self.union_all(sides, *op)?;
        let is_left = rows.columns.remove(rows.columns.len() - 1).value;
        let keys = rows.columns.iter().map(|column| column.value.clone()).collect();
        let (groups, mut values) = self.summarize(rows.relation, keys, |binder| {
            Ok(vec![binder.count(&Site::default(), &is_left)?, binder.count(&Site::default(), &Typed::integer(1))?])
        })?;
        let [left, all] = [0, 1].map(|place| values[rows.columns.len() + place].expr.clone());
        let right = all - left.clone();
        values.truncate(rows.columns.len());
        let copies = match op {
            SetOperator::Intersect => when(left.clone().lt(right.clone()), left).otherwise(right)?,
            _ if keeps_repeats => left - right,
            _ => when(right.eq(lit(0i64)), left).otherwise(lit(0i64))?,
        };
        let mut relation = groups.filter(vec![copies.clone().gt(lit(0i64))]);
        if keeps_repeats {
            let copy = self.names.fresh("copy");
            let series = self.function("generate_series", vec![Typed::integer(1), Typed::new(copies, Type::Int8)])?;
            let unnest = Operator::Unnest {
                arrays: vec![copy.clone()],
                position: self.names.fresh("position"),
                keeps_empty: false,
            };
            relation = relation.extend(vec![(copy, series.expr)]).then(unnest);
        }
        let columns = rows.columns.into_iter().zip(values).map(|(column, value)| Column { value, ..column });
        Ok(Bound { relation, columns: columns.collect(), order: Order::default() })
    }
}
