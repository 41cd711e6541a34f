//! Functions in `FROM`.

use datafusion::catalog::TableFunctionArgs;
use datafusion::logical_expr::ident;
use datafusion::sql::sqlparser::ast::{FunctionArg, TableAlias};

use super::from::Source;
use super::overloads::no_overload;
use super::{Binder, Bound, Column, Order, Typed, identifier};
use crate::sql::Type;
use crate::sql::error::Computed;
use crate::sql::functions;
use crate::sql::relation::{Operator, Relation};

impl Binder<'_> {
    /// With `keeps_empty`, a call on an outer row's values that gives no rows gives one of NULLs.
    pub(super) fn table_function(
        &mut self,
        name: &str,
        written: &[FunctionArg],
        alias: Option<&TableAlias>,
        is_numbered: bool,
        keeps_empty: bool,
    ) -> Computed<Source> {
        let arguments = self.arguments(written)?;
        let table_name = alias.map_or(name.to_owned(), |alias| identifier(&alias.name));
        let is_librarys = functions::overloads(name).is_empty() && self.state.table_functions().contains_key(name);
        let streamed = if is_numbered { None } else { self.streamed_series(name, &table_name, &arguments)? };
        let rows = match streamed {
            Some(rows) => rows,
            None if is_librarys && !is_numbered => self.library_table(name, &arguments)?,
            None => {
                let arrays = self.arrays_of_rows(name, &table_name, arguments)?;
                self.unnested(arrays, is_numbered, keeps_empty)?
            }
        };
        let is_scalar = rows.columns.len() == 1;
        let mut source = self.source(rows, Some(table_name), None, alias)?;
        source.scope.tables[0].is_scalar = is_scalar;
        Ok(source)
    }

    fn library_table(&self, name: &str, arguments: &[Typed]) -> Computed<Bound> {
        let widened = |value: &Typed| {
            if value.kind.is_integer() { self.convert(value.clone(), &Type::Int8) } else { Ok(value.clone()) }
        };
        let exprs = arguments.iter().map(|value| self.for_library(widened(value)?)).collect::<Computed<Vec<_>>>()?;
        let table = self.state.table_functions()[name]
            .create_table_provider_with_args(TableFunctionArgs::new(&exprs, self.state));
        Ok(self.scan(name, table.map_err(|_| no_overload(name, arguments))?))
    }

    /// A series of whole numbers between constants may be of any length, since it is never held whole.
    fn streamed_series(&self, name: &str, label: &str, arguments: &[Typed]) -> Computed<Option<Bound>> {
        let bounds: Option<Vec<i64>> = arguments.iter().map(Typed::constant_integer).collect();
        let ("generate_series", Some(&[first, last] | &[first, last, _])) = (name, bounds.as_deref()) else {
            return Ok(None);
        };
        if first.abs_diff(last) < 10_000 || arguments.get(2).is_some_and(|step| step.constant_integer() == Some(0)) {
            return Ok(None);
        }
        let kind = if arguments.iter().any(|value| value.kind == Type::Int8) { Type::Int8 } else { Type::Int4 };
        let rows = self.library_table(name, arguments)?;
        let value = rows.columns[0].value.clone();
        let order = Order { keys: vec![value.expr.clone().sort(first < last, false)], is_written: false };
        Ok(Some(self.projected(
            rows.relation,
            vec![Column { label: label.into(), value: self.convert(value, &kind)? }],
            order,
        )))
    }

    /// For each column, the array of its values. A function of plain values has the label that is given.
    fn arrays_of_rows(&mut self, name: &str, label: &str, arguments: Vec<Typed>) -> Computed<Vec<Column>> {
        let column = |label: &str, value| Column { label: label.into(), value };
        let (family, operation) = name.split_once('_').unwrap_or_default();
        let json = if family == "jsonb" { Type::Jsonb } else { Type::Json };
        match (family, operation, &arguments[..]) {
            (_, _, [_, _, ..]) if name == "unnest" => {
                arguments.into_iter().map(|array| Ok(column(name, self.function(name, vec![array])?))).collect()
            }
            ("json" | "jsonb", "each" | "each_text", [document]) => {
                let document = self.expect(document.clone(), &json, name)?;
                let keys = self.function(&format!("{family}_object_keys"), vec![document.clone()])?;
                let (kernel, kind) =
                    if operation == "each" { ("member_values", json) } else { ("member_texts", Type::Text) };
                Ok(vec![column("key", keys), column("value", self.internal(kernel, &[document], kind.array()))])
            }
            _ if self.overload(name, &mut arguments.clone()).is_ok_and(|candidate| candidate.function.returns_set) => {
                Ok(vec![column(
                    if operation.starts_with("array_elements") { "value" } else { label },
                    self.function(name, arguments)?,
                )])
            }
            _ => {
                let value = self.call_by_name(name, arguments)?;
                Ok(vec![column(label, self.array_of(vec![value])?)])
            }
        }
    }

    fn unnested(&mut self, mut arrays: Vec<Column>, is_numbered: bool, keeps_empty: bool) -> Computed<Bound> {
        if is_numbered {
            let values: Vec<Typed> = arrays.iter().map(|array| array.value.clone()).collect();
            arrays.push(Column {
                label: "ordinality".into(),
                value: self.internal("ordinals", &values, Type::Int8.array()),
            });
        }
        arrays
            .iter()
            .try_for_each(|array| self.level().forbid_all(&array.value.expr, "the arguments of a function in FROM"))?;
        let input = self.attach(Relation::one_row(), arrays.iter().map(|array| &array.value.expr), None)?;
        let names: Vec<String> = arrays.iter().map(|array| self.names.fresh(&array.label)).collect();
        let input =
            input.project(names.iter().cloned().zip(arrays.iter().map(|array| array.value.expr.clone())).collect());
        let position = self.names.fresh("position");
        let keeps_empty = keeps_empty
            && !input.outer_columns.is_empty()
            && matches!(&arrays[..], [only] if !only.value.kind.holds(|kind| matches!(kind, Type::Record(_))));
        let relation = input.then(Operator::Unnest { arrays: names.clone(), position: position.clone(), keeps_empty });
        let element = |(array, name): (Column, &String)| Column {
            value: Typed::new(ident(name), array.value.kind.element().cloned().unwrap_or(Type::Text)),
            ..array
        };
        let order = Order { keys: vec![ident(position).sort(true, false)], is_written: false };
        let rows = Bound { relation, columns: arrays.into_iter().zip(&names).map(element).collect(), order };
        // A function that gives records gives their fields.
        Ok(match &rows.columns[..] {
            [only] if let Some(fields) = self.fields(&only.value) => self.projected(rows.relation, fields, rows.order),
            _ => rows,
        })
    }
}
