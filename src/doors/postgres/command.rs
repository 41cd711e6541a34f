//! Tells queries from the statements that only steer a session: transactions, cursors and settings.

use datafusion::sql::sqlparser::ast::{DataType, Expr, Statement};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{catalog, copy};
use crate::sql::error::{NOT_SUPPORTED, SYNTAX, unsupported};
use crate::sql::{Session, SqlError, syntax};

#[derive(Clone)]
pub enum Command {
    Query(Box<Statement>),
    Begin,
    Commit,
    Rollback,
    /// Nothing is written, so savepoints need no names: rolling back to any of them just ends the failed state.
    RollbackToSavepoint,
    Set {
        name: String,
        value: String,
        /// Whether it ends with the transaction.
        is_local: bool,
    },
    Prepare {
        name: String,
        types: Vec<DataType>,
        query: Box<Statement>,
    },
    Execute(String, Vec<Expr>),
    /// `COPY … TO STDOUT`
    Copy(Box<Statement>, copy::Format),
    Reset(String),
    Show(String),
    DiscardAll,
    /// `None` stands for all.
    Deallocate(Option<String>),
    Declare {
        name: String,
        binary: bool,
        holds: bool,
        query: Box<Statement>,
    },
    /// Without `sends` it is a `MOVE`.
    Fetch {
        name: String,
        count: usize,
        sends: bool,
    },
    Close(Option<String>),
    /// Does nothing, and answers with this tag.
    Acknowledge(&'static str),
}

/// A token as a keyword, a name or a value: unquoted words in lower case.
fn text(token: &TokenWithSpan) -> String {
    match &token.token {
        Token::Word(word) if word.quote_style.is_none() => word.value.to_lowercase(),
        Token::Word(word) => word.value.clone(),
        Token::SingleQuotedString(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn parse(sql: &str, session: &Session) -> Result<Vec<Command>, SqlError> {
    syntax::statements(sql)?.into_iter().map(|tokens| parse_one(tokens, session)).collect()
}

fn parse_one(tokens: Vec<TokenWithSpan>, session: &Session) -> Result<Command, SqlError> {
    use Command::*;
    let texts: Vec<String> = tokens.iter().take(32).map(text).collect();
    let words: Vec<&str> = texts.iter().map(String::as_str).collect();
    let unless_all = |name: &str| (name != "all").then(|| name.to_owned());
    Ok(match words[..] {
        ["begin", ..] | ["start", "transaction", ..] => Begin,
        ["rollback", ..] if words.contains(&"to") => RollbackToSavepoint,
        ["commit" | "end"] | ["commit" | "end", "work" | "transaction"] => Commit,
        ["rollback" | "abort"] | ["rollback" | "abort", "work" | "transaction"] => Rollback,
        ["savepoint", _] => Acknowledge("SAVEPOINT"),
        ["release", _] | ["release", "savepoint", _] => Acknowledge("RELEASE"),
        ["unlisten", _] => Acknowledge("UNLISTEN"),
        ["set", "transaction" | "constraints", ..] | ["set", "session", "characteristics", ..] => Acknowledge("SET"),
        ["set", "session", "authorization", user] => parse_set(&["role", user], false)?,
        ["set", "session" | "local", ref setting @ ..] | ["set", ref setting @ ..] => {
            parse_set(setting, words[1] == "local")?
        }
        ["prepare" | "execute" | "copy", ..] => match syntax::parse(tokens)? {
            Statement::Prepare { data_types, statement, .. } => {
                Prepare { name: words[1].into(), types: data_types, query: statement }
            }
            Statement::Execute { name: Some(_), parameters, .. } => Execute(words[1].into(), parameters),
            other => copy::parse(other).map(|(query, format)| Copy(Box::new(query), format))?,
        },
        ["reset", ref name @ ..] => Reset(setting_name(name)),
        ["show", "tables" | "columns", ..] => Query(catalog::parse_query(tokens, session)?),
        ["show", ref name @ ..] => Show(setting_name(name)),
        ["discard", "all"] => DiscardAll,
        ["discard", _] => Acknowledge("DISCARD"),
        ["deallocate", name] | ["deallocate", "prepare", name] => Deallocate(unless_all(name)),
        ["close", name] => Close(unless_all(name)),
        ["declare", name, ref rest @ ..] => {
            let options = rest.split(|word| *word == "for").next().filter(|options| options.len() < rest.len());
            let options =
                options.ok_or_else(|| SqlError::new(SYNTAX, "syntax error: write DECLARE name CURSOR FOR query"))?;
            let query = catalog::parse_query(tokens[options.len() + 3..].to_vec(), session)?;
            Declare { name: name.into(), binary: options.contains(&"binary"), holds: options.contains(&"with"), query }
        }
        [verb @ ("fetch" | "move"), ref direction @ .., name] => {
            let direction = direction.strip_suffix(&["from"]).or(direction.strip_suffix(&["in"])).unwrap_or(direction);
            let count = match direction.strip_prefix(&["forward"]).unwrap_or(direction) {
                [] | ["next"] => Some(1),
                ["all"] => Some(usize::MAX),
                [count] => count.parse().ok(),
                _ => None,
            };
            let count = count.ok_or_else(|| {
                SqlError::new(NOT_SUPPORTED, "cursors go only forwards; declare it again to start over")
            })?;
            Fetch { name: name.into(), count, sends: verb == "fetch" }
        }
        _ => Query(catalog::parse_query(tokens, session)?),
    })
}

fn setting_name(words: &[&str]) -> String {
    match words {
        ["time", "zone"] => "timezone".into(),
        ["names"] => "client_encoding".into(),
        ["transaction", "isolation", "level"] => "transaction_isolation".into(),
        _ => words.concat().to_lowercase(),
    }
}

fn parse_set(words: &[&str], is_local: bool) -> Result<Command, SqlError> {
    let (name, value) = match (words.iter().position(|word| ["=", "to"].contains(word)), words) {
        (_, ["time", "zone", "interval", ..]) => {
            return Err(unsupported("an interval as the time zone", "give its name, or a number of hours such as 5.5"));
        }
        (Some(sign), _) => (&words[..sign], &words[sign + 1..]),
        (None, ["time", "zone", ..]) => words.split_at(2),
        (None, ["names" | "role", _]) => words.split_at(1),
        _ => return Err(SqlError::new(SYNTAX, "syntax error: write SET name = value")),
    };
    Ok(Command::Set { name: setting_name(name), value: value.concat().replace(',', ", "), is_local })
}
