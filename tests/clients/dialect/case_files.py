"""Reads the files of `tests/sql`, whose README has the format."""

from dataclasses import replace
from pathlib import Path

from dialect.case import Case, Expect
from harness import REPOSITORY

FILES = sorted((REPOSITORY / "tests/sql").glob("*.sql"))


def read(path: Path) -> list[Case]:
    cases = []
    marked = Case("")
    statement: list[str] = []
    for number, line in enumerate([*path.read_text().splitlines(), ""], start=1):
        if not line:
            assert not statement, f"{path.name}:{number - 1} does not end with a semicolon"
            marked = Case("")
        elif line.startswith("-- expect: "):
            words, _, pattern = line.removeprefix("-- expect: ").partition(" matching ")
            marked = replace(marked, expect=Expect(words), pattern=pattern)
            assert bool(pattern) == (marked.expect is Expect.REFUSAL), f"{path.name}:{number}: a refusal has a pattern"
        elif line.startswith("-- time zone: "):
            marked = replace(marked, time_zone=line.removeprefix("-- time zone: "))
        elif not line.startswith("--"):
            statement.append(line.strip())
            if line.endswith(";"):
                origin = f"{path.name}:{number - len(statement) + 1}"
                cases.append(replace(marked, sql=" ".join(statement).removesuffix(";"), origin=origin))
                statement = []
    return cases
