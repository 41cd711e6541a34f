//! All that a session of `postgres_fdw` needs apart: its text has the collation "C", as the foreign tables' columns have.
//!
//! Text that comes from no column, such as the labels of a `CASE`, sorts by the collation of the database that asks. That
//! one is unknown here, so such a sort is made only where collations agree.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;

use super::{Binder, Typed};
use crate::sql::Type;
use crate::sql::error::{Computed, unsupported};

impl Binder<'_> {
    /// A SQL view means the same to every client.
    pub(super) fn collates_as_c(&self) -> bool {
        self.session.settings.is_foreign_server && self.view_source.is_none()
    }

    pub(super) fn collate(&self, value: Typed, collation: &str) -> Computed<Typed> {
        let is_ascii = match collation {
            "C" | "POSIX" | "ucs_basic" => true,
            "default" | "pg_c_utf8" => false,
            other => {
                return Err(unsupported(
                    format_args!("the collation \"{other}\""),
                    "text sorts by its bytes, as under \"C\"",
                ));
            }
        };
        match value.kind.holds(|kind| matches!(kind, Type::Text | Type::Unknown)) {
            true => Ok(Typed { is_ascii, ..self.known(value)? }),
            false => self.expect(value.json_column_as_text(), &Type::Text, "COLLATE"),
        }
    }

    pub(super) fn check_collation(&self, key: &Typed) -> Computed<()> {
        if !self.collates_as_c() || key.kind != Type::Text || self.views.is_empty() || self.comes_from_column(&key.expr)
        {
            return Ok(());
        }
        match labels(&key.expr) {
            Some(labels) if labels.iter().all(|a| labels.iter().all(|b| sort_alike_everywhere(a, b))) => Ok(()),
            _ => Err(unsupported(
                "sorting text that comes from no column for postgres_fdw, whose collation it cannot know",
                "read the foreign table in a subquery that ends in OFFSET 0",
            )),
        }
    }

    fn comes_from_column(&self, text: &Expr) -> bool {
        let level = self.levels.last();
        let is_text = |part: &Expr| {
            level.is_some_and(|level| {
                level.scope.columns.iter().any(|own| own.value.expr == *part && own.value.kind == Type::Text)
            })
        };
        match text {
            Expr::Case(case) => case
                .when_then_expr
                .iter()
                .map(|(_, arm)| arm)
                .chain(&case.else_expr)
                .any(|arm| self.comes_from_column(arm)),
            Expr::Column(column) => {
                match level.and_then(|level| level.aggregates.iter().find(|own| own.name == column.name)) {
                    Some(aggregate) => aggregate.call.exists(|part| Ok(is_text(part))).unwrap_or(false),
                    None => is_text(text),
                }
            }
            Expr::ScalarFunction(call) => call.args.iter().any(|argument| self.comes_from_column(argument)),
            Expr::BinaryExpr(operation) => {
                self.comes_from_column(&operation.left) || self.comes_from_column(&operation.right)
            }
            _ => false,
        }
    }
}

/// All the texts that the value may be, if they are spelled out.
fn labels(value: &Expr) -> Option<Vec<&str>> {
    match value {
        Expr::Literal(constant, _) => Some(constant.try_as_str()?.into_iter().collect()),
        Expr::Case(case) => {
            let arms = case.when_then_expr.iter().map(|(_, arm)| arm).chain(&case.else_expr);
            Some(arms.map(|arm| labels(arm)).collect::<Option<Vec<_>>>()?.concat())
        }
        _ => None,
    }
}

/// Whether they first differ in two digits, or in two ASCII letters of one case.
fn sort_alike_everywhere(a: &str, b: &str) -> bool {
    let classes = [char::is_ascii_lowercase, char::is_ascii_uppercase, char::is_ascii_digit];
    let difference = a.chars().zip(b.chars()).find(|(a, b)| a != b);
    difference.is_none_or(|(a, b)| classes.iter().any(|is_in| is_in(&a) && is_in(&b)))
}
