"""The tables that both sides hold."""

import json
import random
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import psycopg

import generated_sql
from harness import Project, view

POSTGRES_TYPES = {"DECIMAL": "numeric(38,18)", "DOUBLE": "float8", "VARBINARY": "bytea"}
# Two files a table, so that partial results have to be merged.
FILES = 2

REPEATED_KEYS = '{"a":1,"a":3,"b":"last","d":{"e":1,"e":2}}'
ESCAPES = r'{"b":"q\"\\\n\té\u00e9\/\ud83d\ude00","a\"b":0,"":"empty","c":[]}'
# What a view's JSON column makes of them.
COMPACTED = {
    REPEATED_KEYS: '{"a":3,"b":"last","d":{"e":2}}',
    ESCAPES: r'{"b":"q\"\\\n\téé/😀","a\"b":0,"":"empty","c":[]}',
}


@dataclass(frozen=True)
class Table:
    name: str
    # By name, the type as a view spells it.
    columns: dict[str, str]
    # A JSON column's value is its text in the file.
    rows: list[tuple[Any, ...]]

    def write(self, project: Project) -> None:
        project.write(f"views/{self.name}.view", view(self.columns, namefilter=rf"{self.name}\d\.json"))
        for n in range(FILES):
            project.write(f"lake/{self.name}{n}.json", "".join(map(self._document, self.rows[n::FILES])))

    def _document(self, row: tuple[Any, ...]) -> str:
        members = [
            f'"{name}":{value if kind == "JSON" else json.dumps(value)}'
            for (name, kind), value in zip(self.columns.items(), row, strict=True)
            if value is not None
        ]
        return "{" + ",".join(members) + "}\n"

    def create(self, database: psycopg.Connection[Any], *, backwards: bool) -> None:
        columns = ", ".join(f"{name} {POSTGRES_TYPES.get(kind, kind)}" for name, kind in self.columns.items())
        database.execute(f"CREATE TABLE {self.name} ({columns}, _file text, _row bigint)")
        values = ", ".join("decode(%s, 'base64')" if kind == "VARBINARY" else "%s" for kind in self.columns.values())
        rows = [
            [*map(as_text, row, self.columns.values()), f"{self.name}{n % FILES}.json", n // FILES]
            for n, row in enumerate(self.rows)
        ]
        insert = f"INSERT INTO {self.name} VALUES ({values}, %s, %s)"
        database.cursor().executemany(insert, rows[::-1] if backwards else rows)
        database.execute(f"ANALYZE {self.name}")


def as_text(value: object, kind: str) -> str | None:
    if value is None:
        return None
    return COMPACTED.get(str(value), str(value)) if kind == "JSON" else str(value)


def wide(name: str) -> Table:
    """A column of each type. The rows depend on the seed."""
    rows = generated_sql.table(generated_sql.SEED + name)
    return Table(name, generated_sql.TYPES, [tuple(row[column] for column in generated_sql.TYPES) for row in rows])


def small(name: str, keys: str, values: str, words: str) -> Table:
    """Each character is one row's value, and a dot is NULL."""
    rows = [
        (n, None if key == "." else int(key), None if value == "." else int(value), None if word == "." else word)
        for n, (key, value, word) in enumerate(zip(keys, values, words, strict=True), start=1)
    ]
    return Table(name, {"id": "INTEGER", "k": "INTEGER", "v": "INTEGER", "t": "TEXT"}, rows)


def documents() -> Table:
    objects = [
        '{"a":1,"b":"x","c":[1,2,3],"d":{"e":{"f":true}}}',
        '{"b":"y","a":2.50,"c":[[1,2],[3,[4]],[]],"d":null}',
        REPEATED_KEYS,
        ESCAPES,
        '{"a":123456789012345678901234567890,"b":"1e2","c":[1e2,-0.0,0.10,1E-7]}',
        '{"a":null,"b":null,"c":[null,{"a":1},"s",false],"0":"zero"}',
        "{}",
        None,
    ]
    arrays = ["[1,2,2]", '[{"a":1},{"a":2,"b":[3]}]', "[]", '["x",null,"é"]', "[[1],[2,[3]]]", None, "[null]", "[1.0]"]
    anything = ['"text"', "42", "true", "1.50", '{"a":null}', "[null,0]", None, '""']
    # Only text can hold JSON that is not compact, or a null at the top.
    texts = [REPEATED_KEYS, ESCAPES, ' { "c" : [ 1 , 2.0 ] ,\n"a" : { } } ', "null", None, "[ ]", "1E+2", '"\\u0041"']
    rows = list(zip(range(1, len(objects) + 1), objects, arrays, anything, texts, strict=True))
    return Table("doc", {"id": "INTEGER", "obj": "JSON", "arr": "JSON", "val": "JSON", "raw": "TEXT"}, rows)


def clinic() -> list[Table]:
    """People and their visits, for the queries of an analyst. The last two people have no visit."""
    chance = random.Random(0)

    def moment(year: int, days: int) -> datetime:
        return datetime(year, 1, 1) + timedelta(seconds=chance.randrange(days * 86400))

    people = []
    for n in range(1, 13):
        city = chance.choice(["Oslo", "Lima", "São Paulo"])
        record = {"sex": "fm"[n % 2], "homes": [{"city": city}], "tags": [{"code": c} for c in "abc"[: n % 4]]}
        name = f"{chance.choice(['ann', 'Bo', 'éva'])} {chance.choice(['o’hara', 'van-dyke', 'LI'])}{n}"
        died = str(moment(2024, 300)) if n % 5 == 0 else None
        compact = json.dumps(record, separators=(",", ":"), ensure_ascii=False)
        people.append((n, name, None if n % 6 == 0 else city, str(moment(1940, 25_000).date()), died, compact))

    reasons = ["Flu (infection)", "Broken arm (injury)", "Check-up", "Ear infection (infection)", None]
    visits = []
    for n in range(1, 61):
        began = moment(2023, 500)
        length = timedelta(seconds=chance.randrange(chance.choice([7200, 800_000])))
        ended = None if n % 11 == 0 else str(began + length)
        cost = None if n % 7 == 0 else f"{chance.randrange(100, 90_000) / 100:.2f}"
        person = None if n % 29 == 0 else chance.randint(1, 10)
        visits.append(
            (n, person, chance.choice(["day", "ward", "ER"]), chance.choice(reasons), str(began), ended, cost)
        )

    person_columns = {"id": "INTEGER", "name": "TEXT", "city": "VARCHAR(20)", "born": "DATE", "died": "TIMESTAMP"}
    visit_columns = {"id": "INTEGER", "person_id": "INTEGER", "kind": "TEXT", "reason": "TEXT"}
    return [
        Table("person", person_columns | {"record": "JSON"}, people),
        Table("visit", visit_columns | {"began": "TIMESTAMP", "ended": "TIMESTAMP", "cost": "DECIMAL(12,2)"}, visits),
    ]


TABLES = [
    wide("a"),
    wide("b"),
    small("p", "11223..451", "11.2.3.021", "aab.Bc.ada"),
    small("q", "1112..36", "112.3..0", "aab.c.Be"),
    small("r", "122.47", "12.35.", "ab..aB"),
    documents(),
    *clinic(),
]
