"""The faults. Each strikes an agent that is at work, makes about `changes` changes, and leaves an agent running."""

import shutil
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .disks import ANNEX
from .lake import EDITIONS, ROOT
from .rig import LocalRig, RemoteRig, Rig

type Fault[R: Rig] = Callable[[R, int], None]

# How many locks an outage lasts. Service Bus dead-letters a message whose lock has run out ten times.
OUTAGE = 12
# So many files refused in a row suspend a subscription.
MASS_REJECT = 100


def killed(rig: Rig, changes: int) -> None:
    """Also while it starts, and while it catches up."""
    for _ in range(3):
        time.sleep(rig.random.uniform(0, 0.05))
        rig.kill()
        rig.churn(changes // 6)
        rig.launch()
        rig.churn(changes // 6, rig.random.uniform(0, 0.3))
    rig.restart()
    rig.settle(listed=True)


def state_wiped(rig: Rig, changes: int) -> None:
    rig.kill()
    shutil.rmtree(rig.project.directory / rig.state)
    rig.churn(changes)
    rig.start()
    rig.settle(listed=True)


def taken_over(rig: RemoteRig, changes: int) -> None:
    """The first agent freezes between reading a file and writing it. Only the fence keeps that version out."""
    frozen, [path] = rig.agent, rig.lake.sound_files(1)
    rig.settle()

    def is_in_a_transaction() -> bool:
        """Frozen there, it would keep its successor waiting: in SQLite, for good."""
        frozen.process.send_signal(signal.SIGCONT)
        time.sleep(0.1)
        frozen.process.send_signal(signal.SIGSTOP)
        return any(target.is_locked() for target in rig.targets)

    with rig.storage.holding(ROOT + path) as reads:
        rig.lake.write("overwrite", path, lost=False)
        rig.courier.flush()
        rig.wait("both subscriptions to read the file", lambda: len(reads) < 2)
        rig.wait("a moment between transactions", is_in_a_transaction)
    # Service Bus drops a connection that has fallen silent.
    rig.broker.down()
    rig.broker.up()
    rig.lake.write("overwrite", path)
    rig.churn(changes // 2)
    rig.state += "+"
    rig.start()
    rig.settle(listed=True)

    before = [target.state() for target in rig.targets]
    # Were the old version written, nobody could now read the file again and hide that.
    with rig.storage.holding(ROOT + path):
        frozen.process.send_signal(signal.SIGCONT)
        rig.wait_for_both(frozen, "another lakeview has taken over")
        assert [target.state() for target in rig.targets] == before, "the replaced agent wrote"
    # Nor does it come back when its successor is gone.
    rig.kill()
    rig.churn(changes // 2, 0.5)
    assert [target.state() for target in rig.targets] == before, "the replaced agent wrote"
    rig.kill(frozen)
    rig.start()
    rig.settle(listed=True)


def restored(rig: Rig, changes: int) -> None:
    """Under a running agent, from a backup of the time of the one before. No event tells of what was undone."""
    for target in rig.targets:
        target.back_up()
    rig.churn(changes)
    rig.restart()
    rig.settle(listed=True)
    for target in rig.targets:
        target.restore()
    rig.lake.write("create", rig.lake.new_path(), lost=False)
    rig.settle(listed=True)


def events_lost(rig: RemoteRig, changes: int) -> None:
    """Nothing restarts or reconnects after the loss, so only the timed listing can find these changes."""
    rig.restart(reconcile="500ms")
    rig.settle(listed=True)
    # The second time, the listings of the start are surely over.
    for _ in range(2):
        rig.churn(changes // 2)
        rig.settle()
        overwritten, deleted = rig.lake.sound_files(2)
        rig.lake.write("overwrite", overwritten, lost=True)
        rig.lake.delete(deleted, lost=True)
        rig.lake.write("create", rig.lake.new_path(), lost=True)
        rig.settle(listed=True)
    rig.restart()


def broker_down(rig: RemoteRig, changes: int) -> None:
    rig.broker.down()
    rig.churn(changes, OUTAGE * rig.lock)
    rig.broker.up()
    rig.settle(listed=True)


def storage_down(rig: RemoteRig, changes: int) -> None:
    """The writer still reaches it. A file that cannot be read is neither gone nor a reject."""
    rig.settle()
    rig.storage.down()
    files, held = dict(rig.lake.files), [target.files() for target in rig.targets]
    excused = set(rig.lake.unannounced)
    rig.churn(changes, OUTAGE * rig.lock)
    for target, before in zip(rig.targets, held, strict=True):
        assert not (before.keys() & files.keys()) - target.files().keys() - excused, f"{target.name} lost rows"
        assert not target.differences(files, rig.edition, excused)
    rig.storage.up()


def postgres_down(rig: Rig, changes: int) -> None:
    rig.proxy.down()
    rig.churn(changes, OUTAGE * rig.lock)
    rig.settle([rig.sqlite])
    rig.proxy.up()
    rig.settle([rig.postgres])


def sqlite_locked(rig: Rig, changes: int) -> None:
    with rig.sqlite.locked():
        rig.churn(changes, OUTAGE * rig.lock)
        rig.settle([rig.postgres])


def commit_lost(rig: Rig, changes: int) -> None:
    for _ in range(2):
        rig.proxy.loses_commit = True
        rig.churn(changes // 2)
        rig.lake.write("create", rig.lake.new_path(), lost=False)
        rig.settle([rig.postgres])
        rig.wait("a commit to be lost", lambda: rig.proxy.loses_commit)


def slow_listing(rig: RemoteRig, changes: int) -> None:
    """It misses a file that is back by the time it ends, and shows files that have changed or gone by then."""
    overwritten, deleted, returning = rig.lake.sound_files(3)
    rig.restart()
    rig.settle(listed=True)
    with rig.storage.holding(ROOT) as listings:
        rig.lake.delete(returning, lost=True)
        rig.lake.write("overwrite", overwritten, lost=True)
        rig.lake.write("overwrite", deleted, lost=True)
        rig.restart()
        rig.wait("both subscriptions to list", lambda: len(listings) < 2)
        rig.lake.write("create", returning, lost=False)
        rig.lake.write("overwrite", overwritten, lost=False)
        rig.lake.delete(deleted, lost=False)
        rig.churn(changes)
        rig.settle()
    rig.wait_for_both(rig.agent, "is up to date")


def bad_files(rig: Rig, changes: int) -> None:
    """They keep their last good rows."""
    rig.churn(changes)
    rig.settle()
    paths = dict(zip(("broken", "nul"), rig.lake.sound_files(2), strict=True))
    before = [target.files() for target in rig.targets]
    for flaw, path in paths.items():
        rig.lake.write(flaw, path, flaw=flaw, lost=False)
    rig.courier.send_unreadable()
    rig.settle()
    for target, files in zip(rig.targets, before, strict=True):
        assert all(target.files().get(paths[flaw]) == files[paths[flaw]] for flaw in target.refuses), target.name


def view_changed(rig: Rig, changes: int) -> None:
    rig.write_view(next(edition for edition in EDITIONS if edition != rig.edition))
    rig.churn(changes)


def lake_mistyped(rig: RemoteRig, changes: int) -> None:
    rig.kill()
    before = [target.state() for target in rig.targets]
    rig.launch(lake="lkae/", reconcile="100ms")
    rig.wait_for_both(rig.agent, "suspended")
    rig.churn(changes, 0.3)
    assert [target.state() for target in rig.targets] == before
    rig.restart()
    rig.settle(listed=True)


def foreign_table(rig: Rig, changes: int) -> None:
    """It has the right columns, and rows that name the lake's files."""
    rig.kill()
    for target in rig.targets:
        target.execute("CREATE TABLE theirs AS SELECT * FROM t")
    before = [sorted(target.execute("SELECT * FROM theirs")) for target in rig.targets]
    rig.launch(table="theirs")
    rig.wait_for_both(rig.agent, "has rows that lakeview did not write")
    rig.churn(changes, 0.3)
    rig.kill()
    for target, rows in zip(rig.targets, before, strict=True):
        assert rows and sorted(target.execute("SELECT * FROM theirs")) == rows, target.name
        target.execute("DROP TABLE theirs")
    rig.start()
    rig.settle(listed=True)


def trigger_fails(rig: Rig, changes: int) -> None:
    """It raises for every row. That is no file's fault, so the subscriptions stop rather than reject the lake."""
    message = "the trigger is out of order"
    rig.settle()
    paths = [rig.lake.new_path() for _ in range(MASS_REJECT + 10)]
    with rig.postgres.refusing(message), rig.sqlite.refusing(message), keeping_rows(rig):
        for path in paths:
            rig.lake.write("create", path, lost=False)
        rig.courier.flush()
        rig.wait_for_status(state="suspended")
        assert all(message in each["problem"] for each in rig.status())
        assert all(each["rejects"] < len(paths) for each in rig.status())
    for path in paths:
        rig.lake.delete(path, lost=False)
    rig.churn(changes)
    for target in rig.targets:
        resumed = rig.project.run("subscription", "resume", target.name)
        assert resumed.returncode == 0, resumed.stdout + resumed.stderr
    rig.settle(listed=True)


@contextmanager
def keeping_rows(rig: Rig) -> Iterator[None]:
    """Each file that is in the lake, and in a table, is still in that table at the end."""
    held = [target.files().keys() & rig.lake.files.keys() - rig.lake.unannounced for target in rig.targets]
    yield
    for target, files in zip(rig.targets, held, strict=True):
        assert not files - target.files().keys(), f"{target.name} lost rows"


def write_unseen(rig: Rig, changes: int) -> None:
    """While the agent misses files, it hears of writes to them, and then restarts. It must suspend both times."""
    with keeping_rows(rig):
        rig.lake.write("overwrite", rig.lake.sound_files(1)[0], lost=False)
        for _ in range(changes):
            rig.lake.add_or_overwrite()
        rig.courier.flush()
        rig.wait_for_status(state="suspended")
        rig.kill()
        rig.launch()
        rig.wait_for_both(rig.agent, "suspended")


def lake_vanished(rig: RemoteRig, changes: int) -> None:
    """No event tells that the lake's directory has gone, nor that it is back."""
    # A removal event that came now would rightly take its file's rows, even if that file had been made again.
    rig.courier.flush_repeats()
    rig.drain_queue()
    rig.wait_for_status(pending=0)
    rig.settle()
    with rig.storage.showing_nothing():
        write_unseen(rig, changes // 2)
    rig.settle(listed=True)
    rig.churn(changes // 2)


def unmounted(rig: LocalRig, point: str, changes: int) -> None:
    for number in range(3):
        rig.lake.write("create", f"{ANNEX}{number}.json")
    rig.settle()
    rig.wait_for_status(pending=0)
    with rig.disks.unmounted(point):
        write_unseen(rig, changes // 2)
    rig.settle()
    rig.churn(changes // 2)


def lake_unmounted(rig: LocalRig, changes: int) -> None:
    unmounted(rig, ROOT, changes)


def directory_unmounted(rig: LocalRig, changes: int) -> None:
    """It holds too few files for a mass delete."""
    unmounted(rig, ROOT + ANNEX, changes)


REMOTE_FAULTS: list[Fault[RemoteRig]] = [
    *(killed, state_wiped, taken_over, restored, events_lost),
    *(broker_down, storage_down, postgres_down, sqlite_locked, commit_lost, slow_listing),
    *(bad_files, view_changed, lake_mistyped, foreign_table, trigger_fails, lake_vanished),
]
LOCAL_FAULTS: list[Fault[LocalRig]] = [
    *(lake_unmounted, directory_unmounted),
    *(killed, state_wiped, commit_lost, view_changed, trigger_fails),
]
