"""Joins, aggregates and windows that outgrow `query_memory` give PostgreSQL's answer, however they reach the engine."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import closing

import psycopg
import pytest

from dialect.case import Case
from dialect.servers import LAKEVIEW_LOCALE, READER, Client
from dialect.verdict import judge
from harness import ADMIN, Agent, Postgres, Project, cluster, eventually, view
from usage import is_busy

LITTLE_MEMORY = "query_memory = '1MB'"
COLUMNS = {"id": "BIGINT", "k": "BIGINT", "turn": "INTEGER", "skewed": "INTEGER", "pad": "TEXT"}
# `big` holds some 3 MB, and even its rows of one `skewed` key are past the limit.
BIG, PAD = 12_000, 256

JOINS = ["INNER", "LEFT", "RIGHT", "FULL"]
# It reads the wide column of both sides, so that the join has to hold them.
SUMMARY = """count(*) AS n, count(x.id) AS xs, count(y.id) AS ys, sum(x.id * 3 + y.k) AS pairs,
    max(x.pad) AS x_pad, min(y.pad) AS y_pad"""
KEPT = "count(*) AS n, sum(x.id) AS ids, max(x.pad) AS pad"

QUERIES = {
    **{
        f"{join.lower()}_join_{name}": f"SELECT {SUMMARY} FROM {left} x {join} JOIN {right} y ON {condition}"
        for name, left, right, condition, joins in [
            ("with_a_further_condition", "big", "big", "x.k = y.k AND x.turn < y.turn", JOINS),
            ("on_a_repeated_key", "big", "big", "x.skewed = y.id AND x.pad < y.pad", JOINS),
            ("on_a_repeated_key_at_the_right", "big", "big", "x.id = y.skewed AND x.pad < y.pad", ["LEFT", "FULL"]),
            # PostgreSQL has no full join without an equality.
            ("without_equality", "big", "few", "x.id < y.id", JOINS[:3]),
            ("without_equality_from_few", "few", "big", "x.id > y.id", JOINS[:3]),
        ]
        for join in joins
    },
    "join_that_drops_its_conditions_columns": """
        SELECT x.id, x.k, y.id AS other, x.pad < y.pad AS rises
        FROM big x JOIN big y ON x.k = y.k AND x.turn < y.turn""",
    "join_of_a_grouping": f"""
        SELECT {KEPT} FROM (SELECT id, max(pad) AS pad FROM big GROUP BY id) x JOIN few y ON x.id < y.id""",
    "cross_join": f"SELECT {SUMMARY} FROM big x CROSS JOIN few y",
    "cross_join_with_a_total": f"SELECT {KEPT}, max(x.id / t.s) AS share FROM big x, (SELECT sum(id) AS s FROM few) t",
    "count_beside_count_distinct": "SELECT count(*) AS n, count(DISTINCT pad) AS pads FROM big",
    "several_count_distinct": """
        SELECT turn, count(*) AS n, count(DISTINCT pad) AS pads, count(DISTINCT k) AS ks FROM big GROUP BY turn""",
    "not_in_few": f"SELECT {KEPT} FROM big x WHERE pad NOT IN (SELECT pad FROM few)",
    "not_in_many": f"SELECT {KEPT} FROM big x WHERE pad NOT IN (SELECT pad FROM big WHERE id % 7 > 0)",
    "not_in_many_with_a_null": f"""
        SELECT {KEPT} FROM big x
        WHERE pad NOT IN (SELECT CASE WHEN id < {BIG - 1} THEN pad END FROM big WHERE id > 9)""",
    "in_under_or": f"SELECT {KEPT} FROM big x WHERE id < 5 OR pad IN (SELECT pad FROM big WHERE k % 3 > 0)",
    "not_exists_few": f"SELECT {KEPT} FROM big x WHERE NOT EXISTS (SELECT 1 FROM few y WHERE y.pad = x.pad)",
    "not_exists_without_equality": f"SELECT {KEPT} FROM big x WHERE NOT EXISTS (SELECT 1 FROM few y WHERE x.id < y.id)",
    **{
        f"{name}_with_a_further_condition": f"""
            SELECT {KEPT} FROM big x WHERE {test} (SELECT 1 FROM big y WHERE y.k = x.k AND y.pad > x.pad)"""
        for name, test in [("exists", "EXISTS"), ("not_exists", "NOT EXISTS")]
    },
    "union_all_ahead_of_a_join": """
        SELECT count(*) AS n FROM few UNION ALL SELECT count(y.id) FROM big x JOIN big y ON x.pad = y.pad""",
    "except_all": "SELECT count(*) AS n FROM (SELECT pad FROM big EXCEPT ALL SELECT pad FROM big WHERE turn = 1) s",
    "recursion_with_a_left_join": """
        WITH RECURSIVE walk (id, depth, pad) AS (
            SELECT 1::bigint, 0, ''
            UNION ALL
            SELECT big.id, depth + 1, big.pad FROM walk LEFT JOIN big ON big.id > walk.id AND big.id < walk.id + 3
            WHERE depth < 3)
        SELECT count(*) AS n, sum(id) AS ids, max(pad) AS pad FROM walk""",
    **{
        f"window_over_{name}": f"""
            SELECT id, md5(pad) AS pad, id::numeric / nullif(sum(k) OVER w, 0) AS share, count(k) OVER w AS ks,
                max(pad) OVER w = pad AS is_last, avg(id) FILTER (WHERE turn = 1) OVER w AS mean
            FROM big WINDOW w AS ({definition})"""
        for name, definition in [
            ("all_rows", ""),
            ("partitions_large_and_small", "PARTITION BY skewed"),
            ("partitions_with_a_null_key", "PARTITION BY k % 2"),
            ("a_whole_frame", "PARTITION BY turn ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"),
        ]
    },
    "windows_that_stream": """
        SELECT id, md5(pad) AS pad, row_number() OVER w AS n, sum(k) OVER w AS running, lag(pad) OVER w < pad AS rises
        FROM big WINDOW w AS (PARTITION BY turn ORDER BY id)""",
}
ENDLESS = "SELECT count(*) AS n FROM big x JOIN big y ON x.id + y.id >= 0 JOIN big z ON x.id + y.id + z.id < 0"


def row(n: int) -> dict[str, object]:
    return {
        "id": n,
        "k": None if n % 101 == 0 else n // 2,
        "turn": n % 2,
        "skewed": 7 if n % 4 else n * 2,
        "pad": hashlib.shake_128(str(n).encode()).hexdigest(PAD // 2),
    }


TABLES = {"big": [row(n) for n in range(BIG)], "few": [row(n) for n in (0, 3, 5)]}


def serve(project: Project, workers: int) -> Agent:
    """An agent with little memory. Each query is also a SQL view, which is all that `READER` is granted."""
    for name, rows in TABLES.items():
        project.write(f"views/{name}.view", view(COLUMNS, namefilter=rf"{name}\d\.json"))
        for n in range(3):
            project.write(f"lake/{name}{n}.json", rows[n::3])
    sql_views = QUERIES | {"endless": ENDLESS}
    for name, sql in sql_views.items():
        project.write(f"views/{name}.sql", sql)
    spread = cluster(*(project.work(top=LITTLE_MEMORY) for _ in range(workers))) if workers else ""
    reader = f"[users.{READER[0]}]\npassword = '{READER[1]}'\nviews = {list(sql_views)}"
    project.configure(spread + reader, top=LITTLE_MEMORY)
    return project.serve()


@pytest.fixture(scope="module")
def reference(postgres: Postgres) -> Iterator[Client]:
    with postgres.new_database(LAKEVIEW_LOCALE) as database:
        columns = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
        for name, rows in TABLES.items():
            database.execute(f"CREATE TABLE {name} ({columns})")
            load = f"INSERT INTO {name} SELECT * FROM json_populate_recordset(NULL::{name}, %s)"
            database.execute(load, [json.dumps(rows)])
        database.execute("ANALYZE; SET jit = off; SET work_mem = '64MB'")
        yield Client(lambda: database)


@pytest.fixture(scope="module", params=["admin", "reader", "workers"])
def way(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(scope="module")
def lakeview(way: str, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Client]:
    with Project(tmp_path_factory.mktemp("spilling")) as project:
        agent = serve(project, workers=2 if way == "workers" else 0)
        with closing(Client(lambda: agent.connect(READER if way == "reader" else ADMIN))) as client:
            yield client


@pytest.mark.parametrize("name", QUERIES)
def test_a_query_past_its_memory_gives_the_answer(reference: Client, lakeview: Client, way: str, name: str) -> None:
    outcome = lakeview.run(f"SELECT * FROM {name}" if way == "reader" else QUERIES[name])
    difference = judge(Case(QUERIES[name]), reference.run(QUERIES[name]), outcome)
    assert difference is None


@pytest.mark.parametrize("user", [ADMIN, READER], ids=lambda user: user[0])
def test_a_stopped_query_in_a_sql_view_stops_using_the_processor(project: Project, user: tuple[str, str]) -> None:
    agent = serve(project, workers=0)
    with agent.connect(user) as connection:
        connection.execute("SET statement_timeout = '2s'")
        with pytest.raises(psycopg.errors.QueryCanceled):
            connection.execute("SELECT * FROM endless")
        eventually(False, lambda: is_busy(agent), patience=10)
