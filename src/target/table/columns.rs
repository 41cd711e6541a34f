//! Gives a table its view's columns again, for `reset`.

use std::collections::HashSet;

use super::Table;
use super::schema::{Existing, Signature};
use crate::target::Result;
use crate::target::database::Alteration;
use crate::text::{quote_identifier, sql_name, unique};
use crate::view::{Datatype, View};

/// PostgreSQL keeps 63 bytes of a name, and a suffix such as `_old_12` must be among them.
const STEM_BYTES: usize = 55;

/// Whether each value of the narrow type is the same value in the wide one.
fn widens(narrow: Datatype, wide: Datatype) -> bool {
    use Datatype::*;
    let integer_rank = |datatype| [TinyInt, SmallInt, Integer, BigInt].iter().position(|known| *known == datatype);
    match (narrow, wide) {
        (Text { length: from }, Text { length: to }) | (Binary { length: from }, Binary { length: to }) => {
            from.unwrap_or(u32::MAX) <= to.unwrap_or(u32::MAX)
        }
        (Decimal { precision, scale, .. }, Decimal { precision: new_precision, scale: new_scale, .. }) => {
            scale <= new_scale && precision - scale <= new_precision - new_scale
        }
        _ => narrow == wide || integer_rank(narrow).zip(integer_rank(wide)).is_some_and(|(from, to)| from <= to),
    }
}

impl Table {
    /// For an empty table. Columns that its users have added stay, and so do their indexes and grants.
    pub(super) async fn alter_columns(
        &mut self,
        view: &View,
        existing: &Existing,
        recorded: Option<&Signature>,
    ) -> Result<()> {
        let wanted = self.signature(view);
        for column @ (name, _) in self.columns(view) {
            let is_as_recorded = recorded.is_none_or(|recorded| recorded.get(name) == wanted.get(name));
            match self.fit(column, existing) {
                None => self.alter(name, Alteration::Add(self.column_type(column))).await?,
                Some(true) if is_as_recorded => {}
                Some(_) => self.alter(name, Alteration::Retype(self.column_type(column))).await?,
            }
        }
        for name in existing.iter().map(|(name, _)| sql_name(name)) {
            if recorded.is_some_and(|recorded| recorded.contains_key(&name)) && !wanted.contains_key(&name) {
                self.alter(&name, Alteration::Drop).await?;
            }
        }
        Ok(())
    }

    /// For a history, of which no value may be lost or changed. So no column is dropped, and one that cannot take its new
    /// type is set aside under another name.
    pub(super) async fn extend_columns(
        &mut self,
        view: &View,
        existing: &Existing,
        recorded: Option<&Signature>,
    ) -> Result<()> {
        let mut taken: HashSet<String> = existing.iter().map(|(name, _)| sql_name(name)).collect();
        taken.extend(self.signature(view).into_keys());
        for column @ (name, datatype) in self.columns(view) {
            let column_type = self.column_type(column);
            let before = recorded.and_then(|recorded| recorded.get(name)?.parse::<Datatype>().ok());
            let is_widened = before.is_some_and(|before| widens(before, datatype));
            match self.fit(column, existing) {
                Some(true) => {}
                Some(false) if is_widened => self.alter(name, Alteration::Widen(column_type)).await?,
                Some(false) => {
                    let aside = unique(&format!("{}_old", &name[..name.floor_char_boundary(STEM_BYTES)]), &mut taken);
                    self.alter(name, Alteration::Rename(quote_identifier(&aside))).await?;
                    self.alter(name, Alteration::Add(column_type)).await?;
                }
                None => self.alter(name, Alteration::Add(column_type)).await?,
            }
        }
        Ok(())
    }

    async fn alter(&mut self, column: &str, change: Alteration) -> Result<()> {
        for statement in self.database.dialect().alter(&self.rows, &quote_identifier(column), change) {
            self.database.execute(&statement, &[]).await?;
        }
        Ok(())
    }
}
