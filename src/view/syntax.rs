//! Typed access to JSON with comments, in which every mistake keeps its place.

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions};

use crate::text::did_you_mean;

#[derive(Debug)]
pub struct Mistake {
    pub offset: usize,
    pub problem: String,
}

pub type Result<T> = std::result::Result<T, Mistake>;

pub fn parse(text: &str) -> Result<Value<'_>> {
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_extended_string_escapes: false,
        ..ParseOptions::default()
    };
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options).map_err(|error| {
        let offset = error.range().start;
        let found: String =
            text.get(offset..).unwrap_or("").trim_start().chars().take_while(|&c| c != '\n').take(40).collect();
        let mend = match found.trim_end() {
            found if found.starts_with(['“', '”', '„', '‘', '’', '\'']) => "write plain double quotes",
            found if found.contains('\\') => r"in JSON a backslash is written twice, as in \\.json",
            _ => "a view is JSON, with comments and trailing commas allowed",
        };
        Mistake { offset, problem: format!("{} at `{}`; {mend}", error.kind(), found.trim_end()) }
    })?;
    parsed.value.ok_or(Mistake { offset: 0, problem: r#"the file is empty; a view is {"columns": […]}"#.into() })
}

/// A value, with the key that it stands under.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub key: &'a str,
    pub value: &'a Value<'a>,
}

impl<'a> Item<'a> {
    pub fn mistake(self, problem: impl std::fmt::Display) -> Mistake {
        let problem = match self.value {
            Value::StringLit(text) => format!("{} \"{}\": {problem}", self.key, text.value),
            _ => format!("{}: {problem}", self.key),
        };
        Mistake { offset: self.value.start(), problem }
    }

    pub fn text(self) -> Result<&'a str> {
        let text = self.value.as_string_lit().ok_or_else(|| self.mistake("text in double quotes is expected"))?;
        Ok(&text.value)
    }

    pub fn flag(self) -> Result<bool> {
        let flag = self.value.as_boolean_lit().ok_or_else(|| self.mistake("write true or false, without quotes"))?;
        Ok(flag.value)
    }

    /// The text, read by `parse`.
    pub fn parsed<T, E: std::fmt::Display>(self, parse: impl FnOnce(&str) -> std::result::Result<T, E>) -> Result<T> {
        parse(self.text()?).map_err(|problem| self.mistake(problem))
    }

    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        self.parsed(|text| match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim())) {
            Some((_, choice)) => Ok(*choice),
            None => Err(did_you_mean(text, choices.iter().map(|(word, _)| *word))),
        })
    }

    /// Each element of a list, or the lone value that stands for one.
    pub fn each<T>(self, read: impl FnMut(Item<'a>) -> Result<T>) -> Result<Vec<T>> {
        let values = self.value.as_array().map_or(std::slice::from_ref(self.value), |list| &list.elements);
        if values.is_empty() {
            return Err(self.mistake("the list is empty; give at least one"));
        }
        values.iter().map(|value| Item { key: self.key, value }).map(read).collect()
    }

    pub fn members(self) -> Result<Vec<Item<'a>>> {
        let object = self.value.as_object().ok_or_else(|| self.mistake("an object, {…}, is expected"))?;
        let mut members: Vec<Item> = Vec::new();
        for property in &object.properties {
            let member = Item { key: property.name.as_str(), value: &property.value };
            if members.iter().any(|earlier| earlier.key == member.key) {
                return Err(member.mistake("the key stands twice; remove one"));
            }
            members.push(member);
        }
        Ok(members)
    }

    /// An object that may have only these keys.
    pub fn fields(self, known: &[&str]) -> Result<Fields<'a>> {
        let members = self.members()?;
        if let Some(unknown) = members.iter().find(|member| !known.contains(&member.key)) {
            let mend = did_you_mean(unknown.key, known.iter().copied());
            let problem = format!("the key \"{}\" is unknown; {mend}", unknown.key);
            return Err(Mistake { offset: unknown.value.start(), problem });
        }
        Ok(Fields { owner: self, members })
    }
}

pub struct Fields<'a> {
    owner: Item<'a>,
    members: Vec<Item<'a>>,
}

impl<'a> Fields<'a> {
    /// A null counts as left out, since programs that write views put one for each key that they do not use.
    pub fn get(&self, key: &str) -> Option<Item<'a>> {
        self.members.iter().copied().find(|member| member.key == key && member.value.as_null_keyword().is_none())
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(Item<'a>) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn required(&self, key: &str) -> Result<Item<'a>> {
        self.get(key).ok_or_else(|| self.owner.mistake(format!("the key \"{key}\" is missing; add it")))
    }
}
