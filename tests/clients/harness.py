"""A project directory to run lakeview in, and the servers around it. All of them listen on loopback only."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

REPOSITORY = Path(__file__).parents[2]
TOOLS = Path(os.environ["LAKEVIEW_TEST_TOOLS"])
LAKEVIEW = Path(os.environ["LAKEVIEW_BINARY"])

# Generous, since nothing here measures speed.
PATIENCE = 60.0

ADMIN = ("admin", "admin-secret")
DOORS = {"postgres": "PostgreSQL", "grpc": "gRPC", "http": "HTTP"}
SECRET = "the secret of the cluster"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def eventually(expected: object, observe: Callable[[], object], patience: float = PATIENCE) -> None:
    """Waits until `observe` gives what is expected."""
    deadline = time.monotonic() + patience
    while (seen := observe()) != expected and time.monotonic() < deadline:
        time.sleep(0.02)
    assert seen == expected, f"{seen!r:.2000} is not {expected!r:.2000}"


def view(columns: dict[str, str], **keys: Any) -> dict[str, Any]:
    """A view whose columns, by name and type, are the members of the same names."""
    written = [
        {"accessor": f"$[{json.dumps(name)}]", "alias": name, "datatype": kind} for name, kind in columns.items()
    ]
    return {"columns": written, **keys}


class Agent:
    """A running `lakeview serve`, or `lakeview worker`."""

    def __init__(
        self, directory: Path, environment: dict[str, str], *arguments: str, launcher: Sequence[str] = ()
    ) -> None:
        command = [*launcher, LAKEVIEW, *(arguments or ["serve"])]
        self._log = directory / f"{uuid.uuid4().hex}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)

    def log(self) -> str:
        return self._log.read_text()

    def logs(self, pattern: str) -> re.Match[str]:
        """Waits for the log to say this."""
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(pattern, self.log())):
            assert self.process.poll() is None, self.log()
            assert time.monotonic() < deadline, f"no {pattern!r} in the log:\n{self.log()}"
            time.sleep(0.02)
        return found

    def port(self, door: str = "postgres") -> int:
        return int(self.logs(rf"listening for {DOORS.get(door, door)} clients on \S+:(\d+)")[1])

    def connect(self, user: tuple[str, str] = ADMIN, **options: Any) -> psycopg.Connection[Any]:
        options = {"autocommit": True, "host": "127.0.0.1", "dbname": "lakeview", **options}
        return psycopg.connect(port=self.port(), user=user[0], password=user[1], **options)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Project:
    """A directory with `lake` and `views` in it. Leaving it as a context kills its agents."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.agents: list[Agent] = []
        # Nothing is inherited, so no credential or proxy of the machine can lead lakeview anywhere else.
        self.environment: dict[str, str] = {}
        # The command that lakeview is run through, if any.
        self.launcher: list[str] = []
        for name in ("lake", "views"):
            (directory / name).mkdir(exist_ok=True)
        self.configure()

    def __enter__(self) -> "Project":
        return self

    def __exit__(self, *_: object) -> None:
        for agent in self.agents:
            agent.kill()
            print(agent.log()[-4000:])
        assert not any("panicked" in agent.log() for agent in self.agents)

    def write(self, name: str, content: object) -> None:
        """Text and bytes are written as they are, and anything else as JSON. The file appears whole."""
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path, draft = self.directory / name, self.directory / f".{uuid.uuid4().hex}"
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(text.encode() if isinstance(text, str) else text)
        draft.replace(path)

    def configure(self, rest: str = "", *, top: str = "", source: str = "lake = 'lake'", listen: str = "") -> None:
        """Writes `lakeview.toml` with one source, `s`, every door on a free port, and the user `ADMIN`."""
        doors = "".join(f"{door} = '127.0.0.1:0'\n" for door in DOORS if not re.search(rf"(?m)^{door}\b", listen))
        admin = f"[users.{ADMIN[0]}]\npassword = '{ADMIN[1]}'\nadmin = true"
        sources = f"[sources.s]\nviews = 'views'\n{source}"
        self.write("lakeview.toml", f"{top}\n{sources}\n[listen]\n{doors}{listen}\n{admin}\n{rest}\n")

    def run(self, *arguments: str, stdin: str = "", timeout: float = PATIENCE) -> subprocess.CompletedProcess[str]:
        ran = subprocess.run(
            [*self.launcher, LAKEVIEW, *arguments],
            cwd=self.directory,
            env=self.environment,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert "panicked" not in ran.stderr, ran.stderr
        return ran

    def serve(self, *arguments: str) -> Agent:
        self.agents.append(Agent(self.directory, self.environment, *arguments, launcher=self.launcher))
        self.agents[-1].logs("listening for")
        return self.agents[-1]

    def work(
        self, port: int = 0, *, source: str = "lake = 'lake'", secret: str = SECRET, top: str = "", rest: str = ""
    ) -> Agent:
        """Starts a worker, which has no views of its own."""
        sources = f"[sources.s]\nviews = 'none'\n{source}"
        self.write("worker.toml", f"{top}\n{sources}\n[cluster]\nsecret = '{secret}'\n{rest}")
        return self.serve("worker", "--config", "worker.toml", "--listen", f"127.0.0.1:{port}")


def cluster(*workers: Agent | int) -> str:
    """The agent's section for these workers, or ports."""
    ports = (worker if isinstance(worker, int) else worker.port("cluster") for worker in workers)
    return f"[cluster]\nsecret = '{SECRET}'\nworkers = {[f'127.0.0.1:{port}' for port in ports]}\n"


class Postgres:
    """A real PostgreSQL. Its collation is not C, as users' is not, so a sort that is wrongly pushed down shows."""

    def __init__(self, port: int) -> None:
        self.port = port

    def url(self, database: str = "postgres") -> str:
        return f"postgres://loader@127.0.0.1:{self.port}/{database}"

    def new_database(self, options: str = "") -> psycopg.Connection[Any]:
        name = f"t{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return psycopg.connect(self.url(name), autocommit=True)

    def importing(self, agent: Agent, user: tuple[str, str] = ADMIN) -> psycopg.Connection[Any]:
        """A new database that has the agent's source `s` as the schema `lake`, by the server `lakeview`."""
        database = self.new_database()
        database.execute(f"""
            CREATE EXTENSION postgres_fdw;
            CREATE SERVER lakeview FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS (host '127.0.0.1', port '{agent.port()}', dbname 'lakeview');
            CREATE USER MAPPING FOR CURRENT_USER SERVER lakeview OPTIONS (user '{user[0]}', password '{user[1]}');
            CREATE SCHEMA lake;
            IMPORT FOREIGN SCHEMA s FROM SERVER lakeview INTO lake""")
        return database


@contextmanager
def start_postgres() -> Iterator[Postgres]:
    programs, server = TOOLS / "services/bin", Postgres(free_port())
    # PostgreSQL will not run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)
        options = "-D data -U loader -A trust -E UTF8 -N --locale-provider=icu --icu-locale=en-US --locale=C"
        subprocess.run(
            [programs / "initdb", *options.split()], cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL
        )
        command = [str(programs / "postgres"), "-D", "data", "-p", str(server.port), "-h", "127.0.0.1", "-k", "", "-F"]
        process = subprocess.Popen(
            command, cwd=directory, user=user, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            ready = [str(programs / "pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(server.port), "-U", "loader"]
            eventually(0, lambda: subprocess.run(ready).returncode)
            yield server
        finally:
            process.send_signal(signal.SIGQUIT)
            process.wait()
