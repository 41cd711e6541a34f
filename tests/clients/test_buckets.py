"""`s3://` and `gs://` lakes, in a real SeaweedFS."""

import json
import sqlite3
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import pytest

from harness import Project, view
from seaweedfs import KEY, REGION, SECRET, Server, start_seaweedfs

SUBSCRIPTION = "[subscriptions.sub]\nview = 's.t'\ntarget = 'sqlite:copy.db'"


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    with start_seaweedfs(tmp_path_factory.mktemp("s3")) as server:
        yield server


class Lake:
    """A new directory in a bucket, as the project's source. Its view `t` has one column, `n`."""

    def __init__(self, project: Project, server: Server, bucket: str = "lake") -> None:
        self.project, self.server, self.root = project, server, f"{bucket}/{uuid.uuid4().hex}"
        self.storage = server.storage
        project.write("views/t.view", view({"n": "INTEGER"}))
        self.configure()

    def configure(self, scheme: str = "s3", storage: str = "", rest: str = "") -> None:
        source = f"lake = '{scheme}://{self.root}'\nstorage = '{storage or self.storage}'\n{rest}"
        self.project.configure(SUBSCRIPTION, source=source)

    def write(self, name: str, content: str) -> None:
        self.server.write(f"{self.root}/{name}", content)

    def put(self, files: dict[str, int]) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda name: self.write(name, json.dumps({"n": files[name]})), files))

    def succeeds(self, *arguments: str) -> str:
        ran = self.project.run(*arguments)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    def fails(self, *arguments: str) -> str:
        ran = self.project.run(*(arguments or ["query", "SELECT * FROM t"]), timeout=10)
        assert ran.returncode == 1, ran.stdout + ran.stderr
        return ran.stdout + ran.stderr

    def query(self, sql: str = "SELECT _file, n FROM t", *options: str) -> list[tuple[Any, ...]]:
        lines = self.succeeds("query", "--format", "jsonl", *options, sql).splitlines()
        return sorted(tuple(json.loads(line).values()) for line in lines)

    def copy(self) -> list[tuple[Any, ...]]:
        with closing(sqlite3.connect(self.project.directory / "copy.db")) as database:
            return sorted(database.execute("SELECT _file, n FROM t"))


@pytest.fixture
def lake(project: Project, server: Server) -> Lake:
    return Lake(project, server)


both_schemes = pytest.mark.parametrize("scheme", ["s3", "gs"])


@both_schemes
def test_a_query_reads_the_directory_and_not_its_neighbour(lake: Lake, scheme: str) -> None:
    lake.put({"in/a.json": 1, "in/deep/b.json": 2, "inner/c.json": 3, "in.json": 4})
    lake.root += "/in"
    lake.configure(scheme)
    assert lake.query() == [("a.json", 1), ("deep/b.json", 2)]


@both_schemes
def test_awkward_names_are_listed_and_read(lake: Lake, scheme: str) -> None:
    parts = ["a b", "a+b", "100%", "a%20b", "a%2Fb", "a&b", "a&amp;b", "a#b", "a?b=c", "<'\">", "~*(!)", "größe日本🙂"]
    files = {f"{part}/{part}.json": n for n, part in enumerate(parts)}
    lake.root += "/x y+z&ü"
    lake.configure(scheme)
    lake.put(files)
    assert lake.query() == sorted(files.items())
    for name, n in files.items():
        quoted = name.replace("'", "''")
        assert lake.query(f"SELECT n FROM t WHERE _file = '{quoted}'") == [(n,)]


def test_a_listing_of_several_pages_gives_each_file_once(lake: Lake) -> None:
    # The first page ends inside `b +`, which goes on in a second. The others come after it, as files and directories.
    sizes = {"a/": 30, "b +/": 1010, "b +/sub/": 5, "b +x": 3, "c/d/": 20, "e/": 20, "z": 3}
    names = [f"{start}{n:04}.json" for start, size in sizes.items() for n in range(size)]
    files = {name: n for n, name in enumerate(names)}
    lake.put(files)
    assert lake.query() == sorted(files.items())


def test_a_large_object_is_read_in_ranges(lake: Lake) -> None:
    rows = 90_000
    content = "".join(f'{{"n": {n}, "padding": "{"x" * 100}"}}\n' for n in range(rows))
    assert len(content) > 2 * (4 << 20)
    lake.write("large.json", content)
    assert lake.query("SELECT count(*), sum(n), max(abs(n - _row)) FROM t") == [(rows, sum(range(rows)), 0)]


def test_an_empty_object_and_a_directory_marker_have_no_rows(lake: Lake) -> None:
    lake.put({"a.json": 1})
    lake.write("empty.json", "")
    lake.server.client.create_dir(f"{lake.root}/marker.json")
    assert lake.query() == [("a.json", 1)]
    assert lake.query("SELECT n FROM t WHERE _file IN ('empty.json', 'absent.json')") == []
    assert "2 loaded, 0 removed, 0 rejected" in lake.succeeds("sync")


@both_schemes
def test_a_subscription_follows_add_overwrite_and_delete(lake: Lake, scheme: str) -> None:
    lake.configure(scheme)
    lake.put({"a.json": 1, "b.json": 2, "d/c.json": 3})
    assert "3 loaded, 0 removed" in lake.succeeds("sync")
    assert lake.copy() == [("a.json", 1), ("b.json", 2), ("d/c.json", 3)]
    assert "0 loaded, 0 removed" in lake.succeeds("sync")

    lake.put({"a.json": 7, "new.json": 4})
    lake.server.client.delete_file(f"{lake.root}/b.json")
    differences = lake.fails("verify")
    assert all(line in differences for line in ["stale a.json", "orphaned b.json", "missing new.json"]), differences
    assert "2 loaded, 1 removed" in lake.succeeds("sync")
    assert lake.copy() == [("a.json", 7), ("d/c.json", 3), ("new.json", 4)]
    assert "equals the lake: 3 files" in lake.succeeds("verify")


def test_a_missing_bucket_deletes_no_row(project: Project, server: Server) -> None:
    server.client.create_dir("doomed")
    lake = Lake(project, server, "doomed")
    lake.put({"a.json": 1})
    lake.succeeds("sync")
    server.client.delete_dir("doomed")
    assert "there is no bucket doomed" in lake.fails()
    assert "there is no bucket doomed" in lake.fails("query", "SELECT * FROM t WHERE _file = 'a.json'")
    assert "there is no bucket doomed" in lake.fails("sync", "--allow-mass-delete")
    assert lake.copy() == [("a.json", 1)]


@pytest.mark.parametrize(("part", "code"), [(SECRET, "SignatureDoesNotMatch"), (KEY, "InvalidAccessKeyId")])
def test_a_wrong_key_is_reported_without_the_secret(lake: Lake, part: str, code: str) -> None:
    lake.configure(storage=lake.storage.replace(part, "mistyped"))
    error = lake.fails()
    assert f"403 {code}; check the credential" in error
    assert SECRET not in error and "mistyped" not in error


def test_a_private_bucket_refuses_the_anonymous(lake: Lake) -> None:
    lake.configure(rest="identity = { kind = 'anonymous' }")
    assert "403 AccessDenied" in lake.fails()


@pytest.mark.parametrize(("scheme", "choice"), [("s3", "AWS_ACCESS_KEY_ID"), ("gs", "GOOGLE_APPLICATION_CREDENTIALS")])
def test_no_credential_is_refused_with_the_choices(lake: Lake, scheme: str, choice: str) -> None:
    lake.configure(scheme, f"Endpoint={lake.server.endpoint}")
    error = lake.fails()
    assert all(words in error for words in ["no credential is given", choice, "`storage`", "anonymous"]), error


def test_keys_come_from_the_environment(lake: Lake) -> None:
    lake.put({"a.json": 1})
    lake.project.environment |= {
        "AWS_ENDPOINT_URL": lake.server.endpoint,
        "AWS_REGION": REGION,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AZURE_STORAGE_CONNECTION_STRING": "of no concern to a bucket",
    }
    assert lake.query("SELECT n FROM t", "--lake", f"s3://{lake.root}", "--views", "views") == [(1,)]


def test_a_key_in_storage_takes_no_part_from_the_environment(lake: Lake) -> None:
    lake.put({"a.json": 1})
    lake.project.environment |= dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"], "x")
    assert lake.query() == [("a.json", 1)]


def test_a_bucket_has_no_queue(lake: Lake) -> None:
    bus = f"Endpoint=sb://127.0.0.1:{lake.server.port};SharedAccessKeyName=k;SharedAccessKey=k;EntityPath=q"
    lake.configure(rest=f"servicebus = '{bus}'")
    assert "only Azure sends events; leave this out, and set reconcile" in lake.fails("serve")


class InstanceMetadata(BaseHTTPRequestHandler):
    """IMDSv2: a role's key, for those who first ask for a token."""

    def answer(self, text: str | None) -> None:
        self.send_response(401 if text is None else 200)
        self.end_headers()
        self.wfile.write((text or "").encode())

    def do_PUT(self) -> None:
        self.answer("ticket" if self.path == "/latest/api/token" else None)

    def do_GET(self) -> None:
        key = {"AccessKeyId": KEY, "SecretAccessKey": SECRET, "Token": "", "Expiration": "2100-01-01T00:00:00Z"}
        roles = "/latest/meta-data/iam/security-credentials/"
        answers = {roles: "reader", f"{roles}reader": json.dumps(key)}
        self.answer(answers.get(self.path) if self.headers["X-aws-ec2-metadata-token"] == "ticket" else None)


def test_a_managed_identity_gets_its_key_from_the_metadata_service(lake: Lake) -> None:
    lake.put({"a.json": 1})
    with HTTPServer(("127.0.0.1", 0), InstanceMetadata) as mock:
        threading.Thread(target=mock.serve_forever, args=[0.02]).start()
        try:
            identity = f"identity = {{ kind = 'managed', endpoint = 'http://127.0.0.1:{mock.server_port}' }}"
            lake.configure(storage=f"Endpoint={lake.server.endpoint}", rest=identity)
            assert lake.query() == [("a.json", 1)]
        finally:
            mock.shutdown()
