//! What a request asks for, by its query and its headers.

use std::collections::{BTreeMap, HashSet};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::sql::sqlparser::ast::Expr;
use futures::TryStreamExt;
use http::request::Parts;
use serde::{Deserialize, Serialize};

use super::expression::Parser;
use super::model::{EntitySet, Property};
use super::tokens::{malformed, unsupported};
use crate::lake::Entry;
use crate::sql::syntax::build::{self, Select};
use crate::sql::{Rows, Session, SqlError};

const MOST_PAGE_ROWS: usize = 100_000;

/// Which rows and properties. A delta link keeps this.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Selection {
    pub filter: Option<String>,
    pub select: Option<String>,
    pub aliases: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Metadata {
    None,
    #[default]
    Minimal,
    Full,
}

/// How entities are written.
#[derive(Clone, Copy, Default)]
pub struct Format {
    pub metadata: Metadata,
    /// `IEEE754Compatible`
    pub quotes_long_numbers: bool,
}

#[derive(Default)]
pub struct Options {
    pub selection: Selection,
    pub order: Option<String>,
    pub top: Option<usize>,
    pub skip: usize,
    pub counts: bool,
    pub skip_token: Option<String>,
    pub delta_token: Option<String>,
    /// From `$format`, or else from `Accept`, in lower case.
    pub accepted: Vec<String>,
    pub page_rows: Option<usize>,
    pub tracks_changes: bool,
}

impl Options {
    pub fn parse(request: &Parts) -> Result<Self, SqlError> {
        let header = |name| {
            let values = request.headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
            values.flat_map(|value| value.split(',')).map(|item| item.replace([' ', '"'], "").to_ascii_lowercase())
        };
        if header("odata-maxversion").any(|most| most.as_str() < "4") {
            return Err(malformed("lakeview speaks OData 4.0, and the client takes only older versions"));
        }
        let mut options = Self { accepted: header("accept").collect(), ..Self::default() };
        for preference in header("prefer") {
            let preference = preference.trim_start_matches("odata.").split(';').next().unwrap_or_default();
            options.tracks_changes |= preference == "track-changes";
            if let Some(rows @ 1..) = preference.strip_prefix("maxpagesize=").and_then(|rows| rows.parse().ok()) {
                options.page_rows = Some(MOST_PAGE_ROWS.min(rows));
            }
        }
        let query = request.uri.query().unwrap_or_default();
        if percent_encoding::percent_decode_str(query).decode_utf8().is_err() {
            return Err(malformed("the query is not UTF-8"));
        }
        let mut seen = HashSet::new();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()).into_owned() {
            let count = || match value.parse::<u64>() {
                Ok(count) => Ok(count.min(i64::MAX as u64 / 2) as usize),
                Err(_) => Err(malformed(format!("{name} must be a whole number from 0 up"))),
            };
            match name.as_str() {
                _ if name.starts_with(['$', '@']) && !seen.insert(name.clone()) => {
                    return Err(malformed(format!("{name} is given twice")));
                }
                "$filter" => options.selection.filter = Some(value),
                "$select" => options.selection.select = Some(value),
                "$orderby" => options.order = Some(value),
                "$top" => options.top = Some(count()?),
                "$skip" => options.skip = count()?,
                "$count" => options.counts = value.parse().map_err(|_| malformed("$count must be true or false"))?,
                "$skiptoken" => options.skip_token = Some(value),
                "$deltatoken" => options.delta_token = Some(value),
                "$format" => options.accepted = vec![value.replace(' ', "").to_ascii_lowercase()],
                _ if name.starts_with('@') => _ = options.selection.aliases.insert(name, value),
                _ if name.starts_with('$') => return Err(unsupported(format_args!("the option {name}"))),
                // Passed over as the client's own, it would give rows that were not asked for.
                "filter" | "select" | "orderby" | "top" | "skip" => {
                    return Err(malformed(format!("write {name} as ${name}")));
                }
                _ => {}
            }
        }
        Ok(options)
    }

    /// `None` if the client takes no JSON.
    pub fn json_format(&self) -> Option<Format> {
        let is_json = |accepted: &&String| {
            let mut parts = accepted.split(';');
            parts.next().is_some_and(|kind| ["json", "application/json", "application/*", "*/*"].contains(&kind))
                && !parts.any(|parameter| parameter.strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0)))
        };
        let Some(accepted) = self.accepted.iter().find(is_json) else {
            return self.accepted.is_empty().then(Format::default);
        };
        let levels = [("metadata=none", Metadata::None), ("metadata=full", Metadata::Full)];
        Some(Format {
            metadata: levels
                .iter()
                .find(|(name, _)| accepted.contains(name))
                .map_or(Metadata::Minimal, |level| level.1),
            quotes_long_numbers: accepted.contains("ieee754compatible=true"),
        })
    }

    /// The selected properties, and then the keys, of `files` or else of all that a listing shows. With `limits`, `$top` and `$skip` are applied.
    pub async fn rows(
        &self,
        session: &Session,
        set: &EntitySet,
        files: Option<Vec<Entry>>,
        condition: Option<Expr>,
        limits: bool,
    ) -> Result<Rows, SqlError> {
        let columns = self.selection.properties(set)?.into_iter().chain(set.keys()).zip(0..);
        // No property can have such a name, so none is mistaken for a column of the result.
        let columns = columns.map(|(property, index)| (format!("\0{index}"), property.column())).collect();
        let mut select = Select { columns, condition, ..Select::default() };
        if self.order.is_some() || self.top.is_some() || self.skip > 0 {
            let order = self.order.as_deref().map(|order| Parser::new(order, set, &self.selection.aliases)?.order());
            select.order = order.transpose()?.unwrap_or_default();
            select.order.extend(set.keys().map(|key| build::sorted(key.column(), true)));
        }
        if limits {
            select.skip = self.skip;
            select.top = self.top;
        }
        Ok(session.run(set.plan(session, files, select).await?))
    }
}

impl Selection {
    pub fn properties<'a>(&self, set: &'a EntitySet) -> Result<Vec<&'a Property>, SqlError> {
        let names: Vec<&str> = self.select.as_deref().unwrap_or("*").split(',').map(str::trim).collect();
        names.iter().filter(|name| **name != "*").try_for_each(|name| set.property(name).map(drop))?;
        Ok(set.properties.iter().filter(|property| names.contains(&"*") || names.contains(&&*property.name)).collect())
    }

    pub fn condition(&self, set: &EntitySet) -> Result<Option<Expr>, SqlError> {
        self.filter.as_deref().map(|filter| Parser::new(filter, set, &self.aliases)?.condition()).transpose()
    }

    pub async fn count(&self, session: &Session, set: &EntitySet) -> Result<u64, SqlError> {
        let columns = vec![("count".to_owned(), build::call("count", [build::number(1)]))];
        let plan =
            set.plan(session, None, Select { columns, condition: self.condition(set)?, ..Select::default() }).await?;
        let batches: Vec<_> = session.run(plan).try_collect().await?;
        let counts = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values());
        Ok(counts.sum::<i64>() as u64)
    }

    /// What follows `$metadata#` in a context URL.
    pub fn context(&self, set: &EntitySet) -> Result<String, SqlError> {
        let names: Vec<&str> = self.properties(set)?.iter().map(|property| property.name.as_str()).collect();
        Ok(if names.len() < set.properties.len() {
            format!("{}({})", set.name, names.join(","))
        } else {
            set.name.clone()
        })
    }
}
