//! HANA's SQL and types.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Serialize;

use super::{Alteration, Dialect};
use crate::cells::Cell;
use crate::notation::{MICROS_PER_SECOND, write_timestamp};
use crate::target::{Result, TargetError};
use crate::view::Datatype;

/// In UTF-16 units or in bytes. Past it a column is a large object.
const LONGEST: u32 = 5000;

pub struct HanaSql;

impl Dialect for HanaSql {
    fn column_type(&self, datatype: Datatype) -> String {
        match datatype {
            // A character can take two units.
            Datatype::Text { length: Some(length @ ..=LONGEST) } => format!("NVARCHAR({})", LONGEST.min(2 * length)),
            Datatype::Text { .. } | Datatype::Json => "NCLOB".into(),
            Datatype::Binary { length: Some(length @ ..=LONGEST) } => format!("VARBINARY({length})"),
            Datatype::Binary { .. } => "BLOB".into(),
            Datatype::Decimal { precision, scale, .. } => format!("DECIMAL({precision},{scale})"),
            other => other.to_string(),
        }
    }

    /// HANA refuses text that is too long, so a shorter column alters nothing. It would cut a decimal's places.
    fn holds(&self, actual: &str, datatype: Datatype) -> bool {
        match (datatype, actual.split('(').next().unwrap_or_default()) {
            (Datatype::Text { .. } | Datatype::Json, kind) => ["NVARCHAR", "NCLOB"].contains(&kind),
            (Datatype::Binary { .. }, kind) => ["VARBINARY", "BLOB"].contains(&kind),
            _ => actual == self.column_type(datatype),
        }
    }

    /// Azure's names have up to 1,024 characters.
    fn own_types(&self) -> (&'static str, &'static str, &'static str) {
        ("NVARCHAR(2048)", "NVARCHAR(5000)", "NCLOB")
    }

    fn alter(&self, table: &str, column: &str, change: Alteration) -> Vec<String> {
        let (add, drop) = (
            |kind| format!("ALTER TABLE {table} ADD ({column} {kind})"),
            format!("ALTER TABLE {table} DROP ({column})"),
        );
        match change {
            Alteration::Add(kind) => vec![add(kind)],
            // A column's type can only grow in place.
            Alteration::Retype(kind) => vec![drop, add(kind)],
            Alteration::Widen(kind) => vec![format!("ALTER TABLE {table} ALTER ({column} {kind})")],
            Alteration::Rename(name) => vec![format!("RENAME COLUMN {table}.{column} TO {name}")],
            Alteration::Drop => vec![drop],
        }
    }

    fn stores_columns(&self) -> bool {
        true
    }

    fn temporary(&self, name: &str) -> (String, &'static str) {
        (format!("#{name}"), "LOCAL TEMPORARY")
    }
}

/// From `DATA_TYPE_NAME`, `LENGTH` and `SCALE`.
pub fn column_type_name(reported: &[Option<String>]) -> String {
    match [0, 1, 2].map(|part| reported[part].as_deref()) {
        [Some(kind @ "DECIMAL"), Some(precision), Some(scale)] => format!("{kind}({precision},{scale})"),
        [Some(kind @ ("NVARCHAR" | "VARBINARY")), Some(length), _] => format!("{kind}({length})"),
        [kind, ..] => kind.unwrap_or_default().to_owned(),
    }
}

/// A name that can stand unquoted is in upper case.
pub fn folded(name: &str) -> String {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_plain { name.to_ascii_uppercase() } else { name.to_owned() }
}

/// Turns a statement in the targets' portable SQL into HANA's.
pub fn translate(sql: &str) -> String {
    static PART: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"]|"")*"|'[^']*'|\$[0-9]+| AS TEXT\)"#).expect("the pattern is valid"));
    let translated = |found: &Captures| match found[0].as_bytes()[0] {
        b'"' => format!("\"{}\"", folded(&found[0][1..found[0].len() - 1])),
        b'$' => "?".into(),
        b' ' => " AS NVARCHAR(100))".into(),
        _ => found[0].to_owned(),
    };
    PART.replace_all(sql, translated).into_owned()
}

/// The driver turns each into the type of its column. From text it does so exactly, also for a decimal.
#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Parameter<'a> {
    Null(Option<()>),
    Boolean(bool),
    Text(std::borrow::Cow<'a, str>),
    Bytes(#[serde(serialize_with = "as_bytes")] &'a [u8]),
}

fn as_bytes<S: serde::Serializer>(bytes: &[u8], serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

pub fn parameter<'a>(cell: Cell<'a>, column: &str) -> Result<Parameter<'a>> {
    let refused =
        |answer: &str| Err(TargetError::Refused { column: Some(column.to_owned()), answer: answer.to_owned() });
    let mut text = Vec::new();
    match cell {
        Cell::Null => return Ok(Parameter::Null(None)),
        Cell::Bool(value) => return Ok(Parameter::Boolean(value)),
        Cell::Text(text) => return Ok(Parameter::Text(text.into())),
        Cell::Binary(bytes) => return Ok(Parameter::Bytes(bytes)),
        Cell::Float32(number) if !number.is_finite() => return refused("HANA has no NaN or infinity"),
        Cell::Float64(number) if !number.is_finite() => return refused("HANA has no NaN or infinity"),
        Cell::Time(micros) if micros % MICROS_PER_SECOND != 0 => {
            return refused("HANA's TIME has whole seconds; make the column a VARCHAR");
        }
        Cell::Timestamp { micros, .. } => write_timestamp(micros, 6, b' ', &mut text)?,
        _ => cell.write(&mut text)?,
    }
    Ok(Parameter::Text(String::from_utf8_lossy(&text).into_owned().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_get_hanas_names_and_parameters() {
        assert_eq!(
            translate(
                r#"SELECT CAST(epoch AS TEXT), '"a" $1' FROM "app"."t_1" WHERE "_file" = $1 AND "Größe ""$2""" < $2"#
            ),
            r#"SELECT CAST(epoch AS NVARCHAR(100)), '"a" $1' FROM "APP"."T_1" WHERE "_FILE" = ? AND "Größe ""$2""" < ?"#
        );
        let retyped = HanaSql.alter("t", "c", Alteration::Retype("DATE".into()));
        assert_eq!(retyped, ["ALTER TABLE t DROP (c)", "ALTER TABLE t ADD (c DATE)"]);
    }

    #[test]
    fn each_type_has_a_column_that_hana_reports_as_it_was_made() {
        for (written, made, reported) in [
            ("TINYINT", "TINYINT", ["TINYINT", "3", "0"]),
            ("DECIMAL", "DECIMAL(38,18)", ["DECIMAL", "38", "18"]),
            ("DOUBLE", "DOUBLE", ["DOUBLE", "15", ""]),
            ("VARCHAR(40)", "NVARCHAR(80)", ["NVARCHAR", "80", ""]),
            ("VARCHAR(4000)", "NVARCHAR(5000)", ["NVARCHAR", "5000", ""]),
            ("VARCHAR(5001)", "NCLOB", ["NCLOB", "2147483647", ""]),
            ("JSON", "NCLOB", ["NCLOB", "2147483647", ""]),
            ("VARBINARY(16)", "VARBINARY(16)", ["VARBINARY", "16", ""]),
            ("SECONDDATE", "SECONDDATE", ["SECONDDATE", "19", "0"]),
            ("TIMESTAMP", "TIMESTAMP", ["TIMESTAMP", "27", "7"]),
        ] {
            let (datatype, reported) =
                (written.parse().unwrap(), reported.map(|part| (!part.is_empty()).then(|| part.into())));
            assert_eq!((HanaSql.column_type(datatype), column_type_name(&reported)), (made.into(), made.into()));
            assert!(HanaSql.holds(made, datatype));
        }
        assert!(!HanaSql.holds("DECIMAL(18,1)", "DECIMAL(18,2)".parse().unwrap()));
    }

    #[test]
    fn values_go_exactly_or_are_refused() {
        let text = |text: &'static str| Parameter::Text(text.into());
        let decimal = Cell::Decimal { unscaled: 10i128.pow(38) - 1, scale: 18 };
        assert_eq!(parameter(decimal, "c").unwrap(), text("99999999999999999999.999999999999999999"));
        assert_eq!(parameter(Cell::Int64(i64::MIN), "c").unwrap(), text("-9223372036854775808"));
        assert_eq!(parameter(Cell::Float32(0.1), "c").unwrap(), text("0.1"));
        assert_eq!(
            parameter(Cell::Timestamp { micros: -1, zoned: false }, "c").unwrap(),
            text("1969-12-31 23:59:59.999999")
        );
        for cell in [Cell::Float64(f64::NAN), Cell::Float32(f32::INFINITY), Cell::Time(1)] {
            assert!(matches!(parameter(cell, "c"), Err(TargetError::Refused { column: Some(_), .. })));
        }
    }
}
