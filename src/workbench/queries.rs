//! Rows for the page: of a view that is being written, and of SQL.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::Field;
use axum::extract::{Path, State};
use axum::{Extension, Json};
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, Shared, refused, source};
use crate::authoring::check::check;
use crate::authoring::sample;
use crate::cells::{Cell, Cells};
use crate::doors::Account;
use crate::sql::{self, SqlError, syntax};
use crate::view::{Column, View};

const PREVIEW_FILES: usize = 50;
const PREVIEW_ROWS: usize = 100;
const SQL_ROWS: usize = 1000;

#[derive(Deserialize)]
pub struct Text {
    #[serde(alias = "sql")]
    text: String,
}

/// Each value is text, so that no digit is lost in the browser.
fn add_rows(batch: &RecordBatch, rows: &mut Vec<Vec<Option<String>>>) -> Result<(), SqlError> {
    let columns = Cells::of_batch(batch)?;
    let text = |cell: Cell| {
        let mut text = Vec::new();
        cell.write(&mut text).map(|()| (cell != Cell::Null).then(|| String::from_utf8_lossy(&text).into_owned()))
    };
    for row in 0..batch.num_rows() {
        rows.push(columns.iter().map(|column| text(column.get(row))).collect::<Result<_, _>>()?);
    }
    Ok(())
}

pub async fn preview(State(access): Shared, Path(name): Path<String>, Json(Text { text }): Json<Text>) -> Answer {
    let lake = &source(&access, &name)?.lake;
    let (checked, mut rows) = (check("preview", &text, Some(lake), PREVIEW_FILES).await.map_err(refused)?, Vec::new());
    let columns = checked.view.iter().flat_map(|view| &view.columns);
    let columns: Vec<Value> =
        columns.map(|column| json!({"name": column.name, "datatype": column.datatype.to_string()})).collect();
    if let Some(view) = checked.view {
        // The findings tell of the values that fail, and the other columns are still worth seeing.
        let view = View {
            columns: view.columns.iter().map(|column| Column { nulls_errors: true, ..column.clone() }).collect(),
            ..view
        };
        sample::run(lake, view, &checked.files, Some(PREVIEW_ROWS), |batch| Ok(add_rows(&batch, &mut rows)?))
            .await
            .map_err(refused)?;
    }
    Ok(Json(json!({"columns": columns, "rows": rows, "findings": checked.findings})))
}

pub async fn sql(
    State(access): Shared,
    Extension(account): Extension<Arc<Account>>,
    Json(Text { text }): Json<Text>,
) -> Answer {
    let (mut session, started) = (access.session(&account).await?, Instant::now());
    session.settings.output = sql::Output::Cells;
    let plan = session.plan(syntax::parse(syntax::only_statement(&text)?)?).await?;
    let datatype = |field: &Field| {
        sql::datatype(field)
            .map_or_else(|| sql::sql_type(field).to_string().to_uppercase(), |datatype| datatype.to_string())
    };
    let columns: Vec<Value> =
        plan.schema.fields().iter().map(|field| json!({"name": field.name(), "datatype": datatype(field)})).collect();
    let (mut batches, mut rows) = (session.run(plan), Vec::new());
    while rows.len() <= SQL_ROWS
        && let Some(batch) = batches.try_next().await?
    {
        add_rows(&batch.slice(0, batch.num_rows().min(SQL_ROWS + 1)), &mut rows)?;
    }
    let (more, warnings) = (rows.len() > SQL_ROWS, session.progress.take_warnings());
    rows.truncate(SQL_ROWS);
    Ok(Json(
        json!({"columns": columns, "rows": rows, "more": more, "warnings": warnings, "milliseconds": started.elapsed().as_millis()}),
    ))
}
