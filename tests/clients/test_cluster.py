"""Queries over workers, which are real processes. The differential test runs over workers too."""

import signal
import time
from pathlib import Path
from typing import Any

import psycopg
import pytest
import trustme

from doors import EVERY_DOOR, Door
from harness import Agent, Project, cluster, eventually, free_port, view

FILES, ROWS = 30, 20
NUMBERS = list(range(FILES * ROWS))
COLUMNS = {"n": "BIGINT", "digit": "INTEGER", "price": "DECIMAL(12,2)", "name": "TEXT"}

QUERIES = [
    "SELECT * FROM t ORDER BY n",
    "SELECT count(*), sum(n), avg(price), min(name), count(DISTINCT digit) FROM t",
    "SELECT digit, sum(price * 3 / 7), avg(n + digit), sum(DISTINCT price / 3) FROM t GROUP BY 1 ORDER BY 1",
    "SELECT n FROM t ORDER BY price DESC, n LIMIT 7 OFFSET 3",
    "SELECT count(*) FROM (SELECT * FROM t LIMIT 45) x",
    "SELECT a.n, b.name FROM t a JOIN t b ON a.n = b.n + 1 ORDER BY 1",
    "SELECT a.n, b.n FROM t a FULL JOIN (SELECT n * 2 AS n FROM t) b ON a.n = b.n ORDER BY 1, 2",
    "SELECT count(*) FROM t a LEFT JOIN t b ON a.n < b.digit",
    "SELECT count(*) FROM t WHERE n NOT IN (SELECT digit FROM t)",
    "SELECT count(*) FROM t a WHERE EXISTS (SELECT 1 FROM t b WHERE b.n = a.n * 7)",
    "SELECT n FROM t WHERE price > (SELECT avg(price) FROM t) ORDER BY 1",
    "SELECT n FROM t UNION ALL SELECT digit FROM t UNION ALL SELECT -1 ORDER BY 1",
    "SELECT digit FROM t UNION SELECT n FROM t WHERE n > 590 ORDER BY 1",
    "SELECT n, row_number() OVER (ORDER BY n), sum(price) OVER (PARTITION BY digit ORDER BY n) FROM t ORDER BY 1",
    "SELECT digit, count(*) FROM t GROUP BY ROLLUP (digit) ORDER BY 1",
    "SELECT count(*), sum(v.k) FROM t RIGHT JOIN (VALUES (1), (77)) v (k) ON digit = k",
    "SELECT count(*) FROM t WHERE _file LIKE '1%' AND length(_file) > 6",
    "SELECT count(*) FROM generate_series(1, 3) g, t",
    "WITH RECURSIVE r (k) AS (SELECT 0::bigint UNION ALL SELECT n FROM r JOIN t ON n = k + 100) SELECT sum(k) FROM r",
    "SELECT * FROM over_t ORDER BY 1",
]


@pytest.fixture(autouse=True)
def lake(project: Project) -> None:
    for file in range(FILES):
        rows = [{"n": n, "digit": n % 10, "price": n / 4, "name": f"é{n}"} for n in NUMBERS[file::FILES]]
        project.write(f"lake/{file}.json", rows)
    project.write("views/t.view", view(COLUMNS))
    project.write("views/over_t.sql", "SELECT digit, sum(price) AS total FROM t GROUP BY digit")


def serve(project: Project, *workers: Agent | int, rest: str = "") -> Agent:
    project.configure(cluster(*workers) + rest)
    return project.serve()


def rows(agent: Agent, sql: str) -> list[Any]:
    with agent.connect() as connection:
        return connection.execute(sql.encode()).fetchall()


def warnings(agent: Agent, sql: str) -> list[str]:
    with agent.connect() as connection:
        heard: list[str] = []
        connection.add_notice_handler(lambda notice: heard.append(notice.message_primary or ""))
        assert connection.execute(sql.encode()).fetchall() == [(len(NUMBERS),)]
        return heard


def plan(agent: Agent, sql: str) -> str:
    return "\n".join(str(row[-1]) for row in rows(agent, f"EXPLAIN {sql}"))


@pytest.mark.parametrize("count", [1, 3])
def test_workers_give_the_answers_of_the_agent_alone(project: Project, count: int) -> None:
    alone = project.serve()
    expected = {sql: rows(alone, sql) for sql in QUERIES}
    assert "Distributed" not in plan(alone, QUERIES[1])
    alone.kill()
    agent = serve(project, *(project.work() for _ in range(count)))
    assert {sql: rows(agent, sql) for sql in QUERIES} == expected
    assert [sql for sql in QUERIES if "DistributedExec" not in plan(agent, sql)] == [QUERIES[-2]]


def test_aggregates_and_joins_run_on_the_workers(project: Project) -> None:
    agent = serve(project, project.work(), project.work())
    for sql, node in [(QUERIES[2], "AggregateExec: mode=Partial"), (QUERIES[5], "HashJoinExec")]:
        assert node in plan(agent, sql).partition("NetworkCoalesceExec")[2], plan(agent, sql)


@pytest.mark.parametrize("client", EVERY_DOOR)
def test_every_door_reads_through_the_workers(project: Project, client: type[Door]) -> None:
    (project.directory / "other").mkdir()
    good, astray = project.work(), project.work(source="lake = 'other'")
    agent = serve(project, good)
    with client(agent) as door:
        assert door.column("t", "n") == NUMBERS
    agent.kill()
    with client(serve(project, good, astray)) as door, pytest.raises(Exception, match="a worker has no source for"):
        door.read("t")


def test_errors_and_warnings_come_back_from_the_workers(project: Project) -> None:
    project.write("views/lax.view", view(COLUMNS, onerror="skip"))
    agent = serve(project, project.work(), project.work())
    with pytest.raises(psycopg.errors.DivisionByZero):
        rows(agent, "SELECT sum(price / digit) FROM t")
    project.write("lake/bad.json", {"n": "x"})
    with pytest.raises(psycopg.errors.DataException, match=r"^bad\.json"):
        rows(agent, "SELECT sum(n) FROM t")
    (warning,) = warnings(agent, "SELECT count(*) FROM lax")
    assert warning.startswith("skipped bad.json")


def test_workers_may_come_late_and_go(project: Project) -> None:
    ports = [free_port(), free_port()]
    agent, count = serve(project, *ports), "SELECT count(*) FROM t"
    assert "ran without workers" in warnings(agent, count)[0]
    workers = [project.work(port) for port in ports]
    eventually([], lambda: warnings(agent, count))
    workers[0].kill()
    assert warnings(agent, count) == []
    assert "DistributedExec" in plan(agent, count)
    agent.logs(f"queries go on without it: cannot use the worker 127.0.0.1:{ports[0]}")
    workers[1].process.send_signal(signal.SIGSTOP)
    assert "ran without workers" in warnings(agent, count)[0]


def test_a_query_that_loses_a_worker_midway_fails_and_is_never_short(project: Project) -> None:
    workers = [project.work(), project.work()]
    agent = serve(project, *workers)
    with agent.connect() as connection:
        connection.execute("BEGIN")
        joined = "t a JOIN t b USING (digit) JOIN t c USING (digit) JOIN t d USING (digit)"
        connection.execute(f"DECLARE long CURSOR FOR SELECT a.n, repeat(b.name, 30), c.n FROM {joined}")
        assert len(connection.execute("FETCH 10 FROM long").fetchall()) == 10
        workers[0].kill()
        with pytest.raises(psycopg.errors.SerializationFailure, match="was lost while the query ran"):
            connection.execute("MOVE ALL IN long")
    assert [n for (n,) in rows(agent, "SELECT n FROM t ORDER BY n")] == NUMBERS


def test_a_worker_takes_only_the_secret(project: Project) -> None:
    agent = serve(project, project.work(secret="another secret altogether"))
    assert "it has another secret" in warnings(agent, "SELECT count(*) FROM t")[0]
    project.write("worker.toml", "[sources.s]\nviews = 'none'\nlake = 'lake'\n[cluster]\nsecret = 'short'")
    assert "16 characters" in project.run("worker", "--config", "worker.toml", "--listen", "127.0.0.1:0").stderr


def test_workers_use_tls_and_need_it_off_loopback(project: Project) -> None:
    project.configure(cluster())
    assert "needs TLS" in project.run("worker", "--listen", "0.0.0.0:0").stderr
    issuer = trustme.CA()
    certificate = issuer.issue_cert("127.0.0.1")
    project.write("issuer.pem", issuer.cert_pem.bytes())
    project.write("stranger.pem", trustme.CA().cert_pem.bytes())
    project.write("worker.crt", certificate.cert_chain_pems[0].bytes())
    project.write("worker.key", certificate.private_key_pem.bytes())
    tls = "ca = 'issuer.pem'\n[tls]\ncertificate = 'worker.crt'\nkey = 'worker.key'"
    workers = [project.work(rest=tls), project.work(rest=tls)]
    joined = "SELECT count(*) FROM t a JOIN t b ON a.n = b.n"
    agent = serve(project, *workers, rest="ca = 'issuer.pem'")
    assert warnings(agent, joined) == []
    agent.kill()
    assert "certificate" in warnings(serve(project, *workers, rest="ca = 'stranger.pem'"), joined)[0]


def test_a_query_that_is_stopped_stops_on_the_workers(project: Project) -> None:
    worker = project.work()
    agent = serve(project, worker, rest="[limits]\nquery_time = '1s'")

    def is_busy() -> bool:
        def ticks() -> int:
            return int(Path(f"/proc/{worker.process.pid}/stat").read_text().split()[13])

        before = ticks()
        time.sleep(0.3)
        return ticks() - before > 2

    with pytest.raises(psycopg.errors.QueryCanceled):
        rows(agent, "SELECT count(*) FROM t a, t b, t c, t d WHERE a.n + b.n + c.n + d.n < 0")
    eventually(False, is_busy, patience=20)


def test_all_workers_join_with_the_same_rows_of_a_limit(project: Project) -> None:
    agent = serve(project, project.work(), project.work())
    for _ in range(10):
        assert rows(agent, "SELECT count(*) FROM t WHERE n IN (SELECT n FROM t LIMIT 10)") == [(10,)]
        assert rows(agent, "SELECT count(*) FROM (SELECT n FROM t LIMIT 10) a JOIN t b ON a.n <> b.n") == [(5990,)]


@pytest.mark.parametrize("count", [0, 2])
def test_a_recursive_query_reads_a_sql_view_whose_own_views_are_hidden(project: Project, count: int) -> None:
    project.write("views/ones.sql", "SELECT n FROM t WHERE digit = 1")
    user = "[users.ann]\npassword = 'ann'\nviews = ['ones']"
    agent = serve(project, *(project.work() for _ in range(count)), rest=user)
    recursion = "r (k) AS (SELECT 1::bigint UNION ALL SELECT n FROM r JOIN ones ON n = k + 100)"
    with agent.connect(("ann", "ann")) as connection:
        assert connection.execute(f"WITH RECURSIVE {recursion} SELECT sum(k) FROM r").fetchall() == [(1506,)]


@pytest.mark.parametrize("count", [0, 2])
def test_a_join_without_an_equality_spills(project: Project, count: int) -> None:
    little = "query_memory = '16MB'"
    project.configure(cluster(*(project.work(top=little) for _ in range(count))), top=little)
    wide = "SELECT a.n, b.n AS m, repeat(a.name || b.name, 12) AS text FROM t a, t b"
    joined = f"({wide}) w LEFT JOIN (SELECT n FROM t WHERE n > 597) c ON w.n + w.m + length(w.text) < c.n - 598"
    assert rows(project.serve(), f"SELECT count(*), max(length(w.text)) FROM {joined}") == [(360_000, 96)]
