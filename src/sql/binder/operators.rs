//! Operators other than comparisons.

use datafusion::logical_expr::{Expr, Operator, binary_expr};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::comparison::repeated;
use super::overloads::no_overload;
use super::{Binder, Typed};
use crate::sql::Type;
use crate::sql::error::{Computed, unsupported};
use crate::sql::functions;
use crate::sql::types::Category;

pub fn symbol_of(operator: &BinaryOperator) -> String {
    match operator {
        BinaryOperator::PGCustomBinaryOperator(parts) => parts.last().cloned().unwrap_or_default(),
        other => other.to_string(),
    }
}

pub fn unknown_operator(symbol: &str) -> crate::sql::SqlError {
    unsupported(format_args!("the operator {symbol}"), "docs/queries.md lists those that it has")
}

impl Binder<'_> {
    pub(super) fn operator(&self, symbol: &str, left: Typed, right: Typed) -> Computed<Typed> {
        let is_number = |value: &Typed| value.kind.category() == Category::Number;
        let has_one_real = (left.kind == Type::Float4) != (right.kind == Type::Float4);
        match symbol {
            "||" => self.concatenation(left, right),
            "~~" | "~~*" | "!~~" | "!~~*" => self.like(symbol, left, right),
            "+" | "-" | "*" | "/" if has_one_real && is_number(&left) && is_number(&right) => {
                self.function(symbol, vec![self.convert(left, &Type::Float8)?, self.convert(right, &Type::Float8)?])
            }
            _ if functions::overloads(symbol).is_empty() => Err(unknown_operator(symbol)),
            _ => self.function(symbol, vec![left, right]),
        }
    }

    fn concatenation(&self, left: Typed, right: Typed) -> Computed<Typed> {
        let operands = [left, right].map(Typed::json_column_as_text);
        let are_all = |kind: Type| {
            operands.iter().any(|own| own.kind == kind)
                && operands.iter().all(|own| own.kind == kind || own.kind == Type::Unknown)
        };
        match [&operands[0].kind, &operands[1].kind] {
            [Type::Array(_), Type::Array(_) | Type::Unknown] | [Type::Unknown, Type::Array(_)] => {
                self.function("array_cat", operands.into())
            }
            [Type::Array(_), _] => self.function("array_append", operands.into()),
            [_, Type::Array(_)] => self.function("array_prepend", operands.into()),
            _ if are_all(Type::Jsonb) || are_all(Type::Bytea) => self.function("||", operands.into()),
            [Type::Text | Type::Unknown, _] | [_, Type::Text | Type::Unknown] => {
                let is_ascii = operands.iter().any(|operand| operand.is_ascii);
                let [left, right] = operands.map(|operand| self.convert(operand, &Type::Text));
                Ok(Typed { is_ascii, ..self.internal("||", &[left?, right?], Type::Text) })
            }
            _ => Err(no_overload("||", &operands)),
        }
    }

    /// DataFusion's own is faster for a constant pattern, and lets `_file` narrow the listing.
    fn like(&self, symbol: &str, text: Typed, pattern: Typed) -> Computed<Typed> {
        let mut operands = [text, pattern];
        self.overload(symbol, &mut operands)?;
        let is_ascii = operands.iter().any(|operand| operand.is_ascii);
        let [text, pattern] = operands.map(|operand| {
            let operand = Typed { is_ascii, ..self.known(operand)? };
            if symbol.ends_with('*') { self.function("lower", vec![operand]) } else { Ok(operand) }
        });
        let (text, pattern) = (text?, pattern?);
        let matches = match pattern.constant_text() {
            Some(plain) if !plain.contains('\\') => text.expr.like(pattern.expr),
            // It takes escapes for what they are not, so those go to our own.
            Some(escaped) => {
                let starts =
                    self.function("starts_with", vec![repeated(&text)?, Typed::text(&fixed_start(escaped))])?;
                binary_expr(starts.expr, Operator::And, self.function("~~", vec![text, pattern])?.expr)
            }
            None => self.function("~~", vec![text, pattern])?.expr,
        };
        Ok(Typed::boolean(if symbol.starts_with('!') { Expr::Not(Box::new(matches)) } else { matches }))
    }
}

/// What every text that is like the pattern begins with.
fn fixed_start(pattern: &str) -> String {
    let mut characters = pattern.chars();
    let fixed = std::iter::from_fn(|| match characters.next()? {
        '%' | '_' => None,
        '\\' => characters.next(),
        character => Some(character),
    });
    fixed.collect()
}
