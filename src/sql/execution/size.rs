//! What rows take in memory.

use arrow::array::{Array, ArrayRef, AsArray, OffsetSizeTrait, RecordBatch};
use arrow::datatypes::DataType;

/// What an operator aims at, where it repeats wide rows.
pub const BATCH_BYTES: usize = 16 << 20;
const BATCH_ROWS: usize = 8192;

/// Of these rows alone, though they may be a slice of more.
pub fn bytes_of(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| slice_bytes(column)).sum()
}

fn slice_bytes(array: &dyn Array) -> usize {
    match array.as_list_opt::<i32>() {
        Some(lists) => {
            let offsets = lists.value_offsets();
            let elements = lists.values().slice(offsets[0] as usize, (offsets[lists.len()] - offsets[0]) as usize);
            4 * offsets.len() + slice_bytes(&elements)
        }
        None => array.to_data().get_slice_memory_size().unwrap_or(0),
    }
}

fn longest<O: OffsetSizeTrait>(offsets: &[O]) -> usize {
    offsets.windows(2).map(|ends| (ends[1] - ends[0]).as_usize()).max().unwrap_or(0)
}

fn widest_value(array: &ArrayRef) -> usize {
    match array.data_type() {
        DataType::Utf8 => longest(array.as_string::<i32>().value_offsets()),
        DataType::Binary => longest(array.as_binary::<i32>().value_offsets()),
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            longest(lists.value_offsets()) * slice_bytes(lists.values()).div_ceil(lists.values().len().max(1))
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(widest_value).sum(),
        other => other.primitive_width().unwrap_or(16),
    }
}

/// About the most that one row of these columns takes.
pub fn widest_row<'a>(columns: impl IntoIterator<Item = &'a ArrayRef>) -> usize {
    columns.into_iter().map(widest_value).sum()
}

/// How many rows of that width make a batch.
pub fn batch_rows(row_bytes: usize) -> usize {
    (BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS)
}

/// Each has at most so many rows.
pub fn slices(batch: RecordBatch, most: usize) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    (0..rows).step_by(most).map(move |start| batch.slice(start, most.min(rows - start)))
}
