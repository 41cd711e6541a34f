//! A writer's schema, as a table of types that may refer to each other.

use std::collections::HashMap;

use serde_json::Value;

pub type TypeId = u32;

/// A decimal with a larger scale than this is read as the bytes that it is.
pub const MAX_SCALE: u64 = 1000;

#[derive(Debug)]
pub struct Schema {
    pub(super) types: Vec<Type>,
    pub(super) root: TypeId,
}

#[derive(Debug)]
pub enum Type {
    Null,
    Boolean,
    /// An `int` or a `long`.
    Integer(Count),
    Float,
    Double,
    String,
    /// `bytes`, or a `fixed` of this size.
    Bytes(Option<usize>, Content),
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<(String, TypeId)>),
}

/// What an integer counts.
#[derive(Debug, Clone, Copy)]
pub enum Count {
    Plain,
    Days,
    /// Units of so many microseconds, since midnight.
    Time(i64),
    Timestamp {
        digits: u8,
        utc: bool,
    },
}

/// What bytes hold.
#[derive(Debug, Clone, Copy)]
pub enum Content {
    Plain,
    Decimal { scale: i64 },
    BigDecimal,
    Uuid,
    Duration,
}

impl Schema {
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        let json: Value = serde_json::from_slice(text).map_err(|error| error.to_string())?;
        let mut parser = Parser::default();
        let root = parser.parse(&json, "")?;
        Ok(Self { types: parser.types, root })
    }
}

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    names: HashMap<String, TypeId>,
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.trim_start_matches('.').to_owned(),
        false => format!("{namespace}.{name}"),
    }
}

fn text<'a>(json: &'a Value, key: &str) -> Result<&'a str, String> {
    json[key].as_str().ok_or_else(|| format!("a \"{key}\" is missing"))
}

fn list<'a>(json: &'a Value, key: &str) -> Result<&'a [Value], String> {
    json[key].as_array().map(Vec::as_slice).ok_or_else(|| format!("a list of \"{key}\" is missing"))
}

/// A logical type that is unknown or does not fit its base type is ignored, as the specification says.
fn count(base: &str, json: &Value) -> Count {
    let timestamp = |digits, logical: &str| Count::Timestamp { digits, utc: !logical.starts_with("local") };
    match (base, json["logicalType"].as_str().unwrap_or("")) {
        ("int", "date") => Count::Days,
        ("int", "time-millis") => Count::Time(1000),
        ("long", "time-micros") => Count::Time(1),
        ("long", logical @ ("timestamp-millis" | "local-timestamp-millis")) => timestamp(3, logical),
        ("long", logical @ ("timestamp-micros" | "local-timestamp-micros")) => timestamp(6, logical),
        ("long", logical @ ("timestamp-nanos" | "local-timestamp-nanos")) => timestamp(9, logical),
        _ => Count::Plain,
    }
}

fn content(size: Option<usize>, json: &Value) -> Content {
    match (json["logicalType"].as_str().unwrap_or(""), size) {
        ("decimal", _) => match (json["precision"].as_u64(), json.get("scale").map_or(Some(0), Value::as_u64)) {
            (Some(precision @ 1..), Some(scale @ ..=MAX_SCALE)) if scale <= precision => {
                Content::Decimal { scale: scale as i64 }
            }
            _ => Content::Plain,
        },
        ("big-decimal", None) => Content::BigDecimal,
        ("uuid", Some(16)) => Content::Uuid,
        ("duration", Some(12)) => Content::Duration,
        _ => Content::Plain,
    }
}

impl Parser {
    fn add(&mut self, parsed: Type) -> TypeId {
        self.types.push(parsed);
        self.types.len() as TypeId - 1
    }

    fn parse(&mut self, json: &Value, namespace: &str) -> Result<TypeId, String> {
        let name = match json {
            Value::String(name) => name,
            Value::Array(branches) => {
                let branches = branches.iter().map(|branch| self.parse(branch, namespace)).collect::<Result<_, _>>()?;
                return Ok(self.add(Type::Union(branches)));
            }
            _ => match json.get("type").ok_or("a \"type\" is missing")? {
                Value::String(name) => name,
                inner => return self.parse(inner, namespace),
            },
        };
        let parsed = match name.as_str() {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" | "long" => Type::Integer(count(name, json)),
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::String,
            "bytes" => Type::Bytes(None, content(None, json)),
            "array" if json.is_object() => Type::Array(self.parse(&json["items"], namespace)?),
            "map" if json.is_object() => Type::Map(self.parse(&json["values"], namespace)?),
            "record" | "error" | "enum" | "fixed" if json.is_object() => return self.define(name, json, namespace),
            _ => {
                let known = self.names.get(&full_name(name, namespace)).or_else(|| self.names.get(name));
                return known.copied().ok_or_else(|| format!("the type {name} is not defined"));
            }
        };
        Ok(self.add(parsed))
    }

    /// The name is known before the type is read, so that a record can hold itself.
    fn define(&mut self, kind: &str, json: &Value, enclosing: &str) -> Result<TypeId, String> {
        let name = full_name(text(json, "name")?, json["namespace"].as_str().unwrap_or(enclosing));
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let id = self.add(Type::Null);
        self.names.insert(name.clone(), id);
        self.types[id as usize] = match kind {
            "enum" => {
                let symbols = list(json, "symbols")?.iter().map(|symbol| symbol.as_str().map(str::to_owned));
                Type::Enum(symbols.collect::<Option<_>>().ok_or("a symbol is not text")?)
            }
            "fixed" => {
                let size = Some(json["size"].as_u64().ok_or("a \"size\" is missing")? as usize);
                Type::Bytes(size, content(size, json))
            }
            _ => {
                let field = |field| Ok((text(field, "name")?.to_owned(), self.parse(&field["type"], namespace)?));
                Type::Record(list(json, "fields")?.iter().map(field).collect::<Result<_, String>>()?)
            }
        };
        Ok(id)
    }
}
