"""No statement takes unbounded time to parse or plan, and none goes on once it has been stopped."""

import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

import psycopg
import pytest

from answers import Outcome, run
from doors import Line, OData, RefusedError, Wire, session
from harness import PATIENCE, Agent, Project, eventually, view
from usage import bounded, cpu_seconds, is_busy

ANN = ("ann", "ann-secret")
CANCELED, TOO_LARGE, TOO_COMPLEX, SYNTAX_ERROR = "57014", "54000", "54001", "42601"
# What is promised is a second, for an optimised build with a core to itself.
SECONDS_TO_STOP = 10


def nested(template: str, depth: int, core: str = "id") -> str:
    return reduce(lambda inner, _: template.format(inner), range(depth), core)


def chain(step: str, length: int) -> str:
    """WITH queries that each read the one before, as `{0}`."""
    steps = "".join(f", c{n + 1} AS ({step.format(f'c{n}')})" for n in range(length))
    return f"WITH c0 AS (SELECT id FROM one){steps} SELECT id FROM c{length}"


ORDINARY = {
    "sum": (f"SELECT {' + '.join(['id'] * 500)} FROM one", 500),
    "concatenation": (f"SELECT length({' || '.join(['s'] * 500)}) FROM one", 500),
    "coalesce": (f"SELECT {nested('coalesce({}, 0)', 30)} FROM one", 1),
    "case": (f"SELECT {nested('CASE WHEN {} > 0 THEN 1 ELSE id END', 30)} FROM one", 1),
    "doubling_chain": (chain("SELECT id + id AS id FROM {0}", 40), 2**40),
    "doubling_chain_with_a_condition": (chain("SELECT id + id AS id FROM {0}", 40) + " WHERE id > 0", 2**40),
    "doubling_chain_of_conditions": (chain("SELECT id + id AS id FROM {0} WHERE id > 0", 40), 2**40),
    "joins_in_brackets": (nested("SELECT a.* FROM (({}) a CROSS JOIN one b)", 8, "SELECT id FROM one"), 1),
    "joins": ("SELECT one.id FROM one" + "".join(f" JOIN one t{n} ON t{n}.id = one.id" for n in range(150)), 1),
    "chain_of_groupings": (chain("SELECT id FROM {0} GROUP BY id", 80), 1),
    "long_text": ("SELECT regexp_count(repeat('ab ', 100000) || 'a@b', '[[:alpha:]]{1,9}@[[:alpha:]]$') FROM one", 1),
    "in_list": (f"SELECT id FROM one WHERE id IN ({', '.join(map(str, range(5000)))})", 1),
}
# Written out naively, or parsed by trying each reading, these double at each level.
EXPLOSIVE = {
    "between": f"SELECT {nested('({} BETWEEN 0 AND 5)::integer', 30)} FROM one",
    "nullif": f"SELECT {nested('nullif({}, 0)', 30)} FROM one",
    "subscript": f"SELECT {nested('(ARRAY[{}])[1]', 30)} FROM one",
    "to_json": f"SELECT {nested('to_json({})::text', 30)} FROM one WHERE id < 0",
    "row": f"SELECT {nested('ROW({})::text', 30)} FROM one WHERE id < 0",
    "self_joins": chain("SELECT id FROM {0} x JOIN {0} y USING (id)", 40),
    "stars": nested("SELECT *, * FROM ({}) x", 20, "SELECT id FROM one"),
    "joins_in_brackets": nested("SELECT * FROM (({}) a CROSS JOIN one b)", 40, "SELECT * FROM one"),
    "unfinished_cast": f"SELECT {nested('CAST({})', 30, 'id +')}",
    "unfinished_array": f"SELECT {nested('ARRAY[{}]', 30, 'id +')}",
    "unfinished_not": f"SELECT {nested('NOT ({})', 30, 'id +')}",
    "unfinished_position": f"SELECT {nested('position({})', 30, 'id +')}",
}
PAST_A_LIMIT = {
    "terms": f"SELECT {' + '.join(['id'] * 50_000)} FROM one",
    "depth": f"SELECT {nested('abs({})', 2000)} FROM one",
    "columns": f"SELECT {', '.join(map(str, range(50_000)))} FROM one",
    "steps": chain("SELECT id FROM {0} UNION ALL SELECT id FROM {0}", 40),
}
SLOW_TO_PLAN = "SELECT 1 FROM one" + "".join(f" JOIN one t{n} ON t{n}.id = one.id" for n in range(300))

ENDLESS = {
    "hash_join": "SELECT count(*) FROM many a JOIN many b ON a._file = b._file WHERE lower(a.s || b.s) = 'x'",
    "anti_join": "SELECT count(*) FROM many a LEFT ANTI JOIN many b ON a._file = b._file",
    "sort": f"SELECT n FROM generate_series(1, {10**12}) n ORDER BY -n",
    "recursion": "WITH RECURSIVE r (n) AS (SELECT 1::bigint UNION ALL SELECT n + 1 FROM r) SELECT count(*) FROM r",
}
# These spend minutes on one batch of rows or on one value, unless they are refused or computed in a better way.
SLOW = {
    "window": "SELECT max(m) FROM (SELECT median(n) OVER (ORDER BY n) AS m FROM generate_series(1, 1000000) n) x",
    "logarithms": "SELECT max(ln(id + round(1.5, 900))) FROM many",
    "regular_expressions": "SELECT count(*) FROM many WHERE repeat(s, 300) ~ '(.{1,100}){1,20}y'",
    "one_long_search": "SELECT repeat(s, 20000000) ~ '(.{1,100}){1,20}y' FROM one",
    "datafusion_function": "SELECT max(levenshtein(repeat(s, 200), repeat('y', 1000))) FROM many",
    "constant": "SELECT levenshtein(repeat('x', 200000), repeat('y', 200000))",
    "like": "SELECT repeat(s, 400000) LIKE '%' || repeat(s, 200000) || '_y%' FROM one",
    "translate": "SELECT translate(repeat(s, 400000), repeat('y', 400000), 'z') = s FROM one",
    "regexp_count": "SELECT regexp_count(repeat(s, 400000), 'x*y|x') FROM one",
    "containment": "SELECT jsonb_agg(n) @> jsonb_agg(100001 - n) FROM generate_series(1, 100000) n",
}


def serve(project: Project, limits: str = "") -> Agent:
    project.write("lake/one.json", {"id": 1, "s": "x"})
    project.write("lake/many.json", "".join(f'{{"id": {n}, "s": "v{n}"}}\n' for n in range(50_000)))
    for name in ("one", "many"):
        project.write(f"views/{name}.view", view({"id": "BIGINT", "s": "TEXT"}, namefilter=rf"{name}\.json"))
    project.configure(f"[users.{ANN[0]}]\npassword = '{ANN[1]}'\nviews = ['*']\n[limits]\n{limits}")
    return project.serve()


def outcome_of(project: Project, sql: str) -> Outcome:
    agent = serve(project)
    with bounded(agent), agent.connect(ANN) as connection:
        return run(connection, sql)


@contextmanager
def computing(agent: Agent, connection: psycopg.Connection[Any], sql: str) -> Iterator[Future[Outcome]]:
    """Enters once the statement is well under way, or has ended."""
    before = cpu_seconds(agent)
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(run, connection, sql)
        eventually(True, lambda: outcome.done() or cpu_seconds(agent) > before + 0.7)
        yield outcome


def comes_to_rest(agent: Agent) -> None:
    eventually(False, lambda: is_busy(agent), patience=SECONDS_TO_STOP)
    with Wire(agent, ANN) as door:
        assert door.column("one", "id") == [1]


@pytest.mark.parametrize("name", ORDINARY)
def test_a_statement_of_ordinary_size_is_answered(project: Project, name: str) -> None:
    sql, answer = ORDINARY[name]
    outcome = outcome_of(project, sql)
    assert outcome.rows == [(str(answer),)], outcome


@pytest.mark.parametrize("name", EXPLOSIVE)
def test_a_short_statement_that_could_grow_exponentially_is_answered_or_refused(project: Project, name: str) -> None:
    outcome = outcome_of(project, EXPLOSIVE[name])
    assert outcome.state in (TOO_COMPLEX, SYNTAX_ERROR if name.startswith("unfinished") else ""), outcome


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_statement_past_a_limit_is_refused(project: Project, name: str) -> None:
    outcome = outcome_of(project, PAST_A_LIMIT[name])
    assert outcome.state == TOO_COMPLEX, outcome


def test_planning_holds_up_neither_other_users_nor_the_health_check_nor_a_stop(project: Project) -> None:
    agent = serve(project)
    with bounded(agent), ExitStack() as statements:
        # One for each thread that the agent has for all its clients.
        connections = [statements.enter_context(agent.connect(ANN)) for _ in range(os.cpu_count() or 1)]
        pool = statements.enter_context(ThreadPoolExecutor(len(connections)))
        statements.callback(agent.kill)
        before = cpu_seconds(agent)
        outcomes = [pool.submit(run, connection, SLOW_TO_PLAN) for connection in connections]
        eventually(True, lambda: all(outcome.done() for outcome in outcomes) or cpu_seconds(agent) > before + 1)
        health = session().get(f"http://127.0.0.1:{agent.port('http')}/healthz", timeout=SECONDS_TO_STOP)
        assert health.status_code == 200
        with Wire(agent) as door:
            assert door.column("one", "id") == [1]
        agent.process.terminate()
        assert agent.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("name", ["planning", *ENDLESS, *SLOW])
def test_a_cancelled_statement_stops_computing(project: Project, name: str) -> None:
    sql = (ENDLESS | SLOW | {"planning": SLOW_TO_PLAN})[name]
    agent = serve(project)
    with bounded(agent), agent.connect(ANN) as connection, computing(agent, connection, sql) as outcome:
        connection.cancel_safe()
        allowed = [CANCELED] if name in ENDLESS else [CANCELED, TOO_LARGE, TOO_COMPLEX, ""]
        assert outcome.result().state in allowed, outcome.result()
        comes_to_rest(agent)


@pytest.mark.parametrize("sql", [SLOW_TO_PLAN, ENDLESS["hash_join"]], ids=["planning", "hash_join"])
def test_a_statement_stops_computing_at_its_time_limit(project: Project, sql: str) -> None:
    agent = serve(project, "query_time = '1s'")
    with bounded(agent), agent.connect(ANN) as connection:
        assert run(connection, sql).state in (CANCELED, TOO_COMPLEX)
        eventually(False, lambda: is_busy(agent), patience=SECONDS_TO_STOP)


@pytest.mark.parametrize("sql", [SLOW_TO_PLAN, ENDLESS["hash_join"]], ids=["planning", "hash_join"])
def test_a_statement_stops_computing_when_its_client_is_gone(project: Project, sql: str) -> None:
    agent = serve(project)
    with bounded(agent), Line(agent.port()) as line, Wire(line.port, ANN) as door:
        with computing(agent, door.connection, sql):
            line.cut()
        comes_to_rest(agent)


def test_an_odata_filter_of_ordinary_size_is_answered_and_a_huge_one_refused(project: Project) -> None:
    agent = serve(project)
    with bounded(agent), OData(agent, ANN) as door:
        assert door.column("one", "id", (" add ".join(["id"] * 40), "eq", 40)) == [1]
        assert door.column("one", "id", (nested("substring(s,length({}) sub 1,1)", 20, "s"), "eq", "'x'")) == [1]
        with pytest.raises(RefusedError, match=TOO_COMPLEX):
            door.read("one", (" add ".join(["id"] * 5000), "eq", 0))
