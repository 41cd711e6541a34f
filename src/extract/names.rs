//! The members that paths name in one object, looked up for every key of every document.
//!
//! A name is known by its length and its last eight bytes, which take one load and no loop. The names come from the
//! view, so no file can crowd the table.

use super::tree::Child;

#[derive(Debug, Default)]
pub struct Names {
    /// Open addressing, and at most an eighth full, so that most other keys meet an empty place at once.
    places: Vec<Option<Name>>,
}

#[derive(Debug, Clone)]
struct Name {
    ending: u64,
    text: Box<[u8]>,
    child: Child,
}

#[inline(always)]
fn ending(bytes: &[u8], len: usize) -> u64 {
    let last = bytes.last_chunk().map_or_else(
        || bytes.iter().fold(0, |word, &byte| word >> 8 | u64::from(byte) << 56),
        |last| u64::from_le_bytes(*last),
    );
    last.unbounded_shr(64 - 8 * len.min(8) as u32)
}

#[inline(always)]
fn hash(ending: u64, len: usize) -> usize {
    let product = u128::from(ending ^ len as u64) * 0x9e37_79b9_7f4a_7c15;
    ((product >> 64) as u64 ^ (product as u64) >> 32) as usize
}

impl Names {
    pub fn new<'a>(members: impl ExactSizeIterator<Item = (&'a [u8], Child)>) -> Self {
        let size = if members.len() == 0 { 0 } else { (8 * members.len()).next_power_of_two() };
        let mut places = vec![None; size];
        for (text, child) in members {
            let ending = ending(text, text.len());
            let mut place = hash(ending, text.len()) % size;
            while places[place].is_some() {
                place = (place + 1) % size;
            }
            places[place] = Some(Name { ending, text: text.into(), child });
        }
        Self { places }
    }

    /// The name is the last `len` of the bytes.
    #[inline(always)]
    pub fn get(&self, bytes: &[u8], len: usize) -> Option<Child> {
        let ending = ending(bytes, len);
        let mut place = hash(ending, len);
        loop {
            let name = self.places.get(place & self.places.len().wrapping_sub(1))?.as_ref()?;
            if name.ending == ending && name.text.len() == len && (len <= 8 || bytes.ends_with(&name.text)) {
                return Some(name.child);
            }
            place = place.wrapping_add(1);
        }
    }

    pub fn children(&self) -> impl Iterator<Item = Child> {
        self.places.iter().flatten().map(|name| name.child)
    }
}
