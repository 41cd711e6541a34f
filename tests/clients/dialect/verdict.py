"""Judges lakeview's outcome against PostgreSQL's, and reports the failures."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import pytest

from answers import BEYOND_THE_LAKE, Column, Outcome, alike
from dialect.case import Case, Expect
from dialect.tables import TABLES
from generated_sql import SEED

REFUSALS = ("0A000", "42883")
INVALID = "invalid case"

TEXT, TEXT_ARRAY, JSON, JSONB = 25, 1009, 114, 3802
# name, bpchar and varchar, and then their arrays.
SAME_TYPES = dict.fromkeys((19, 1042, 1043), TEXT) | dict.fromkeys((1003, 1014, 1015), TEXT_ARRAY)
JSON_COLUMNS = {name for table in TABLES for name, kind in table.columns.items() if kind == "JSON"}

INTERNALS = re.compile(
    r"""\b((Large)?Utf8(View)?|U?Int(8|16|32|64)|Float(16|32|64)|Decimal(32|64|128|256)|Date(32|64)|Time(32|64)
        |(Large|FixedSize)(Binary|List)|BinaryView|MonthDayNano|ScalarValue|DataType|[iuf](16|32|64|128)|usize|\w+Exec)\b
    | \b(Timestamp|Interval|Duration|List|Struct|Some|Literal|Column|Ident)(\(|\ \{)
    | \bArrow\b | (?i:datafusion|sqlparser|bug\ report|bug\ tracker|issue\ tracker|github\.com)""",
    re.VERBOSE,
)
# What in a generated query leads to a value or type that lakeview does not have.
KNOWN_LIMITS = re.compile(
    r"BC'|[iI]nfinity|NaN|::char\b|bpchar|\"char\"|timetz|::bit\b|::oid|\\[1-9]|\(\?[=!<]|\*\*\*|0001-01-01|400 years"
)


@dataclass(frozen=True)
class Difference:
    problem: str
    postgres: str
    lakeview: str


@dataclass(frozen=True)
class Failure:
    case: Case
    ways: list[str]
    difference: Difference


def is_refusal(outcome: Outcome) -> bool:
    return outcome.state in REFUSALS or bool(re.search(BEYOND_THE_LAKE, outcome.message))


def judge(case: Case, postgres: Outcome, lakeview: Outcome, *, through_view: bool = False) -> Difference | None:
    if is_invalid(case, postgres):
        problem = INVALID
    elif lakeview.state:
        problem = error_problem(case, postgres, lakeview)
    elif postgres.state:
        problem = "" if case.may_skip_a_bad_value() else "no error"
    elif case.expect is Expect.REFUSAL:
        problem = "not refused"
    else:
        return compare_rows(case, postgres, lakeview, through_view) or compare_columns(postgres, lakeview, through_view)
    return Difference(problem, str(postgres), f"{lakeview} {lakeview.advice}") if problem else None


def is_invalid(case: Case, postgres: Outcome) -> bool:
    """Whether PostgreSQL itself does other than the case says, so that a typing mistake cannot pass as a test."""
    if case.may_fail():
        return bool(postgres.state) and not postgres.state.startswith(("22", "0A", "54"))
    return bool(postgres.state) != (case.expect is Expect.ERROR)


def error_problem(case: Case, postgres: Outcome, lakeview: Outcome) -> str:
    """What is wrong with lakeview's error, if anything."""
    if lakeview.state.startswith(("08", "57", "XX")):
        return "crashed, stuck or internal error"
    if any(found[0] not in case.sql for found in INTERNALS.finditer(f"{lakeview.message} {lakeview.advice}")):
        return "message shows internals"
    if postgres.state:
        return ""
    if not is_refusal(lakeview):
        return "" if lakeview.state.startswith("22") and case.may_skip_a_bad_value() else "error"
    if case.expect is Expect.REFUSAL:
        matches = re.search(case.pattern, f"{lakeview.message} {lakeview.advice}", re.I)
        return "" if matches else f"refusal does not match /{case.pattern}/"
    if case.expect is Expect.ANSWER_OR_REFUSAL or (case.generated and meets_a_limit(case, lakeview)):
        return ""
    return "refused"


def meets_a_limit(case: Case, refusal: Outcome) -> bool:
    """Whether a generated query was refused for a value or type that lakeview is known not to have."""
    has_extremes = KNOWN_LIMITS.search(case.sql) or re.search(r"\bx(r|d|dt|ts)\b", case.sql)
    return bool(
        re.search(BEYOND_THE_LAKE, refusal.message) or (refusal.state == "0A000" and case.may_fail() and has_extremes)
    )


def compare_columns(postgres: Outcome, lakeview: Outcome, through_view: bool) -> Difference | None:
    def same_type(theirs: Column, ours: Column) -> bool:
        passed_on = through_view or theirs.from_table or theirs.name in JSON_COLUMNS
        if passed_on and theirs.type_oid in (JSON, JSONB) and ours.type_oid == TEXT:
            return True
        return SAME_TYPES.get(theirs.type_oid, theirs.type_oid) == SAME_TYPES.get(ours.type_oid, ours.type_oid)

    their_names = [column.name for column in postgres.columns]
    our_names = [column.name for column in lakeview.columns]
    if their_names != our_names:
        return Difference("column names", str(their_names), str(our_names))
    if not all(map(same_type, postgres.columns, lakeview.columns)):
        return Difference("type OIDs", str(postgres.types), str(lakeview.types))
    return None


def compare_rows(case: Case, postgres: Outcome, lakeview: Outcome, through_view: bool) -> Difference | None:
    # A view's ORDER BY binds no query that reads it.
    ordered = case.is_ordered() and not through_view
    their_rows = postgres.rows if ordered else sorted(postgres.rows, key=repr)
    our_rows = lakeview.rows if ordered else sorted(lakeview.rows, key=repr)
    # A column of another type may not hold numbers at all.
    comparisons = case.comparisons(len(postgres.columns))
    pairs = zip(comparisons, postgres.types, lakeview.types, strict=False)
    comparisons = "".join(how if one == other else "=" for how, one, other in pairs)
    for theirs, ours in itertools.zip_longest(their_rows, our_rows):
        if theirs is None or ours is None or not all(map(alike, theirs, ours, postgres.types, comparisons)):
            if len(their_rows) == len(our_rows):
                return Difference("wrong answer", str(theirs), str(ours))
            return Difference("wrong answer", f"{len(their_rows)} rows, {theirs}", f"{len(our_rows)} rows, {ours}")
    return None


def report(failures: list[Failure], total: int, notes: Sequence[str] = ()) -> None:
    """Fails the test if there are failures or notes, with all of them, grouped by what went wrong and in which ways."""
    groups: dict[str, list[str]] = {}
    for failure in failures:
        case = failure.case
        difference = failure.difference
        place = " ".join(filter(None, [case.origin, "" if case.time_zone == "UTC" else f"[{case.time_zone}]"]))
        entry = (
            f"{place} {case.sql}\n    postgres: {difference.postgres:.300}\n    lakeview: {difference.lakeview:.300}"
        )
        groups.setdefault(f"{difference.problem} ({', '.join(failure.ways)})", []).append(entry.strip())
    lines = [f"seed {SEED}: {len(failures)} failures in {total} queries", *notes]
    for heading, entries in sorted(groups.items()):
        # Several queries may have been shrunk to the same one.
        lines += [f"\n== {len(entries)} x {heading}", *dict.fromkeys(entries)]
    if failures or notes:
        pytest.fail("\n".join(lines), pytrace=False)
