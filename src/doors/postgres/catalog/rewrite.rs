//! Clients ask about policies, triggers and foreign keys in SQL that DataFusion cannot plan. lakeview has none of those, so
//! such a query is known to give no rows, and need not be planned. What is left needs only small changes.

use std::collections::HashSet;
use std::ops::ControlFlow::{self, Continue};

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, JoinOperator,
    ObjectName, ObjectNamePart, Query, Select, SelectItem, SetExpr, Statement, Subscript, TableFactor, TableWithJoins,
    Value, VisitMut, VisitorMut, visit_expressions, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::PG_CATALOG;
use super::tables::{C_COLLATION, STANDARD_TABLES};
use crate::sql::syntax::build::{self, boolean, null};

/// Functions that are called without parentheses, and ours for each.
pub const KEYWORDS: [(&str, &str); 5] = [
    ("current_user", "session_user"),
    ("current_role", "session_user"),
    ("session_user", "session_user"),
    ("current_schema", "current_schema"),
    ("current_catalog", "current_database"),
];

const EMPTY_TABLES: [&str; 14] = [
    "pg_attrdef",
    "pg_auth_members",
    "pg_default_acl",
    "pg_enum",
    "pg_foreign_table",
    "pg_inherits",
    "pg_partitioned_table",
    "pg_policy",
    "pg_publication",
    "pg_rewrite",
    "pg_seclabel",
    "pg_sequence",
    "pg_statistic_ext",
    "pg_trigger",
];

/// Columns that hold numbers, with the subscript of the first.
const ARRAYS: [(&str, u8); 6] =
    [("indkey", 0), ("indclass", 0), ("indoption", 0), ("indcollation", 0), ("conkey", 1), ("confkey", 1)];

pub fn rewrite(statement: &mut Statement) {
    let _ = statement.visit(&mut Rewriter);
}

/// An expression from our own text, in which each `$0` stands for `operand`.
fn template(sql: &str, operand: &Expr) -> Expr {
    let parsed = Parser::new(&PostgreSqlDialect {}).try_with_sql(sql).and_then(|mut parser| parser.parse_expr());
    let mut expr = parsed.expect("the template is valid");
    let _ = visit_expressions_mut(&mut expr, |part| {
        if matches!(part, Expr::Value(value) if value.value == Value::Placeholder("$0".into())) {
            *part = operand.clone();
        }
        Continue::<()>(())
    });
    expr
}

fn last_part(name: &ObjectName) -> String {
    name.0.last().and_then(ObjectNamePart::as_ident).map_or(String::new(), |ident| ident.value.to_lowercase())
}

/// The name that PostgreSQL gives the expression's column.
fn name_of(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.to_lowercase()),
        Expr::CompoundIdentifier(parts) => Some(parts.last()?.value.to_lowercase()),
        Expr::Function(call) => Some(last_part(&call.name)),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => name_of(inner),
        _ => None,
    }
}

fn first_subscript(expr: &Expr) -> Option<u8> {
    let name = name_of(expr).filter(|_| matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_)))?;
    ARRAYS.iter().find(|(column, _)| name.ends_with(column)).map(|(_, first)| *first)
}

fn find(within: &impl datafusion::sql::sqlparser::ast::Visit, is_wanted: impl Fn(&Expr) -> bool) -> Option<Expr> {
    visit_expressions(within, |part| if is_wanted(part) { ControlFlow::Break(part.clone()) } else { Continue(()) })
        .break_value()
}

fn calls(within: &impl datafusion::sql::sqlparser::ast::Visit, functions: &[&str]) -> bool {
    find(within, |part| matches!(part, Expr::Function(call) if functions.contains(&&*last_part(&call.name)))).is_some()
}

fn aggregates(select: &Select) -> bool {
    let mut own =
        select.projection.iter().filter(|item| find(*item, |part| matches!(part, Expr::Subquery(_))).is_none());
    own.any(|item| calls(item, &["count", "min", "max", "sum", "bool_and", "bool_or", "array_agg", "string_agg"]))
}

fn gives_no_rows(select: &Select) -> bool {
    fn rules_all_out(condition: &Expr) -> bool {
        match condition {
            Expr::Nested(inner) => rules_all_out(inner),
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => rules_all_out(left) || rules_all_out(right),
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                name_of(left).as_deref() == Some("contype")
                    && matches!(&**right, Expr::Value(kind) if kind.to_string().starts_with('\'') && kind.to_string() != "'p'")
            }
            _ => *condition == boolean(false),
        }
    }
    fn is_empty(tables: &TableWithJoins) -> bool {
        let is_inner = |operator: &JoinOperator| {
            matches!(operator, JoinOperator::Join(_) | JoinOperator::Inner(_) | JoinOperator::CrossJoin(_))
        };
        let keeps_right = |operator: &JoinOperator| {
            !is_inner(operator) && !matches!(operator, JoinOperator::Left(_) | JoinOperator::LeftOuter(_))
        };
        let inner = tables.joins.iter().filter(|join| is_inner(&join.join_operator)).map(|join| &join.relation);
        !tables.joins.iter().any(|join| keeps_right(&join.join_operator))
            && inner.chain([&tables.relation]).any(|table| match table {
                TableFactor::Table { name, .. } => EMPTY_TABLES.contains(&&*last_part(name)),
                TableFactor::Derived { subquery, .. } => subquery.body.as_select().is_some_and(gives_no_rows),
                TableFactor::NestedJoin { table_with_joins, .. } => is_empty(table_with_joins),
                _ => false,
            })
    }
    !aggregates(select) && (select.from.iter().any(is_empty) || select.selection.as_ref().is_some_and(rules_all_out))
}

struct Rewriter;

impl VisitorMut for Rewriter {
    type Break = ();

    /// Only the outermost query loses its tables, since one around it would need the types of its columns.
    fn pre_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<()> {
        fn selects(body: &mut SetExpr) -> Vec<Option<&mut Select>> {
            match body {
                SetExpr::Select(select) => vec![Some(select)],
                SetExpr::SetOperation { left, right, .. } => selects(left).into_iter().chain(selects(right)).collect(),
                _ => vec![None],
            }
        }
        let Statement::Query(query) = statement else { return Continue(()) };
        let Query { body, order_by, .. } = &mut **query;
        let is_named =
            |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. });
        let empty = selects(body)
            .into_iter()
            .map(|select| select.filter(|select| gives_no_rows(select) && select.projection.iter().all(is_named)));
        for select in empty.collect::<Option<Vec<_>>>().into_iter().flatten() {
            let mut seen = HashSet::new();
            for (item, number) in select.projection.iter_mut().zip(1..) {
                let name = match &*item {
                    SelectItem::ExprWithAlias { alias, .. } => Some(alias.clone()),
                    SelectItem::UnnamedExpr(expr) => name_of(expr).map(Ident::new),
                    _ => None,
                };
                let alias = name
                    .filter(|name| seen.insert(name.value.to_lowercase()))
                    .unwrap_or(Ident::new(format!("column{number}")));
                *item = SelectItem::ExprWithAlias { expr: null(), alias };
            }
            (select.from, select.selection, select.distinct) = (Vec::new(), Some(boolean(false)), None);
            select.group_by = datafusion::sql::sqlparser::ast::GroupByExpr::Expressions(Vec::new(), Vec::new());
            *order_by = None;
        }
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let names: Vec<_> = select
            .projection
            .iter()
            .map(|item| match item {
                SelectItem::UnnamedExpr(expr) => name_of(expr),
                SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.to_lowercase()),
                _ => None,
            })
            .collect();
        for (item, name) in select.projection.iter_mut().zip(&names) {
            let is_unique = names.iter().filter(|other| *other == name).count() == 1;
            if let (SelectItem::UnnamedExpr(expr @ (Expr::Function(_) | Expr::Cast { .. })), Some(name), true) =
                (&*item, name, is_unique)
            {
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::with_quote('"', name) };
            }
        }
        Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        match table {
            TableFactor::Table { name, args: Some(_), .. } => drop(name.0.drain(..name.0.len() - 1)),
            TableFactor::Table { name, .. }
                if name.0.len() > 1
                    && name.to_string().to_lowercase().contains("information_schema")
                    && STANDARD_TABLES.contains(&&*last_part(name)) =>
            {
                *name = vec![Ident::new(PG_CATALOG), Ident::new(last_part(name))].into();
            }
            TableFactor::Table { name, .. } if name.0.len() == 1 && last_part(name).starts_with("pg_") => {
                name.0.insert(0, ObjectNamePart::Identifier(Ident::new(PG_CATALOG)));
            }
            _ => {}
        }
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        while let Some(other) = rewritten(expr) {
            *expr = other;
        }
        Continue(())
    }
}

fn rewritten(expr: &mut Expr) -> Option<Expr> {
    match expr {
        Expr::Identifier(name) if name.quote_style.is_none() => keyword(&name.value.to_lowercase()),
        Expr::Function(call) if call.args == FunctionArguments::None => keyword(&last_part(&call.name)),
        Expr::Function(call) => {
            let (name, FunctionArguments::List(list)) = (last_part(&call.name), &mut call.args) else {
                return Some(null());
            };
            let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(first))) = list.args.first_mut() else { return None };
            if name != "numbers_in" && first_subscript(first).is_some() {
                *first = template("numbers_in($0)", first);
            }
            match &*name {
                "generate_subscripts" => Some(template(SUBSCRIPTS, first)),
                "_pg_expandarray" => Some(template("unnest($0)", first)),
                // These are all of options and privileges.
                "array_to_string" if calls(&*first, &["array"]) => Some(null()),
                "array_to_string" | "array_length" | "cardinality"
                    if name_of(first).is_some_and(|name| name.ends_with("acl")) =>
                {
                    Some(null())
                }
                "json_build_object" => Some(null()),
                _ => None,
            }
        }
        Expr::CompoundFieldAccess { root, access_chain } => accessed(root, access_chain),
        Expr::AnyOp { right, .. } if first_subscript(right).is_some() => {
            **right = template("numbers_in($0)", right);
            None
        }
        Expr::Cast { expr: operand, data_type, .. } => as_object(operand, data_type),
        Expr::Subquery(query) => {
            let SetExpr::Select(select) = &mut *query.body else { return None };
            if gives_no_rows(select) || calls(&select.projection, &["json_build_object"]) {
                return Some(null());
            } else if find(&select.projection, |part| name_of(part).as_deref() == Some("collname")).is_some() {
                let collation =
                    find(&select.selection, |part| name_of(part).is_some_and(|name| name.ends_with("collation")))?;
                return Some(template(&format!("CASE WHEN $0 = {C_COLLATION} THEN 'C' END"), &collation));
            }
            None
        }
        _ => None,
    }
}

const SUBSCRIPTS: &str = "generate_series(1, cardinality($0))";

fn keyword(word: &str) -> Option<Expr> {
    KEYWORDS.iter().find(|(keyword, _)| *keyword == word).map(|(_, function)| build::call(function, []))
}

/// `(_pg_expandarray(a)).n` is an element's place and `.x` the element, and the first element of a vector is `[0]`.
fn accessed(root: &Expr, chain: &[AccessExpr]) -> Option<Expr> {
    match (root, chain) {
        (Expr::Nested(inner), [AccessExpr::Dot(Expr::Identifier(member))]) => match (&**inner, &*member.value) {
            (_, "x") => Some((**inner).clone()),
            (Expr::Function(_), "n") => {
                let array = find(&**inner, |part| first_subscript(part).is_some())?;
                Some(template(SUBSCRIPTS, &template("numbers_in($0)", &array)))
            }
            _ => None,
        },
        (_, [members @ .., AccessExpr::Subscript(Subscript::Index { index })]) => {
            let column = match (root, members) {
                (Expr::Identifier(table), [AccessExpr::Dot(Expr::Identifier(name))]) => {
                    Expr::CompoundIdentifier(vec![table.clone(), name.clone()])
                }
                (_, []) => root.clone(),
                _ => return None,
            };
            let place = template(if first_subscript(&column)? == 0 { "($0) + 1" } else { "$0" }, index);
            Some(build::call("array_element", [template("numbers_in($0)", &column), place]))
        }
        _ => None,
    }
}

/// A cast of a name to `regclass` and the like gives an OID, and a cast of an OID gives a name.
fn as_object(operand: &Expr, kind: &DataType) -> Option<Expr> {
    let kind = kind.to_string().to_lowercase();
    let sql = match (kind.trim_start_matches("pg_catalog."), matches!(operand, Expr::Value(_))) {
        ("regclass", true) => "to_regclass($0)",
        ("regclass", false) => "regclass_name($0)",
        ("regnamespace", true) => "to_regnamespace($0)",
        ("regnamespace", false) => "regnamespace_name($0)",
        ("regtype", true) => "to_regtype($0)",
        ("regtype", false) => "format_type($0, -1)",
        // The library's tables have functions' names.
        ("regproc", _) => "replace($0, 'pg_catalog.', '')",
        _ => return None,
    };
    Some(template(sql, operand))
}
