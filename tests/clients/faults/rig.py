"""An agent with two subscriptions, and all that surrounds it."""

import json
import re
import sqlite3
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from random import Random
from typing import Any, Self

import psycopg

from harness import PATIENCE, Agent, Postgres, Project
from mounts import Mounts
from service_bus import Broker
from usage import memory

from .courier import QUEUE, Courier, NoCourier
from .disks import Disks
from .lake import EDITIONS, ROOT, Lake, view_of
from .network import HOST, PostgresProxy
from .storage import Blobs, Gateway
from .targets import TABLE, Target


class Rig:
    """Use it as a context. Outages are measured in `lock`, which is in seconds.

    The seed fixes the changes, the fate of their events and the order of the faults, but not the processes' timing.
    """

    lake: Lake
    courier: Courier | NoCourier
    # What the agent logs once it hears of changes.
    ready: str

    def __init__(self, project: Project, server: Postgres, *, seed: int, lock: float) -> None:
        self.project, self._server, self.lock, self.random = project, server, lock, Random(seed)
        self.proxy = PostgresProxy(server.port)
        self._servers: list[AbstractContextManager[Any]] = [self.proxy]
        self.edition, self.state, self.peak_memory = EDITIONS[0], "state", 0.0

    def __enter__(self) -> Self:
        with self._server.new_database() as connection:
            name, file = connection.info.dbname, self.project.directory / "target.db"
        with ExitStack() as stack:
            for server in self._servers:
                stack.enter_context(server)
            url = f"postgres://loader@{HOST}:{self.proxy.port}/{name}?sslmode=disable"
            connect = partial(psycopg.connect, self._server.url(name), autocommit=True)
            self.postgres = Target("postgres", url, connect, {"broken", "nul"})
            connect = partial(sqlite3.connect, file, timeout=PATIENCE, autocommit=True)
            self.sqlite = Target("sqlite", f"sqlite:{file.name}", connect, {"broken"})
            self.targets = [self.postgres, self.sqlite]
            self.write_view(self.edition)
            self.start()
            for target in self.targets:
                self.agent.logs(f"{target.name}: {TABLE} is up to date")
                stack.enter_context(target)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._stack.close()

    def write_view(self, edition: str) -> None:
        self.edition = edition
        self.project.write("views/v.view", view_of(edition))

    def source(self, lake: str) -> str:
        """The lines of a source whose lake is this directory."""
        raise NotImplementedError

    def launch(self, *, reconcile: str = "1h", lake: str = ROOT, table: str = TABLE) -> None:
        """By default no timed listing comes, as it would cover up for events that are mishandled."""
        subscriptions = "".join(
            f"[subscriptions.{target.name}]\nview = 'v'\ntarget = '{target.url}'\ntable = '{table}'\n"
            for target in self.targets
        )
        self.project.configure(
            subscriptions, top=f"state = '{self.state}'", source=f"{self.source(lake)}\nreconcile = '{reconcile}'"
        )
        self.agent = Agent(self.project.directory, self.project.environment, launcher=self.project.launcher)
        self.project.agents.append(self.agent)

    def start(self, **settings: str) -> None:
        self.launch(**settings)
        self.wait_for_log(self.agent, self.ready)

    def kill(self, agent: Agent | None = None) -> None:
        agent = agent or self.agent
        self.peak_memory = max(self.peak_memory, memory(agent, "VmHWM"))
        agent.kill()

    def restart(self, **settings: str) -> None:
        self.kill()
        self.start(**settings)

    def churn(self, changes: int, seconds: float = 0) -> None:
        """Makes so many changes, spread over at least so long."""
        started = time.monotonic()
        for done in range(1, changes + 1):
            self.lake.change()
            # The pause lets the servers in this process have their turn.
            time.sleep(max(0.0003, started + seconds * done / changes - time.monotonic()))
        self.check()

    def check(self) -> None:
        """What must hold at every moment."""
        for target in self.targets:
            assert not target.violations, f"{target.name}: {target.violations[:5]}"

    def wait(self, what: str, obstacles: Callable[[], object]) -> None:
        """Waits until there are none."""
        deadline = time.monotonic() + PATIENCE
        while True:
            started = time.monotonic()
            left = obstacles()
            self.check()
            if not left:
                return
            assert started < deadline, f"waited in vain for {what}: {str(left)[:1000]}"
            time.sleep(min(0.5, 0.02 + 2 * (time.monotonic() - started)))

    def wait_for_log(self, agent: Agent, *patterns: str) -> None:
        def missing() -> list[str]:
            assert agent.process.poll() is None, agent.log()
            return [pattern for pattern in patterns if not re.search(pattern, agent.log())]

        self.wait("the log", missing)

    def wait_for_both(self, agent: Agent, pattern: str) -> None:
        self.wait_for_log(agent, *(f"{target.name}: .*{pattern}" for target in self.targets))

    def status(self) -> list[dict[str, Any]]:
        return list(json.loads(self.project.run("status", "--json").stdout)["subscriptions"])

    def wait_for_status(self, **expected: object) -> None:
        """Of both subscriptions."""
        self.wait(f"{expected}", lambda: [each for each in self.status() if not expected.items() <= each.items()])

    def settle(self, targets: Iterable[Target] = (), *, listed: bool = False) -> None:
        """Waits for the tables to equal the model. Unless a listing is due, changes with no event are excused."""
        self.courier.flush()
        if listed:
            self.lake.unannounced.clear()
        model = (self.lake.files, self.edition, self.lake.unannounced)
        for target in targets or self.targets:
            self.wait("the table to equal the lake", partial(target.differences, *model))

    def finish(self) -> None:
        """Compares every row with the model, and then lets lakeview do the same with the lake."""
        due = [(path, row[2], *row, self.edition) for path, file in self.lake.files.items() for row in file.rows()]
        for target in self.targets:
            assert target.rows() == sorted(due), target.name
        self.wait_for_status(state="following", pending=0, rejects=0)
        verified = self.project.run("verify", timeout=5 * PATIENCE)
        assert verified.returncode == 0, verified.stdout + verified.stderr
        self.check()


class RemoteRig(Rig):
    """Its lake has about `files` blobs, whose events come through a broker. `lock` is the broker's."""

    courier: Courier
    ready = "receiving events from"

    def __init__(self, project: Project, server: Postgres, blobs: Blobs, *, seed: int, lock: float, files: int) -> None:
        super().__init__(project, server, seed=seed, lock=lock)
        self.broker, self.storage = Broker(QUEUE, lock=lock), Gateway(blobs)
        self._servers += [self.broker, self.storage]
        self.courier = Courier(self.broker, self.random)
        self.lake = Lake(blobs, self.courier, self.random, files)

    def source(self, lake: str) -> str:
        return f"{self.storage.source(lake)}\nservicebus = '{self.broker.connection_string(QUEUE)}'"

    def check(self) -> None:
        super().check()
        dead = [letter for letter in self.broker.dead_letters(QUEUE) if letter.body not in self.courier.unreadable]
        assert not dead, f"{len(dead)} readable events were dead-lettered, as {dead[0].reason}"

    def drain_queue(self) -> None:
        self.wait("the queue to empty", lambda: sum(self.broker.counts(QUEUE)[:2]))

    def finish(self) -> None:
        self.drain_queue()
        assert {letter.body for letter in self.broker.dead_letters(QUEUE)} == self.courier.unreadable
        super().finish()


class LocalRig(Rig):
    """Its lake has about `files` files, on real mounts."""

    ready = "listening for"

    def __init__(
        self, project: Project, server: Postgres, mounts: Mounts, *, seed: int, lock: float, files: int
    ) -> None:
        super().__init__(project, server, seed=seed, lock=lock)
        self.disks = Disks(project, mounts)
        self.courier = NoCourier()
        self.lake = Lake(self.disks, self.courier, self.random, files)

    def source(self, lake: str) -> str:
        return f"lake = '{lake}'"
