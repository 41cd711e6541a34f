//! Binds each kind of expression, or refuses it.

use datafusion::logical_expr::{Case, Expr, Operator, TryCast, expr::Placeholder, lit};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, CeilFloorKind, Subscript, UnaryOperator, Value,
};

use super::comparison::{comparison, repeated};
use super::conversion::numeric_literal;
use super::operators::{symbol_of, unknown_operator};
use super::scope::{Deferred, only};
use super::type_names::{Size, TypeName, interval_size};
use super::{Binder, Typed, identifier, name_parts};
use crate::sql::error::{Computed, NO_SUCH_COLUMN, SYNTAX, TYPE_MISMATCH, unsupported};
use crate::sql::functions::parse_numeric;
use crate::sql::{SqlError, Type};

/// Quotes the start of what the user wrote.
pub fn refuse(written: &impl std::fmt::Display, instead: &str) -> SqlError {
    let text = written.to_string();
    let kept = text.floor_char_boundary(60);
    unsupported(format_args!("{}{}", &text[..kept], if kept < text.len() { "…" } else { "" }), instead)
}

pub fn without_parentheses(mut expr: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// With its sign, which decides whether `-2147483648` is an integer.
fn number_in(expr: &ast::Expr) -> Option<String> {
    match without_parentheses(expr) {
        ast::Expr::Value(value) if let Value::Number(digits, _) = &value.value => Some(digits.clone()),
        ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
            number_in(expr).map(|number| number.strip_prefix('-').map_or_else(|| format!("-{number}"), str::to_owned))
        }
        _ => None,
    }
}

fn number(written: &str) -> Computed<Typed> {
    let number = parse_numeric(written).map_err(|error| SqlError::new(SYNTAX, error))?;
    let is_whole = written.contains(['x', 'X']) || !written.contains(['.', 'e', 'E']);
    Ok(match number.unscaled().filter(|_| is_whole).and_then(|number| i64::try_from(number).ok()) {
        Some(whole) => i32::try_from(whole).map_or(Typed::new(lit(whole), Type::Int8), Typed::integer),
        None => numeric_literal(&number)?,
    })
}

fn literal(value: &Value) -> Computed<Typed> {
    let unknown = |expr| Ok(Typed::new(expr, Type::Unknown));
    match value {
        Value::Number(digits, _) => number(digits),
        Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) | Value::UnicodeStringLiteral(text) => {
            unknown(lit(text))
        }
        Value::DollarQuotedString(text) => unknown(lit(&text.value)),
        Value::Boolean(value) => Ok(Typed::boolean(lit(*value))),
        Value::Null => Ok(Typed::null(Type::Unknown)),
        Value::Placeholder(name) => unknown(Expr::Placeholder(Placeholder::new_with_field(name.clone(), None))),
        Value::NationalStringLiteral(_) => Err(refuse(value, "leave out the N")),
        _ => Err(refuse(value, "write bytes as '\\x1f'::bytea")),
    }
}

fn negated_if(is_negated: bool, condition: Expr) -> Typed {
    Typed::boolean(if is_negated { Expr::Not(Box::new(condition)) } else { condition })
}

impl Binder<'_> {
    pub(super) fn condition(&mut self, expr: &ast::Expr, place: &str) -> Computed<Expr> {
        let value = self.expression(expr)?;
        Ok(self.expect(value, &Type::Bool, place)?.expr)
    }

    pub(super) fn expressions<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Computed<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expression(expr)).collect()
    }

    /// The fields of `(a, b)` or `ROW(a, b)`. Any other value is a row of one.
    pub(super) fn row(&mut self, expr: &ast::Expr) -> Computed<Vec<Typed>> {
        match without_parentheses(expr) {
            ast::Expr::Tuple(fields) => self.expressions(fields),
            ast::Expr::Function(call) if name_parts(&call.name) == ["row"] => self.row_arguments(call),
            other => Ok(vec![self.expression(other)?]),
        }
    }

    fn call_with<const N: usize>(&mut self, name: &str, arguments: [Option<&ast::Expr>; N]) -> Computed<Typed> {
        let arguments = self.expressions(arguments.into_iter().flatten())?;
        self.function(name, arguments)
    }

    pub(super) fn expression(&mut self, expr: &ast::Expr) -> Computed<Typed> {
        use ast::Expr::*;
        crate::sql::governor::check()?;
        if let Some(written) = number_in(expr) {
            return number(&written);
        }
        let mut test =
            |operand: &ast::Expr, test: fn(Expr) -> Expr| self.condition(operand, "IS").map(test).map(Typed::boolean);
        match expr {
            IsTrue(operand) => test(operand, Expr::is_true),
            IsNotTrue(operand) => test(operand, Expr::is_not_true),
            IsFalse(operand) => test(operand, Expr::is_false),
            IsNotFalse(operand) => test(operand, Expr::is_not_false),
            IsUnknown(operand) => test(operand, Expr::is_null),
            IsNotUnknown(operand) => test(operand, Expr::is_not_null),
            Identifier(name) => self.column(&[identifier(name)]),
            CompoundIdentifier(parts) => self.column(&parts.iter().map(identifier).collect::<Vec<_>>()),
            QualifiedWildcard(table, _) => self.whole_row(self.table(&name_parts(table))?),
            CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Value(value) => literal(&value.value),
            Nested(inner) => self.expression(inner),
            IsNull(operand) | IsNotNull(operand) => {
                let row = self.row(operand)?;
                self.null_test(row, matches!(expr, IsNotNull(_))).map(Typed::boolean)
            }
            IsDistinctFrom(left, right) => self.comparison(left, Operator::IsDistinctFrom, right),
            IsNotDistinctFrom(left, right) => self.comparison(left, Operator::IsNotDistinctFrom, right),
            BinaryOp { left, op, right } => self.binary(left, op, right),
            UnaryOp { op, expr } => self.unary(*op, expr),
            InList { expr, list, negated } => {
                let subject = self.row(expr)?;
                let list = list.iter().map(|item| self.row(item)).collect::<Computed<_>>()?;
                Ok(negated_if(*negated, self.in_list(&subject, list)?))
            }
            InSubquery { expr, subquery, negated } => Ok(negated_if(*negated, self.any_row(expr, "=", subquery)?)),
            AnyOp { left, compare_op, right, .. } => {
                self.quantified(left, &symbol_of(compare_op), right).map(Typed::boolean)
            }
            AllOp { left, compare_op, right } => {
                let symbol = symbol_of(compare_op);
                let opposite = match comparison(&symbol).and_then(|operator| operator.negate()) {
                    Some(opposite) => opposite.to_string(),
                    None => symbol.strip_prefix('!').map_or_else(|| format!("!{symbol}"), str::to_owned),
                };
                Ok(negated_if(true, self.quantified(left, &opposite, right)?))
            }
            Between { expr, negated, low, high } => {
                let rows = [self.row(expr)?, self.row(low)?, self.row(high)?];
                Ok(negated_if(*negated, self.between(&rows[0], &rows[1], &rows[2])?))
            }
            Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Cast { kind, expr, data_type, format: None, array: false } => self.written_cast(kind, expr, data_type),
            TypedString(typed) => self.cast(literal(&typed.value.value)?, &self.type_name(&typed.data_type)?),
            Interval(interval) => self.interval(interval),
            Collate { expr, collation } => {
                let value = self.expression(expr)?;
                self.collate(value, &name_parts(collation).pop().unwrap_or_default())
            }
            AtTimeZone { timestamp, time_zone } => self.call_with("timezone", [Some(time_zone), Some(timestamp)]),
            Extract { field, expr, .. } => {
                let from = self.expression(expr)?;
                self.function(
                    "extract",
                    vec![Typed::text(&field.to_string().trim_matches(['\'', '"']).to_lowercase()), from],
                )
            }
            Ceil { expr, field: CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime) } => {
                self.call_with("ceil", [Some(expr)])
            }
            Floor { expr, field: CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime) } => {
                self.call_with("floor", [Some(expr)])
            }
            Position { expr, r#in } => self.call_with("position", [Some(r#in), Some(expr)]),
            Substring { expr, substring_from, substring_for, .. } => {
                self.call_with("substr", [Some(expr), substring_from.as_deref(), substring_for.as_deref()])
            }
            Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                self.call_with("overlay", [Some(expr), Some(overlay_what), Some(overlay_from), overlay_for.as_deref()])
            }
            Function(call) => self.call(call),
            Exists { subquery, negated } => Ok(negated_if(*negated, self.exists(subquery)?)),
            Subquery(query) => Ok(self.scalar_subquery(query)?.value),
            Tuple(fields) => self.expressions(fields).and_then(|fields| self.anonymous_record(fields)),
            Array(array) => self.array(&array.elem, None),
            other => Err(refuse(other, "docs/queries.md lists the SQL that it has")),
        }
    }

    fn comparison(&mut self, left: &ast::Expr, operator: Operator, right: &ast::Expr) -> Computed<Typed> {
        let left = self.row(left)?;
        let right = match without_parentheses(right) {
            ast::Expr::Subquery(query) if left.len() > 1 => {
                self.row_subquery(query)?.into_iter().map(|column| column.value).collect()
            }
            _ => self.row(right)?,
        };
        self.compare_rows(&left, operator, &right).map(Typed::boolean)
    }

    pub(super) fn between(&self, subject: &[Typed], low: &[Typed], high: &[Typed]) -> Computed<Expr> {
        let again = subject.iter().map(repeated).collect::<Computed<Vec<_>>>()?;
        Ok(self.compare_rows(subject, Operator::GtEq, low)?.and(self.compare_rows(&again, Operator::LtEq, high)?))
    }

    fn binary(&mut self, left: &ast::Expr, operator: &BinaryOperator, right: &ast::Expr) -> Computed<Typed> {
        let symbol = symbol_of(operator);
        match (operator, comparison(&symbol)) {
            (_, Some(operator)) => self.comparison(left, operator, right),
            (BinaryOperator::And | BinaryOperator::Or, _) => {
                let [left, right] = [self.condition(left, &symbol)?, self.condition(right, &symbol)?];
                Ok(Typed::boolean(self.logical(
                    left,
                    if *operator == BinaryOperator::And { Operator::And } else { Operator::Or },
                    right,
                )))
            }
            (BinaryOperator::Overlaps, _) => {
                let [first, second] = [self.row(left)?, self.row(right)?];
                self.overlaps(first, second).map(Typed::boolean)
            }
            _ => {
                let [left, right] = [self.expression(left)?, self.expression(right)?];
                self.operator(&symbol, left, right)
            }
        }
    }

    fn unary(&mut self, operator: UnaryOperator, operand: &ast::Expr) -> Computed<Typed> {
        use UnaryOperator::{BitwiseNot, Minus, Not, PGAbs, PGCubeRoot, PGSquareRoot, Plus};
        match operator {
            Not => Ok(negated_if(true, self.condition(operand, "NOT")?)),
            Plus => {
                let value = self.expression(operand)?;
                let is_number = value.kind.category() == crate::sql::types::Category::Number;
                if is_number { Ok(value) } else { self.expect(value, &Type::Float8, "+") }
            }
            Minus | BitwiseNot | PGAbs | PGSquareRoot | PGCubeRoot => {
                self.call_with(&operator.to_string(), [Some(operand)])
            }
            other => Err(unknown_operator(&other.to_string())),
        }
    }

    /// `left symbol ANY (right)`
    fn quantified(&mut self, left: &ast::Expr, symbol: &str, right: &ast::Expr) -> Computed<Expr> {
        if let ast::Expr::Subquery(query) = without_parentheses(right) {
            return self.any_row(left, symbol, query);
        }
        let [subject, array] = [self.expression(left)?, self.expression(right)?];
        self.any_element(subject, symbol, array)
    }

    fn case(
        &mut self,
        subject: Option<&ast::Expr>,
        arms: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Computed<Typed> {
        let subject =
            subject.map(|subject| self.expression(subject).and_then(|subject| self.known(subject))).transpose()?;
        let subject = subject.map(|subject| self.computed_once(subject));
        let mut tests = Vec::new();
        for arm in arms {
            tests.push(match &subject {
                Some(subject) => self
                    .expression(&arm.condition)
                    .and_then(|value| self.compare(repeated(subject)?, Operator::Eq, value))?,
                None => self.condition(&arm.condition, "CASE/WHEN")?,
            });
        }
        let results = self.expressions(arms.iter().map(|arm| &arm.result).chain(otherwise))?;
        let mut results = self.unify(results, "CASE")?;
        let first = results[0].clone();
        let otherwise = otherwise.and_then(|_| results.pop()).map(|value| Box::new(value.expr));
        let arms = tests.into_iter().zip(results).map(|(test, result)| (Box::new(test), Box::new(result.expr)));
        let expr = Expr::Case(Case::new(None, arms.collect(), otherwise));
        self.level().forbid(&expr, &[Deferred::Set], "CASE")?;
        Ok(Typed { expr, ..first })
    }

    fn type_name(&self, written: &ast::DataType) -> Computed<TypeName> {
        TypeName::of(written, !self.system_tables.is_empty())
    }

    fn written_cast(&mut self, kind: &CastKind, operand: &ast::Expr, to: &ast::DataType) -> Computed<Typed> {
        let to = self.type_name(to)?;
        let value = match (operand, to.kind.element()) {
            (ast::Expr::Array(array), Some(element)) => {
                self.array(&array.elem, Some(&TypeName { kind: element.clone(), ..to }))?
            }
            _ => self.expression(operand)?,
        };
        match (kind, operand) {
            (_, ast::Expr::Array(_)) if to.kind.element().is_some() => Ok(value),
            (CastKind::Cast | CastKind::DoubleColon, _) => self.cast(value, &to),
            // PostgreSQL has no TRY_CAST, so it is DataFusion's.
            _ => {
                let kind = self.cast(Typed::null(Type::Unknown), &to)?.kind.with_fixed_scales();
                if kind.holds(|kind| matches!(kind, Type::Json | Type::Jsonb | Type::Uuid)) {
                    return Err(unsupported(
                        format_args!("TRY_CAST to {kind}"),
                        "test the text with a pattern, and cast it",
                    ));
                }
                Ok(Typed::new(Expr::TryCast(TryCast::new(Box::new(self.for_library(value)?), kind.arrow())), kind))
            }
        }
    }

    fn interval(&mut self, interval: &ast::Interval) -> Computed<Typed> {
        let fields: Vec<String> =
            interval.leading_field.iter().chain(&interval.last_field).map(ToString::to_string).collect();
        let places = interval.fractional_seconds_precision.or(interval.leading_precision);
        let size = if fields.is_empty() { Size::Any } else { interval_size(&fields.join(" TO "), places)? };
        let text = match number_in(&interval.value) {
            Some(count) => Typed::new(lit(count), Type::Unknown),
            None => self.expression(&interval.value)?,
        };
        self.cast(text, &TypeName { kind: Type::Interval, size, label: "interval" })
    }

    /// With a cast on the array, each element is cast to `element`.
    fn array(&mut self, items: &[ast::Expr], element: Option<&TypeName>) -> Computed<Typed> {
        let mut values = self.expressions(items)?;
        if values.iter().any(|value| value.kind.element().is_some()) {
            return Err(unsupported("arrays of several dimensions", "use jsonb"));
        } else if let Some(element) = element {
            values = values.into_iter().map(|value| self.cast(value, element)).collect::<Computed<_>>()?;
        }
        match (values.is_empty(), element) {
            (true, Some(element)) => self.convert(Typed::new(lit("{}"), Type::Unknown), &element.kind.clone().array()),
            (true, None) => {
                Err(SqlError::new("42P18", "cannot determine type of empty array; cast it, as in ARRAY[]::text[]"))
            }
            (false, _) => self.array_of(values),
        }
    }

    pub(super) fn array_of(&self, values: Vec<Typed>) -> Computed<Typed> {
        let values = self.unify(values, "ARRAY")?;
        Ok(self.internal("array", &values, values[0].kind.clone().array()))
    }

    fn access(&mut self, root: &ast::Expr, mut steps: &[AccessExpr]) -> Computed<Typed> {
        let mut value = match root {
            ast::Expr::Identifier(first) => {
                let mut name = vec![identifier(first)];
                while let [AccessExpr::Dot(ast::Expr::Identifier(part)), rest @ ..] = steps {
                    name.push(identifier(part));
                    steps = rest;
                }
                self.column(&name)?
            }
            _ => self.expression(root)?,
        };
        for (place, step) in steps.iter().enumerate() {
            let follows_subscript = place > 0 && matches!(steps[place - 1], AccessExpr::Subscript(_));
            value = match (step, value.kind.clone()) {
                (AccessExpr::Dot(ast::Expr::Identifier(name)), kind) => {
                    let label = identifier(name);
                    let fields = self.fields(&value).unwrap_or_default();
                    let missing =
                        || SqlError::new(NO_SUCH_COLUMN, format!("a value of type {kind} has no field \"{label}\""));
                    only(&fields, &label)?.ok_or_else(missing)?.value.clone()
                }
                (AccessExpr::Subscript(Subscript::Index { index }), Type::Jsonb) => {
                    let key = self.expression(index)?;
                    self.function("#>", vec![value, self.array_of(vec![self.convert(key, &Type::Text)?])?])?
                }
                (AccessExpr::Subscript(_), _) if follows_subscript => {
                    return Err(unsupported("arrays of several dimensions", "use jsonb"));
                }
                (AccessExpr::Subscript(Subscript::Index { index }), Type::Array(element)) => {
                    let index = self.subscript(Some(index), 1)?;
                    self.internal("subscript", &[value, index], *element)
                }
                (
                    AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }),
                    kind @ Type::Array(_),
                ) => {
                    let arguments = [
                        value,
                        self.subscript(lower_bound.as_ref(), 1)?,
                        self.subscript(upper_bound.as_ref(), i32::MAX)?,
                    ];
                    self.internal("slice", &arguments, kind)
                }
                (_, kind) => {
                    return Err(SqlError::new(
                        TYPE_MISMATCH,
                        format!("cannot take {step} of type {kind}; use an array or a jsonb"),
                    ));
                }
            };
        }
        Ok(value)
    }

    fn subscript(&mut self, written: Option<&ast::Expr>, default: i32) -> Computed<Typed> {
        let index = written.map_or(Ok(Typed::integer(default)), |written| self.expression(written))?;
        if index.kind.converts_to(&Type::Float8) {
            self.convert(index, &Type::Int4)
        } else {
            self.expect(index, &Type::Int4, "a subscript")
        }
    }
}
