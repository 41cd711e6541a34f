//! Turns bytes into Arrow rows. It knows nothing of lakes, files or SQL.
//!
//! A view is compiled into a [`Plan`], at whose heart is one tree of all its paths. A walker, for JSON or for Avro,
//! goes through each document once, checks all of it, and notes what the tree asks for in frames. Paths, rows and
//! conversions then work on those frames, and so are the same for both formats.

pub mod avro;
mod builder;
mod convert;
mod fault;
mod file_columns;
mod filter;
mod frames;
pub mod json;
mod names;
mod plan;
mod route;
mod rows;
mod tree;
mod value;

use std::ops::ControlFlow;
use std::sync::Arc;

pub use builder::{Arrays, Builders};
pub use fault::{Fault, Place};
pub use file_columns::{FileColumns, FileFacts};
pub use plan::Plan;

/// The deepest nesting of a document.
pub const MAX_DEPTH: usize = 200;

/// The most that is held in memory at once: one JSON value that cannot be read in parts, or one Avro block.
pub const MAX_HELD_BYTES: usize = 256 << 20;

/// One document can give any number of rows. This is called every few of them, and may take them out of the builders. If it
/// breaks, the walk ends with a fault that is not the file's.
pub type Drain<'a> = &'a mut dyn FnMut(&mut Builders) -> ControlFlow<()>;

/// For a [`Drain`], where rows are known to be few.
pub fn keep_all(_: &mut Builders) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

/// Gathers the rows of any number of documents and files. It gets faster as it learns their shapes, so keep it.
pub struct Extractor {
    plan: Arc<Plan>,
    frames: frames::Frames,
    rows: rows::Rows,
    shapes: json::Shapes,
    bindings: avro::Bindings,
    scratch: Vec<u8>,
}

impl Extractor {
    pub fn new(plan: Arc<Plan>) -> Self {
        Self {
            frames: frames::Frames::default(),
            rows: rows::Rows::new(&plan),
            shapes: json::Shapes::new(&plan.tree),
            bindings: avro::Bindings::default(),
            scratch: Vec::new(),
            plan,
        }
    }

    /// The rows so far. After a fault, cut them back before going on.
    pub fn rows(&mut self) -> &mut Builders {
        &mut self.rows.builders
    }

    /// Makes rows of the document that a walker has just put into the frames.
    #[inline]
    fn finish_document(&mut self, source: &[u8], drain: Drain) -> Result<(), Box<Fault>> {
        if !self.plan.embedded.is_empty() {
            self.parse_embedded(source)?;
        }
        self.rows.append(&self.plan, &self.frames.document(source), drain)
    }
}
