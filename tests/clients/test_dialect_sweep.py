"""Whatever of PostgreSQL's catalog lakeview answers, it answers as PostgreSQL does, and the docs list just that.

LAKEVIEW_SEED chooses the arguments, and LAKEVIEW_QUERIES scales how many are tried.
"""

from collections.abc import Iterator
from contextlib import closing

import pytest

from dialect import case_files, documented, servers, signatures
from dialect.case import Case, Expect
from dialect.rig import PLAIN
from dialect.servers import Client
from dialect.signatures import Signature
from dialect.sweep import Sweep
from dialect.verdict import Failure, judge, report
from harness import Postgres


@pytest.fixture(scope="module")
def reference(postgres: Postgres) -> Iterator[Client]:
    with closing(servers.reference(postgres)) as client:
        yield client


@pytest.fixture(scope="module")
def lakeview() -> Iterator[Client]:
    with servers.agent() as client:
        yield client


def sweep_of(reference: Client, lakeview: Client, calls: list[Signature]) -> Sweep:
    sweep = Sweep(reference, lakeview)
    for signature in calls:
        sweep.check(signature)
    assert sweep.answered
    return sweep


def test_functions_agree_or_are_refused_as_documented(reference: Client, lakeview: Client) -> None:
    sweep = sweep_of(reference, lakeview, signatures.functions(reference))
    known = signatures.catalog(reference, "SELECT proname FROM pg_proc WHERE provolatile <> 'v'")
    in_scope = {name for (name,) in known if not signatures.OUT_OF_SCOPE.fullmatch(name)}
    report(sweep.failures, sweep.queries, faults_of_the_docs(sweep, documented.names("Functions") & in_scope))


def test_operators_agree_or_are_refused_as_documented(reference: Client, lakeview: Client) -> None:
    sweep = sweep_of(reference, lakeview, signatures.operators(reference))
    known = {name for (name,) in signatures.catalog(reference, "SELECT oprname FROM pg_operator")}
    report(sweep.failures, sweep.queries, faults_of_the_docs(sweep, documented.names("Operators") & known))


def test_casts_agree_or_are_refused(reference: Client, lakeview: Client) -> None:
    sweep = sweep_of(reference, lakeview, signatures.casts())
    report(sweep.failures, sweep.queries)


def faults_of_the_docs(sweep: Sweep, listed: set[str]) -> list[str]:
    faults = {
        "answered, but not in the docs": sweep.answered - listed,
        # Some are answered only in FROM, or by syntax of their own.
        "in the docs, but not answered": {
            name for name in (listed & sweep.tried) - sweep.answered if not is_held_by_a_case(name)
        },
        # Some take only rows, or other types that have no samples.
        "in the docs, but neither in the sweep nor in a case that must be answered": {
            name for name in listed - sweep.tried if not is_held_by_a_case(name)
        },
    }
    return [f"{fault}: {' '.join(sorted(names))}" for fault, names in faults.items() if names]


def is_held_by_a_case(name: str) -> bool:
    cases = (case for path in case_files.FILES for case in case_files.read(path) if case.expect is Expect.ANSWER)
    return any(f" {name}(" in case.sql or f" {name} " in case.sql.lower() for case in cases)


def test_what_the_docs_call_refused_is_valid_and_refused(reference: Client, lakeview: Client) -> None:
    cases = [Case(sql, Expect.REFUSAL) for sql in documented.refused_statements()]
    assert cases
    verdicts = [(case, judge(case, reference.run(case.sql), lakeview.run(case.sql))) for case in cases]
    report([Failure(case, [PLAIN], difference) for case, difference in verdicts if difference], len(cases))
