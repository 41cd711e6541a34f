//! `lakeview query` on a local lake, and the configuration.

use std::io::Read;
use std::process::{Command, Stdio};

use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::support::*;

pub const EVERY_TYPE: &str = r#"{"b": true, "i": -7, "n": 1234567890123456789012345678.0123456789, "f": 0.1, "t": "a,\"b\"\né",
    "x": "AP8=", "d": "0001-01-01", "c": "23:59:59.25", "s": "9999-12-31T23:59:59.999999Z", "j": {"k": [1.50]}} {"t": ""}"#;

pub fn every_type() -> Project {
    let project = Project::with_view(view(&[
        ("$.b", "b", "BOOLEAN"),
        ("$.i", "i", "SMALLINT"),
        ("$.n", "n", "DECIMAL(38,10)"),
        ("$.f", "f", "REAL"),
        ("$.t", "t", "VARCHAR(20)"),
        ("$.x", "x", "BLOB"),
        ("$.d", "d", "DATE"),
        ("$.c", "c", "TIME"),
        ("$.s", "s", "TIMESTAMP"),
        ("$.j", "j", "JSON"),
    ]));
    project.write("lake/f", EVERY_TYPE);
    project
}

#[test]
fn every_format_writes_every_type() {
    let project = every_type();
    let written = |format, sql| Ran::of(&mut project.query_command("lake", format, sql)).succeeds();
    assert_eq!(
        written("csv", "SELECT * FROM t"),
        "b,i,n,f,t,x,d,c,s,j,_file,_row\n\
         true,-7,1234567890123456789012345678.0123456789,0.1,\"a,\"\"b\"\"\né\",AP8=,0001-01-01,23:59:59.25,\
         9999-12-31T23:59:59.999999,\"{\"\"k\"\":[1.50]}\",f,0\n\
         ,,,,\"\",,,,,,f,1\n"
    );
    assert_eq!(
        written("jsonl", "SELECT * FROM t LIMIT 1"),
        r#"{"b":true,"i":-7,"n":1234567890123456789012345678.0123456789,"f":0.1,"t":"a,\"b\"\né","x":"AP8=","d":"0001-01-01","#.to_owned()
            + r#""c":"23:59:59.25","s":"9999-12-31T23:59:59.999999","j":"{\"k\":[1.50]}","_file":"f","_row":0}"#
            + "\n"
    );
    assert_eq!(
        written("table", "SELECT i, '山' || chr(27) AS t FROM t"),
        "┌──────┬──────────┐\n│    i │ t        │\n├──────┼──────────┤\n│   -7 │ 山\\u{1b} │\n│ NULL │ 山\\u{1b} │\n└──────┴──────────┘\n"
    );
    assert_eq!(written("csv", "SELECT b FROM t WHERE false"), "b\n");

    project
        .run(&["query", "--lake", "lake", "--views", "views", "--output", "out.parquet", "SELECT n, s FROM t"])
        .succeeds();
    let reader =
        ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(project.path("out.parquet")).unwrap()).unwrap();
    let batch = reader.build().unwrap().next().unwrap().unwrap();
    let first = |column: &str| arrow::util::display::array_value_to_string(&batch[column], 0).unwrap();
    assert_eq!([first("n"), first("s")], ["1234567890123456789012345678.0123456789", "9999-12-31T23:59:59.999999"]);
}

#[test]
fn the_example_views_join() {
    let (lake, views) = (repository().join("samples/lake"), repository().join("views"));
    let query = |sql| {
        Project::new()
            .run(&[
                "query",
                "--lake",
                lake.to_str().unwrap(),
                "--views",
                views.to_str().unwrap(),
                "--format",
                "csv",
                sql,
            ])
            .rows()
    };
    let sql = "SELECT p.id, gender, amount FROM patient p JOIN observation o ON o.patient_id = p.id WHERE unit = 'kg' ORDER BY 1";
    assert_eq!(query(sql), ["p1,female,68.250", "p3,other,80.100"]);
    assert_eq!(
        query("SELECT order_id, sum(price) FROM order_item GROUP BY 1 ORDER BY 1"),
        ["1001,10.25", "1002,41.00"]
    );
}

#[test]
fn arithmetic_is_exact_or_an_error() {
    let project =
        Project::with_view(
            view(&[("$[0]", "i", "BIGINT"), ("$[1]", "n", "DECIMAL(38,0)"), ("$[2]", "f", "DOUBLE")])
                .to_string()
                .replacen('{', r#"{"unwrap": false,"#, 1),
        );
    project.write("lake/f", "[9223372036854775807, 9e37, 1e-20] [9223372036854775807, 9e37, 2.5]");
    for (sql, answer) in [
        ("SELECT sum(n) FROM t", "180000000000000000000000000000000000000"),
        ("SELECT avg(_row), 1 / 3.0 FROM t", "0.50000000000000000000,0.33333333333333333333"),
        ("SELECT max(x) + 1 FROM (SELECT 1 x UNION ALL SELECT 1.5) u", "2.5"),
        ("SELECT 2.0 / _row FROM t WHERE _row > 0 AND i > 0", "2.0000000000000000"),
        ("SELECT sum(2 / _row) FILTER (WHERE _row > 0) FROM t", "2"),
        ("SELECT count(*) FROM t WHERE CAST(_row - 0.125 AS BIGINT) < 0.0", "0"),
        ("SELECT count(*) FROM t WHERE 1 IN (5, CASE WHEN f > 1 THEN _row END)", "1"),
        ("SELECT sum(i) + 1 FROM t", "18446744073709551615"),
        ("SELECT max(s) FROM (SELECT sum(i) OVER () s FROM t)", "18446744073709551614"),
        (
            "SELECT count(*) FROM t WHERE f > 0.0 AND n <> '90000000000000000000000000000000000000.1' AND i <> 9223372036854775806.0",
            "2",
        ),
        ("SELECT count(*) FROM t a WHERE i - 1 < (SELECT max(i - _row) FROM t b WHERE b._file = a._file)", "2"),
        ("SELECT 0.1 + 0.2, CAST(2.5 AS INT), CAST(-2.5 AS INT), max(CAST(f + 1 AS INT)) FROM t", "0.3,3,-3,4"),
    ] {
        assert_eq!(project.query(sql).rows(), [answer], "{sql}");
    }
    for sql in ["SELECT i + 1 FROM t", "SELECT i * i FROM t", "SELECT -(-i - 1) FROM t"] {
        project.query(sql).fails_saying(&["bigint out of range"]);
    }
}

#[test]
fn the_demo_runs() {
    let shown =
        Ran::of(Command::new(repository().join("scripts/demo")).env("LAKEVIEW", env!("CARGO_BIN_EXE_lakeview")))
            .succeeds();
    assert_eq!(
        (shown.matches("1974-12-25").count(), shown.matches("1974-12-26").count(), shown.matches("1988").count()),
        (2, 2, 3)
    );
}

#[test]
fn a_failed_query_leaves_the_output_file_as_it_was() {
    let project = Project::with_view(ID_VIEW);
    project.write("lake/bad", "{");
    project.write("out/rows.csv", "before");
    Ran::of(project.query_command("lake", "csv", "SELECT * FROM t").args(["--output", "out/rows.csv"]))
        .fails_saying(&["bad, line 1"]);
    assert_eq!(std::fs::read_to_string(project.path("out/rows.csv")).unwrap(), "before");
    assert_eq!(std::fs::read_dir(project.path("out")).unwrap().count(), 1);
}

#[test]
fn a_closed_pipe_and_an_interrupt_end_a_query_cleanly() {
    let project = Project::with_view(ID_VIEW);
    project.write("lake/f", document("a").repeat(1000));
    for (interrupts, code) in [(false, 0), (true, 130)] {
        let mut command = project.query_command("lake", "csv", "SELECT a.id, b.id, c.id FROM t a, t b, t c");
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut rows = process.stdout.take();
        rows.as_mut().unwrap().read_exact(&mut [0; 100]).unwrap();
        if interrupts {
            signal(&process, "INT")
        } else {
            rows = None
        }
        let ended = process.wait_with_output().unwrap();
        assert_eq!((ended.status.code(), String::from_utf8_lossy(&ended.stderr).as_ref()), (Some(code), ""));
        drop(rows);
    }
}

#[test]
fn nothing_outside_the_lake_or_inside_the_state_directory_is_data() {
    let project = Project::with_view(ID_VIEW);
    ["lake/a", "outside/b", "lake/.lakeview/c"].iter().for_each(|path| project.write(path, document(path)));
    std::os::unix::fs::symlink("../outside", project.path("lake/directory")).unwrap();
    std::os::unix::fs::symlink("../outside/b", project.path("lake/file")).unwrap();
    Ran::of(Command::new("mkfifo").arg(project.path("lake/pipe"))).succeeds();
    let ran = project.query("SELECT id FROM t");
    assert!(ran.stderr.contains("file is left out, since it is a link"));
    assert_eq!(ran.rows(), ["lake/a"]);
    assert!(
        project
            .query("SELECT id FROM t WHERE _file IN ('../outside/b', 'directory/b', '/etc/hostname')")
            .rows()
            .is_empty()
    );
}

#[test]
fn a_mistake_on_the_command_line_is_told_its_mend() {
    let project = Project::with_view(ID_VIEW);
    project.write("views/patient.view", ID_VIEW);
    project.query("SELECT * FROM pateint").fails_saying(&["no view pateint", "did you mean patient?"]);
    assert!(!project.query("SELECT * FROM x").fails_saying(&["no view x"]).contains("did you mean"));
    project.query("SELECT idd FROM t").fails_saying(&["idd", "did you mean id?"]);
    project.query("SELEC 1").fails_saying(&["syntax error"]);
    project.query("SELECT 1; SELECT 2").fails_saying(&["exactly one"]);
    project.query(&format!("SELECT 1{}", "+1".repeat(20_000))).fails_saying(&["shorten"]);
    Ran::of(&mut project.query_command("lkae", "csv", "SELECT * FROM t")).fails_saying(&["lkae", "check the path"]);
    project.run(&["query", "SELECT 1"]).fails_saying(&["--lake and --views"]);
    assert!(project.query("SELECT * FROM t").stderr.contains("no file was found"));
}

#[test]
fn a_mistake_in_the_configuration_is_named_with_its_line_and_without_secrets() {
    let project = Project::with_view(ID_VIEW);
    let subscription = |view: &str, target: &str| format!("[subscriptions.x]\nview = '{view}'\ntarget = '{target}'");
    let mistakes: [(&str, String, &[&str]); 9] = [
        ("reconsile = '1m'", String::new(), &["line 4", "did you mean reconcile?"]),
        ("reconcile = 'often'", subscription("t", "sqlite:db"), &["line 4", "15m"]),
        ("storage = '${UNSET}'", String::new(), &["line 4", "UNSET is not set"]),
        ("storage = 'AccountKey=hush", String::new(), &["line 4"]),
        ("", "[users.u]\npassword = 7654321".into(), &["line 10", "text in quotes"]),
        ("", "http = '0.0.0.0:1'".into(), &["line 7", "needs TLS"]),
        ("", subscription("s.tt", "sqlite:db"), &["line 10", "did you mean s.t?"]),
        ("", subscription("t", "mysql://u:hush@localhost/d"), &["line 11", "postgres://"]),
        ("", subscription("t", "postgres://u:a@hush@localhost/d"), &["line 11", "%40"]),
    ];
    for (source, rest, words) in mistakes {
        project.configure(&format!("lake = 'lake'\n{source}"), &rest);
        let message = project.run(&["serve"]).fails_saying(&[&["lakeview.toml"], words].concat());
        assert!(!message.contains("hush") && !message.contains("7654321"), "{message}");
    }
    assert!(!project.path("db").exists() && !project.path(".lakeview").exists());
}

#[test]
fn a_configuration_saved_on_windows_works_from_any_directory() {
    let project = Project::with_view(ID_VIEW);
    project.write("lake/a", document("a"));
    let text = "\u{feff}[sources.Clinic]\r\nlake = '../lake'\r\nviews = \"../views\"\r\n";
    for bytes in [text.into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()] {
        project.write("etc/c.toml", bytes);
        assert_eq!(
            project.run(&["query", "--config", "etc/c.toml", "--format", "csv", "SELECT id FROM CLINIC.t"]).rows(),
            ["a"]
        );
    }
}
