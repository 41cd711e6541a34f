//! What names mean within one query, and what its expressions have left for it to compute.

use std::collections::HashMap;

use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::WindowSpec;

use super::subqueries::Subquery;
use super::{Binder, Column, Order, Typed};
use crate::sql::error::{
    AMBIGUOUS_COLUMN, BAD_GROUPING, BAD_WINDOW, Computed, NO_SUCH_COLUMN, NO_SUCH_TABLE, NOT_SUPPORTED, TOO_COMPLEX,
    suggestion,
};
use crate::sql::relation::{Name, Outputs, columns_of};
use crate::sql::{SqlError, Type};

/// One item of `FROM`.
#[derive(Clone)]
pub struct Table {
    pub name: String,
    /// `None` if it has an alias.
    pub schema: Option<String>,
    pub columns: Vec<Column>,
    /// Whether it is a function of plain values, for which the table's name stands too.
    pub is_scalar: bool,
    /// A column that is NULL only where an outer join has found no row.
    pub marker: Option<Name>,
}

#[derive(Clone, Default)]
pub struct Scope {
    pub tables: Vec<Table>,
    /// Those that need no table's name, as `*` gives them.
    pub columns: Vec<Column>,
}

impl Scope {
    pub fn beside(mut self, other: Self) -> Computed<Self> {
        for table in other.tables {
            let clashes = |own: &Table| {
                own.name == table.name && (own.schema == table.schema || own.schema.is_none() || table.schema.is_none())
            };
            if self.tables.iter().any(clashes) {
                return Err(SqlError::new(
                    "42712",
                    format!("table name \"{}\" specified more than once; give one an alias", table.name),
                ));
            }
            self.tables.push(table);
        }
        self.columns.extend(other.columns);
        Ok(self)
    }
}

/// `None` if no column has the label.
pub fn only<'a>(columns: &'a [Column], label: &str) -> Computed<Option<&'a Column>> {
    let mut found = columns.iter().filter(|column| column.label == label);
    match (found.next(), found.next()) {
        (_, Some(_)) => {
            Err(SqlError::new(AMBIGUOUS_COLUMN, format!("column reference \"{label}\" is ambiguous; name its table")))
        }
        (first, None) => Ok(first),
    }
}

const MOST_FIELDS: usize = 2000;

fn size_of_type(kind: &Type) -> usize {
    match kind {
        Type::Record(fields) => 1 + fields.iter().map(|(_, kind)| size_of_type(kind)).sum::<usize>(),
        other => other.element().map_or(1, size_of_type),
    }
}

pub struct AggregateCall {
    pub name: Name,
    pub call: Expr,
    pub returns: arrow::datatypes::DataType,
}

/// An aggregate, a window function, a set-returning function or a subquery stands in its expression as a column. The query
/// adds that column at the right stage.
#[derive(Default)]
pub struct Level {
    pub scope: Scope,
    /// The select list's names, where they may stand for its values.
    pub aliases: Vec<Column>,
    /// Of the rows of `FROM`.
    pub order: Order,
    /// Whether it has a `GROUP BY`, after which that order is gone.
    pub is_grouped: bool,
    /// The column that keeps the order of the rows of the last set-returning functions.
    pub last_position: Option<Name>,
    pub named_windows: HashMap<String, WindowSpec>,
    pub aggregates: Vec<AggregateCall>,
    /// The calls of `GROUPING`, with their arguments.
    pub groupings: Vec<(Name, Vec<Expr>)>,
    pub windows: Outputs,
    /// Each is the array of a function's rows.
    pub sets: Outputs,
    pub subqueries: Vec<Subquery>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Deferred {
    Aggregate,
    Window,
    Set,
}

impl Level {
    pub fn of(scope: Scope) -> Self {
        Self { scope, ..Self::default() }
    }

    pub fn subqueries_of(&self, expr: &Expr) -> impl Iterator<Item = &Subquery> {
        self.subqueries.iter().filter(move |own| columns_of(expr).any(|name| own.gives(name)))
    }

    pub fn uses(&self, expr: &Expr, kind: Deferred) -> bool {
        let within =
            |outputs: &Outputs, name: &Name| outputs.iter().any(|(own, value)| own == name && self.uses(value, kind));
        columns_of(expr).any(|name| {
            let is_itself = match kind {
                Deferred::Aggregate => {
                    self.aggregates.iter().any(|own| own.name == *name)
                        || self.groupings.iter().any(|(own, _)| own == name)
                }
                Deferred::Window => self.windows.iter().any(|(own, _)| own == name),
                Deferred::Set => self.sets.iter().any(|(own, _)| own == name),
            };
            let in_subquery =
                |own: &Subquery| own.gives(name) && own.arguments.iter().any(|(_, value)| self.uses(value, kind));
            is_itself || within(&self.sets, name) || self.subqueries.iter().any(in_subquery)
        })
    }

    /// Fails if the expression has any of these in it.
    pub fn forbid(&self, expr: &Expr, kinds: &[Deferred], place: &str) -> Computed<()> {
        let Some(kind) = kinds.iter().find(|kind| self.uses(expr, **kind)) else { return Ok(()) };
        let (code, what) = match kind {
            Deferred::Aggregate => (BAD_GROUPING, "aggregate"),
            Deferred::Window => (BAD_WINDOW, "window"),
            Deferred::Set => (NOT_SUPPORTED, "set-returning"),
        };
        Err(SqlError::new(code, format!("{what} functions are not allowed in {place}; compute them in a subquery")))
    }

    pub fn forbid_all(&self, expr: &Expr, place: &str) -> Computed<()> {
        self.forbid(expr, &[Deferred::Aggregate, Deferred::Window, Deferred::Set], place)
    }
}

impl Binder<'_> {
    pub(super) fn level(&mut self) -> &mut Level {
        self.levels.last_mut().expect("an expression is bound within a query")
    }

    /// Does the work with one more level, for which `scope` is the nearest.
    pub(super) fn within<T>(&mut self, scope: Scope, work: impl FnOnce(&mut Self) -> Computed<T>) -> Computed<T> {
        self.levels.push(Level::of(scope));
        let result = work(self);
        self.levels.pop();
        result
    }

    fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.levels.iter().rev().map(|level| &level.scope)
    }

    /// `name` is its name, after its schema and its database if those are given.
    pub(super) fn table(&self, name: &[String]) -> Computed<&Table> {
        let (last, before) = name.split_last().expect("a name has a part");
        let is_meant = |table: &&Table| {
            table.name == *last && before.last().is_none_or(|schema| table.schema.as_ref() == Some(schema))
        };
        for scope in self.scopes() {
            match scope.tables.iter().filter(is_meant).collect::<Vec<_>>()[..] {
                [] => {}
                [table] => return Ok(table),
                _ => {
                    return Err(SqlError::new(
                        "42P09",
                        format!("table reference \"{last}\" is ambiguous; name its schema"),
                    ));
                }
            }
        }
        let hint = suggestion(last, self.scopes().flat_map(|scope| &scope.tables).map(|table| table.name.as_str()));
        Err(SqlError::new(NO_SUCH_TABLE, format!("missing FROM-clause entry for table \"{last}\"{hint}")))
    }

    pub(super) fn column(&self, name: &[String]) -> Computed<Typed> {
        let (label, table) = name.split_last().expect("a name has a part");
        let missing = |known: Vec<&Column>| {
            let hint = suggestion(label, known.into_iter().map(|column| column.label.as_str()));
            SqlError::new(NO_SUCH_COLUMN, format!("column \"{}\" does not exist{hint}", name.join(".")))
        };
        if !table.is_empty() {
            let columns = &self.table(table)?.columns;
            return only(columns, label)?
                .map(|column| column.value.clone())
                .ok_or_else(|| missing(columns.iter().collect()));
        }
        for scope in self.scopes() {
            if let Some(column) = only(&scope.columns, label)? {
                return Ok(column.value.clone());
            }
        }
        if let Ok(table) = self.table(name) {
            return self.whole_row(table);
        }
        let alias = only(self.levels.last().map_or(&[], |level| &level.aliases), label)?;
        alias
            .map(|column| column.value.clone())
            .ok_or_else(|| missing(self.scopes().flat_map(|scope| &scope.columns).collect()))
    }

    pub(super) fn whole_row(&self, table: &Table) -> Computed<Typed> {
        if table.is_scalar {
            return Ok(table.columns[0].value.clone());
        }
        let row = self.record(table.columns.clone())?;
        let Some(marker) = &table.marker else { return Ok(row) };
        let is_there = datafusion::logical_expr::ident(marker).is_not_null();
        Ok(Typed::new(datafusion::logical_expr::when(is_there, row.expr).end()?, row.kind))
    }

    pub(super) fn record(&self, fields: Vec<Column>) -> Computed<Typed> {
        let values = fields.iter().map(|field| self.known(field.value.clone())).collect::<Computed<Vec<_>>>()?;
        if values.iter().map(|value| size_of_type(&value.kind)).sum::<usize>() > MOST_FIELDS {
            return Err(SqlError::new(TOO_COMPLEX, format!("a row may have {MOST_FIELDS} fields in all; use jsonb")));
        }
        let kinds = fields.into_iter().zip(&values).map(|(field, value)| (field.label, value.kind.clone()));
        Ok(self.internal("record", &values, Type::Record(kinds.collect())))
    }

    /// As `ROW(…)` names them.
    pub(super) fn anonymous_record(&self, values: Vec<Typed>) -> Computed<Typed> {
        self.record(
            values.into_iter().zip(1..).map(|(value, place)| Column { label: format!("f{place}"), value }).collect(),
        )
    }

    /// `None` if it is no record.
    pub(super) fn fields(&self, record: &Typed) -> Option<Vec<Column>> {
        let Type::Record(fields) = &record.kind else { return None };
        let field = |((label, kind), place): (&(String, Type), i32)| Column {
            label: label.clone(),
            value: self.internal("field", &[record.clone(), Typed::integer(place)], kind.clone()),
        };
        Some(fields.iter().zip(0..).map(field).collect())
    }
}
