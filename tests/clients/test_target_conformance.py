"""What holds of every target, and then of every target that is a table."""

import shutil
from pathlib import Path
from typing import Any

import every_type
from every_type import COLUMNS, comparable
from harness import PATIENCE, Project, eventually
from targets import (
    BROKEN,
    TABLES,
    THINGS,
    Row,
    Stream,
    Table,
    Target,
    delete,
    each_of,
    fails,
    let_etags_settle,
    put,
    standing,
    succeeds,
    verify,
)

target, table = each_of(*TABLES, Stream), each_of(*TABLES)


def write_every_type(target: Target, *directories: str) -> list[Row]:
    """Writes the file at the root, and a copy into each directory. Returns the root's rows."""
    every_type.write(target.project)
    cells = [[cell if target.holds(cell[1]) else ("null", None) for cell in column.cells] for column in COLUMNS]
    rows = list(zip(*cells, strict=True))
    members = [", ".join(f'"{c.name}": {cell[0]}' for c, cell in zip(COLUMNS, row, strict=True)) for row in rows]
    content = "".join(f"{{{each}}}\n" for each in [*members, '"id": 6'])
    for directory in (".", *directories):
        target.project.write(f"lake/{directory}/{every_type.FILE}", content)
    held = [(*(cell[1] for cell in row), every_type.FILE, place) for place, row in enumerate(rows)]
    return [*held, every_type.ROWS[-1]]


def test_every_type_arrives_exactly(target: Target) -> None:
    expected = write_every_type(target)
    target.follow("every_type")
    eventually(len(expected), lambda: len(target.rows() or []))
    datatypes = [column.datatype for column in COLUMNS] + ["TEXT", "BIGINT"]
    assert comparable(map(target.decoded, datatypes, row) for row in target.rows() or []) == comparable(expected)


def test_rows_follow_creates_overwrites_deletes_and_renames(project: Project, target: Target) -> None:
    put(project, a=[1, 2, 3], b=[4])
    target.follow()
    eventually({"a": [1, 2, 3], "b": [4]}, target.files)
    put(project, b=[5, 6], **{"d/it's é": [7]})
    eventually({"a": [1, 2, 3], "b": [5, 6], "d/it's é": [7]}, target.files)
    put(project, a=[3])
    delete(project, "b")
    eventually({"a": [3], "d/it's é": [7]}, target.files)
    (project.directory / "lake/a.json").rename(project.directory / "lake/z.json")
    (project.directory / "lake/d").rename(project.directory / "lake/e")
    eventually({"z": [3], "e/it's é": [7]}, target.files)
    put(project, z=[])
    eventually({"e/it's é": [7]}, target.files)


def test_a_reader_never_sees_part_of_a_file(project: Project, target: Target) -> None:
    put(project, a=[0] * 10_000)
    target.follow()
    summary = f"SELECT count(*), min(id), max(id) FROM {target.table}"
    eventually(10_000, lambda: len(target.rows("id") or []))
    put(project, a=[1] * 9_000)
    seen: set[Row] = set()
    eventually(True, lambda: seen.update(target.sql(summary)) or (9_000, 1, 1) in seen)
    assert seen <= {(10_000, 0, 0), (9_000, 1, 1)}


def test_a_broken_overwrite_keeps_its_rows_until_it_is_mended(project: Project, target: Target) -> None:
    put(project, a=[7, 8])
    target.follow()
    eventually({"a": [7, 8]}, target.files)
    project.write("lake/a.json", BROKEN)
    eventually(["a.json"], target.rejects)
    put(project, b=[3])
    eventually({"a": [7, 8], "b": [3]}, target.files)
    put(project, a=[9])
    eventually({"a": [9], "b": [3]}, target.files)
    assert target.rejects() == []


def test_a_restart_catches_up_even_with_no_state_directory(project: Project, target: Target) -> None:
    put(project, a=[1], b=[2], c=[3])
    agent = target.follow()
    eventually({"a": [1], "b": [2], "c": [3]}, target.files)
    agent.kill()
    put(project, a=[4, 5], d=[6])
    delete(project, "b")
    agent = target.follow()
    eventually({"a": [4, 5], "c": [3], "d": [6]}, target.files)
    agent.kill()
    shutil.rmtree(project.directory / ".lakeview")
    delete(project, "c")
    target.follow()
    eventually({"a": [4, 5], "d": [6]}, target.files)


def test_a_second_writer_takes_over(project: Project, target: Target, tmp_path: Path) -> None:
    put(project, a=[1])
    agent = target.follow()
    eventually({"a": [1]}, target.files)
    if isinstance(target, Table):
        project.configure(target.subscription(), top=f"state = '{tmp_path / 'second'}'")
        project.serve()
        target.subscribe()
        eventually("replaced", lambda: standing(project))
    else:
        assert isinstance(target, Stream)
        target.client(agent, "things")
        assert target.clients[0].wait(PATIENCE) == 1
        assert "ABORTED" in target.clients.pop(0).communicate()[1]
    put(project, a=[2, 3])
    eventually({"a": [2, 3]}, target.files)


def test_a_table_with_rows_of_someone_else_is_left_alone(project: Project, table: Table) -> None:
    put(project, a=[1])
    table.create("id INTEGER, _file VARCHAR(100), _row BIGINT")
    table.sql(f"INSERT INTO {table.table} VALUES (9, 'theirs', 0)")
    table.subscribe()
    fails(project, "sync")
    assert table.files() == {"theirs": [9]}


def test_verify_names_each_kind_of_difference_and_repair_mends_them(project: Project, table: Table) -> None:
    put(project, same=[1], old=[2], gone=[3], edited=[4], cut=[5, 6], padded=[7], empty=[])
    project.write("lake/bad.json", BROKEN)
    let_etags_settle()
    table.subscribe()
    succeeds(project, "sync")
    assert "bad.json" in succeeds(project, "verify")

    put(project, new=[8], old=[9])
    delete(project, "gone")
    table.sql(f"UPDATE {table.table} SET id = 0 WHERE _file = 'edited.json'")
    table.sql(f"DELETE FROM {table.table} WHERE id = 6")
    table.sql(f"INSERT INTO {table.table} VALUES (0, 'padded.json', 1)")
    table.sql(f"INSERT INTO {table.table} VALUES (0, 'never.json', 0)")
    before = table.files()
    assert verify(project, "sub") == {
        "new.json": "missing",
        "old.json": "stale",
        **dict.fromkeys(["gone.json", "never.json"], "orphaned"),
        **dict.fromkeys(["edited.json", "cut.json", "padded.json"], "altered"),
    }
    assert table.files() == before
    verify(project, "--repair")
    assert table.files() == {"same": [1], "old": [9], "edited": [4], "cut": [5, 6], "padded": [7], "new": [8]}
    assert verify(project) == {}


# For each column, a row's id and a value that is as near as can be to the right one.
NEAR_MISSES: dict[str, tuple[int, Any]] = {
    "flag": (1, False),
    "tiny": (1, 8),
    "small": (1, 301),
    "whole": (6, 0),
    "big": (5, 2**53),
    "price": (3, "9999999999999999.98"),
    "huge": (3, "9" * 37 + "8"),
    "fine": (1, "1.500000000000000001"),
    "single": (1, 1.5000001),
    "ratio": (1, 0.10000000000000002),
    "code": (2, None),
    "note": (3, "é漢" * 4999 + "e漢"),
    "digest": (2, b"\0\0"),
    "payload": (3, b"\xff" * 8999 + b"\xfe"),
    "born": (1, "2024-02-28"),
    "opens": (1, "09:30:16"),
    "seen": (1, "2024-02-29 09:30:15.123457"),
    "stamped": (1, "2024-02-29 09:30:16"),
    "doc": (1, '{"a":[1,2.5],"b":null}'),
}


def test_verify_finds_one_altered_digit_in_any_type(project: Project, table: Table) -> None:
    assert list(NEAR_MISSES) == [column.name for column in COLUMNS[1:]]
    write_every_type(table, *NEAR_MISSES)
    let_etags_settle()
    table.subscribe("every_type")
    succeeds(project, "sync")
    for name, (row, value) in NEAR_MISSES.items():
        file = f"{name}/{every_type.FILE}"
        table.sql(f"UPDATE {table.table} SET {name} = ? WHERE _file = ? AND id = ?", value, file, row)
    assert verify(project) == {f"{name}/{every_type.FILE}": "altered" for name in NEAR_MISSES}


def history(table: Table) -> list[Row] | None:
    return table.rows("_change_type, _file, _row, id", "_change_sequence, _row")


def test_history_appends_each_change_once(project: Project, table: Table) -> None:
    expected: list[Row] = []

    def appends(kind: str, *ids: int | None) -> None:
        expected.extend((kind, "a.json", row, value) for row, value in enumerate(ids))
        eventually(expected, lambda: history(table))

    put(project, a=[1, 2])
    agent = table.follow(mode="history")
    appends("I", 1, 2)
    put(project, a=[3])
    appends("U", 3)
    put(project, a=[])
    appends("D", None)
    delete(project, "a")
    succeeds(project, "sync")
    put(project, a=[3])
    appends("I", 3)

    put(project, a=[3])
    succeeds(project, "sync")
    agent.kill()
    succeeds(project, "sync")
    assert history(table) == expected

    delete(project, "a")
    # That was the lake's last file, and no agent saw it go.
    succeeds(project, "sync", "--allow-mass-delete")
    appends("D", None)
    changes = table.rows("DISTINCT _change_sequence, _change_time", "1") or []
    assert len(changes) == len(dict(changes)) == 5
    assert [time for _, time in changes] == sorted(time for _, time in changes)


def test_verify_checks_the_latest_version_in_a_history(project: Project, table: Table) -> None:
    table.subscribe(mode="history")
    put(project, a=[1], b=[2], c=[3])
    succeeds(project, "sync")
    put(project, a=[4], b=[5])
    delete(project, "c")
    succeeds(project, "sync")
    assert len(set(table.rows("_change_sequence") or [])) == 6
    table.sql(f"UPDATE {table.table} SET id = 0 WHERE id IN (1, 5)")
    assert list(verify(project)) == ["b.json"]
    verify(project, "--repair")
    assert verify(project) == {}
    assert (history(table) or [])[6:] == [("U", "b.json", 0, 5)]


def test_after_batch_sees_what_changed_and_commits_with_it(project: Project, table: Table) -> None:
    log = f"{table.table}_log"
    put(project, a=[1])
    table.subscribe(after_batch=f"INSERT INTO {log} SELECT file, change FROM {table.batch}")
    fails(project, "sync")
    assert not table.files()
    table.create("file VARCHAR(100), change VARCHAR(10)", "_log")
    succeeds(project, "sync")
    assert table.files() == {"a": [1]}
    assert table.sql(f"SELECT * FROM {log}") == [("a.json", "replace")]
    delete(project, "a")
    put(project, b=[2])
    succeeds(project, "sync")
    assert table.rows("*", "1, 2", log) == [("a.json", "remove"), ("a.json", "replace"), ("b.json", "replace")]


def test_rows_that_after_batch_moves_on_are_not_loaded_again(project: Project, table: Table) -> None:
    final = table.create("id INTEGER, _file VARCHAR(100), _row BIGINT", "_final")
    moves = table.script(f"INSERT INTO {final} SELECT id, _file, _row FROM {table.table}", f"DELETE FROM {table.table}")
    table.subscribe(after_batch=moves)
    put(project, a=[1, 2])
    succeeds(project, "sync")
    succeeds(project, "sync")
    assert (table.files(), table.files(final)) == ({}, {"a": [1, 2]})
    assert verify(project) == {}
    put(project, b=[3])
    assert verify(project) == {"b.json": "missing"}
    succeeds(project, "sync")
    assert (table.files(), table.files(final)) == ({}, {"a": [1, 2], "b": [3]})


def test_a_staging_table_tells_once_of_a_bad_file_and_after_a_reset_of_those_gone(
    project: Project, table: Table
) -> None:
    project.write("views/things.view", {**THINGS, "onerror": "skip"})
    log = table.create("file VARCHAR(100), change VARCHAR(10)", "_log")
    moves = table.script(f"INSERT INTO {log} SELECT file, change FROM {table.batch}", f"DELETE FROM {table.table}")
    table.subscribe(after_batch=moves)

    def told(*command: str) -> list[Row] | None:
        table.sql(f"DELETE FROM {log}")
        succeeds(project, *command)
        return table.rows("*", "1, 2", log)

    put(project, a=[1], b=[2], c=[3], d=[4])
    let_etags_settle()
    succeeds(project, "sync")
    project.write("lake/a.json", BROKEN)
    assert told("sync") == [("a.json", "remove")]
    assert told("sync") == []
    delete(project, "b")
    assert told("subscription", "reset", "sub") == [("b.json", "remove"), ("c.json", "replace"), ("d.json", "replace")]
