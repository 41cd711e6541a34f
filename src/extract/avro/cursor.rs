//! Avro's binary encoding of numbers and bytes.

use crate::extract::MAX_DEPTH;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("the Avro data ends too early; the file is cut short or damaged, so write it again")]
    End,
    #[error("the Avro data does not follow its schema; the file is damaged, so write it again")]
    Malformed,
    #[error("a string is not UTF-8; write the file again, with such values as bytes")]
    NotUtf8,
    #[error("the record nests deeper than {MAX_DEPTH}; flatten it")]
    Depth,
    #[error(
        "the record claims more values than can be held at once; split it or, if the file is damaged, write it again"
    )]
    TooManyValues,
    #[error("a decimal has more than 76 digits; write it as a string")]
    HugeDecimal,
}

pub type Decoded<T> = Result<T, Damage>;

pub struct Cursor<'a> {
    pub data: &'a [u8],
    pub at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self { data, at: 0 }
    }

    #[inline(always)]
    pub fn long(&mut self) -> Decoded<i64> {
        let zigzag = match *self.data.get(self.at).ok_or(Damage::End)? {
            small @ ..0x80 => {
                self.at += 1;
                small.into()
            }
            _ => self.long_varint()?,
        };
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    #[inline]
    fn long_varint(&mut self) -> Decoded<u64> {
        // Up to eight bytes are taken apart at once, since a loop would guess its end wrongly each time.
        if let Some(word) = self.data[self.at..].first_chunk().map(|bytes| u64::from_le_bytes(*bytes))
            && let ends @ 1.. = !word & 0x8080_8080_8080_8080
        {
            self.at += ends.trailing_zeros() as usize / 8 + 1;
            let word = word & (ends ^ (ends - 1));
            return Ok((0..8).fold(0, |value, byte| value | (word >> byte) & (0x7f << (7 * byte))));
        }
        let mut value = 0;
        for (index, &byte) in self.data[self.at..].iter().take(10).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                self.at += index + 1;
                return if index < 9 || byte <= 1 { Ok(value) } else { Err(Damage::Malformed) };
            }
        }
        Err(if self.data.len() - self.at < 10 { Damage::End } else { Damage::Malformed })
    }

    #[inline(always)]
    pub fn size(&mut self) -> Decoded<usize> {
        usize::try_from(self.long()?).map_err(|_| Damage::Malformed)
    }

    #[inline(always)]
    pub fn take(&mut self, size: usize) -> Decoded<&'a [u8]> {
        let bytes = self.data[self.at..].get(..size).ok_or(Damage::End)?;
        self.at += size;
        Ok(bytes)
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| Damage::End)
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> Decoded<&'a [u8]> {
        let size = self.size()?;
        self.take(size)
    }

    /// The number of items in the next block of an array or map, or 0 after the last.
    #[inline(always)]
    pub fn items(&mut self) -> Decoded<u64> {
        let count = self.long()?;
        if count < 0 {
            self.size()?; // The block's size in bytes, for readers that skip without checking.
        }
        Ok(count.unsigned_abs())
    }
}
