"""What a server answers to a query, and when two values count as the same."""

import math
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import psycopg

# Values that PostgreSQL has and no view does. The docs say that they are errors.
BEYOND_THE_LAKE = (
    "outside the years 1 to 9999|is no finite number| BC'|more than 1,000 digits|; write it like|; write one like"
)

NUMERIC, REAL, DOUBLE = 1700, 700, 701
# For sums in any order of the rows, which may cancel.
WIDE_TOLERANCES = {REAL: 1e-4, DOUBLE: 1e-7}
# For what differs in its last digits from one maths library to another.
NARROW_TOLERANCES = {REAL: 1e-5, DOUBLE: 1e-11}

type Row = tuple[str | None, ...]


@dataclass(frozen=True)
class Column:
    name: str
    type_oid: int
    # Whether it is a table's column, passed on unchanged.
    from_table: bool


@dataclass
class Outcome:
    """Rows as PostgreSQL's output text, or an error with its SQLSTATE."""

    rows: list[Row] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    state: str = ""
    message: str = ""
    # The error's detail and hint.
    advice: str = ""

    @property
    def types(self) -> list[int]:
        return [column.type_oid for column in self.columns]

    def __str__(self) -> str:
        return f"{self.state} {self.message}" if self.state else f"{len(self.rows)} rows, {self.rows[:2]}"


def run(connection: psycopg.Connection[Any], sql: str) -> Outcome:
    """Raises only if the connection is lost."""
    try:
        result = connection.execute(sql.encode(), prepare=False).pgresult
    except psycopg.Error as error:
        if not error.sqlstate:
            raise
        message = " ".join(str(error.diag.message_primary).split())
        advice = " ".join(filter(None, [error.diag.message_detail, error.diag.message_hint]))
        return Outcome(state=error.sqlstate, message=message, advice=advice)
    assert result
    places = range(result.nfields)
    values = ([result.get_value(row, n) for n in places] for row in range(result.ntuples))
    rows = [tuple(None if value is None else value.decode() for value in row) for row in values]
    columns = [Column((result.fname(n) or b"").decode(), result.ftype(n), bool(result.ftable(n))) for n in places]
    return Outcome(rows, columns)


def alike(one: str | None, other: str | None, type_oid: int, compare: str) -> bool:
    """`compare` is = for the same text, v for the same number, ~ for a wide tolerance, or n for a narrow one."""
    if one == other or one is None or other is None or compare == "=":
        return one == other
    if compare == "v":
        return type_oid in (NUMERIC, REAL, DOUBLE) and Decimal(one) == Decimal(other)
    if type_oid not in (REAL, DOUBLE):
        return False
    if compare == "~":
        tolerance = WIDE_TOLERANCES[type_oid]
        return math.isclose(float(one), float(other), rel_tol=tolerance, abs_tol=10 * tolerance)
    tolerance = NARROW_TOLERANCES[type_oid]
    return math.isclose(float(one), float(other), rel_tol=tolerance, abs_tol=tolerance / 100)
