//! Parses SQL as PostgreSQL writes it, within bounds, and admits only statements that read.

pub mod build;
mod dialect;

use datafusion::sql::sqlparser::ast::{DataType, Statement};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use self::dialect::Postgres;
use super::error::{READ_ONLY, SYNTAX, SqlError, TOO_COMPLEX};

pub const MAX_SQL_BYTES: usize = 1 << 20;

/// A chain such as `a + b + c` is a tree as deep as it is long, and the planner recurses on it. Lists are flat, so
/// their literals and commas do not count.
const MAX_TOKENS: usize = 10_000;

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
    let tokens = Tokenizer::new(&Postgres, sql).tokenize_with_location().map_err(|error| syntax_error(error.into()))?;
    let tokens = dialect::as_postgres_reads(tokens)?;
    let is_flat = |token: &Token| matches!(token, Token::Comma | Token::Number(..) | Token::SingleQuotedString(_));
    if tokens.iter().filter(|token| !is_flat(&token.token)).count() > MAX_TOKENS {
        return Err(SqlError::new(
            TOO_COMPLEX,
            format!("the SQL has more than {MAX_TOKENS} words and operators; shorten it"),
        ));
    }
    Ok(tokens
        .split(|token| token.token == Token::SemiColon)
        .filter(|tokens| !tokens.is_empty())
        .map(<[_]>::to_vec)
        .collect())
}

/// The tokens of SQL that must be one statement.
pub fn only_statement(sql: &str) -> Result<Vec<TokenWithSpan>, SqlError> {
    let [tokens] = statements(sql)?.try_into().map_err(|statements: Vec<_>| {
        SqlError::new(SYNTAX, format!("the SQL has {} statements; give exactly one", statements.len()))
    })?;
    Ok(tokens)
}

pub fn parse(tokens: Vec<TokenWithSpan>) -> Result<Statement, SqlError> {
    let mut parser = Parser::new(&Postgres).with_tokens_with_locations(tokens);
    let statement = parser.parse_statement().and_then(|statement| parser.expect_token(&Token::EOF).map(|_| statement));
    statement.map_err(|error| dialect::lacking_syntax(&parser.into_tokens()).unwrap_or_else(|| syntax_error(error)))
}

pub fn parse_type(name: &str) -> Result<DataType, SqlError> {
    Parser::new(&Postgres).try_with_sql(name).and_then(|mut parser| parser.parse_data_type()).map_err(syntax_error)
}

pub fn read_only() -> SqlError {
    SqlError::new(READ_ONLY, "lakeview is read-only, and runs only SELECT, EXPLAIN, DESCRIBE and SHOW")
}
