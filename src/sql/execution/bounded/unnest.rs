//! A row for each element of arrays, a few megabytes at a time. The arrays are made of as few rows at a time as it takes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::NullHandling;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::unnest::UnnestExec;
use futures::{StreamExt, TryStreamExt, stream};

use super::Batches;
use crate::sql::SqlError;
use crate::sql::error::{OUT_OF_MEMORY, TOO_LARGE};
use crate::sql::execution::size::{batch_rows, widest_row};

pub fn execute(unnest: &UnnestExec, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
    let lists: Vec<usize> = unnest.list_column_indices().iter().map(|list| list.index_in_input_schema).collect();
    let input_schema = unnest.input().schema();
    if !lists.iter().all(|index| matches!(input_schema.field(*index).data_type(), DataType::List(_))) {
        return Ok(unnest.execute(partition, context)?.boxed());
    }
    let input = match unnest.input().downcast_ref::<ProjectionExec>() {
        Some(projection) => {
            let outputs: Arc<[ProjectionExpr]> = projection.expr().into();
            let in_parts = move |batch| stream::iter(projected(batch, outputs.clone(), input_schema.clone()));
            projection.input().execute(partition, context)?.map_ok(in_parts).try_flatten().boxed()
        }
        None => unnest.input().execute(partition, context)?.boxed(),
    };
    let keeps_empty = unnest.options().null_handling == NullHandling::PreserveAndExpandEmpty;
    let schema = unnest.schema();
    let expand = move |batch: RecordBatch| {
        let repeated = batch.columns().iter().enumerate().filter(|(index, _)| !lists.contains(index));
        let most_rows = batch_rows(widest_row(repeated.map(|(_, column)| column)));
        stream::iter(Elements {
            batch,
            lists: lists.clone(),
            schema: schema.clone(),
            keeps_empty,
            most_rows,
            row: 0,
            place: 0,
        })
    };
    Ok(input.map_ok(expand).try_flatten().boxed())
}

/// Where the results of many rows need too much memory at once, it tries fewer.
fn projected(
    batch: RecordBatch,
    outputs: Arc<[ProjectionExpr]>,
    schema: SchemaRef,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut start = 0;
    let mut most = batch.num_rows();
    std::iter::from_fn(move || {
        while start < batch.num_rows() {
            let rows = batch.slice(start, most.min(batch.num_rows() - start));
            let columns = outputs.iter().map(|output| output.expr.evaluate(&rows)?.into_array(rows.num_rows()));
            match columns.collect::<Result<Vec<_>>>().map_err(SqlError::from) {
                Err(error) if [OUT_OF_MEMORY, TOO_LARGE].contains(&error.code) && most > 1 => most = most.div_ceil(8),
                columns => {
                    start += rows.num_rows();
                    let assemble = |columns| Ok(RecordBatch::try_new(schema.clone(), columns)?);
                    return Some(columns.map_err(Into::into).and_then(assemble));
                }
            }
        }
        None
    })
}

struct Elements {
    batch: RecordBatch,
    /// The columns whose arrays go side by side.
    lists: Vec<usize>,
    schema: SchemaRef,
    keeps_empty: bool,
    most_rows: usize,
    /// What comes next: a row, and a place in its arrays.
    row: usize,
    place: usize,
}

fn length(lists: &ListArray, row: usize) -> usize {
    if lists.is_valid(row) { lists.value_length(row) as usize } else { 0 }
}

impl Iterator for Elements {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let lists: Vec<&ListArray> = self.lists.iter().map(|index| self.batch.column(*index).as_list()).collect();
        let mut rows: Vec<u32> = Vec::new();
        let mut elements: Vec<Vec<Option<u32>>> = vec![Vec::new(); lists.len()];
        while self.row < self.batch.num_rows() && rows.len() < self.most_rows {
            let count = lists.iter().map(|lists| length(lists, self.row)).fold(self.keeps_empty.into(), usize::max);
            let places = self.place..count.min(self.place + self.most_rows - rows.len());
            rows.extend(places.clone().map(|_| self.row as u32));
            for (lists, elements) in lists.iter().zip(&mut elements) {
                let first = lists.value_offsets()[self.row] as usize;
                let own = length(lists, self.row);
                elements.extend(places.clone().map(|place| (place < own).then_some((first + place) as u32)));
            }
            (self.row, self.place) = if places.end == count { (self.row + 1, 0) } else { (self.row, places.end) };
        }
        if rows.is_empty() {
            return None;
        }
        let rows = UInt32Array::from(rows);
        let column = |(index, column): (usize, &ArrayRef)| match self.lists.iter().position(|list| *list == index) {
            Some(list) => take(lists[list].values(), &UInt32Array::from(std::mem::take(&mut elements[list])), None),
            None => take(column, &rows, None),
        };
        let columns = self.batch.columns().iter().enumerate().map(column).collect::<Result<_, _>>();
        Some(columns.and_then(|columns| RecordBatch::try_new(self.schema.clone(), columns)).map_err(Into::into))
    }
}
