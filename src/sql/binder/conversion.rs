//! Casts, written and implied, and the one type that several values agree on.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, cast, lit};

use super::type_names::{Size, TypeName};
use super::{Binder, Typed};
use crate::numeric::Numeric;
use crate::sql::error::{Computed, TYPE_MISMATCH};
use crate::sql::functions::{self, casts, time};
use crate::sql::types::Digits;
use crate::sql::{SqlError, Type};

/// The type to which all convert without a cast. `None` if there is none.
pub fn common_type<'a>(kinds: impl IntoIterator<Item = &'a Type>) -> Option<Type> {
    let kinds: Vec<&Type> = kinds.into_iter().filter(|kind| **kind != Type::Unknown).collect();
    let Some(first) = kinds.first() else { return Some(Type::Text) };
    if kinds.iter().all(|kind| kind == first) {
        return Some(Type::clone(first));
    } else if let Type::Record(fields) = first {
        let field = |place: usize| {
            let of = |kind: &&'a Type| {
                if let Type::Record(own) = kind { own.get(place).filter(|_| own.len() == fields.len()) } else { None }
            };
            let kinds: Vec<&Type> = kinds.iter().map(|kind| Some(&of(kind)?.1)).collect::<Option<_>>()?;
            Some((fields[place].0.clone(), common_type(kinds)?))
        };
        return (0..fields.len()).map(field).collect::<Option<_>>().map(Type::Record);
    } else if first.element().is_some() {
        return common_type(kinds.iter().map(|kind| kind.element()).collect::<Option<Vec<_>>>()?).map(Type::array);
    }
    let widest = kinds.iter().fold(*first, |widest, kind| if widest.converts_to(kind) { kind } else { widest });
    if !kinds.iter().all(|kind| kind.converts_to(widest) && kind.category() == widest.category()) {
        return None;
    }
    let Type::Numeric(_) = widest else { return Some(widest.clone()) };
    let digits: Vec<Digits> = kinds.iter().filter_map(|kind| kind.digits()).collect();
    // A value's scale shows in its text, and decides the digits of a quotient. So unlike scales stay as they are.
    Some(Type::Numeric(match digits.iter().map(|digits| digits.fixed()).collect::<Option<Vec<_>>>() {
        Some(sizes) if sizes.iter().all(|(_, scale)| *scale == sizes[0].1) => {
            sizes.into_iter().max().map_or(digits[0], |(whole, scale)| Digits::of(whole, scale))
        }
        _ => Digits::Varying {
            most_places: digits.iter().try_fold(0, |most, digits| Some(digits.most_places()?.max(most))),
        },
    }))
}

/// In one of Arrow's decimals, where that can hold it.
pub fn numeric_literal(number: &Numeric) -> Computed<Typed> {
    if !number.is_within_limits() {
        return Err(crate::sql::functions::too_many_digits());
    }
    let digits = Digits::of((number.exponent() + 1).max(0), number.scale());
    let value = match digits {
        Digits::Fixed { precision, scale } => ScalarValue::Decimal128(number.unscaled(), precision, scale),
        Digits::Varying { .. } => {
            let mut encoded = Vec::new();
            number.encode(&mut encoded);
            ScalarValue::LargeBinary(Some(encoded))
        }
    };
    Ok(Typed::new(lit(value), Type::Numeric(digits)))
}

impl Binder<'_> {
    /// To exactly that type, digits included. The cast must exist.
    pub fn convert(&self, value: Typed, to: &Type) -> Computed<Typed> {
        if value.kind == *to {
            return Ok(value);
        }
        let expr = match &value.expr {
            Expr::Placeholder(parameter) => {
                let number = parameter.id.trim_start_matches('$').parse().unwrap_or(0);
                self.parameters.borrow_mut().entry(number).or_insert_with(|| to.clone());
                Typed::null(to.clone()).expr
            }
            _ if value.is_null() => Typed::null(to.clone()).expr,
            // A mistake in a quoted literal is told at once, whether or not a row meets it.
            Expr::Literal(constant, _) if value.kind == Type::Unknown => {
                let converted =
                    casts::convert(&constant.to_array()?, &value.kind, to, &self.context(Vec::new(), false))?;
                lit(ScalarValue::try_from_array(&converted, 0)?)
            }
            _ if value.kind.arrow() == to.arrow() && *to == Type::Text => value.expr.clone(),
            // The optimiser knows how to take this one off again.
            Expr::Column(_) if value.kind.is_integer() && to.is_integer() && value.kind.converts_to(to) => {
                cast(value.expr.clone(), to.arrow())
            }
            _ => {
                let function = functions::internal(if value.kind.converts_to(to) { "widen" } else { "cast" });
                function.call(
                    self.kernel_arguments(function, std::slice::from_ref(&value), std::slice::from_ref(to)),
                    to.arrow(),
                )
            }
        };
        Ok(Typed { is_ascii: value.is_ascii, ..Typed::new(expr, to.clone()) })
    }

    /// As [`Self::convert`], but a `numeric` keeps the digits that it has.
    pub(super) fn coerce(&self, value: Typed, to: &Type) -> Computed<Typed> {
        match (to, value.kind.digits(), value.constant_text()) {
            (Type::Numeric(_), _, Some(text)) if value.kind == Type::Unknown => {
                numeric_literal(&functions::parse_numeric(text)?)
            }
            (Type::Numeric(_), Some(digits), _) => self.convert(value, &Type::Numeric(digits)),
            (Type::Numeric(_), ..) => self.convert(value, &Type::NUMERIC),
            _ => self.convert(value, to),
        }
    }

    /// A literal that is still without a type becomes text.
    pub(super) fn known(&self, value: Typed) -> Computed<Typed> {
        if value.kind == Type::Unknown { self.convert(value, &Type::Text) } else { Ok(value) }
    }

    /// For a place that wants one type, such as a condition.
    pub(super) fn expect(&self, value: Typed, kind: &Type, place: &str) -> Computed<Typed> {
        match value.kind.converts_to(kind) {
            true => self.coerce(value, kind),
            false => Err(SqlError::new(
                TYPE_MISMATCH,
                format!("argument of {place} must be type {kind}, not type {}", value.kind),
            )),
        }
    }

    /// The one type of values that stand in one place, such as the arms of a `CASE`.
    pub(super) fn common_type_of(&self, values: &[Typed], place: &str) -> Computed<Type> {
        let kinds = |values: &[Typed]| common_type(values.iter().map(|value| &value.kind));
        let as_text = || kinds(&values.iter().cloned().map(Typed::json_column_as_text).collect::<Vec<_>>());
        let Some(common) = kinds(values).or_else(as_text) else {
            let mut names: Vec<String> =
                values.iter().filter(|value| value.kind != Type::Unknown).map(|value| value.kind.to_string()).collect();
            names.dedup();
            return Err(SqlError::new(
                TYPE_MISMATCH,
                format!("{place} types {} cannot be matched; cast them to one", names.join(" and ")),
            ));
        };
        // A quoted number brings digits of its own.
        let is_quoted = |value: &Typed| value.kind == Type::Unknown && !value.is_null();
        Ok(match common {
            Type::Numeric(_) if values.iter().any(is_quoted) => Type::NUMERIC,
            Type::Array(element) if element.is(&Type::NUMERIC) && values.iter().any(is_quoted) => Type::NUMERIC.array(),
            _ => common,
        })
    }

    pub(super) fn unify(&self, values: Vec<Typed>, place: &str) -> Computed<Vec<Typed>> {
        let common = self.common_type_of(&values, place)?;
        let is_ascii = values.iter().any(|value| value.is_ascii);
        values.into_iter().map(|value| Ok(Typed { is_ascii, origin: None, ..self.convert(value, &common)? })).collect()
    }

    /// A cast that the query has written.
    pub(super) fn cast(&self, value: Typed, to: &TypeName) -> Computed<Typed> {
        if !casts::exists(&value.kind, &to.kind) {
            let problem = format!("cannot cast type {} to {}", value.kind, to.kind);
            // PostgreSQL 18 has casts between bytea and whole numbers.
            let is_missing_here =
                [&value.kind, &to.kind].contains(&&Type::Bytea) && (value.kind.is_integer() || to.kind.is_integer());
            return Err(SqlError::new(
                if is_missing_here { crate::sql::error::NOT_SUPPORTED } else { "42846" },
                problem,
            ));
        }
        let converted = match (to.size, value.constant_text()) {
            (Size::Field(unit), Some(text)) if value.kind == Type::Unknown && to.kind == Type::Interval => Typed::new(
                lit(ScalarValue::IntervalMonthDayNano(Some(time::parse_interval(text, unit)?))),
                Type::Interval,
            ),
            _ => self.coerce(value, &to.kind)?,
        };
        let sized = self.sized(converted, to.size)?;
        Ok(Typed { origin: None, ..sized })
    }

    fn sized(&self, value: Typed, size: Size) -> Computed<Typed> {
        let kind = value.kind.clone();
        let fixed = |precision: i32, scale: i32| {
            ((0..=precision).contains(&scale) && precision <= 38)
                .then(|| Type::Numeric(Digits::of(precision - scale, scale)))
        };
        match (size, &kind) {
            (Size::Any, _) => Ok(value),
            (Size::Digits { precision, scale }, Type::Array(_)) if let Some(element) = fixed(precision, scale) => {
                self.convert(value, &element.array())
            }
            (_, Type::Array(_)) => {
                Err(crate::sql::error::unsupported("this size in an array's type", "cast the elements"))
            }
            (Size::Characters(count), _) => self.function("left", vec![value, Typed::integer(count)]),
            (Size::Digits { precision, scale }, _) => match fixed(precision, scale) {
                Some(kind) => self.convert(value, &kind),
                None => {
                    let kind = Type::Numeric(Digits::Varying { most_places: scale.max(0).try_into().ok() });
                    Ok(self.internal("sized_numeric", &[value, Typed::integer(precision), Typed::integer(scale)], kind))
                }
            },
            (Size::Places(places), _) => {
                let kernel = match kind {
                    Type::Time => "rounded_time",
                    Type::Timestamp => "rounded_timestamp",
                    Type::TimestampTz => "rounded_instant",
                    _ => "rounded_interval",
                };
                Ok(self.internal(kernel, &[value, Typed::integer(places)], kind))
            }
            (Size::Field(unit), _) => self.function("date_trunc", vec![Typed::text(&format!("{unit:?}")), value]),
        }
    }
}

impl Typed {
    /// A view's `JSON` column also serves as text, where PostgreSQL would have nothing for a `json`.
    pub(super) fn json_column_as_text(self) -> Self {
        if self.kind == Type::Json && self.origin.is_some() { Self { kind: Type::Text, ..self } } else { self }
    }
}
