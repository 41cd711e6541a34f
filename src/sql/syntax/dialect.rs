//! `sqlparser`'s dialect for PostgreSQL, corrected where it reads a statement otherwise than PostgreSQL does, or not at all.

use std::any::TypeId;
use std::cell::Cell;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::build::{call, operation};
use super::syntax_error;
use crate::sql::SqlError;
use crate::sql::error::{Computed, unsupported};

type Parsed<T> = Result<T, ParserError>;

/// Leaves out white space, and mends the tokens that PostgreSQL cuts otherwise.
pub fn as_postgres_reads(written: Vec<TokenWithSpan>) -> Computed<Vec<TokenWithSpan>> {
    let mut tokens: Vec<TokenWithSpan> = Vec::with_capacity(written.len());
    for next in written.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_))) {
        let last = tokens.last_mut().map(|last| (last.span.end, &mut last.token));
        match (last, &next.token) {
            // Quoted texts on following lines are one.
            (Some((end, Token::SingleQuotedString(text))), Token::SingleQuotedString(more))
                if end.line < next.span.start.line =>
            {
                text.push_str(more);
            }
            // Such as 0o17, which would be 0 with an alias.
            (Some((end, Token::Number(digits, _))), Token::Word(word))
                if end == next.span.start && word.quote_style.is_none() =>
            {
                digits.push_str(&word.value);
            }
            // `0x1F` is a number, and `X'1F'` a string of bits.
            (_, Token::HexStringLiteral(digits))
                if next.span.end.column == next.span.start.column + digits.len() as u64 + 2 =>
            {
                tokens.push(TokenWithSpan::new(Token::Number(format!("0x{digits}"), false), next.span));
            }
            (Some((_, before)), sign @ (Token::Lt | Token::Gt)) if is_word(before, "using") => {
                *before = Token::make_keyword(if *sign == Token::Lt { "ASC" } else { "DESC" });
            }
            (before, word)
                if is_word(word, "table") && before.as_ref().is_none_or(|(_, before)| leads_to_query(before)) =>
            {
                let spelled = [Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")];
                tokens.extend(spelled.map(|token| TokenWithSpan::new(token, next.span)));
            }
            (_, Token::Number(_, true)) => {
                return Err(unsupported("a number with a letter after it", "put a space between them"));
            }
            // In `a>=-1` the sign is no part of the operator.
            (_, Token::CustomBinaryOperator(signs))
                if signs.ends_with(['+', '-']) && !signs.contains(|c| "~!@#%^&|`?".contains(c)) =>
            {
                let (operator, sign) = signs.split_at(signs.len() - 1);
                let parts =
                    Tokenizer::new(&Postgres::default(), &format!("{operator} {sign}")).tokenize_with_location();
                let parts = as_postgres_reads(parts.map_err(|error| syntax_error(error.into()))?)?;
                tokens.extend(parts.into_iter().map(|part| TokenWithSpan::new(part.token, next.span)));
            }
            _ => tokens.push(next),
        }
    }
    Ok(tokens)
}

fn leads_to_query(token: &Token) -> bool {
    matches!(token, Token::LParen | Token::RParen | Token::SemiColon)
        || ["union", "intersect", "except", "all", "distinct", "explain"].iter().any(|word| is_word(token, word))
}

/// PostgreSQL's syntax that the parser lacks: its tokens, with `_` for any one, and what to write instead.
const LACKING: [(&str, &str); 14] = [
    ("exclude current row", "subtract the row's own value"),
    ("exclude ties", "subtract the aggregate of the peers"),
    ("exclude group", "subtract the aggregate of the peers"),
    ("exclude no others", "leave it out"),
    ("search _ first", "carry a depth or a path in a column"),
    ("cycle _ set", "carry the path in an array, and test it with <> ALL"),
    ("rows from", "join the functions WITH ORDINALITY"),
    ("variadic", "give the elements one by one"),
    ("is json", "match the text with a pattern, and cast it"),
    ("at local", "write AT TIME ZONE"),
    (") . *", "name the fields"),
    ("fetch _ (", "write LIMIT"),
    ("using ( _ ) as", "give the tables aliases"),
    ("json_object ( _ :", "use json_build_object"),
];

/// For a statement that could not be parsed.
pub fn lacking_syntax(tokens: &[TokenWithSpan]) -> Option<SqlError> {
    let is_in = |pattern: &str| {
        let fits =
            |(token, wanted): (&TokenWithSpan, &str)| wanted == "_" || token.to_string().eq_ignore_ascii_case(wanted);
        tokens.windows(pattern.split(' ').count()).any(|run| run.iter().zip(pattern.split(' ')).all(fits))
    };
    let (pattern, instead) = LACKING.iter().find(|(pattern, _)| is_in(pattern))?;
    Some(unsupported(pattern.replace(" _", " …").to_uppercase(), instead))
}

#[derive(Debug, Default)]
pub struct Postgres {
    /// How often the parser has begun an expression. Where one fails it goes back and tries another reading, and in nested
    /// ones that takes exponential time.
    attempts: Cell<usize>,
    most_attempts: usize,
}

impl Postgres {
    pub fn for_tokens(count: usize) -> Self {
        Self { attempts: Cell::new(0), most_attempts: 4 * count + 20_000 }
    }

    pub fn has_given_up(&self) -> bool {
        self.attempts.get() > self.most_attempts
    }
}

const STANDARD: PostgreSqlDialect = PostgreSqlDialect {};

/// A sign binds more tightly than `COLLATE`, `AT TIME ZONE` and `^`.
const SIGN_PRECEDENCE: u8 = 125;

macro_rules! as_standard {
    ($($method:ident($($argument:ident: $kind:ty)?) -> $returns:ty;)* @supports $($flag:ident)*) => {
        $(fn $method(&self, $($argument: $kind)?) -> $returns { STANDARD.$method($($argument)?) })*
        $(fn $flag(&self) -> bool { STANDARD.$flag() })*
    };
}

fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
}

fn takes_word(parser: &mut Parser, word: &str) -> bool {
    let is_next = is_word(&parser.peek_token_ref().token, word);
    if is_next {
        parser.advance_token();
    }
    is_next
}

impl Dialect for Postgres {
    fn dialect(&self) -> TypeId {
        STANDARD.dialect()
    }

    as_standard! {
        identifier_quote_style(name: &str) -> Option<char>;
        is_delimited_identifier_start(character: char) -> bool;
        is_identifier_start(character: char) -> bool;
        is_identifier_part(character: char) -> bool;
        is_custom_operator_part(character: char) -> bool;
        is_reserved_for_identifier(keyword: Keyword) -> bool;
        prec_value(precedence: Precedence) -> u8;
        @supports
        allow_extract_custom allow_extract_single_quotes supports_array_typedef_with_brackets
        supports_bitwise_shift_operators supports_empty_projections supports_explain_with_utility_options
        supports_filter_during_aggregation supports_group_by_expr supports_interval_options supports_listen_notify
        supports_nested_comments supports_notnull_operator
        supports_numeric_literal_underscores supports_string_escape_constant supports_unicode_string_literal
        supports_geometric_types
    }

    fn supports_named_fn_args_with_assignment_operator(&self) -> bool {
        true
    }

    /// PostgreSQL nests `a JOIN b JOIN c ON … ON …`.
    fn supports_left_associative_joins_without_parens(&self) -> bool {
        false
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Parsed<u8>> {
        match &parser.peek_token_ref().token {
            token if is_word(token, "isnull") => Some(Ok(self.prec_value(Precedence::Is))),
            Token::Tilde
            | Token::TildeAsterisk
            | Token::ExclamationMarkTilde
            | Token::ExclamationMarkTildeAsterisk
            | Token::DoubleTilde
            | Token::DoubleTildeAsterisk
            | Token::ExclamationMarkDoubleTilde
            | Token::ExclamationMarkDoubleTildeAsterisk => Some(Ok(self.prec_value(Precedence::PgOther))),
            token if is_word(token, "operator") && parser.peek_nth_token_ref(1).token == Token::LParen => {
                Some(Ok(self.prec_value(Precedence::PgOther)))
            }
            token if is_word(token, "similar") && !is_word(&parser.peek_nth_token_ref(1).token, "to") => Some(Ok(0)),
            token if is_word(token, "overlaps") => Some(Ok(SIGN_PRECEDENCE)),
            _ => STANDARD.get_next_precedence(parser),
        }
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed<Expr>> {
        self.attempts.update(|attempts| attempts + 1);
        if self.has_given_up() {
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        let other = self.prec_value(Precedence::PgOther);
        let [first, second] = parser.peek_tokens_ref();
        let (op, precedence) = match (&first.token, &second.token) {
            (Token::Minus, _) => (UnaryOperator::Minus, SIGN_PRECEDENCE),
            (Token::Plus, _) => (UnaryOperator::Plus, SIGN_PRECEDENCE),
            (Token::Tilde, _) => (UnaryOperator::BitwiseNot, other),
            (Token::AtSign, _) => (UnaryOperator::PGAbs, other),
            (Token::PGSquareRoot, _) => (UnaryOperator::PGSquareRoot, other),
            (Token::PGCubeRoot, _) => (UnaryOperator::PGCubeRoot, other),
            (name, Token::LParen) if is_word(name, "values") => return Some(parser.parse_query().map(Expr::Subquery)),
            (name, Token::LParen) if is_word(name, "interval") => return Some(interval_with_places(parser)),
            (name, Token::LParen) if is_word(name, "trim") => return Some(trim(parser)),
            (name, Token::LParen) if is_word(name, "substring") => return Some(substring(parser)),
            _ => return None,
        };
        parser.advance_token();
        Some(parser.parse_subexpr(precedence).map(|operand| Expr::UnaryOp { op, expr: Box::new(operand) }))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed<Expr>> {
        infix(parser, left, precedence).transpose()
    }
}

/// Such as `interval(1) '1.25 seconds'`.
fn interval_with_places(parser: &mut Parser) -> Parsed<Expr> {
    let kind = parser.parse_data_type()?;
    Ok(super::build::cast(Expr::Value(parser.parse_value()?), kind))
}

fn trim(parser: &mut Parser) -> Parsed<Expr> {
    parser.advance_token();
    parser.advance_token();
    let name = match parser.parse_one_of_keywords(&[Keyword::BOTH, Keyword::LEADING, Keyword::TRAILING]) {
        Some(Keyword::LEADING) => "ltrim",
        Some(Keyword::TRAILING) => "rtrim",
        _ => "btrim",
    };
    let mut arguments = if parser.peek_keyword(Keyword::FROM) {
        Vec::new()
    } else {
        parser.parse_comma_separated(Parser::parse_expr)?
    };
    if parser.parse_keyword(Keyword::FROM) {
        arguments.splice(..0, parser.parse_comma_separated(Parser::parse_expr)?);
    }
    parser.expect_token(&Token::RParen).map(|_| call(name, arguments))
}

fn substring(parser: &mut Parser) -> Parsed<Expr> {
    parser.advance_token();
    parser.advance_token();
    let mut arguments = parser.parse_comma_separated(Parser::parse_expr)?;
    let mut start = None;
    let mut count = None;
    while let Some(word) =
        parser.parse_one_of_keywords(&[Keyword::FROM, Keyword::SIMILAR, Keyword::FOR, Keyword::ESCAPE])
    {
        *if matches!(word, Keyword::FROM | Keyword::SIMILAR) { &mut start } else { &mut count } =
            Some(parser.parse_expr()?);
    }
    arguments.extend(start.or_else(|| count.is_some().then(|| super::build::number(1))).into_iter().chain(count));
    parser.expect_token(&Token::RParen).map(|_| call("substring", arguments))
}

fn negated_if(is_negated: bool, condition: Expr) -> Expr {
    if is_negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(condition) } } else { condition }
}

fn infix(parser: &mut Parser, left: &Expr, precedence: u8) -> Parsed<Option<Expr>> {
    use Keyword::{BETWEEN, COLLATE, DISTINCT, FROM, ILIKE, IS, LIKE, NOT, SIMILAR, TO};
    let left = || Box::new(left.clone());
    if takes_word(parser, "isnull") {
        return Ok(Some(Expr::IsNull(left())));
    } else if parser.parse_keyword(COLLATE) {
        return Ok(Some(Expr::Collate { expr: left(), collation: parser.parse_object_name(false)? }));
    } else if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
        return Ok(Some(Expr::IsDistinctFrom(left(), Box::new(parser.parse_subexpr(precedence)?))));
    } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
        return Ok(Some(Expr::IsNotDistinctFrom(left(), Box::new(parser.parse_subexpr(precedence)?))));
    }
    let is_negated = parser.peek_keyword(NOT);
    let mut takes = |words: &[Keyword]| parser.parse_keywords(&[&[NOT][..is_negated.into()], words].concat());
    let (op, escaper) = match is_negated {
        _ if takes(&[BETWEEN]) => {
            return between(parser, *left(), precedence).map(|within| Some(negated_if(is_negated, within)));
        }
        false if takes(&[LIKE]) => (BinaryOperator::PGLikeMatch, "like_escape"),
        true if takes(&[LIKE]) => (BinaryOperator::PGNotLikeMatch, "like_escape"),
        false if takes(&[ILIKE]) => (BinaryOperator::PGILikeMatch, "like_escape"),
        true if takes(&[ILIKE]) => (BinaryOperator::PGNotILikeMatch, "like_escape"),
        false if takes(&[SIMILAR, TO]) => (BinaryOperator::PGRegexMatch, "similar_to_escape"),
        true if takes(&[SIMILAR, TO]) => (BinaryOperator::PGRegexNotMatch, "similar_to_escape"),
        _ => return Ok(None),
    };
    let is_like = escaper == "like_escape";
    if is_like && let Some(quantifier) = parser.parse_one_of_keywords(&[Keyword::ANY, Keyword::SOME, Keyword::ALL]) {
        let right = Box::new(parser.parse_prefix()?);
        return Ok(Some(match quantifier {
            Keyword::ALL => Expr::AllOp { left: left(), compare_op: op, right },
            _ => Expr::AnyOp { left: left(), compare_op: op, right, is_some: false },
        }));
    }
    let pattern = parser.parse_subexpr(precedence)?;
    let escape = parser.parse_keyword(Keyword::ESCAPE).then(|| parser.parse_subexpr(precedence)).transpose()?;
    let pattern =
        if is_like && escape.is_none() { pattern } else { call(escaper, [pattern].into_iter().chain(escape)) };
    Ok(Some(operation(*left(), op, pattern)))
}

fn between(parser: &mut Parser, subject: Expr, precedence: u8) -> Parsed<Expr> {
    let is_symmetric = takes_word(parser, "symmetric");
    takes_word(parser, "asymmetric");
    let low = parser.parse_subexpr(STANDARD.prec_value(Precedence::UnaryNot))?;
    parser.expect_keyword(Keyword::AND)?;
    let high = parser.parse_subexpr(precedence)?;
    let within = |subject, low, high| Expr::Between {
        expr: Box::new(subject),
        negated: false,
        low: Box::new(low),
        high: Box::new(high),
    };
    Ok(match is_symmetric {
        true => call("between_symmetric", [subject, low, high]),
        false => within(subject, low, high),
    })
}
