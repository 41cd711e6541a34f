"""Each kind of target behind one small interface, and the view `things` that they follow.

HANA's cases are skipped unless LAKEVIEW_TEST_HANA_URL names a server, in whose user's schema tests may create tables.
"""

import json
import math
import os
import sqlite3
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from datetime import date, datetime
from datetime import time as time_of_day
from decimal import Decimal
from typing import Any
from urllib.parse import unquote, urlsplit

import psycopg
import pytest

from harness import ADMIN, REPOSITORY, Agent, Project, view

type Row = tuple[Any, ...]

HANA_URL = os.environ.get("LAKEVIEW_TEST_HANA_URL")
SAMPLE = REPOSITORY / "samples/follow_changes.py"
THINGS = view({"id": "INTEGER"}, namefilter=r".*\.json")
BROKEN = '{"id": 1}\n{"id": "a-private-value"}\n'


def lines(*ids: int) -> str:
    return "".join(f'{{"id": {each}}}\n' for each in ids)


def put(project: Project, **files: list[int]) -> None:
    """`a=[1, 2]` writes `a.json`, with a row for each id."""
    for name, ids in files.items():
        project.write(f"lake/{name}.json", lines(*ids))


def delete(project: Project, *names: str) -> None:
    for name in names:
        (project.directory / f"lake/{name}.json").unlink()


def let_etags_settle() -> None:
    """A local file's ETag is not trusted for two seconds after a change."""
    time.sleep(2.1)


def succeeds(project: Project, *arguments: str) -> str:
    ran = project.run(*arguments)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def fails(project: Project, *arguments: str) -> str:
    ran = project.run(*arguments)
    assert ran.returncode == 1, ran.stdout + ran.stderr
    return ran.stdout + ran.stderr


def status(project: Project) -> dict[str, Any]:
    return dict(json.loads(succeeds(project, "status", "--json")))


def standing(project: Project, key: str = "state", name: str = "sub") -> Any:
    """One member of a subscription's status."""
    return next(each[key] for each in status(project)["subscriptions"] if each["name"] == name)


def order(project: Project, word: str, *options: str) -> None:
    succeeds(project, "subscription", word, "sub", *options)


def verify(project: Project, *arguments: str, wait: str = "50ms") -> dict[str, str]:
    """How each file that `verify` names differs."""
    ran = project.run("verify", "--wait", wait, *arguments)
    kinds = ("missing", "stale", "orphaned", "altered")
    words = [line.split(" ", 2) for line in ran.stdout.splitlines()]
    found = {line[2]: line[1] for line in words if len(line) == 3 and line[1] in kinds}
    assert ran.returncode == (1 if found and "--repair" not in arguments else 0), ran.stdout + ran.stderr
    return found


class Target:
    """Where a view's rows end up: in `table`."""

    table: str
    connection: Any
    # What the driver raises for a table that is not there.
    missing: type[Exception]

    def __init__(self, project: Project, request: pytest.FixtureRequest) -> None:
        self.project = project
        project.write("views/things.view", THINGS)

    def close(self) -> None:
        self.connection.close()

    def follow(self, view: str = "things") -> Agent:
        """Starts all that it takes to keep the table equal to the view."""
        raise NotImplementedError

    def rejects(self) -> list[str]:
        raise NotImplementedError

    def sql(self, statement: str, *parameters: object) -> list[Row]:
        cursor = self.connection.cursor()
        cursor.execute(statement, parameters)
        return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    def rows(self, columns: str = "*", order: str = "_file, _row", table: str = "") -> list[Row] | None:
        """None, if there is no table."""
        try:
            return self.sql(f"SELECT {columns} FROM {table or self.table} ORDER BY {order}")
        except self.missing:
            return None

    def files(self, table: str = "") -> dict[str, list[int]] | None:
        """The ids of each file, as `put` takes them."""
        if (rows := self.rows("_file, _row, id", table=table)) is None:
            return None
        files: dict[str, list[int]] = {}
        for file, row, value in rows:
            ids = files.setdefault(file.removesuffix(".json"), [])
            assert row == len(ids), rows
            ids.append(value)
        return files

    def holds(self, value: object) -> bool:
        """Whether the database has a type for this value at all."""
        return True

    def decoded(self, datatype: str, stored: Any) -> Any:
        return stored


class InSqlite(Target):
    missing = sqlite3.OperationalError

    def __init__(self, project: Project, request: pytest.FixtureRequest) -> None:
        super().__init__(project, request)
        self.file = project.directory / "target.db"
        self.connection = sqlite3.connect(self.file, timeout=30, isolation_level=None)
        self.sql("PRAGMA journal_mode = WAL")

    def decoded(self, datatype: str, stored: Any) -> Any:
        match datatype.partition("(")[0], stored:
            case "BOOLEAN", 0 | 1:
                return bool(stored)
            case "DECIMAL", str():
                return Decimal(stored)
            case "REAL" | "DOUBLE", "NaN":
                return math.nan
            case "DATE", str():
                return date.fromisoformat(stored)
            case "TIME", str():
                return time_of_day.fromisoformat(stored)
            case "TIMESTAMP" | "SECONDDATE", str():
                return datetime.fromisoformat(stored)
            case _:
                return stored


class Stream(InSqlite):
    """The sample client's copy."""

    table = "copy"

    def __init__(self, project: Project, request: pytest.FixtureRequest) -> None:
        super().__init__(project, request)
        self.clients: list[subprocess.Popen[str]] = []

    def close(self) -> None:
        for client in self.clients:
            client.kill()
            print(client.communicate()[1])
        super().close()

    def follow(self, view: str = "things") -> Agent:
        agent = self.project.serve()
        self.client(agent, view)
        return agent

    def client(self, agent: Agent, *arguments: str) -> subprocess.Popen[str]:
        command = [sys.executable, "-B", SAMPLE, *arguments, self.file, "--address", f"127.0.0.1:{agent.port('grpc')}"]
        environment = {"LAKEVIEW_PASSWORD": ADMIN[1]}
        self.clients.append(subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True))
        return self.clients[-1]

    def rejects(self) -> list[str]:
        return [file for (file,) in self.sql("SELECT file FROM rejects ORDER BY file")]


class Table(Target):
    """A table that lakeview writes itself."""

    table, batch = "t_things", "lakeview_batch"
    url: str

    def subscription(self, name: str = "sub", view: str = "things", **keys: str) -> str:
        keys = {"view": view, "target": self.url, "table": self.table, **keys}
        return f"[subscriptions.{name}]\n" + "".join(f"{key} = {json.dumps(text)}\n" for key, text in keys.items())

    def subscribe(self, view: str = "things", **keys: str) -> None:
        self.project.configure(self.subscription("sub", view, **keys))

    def follow(self, view: str = "things", **keys: str) -> Agent:
        self.subscribe(view, **keys)
        return self.project.serve()

    def rejects(self) -> list[str]:
        found = self.sql("SELECT file FROM lakeview_rejects WHERE lower(table_name) = ? ORDER BY file", self.table)
        return [file for (file,) in found]

    def create(self, columns: str, suffix: str = "") -> str:
        """Makes the table, or one of the test's own beside it."""
        self.sql(f"CREATE TABLE {self.table}{suffix} ({columns})")
        return self.table + suffix

    def script(self, *statements: str) -> str:
        return "; ".join(statements)


class Sqlite(InSqlite, Table):
    @property
    def url(self) -> str:
        return f"sqlite:{self.file}"


class PostgreSql(Table):
    missing = psycopg.errors.UndefinedTable

    def __init__(self, project: Project, request: pytest.FixtureRequest) -> None:
        super().__init__(project, request)
        self.server = request.getfixturevalue("postgres")
        self.connection = self.server.new_database()
        self.name = self.connection.info.dbname
        self.url = self.server.url(self.name)
        # As it is stored, and not parsed.
        self.connection.adapters.register_loader("json", psycopg.types.string.TextLoader)

    def sql(self, statement: str, *parameters: object) -> list[Row]:
        return super().sql(statement.replace("?", "%s"), *parameters)

    def waiting(self) -> int:
        """How many connections wait for an advisory lock."""
        return len(self.sql("SELECT 1 FROM pg_stat_activity WHERE datname = ? AND wait_event = 'advisory'", self.name))

    def admit(self, admits: bool) -> None:
        """Takes the database down, or brings it back, for all but this connection."""
        with psycopg.connect(self.server.url(), autocommit=True) as other:
            other.execute(f"ALTER DATABASE {self.name} ALLOW_CONNECTIONS {admits}")
        if not admits:
            others = "datname = current_database() AND pid <> pg_backend_pid()"
            self.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")


class Hana(Table):
    """Statements leave names unquoted, so HANA folds them to the upper case that lakeview gives them."""

    batch = "#lakeview_batch"

    def __init__(self, project: Project, request: pytest.FixtureRequest) -> None:
        from hdbcli import dbapi

        super().__init__(project, request)
        self.url, self.table, self.missing = str(HANA_URL), f"t_{uuid.uuid4().hex}", dbapi.ProgrammingError
        url = urlsplit(self.url)
        user, password = unquote(url.username or ""), unquote(url.password or "")
        self.connection = dbapi.connect(url.hostname, url.port, user, password, encrypt=url.scheme == "hdbsqls")

    def close(self) -> None:
        for agent in self.project.agents:
            agent.kill()
        for (name,) in self.sql("SELECT table_name FROM sys.tables WHERE schema_name = CURRENT_SCHEMA"):
            if name.lower().startswith(self.table):
                self.sql(f"DROP TABLE {name}")
            elif name in ("LAKEVIEW_FENCE", "LAKEVIEW_LEDGER", "LAKEVIEW_REJECTS", "LAKEVIEW_STATE"):
                self.sql(f"DELETE FROM {name} WHERE lower(table_name) = ?", self.table)
        super().close()

    def script(self, *statements: str) -> str:
        return f"DO BEGIN {'; '.join(statements)}; END"

    def holds(self, value: object) -> bool:
        match value:
            case float():
                return math.isfinite(value) and not 0 < abs(value) < sys.float_info.min
            case time_of_day():
                return not value.microsecond
            case _:
                return True

    def decoded(self, datatype: str, stored: Any) -> Any:
        """The driver drops a decimal's trailing zeros."""
        if not isinstance(stored, Decimal):
            return stored
        scale = 18 if datatype == "DECIMAL" else int(datatype.rstrip(")").partition(",")[2] or 0)
        return Decimal(f"{stored:.{scale}f}")


TABLES: list[type[Target]] = [Sqlite, PostgreSql, Hana]


def each_of(*kinds: type[Target]) -> Any:
    """A fixture that gives a new target of each kind in turn."""

    no_hana = [] if HANA_URL else [pytest.mark.skip(reason="LAKEVIEW_TEST_HANA_URL names no HANA server")]
    params = [pytest.param(kind, marks=no_hana if kind is Hana else []) for kind in kinds]

    @pytest.fixture(params=params, ids=lambda kind: kind.__name__.lower())
    def fixture(project: Project, request: pytest.FixtureRequest) -> Iterator[Target]:
        target = request.param(project, request)
        yield target
        target.close()

    return fixture
