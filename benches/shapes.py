"""Data that is laid out otherwise than in `core`. Each lake is one block of records, repeated to about 200 MB."""

import gzip
import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import core
import records
import tables
from engines import clickhouse, duck, duck_json, lakeview
from harness import COMPARISON, Bench, Cells, Group, Workload, compare
from lakes import Dataset, Writer, avro, json_array, line, members, view, write_parts
from records import Json
from tables import OBSERVATION, OBSERVATION_SUMS

BYTES = 200_000_000
FILES = 4
REPEATS = 10
PHRASES = ['say "yes"', "C:\\data\\lake", "one\ntwo", "a\tb", "Kraków", "山田", "🙂", "plain"]
ENVELOPE: Json = {
    "type": "record",
    "name": "EventData",
    "fields": [
        {"name": "SequenceNumber", "type": "long"},
        {"name": "EnqueuedTimeUtc", "type": "string"},
        {"name": "Body", "type": ["null", "bytes"]},
    ],
}

Line = Callable[[Random], bytes]


def block(make: Line, rng: Random, bench: Bench) -> list[bytes]:
    """Lines that, REPEATS times in each of FILES files, come to BYTES."""
    lines, room = [], bench.scaled(BYTES // FILES // REPEATS)
    while room > 0:
        lines.append(make(rng))
        room -= len(lines[-1])
    return lines


def write_files(root: Path, name: str, parts: list[bytes]) -> None:
    for n in range(FILES):
        write_parts(root / name.format(n), parts)


def json_lines(make: Line) -> Writer:
    return lambda root, rng, bench: write_files(root, "{}.ndjson", block(make, rng, bench) * REPEATS)


def observation(rng: Random) -> bytes:
    return line(records.observation(rng))


def shuffled(value: Any, rng: Random) -> Any:  # noqa: ANN401
    if isinstance(value, dict):
        return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}
    return [shuffled(element, rng) for element in value] if isinstance(value, list) else value


def write_gzip(root: Path, rng: Random, bench: Bench) -> None:
    text = b"".join(block(observation, rng, bench)) * REPEATS
    write_files(root, "{}.ndjson.gz", [gzip.compress(text, compresslevel=6, mtime=0)])


def write_array(root: Path, rng: Random, bench: Bench) -> None:
    elements = [json.loads(text) for text in block(observation, rng, bench)]
    write_parts(root / "all.json", json_array(elements, FILES * REPEATS))


def write_one_file(root: Path, rng: Random, bench: Bench) -> None:
    write_parts(root / "all.ndjson", block(observation, rng, bench) * FILES * REPEATS)


def write_deflate(root: Path, rng: Random, bench: Bench) -> None:
    orders = (records.order(rng) for _ in range(bench.scaled(1_000_000 // FILES // REPEATS)))
    write_files(root, "orders-{}.avro", avro(records.ORDER_SCHEMA, orders, "deflate", REPEATS))


def write_embedded(root: Path, rng: Random, bench: Bench) -> None:
    events = (
        {"SequenceNumber": n, "EnqueuedTimeUtc": records.instant(rng), "Body": body.rstrip()}
        for n, body in enumerate(block(observation, rng, bench))
    )
    write_files(root, "{}.avro", avro(ENVELOPE, events, "null", REPEATS))


def against_duckdb(dataset: Dataset, description: str, sums: str, rows: Callable[[Path], str]) -> Workload:
    def measure(bench: Bench) -> Cells:
        lake = dataset.lake(bench)
        engines = {"DuckDB": duck(sums, rows(lake.files / "*")), "lakeview": lakeview(bench, lake, sums)}
        return compare(engines, bench.runs)

    return Workload(dataset.name, description, measure)


def observations(name: str, description: str, write: Writer, form: str = "newline_delimited") -> Workload:
    rows = partial(tables.duck_observations, form=form)
    return against_duckdb(Dataset(name, view(OBSERVATION), write), description, OBSERVATION_SUMS, rows)


def flat(name: str, description: str, kinds: Iterable[tuple[str, Callable[[Random], object]]]) -> Workload:
    """Records with a member for each type and maker of values. All but ASCII is written as an escape."""
    fields = {f"field_{n}": kind for n, kind in enumerate(kinds)}
    types = {key: datatype for key, (datatype, _) in fields.items()}
    sums = ", ".join(f"sum(length({key}))" if types[key] == "VARCHAR" else f"sum({key})" for key in types)

    def record(rng: Random) -> bytes:
        return json.dumps({key: make(rng) for key, (_, make) in fields.items()}, separators=(",", ":")).encode() + b"\n"

    dataset = Dataset(name, view(members(**types)), json_lines(record))
    rows = partial(duck_json, form="newline_delimited", columns=types)
    return against_duckdb(dataset, description, f"count(*), {sums}", rows)


def embedded(bench: Bench) -> Cells:
    columns = [column._replace(accessor=column.accessor.replace("$", "$.Body")) for column in OBSERVATION]
    lake = Dataset("embedded", view(columns, embedded={"$.Body": "json"}), write_embedded).lake(bench)
    bodies = f"""SELECT JSONExtract(Body, 'Tuple({tables.CLICK_OBSERVATION})') r
        FROM file('{lake.files}/*.avro', Avro, 'Body String')"""
    peer = clickhouse(OBSERVATION_SUMS, tables.click_observations(bodies))
    return compare({"ClickHouse": peer, "lakeview": lakeview(bench, lake, OBSERVATION_SUMS)}, bench.runs)


INTEGER = ("BIGINT", lambda rng: rng.getrandbits(rng.randint(4, 32)))
PRICE = ("DOUBLE", lambda rng: rng.randrange(100_000) / 100)
FLOAT = ("DOUBLE", lambda rng: rng.uniform(0, 1000))
WORD = ("VARCHAR", lambda rng: f"w{rng.randrange(100_000)}")
ESCAPED = ("VARCHAR", lambda rng: " ".join(rng.choices(PHRASES, k=rng.randint(4, 16))))
REORDERED = json_lines(lambda rng: line(shuffled(records.observation(rng), rng)))
DEFLATE = Dataset("deflate", tables.ITEM_VIEW, write_deflate)

GROUP = Group(
    "shapes",
    COMPARISON,
    [
        observations("reordered", "Keys in changing order, 200 MB", REORDERED),
        flat("numbers", "24 numbers a record, 200 MB", [INTEGER, PRICE, FLOAT] * 8),
        flat("escapes", "Text with many escapes, 200 MB", [INTEGER, *[ESCAPED] * 4]),
        flat("wide", "200 columns, all read, 200 MB", [INTEGER, WORD, PRICE, WORD] * 50),
        observations("gzip", "4 gzip JSON Lines files, 200 MB unpacked", write_gzip),
        observations("array", "One top-level array, 200 MB", write_array, "array"),
        observations("one-file", "One JSON Lines file, 200 MB", write_one_file),
        Workload("deflate", "4 deflate Avro files, 1,000,000 orders", partial(core.items, DEFLATE)),
        Workload("embedded", "JSON inside an Avro body, 210 MB", embedded),
    ],
)
