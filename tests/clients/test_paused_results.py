"""A result that its client has stopped reading holds little, and fetches nothing that it will not give."""

import time
from pathlib import Path

import pytest

from doors import OData, RefusedError, body, entities
from faults.storage import Answer, Gateway, Headers, MemoryBlobs
from harness import Agent, Project, eventually, view
from usage import times_open

OTHER = ("other", "other-secret")
RUNNING_RESULTS, IDLE_RESULTS = 32, 8
SMALL_ROWS = 20_000


@pytest.fixture
def large_file(project: Project) -> Path:
    """Its rows are past the 64 MB that are finished into a temporary file. It stays open while a query reads it."""
    project.write("lake/large.json", f'{{"s": "{"x" * 1000}"}}\n' * 100_000)
    return project.directory / "lake/large.json"


def serve(project: Project) -> Agent:
    project.write("lake/small.json", [{"n": n} for n in range(SMALL_ROWS)])
    project.write("views/small.view", view({"n": "INTEGER"}, namefilter=r"small\.json"))
    project.write("views/large.view", view({"s": "TEXT"}, namefilter=r"large\.json"))
    project.configure(f"[users.{OTHER[0]}]\npassword = '{OTHER[1]}'\nviews = ['*']", top="cache = '0'")
    return project.serve()


def next_link(door: OData, target: str) -> str:
    return str(body(door.get(target, {"Prefer": "odata.maxpagesize=200"}))["@odata.nextLink"])


def test_past_a_users_running_results_the_least_recently_used_ends(project: Project, large_file: Path) -> None:
    agent = serve(project)
    with OData(agent) as door, OData(agent, OTHER) as other:
        others = next_link(other, "large")
        in_use = next_link(door, "large")
        abandoned = next_link(door, "large")
        for _ in range(RUNNING_RESULTS - 1):
            in_use = next_link(door, in_use)
            next_link(door, "small")
        eventually(2, lambda: times_open(agent, large_file))
        with pytest.raises(RefusedError, match=r"^410"):
            door.pages(abandoned)
        assert next_link(door, in_use)
        assert next_link(other, others)


def test_only_a_few_idle_results_keep_their_queries(project: Project, large_file: Path) -> None:
    agent = serve(project)
    with OData(agent) as door:
        links = [next_link(door, "large") for _ in range(IDLE_RESULTS + 1)]
        eventually(IDLE_RESULTS, lambda: times_open(agent, large_file))
        with pytest.raises(RefusedError, match=r"^410"):
            door.pages(links[0])
        assert all(next_link(door, link) for link in links[1:])


def test_a_small_result_that_has_to_make_room_can_still_be_read_to_its_end(project: Project) -> None:
    with OData(serve(project)) as door:
        first_pages = [body(door.get("small", {"Prefer": "odata.maxpagesize=500"})) for _ in range(RUNNING_RESULTS + 4)]
        for page in (first_pages[0], first_pages[-1]):
            rows = entities([page, *door.pages(page["@odata.nextLink"])])
            assert sorted(row["n"] for row in rows) == list(range(SMALL_ROWS))


class CountedBlobs(MemoryBlobs):
    downloaded = 0

    def get(self, target: str, headers: Headers) -> Answer:
        answer = super().get(target, headers)
        if "comp=list" not in target:
            self.downloaded += len(answer[2])
        return answer

    def is_being_read(self) -> bool:
        before = self.downloaded
        time.sleep(0.5)
        return self.downloaded > before


@pytest.mark.parametrize("condition", ["", "WHERE n > 0"], ids=["in_the_scan", "above_a_filter"])
def test_a_paused_cursor_does_not_download_the_lake_past_its_limit(project: Project, condition: str) -> None:
    files = 2000
    content = b'{"n": 1}\n' * 1000
    blobs = CountedBlobs()
    for number in range(files):
        blobs.put(f"lake/{number}.json", content)
    project.write("views/t.view", view({"n": "INTEGER"}))
    with Gateway(blobs) as gateway:
        project.configure(source=gateway.source("lake"))
        with project.serve().connect() as connection:
            connection.execute(f"BEGIN; DECLARE paused CURSOR FOR SELECT n FROM t {condition} LIMIT 5")
            assert connection.execute("FETCH 1 FROM paused").fetchall() == [(1,)]
            eventually(False, blobs.is_being_read)
            # Some files are fetched ahead, before it is known that the first has enough rows.
            assert blobs.downloaded < files * len(content) / 10
            assert connection.execute("FETCH ALL FROM paused").fetchall() == [(1,)] * 4
