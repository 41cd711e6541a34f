"""`queue`, `distribute`, `suspend`, `resume` and `reset`, through an agent and without one."""

import shutil
from concurrent.futures import ThreadPoolExecutor, wait

import psycopg
import pytest

from harness import PATIENCE, Agent, Project, eventually
from targets import (
    TABLES,
    PostgreSql,
    Table,
    delete,
    each_of,
    fails,
    let_etags_settle,
    lines,
    order,
    put,
    standing,
    succeeds,
    verify,
)

table, in_postgres = each_of(*TABLES), each_of(PostgreSql)
with_and_without_agent = pytest.mark.parametrize("has_agent", [True, False], ids=["agent", "alone"])


def restart_with_no_state(project: Project) -> None:
    for agent in project.agents:
        agent.kill()
    shutil.rmtree(project.directory / ".lakeview")
    if project.agents:
        project.serve()


def import_lake(table: PostgreSql, agent: Agent) -> None:
    table.connection.execute(f"""
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER lakeview FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '127.0.0.1', port '{agent.port()}', dbname 'lakeview');
        CREATE USER MAPPING FOR CURRENT_USER SERVER lakeview OPTIONS (user 'admin', password 'admin-secret');
        CREATE SCHEMA lake;
        IMPORT FOREIGN SCHEMA s FROM SERVER lakeview INTO lake""")


@with_and_without_agent
def test_a_manual_subscription_moves_only_when_it_is_told_to(project: Project, table: Table, has_agent: bool) -> None:
    put(project, a=[1], b=[2], c=[3])
    table.subscribe(start="manual")
    if has_agent:
        project.serve()
    succeeds(project, "sync")
    assert "queue" in fails(project, "subscription", "distribute", "sub")
    assert (standing(project), table.files()) == ("created", None)

    order(project, "queue")
    for value, file in enumerate(["a.json", "b.json", "c.json"], 1):
        table.sql(f"INSERT INTO {table.table} VALUES (?, ?, 0)", value, file)
    put(project, a=[4, 5], d=[6])
    delete(project, "b")
    restart_with_no_state(project)
    succeeds(project, "sync")
    assert (standing(project), table.files()) == ("queued", {"a": [1], "b": [2], "c": [3]})

    order(project, "distribute")
    assert table.files() == {"a": [4, 5], "c": [3], "d": [6]}
    assert standing(project) == ("following" if has_agent else "stopped")

    order(project, "reset")
    succeeds(project, "sync")
    assert (standing(project), table.files()) == ("created", {})
    order(project, "queue")
    order(project, "distribute")
    assert table.files() == {"a": [4, 5], "c": [3], "d": [6]}


def test_queue_takes_an_empty_table_but_not_one_with_rows(project: Project, in_postgres: PostgreSql) -> None:
    table = in_postgres
    put(project, a=[1])
    table.create("id integer, _file text, _row bigint, own text DEFAULT 'kept'")
    table.sql(f"INSERT INTO {table.table} VALUES (9, 'theirs', 0)")
    table.subscribe(start="manual")
    assert "rows" in fails(project, "subscription", "queue", "sub")
    assert table.files() == {"theirs": [9]}
    table.sql(f"DELETE FROM {table.table}")
    order(project, "queue")
    order(project, "distribute")
    assert table.rows() == [(1, "a.json", 0, "kept")]


def test_distribute_waits_for_a_load_that_is_not_yet_committed(project: Project, in_postgres: PostgreSql) -> None:
    table = in_postgres
    put(project, a=[1], b=[2], c=[3])
    import_lake(table, table.follow(start="manual"))
    order(project, "queue")
    with ThreadPoolExecutor() as pool, psycopg.connect(table.url) as load:
        assert load.execute(f"INSERT INTO {table.table} SELECT * FROM lake.things").rowcount == 3
        put(project, a=[4, 5], d=[6])
        delete(project, "b")
        distributed = pool.submit(order, project, "distribute")
        assert wait([distributed], timeout=1).not_done
        load.commit()
        distributed.result(PATIENCE)
    assert table.files() == {"a": [4, 5], "c": [3], "d": [6]}
    delete(project, "c")
    eventually({"a": [4, 5], "d": [6]}, table.files)
    assert verify(project) == {}


@with_and_without_agent
def test_a_suspension_lasts_until_resume(project: Project, table: Table, has_agent: bool) -> None:
    put(project, a=[1], b=[2])
    table.subscribe()
    if has_agent:
        project.serve()
    succeeds(project, "sync")
    order(project, "suspend")
    put(project, a=[3])
    delete(project, "b")
    assert "resume" in fails(project, "sync")
    restart_with_no_state(project)
    assert "suspended" in fails(project, "sync")
    assert (standing(project), table.files()) == ("suspended", {"a": [1], "b": [2]})
    order(project, "resume")
    assert table.files() == {"a": [3]}
    restart_with_no_state(project)
    succeeds(project, "sync")


def test_reset_loads_an_automatic_subscription_afresh(project: Project, table: Table) -> None:
    put(project, a=[1])
    table.follow()
    eventually({"a": [1]}, table.files)
    order(project, "suspend")
    table.sql(f"INSERT INTO {table.table} VALUES (9, 'stray.json', 0)")
    order(project, "reset")
    assert (standing(project), table.files()) == ("following", {"a": [1]})


def test_an_unknown_subscription_is_refused_by_name(project: Project, in_postgres: PostgreSql) -> None:
    in_postgres.subscribe()
    for command in (["subscription", "suspend"], ["verify"]):
        ran = project.run(*command, "nonesuch")
        assert ran.returncode != 0 and "nonesuch" in ran.stderr


def test_an_interrupted_load_goes_on_where_it_stopped(project: Project, in_postgres: PostgreSql) -> None:
    # More than one batch takes.
    table, files = in_postgres, {f"f{number}": [number] for number in range(16_500)}
    for name, ids in files.items():
        (project.directory / f"lake/{name}.json").write_text(lines(*ids))
    let_etags_settle()
    # Each batch but the first waits for this lock.
    table.sql("SELECT pg_advisory_lock(1)")
    is_later = f"(SELECT count(*) FROM {table.table}) > (SELECT count(*) FROM lakeview_batch)"
    agent = table.follow(after_batch=f"SELECT pg_advisory_xact_lock(1) WHERE {is_later}")
    eventually(1, table.waiting)
    assert standing(project) == "loading"
    agent.kill()
    done = len(table.files() or {})
    assert 0 < done < len(files)
    table.sql("SELECT pg_advisory_unlock(1)")
    assert f" {len(files) - done} loaded" in succeeds(project, "sync")
    assert table.files() == files
