"""Whatever a query or a file asks for, the agent stays small: it spills, streams or refuses."""

import json
from contextlib import ExitStack, closing

import pytest

from answers import Outcome, run
from harness import Agent, Project, eventually, view
from usage import bounded

ANN = ("ann", "ann-secret")
OUT_OF_MEMORY, TOO_LARGE = "53200", "54000"
# Each query below would take more, if it held what it computes. The greediest take about 280.
MEGABYTES = 400

ROWS = 1_000_000
WIDE = f"(SELECT n, repeat('x', 500) || n AS s FROM generate_series(1, {ROWS}) n) wide"


def window(call: str) -> str:
    """It reads the wide column after the window, so that the window has to keep it."""
    return f"SELECT max(w), min(octet_length(s)) FROM (SELECT s, {call} AS w FROM {WIDE}) x"


def repeating(call: str) -> str:
    """The call may give a few rows' long value for all of them."""
    value = "CASE WHEN id % 8192 = 0 THEN repeat(s, 200000) END"
    return f"SELECT coalesce(max(octet_length(w)), 200000) FROM (SELECT {call.format(value)} AS w FROM many) x"


# Each with the first value of its answer.
GREEDY = {
    "frame_to_the_end": (window("count(*) OVER (ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)"), ROWS),
    "long_frame": (window(f"count(*) OVER (ROWS {ROWS} PRECEDING)"), ROWS),
    "far_lead": (window(f"lead(n, {ROWS - 1}) OVER ()"), ROWS),
    "last_value": (window("last_value(1) OVER ()"), 1),
    "ntile": (window("ntile(4) OVER ()"), 4),
    "array_for_each_row": ("SELECT max(cardinality(a)) FROM (SELECT array_agg(id) OVER () AS a FROM many) x", 20_000),
    "arrays_of_many_partitions": (
        "SELECT max(cardinality(a)) FROM (SELECT array_agg(repeat(s, 2000)) OVER (PARTITION BY id / 64) a FROM many) x",
        64,
    ),
    "first_long_value": (repeating("first_value({}) OVER (ORDER BY id)"), 200_000),
    "first_long_value_of_peers": (repeating("first_value({}) OVER (ORDER BY s)"), 200_000),
    "greatest_long_value": (repeating("max({}) OVER (ORDER BY id)"), 200_000),
    "long_value_of_a_partition": (repeating("nth_value({}, 1) OVER (PARTITION BY s)"), 200_000),
    "series_of_numerics": ("SELECT n::integer FROM generate_series(1.0, 40000000.0) n LIMIT 1", 1),
    "series_in_the_select_list": ("SELECT generate_series(id, 49000000) FROM one LIMIT 1", 1),
    "series_beside_a_long_value": (
        "SELECT max(octet_length(x || n)) FROM (SELECT repeat(s, 100000) x, generate_series(1, 9000) n FROM one) y",
        100_004,
    ),
    "repeat": ("SELECT octet_length(repeat(s, 1000000000)) FROM one", 10**9),
    "repeat_of_a_constant": ("SELECT octet_length(repeat('x', 1000000000))", 10**9),
    "repeat_for_each_row": ("SELECT max(octet_length(repeat(s, 50000))) FROM many", 50_000),
    "long_constant_for_each_row": (
        "SELECT max(octet_length(s || (SELECT repeat(s, 1000000) FROM one))) FROM many WHERE id < 2500",
        1_000_001,
    ),
    "long_branch_for_each_row": (
        "SELECT octet_length(max(CASE WHEN id >= 0 THEN repeat('x', 1000000) ELSE s END)) FROM many WHERE id < 2500",
        10**6,
    ),
    "long_array_for_each_row": (
        "SELECT count(*) FROM many WHERE id < 3000 AND (SELECT array_agg(id) FROM many)[id + 1] IS NOT NULL",
        3000,
    ),
    "lpad": ("SELECT octet_length(lpad(s, 250000000) || lpad(s, 250000001)) FROM one", 500_000_001),
    "replace": ("SELECT octet_length(replace(repeat(s, 30000), 'x', repeat(s, 30000))) FROM one", 9 * 10**8),
    "array_to_string": (
        "SELECT octet_length(array_to_string(array_agg(s), repeat('x', 40000))) FROM many",
        799_980_000,
    ),
    "string_agg": ("SELECT octet_length(string_agg(s, repeat('x', 40000))) FROM many", 799_980_000),
    "string_to_array": ("SELECT cardinality(string_to_array(repeat(s, 45000000), NULL)) FROM one", 45 * 10**6),
    "doubling_recursion": (
        """
        WITH RECURSIVE r (a) AS (SELECT ARRAY[1::bigint] UNION ALL SELECT a || a FROM r WHERE cardinality(a) < 2 ^ 25)
        SELECT max(cardinality(a)) FROM r""",
        2**25,
    ),
    "cube": (
        """
        SELECT count(*) FROM (
            SELECT 1 FROM (SELECT id, repeat(s, 16000) AS s FROM many WHERE id < 500) x
            GROUP BY s, id, CUBE (id + 1, id + 2, id + 3, id + 4, id + 5, id + 6)) y""",
        500 * 64,
    ),
    "datafusion_repeat": ("SELECT octet_length(datafusion.repeat(s, 1000000000)) FROM one", 10**9),
    "datafusion_array_repeat": ("SELECT cardinality(array_repeat(id, 200000000)) FROM one", 2 * 10**8),
    "datafusion_range": ("SELECT cardinality(range(id, 200000001)) FROM one", 2 * 10**8),
}


def serve(project: Project, top: str = "query_memory = '16MB'") -> Agent:
    project.write("lake/one.json", {"id": 1, "s": "x"})
    project.write("lake/many.json", [{"id": n, "s": "x"} for n in range(20_000)])
    for name in ("one", "many"):
        project.write(f"views/{name}.view", view({"id": "BIGINT", "s": "TEXT"}, namefilter=rf"{name}\.json"))
    project.configure(f"[users.{ANN[0]}]\npassword = '{ANN[1]}'\nviews = ['*']", top=f"cache = '16MB'\n{top}")
    return project.serve()


def write_items(project: Project, documents: int = 1, onerror: str = "fail") -> None:
    """A small file whose 15,000 rows each repeat 40 KB."""
    repeated = {"accessor": "^.s", "alias": "s", "datatype": "TEXT"}
    keys = {"from": "$.items[*]", "namefilter": r"small\.json", "onerror": onerror}
    project.write("views/item.view", {"columns": [repeated], **keys})
    document = json.dumps({"s": "x" * 40_000, "items": [{}] * (15_000 // documents)})
    project.write("lake/small.json", f"{document}\n" * documents)


def outcome_of(project: Project, sql: str) -> Outcome:
    agent = serve(project)
    with bounded(agent, MEGABYTES), agent.connect(ANN) as connection:
        outcome = run(connection, sql)
        assert run(connection, "SELECT id FROM one").rows == [("1",)]
    return outcome


@pytest.mark.parametrize("name", GREEDY)
def test_a_greedy_query_is_answered_or_refused_in_bounded_memory(project: Project, name: str) -> None:
    sql, answer = GREEDY[name]
    outcome = outcome_of(project, sql)
    assert outcome.state in (OUT_OF_MEMORY, TOO_LARGE) or [row[0] for row in outcome.rows] == [str(answer)], outcome


@pytest.mark.parametrize("ending", ["ORDER BY s, _row OFFSET 14999", "GROUP BY s, _row HAVING max(_row) = 14999"])
def test_wide_rows_are_sorted_and_grouped_in_bounded_memory(project: Project, ending: str) -> None:
    write_items(project)
    outcome = outcome_of(project, f"SELECT _row, octet_length(s) FROM item {ending}")
    assert outcome.rows == [("14999", "40000")], outcome


@pytest.mark.parametrize(
    "call",
    [
        "last_value(v) OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)",
        "nth_value(v, 2) OVER ()",
        "min(v) OVER (ORDER BY s)",
        "min(v) OVER (PARTITION BY id / 1000)",
    ],
)
def test_a_long_value_that_a_window_does_not_repeat_counts_once(project: Project, call: str) -> None:
    rows = "SELECT id, s, CASE WHEN id = 1500 THEN repeat(s, 100000) ELSE 'a' END AS v FROM many"
    outcome = outcome_of(project, f"SELECT max(w), count(*) FROM (SELECT {call} AS w FROM ({rows}) x) y")
    assert outcome.rows == [("a", "20000")], outcome


def test_an_aggregate_over_a_whole_partition_is_answered_in_bounded_memory(project: Project) -> None:
    outcome = outcome_of(project, window("count(*) OVER ()"))
    assert outcome.rows == [(str(ROWS), "501")], outcome


def test_a_function_may_make_more_when_query_memory_is_raised(project: Project) -> None:
    with serve(project, "query_memory = '1GB'").connect() as connection:
        assert run(connection, "SELECT octet_length(repeat(s, 200000000)) FROM one").rows == [("200000000",)]


def test_one_users_queries_share_a_bound_and_leave_room_for_another_user(project: Project) -> None:
    agent = serve(project, "query_memory = '64MB'\ntotal_query_memory = '128MB'")
    # It fits in `query_memory`, and holds its 20 MB for as long as its reader pauses.
    sort = "SELECT repeat('x', 200) || n AS s FROM generate_series(1, 100000) n ORDER BY 1"
    cannot_spill = "SELECT octet_length(string_agg(repeat(s, 200), '')) FROM many"
    with bounded(agent, MEGABYTES):
        with ExitStack() as paused:
            for _ in range(24):
                connection = paused.enter_context(closing(agent.connect(ANN)))
                connection.execute(f"BEGIN; DECLARE paused CURSOR FOR {sort}")
                outcome = run(connection, "FETCH 1 FROM paused")
                assert outcome.state == OUT_OF_MEMORY or outcome.rows == [("x" * 200 + "1",)], outcome
            with agent.connect() as other:
                assert run(other, cannot_spill).rows == [("4000000",)]
        with agent.connect(ANN) as connection:
            eventually([("4000000",)], lambda: run(connection, cannot_spill).rows)


@pytest.mark.parametrize(("documents", "onerror"), [(1, "fail"), (30, "fail"), (1, "skip")])
def test_the_rows_that_a_small_file_multiplies_are_streamed(project: Project, documents: int, onerror: str) -> None:
    write_items(project, documents, onerror)
    outcome = outcome_of(project, "SELECT count(*), min(octet_length(s)) FROM item")
    assert outcome.rows == [("15000", "40000")], outcome


@pytest.mark.parametrize("path", ["$..*..*..*..*..*..*", "$..*..*..*..*..*..*.none"], ids=["matches", "no_match"])
def test_a_path_that_takes_too_many_steps_makes_the_file_bad(project: Project, path: str) -> None:
    project.write("views/deep.view", view({"id": "BIGINT"}, namefilter=r"deep\.json", **{"from": path}))
    project.write("lake/deep.json", '{"a":' * 150 + "1" + "}" * 150)
    outcome = outcome_of(project, "SELECT count(*) FROM deep")
    assert outcome.state == "22000", outcome
    assert outcome.message.startswith("deep.json")
