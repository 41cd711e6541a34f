//! Read-only SQL on views, with PostgreSQL's answer or an error. Every door comes through a [`Session`], which sees one
//! user's views.
//!
//! `syntax` parses a statement, `binder` gives it its meaning as a `relation` that calls `functions`, and `execution` has
//! DataFusion run that, here or on a `cluster`.

mod binder;
pub mod cluster;
mod engine;
pub mod error;
mod estimate;
mod execution;
mod functions;
mod governor;
mod plan;
mod progress;
mod prune;
mod relation;
mod result;
mod scan;
mod schema;
mod session;
mod sql_view;
pub mod syntax;
mod types;

pub use binder::{LIBRARY_SCHEMA, type_named};
pub use engine::{Engine, Resources, Table};
pub use error::SqlError;
pub use execution::{Rows, Share, SharedMemory, runtime};
pub use functions::time::Zone;
pub use functions::{closure, output};
pub use plan::Plan;
pub use progress::Progress;
pub use result::{Output, datatype, description, origin, sql_type};
pub use scan::ViewTable;
pub use session::Session;
pub use types::Type;

/// The name of the one database.
pub const DATABASE: &str = "lakeview";
