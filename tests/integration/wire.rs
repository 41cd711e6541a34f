//! The PostgreSQL wire protocol, with psql, `postgres_fdw` and a driver that uses binary values.

use std::os::unix::fs::PermissionsExt;

use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, NoTls};

use crate::command_line::every_type;
use crate::support::postgres::{Database, psql};
use crate::support::*;

const USERS: &str = "[users.u]\npassword = 'p'\nviews = ['s.t']\n[users.boss]\npassword = 'b'\nadmin = true";

fn serve(project: &Project) -> Agent {
    project.configure("lake = 'lake'", USERS);
    project.serve()
}

fn numbers(count: usize) -> Project {
    let project = Project::with_view(view(&[("$.id", "id", "INT"), ("$.name", "name", "VARCHAR(10)")]));
    let row = |id: usize| format!(r#"{{"id": {id}, "name": "{}"}}"#, ["a", "B", "c"][id % 3]);
    project.write("lake/f", (0..count).map(row).collect::<String>());
    project
}

async fn connect(agent: &Agent) -> Client {
    let (client, connection) = tokio_postgres::connect(&agent.url("u", "p"), NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

#[test]
fn nobody_reads_without_signing_in() {
    let project = numbers(1);
    let agent = serve(&project);
    for (user, password) in [("u", "wrong"), ("nobody", "p"), ("admin", "p")] {
        psql(&agent.url(user, password), &["SELECT 1"]).fails_saying(&["password authentication failed"]);
    }
    psql(&agent.url("u", "p").replace("/lakeview", "/other"), &["SELECT 1"]).fails_saying(&["connect to lakeview"]);
    assert_eq!(psql(&(agent.url("u", "p") + "&require_auth=scram-sha-256"), &["SELECT id FROM t"]).lines(), ["0"]);
}

#[test]
fn without_users_an_admin_gets_a_private_password() {
    let project = numbers(1);
    project.configure("lake = 'lake'", "");
    drop(project.serve());
    let file = project.path(".lakeview/admin-password");
    let (password, agent) = (std::fs::read_to_string(&file).unwrap().trim().to_owned(), project.serve());
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(psql(&agent.url("admin", &password), &["SELECT id FROM s.t"]).lines(), ["0"]);
    assert!(!agent.log().contains(&password));
}

#[test]
fn clients_can_check_the_agent_s_certificate() {
    let (project, (certificate, key)) = (numbers(1), certificate());
    project.write("certificate.pem", certificate);
    project.write("key.pem", key);
    project.configure("lake = 'lake'", &format!("{USERS}\n[tls]\ncertificate = 'certificate.pem'\nkey = 'key.pem'"));
    let agent = project.serve();
    let url = format!(
        "{}&sslmode=verify-full&sslrootcert={}",
        agent.url("u", "p"),
        project.path("certificate.pem").display()
    );
    assert_eq!(psql(&url, &["SELECT id FROM t"]).lines(), ["0"]);
}

#[test]
fn sql_is_read_only_and_reaches_no_file() {
    let project = numbers(1);
    let (agent, written) = (serve(&project), project.path("written.csv"));
    project.write("private.csv", "a\n1");
    let (private, written_text) = (project.path("private.csv").display().to_string(), written.display());
    for statement in [
        format!("COPY (SELECT 1) TO '{written_text}'"),
        format!("EXPLAIN ANALYZE COPY (SELECT 1) TO '{written_text}'"),
        format!("CREATE EXTERNAL TABLE x STORED AS CSV LOCATION '{private}'"),
        format!("SELECT * FROM '{private}'"),
        "SELECT 1 INTO made".into(),
        "CREATE VIEW made AS SELECT 1".into(),
        "INSERT INTO t (id) VALUES (1)".into(),
        "WITH x AS (SELECT 1) INSERT INTO t (id) SELECT * FROM x".into(),
        "DECLARE c CURSOR FOR DELETE FROM t".into(),
        "DROP TABLE t".into(),
    ] {
        psql(&agent.url("boss", "b"), &[&statement]).fails_saying(&["ERROR"]);
    }
    assert!(!written.exists());
    assert_eq!(
        psql(&agent.url("boss", "b"), &["SET datafusion.catalog.default_schema = 'x'", "SELECT count(*) FROM t"])
            .lines(),
        ["1"]
    );
}

#[test]
fn a_user_sees_only_the_views_granted() {
    let project = numbers(1);
    project.write("views/hidden.view", ID_VIEW.replace("\"queuename", "\"description"));
    project.write("views/broken.view", "{oops");
    let agent = serve(&project);
    let listed = "SELECT table_name FROM information_schema.tables WHERE table_schema = 's' ORDER BY 1";
    let in_catalog = "SELECT count(*) FROM pg_catalog.pg_class WHERE relname = 'hidden'";
    assert_eq!(psql(&agent.url("boss", "b"), &[listed, in_catalog]).lines(), ["hidden", "t", "1"]);
    assert_eq!(psql(&agent.url("u", "p"), &[listed, in_catalog]).lines(), ["t", "0"]);
    let described = "SELECT obj_description(oid, 'pg_class') FROM pg_class WHERE relname = 'hidden'";
    assert_eq!(psql(&agent.url("boss", "b"), &[described]).lines(), ["filechanges"]);
    psql(&agent.url("u", "p"), &["SELECT * FROM hidden"]).fails_saying(&["42P01"]);
    psql(&agent.url("u", "p"), &["SELECT * FROM broken"]).fails_saying(&["42P01"]);
    psql(&agent.url("boss", "b"), &["SELECT * FROM broken"]).fails_saying(&["broken.view, line 1"]);
    assert!(psql(&agent.url("u", "p"), &["\\dt"]).succeeds().starts_with("s|t|table"));
    assert!(psql(&agent.url("u", "p"), &["\\d t"]).succeeds().contains("name|character varying(10)"));
}

#[test]
fn a_foreign_table_has_the_types_and_values_of_a_subscribed_one() {
    let (project, database) = (every_type(), Database::new());
    project
        .configure("lake = 'lake'", &format!("{USERS}\n[subscriptions.x]\nview = 't'\ntarget = '{}'", database.url()));
    project.run(&["sync"]).succeeds();
    let agent = project.serve();
    database.import(agent.port(), "u", "p");
    let types = |table| {
        database.sql(&format!("SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 AND attname <> 'j'"))
    };
    assert_eq!(types("lake.t"), types("t"));
    assert_eq!(database.sql("SELECT * FROM lake.t ORDER BY _row"), database.sql("SELECT * FROM t ORDER BY _row"));
    for condition in [
        "n = 1234567890123456789012345678.0123456789",
        "n <> 1234567890123456789012345678.0123456788",
        "s > '9999-12-31 23:59:59.5' AND d < '0002-01-01' AND c > '23:00'",
        "x = '\\x00ff' AND b AND i IN (-7, 8) AND f < 0.2",
        "t IN (E'a,\"b\"\\né', 'z') AND t LIKE 'a,%'",
        "j::json -> 'k' ->> 0 = '1.50'",
    ] {
        assert_eq!(database.sql(&format!("SELECT count(*) FROM lake.t WHERE {condition}")), ["1"], "{condition}");
    }
}

#[test]
fn postgres_fdw_scans_with_parameters_cursors_and_savepoints() {
    let (project, database) = (numbers(300), Database::new());
    let agent = serve(&project);
    database.import(agent.port(), "u", "p");
    assert_eq!(
        database.sql("SELECT (SELECT name FROM lake.t WHERE id = n) FROM generate_series(3, 5) n"),
        ["a", "B", "c"]
    );
    assert_eq!(
        database.sql("SELECT count(*), count(*), sum(a.id) FROM lake.t a JOIN lake.t b ON a.id = b.id + 1"),
        ["299|299|44850"]
    );
    assert_eq!(
        database.sql("SELECT count(*) FROM lake.t a JOIN lake.t b ON a.id = b.id AND random() < 2 + a.id * b.id"),
        ["300"]
    );
    assert_eq!(database.sql("SELECT DISTINCT name FROM lake.t ORDER BY name"), ["B", "a", "c"]);
    assert_eq!(
        database.sql("SELECT name FROM lake.t WHERE id < 3 ORDER BY name COLLATE \"en-x-icu\""),
        ["a", "B", "c"]
    );
    assert_eq!(
        database
            .sql("BEGIN; SAVEPOINT a; SELECT min(id) FROM lake.t; ROLLBACK TO a; SELECT max(id) FROM lake.t; COMMIT"),
        ["0", "299"]
    );
}

#[test]
fn a_query_sees_each_change_and_tells_of_bad_files() {
    let project = numbers(1);
    let agent = serve(&project);
    for id in 1..5 {
        project.write("lake/f", format!("{{\"id\": {id}}}"));
        assert_eq!(psql(&agent.url("u", "p"), &["SELECT id FROM t"]).lines(), [id.to_string()]);
    }
    project.write("lake/f", r#"{"name": "a\u0000b"}"#);
    psql(&agent.url("u", "p"), &["SELECT name FROM t"]).fails_saying(&["22021", "NUL"]);
    project.write("lake/g", "\n{");
    psql(&agent.url("u", "p"), &["SELECT id FROM t"]).fails_saying(&["22000", "g, line 2"]);

    drop(agent);
    project.write("views/t.view", ID_VIEW.replace("\"queuename\"", "\"onerror\": \"skip\", \"queuename\""));
    let agent = serve(&project);
    let ran = psql(&agent.url("u", "p"), &["SELECT count(*) FROM t"]);
    assert!(ran.stderr.contains("WARNING") && ran.stderr.contains("skipped g, line 2"), "{ran:?}");
    assert_eq!(ran.lines(), ["1"]);
}

#[test]
fn a_driver_binds_parameters_fetches_in_parts_and_cancels() {
    let project = numbers(1000);
    let agent = serve(&project);
    block_on(async {
        let mut client = connect(&agent).await;
        let row = client
            .query_one(
                "SELECT id, name, _row FROM t WHERE id > $1 AND name = $2 ORDER BY id LIMIT $3",
                &[&10i32, &"c", &1i64],
            )
            .await
            .unwrap();
        assert_eq!((row.get::<_, i32>(0), row.get::<_, &str>(1), row.get::<_, i64>(2)), (11, "c", 11));
        assert!(client.query("SELECT id FROM t WHERE name = $1", &[&"a' OR true --"]).await.unwrap().is_empty());

        let transaction = client.transaction().await.unwrap();
        let portal = transaction.bind("SELECT id FROM t", &[]).await.unwrap();
        for expected in [600, 400, 0] {
            assert_eq!(transaction.query_portal(&portal, 600).await.unwrap().len(), expected);
        }
        assert_eq!(
            transaction.query("SELECT 1 / (id - id) FROM t", &[]).await.unwrap_err().code(),
            Some(&SqlState::DIVISION_BY_ZERO)
        );
        assert_eq!(
            transaction.query("SELECT 1", &[]).await.unwrap_err().code(),
            Some(&SqlState::IN_FAILED_SQL_TRANSACTION)
        );
        transaction.rollback().await.unwrap();

        let (token, endless) =
            (client.cancel_token(), client.query("SELECT max(n % 7) FROM generate_series(1, 1000000000000000) n", &[]));
        let keep_cancelling = async {
            // One that comes before the statement has started does nothing.
            for _ in 0..100 {
                token.cancel_query(NoTls).await.unwrap();
                tokio::time::sleep(std::time::Duration::from_millis(300)).await;
            }
        };
        tokio::select! {
            ended = endless => assert_eq!(ended.unwrap_err().code(), Some(&SqlState::QUERY_CANCELED)),
            () = keep_cancelling => panic!("the statement goes on"),
        }
    });
}
