"""Subscriptions under faults, with real processes.

- `LAKEVIEW_SEED` picks the run.
- `LAKEVIEW_FAULT_CHANGES` is the least number of file changes. The long run has 100000, and wants a release build.
  A local lake, which has fewer kinds of faults, gets half as many.
- `LAKEVIEW_FAULT_STORAGE` is `azurite` or `memory`. By default, only short runs use Azurite.
"""

import math
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator

import pytest

from azurite import Azurite
from event_grid import Events
from faults.courier import QUEUE
from faults.kinds import LOCAL_FAULTS, REMOTE_FAULTS, Fault
from faults.lake import ROOT, WEIGHTS
from faults.rig import LocalRig, RemoteRig, Rig
from faults.storage import AzuriteBlobs, Blobs, MemoryBlobs
from harness import Postgres, Project
from mounts import Mounts
from usage import memory

SEED = int(os.environ.get("LAKEVIEW_SEED", "1"))
CHANGES = int(os.environ.get("LAKEVIEW_FAULT_CHANGES", "400"))
LOCAL_CHANGES = CHANGES // 2
IS_SHORT = CHANGES <= 2000
STORAGE = os.environ.get("LAKEVIEW_FAULT_STORAGE", "azurite" if IS_SHORT else "memory")
LOCK = 0.3 if IS_SHORT else 0.6

pytestmark = pytest.mark.timeout(300 + CHANGES // 20)

type Report = Callable[[str], None]


@pytest.fixture
def blobs() -> Iterator[Blobs]:
    with Azurite() as azurite:
        yield {"azurite": lambda: AzuriteBlobs(azurite), "memory": MemoryBlobs}[STORAGE]()


@pytest.fixture
def report(capsys: pytest.CaptureFixture[str]) -> Report:
    started = time.monotonic()

    def report(summary: str) -> None:
        with capsys.disabled():
            print(f"\n{summary}; {time.monotonic() - started:.0f} s")

    return report


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {kind.replace('_', ' ')}" for kind, count in sorted(counts.items()))


def plan[R: Rig](kinds: list[Fault[R]], changes: int) -> tuple[list[Fault[R]], int]:
    """The faults of a run, and the size of its lake."""
    faults = kinds * math.ceil(CHANGES / 25_000)
    # One fault's changes must not remove half of the lake, which would be a mass delete.
    return faults, max(50, 2 * math.ceil(changes / len(faults)))


def run[R: Rig](rig: R, faults: list[Fault[R]], changes: int) -> str:
    """Returns a summary."""
    share = math.ceil(changes / len(faults))
    with rig:
        rig.random.shuffle(faults)
        while len(rig.lake.files) < rig.lake.size:
            rig.lake.write("create", rig.lake.new_path())
        for fault in faults:
            print(f"seed {SEED}, {time.strftime('%X')}: {fault.__name__}")
            before = rig.random.randint(share // 5, share // 2)
            rig.churn(before)
            fault(rig, share - before)
            rig.settle()
        while rig.lake.changes.total() < changes or WEIGHTS.keys() - rig.lake.changes.keys():
            rig.churn(10)
            rig.settle()
        rig.lake.mend_all()
        rig.settle()
        rig.restart()
        rig.settle(listed=True)
        rig.finish()
    return (
        f"{rig.lake.changes.total()} changes ({tally(rig.lake.changes)})\n"
        f"faults: {tally(Counter(fault.__name__ for fault in faults))}\n"
        f"{sum(target.looks for target in rig.targets)} looks by readers; peak RSS {rig.peak_memory:.0f} MB"
    )


def test_no_row_is_lost_doubled_or_stale(project: Project, postgres: Postgres, report: Report, blobs: Blobs) -> None:
    faults, files = plan(REMOTE_FAULTS, CHANGES)
    rig = RemoteRig(project, postgres, blobs, seed=SEED, lock=LOCK, files=files)
    summary = run(rig, faults, CHANGES)
    report(f"seed {SEED}, {STORAGE}: {summary}\nevents: {tally(rig.courier.mishaps)}")


def test_no_row_of_a_local_lake_is_lost_doubled_or_stale(
    project: Project, postgres: Postgres, report: Report, mounts: Mounts
) -> None:
    faults, files = plan(LOCAL_FAULTS, LOCAL_CHANGES)
    rig = LocalRig(project, postgres, mounts, seed=SEED, lock=LOCK, files=files)
    report(f"seed {SEED}, local: {run(rig, faults, LOCAL_CHANGES)}")


def test_memory_is_bounded_while_a_target_is_down(project: Project, postgres: Postgres, report: Report) -> None:
    """Keeping the rows would show in any run. Keeping every event shows in the long one, which has a million."""
    blobs, repeats, megabytes, most_waiting = MemoryBlobs(), 9, 96, 200_000
    events, sizes = Events(blobs.name), []
    # The allocator would keep freed pages for a while, and blur the measure.
    project.environment["MIMALLOC_PURGE_DELAY"] = "0"
    with RemoteRig(project, postgres, blobs, seed=SEED, lock=60, files=20) as rig:
        paths = [f"d/{number:0100}.json" for number in range(max(20, CHANGES // 100))]

        def overwrite_all() -> None:
            for path in paths:
                rig.lake.write("overwrite", path, lost=False, padding=min(200_000, (megabytes << 20) // CHANGES))
                rig.broker.send(QUEUE, [events.created(ROOT + path)] * repeats)
                time.sleep(0.001)

        overwrite_all()
        rig.settle()
        rig.proxy.down()
        for _ in range(math.ceil(CHANGES / len(paths))):
            overwrite_all()
            rig.settle([rig.sqlite])
            sizes.append(memory(rig.agent))
        sent = len(sizes) * len(paths) * (1 + repeats)
        assert max(sizes) - sizes[0] < 48 + min(sent, most_waiting) * 400 / 2**20, sizes
        if sent > 4 * most_waiting:
            assert max(sizes) - max(sizes[: len(sizes) // 2]) < 24, sizes
        rig.proxy.up()
        rig.settle()
        rig.finish()
    report(f"{sent} events with PostgreSQL down: RSS from {sizes[0]:.0f} MB to at most {max(sizes):.0f} MB")
