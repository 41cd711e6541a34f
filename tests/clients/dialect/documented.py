"""What docs/queries.md says of the dialect."""

import re

from harness import REPOSITORY


def table_rows(heading: str) -> list[list[str]]:
    """The cells of the tables in a section, without their headers."""
    text = (REPOSITORY / "docs/queries.md").read_text()
    section = re.search(rf"(?ms)^## {heading}\n(.*?)(?=^## |\Z)", text)
    tables = re.findall(r"(?m)(?:^\|.*\n?)+", section[1] if section else "")
    lines = [line for table in tables for line in table.splitlines()[2:]]
    return [[cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def names(heading: str) -> set[str]:
    """All that is in backticks in the section's tables."""
    return {name for row in table_rows(heading) for cell in row for name in re.findall(r"`([^`]+)`", cell)}


def refused_statements() -> list[str]:
    statements = []
    for first, *_ in table_rows("Refused"):
        found = re.findall(r"`([^`]+)`", first)
        assert found, f"{first} is no statement in backticks"
        statements += found
    return statements
