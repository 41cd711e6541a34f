//! `pg_catalog`, as one user sees it.
//!
//! `datafusion-pg-catalog` gives the tables that are the same in every database, such as `pg_type`. `tables` gives those
//! that tell of the views, `functions` what clients call on them, and `rewrite` brings clients' queries within DataFusion's
//! reach.

mod functions;
mod rewrite;
mod tables;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::Statement;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;

pub use tables::table_oid;

use crate::catalog::User;
use crate::doors::access::{Access, Account, Views};
use crate::sql::{DATABASE, Output, Session, SqlError, syntax};

const PG_CATALOG: &str = "pg_catalog";

/// The rewriting trades exactness for an answer, so it gets only statements that read no view.
pub fn parse_query(tokens: Vec<TokenWithSpan>, session: &Session) -> Result<Box<Statement>, SqlError> {
    let is_about_catalog = tokens.iter().any(|token| match &token.token {
        Token::Word(word) => {
            let word = word.value.to_lowercase();
            word.starts_with("pg_")
                || rewrite::KEYWORDS.iter().any(|(keyword, _)| *keyword == word)
                || ["version", "information_schema"].contains(&&*word)
        }
        _ => false,
    });
    let mut statement = syntax::parse(tokens)?;
    if is_about_catalog && !session.reads_view(&statement) {
        rewrite::rewrite(&mut statement);
    }
    Ok(Box::new(statement))
}

pub async fn session(access: &Access, views: &Views, account: &Account) -> Result<Session, SqlError> {
    access.postgres_session(views, account, |session| with_catalog(session, &account.user)).await
}

async fn with_catalog(mut session: Session, user: &User) -> Result<Session, SqlError> {
    session.settings.output = Output::Postgres;
    let context = &session.context;
    datafusion_pg_catalog::setup_pg_catalog(context, DATABASE, EmptyContextProvider).map_err(|error| *error)?;
    let database = context.catalog(DATABASE).expect("a session has its database");
    let library = database.schema(PG_CATALOG).expect("it was just set up");
    let rows = Arc::new(tables::Rows::new(&session, &database.schema_names(), &library.table_names()));
    functions::register(context, user, &rows);
    let own = rows.as_tables(&*library).await?;
    database.register_schema(PG_CATALOG, Arc::new(Overlaid { library, own }))?;
    Ok(session)
}

#[derive(Debug)]
struct Overlaid {
    library: Arc<dyn SchemaProvider>,
    own: HashMap<&'static str, Arc<dyn TableProvider>>,
}

#[async_trait]
impl SchemaProvider for Overlaid {
    fn table_names(&self) -> Vec<String> {
        self.library.table_names()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        match self.own.get(name) {
            Some(table) => Ok(Some(table.clone())),
            None => self.library.table(name).await,
        }
    }

    fn table_exist(&self, name: &str) -> bool {
        self.library.table_exist(name)
    }
}
