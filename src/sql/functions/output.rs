//! Writes values as text, as PostgreSQL's output functions do.

use arrow::array::{Array, ArrayRef, AsArray};

use super::input::is_space;
use super::time::{self, Zone};
use super::values::{Date, List, Read, Time, Timestamp, TimestampTz, collect, map, map_elements};
use crate::cells::{Cell, Cells};
use crate::postgres_format::write_text;
use crate::sql::Type;
use crate::sql::error::Computed;

/// A column of text. A boolean is `t` or `f`.
pub fn texts(array: &ArrayRef, kind: &Type, zone: &Zone) -> Computed<ArrayRef> {
    match kind {
        Type::Unknown | Type::Text | Type::Json | Type::Jsonb | Type::Uuid => Ok(array.clone()),
        Type::TimestampTz => map(array, |TimestampTz(instant)| time::show_instant(instant, zone)),
        Type::Timestamp => map(array, |Timestamp(micros)| time::show_timestamp(micros)),
        Type::Date => map(array, |Date(days)| time::show_date(days)),
        Type::Time => map(array, |Time(micros)| Ok(time::show_time(micros))),
        Type::Array(element) => {
            let lists = map_elements(array, |elements| texts(elements, element, zone))?;
            let is_nested = element.element().is_some();
            map(&lists, |List(elements): List<Option<&str>>| match is_nested {
                true => Ok(format!(
                    "{{{}}}",
                    elements.iter().map(|inner| inner.unwrap_or("NULL")).collect::<Vec<_>>().join(",")
                )),
                false => Ok(array_literal(elements)),
            })
        }
        Type::Record(fields) => {
            let columns = array.as_struct().columns().iter().zip(fields);
            let columns: Vec<_> =
                columns.map(|(column, (_, kind))| texts(column, kind, zone)).collect::<Computed<_>>()?;
            let record = |row| {
                let fields = columns.iter().map(|column| <&str>::read(&column.as_string(), row).map(record_field));
                format!("({})", fields.map(Option::unwrap_or_default).collect::<Vec<_>>().join(","))
            };
            collect((0..array.len()).map(|row| Ok(array.is_valid(row).then(|| record(row)))))
        }
        _ => {
            let cells = Cells::new(array)?;
            let cells = (0..array.len()).map(|row| Some(cells.get(row)).filter(|cell| *cell != Cell::Null));
            collect(cells.map(|cell| cell.map(cell_text).transpose()))
        }
    }
}

pub fn cell_text(cell: Cell) -> Computed<String> {
    let mut text = Vec::new();
    write_text(cell, &mut text)?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

fn needs_quotes(text: &str, brackets: [char; 2]) -> bool {
    text.is_empty() || text.contains(|c| is_space(c) || matches!(c, '"' | '\\' | ',') || brackets.contains(&c))
}

fn record_field(text: &str) -> String {
    match needs_quotes(text, ['(', ')']) {
        true => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\"\"")),
        false => text.to_owned(),
    }
}

pub fn array_literal<'a>(elements: impl IntoIterator<Item = Option<&'a str>>) -> String {
    let spell = |element: Option<&str>| match element {
        None => "NULL".into(),
        Some(text) if !needs_quotes(text, ['{', '}']) && !text.eq_ignore_ascii_case("null") => text.to_owned(),
        Some(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
    };
    format!("{{{}}}", elements.into_iter().map(spell).collect::<Vec<_>>().join(","))
}
