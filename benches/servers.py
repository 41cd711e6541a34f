"""Throwaway servers on free loopback ports."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from json import dumps as quoted
from pathlib import Path
from typing import Any

from engines import Command, output
from harness import Bench
from lakes import Lake

PATIENCE = 60


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(command: Command, ready: str, **options: Any) -> Iterator[str]:  # noqa: ANN401
    """Yields the server's output once that holds `ready`, and stops the server afterwards."""
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log, **options) as server:
        try:
            deadline = time.monotonic() + PATIENCE
            while ready not in (text := Path(log.name).read_text()):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start: {Path(log.name).read_text()}")
                time.sleep(0.01)
            yield text
        finally:
            server.send_signal(signal.SIGINT)
            try:
                server.wait(PATIENCE)
            finally:
                server.kill()


@contextmanager
def blob_server(folder: Path) -> Iterator[str]:
    """Serves the folder as the container `lake`, and yields its connection string."""
    with running([sys.executable, Path(__file__).with_name("blob_server.py"), folder], ";\n") as text:
        yield text.strip()


@contextmanager
def postgres(bench: Bench) -> Iterator[str]:
    """Yields the URL of a PostgreSQL with its default settings, durable commits among them."""
    port, password = free_port(), secrets.token_hex()
    with tempfile.TemporaryDirectory(prefix="lakeview-bench-") as home:
        options: dict[str, Any] = {"cwd": home}
        Path(home, "password").write_text(password)
        if os.geteuid() == 0:
            for path in (home, f"{home}/password"):
                shutil.chown(path, "nobody")
            options |= {"user": "nobody", "group": pwd.getpwnam("nobody").pw_gid, "extra_groups": []}
        settings = "-D data -U bench --pwfile=password -A scram-sha-256 -E UTF8 --locale=C --no-sync"
        subprocess.run([bench.postgres / "initdb", *settings.split()], check=True, stdout=subprocess.DEVNULL, **options)
        command: Command = [bench.postgres / "postgres", "-D", "data", "-p", str(port), "-h", "127.0.0.1", "-k", ""]
        with running(command, "ready to accept connections", **options):
            yield f"postgres://bench:{password}@127.0.0.1:{port}/postgres"


def psql(bench: Bench, url: str, *statements: str, to: Path | None = None) -> str:
    """Runs each statement by itself. Rows come as CSV with a header."""
    command: list[str | Path] = [bench.postgres / "psql", url, "-Xq", "--csv", "-v", "ON_ERROR_STOP=1"]
    command += [f"--output={to}"] if to else []
    command += [f"--command={statement}" for statement in statements]
    return output(command, {"PGCLIENTENCODING": "UTF8"})


def configure(bench: Bench, lake: Lake, target: str | None = None) -> tuple[Path, str]:
    """Writes a configuration, under which the table `t` in `target` follows the lake. Also gives the agent's URL."""
    path, address, password = bench.scratch / "lakeview.toml", f"127.0.0.1:{free_port()}", secrets.token_hex()
    path.write_text(f"""
        listen.postgres = "{address}"
        users.bench = {{ password = "{password}", admin = true }}
        sources.lake = {{ lake = {quoted(str(lake.files))}, views = {quoted(str(lake.views))} }}
        {f'subscriptions.t = {{ view = "t", target = "{target}" }}' if target else ""}
    """)
    return path, f"postgres://bench:{password}@{address}/lakeview"


def sync(bench: Bench, config: Path) -> None:
    output([bench.lakeview, "sync", "--config", config])


@contextmanager
def agent(bench: Bench, config: Path) -> Iterator[None]:
    with running([bench.lakeview, "serve", "--config", config], "listening for PostgreSQL clients"):
        yield
