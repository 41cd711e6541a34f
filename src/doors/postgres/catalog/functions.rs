//! The functions that clients call on `pg_catalog`. They work on text, since they see few rows.

use std::sync::Arc;

use arrow::array::{Array, AsArray, ListArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, Boolean, Int32, Int64, Utf8};
use arrow::datatypes::Int32Type;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use pgwire::api::Type;

use super::PG_CATALOG;
use super::tables::{Rows, text};
use crate::catalog::User;
use crate::doors::postgres::settings::{self, SERVER_VERSION};
use crate::postgres_format::type_name;
use crate::sql::{self, DATABASE};
use crate::view::{FILE_COLUMN, ROW_COLUMN};

/// Functions whose answer is always the same here.
const CONSTANTS: [(&str, DataType, Option<&str>); 15] = [
    ("pg_collation_is_visible", Boolean, Some("true")),
    ("pg_function_is_visible", Boolean, Some("true")),
    ("pg_type_is_visible", Boolean, Some("true")),
    ("pg_is_in_recovery", Boolean, Some("false")),
    ("pg_encoding_to_char", Utf8, Some("UTF8")),
    ("pg_client_encoding", Utf8, Some("UTF8")),
    ("pg_table_size", Int64, None),
    ("pg_indexes_size", Int64, None),
    ("pg_database_size", Int64, None),
    ("pg_get_expr", Utf8, None),
    ("pg_get_function_arguments", Utf8, None),
    ("pg_get_function_result", Utf8, None),
    ("pg_get_serial_sequence", Utf8, None),
    ("pg_get_viewdef", Utf8, None),
    ("shobj_description", Utf8, None),
];

/// It is given the rows, the schema that needs no naming, and the arguments up to the first NULL.
type Lookup = fn(&Rows, &str, &[&str]) -> Option<String>;

const LOOKUPS: [(&str, DataType, Lookup); 12] = [
    ("pg_size_pretty", Utf8, |_, _, given| given.first().map(|bytes| pretty_size(bytes))),
    ("current_setting", Utf8, |_, _, given| {
        settings::standard().find(|(name, _)| given.first() == Some(name)).map(|(_, value)| value.to_owned())
    }),
    ("format_type", Utf8, |_, _, given| {
        let modifier = given.get(1).and_then(|modifier| modifier.parse().ok()).unwrap_or(-1);
        Some(Type::from_oid(given.first()?.parse().ok()?).map_or("-".into(), |kind| type_name(&kind, modifier)))
    }),
    ("to_regtype", Int32, |_, _, given| {
        let name = given.first()?.trim_start_matches("pg_catalog.");
        let found =
            (0..10_000).filter_map(Type::from_oid).find(|kind| kind.name() == name || type_name(kind, -1) == name);
        found.map(|kind| kind.oid().to_string())
    }),
    ("to_regnamespace", Int32, |rows, _, given| {
        text(&rows.find("pg_namespace", &[("nspname", given.first()?)])?["oid"])
    }),
    ("to_regclass", Int32, |rows, home, given| class_oid(rows, home, given.first()?)),
    ("regnamespace_name", Utf8, |rows, _, given| {
        text(&rows.find("pg_namespace", &[("oid", given.first()?)])?["nspname"])
    }),
    ("regclass_name", Utf8, |rows, _, given| text(&rows.find("pg_class", &[("oid", given.first()?)])?["relname"])),
    ("obj_description", Utf8, |rows, _, given| description(rows, given.first()?, "0")),
    ("col_description", Utf8, |rows, _, given| description(rows, given.first()?, given.get(1)?)),
    ("pg_get_constraintdef", Utf8, |_, _, given| {
        given.first().map(|_| format!("PRIMARY KEY ({FILE_COLUMN}, {ROW_COLUMN})"))
    }),
    ("pg_get_indexdef", Utf8, |rows, _, given| {
        let index = text(&rows.find("pg_class", &[("oid", given.first()?)])?["relname"])?;
        Some(match given.get(1) {
            Some(&"1") => FILE_COLUMN.into(),
            Some(&"2") => ROW_COLUMN.into(),
            _ => format!(
                "CREATE UNIQUE INDEX {index} ON {} USING btree ({FILE_COLUMN}, {ROW_COLUMN})",
                index.strip_suffix("_pkey")?
            ),
        })
    }),
];

/// In the largest unit that leaves at least ten.
fn pretty_size(bytes: &str) -> String {
    let size: f64 = bytes.parse().unwrap_or_default();
    if size.abs() < 10_240.0 {
        return format!("{bytes} bytes");
    }
    let in_unit = |power: i32| (size / 1024f64.powi(power)).round();
    let power = (1..5).find(|power| in_unit(*power).abs() < 10_240.0).unwrap_or(5);
    format!("{} {}", in_unit(power), ["kB", "MB", "GB", "TB", "PB"][power as usize - 1])
}

fn description(rows: &Rows, oid: &str, place: &str) -> Option<String> {
    text(&rows.find("pg_description", &[("objoid", oid), ("objsubid", place)])?["description"])
}

fn class_oid(rows: &Rows, home: &str, written: &str) -> Option<String> {
    if written.parse::<u32>().is_ok() {
        return Some(written.to_owned());
    }
    let parts = datafusion::common::TableReference::parse_str(written);
    let schemas = parts.schema().map_or(vec![PG_CATALOG, home], |schema| vec![schema]);
    schemas.into_iter().find_map(|schema| {
        let schema = text(&rows.find("pg_namespace", &[("nspname", schema)])?["oid"])?;
        text(&rows.find("pg_class", &[("relname", parts.table()), ("relnamespace", &schema)])?["oid"])
    })
}

pub fn register(context: &SessionContext, user: &User, rows: &Arc<Rows>) {
    let home = context.copied_config().options().catalog.default_schema.clone();
    let version = format!("PostgreSQL {SERVER_VERSION} (lakeview {})", env!("CARGO_PKG_VERSION"));
    let texts = [
        ("version", &*version),
        ("current_schema", &home),
        ("current_database", DATABASE),
        ("session_user", &user.name),
        ("pg_get_userbyid", &user.name),
    ];
    for (name, kind, value) in CONSTANTS.into_iter().chain(texts.map(|(name, text)| (name, Utf8, Some(text)))) {
        let (value, returns) = (ScalarValue::from(value), kind.clone());
        context.register_udf(sql::closure(name, returns, move |_| Ok(ColumnarValue::Scalar(value.cast_to(&kind)?))));
    }
    for (name, kind, lookup) in LOOKUPS {
        let (rows, home, returns) = (rows.clone(), home.clone(), kind.clone());
        context.register_udf(sql::closure(name, returns, move |arguments| {
            let arrays = ColumnarValue::values_to_arrays(arguments)?;
            let texts = arrays.iter().map(|array| cast(array, &Utf8)).collect::<Result<Vec<_>, _>>()?;
            let answer = |row| {
                let given = texts.iter().map(|texts| texts.as_string::<i32>()).take_while(|texts| texts.is_valid(row));
                lookup(&rows, &home, &given.map(|texts| texts.value(row)).collect::<Vec<_>>())
            };
            let answers: StringArray = (0..arrays.first().map_or(1, |array| array.len())).map(answer).collect();
            Ok(ColumnarValue::Array(cast(&answers, &kind)?))
        }));
    }
    let numbers = DataType::new_list(Int32, true);
    context.register_udf(create_udf("numbers_in", vec![Utf8], numbers, Volatility::Immutable, Arc::new(numbers_in)));
}

/// The library keeps vectors such as `1 2`, and arrays such as `{1,2}`, as text.
fn numbers_in(arguments: &[ColumnarValue]) -> datafusion::error::Result<ColumnarValue> {
    let texts = ColumnarValue::values_to_arrays(arguments)?.swap_remove(0);
    let numbers = |text: &str| {
        text.trim_matches(['{', '}']).split([' ', ',']).map(|number| number.parse().ok()).collect::<Vec<_>>()
    };
    let lists = texts.as_string::<i32>().iter().map(|text| text.map(numbers));
    Ok(ColumnarValue::Array(Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))))
}
