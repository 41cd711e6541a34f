//! A statement with its parameters' values. Handles and tickets hold all of it, so the agent keeps nothing for a client,
//! and each call is checked against the grants of whoever makes it.

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast_with_options;
use arrow::datatypes::{Field, Schema, SchemaRef};
use bytes::Bytes;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::tokenizer::Token;
use futures::{StreamExt, TryStreamExt};
use pgwire::api::Type;
use serde::{Deserialize, Serialize};

use crate::cells::{STRICT, conformed};
use crate::doors::encoding::wire_type;
use crate::doors::parameters;
use crate::sql::error::{PROTOCOL_VIOLATION, TOO_COMPLEX};
use crate::sql::{self, Rows, Session, SqlError, Zone, syntax};

const MOST_BINDINGS: usize = 1000;

/// PostgreSQL's type and text.
type Value = (u32, Option<String>);

#[derive(Serialize, Deserialize)]
pub struct Statement {
    sql: String,
    /// The statement runs once for each.
    bindings: Vec<Vec<Value>>,
}

impl Statement {
    pub fn new(sql: String) -> Self {
        Self { sql, bindings: vec![Vec::new()] }
    }

    pub fn from_handle(handle: &[u8]) -> Result<Self, SqlError> {
        serde_json::from_slice(handle).map_err(|_| SqlError::new(PROTOCOL_VIOLATION, "the handle is not lakeview's"))
    }

    pub fn handle(&self) -> Bytes {
        serde_json::to_vec(self).unwrap_or_default().into()
    }

    pub fn bind(&mut self, batches: &[RecordBatch]) -> Result<(), SqlError> {
        if batches.iter().map(RecordBatch::num_rows).sum::<usize>() > MOST_BINDINGS {
            return Err(SqlError::new(
                TOO_COMPLEX,
                format!("a statement takes {MOST_BINDINGS} rows of parameters at a time"),
            ));
        }
        self.bindings.clear();
        for batch in batches {
            let mut rows = vec![Vec::new(); batch.num_rows()];
            for column in batch.columns() {
                let kind = sql::Type::nearest(column.data_type());
                let texts =
                    sql::output::texts(&cast_with_options(column, &kind.arrow(), &STRICT)?, &kind, &Zone::default())?;
                for (row, text) in rows.iter_mut().zip(texts.as_string::<i32>()) {
                    row.push((wire_type(&kind).oid(), text.map(str::to_owned)));
                }
            }
            self.bindings.extend(rows);
        }
        Ok(())
    }

    /// Parameters may be written `$1` or `?`.
    fn parse(&self) -> Result<ast::Statement, SqlError> {
        let mut tokens = Vec::new();
        for token in syntax::only_statement(&self.sql)? {
            // To PostgreSQL, `>=?` is one operator.
            match if let Token::CustomBinaryOperator(signs) = &token.token { signs.strip_suffix('?') } else { None } {
                Some(signs) => tokens.extend(syntax::only_statement(&format!("{signs} ?"))?),
                None => tokens.push(token),
            }
        }
        for (mark, number) in tokens.iter_mut().filter(|token| token.token == Token::Question).zip(1..) {
            mark.token = Token::Placeholder(format!("${number}"));
        }
        syntax::parse(tokens)
    }

    /// The columns, and the parameters, as they seem before any value is known.
    pub async fn describe(&self, session: &Session) -> Result<(SchemaRef, Schema), SqlError> {
        let query = self.parse()?;
        let types = parameters::types(session, &query, Vec::new()).await?;
        let mut fields = Vec::new();
        for (kind, number) in types.iter().zip(1..) {
            let kind =
                parameters::sql_type(kind)?.and_then(|written| sql::type_named(&written)).unwrap_or(sql::Type::Text);
            fields.push(Field::new(format!("${number}"), kind.with_fixed_scales().arrow(), true));
        }
        Ok((parameters::columns(session, &query, &types).await?, Schema::new(fields)))
    }

    fn bound(&self, values: &[Value]) -> Result<ast::Statement, SqlError> {
        let typed = |(oid, text): &Value| parameters::typed(text.clone(), &Type::from_oid(*oid).unwrap_or(Type::TEXT));
        let mut query = self.parse()?;
        parameters::substitute(&mut query, &values.iter().map(typed).collect::<Result<Vec<_>, _>>()?).map(|()| query)
    }

    pub async fn schema(&self, session: &Session) -> Result<SchemaRef, SqlError> {
        let Some(first) = self.bindings.first() else { return Ok(self.describe(session).await?.0) };
        Ok(session.plan(self.bound(first)?).await?.schema)
    }

    pub async fn run(self, session: Session) -> Result<(SchemaRef, Rows), SqlError> {
        let (schema, session) = (self.schema(&session).await?, std::sync::Arc::new(session));
        let results = futures::stream::iter(0..self.bindings.len()).then(move |run| {
            let (session, query) = (session.clone(), self.bound(&self.bindings[run]));
            async move { session.plan(query?).await.map(|plan| session.run(plan)) }
        });
        let described = schema.clone();
        Ok((schema, results.try_flatten().map(move |batch| Ok(conformed(&batch?, &described)?)).boxed()))
    }
}
