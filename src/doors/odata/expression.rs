//! `$filter`, `$orderby` and keys, read straight into syntax trees.
//!
//! In OData a comparison is never null: `null eq null` is true, and `null gt 1` is false.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator as Operator, DataType, Expr, OrderByExpr, TimezoneInfo, visit_expressions,
};

use super::model::EntitySet;
use super::tokens::{Kind, Term, Token, malformed, tokens, unsupported};
use crate::sql::error::TOO_COMPLEX;
use crate::sql::syntax::build::{boolean, call, cast, null, number, operation, quoted, sorted};
use crate::sql::{LIBRARY_SCHEMA, SqlError};

type Result<T> = std::result::Result<T, SqlError>;

const TIMESTAMP: DataType = DataType::Timestamp(None, TimezoneInfo::None);

const DEEPEST: usize = 100;
/// The literals of a list do not count.
const MOST_TERMS: usize = 2000;

/// The loosest first.
const OPERATORS: [&[(&str, Operator)]; 6] = [
    &[("or", Operator::Or)],
    &[("and", Operator::And)],
    &[("eq", Operator::Eq), ("ne", Operator::NotEq)],
    &[("gt", Operator::Gt), ("ge", Operator::GtEq), ("lt", Operator::Lt), ("le", Operator::LtEq)],
    &[("add", Operator::Plus), ("sub", Operator::Minus)],
    &[("mul", Operator::Multiply), ("div", Operator::Divide), ("mod", Operator::Modulo)],
];

pub struct Parser<'a> {
    set: &'a EntitySet,
    /// With their `@`.
    aliases: &'a BTreeMap<String, String>,
    rest: VecDeque<Token<'a>>,
    depth: usize,
    terms: usize,
}

fn too_complex() -> SqlError {
    SqlError::new(TOO_COMPLEX, format!("an expression may have {MOST_TERMS} terms, {DEEPEST} deep; simplify it"))
}

fn expect_kind(term: Term, kind: Kind) -> Result<Expr> {
    match term.kind.goes_with(kind) {
        true => Ok(term.expr),
        false => Err(malformed(format!("a value of the kind {:?} stands where {kind:?} is needed", term.kind))),
    }
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, set: &'a EntitySet, aliases: &'a BTreeMap<String, String>) -> Result<Self> {
        Ok(Self { set, aliases, rest: tokens(text)?.into(), depth: 0, terms: 0 })
    }

    pub fn condition(mut self) -> Result<Expr> {
        let condition = expect_kind(self.operation(0)?, Kind::Boolean)?;
        self.end().map(|()| condition)
    }

    /// Nulls are least.
    pub fn order(mut self) -> Result<Vec<OrderByExpr>> {
        let order = self.list(|parser| {
            let (key, descends) = (parser.operation(0)?.expr, !parser.takes("asc") && parser.takes("desc"));
            Ok(sorted(key, !descends))
        })?;
        self.end().map(|()| order)
    }

    /// What stands in the parentheses of `set(…)`, as a condition.
    pub fn key(mut self) -> Result<Expr> {
        let (set, mut missing) = (self.set, self.set.keys().collect::<Vec<_>>());
        let wrong = || {
            let names: Vec<String> = set.keys().map(|key| format!("{}=…", key.name)).collect();
            malformed(format!("write the key as {}({})", set.name, names.join(",")))
        };
        let parts = self.list(|parser| {
            let named = missing.iter().position(|key| parser.takes(&key.name) && parser.takes("="));
            let is_only_key = set.keys().count() == 1 && !missing.is_empty();
            let key = missing.remove(named.or(is_only_key.then_some(0)).ok_or_else(wrong)?);
            Ok(operation(key.column(), Operator::Eq, expect_kind(parser.term()?, Kind::of(key.field.data_type()))?))
        })?;
        self.end()?;
        parts.into_iter().reduce(|a, b| operation(a, Operator::And, b)).filter(|_| missing.is_empty()).ok_or_else(wrong)
    }

    fn takes(&mut self, word: &str) -> bool {
        self.rest.pop_front_if(|next| *next == Token::Word(word)).is_some()
    }

    fn expect(&mut self, word: &str) -> Result<()> {
        if self.takes(word) { Ok(()) } else { Err(self.surprise(word)) }
    }

    fn end(&self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.surprise("an operator")) }
    }

    fn surprise(&self, expected: &str) -> SqlError {
        match self.rest.front() {
            Some(Token::Word(word @ ("has" | "divby" | "/"))) => unsupported(format_args!("the operator {word}")),
            Some(Token::Word("'")) => malformed("a quote is not closed; write a quote within text as ''"),
            Some(Token::Word(word)) => malformed(format!("{word} stands where {expected} is expected")),
            Some(Token::Literal(_)) => malformed(format!("a literal stands where {expected} is expected")),
            None => malformed(format!("the expression ends where {expected} is expected")),
        }
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.takes(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn operation(&mut self, level: usize) -> Result<Term> {
        let Some(operators) = OPERATORS.get(level) else { return self.member() };
        let mut left = self.operation(level + 1)?;
        while let Some((_, operator)) = operators.iter().find(|(word, _)| self.takes(word)) {
            left = combine(left, operator.clone(), self.operation(level + 1)?)?;
        }
        Ok(left)
    }

    fn member(&mut self) -> Result<Term> {
        let subject = self.term()?;
        if !self.takes("in") {
            return Ok(subject);
        }
        self.expect("(")?;
        let listed = self.list(|parser| match parser.rest.pop_front_if(|next| matches!(next, Token::Literal(_))) {
            Some(Token::Literal(literal)) => Ok(*literal),
            _ => parser.term(),
        })?;
        self.expect(")")?;
        let (mut values, mut has_null) = (Vec::new(), false);
        for value in listed.into_iter().filter(|value| !value.lies_just_after) {
            has_null |= value.kind == Kind::Null;
            let value = (value.kind != Kind::Null).then(|| expect_kind(beside(value, subject.kind), subject.kind));
            values.extend(value.transpose()?);
        }
        let listed = |list| Expr::InList { expr: subject.expr.clone().into(), list, negated: false };
        let found = match (values.is_empty(), has_null) {
            (true, true) => Expr::IsNull(subject.expr.clone().into()),
            (true, false) => boolean(false),
            (false, true) => Expr::IsNotFalse(listed(values).into()),
            (false, false) if subject.may_be_null => Expr::IsTrue(listed(values).into()),
            (false, false) => listed(values),
        };
        Ok(Term::new(found, Kind::Boolean, false))
    }

    fn term(&mut self) -> Result<Term> {
        (self.depth, self.terms) = (self.depth + 1, self.terms + 1);
        if self.depth > DEEPEST || self.terms > MOST_TERMS {
            return Err(too_complex());
        }
        let surprise = self.surprise("a value");
        let term = match self.rest.pop_front() {
            Some(Token::Literal(literal)) => *literal,
            Some(Token::Word("(")) => {
                let inner = self.operation(0)?;
                self.expect(")").map(|()| inner)?
            }
            Some(Token::Word("not")) => {
                let operand = cast(expect_kind(self.member()?, Kind::Boolean)?, DataType::Boolean);
                Term::new(operation(operand, Operator::Eq, boolean(false)), Kind::Boolean, true)
            }
            Some(Token::Word("-")) => combine(
                Term::new(cast(number(0), DataType::BigInt(None)), Kind::Number, false),
                Operator::Minus,
                self.term()?,
            )?,
            Some(Token::Word(alias)) if alias.starts_with('@') => {
                let value = tokens(self.aliases.get(alias).map_or("null", String::as_str))?;
                let (rest, term) = (std::mem::replace(&mut self.rest, value.into()), self.operation(0)?);
                self.end()?;
                self.rest = rest;
                term
            }
            Some(Token::Word(word)) if word.starts_with('$') => return Err(unsupported(word)),
            Some(Token::Word(name)) if name.starts_with(|first: char| first.is_alphabetic() || first == '_') => {
                match self.takes("(") {
                    true => self.call(name)?,
                    false => {
                        let property = self.set.property(name)?;
                        Term::new(property.column(), Kind::of(property.field.data_type()), !property.is_key)
                    }
                }
            }
            _ => return Err(surprise),
        };
        self.depth -= 1;
        Ok(term)
    }

    fn call(&mut self, name: &str) -> Result<Term> {
        use Kind::{Boolean, Instant, Number, Text, Time};
        let (takes, gives): (&[Kind], Kind) = match name {
            "contains" | "startswith" | "endswith" => (&[Text, Text], Boolean),
            "length" => (&[Text], Number),
            "indexof" => (&[Text, Text], Number),
            "substring" => (&[Text, Number, Number], Text),
            "tolower" | "toupper" | "trim" => (&[Text], Text),
            "concat" => (&[Text, Text], Text),
            "year" | "month" | "day" | "hour" | "minute" | "second" => (&[Instant], Number),
            "date" => (&[Instant], Instant),
            "time" => (&[Instant], Time),
            "now" => (&[], Instant),
            "round" | "floor" | "ceiling" => (&[Number], Number),
            _ => return Err(unsupported(format_args!("the function {name}"))),
        };
        let given = if takes.is_empty() { Vec::new() } else { self.list(|parser| parser.operation(0))? };
        self.expect(")")?;
        if given.len() != takes.len() && (name, given.len()) != ("substring", 2) {
            return Err(malformed(format!("{name} takes {} arguments", takes.len())));
        } else if given.iter().any(|argument| argument.kind == Kind::Null) {
            return Ok(Term::new(null(), Kind::Null, true));
        }
        let may_be_null = given.iter().any(|argument| argument.may_be_null);
        let of_clock = matches!(name, "hour" | "minute" | "second");
        let checked = given.into_iter().zip(takes).map(|(argument, kind)| match argument.kind {
            Time if of_clock => Ok(argument.expr),
            _ => expect_kind(argument, *kind),
        });
        let mut arguments = checked.collect::<Result<VecDeque<_>>>()?;
        let [a, b, c] = [(); 3].map(|()| arguments.pop_front());
        let [a, b] = [a, b].map(|argument| argument.unwrap_or_else(null));
        let whole = |number| cast(number, DataType::Int(None));
        let from_one = |place| whole(operation(place, Operator::Plus, number(1)));
        // Where OData's function is not PostgreSQL's, it is DataFusion's.
        let library = |name: &str, arguments: Vec<Expr>| call(&format!("{LIBRARY_SCHEMA}.{name}"), arguments);
        let expr = match name {
            "contains" => library("contains", vec![a, b]),
            "startswith" => call("starts_with", [a, b]),
            "endswith" => library("ends_with", vec![a, b]),
            "indexof" => operation(call("strpos", [a, b]), Operator::Minus, number(1)),
            "substring" => call("substr", [a, from_one(b)].into_iter().chain(c.map(whole))),
            "tolower" => library("lower", vec![a]),
            "toupper" => library("upper", vec![a]),
            "trim" => call("btrim", [a, quoted(('\0'..='\u{3000}').filter(|c| c.is_whitespace()).collect::<String>())]),
            "concat" => operation(a, Operator::StringConcat, b),
            "date" => cast(a, DataType::Date),
            "time" => cast(cast(a, TIMESTAMP), DataType::Time(None, TimezoneInfo::None)),
            "now" => cast(call("now", []), TIMESTAMP),
            "round" => library("round", vec![a]),
            "length" | "floor" | "ceiling" => call(name, [a]),
            part => whole(call("floor", [call("date_part", [quoted(part), a])])),
        };
        Ok(Term::new(expr, gives, may_be_null))
    }
}

fn is_constant(expr: &Expr) -> bool {
    visit_expressions(expr, |part| {
        if let Expr::Identifier(_) = part { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .is_continue()
}

/// Beside a `Single`, a number is one too, so that `0.1` finds the value that was sent as `0.1`.
fn beside(term: Term, other: Kind) -> Term {
    match (term.kind, other) {
        (Kind::Number, Kind::Single) if is_constant(&term.expr) => {
            Term { expr: cast(term.expr, DataType::Real), kind: Kind::Single, ..term }
        }
        _ => term,
    }
}

fn combine(left: Term, operator: Operator, right: Term) -> Result<Term> {
    use Operator::*;
    let (kinds, may_be_null) = ([left.kind, right.kind], left.may_be_null || right.may_be_null);
    let (left, right) = (beside(left, kinds[1]), beside(right, kinds[0]));
    if let Some(swapped) = mirrored(&operator).filter(|_| left.lies_just_after && !right.lies_just_after) {
        return combine(right, swapped, left);
    }
    let (expr, kind, may_be_null) = match operator {
        And | Or => {
            let [a, b] = [left, right].map(|side| match side.kind {
                Kind::Null => Ok(null()),
                _ => expect_kind(side, Kind::Boolean),
            });
            (operation(a?, operator, b?), Kind::Boolean, may_be_null)
        }
        Plus | Minus | Multiply | Divide | Modulo => {
            let (a, b) = (expect_kind(left, Kind::Number)?, expect_kind(right, Kind::Number)?);
            match kinds.contains(&Kind::Null) {
                true => (null(), Kind::Null, true),
                false => (operation(a, operator, b), Kind::Number, may_be_null),
            }
        }
        _ => (compare(left, operator, right)?, Kind::Boolean, false),
    };
    Ok(Term::new(expr, kind, may_be_null))
}

fn compare(left: Term, operator: Operator, right: Term) -> Result<Expr> {
    use Operator::*;
    let (both_may_be_null, may_be_null) =
        (left.may_be_null && right.may_be_null, left.may_be_null || right.may_be_null);
    let operator = match (&operator, right.lies_just_after) {
        (Eq | NotEq, true) => return expect_kind(right, left.kind).map(|_| boolean(operator == NotEq)),
        (GtEq, true) => Gt,
        (Lt, true) => LtEq,
        _ => operator,
    };
    let (b, a) = (expect_kind(right, left.kind)?, left.expr);
    let both = |a: &Expr, b: &Expr| operation(Expr::IsNull(a.clone().into()), And, Expr::IsNull(b.clone().into()));
    Ok(match operator {
        // Only this form lets `_file` narrow the listing.
        _ if !may_be_null => operation(a, operator, b),
        Eq => Expr::IsNotDistinctFrom(a.into(), b.into()),
        NotEq => Expr::IsDistinctFrom(a.into(), b.into()),
        GtEq | LtEq if both_may_be_null => {
            let twice = operation(both(&a, &b), Or, Expr::IsTrue(operation(a, operator, b).into()));
            let mut budget = 0..MOST_TERMS;
            let counted = visit_expressions(&twice, |_| {
                budget.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(()))
            });
            if counted.is_break() { return Err(too_complex()) } else { twice }
        }
        _ => Expr::IsTrue(operation(a, operator, b).into()),
    })
}

/// The comparison that holds with the operands changed over.
fn mirrored(operator: &Operator) -> Option<Operator> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    [Eq, NotEq, Lt, LtEq, Gt, GtEq]
        .iter()
        .zip([Eq, NotEq, Gt, GtEq, Lt, LtEq])
        .find_map(|(own, other)| (own == operator).then_some(other))
}
