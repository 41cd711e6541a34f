//! A whole `jsonb` value, for what must look at all of it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{Level, as_text, index_in, kind_of, quoted};
use crate::numeric::Numeric;
use crate::sql::SqlError;
use crate::sql::error::{BAD_ARGUMENT, BAD_TEXT, Computed, TOO_COMPLEX};
use crate::sql::functions::Registry;
use crate::sql::functions::input::parse_numeric;
use crate::sql::functions::values::{Json, Jsonb, List};
use crate::sql::governor;

const MOST_LEVELS: usize = 128;

fn one_deeper(levels_left: usize) -> Computed<usize> {
    let too_deep = || {
        SqlError::new(
            TOO_COMPLEX,
            format!("the JSON value nests more than {MOST_LEVELS} deep; take a part of it with ->"),
        )
    };
    levels_left.checked_sub(1).ok_or_else(too_deep)
}

/// Shorter keys come first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key<'a>(usize, Cow<'a, str>);

impl<'a> Key<'a> {
    fn of(name: impl Into<Cow<'a, str>>) -> Self {
        let name = name.into();
        Self(name.len(), name)
    }
}

enum Tree<'a> {
    Null,
    String(Cow<'a, str>),
    Number(Numeric),
    Boolean(bool),
    Array(Vec<Tree<'a>>),
    Object(BTreeMap<Key<'a>, Tree<'a>>),
}

impl<'a> Tree<'a> {
    fn of(text: &'a str) -> Computed<Self> {
        // Each value takes far more as a node than as text.
        if governor::check_size(text.len() * size_of::<Self>()).is_err() {
            governor::check_size(memchr::memchr_iter(b',', text.as_bytes()).count() * size_of::<Self>())?;
        }
        Self::within(text, MOST_LEVELS)
    }

    fn within(text: &'a str, levels: usize) -> Computed<Self> {
        let below = |text| Self::within(text, one_deeper(levels)?);
        Ok(match Level::of(text)? {
            Level::Object(members) => Self::Object(
                members.into_iter().map(|(name, value)| Ok((Key::of(name), below(value)?))).collect::<Computed<_>>()?,
            ),
            Level::Array(elements) => Self::Array(elements.into_iter().map(below).collect::<Computed<_>>()?),
            Level::Scalar(value) => match (kind_of(value), as_text(value)?) {
                (_, None) => Self::Null,
                (_, Some(text)) if text.contains('\0') => {
                    return Err(SqlError::new(
                        "22P05",
                        "unsupported Unicode escape sequence: jsonb cannot hold \\u0000",
                    ));
                }
                ("string", Some(text)) => Self::String(text),
                ("boolean", _) => Self::Boolean(value == "true"),
                _ => Self::Number(parse_numeric(value)?),
            },
        })
    }

    fn shown(&self) -> Jsonb<'static> {
        let mut out = String::new();
        self.write(None, &mut out);
        Jsonb(out.into())
    }

    /// With an indent, each member and element has a line.
    fn write(&self, indent: Option<usize>, out: &mut String) {
        let (brackets, children): (_, Vec<(Option<&Key>, &Self)>) = match self {
            Self::Null => return out.push_str("null"),
            Self::String(text) => return out.push_str(&quoted(text)),
            Self::Number(number) => return out.push_str(&number.to_string()),
            Self::Boolean(value) => return out.push_str(&value.to_string()),
            Self::Array(elements) => (['[', ']'], elements.iter().map(|element| (None, element)).collect()),
            Self::Object(members) => (['{', '}'], members.iter().map(|(key, value)| (Some(key), value)).collect()),
        };
        let line = |indent: Option<usize>| indent.map(|indent| format!("\n{}", "    ".repeat(indent)));
        let deeper = indent.map(|indent| indent + 1);
        out.push(brackets[0]);
        for (index, (key, value)) in children.into_iter().enumerate() {
            if index > 0 {
                out.push_str(if indent.is_some() { "," } else { ", " });
            }
            out.extend(line(deeper));
            out.extend(key.map(|key| quoted(&key.1) + ": "));
            value.write(deeper, out);
        }
        out.extend(line(indent));
        out.push(brackets[1]);
    }

    /// By kind, then by size, then part by part.
    fn write_key(&self, out: &mut Vec<u8>) {
        let write_text = |text: &str, out: &mut Vec<u8>| out.extend(text.bytes().chain([0]));
        match self {
            Self::Null => out.push(1),
            Self::String(text) => {
                out.push(2);
                write_text(text, out);
            }
            Self::Number(number) => {
                out.push(3);
                number.write_key(out);
            }
            Self::Boolean(value) => out.extend([4, u8::from(*value)]),
            Self::Array(elements) => {
                out.push(5);
                out.extend((elements.len() as u32).to_be_bytes());
                elements.iter().for_each(|element| element.write_key(out));
            }
            Self::Object(members) => {
                out.push(6);
                out.extend((members.len() as u32).to_be_bytes());
                for (key, value) in members {
                    write_text(&key.1, out);
                    value.write_key(out);
                }
            }
        }
    }

    fn is_scalar(&self) -> bool {
        !matches!(self, Self::Array(_) | Self::Object(_))
    }

    fn contains(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::String(a), Self::String(b)) => a == b,
            (Self::Number(a), Self::Number(b)) => a.compare(b).is_eq(),
            (Self::Boolean(a), Self::Boolean(b)) => a == b,
            (Self::Array(own), Self::Array(wanted)) => {
                // The answer for a query that has been stopped is never seen: see `contains` below.
                wanted.iter().all(|wanted| governor::check().is_ok() && own.iter().any(|own| own.contains(wanted)))
            }
            (Self::Object(own), Self::Object(wanted)) => {
                wanted.iter().all(|(key, wanted)| own.get(key).is_some_and(|own| own.contains(wanted)))
            }
            _ => false,
        }
    }

    fn into_elements(self) -> Vec<Self> {
        if let Self::Array(elements) = self { elements } else { vec![self] }
    }

    /// Sets what the path leads to or, with no value, takes it out. With `creates`, its last step need not exist.
    fn change(&mut self, path: &[Option<&'a str>], value: Option<Self>, creates: bool) -> Computed<()> {
        let Some((step, rest)) = path.split_first().filter(|_| !self.is_scalar()) else { return Ok(()) };
        let step = step.ok_or_else(|| SqlError::new("22004", "a path element is null"))?;
        match self {
            Self::Object(members) => match (members.get_mut(&Key::of(step)), value) {
                (Some(member), value) if !rest.is_empty() => member.change(rest, value, creates)?,
                (Some(_), None) => drop(members.remove(&Key::of(step))),
                (member, Some(value)) if rest.is_empty() && (member.is_some() || creates) => {
                    members.insert(Key::of(step), value);
                }
                _ => {}
            },
            Self::Array(elements) if elements.is_empty() && !creates => {}
            Self::Array(elements) => {
                let index: i32 = step
                    .parse()
                    .map_err(|_| SqlError::new(BAD_TEXT, format!("path element \"{step}\" is not an integer")))?;
                match (index_in(elements.len(), index), value) {
                    (Some(index), value) if !rest.is_empty() => elements[index].change(rest, value, creates)?,
                    (Some(index), None) => drop(elements.remove(index)),
                    (Some(index), Some(value)) => elements[index] = value,
                    (None, Some(value)) if rest.is_empty() && creates => {
                        elements.insert(if index < 0 { 0 } else { elements.len() }, value)
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        Ok(())
    }
}

pub fn normalized(text: &str) -> Computed<Jsonb<'static>> {
    Ok(Tree::of(text)?.shown())
}

/// Bytes that compare as the value does.
pub fn key(text: &str) -> Computed<Vec<u8>> {
    let mut out = Vec::new();
    // By an old accident, an empty array sorts first of all.
    if text != "[]" {
        Tree::of(text)?.write_key(&mut out);
    }
    Ok(out)
}

/// Only at the top does an array contain a bare scalar.
fn contains(whole: &str, part: &str) -> Computed<bool> {
    let is_contained = match (Tree::of(whole)?, Tree::of(part)?) {
        (whole @ Tree::Array(_), part) if part.is_scalar() => whole.contains(&Tree::Array(vec![part])),
        (whole, part) => whole.contains(&part),
    };
    governor::check().map(|()| is_contained)
}

/// With no spaces.
fn without_nulls(document: &str, levels: usize) -> Computed<String> {
    let below = |value| without_nulls(value, one_deeper(levels)?);
    Ok(match Level::of(document)? {
        Level::Object(members) => {
            let kept = members.into_iter().filter(|(_, value)| *value != "null");
            let kept = kept.map(|(name, value)| Ok(format!("{}:{}", quoted(&name), below(value)?)));
            format!("{{{}}}", kept.collect::<Computed<Vec<_>>>()?.join(","))
        }
        Level::Array(elements) => {
            format!("[{}]", elements.into_iter().map(below).collect::<Computed<Vec<_>>>()?.join(","))
        }
        Level::Scalar(value) if kind_of(value) == "string" => quoted(&as_text(value)?.unwrap_or_default()),
        Level::Scalar(value) => value.to_owned(),
    })
}

fn edited<'a>(document: &'a str, edit: impl FnOnce(&mut Tree<'a>) -> Computed<()>) -> Computed<Jsonb<'static>> {
    let mut tree = Tree::of(document)?;
    if tree.is_scalar() {
        return Err(SqlError::new(BAD_ARGUMENT, "cannot change a part of a scalar"));
    }
    edit(&mut tree).map(|()| tree.shown())
}

fn without(document: &str, names: &[Option<&str>]) -> Computed<Jsonb<'static>> {
    edited(document, |tree| {
        match tree {
            Tree::Object(members) => members.retain(|key, _| !names.contains(&Some(&key.1))),
            Tree::Array(elements) => {
                elements.retain(|element| !matches!(element, Tree::String(text) if names.contains(&Some(text))))
            }
            _ => {}
        }
        Ok(())
    })
}

pub fn register(registry: &mut Registry) {
    registry.add([
        function!("@>", |whole: Jsonb, part: Jsonb| -> bool { contains(&whole.0, &part.0)? }),
        function!("<@", |part: Jsonb, whole: Jsonb| -> bool { contains(&whole.0, &part.0)? }),
        function!("||", |a: Jsonb, b: Jsonb| -> Jsonb {
            match (Tree::of(&a.0)?, Tree::of(&b.0)?) {
                (Tree::Object(a), Tree::Object(b)) => Tree::Object(a.into_iter().chain(b).collect()).shown(),
                (a, b) => Tree::Array(a.into_elements().into_iter().chain(b.into_elements()).collect()).shown(),
            }
        }),
        function!("-", |document: Jsonb, name: &str| -> Jsonb { without(&document.0, &[Some(name)])? }),
        function!("-", |document: Jsonb, names: List<Option<&str>>| -> Jsonb { without(&document.0, &names.0)? }),
        function!("-", |document: Jsonb, index: i32| -> Jsonb {
            if kind_of(&document.0) == "object" {
                return Err(SqlError::new(BAD_ARGUMENT, "cannot delete from object using integer index"));
            }
            let step = index.to_string();
            edited(&document.0, |tree| tree.change(&[Some(&step)], None, false))?
        }),
        function!("#-", |document: Jsonb, path: List<Option<&str>>| -> Jsonb {
            edited(&document.0, |tree| tree.change(&path.0, None, false))?
        }),
        function!("jsonb_set", |document: Jsonb, path: List<Option<&str>>, value: Jsonb| -> Jsonb {
            edited(&document.0, |tree| tree.change(&path.0, Some(Tree::of(&value.0)?), true))?
        }),
        function!("jsonb_set", |document: Jsonb, path: List<Option<&str>>, value: Jsonb, creates: bool| -> Jsonb {
            edited(&document.0, |tree| tree.change(&path.0, Some(Tree::of(&value.0)?), creates))?
        }),
        function!("json_strip_nulls", |document: Json| -> Json {
            Json(without_nulls(&document.0, MOST_LEVELS)?.into())
        }),
        function!("jsonb_strip_nulls", |document: Jsonb| -> Jsonb {
            normalized(&without_nulls(&document.0, MOST_LEVELS)?)?
        }),
        function!("jsonb_pretty", |document: Jsonb| -> String {
            let mut out = String::new();
            Tree::of(&document.0)?.write(Some(0), &mut out);
            out
        }),
    ]);
}
