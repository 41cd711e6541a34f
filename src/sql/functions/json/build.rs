//! Makes JSON out of SQL values, with PostgreSQL's own spacing. The `jsonb` forms are casts of these.

use arrow::array::{Array, ArrayRef, AsArray};

use super::quoted;
use crate::sql::error::{BAD_ARGUMENT, Computed};
use crate::sql::functions::kernel::{Call, Function, Parameter};
use crate::sql::functions::time::{self, Zone};
use crate::sql::functions::values::{List, Read, TimestampTz, collect, map, map_elements};
use crate::sql::functions::{Registry, output};
use crate::sql::{SqlError, Type};

/// A column of JSON texts, with NULL for NULL.
fn documents(array: &ArrayRef, kind: &Type, zone: &Zone) -> Computed<ArrayRef> {
    let respelled = |change: fn(&str) -> String| map(&output::texts(array, kind, zone)?, |text| Ok(change(text)));
    match kind {
        Type::Json | Type::Jsonb | Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric(_) => {
            output::texts(array, kind, zone)
        }
        Type::Bool => map(array, |value: bool| Ok(value.to_string())),
        Type::Float4 | Type::Float8 => {
            respelled(
                |text| if text.ends_with(|last: char| last.is_ascii_digit()) { text.into() } else { quoted(text) },
            )
        }
        Type::Timestamp => respelled(|text| quoted(&text.replace(' ', "T"))),
        Type::TimestampTz => map(array, |TimestampTz(instant)| {
            let local = time::show_timestamp(zone.local(instant)?)?.replace(' ', "T");
            Ok(quoted(&(local + &time::show_offset(zone.offset_at(instant), true))))
        }),
        Type::Array(element) => arrays(array, element, zone, ","),
        Type::Record(fields) => {
            let columns = array.as_struct().columns().iter().zip(fields);
            let columns: Vec<_> =
                columns.map(|(column, (_, kind))| documents(column, kind, zone)).collect::<Computed<_>>()?;
            let object = |row| {
                let members = fields
                    .iter()
                    .zip(&columns)
                    .map(|((name, _), column)| format!("{}:{}", quoted(name), at(column, row)));
                format!("{{{}}}", members.collect::<Vec<_>>().join(","))
            };
            collect((0..array.len()).map(|row| Ok(array.is_valid(row).then(|| object(row)))))
        }
        _ => respelled(quoted),
    }
}

fn at(documents: &ArrayRef, row: usize) -> &str {
    <&str>::read(&documents.as_string(), row).unwrap_or("null")
}

fn arrays(lists: &ArrayRef, element: &Type, zone: &Zone, separator: &str) -> Computed<ArrayRef> {
    let lists = map_elements(lists, |elements| documents(elements, element, zone))?;
    map(&lists, |List(elements): List<Option<&str>>| {
        let mut out = String::from("[");
        for (index, element) in elements.into_iter().enumerate() {
            // Only a value that is there begins a new line.
            out.extend((index > 0).then_some(if element.is_some() {
                separator
            } else {
                separator.trim_end_matches("\n ")
            }));
            out.push_str(element.unwrap_or("null"));
        }
        Ok(out + "]")
    })
}

fn arguments(call: &Call) -> Computed<Vec<ArrayRef>> {
    call.arrays()?
        .iter()
        .zip(&call.context.types)
        .map(|(array, kind)| documents(array, kind, &call.context.zone))
        .collect()
}

/// `key` is JSON, or NULL.
fn member(key: Option<&str>, kind: &Type, value: &str) -> Computed<String> {
    match key {
        _ if matches!(kind, Type::Array(_) | Type::Record(_) | Type::Json | Type::Jsonb) => {
            Err(SqlError::new(BAD_ARGUMENT, "key value must be scalar, not array, composite, or json"))
        }
        None => Err(SqlError::new("22004", "null value not allowed for object key")),
        Some(key) if key.starts_with('"') => Ok(format!("{key} : {value}")),
        Some(key) => Ok(format!("\"{key}\" : {value}")),
    }
}

fn build_object(call: &Call) -> Computed<ArrayRef> {
    let columns = arguments(call)?;
    let (pairs, []) = columns.as_chunks::<2>() else {
        return Err(SqlError::new(
            BAD_ARGUMENT,
            "argument list must have even number of elements; give a value after each key",
        ));
    };
    collect((0..call.rows).map(|row| {
        let typed = pairs.iter().zip(call.context.types.iter().step_by(2));
        let members =
            typed.map(|([keys, values], kind)| member(<&str>::read(&keys.as_string(), row), kind, at(values, row)));
        Ok(format!("{{{}}}", members.collect::<Computed<Vec<_>>>()?.join(", ")))
    }))
}

fn build_array(call: &Call) -> Computed<ArrayRef> {
    let columns = arguments(call)?;
    let elements = |row| columns.iter().map(|column| at(column, row)).collect::<Vec<_>>().join(", ");
    collect((0..call.rows).map(|row| Ok(format!("[{}]", elements(row)))))
}

fn element_type<'a>(call: &'a Call, index: usize) -> &'a Type {
    call.context.types[index].element().unwrap_or(&Type::Text)
}

/// Of the array of a group's values.
fn aggregated_array(call: &Call) -> Computed<ArrayRef> {
    let element = element_type(call, 0);
    let separator = if matches!(element, Type::Array(_) | Type::Record(_)) { ", \n " } else { ", " };
    arrays(&call.array(0)?, element, &call.context.zone, separator)
}

/// Of the arrays of a group's keys and values.
fn aggregated_object(call: &Call) -> Computed<ArrayRef> {
    let texts = |index| {
        map_elements(&call.array(index)?, |elements| documents(elements, element_type(call, index), &call.context.zone))
    };
    let keys = texts(0)?;
    let values = texts(1)?;
    collect(List::<Option<&str>>::all(&keys).zip(List::<Option<&str>>::all(&values)).map(|(keys, values)| {
        let Some((List(keys), List(values))) = keys.zip(values) else { return Ok(None) };
        let members = keys
            .into_iter()
            .zip(values)
            .map(|(key, value)| member(key, element_type(call, 0), value.unwrap_or("null")));
        Ok(Some(format!("{{ {} }}", members.collect::<Computed<Vec<_>>>()?.join(", "))))
    }))
}

pub fn register(registry: &mut Registry) {
    let to_json = |call: &Call| Ok(arguments(call)?.swap_remove(0));
    let functions = [
        Function::new("to_json", vec![Parameter::Any], Type::Json, to_json),
        Function::new("array_to_json", vec![Parameter::Array], Type::Json, to_json),
        Function::new("json_build_object", vec![Parameter::Any], Type::Json, build_object).variadic(),
        Function::new("json_build_object", vec![], Type::Json, build_object),
        Function::new("json_build_array", vec![Parameter::Any], Type::Json, build_array).variadic(),
        Function::new("json_build_array", vec![], Type::Json, build_array),
    ];
    registry.add(functions.map(Function::with_context));
    registry.add_internal([
        Function::untyped("json_agg", aggregated_array).with_context(),
        Function::untyped("json_object_agg", aggregated_object).with_context(),
    ]);
}
