//! A `NAME.sql` file as a table. Whoever may read it needs no grant on the views that it reads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Statement;

use super::engine::{Definition, Tables};
use super::error::{FAULTY_VIEW, SYNTAX};
use super::governor::Governor;
use super::{Engine, Output, Session, Share, SqlError, Table, syntax};
use crate::catalog::{KEPT, SqlFile, User};

type Key = (String, String);

pub fn plan_all(engine: &mut Engine, earlier: &Tables) {
    let mut files = Vec::new();
    for source in &engine.catalog.sources {
        for (name, file) in &source.queries {
            let key = (source.name.clone(), name.clone());
            let circular = |file: &SqlFile| format!("{} reads itself, or a faulty view", file.path.display());
            engine.tables.insert(key.clone(), Err(file.as_ref().map_or_else(String::clone, circular)));
            files.extend(file.clone().map(|file| (key, file)));
        }
    }
    let mut failed = plan_in_rounds(engine, files);
    // One at a time, since those that read it may need no going back themselves.
    while let Some((index, good)) = failed.iter().enumerate().find_map(|(index, (key, file, _))| {
        let Definition::Query(_, good) = &earlier.get(key)?.as_ref().ok()?.definition else { return None };
        (good != file).then(|| (index, good.clone()))
    }) {
        let (key, _, fault) = failed.swap_remove(index);
        engine.set_aside.insert(key.clone(), format!("{fault}{KEPT}"));
        let files = failed.into_iter().map(|(key, file, _)| (key, file)).chain([(key, good)]);
        failed = plan_in_rounds(engine, files.collect());
    }
    for (key, _, fault) in failed {
        engine.set_aside.remove(&key);
        engine.tables.insert(key, Err(fault));
    }
}

/// One may read another, so it goes on until a round adds none. Returns those that are left, with their faults.
fn plan_in_rounds(engine: &mut Engine, mut files: Vec<(Key, SqlFile)>) -> Vec<(Key, SqlFile, String)> {
    loop {
        let (count, mut failed) = (files.len(), Vec::new());
        for (key, file) in files {
            // Whatever a file makes the planner do, it must not stop the other views.
            let planned = catch_unwind(AssertUnwindSafe(|| plan(engine, &key, &file)));
            match planned
                .unwrap_or_else(|_| Err(SqlError::new(FAULTY_VIEW, "lakeview fails on this query; please report it")))
            {
                Ok(table) => _ = engine.tables.insert(key, Ok(Arc::new(table))),
                Err(error) => {
                    let fault = format!("{}: {error}", file.path.display());
                    failed.push((key, file, fault));
                }
            }
        }
        if failed.len() == count {
            return failed;
        }
        files = failed.into_iter().map(|(key, file, _)| (key, file)).collect();
    }
}

fn plan(engine: &Engine, (source, name): &Key, file: &SqlFile) -> Result<Table, SqlError> {
    let statement = syntax::parse(syntax::only_statement(&file.sql)?)?;
    let Statement::Query(query) = statement else {
        return Err(SqlError::new(SYNTAX, "write just the SELECT, which the file's name gives a name"));
    };
    if super::plan::system_table_names(&query).next().is_some() {
        return Err(SqlError::new(
            FAULTY_VIEW,
            "a view cannot read information_schema or pg_catalog, which differ from user to user",
        ));
    }
    let session = Session::new(engine, &User::owner(), Share::unlimited(), Some(source))?;
    let mut columns = Governor::new(engine.resources.query_memory).run(|| session.columns_of(&query))?;
    columns.iter_mut().filter_map(|column| column.value.origin.as_mut()).for_each(|origin| origin.is_hidden = true);
    let names: Vec<&String> = columns.iter().map(|column| &column.label).collect();
    if let Some((_, twice)) = names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)) {
        return Err(SqlError::new(FAULTY_VIEW, format!("two columns are named {twice}; rename one with AS")));
    }
    let comments: Vec<&str> = file.sql.trim_start().lines().map_while(|line| line.strip_prefix("--")).collect();
    Ok(Table {
        source: source.clone(),
        name: name.clone(),
        description: Some(comments.concat().trim().to_owned()).filter(|text| !text.is_empty()),
        schema: Output::Postgres.schema(&columns),
        fixed_schema: Output::Arrow.schema(&columns),
        definition: Definition::Query(query, file.clone()),
    })
}
