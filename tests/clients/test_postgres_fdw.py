"""`postgres_fdw` imports, scans and pushes down to lakeview as it does to PostgreSQL."""

from collections.abc import Iterator
from typing import Any

import psycopg
import pytest

import every_type
import twin
from every_type import NAMES, POSTGRES_TYPES, ROWS, comparable
from harness import Postgres
from twin import COUNT, TABLES

type Connection = psycopg.Connection[Any]


@pytest.fixture(scope="module", params=twin.KINDS)
def importer(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory, postgres: Postgres
) -> Iterator[str]:
    """The URL of a database with the foreign tables in the schema `lake`, and its own `every_type` in `public`."""
    with twin.serve(request.param, tmp_path_factory.mktemp("twin"), postgres) as server:
        with postgres.new_database() as database:
            database.execute(f"""
                CREATE EXTENSION postgres_fdw;
                CREATE SERVER remote FOREIGN DATA WRAPPER postgres_fdw
                    OPTIONS (host '127.0.0.1', port '{server.port}', dbname '{server.database}');
                CREATE USER MAPPING FOR CURRENT_USER SERVER remote
                    OPTIONS (user '{server.user}', password '{server.password}');
                CREATE SCHEMA lake;
                IMPORT FOREIGN SCHEMA s FROM SERVER remote INTO lake""")
            every_type.create(database, "public.every_type")
            url = postgres.url(database.info.dbname)
        yield url


@pytest.fixture
def database(importer: str) -> Iterator[Connection]:
    """A transaction that is rolled back."""
    with psycopg.connect(importer) as connection, connection.transaction(force_rollback=True):
        yield connection


def column(database: Connection, query: str) -> list[Any]:
    return [row[0] for row in database.execute(query)]


def plan(database: Connection, query: str, options: str = "VERBOSE") -> dict[str, Any]:
    top: dict[str, Any] = column(database, f"EXPLAIN ({options}, FORMAT JSON) {query}")[0][0]["Plan"]
    return top


def test_import_gives_true_types_collations_and_nullability(database: Connection) -> None:
    columns = """
        SELECT attname, format_type(atttypid, atttypmod), attcollation::regcollation::text, attnotnull
        FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum"""
    imported = database.execute(columns, ["lake.every_type"]).fetchall()
    assert [row[:2] for row in imported] == list(POSTGRES_TYPES.items())
    assert imported == database.execute(columns, ["public.every_type"]).fetchall()


@pytest.mark.parametrize(
    ("choice", "options", "expected"),
    [
        ("", "", TABLES),
        ("LIMIT TO (numbers, nothing)", "", ["numbers"]),
        ("EXCEPT (numbers)", "", ["every_type"]),
        ("", "OPTIONS (import_default 'true', import_collate 'false', import_generated 'false')", TABLES),
    ],
)
def test_import_takes_the_chosen_tables(database: Connection, choice: str, options: str, expected: list[str]) -> None:
    database.execute(f"CREATE SCHEMA t; IMPORT FOREIGN SCHEMA s {choice} FROM SERVER remote INTO t {options}")
    assert (
        column(database, "SELECT relname FROM pg_class WHERE relnamespace = 't'::regnamespace ORDER BY 1") == expected
    )


def test_import_of_an_unknown_schema_fails(database: Connection) -> None:
    with pytest.raises(psycopg.errors.FdwSchemaNotFound):
        database.execute("IMPORT FOREIGN SCHEMA nothing FROM SERVER remote INTO lake")


def test_every_value_arrives(database: Connection) -> None:
    assert comparable(database.execute("SELECT * FROM lake.every_type ORDER BY id")) == comparable(ROWS)


@pytest.mark.parametrize("name", NAMES)
def test_every_value_is_found_as_a_parameter_and_as_a_literal(database: Connection, name: str) -> None:
    # A parameter is sent only if it has the default collation.
    collate = 'COLLATE "default"' if isinstance(every_type.values(name)[0], str) else ""
    scans = f"""
        SELECT ARRAY(SELECT id FROM {{}}.every_type WHERE {name} = (SELECT sought.{name} {collate}) ORDER BY id)
        FROM public.every_type sought ORDER BY id"""
    assert f"{name} = $1" in str(plan(database, scans.format("lake")))
    expected = column(database, scans.format("public"))
    assert column(database, scans.format("lake")) == expected
    literals = column(database, f"SELECT quote_nullable({name}) FROM public.every_type ORDER BY id")
    query = f"SELECT id FROM lake.every_type WHERE {name} = {{}} ORDER BY id"
    assert [column(database, query.format(literal)) for literal in literals] == expected


def test_a_generic_plan_sends_its_parameters(database: Connection) -> None:
    database.execute("""
        SET plan_cache_mode = force_generic_plan;
        PREPARE find (int[], text, bigint) AS
            SELECT n FROM lake.numbers WHERE n = ANY($1) AND _file = $2 ORDER BY n LIMIT $3""")
    assert column(database, "EXECUTE find('{1,2,3,5}', 'numbers-1', 2)") == [1, 3]
    assert column(database, "EXECUTE find('{1,2,NULL}', 'numbers-0', NULL)") == [2]


def test_several_cursors_are_open_at_once(database: Connection) -> None:
    for digit in range(5):
        database.execute(f"DECLARE c{digit} CURSOR FOR SELECT n FROM lake.numbers WHERE digit = {digit} ORDER BY n")
    for start in range(0, COUNT, 500):
        for digit in range(5):
            assert column(database, f"FETCH 50 FROM c{digit}") == list(range(start + digit, start + 500, 10))


def test_a_scan_starts_again_for_each_outer_row(database: Connection) -> None:
    # The subquery has no parameters, and is longer than one fetch, so its remote cursor has to go back.
    database.execute("SET enable_material = off; SET enable_hashjoin = off; SET enable_mergejoin = off")
    query = """
        SELECT count(n) FROM generate_series(1, 3) i LEFT JOIN (SELECT n FROM lake.numbers OFFSET 0) f ON n % 10 = i"""
    assert plan(database, query, "ANALYZE")["Plans"][0]["Plans"][1]["Actual Loops"] == 3
    assert column(database, query) == [COUNT * 3 // 10]


def test_a_cursor_outlives_savepoints(database: Connection) -> None:
    database.execute("DECLARE c CURSOR FOR SELECT n FROM lake.numbers ORDER BY n")
    assert column(database, "FETCH 1 FROM c") == [0]
    with database.transaction(), database.transaction(force_rollback=True):
        assert column(database, "SELECT count(*) FROM lake.numbers") == [COUNT]
    assert column(database, "FETCH ALL FROM c") == list(range(1, COUNT))


def test_a_savepoint_recovers_from_a_remote_error(database: Connection) -> None:
    database.execute("DECLARE c CURSOR FOR SELECT n FROM lake.numbers ORDER BY n")
    assert column(database, "FETCH 1 FROM c") == [0]
    with pytest.raises(psycopg.errors.DivisionByZero) as raised, database.transaction():
        database.execute("SELECT n FROM lake.numbers WHERE 1 / digit = 1")
    assert "remote SQL command" in str(raised.value.diag.context)
    assert column(database, "SELECT count(*) FROM lake.numbers") == [COUNT]
    assert column(database, "FETCH ALL FROM c") == list(range(1, COUNT))


def test_a_local_timeout_cancels_the_remote_query(database: Connection) -> None:
    slow = (
        "SELECT count(*) FROM lake.numbers a JOIN lake.numbers b ON a.n <> b.n JOIN lake.numbers c ON a.n + b.n < c.n"
    )
    assert plan(database, slow)["Node Type"] == "Foreign Scan"
    with pytest.raises(psycopg.errors.QueryCanceled), database.transaction():
        database.execute("SET LOCAL statement_timeout = 300")
        database.execute(slow)
    assert column(database, "SELECT count(*) FROM lake.numbers") == [COUNT]


@pytest.mark.parametrize("sampling", ["auto", "off", "random"])
def test_analyze_counts_the_rows(database: Connection, sampling: str) -> None:
    # Tables of its own, since a rollback does not undo the count.
    database.execute(f"""
        ALTER SERVER remote OPTIONS (analyze_sampling '{sampling}');
        CREATE SCHEMA t;
        IMPORT FOREIGN SCHEMA s FROM SERVER remote INTO t;
        ANALYZE t.numbers, t.every_type""")
    counts = "SELECT reltuples FROM pg_class WHERE relnamespace = 't'::regnamespace ORDER BY relname"
    assert column(database, counts) == [len(ROWS), COUNT]
    assert column(database, "SELECT n_distinct FROM pg_stats WHERE schemaname = 't' AND attname = 'digit'") == [10]


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("SELECT * FROM lake.every_type", len(ROWS)),
        ("SELECT * FROM lake.numbers", COUNT),
        ("SELECT * FROM lake.numbers WHERE n < 500", 500),
        ("SELECT count(*) FROM lake.numbers", 1),
    ],
)
def test_remote_estimates_are_within_tenfold(database: Connection, query: str, rows: int) -> None:
    database.execute("ALTER SERVER remote OPTIONS (use_remote_estimate 'true')")
    assert rows / 10 <= plan(database, query)["Plan Rows"] <= rows * 10


def test_joins_are_planned_with_remote_estimates(database: Connection) -> None:
    database.execute("ALTER SERVER remote OPTIONS (use_remote_estimate 'true')")
    for schema in ("public", "lake"):
        query = f"SELECT n FROM {schema}.every_type e JOIN lake.numbers ON n = e.id WHERE e.code <> '' ORDER BY n"
        assert column(database, query) == [1, 3, 4, 5]


@pytest.mark.parametrize(
    ("sent", "query", "expected"),
    [
        ("WHERE", "SELECT id FROM every_type WHERE price > 12.49 AND born < '2025-01-01' AND flag", [1]),
        ("~~", "SELECT id FROM every_type WHERE code LIKE 'a_c%'", [1]),
        ("= ANY", "SELECT id FROM every_type WHERE code IN ('abc', 'x') AND id IN (1, 2)", [1]),
        ("CASE", "SELECT id FROM every_type WHERE CASE WHEN flag THEN small ELSE 0 END = 300", [1]),
        ("INNER JOIN", "SELECT n FROM numbers JOIN every_type ON n = small ORDER BY n", [0, 300]),
        ("LEFT JOIN", "SELECT n FROM every_type LEFT JOIN numbers ON n = tiny WHERE id > 4 ORDER BY id", [127, None]),
        ("FULL JOIN", "SELECT count(*) FROM every_type FULL JOIN numbers ON n = tiny", [COUNT + 1]),
        ("EXISTS", "SELECT id FROM every_type WHERE small IN (SELECT n FROM numbers) ORDER BY id", [1, 4]),
        ("ORDER BY", "SELECT id FROM every_type ORDER BY price DESC", [6, 3, 1, 4, 5, 2]),
        ("ORDER BY", "SELECT id FROM every_type ORDER BY code", [2, 4, 5, 1, 3, 6]),
        ("LIMIT", "SELECT n FROM numbers ORDER BY n DESC LIMIT 2 OFFSET 1", [COUNT - 2, COUNT - 3]),
        ("sum(", "SELECT sum(n) FROM numbers", [sum(range(COUNT))]),
        ("avg(", "SELECT avg(n) FROM numbers", [(COUNT - 1) / 2]),
        ("max(", "SELECT max(code), count(*) FROM every_type", ["😀" * 20]),
        ("DISTINCT", "SELECT count(DISTINCT digit) FROM numbers", [10]),
        ("FILTER", "SELECT count(*) FILTER (WHERE digit = 0) FROM numbers", [COUNT // 10]),
        ("HAVING", "SELECT digit FROM numbers GROUP BY digit HAVING min(n) > 8", [9]),
        ("~", "SELECT id FROM every_type WHERE code SIMILAR TO '(a|x)b_'", [1]),
        ("~*", "SELECT id FROM every_type WHERE code ~* '^ zO'", [4]),
        ("~~* ANY", "SELECT id FROM every_type WHERE code ILIKE ANY (ARRAY['A%', 'nu%']) ORDER BY id", [1, 5]),
        ("substring", "SELECT id FROM every_type WHERE substring(code FROM 'a(.)') = 'b'", [1]),
        ("sqrt(", "SELECT n FROM numbers WHERE sqrt(n) = 12", [144]),
        ("width_bucket(", "SELECT n FROM numbers WHERE width_bucket(n, 0, 10, 5) = 2 ORDER BY n", [2, 3]),
        (
            "string_agg(",
            "SELECT string_agg(code, '|' ORDER BY id DESC) FROM every_type WHERE id IN (1, 5)",
            ["NULL|abc"],
        ),
        ("array_agg(", "SELECT array_agg(n ORDER BY n DESC) FROM numbers WHERE n < 3", [[2, 1, 0]]),
        ("stddev(", "SELECT stddev(n) FROM numbers WHERE n IN (0, 2, 4)", [2]),
        ("percentile_cont(", "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY digit) FROM numbers", [4.5]),
        ("percentile_disc(", "SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY digit) FROM numbers", [4]),
        ("mode(", "SELECT mode() WITHIN GROUP (ORDER BY digit DESC) FROM numbers WHERE n < 12", [1]),
    ],
)
def test_the_whole_query_is_pushed_down(database: Connection, sent: str, query: str, expected: list[Any]) -> None:
    # Without statistics the planner may find local work cheaper, whatever the remote side can do.
    for method in ("sort", "hashagg", "hashjoin", "mergejoin", "nestloop"):
        database.execute(f"SET enable_{method} = off")
    database.execute("SET search_path = lake")
    top = plan(database, query)
    assert (top["Node Type"], top.get("Filter")) == ("Foreign Scan", None), top
    assert sent in top["Remote SQL"]
    assert column(database, query) == expected
