//! Tables as entity sets, and the `$metadata` that describes them.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};

use crate::cells::cell_type;
use crate::lake::Entry;
use crate::sql::error::{NO_SUCH_COLUMN, NO_SUCH_TABLE};
use crate::sql::syntax::build::{self, Select};
use crate::sql::{self, Plan, Session, SqlError, Table};
use crate::text::{did_you_mean, unique};
use crate::view::{Datatype, FILE_COLUMN, ROW_COLUMN};

const NAMESPACE: &str = "lakeview";
const CONTAINER: &str = "Container";
/// With room for a suffix, within the 128 that OData allows.
const LONGEST_NAME: usize = 120;
/// A key with no length would become a large object in some databases.
const LONGEST_PATH: u32 = 4096;

pub struct EntitySet {
    pub name: String,
    pub type_name: String,
    pub table: Arc<Table>,
    pub properties: Vec<Property>,
}

#[derive(Clone)]
pub struct Property {
    pub name: String,
    pub field: Field,
    pub is_key: bool,
}

/// OData's names for these, all different. One that OData allows keeps its spelling.
fn identifiers<'a>(written: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let mend = |name: &str| {
        let lead = (name.is_empty() || name.starts_with(|first: char| first.is_ascii_digit())).then_some('_');
        let rest = name.chars().map(|c| if c.is_alphabetic() || c.is_ascii_digit() { c } else { '_' });
        lead.into_iter().chain(rest).take(LONGEST_NAME).collect::<String>()
    };
    let mut taken: HashSet<String> = written.clone().filter(|name| mend(name) == *name).map(str::to_owned).collect();
    written.map(|name| if mend(name) == name { name.to_owned() } else { unique(&mend(name), &mut taken) }).collect()
}

/// Each table's name in OData, with the table or its fault.
fn named_tables(session: &Session, source: &str) -> Vec<(String, Result<Arc<Table>, SqlError>)> {
    let (names, tables): (Vec<_>, Vec<_>) = session
        .tables_of(source)
        .map(|(name, table)| {
            let written = table.as_ref().ok().and_then(|table| table.view()).map_or(name, |table| &table.view.name);
            (written, table.cloned())
        })
        .unzip();
    identifiers(names.into_iter()).into_iter().zip(tables).collect()
}

impl EntitySet {
    /// Those that the user may read.
    pub fn all(session: &Session, source: &str) -> Vec<Self> {
        named_tables(session, source)
            .into_iter()
            .filter_map(|(name, table)| Some(Self::new(name, table.ok()?)))
            .collect()
    }

    pub fn find(session: &Session, source: &str, name: &str) -> Result<Self, SqlError> {
        let tables = named_tables(session, source);
        let Some((_, table)) = tables.iter().find(|(known, _)| known == name) else {
            let mend = did_you_mean(name, tables.iter().map(|(known, _)| known.as_str()));
            return Err(SqlError::new(NO_SUCH_TABLE, format!("there is no entity set {name}; {mend}")));
        };
        Ok(Self::new(name.to_owned(), table.clone()?))
    }

    fn new(name: String, table: Arc<Table>) -> Self {
        let mut fields: Vec<Field> = table.fixed_schema.fields().iter().map(|field| Field::clone(field)).collect();
        let key_columns = if table.view().is_some() { 2 } else { 1 };
        if table.view().is_none() {
            let mut taken = fields.iter().map(|field| field.name().clone()).collect();
            fields.push(Field::new(unique(ROW_COLUMN, &mut taken), DataType::Int64, false));
        }
        let names = match table.view() {
            Some(table) => identifiers(table.view.columns.iter().map(|column| column.alias.as_str())),
            None => identifiers(fields.iter().map(|field| field.name().as_str())),
        };
        // No property may have its type's name.
        let type_name = unique(&format!("{name}_row"), &mut names.iter().cloned().collect());
        let first_key = fields.len() - key_columns;
        let properties = names.into_iter().zip(fields).enumerate();
        let properties = properties.map(|(index, (name, field))| Property { name, field, is_key: index >= first_key });
        Self { name, type_name, properties: properties.collect(), table }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Property> {
        self.properties.iter().filter(|property| property.is_key)
    }

    pub fn property(&self, name: &str) -> Result<&Property, SqlError> {
        self.properties.iter().find(|property| property.name == name).ok_or_else(|| {
            let mend = did_you_mean(name, self.properties.iter().map(|property| property.name.as_str()));
            SqlError::new(NO_SUCH_COLUMN, format!("{} has no property {name}; {mend}", self.name))
        })
    }

    /// A SQL view has no key of its own, so its rows are numbered in the order of their values.
    pub async fn plan(
        &self,
        session: &Session,
        files: Option<Vec<Entry>>,
        mut select: Select,
    ) -> Result<Plan, SqlError> {
        if let (None, Some((key, values))) = (self.table.view(), self.properties.split_last()) {
            let order = values.iter().map(|value| build::sorted(value.column(), true)).collect();
            let number = build::operation(build::row_number(order), BinaryOperator::Minus, build::number(1));
            let columns = values
                .iter()
                .map(|value| (value.field.name().clone(), value.column()))
                .chain([(key.field.name().clone(), number)]);
            select.from = Some(Select { columns: columns.collect(), ..Select::default() }.into_query());
        }
        session.plan_on(Select::TABLE, self.table.clone(), files, select.into_query()).await
    }

    pub fn qualified_type(&self) -> String {
        format!("{NAMESPACE}.{}", self.type_name)
    }
}

impl Property {
    pub fn column(&self) -> Expr {
        build::column(self.field.name())
    }

    pub fn edm_type(&self) -> &'static str {
        match cell_type(self.field.data_type()) {
            DataType::Boolean => "Boolean",
            DataType::Int16 => "Int16",
            DataType::Int32 => "Int32",
            DataType::Int64 => "Int64",
            DataType::Float32 => "Single",
            DataType::Float64 => "Double",
            DataType::Decimal128(..) => "Decimal",
            DataType::Binary => "Binary",
            DataType::Date32 => "Date",
            DataType::Time64(_) => "TimeOfDay",
            DataType::Timestamp(..) => "DateTimeOffset",
            _ => "String",
        }
    }

    /// Left out, a scale or a precision would be 0.
    fn facets(&self) -> String {
        match (sql::datatype(&self.field), cell_type(self.field.data_type())) {
            (Some(Datatype::Text { length: Some(most) } | Datatype::Binary { length: Some(most) }), _) => {
                format!(r#" MaxLength="{most}""#)
            }
            _ if self.is_key && self.name == FILE_COLUMN => format!(r#" MaxLength="{LONGEST_PATH}""#),
            (_, DataType::Decimal128(precision, scale)) => format!(r#" Precision="{precision}" Scale="{scale}""#),
            (Some(Datatype::SecondDate), _) => r#" Precision="0""#.into(),
            (_, DataType::Time64(_) | DataType::Timestamp(..)) => r#" Precision="6""#.into(),
            _ => String::new(),
        }
    }
}

/// The names need no escaping, since they have only letters, digits and `_`.
pub fn metadata(sets: &[EntitySet]) -> Result<String, std::fmt::Error> {
    let mut xml = String::new();
    writeln!(xml, r#"<?xml version="1.0" encoding="utf-8"?>"#)?;
    writeln!(xml, r#"<edmx:Edmx Version="4.0" xmlns:edmx="http://docs.oasis-open.org/odata/ns/edmx">"#)?;
    writeln!(xml, "  <edmx:DataServices>")?;
    writeln!(xml, r#"    <Schema Namespace="{NAMESPACE}" xmlns="http://docs.oasis-open.org/odata/ns/edm">"#)?;
    for set in sets {
        writeln!(xml, r#"      <EntityType Name="{}">"#, set.type_name)?;
        let keys: String = set.keys().map(|key| format!(r#"<PropertyRef Name="{}"/>"#, key.name)).collect();
        writeln!(xml, "        <Key>{keys}</Key>")?;
        for property in &set.properties {
            let (name, kind, facets) = (&property.name, property.edm_type(), property.facets());
            let nullable = if property.is_key { r#" Nullable="false""# } else { "" };
            writeln!(xml, r#"        <Property Name="{name}" Type="Edm.{kind}"{nullable}{facets}/>"#)?;
        }
        writeln!(xml, "      </EntityType>")?;
    }
    writeln!(xml, r#"      <EntityContainer Name="{CONTAINER}">"#)?;
    for set in sets {
        writeln!(xml, r#"        <EntitySet Name="{}" EntityType="{}"/>"#, set.name, set.qualified_type())?;
    }
    writeln!(xml, "      </EntityContainer>\n    </Schema>\n  </edmx:DataServices>\n</edmx:Edmx>")?;
    Ok(xml)
}
