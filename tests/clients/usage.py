"""What an agent uses of the machine, and a watchdog that keeps a runaway one from taking it all."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import Agent

# It tells work that ends from work that would take many minutes, on a debug build and a busy machine.
DEADLINE = 40.0


def cpu_seconds(agent: Agent) -> float:
    user, system = Path(f"/proc/{agent.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def is_busy(agent: Agent) -> bool:
    before = cpu_seconds(agent)
    time.sleep(0.5)
    return cpu_seconds(agent) - before > 0.03


def memory(agent: Agent, measure: str = "VmRSS") -> float:
    """In MB. Zero once the process has ended."""
    with suppress(OSError):
        if found := re.search(rf"{measure}:\s*(\d+)", Path(f"/proc/{agent.process.pid}/status").read_text()):
            return int(found[1]) / 1024
    return 0


def times_open(agent: Agent, file: Path) -> int:
    count = 0
    for descriptor in Path(f"/proc/{agent.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            count += descriptor.readlink() == file.resolve()
    return count


@contextmanager
def bounded(agent: Agent, megabytes: int = 500) -> Iterator[None]:
    """Kills the agent, and fails, if it grows by more than `megabytes` or the block outlasts `DEADLINE`."""
    most = memory(agent, "VmHWM") + megabytes
    deadline = time.monotonic() + DEADLINE
    ended = threading.Event()
    excess = ""

    def watch() -> None:
        nonlocal excess
        is_last_look = False
        while not excess and not is_last_look:
            is_last_look = ended.wait(0.02)
            if memory(agent, "VmHWM") > most:
                excess = f"the agent grew by more than {megabytes} MB"
            elif time.monotonic() > deadline:
                excess = f"the agent took more than {DEADLINE:.0f} s"
        if excess:
            agent.kill()

    watchdog = threading.Thread(target=watch)
    watchdog.start()
    try:
        yield
    finally:
        ended.set()
        watchdog.join()
        assert not excess, excess
