"""A local lake on two disks that can be unmounted. The writer reaches them all the same."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness import Project
from mounts import Mounts

ANNEX = "annex/"
# The directory behind each mount point, the outer one first.
DISKS = {"lake/": "disks/main/", f"lake/{ANNEX}": "disks/annex/"}


class Disks:
    """Paths are below the project, as the agent sees them."""

    name = "disks"

    def __init__(self, project: Project, mounts: Mounts) -> None:
        self._project, self._mounts = project, mounts
        self._mount_below("lake/")

    def put(self, path: str, content: bytes) -> None:
        self._project.write(self._on_disk(path), content)

    def delete(self, path: str) -> None:
        (self._project.directory / self._on_disk(path)).unlink()

    @contextmanager
    def unmounted(self, point: str) -> Iterator[None]:
        """What is mounted below it goes too."""
        self._mounts.unmount(point)
        try:
            yield
        finally:
            self._mount_below(point)

    def _mount_below(self, top: str) -> None:
        for point, disk in DISKS.items():
            if point.startswith(top):
                self._mounts.bind(disk, point)

    def _on_disk(self, path: str) -> str:
        point = max((point for point in DISKS if path.startswith(point)), key=len)
        return DISKS[point] + path.removeprefix(point)
