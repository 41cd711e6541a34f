"""Changes the lake, and keeps the model of what each table must hold."""

import itertools
import json
from collections import Counter
from collections.abc import Iterable
from random import Random
from typing import Any, NamedTuple

from event_grid import Event, Events
from harness import view

from .courier import Courier, NoCourier
from .disks import Disks
from .storage import Blobs

ROOT = "lake/"
COLUMNS = {"version": "BIGINT", "total": "INTEGER", "place": "INTEGER", "note": "TEXT"}
EDITIONS = ("first", "second")
WEIGHTS = {"create": 30, "empty": 5, "overwrite": 30, "broken": 2, "nul": 1, "delete": 10, "rename": 10}
WEIGHTS |= {"directory rename": 1.5, "directory delete": 1}


def view_of(edition: str) -> dict[str, Any]:
    """The editions have the same columns, and fill one of them differently."""
    written = view(COLUMNS)
    written["columns"].append({"accessor": f"$.{edition}", "alias": "edition", "datatype": "TEXT"})
    return written


class File(NamedTuple):
    """Versions rise throughout the lake. A flaw, which is `broken` or `nul`, is in the last row."""

    version: int
    total: int
    flaw: str | None = None
    padding: int = 0

    def rows(self) -> list[tuple[int, int, int, str]]:
        notes = [f"{self.version}.{place}" + "x" * (self.padding // self.total) for place in range(self.total)]
        if self.flaw == "nul":
            notes[-1] += "\0"
        return [(self.version, self.total, place, note) for place, note in enumerate(notes)]

    def content(self) -> bytes:
        documents = (dict(zip(COLUMNS, row, strict=True)) | {name: name for name in EDITIONS} for row in self.rows())
        text = "\n".join(map(json.dumps, documents)).encode()
        return text[:-5] if self.flaw == "broken" else text


class Lake:
    """It stays at about `size` files."""

    def __init__(self, blobs: Blobs | Disks, courier: Courier | NoCourier, random: Random, size: int) -> None:
        self._blobs, self._courier, self._random, self.size = blobs, courier, random, size
        self._numbers = itertools.count(1)
        self._events = [Events(blobs.name, cloud_events=schema) for schema in (False, True)]
        self._deleted: list[str] = []
        self._unfinished: list[str] = []
        self.files: dict[str, File] = {}
        # The paths whose last change only a listing can find.
        self.unannounced: set[str] = set()
        self.changes: Counter[str] = Counter()

    def write(
        self, kind: str, path: str, *, flaw: str | None = None, lost: bool | None = None, padding: int = 0
    ) -> None:
        before = self.files[path].total if path in self.files else 0
        total = 0 if kind == "empty" else self._random.choice([n for n in (1, 2, 3, 4, 5, 7, 30) if n != before])
        self._put(path, File(next(self._numbers), total, flaw, padding))
        self._announce(kind, self._schema().created(ROOT + path), [path], lost)
        if flaw or not total:
            self._unfinished.append(path)

    def delete(self, path: str, *, lost: bool | None = None) -> None:
        self._remove(path)
        self._deleted.append(path)
        self._announce("delete", self._schema().deleted(ROOT + path), [path], lost)

    def new_path(self) -> str:
        """In the directory of another file, or in a new one."""
        is_beside = self.files and self._random.random() < 0.8
        directory = self._any().partition("/")[0] if is_beside else f"d{next(self._numbers)}"
        return f"{directory}/{self._random.choice(['f', 'f', 'a b', 'ü', 'below/f'])}{next(self._numbers)}.json"

    def sound_files(self, count: int) -> list[str]:
        """Files that have rows, and whose last change was announced."""
        sound = [path for path, file in self.files.items() if file.total and not file.flaw]
        return self._random.sample([path for path in sound if path not in self.unannounced], count)

    def change(self) -> None:
        """One random change."""
        weights = WEIGHTS | {"mend": 12 * bool(self._unfinished)}
        weights |= {"create": 0, "empty": 0} if len(self.files) >= self.size else {}
        [kind] = self._random.choices(list(weights), list(weights.values()))
        match kind if len(self.files) > self.size / 2 else "create":
            case "create" if self._deleted and self._random.random() < 0.3:
                self.write("create", self._deleted.pop())
            case "create":
                self.write("create", self.new_path())
            case "empty":
                self.write(kind, self.new_path())
            case "overwrite":
                self.write(kind, self._any())
            case "broken" | "nul":
                self.write(kind, self._any(), flaw=kind)
            case "mend":
                self._mend(self._unfinished.pop(0))
            case "delete":
                self.delete(self._any())
            case "rename":
                self._rename(self._any(), self.new_path())
            case _:
                self._change_directory(kind, self._any().partition("/")[0])

    def add_or_overwrite(self) -> None:
        """One random change that removes no row."""
        if self._random.random() < 0.2:
            self.write("create", self.new_path())
        else:
            self.write("overwrite", self._any())

    def mend_all(self) -> None:
        while self._unfinished:
            self._mend(self._unfinished.pop())

    def _mend(self, path: str) -> None:
        if (file := self.files.get(path)) and (file.flaw or not file.total):
            self.write("mend" if file.flaw else "fill", path)

    def _rename(self, old: str, new: str) -> None:
        self._move(old, new)
        self._announce("rename", self._schema().renamed(ROOT + old, ROOT + new), [old, new])

    def _change_directory(self, kind: str, old: str) -> None:
        inside, new = [path for path in self.files if path.startswith(f"{old}/")], f"d{next(self._numbers)}"
        # Removing much of the lake at once could rightly be taken for a mass delete.
        if len(inside) > self.size / 5:
            return
        if kind == "directory delete":
            for path in inside:
                self._remove(path)
            self._announce(kind, self._schema().directory_deleted(ROOT + old), inside)
        else:
            moved = [self._move(path, new + path.removeprefix(old)) for path in inside]
            self._announce(kind, self._schema().directory_renamed(ROOT + old, ROOT + new), inside + moved)

    def _move(self, old: str, new: str) -> str:
        self._put(new, self.files[old])
        self._remove(old)
        if old in self._unfinished:
            self._unfinished.append(new)
        return new

    def _put(self, path: str, file: File) -> None:
        self._blobs.put(ROOT + path, file.content())
        self.files[path] = file

    def _remove(self, path: str) -> None:
        self._blobs.delete(ROOT + path)
        del self.files[path]

    def _any(self) -> str:
        return next(itertools.islice(self.files, self._random.randrange(len(self.files)), None))

    def _schema(self) -> Events:
        return self._random.choice(self._events)

    def _announce(self, kind: str, event: Event, paths: Iterable[str], lost: bool | None = None) -> None:
        self.changes[kind] += 1
        if self._courier.post(event, lost=lost):
            self.unannounced.difference_update(paths)
        else:
            self.unannounced.update(paths)
