//! Rewrites what PostgreSQL's SQL has, and DataFusion lacks or reads otherwise, into forms with the same meaning.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr, Ident, ObjectName, Select, SelectItem,
    Statement, Value, VisitMut, VisitorMut,
};

use super::SqlError;
use super::error::{BAD_TEXT, NOT_SUPPORTED};

pub fn rewrite(statement: &mut Statement) -> Result<(), SqlError> {
    statement.visit(&mut Rewriter).break_value().map_or(Ok(()), Err)
}

pub fn array_of(element: DataType) -> DataType {
    DataType::Array(ArrayElemTypeDef::SquareBracket(Box::new(element), None))
}

struct Rewriter;

impl VisitorMut for Rewriter {
    type Break = SqlError;

    /// DataFusion wants the columns of a select to differ.
    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<SqlError> {
        let mut seen = HashSet::new();
        for (item, number) in select.projection.iter_mut().zip(1..) {
            let SelectItem::UnnamedExpr(expr) = item else { continue };
            // A cast has no name of its own there.
            let uncast = std::iter::successors(Some(&*expr), |expr| match expr {
                Expr::Cast { expr, .. } | Expr::Nested(expr) => Some(expr),
                _ => None,
            });
            if !seen.insert(uncast.last().map(|inner| inner.to_string().to_lowercase())) {
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::new(format!("column{number}")) };
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<SqlError> {
        loop {
            match rewritten(expr) {
                Ok(Some(other)) => *expr = other,
                Ok(None) => return ControlFlow::Continue(()),
                Err(error) => return ControlFlow::Break(error),
            }
        }
    }
}

fn last_part(name: &ObjectName) -> &str {
    name.0.last().and_then(|part| part.as_ident()).map_or("", |ident| &ident.value)
}

fn quoted(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(value) => match &value.value {
            Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) => Some(text),
            _ => None,
        },
        Expr::Nested(inner) => quoted(inner),
        _ => None,
    }
}

fn rewritten(expr: &mut Expr) -> Result<Option<Expr>, SqlError> {
    Ok(match expr {
        Expr::Collate { expr, collation } => match last_part(collation) {
            "C" | "POSIX" | "default" | "ucs_basic" => Some((**expr).clone()),
            other => {
                return Err(SqlError::new(
                    NOT_SUPPORTED,
                    format!("lakeview sorts text by bytes, as \"C\" does, and not as \"{other}\""),
                ));
            }
        },
        Expr::Function(call)
            if call.name.0.len() == 2 && call.name.0[0].to_string().eq_ignore_ascii_case("pg_catalog") =>
        {
            call.name.0.remove(0);
            None
        }
        Expr::BinaryOp { left, op: op @ (BinaryOperator::PGLikeMatch | BinaryOperator::PGNotLikeMatch), right } => {
            let negated = *op == BinaryOperator::PGNotLikeMatch;
            Some(Expr::Like { negated, any: false, expr: left.clone(), pattern: right.clone(), escape_char: None })
        }
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => in_list(left, right, false)?,
        Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } => in_list(left, right, true)?,
        // DataFusion would cut a bare numeric to ten places.
        Expr::Cast {
            expr,
            data_type: DataType::Numeric(ExactNumberInfo::None) | DataType::Decimal(ExactNumberInfo::None),
            ..
        } => quoted(expr).map(str::trim).filter(|text| text.parse::<f64>().is_ok_and(f64::is_finite)).map(|number| {
            let point = if number.contains(['.', 'e', 'E']) { "" } else { ".0" };
            Expr::value(Value::Number(format!("{number}{point}"), false))
        }),
        Expr::Cast { expr, data_type: DataType::Bytea, .. } => quoted(expr)
            .and_then(|text| text.strip_prefix("\\x"))
            .map(|digits| Expr::value(Value::HexStringLiteral(digits.to_owned()))),
        _ => None,
    })
}

/// `x = ANY ('{1,2}'::integer[])` is how PostgreSQL passes on `x IN (1, 2)`.
fn in_list(subject: &Expr, array: &Expr, negated: bool) -> Result<Option<Expr>, SqlError> {
    let (literal, element) = match array {
        Expr::Nested(inner) => return in_list(subject, inner, negated),
        Expr::Cast { expr, data_type: DataType::Array(ArrayElemTypeDef::SquareBracket(element, _)), .. } => {
            // A parameter brings a cast of its own.
            let inner = if let Expr::Cast { expr, .. } = &**expr { expr } else { expr };
            (&**inner, Some(element))
        }
        other => (other, None),
    };
    let elements = match quoted(literal) {
        Some(text) => array_elements(text)
            .ok_or_else(|| SqlError::new(BAD_TEXT, "malformed array literal; write it as '{a,b}'"))?,
        None if matches!(literal, Expr::Value(value) if value.value == Value::Null) => vec![None],
        None => return Ok(None),
    };
    let typed = |text: Option<String>| {
        let literal = Expr::value(text.map_or(Value::Null, Value::SingleQuotedString));
        element.into_iter().fold(literal, |literal, element| Expr::Cast {
            kind: CastKind::Cast,
            expr: Box::new(literal),
            data_type: (**element).clone(),
            array: false,
            format: None,
        })
    };
    Ok(Some(match elements.is_empty() {
        true => Expr::value(Value::Boolean(negated)),
        false => {
            Expr::InList { expr: Box::new(subject.clone()), list: elements.into_iter().map(typed).collect(), negated }
        }
    }))
}

/// The elements of a flat array as PostgreSQL writes it.
fn array_elements(literal: &str) -> Option<Vec<Option<String>>> {
    let inside = literal.trim().strip_prefix('{')?.strip_suffix('}')?;
    let (mut elements, mut characters) = (Vec::new(), inside.trim().chars().peekable());
    while characters.peek().is_some() {
        while characters.next_if(|c| c.is_whitespace()).is_some() {}
        let (is_quoted, mut text) = (characters.next_if_eq(&'"').is_some(), String::new());
        loop {
            match (characters.next(), is_quoted) {
                (Some('\\'), _) => text.push(characters.next()?),
                (Some('"'), true) => {
                    break characters.find(|c| !c.is_whitespace()).is_none_or(|c| c == ',').then_some(())?;
                }
                (Some(',') | None, false) => break,
                (Some('{' | '}' | '"'), false) | (None, true) => return None,
                (Some(character), _) => text.push(character),
            }
        }
        let text = if is_quoted { &text } else { text.trim_end() };
        elements.push((is_quoted || !text.eq_ignore_ascii_case("null")).then(|| text.to_owned()));
    }
    Some(elements)
}
