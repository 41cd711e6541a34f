//! A result on its way to the client, all at once or some rows at a time.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use pgwire::api::Type;
use pgwire::messages::PgWireBackendMessage;
use pgwire::messages::data::{FieldDescription, RowDescription};

use super::wire::Wire;
use crate::cells::{Cells, cell_type};
use crate::postgres_format::write_field;
use crate::sql::{Rows, SqlError};

pub fn wire_type(data_type: &DataType) -> Type {
    match cell_type(data_type) {
        DataType::Boolean => Type::BOOL,
        DataType::Int16 => Type::INT2,
        DataType::Int32 => Type::INT4,
        DataType::Int64 => Type::INT8,
        DataType::Float32 => Type::FLOAT4,
        DataType::Float64 => Type::FLOAT8,
        DataType::Decimal128(..) => Type::NUMERIC,
        DataType::Binary => Type::BYTEA,
        DataType::Date32 => Type::DATE,
        DataType::Time64(_) => Type::TIME,
        DataType::Timestamp(_, None) => Type::TIMESTAMP,
        DataType::Timestamp(..) => Type::TIMESTAMPTZ,
        _ => Type::TEXT,
    }
}

/// No codes mean text, and a single one stands for every column.
pub fn is_binary(formats: &[i16], column: usize) -> bool {
    formats.get(if formats.len() == 1 { 0 } else { column }) == Some(&1)
}

pub fn description(schema: &Schema, formats: &[i16]) -> PgWireBackendMessage {
    let describe = |(column, field): (usize, &Arc<Field>)| {
        let modifier = match *field.data_type() {
            DataType::Decimal128(precision, scale @ 0..) => (i32::from(precision) << 16 | i32::from(scale)) + 4,
            _ => -1,
        };
        let (name, oid) = (field.name().replace('\0', ""), wire_type(field.data_type()).oid());
        FieldDescription::new(name, 0, 0, oid, -1, modifier, is_binary(formats, column).into())
    };
    PgWireBackendMessage::RowDescription(RowDescription::new(
        schema.fields().iter().enumerate().map(describe).collect(),
    ))
}

pub fn text_schema(column: &str) -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new(column, DataType::Utf8, false)]))
}

pub struct Cursor {
    /// As the client was told, or will be.
    pub schema: SchemaRef,
    rows: Rows,
    columns: Vec<Cells>,
    unsent: std::ops::Range<usize>,
}

impl Cursor {
    pub fn new(schema: SchemaRef, rows: Rows) -> Self {
        Self { schema, rows: rows.fuse().boxed(), columns: Vec::new(), unsent: 0..0 }
    }

    pub fn of_text(column: &str, value: &str) -> Self {
        let batch = RecordBatch::try_new(text_schema(column), vec![Arc::new(StringArray::from(vec![value]))]);
        Self::new(text_schema(column), futures::stream::iter([batch.map_err(Into::into)]).boxed())
    }

    /// Goes on by up to `most` rows, and returns how many it was. Without `formats` they are not sent.
    pub async fn advance(&mut self, wire: &mut Wire, most: usize, formats: Option<&[i16]>) -> Result<usize, SqlError> {
        let advanced = self.try_advance(wire, most, formats).await;
        if let Err(error) = &advanced {
            // Otherwise a client that rolls back to a savepoint could take the rest for the whole.
            (self.rows, self.unsent) = (futures::stream::repeat(Err(error.clone())).boxed(), 0..0);
        }
        advanced
    }

    async fn try_advance(&mut self, wire: &mut Wire, most: usize, formats: Option<&[i16]>) -> Result<usize, SqlError> {
        let binary: Vec<bool> =
            (0..self.schema.fields().len()).map(|column| is_binary(formats.unwrap_or_default(), column)).collect();
        let mut count = 0;
        while count < most {
            let Some(row) = self.unsent.next() else {
                match wire.while_wanted(self.rows.try_next()).await? {
                    Some(batch) => self.take(&batch)?,
                    None => break,
                }
                continue;
            };
            count += 1;
            if formats.is_some() {
                let start = wire.out.len();
                self.write_row(row, &binary, &mut wire.out).inspect_err(|_| wire.out.truncate(start))?;
            }
            if wire.is_full() {
                wire.flush().await?;
            }
        }
        Ok(count)
    }

    fn take(&mut self, batch: &RecordBatch) -> Result<(), SqlError> {
        let strict = arrow::compute::CastOptions { safe: false, ..Default::default() };
        self.columns.clear();
        for (column, field) in batch.columns().iter().zip(self.schema.fields()) {
            // A statement is described before its parameters' values are known, and those can change a type.
            self.columns.push(match wire_type(column.data_type()) == wire_type(field.data_type()) {
                true => Cells::new(column)?,
                false => Cells::new(&arrow::compute::cast_with_options(column, field.data_type(), &strict)?)?,
            });
            // Clients would cut the text there without a word.
            if self.columns.last().is_some_and(Cells::holds_nul) {
                let name = field.name();
                let problem = format!(
                    "a value of {name} holds a NUL, which PostgreSQL's text cannot; select replace({name}, chr(0), '')"
                );
                return Err(SqlError::new("22021", problem));
            }
        }
        self.unsent = 0..batch.num_rows();
        Ok(())
    }

    #[inline]
    fn write_row(&self, row: usize, binary: &[bool], out: &mut Vec<u8>) -> Result<(), SqlError> {
        let [high, low] = (self.columns.len() as i16).to_be_bytes();
        out.extend_from_slice(&[b'D', 0, 0, 0, 0, high, low]);
        let start = out.len() - 6;
        for (column, &binary) in self.columns.iter().zip(binary) {
            write_field(column.get(row), binary, out)?;
        }
        let length = i32::try_from(out.len() - start)
            .map_err(|_| SqlError::new("54000", "a row has more than 2 GiB; select less of it"))?;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }
}
