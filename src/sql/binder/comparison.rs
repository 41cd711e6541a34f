//! Equality and order: of values, of rows, and against lists and arrays.

use datafusion::logical_expr::{Expr, Operator, SortExpr, binary_expr, lit};

use super::conversion::common_type;
use super::overloads::no_overload;
use super::{Binder, Typed};
use crate::sql::error::{Computed, NO_SUCH_FUNCTION, SYNTAX, TOO_COMPLEX};
use crate::sql::functions::{keys, row_key};
use crate::sql::relation::balanced;
use crate::sql::types::{Category, Digits};
use crate::sql::{SqlError, Type};

const MOST_COMPARED_FIELDS: usize = 100;

pub fn comparison(symbol: &str) -> Option<Operator> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    [("=", Eq), ("<>", NotEq), ("!=", NotEq), ("<", Lt), ("<=", LtEq), (">", Gt), (">=", GtEq)]
        .into_iter()
        .find_map(|(known, operator)| (known == symbol).then_some(operator))
}

/// For a value that is to stand in more than one place. Nesting that would double its size at each level.
pub fn repeated(value: &Typed) -> Computed<Typed> {
    use datafusion::common::tree_node::TreeNode;
    let mut budget = 0..5000;
    match value.expr.exists(|_| Ok(budget.next().is_none()))? {
        true => Err(SqlError::new(TOO_COMPLEX, "the expression nests too deeply; compute a part of it in a subquery")),
        false => Ok(value.clone()),
    }
}

/// The type in which values of these types are compared. Unlike [`common_type`], it need not keep scales.
fn comparison_type(kinds: &[&Type]) -> Option<Type> {
    if kinds.iter().all(|kind| matches!(kind, Type::Time | Type::Interval)) && kinds.contains(&&Type::Interval) {
        return Some(Type::Interval);
    }
    // Unlike numbers, arrays of them do not compare across types.
    let common = common_type(kinds.iter().copied())
        .filter(|common| common.element().is_none() || kinds.iter().all(|kind| kind.is(common)))?;
    let sizes: Option<Vec<(i32, i32)>> = kinds.iter().map(|kind| kind.digits()?.fixed()).collect();
    Some(match (&common, sizes) {
        (Type::Float4, _) => Type::Float8,
        (Type::Numeric(_), Some(sizes)) => {
            Type::Numeric(Digits::of(sizes.iter().map(|size| size.0).max()?, sizes.iter().map(|size| size.1).max()?))
        }
        _ => common,
    })
}

fn all(conditions: Vec<Expr>) -> Expr {
    balanced(conditions, Expr::and).unwrap_or(lit(true))
}

fn any(conditions: Vec<Expr>) -> Expr {
    balanced(conditions, Expr::or).unwrap_or(lit(false))
}

impl Binder<'_> {
    /// What sorts, groups and compares in the value's place.
    pub(super) fn key(&self, value: &Typed) -> Computed<Typed> {
        let value = self.known(value.clone())?.json_column_as_text();
        if value.kind.holds(|kind| *kind == Type::Json) {
            return Err(SqlError::new(
                NO_SUCH_FUNCTION,
                "could not identify an equality or an order for type json; cast it to jsonb",
            ));
        }
        Ok(match keys::key_type(&value.kind) {
            Some(kind) => self.internal("key", &[value], kind),
            None => value,
        })
    }

    pub(super) fn sort_key(
        &self,
        value: &Typed,
        ascends: Option<bool>,
        nulls_first: Option<bool>,
    ) -> Computed<SortExpr> {
        let ascends = ascends.unwrap_or(true);
        Ok(self.key(value)?.expr.sort(ascends, nulls_first.unwrap_or(!ascends)))
    }

    /// Converts values that are to be compared with each other to one type.
    pub(super) fn comparable(&self, values: Vec<Typed>, operator: Operator) -> Computed<Vec<Typed>> {
        let values: Vec<Typed> = values.into_iter().map(Typed::json_column_as_text).collect();
        // A quoted literal is read as what stands beside it.
        let beside =
            values.iter().find(|value| value.kind != Type::Unknown).map_or(Type::Text, |value| value.kind.clone());
        let beside = if beside.element().is_some_and(|element| element.is(&Type::NUMERIC)) {
            Type::NUMERIC.array()
        } else {
            beside
        };
        let read = |value: Typed| if value.kind == Type::Unknown { self.coerce(value, &beside) } else { Ok(value) };
        let values: Vec<Typed> = values.into_iter().map(read).collect::<Computed<_>>()?;
        let kinds: Vec<&Type> = values.iter().map(|value| &value.kind).collect();
        // The catalog's tables have text for some columns that PostgreSQL keeps as numbers.
        let is_plain = |kind: &&Type| matches!(kind.category(), Category::Number | Category::String);
        let as_text = (!self.system_tables.is_empty() && self.views.is_empty() && kinds.iter().all(is_plain))
            .then_some(Type::Text);
        let Some(common) = comparison_type(&kinds).or(as_text).filter(|kind| !kind.holds(|kind| *kind == Type::Json))
        else {
            let other = values.iter().rfind(|value| value.kind != values[0].kind).unwrap_or(&values[0]);
            let symbol = if operator == Operator::NotEq { "<>".into() } else { operator.to_string() };
            return Err(no_overload(&symbol, &[values[0].clone(), other.clone()]));
        };
        values.into_iter().map(|value| self.convert(value, &common)).collect()
    }

    pub(super) fn comparable_keys(&self, values: Vec<Typed>, operator: Operator) -> Computed<Vec<Expr>> {
        self.comparable(values, operator)?.iter().map(|value| Ok(self.key(value)?.expr)).collect()
    }

    pub(super) fn compare(&self, left: Typed, operator: Operator, right: Typed) -> Computed<Expr> {
        let mut keys = self.comparable_keys(vec![left, right], operator)?;
        let right = keys.pop().unwrap_or_default();
        let left = keys.pop().unwrap_or_default();
        let has_constant = left.as_literal().or(right.as_literal()).is_some();
        Ok(match operator {
            // As an equality it can be a join's key.
            Operator::IsNotDistinctFrom if !has_constant => row_key(vec![left]).eq(row_key(vec![right])),
            _ => binary_expr(left, operator, right),
        })
    }

    /// Field by field, as `(a, b) < (c, d)`. A plain value is a row of one.
    pub(super) fn compare_rows(&self, left: &[Typed], operator: Operator, right: &[Typed]) -> Computed<Expr> {
        use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, NotEq};
        match (left, right) {
            ([left], [right]) => return self.compare(left.clone(), operator, right.clone()),
            ([_, _, ..], [whole]) if matches!(whole.kind, Type::Record(_) | Type::Unknown) => {
                return self.compare(self.anonymous_record(left.to_vec())?, operator, whole.clone());
            }
            ([whole], [_, _, ..]) if matches!(whole.kind, Type::Record(_) | Type::Unknown) => {
                return self.compare(whole.clone(), operator, self.anonymous_record(right.to_vec())?);
            }
            _ if left.len() != right.len() || left.is_empty() => {
                return Err(SqlError::new(
                    SYNTAX,
                    format!("a row of {} values is compared with one of {}", left.len(), right.len()),
                ));
            }
            _ => {}
        }
        if left.len() > MOST_COMPARED_FIELDS {
            return Err(SqlError::new(
                TOO_COMPLEX,
                format!("rows may be compared in {MOST_COMPARED_FIELDS} fields; compare fewer"),
            ));
        }
        let field = |place: usize, operator| self.compare(repeated(&left[place])?, operator, repeated(&right[place])?);
        let each = || (0..left.len()).map(|place| field(place, operator)).collect::<Computed<Vec<_>>>();
        match operator {
            Eq | IsNotDistinctFrom => each().map(all),
            NotEq | IsDistinctFrom => each().map(any),
            _ => {
                let strictly = if matches!(operator, Gt | GtEq) { Gt } else { Lt };
                let last = left.len() - 1;
                (0..last).rev().try_fold(field(last, operator)?, |later, place| {
                    Ok(field(place, strictly)?.or(field(place, Eq)?.and(later)))
                })
            }
        }
    }

    pub(super) fn in_list(&self, subject: &[Typed], list: Vec<Vec<Typed>>) -> Computed<Expr> {
        let is_constant =
            |row: &Vec<Typed>| subject.len() == 1 && matches!(&row[..], [only] if only.expr.as_literal().is_some());
        let (constants, mut others): (Vec<_>, Vec<_>) = list.into_iter().partition(is_constant);
        let mut tests = Vec::new();
        let common = common_type(subject.iter().chain(constants.iter().flatten()).map(|value| &value.kind));
        match common.filter(|_| constants.len() > 1) {
            Some(common) => {
                let values = constants
                    .into_iter()
                    .flatten()
                    .map(|value| self.coerce(value, &common))
                    .collect::<Computed<_>>()?;
                tests.push(self.equals_any(repeated(&subject[0])?, values)?);
            }
            None => others.extend(constants),
        }
        for row in others {
            tests.push(self.compare_rows(
                &subject.iter().map(repeated).collect::<Computed<Vec<_>>>()?,
                Operator::Eq,
                &row,
            )?);
        }
        Ok(any(tests))
    }

    fn equals_any(&self, subject: Typed, constants: Vec<Typed>) -> Computed<Expr> {
        let mut keys = self.comparable_keys([vec![subject], constants].concat(), Operator::Eq)?;
        let subject = keys.remove(0);
        // DataFusion's rules for merging lists go wrong on a NULL in one.
        let null = keys.extract_if(.., |key| key.as_literal().is_some_and(|key| key.is_null())).last();
        let found = if keys.is_empty() { lit(false) } else { subject.in_list(keys, false) };
        Ok(if null.is_some() { found.or(Typed::null(Type::Bool).expr) } else { found })
    }

    /// DataFusion would merge `x IN (1, 2) AND x IN (3, 4)` into `false`, which is wrong for a NULL. It makes such lists of
    /// `OR` too. So one side is hidden from it where that could happen.
    pub(super) fn logical(&self, left: Expr, operator: Operator, right: Expr) -> Expr {
        use datafusion::common::tree_node::TreeNode;
        let has = |expr: &Expr, is_it: fn(&Expr) -> bool| expr.exists(|part| Ok(is_it(part))).unwrap_or(true);
        let is_list = |part: &Expr| {
            matches!(part, Expr::InList(_))
                || matches!(part, Expr::BinaryExpr(own) if matches!(own.op, Operator::Or | Operator::And))
        };
        let negates = |part: &Expr| {
            matches!(part, Expr::Not(_)) || matches!(part, Expr::BinaryExpr(own) if own.op == Operator::NotEq)
        };
        let may_merge = has(&right, is_list)
            && has(&left, is_list)
            && !left.column_refs().is_disjoint(&right.column_refs())
            && (operator == Operator::And || has(&left, negates) || has(&right, negates));
        binary_expr(
            left,
            operator,
            if may_merge { self.internal("opaque", &[Typed::boolean(right)], Type::Bool).expr } else { right },
        )
    }

    /// `subject symbol ANY (array)`
    pub(super) fn any_element(&self, subject: Typed, symbol: &str, array: Typed) -> Computed<Expr> {
        let subject = subject.json_column_as_text();
        let array = match (&array.kind, &subject.kind) {
            (Type::Unknown, Type::Numeric(_)) => self.convert(array, &Type::NUMERIC.array())?,
            (Type::Unknown, _) => self.convert(array, &self.known(subject.clone())?.kind.array())?,
            _ => array,
        };
        let Some(element) = array.kind.element().cloned() else {
            return Err(SqlError::new("42809", "ANY and ALL need an array or a subquery on their right side"));
        };
        let Some(operator) = comparison(symbol) else {
            let subject = self.expect(subject, &Type::Text, symbol)?;
            let patterns = self.expect(array, &Type::Text.array(), symbol)?;
            return Ok(self.internal("matches_any", &[subject, patterns, Typed::text(symbol)], Type::Bool).expr);
        };
        if let (Operator::Eq, Some(datafusion::common::ScalarValue::List(list))) = (operator, array.expr.as_literal())
            && !array.is_null()
        {
            let elements = list.value(0);
            let constant = |index| {
                Ok(Typed::new(lit(datafusion::common::ScalarValue::try_from_array(&elements, index)?), element.clone()))
            };
            let constants = (0..elements.len()).map(constant).collect::<Computed<Vec<_>>>()?;
            self.comparable(vec![subject.clone(), Typed::null(element)], operator)?;
            return self.equals_any(subject, constants);
        }
        let subject = self.comparable(vec![subject, Typed::null(element)], operator)?.swap_remove(0);
        let array = self.convert(array, &subject.kind.clone().array())?;
        let signs = if operator == Operator::NotEq { "<>" } else { symbol };
        Ok(self.internal("compares_with_any", &[subject, array, Typed::text(signs)], Type::Bool).expr)
    }

    /// A row is NULL if all its fields are, and not NULL if none is.
    pub(super) fn null_test(&self, row: Vec<Typed>, is_negated: bool) -> Computed<Expr> {
        let fields = match &row[..] {
            [only] if let Some(fields) = self.fields(&repeated(only)?) => {
                fields.into_iter().map(|field| field.value).collect()
            }
            _ => row,
        };
        let test = |field| {
            self.known(field).map(|field| if is_negated { field.expr.is_not_null() } else { field.expr.is_null() })
        };
        fields.into_iter().map(test).collect::<Computed<_>>().map(all)
    }

    /// Each period is a start, and an end or a length.
    pub(super) fn overlaps(&self, first: Vec<Typed>, second: Vec<Typed>) -> Computed<Expr> {
        let mut ends = Vec::new();
        for period in [first, second] {
            let [start, end] =
                period.try_into().map_err(|_| SqlError::new(SYNTAX, "write (start, end) OVERLAPS (start, end)"))?;
            let end = if end.kind == Type::Interval { self.function("+", vec![repeated(&start)?, end])? } else { end };
            ends.extend([start, end]);
        }
        let ends = self.comparable(ends, Operator::Lt)?;
        if ends[0].kind.category() != Category::DateTime {
            return Err(no_overload("overlaps", &ends));
        }
        let kind = if ends[0].kind == Type::Date { Type::Timestamp } else { ends[0].kind.clone() };
        let ends = ends.into_iter().map(|end| self.convert(end, &kind)).collect::<Computed<Vec<_>>>()?;
        Ok(self.internal("overlaps", &ends, Type::Bool).expr)
    }
}
