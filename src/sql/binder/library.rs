//! DataFusion's own functions, for the names that PostgreSQL lacks. They keep DataFusion's rules.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, cast, ident, lit};

use super::comparison::repeated;
use super::overloads::no_overload;
use super::{Binder, Typed};
use crate::sql::error::Computed;
use crate::sql::{Type, functions};

/// `datafusion.NAME(…)` calls DataFusion's function, also where PostgreSQL has one of that name.
pub const LIBRARY_SCHEMA: &str = "datafusion";

/// PostgreSQL has these too, with other answers, and lakeview does not have its.
pub const NOT_AS_POSTGRES: [&str; 2] = ["current_time", "parse_ident"];

/// DataFusion's functions of these names also take types that PostgreSQL's do not, as in `round(float, 2)`.
pub const TAKES_MORE_TYPES: [&str; 6] = ["round", "trunc", "log", "to_date", "to_timestamp", "date_bin"];

impl Binder<'_> {
    pub(super) fn for_library(&self, value: Typed) -> Computed<Expr> {
        if value.kind == Type::Unknown && value.is_null() {
            return Ok(lit(ScalarValue::Null));
        }
        let kind = value.kind.with_fixed_scales();
        Ok(self.convert(self.known(value)?, if kind == Type::Unknown { &Type::Text } else { &kind })?.expr)
    }

    /// The call's arguments, and the type of what `call` makes of them.
    pub(super) fn library_type(
        &self,
        name: &str,
        arguments: &[Typed],
        call: impl Fn(Vec<Expr>) -> Expr,
    ) -> Computed<(Vec<Expr>, DataType)> {
        let exprs =
            arguments.iter().map(|argument| self.for_library(argument.clone())).collect::<Computed<Vec<_>>>()?;
        let fields = arguments
            .iter()
            .zip(0..)
            .map(|(argument, place)| Field::new(format!("{place}"), argument.kind.with_fixed_scales().arrow(), true));
        let schema = DFSchema::try_from(Schema::new(fields.collect::<Vec<_>>()))?;
        let stand_ins = exprs
            .iter()
            .zip(0..)
            .map(|(expr, place)| if expr.as_literal().is_some() { expr.clone() } else { ident(format!("{place}")) });
        let returns = call(stand_ins.collect()).get_type(&schema).map_err(|_| no_overload(name, arguments))?;
        Ok((exprs, returns))
    }

    pub(super) fn library_function(
        &self,
        function: &Arc<ScalarUDF>,
        name: &str,
        arguments: &[Typed],
    ) -> Computed<Typed> {
        let (mut exprs, returns) = self.library_type(name, arguments, |exprs| function.call(exprs))?;
        let is_text = |value: &Typed| matches!(value.kind, Type::Text | Type::Unknown);
        if function.name() == "levenshtein" && arguments.iter().all(is_text) {
            let texts = arguments.iter().map(|text| self.known(text.clone())).collect::<Computed<Vec<_>>>()?;
            return Ok(self.internal("levenshtein", &texts, Type::Int4));
        } else if let Some(check) = functions::sizes::check_for(function.name())
            && let Some(first) = arguments.first().filter(|first| !first.is_null())
        {
            arguments.iter().try_for_each(|argument| repeated(argument).map(drop))?;
            let kind = self.known(first.clone())?.kind.with_fixed_scales();
            exprs[0] = functions::internal(check).call(exprs.clone(), kind.arrow());
        }
        Ok(from_library(function.call(exprs), &returns))
    }
}

/// Gives it the Arrow type that stands for the nearest SQL type.
pub fn from_library(expr: Expr, kind: &DataType) -> Typed {
    let nearest = Type::nearest(kind);
    Typed::new(if nearest.arrow() == *kind { expr } else { cast(expr, nearest.arrow()) }, nearest)
}
