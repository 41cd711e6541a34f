"""Files that go missing keep their rows, unless events explain the loss or someone accepts it."""

import itertools
import shutil
from collections.abc import Iterator

import pytest

from event_grid import Events
from faults.storage import Gateway, MemoryBlobs
from harness import Project, eventually
from mounts import Mounts
from service_bus import Broker
from targets import (
    TABLES,
    THINGS,
    Sqlite,
    Table,
    delete,
    each_of,
    fails,
    lines,
    order,
    put,
    standing,
    status,
    succeeds,
)

table, every_table = each_of(Sqlite), each_of(*TABLES)

type Files = dict[str, list[int]]

FEW: Files = {"a": [1], "d/b": [2, 3]}
# Enough for a mass delete, beside `KEPT`.
MANY: Files = {f"d/e{number % 3}/f{number}": [number] for number in range(120)}
KEPT: Files = {"kept": [0]}


def is_suspended_with(files: Files, table: Table) -> None:
    """Waits for the suspension, or else for the rows to go."""
    eventually(True, lambda: standing(table.project) == "suspended" or table.files() != files)
    assert table.files() == files
    assert standing(table.project, "problem")


def follows(files: Files, table: Table) -> None:
    eventually(files, table.files)
    eventually(("following", None), lambda: (standing(table.project), standing(table.project, "problem")))


def test_sync_keeps_the_rows_of_an_empty_lake_until_that_is_allowed(project: Project, every_table: Table) -> None:
    put(project, **FEW)
    every_table.subscribe()
    succeeds(project, "sync")
    delete(project, *FEW)
    assert "--allow-mass-delete" in fails(project, "sync")
    assert every_table.files() == FEW
    succeeds(project, "sync", "--allow-mass-delete")
    assert every_table.files() == {}
    succeeds(project, "sync")


@pytest.mark.parametrize(("count", "back"), [(99, 0), (150, 60)])
def test_after_an_empty_lake_half_of_the_files_must_be_back(
    project: Project, table: Sqlite, count: int, back: int
) -> None:
    files = {f"f{number}": [number] for number in range(count)}
    put(project, **files)
    table.subscribe()
    succeeds(project, "sync")
    delete(project, *files)
    fails(project, "sync")
    put(project, stray=[0], **dict(itertools.islice(files.items(), back)))
    fails(project, "sync")
    assert table.files() == files
    put(project, **files)
    succeeds(project, "sync")
    assert table.files() == files | {"stray": [0]}


def test_a_lake_with_files_that_the_view_does_not_take_is_not_empty(project: Project, table: Sqlite) -> None:
    put(project, **FEW)
    project.write("lake/other/notes.txt", "")
    table.subscribe()
    succeeds(project, "sync")
    delete(project, *FEW)
    succeeds(project, "sync")
    assert table.files() == {}


@pytest.mark.parametrize("ending", ["files back", "resume"])
def test_an_agent_that_starts_on_an_empty_lake_waits(project: Project, table: Sqlite, ending: str) -> None:
    put(project, a=[1])
    table.subscribe()
    succeeds(project, "sync")
    delete(project, "a")
    project.serve()
    is_suspended_with({"a": [1]}, table)
    if ending == "resume":
        order(project, "resume")
        follows({}, table)
    put(project, a=[2])
    follows({"a": [2]}, table)


@pytest.mark.parametrize("files", [{"d/a": [1]}, MANY], ids=["one", "many"])
@pytest.mark.parametrize("way", ["removed", "moved out"])
def test_a_real_deletion_is_followed_down_to_an_empty_lake(
    project: Project, table: Sqlite, files: Files, way: str
) -> None:
    put(project, **files)
    table.follow()
    follows(files, table)
    if way == "removed":
        shutil.rmtree(project.directory / "lake/d")
    else:
        (project.directory / "lake/d").rename(project.directory / "outside")
    follows({}, table)
    succeeds(project, "sync")


def test_a_rename_of_all_files_is_followed(project: Project, table: Sqlite) -> None:
    put(project, **MANY)
    table.follow()
    follows(MANY, table)
    (project.directory / "lake/d").rename(project.directory / "lake/z")
    follows({f"z{name[1:]}": ids for name, ids in MANY.items()}, table)


def test_a_missing_root_is_down_until_it_is_back(project: Project, table: Sqlite) -> None:
    put(project, **FEW)
    table.follow()
    follows(FEW, table)
    (project.directory / "lake").rename(project.directory / "away")
    fails(project, "sync")
    assert (standing(project), table.files()) == ("down", FEW)
    (project.directory / "away").rename(project.directory / "lake")
    follows(FEW, table)


class Disk:
    """A directory with one file, which is mounted at or above the lake `top/lake`, or in it.

    The lake has another file even without the disk, so it is neither empty nor missing.
    """

    def __init__(self, table: Table, mounts: Mounts, point: str) -> None:
        self._project, self._mounts, self._point = table.project, mounts, point
        self._project.write("top/lake/notes.txt", "")
        self._project.configure(table.subscription(), source="lake = 'top/lake'")
        self.put("a", 1)
        self.mount()

    def put(self, name: str, *ids: int) -> None:
        """Writes the file that the lake knows as `d/NAME.json`."""
        self._project.write(f"top/lake/d/{name}.json".replace(self._point, "disk", 1), lines(*ids))

    def mount(self) -> None:
        self._mounts.bind("disk", self._point)

    def unmount(self) -> None:
        self._mounts.unmount(self._point)


@pytest.fixture(params=["top", "top/lake", "top/lake/d"], ids=["above the root", "at the root", "in the lake"])
def disk(table: Sqlite, mounts: Mounts, request: pytest.FixtureRequest) -> Disk:
    return Disk(table, mounts, request.param)


def test_an_unmount_suspends_until_the_disk_is_back(project: Project, table: Sqlite, disk: Disk) -> None:
    project.serve()
    follows({"d/a": [1]}, table)
    disk.unmount()
    is_suspended_with({"d/a": [1]}, table)
    disk.put("b", 2)
    disk.mount()
    follows({"d/a": [1], "d/b": [2]}, table)
    disk.put("a", 3)
    follows({"d/a": [3], "d/b": [2]}, table)


def test_sync_remembers_a_mount_until_its_loss_is_allowed(project: Project, table: Sqlite, disk: Disk) -> None:
    succeeds(project, "sync")
    disk.unmount()
    for _ in range(2):
        assert "mount" in fails(project, "sync").replace(str(project.directory), "")
    assert table.files() == {"d/a": [1]}
    disk.mount()
    succeeds(project, "sync")
    disk.unmount()
    succeeds(project, "sync", "--allow-mass-delete")
    assert table.files() == {}

    # The mount point is now a directory like any other.
    project.write("top/lake/d/b.json", lines(2))
    succeeds(project, "sync")
    (project.directory / "top/lake/d/b.json").unlink()
    succeeds(project, "sync")
    assert table.files() == {}


@pytest.mark.parametrize("point", ["lake", "lake/d"])
def test_a_file_system_that_ends_is_waited_for_and_its_successor_followed(
    project: Project, table: Sqlite, mounts: Mounts, point: str
) -> None:
    """Unlike a bind mount, it takes the agent's watches with it, and the kernel says so."""
    prefix = f"{point}/".removeprefix("lake/")
    (mounts.tmpfs(point) / "a.json").write_text(lines(1))
    table.follow()
    follows({f"{prefix}a": [1]}, table)
    mounts.unmount(point)
    is_suspended_with({f"{prefix}a": [1]}, table)
    successor = mounts.tmpfs("successor")
    (successor / "a.json").write_text(lines(2))
    mounts.bind("successor", point)
    follows({f"{prefix}a": [2]}, table)
    (successor / "b.json").write_text(lines(3))
    follows({f"{prefix}a": [2], f"{prefix}b": [3]}, table)


@pytest.mark.parametrize("successor", ["empty", "with another file"])
def test_another_file_system_in_a_disks_place_does_not_bring_its_files_back(
    project: Project, table: Sqlite, mounts: Mounts, successor: str
) -> None:
    put(project, **KEPT)
    project.write("disk/a.json", lines(1))
    mounts.bind("disk", "lake/d")
    table.subscribe()
    succeeds(project, "sync")
    mounts.unmount("lake/d")
    if successor == "empty":
        mounts.tmpfs("lake/d")
    else:
        fails(project, "sync")
        (mounts.tmpfs("lake/d") / "other.json").write_text(lines(2))
    assert "d/" in fails(project, "sync")
    assert table.files() == KEPT | {"d/a": [1]}


def test_each_of_two_unmounted_disks_is_reported_and_waited_for(
    project: Project, table: Sqlite, mounts: Mounts
) -> None:
    for disk in ("east", "west"):
        project.write(f"{disk}/a.json", lines(1))
        mounts.bind(disk, f"lake/{disk}")
    table.subscribe()
    succeeds(project, "sync")
    mounts.unmount("lake/east")
    mounts.unmount("lake/west")
    said = fails(project, "sync")
    assert "east is no longer mounted" in said and "west is no longer mounted" in said
    mounts.bind("east", "lake/east")
    (mounts.tmpfs("lake/west") / "other.json").write_text(lines(2))
    assert "west/" in fails(project, "sync")
    assert table.files() == {"east/a": [1], "west/a": [1]}


def test_resume_accepts_an_unmount_only_once_it_has_been_reported(project: Project, table: Sqlite, disk: Disk) -> None:
    succeeds(project, "sync")
    order(project, "suspend")
    disk.unmount()
    assert "no longer mounted" in fails(project, "subscription", "resume", "sub")
    assert table.files() == {"d/a": [1]}
    order(project, "resume")
    assert table.files() == {}


def test_a_link_to_the_lake_that_is_pointed_elsewhere_is_noticed(project: Project, table: Sqlite) -> None:
    put(project, a=[1])
    project.write("green/a.json", lines(2))
    lake = project.directory / "lake"
    lake.symlink_to(lake.rename(project.directory / "blue"))
    table.follow()
    follows({"a": [1]}, table)
    lake.unlink()
    lake.symlink_to("green")
    assert "now leads to" in fails(project, "sync")
    lake.unlink()
    lake.symlink_to("blue")
    follows({"a": [1]}, table)


def test_resume_accepts_the_loss_of_a_disk_mounted_under_the_agent(
    project: Project, table: Sqlite, mounts: Mounts
) -> None:
    put(project, **KEPT)
    project.write("disk/a.json", lines(1))
    table.follow()
    follows(KEPT, table)
    mounts.bind("disk", "lake/d")
    succeeds(project, "sync")
    mounts.unmount("lake/d")
    is_suspended_with(KEPT | {"d/a": [1]}, table)
    order(project, "resume")
    follows(KEPT, table)
    put(project, **{"d/b": [2]})
    follows(KEPT | {"d/b": [2]}, table)


class AzureLake:
    """The directory `lake` of a container. No event is sent unless a test sends it, and listings are an hour apart."""

    def __init__(self, table: Table, blobs: MemoryBlobs, storage: Gateway, broker: Broker) -> None:
        self._table, self._blobs, self.storage, self.broker = table, blobs, storage, broker
        self.events = Events(blobs.name)
        source = f"{storage.source('lake/')}\nservicebus = '{broker.connection_string('q')}'\nreconcile = '1h'"
        table.project.configure(table.subscription(), source=source)

    def put(self, files: Files) -> None:
        for name, ids in files.items():
            self._blobs.put(f"lake/{name}.json", lines(*ids).encode())

    def delete(self, files: Files) -> None:
        for name in files:
            self._blobs.delete(f"lake/{name}.json")

    def follow(self, files: Files) -> None:
        """Returns when the listings that go with a start are over."""
        project = self._table.project
        self.put(files)
        project.serve()
        eventually(True, lambda: status(project)["queues"][0]["connected"])
        succeeds(project, "sync")


@pytest.fixture
def azure(table: Sqlite) -> Iterator[AzureLake]:
    blobs = MemoryBlobs()
    with Gateway(blobs) as storage, Broker("q") as broker:
        yield AzureLake(table, blobs, storage, broker)


def test_a_missing_azure_directory_keeps_its_rows_though_the_account_may_not_be_asked(
    project: Project, table: Sqlite, azure: AzureLake
) -> None:
    files = {f"f{number}": [number] for number in range(99)}
    azure.put(files)
    succeeds(project, "sync")
    with azure.storage.showing_nothing():
        fails(project, "sync")
    assert table.files() == files
    assert "0 loaded, 0 removed" in succeeds(project, "sync")


@pytest.mark.parametrize("finding", ["full listing", "directory's listing", "reads", "one read"])
def test_a_mass_delete_is_held_back_however_it_is_found(
    project: Project, table: Sqlite, azure: AzureLake, finding: str
) -> None:
    azure.follow(MANY | KEPT)
    azure.delete(MANY)
    created = [azure.events.created(f"lake/{name}.json") for name in MANY]
    match finding:
        case "full listing":
            fails(project, "sync")
        case "directory's listing":
            azure.broker.send("q", azure.events.directory_created("lake/d"))
        case "reads":
            azure.broker.send("q", created)
        case _:
            azure.broker.send("q", created[0])
    is_suspended_with(MANY | KEPT, table)
    azure.put(MANY | {"new": [1]})
    follows(MANY | KEPT | {"new": [1]}, table)


def test_a_mass_delete_does_not_slip_through_a_few_files_at_a_time(
    project: Project, table: Sqlite, azure: AzureLake
) -> None:
    azure.follow(MANY | KEPT)
    azure.delete(MANY)
    for names in itertools.batched(MANY, 10):
        azure.broker.send("q", [azure.events.created(f"lake/{name}.json") for name in names])
        eventually(True, lambda name=names[0]: standing(project) == "suspended" or name not in (table.files() or {}))
    assert standing(project) == "suspended", f"only {table.files()} is left"


def test_files_that_go_between_a_listing_and_their_reading_keep_their_rows(
    project: Project, table: Sqlite, azure: AzureLake
) -> None:
    azure.follow(MANY | KEPT)
    with azure.storage.holding("lake/") as listings:
        project.write("views/things.view", {**THINGS, "namefilter": ".*json"})
        eventually(True, lambda: bool(listings))
        azure.delete(MANY)
    is_suspended_with(MANY | KEPT, table)


def test_events_do_not_wait_for_a_slow_listing_that_is_to_judge_a_loss(table: Sqlite, azure: AzureLake) -> None:
    files = {f"f{number}": [number] for number in range(1001)}
    azure.follow(files)
    with azure.storage.holding("lake/") as listings:
        azure.delete({"f0": []})
        azure.broker.send("q", azure.events.created("lake/f0.json"))
        eventually(True, lambda: bool(listings))
        azure.put(KEPT)
        azure.broker.send("q", azure.events.created("lake/kept.json"))
        eventually(files | KEPT, table.files)
    del files["f0"]
    follows(files | KEPT, table)


def test_a_small_loss_is_followed_with_no_removal_event(table: Sqlite, azure: AzureLake) -> None:
    azure.follow(FEW | KEPT)
    azure.delete({"a": []})
    azure.broker.send("q", azure.events.created("lake/a.json"))
    follows({"d/b": FEW["d/b"]} | KEPT, table)


@pytest.mark.parametrize("kept", [KEPT, {}], ids=["most", "all"])
@pytest.mark.parametrize("subject", ["files", "directory"])
def test_late_removal_events_end_the_suspension(
    project: Project, table: Sqlite, azure: AzureLake, subject: str, kept: Files
) -> None:
    azure.follow(MANY | kept)
    azure.delete(MANY)
    fails(project, "sync")
    is_suspended_with(MANY | kept, table)
    if subject == "files":
        azure.broker.send("q", [azure.events.deleted(f"lake/{name}.json") for name in MANY])
    else:
        azure.broker.send("q", azure.events.directory_deleted("lake/d"))
    follows(kept, table)


def test_a_removal_event_explains_only_the_files_that_it_names(table: Sqlite, azure: AzureLake) -> None:
    azure.follow(MANY | FEW)
    azure.delete(MANY | FEW)
    azure.broker.send("q", azure.events.deleted("lake/a.json"))
    rest = MANY | {"d/b": FEW["d/b"]}
    eventually(rest, table.files)
    fails(table.project, "sync")
    is_suspended_with(rest, table)


def test_a_writer_that_replaces_the_lakes_own_directory_is_followed(table: Sqlite, azure: AzureLake) -> None:
    azure.follow(FEW)
    azure.delete(FEW)
    azure.broker.send("q", azure.events.directory_deleted("lake"))
    follows({}, table)
    azure.put(KEPT)
    azure.broker.send("q", azure.events.created("lake/kept.json"))
    follows(KEPT, table)


def test_a_file_that_comes_during_the_listing_that_ends_a_suspension_is_loaded(
    project: Project, table: Sqlite, azure: AzureLake
) -> None:
    azure.follow(FEW)
    azure.delete(FEW)
    fails(project, "sync")
    with azure.storage.holding("lake/") as listings:
        azure.put(FEW)
        eventually(True, lambda: bool(listings))
        azure.put(KEPT)
        azure.broker.send("q", azure.events.created("lake/kept.json"))
        eventually(0, lambda: sum(azure.broker.counts("q")[:2]))
    follows(FEW | KEPT, table)
