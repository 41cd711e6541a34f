"""A history outlasts `reset`, and its length does not slow it down."""

from decimal import Decimal

import pytest

from harness import Project, eventually, view
from targets import TABLES, PostgreSql, Row, Table, delete, each_of, fails, order, put, standing, succeeds, verify

table, in_postgres = each_of(*TABLES), each_of(PostgreSql)


def history(table: Table, columns: str = "id") -> list[Row] | None:
    return table.rows(f"_file, _change_type, {columns}", "_file, _change_sequence, _row")


def versions(table: Table, columns: str) -> list[Row] | None:
    return table.rows(columns, "_change_sequence")


def column_names(table: Table) -> set[str]:
    """But for lakeview's own."""
    cursor = table.connection.cursor()
    cursor.execute(f"SELECT * FROM {table.table} WHERE 1 = 0")
    return {column[0].lower() for column in cursor.description if not column[0].startswith("_")}


def reset_to(table: Table, columns: dict[str, str], **document: object) -> None:
    """Gives the view these columns, and the lake's one file this document."""
    table.project.write("views/things.view", view(columns))
    table.project.write("lake/a.json", document)
    table.subscribe(mode="history")
    order(table.project, "reset")


@pytest.mark.parametrize("has_agent", [True, False], ids=["agent", "alone"])
def test_reset_keeps_the_history_and_appends_each_file_once_more(
    project: Project, table: Table, has_agent: bool
) -> None:
    table.subscribe(mode="history")
    put(project, a=[1], b=[2], c=[3])
    if has_agent:
        project.serve()
    succeeds(project, "sync")
    put(project, a=[4])
    delete(project, "c")
    succeeds(project, "sync")
    before = table.rows(order="_change_sequence") or []
    order(project, "suspend")
    delete(project, "b")
    put(project, d=[5])

    order(project, "reset")
    succeeds(project, "sync")
    assert (table.rows(order="_change_sequence") or [])[: len(before)] == before
    assert history(table) == [
        *[("a.json", "I", 1), ("a.json", "U", 4), ("a.json", "U", 4)],
        *[("b.json", "I", 2), ("b.json", "D", None)],
        *[("c.json", "I", 3), ("c.json", "D", None)],
        ("d.json", "I", 5),
    ]
    assert verify(project) == {}


def test_old_rows_have_null_in_an_added_column_and_keep_a_removed_one(project: Project, table: Table) -> None:
    reset_to(table, {"id": "INTEGER", "early": "INTEGER"}, id=1, early=2, late=3)
    project.write("views/things.view", view({"id": "INTEGER", "late": "INTEGER"}))
    refusal = fails(project, "sync")
    assert "reset" in refusal and "empties" not in refusal, refusal
    order(project, "reset")
    assert versions(table, "id, early, late") == [(1, 2, None), (1, None, 3)]
    succeeds(project, "sync")
    assert verify(project) == {}


def test_a_widened_column_is_altered_in_place(project: Project, table: Table) -> None:
    reset_to(table, {"code": "VARCHAR(2)", "n": "INTEGER", "price": "DECIMAL(3,2)"}, code="ab", n=1, price=1.25)
    wider = {"code": "VARCHAR(5)", "n": "BIGINT", "price": "DECIMAL(9,2)"}
    reset_to(table, wider, code="abcde", n=2**40, price=12345.75)
    assert column_names(table) == wider.keys()
    found = [(code, n, Decimal(price)) for code, n, price in versions(table, "code, n, price") or []]
    assert found == [("ab", 1, Decimal("1.25")), ("abcde", 2**40, Decimal("12345.75"))]
    succeeds(project, "sync")
    assert verify(project) == {}


def test_any_other_retyped_column_keeps_its_values_under_another_name(project: Project, table: Table) -> None:
    reset_to(table, {"code": "VARCHAR(5)"}, code="abcde")
    reset_to(table, {"code": "VARCHAR(2)"}, code="ab")
    reset_to(table, {"code": "INTEGER"}, code=3)
    found = versions(table, "code_old, code_old_2, code")
    assert found == [("abcde", None, None), (None, "ab", None), (None, None, 3)]
    succeeds(project, "sync")
    assert verify(project) == {}


def test_a_removed_column_that_comes_back_with_another_type_keeps_its_values(table: Table) -> None:
    reset_to(table, {"id": "INTEGER", "code": "VARCHAR(5)"}, id=1, code="abcde")
    reset_to(table, {"id": "INTEGER"}, id=2)
    reset_to(table, {"id": "INTEGER", "code": "INTEGER"}, id=3, code=4)
    assert versions(table, "id, code_old, code") == [(1, "abcde", None), (2, None, None), (3, None, 4)]


def test_a_manual_history_does_not_wait_for_queue_after_reset(project: Project, table: Table) -> None:
    put(project, a=[1])
    table.follow(mode="history", start="manual")
    order(project, "queue")
    order(project, "distribute")
    order(project, "reset")
    assert (standing(project), history(table)) == ("following", [("a.json", "I", 1), ("a.json", "U", 1)])
    order(project, "reset", "--discard-history")
    assert (standing(project), history(table)) == ("created", [])


def test_reset_discards_the_history_when_it_is_told_to(project: Project, table: Table) -> None:
    reset_to(table, {"id": "INTEGER", "early": "INTEGER"}, id=1, early=2)
    put(project, a=[3])
    project.write("views/things.view", view({"id": "VARCHAR(5)"}))
    order(project, "reset", "--discard-history")
    assert (history(table), column_names(table)) == ([("a.json", "I", "3")], {"id"})


def test_a_change_reads_no_more_rows_for_a_longer_history(project: Project, in_postgres: PostgreSql) -> None:
    table, rows = in_postgres, 50

    def rows_read() -> int:
        """A session reports its counts as it ends."""
        others = "datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'"
        eventually([], lambda: table.sql(f"SELECT pid FROM pg_stat_activity WHERE {others}"))
        table.sql("SELECT pg_stat_force_next_flush()")
        by_index = "SELECT sum(idx_tup_read) FROM pg_stat_user_indexes own WHERE own.relid = tables.relid"
        counts = f"SELECT seq_tup_read + ({by_index}) FROM pg_stat_user_tables tables WHERE relname = ?"
        return int(table.sql(counts, table.table)[0][0])

    def cost_of(version: int) -> int:
        before = rows_read()
        put(project, a=[version] * rows)
        succeeds(project, "sync")
        return rows_read() - before

    put(project, a=[0] * rows)
    table.subscribe(mode="history")
    succeeds(project, "sync")
    early = cost_of(1)
    agent = project.serve()
    for version in range(2, 30):
        put(project, a=[version] * rows)
        eventually([(version,)], lambda: table.sql(f"SELECT max(id) FROM {table.table}"))
    agent.kill()
    assert cost_of(30) <= early + 2 * rows
