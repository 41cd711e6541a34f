"""The servers that a query is put to: PostgreSQL, and lakeview in each of the ways that it can run a query."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psycopg

from answers import Outcome, run
from dialect.tables import TABLES
from harness import ADMIN, Postgres, Project, cluster

READER = ("reader", "reader-secret")
# Text sorts by bytes, and has Unicode's letter case.
LAKEVIEW_LOCALE = "TEMPLATE template0 LOCALE_PROVIDER builtin BUILTIN_LOCALE 'C.UTF-8'"


class Client:
    """A session that is opened again if it is lost, so that one crash does not hide the other failures."""

    def __init__(self, connect: Callable[[], psycopg.Connection[Any]]) -> None:
        self.connect = connect
        self.connection: psycopg.Connection[Any] | None = None
        self.time_zone = "UTC"

    def run(self, sql: str, time_zone: str = "UTC") -> Outcome:
        if self.connection is None or self.connection.closed:
            self.connection = self.connect()
            self.connection.execute("SET statement_timeout = '20s'")
            self.time_zone = "UTC"
        try:
            if time_zone != self.time_zone:
                if (setting := run(self.connection, f"SET TIME ZONE '{time_zone}'")).state:
                    return setting
                self.time_zone = time_zone
            return run(self.connection, sql)
        except psycopg.OperationalError as error:
            self.close()
            return Outcome(state="08006", message=" ".join(str(error).split()))

    def close(self) -> None:
        if self.connection:
            self.connection.close()


def reference(postgres: Postgres, *, backwards: bool = False) -> Client:
    """A new database with the tables."""
    with postgres.new_database(LAKEVIEW_LOCALE) as database:
        for table in TABLES:
            table.create(database, backwards=backwards)
        url = postgres.url(database.info.dbname)
    options = "-c TimeZone=UTC -c jit=off -c default_transaction_read_only=on"
    return Client(lambda: psycopg.connect(url, autocommit=True, options=options))


@contextmanager
def agent(*, top: str = "", workers: int = 0, sql_views: dict[str, str] | None = None) -> Iterator[Client]:
    """An agent with the tables. With `sql_views`, the client is a user who is granted only those."""
    with TemporaryDirectory() as directory, Project(Path(directory)) as project:
        for table in TABLES:
            table.write(project)
        for name, sql in (sql_views or {}).items():
            project.write(f"views/{name}.sql", sql)
        sections = cluster(*(project.work() for _ in range(workers))) if workers else ""
        if sql_views:
            sections += f"[users.{READER[0]}]\npassword = '{READER[1]}'\nviews = {list(sql_views)}"
        project.configure(sections, top=top)
        serving = project.serve()

        def connect() -> psycopg.Connection[Any]:
            nonlocal serving
            if client.connection:
                serving.kill()
                serving = project.serve()
            return serving.connect(READER if sql_views else ADMIN)

        with closing(Client(connect)) as client:
            yield client
