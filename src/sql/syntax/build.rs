//! Makes syntax trees, for callers that have no SQL text. Users' values go in as nodes, and so stay values.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments, Ident,
    LimitClause, Offset, OffsetRows, OrderBy, OrderByExpr, OrderByKind, OrderByOptions, Query, SelectItem, SetExpr,
    Statement, TableFactor, Value, WindowSpec, WindowType,
};

pub fn null() -> Expr {
    Expr::value(Value::Null)
}

pub fn boolean(value: bool) -> Expr {
    Expr::value(Value::Boolean(value))
}

/// A quoted literal, which takes the type that its use asks for.
pub fn quoted(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub fn number(number: impl ToString) -> Expr {
    Expr::value(Value::Number(number.to_string(), false))
}

pub fn column(name: &str) -> Expr {
    Expr::Identifier(Ident::with_quote('"', name))
}

pub fn cast(expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(expr), data_type, array: false, format: None }
}

pub fn operation(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

/// The name may have a schema.
pub fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(argument.into())).collect();
    Expr::Function(Function {
        name: name.split('.').map(Ident::new).collect::<Vec<_>>().into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// NULLs count as least.
pub fn sorted(expr: Expr, ascends: bool) -> OrderByExpr {
    OrderByExpr { expr, options: OrderByOptions { asc: Some(ascends), nulls_first: Some(ascends) }, with_fill: None }
}

/// `row_number() OVER (ORDER BY …)`
pub fn row_number(order_by: Vec<OrderByExpr>) -> Expr {
    let mut call = call("row_number", []);
    if let Expr::Function(call) = &mut call {
        call.over = Some(WindowType::WindowSpec(WindowSpec {
            window_name: None,
            partition_by: Vec::new(),
            order_by,
            window_frame: None,
        }));
    }
    call
}

/// The clauses of a `SELECT` on one table or subquery.
#[derive(Default)]
pub struct Select {
    /// Each after its name.
    pub columns: Vec<(String, Expr)>,
    /// `None` stands for the table [`Self::TABLE`].
    pub from: Option<Query>,
    pub condition: Option<Expr>,
    pub order: Vec<OrderByExpr>,
    pub skip: usize,
    pub top: Option<usize>,
}

impl Select {
    pub const TABLE: &str = "source";

    pub fn into_query(self) -> Query {
        let outline = super::only_statement(&format!("SELECT FROM {}", Self::TABLE)).and_then(super::parse);
        let Ok(Statement::Query(mut query)) = outline else { unreachable!("the outline is a query") };
        if let SetExpr::Select(select) = &mut *query.body {
            let item = |(name, expr)| SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', name) };
            select.projection = self.columns.into_iter().map(item).collect();
            select.selection = self.condition;
            if let Some(from) = self.from {
                select.from[0].relation =
                    TableFactor::Derived { lateral: false, subquery: Box::new(from), alias: None, sample: None };
            }
        }
        let count = |count: usize| number(count.min(i64::MAX as usize));
        let offset = Some(Offset { value: count(self.skip), rows: OffsetRows::None });
        query.order_by = Some(OrderBy { kind: OrderByKind::Expressions(self.order), interpolate: None });
        query.limit_clause =
            Some(LimitClause::LimitOffset { limit: self.top.map(count), offset, limit_by: Vec::new() });
        *query
    }
}
