//! Windows, and the functions that only they have.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction, WindowFunctionDefinition};
use datafusion::logical_expr::{Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, ident, lit, when};
use datafusion::sql::sqlparser::ast::{self, FunctionArguments, WindowSpec, WindowType};

use super::aggregates::Site;
use super::calls::written_arguments;
use super::expressions::refuse;
use super::library::from_library;
use super::overloads::no_overload;
use super::scope::Deferred;
use super::{Binder, Typed, identifier};
use crate::sql::error::{BAD_WINDOW, Computed, unsupported};
use crate::sql::types::Digits;
use crate::sql::{SqlError, Type};

pub const NAMES: [&str; 11] = [
    "cume_dist",
    "dense_rank",
    "first_value",
    "lag",
    "last_value",
    "lead",
    "nth_value",
    "ntile",
    "percent_rank",
    "rank",
    "row_number",
];

#[derive(Clone)]
pub struct Window {
    partition: Vec<Expr>,
    order: Vec<SortExpr>,
    frame: WindowFrame,
}

impl Window {
    /// Whether rows also leave its frame.
    pub fn slides(&self) -> bool {
        !self.frame.start_bound.is_unbounded()
    }

    pub fn is_whole_partition(&self) -> bool {
        !self.slides() && self.frame.end_bound.is_unbounded()
    }

    pub fn call(&self, function: impl Into<WindowFunctionDefinition>, arguments: Vec<Expr>) -> WindowFunction {
        let mut call = WindowFunction::new(function, arguments);
        call.params.partition_by = self.partition.clone();
        call.params.order_by = self.order.clone();
        call.params.window_frame = self.frame.clone();
        call
    }
}

fn bad_frame(problem: &str) -> SqlError {
    SqlError::new(BAD_WINDOW, problem)
}

impl Binder<'_> {
    pub(super) fn add_window_call(&mut self, hint: &str, call: WindowFunction) -> Expr {
        let call = Expr::from(call);
        if let Some((name, _)) = self.level().windows.iter().find(|(_, known)| *known == call) {
            return ident(name);
        }
        let name = self.names.fresh(hint);
        self.level().windows.push((name.clone(), call));
        ident(name)
    }

    /// With what it takes over from the window that it names.
    pub(super) fn complete_window(&mut self, spec: &WindowSpec) -> Computed<WindowSpec> {
        let Some(name) = &spec.window_name else { return Ok(spec.clone()) };
        let base = self.named_window(name)?;
        if !spec.partition_by.is_empty()
            || base.window_frame.is_some()
            || !base.order_by.is_empty() && !spec.order_by.is_empty()
        {
            return Err(bad_frame("a window may add only an order and a frame to one that has neither"));
        }
        Ok(WindowSpec {
            order_by: [&base.order_by[..], &spec.order_by].concat(),
            window_frame: spec.window_frame.clone(),
            ..base
        })
    }

    pub(super) fn named_window(&mut self, name: &ast::Ident) -> Computed<WindowSpec> {
        let found = self.level().named_windows.get(&identifier(name)).cloned();
        found.ok_or_else(|| SqlError::new("42704", format!("window \"{}\" does not exist", identifier(name))))
    }

    pub(super) fn window(&mut self, written: &WindowType) -> Computed<Window> {
        use ast::WindowFrameBound::{CurrentRow, Following, Preceding};
        let spec = match written {
            WindowType::WindowSpec(spec) => self.complete_window(spec)?,
            WindowType::NamedWindow(name) => self.named_window(name)?,
        };
        let partition = self.expressions(&spec.partition_by)?;
        let mut ordered_by = self.expressions(spec.order_by.iter().map(|key| &key.expr))?;
        for value in partition.iter().chain(&ordered_by) {
            self.level().forbid(&value.expr, &[Deferred::Window, Deferred::Set], "a window's definition")?;
        }
        let frame = spec.window_frame.unwrap_or_default();
        let bounds = [frame.start_bound, frame.end_bound.unwrap_or(CurrentRow)];
        let rank = |bound: &ast::WindowFrameBound| {
            [matches!(bound, Preceding(_)), *bound == CurrentRow, true].iter().position(|is| *is)
        };
        if bounds[0] == Following(None) || bounds[1] == Preceding(None) || rank(&bounds[0]) > rank(&bounds[1]) {
            return Err(bad_frame("the frame ends before it starts"));
        }
        let has_offset = bounds.iter().any(|bound| matches!(bound, Preceding(Some(_)) | Following(Some(_))));
        let (units, measure) = match (frame.units, &mut ordered_by[..]) {
            (ast::WindowFrameUnits::Rows, _) => (WindowFrameUnits::Rows, None),
            (ast::WindowFrameUnits::Groups, []) => return Err(bad_frame("GROUPS mode requires an ORDER BY clause")),
            (ast::WindowFrameUnits::Range, [key]) if has_offset => (WindowFrameUnits::Range, Some(self.measured(key)?)),
            (ast::WindowFrameUnits::Range, _) if has_offset => {
                return Err(bad_frame("RANGE with an offset requires exactly one ORDER BY column"));
            }
            // With no offset the two mean the same, and DataFusion has this one for keys of any type.
            _ => (WindowFrameUnits::Groups, None),
        };
        let [start, end] = bounds.map(|bound| {
            Computed::Ok(match bound {
                CurrentRow => WindowFrameBound::CurrentRow,
                Preceding(offset) => WindowFrameBound::Preceding(self.offset(offset.as_deref(), measure.as_ref())?),
                Following(offset) => WindowFrameBound::Following(self.offset(offset.as_deref(), measure.as_ref())?),
            })
        });
        let order = ordered_by
            .iter()
            .zip(&spec.order_by)
            .map(|(value, key)| self.sort_key(value, key.options.asc, key.options.nulls_first));
        let mut order: Vec<SortExpr> = order.collect::<Computed<_>>()?;
        let mut frame = WindowFrame::new_bounds(units, start?, end?);
        if let (WindowFrameBound::Preceding(less), WindowFrameBound::Preceding(more))
        | (WindowFrameBound::Following(more), WindowFrameBound::Following(less)) =
            (&frame.start_bound, &frame.end_bound)
            && !less.is_null()
            && !more.is_null()
            && less < more
        {
            return Err(unsupported("a frame that is always empty", "swap its two offsets"));
        }
        if order.is_empty() && units != WindowFrameUnits::Rows {
            frame = WindowFrame::new(None);
        }
        let partition: Vec<Expr> = partition.iter().map(|value| Ok(self.key(value)?.expr)).collect::<Computed<_>>()?;
        // `row_number() OVER ()` counts a sorted subquery's rows in their order.
        if order.is_empty() && partition.is_empty() && !self.level().is_grouped {
            order = self.level().order.keys.clone();
        }
        Ok(Window { partition, order, frame })
    }

    /// Widens a `RANGE`'s key, so that an offset can be added to it, and gives the offset's type.
    fn measured(&self, key: &mut Typed) -> Computed<Type> {
        let (kind, offset) = match &key.kind {
            Type::Date | Type::Timestamp => (Type::Timestamp, Type::Interval),
            Type::TimestampTz if self.zone().is_utc() => (Type::TimestampTz, Type::Interval),
            Type::TimestampTz => {
                return Err(unsupported(
                    "RANGE with an offset on a timestamptz outside UTC",
                    "order by it AT TIME ZONE a zone",
                ));
            }
            Type::Float4 | Type::Float8 => (Type::Float8, Type::Float8),
            kind if let Some(places @ ..=18) = kind.digits().and_then(Digits::most_places) => {
                let wide = Type::Numeric(Digits::Fixed { precision: 38, scale: places.max(9) });
                (wide.clone(), wide)
            }
            kind => {
                return Err(unsupported(
                    format_args!("RANGE with an offset on this {kind}"),
                    "order by a timestamp, or a rounded number",
                ));
            }
        };
        *key = self.convert(key.clone(), &kind)?;
        Ok(offset)
    }

    /// `measure` is `None` for a count of rows or groups.
    fn offset(&mut self, written: Option<&ast::Expr>, measure: Option<&Type>) -> Computed<ScalarValue> {
        let Some(written) = written else { return Ok(ScalarValue::UInt64(None)) };
        let value = self.expression(written)?;
        let kind = measure.unwrap_or(&Type::Int8);
        let offset = self.expect(value, if *kind == Type::Int8 { &Type::NUMERIC } else { kind }, "a frame")?;
        // A statement is described before its parameters have values.
        if offset.is_null() && !self.parameters.borrow().is_empty() {
            return Ok(ScalarValue::UInt64(None));
        }
        let is_negative = self.compare(
            offset.clone(),
            datafusion::logical_expr::Operator::Lt,
            self.convert(Typed::text("0"), kind)?,
        )?;
        let is_negative = crate::sql::functions::constant(&is_negative);
        match (self.convert(offset, kind)?.expr, is_negative) {
            (Expr::Literal(ScalarValue::Int64(Some(count)), _), Some(ScalarValue::Boolean(Some(false)))) => {
                Ok(ScalarValue::UInt64(Some(count as u64)))
            }
            (Expr::Literal(offset, _), Some(ScalarValue::Boolean(Some(false)))) => Ok(offset),
            _ => Err(SqlError::new("22013", "a frame's offset must be a constant, and neither null nor negative")),
        }
    }

    /// `None` if the call is of no such function.
    pub(super) fn window_function(&mut self, name: &str, call: &ast::Function) -> Computed<Option<Typed>> {
        let window = match &call.over {
            _ if !NAMES.contains(&name) => return Ok(None),
            Some(window) => self.window(window)?,
            // DataFusion has these as aggregates too.
            None if name.ends_with("_value") => return Ok(None),
            None if !call.within_group.is_empty() => {
                return Err(refuse(call, "count the rows that come before, with FILTER"));
            }
            None => return Err(SqlError::new("42809", format!("window function {name} requires an OVER clause"))),
        };
        if call.filter.is_some()
            || matches!(&call.args, FunctionArguments::List(list) if !list.clauses.is_empty() || list.duplicate_treatment.is_some())
        {
            return Err(refuse(call, "leave out what is not an argument"));
        }
        let arguments = self.arguments(written_arguments(call))?;
        for argument in &arguments {
            self.level().forbid(&argument.expr, &[Deferred::Window, Deferred::Set], "a window function's arguments")?;
        }
        let nulls =
            (call.null_treatment == Some(ast::NullTreatment::IgnoreNulls)).then_some(NullTreatment::IgnoreNulls);
        let add = |binder: &mut Self, name: &str, arguments: Vec<Expr>| {
            let mut call = window.call(binder.state.window_functions()[name].clone(), arguments);
            call.params.null_treatment = nulls;
            binder.add_window_call(name, call)
        };
        let unsigned = arrow::datatypes::DataType::UInt64;
        Ok(Some(match (name, &arguments[..]) {
            ("row_number" | "rank" | "dense_rank", []) => from_library(add(self, name, Vec::new()), &unsigned),
            ("percent_rank" | "cume_dist", []) => Typed::new(add(self, name, Vec::new()), Type::Float8),
            ("ntile", [buckets]) => {
                let buckets = self.constant_count(buckets, name)?.map_or(Typed::null(Type::Int4), Typed::integer);
                let number = from_library(add(self, "row_number", Vec::new()), &unsigned);
                let whole = Window { frame: WindowFrame::new(None), ..window.clone() };
                let rows = self.count(&Site::over(whole), &Typed::integer(1))?;
                self.internal("ntile", &[number, rows, buckets], Type::Int4)
            }
            ("first_value" | "last_value", [value]) => {
                let value = self.known(value.clone())?;
                Typed::new(add(self, name, vec![value.expr]), value.kind)
            }
            ("nth_value", [value, place]) => match (self.known(value.clone())?, self.constant_count(place, name)?) {
                (value, None) => Typed::null(value.kind),
                (value, Some(place @ 1..)) => {
                    Typed::new(add(self, name, vec![value.expr, lit(i64::from(place))]), value.kind)
                }
                _ => return Err(SqlError::new("22016", "argument of nth_value must be greater than zero")),
            },
            ("lag" | "lead", [value, rest @ ..]) if rest.len() <= 2 => {
                let mut values = self.unify([value].into_iter().chain(rest.get(1)).cloned().collect(), name)?;
                let value = values.remove(0);
                let Some(offset) = rest.first().map_or(Ok(Some(1)), |offset| self.constant_count(offset, name))? else {
                    return Ok(Some(Typed::null(value.kind)));
                };
                let found =
                    if offset == 0 { value.expr } else { add(self, name, vec![value.expr, lit(i64::from(offset))]) };
                // DataFusion takes only a constant for the default.
                let found = match values.pop().filter(|_| offset != 0) {
                    Some(default) => {
                        when(add(self, name, vec![lit(true), lit(i64::from(offset))]).is_null(), default.expr)
                            .otherwise(found)?
                    }
                    None => found,
                };
                Typed::new(found, value.kind)
            }
            _ => return Err(no_overload(name, &arguments)),
        }))
    }

    /// `None` for NULL.
    fn constant_count(&self, value: &Typed, function: &str) -> Computed<Option<i32>> {
        let value = if value.kind == Type::Int8 {
            self.convert(value.clone(), &Type::Int4)?
        } else {
            self.expect(value.clone(), &Type::Int4, function)?
        };
        match value.expr {
            Expr::Literal(ScalarValue::Int32(count), _) => Ok(count),
            _ => {
                Err(unsupported(format_args!("a count in {function} that differs from row to row"), "give a constant"))
            }
        }
    }
}
