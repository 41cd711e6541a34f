//! The view language, by the cases in `tests/cases`. Adding one needs no compiler.
//!
//! A case has `files`, a `view` and optionally `sql` and `other_views`. Then come `rows`, in any order and spelled as
//! `--format jsonl` spells them, perhaps with words that it `warns`; or the words of an `error`.

use base64::Engine;
use serde_json::Value;

use crate::support::{Project, Ran, repository};

/// Text, `{"base64": …}`, `{"concat": [[text, times], …]}`, or else a view.
fn content(written: &Value) -> Vec<u8> {
    if let Some(encoded) = written["base64"].as_str() {
        base64::prelude::BASE64_STANDARD.decode(encoded).unwrap()
    } else if let Some(parts) = written["concat"].as_array() {
        parts
            .iter()
            .flat_map(|part| part[0].as_str().unwrap().repeat(part[1].as_u64().unwrap() as usize).into_bytes())
            .collect()
    } else {
        written.as_str().map_or_else(|| serde_json::to_vec_pretty(written).unwrap(), Into::into)
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn fault(case: &Value) -> Option<String> {
    let project = Project::new();
    project.write("views/t.view", content(&case["view"]));
    for (key, directory) in [("files", "lake"), ("other_views", "views")] {
        for (name, file) in case[key].as_object().into_iter().flatten() {
            project.write(&format!("{directory}/{name}"), content(file));
        }
    }
    let aliases: Vec<&str> = list(&case["view"]["columns"]).filter_map(|column| column["alias"].as_str()).collect();
    let sql = case["sql"].as_str().map_or(format!("SELECT {} FROM t", aliases.join(", ")), str::to_owned);
    let ran = Ran::of(&mut project.query_command("lake", "jsonl", &sql));

    let is_said = |word: &Value| ran.stderr.to_lowercase().contains(&word.as_str().unwrap().to_lowercase());
    let values =
        |line| Value::from_iter(serde_json::from_str::<Value>(line).unwrap().as_object().unwrap().values().cloned());
    let sorted = |rows: &mut dyn Iterator<Item = Value>| {
        let mut rows: Vec<String> = rows.map(|row| row.to_string()).collect();
        rows.sort();
        rows
    };
    let is_right = list(&case["error"]).chain(list(&case["warns"])).all(is_said)
        && match case.get("error") {
            Some(_) => ran.code == Some(1),
            None => {
                ran.code == Some(0)
                    && sorted(&mut ran.stdout.split_terminator('\n').map(values))
                        == sorted(&mut list(&case["rows"]).cloned())
            }
        };
    (!is_right).then(|| format!("{}: {ran:?}", case["name"]))
}

#[test]
fn every_case_gives_its_answer() {
    let files = std::fs::read_dir(repository().join("tests/cases")).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<Value> =
        files.flat_map(|file| serde_json::from_slice::<Vec<Value>>(&std::fs::read(file).unwrap()).unwrap()).collect();
    let faults: Vec<String> = cases.iter().filter_map(fault).collect();
    assert!(
        !cases.is_empty() && faults.is_empty(),
        "{} of {} cases fail:\n{}",
        faults.len(),
        cases.len(),
        faults.join("\n")
    );
}
