"""An ordinary client gets PostgreSQL's values, column names and types, or an error.

A query that reads a table runs plainly, with so little memory that it spills, through a restricted SQL view, and on
workers. These tests also run with a second PostgreSQL in lakeview's place, whose rows are in another order. A failure
of that `control` is a fault of the test.

LAKEVIEW_SEED chooses the data and the queries, and LAKEVIEW_QUERIES scales how many are generated.
"""

import itertools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from dialect import case_files, servers
from dialect.case import Expect
from dialect.rig import PLAIN, Rig, case_of
from dialect.shapes import SHAPES, ShapeGenerator
from generated_sql import QUERIES, SEED, Generator, Query, everyday, traps
from harness import Postgres


@pytest.fixture(scope="module", params=["lakeview", "control"])
def rig(request: pytest.FixtureRequest, postgres: Postgres) -> Iterator[Rig]:
    with closing(servers.reference(postgres)) as reference:
        if request.param == "control":
            with closing(servers.reference(postgres, backwards=True)) as backwards:
                yield Rig(reference, {PLAIN: backwards}, is_control=True)
            return
        with (
            servers.agent() as plain,
            servers.agent(top="query_memory = '1KB'") as spilling,
            servers.agent(workers=2) as spread,
        ):
            yield Rig(reference, {PLAIN: plain, "tiny memory": spilling, "workers": spread}, is_control=False)


def check(rig: Rig, queries: list[Query], *, with_rows: float) -> None:
    cases = list(map(case_of, queries))
    rig.check(cases)
    assert rig.share_with_rows(cases) >= with_rows


@pytest.mark.parametrize("path", case_files.FILES, ids=lambda path: path.stem)
def test_case_file(rig: Rig, path: Path) -> None:
    cases = case_files.read(path)
    assert cases
    if rig.is_control:
        cases = [replace(case, expect=Expect.ANSWER) if case.expect is Expect.REFUSAL else case for case in cases]
    rig.check(cases)


def test_known_traps(rig: Rig) -> None:
    check(rig, [*traps(), *everyday()], with_rows=0.8)


def test_generated_core_expressions_are_answered(rig: Rig) -> None:
    generator = Generator(SEED)
    queries = (generator.core() for _ in itertools.count())
    # That table exists only to make postgres_fdw send parameters.
    ordinary = (replace(q, root=replace(q.root, template=q.root.template.replace("public.few", "a"))) for q in queries)
    check(rig, list(itertools.islice(ordinary, QUERIES // 8)), with_rows=0.6)


def test_generated_wider_expressions_never_get_another_answer(rig: Rig) -> None:
    check(rig, list(itertools.islice(Generator(SEED).wider(), QUERIES // 10)), with_rows=0.6)


@pytest.mark.parametrize("topic", SHAPES)
def test_generated_shapes_are_answered(rig: Rig, topic: str) -> None:
    count = QUERIES // (8 if topic == "subqueries" else 30)
    queries = itertools.islice(ShapeGenerator(SEED + topic).shapes(topic), max(count, len(SHAPES[topic])))
    check(rig, list(queries), with_rows=0.6)
