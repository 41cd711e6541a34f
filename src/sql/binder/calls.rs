//! Calls of functions: those with rules of their own, PostgreSQL's ordinary ones, and then DataFusion's.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Case, Expr, Operator, lit, when};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments, Ident};

use super::comparison::repeated;
use super::expressions::refuse;
use super::library::{LIBRARY_SCHEMA, NOT_AS_POSTGRES, TAKES_MORE_TYPES};
use super::overloads::no_overload;
use super::scope::Deferred;
use super::type_names::TypeName;
use super::{Binder, Typed, identifier, name_parts};
use crate::sql::error::{Computed, NO_SUCH_FUNCTION, suggestion, unsupported};
use crate::sql::execution::optimizer::may_stand_twice;
use crate::sql::functions::{self, may_fail};
use crate::sql::{SqlError, Type};

const INTERVAL_PARTS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];

/// Called like functions, they are casts.
const CASTS: [&str; 11] =
    ["bool", "date", "float4", "float8", "int2", "int4", "int8", "text", "timestamp", "timestamptz", "uuid"];

pub fn written_arguments(call: &ast::Function) -> &[FunctionArg] {
    if let FunctionArguments::List(list) = &call.args { &list.args } else { &[] }
}

impl Binder<'_> {
    pub(super) fn arguments(&mut self, written: &[FunctionArg]) -> Computed<Vec<Typed>> {
        let bind = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.expression(expr),
            FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)) => {
                self.whole_row(self.table(&name_parts(table))?)
            }
            other => Err(refuse(&format_args!("the argument {other}"), "give the arguments in their order")),
        };
        written.iter().map(bind).collect()
    }

    /// In `ROW(…)`, `t.*` stands for the table's columns.
    pub(super) fn row_arguments(&mut self, call: &ast::Function) -> Computed<Vec<Typed>> {
        let mut fields = Vec::new();
        for argument in written_arguments(call) {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)) => {
                    fields.extend(self.table(&name_parts(table))?.columns.iter().map(|column| column.value.clone()));
                }
                _ => fields.extend(self.arguments(std::slice::from_ref(argument))?),
            }
        }
        Ok(fields)
    }

    pub(super) fn call(&mut self, call: &ast::Function) -> Computed<Typed> {
        let mut parts = name_parts(&call.name);
        let name = parts.pop().unwrap_or_default();
        let is_librarys = parts == [LIBRARY_SCHEMA];
        if !is_librarys
            && parts.last().is_some_and(|schema| !["pg_catalog", "information_schema"].contains(&schema.as_str()))
        {
            return Err(SqlError::new(
                NO_SUCH_FUNCTION,
                format!("function {} does not exist; leave out the schema", call.name),
            ));
        } else if let Some(result) = self.aggregate_or_window(&name, call, is_librarys)? {
            return Ok(result);
        }
        let has_clauses = matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
        let is_plain = !has_clauses
            && call.filter.is_none()
            && call.over.is_none()
            && call.within_group.is_empty()
            && call.null_treatment.is_none();
        match (name.as_str(), &call.args) {
            _ if !is_plain || call.parameters != FunctionArguments::None => {
                Err(self.no_function(&name, "aggregate or window function"))
            }
            ("array", FunctionArguments::Subquery(query)) => self.array_subquery(query),
            (_, FunctionArguments::Subquery(_)) => Err(refuse(call, "put the subquery in parentheses of its own")),
            ("row", _) => self.row_arguments(call).and_then(|fields| self.anonymous_record(fields)),
            ("make_interval", _) => self.make_interval(written_arguments(call)),
            _ => {
                let arguments = self.arguments(written_arguments(call))?;
                match self.state.scalar_functions().get(&name) {
                    Some(function) if is_librarys => self.library_function(function, &name, &arguments),
                    _ => self.call_by_name(&name, arguments),
                }
            }
        }
    }

    pub(super) fn call_by_name(&mut self, name: &str, mut arguments: Vec<Typed>) -> Computed<Typed> {
        if let Some(result) = self.special_function(name, &arguments)? {
            return Ok(result);
        }
        let library = self.state.scalar_functions().get(name);
        if functions::overloads(name).is_empty() {
            let function = library
                .filter(|_| !NOT_AS_POSTGRES.contains(&name))
                .ok_or_else(|| self.no_function(name, "function"))?;
            return self.library_function(function, name, &arguments);
        }
        let returns_set = match (self.overload(name, &mut arguments), library) {
            (Err(_), Some(function)) if TAKES_MORE_TYPES.contains(&name) => {
                return self.library_function(function, name, &arguments);
            }
            (candidate, _) => candidate?.function.returns_set,
        };
        let result = self.function(name, arguments)?;
        let Some(element) = result.kind.element().filter(|_| returns_set) else { return Ok(result) };
        let known = self.level().sets.iter().find(|(_, known)| *known == result.expr && !known.is_volatile());
        if let Some((column, _)) = known {
            return Ok(Typed::new(datafusion::logical_expr::ident(column), element.clone()));
        }
        let column = self.names.fresh(name);
        let value = Typed::new(datafusion::logical_expr::ident(&column), element.clone());
        self.level().sets.push((column, result.expr));
        Ok(value)
    }

    pub(super) fn no_function(&self, name: &str, what: &str) -> SqlError {
        let own = functions::names().chain(super::aggregates::NAMES).collect::<Vec<&str>>();
        let known = own.into_iter().chain(self.state.scalar_functions().keys().map(String::as_str));
        let mut known: Vec<&str> = known.filter(|known| *known != name).collect();
        known.sort_unstable();
        let hint = Some(suggestion(name, known)).filter(|hint| !hint.is_empty());
        let hint = hint.unwrap_or_else(|| "; docs/queries.md lists those that it has".into());
        SqlError::new(NO_SUCH_FUNCTION, format!("lakeview has no {what} {name}{hint}"))
    }

    /// `None` if the name has no rules of its own.
    fn special_function(&mut self, name: &str, arguments: &[Typed]) -> Computed<Option<Typed>> {
        let now = Typed::new(
            lit(ScalarValue::TimestampMicrosecond(Some(self.now), Some("+00:00".into()))),
            Type::TimestampTz,
        );
        let library = |name: &str, arguments: &[Typed]| {
            self.library_function(&self.state.scalar_functions()[name], name, arguments)
        };
        let as_jsonb = |json: Typed| self.convert(json, &Type::Jsonb);
        Ok(Some(match (name, arguments) {
            ("now" | "current_timestamp" | "transaction_timestamp", []) => now,
            ("statement_timestamp" | "clock_timestamp", []) => Typed {
                expr: lit(ScalarValue::TimestampMicrosecond(
                    Some(chrono::Utc::now().timestamp_micros()),
                    Some("+00:00".into()),
                )),
                ..now
            },
            ("current_date", []) => self.convert(now, &Type::Date)?,
            ("localtimestamp", []) => self.convert(now, &Type::Timestamp)?,
            ("localtime", []) => self.convert(now, &Type::Time)?,
            ("current_timestamp", [places]) => self.internal(
                "rounded_instant",
                &[now, self.expect(places.clone(), &Type::Int4, name)?],
                Type::TimestampTz,
            ),
            ("current_setting", [setting])
                if setting.constant_text().is_some_and(|name| name.eq_ignore_ascii_case("timezone")) =>
            {
                Typed::text(self.zone().name())
            }
            ("pi", []) => Typed::new(lit(std::f64::consts::PI), Type::Float8),
            ("random", []) => library("random", &[])?,
            ("gen_random_uuid", []) => Typed { kind: Type::Uuid, ..library("uuid", &[])? },
            ("md5", [value]) if value.kind == Type::Bytea => library("md5", arguments)?,
            ("md5", [value]) => {
                library("md5", &[self.expect(value.clone().json_column_as_text(), &Type::Text, name)?])?
            }
            ("quote_literal" | "quote_nullable", [value]) => {
                self.function(name, vec![self.convert(value.clone(), &Type::Text)?])?
            }
            // DataFusion's takes 'ASC' or 'DESC'.
            ("array_sort", [_, order, ..])
                if order.constant_text().is_some_and(|order| order.to_lowercase().ends_with("sc")) =>
            {
                library(name, arguments)?
            }
            ("pg_typeof", [value]) => Typed::text(&value.kind.to_string()),
            ("coalesce" | "nvl" | "ifnull", [_, ..]) => self.coalesce(arguments.to_vec())?,
            ("nullif", [value, other]) => {
                let value = &self.computed_once(value.clone());
                let is_equal = self.compare(repeated(value)?, Operator::Eq, other.clone())?;
                let value = self.nullif_value(value, other)?;
                Typed { expr: when(is_equal.is_not_true(), value.expr).end()?, origin: None, ..value }
            }
            ("greatest" | "least", [_, ..]) => {
                let values = self
                    .unify(arguments.iter().cloned().map(Typed::json_column_as_text).collect(), &name.to_uppercase())?;
                self.key(&values[0])?;
                self.internal(name, &values, values[0].kind.clone())
            }
            ("num_nulls" | "num_nonnulls", [_, ..]) => {
                let counts = |value: &Typed| {
                    let is_null = self.known(value.clone())?.expr.is_null();
                    Ok(when(is_null, lit(i32::from(name == "num_nulls")))
                        .otherwise(lit(i32::from(name != "num_nulls")))?)
                };
                let counts = arguments.iter().map(counts).collect::<Computed<Vec<Expr>>>()?;
                Typed::new(crate::sql::relation::balanced(counts, |a, b| a + b).unwrap_or_default(), Type::Int4)
            }
            ("between_symmetric", [subject, low, high]) => {
                let [subject, low, high] = [subject, low, high].map(std::slice::from_ref);
                Typed::boolean(self.between(subject, low, high)?.or(self.between(subject, high, low)?))
            }
            ("row_to_json", [row]) if matches!(row.kind, Type::Record(_)) => {
                self.function("to_json", arguments.to_vec())?
            }
            ("to_jsonb", _) => as_jsonb(self.function("to_json", arguments.to_vec())?)?,
            ("jsonb_build_object" | "jsonb_build_array", _) => {
                as_jsonb(self.function(&name.replace("jsonb", "json"), arguments.to_vec())?)?
            }
            (
                "json_extract_path" | "jsonb_extract_path" | "json_extract_path_text" | "jsonb_extract_path_text",
                [document, path @ ..],
            ) if !path.is_empty() => {
                let document = self.expect(
                    document.clone(),
                    if name.starts_with("jsonb") { &Type::Jsonb } else { &Type::Json },
                    name,
                )?;
                let path =
                    path.iter().map(|step| self.expect(step.clone(), &Type::Text, name)).collect::<Computed<_>>()?;
                self.function(if name.ends_with("text") { "#>>" } else { "#>" }, vec![document, self.array_of(path)?])?
            }
            ("json_each" | "jsonb_each" | "json_each_text" | "jsonb_each_text", _) => {
                return Err(unsupported(format_args!("{name} outside FROM"), "call it in FROM"));
            }
            (_, [value]) if CASTS.contains(&name) => {
                self.cast(value.clone(), &TypeName::of(&crate::sql::syntax::parse_type(name)?, false)?)?
            }
            (
                "now" | "current_timestamp" | "current_date" | "pi" | "random" | "md5" | "nullif" | "coalesce"
                | "greatest" | "least" | "uuid",
                _,
            ) if name != "uuid" || !arguments.is_empty() => {
                return Err(no_overload(name, arguments));
            }
            _ => return Ok(None),
        }))
    }

    /// It has the type that `=` gives its first operand, and PostgreSQL has an `=` for most pairs of one family.
    fn nullif_value(&self, value: &Typed, other: &Typed) -> Computed<Typed> {
        match (&value.kind, &other.kind) {
            (Type::Unknown, Type::Unknown) => self.known(value.clone()),
            (Type::Unknown, kind) => self.coerce(value.clone(), kind),
            (own, Type::Numeric(_)) if own.is_integer() => self.coerce(value.clone(), &Type::NUMERIC),
            (own, kind) if own.digits().is_some() && kind.is_float() => self.convert(value.clone(), &Type::Float8),
            _ => Ok(value.clone()),
        }
    }

    /// A later argument that may fail is computed only where it is needed.
    pub(super) fn coalesce(&mut self, values: Vec<Typed>) -> Computed<Typed> {
        let mut values = self.unify(values, "COALESCE")?;
        let first = values[0].clone();
        let is_lazy = values[1..].iter().any(|value| may_fail(&value.expr))
            && values.iter().rev().skip(1).all(|value| may_stand_twice(&value.expr));
        let expr = match is_lazy {
            true => {
                let last = values.pop().map(|value| Box::new(value.expr));
                let arms =
                    values.into_iter().map(|value| (Box::new(value.expr.clone().is_not_null()), Box::new(value.expr)));
                Expr::Case(Case::new(None, arms.collect(), last))
            }
            false => self.internal("coalesce", &values, first.kind.clone()).expr,
        };
        self.level().forbid(&expr, &[Deferred::Set], "COALESCE")?;
        Ok(Typed { expr, ..first })
    }

    fn make_interval(&mut self, written: &[FunctionArg]) -> Computed<Typed> {
        let mut parts = vec![Typed::integer(0); INTERVAL_PARTS.len()];
        for (place, argument) in written.iter().enumerate() {
            let named = |name: &Ident| INTERVAL_PARTS.iter().position(|part| *part == identifier(name));
            let (place, value) = match argument {
                FunctionArg::Unnamed(value) => (Some(place), value),
                FunctionArg::Named { name, arg, .. }
                | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg, .. } => (named(name), arg),
                FunctionArg::ExprNamed { arg, .. } => (None, arg),
            };
            let (Some(part), FunctionArgExpr::Expr(value)) = (place.and_then(|place| parts.get_mut(place)), value)
            else {
                return Err(SqlError::new(
                    NO_SUCH_FUNCTION,
                    format!("make_interval takes {}", INTERVAL_PARTS.join(", ")),
                ));
            };
            *part = self.expression(value)?;
        }
        self.function("make_interval", parts)
    }
}
