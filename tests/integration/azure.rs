//! Azure lakes: Azurite where it can show the behaviour, and a mock where it cannot.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::azurite::{self, ACCOUNT, Container};
use crate::support::mock_storage::{MockStorage, Reply, refusal};
use crate::support::postgres::psql;
use crate::support::*;

const FILES: &str = "SELECT _file FROM t ORDER BY 1";

fn query(project: &Project, lake: &str, connection_string: &str, sql: &str) -> Ran {
    Ran::of(project.query_command(lake, "csv", sql).env("AZURE_STORAGE_CONNECTION_STRING", connection_string))
}

fn mock_with(files: impl IntoIterator<Item = String>) -> (MockStorage, Project) {
    let mock = MockStorage::start();
    files.into_iter().for_each(|name| mock.store().put(&name, document(&name)));
    let project = Project::with_view(ID_VIEW);
    project.configure(&mock.source(), "[users.u]\npassword = 'p'\nadmin = true");
    (mock, project)
}

fn on_mock(project: &Project, sql: &str) -> Ran {
    project.run(&["query", "--format", "csv", sql])
}

#[test]
fn each_form_of_url_and_shared_credential_reaches_the_lake() {
    let (project, container) =
        (Project::with_view(ID_VIEW), Container::with(&[("x-ms-blob-public-access", "container")]));
    container.put("my dir/a.json", document("a"));
    container.put("my directory/other.json", document("other"));
    let (name, endpoint, key, sas) =
        (&container.name, azurite::endpoint(), azurite::connection_string(), container.sas("rl"));
    for (lake, connection) in [
        (format!("az://{name}/my dir"), key.clone()),
        (format!("abfss://{name}@{ACCOUNT}.dfs.core.windows.net/my dir/"), key.clone()),
        (format!("wasbs://{name}@{ACCOUNT}.blob.core.windows.net/my dir"), format!(" \"{key}\"\r\n")),
        (format!("{endpoint}/{name}/my%20dir"), key.clone()),
        (format!("{endpoint}/{name}/my%20dir?{sas}"), String::new()),
        (format!("az://{name}/my dir"), format!("BlobEndpoint={endpoint};SharedAccessSignature=?{sas}")),
    ] {
        assert_eq!(query(&project, &lake, &connection, FILES).rows(), ["a.json"], "{lake}");
    }
    let mut anonymous = project.query_command(&format!("{endpoint}/{name}/my%20dir"), "csv", FILES);
    assert_eq!(Ran::of(anonymous.args(["--identity", "anonymous"])).rows(), ["a.json"]);
}

#[test]
fn a_bad_credential_or_location_is_named_without_the_secret() {
    let (project, container) = (Project::with_view(ID_VIEW), Container::new());
    let (lake, key) = (format!("{}/{}", azurite::endpoint(), container.name), azurite::connection_string());
    query(&project, &lake, "", FILES).fails_saying(&["no credential", "SAS", "managed"]);
    query(&project, &lake, &key.replace(azurite::KEY, "d3Jvbmc="), FILES)
        .fails_saying(&["403", "check the credential"]);
    query(&project, &lake, &key.replace(azurite::KEY, "???"), FILES).fails_saying(&["AccountKey", "base64"]);
    query(&project, "az://nowhere", &key, FILES).fails_saying(&["no container nowhere"]);
    query(&project, &lake, "AccountName=other;AccountKey=a2V5", FILES)
        .fails_saying(&["connection string is for another"]);
    for lake in [lake, format!("http://127.0.0.1:{}/closed/c", free_port())] {
        let message = query(&project, &format!("{lake}?sv=1&sig=hush"), "", FILES).fails_saying(&["cannot"]);
        assert!(!message.contains("hush"), "{message}");
    }
}

#[test]
fn awkward_names_are_read_and_directories_are_not() {
    let view = json!({"columns": [{"accessor": "$.id", "alias": "id", "datatype": "TEXT"}], "outer": true});
    let (project, container) = (Project::with_view(view), Container::new());
    let names = [" a ", "a#1", "a%201", "a&<b>", "a+1", "a?b=c", "odd//b.json", "é🙂/x"];
    names.iter().for_each(|name| container.put(&format!("d/{name}"), document(name)));
    container.put_directory("d/odd");
    container.put("d/empty", "");
    let ran = query(
        &project,
        &format!("az://{}/d", container.name),
        &azurite::connection_string(),
        "SELECT id FROM t WHERE id = _file ORDER BY 1",
    );
    assert_eq!(ran.rows(), names);
}

#[test]
fn each_kind_of_identity_gets_its_token() {
    let (mock, project) = mock_with(["a".into()]);
    mock.store().interfere(|request, _| {
        let asks = |path: &str, words: &str| {
            request.path == path && (request.body.contains(words) || request.query.values().any(|value| value == words))
        };
        if asks("/tenant/oauth2/v2.0/token", "client_secret=hush")
            || asks("/tenant/oauth2/v2.0/token", "client_assertion=signed")
            || asks("/msi", "app")
        {
            let token = json!({"access_token": "granted", "expires_in": 3600, "expires_on": "32503680000"});
            return Some((200, String::new(), token.to_string().into_bytes()));
        }
        refusal(403, "AuthenticationFailed")
            .filter(|_| request.headers.get("authorization").is_none_or(|given| given != "Bearer granted"))
    });
    project.write("token", "signed");
    project.write(
        "bin/az",
        r#"#!/bin/sh
echo '{"accessToken": "granted", "expiresOn": "2999-01-01 00:00:00.000000", "tokenType": "Bearer"}'"#,
    );
    std::fs::set_permissions(project.path("bin/az"), PermissionsExt::from_mode(0o755)).unwrap();

    let (url, application) = (&mock.url, format!("tenant_id = 'tenant', client_id = 'app', endpoint = '{}'", mock.url));
    let with_identity = |identity: String| {
        project.configure(&format!("lake = '{url}/mock/c'\nidentity = {{ {identity} }}"), "");
        let path = format!("{}:/usr/bin:/bin", project.path("bin").display());
        Ran::of(project.command(&["query", "--format", "csv", FILES]).env("PATH", path))
    };
    for identity in [
        format!("kind = 'service-principal', {application}, client_secret = 'hush'"),
        format!("kind = 'workload', {application}, token_file = 'token'"),
        format!("kind = 'managed', client_id = 'app', endpoint = '{url}/msi'"),
        "kind = 'cli'".into(),
    ] {
        assert_eq!(with_identity(identity).rows(), ["a"]);
    }
    with_identity(format!("kind = 'service-principal', {application}"))
        .fails_saying(&["client_secret", "AZURE_CLIENT_SECRET"]);
    let message = with_identity(format!("kind = 'service-principal', {application}, client_secret = 'wrong'"))
        .fails_saying(&["cannot sign in"]);
    assert!(!message.contains("wrong"));
}

fn with_managed_identity() -> (MockStorage, Project) {
    let (mock, project) = mock_with(["a".into()]);
    let url = &mock.url;
    project.configure(&format!("lake = '{url}/mock/c'\nidentity = {{ kind = 'managed', endpoint = '{url}/msi' }}"), "");
    (mock, project)
}

fn token(text: &str) -> Option<Reply> {
    Some((200, String::new(), json!({"access_token": text, "expires_in": 86_400}).to_string().into_bytes()))
}

#[test]
fn a_token_that_storage_refuses_is_fetched_anew_but_not_for_ever() {
    let (mock, project) = with_managed_identity();
    let mut tokens = ["revoked", "fresh"].into_iter();
    mock.store().interfere(move |request, _| match request.headers.get("authorization") {
        None => token(tokens.next().unwrap()),
        Some(given) => refusal(401, "InvalidAuthenticationInfo").filter(|_| given != "Bearer fresh"),
    });
    assert_eq!(on_mock(&project, FILES).rows(), ["a"]);

    mock.store().interfere(|request, _| match request.path.as_str() {
        "/msi" => token("revoked"),
        _ => refusal(401, "InvalidAuthenticationInfo"),
    });
    on_mock(&project, FILES).fails_saying(&["401"]);
}

#[test]
fn a_token_service_that_is_busy_is_asked_again_and_one_that_refuses_is_not() {
    let (mock, project) = with_managed_identity();
    let mut troubles = [429, 503, 404, 410].into_iter();
    mock.store().interfere(move |request, _| match request.path.as_str() {
        "/msi" => troubles.next().map_or_else(|| token("fresh"), |status| refusal(status, "")),
        _ => None,
    });
    assert_eq!(on_mock(&project, FILES).rows(), ["a"]);

    mock.store().requests.clear();
    mock.store().interfere(|_, _| refusal(400, ""));
    on_mock(&project, FILES).fails_saying(&["cannot sign in", "400"]);
    assert_eq!(mock.store().requests.len(), 1);
}

#[test]
fn a_request_that_stalls_is_sent_again() {
    let (mock, project) = mock_with(["a", "b"].map(String::from));
    mock.store().stalls = Some("a".into());
    assert_eq!(on_mock(&project, FILES).rows(), ["a", "b"]);
    assert_eq!(mock.store().stalls, None);
}

#[test]
fn a_container_from_a_variable_may_have_a_hyphen() {
    let (mock, project) = mock_with([]);
    let storage = mock.connection_string();
    project.configure(&format!("lake = 'abfss://${{NAME}}@mock.dfs.core.windows.net'\nstorage = '{storage}'"), "");
    Ran::of(project.command(&["query", FILES]).env("NAME", "raw-data")).succeeds();
    assert_eq!(mock.store().requests[0].path, "/mock/raw-data");
}

#[test]
fn a_listing_gives_each_file_once_however_it_is_paged_and_split() {
    use rand::prelude::*;
    let mut random = StdRng::seed_from_u64(1);
    for page_size in [1, 3, 7, 20] {
        let mut path = || {
            (0..random.random_range(1..5))
                .map(|_| *["a", "a-b", "b", "é"].choose(&mut random).unwrap())
                .collect::<Vec<_>>()
                .join("/")
        };
        let names: std::collections::BTreeSet<String> = (0..80).map(|_| format!("{}.json", path())).collect();
        let (mock, project) = mock_with(names.iter().cloned());
        mock.store().page_size = page_size;
        ["a", "a/b", "b"].iter().for_each(|directory| mock.store().put_directory(directory));
        assert_eq!(on_mock(&project, FILES).rows(), Vec::from_iter(names.clone()), "{page_size}");
        assert_eq!(mock.store().counts().1, names.len());
    }
}

#[test]
fn a_missing_directory_is_an_error_only_where_directories_exist() {
    let (mock, project) = mock_with([]);
    let query = || query(&project, "az://c/FHIR", &mock.connection_string(), FILES);
    assert!(query().rows().is_empty());
    mock.store().interfere(|request, _| {
        let is_about_account = request.query.get("restype").is_some_and(|kind| kind == "account");
        is_about_account.then(|| (200, "x-ms-is-hns-enabled: true\r\n".into(), Vec::new()))
    });
    query().fails_saying(&["FHIR/ does not exist"]);
}

#[test]
fn large_directories_are_listed_side_by_side() {
    let (mock, project) = mock_with((0..60).map(|number| format!("{}/{number}", number % 3)));
    mock.store().page_size = 10;
    assert_eq!(on_mock(&project, "SELECT count(*) FROM t").rows(), ["60"]);
    let is_listed = |prefix| {
        mock.store().requests.iter().any(|request| request.query.get("prefix").is_some_and(|asked| asked == prefix))
    };
    assert!(is_listed("1/") && is_listed("2/"));
}

#[test]
fn filters_and_limits_save_requests() {
    let (mock, project) =
        mock_with((0..600).map(|number| format!("logs/y={}/{number}", 2025 + number % 3)).chain(["tmp/x".into()]));
    let year = json!({"capture": "y", "alias": "y", "datatype": "INT"});
    let size = json!({"file": "size", "alias": "size", "datatype": "INT"});
    project.write("views/t.view", json!({"directoryfilter": r"logs/y=(?<y>\d+)", "columns": [year, size]}).to_string());
    for (condition, prefix, files) in [
        ("y = 2026", "logs/y=", 200),
        ("_file = 'logs/y=2025/3'", "logs/y=2025/3", 1),
        ("_file LIKE 'logs/y=2027/59%'", "logs/y=2027/59", 5),
        ("size < 23", "logs/y=", 10),
    ] {
        assert_eq!(on_mock(&project, &format!("SELECT count(*) FROM t WHERE {condition}")).rows(), [files.to_string()]);
        assert_eq!(mock.store().requests[0].query["prefix"], prefix);
        assert_eq!(mock.store().counts(), (1, files), "{condition}");
    }
    assert_eq!(on_mock(&project, "SELECT * FROM t LIMIT 10").rows().len(), 10);
    assert!(mock.store().counts().1 < 60);
}

#[test]
fn a_file_that_vanishes_or_changes_after_the_listing_is_read_as_it_is_then() {
    let (mock, project) = mock_with(["changes", "stays", "vanishes"].map(String::from));
    mock.store().interfere(|request, store| {
        if !request.is_listing() {
            store.delete("vanishes");
            store.put("changes", document("new"));
        }
        None
    });
    assert_eq!(on_mock(&project, "SELECT id FROM t ORDER BY 1").rows(), ["new", "stays"]);
}

#[test]
fn a_large_file_that_changes_between_its_ranges_never_gives_two_versions() {
    let version = |id: &str| format!("{}{}\n", document(id), " ".repeat(1 << 20)).repeat(6);
    let (mock, project) = mock_with([]);
    for onerror in ["fail", "skip"] {
        project.write(
            "views/t.view",
            ID_VIEW.replace("\"queuename\"", &format!("\"onerror\": \"{onerror}\", \"queuename\"")),
        );
        mock.store().put("large", version("old"));
        let mut new = Some(version("new"));
        mock.store().interfere(move |request, store| {
            new.take_if(|_| request.headers.contains_key("if-match"))
                .into_iter()
                .for_each(|new| store.put("large", new));
            None
        });
        match on_mock(&project, "SELECT id, count(*) FROM t GROUP BY id") {
            // Rows that have already left cannot be taken back.
            ran if ran.code == Some(1) && onerror == "fail" => _ = ran.fails_saying(&["large changed", "try again"]),
            ran => assert_eq!(ran.rows(), ["new,6"]),
        }
    }
}

#[test]
fn throttling_is_waited_out_and_a_refusal_is_never_a_skip() {
    let (mock, project) = mock_with((0..40).map(|number| number.to_string()));
    let mut count = 0;
    mock.store().interfere(move |_, _| {
        count += 1;
        refusal([503, 500, 429][count % 3], "ServerBusy").filter(|_| count % 4 == 1)
    });
    assert_eq!(on_mock(&project, "SELECT count(DISTINCT id) FROM t").rows(), ["40"]);

    project.write("views/t.view", ID_VIEW.replace("\"queuename\"", "\"onerror\": \"skip\", \"queuename\""));
    for (status, code, words) in
        [(409, "BlobArchived", "archive tier"), (403, "AuthorizationFailure", "credential"), (404, "", "404")]
    {
        mock.store().interfere(move |request, _| refusal(status, code).filter(|_| request.path == "7"));
        on_mock(&project, FILES).fails_saying(&["/7", words]);
    }
}

#[test]
fn a_subscription_retries_a_file_that_it_may_not_read_and_keeps_its_rows_meanwhile() {
    let (mock, project) = mock_with(["a", "b"].map(String::from));
    project.configure(&mock.source(), "[subscriptions.x]\nview = 't'\ntarget = 'sqlite:db'");
    project.run(&["sync"]).succeeds();
    mock.store().counts();
    project.run(&["sync"]).succeeds();
    assert_eq!(mock.store().counts().1, 0, "nothing has changed, so nothing is read");

    ["a", "b"].iter().for_each(|name| mock.store().put(name, document("new")));
    mock.store().interfere(|request, _| refusal(403, "AuthorizationFailure").filter(|_| request.path == "a"));
    project.run(&["sync"]).fails_saying(&["403"]);
    let ids = || crate::subscriptions::sqlite(&project.path("db"), "SELECT id FROM t ORDER BY _file");
    assert_eq!(ids(), ["a", "new"]);

    let agent = project.serve();
    agent.logs("403");
    mock.store().interfere(|_, _| None);
    eventually(["new", "new"], ids);
}

#[test]
fn a_repeated_query_lists_once_and_reads_only_what_changed() {
    let (mock, project) = mock_with((0..50).map(|number| number.to_string()));
    mock.store().put("many", (0..20_000).map(|number| document(number) + &" ".repeat(100)).collect::<String>());
    project.write("views/t.view", view(&[("$.id", "id", "INT"), ("$.more", "more", "TEXT")]).to_string());
    let agent = project.serve();
    let ask = |sql: &str| (psql(&agent.url("u", "p"), &[sql]).succeeds(), mock.store().counts());
    let sums = "SELECT count(*), sum(id), sum(_row), count(DISTINCT _file) FROM t";

    assert_eq!(ask(sums), ("20050|199991225|199990000|51\n".into(), (1, 51)));
    assert_eq!(ask(sums), ("20050|199991225|199990000|51\n".into(), (1, 0)));
    assert_eq!(ask("SELECT count(*) FROM t"), ("20050\n".into(), (1, 0)));
    assert_eq!(ask("SELECT id FROM t WHERE _file = '17'"), ("17\n".into(), (1, 0)));
    mock.store().put("1", document(1001));
    mock.store().delete("2");
    assert_eq!(ask(sums), ("20049|199992223|199990000|50\n".into(), (1, 1)));
    assert_eq!(ask("SELECT count(more) FROM t"), ("0\n".into(), (1, 50)));
}

#[test]
fn the_cache_keeps_to_its_bound() {
    let (mock, project) = mock_with([]);
    (0..8).for_each(|number| mock.store().put(&number.to_string(), document("x".repeat(100_000))));
    project.write(
        "lakeview.toml",
        format!("cache = '450KB'\n{}", std::fs::read_to_string(project.path("lakeview.toml")).unwrap()),
    );
    let agent = project.serve();
    let reads = |file: u32| {
        assert_eq!(
            psql(&agent.url("u", "p"), &[&format!("SELECT length(id) FROM t WHERE _file = '{file}'")]).lines(),
            ["100000"]
        );
        mock.store().counts().1
    };
    assert_eq!([0, 1, 2, 3, 0, 4, 5, 0, 5, 1].map(reads), [1, 1, 1, 1, 0, 1, 1, 0, 0, 1]);
}
