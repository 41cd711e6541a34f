"""What `postgres_fdw` pushes down gives PostgreSQL's answer: each query runs on foreign tables and on local copies.

LAKEVIEW_SEED chooses the data and the queries, and LAKEVIEW_QUERIES says how many to generate. Every test also runs
with PostgreSQL itself as the remote, where a failure is a fault of the test.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import psycopg
import pytest

import answers
from answers import BEYOND_THE_LAKE, Outcome, Row, alike
from generated_sql import QUERIES, SEED, TYPES, Generator, Query, everyday, shrink, table, traps
from harness import PATIENCE, Postgres, Project, cluster, view

MOST_SHRUNK, MOST_REPORTED = 300, 25


@dataclass
class Failure:
    query: Query
    problem: str
    local: str
    foreign: str

    def likeness(self) -> tuple[str, str]:
        if self.problem == "error":
            return self.problem, re.sub(r"""'.*?'|".*?"|\(.*\)|\d+""", "", self.foreign)[:70]
        root = self.query.root
        inner = [node.template for node in root.children if node.children] if root.kind == "query" else []
        return self.problem, re.sub(r"\{.*?\}|\d+", "", " ".join(inner) or root.template)


def run(connection: psycopg.Connection[Any], sql: str) -> Outcome:
    outcome = answers.run(connection, sql)
    # Where the order counts there is a LIMIT. Otherwise the leading columns tell the rows apart.
    if " LIMIT " not in sql:
        outcome.rows.sort(key=repr)
    return outcome


def nodes(plan: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield plan
    for child in plan.get("Plans", []):
        yield from nodes(child)


class Sides:
    """Two sessions of one database. In one, a and b are local tables, and in the other they are foreign."""

    def __init__(self, local: psycopg.Connection[Any], foreign: psycopg.Connection[Any]) -> None:
        self.local, self.foreign = local, foreign
        self.checked: dict[tuple[str, bool], Failure | None] = {}

    def pushed(self, query: Query) -> tuple[bool, str]:
        """Whether all of the query's work is pushed down, and the remote SQL."""
        try:
            ((plan,),) = self.foreign.execute(f"EXPLAIN (VERBOSE, FORMAT JSON) {query}".encode(), prepare=False)
        except psycopg.Error:
            return False, ""
        steps = list(nodes(plan[0]["Plan"]))
        remote = "; ".join(step["Remote SQL"] for step in steps if "Remote SQL" in step)
        idle = all(step["Node Type"] in ("Foreign Scan", "Seq Scan") and "Filter" not in step for step in steps)
        return bool(remote) and idle, remote

    def check(self, query: Query) -> Failure | None:
        key = (str(query), query.core)
        if key not in self.checked:
            self.checked[key] = self.compare(query)
        return self.checked[key]

    def compare(self, query: Query) -> Failure | None:
        local, foreign = run(self.local, str(query)), run(self.foreign, str(query))
        problem = None
        if local.state and not local.state.startswith(("22", "0A", "54")):
            problem = "invalid query"
        elif foreign.state.startswith(("08", "57")):
            problem = "lost or stuck"
        elif local.state:
            # PostgreSQL also evaluates what a CASE compares with a NULL.
            must_fail = self.evaluates_all(query) and "CASE" not in str(query)
            problem = "no error" if not foreign.state and must_fail else None
        elif foreign.state:
            must_answer = query.core and not re.search(BEYOND_THE_LAKE, foreign.message)
            problem = "error" if must_answer and (foreign.state[:2] != "22" or self.evaluates_all(query)) else None
        else:
            compare = query.compare.ljust(len(local.types), "=")
            for ours, theirs in itertools.zip_longest(local.rows, foreign.rows):
                if not (ours and theirs and all(map(alike, ours, theirs, local.types, compare))):
                    counts = len(local.rows) != len(foreign.rows)
                    sides = ((ours, local), (theirs, foreign))
                    shown = [f"{row} of {len(side.rows)} rows" if counts else str(row) for row, side in sides]
                    return Failure(query, "wrong answer", shown[0] + self.inputs(query, ours), shown[1])
        return Failure(query, problem, str(local), str(foreign)) if problem else None

    def evaluates_all(self, query: Query) -> bool:
        """Elsewhere the order of evaluation is free, so one side may meet an error that the other never does."""
        return not re.search(r"\b(AND|OR|JOIN|LIMIT|EXISTS)\b|\$\d+::", f"{query} {self.pushed(query)[1]}")

    def inputs(self, query: Query, row: Row | None) -> str:
        """The values that an expression was given in this row."""
        names = list(dict.fromkeys(re.findall(rf"\ba\.({'|'.join(TYPES)})\b", str(query.root))))
        if query.rows is None or query.root.tables() != ["a"] or not row:
            return ""
        (values,) = run(self.local, f"SELECT {', '.join(names)} FROM a WHERE id = {row[0]}").rows
        return " for " + ", ".join(f"{name}={value!r}" for name, value in zip(names, values, strict=True))

    def shrink(self, failure: Failure) -> Failure:
        def fails(query: Query) -> bool:
            found = self.check(query)
            return found is not None and found.problem != "invalid query"

        if failure.problem not in ("wrong answer", "error", "no error"):
            return failure
        return self.check(shrink(failure.query, fails)) or failure

    def agree(self, queries: list[Query], *, pushed: float, answered: float) -> None:
        """The last two are the least shares of the queries that are pushed down, and that PostgreSQL gives rows for."""
        failures = list(filter(None, map(self.check, queries)))
        groups: dict[tuple[str, str], list[Failure]] = {}
        for failure in map(self.shrink, failures[:MOST_SHRUNK]):
            groups.setdefault(failure.likeness(), []).append(failure)
        report = [f"seed {SEED}: {len(failures)} of {len(queries)} queries fail, in {len(groups)} ways"]
        for group in sorted(groups.values(), key=lambda group: -len(group))[:MOST_REPORTED]:
            least = min(group, key=lambda failure: len(str(failure.query)))
            report += [
                f"{len(group)} x {least.problem}: {self.pushed(least.query)[1] or least.query}"[:500],
                f"    local:   {least.local}"[:200],
                f"    foreign: {least.foreign}"[:200],
            ]
        if failures:
            pytest.fail("\n".join(report), pytrace=False)

        kept = [str(query) for query in queries if not self.pushed(query)[0]]
        assert len(kept) <= (1 - pushed) * len(queries), f"{len(kept)} are not pushed down, such as {kept[:5]}"
        assert sum(bool(run(self.local, str(query)).rows) for query in queries) >= answered * len(queries)


@pytest.fixture(scope="module", params=["lakeview", "workers", "control"])
def sides(request: Any, postgres: Postgres, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Sides]:
    with Project(tmp_path_factory.mktemp("differential")) as project:
        for name in "ab":
            project.write(f"views/{name}.view", view(TYPES, namefilter=rf"{name}\d\.json"))
            rows = table(SEED + name)
            # Two files, so that partial results have to be merged.
            for n in range(2):
                project.write(f"lake/{name}{n}.json", rows[n::2])
        if request.param == "workers":
            project.configure(cluster(project.work(), project.work()))
        with postgres.importing(project.serve()) as local:
            local.execute(f"""
                CREATE TABLE a AS SELECT * FROM lake.a ORDER BY id;
                CREATE TABLE b AS SELECT * FROM lake.b ORDER BY id;
                -- A parameter with a collation of its own is not pushed down.
                CREATE TABLE few AS SELECT * FROM a WHERE part = 0;
                ALTER TABLE few ALTER v TYPE varchar(20), ALTER xv TYPE varchar(20);
                ALTER TABLE few ALTER t TYPE text, ALTER xt TYPE text;

                -- The control has its rows in another order, on which no answer may depend.
                CREATE SCHEMA reversed;
                CREATE TABLE reversed.a AS SELECT * FROM a ORDER BY id DESC;
                CREATE TABLE reversed.b AS SELECT * FROM b ORDER BY id DESC;
                CREATE SERVER itself FOREIGN DATA WRAPPER postgres_fdw
                    OPTIONS (host '127.0.0.1', port '{postgres.port}', dbname '{local.info.dbname}');
                CREATE USER MAPPING FOR CURRENT_USER SERVER itself OPTIONS (user '{local.info.user}');
                CREATE SCHEMA control;
                ALTER DATABASE {local.info.dbname} SET jit = off;
                SET jit = off""")
            local.execute("IMPORT FOREIGN SCHEMA reversed FROM SERVER itself INTO control")
            with psycopg.connect(postgres.url(local.info.dbname), autocommit=True) as foreign:
                foreign.execute(f"SET search_path = {'control' if request.param == 'control' else 'lake'}")
                foreign.execute(f"SET statement_timeout = '{PATIENCE}s'")
                # So that the planner pushes down whatever it can.
                for step in ("hashjoin", "mergejoin", "nestloop", "hashagg", "sort", "incremental_sort"):
                    foreign.execute(f"SET enable_{step} = off")
                yield Sides(local, foreign)


def test_known_traps(sides: Sides) -> None:
    sides.agree(traps(), pushed=1, answered=0.8)


def test_everyday_functions_are_pushed_down_and_answered(sides: Sides) -> None:
    sides.agree(everyday(), pushed=1, answered=1)


def test_core_sql_gives_the_answer_of_postgres(sides: Sides) -> None:
    generator = Generator(SEED)
    sides.agree([generator.core() for _ in range(QUERIES * 2 // 3)], pushed=0.85, answered=0.75)


def test_wider_sql_never_gives_another_answer(sides: Sides) -> None:
    sides.agree(list(itertools.islice(Generator(SEED).wider(), QUERIES // 3)), pushed=0.8, answered=0.75)
