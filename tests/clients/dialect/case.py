"""A query, and what is expected of it."""

import re
from dataclasses import dataclass
from enum import Enum

from dialect.tables import TABLES
from generated_sql import Query

TABLE_NAME = re.compile(rf"(\b(FROM|JOIN|TABLE) \(*|\bFROM [\w ]+, )({'|'.join(t.name for t in TABLES)})\b", re.I)
# Float results that depend on the order of the rows, or on the maths library.
INEXACT = re.compile(
    r"""\b(sum|avg|stddev\w*|var\w+|corr|covar_\w+|regr_\w+|a?(sin|cos|tan|cot)[dh]?|atan2d?|erfc?|l?gamma
        |exp|ln|log|log10|pow|power|cbrt)"?\( | \^ | \|\|/""",
    re.VERBOSE,
)


class Expect(Enum):
    """The values are the words of the case files."""

    ANSWER = "answer"
    ERROR = "error"
    ANSWER_OR_REFUSAL = "answer or refusal"
    REFUSAL = "refusal"


@dataclass(frozen=True)
class Case:
    sql: str
    expect: Expect = Expect.ANSWER
    # What the message of a refusal must match.
    pattern: str = ""
    time_zone: str = "UTC"
    # Where a report says that it is from.
    origin: str = ""
    # What it was generated from, by which it can be shrunk.
    generated: Query | None = None

    def reads_a_table(self) -> bool:
        return bool(TABLE_NAME.search(self.sql))

    def is_ordered(self) -> bool:
        """Whether the outermost query has ORDER BY."""
        outermost = re.sub(r"'[^']*'", "", self.sql)
        while (shorter := re.sub(r"\([^()]*\)", "", outermost)) != outermost:
            outermost = shorter
        return "ORDER BY" in outermost.upper()

    def comparisons(self, columns: int) -> str:
        """For each column, how `answers.alike` compares it."""
        chosen = self.generated.compare if self.generated else ""
        return chosen.ljust(columns, "n" if INEXACT.search(self.sql) else "=")

    def may_fail(self) -> bool:
        """Whether PostgreSQL may answer it or fail, as with a generated expression on extreme values."""
        return self.generated is not None and not self.generated.infallible

    def may_skip_a_bad_value(self) -> bool:
        """Where the order of evaluation is free, one side may meet an error that the other never does."""
        free = r"\b(AND|OR|JOIN|LIMIT|FETCH|EXISTS|CASE|IN|ANY|ALL|HAVING|FILTER|NULL|OVERLAPS)\b|\(SELECT|a\.id < 0"
        return self.may_fail() and bool(re.search(free, self.sql))
