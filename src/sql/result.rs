//! A result's columns. Their fields carry what Arrow's types cannot say: the SQL type, and what a view says of a column
//! that the query passes on unchanged.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};

use super::binder::{Column, Origin};
use super::{Type, ViewTable};
use crate::view::Datatype;

const TYPE: &str = "lakeview:type";
const DATATYPE: &str = "lakeview:datatype";
const PLACE: &str = "lakeview:place";
/// As Flight SQL names them.
const SOURCE: &str = "ARROW:FLIGHT:SQL:DB_SCHEMA_NAME";
const TABLE: &str = "ARROW:FLIGHT:SQL:TABLE_NAME";
const DESCRIPTION: &str = "ARROW:FLIGHT:SQL:REMARKS";

/// The form in which a client takes values.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Output {
    /// It knows all of SQL's types.
    Postgres,
    /// Arrays and records come as PostgreSQL's text.
    #[default]
    Cells,
    /// All of a column's numbers have one scale.
    Arrow,
    /// As Arrow, but intervals come as text, since its own hold only milliseconds and no sign.
    Parquet,
}

impl Output {
    pub(super) fn type_for(self, kind: &Type) -> Type {
        match (self, kind) {
            (Self::Cells, Type::Array(_) | Type::Record(_)) => Type::Text,
            (Self::Parquet, _) if kind.holds(|kind| *kind == Type::Interval) => Type::Text,
            (Self::Arrow | Self::Parquet, _) => kind.with_fixed_scales(),
            _ => kind.clone(),
        }
    }

    pub(super) fn schema(self, columns: &[Column]) -> SchemaRef {
        let field = |Column { label, value }: &Column| {
            let mut notes = HashMap::new();
            if let Some(origin) = &value.origin {
                notes = notes_on(origin);
            } else if matches!(self, Self::Postgres | Self::Cells) {
                notes.insert(TYPE.to_owned(), serde_json::to_string(&value.kind).unwrap_or_default());
            }
            Field::new(label, self.type_for(&value.kind).arrow(), true).with_metadata(notes)
        };
        Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
    }
}

fn notes_on(Origin { table, place, is_hidden }: &Origin) -> HashMap<String, String> {
    let column = &table.view.columns[*place];
    let mut notes = HashMap::from([(DATATYPE.to_owned(), column.datatype.to_string())]);
    notes.extend(column.description.clone().map(|text| (DESCRIPTION.to_owned(), text)));
    let origin = [(SOURCE, table.source.clone()), (TABLE, table.name.clone()), (PLACE, place.to_string())];
    notes.extend(origin.into_iter().filter(|_| !is_hidden).map(|(key, value)| (key.to_owned(), value)));
    notes
}

/// A view's own columns.
pub(super) fn schema_of_view(table: &Arc<ViewTable>) -> SchemaRef {
    let schema = table.view.schema();
    let noted = |(field, place): (&Arc<Field>, usize)| {
        Field::clone(field).with_metadata(notes_on(&Origin { table: table.clone(), place, is_hidden: true }))
    };
    Arc::new(Schema::new(schema.fields().iter().zip(0..).map(noted).collect::<Vec<_>>()))
}

/// The source and the view that the field is a column of, and its place there.
pub fn origin(field: &Field) -> Option<(&str, &str, usize)> {
    let notes = field.metadata();
    Some((notes.get(SOURCE)?, notes.get(TABLE)?, notes.get(PLACE)?.parse().ok()?))
}

/// A view's `JSON` column is text here.
pub fn sql_type(field: &Field) -> Type {
    let noted = field.metadata().get(TYPE).and_then(|kind| serde_json::from_str(kind).ok());
    noted.unwrap_or_else(|| Type::nearest(field.data_type()))
}

pub fn datatype(field: &Field) -> Option<Datatype> {
    field.metadata().get(DATATYPE)?.parse().ok()
}

pub fn description(field: &Field) -> Option<&str> {
    field.metadata().get(DESCRIPTION).map(String::as_str)
}
