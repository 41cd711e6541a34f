//! Gives a parsed query its meaning, by PostgreSQL's rules for names, types and overloads.
//!
//! It knows only what the differential tests hold to a real PostgreSQL, and refuses the rest by name. DataFusion never sees
//! SQL, and is left no conversion to choose: it gets a [`Relation`] whose operands already agree.

mod aggregates;
mod calls;
mod collation;
mod comparison;
mod conversion;
mod expressions;
mod from;
mod grouping;
mod labels;
mod library;
mod operators;
mod overloads;
mod queries;
mod scope;
mod select;
mod set_operations;
mod subqueries;
mod table_functions;
mod tables;
mod type_names;
mod windows;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, SortExpr, ident, lit};
use datafusion::sql::sqlparser::ast::{Ident, ObjectName};

pub use library::LIBRARY_SCHEMA;
pub use type_names::type_named;

use super::error::Computed;
use super::functions::{self, Context};
use super::relation::{Name, Names, Operator, Relation};
use super::{Session, Type, ViewTable, Zone};
use scope::Level;

/// An expression, with what SQL knows of it and Arrow does not.
#[derive(Debug, Clone)]
pub struct Typed {
    pub expr: Expr,
    pub kind: Type,
    pub origin: Option<Origin>,
    /// Whether it has `COLLATE "C"`, under which only ASCII letters have a case.
    is_ascii: bool,
}

/// The view's column that a value is, unchanged.
#[derive(Debug, Clone)]
pub struct Origin {
    pub table: Arc<ViewTable>,
    pub place: usize,
    /// Whether the user may not learn which view that is.
    pub is_hidden: bool,
}

impl Typed {
    pub fn new(expr: Expr, kind: Type) -> Self {
        Self { expr, kind, origin: None, is_ascii: false }
    }

    fn null(kind: Type) -> Self {
        Self::new(lit(ScalarValue::try_new_null(&kind.arrow()).unwrap_or(ScalarValue::Null)), kind)
    }

    fn boolean(expr: Expr) -> Self {
        Self::new(expr, Type::Bool)
    }

    fn text(text: &str) -> Self {
        Self::new(lit(text), Type::Text)
    }

    fn integer(number: i32) -> Self {
        Self::new(lit(number), Type::Int4)
    }

    /// The same value, once it has been computed as that column.
    fn as_column(&self, name: &Name) -> Self {
        Self { expr: ident(name), ..self.clone() }
    }

    fn constant_text(&self) -> Option<&str> {
        self.expr.as_literal()?.try_as_str()?
    }

    fn is_null(&self) -> bool {
        self.expr.as_literal().is_some_and(ScalarValue::is_null)
    }

    fn constant_integer(&self) -> Option<i64> {
        match self.expr.as_literal()? {
            ScalarValue::Int16(number) => number.map(i64::from),
            ScalarValue::Int32(number) => number.map(i64::from),
            ScalarValue::Int64(number) => *number,
            _ => None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Column {
    /// As SQL knows it. Several may have the same.
    pub label: String,
    pub value: Typed,
}

/// A query's rows. Each column's value is a column of the relation, or a literal that has no type yet.
#[derive(Clone)]
pub struct Bound {
    pub relation: Relation,
    pub columns: Vec<Column>,
    order: Order,
}

/// The order in which PostgreSQL would give a query's rows. Nothing is sorted by it until something depends on it, such as a
/// `LIMIT`, a `string_agg` or the client.
#[derive(Clone, Default)]
struct Order {
    keys: Vec<SortExpr>,
    /// False for that of an array's elements, which is seldom wanted and so is kept only for aggregates.
    is_written: bool,
}

pub struct Binder<'a> {
    session: &'a Session,
    state: &'a SessionState,
    /// Those that the statement names in `pg_catalog` and `information_schema`, by schema and name.
    system_tables: HashMap<(String, String), Arc<dyn TableProvider>>,
    names: Names,
    /// For each query that is being bound, the outermost first.
    levels: Vec<Level>,
    /// The queries of `WITH` that are in scope, the nearest last.
    common_tables: Vec<(String, Bound)>,
    /// The source of the SQL view that is being bound, if any.
    view_source: Option<String>,
    /// Whether that view reads a table that the user may not.
    reads_hidden_table: bool,
    /// Whether it is that table, or one below it, that is being bound.
    is_in_hidden_table: bool,
    /// The SQL view that the statement itself has named last.
    outermost_view: Option<String>,
    /// All that the statement reads.
    pub views: Vec<Arc<ViewTable>>,
    /// The types that their uses give parameters, by their numbers.
    pub parameters: RefCell<BTreeMap<usize, Type>>,
    now: i64,
}

impl<'a> Binder<'a> {
    pub fn new(
        session: &'a Session,
        state: &'a SessionState,
        system_tables: HashMap<(String, String), Arc<dyn TableProvider>>,
    ) -> Self {
        Self {
            session,
            state,
            system_tables,
            names: Names::default(),
            levels: Vec::new(),
            common_tables: Vec::new(),
            view_source: None,
            reads_hidden_table: false,
            is_in_hidden_table: false,
            outermost_view: None,
            views: Vec::new(),
            parameters: RefCell::default(),
            now: session.settings.transaction_start.unwrap_or_else(|| chrono::Utc::now().timestamp_micros()),
        }
    }

    /// A SQL view's is UTC. Otherwise its reader could move its conditions, and see rows that it hides.
    fn zone(&self) -> Zone {
        if self.view_source.is_some() { Zone::default() } else { self.session.settings.zone.clone() }
    }

    fn context(&self, types: Vec<Type>, is_ascii: bool) -> Context {
        Context { types, zone: self.zone(), now: self.now, is_ascii: is_ascii || self.collates_as_c() }
    }

    /// The arguments as they go to the kernel.
    fn kernel_arguments(&self, function: &functions::Function, arguments: &[Typed], more_types: &[Type]) -> Vec<Expr> {
        let context = function.needs_context.then(|| {
            let types = arguments.iter().map(|argument| &argument.kind).chain(more_types).cloned().collect();
            let context = self.context(types, arguments.iter().any(|argument| argument.is_ascii));
            lit(serde_json::to_string(&context).unwrap_or_default())
        });
        context.into_iter().chain(arguments.iter().map(|argument| argument.expr.clone())).collect()
    }

    /// Calls one of the kernels that SQL cannot name.
    fn internal(&self, name: &str, arguments: &[Typed], returns: Type) -> Typed {
        let function = functions::internal(name);
        Typed::new(function.call(self.kernel_arguments(function, arguments, &[]), returns.arrow()), returns)
    }

    /// Makes each value a column of its own, and keeps the order.
    fn projected(&self, relation: Relation, columns: Vec<Column>, order: Order) -> Bound {
        let mut outputs = Vec::new();
        let mut output = |hint: &str, value: Expr| {
            outputs.push((self.names.fresh(hint), value));
            outputs[outputs.len() - 1].0.clone()
        };
        let columns = columns.into_iter().map(|column| match column.value.kind {
            Type::Unknown => column,
            _ => Column { value: column.value.as_column(&output(&column.label, column.value.expr.clone())), ..column },
        });
        let columns = columns.collect();
        let keys = order.keys.iter().map(|key| key.with_expr(ident(output("order", key.expr.clone())))).collect();
        Bound { relation: relation.project(outputs), columns, order: Order { keys, ..order } }
    }

    /// The same rows under new names, with these values made of the columns.
    fn map_columns(&self, bound: Bound, mut change: impl FnMut(usize, Typed) -> Computed<Typed>) -> Computed<Bound> {
        let columns = bound
            .columns
            .into_iter()
            .enumerate()
            .map(|(place, column)| Ok(Column { value: change(place, column.value)?, ..column }));
        Ok(self.projected(bound.relation, columns.collect::<Computed<_>>()?, bound.order))
    }

    /// A literal that is still without a type becomes text.
    pub fn resolved(&self, bound: Bound) -> Computed<Bound> {
        if bound.columns.iter().all(|column| column.value.kind != Type::Unknown) {
            return Ok(bound);
        }
        self.map_columns(bound, |_, value| self.known(value))
    }
}

/// PostgreSQL folds a name that has no quotes, and keeps 63 bytes of any.
fn identifier(name: &Ident) -> String {
    let kept = &name.value[..name.value.floor_char_boundary(63)];
    if name.quote_style.is_some() { kept.to_owned() } else { kept.to_ascii_lowercase() }
}

pub fn name_parts(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| part.as_ident()).map(identifier).collect()
}

impl Binder<'_> {
    /// The rows as the client gets them: in their order, and with exactly their columns.
    pub fn for_client(&self, rows: Bound, kind_of: impl Fn(&Type) -> Type) -> Computed<(Relation, Vec<Column>)> {
        let mut rows = self.resolved(rows)?;
        if rows.order.is_written
            && !rows.order.keys.is_empty()
            && !matches!(rows.relation.operator, Operator::Order { .. })
        {
            rows.relation = rows.relation.then(Operator::Order {
                keys: std::mem::take(&mut rows.order.keys),
                skip: 0,
                fetch: None,
            });
        }
        let kinds: Vec<Type> = rows.columns.iter().map(|column| kind_of(&column.value.kind)).collect();
        let columns = rows.columns.clone();
        Ok((self.with_types(rows, &kinds)?, columns))
    }
}
