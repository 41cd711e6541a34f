"""Running a query in lakeview, DuckDB and ClickHouse."""

import csv
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import chdb
import duckdb

from harness import Answer, Bench, Engine, answering, numbers
from lakes import Lake

Command = Sequence[str | Path]

NO_DOWNLOADS = "SET autoinstall_known_extensions = false"


def output(command: Command, env: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(env or {})})
    if done.returncode:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}: {done.stderr}")
    return done.stdout


def last_row(text: str) -> Answer:
    return numbers(next(csv.reader(text.splitlines()[-1:])))


def process(command: Command, env: Mapping[str, str] | None = None) -> Engine:
    """A program that prints its answer as CSV."""
    return answering(lambda: last_row(output(command, env)))


def query_command(bench: Bench, lake: Lake, sql: str, form: str = "csv", url: str | None = None) -> list[str | Path]:
    return [bench.lakeview, "query", "--lake", url or lake.files, "--views", lake.views, "--format", form, sql]


def lakeview(bench: Bench, lake: Lake, aggregate: str) -> Engine:
    return process(query_command(bench, lake, f"SELECT {aggregate} FROM t"))


def duckdb_connection() -> duckdb.DuckDBPyConnection:
    return duckdb.connect().execute(f"{NO_DOWNLOADS}; SET enable_progress_bar = false")


def duck(aggregate: str, rows: str) -> Engine:
    connection = duckdb_connection()
    return answering(lambda: numbers(connection.sql(f"SELECT {aggregate} FROM ({rows})").fetchall()[0]))


def duck_json(files: Path, form: str, columns: Mapping[str, str]) -> str:
    """DuckDB's rows of JSON records, with these members and types."""
    return f"FROM read_json('{files}', format='{form}', records=true, columns={dict(columns)})"


def clickhouse(aggregate: str, rows: str, settings: str = "") -> Engine:
    sql = f"SELECT {aggregate} FROM ({rows}) {settings}"
    return answering(lambda: last_row(str(chdb.query(sql, "CSV"))))  # type: ignore[no-untyped-call]
