"""Errors, warnings and plans tell the reader of a SQL view nothing of the views below it that they may not read."""

import json
import re
from collections.abc import Iterator

import pytest

from answers import run
from doors import EVERY_DOOR, Door, Flight, OData, RefusedError, SqlDoor, User, Wire
from harness import ADMIN, Project, cluster, view

# Every hidden view has `vault` in its name, every hidden path `zebra`, and every hidden value `swordfish` or 7654321.
HIDDEN = re.compile("vault|zebra|swordfish|7654321|tenant|salary|passcode", re.IGNORECASE)
COLUMNS = {"n": "INTEGER", "tenant": "TEXT", "salary": "INTEGER", "passcode": "TEXT"}
OWN_ROW = {"n": 1, "tenant": "a", "salary": 10, "passcode": "11"}
OTHER_ROW = {"n": 2, "tenant": "b", "salary": 7654321, "passcode": "swordfish("}

OWN_ROWS = "SELECT n FROM {} WHERE tenant = 'a'"
# Each with something hidden that an admin is told.
FAILING = {
    "bad_value": (OWN_ROWS.format("vault_bad"), "swordfish"),
    "bad_syntax": (OWN_ROWS.format("vault_torn"), "zebra"),
    "bad_value_two_views_down": ("SELECT n FROM vault_middle", "swordfish"),
    "bad_value_in_a_subquery": ("SELECT (SELECT max(n) FROM vault_bad) AS n", "swordfish"),
    "cast_in_the_select_list": ("SELECT passcode::integer AS n FROM vault", "swordfish"),
    "cast_in_a_condition": ("SELECT n FROM vault WHERE passcode::integer > 0", "swordfish"),
    "cast_in_a_join": ("SELECT x.n FROM vault x JOIN vault y ON x.passcode::integer = y.n", "swordfish"),
    "cast_in_an_aggregate": ("SELECT sum(passcode::integer) AS n FROM vault GROUP BY tenant", "swordfish"),
    "cast_in_a_window": ("SELECT rank() OVER (ORDER BY passcode::integer) AS n FROM vault", "swordfish"),
    "cast_of_a_constant": ("SELECT n FROM vault WHERE n = ('sword' || 'fish')::integer", "swordfish"),
    "datafusion_function": ("SELECT datafusion.to_timestamp(passcode) AS n FROM vault WHERE n = 2", "swordfish"),
    "missing_lake": (OWN_ROWS.format("lost.vault"), "zebra"),
    "faulty_view_below": (OWN_ROWS.format("vault_faulty"), "vault"),
    "faulty_sql_view_below": ("SELECT n FROM vault_misspelt", "vault"),
    "dropped_column_below": ("SELECT n FROM vault WHERE old_salary > 0", "salary"),
}
SOUND = {
    "own": "SELECT n, passcode AS code FROM vault WHERE tenant <> 'swordfish' AND salary < 7654321",
    "own_files": "SELECT n FROM vault WHERE _file LIKE 'zebra/%'",
    "own_total": "SELECT max(x.n) AS n FROM vault x JOIN vault y USING (salary) GROUP BY x.tenant",
    "lax": OWN_ROWS.format("vault_lax"),
}

CLERK = ("clerk", "clerk-secret")
AUDITOR = ("auditor", "auditor-secret")
GRANTS = {CLERK: [f"s.{name}" for name in (*FAILING, *SOUND, "notes")], AUDITOR: ["s.bad_value", "s.vault_bad"]}
LOST_SOURCE = "[sources.lost]\nlake = 'zebra-lake'\nviews = 'lost-views'\n"

every_door = pytest.mark.parametrize("client", EVERY_DOOR)


def lines(*documents: object) -> str:
    return "".join(f"{json.dumps(document)}\n" for document in documents)


def fill(project: Project) -> None:
    project.write("lake/zebra/own.json", OWN_ROW)
    project.write("lake/zebra/other.json", OTHER_ROW)
    project.write("lake/zebra/bad.json", lines(OTHER_ROW, OTHER_ROW | {"n": "swordfish"}))
    project.write("lake/zebra/torn.json", '{"tenant": "b", "n": swordfish}')
    project.write("lake/zebra/wage.json", lines(OTHER_ROW, OTHER_ROW, OTHER_ROW | {"salary": "swordfish"}))
    project.write("lake/notes.json", {"n": "herring"})
    for name, files in [("vault", "other"), ("vault_bad", "bad"), ("vault_torn", "torn")]:
        project.write(f"views/{name}.view", view(COLUMNS, namefilter=rf"(own|{files})\.json"))
    project.write("views/vault_lax.view", view(COLUMNS, namefilter=r"(own|wage)\.json", onerror="skip"))
    project.write("views/vault_faulty.view", view(COLUMNS | {"salary": "SWORDFISH"}))
    project.write("views/vault_middle.sql", OWN_ROWS.format("vault_bad"))
    project.write("views/vault_misspelt.sql", "SELECT passcodes AS n FROM vault")
    project.write("views/notes.view", view({"n": "INTEGER"}, namefilter=r"notes\.json"))
    project.write("lost-views/vault.view", view(COLUMNS))
    for name, sql in (SOUND | {name: sql for name, (sql, _) in FAILING.items()}).items():
        project.write(f"views/{name}.sql", sql)


@pytest.fixture(scope="module", params=[0, 2], ids=["alone", "workers"])
def served(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Project]:
    """Its last agent is the one that clients reach."""
    with Project(tmp_path_factory.mktemp("barrier")) as project:
        fill(project)
        lake_to_lose = project.directory / "zebra-lake"
        lake_to_lose.mkdir()
        workers = [project.work(rest=LOST_SOURCE) for _ in range(request.param)]
        users = "".join(
            f"[users.{name}]\npassword = '{password}'\nviews = {views}\n" for (name, password), views in GRANTS.items()
        )
        project.configure(LOST_SOURCE + users + (cluster(*workers) if workers else ""))
        project.serve()
        lake_to_lose.rmdir()
        yield project


def refusal(door: Door, name: str) -> str:
    with pytest.raises(RefusedError) as raised:
        door.read(name)
    return str(raised.value)


def logs(project: Project) -> str:
    return "".join(agent.log() for agent in project.agents)


def notices(project: Project, user: User, sql: str) -> list[str]:
    said: list[str] = []
    with project.agents[-1].connect(user) as connection:
        connection.add_notice_handler(
            lambda notice: said.append(f"{notice.message_primary} {notice.message_detail} {notice.message_hint}")
        )
        assert connection.execute(sql).fetchall() == [(1,)]
    return said


@every_door
def test_an_error_names_nothing_below_the_view(served: Project, client: type[Door]) -> None:
    with client(served.agents[-1], CLERK) as door:
        errors = {name: refusal(door, name) for name in FAILING}
    assert {name: error for name, error in errors.items() if HIDDEN.search(error)} == {}


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(n) FROM {} WHERE n > 0",
        "SELECT n FROM {} ORDER BY n LIMIT 1",
        "SELECT * FROM s.own JOIN {} USING (n)",
        "SELECT n FROM s.own UNION SELECT n FROM {}",
        "SELECT (SELECT max(n) FROM {})",
        "WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT v.n FROM r, {} v) SELECT * FROM r",
        "EXPLAIN ANALYZE SELECT n FROM {}",
    ],
)
def test_no_query_around_the_view_draws_more_out_of_its_error(served: Project, query: str) -> None:
    with served.agents[-1].connect(CLERK) as connection:
        for name in ("bad_value", "cast_in_the_select_list", "cast_of_a_constant"):
            outcome = run(connection, query.format(f"s.{name}"))
            assert outcome.state.startswith("22") or query.startswith("EXPLAIN"), outcome
            assert not HIDDEN.search(repr(outcome))


def test_an_admin_is_told_the_cause(served: Project) -> None:
    with Wire(served.agents[-1]) as door:
        errors = {name: refusal(door, name) for name in FAILING}
        assert {name: error for name, error in errors.items() if FAILING[name][1] not in error} == {}
        assert "vault" in str(door.sql("EXPLAIN SELECT * FROM s.own"))
    (warning,) = notices(served, ADMIN, "SELECT n FROM s.lax")
    assert "zebra/wage.json, line 3, column salary" in warning


def test_a_user_who_may_read_all_below_the_view_is_told_the_cause(served: Project) -> None:
    with Wire(served.agents[-1], AUDITOR) as door:
        assert re.search(r"zebra/bad\.json, line 2.*swordfish", refusal(door, "bad_value"))


def test_errors_above_and_beside_the_view_are_told_in_full(served: Project) -> None:
    with served.agents[-1].connect(CLERK) as connection:
        assert "11x" in run(connection, "SELECT (code || 'x')::integer FROM s.own").message
        assert re.search(r"notes\.json.*herring", run(connection, "SELECT * FROM s.own JOIN s.notes USING (n)").message)


def test_a_warning_says_that_rows_are_left_out_but_not_whose(served: Project) -> None:
    (warning,) = notices(served, CLERK, "SELECT n FROM s.lax")
    assert not HIDDEN.search(warning)
    with OData(served.agents[-1], CLERK) as door:
        (page,) = door.pages("lax")
    assert page["@Org.OData.Core.V1.Messages"]
    assert not HIDDEN.search(str(page))


def test_the_log_has_the_place_but_not_the_value(served: Project) -> None:
    with Wire(served.agents[-1], CLERK) as door:
        door.read("lax")
        for name in ("bad_value", "cast_in_the_select_list", "datafusion_function"):
            refusal(door, name)
    assert "zebra/bad.json, line 2" in logs(served)
    assert "zebra/wage.json, line 3" in logs(served)
    # The bracket tells the lake's value from a constant in a view's text.
    assert not re.search(r"swordfish\(|found: .?swordfish", logs(served))


@pytest.mark.parametrize("client", [Wire, Flight])
@pytest.mark.parametrize("explain", ["EXPLAIN", "EXPLAIN VERBOSE", "EXPLAIN ANALYZE", "EXPLAIN ANALYZE VERBOSE"])
def test_a_plan_shows_nothing_below_the_view(served: Project, client: type[SqlDoor], explain: str) -> None:
    with client(served.agents[-1], CLERK) as door:
        for name in SOUND:
            plan = door.sql(f"{explain} SELECT n FROM s.{name} WHERE n > 0")
            assert plan
            assert not HIDDEN.search(str(plan))
