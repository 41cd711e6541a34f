//! Reads an Avro file in runs of whole blocks, several at once when cores are idle.

use std::ops::Range;

use super::Stop;
use super::file::FileRows;
use super::window::{PIECE_BYTES, Window};
use crate::extract::avro::{Header, cut_short};
use crate::extract::{Drain, Extractor, Fault, MAX_HELD_BYTES, Place};

/// A run ends at either bound. Compression can put very many records into few bytes.
const RUN_RECORDS: u64 = 2048;
const RUN_BYTES: usize = PIECE_BYTES / 2;

pub fn read(window: &mut Window, file: &mut FileRows) -> Result<(), Stop> {
    let (header, length) = loop {
        match file.crew.own.avro_header(window.data()).map_err(Stop::Bad)? {
            Some(header) => break header,
            None => widen(window, Place::File)?,
        }
    };
    window.consume(length);

    let mut records = 0;
    loop {
        let hands = file.crew.hands();
        if window.data().len() < hands * RUN_BYTES {
            window.fill(2 * hands * RUN_BYTES)?;
        }
        let data = window.data();
        if data.is_empty() {
            return Ok(());
        }
        let runs = cut(&header, data, hands, &mut records)?;
        let Some(done) = runs.last().map(|(range, _)| range.end) else {
            widen(window, Place::Record(records.saturating_add(1)))?;
            continue;
        };
        let walk = |extractor: &mut Extractor, (range, before): &(Range<usize>, u64), drain: Drain| {
            extractor.avro_blocks(&header, &data[range.clone()], *before, drain)
        };
        for (run, walked) in runs.iter().zip(file.walk(&runs, &walk)?) {
            file.accept(walked, run, &walk)?.map_err(Stop::Bad)?;
        }
        window.consume(done);
        file.pass_on_if_full()?;
    }
}

/// For a header or block that the window does not hold whole.
fn widen(window: &mut Window, place: Place) -> Result<(), Stop> {
    const FRAMING: usize = 64;
    let held = window.data().len();
    if window.ends_file() || held >= MAX_HELD_BYTES + FRAMING {
        return Err(Stop::Bad(cut_short(place)));
    }
    window.fill((2 * held).min(MAX_HELD_BYTES + FRAMING))
}

/// Up to `hands` runs of the whole blocks in `data`, each with the count of the records before it.
fn cut(header: &Header, data: &[u8], hands: usize, records: &mut u64) -> Result<Vec<(Range<usize>, u64)>, Stop> {
    let (mut runs, mut at): (Vec<(Range<usize>, u64)>, _) = (Vec::new(), 0);
    loop {
        let block = match header.block(&data[at..]) {
            Ok(Some(block)) => block,
            Err(problem) if at == 0 => {
                return Err(Stop::Bad(Fault::new(Place::Record(records.saturating_add(1)), problem)));
            }
            // Damage is reported once the blocks before it have been read.
            _ => return Ok(runs),
        };
        let count = runs.len();
        match runs.last_mut() {
            Some((run, before)) if run.len() < RUN_BYTES && *records - *before < RUN_RECORDS => run.end += block.bytes,
            _ if count == hands => return Ok(runs),
            _ => runs.push((at..at + block.bytes, *records)),
        }
        (at, *records) = (at + block.bytes, records.saturating_add(block.records));
    }
}
