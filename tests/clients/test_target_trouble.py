"""A target that refuses everything, is locked or is changed behind the agent's back, and what must not wait for it."""

import re
import sqlite3
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import psycopg
import pytest

from harness import PATIENCE, Project, eventually, view
from mounts import Mounts
from targets import (
    BROKEN,
    THINGS,
    PostgreSql,
    Sqlite,
    Table,
    each_of,
    fails,
    let_etags_settle,
    order,
    put,
    standing,
    succeeds,
)

table, in_sqlite, in_postgres = each_of(Sqlite, PostgreSql), each_of(Sqlite), each_of(PostgreSql)

REFUSAL = "no room for a-private-value"


def numbered(count: int, value: int, prefix: str = "f") -> dict[str, list[int]]:
    return {f"{prefix}{number}": [value] for number in range(count)}


def refuse_rows(table: Table, condition: str = "true") -> None:
    if isinstance(table, PostgreSql):
        table.sql(f"CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE '{REFUSAL}'; END$$")
        action = "EXECUTE FUNCTION refuse()"
    else:
        action = f"BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END"
    table.sql(f"CREATE TRIGGER refuse BEFORE INSERT ON {table.table} FOR EACH ROW WHEN ({condition}) {action}")


def take_rows_again(table: Table) -> None:
    table.sql("DROP FUNCTION refuse CASCADE" if isinstance(table, PostgreSql) else "DROP TRIGGER refuse")


def load(table: Table, files: dict[str, list[int]]) -> None:
    """With a view under which a reject loses its rows."""
    table.project.write("views/things.view", {**THINGS, "onerror": "skip"})
    put(table.project, **files)
    table.subscribe()
    succeeds(table.project, "sync")


def test_sync_fails_and_blames_no_file_when_the_table_refuses_all(project: Project, table: Table) -> None:
    load(table, numbered(100, 1))
    refuse_rows(table)
    put(project, **numbered(100, 2))
    assert REFUSAL in fails(project, "sync")
    assert (table.files(), table.rejects()) == (numbered(100, 1), [])
    take_rows_again(table)
    succeeds(project, "sync")
    assert table.files() == numbered(100, 2)


def test_a_table_that_refuses_all_is_suspended_until_resume(project: Project, table: Table) -> None:
    load(table, numbered(120, 1))
    refuse_rows(table)
    put(project, **numbered(120, 2))
    agent = project.serve()
    eventually(True, lambda: standing(project) != "loading")
    assert (standing(project), table.files(), table.rejects()) == ("suspended", numbered(120, 1), [])
    assert REFUSAL in standing(project, "problem")
    assert REFUSAL in fails(project, "sync")
    take_rows_again(table)
    order(project, "resume")
    assert (standing(project), table.files()) == ("following", numbered(120, 2))
    assert "suspended" in agent.log() and "a-private-value" not in agent.log()


def test_a_table_that_starts_to_refuse_in_the_middle_of_a_load_is_noticed(project: Project, in_sqlite: Sqlite) -> None:
    """The large file is a batch of its own, and the next one is read while that is written."""
    small = numbered(120, 1, "small/")
    load(in_sqlite, small)
    refuse_rows(in_sqlite, "NEW.id = 2")
    project.write("lake/large.json", '{"id": 1}' + " " * (65 << 20))
    put(project, **numbered(120, 2, "small/"))
    let_etags_settle()
    assert REFUSAL in fails(project, "sync")
    assert (in_sqlite.files(), in_sqlite.rejects()) == (small | {"large": [1]}, [])


def test_refusals_add_up_when_files_come_a_few_at_a_time(project: Project, in_sqlite: Sqlite) -> None:
    load(in_sqlite, {"a": [1]})
    refuse_rows(in_sqlite)
    project.serve()
    succeeds(project, "sync")
    files: dict[str, list[int]] = {}
    for prefix in "xy":
        files |= numbered(40, 2, prefix)
        put(project, **numbered(40, 2, prefix))
        eventually(len(files), lambda: len(in_sqlite.rejects()))
    files |= numbered(20, 2, "z")
    put(project, **numbered(20, 2, "z"))
    eventually("suspended", lambda: standing(project))
    take_rows_again(in_sqlite)
    succeeds(project, "sync")
    assert (in_sqlite.files(), in_sqlite.rejects()) == ({"a": [1]} | files, [])


def test_files_that_cannot_even_be_rejected_show_as_a_problem_and_load_once_the_table_is_mended(
    project: Project, in_sqlite: Sqlite
) -> None:
    load(in_sqlite, numbered(3, 1))
    in_sqlite.sql(
        f"CREATE TRIGGER refuse BEFORE DELETE ON {in_sqlite.table} BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END"
    )
    agent = project.serve()
    put(project, **numbered(3, 2))
    eventually(True, lambda: REFUSAL in (standing(project, "problem") or ""))
    for _ in range(10):
        assert REFUSAL in standing(project, "problem")
    take_rows_again(in_sqlite)
    eventually((numbered(3, 2), []), lambda: (in_sqlite.files(), in_sqlite.rejects()))
    eventually(None, lambda: standing(project, "problem"))
    assert "a-private-value" not in agent.log()


def test_a_mass_reject_can_be_allowed_and_then_suspends_nothing(project: Project, table: Table) -> None:
    load(table, {"a": [1]})
    refuse_rows(table)
    put(project, **numbered(120, 2))
    fails(project, "sync")
    assert "120 rejected" in succeeds(project, "sync", "--allow-mass-reject")
    succeeds(project, "sync")
    assert (table.files(), len(table.rejects())) == ({"a": [1]}, 120)


def test_fewer_than_a_hundred_refusals_are_rejects_and_so_is_any_number_of_bad_files(
    project: Project, in_sqlite: Sqlite
) -> None:
    load(in_sqlite, {})
    refuse_rows(in_sqlite)
    put(project, **numbered(99, 1))
    for name in numbered(120, 1, "bad"):
        project.write(f"lake/{name}.json", BROKEN)
    assert "219 rejected" in succeeds(project, "sync")


@pytest.mark.parametrize("prefix", ["a", "z"], ids=["first", "last"])
def test_a_long_run_of_refused_files_beside_good_ones_is_only_rejects(
    project: Project, table: Table, prefix: str
) -> None:
    load(table, {})
    refuse_rows(table, "NEW.id < 0")
    put(project, **numbered(250, -1, prefix), **numbered(250, 1))
    succeeds(project, "sync")
    assert (table.files(), len(table.rejects())) == (numbered(250, 1), 250)


def test_a_new_file_does_not_wait_behind_rejects_that_are_tried_again(
    project: Project, in_postgres: PostgreSql
) -> None:
    table, rejects = in_postgres, 90
    # A sequence counts the refusals, since no rollback takes that back. Each good row notes the count.
    table.create("id integer, _file text, _row bigint, refusals_before bigint")
    table.connection.execute(f"""
        CREATE SEQUENCE refusals;
        CREATE FUNCTION judge() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
            IF NEW.id < 0 THEN
                PERFORM pg_advisory_xact_lock(1), nextval('refusals');
                RAISE 'negative';
            END IF;
            NEW.refusals_before = (SELECT last_value FROM refusals);
            RETURN NEW;
        END$$;
        CREATE TRIGGER judge BEFORE INSERT ON {table.table} FOR EACH ROW EXECUTE FUNCTION judge()""")
    put(project, **numbered(rejects, -1))
    table.follow()
    eventually("following", lambda: standing(project))
    [(at_start,)] = table.sql("SELECT last_value FROM refusals")
    table.sql("SELECT pg_advisory_lock(1)")
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(succeeds, project, "sync")
        eventually(1, table.waiting)
        pending = standing(project, "pending")
        put(project, new=[1])
        eventually(True, lambda: standing(project, "pending") > pending)
        table.sql("SELECT pg_advisory_unlock(1)")
        listing.result(PATIENCE)
    eventually({"new": [1]}, table.files)
    [(before_new,)] = table.sql(f"SELECT refusals_before FROM {table.table}")
    assert before_new - at_start < rejects / 2
    assert len(table.rejects()) == rejects


def test_frequent_listings_do_not_keep_the_agent_from_checking_its_table(project: Project, table: Table) -> None:
    source = "lake = 'lake'\nreconcile = '200ms'"
    put(project, a=[1])
    # Or listings would write to the ledger, and that checks the table too.
    let_etags_settle()
    project.configure(table.subscription(), source=source)
    project.serve()
    eventually({"a": [1]}, table.files)
    table.sql(f"DELETE FROM {table.table}")
    eventually({"a": [1]}, table.files)

    project.configure(table.subscription(), source=source, top="state = 'second'")
    succeeds(project, "sync")
    project.configure(table.subscription(), source=source)
    eventually("replaced", lambda: standing(project))


@contextmanager
def locked(table: Table, statement: str = "") -> Iterator[None]:
    """Another session holds the locks of this statement, which by default writes every row."""
    connection = psycopg.connect(table.url) if isinstance(table, PostgreSql) else sqlite3.connect(table.file, PATIENCE)
    with closing(connection):
        connection.execute(statement or f"UPDATE {table.table} SET id = id")
        yield


def names_a_lock(text: str) -> bool:
    return bool(re.search(r"\block", text))


def is_down_for_a_lock(project: Project) -> None:
    eventually("down", lambda: standing(project))
    assert names_a_lock(standing(project, "problem"))


def test_a_wait_for_a_lock_shows_as_down_and_ends_by_itself(project: Project, table: Table) -> None:
    put(project, a=[1])
    table.follow()
    succeeds(project, "sync")
    with locked(table):
        put(project, a=[2])
        is_down_for_a_lock(project)
    eventually({"a": [2]}, table.files)
    eventually(("following", None), lambda: (standing(project), standing(project, "problem")))
    assert table.rejects() == []


def test_suspend_works_while_a_postgres_table_is_locked(project: Project, in_postgres: PostgreSql) -> None:
    put(project, a=[1])
    in_postgres.follow()
    succeeds(project, "sync")
    with locked(in_postgres, f"LOCK TABLE {in_postgres.table}"):
        put(project, a=[2])
        is_down_for_a_lock(project)
        order(project, "suspend")
        assert standing(project) == "suspended"
    assert "resume" in fails(project, "sync")
    assert in_postgres.files() == {"a": [1]}
    order(project, "resume")
    assert in_postgres.files() == {"a": [2]}


def test_suspend_fails_and_says_why_while_sqlite_is_locked(project: Project, in_sqlite: Sqlite) -> None:
    put(project, a=[1])
    in_sqlite.follow()
    succeeds(project, "sync")
    with locked(in_sqlite):
        put(project, a=[2])
        assert names_a_lock(fails(project, "subscription", "suspend", "sub"))
    # An order that has failed is not carried out later.
    succeeds(project, "sync")
    assert in_sqlite.files() == {"a": [2]}


@pytest.mark.parametrize("has_agent", [True, False], ids=["agent", "alone"])
def test_sync_outwaits_a_lock(project: Project, table: Table, has_agent: bool) -> None:
    put(project, a=[1])
    table.subscribe()
    if has_agent:
        project.serve()
    succeeds(project, "sync")
    with ThreadPoolExecutor() as pool:
        with locked(table):
            put(project, a=[2])
            synced = pool.submit(succeeds, project, "sync")
            # Longer than it takes to show as down.
            assert wait([synced], timeout=4).not_done, synced.result()
        synced.result(PATIENCE)
    assert table.files() == {"a": [2]}


def test_a_file_too_large_for_tmpdir_is_named_and_holds_up_no_other(
    project: Project, in_sqlite: Sqlite, mounts: Mounts
) -> None:
    def loaded() -> list[str]:
        return [file for (file,) in in_sqlite.rows("DISTINCT _file", "1") or []]

    mounts.tmpfs("scratch", size="1m")
    project.environment["TMPDIR"] = str(project.directory / "scratch")
    project.write("views/things.view", view({"id": "TEXT"}))
    # Its rows outgrow what is kept in memory.
    project.write("lake/large.json", f'{{"id": "{"x" * 1000}"}}\n' * 40_000)
    put(project, a=[1], z=[2])
    in_sqlite.follow()
    eventually(["a.json", "z.json"], loaded)
    put(project, b=[3])
    eventually(["a.json", "b.json", "z.json"], loaded)
    eventually(True, lambda: "large.json" in (standing(project, "problem") or ""))
    assert "TMPDIR" in standing(project, "problem")
    assert in_sqlite.rejects() == []
    mounts.unmount("scratch")
    eventually(["a.json", "b.json", "large.json", "z.json"], loaded)
    eventually(None, lambda: standing(project, "problem"))
