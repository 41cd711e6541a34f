//! The names that PostgreSQL gives the columns of a select list.

use datafusion::sql::sqlparser::ast::{AccessExpr, BinaryOperator, DataType, Expr, Query, SelectItem, SetExpr};

use super::type_names::TypeName;
use super::{identifier, name_parts};

enum Label {
    /// Of a column or a function. It shows through a cast.
    Strong(String),
    /// Such as a type's name.
    Weak(&'static str),
}

pub fn label_of(expr: &Expr) -> String {
    match figured(expr) {
        Label::Strong(name) => name,
        Label::Weak(name) => name.to_owned(),
    }
}

const NONE: Label = Label::Weak("?column?");

fn of_type(kind: &DataType) -> Label {
    TypeName::of(kind, true).map_or(NONE, |name| Label::Weak(name.label))
}

fn figured(expr: &Expr) -> Label {
    let strong = |name: &str| Label::Strong(name.to_owned());
    let unless_strong = |inner: Option<&Expr>, weak: Label| {
        inner.map(figured).filter(|label| matches!(label, Label::Strong(_))).unwrap_or(weak)
    };
    match expr {
        Expr::Identifier(name) => Label::Strong(identifier(name)),
        Expr::CompoundIdentifier(parts) => parts.last().map_or(NONE, |name| Label::Strong(identifier(name))),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let field = access_chain
                .iter()
                .rev()
                .find_map(|step| if let AccessExpr::Dot(field) = step { Some(field) } else { None });
            figured(field.unwrap_or(root))
        }
        Expr::Function(call) => {
            name_parts(&call.name).pop().filter(|name| name != "between_symmetric").map_or(NONE, Label::Strong)
        }
        Expr::Nested(inner) | Expr::Collate { expr: inner, .. } => figured(inner),
        Expr::Cast { expr, data_type, .. } => unless_strong(Some(expr), of_type(data_type)),
        Expr::TypedString(literal) => of_type(&literal.data_type),
        Expr::Interval(_) => Label::Weak("interval"),
        Expr::Case { else_result, .. } => unless_strong(else_result.as_deref(), Label::Weak("case")),
        Expr::Subquery(query) => Label::Strong(first_label(query)),
        Expr::Exists { negated: false, .. } => strong("exists"),
        Expr::Array(_) => strong("array"),
        Expr::Tuple(_) => strong("row"),
        Expr::AtTimeZone { .. } => strong("timezone"),
        Expr::BinaryOp { op: BinaryOperator::Overlaps, .. } => strong("overlaps"),
        Expr::Extract { .. } => strong("extract"),
        Expr::Ceil { .. } => strong("ceil"),
        Expr::Floor { .. } => strong("floor"),
        Expr::Position { .. } => strong("position"),
        Expr::Substring { .. } => strong("substr"),
        Expr::Overlay { .. } => strong("overlay"),
        _ => NONE,
    }
}

fn first_label(query: &Query) -> String {
    let mut body = &*query.body;
    loop {
        body = match body {
            SetExpr::Query(inner) => &inner.body,
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Select(select) => {
                return match select.projection.first() {
                    Some(SelectItem::UnnamedExpr(expr)) => label_of(expr),
                    Some(SelectItem::ExprWithAlias { alias, .. }) => identifier(alias),
                    // The caller knows what `*` stands for.
                    _ => String::new(),
                };
            }
            _ => return "column1".into(),
        }
    }
}
