"""What `--format jsonl` writes is JSON to a strict parser."""

import json

import pytest

from harness import Project


@pytest.mark.parametrize("kind", ["real", "double precision"])
def test_a_float_that_is_not_finite_is_written_as_a_string(project: Project, kind: str) -> None:
    sql = f"SELECT x::{kind} AS x FROM (VALUES ('NaN'), ('Infinity'), ('-Infinity'), ('1.5'), (NULL)) v (x)"
    ran = project.run("query", "--format", "jsonl", sql)
    assert ran.returncode == 0, ran.stderr
    assert [json.loads(line)["x"] for line in ran.stdout.splitlines()] == ["NaN", "Infinity", "-Infinity", 1.5, None]
