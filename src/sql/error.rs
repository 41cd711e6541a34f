//! A failed statement, with the SQLSTATE that PostgreSQL would give it.

use std::sync::LazyLock;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use parking_lot::Mutex;
use regex::{Captures, Regex};

use super::Type;
use crate::lake::LakeError;
use crate::read::ReadError;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct SqlError {
    pub code: &'static str,
    pub message: String,
}

pub type Computed<T> = Result<T, SqlError>;

pub const NO_DATA: &str = "02000";
pub const PROTOCOL_VIOLATION: &str = "08P01";
pub const NOT_SUPPORTED: &str = "0A000";
pub const BAD_DATA: &str = "22000";
pub const OUT_OF_RANGE: &str = "22003";
pub const DIVISION_BY_ZERO: &str = "22012";
pub const BAD_ARGUMENT: &str = "22023";
pub const BAD_TEXT: &str = "22P02";
pub const READ_ONLY: &str = "25006";
pub const WRONG_PASSWORD: &str = "28P01";
pub const RETRY: &str = "40001";
pub const FORBIDDEN: &str = "42501";
pub const SYNTAX: &str = "42601";
pub const AMBIGUOUS_COLUMN: &str = "42702";
pub const NO_SUCH_COLUMN: &str = "42703";
pub const BAD_GROUPING: &str = "42803";
pub const TYPE_MISMATCH: &str = "42804";
pub const NO_SUCH_FUNCTION: &str = "42883";
pub const NO_SUCH_TABLE: &str = "42P01";
pub const BAD_REFERENCE: &str = "42P10";
pub const FAULTY_VIEW: &str = "42P17";
pub const BAD_WINDOW: &str = "42P20";
pub const OUT_OF_MEMORY: &str = "53200";
pub const TOO_MANY_CONNECTIONS: &str = "53300";
pub const TOO_LARGE: &str = "54000";
pub const TOO_COMPLEX: &str = "54001";
pub const CANCELLED: &str = "57014";
pub const IO: &str = "58030";
pub const EXPIRED: &str = "72000";
pub const BAD_REQUEST: &str = "42000";
pub const CONFLICT: &str = "55006";
pub const INTERNAL: &str = "XX000";

impl SqlError {
    pub fn new(code: &'static str, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }
}

/// For SQL that lakeview has no answer for, or not one that is known to be PostgreSQL's.
pub fn unsupported(what: impl std::fmt::Display, instead: &str) -> SqlError {
    SqlError::new(NOT_SUPPORTED, format!("lakeview does not support {what}; {instead}"))
}

pub fn out_of_range(kind: impl std::fmt::Display) -> SqlError {
    SqlError::new(OUT_OF_RANGE, format!("{kind} out of range; cast to a wider type"))
}

pub fn division_by_zero() -> SqlError {
    SqlError::new(DIVISION_BY_ZERO, "division by zero")
}

/// To end a message with. It is empty unless a name is close.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = crate::text::nearest(name, known, (name.len() + 1) / 4);
    nearest.map(|nearest| format!("; did you mean {nearest}?")).unwrap_or_default()
}

impl From<LakeError> for SqlError {
    fn from(error: LakeError) -> Self {
        Self::new(if matches!(error, LakeError::Changed(_)) { RETRY } else { IO }, error)
    }
}

impl From<ReadError> for SqlError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Listing(error) => error.into(),
            ReadError::Spooling(problem) | ReadError::Broken(problem) => Self::new(IO, problem),
        }
    }
}

impl From<SqlError> for DataFusionError {
    fn from(error: SqlError) -> Self {
        Self::External(Box::new(Coded(error)))
    }
}

/// An error comes from a worker as text alone, so that has the code in it.
#[derive(Debug, thiserror::Error)]
#[error("SQLSTATE {}: {}", .0.code, .0.message)]
struct Coded(#[source] SqlError);

fn decoded(text: &str) -> Option<SqlError> {
    static CODES: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let (code, message) = text.strip_prefix("SQLSTATE ")?.split_once(": ").filter(|(code, _)| code.len() == 5)?;
    let mut known = CODES.lock();
    if !known.contains(&code) {
        known.push(code.to_owned().leak());
    }
    Some(SqlError::new(known.iter().find(|known| **known == code)?, message))
}

impl From<ArrowError> for SqlError {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<crate::notation::OutOfCalendar> for SqlError {
    fn from(error: crate::notation::OutOfCalendar) -> Self {
        Self::new("22008", error)
    }
}

impl From<DataFusionError> for SqlError {
    fn from(error: DataFusionError) -> Self {
        let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        if let Some(own) = causes.find_map(|cause| cause.downcast_ref::<Self>()) {
            return own.clone();
        }
        let root = error.find_root();
        let message = root.message();
        match root {
            DataFusionError::External(cause) if let Some(own) = decoded(&cause.to_string()) => own,
            DataFusionError::ResourcesExhausted(_) => Self::new(
                OUT_OF_MEMORY,
                "the query needs more memory than it may use; narrow it, or raise query_memory",
            ),
            DataFusionError::ArrowError(error, _) => match **error {
                ArrowError::DivideByZero => division_by_zero(),
                ArrowError::ArithmeticOverflow(_) => out_of_range("a value is"),
                ArrowError::IoError(..) => Self::new(IO, message.trim()),
                _ => Self::new(BAD_DATA, in_sql_terms(&message)),
            },
            DataFusionError::IoError(_) => Self::new(IO, message.trim()),
            DataFusionError::Execution(_) => Self::new(BAD_DATA, in_sql_terms(&message)),
            DataFusionError::SQL(..) => Self::new(SYNTAX, in_sql_terms(&message)),
            DataFusionError::Plan(_) => Self::new(BAD_REQUEST, in_sql_terms(&message)),
            DataFusionError::NotImplemented(_) => Self::new(NOT_SUPPORTED, in_sql_terms(&message)),
            _ => Self::new(
                INTERNAL,
                format!("lakeview cannot run this statement; write it in another way: {}", in_sql_terms(&message)),
            ),
        }
    }
}

/// The first line of one of DataFusion's messages, with SQL's names for Arrow's types. The rest tells of its own workings.
fn in_sql_terms(message: &str) -> String {
    static ARROW_TYPE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"\b(?:(?:Large)?Utf8(?:View)?|U?Int\d+|(?:Float|Date)\d+|(?:Decimal\d+|Time\d+|Timestamp|Interval)\([^()]*\))";
        Regex::new(pattern).expect("the pattern is valid")
    });
    let respell =
        |found: &Captures| found[0].parse().map_or_else(|_| "value".into(), |kind| Type::nearest(&kind).to_string());
    ARROW_TYPE.replace_all(message.trim().lines().next().unwrap_or_default(), respell).into_owned()
}
