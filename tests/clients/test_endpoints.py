"""Lakes of one name on two servers are two lakes."""

import json
import uuid
from collections.abc import Iterator

import pytest

from doors import OData, failure
from faults.storage import Gateway, MemoryBlobs
from harness import PATIENCE, Project, cluster
from seaweedfs import Server, start_seaweedfs
from targets import TABLES, THINGS, Stream, Table, each_of, fails, lines, order, succeeds

table, copy = each_of(*TABLES), each_of(Stream)

# The lines of two sources. The file `a.json` has the id 1 in the first, and 2 in the second.
type Twins = list[str]


@pytest.fixture(scope="module")
def servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[list[Server]]:
    with (
        start_seaweedfs(tmp_path_factory.mktemp("s3")) as first,
        start_seaweedfs(tmp_path_factory.mktemp("s3")) as second,
    ):
        yield [first, second]


@pytest.fixture
def root() -> str:
    return f"lake/{uuid.uuid4().hex}/"


@pytest.fixture
def in_s3(servers: list[Server], root: str) -> Twins:
    for value, server in enumerate(servers, 1):
        server.write(f"{root}a.json", lines(value))
    return [f"lake = 's3://{root}'\nstorage = '{server.storage}'" for server in servers]


@pytest.fixture
def with_equal_etags() -> Iterator[Twins]:
    """Azure's ETags say nothing of the content, so two files may share one."""
    stores = [MemoryBlobs(), MemoryBlobs()]
    for value, blobs in enumerate(stores, 1):
        blobs.put("lake/a.json", lines(value).encode())
    with Gateway(stores[0]) as first, Gateway(stores[1]) as second:
        yield [first.source("lake/"), second.source("lake/")]


def second_source(source: str, views: str = "views") -> str:
    return f"[sources.second]\nviews = '{views}'\n{source}\n"


def test_a_table_does_not_follow_its_lakes_name_to_another_server(project: Project, table: Table, in_s3: Twins) -> None:
    project.configure(table.subscription(), source=in_s3[0])
    succeeds(project, "sync")
    project.configure(table.subscription(), source=in_s3[1])
    assert "follows the lake" in fails(project, "sync")
    assert table.files() == {"a": [1]}
    order(project, "reset")
    assert table.files() == {"a": [2]}


def test_a_fence_with_no_endpoint_is_recognised_and_given_one(
    project: Project, table: Table, in_s3: Twins, root: str
) -> None:
    def write_fence_without_endpoint(lake: str) -> None:
        table.sql("UPDATE lakeview_fence SET lake = ? WHERE lower(table_name) = ?", lake, table.table)

    project.configure(table.subscription(), source=in_s3[0])
    succeeds(project, "sync")
    write_fence_without_endpoint("s3://lake/")
    assert "follows the lake" in fails(project, "sync")
    write_fence_without_endpoint(f"s3://{root}")
    assert "0 loaded, 0 removed" in succeeds(project, "sync")
    project.configure(table.subscription(), source=in_s3[1])
    assert "follows the lake" in fails(project, "sync")
    assert table.files() == {"a": [1]}


def test_a_worker_reads_each_lake_from_its_own_server(project: Project, in_s3: Twins) -> None:
    project.write("views/things.view", THINGS)
    worker = project.work(source=in_s3[0], rest=second_source(in_s3[1], "none"))
    project.configure(cluster(worker) + second_source(in_s3[1]), source=in_s3[0])
    assert "DistributedExec" in succeeds(project, "query", "EXPLAIN SELECT id FROM second.things")
    for source, value in [("s", 1), ("second", 2)]:
        found = succeeds(project, "query", "--format", "jsonl", f"SELECT id FROM {source}.things")
        assert json.loads(found) == {"id": value}


def test_a_worker_refuses_a_lake_that_it_has_only_on_another_server(project: Project, in_s3: Twins) -> None:
    project.write("views/things.view", THINGS)
    project.configure(cluster(project.work(source=in_s3[0])), source=in_s3[1])
    assert "a worker has no source for" in fails(project, "query", "SELECT id FROM things")


def test_the_cache_keeps_the_two_apart(project: Project, with_equal_etags: Twins) -> None:
    project.write("views/things.view", THINGS)
    project.configure(second_source(with_equal_etags[1]), source=with_equal_etags[0])
    with project.serve().connect() as connection:
        assert connection.execute("SELECT id FROM s.things").fetchall() == [(1,)]
        assert connection.execute("SELECT id FROM second.things").fetchall() == [(2,)]


def test_a_delta_link_is_gone_on_another_server(project: Project, with_equal_etags: Twins) -> None:
    project.write("views/things.view", THINGS)
    project.configure(source=with_equal_etags[0])
    agent = project.serve()
    with OData(agent) as door:
        link = door.pages("things", "odata.track-changes")[-1]["@odata.deltaLink"]
    agent.kill()
    project.configure(source=with_equal_etags[1])
    with OData(project.serve()) as door:
        assert failure(door.get(link)) == 410


def test_a_change_stream_starts_afresh_on_another_server(
    project: Project, copy: Stream, with_equal_etags: Twins
) -> None:
    for value, source in enumerate(with_equal_etags, 1):
        project.configure(source=source)
        agent = project.serve()
        assert copy.client(agent, "--once", "things").wait(PATIENCE) == 0
        assert copy.files() == {"a": [value]}
        agent.kill()
