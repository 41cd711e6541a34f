//! A result on its way to the client, all at once or some rows at a time.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use pgwire::api::Type;
use pgwire::messages::PgWireBackendMessage;
use pgwire::messages::data::{FieldDescription, RowDescription};

use super::catalog::table_oid;
use super::wire::Wire;
use crate::cells::Cells;
use crate::doors::encoding::{self, wire_type};
use crate::postgres_format::{column_type, write_field};
use crate::sql::{self, Rows, Session, SqlError, Zone};
use crate::view::Datatype;

/// A column's type, and its modifier or -1.
pub fn field_type(field: &Field) -> (Type, i32) {
    match (sql::datatype(field), field.data_type()) {
        // As text, PostgreSQL applies its JSON operators itself, rather than push them down.
        (Some(Datatype::Json), _) => (Type::TEXT, -1),
        (Some(datatype), _) => column_type(datatype),
        (None, &DataType::Decimal128(precision, scale @ 0..)) => {
            column_type(Datatype::Decimal { precision, scale: scale as u8, rounds: true })
        }
        // psqlODBC reads these columns of `pg_index` by their type, and crashes on another.
        (None, DataType::Utf8) if ["indkey", "indoption"].contains(&field.name().as_str()) => (Type::INT2_VECTOR, -1),
        (None, _) => (wire_type(&sql::sql_type(field)), -1),
    }
}

/// In bytes, or -1 if it varies.
pub fn type_size(kind: &Type) -> i16 {
    match *kind {
        Type::BOOL => 1,
        Type::INT2 => 2,
        Type::INT4 | Type::FLOAT4 | Type::DATE => 4,
        Type::INT8 | Type::FLOAT8 | Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ => 8,
        Type::INTERVAL | Type::UUID => 16,
        _ => -1,
    }
}

/// No codes mean text, and a single one stands for every column.
pub fn is_binary(formats: &[i16], column: usize) -> bool {
    formats.get(if formats.len() == 1 { 0 } else { column }) == Some(&1)
}

pub fn description(session: &Session, schema: &Schema, formats: &[i16]) -> PgWireBackendMessage {
    let describe = |(column, field): (usize, &Arc<Field>)| {
        let (kind, modifier) = field_type(field);
        let origin =
            sql::origin(field).and_then(|(source, table, place)| Some((table_oid(session, source, table)?, place + 1)));
        let (name, (table, place)) = (field.name().replace('\0', ""), origin.unwrap_or_default());
        let format = is_binary(formats, column).into();
        FieldDescription::new(name, table as i32, place as i16, kind.oid(), type_size(&kind), modifier, format)
    };
    PgWireBackendMessage::RowDescription(RowDescription::new(
        schema.fields().iter().enumerate().map(describe).collect(),
    ))
}

pub fn text_schema(column: &str) -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new(column, DataType::Utf8, false)]))
}

pub struct Cursor {
    pub schema: SchemaRef,
    zone: Zone,
    rows: Rows,
    batch: Option<RecordBatch>,
    binary: Vec<bool>,
    columns: Vec<Cells>,
    unsent: std::ops::Range<usize>,
}

impl Cursor {
    pub fn new(schema: SchemaRef, rows: Rows, zone: Zone) -> Self {
        Self {
            schema,
            zone,
            rows: rows.fuse().boxed(),
            batch: None,
            binary: Vec::new(),
            columns: Vec::new(),
            unsent: 0..0,
        }
    }

    pub fn of_text(column: &str, value: &str) -> Self {
        let batch = RecordBatch::try_new(text_schema(column), vec![Arc::new(StringArray::from(vec![value]))]);
        Self::new(text_schema(column), futures::stream::iter([batch.map_err(Into::into)]).boxed(), Zone::default())
    }

    /// Goes on by up to `most` rows, and returns how many it was. Without `formats` they are not sent.
    pub async fn advance(&mut self, wire: &mut Wire, most: usize, formats: Option<&[i16]>) -> Result<usize, SqlError> {
        let binary: Vec<bool> =
            (0..self.schema.fields().len()).map(|column| is_binary(formats.unwrap_or_default(), column)).collect();
        let write = |columns: &[Cells], row, out: &mut Vec<u8>| match formats {
            Some(_) => write_message(b'D', out, |out| write_fields(columns, row, &binary, out)),
            None => Ok(()),
        };
        let advanced = self.write_rows(wire, most, &binary, write).await;
        if let Err(error) = &advanced {
            // Otherwise a client that rolls back to a savepoint could take the rest for the whole.
            (self.rows, self.unsent) = (futures::stream::repeat(Err(error.clone())).boxed(), 0..0);
        }
        advanced
    }

    pub async fn write_rows(
        &mut self,
        wire: &mut Wire,
        most: usize,
        binary: &[bool],
        mut write: impl FnMut(&[Cells], usize, &mut Vec<u8>) -> Result<(), SqlError>,
    ) -> Result<usize, SqlError> {
        if self.binary != binary {
            // Some columns have been encoded for the formats before.
            self.binary = binary.to_vec();
            self.batch.take().map_or(Ok(()), |batch| self.take(batch))?;
        }
        let mut count = 0;
        while count < most {
            let Some(row) = self.unsent.next() else {
                match wire.while_wanted(self.rows.try_next()).await? {
                    Some(batch) => {
                        self.unsent = 0..batch.num_rows();
                        self.take(batch)?;
                    }
                    None => break,
                }
                continue;
            };
            count += 1;
            write(&self.columns, row, &mut wire.out)?;
            if wire.is_full() {
                wire.flush().await?;
            }
        }
        Ok(count)
    }

    fn take(&mut self, batch: RecordBatch) -> Result<(), SqlError> {
        self.columns.clear();
        for ((column, field), binary) in batch.columns().iter().zip(self.schema.fields()).zip(&self.binary) {
            self.columns.push(encoding::cells(column, &sql::sql_type(field), *binary, &self.zone)?);
            // Clients would cut the text there without a word.
            if self.columns.last().is_some_and(Cells::holds_nul) {
                let name = field.name();
                let problem = format!(
                    "a value of {name} holds a NUL, which PostgreSQL's text cannot; select replace({name}, chr(0), '')"
                );
                return Err(SqlError::new("22021", problem));
            }
        }
        self.batch = Some(batch);
        Ok(())
    }
}

/// After an error nothing of the message is left.
#[inline]
pub fn write_message(
    kind: u8,
    out: &mut Vec<u8>,
    body: impl FnOnce(&mut Vec<u8>) -> Result<(), SqlError>,
) -> Result<(), SqlError> {
    let start = out.len();
    out.extend_from_slice(&[kind, 0, 0, 0, 0]);
    let too_long = |_| SqlError::new("54000", "a row has more than 2 GiB; select less of it");
    let length = body(out).and_then(|()| i32::try_from(out.len() - start - 1).map_err(too_long));
    let length = length.inspect_err(|_| out.truncate(start))?;
    out[start + 1..start + 5].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

#[inline]
pub fn write_fields(columns: &[Cells], row: usize, binary: &[bool], out: &mut Vec<u8>) -> Result<(), SqlError> {
    out.extend_from_slice(&(columns.len() as i16).to_be_bytes());
    for (column, &binary) in columns.iter().zip(binary) {
        write_field(column.get(row), binary, out)?;
    }
    Ok(())
}
