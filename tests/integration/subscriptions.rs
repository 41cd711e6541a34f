//! Subscriptions on a local lake. Each test of a target runs against both PostgreSQL and SQLite.

use std::path::Path;

use rusqlite::types::ValueRef;

use crate::command_line::every_type;
use crate::support::postgres::{self, Database};
use crate::support::*;

/// Rows as `psql` would print them. An error is given as the one row.
pub fn sqlite(file: &Path, sql: &str) -> Vec<String> {
    let rows = || {
        let connection = rusqlite::Connection::open(file)?;
        let mut statement = connection.prepare(sql)?;
        let columns = statement.column_count();
        let text = |value: ValueRef| match value {
            ValueRef::Null => String::new(),
            ValueRef::Integer(number) => number.to_string(),
            ValueRef::Real(number) => number.to_string(),
            ValueRef::Text(text) => String::from_utf8_lossy(text).into_owned(),
            ValueRef::Blob(bytes) => format!("{bytes:?}"),
        };
        let rows = statement.query_map([], |row| {
            Ok((0..columns).map(|column| text(row.get_ref_unwrap(column))).collect::<Vec<_>>().join("|"))
        });
        rows?.collect::<rusqlite::Result<Vec<String>>>()
    };
    rows().unwrap_or_else(|error| vec![error.to_string()])
}

struct Followed {
    project: Project,
    /// `None` for SQLite.
    database: Option<Database>,
}

/// Runs the test once for each kind of target, with these files in the lake.
fn on_each_target(files: &[&str], test: impl Fn(Followed)) {
    for database in [None, Some(Database::new())] {
        let followed = Followed::new(Project::with_view(ID_VIEW), database);
        files.iter().for_each(|path| followed.put(path, "1"));
        test(followed);
    }
}

impl Followed {
    fn new(project: Project, database: Option<Database>) -> Self {
        let followed = Self { project, database };
        followed.configure("lake", "x");
        followed
    }

    fn configure(&self, lake: &str, subscription: &str) {
        let target = self.database.as_ref().map_or("sqlite:db".into(), Database::url);
        self.project.configure(
            &format!("lake = '{lake}'"),
            &format!("[subscriptions.{subscription}]\nview = 't'\ntarget = '{target}'"),
        );
    }

    fn sql(&self, sql: &str) -> Vec<String> {
        self.database.as_ref().map_or_else(|| sqlite(&self.project.path("db"), sql), |database| database.try_sql(sql))
    }

    fn put(&self, path: &str, id: &str) {
        self.project.write(&format!("lake/{path}"), document(id));
    }

    fn rename(&self, from: &str, to: &str) {
        std::fs::rename(self.project.path(from), self.project.path(to)).unwrap();
    }

    fn sync(&self) -> Ran {
        self.project.run(&["sync"])
    }

    fn rows(&self) -> Vec<String> {
        self.sql("SELECT _file || '=' || id FROM t ORDER BY _file, _row")
    }

    fn rejects(&self) -> Vec<String> {
        self.sql("SELECT file, line, column_name FROM lakeview_rejects ORDER BY file")
    }
}

#[test]
fn sync_follows_creates_overwrites_and_deletes() {
    on_each_target(&["a", "b", "d/it's \"c\""], |lake| {
        assert_eq!(lake.sync().succeeds(), "x: t is up to date: 3 loaded, 0 removed, 0 rejected\n");
        lake.project.write("lake/a", document("2") + &document("3"));
        lake.rename("lake/b", "lake/e");
        lake.sync().succeeds();
        assert_eq!(lake.rows(), ["a=2", "a=3", "d/it's \"c\"=1", "e=1"]);
        lake.project.write("lake/a", "");
        lake.sync().succeeds();
        assert_eq!(lake.rows(), ["d/it's \"c\"=1", "e=1"]);
        assert_eq!(lake.sql("SELECT file FROM lakeview_ledger ORDER BY file"), ["a", "d/it's \"c\"", "e"]);
    });
}

#[test]
fn every_type_arrives_unaltered() {
    let lake = Followed::new(every_type(), Some(Database::new()));
    lake.sync().succeeds();
    let rest = "|0001-01-01|23:59:59.25|9999-12-31 23:59:59.999999|{\"k\":[1.50]}|f|0";
    let number = "1234567890123456789012345678.0123456789";
    assert_eq!(
        lake.sql("SELECT * FROM t ORDER BY _row").join("\n"),
        format!("t|-7|{number}|0.1|a,\"b\"\né|\\x00ff{rest}\n||||||||||f|1")
    );
    let types = "SELECT string_agg(format_type(atttypid, atttypmod), ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0";
    let expected = "boolean, smallint, numeric(38,10), real, character varying(20), bytea, date, time without time zone, \
                    timestamp without time zone, json, text, bigint";
    assert_eq!(lake.sql(types), [expected]);

    let lake = Followed::new(every_type(), None);
    lake.sync().succeeds();
    assert_eq!(
        lake.sql("SELECT * FROM t ORDER BY _row"),
        [&format!("1|-7|{number}|0.1|a,\"b\"\né|[0, 255]{rest}"), "||||||||||f|1"]
    );
}

#[test]
fn decimals_of_any_size_and_scale_reach_postgresql_exactly() {
    let numbers = [
        "0",
        "-0.00001",
        "0.1",
        "10000",
        "-9999.9999",
        "100000000.00000001",
        "99999999999999999999.999999999999999999",
    ];
    let project =
        Project::with_view(view(&[("$", "n", "DECIMAL"), ("$", "text", "TEXT"), ("$", "rounded", "DECIMAL(30,3)")]));
    project.write("lake/f", numbers.join(" "));
    let lake = Followed::new(project, Some(Database::new()));
    lake.sync().succeeds();
    assert_eq!(
        lake.sql("SELECT count(*) FROM t WHERE n = text::numeric AND rounded = round(n, 3)"),
        [numbers.len().to_string()]
    );
}

#[test]
fn a_bad_file_keeps_its_last_good_rows_and_is_a_reject_until_mended() {
    on_each_target(&["a", "b"], |lake| {
        lake.project.write("views/t.view", view(&[("$.id", "id", "INT")]).to_string());
        lake.sync().succeeds();
        lake.project.write("lake/a", format!("{}\n{}", document("5"), document("private")));
        lake.put("b", "2");
        let ran = lake.sync();
        assert!(ran.stderr.contains("a, line 2, column id") && !ran.stderr.contains("private"), "{ran:?}");
        assert_eq!((lake.rows(), lake.rejects()), (vec!["a=1".into(), "b=2".into()], vec!["a|2|id".into()]));

        let mut skipping = view(&[("$.id", "id", "INT")]);
        skipping["onerror"] = "skip".into();
        lake.project.write("views/t.view", skipping.to_string());
        lake.sync().succeeds();
        assert_eq!(lake.rows(), ["b=2"]);

        lake.put("a", "3");
        lake.sync().succeeds();
        assert_eq!((lake.rows(), lake.rejects()), (vec!["a=3".into(), "b=2".into()], vec![]));
    });
}

#[test]
fn a_value_that_the_target_refuses_stops_only_its_own_file() {
    on_each_target(&[], |lake| {
        lake.sql("CREATE TABLE t (note TEXT, id TEXT CHECK (id <> 'refused'), _file TEXT, _row BIGINT)");
        (0..20).for_each(|number| lake.put(&format!("{number:02}"), if number % 13 == 3 { "refused" } else { "fine" }));
        lake.sync().succeeds();
        assert_eq!((lake.rows().len(), lake.rejects()), (18, vec!["03||".into(), "16||".into()]));
    });
    let lake = Followed::new(Project::with_view(ID_VIEW), Some(Database::new()));
    lake.put("fine", "1");
    lake.put("nul", "a\0b");
    lake.sync().succeeds();
    assert_eq!((lake.rows(), lake.rejects()), (vec!["fine=1".into()], vec!["nul||id".into()]));
}

#[test]
fn a_table_that_is_not_ours_is_refused_and_left_alone() {
    on_each_target(&["a"], |lake| {
        lake.sql("CREATE TABLE t (id TEXT, _file TEXT, _row BIGINT)");
        lake.sql("INSERT INTO t VALUES ('theirs', 'z', 0)");
        lake.sync().fails_saying(&["rows that lakeview did not write"]);
        lake.project.run(&["subscription", "reset", "x"]).fails_saying(&["rows that lakeview did not write"]);
        assert_eq!(lake.rows(), ["z=theirs"]);

        lake.sql("DELETE FROM t");
        lake.sync().succeeds();
        lake.configure("lake", "other");
        lake.sync().fails_saying(&["belongs to the subscription x"]);
        lake.project.write("second/b", document("1"));
        lake.configure("second", "x");
        lake.sync().fails_saying(&["follows the lake", "reset x"]);
        lake.configure("mistyped", "x");
        lake.sync().fails_saying(&["mistyped", "check the path"]);
        lake.configure("lake", "x");
        lake.sql("UPDATE lakeview_fence SET format_version = 2");
        lake.sync().fails_saying(&["newer lakeview"]);
        assert_eq!(lake.rows(), ["a=1"]);
    });
}

#[test]
fn a_changed_view_reloads_and_changed_columns_wait_for_a_reset() {
    on_each_target(&["a", "b"], |lake| {
        lake.project.write("views/t.view", view(&[("$.id", "id", "TEXT"), ("$.id", "gone", "TEXT")]).to_string());
        lake.sync().succeeds();
        let mut narrowed = view(&[("$.id", "id", "TEXT"), ("$.none", "gone", "TEXT")]);
        narrowed["namefilter"] = "a".into();
        lake.project.write("views/t.view", narrowed.to_string());
        lake.sync().succeeds();
        assert_eq!(lake.sql("SELECT * FROM t"), ["1||a|0"]);

        lake.project.write("views/t.view", "{oops");
        lake.sync().fails_saying(&["suspended", "t.view, line 1"]);
        lake.project.write("views/t.view", view(&[("$.id", "id", "INT"), ("$.id", "added", "TEXT")]).to_string());
        lake.sync().fails_saying(&["suspended", "subscription reset x"]);
        assert_eq!(lake.sql("SELECT * FROM t"), ["1||a|0"]);
        lake.project.run(&["subscription", "reset", "x"]).succeeds();
        assert_eq!(lake.sql("SELECT id + 1, added FROM t"), ["2|1", "2|1"]);
        assert!(lake.sql("SELECT gone FROM t")[0].contains("gone"));
    });
}

#[test]
fn a_table_that_was_dropped_or_emptied_is_loaded_again() {
    on_each_target(&["a"], |lake| {
        lake.sync().succeeds();
        for loss in ["DROP TABLE t", "DELETE FROM t"] {
            lake.sql(loss);
            lake.sync().succeeds();
            assert_eq!(lake.rows(), ["a=1"]);
        }
        let _agent = lake.project.serve();
        lake.put("b", "1");
        eventually(["a=1", "b=1"], || lake.rows());
        lake.sql("DELETE FROM t");
        lake.put("c", "1");
        eventually(["a=1", "b=1", "c=1"], || lake.rows());
    });
}

#[test]
fn a_sqlite_file_that_is_replaced_catches_up() {
    let lake = Followed::new(Project::with_view(ID_VIEW), None);
    lake.put("a", "1");
    lake.sync().succeeds();
    lake.sql(&format!("VACUUM INTO '{}'", lake.project.path("backup").display()));
    let _agent = lake.project.serve();
    lake.put("a", "2");
    eventually(["a=2"], || lake.rows());
    ["db-wal", "db-shm"].iter().for_each(|name| std::fs::remove_file(lake.project.path(name)).unwrap());
    lake.rename("backup", "db");
    eventually(["a=2"], || lake.rows());
}

#[test]
fn any_error_that_a_row_raises_in_the_target_makes_a_reject() {
    on_each_target(&["good"], |lake| {
        lake.sync().succeeds();
        lake.sql(match lake.database {
            None => "CREATE INDEX i ON t (json_extract(id, '$'))",
            Some(_) => {
                "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE '%', NEW.id USING ERRCODE = '45000'; END$$;
                 CREATE TRIGGER f AFTER INSERT ON t FOR EACH ROW WHEN (NEW.id <> '1') EXECUTE FUNCTION f()"
            }
        });
        lake.put("bad", "private");
        let ran = lake.sync();
        assert!(!ran.stderr.contains("private") && ran.succeeds().contains("1 rejected"));
        assert_eq!(lake.rejects(), ["bad||"]);
    });
}

#[test]
fn a_listing_alone_does_not_remove_most_of_a_table() {
    let lake = Followed::new(Project::with_view(ID_VIEW), None);
    (0..120).for_each(|number| lake.put(&format!("d/{number}"), "1"));
    lake.sync().succeeds();
    lake.rename("lake/d", "away");
    lake.sync().fails_saying(&["120 of the table's 120 files", "--allow-mass-delete"]);

    let agent = lake.project.serve();
    agent.logs("suspended");
    assert_eq!(lake.rows().len(), 120);
    lake.project.run(&["subscription", "resume", "x"]).succeeds();
    assert_eq!(lake.rows().len(), 0);

    // An event says that it was meant.
    lake.rename("away", "lake/d");
    eventually(120, || lake.rows().len());
    lake.rename("lake/d", "away");
    eventually(0, || lake.rows().len());
}

#[test]
fn the_file_system_s_events_are_followed() {
    on_each_target(&["a"], |lake| {
        let mut agent = lake.project.serve();
        eventually(["a=1"], || lake.rows());
        lake.put("new/deep/b", "1");
        lake.put("a", "2");
        eventually(["a=2", "new/deep/b=1"], || lake.rows());
        lake.rename("lake/new", "lake/moved");
        lake.rename("lake/a", "lake/c");
        eventually(["c=2", "moved/deep/b=1"], || lake.rows());
        lake.put("moved/deep/b", "3");
        std::fs::remove_file(lake.project.path("lake/c")).unwrap();
        eventually(["moved/deep/b=3"], || lake.rows());

        let mut still_open = std::fs::File::create(lake.project.path("lake/log")).unwrap();
        std::io::Write::write_all(&mut still_open, document("4").as_bytes()).unwrap();
        eventually(["log=4", "moved/deep/b=3"], || lake.rows());

        lake.rename("lake", "away");
        agent.logs("until the lake is back");
        lake.project.write("away/log", document("5"));
        lake.rename("away", "lake");
        eventually(["log=5", "moved/deep/b=3"], || lake.rows());

        lake.project.run(&["serve"]).fails_saying(&["another lakeview holds"]);
        signal(&agent.process, "TERM");
        assert_eq!(agent.process.wait().unwrap().code(), Some(0));
    });
}

#[test]
fn a_reader_never_sees_part_of_a_file() {
    let lake = Followed::new(Project::with_view(ID_VIEW), None);
    let publish = |version: usize| {
        lake.project.write("next", document(version).repeat(200 + version));
        lake.rename("next", "lake/f");
    };
    publish(0);
    let _agent = lake.project.serve();
    eventually(200, || lake.rows().len());
    for version in 1..100 {
        publish(version);
        assert_eq!(lake.sql("SELECT count(DISTINCT id), count(*) - max(id) FROM t"), ["1|200"]);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    eventually(299, || lake.rows().len());
}

#[test]
fn a_target_restored_from_a_backup_catches_up() {
    let lake = Followed::new(Project::with_view(ID_VIEW), Some(Database::new()));
    lake.put("a", "1");
    lake.sync().succeeds();
    let tables = ["t", "lakeview_ledger", "lakeview_fence"];
    lake.sql(&tables.map(|table| format!("CREATE TABLE old_{table} AS TABLE {table};")).concat());
    let _agent = lake.project.serve();
    lake.put("a", "2");
    eventually(["a=2"], || lake.rows());
    let restore = tables
        .iter()
        .rev()
        .map(|table| format!("DELETE FROM {table}; INSERT INTO {table} TABLE old_{table};"))
        .collect::<String>();
    assert_eq!(lake.sql(&format!("{restore} SELECT id FROM t")), ["1"]);
    eventually(["a=2"], || lake.rows());
}

#[test]
fn postgresql_is_reached_over_tls_that_is_checked() {
    let (project, database) = (Project::with_view(ID_VIEW), Database::new());
    project.write("lake/a", document("1"));
    project.write("issuer.pem", Database::certificate());
    project.write("other.pem", certificate().0);
    database.sql("CREATE TABLE t (id text, _file text, _row bigint, is_secure boolean);
                  CREATE FUNCTION secure() RETURNS boolean LANGUAGE sql AS 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()';
                  ALTER TABLE t ALTER is_secure SET DEFAULT secure()");
    let sync = |host: &str, options: &str| {
        let target =
            format!("postgres://loader:${{PGPASSWORD}}@{host}:{}/{}?{options}", Database::port(), database.name);
        project.configure("lake = 'lake'", &format!("[subscriptions.x]\nview = 't'\ntarget = '{target}'"));
        Ran::of(project.command(&["sync"]).env("PGPASSWORD", postgres::PASSWORD))
    };
    sync("localhost", "sslmode=verify-full&sslrootcert=other.pem").fails_saying(&["TLS", "sslrootcert"]);
    sync("127.0.0.1", "sslrootcert=issuer.pem").fails_saying(&["not valid for name"]);
    sync("127.0.0.1", "sslmode=verify-ca&sslrootcert=issuer.pem").succeeds();
    sync("localhost", "sslrootcert=issuer.pem").succeeds();
    sync("localhost", "sslmode=require").succeeds();
    assert_eq!(database.sql("SELECT is_secure FROM t"), ["t"]);
}
