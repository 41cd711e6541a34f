"""lakeview's peak memory, which should not grow with the data."""

import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import NamedTuple

import records
from core import LINES
from engines import Command, last_row, query_command
from harness import Bench, Cells, Group, Workload, duration
from lakes import Column, Dataset, json_array, line, members, place, view, write_parts
from tables import OBSERVATION, OBSERVATION_SUMS

QUERY_MEMORY = "64MB"
SLOW_SECONDS = 3
SCAN = f"SELECT {OBSERVATION_SUMS} FROM t"


class Usage(NamedTuple):
    seconds: float
    peak: float
    rows: int

    def cells(self, note: str = "") -> Cells:
        return [f"{self.peak / 1e6:.0f} MB", duration(self.seconds), f"{self.rows:,}", note]


def run_once(command: Command, report: Path, slow_seconds: float) -> Usage:
    """The rows are those printed or, of an aggregate, its first column."""
    launcher: Command = [sys.executable, "-IS", Path(__file__).with_name("peak.py"), report]
    with subprocess.Popen([*launcher, *command], stdout=subprocess.PIPE) as child:
        assert child.stdout
        header, first = child.stdout.readline(), child.stdout.readline()
        rows, slow_until = 1, time.monotonic() + slow_seconds
        while chunk := child.stdout.read(1 << 16):
            rows += chunk.count(b"\n")
            if time.monotonic() < slow_until:
                time.sleep(0.1)
    if child.returncode:
        raise RuntimeError(f"lakeview exited with {child.returncode}")
    seconds, peak = map(float, report.read_text().split())
    return Usage(seconds, peak, int(last_row(first.decode())[0]) if header.startswith(b"count") else rows)


def usage(bench: Bench, dataset: Dataset, sql: str, *options: str, slow_seconds: float = 0) -> Usage:
    """The medians, after one run that warms the file system's cache."""
    command, report = [*query_command(bench, dataset.lake(bench), sql), *options], bench.scratch / "usage"
    rows = run_once(command, report, 0).rows
    runs = [run_once(command, report, slow_seconds) for _ in range(bench.runs)]
    if any(run.rows != rows for run in runs):
        raise RuntimeError(f"the first run gave {rows} rows, and the others {runs}")
    return Usage(statistics.median(run.seconds for run in runs), statistics.median(run.peak for run in runs), rows)


def write_document(root: Path, rng: Random, bench: Bench) -> None:
    """The parent's member comes after the array, so no row is complete before the end of the file."""
    entries = [records.observation(rng) for _ in range(bench.scaled(8100))]
    write_parts(root / "export.json", [b'{"entry":', *json_array(entries, 100), b',"source":"clinic"}'])


def write_million(root: Path, _: Random, bench: Bench) -> None:
    for n in range(bench.scaled(1_000_000)):
        place(root / f"{n // 1000}/{n}.json").write_bytes(line({"id": n}))


def tenth(bench: Bench) -> Cells:
    whole, part = usage(bench, LINES, SCAN), usage(replace(bench, scale=bench.scale / 10), LINES, SCAN)
    return part.cells(f"Ten times the data takes {whole.seconds / part.seconds:.1f} times as long")


def document(bench: Bench) -> Cells:
    dataset = Dataset(
        "document", view([*OBSERVATION, Column("^.source", "source", "TEXT")], "$.entry[*]"), write_document
    )
    return usage(bench, dataset, f"SELECT {OBSERVATION_SUMS}, sum(length(source)) FROM t").cells()


def slow_client(bench: Bench) -> Cells:
    return usage(bench, LINES, "SELECT * FROM t", slow_seconds=SLOW_SECONDS).cells()


def million(bench: Bench) -> Cells:
    dataset = Dataset("million", view(members(id="BIGINT")), write_million)
    return usage(bench, dataset, "SELECT count(*), sum(id) FROM t").cells()


def spilling(name: str, description: str, sql: str) -> Workload:
    option = ("--query-memory", QUERY_MEMORY)
    return Workload(name, f"{description}, with `{' '.join(option)}`", lambda b: usage(b, LINES, sql, *option).cells())


GROUP = Group(
    "memory",
    ("Peak RSS", "Time", "Rows", "Notes"),
    [
        Workload("scan", "An aggregate of `lines`, 590 MB", lambda bench: usage(bench, LINES, SCAN).cells()),
        Workload("tenth", "The same on a tenth of the data", tenth),
        Workload("document", "One 600 MB document; `from` on its array, and a parent column", document),
        Workload("slow-client", f"All of `lines`, to a reader that is slow for {SLOW_SECONDS} s", slow_client),
        Workload("million", "1,000,000 tiny files", million, only_when_named=True),
        spilling("sort", "`lines` in order", "SELECT * FROM t ORDER BY subject"),
        spilling(
            "join", "`lines` joined with itself", "SELECT a.*, b.subject, b.code FROM t a JOIN t b ON a.id = b.id"
        ),
    ],
)
