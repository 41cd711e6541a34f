from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Postgres, Project, start_postgres
from mounts import Mounts


@pytest.fixture
def project(tmp_path: Path) -> Iterator[Project]:
    with Project(tmp_path) as project:
        yield project


@pytest.fixture
def mounts(project: Project) -> Iterator[Mounts]:
    with Mounts(project) as mounts:
        yield mounts


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    with start_postgres() as server:
        yield server
