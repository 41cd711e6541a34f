//! Files that are read in several pieces, on several cores, or in two passes.

use std::io::Write;

use serde_json::json;

use crate::support::*;

const ROWS: usize = 12_000;
/// Each row has its number, so this counts rows that are out of place.
const CHECK: &str = "SELECT count(*), count(DISTINCT id), count(*) FILTER (WHERE id <> _row) FROM t";

/// About 10 MB. Each holds objects that open just as it does, which misleads the guess of where one starts.
fn records(separator: &str) -> String {
    let record =
        |id| format!(r#"{{"id":{id},"parts":[{{"id":-1}}{separator}{{"id":-2}}],"pad":"é{}"}}"#, "x".repeat(800));
    (0..ROWS).map(record).collect::<Vec<_>>().join(separator)
}

fn numbered() -> Project {
    Project::with_view(view(&[("$.id", "id", "INT")]))
}

#[test]
fn rows_keep_their_places_in_every_layout_and_wrapping() {
    let lines = records(",").replace("\"},{", "\"}\n{");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(lines.as_bytes()).unwrap();
    let project = numbered();
    for (layout, content) in [
        ("one array", format!("[{}]", records(",")).into_bytes()),
        ("an array over lines", format!("[\n{}\n]\n", records(",\n")).into_bytes()),
        ("gzip", gzip.finish().unwrap()),
        ("UTF-16", format!("\u{feff}{lines}").encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("lines", lines.into_bytes()),
    ] {
        project.write("lake/f", content);
        assert_eq!(project.query(CHECK).rows(), [format!("{ROWS},{ROWS},0")], "{layout}");
    }
}

#[test]
fn a_fault_far_into_a_file_has_its_line_and_a_skip_leaves_no_row() {
    let project = numbered();
    project.write("lake/f", records(",").replace("\"},{", "\"}\n{").replace(r#""id":11000,"#, r#""id":"x","#));
    project.query(CHECK).fails_saying(&["f, line 11001, column id"]);

    let mut skipping =
        view(&[("$.id", "id", "INT"), ("$.pad", "a", "TEXT"), ("$.pad", "b", "TEXT"), ("$.pad", "c", "TEXT")]);
    skipping["onerror"] = "skip".into();
    project.write("views/t.view", skipping.to_string());
    project.write("lake/good", format!("[{}]", records(",")));
    assert_eq!(
        project.query("SELECT count(*), max(_file), min(_file), sum(length(a || b || c)) FROM t").rows(),
        [format!("{ROWS},good,good,{}", ROWS * 2403)]
    );
}

#[test]
fn a_huge_document_gives_its_array_with_the_parents_around_it() {
    let mut driven = view(&[("$.id", "id", "INT"), ("^.before", "before", "TEXT"), ("^.data.after", "after", "INT")]);
    driven["from"] = "$.data.entry[*]".into();
    driven["columns"].as_array_mut().unwrap().push(json!({"position": "$", "alias": "place", "datatype": "INT"}));
    let project = Project::with_view(driven);
    let entries = records(",\n");
    let huge = |after: &str| {
        format!(
            "{{\"before\":\"b\",\"unwanted\":[{entries}],\"data\":{{\"entry\":[\n{entries}],\n\"after\":{after}}}}}"
        )
    };
    project.write("lake/f", huge("5"));
    let sql = "SELECT count(*), count(*) FILTER (WHERE id = _row AND id = place AND before = 'b' AND after = 5) FROM t";
    assert_eq!(project.query(sql).rows(), [format!("{ROWS},{ROWS}")]);

    project.write("lake/f", huge("true"));
    project.query(sql).fails_saying(&[&format!("line {}, column after", 4 * ROWS + 1)]);
}

#[test]
fn sorts_and_joins_spill() {
    let project = Project::with_view(view(&[("$.id", "id", "INT")]));
    project.write("lake/f", (0..100_000).map(document).collect::<String>());
    // About 40 MB on each side.
    let wide = "(SELECT id, repeat(CAST(id + 100000 AS TEXT), 70) AS text FROM t)";
    for sql in [
        format!("SELECT count(*) FROM {wide} a JOIN {wide} b ON a.text = b.text WHERE a.id = b.id"),
        format!(
            "SELECT count(*) FROM (SELECT id, row_number() OVER (ORDER BY text) AS place FROM {wide}) WHERE place = id + 1"
        ),
    ] {
        assert_eq!(
            Ran::of(project.query_command("lake", "csv", &sql).args(["--query-memory", "16MB"])).rows(),
            ["100000"]
        );
    }
}

#[test]
fn avro_blocks_keep_their_places() {
    let schema = json!({"type": "record", "name": "R", "fields": [{"name": "id", "type": "long"}, {"name": "pad", "type": "string"}]});
    let schema = apache_avro::Schema::parse(schema).unwrap();
    let mut writer = apache_avro::Writer::new(&schema, Vec::new()).unwrap();
    for id in 0..100_000i64 {
        let fields = vec![("id".into(), id.into()), ("pad".into(), "x".repeat(30).into())];
        writer.append_value(apache_avro::types::Value::Record(fields)).unwrap();
    }
    let project = numbered();
    project.write("lake/f", writer.into_inner().unwrap());
    assert_eq!(project.query(CHECK).rows(), ["100000,100000,0"]);
    project.write("views/t.view", view(&[("$.id", "id", "SMALLINT")]).to_string());
    project.query(CHECK).fails_saying(&["f, record 32769, column id"]);
}
