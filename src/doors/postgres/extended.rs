//! The extended protocol: prepared statements, their parameters, and portals.

use arrow::datatypes::SchemaRef;
use datafusion::sql::sqlparser::ast::{Expr, Statement};
use pgwire::api::Type;
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete, PortalSuspended,
    TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::EmptyQueryResponse;

use super::command::{self, Command};
use super::connection::{Connection, Outcome};
use super::rows::{Cursor, description, is_binary, text_schema};
use crate::doors::parameters;
use crate::sql::SqlError;
use crate::sql::error::{PROTOCOL_VIOLATION, SYNTAX};
use crate::sql::syntax::build;

const MOST_PREPARED: usize = 10_000;

#[derive(Clone)]
pub struct Prepared {
    /// `None` for an empty statement.
    command: Option<Command>,
    parameters: Vec<Type>,
    /// A query's columns.
    schema: Option<SchemaRef>,
}

impl Prepared {
    /// For SQL's `EXECUTE`.
    pub fn with_values(&self, values: Vec<Expr>) -> Result<Statement, SqlError> {
        let (Some(Command::Query(query)), true) = (&self.command, values.len() == self.parameters.len()) else {
            return Err(SqlError::new(SYNTAX, format!("the statement takes {} parameters", self.parameters.len())));
        };
        let typed = values.into_iter().zip(&self.parameters).map(|(value, kind)| {
            Ok(parameters::sql_type(kind)?.into_iter().fold(Expr::Nested(Box::new(value)), build::cast))
        });
        let mut query = Statement::clone(query);
        parameters::substitute(&mut query, &typed.collect::<Result<Vec<_>, SqlError>>()?)?;
        Ok(query)
    }
}

pub struct Portal {
    /// With the parameters' values in place.
    statement: Prepared,
    formats: Vec<i16>,
    started: Option<Cursor>,
}

fn name(written: &Option<String>) -> &str {
    written.as_deref().unwrap_or_default()
}

fn no_such_portal(name: &str) -> SqlError {
    SqlError::new("34000", format!("portal \"{name}\" does not exist"))
}

impl Connection {
    pub(super) async fn parse(&mut self, parse: Parse) -> Result<(), SqlError> {
        let mut commands = command::parse(&parse.query, &self.session)?;
        if commands.len() > 1 {
            return Err(SqlError::new(SYNTAX, "cannot insert multiple commands into a prepared statement"));
        }
        let declared = parse.type_oids.iter().map(|oid| Type::from_oid(*oid).unwrap_or(Type::UNKNOWN)).collect();
        self.prepare(name(&parse.name), commands.pop(), declared).await?;
        self.wire.send(Backend::ParseComplete(ParseComplete::new()));
        Ok(())
    }

    pub(super) async fn prepare(
        &mut self,
        name: &str,
        command: Option<Command>,
        mut parameters: Vec<Type>,
    ) -> Result<(), SqlError> {
        if self.prepared.len() >= MOST_PREPARED {
            return Err(SqlError::new(
                "54000",
                format!("a connection may have {MOST_PREPARED} prepared statements; close some"),
            ));
        }
        let mut schema = None;
        if let Some(Command::Query(query) | Command::Declare { query, .. }) = &command {
            parameters = parameters::types(&self.session, query, parameters).await?;
            if matches!(command, Some(Command::Query(_))) {
                schema = Some(parameters::columns(&self.session, query, &parameters).await?);
            }
        } else if let Some(Command::Execute(other, _)) = &command {
            schema = self.statement(other)?.schema.clone();
        }
        self.prepared.insert(name.to_owned(), Prepared { command, parameters, schema });
        Ok(())
    }

    pub(super) fn statement(&self, name: &str) -> Result<&Prepared, SqlError> {
        self.prepared
            .get(name)
            .ok_or_else(|| SqlError::new("26000", format!("prepared statement \"{name}\" does not exist")))
    }

    pub(super) fn bind(&mut self, bind: &Bind) -> Result<(), SqlError> {
        self.check_room()?;
        let mut statement = self.statement(name(&bind.statement_name))?.clone();
        let (given, needed) = (bind.parameters.len(), statement.parameters.len());
        if given != needed {
            return Err(SqlError::new(
                PROTOCOL_VIOLATION,
                format!("{given} parameters are given, and the statement has {needed}"),
            ));
        }
        if let Some(Command::Query(query) | Command::Declare { query, .. }) = &mut statement.command {
            let values =
                (bind.parameters.iter().zip(&statement.parameters).enumerate()).map(|(index, (bytes, kind))| {
                    parameters::value(bytes.as_deref(), kind, is_binary(&bind.parameter_format_codes, index))
                });
            parameters::substitute(query, &values.collect::<Result<Vec<_>, _>>()?)?;
        }
        let portal = Portal { statement, formats: bind.result_column_format_codes.clone(), started: None };
        self.portals.insert(name(&bind.portal_name).to_owned(), portal);
        self.wire.send(Backend::BindComplete(BindComplete::new()));
        Ok(())
    }

    pub(super) fn describe(&mut self, describe: &Describe) -> Result<(), SqlError> {
        let (name, is_statement) = (name(&describe.name), describe.target_type == TARGET_TYPE_BYTE_STATEMENT);
        let (statement, formats) = match (self.portals.get(name), self.cursors.get(name)) {
            _ if is_statement => (self.statement(name)?, &[][..]),
            (Some(portal), _) => (&portal.statement, &portal.formats[..]),
            // A declared cursor is a portal too.
            (None, Some(declared)) => {
                self.wire.send(description(&self.session, &declared.cursor.schema, &[]));
                return Ok(());
            }
            (None, None) => return Err(no_such_portal(name)),
        };
        let schema = match &statement.command {
            Some(Command::Show(setting)) => Some(text_schema(setting)),
            Some(Command::Fetch { name, sends: true, .. }) => {
                self.cursors.get(name).map(|declared| declared.cursor.schema.clone())
            }
            _ => statement.schema.clone(),
        };
        let columns =
            schema.map_or(Backend::NoData(NoData::new()), |schema| description(&self.session, &schema, formats));
        if is_statement {
            let oids = statement
                .parameters
                .iter()
                .map(|kind| if *kind == Type::UNKNOWN { Type::TEXT.oid() } else { kind.oid() });
            self.wire.send(Backend::ParameterDescription(ParameterDescription::new(oids.collect())));
        }
        self.wire.send(columns);
        Ok(())
    }

    pub(super) async fn execute(&mut self, execute: &Execute) -> Result<(), SqlError> {
        let name = name(&execute.name);
        let mut portal = self.portals.remove(name).ok_or_else(|| no_such_portal(name))?;
        let outcome = match (portal.started.take(), portal.statement.command.take()) {
            (Some(cursor), _) => self.check_transaction().map(|()| Outcome::Rows(cursor))?,
            (None, Some(command)) => {
                self.run_command(command, portal.statement.schema.clone(), &portal.formats).await?
            }
            (None, None) => {
                self.wire.send(Backend::EmptyQueryResponse(EmptyQueryResponse::new()));
                return Ok(());
            }
        };
        match outcome {
            Outcome::Done(tag) => self.complete(tag),
            Outcome::Rows(mut cursor) => {
                let most = usize::try_from(execute.max_rows).ok().filter(|most| *most > 0).unwrap_or(usize::MAX);
                match cursor.advance(&mut self.wire, most, Some(&portal.formats)).await? {
                    count if count == most => self.wire.send(Backend::PortalSuspended(PortalSuspended::new())),
                    count => self.complete(format!("SELECT {count}")),
                }
                portal.started = Some(cursor);
                self.portals.insert(name.to_owned(), portal);
            }
        }
        Ok(())
    }

    pub(super) fn close(&mut self, close: &Close) -> Result<(), SqlError> {
        match close.target_type {
            TARGET_TYPE_BYTE_STATEMENT => drop(self.prepared.remove(name(&close.name))),
            _ => drop(self.portals.remove(name(&close.name))),
        }
        self.wire.send(Backend::CloseComplete(CloseComplete::new()));
        Ok(())
    }
}
