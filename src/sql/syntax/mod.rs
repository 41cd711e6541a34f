//! Parses SQL as PostgreSQL writes it, within bounds, and admits only statements that read.

pub mod build;
mod dialect;

use datafusion::sql::sqlparser::ast::{DataType, Statement};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use self::dialect::Postgres;
use super::error::{READ_ONLY, SYNTAX, SqlError, TOO_COMPLEX};

pub const MAX_SQL_BYTES: usize = 1 << 20;

/// A chain such as `a + b + c` is a tree as deep as it is long, and the planner recurses on it. Lists are flat, so
/// their literals and commas do not count.
const MAX_TOKENS: usize = 10_000;
/// Of brackets and `CASE`.
const MAX_NESTING: usize = 100;
/// The parser takes a few steps down for each such level. At its limit it may misread a statement rather than fail.
const MAX_RECURSION: usize = 10 * MAX_NESTING;
/// Of tokens that the parser may have to read again.
const MAX_REREADING: usize = 1_000_000;

/// Longer SQL takes more than a millisecond or so to read.
const SHORT_BYTES: usize = 16 << 10;
const SHORT_TOKENS: usize = 2000;

/// Lets the runtime's other tasks move to another thread meanwhile.
fn apart_if<T>(is_long: bool, work: impl FnOnce() -> T) -> T {
    if is_long { tokio::task::block_in_place(work) } else { work() }
}

pub fn syntax_error(error: ParserError) -> SqlError {
    match error {
        ParserError::RecursionLimitExceeded => {
            SqlError::new(TOO_COMPLEX, "the statement nests too deeply; simplify it")
        }
        ParserError::TokenizerError(problem) | ParserError::ParserError(problem) => {
            SqlError::new(SYNTAX, format!("syntax error: {problem}"))
        }
    }
}

/// The tokens of each statement, without white space and comments.
pub fn statements(sql: &str) -> Result<Vec<Vec<TokenWithSpan>>, SqlError> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(SqlError::new(TOO_COMPLEX, "the SQL is longer than 1 MiB; shorten it"));
    }
    let tokens =
        apart_if(sql.len() > SHORT_BYTES, || Tokenizer::new(&Postgres::default(), sql).tokenize_with_location());
    let tokens = tokens.map_err(|error| syntax_error(error.into()))?;
    let tokens = dialect::as_postgres_reads(tokens)?;
    let is_flat = |token: &Token| matches!(token, Token::Comma | Token::Number(..) | Token::SingleQuotedString(_));
    if tokens.iter().filter(|token| !is_flat(&token.token)).count() > MAX_TOKENS {
        return Err(SqlError::new(
            TOO_COMPLEX,
            format!("the SQL has more than {MAX_TOKENS} words and operators; shorten it"),
        ));
    }
    if nesting(&tokens) > MAX_NESTING {
        return Err(SqlError::new(TOO_COMPLEX, format!("the SQL nests more than {MAX_NESTING} deep; simplify it")));
    }
    Ok(tokens
        .split(|token| token.token == Token::SemiColon)
        .filter(|tokens| !tokens.is_empty())
        .map(<[_]>::to_vec)
        .collect())
}

fn nesting(tokens: &[TokenWithSpan]) -> usize {
    let depths = tokens.iter().scan(0usize, |depth, token| {
        *depth = match &token.token {
            Token::LParen | Token::LBracket => *depth + 1,
            Token::Word(word) if word.keyword == Keyword::CASE => *depth + 1,
            Token::RParen | Token::RBracket => depth.saturating_sub(1),
            Token::Word(word) if word.keyword == Keyword::END => depth.saturating_sub(1),
            _ => *depth,
        };
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

/// The parser takes each bracket of `FROM (((SELECT` for a subquery's first, and for a join's if that fails. So it may read
/// the query once for each, and nested ones multiply that.
fn rereading(tokens: &[TokenWithSpan]) -> usize {
    let mut outer_readings = Vec::new();
    let mut readings = 1usize;
    let mut brackets = 0;
    let mut total = 0usize;
    for token in tokens {
        match &token.token {
            Token::LParen => outer_readings.push(readings),
            Token::RParen => readings = outer_readings.pop().unwrap_or(1),
            Token::Word(word) if matches!(word.keyword, Keyword::SELECT | Keyword::WITH) => {
                readings = readings.saturating_mul(brackets.max(1))
            }
            _ => {}
        }
        brackets = if token.token == Token::LParen { brackets + 1 } else { 0 };
        total = total.saturating_add(readings - 1);
    }
    total
}

/// The tokens of SQL that must be one statement.
pub fn only_statement(sql: &str) -> Result<Vec<TokenWithSpan>, SqlError> {
    let [tokens] = statements(sql)?.try_into().map_err(|statements: Vec<_>| {
        SqlError::new(SYNTAX, format!("the SQL has {} statements; give exactly one", statements.len()))
    })?;
    Ok(tokens)
}

pub fn parse(tokens: Vec<TokenWithSpan>) -> Result<Statement, SqlError> {
    let rereading = rereading(&tokens);
    if rereading > MAX_REREADING {
        let problem = "too many subqueries in doubled brackets stand inside each other; name them in WITH";
        return Err(SqlError::new(TOO_COMPLEX, problem));
    }
    apart_if(tokens.len() + rereading > SHORT_TOKENS, || parse_statement(tokens))
}

fn parse_statement(tokens: Vec<TokenWithSpan>) -> Result<Statement, SqlError> {
    let postgres = Postgres::for_tokens(tokens.len());
    let mut parser = Parser::new(&postgres).with_recursion_limit(MAX_RECURSION).with_tokens_with_locations(tokens);
    let statement = parser.parse_statement().and_then(|statement| parser.expect_token(&Token::EOF).map(|_| statement));
    if postgres.has_given_up() {
        return Err(SqlError::new(
            TOO_COMPLEX,
            "the statement has a syntax error deep inside, or nests too deeply; try its parts alone",
        ));
    }
    statement.map_err(|error| dialect::lacking_syntax(&parser.into_tokens()).unwrap_or_else(|| syntax_error(error)))
}

pub fn parse_type(name: &str) -> Result<DataType, SqlError> {
    Parser::new(&Postgres::for_tokens(0))
        .try_with_sql(name)
        .and_then(|mut parser| parser.parse_data_type())
        .map_err(syntax_error)
}

pub fn read_only() -> SqlError {
    SqlError::new(READ_ONLY, "lakeview is read-only, and runs only SELECT, EXPLAIN, DESCRIBE and SHOW")
}
