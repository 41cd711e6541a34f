//! What a user is told of trouble inside a SQL view whose own views they may not read. An error from there may quote a
//! path or a value of rows that the view hides, so they learn only its kind.

use crate::sql::SqlError;
use crate::sql::error::{BAD_DATA, CANCELLED, IO, OUT_OF_MEMORY, RETRY, TOO_COMPLEX};

pub fn hidden_error(view: &str, error: &SqlError) -> SqlError {
    let (code, problem) = match error.code {
        CANCELLED => (CANCELLED, "was stopped"),
        RETRY => (RETRY, "met a change while it was being read; try again"),
        OUT_OF_MEMORY => {
            (OUT_OF_MEMORY, "needs more memory than the query may use; ask an admin to raise query_memory")
        }
        TOO_COMPLEX => (TOO_COMPLEX, "makes the query too complex; simplify it"),
        IO => (IO, "cannot read its data; ask an admin, whose log has the cause"),
        _ => (BAD_DATA, "has failed on its data; ask an admin, whose log has the place"),
    };
    SqlError::new(code, format!("the view {view} {problem}"))
}

pub fn hidden_warning(view: &str) -> String {
    format!("the view {view} has left out data that cannot be read; ask an admin, whose log has the place")
}

/// Logs what may be logged of the error, and gives what the user is told.
pub fn hide_error(view: &str, error: &SqlError) -> SqlError {
    log(view, error);
    hidden_error(view, error)
}

/// A bad file has been logged with its place by its scan. Any other error about data may quote a value.
fn log(view: &str, error: &SqlError) {
    match error.code {
        CANCELLED => {}
        IO | RETRY | OUT_OF_MEMORY => tracing::warn!("the SQL view {view} has failed for a restricted user: {error}"),
        code => tracing::warn!(
            "the SQL view {view} has failed for a restricted user, with SQLSTATE {code}; query it as an admin for the message"
        ),
    }
}
