//! Holds the extractor to the plain path: `serde_json` or `apache-avro`, then `jsonpath-rust`, on seeded random input.

use std::sync::Arc;

use apache_avro::types::Value as Avro;
use arrow::array::AsArray;
use jsonpath_rust::JsonPath;
use lakeview::extract::json::{Outline, Position, count_lines};
use lakeview::extract::{Extractor, Fault, Plan, keep_all};
use lakeview::view::View;
use rand::prelude::*;
use serde_json::{Value, json};

const NAMES: [&str; 4] = ["a", "b", "c", "é\""];
const TEXTS: [&str; 5] = ["", "x", "é🙂", "a \"long\" text with a \\ and a\nbreak, past one block", "},{\"a\":"];

type Rows = Vec<Vec<Option<String>>>;

fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

fn scalar(random: &mut StdRng) -> String {
    match random.random_range(0..3) {
        0 => Value::from(pick(random, &TEXTS))
            .to_string()
            .replace('é', pick(random, &["é", "\\u00e9"]))
            .replace('🙂', "\\ud83d\\ude42"),
        _ => pick(random, &["null", "true", "false", "0", "1", "2", "-3", "1.50", "12345678901234567"]).into(),
    }
}

/// JSON text with `@` for each scalar. Keys repeat, and white space comes and goes.
fn template(random: &mut StdRng, depth: u32) -> String {
    let (kind, count) = (random.random_range(0..if depth == 0 { 1 } else { 5 }), random.random_range(0..5));
    let space = pick(random, &["", "", " ", "\r\n\t  "]);
    let mut children = |named: bool| {
        let child = |_| {
            let name = Value::from(pick(random, &NAMES)).to_string().replace('a', pick(random, &["a", "a", "\\u0061"]));
            (if named { format!("{name}{space}:") } else { String::new() }) + &template(random, depth - 1)
        };
        (0..count).map(child).collect::<Vec<_>>().join(&format!(",{space}"))
    };
    match kind {
        0 => "@".into(),
        1 => format!("[{space}{}]", children(false)),
        _ => format!("{{{}{space}}}", children(true)),
    }
}

/// Documents that share a few shapes, as files do, so that prediction has both hits and misses.
fn documents(random: &mut StdRng) -> Vec<String> {
    let templates: Vec<String> = (0..3).map(|_| template(random, 3)).collect();
    let (count, usual) = if random.random_ratio(1, 8) { (300, Some(scalar(random))) } else { (12, None) };
    let fill = |_| {
        let parts: Vec<&str> = templates.choose(random).unwrap().split('@').collect();
        let hole = |random: &mut StdRng| match &usual {
            Some(usual) if random.random_ratio(499, 500) => usual.clone(),
            _ if random.random_ratio(1, 30) => "[{}]".into(),
            _ => scalar(random),
        };
        parts[1..].iter().fold(parts[0].to_owned(), |text, part| text + &hole(random) + part)
    };
    // Now and then there are enough for shortcuts, with values that seldom vary.
    (0..count).map(fill).collect()
}

/// A path without its `$`, and whether it is singular.
fn path(random: &mut StdRng, longest: usize) -> (String, bool) {
    const SINGULAR: [&str; 8] = [".a", ".a", ".b", ".b", "['c']", "[0]", "[1]", "[-1]"];
    const PLURAL: [&str; 8] =
        ["[*]", "[*]", ".*", "[1:]", "[::-1]", "[?@.a]", "[?@.b == 'x' || @.c > 1]", "[?!@.a && @ != null]"];
    let steps: Vec<&str> = (0..random.random_range(0..=longest))
        .map(|_| if random.random_ratio(2, 3) { pick(random, &SINGULAR) } else { pick(random, &PLURAL) })
        .collect();
    let descends = random.random_ratio(1, 12);
    (steps.concat() + if descends { "..a" } else { "" }, !descends && steps.iter().all(|step| SINGULAR.contains(step)))
}

struct RandomView {
    levels: Vec<(String, bool)>,
    /// Each with the levels that it climbs, and whether it is JSON or else a number.
    columns: Vec<(usize, (String, bool), bool)>,
    outer: bool,
    unwrap: bool,
}

impl RandomView {
    fn new(random: &mut StdRng) -> Self {
        let levels: Vec<_> = (0..random.random_range(1..3)).map(|_| path(random, 2)).collect();
        let column = |_| {
            (
                random.random_range(0..=levels.len()) * usize::from(random.random_bool(0.5)),
                path(random, 3),
                random.random_bool(0.5),
            )
        };
        Self {
            columns: (0..3).map(column).collect(),
            levels,
            outer: random.random(),
            unwrap: random.random_ratio(3, 4),
        }
    }

    fn written(&self) -> Value {
        let column = |(index, (up, (path, _), is_json)): (usize, &(usize, (String, bool), bool))| {
            let accessor = if *up == 0 { format!("${path}") } else { "^".repeat(*up) + path };
            json!({"accessor": accessor, "alias": format!("c{index}"), "datatype": if *is_json { "JSON" } else { "BIGINT" }, "onerror": "null"})
        };
        let from: Value = self.levels.iter().map(|(path, _)| format!("${path}")).collect();
        json!({"from": from, "outer": self.outer, "unwrap": self.unwrap, "columns": self.columns.iter().enumerate().map(column).collect::<Value>()})
    }

    fn plan(&self) -> Arc<Plan> {
        let view = View::parse("t.view".as_ref(), &self.written().to_string()).unwrap();
        Arc::new(Plan::new(Arc::new(view), (0..self.columns.len()).collect()))
    }

    /// The view language, as plainly as it can be written.
    fn plain_rows<'a>(&self, nodes: &[Option<&'a Value>], rows: &mut Rows) {
        let select = |node: &'a Value, path: &str| node.query(&format!("${path}")).unwrap();
        let Some((path, singular)) = self.levels.get(nodes.len() - 1) else {
            let cell = |(up, (path, singular), is_json): &(usize, (String, bool), bool)| match (
                &select(nodes[nodes.len() - 1 - up]?, path)[..],
                is_json,
            ) {
                (found, true) if !singular => Some(serde_json::to_string(found).unwrap()),
                ([found], true) if !found.is_null() => Some(found.to_string()),
                ([found], false) => found.as_i64().map(|number| number.to_string()),
                _ => None,
            };
            return rows.push(self.columns.iter().map(cell).collect());
        };
        let found = match &nodes[nodes.len() - 1].map(|node| select(node, path)).unwrap_or_default()[..] {
            [Value::Null] if *singular => Vec::new(),
            [Value::Array(elements)] if *singular && self.unwrap => elements.iter().collect(),
            found => found.to_vec(),
        };
        let kept = (found.is_empty() && self.outer).then_some(None);
        found.into_iter().map(Some).chain(kept).for_each(|node| self.plain_rows(&[nodes, &[node]].concat(), rows));
    }

    fn expected(&self, documents: &[Value]) -> Rows {
        let mut rows = Rows::new();
        documents.iter().for_each(|document| self.plain_rows(&[Some(document)], &mut rows));
        rows
    }
}

fn rows(extractor: &mut Extractor) -> Rows {
    let arrays = extractor.rows().finish();
    let texts: Vec<_> = arrays
        .columns
        .iter()
        .map(|column| arrow::compute::cast(column, &arrow::datatypes::DataType::Utf8).unwrap())
        .collect();
    let columns: Vec<Vec<_>> = texts.iter().map(|column| column.as_string::<i32>().iter().collect()).collect();
    (0..arrays.rows).map(|row| columns.iter().map(|column| column[row].map(str::to_owned)).collect()).collect()
}

/// Feeds the text in pieces of any size, as a reader would.
fn extract_in_pieces(extractor: &mut Extractor, text: &[u8], random: &mut StdRng) -> Result<(), Box<Fault>> {
    let (mut start, mut end, mut position) = (0, 0, Position::BetweenValues);
    while end < text.len() {
        end = text.len().min(end + random.random_range(1..400));
        let reach = extractor.json(&text[start..end], position, end == text.len(), &mut keep_all)?;
        assert!(reach.lines.is_none_or(|lines| lines == count_lines(&text[start..start + reach.bytes])));
        (start, position) = (start + reach.bytes, reach.position);
    }
    Ok(())
}

#[test]
fn json_gives_the_rows_of_the_plain_path() {
    let mut total = 0;
    for seed in 0..2000 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (view, text) = (RandomView::new(random), documents(random).join("\n"));
        let plan = view.plan();
        let values = serde_json::Deserializer::from_str(&text).into_iter::<Value>().map(Result::unwrap);
        let unwrapped = values.flat_map(|value| match value {
            Value::Array(elements) if plan.view.unwraps_top_array() => elements,
            other => vec![other],
        });
        let expected = view.expected(&unwrapped.collect::<Vec<_>>());
        let mut extractor = Extractor::new(plan);
        extract_in_pieces(&mut extractor, text.as_bytes(), random).unwrap();
        assert_eq!(rows(&mut extractor), expected, "seed {seed}: {}", view.written());
        total += expected.iter().flatten().flatten().count();
    }
    assert!(total > 5000, "only {total} values were compared");
}

#[test]
fn a_document_read_in_two_passes_gives_the_rows_of_the_plain_path() {
    let mut streamed = 0;
    for seed in 0..1500 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (view, parts) = (RandomView::new(random), documents(random));
        let text = format!(
            r#"{{"a":[1],"b":{{"a":[{}]}},"a":[{}],"c":{}}} "#,
            parts[..4].join(","),
            parts[4..11].join(" , "),
            parts[11]
        );
        let (mut outline, mut aside, mut start, mut end) = (Outline::new(view.plan(), false), Vec::new(), 0, 0);
        while !outline.is_complete() {
            end = text.len().min(end + random.random_range(1..300));
            start += outline.feed(&text.as_bytes()[start..end], 1, end == text.len(), &mut aside).unwrap();
        }
        let (aside, mut extractor) = (aside.concat(), Extractor::new(view.plan()));
        for &stretch in outline.stretches() {
            extractor
                .outlined(&outline, Some((stretch, &aside[stretch.offset as usize..][..stretch.len])), &mut keep_all)
                .unwrap();
        }
        if extractor.rows().rows() == 0 {
            extractor.outlined(&outline, None, &mut keep_all).unwrap();
        }
        assert_eq!(
            rows(&mut extractor),
            view.expected(&[serde_json::from_str(&text).unwrap()]),
            "seed {seed}: {}",
            view.written()
        );
        streamed += usize::from(outline.stretches().len() > 1);
    }
    assert!(streamed > 30, "only {streamed} were read in stretches");
}

#[test]
fn damaged_json_is_refused_exactly_when_the_plain_path_refuses_it() {
    for seed in 0..3000 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (view, mut text) = (RandomView::new(random), format!("[{}]", documents(random).join(",")).into_bytes());
        let at = random.random_range(1..text.len());
        match random.random_range(0..4) {
            0 => text.truncate(at),
            1 => _ = text.remove(at),
            2 => text.insert(at, pick(random, b",:\"\\{}[]0-.e \n\0\xff")),
            _ => text[at] = pick(random, b",:\"\\{}[]0-.e \n\0\xff"),
        }
        let mut values = serde_json::Deserializer::from_slice(&text).into_iter::<serde::de::IgnoredAny>();
        // Past the first value the two differ on purpose, as on whether a number may touch a bracket.
        let (first, is_alone) = (values.next().unwrap(), values.next().is_none());
        if is_alone || first.is_err() {
            let extracted = extract_in_pieces(&mut Extractor::new(view.plan()), &text, random);
            assert_eq!(
                extracted.is_ok(),
                first.is_ok() && std::str::from_utf8(&text).is_ok(),
                "seed {seed}: {extracted:?}"
            );
        }
    }
}

/// A record that can hold any nesting of itself, arrays and maps.
fn avro_schema() -> apache_avro::Schema {
    let leaf = json!(["null", "boolean", "long", "string", "Node"]);
    let any = json!(["null", "boolean", "long", "string", "Node", {"type": "array", "items": leaf}, {"type": "map", "values": leaf}]);
    let fields = ["a", "b", "c"].map(|name| json!({"name": name, "type": any}));
    apache_avro::Schema::parse(json!({"type": "record", "name": "Node", "fields": fields})).unwrap()
}

fn avro_record(random: &mut StdRng, depth: u32) -> Avro {
    Avro::Record(["a", "b", "c"].map(|name| (name.to_owned(), avro_union(random, depth, 7))).into())
}

fn avro_union(random: &mut StdRng, depth: u32, branches: u32) -> Avro {
    let branch = random.random_range(if depth == 0 { 0..4 } else { 1..branches });
    let value = match branch {
        0 => Avro::Null,
        1 => Avro::Boolean(random.random()),
        2 => Avro::Long(pick(random, &[0, 2, -64, 1 << 40, i64::MIN])),
        3 => Avro::String(pick(random, &TEXTS).into()),
        4 => avro_record(random, depth - 1),
        5 => Avro::Array((0..random.random_range(0..4)).map(|_| avro_union(random, depth, 5)).collect()),
        // One entry at most, since the reader's maps forget their order.
        _ => Avro::Map(
            (0..random.random_range(0..2))
                .map(|_| (pick(random, &NAMES).to_owned(), avro_union(random, depth, 5)))
                .collect(),
        ),
    };
    Avro::Union(branch, Box::new(value))
}

fn extract_avro(extractor: &mut Extractor, file: &[u8]) -> Result<(), Box<Fault>> {
    let header = extractor.avro_header(file)?;
    header.map_or(Ok(()), |(header, length)| extractor.avro_blocks(&header, &file[length..], 0, &mut keep_all))
}

#[test]
fn avro_gives_the_rows_of_the_plain_path_and_damage_never_panics() {
    use apache_avro::Codec;
    let schema = avro_schema();
    for seed in 0..400 {
        let random = &mut StdRng::seed_from_u64(seed);
        let codec = pick(random, &[Codec::Null, Codec::Null, Codec::Snappy, Codec::Deflate(Default::default())]);
        let (view, mut writer) =
            (RandomView::new(random), apache_avro::Writer::with_codec(&schema, Vec::new(), codec).unwrap());
        for _ in 0..8 {
            writer.append_value(avro_record(random, 2)).unwrap();
        }
        let mut file = writer.into_inner().unwrap();
        let records =
            apache_avro::Reader::new(&file[..]).unwrap().map(|record| Value::try_from(record.unwrap()).unwrap());
        let mut extractor = Extractor::new(view.plan());
        extract_avro(&mut extractor, &file).unwrap();
        assert_eq!(
            rows(&mut extractor),
            view.expected(&records.collect::<Vec<_>>()),
            "seed {seed}: {}",
            view.written()
        );

        assert!(
            extract_avro(&mut Extractor::new(view.plan()), &file[..file.len() - random.random_range(1..20)]).is_err()
        );
        for _ in 0..10 {
            let at = random.random_range(file.len() / 2..file.len());
            file[at] = random.random();
            let _ = extract_avro(&mut Extractor::new(view.plan()), &file);
        }
    }
}
