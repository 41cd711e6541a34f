"""What lakeview answers and PostgreSQL does not, so that no real server can say what is right."""

from collections.abc import Iterator
from typing import Any

import psycopg
import pytest

from harness import Agent, Project, view

READER = ("reader", "reader-secret")

ANSWERS = {
    "SELECT round(1.25::float8 * 2, 1), 5.5::float8 % 2, max(true)": [(2.5, 1.5, True)],
    "SELECT 1::tinyint, 1::double, 1::string, 1 == 1, [1, 2]": [(1, 1.0, "1", True, [1, 2])],
    "SELECT TRY_CAST('x' AS integer), (INTERVAL 2 DAY)::text": [(None, "2 days")],
    "SELECT date_format(at, '%Y-%m'), levenshtein('ab', 'b') FROM t WHERE id = 1": [("2023-12", 1)],
    "SELECT datafusion.upper('ß'), upper('ß')": [("SS", "ß")],
    "SELECT median(id), approx_distinct(id) FROM t": [(2, 3)],
    "SELECT count(*) FROM range(4)": [(4,)],
    "SELECT id FROM t QUALIFY row_number() OVER (ORDER BY id DESC) = 1": [(3,)],
    "SELECT id % 2 AS odd, count(*) AS n FROM t GROUP BY ALL HAVING n > 1 ORDER BY odd + 1": [(1, 2)],
    "SELECT DISTINCT count(DISTINCT id % 2) OVER () FROM t": [(2,)],
    "SELECT length(body), body ->> 'a' FROM t WHERE body LIKE '%7%'": [(7, "7")],
}


@pytest.fixture(scope="module")
def agent(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Agent]:
    with Project(tmp_path_factory.mktemp("beyond")) as project:
        times = ["2023-12-31T20:00:00", "2024-01-01T04:00:00", None]
        project.write("lake/t.json", [{"id": n, "at": at, "body": {"a": n + 6}} for n, at in enumerate(times, 1)])
        project.write("views/t.view", view({"id": "INTEGER", "at": "TIMESTAMP", "body": "JSON"}))
        project.write("views/recent.sql", "SELECT id FROM t WHERE at AT TIME ZONE 'UTC' >= '2024-01-01'")
        project.write("views/codes.sql", "SELECT * FROM (VALUES ('1', true), ('swordfish', false)) v (code, is_open)")
        project.write("views/open_codes.sql", "SELECT code FROM codes WHERE is_open::text = 'true'")
        project.write("views/misspelt.sql", "SELECT boddy FROM t")
        project.configure(f"[users.reader]\npassword = '{READER[1]}'\nviews = ['recent', 'open_codes', 'misspelt']")
        yield project.serve()


@pytest.mark.parametrize(("sql", "rows"), ANSWERS.items())
def test_what_postgres_lacks_is_answered(agent: Agent, sql: str, rows: list[Any]) -> None:
    with agent.connect() as connection:
        assert connection.execute(sql.encode()).fetchall() == rows


def test_a_readers_time_zone_does_not_move_a_views_condition(agent: Agent) -> None:
    with agent.connect(READER, options="-c TimeZone=Asia/Tokyo") as connection:
        assert connection.execute("SELECT current_setting('TimeZone')").fetchall() == [("Asia/Tokyo",)]
        assert connection.execute("SELECT id FROM recent").fetchall() == [(2,)]


def test_a_hidden_sql_view_stays_hidden_though_it_reads_no_file(agent: Agent) -> None:
    with agent.connect(READER) as connection:
        assert connection.execute("SELECT code FROM open_codes WHERE code::int > 0").fetchall() == [("1",)]
        assert "is_open" not in str(connection.execute("EXPLAIN VERBOSE SELECT * FROM open_codes").fetchall())


def test_a_views_fault_suggests_no_hidden_name(agent: Agent) -> None:
    with agent.connect(READER) as connection, pytest.raises(psycopg.Error, match="misspelt is faulty") as raised:
        connection.execute("SELECT * FROM misspelt")
    assert "bod" not in str(raised.value)


def test_a_parameter_can_be_a_frames_offset_and_must_have_a_value(agent: Agent) -> None:
    with agent.connect() as connection:
        sums = "SELECT sum(id) OVER (ORDER BY id ROWS BETWEEN %s PRECEDING AND %s FOLLOWING) FROM t ORDER BY id"
        assert connection.execute(sums, [1, 0]).fetchall() == [(1,), (3,), (5,)]
        with pytest.raises(psycopg.errors.UndefinedParameter):
            connection.execute("SELECT $1")


def test_a_time_zone_that_cannot_be_read_is_refused(agent: Agent) -> None:
    with agent.connect() as connection, pytest.raises(psycopg.errors.FeatureNotSupported):
        connection.execute("SET TIME ZONE INTERVAL '+05:30' HOUR TO MINUTE")
