//! The object container file: its header, its blocks and their codecs.

use std::io::Read;
use std::sync::Arc;

use libdeflater::DecompressionError;

use super::cursor::{Cursor, Damage, Decoded};
use super::schema::Schema;
use crate::extract::MAX_HELD_BYTES;

pub const MAGIC: &[u8] = b"Obj\x01";

#[derive(Debug, Clone)]
pub struct Header {
    pub(super) schema: Arc<Schema>,
    codec: Codec,
    sync: [u8; 16],
}

#[derive(Debug, Clone, Copy)]
enum Codec {
    Null,
    Deflate,
    Snappy,
    Bzip2,
    Xz,
    Zstandard,
}

pub struct Block<'a> {
    pub records: u64,
    compressed: &'a [u8],
    /// Its whole length in the file.
    pub bytes: usize,
}

/// `None` in place of an error that more data could mend.
fn if_whole<T>(decoded: Decoded<T>) -> Result<Option<T>, String> {
    match decoded {
        Err(Damage::End) => Ok(None),
        other => other.map(Some).map_err(|damage| damage.to_string()),
    }
}

fn too_large() -> String {
    format!("an Avro block holds more than {} MiB; write the file with smaller blocks", MAX_HELD_BYTES >> 20)
}

impl Header {
    /// The header and its length, or `None` if `data` ends inside it. `parse_schema` may remember earlier schemas.
    pub(super) fn read(
        data: &[u8],
        parse_schema: impl FnOnce(&[u8]) -> Result<Arc<Schema>, String>,
    ) -> Result<Option<(Self, usize)>, String> {
        let mut cursor = Cursor { data, at: MAGIC.len() };
        let (mut schema, mut codec) = (&b""[..], &b"null"[..]);
        let mut read_metadata = || {
            while let count @ 1.. = cursor.items()? {
                for _ in 0..count {
                    match (cursor.bytes()?, cursor.bytes()?) {
                        (b"avro.schema", value) => schema = value,
                        (b"avro.codec", value) => codec = value,
                        _ => {}
                    }
                }
            }
            cursor.array()
        };
        let Some(sync) = if_whole(read_metadata())? else { return Ok(None) };
        let codec = match codec {
            b"null" | b"" => Codec::Null,
            b"deflate" => Codec::Deflate,
            b"snappy" => Codec::Snappy,
            b"bzip2" => Codec::Bzip2,
            b"xz" => Codec::Xz,
            b"zstandard" => Codec::Zstandard,
            other => {
                let name = String::from_utf8_lossy(&other[..other.len().min(40)]);
                return Err(format!(
                    "the Avro codec {name:?} is unknown; use null, deflate, snappy, bzip2, xz or zstandard"
                ));
            }
        };
        let schema = parse_schema(schema)
            .map_err(|cause| format!("the Avro schema is faulty ({cause}); write the file again"))?;
        Ok(Some((Self { schema, codec, sync }, cursor.at)))
    }

    /// The block at the start of `data`, or `None` if `data` ends inside it.
    pub fn block<'a>(&self, data: &'a [u8]) -> Result<Option<Block<'a>>, String> {
        let mut cursor = Cursor::new(data);
        let Some((records, size)) = if_whole(cursor.size().and_then(|records| Ok((records, cursor.size()?))))? else {
            return Ok(None);
        };
        if size > MAX_HELD_BYTES {
            return Err(too_large());
        }
        match if_whole(cursor.take(size).and_then(|compressed| Ok((compressed, cursor.array()?))))? {
            None => Ok(None),
            Some((compressed, sync)) if sync == self.sync => {
                Ok(Some(Block { records: records as u64, compressed, bytes: cursor.at }))
            }
            Some(_) => {
                Err("an Avro block does not end in the file's sync marker; the file is damaged, so write it again"
                    .into())
            }
        }
    }

    /// The block's records, in `buffer` if they were compressed.
    pub(super) fn decompress<'a>(&self, block: &Block<'a>, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], String> {
        let damaged = |cause: &dyn std::fmt::Display| {
            format!("an Avro block does not decompress ({cause}); write the file again")
        };
        let data = block.compressed;
        let decoder: Box<dyn Read> = match self.codec {
            Codec::Null => return Ok(data),
            _ if data.is_empty() => return Ok(data),
            Codec::Snappy => {
                let (data, checksum) = data.split_last_chunk().ok_or_else(|| damaged(&"it has no checksum"))?;
                let size = snap::raw::decompress_len(data).map_err(|error| damaged(&error))?;
                if size > MAX_HELD_BYTES {
                    return Err(too_large());
                }
                buffer.resize(size, 0);
                snap::raw::Decoder::new().decompress(data, buffer).map_err(|error| damaged(&error))?;
                let intact = crc32fast::hash(buffer) == u32::from_be_bytes(*checksum);
                return if intact { Ok(buffer) } else { Err(damaged(&"its checksum is wrong")) };
            }
            Codec::Deflate => loop {
                // The block does not tell its size, so the buffer grows until it fits, and stays so for the next.
                match libdeflater::Decompressor::new().deflate_decompress(data, buffer) {
                    Ok(size) => return Ok(&buffer[..size]),
                    Err(DecompressionError::InsufficientSpace) if buffer.len() >= MAX_HELD_BYTES => {
                        return Err(too_large());
                    }
                    Err(DecompressionError::InsufficientSpace) => {
                        *buffer = vec![0; (4 * buffer.len().max(data.len())).min(MAX_HELD_BYTES)]
                    }
                    Err(error) => return Err(damaged(&error)),
                }
            },
            Codec::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(data)),
            Codec::Xz => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(data)),
            Codec::Zstandard => Box::new(zstd::Decoder::with_buffer(data).map_err(|error| damaged(&error))?),
        };
        buffer.clear();
        decoder.take(MAX_HELD_BYTES as u64 + 1).read_to_end(buffer).map_err(|error| damaged(&error))?;
        if buffer.len() > MAX_HELD_BYTES { Err(too_large()) } else { Ok(buffer) }
    }
}
