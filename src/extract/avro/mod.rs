//! Avro container files, each read with its own schema.

mod container;
mod cursor;
mod schema;
mod walk;

use std::sync::Arc;

pub use container::{Header, MAGIC};
use cursor::{Cursor, Damage};
use foldhash::HashMap;
use schema::Schema;
use walk::{Binding, Walker};

use super::fault::{Fault, Place};
use super::tree::ROOT;
use super::{Drain, Extractor};

const SCHEMAS_KEPT: usize = 64;

/// What an extractor keeps between files. The files of a lake share a few schemas.
#[derive(Default)]
pub(super) struct Bindings {
    schemas: HashMap<Box<[u8]>, Arc<Schema>>,
    bound: Vec<Arc<Binding>>,
    block: Vec<u8>,
}

/// For a file that ends inside its header or a block.
pub fn cut_short(place: Place) -> Box<Fault> {
    Fault::new(place, Damage::End)
}

impl Extractor {
    /// The header of a file that opens with [`MAGIC`], and its length. `None` if `data` ends inside it.
    pub fn avro_header(&mut self, data: &[u8]) -> Result<Option<(Header, usize)>, Box<Fault>> {
        let schemas = &mut self.bindings.schemas;
        let parse_schema = |text: &[u8]| {
            if let Some(known) = schemas.get(text) {
                return Ok(Arc::clone(known));
            }
            if schemas.len() == SCHEMAS_KEPT {
                schemas.clear();
            }
            let schema = Arc::new(Schema::parse(text)?);
            schemas.insert(text.into(), schema.clone());
            Ok(schema)
        };
        Header::read(data, parse_schema).map_err(|problem| Fault::new(Place::File, problem))
    }

    /// Appends the rows of whole blocks, which come after so many `records` of the file.
    pub fn avro_blocks(
        &mut self,
        header: &Header,
        mut data: &[u8],
        mut records: u64,
        drain: Drain,
    ) -> Result<(), Box<Fault>> {
        let binding = self.bind(&header.schema);
        let mut buffer = std::mem::take(&mut self.bindings.block);
        while !data.is_empty() {
            let place = Place::Record(records.saturating_add(1));
            let block =
                header.block(data).map_err(|problem| Fault::new(place, problem))?.ok_or_else(|| cut_short(place))?;
            let content = header.decompress(&block, &mut buffer).map_err(|problem| Fault::new(place, problem))?;
            let (mut at, mut fuel) = (0, 64 * content.len() as u64 + (1 << 20));
            for _ in 0..block.records {
                records += 1;
                let tree = &self.plan.tree;
                self.frames.reset(tree[ROOT].width);
                let cursor = Cursor { data: content, at };
                let mut walker = Walker { cursor, binding: &binding, tree, frames: &mut self.frames, fuel };
                walker.record().map_err(|damage| Fault::new(Place::Record(records), damage))?;
                (at, fuel) = (walker.cursor.at, walker.fuel);
                self.finish_document(content, drain)
                    .map_err(|fault| Box::new(Fault { place: Place::Record(records), ..*fault }))?;
            }
            if at != content.len() {
                return Err(Fault::new(Place::Record(records.max(1)), Damage::Malformed));
            }
            data = &data[block.bytes..];
        }
        self.bindings.block = buffer;
        Ok(())
    }

    fn bind(&mut self, schema: &Arc<Schema>) -> Arc<Binding> {
        let bound = &mut self.bindings.bound;
        if let Some(known) = bound.iter().find(|binding| Arc::ptr_eq(&binding.schema, schema)) {
            return known.clone();
        }
        if bound.len() == SCHEMAS_KEPT {
            bound.clear();
        }
        bound.push(Arc::new(Binding::new(schema.clone(), &self.plan.tree, ROOT)));
        bound[bound.len() - 1].clone()
    }
}
