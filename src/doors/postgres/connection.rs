//! One client's conversation: its transaction state, settings and cursors, and the running of commands.

use std::collections::HashMap;
use std::sync::Arc;

use std::time::Duration;

use arrow::datatypes::SchemaRef;
use datafusion::sql::sqlparser::ast::Statement;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;
use pgwire::messages::{PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend};

use super::command::{self, Command};
use super::extended::{Portal, Prepared};
use super::rows::{Cursor, description, field_type};
use super::settings::Settings;
use super::wire::{CONNECTION_LOST, Wire};
use super::{catalog, copy};
use crate::doors::access::{Access, Account, Views};
use crate::doors::parameters;
use crate::sql::error::{NOT_SUPPORTED, PROTOCOL_VIOLATION};
use crate::sql::{Session, SqlError};

/// Each open result holds threads and rows.
const MOST_OPEN_RESULTS: usize = 128;

pub struct Connection {
    pub(super) wire: Wire,
    access: Arc<Access>,
    account: Arc<Account>,
    /// Those that the session is on.
    views: Arc<Views>,
    pub(super) session: Session,
    /// The most time that the configuration gives a query.
    query_time: Option<Duration>,
    pub(super) status: TransactionStatus,
    settings: Settings,
    /// The time zone that the client was last told.
    reported_zone: String,
    pub(super) prepared: HashMap<String, Prepared>,
    pub(super) portals: HashMap<String, Portal>,
    pub(super) cursors: HashMap<String, Declared>,
}

pub struct Declared {
    pub cursor: Cursor,
    binary: bool,
    /// Whether it outlasts its transaction.
    holds: bool,
    /// Whether that transaction has been committed.
    is_kept: bool,
}

/// What running a command gives.
pub enum Outcome {
    Done(String),
    /// Rows that are still to be sent.
    Rows(Cursor),
}

impl Connection {
    pub fn new(
        wire: Wire,
        access: Arc<Access>,
        account: Arc<Account>,
        views: Arc<Views>,
        session: Session,
        settings: Settings,
    ) -> Self {
        let (prepared, portals, cursors) = Default::default();
        Self {
            wire,
            access,
            account,
            views,
            query_time: session.resources.query_time,
            session,
            status: TransactionStatus::Idle,
            reported_zone: settings.zone().name().to_owned(),
            settings,
            prepared,
            portals,
            cursors,
        }
    }

    pub async fn run(mut self) {
        // After an error in the extended protocol, all is passed over until the next Sync.
        let mut awaits_sync = false;
        loop {
            let message = match self.wire.receive().await {
                Ok(Frontend::Terminate(_)) => return drop(self.wire.flush().await),
                Ok(message) => message,
                Err(error) => return self.wire.end_with(error).await,
            };
            let ends_round =
                matches!(message, Frontend::Sync(_)) || matches!(message, Frontend::Query(_)) && !awaits_sync;
            let prepared = self.update_session().await;
            let handled = match message {
                Frontend::Sync(_) | Frontend::Flush(_) => Ok(()),
                _ if awaits_sync => Ok(()),
                _ if prepared.is_err() => prepared,
                Frontend::Query(query) => self.simple_query(&query.query).await,
                Frontend::Parse(parse) => self.parse(parse).await,
                Frontend::Bind(bind) => self.bind(&bind),
                Frontend::Describe(describe) => self.describe(&describe),
                Frontend::Execute(execute) => self.execute(&execute).await,
                Frontend::Close(close) => self.close(&close),
                _ => return self.wire.end_with(SqlError::new(PROTOCOL_VIOLATION, "the message is out of place")).await,
            };
            if let Err(error) = handled {
                self.send_warnings();
                self.wire.send_error(&error);
                (self.status, awaits_sync) = (self.status.to_error_state(), true);
                if error.code == CONNECTION_LOST {
                    return;
                }
            }
            if ends_round {
                if self.status == TransactionStatus::Idle {
                    self.end_transaction(!awaits_sync);
                }
                awaits_sync = false;
                self.report_zone();
                self.wire.send(Backend::ReadyForQuery(ReadyForQuery::new(self.status)));
            }
            if self.wire.is_full() && self.wire.flush().await.is_err() {
                return;
            }
        }
    }

    fn report_zone(&mut self) {
        let zone = self.settings.zone().name().to_owned();
        if zone != self.reported_zone {
            self.wire.send(Backend::ParameterStatus(ParameterStatus::new("TimeZone".into(), zone.clone())));
            self.reported_zone = zone;
        }
    }

    /// Follows a change of the views, between transactions, and of the settings.
    async fn update_session(&mut self) -> Result<(), SqlError> {
        let views = self.access.views();
        if !Arc::ptr_eq(&views, &self.views) && self.portals.is_empty() && self.cursors.is_empty() {
            self.session = catalog::session(&self.access, &views, &self.account).await?;
            self.views = views;
        }
        self.session.settings.is_foreign_server = self.settings.wants_only_postgres();
        if self.status == TransactionStatus::Idle {
            self.session.settings.transaction_start = Some(chrono::Utc::now().timestamp_micros());
        }
        self.session.settings.transaction_start.get_or_insert_with(|| chrono::Utc::now().timestamp_micros());
        self.session.settings.zone = self.settings.zone();
        self.session.resources.query_time = self.query_time.into_iter().chain(self.settings.statement_timeout()).min();
        Ok(())
    }

    async fn simple_query(&mut self, sql: &str) -> Result<(), SqlError> {
        let commands = command::parse(sql, &self.session)?;
        if commands.is_empty() {
            self.wire.send(Backend::EmptyQueryResponse(EmptyQueryResponse::new()));
        }
        for command in commands {
            self.update_session().await?;
            let mut formats = Vec::new();
            if let Command::Fetch { name, sends: true, .. } = &command {
                let declared = self.cursor(name)?;
                formats.push(declared.binary.into());
                let schema = declared.cursor.schema.clone();
                self.wire.send(description(&self.session, &schema, &formats));
            }
            let tag = match self.run_command(command, None, &formats).await? {
                Outcome::Done(tag) => tag,
                Outcome::Rows(mut cursor) => {
                    self.wire.send(description(&self.session, &cursor.schema, &[]));
                    format!("SELECT {}", cursor.advance(&mut self.wire, usize::MAX, Some(&[])).await?)
                }
            };
            self.complete(tag);
        }
        Ok(())
    }

    pub(super) fn complete(&mut self, tag: String) {
        self.send_warnings();
        self.wire.send(Backend::CommandComplete(CommandComplete::new(tag)));
    }

    fn send_warnings(&mut self) {
        self.session.progress.take_warnings().iter().for_each(|warning| self.wire.send_warning(warning));
    }

    pub(super) fn cursor(&mut self, name: &str) -> Result<&mut Declared, SqlError> {
        self.cursors.get_mut(name).ok_or_else(|| no_such_cursor(name))
    }

    pub(super) fn check_transaction(&self) -> Result<(), SqlError> {
        match self.status {
            TransactionStatus::Error => Err(SqlError::new(
                "25P02",
                "current transaction is aborted, commands ignored until end of transaction block",
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn check_room(&self) -> Result<(), SqlError> {
        match self.cursors.len() + self.portals.len() {
            ..MOST_OPEN_RESULTS => Ok(()),
            _ => Err(SqlError::new(
                "54000",
                format!("a connection may have {MOST_OPEN_RESULTS} open cursors; close some"),
            )),
        }
    }

    fn end_transaction(&mut self, commits: bool) {
        self.status = TransactionStatus::Idle;
        self.portals.clear();
        self.settings.end_transaction(commits);
        self.cursors.retain(|_, declared| {
            declared.is_kept |= declared.holds && commits;
            declared.is_kept
        });
    }

    async fn open(&mut self, query: Statement, described: Option<SchemaRef>) -> Result<Cursor, SqlError> {
        let session = &self.session;
        let opening = async {
            if let Statement::Explain { statement, analyze: false, .. } = &query
                && session.settings.is_foreign_server
            {
                let plan = session.plan(Statement::clone(statement)).await?;
                return Ok(Cursor::of_text("QUERY PLAN", &session.estimate(plan).await?));
            }
            let plan = session.plan(query).await?;
            let types =
                |schema: &SchemaRef| schema.fields().iter().map(|field| field_type(field).0).collect::<Vec<_>>();
            if described.is_some_and(|described| types(&described) != types(&plan.schema)) {
                let problem = "the statement's columns have other types than when it was prepared; prepare it again, with a cast on each parameter";
                return Err(SqlError::new(NOT_SUPPORTED, problem));
            }
            Ok(Cursor::new(plan.schema.clone(), session.run(plan), session.settings.zone.clone()))
        };
        self.wire.while_wanted(opening).await
    }

    /// `described` is what the client has been told of a query's columns, and `formats` are those for a `FETCH`.
    pub(super) async fn run_command(
        &mut self,
        command: Command,
        described: Option<SchemaRef>,
        formats: &[i16],
    ) -> Result<Outcome, SqlError> {
        let has_failed = self.status == TransactionStatus::Error;
        if !matches!(command, Command::Commit | Command::Rollback | Command::RollbackToSavepoint) {
            self.check_transaction()?;
        }
        let tag = match command {
            Command::Query(query) => return self.open(*query, described).await.map(Outcome::Rows),
            Command::Show(name) => return Ok(Outcome::Rows(Cursor::of_text(&name, self.settings.show(&name)?))),
            Command::Fetch { name, count, sends } => {
                let cursor = &mut self.cursors.get_mut(&name).ok_or_else(|| no_such_cursor(&name))?.cursor;
                let count = cursor.advance(&mut self.wire, count, sends.then_some(formats)).await?;
                return Ok(Outcome::Done(format!("{} {count}", if sends { "FETCH" } else { "MOVE" })));
            }
            Command::Declare { name, binary, holds, query } => {
                self.check_room()?;
                if self.cursors.contains_key(&name) {
                    return Err(SqlError::new("42P03", format!("cursor \"{name}\" already exists")));
                }
                let cursor = self.open(*query, None).await?;
                self.cursors.insert(name, Declared { cursor, binary, holds, is_kept: false });
                "DECLARE CURSOR"
            }
            Command::Close(name) => {
                name.iter().try_for_each(|name| self.cursor(name).map(drop))?;
                self.cursors.retain(|known, _| name.as_ref().is_some_and(|name| name != known));
                "CLOSE CURSOR"
            }
            Command::Begin => {
                self.status = TransactionStatus::Transaction;
                "BEGIN"
            }
            Command::RollbackToSavepoint if self.status == TransactionStatus::Idle => {
                return Err(SqlError::new("25P01", "ROLLBACK TO SAVEPOINT can only be used in transaction blocks"));
            }
            Command::RollbackToSavepoint => {
                self.status = TransactionStatus::Transaction;
                "ROLLBACK"
            }
            ending @ (Command::Commit | Command::Rollback) => {
                let commits = matches!(ending, Command::Commit) && !has_failed;
                self.end_transaction(commits);
                if commits { "COMMIT" } else { "ROLLBACK" }
            }
            Command::Set { name, value, is_local } => self.settings.set(&name, value, is_local).map(|()| "SET")?,
            Command::Prepare { name, types, query } => {
                let types = types.iter().map(parameters::declared).collect();
                self.prepare(&name, Some(Command::Query(query)), types).await.map(|()| "PREPARE")?
            }
            Command::Execute(name, values) => {
                let query = self.statement(&name)?.with_values(values)?;
                return self.open(query, described).await.map(Outcome::Rows);
            }
            Command::Copy(query, format) => {
                let cursor = self.open(*query, None).await?;
                return Ok(Outcome::Done(format!("COPY {}", copy::send(cursor, &format, &mut self.wire).await?)));
            }
            Command::Reset(name) => {
                self.settings.reset(&name);
                "RESET"
            }
            Command::DiscardAll => {
                self.settings.reset("all");
                self.prepared.clear();
                self.cursors.clear();
                "DISCARD ALL"
            }
            Command::Deallocate(name) => {
                self.prepared.retain(|known, _| name.as_ref().is_some_and(|name| name != known));
                "DEALLOCATE"
            }
            Command::Acknowledge(tag) => tag,
        };
        Ok(Outcome::Done(tag.to_owned()))
    }
}

fn no_such_cursor(name: &str) -> SqlError {
    SqlError::new("34000", format!("cursor \"{name}\" does not exist"))
}
