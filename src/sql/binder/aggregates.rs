//! Aggregates, in groups and in windows. Each is made of a few that DataFusion gets right, and a last step.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, SortExpr, ident, lit, when};
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
};

use super::calls::written_arguments;
use super::comparison::repeated;
use super::expressions::refuse;
use super::library::from_library;
use super::overloads::no_overload;
use super::scope::{AggregateCall, Deferred};
use super::windows::Window;
use super::{Binder, Typed};
use crate::sql::error::{BAD_REFERENCE, Computed, unsupported};
use crate::sql::functions::accumulators::{float_moments, numeric_sum};
use crate::sql::functions::keys::key_type;
use crate::sql::relation::columns_of;
use crate::sql::types::{Category, Digits};
use crate::sql::{SqlError, Type};

pub const NAMES: [&str; 38] = [
    "any_value",
    "array_agg",
    "avg",
    "bit_and",
    "bit_or",
    "bit_xor",
    "bool_and",
    "bool_or",
    "corr",
    "count",
    "covar_pop",
    "covar_samp",
    "every",
    "json_agg",
    "json_object_agg",
    "jsonb_agg",
    "jsonb_object_agg",
    "max",
    "min",
    "mode",
    "percentile_cont",
    "percentile_disc",
    "regr_avgx",
    "regr_avgy",
    "regr_count",
    "regr_intercept",
    "regr_r2",
    "regr_slope",
    "regr_sxx",
    "regr_sxy",
    "regr_syy",
    "stddev",
    "stddev_pop",
    "stddev_samp",
    "string_agg",
    "sum",
    "var_pop",
    "var_samp",
];

/// Which rows an aggregate takes.
#[derive(Clone, Default)]
pub struct Site {
    filter: Option<Expr>,
    window: Option<Window>,
    is_distinct: bool,
    order: Vec<SortExpr>,
}

impl Site {
    pub fn over(window: Window) -> Self {
        Self { window: Some(window), ..Self::default() }
    }

    pub fn ordered(order: Vec<SortExpr>) -> Self {
        Self { order, ..Self::default() }
    }

    /// Leaves out the rows for which it is NULL.
    fn where_given(&self, value: &Typed) -> Computed<Self> {
        let is_given = repeated(value)?.expr.is_not_null();
        let filter = match &self.filter {
            Some(filter) => when(filter.clone(), is_given).end()?,
            None => is_given,
        };
        Ok(Self { filter: Some(filter), ..self.clone() })
    }
}

impl Binder<'_> {
    /// `None` if the call is of neither kind.
    pub(super) fn aggregate_or_window(
        &mut self,
        name: &str,
        call: &ast::Function,
        is_librarys: bool,
    ) -> Computed<Option<Typed>> {
        let name = if name == "variance" { "var_samp" } else { name };
        if name == "grouping" {
            return self.grouping_call(call).map(Some);
        } else if let Some(result) = self.window_function(name, call)? {
            return Ok(Some(result));
        }
        let is_own = NAMES.contains(&name) && !is_librarys;
        let library = self.state.aggregate_functions().get(name).filter(|_| !is_own);
        let (true, FunctionArguments::List(list)) = (is_own || library.is_some(), &call.args) else { return Ok(None) };
        let is_star = matches!(list.args[..], [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]) && name == "count";
        let mut arguments = if is_star { vec![Typed::integer(1)] } else { self.arguments(written_arguments(call))? };
        for argument in &mut arguments {
            *argument = self.computed_once(argument.clone());
        }
        let written_order = match (&list.clauses[..], call.null_treatment) {
            ([], None) => &call.within_group,
            ([FunctionArgumentClause::OrderBy(order)], None) if call.within_group.is_empty() => order,
            _ => return Err(refuse(call, "write it with only DISTINCT, ORDER BY and FILTER")),
        };
        let ordered_by = self.expressions(written_order.iter().map(|key| &key.expr))?;
        let order = ordered_by
            .iter()
            .zip(written_order)
            .map(|(value, key)| self.sort_key(value, key.options.asc, key.options.nulls_first));
        let order = order.collect::<Computed<_>>()?;
        let site = Site {
            filter: call.filter.as_deref().map(|filter| self.condition(filter, "FILTER")).transpose()?,
            window: call.over.as_ref().map(|window| self.window(window)).transpose()?,
            is_distinct: list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
            order,
        };
        let is_ordered_set = matches!(name, "mode" | "percentile_cont" | "percentile_disc");
        if is_own && is_ordered_set == call.within_group.is_empty() {
            return Err(SqlError::new(
                "42809",
                format!("write {name} {} WITHIN GROUP (ORDER BY …)", if is_ordered_set { "with" } else { "without" }),
            ));
        } else if site.window.is_some() && (site.is_distinct && name != "count" || !site.order.is_empty()) {
            return Err(unsupported(
                "DISTINCT or ORDER BY within a window function's call",
                "order the window, or group in a subquery",
            ));
        } else if site.is_distinct
            && ordered_by.iter().any(|key| arguments.iter().all(|argument| argument.expr != key.expr))
        {
            return Err(SqlError::new(
                BAD_REFERENCE,
                "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list",
            ));
        } else if !call.within_group.is_empty() {
            arguments.splice(..0, ordered_by.clone());
        }
        self.check_aggregated(
            &site,
            arguments.iter().chain(&ordered_by).map(|value| &value.expr).chain(&site.filter).collect(),
        )?;
        match library {
            Some(function) => self.library_aggregate(function, &site, &arguments),
            None => self.aggregate(name, &site, arguments),
        }
        .map(Some)
    }

    fn check_aggregated(&mut self, site: &Site, exprs: Vec<&Expr>) -> Computed<()> {
        let forbidden = [Deferred::Window, Deferred::Set, Deferred::Aggregate];
        for expr in &exprs {
            self.level().forbid(
                expr,
                &forbidden[..2 + usize::from(site.window.is_none())],
                "an aggregate's arguments",
            )?;
        }
        let outer = &self.levels[..self.levels.len() - 1];
        let is_outer = |name: &String| {
            let tables = outer.iter().flat_map(|level| &level.scope.tables).flat_map(|table| &table.columns);
            tables
                .chain(outer.iter().flat_map(|level| &level.scope.columns))
                .any(|column| column.value.expr == ident(name))
        };
        let mut used = exprs.iter().flat_map(|expr| columns_of(expr)).peekable();
        match site.window.is_none() && used.peek().is_some() && used.all(is_outer) {
            true => Err(unsupported("an aggregate of only the outer query's columns", "compute it in that query")),
            false => Ok(()),
        }
    }

    /// Has the query compute a call, and gives its column.
    pub(super) fn accumulate(
        &mut self,
        site: &Site,
        function: Arc<AggregateUDF>,
        arguments: Vec<Expr>,
        returns: DataType,
    ) -> Computed<Expr> {
        self.accumulate_in_order(site, function, arguments, Vec::new(), returns)
    }

    pub(super) fn accumulate_in_order(
        &mut self,
        site: &Site,
        function: Arc<AggregateUDF>,
        mut arguments: Vec<Expr>,
        order: Vec<SortExpr>,
        returns: DataType,
    ) -> Computed<Expr> {
        // DataFusion would compute `a / b` also for the rows that `FILTER (WHERE b <> 0)` leaves out.
        for argument in arguments.iter_mut().filter(|argument| crate::sql::functions::may_fail(argument)) {
            if let Some(filter) = &site.filter {
                *argument = when(filter.clone(), argument.clone()).end()?;
            }
        }
        let hint = function.name().to_owned();
        if let Some(window) = &site.window {
            let metered = crate::sql::execution::metered(&function, window.is_whole_partition());
            let mut filter = site.filter.clone();
            // Such a window can spill only without a filter, and its aggregate passes over NULLs.
            if let Some(filter) = filter.take_if(|_| metered.is_none() && window.is_whole_partition()) {
                let filtered = arguments.into_iter().map(|argument| when(filter.clone(), argument).end());
                arguments = filtered.collect::<Result<_, _>>()?;
            }
            let mut call = window.call(metered.unwrap_or(function), arguments);
            call.params.filter = filter.map(Box::new);
            call.params.distinct = site.is_distinct;
            return Ok(self.add_window_call(&hint, call));
        }
        let call = Expr::AggregateFunction(AggregateFunction::new_udf(
            function,
            arguments,
            site.is_distinct,
            site.filter.clone().map(Box::new),
            order,
            None,
        ));
        if let Some(known) = self.level().aggregates.iter().find(|known| known.call == call && !call.is_volatile()) {
            return Ok(ident(&known.name));
        }
        let name = self.names.fresh(&hint);
        self.level().aggregates.push(AggregateCall { name: name.clone(), call, returns });
        Ok(ident(name))
    }

    fn library_aggregate(&mut self, function: &Arc<AggregateUDF>, site: &Site, arguments: &[Typed]) -> Computed<Typed> {
        let (exprs, returns) = self.library_type(function.name(), arguments, |exprs| function.call(exprs))?;
        let mut order = site.order.clone();
        if let (true, [key]) = (function.supports_within_group_clause(), &mut order[..]) {
            key.expr = exprs[0].clone();
        }
        Ok(from_library(self.accumulate_in_order(site, function.clone(), exprs, order, returns.clone())?, &returns))
    }

    fn aggregate(&mut self, name: &str, site: &Site, mut arguments: Vec<Typed>) -> Computed<Typed> {
        let takes_text = matches!(name, "min" | "max" | "string_agg");
        for argument in &mut arguments {
            *argument = if takes_text { argument.clone().json_column_as_text() } else { argument.clone() };
        }
        let is_number = |value: &Typed| value.kind.category() == Category::Number;
        let is_float = |value: &Typed| value.kind.converts_to(&Type::Float8);
        let as_jsonb_if_named = |binder: &Self, json: Typed| {
            binder.convert(json, if name.starts_with("jsonb") { &Type::Jsonb } else { &Type::Json })
        };
        match (name, &arguments[..]) {
            ("count", [value]) => self.count(site, value),
            ("sum", [value]) if is_number(value) => self.sum(site, value),
            ("avg", [value]) if value.kind.is_float() => self.float_mean(site, value),
            ("avg", [value]) if is_number(value) => {
                let [sum, count] = [self.sum(site, value)?, self.count(site, value)?];
                self.function("/", vec![self.coerce(sum, &Type::NUMERIC)?, count])
            }
            ("sum" | "avg", [value]) if matches!(value.kind, Type::Interval | Type::Time) && !site.is_distinct => {
                self.interval_sum(site, self.convert(value.clone(), &Type::Interval)?, name == "avg")
            }
            ("min" | "max", [value]) if !matches!(value.kind, Type::Json | Type::Jsonb) => {
                self.extreme(site, value, name == "max")
            }
            ("any_value", [value]) if site.order.is_empty() => self.extreme(site, value, false),
            ("any_value", [value]) => {
                let values = self.collect(&site.where_given(value)?, value)?;
                Ok(self.internal("subscript", &[values, Typed::integer(1)], self.known(value.clone())?.kind))
            }
            ("bool_and" | "every" | "bool_or", [value]) if value.kind.converts_to(&Type::Bool) => {
                self.extreme(site, &self.convert(value.clone(), &Type::Bool)?, name == "bool_or")
            }
            ("bit_and" | "bit_or" | "bit_xor", [value])
                if value.kind.is_integer() && !site.window.as_ref().is_some_and(Window::slides) =>
            {
                self.library_aggregate(
                    &self.state.aggregate_functions()[name],
                    &Site { order: Vec::new(), ..site.clone() },
                    &arguments,
                )
            }
            ("stddev" | "stddev_samp" | "stddev_pop" | "var_samp" | "var_pop", [value]) if is_number(value) => {
                self.spread(if name == "stddev" { "stddev_samp" } else { name }, site, value)
            }
            (_, [y, x])
                if (name == "corr" || name.starts_with("covar") || name.starts_with("regr"))
                    && is_float(y)
                    && is_float(x) =>
            {
                let statistic = self.statistic(name, site, y, x)?;
                if name == "regr_count" { self.convert(statistic, &Type::Int8) } else { Ok(statistic) }
            }
            ("array_agg", [value]) if value.kind.element().is_none() => self.collect(site, value),
            ("array_agg", [_]) => Err(unsupported("arrays of several dimensions", "use jsonb_agg")),
            ("string_agg", [text, separator])
                if text.kind.converts_to(&Type::Text) && separator.kind.converts_to(&Type::Text) =>
            {
                let [text, separator] = [self.known(text.clone())?, self.known(separator.clone())?];
                let site = site.where_given(&text)?;
                if let Some(separator) = separator.constant_text() {
                    let texts = self.collect(&site, &text)?;
                    return self.function("array_to_string", vec![texts, Typed::text(separator)]);
                }
                let pairs = self.collect_pairs(&site, text, separator)?;
                Ok(self.internal("joined", &pairs, Type::Text))
            }
            ("json_agg" | "jsonb_agg", [value]) => {
                let values = self.collect(site, value)?;
                as_jsonb_if_named(self, self.internal("json_agg", &[values], Type::Json))
            }
            ("json_object_agg" | "jsonb_object_agg", [key, value]) => {
                let pairs = self.collect_pairs(site, key.clone(), value.clone())?;
                as_jsonb_if_named(self, self.internal("json_object_agg", &pairs, Type::Json))
            }
            ("mode", [value]) => {
                let values = self.collect(&site.where_given(value)?, value)?;
                Ok(self.internal("mode", &[values], self.known(value.clone())?.kind))
            }
            ("percentile_cont" | "percentile_disc", [value, fractions]) => {
                self.percentile(name, site, value, fractions)
            }
            _ => Err(no_overload(name, &arguments)),
        }
    }

    pub(super) fn count(&mut self, site: &Site, value: &Typed) -> Computed<Typed> {
        let counted = if site.is_distinct { self.key(value)? } else { self.known(value.clone())? };
        Ok(Typed::new(self.accumulate(site, count_udaf(), vec![counted.expr], DataType::Int64)?, Type::Int8))
    }

    /// In a type that no count of rows can overflow.
    fn sum(&mut self, site: &Site, value: &Typed) -> Computed<Typed> {
        let mut summed = |function, term: Expr, kind: Type| {
            Ok(Typed::new(self.accumulate(site, function, vec![term], kind.arrow())?, kind))
        };
        match value.kind {
            Type::Int2 | Type::Int4 => summed(sum_udaf(), value.expr.clone(), Type::Int8),
            Type::Numeric(Digits::Fixed { precision: precision @ ..=28, scale }) => summed(
                sum_udaf(),
                value.expr.clone(),
                Type::Numeric(Digits::Fixed { precision: precision + 10, scale }),
            ),
            Type::Numeric(Digits::Fixed { scale, .. }) => {
                let wide = datafusion::logical_expr::cast(value.expr.clone(), DataType::Decimal256(38, scale));
                let sum = self.accumulate(site, sum_udaf(), vec![wide], DataType::Decimal256(48, scale))?;
                let text = Typed::new(datafusion::logical_expr::cast(sum, DataType::Utf8), Type::Text);
                self.convert(text, &Type::Numeric(Digits::Varying { most_places: Some(scale) }))
            }
            Type::Numeric(_) => {
                let all = Site { is_distinct: false, ..site.clone() };
                let sum =
                    self.accumulate(&all, numeric_sum(site.is_distinct), vec![value.expr.clone()], value.kind.arrow())?;
                Ok(Typed::new(sum, value.kind.clone()))
            }
            Type::Int8 => self.sum(site, &self.coerce(value.clone(), &Type::NUMERIC)?),
            _ => self.float_sum(site, value).and_then(|sum| self.convert(sum, &value.kind)),
        }
    }

    fn float_sum(&mut self, site: &Site, value: &Typed) -> Computed<Typed> {
        if site.window.as_ref().is_some_and(Window::slides) {
            return self.statistic("sum", site, value, value);
        }
        let term = if site.is_distinct { self.key(value)? } else { self.convert(value.clone(), &Type::Float8)? };
        let mut sum = |site: &Site, term: Expr| {
            let term = datafusion::logical_expr::cast(term, DataType::Float64);
            Computed::Ok(Typed::new(self.accumulate(site, sum_udaf(), vec![term], DataType::Float64)?, Type::Float8))
        };
        // The second is zero unless a term is not finite, which tells an overflow from an infinite term.
        let sums = [sum(site, term.expr.clone())?, sum(site, term.expr.clone() - term.expr)?];
        Ok(self.internal("checked_sum", &sums, Type::Float8))
    }

    fn float_mean(&mut self, site: &Site, value: &Typed) -> Computed<Typed> {
        let [sum, count] = [self.float_sum(site, value)?, self.count(site, value)?];
        self.function("/", vec![sum, count])
    }

    /// Months, days and microseconds are summed apart.
    fn interval_sum(&mut self, site: &Site, value: Typed, is_mean: bool) -> Computed<Typed> {
        let mut parts = Vec::new();
        for part in ["months", "days", "microseconds"] {
            let sum = self.sum(site, &self.internal(part, &[repeated(&value)?], Type::Int8))?;
            parts.push(if part == "microseconds" { sum } else { self.convert(sum, &Type::Int8)? });
        }
        parts.push(if is_mean { self.count(site, &value)? } else { Typed::new(lit(1i64), Type::Int8) });
        Ok(self.internal("interval_per_row", &parts, Type::Interval))
    }

    pub(super) fn extreme(&mut self, site: &Site, value: &Typed, is_greatest: bool) -> Computed<Typed> {
        let value = self.known(value.clone())?;
        let kind = value.kind.clone();
        let site = Site { is_distinct: false, ..site.clone() };
        let sortable = match key_type(&kind) {
            None => value.clone(),
            Some(Type::Float8) => {
                self.internal("float_bits", &[self.convert(value.clone(), &Type::Float8)?], Type::Int8)
            }
            Some(_) => self.internal("sortable", std::slice::from_ref(&value), Type::Bytea),
        };
        let function = if is_greatest { max_udaf() } else { min_udaf() };
        let found =
            Typed::new(self.accumulate(&site, function, vec![sortable.expr], sortable.kind.arrow())?, sortable.kind);
        let found = match key_type(&kind) {
            None => found,
            Some(Type::Float8) => self.convert(self.internal("from_float_bits", &[found], Type::Float8), &kind)?,
            Some(_) => self.internal("from_sortable", &[found], kind),
        };
        Ok(Typed { is_ascii: value.is_ascii, ..found })
    }

    fn statistic(&mut self, name: &str, site: &Site, y: &Typed, x: &Typed) -> Computed<Typed> {
        if site.is_distinct {
            return Err(unsupported(
                format_args!("DISTINCT in {name} of floats"),
                "select the distinct values in a subquery",
            ));
        }
        let pair = vec![self.convert(y.clone(), &Type::Float8)?.expr, self.convert(x.clone(), &Type::Float8)?.expr];
        let kind = Type::Float8.array();
        let moments = Typed::new(self.accumulate(site, float_moments(), pair, kind.arrow())?, kind);
        let statistic = self.internal("statistic", &[Typed::text(name), moments], Type::Float8);
        // Where no row matched a subquery, there are no moments at all.
        Ok(if name == "regr_count" {
            self.internal("coalesce", &[statistic, Typed::new(lit(0.0), Type::Float8)], Type::Float8)
        } else {
            statistic
        })
    }

    /// A variance or a standard deviation, which for exact numbers is exact.
    fn spread(&mut self, name: &str, site: &Site, value: &Typed) -> Computed<Typed> {
        if value.kind.is_float() || site.is_distinct {
            return self.statistic(name, site, value, value);
        }
        let exact = self.coerce(repeated(value)?, &Type::NUMERIC)?;
        let square = self.function("*", vec![exact.clone(), exact.clone()])?;
        let lost = Typed::new(lit(i64::from(name.ends_with("samp"))), Type::Int8);
        let parts = [self.count(site, value)?, self.sum(site, &exact)?, self.sum(site, &square)?, lost];
        let variance = self.internal("variance", &parts, Type::NUMERIC);
        Ok(if name.starts_with("var") { variance } else { self.internal("deviation", &[variance], Type::NUMERIC) })
    }

    /// The array of the values, in the call's order or else in that of the rows. NULL if there is none.
    pub(super) fn collect(&mut self, site: &Site, value: &Typed) -> Computed<Typed> {
        let value = self.known(value.clone())?;
        let mut order = site.order.clone();
        if site.is_distinct {
            order.push(self.sort_key(&value, None, None)?);
        } else if site.window.is_none() {
            order.extend(self.level().order.keys.iter().cloned());
        }
        let all = Site { is_distinct: false, ..site.clone() };
        let kind = value.kind.clone().array();
        if order.is_empty() {
            return Ok(Typed::new(self.accumulate(&all, array_agg_udaf(), vec![value.expr], kind.arrow())?, kind));
        }
        let direction = |key: &SortExpr| [['d', 'D'], ['a', 'A']][usize::from(key.asc)][usize::from(key.nulls_first)];
        let directions: String = order.iter().map(direction).collect();
        let key = Typed::new(
            crate::sql::functions::ordered_key(&directions, order.into_iter().map(|key| key.expr).collect()),
            Type::Bytea,
        );
        let entry = self.anonymous_record(vec![value, key])?;
        let entries = entry.kind.array();
        let entries = Typed::new(self.accumulate(&all, array_agg_udaf(), vec![entry.expr], entries.arrow())?, entries);
        Ok(self.internal("arrange", &[entries, Typed::boolean(lit(site.is_distinct))], kind))
    }

    fn collect_pairs(&mut self, site: &Site, first: Typed, second: Typed) -> Computed<[Typed; 2]> {
        let fields = [self.known(first)?, self.known(second)?];
        let pairs = self.collect(site, &self.anonymous_record(fields.to_vec())?)?;
        let column = |place: usize| {
            self.internal(
                "field_of_each",
                &[pairs.clone(), Typed::integer(place as i32)],
                fields[place].kind.clone().array(),
            )
        };
        Ok([column(0), column(1)])
    }

    fn percentile(&mut self, name: &str, site: &Site, value: &Typed, fractions: &Typed) -> Computed<Typed> {
        let (kernel, kind) = match &value.kind {
            _ if name == "percentile_disc" => ("percentile_disc", self.known(value.clone())?.kind),
            Type::Interval | Type::Time => ("percentile_of_intervals", Type::Interval),
            kind if kind.converts_to(&Type::Float8) => ("percentile_of_floats", Type::Float8),
            _ => return Err(no_overload(name, &[fractions.clone(), value.clone()])),
        };
        let has_several = fractions.kind.element().is_some();
        let as_many = |kind: Type| if has_several { kind.array() } else { kind };
        let fractions = self.expect(fractions.clone(), &as_many(Type::Float8), name)?;
        let values = self.collect(&site.where_given(value)?, &self.convert(value.clone(), &kind)?)?;
        Ok(self.internal(kernel, &[values, fractions], as_many(kind)))
    }
}
