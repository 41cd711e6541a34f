"""Lakes that are generated when first needed, and the means to write their files."""

import io
import json
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

import fastavro
import orjson

from harness import Bench
from records import Json

AVRO_SYNC = b"lakeview-benches"


class Column(NamedTuple):
    accessor: str
    alias: str
    datatype: str


Writer = Callable[[Path, Random, Bench], None]


class Lake(NamedTuple):
    """A directory of files, and a directory that holds their one view, `t`."""

    files: Path
    views: Path


@dataclass(frozen=True)
class Dataset:
    name: str
    view: Json
    write: Writer

    def lake(self, bench: Bench) -> Lake:
        """The files get their final name only when complete, so an interrupted run leaves nothing half made."""
        root = bench.data / f"scale-{bench.scale:g}" / self.name
        if not (root / "files").exists():
            shutil.rmtree(root, ignore_errors=True)
            (root / "part").mkdir(parents=True)
            self.write(root / "part", Random(1), bench)
            (root / "part").rename(root / "files")
        return with_view(root, self.view)


def with_view(root: Path, definition: Json) -> Lake:
    place(root / "views/t.view").write_text(json.dumps(definition, indent=2))
    return Lake(root / "files", root / "views")


def view(columns: Iterable[Column], rows: str = "$", **keys: object) -> Json:
    return {"from": rows, "columns": [column._asdict() for column in columns], **keys}


def members(**datatypes: str) -> list[Column]:
    """Columns that are named as the members which they read."""
    return [Column(f"$.{name}", name, datatype) for name, datatype in datatypes.items()]


def place(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def line(record: Json) -> bytes:
    return orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)


def write_parts(path: Path, parts: Iterable[bytes]) -> None:
    with path.open("wb") as out:
        out.writelines(parts)


def json_array(elements: Sequence[Json], times: int) -> list[bytes]:
    """The parts of an array that holds the elements so many times over."""
    block = b",".join(map(orjson.dumps, elements))
    return [b"[", block, *[b"," + block] * (times - 1), b"]"]


def avro(schema: Json, records: Iterable[Json], codec: str, times: int = 1) -> list[bytes]:
    """The parts of an Avro container that holds the records so many times over."""
    out = io.BytesIO()
    fastavro.writer(out, schema, records, codec=codec, sync_interval=64_000, sync_marker=AVRO_SYNC)
    header, sync, blocks = out.getvalue().partition(AVRO_SYNC)
    return [header, sync, *[blocks] * times]
