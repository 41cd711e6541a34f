//! Hears of changes in a lake, and tells its subscriptions which paths to look at again.
//!
//! Events repeat, reorder, come late and go missing, so nothing here says what happened to a file: only where.

mod event_grid;
mod file_system;
mod service_bus;

pub use file_system::watch;
pub use service_bus::{Namespace, Queue};
