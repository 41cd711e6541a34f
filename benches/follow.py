"""The time from a file's change in a local lake to its row being visible in PostgreSQL."""

import math
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg

from harness import Bench, Cells, duration
from lakes import line, members, place, view, with_view
from servers import PATIENCE, agent, configure, postgres, sync

POLL_SECONDS = 0.001


def change(files: list[Path], staging: Path, serials: range, rate: int) -> list[float]:
    """Gives each file the next serial number, by a rename into the lake, and returns when it did so."""
    start, times = time.perf_counter(), []
    for n, (file, serial) in enumerate(zip(files, serials, strict=True)):
        staging.write_bytes(line({"serial": serial}))
        if (early := start + n / rate - time.perf_counter()) > 0:
            time.sleep(early)
        times.append(time.perf_counter())
        staging.rename(file)
    return times


def watch(connection: psycopg.Connection[tuple[int]], serials: range) -> list[float]:
    """When each serial number was first seen. A poll asks only from the oldest that is still missing."""
    seen: dict[int, float] = {}
    deadline = time.perf_counter() + PATIENCE
    for oldest in serials:
        while oldest not in seen:
            time.sleep(POLL_SECONDS)
            rows = connection.execute("SELECT serial FROM t WHERE serial >= %s", [oldest]).fetchall()
            now = time.perf_counter()
            for (serial,) in rows:
                seen.setdefault(serial, now)
            if now > deadline:
                raise RuntimeError(f"only {len(seen)} of {len(serials)} changes arrived")
    return [seen[serial] for serial in serials]


def latency(bench: Bench, count: int, rate: int, quantile: float) -> Cells:
    """Each run overwrites `count` files. The first is not counted, as it meets the agent's start."""
    lake = with_view(bench.scratch, view(members(serial="BIGINT")))
    files = [place(lake.files / f"{n % 10}/{n}.json") for n in range(count)]
    for file in files:
        file.write_bytes(line({"serial": -1}))
    figures, rates = [], []
    with postgres(bench) as database, psycopg.connect(database, autocommit=True) as connection:
        config, _ = configure(bench, lake, database)
        sync(bench, config)
        connection.execute("CREATE INDEX ON t (serial); SET enable_seqscan = off")
        with agent(bench, config), ThreadPoolExecutor(1) as writer:
            for run in range(bench.runs + 1):
                serials = range(run * count, (run + 1) * count)
                writing = writer.submit(change, files, bench.scratch / "staging", serials, rate)
                seen, written = watch(connection, serials), writing.result()
                delays = sorted(end - start for start, end in zip(written, seen, strict=True))
                figures.append(delays[math.ceil(quantile * count) - 1])
                rates.append(count / (written[-1] - written[0] + 1 / rate))
    note = f"{statistics.median(rates[1:]):,.0f} files a second were written"
    return [duration(statistics.median(figures[1:])), "", "", note]


def idle(bench: Bench) -> Cells:
    return latency(bench, count=5 + min(bench.scaled(20), 20), rate=10, quantile=0.5)


def busy(bench: Bench) -> Cells:
    return latency(bench, count=min(bench.scaled(10_000), 10_000), rate=2000, quantile=0.99)
