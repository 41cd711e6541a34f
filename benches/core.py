"""The lakes that lakeview is mainly meant for, against DuckDB, ClickHouse and Polars."""

from collections.abc import Callable
from pathlib import Path
from random import Random

import orjson
import polars as pl

import records
import tables
from engines import clickhouse, duck, duck_json, lakeview, process, query_command
from harness import COMPARISON, Answer, Bench, Cells, Engine, Group, Workload, answering, compare, numbers
from lakes import Dataset, avro, line, place, view, write_parts
from servers import blob_server
from tables import ITEM_SUMS, OBSERVATION, OBSERVATION_SUMS, PATIENT_SUMS


def write_indented(path: Path, record: records.Json) -> None:
    place(path).write_bytes(orjson.dumps(record, option=orjson.OPT_INDENT_2))


def write_small(root: Path, rng: Random, bench: Bench) -> None:
    for n in range(bench.scaled(100_000)):
        write_indented(root / f"{n % 10}/{n // 10 % 10}/patient-{n}.json", records.patient(rng))


def write_lines(root: Path, rng: Random, bench: Bench) -> None:
    for n in range(4):
        lines = (line(records.observation(rng)) for _ in range(bench.scaled(200_000)))
        write_parts(root / f"observation-{n}.ndjson", lines)


def write_bundles(root: Path, rng: Random, bench: Bench) -> None:
    for n in range(bench.scaled(500)):
        write_indented(root / f"bundle-{n}.json", records.bundle(rng))


def write_orders(root: Path, rng: Random, bench: Bench) -> None:
    for n in range(8):
        orders = (records.order(rng) for _ in range(bench.scaled(125_000)))
        write_parts(root / f"orders-{n}.avro", avro(records.ORDER_SCHEMA, orders, "snappy"))


SMALL = Dataset("small", view(tables.PATIENT, namefilter=r"patient.*\.json"), write_small)
LINES = Dataset("lines", view(OBSERVATION, namefilter=r"observation.*\.ndjson"), write_lines)
BUNDLES = Dataset(
    "bundles",
    view(OBSERVATION, "$.entry[?@.resource.resourceType == 'Observation'].resource", namefilter=r"bundle.*\.json"),
    write_bundles,
)
ORDERS = Dataset("avro", tables.ITEM_VIEW, write_orders)


def click_tuples(fields: str, table: str) -> str:
    return f"SELECT CAST(tuple(*), 'Tuple({fields})') r FROM {table}"


def clickhouses(sums: str, rows: Callable[[str], str], files: Path, form: str, fields: str) -> dict[str, Engine]:
    """ClickHouse's two ways to read JSON, of which either may be the faster."""
    typed = click_tuples(fields, f"file('{files}', JSONEachRow, '{fields}')")
    extracted = f"SELECT JSONExtract(json, 'Tuple({fields})') r FROM file('{files}', {form}, 'json String')"
    return {"ClickHouse": clickhouse(sums, rows(typed)), "ClickHouse JSONExtract": clickhouse(sums, rows(extracted))}


def polars_observations(files: Path) -> Answer:
    schema = pl.Schema(
        {
            "id": pl.String(),
            "subject": pl.Struct({"reference": pl.String}),
            "code": pl.Struct({"coding": pl.List(pl.Struct({"code": pl.String}))}),
            "effectiveDateTime": pl.String(),
            "valueQuantity": pl.Struct({"value": pl.Float64}),
        }
    )
    frame = pl.scan_ndjson(str(files), schema=schema).select(
        pl.len(),
        pl.col("id").str.len_bytes().sum(),
        pl.col("subject").struct["reference"].str.len_bytes().sum(),
        pl.col("code").struct["coding"].list.first().struct["code"].str.len_bytes().sum(),
        pl.col("effectiveDateTime").str.to_datetime("%Y-%m-%dT%H:%M:%SZ").dt.hour().cast(pl.Int64).sum(),
        pl.col("valueQuantity").struct["value"].sum(),
    )
    return numbers(frame.collect(engine="streaming").row(0))


def small(bench: Bench) -> Cells:
    lake = SMALL.lake(bench)
    files = lake.files / "*/*/*.json"
    engines = {
        "DuckDB": duck(PATIENT_SUMS, tables.duck_patients(files)),
        **clickhouses(PATIENT_SUMS, tables.click_patients, files, "RawBLOB", tables.CLICK_PATIENT),
        "lakeview": lakeview(bench, lake, PATIENT_SUMS),
    }
    return compare(engines, bench.runs)


def lines(bench: Bench) -> Cells:
    lake = LINES.lake(bench)
    files = lake.files / "*.ndjson"
    engines = {
        "DuckDB": duck(OBSERVATION_SUMS, tables.duck_observations(files)),
        **clickhouses(OBSERVATION_SUMS, tables.click_observations, files, "LineAsString", tables.CLICK_OBSERVATION),
        "Polars": answering(lambda: polars_observations(files)),
        "lakeview": lakeview(bench, lake, OBSERVATION_SUMS),
    }
    return compare(engines, bench.runs)


def bundles(bench: Bench) -> Cells:
    lake = BUNDLES.lake(bench)
    files, wanted = lake.files / "*.json", "WHERE r.resourceType = 'Observation'"
    duck_entry = {"entry": f"STRUCT(resource STRUCT(resourceType VARCHAR, {tables.DUCK_OBSERVATION}))[]"}
    duck_resources = f"SELECT unnest(entry).resource r {duck_json(files, 'unstructured', duck_entry)}"
    click_entry = f"entry Array(Tuple(resource Tuple(resourceType String, {tables.CLICK_OBSERVATION})))"

    def click_rows(source: str) -> str:
        resources = f"SELECT arrayJoin(b.entry).resource r FROM (SELECT r b FROM ({source}))"
        return f"{tables.click_observations(resources)} {wanted}"

    engines = {
        "DuckDB": duck(OBSERVATION_SUMS, f"SELECT {tables.DUCK_OBSERVATION_COLUMNS} FROM ({duck_resources}) {wanted}"),
        **clickhouses(OBSERVATION_SUMS, click_rows, files, "RawBLOB", click_entry),
        "lakeview": lakeview(bench, lake, OBSERVATION_SUMS),
    }
    return compare(engines, bench.runs)


def items(dataset: Dataset, bench: Bench) -> Cells:
    """DuckDB stays out, as it reads Avro only by a downloaded extension."""
    lake = dataset.lake(bench)
    peer = clickhouse(ITEM_SUMS, tables.click_items(lake.files))
    return compare({"ClickHouse": peer, "lakeview": lakeview(bench, lake, ITEM_SUMS)}, bench.runs)


def remote(bench: Bench) -> Cells:
    lake, fields = SMALL.lake(bench), tables.CLICK_PATIENT
    with blob_server(lake.files) as connection:
        blobs = f"azureBlobStorage('{connection}', 'lake', '0/*/*.json', 'JSONEachRow', 'none', '{fields}')"
        rows = tables.click_patients(click_tuples(fields, blobs))
        command = query_command(bench, lake, f"SELECT {PATIENT_SUMS} FROM t", url="az://lake/0")
        engines = {
            "ClickHouse": clickhouse(PATIENT_SUMS, rows, "SETTINGS max_threads = 128"),
            "lakeview": process(command, {"AZURE_STORAGE_CONNECTION_STRING": connection}),
        }
        return compare(engines, bench.runs)


GROUP = Group(
    "core",
    COMPARISON,
    [
        Workload("small", "100,000 indented one-patient files, 180 MB", small),
        Workload("lines", "4 JSON Lines files, 590 MB", lines),
        Workload("bundles", "500 indented FHIR bundles, 360 MB; a filter in `from`", bundles),
        Workload(
            "avro", "8 snappy Avro files, 1,000,000 orders; a row for each item", lambda bench: items(ORDERS, bench)
        ),
        Workload("remote", "10,000 small files from a mock of Blob Storage, 15 ms a request", remote),
    ],
)
