//! `pg_catalog`, as one user sees it.
//!
//! `datafusion-pg-catalog` gives the tables, and rewrites the queries that well-known clients ask of them. It knows
//! columns only by their Arrow types, so `pg_attribute` is corrected here from the views.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StringArray};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Int32Type, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{MemTable, SchemaProvider, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::{Statement, visit_relations};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::sql::PostgresCompatibilityParser;
use pgwire::api::Type;

use super::settings::SERVER_VERSION;
use crate::catalog::{Catalog, User};
use crate::postgres_format::{column_type, type_name};
use crate::sql::{DATABASE, Engine, Session, SqlError, syntax};
use crate::view::{Datatype, View};

const PG_CATALOG: &str = "pg_catalog";
/// As PostgreSQL numbers them, and as the fixed tables refer to them.
const PG_CATALOG_OID: i32 = 11;
const PG_CLASS_OID: i32 = 1259;
const C_COLLATION_OID: i32 = 950;

/// The library's rewriting trades exactness for an answer, such as NULL for a subquery that cannot be planned.
/// So it gets only statements that read no view.
pub fn parse_query(tokens: Vec<TokenWithSpan>, session: &Session) -> Result<Box<Statement>, SqlError> {
    static LENIENT: LazyLock<PostgresCompatibilityParser> = LazyLock::new(PostgresCompatibilityParser::new);
    let words = || {
        tokens.iter().filter_map(|token| {
            if let Token::Word(word) = &token.token { Some(word.value.to_lowercase()) } else { None }
        })
    };
    let is_about_catalog =
        words().any(|word| word.starts_with("pg_") || ["current_user", "current_schema"].contains(&word.as_str()));
    let reads_view = |statement: &Statement| {
        let is_view = |name: &datafusion::sql::sqlparser::ast::ObjectName| {
            name.0.last().and_then(|part| part.as_ident()).is_some_and(|table| session.has_view(&table.value))
        };
        visit_relations(
            statement,
            |name| if is_view(name) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) },
        )
        .is_break()
    };
    let strict = syntax::parse(tokens.clone());
    if !is_about_catalog || strict.as_ref().is_ok_and(reads_view) {
        return strict.map(Box::new);
    }
    let requoted = |token: &TokenWithSpan| match &token.token {
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => {
            format!("'{}'", text.replace('\'', "''"))
        }
        Token::Word(word) if word.quote_style.is_some() => crate::text::quote_identifier(&word.value),
        other => other.to_string(),
    };
    match LENIENT
        .parse(&tokens.iter().map(requoted).collect::<Vec<_>>().join(" "))
        .ok()
        .and_then(|mut statements| statements.pop())
    {
        Some(lenient) if !reads_view(&lenient) => Ok(Box::new(lenient)),
        _ => strict.map(Box::new),
    }
}

/// It is made once for each user, since the library's tables keep the session alive for good.
pub async fn session(engine: &Engine, user: &User) -> Result<Session, SqlError> {
    let session = engine.session(user)?;
    let context = &session.context;
    datafusion_pg_catalog::setup_pg_catalog(context, DATABASE, EmptyContextProvider).map_err(|error| *error)?;
    let state =
        SessionStateBuilder::new_from_existing(context.state()).with_type_planner(Arc::new(syntax::Types)).build();
    *context.state_ref().write() = state;

    let schema = context.state().config_options().catalog.default_schema.clone();
    let version = format!("PostgreSQL {SERVER_VERSION} (lakeview {})", env!("CARGO_PKG_VERSION"));
    for (name, text) in [("version", version), ("current_schema", schema), ("session_user", user.name.clone())] {
        let constant = move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(ScalarValue::from(text.as_str())));
        context.register_udf(create_udf(name, Vec::new(), DataType::Utf8, Volatility::Stable, Arc::new(constant)));
    }
    context.register_udf(create_udf(
        "format_type",
        vec![DataType::Int64; 2],
        DataType::Utf8,
        Volatility::Stable,
        Arc::new(format_type),
    ));

    let database = context.catalog(DATABASE).expect("a session has its database");
    let library = database.schema(PG_CATALOG).expect("it was just set up");
    let tables = corrected_tables(context, &engine.catalog).await?;
    database.register_schema(PG_CATALOG, Arc::new(Corrected { library, tables }))?;
    register_descriptions(context).await?;
    Ok(session)
}

fn format_type(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let arrays = ColumnarValue::values_to_arrays(arguments)?;
    let (oids, modifiers) = (integers(&arrays[0])?, integers(&arrays[1])?);
    let name = |(oid, modifier): (Option<i32>, Option<i32>)| {
        Some(Type::from_oid(oid? as u32).map_or("-".into(), |kind| type_name(&kind, modifier.unwrap_or(-1))))
    };
    Ok(ColumnarValue::Array(Arc::new(oids.iter().zip(&modifiers).map(name).collect::<StringArray>())))
}

fn integers(array: &ArrayRef) -> Result<Int32Array> {
    Ok(cast(array, &DataType::Int32)?.as_primitive::<Int32Type>().clone())
}

async fn snapshot(context: &SessionContext, table: &str) -> Result<RecordBatch> {
    let frame = context.table(format!("{PG_CATALOG}.{table}")).await?;
    let schema = frame.schema().inner().clone();
    Ok(concat_batches(&schema, &frame.collect().await?)?)
}

/// The batch with the numbers of one column changed. `change` is given the row and its number.
fn changed(batch: &RecordBatch, column: &str, change: impl Fn(usize, i32) -> i32) -> Result<RecordBatch> {
    let (mut columns, index) = (batch.columns().to_vec(), batch.schema().index_of(column)?);
    let numbers = Int32Array::from_iter_values(
        integers(&columns[index])?.values().iter().enumerate().map(|(row, number)| change(row, *number)),
    );
    columns[index] = cast(&numbers, columns[index].data_type())?;
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

/// The views' and their columns' `description`s, by the views' OIDs.
fn descriptions(schema: SchemaRef, views: &HashMap<i32, &Arc<View>>) -> Result<RecordBatch> {
    let mut rows: Vec<(i32, i32, &str)> = Vec::new();
    for (oid, view) in views {
        let texts = std::iter::once(&view.description).chain(view.columns.iter().map(|column| &column.description));
        rows.extend(texts.zip(0..).filter_map(|(text, place)| Some((*oid, place, text.as_deref()?))));
    }
    let columns: [ArrayRef; 4] = [
        Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row.0))),
        Arc::new(Int32Array::from_value(PG_CLASS_OID, rows.len())),
        Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row.1))),
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.2))),
    ];
    let columns = columns.iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<std::result::Result<_, _>>()?)?)
}

/// `obj_description(oid, 'pg_class')` and `col_description(oid, place)`.
async fn register_descriptions(context: &SessionContext) -> Result<()> {
    let rows = snapshot(context, "pg_description").await?;
    let (oids, places) = (integers(&rows["objoid"])?, integers(&rows["objsubid"])?);
    let texts = cast(&rows["description"], &DataType::Utf8)?;
    let keys = oids.iter().zip(&places);
    let known: Arc<HashMap<_, _>> =
        Arc::new(keys.zip(texts.as_string::<i32>().iter().map(|text| text.map(str::to_owned))).collect());
    for (name, second) in [("obj_description", DataType::Utf8), ("col_description", DataType::Int64)] {
        let known = known.clone();
        let describe = move |arguments: &[ColumnarValue]| {
            let arrays = ColumnarValue::values_to_arrays(arguments)?;
            let (oids, places) = (integers(&arrays[0])?, integers(&arrays[1])?);
            let text = |(oid, place): (_, Option<i32>)| known.get(&(oid, place.or(Some(0))))?.as_deref();
            Ok(ColumnarValue::Array(Arc::new(oids.iter().zip(&places).map(text).collect::<StringArray>())))
        };
        context.register_udf(create_udf(
            name,
            vec![DataType::Int64, second],
            DataType::Utf8,
            Volatility::Stable,
            Arc::new(describe),
        ));
    }
    Ok(())
}

async fn corrected_tables(
    context: &SessionContext,
    catalog: &Catalog,
) -> Result<HashMap<&'static str, Arc<dyn TableProvider>>> {
    let namespaces = snapshot(context, "pg_namespace").await?;
    let classes = snapshot(context, "pg_class").await?;
    let attributes = snapshot(context, "pg_attribute").await?;
    let name = |batch: &RecordBatch, column: &str, row: usize| batch[column].as_string::<i32>().value(row).to_owned();

    let schemas: HashMap<i32, String> = (integers(&namespaces["oid"])?.values().iter().enumerate())
        .map(|(row, oid)| (*oid, name(&namespaces, "nspname", row)))
        .collect();
    let (class_oids, class_schemas) = (integers(&classes["oid"])?, integers(&classes["relnamespace"])?);
    let view_of = |row: usize| {
        let source =
            catalog.sources.iter().find(|source| Some(&source.name) == schemas.get(&class_schemas.value(row)))?;
        Some((class_oids.value(row), source.views.get(&name(&classes, "relname", row))?.as_ref().ok()?))
    };
    let views: HashMap<_, _> = (0..classes.num_rows()).filter_map(view_of).collect();
    let (owners, places) = (integers(&attributes["attrelid"])?, integers(&attributes["attnum"])?);
    let datatype =
        |row: usize| match views.get(&owners.value(row))?.columns.get(places.value(row) as usize - 1)?.datatype {
            // As text, PostgreSQL applies its JSON operators itself, rather than push them down.
            Datatype::Json => Some(Datatype::Text { length: None }),
            other => Some(other),
        };

    let attributes = changed(&attributes, "atttypid", |row, oid| {
        datatype(row).map_or(oid, |kind| column_type(kind).0.oid() as i32)
    })?;
    let attributes =
        changed(&attributes, "atttypmod", |row, modifier| datatype(row).map_or(modifier, |kind| column_type(kind).1))?;
    // Text sorts by bytes here, and a client that pushes down a sort or a comparison must know.
    let is_text = |row| matches!(datatype(row), Some(Datatype::Text { .. }));
    let attributes = changed(&attributes, "attcollation", |row, oid| if is_text(row) { C_COLLATION_OID } else { oid })?;
    let true_oid =
        |_, oid| if schemas.get(&oid).is_some_and(|schema| schema == PG_CATALOG) { PG_CATALOG_OID } else { oid };
    let tables = [
        ("pg_namespace", changed(&namespaces, "oid", true_oid)?),
        ("pg_class", changed(&classes, "relnamespace", true_oid)?),
        ("pg_attribute", attributes),
        ("pg_description", descriptions(snapshot(context, "pg_description").await?.schema(), &views)?),
    ];
    let table = |(name, batch): (_, RecordBatch)| {
        Ok((name, Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?) as _))
    };
    tables.into_iter().map(table).collect()
}

#[derive(Debug)]
struct Corrected {
    library: Arc<dyn SchemaProvider>,
    tables: HashMap<&'static str, Arc<dyn TableProvider>>,
}

#[async_trait]
impl SchemaProvider for Corrected {
    fn table_names(&self) -> Vec<String> {
        self.library.table_names()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        match self.tables.get(name) {
            Some(table) => Ok(Some(table.clone())),
            None => self.library.table(name).await,
        }
    }

    fn table_exist(&self, name: &str) -> bool {
        self.library.table_exist(name)
    }
}
