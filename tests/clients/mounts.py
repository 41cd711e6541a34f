"""Real mounts, in a namespace that only a project's lakeview sees and that ends with the test."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Self

import pytest

from harness import Project


class Mounts:
    """Use it as a context, which skips the test where mounts are not allowed. Paths are below the project."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def __enter__(self) -> Self:
        if not (shutil.which("unshare") and shutil.which("nsenter")):
            pytest.skip("real mounts need Linux's unshare and nsenter")
        is_root = os.geteuid() == 0
        unshare = ["unshare", "--mount", "--propagation=private", *([] if is_root else ["--map-root-user"])]
        directory = str(self._project.directory)
        probe = subprocess.run([*unshare, "mount", "--bind", directory, directory], capture_output=True, text=True)
        if probe.returncode != 0:
            pytest.skip(f"this machine allows no mounts in a private namespace: {probe.stderr.strip()}")
        # It holds the namespace until its input ends. Its first line says that the namespace is ready.
        command = [*unshare, "sh", "-c", "echo; exec cat"]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout and self._holder.stdout.readline()
        user = [] if is_root else ["--user", "--preserve-credentials"]
        # nsenter's own --wd would find the directory outside, from where no mount shows.
        enter = ["nsenter", f"--target={self._holder.pid}", "--mount", *user]
        self._project.launcher = [*enter, "env", f"--chdir={directory}"]
        return self

    def __exit__(self, *_: object) -> None:
        self._holder.communicate()

    def bind(self, directory: str, point: str) -> None:
        """The directory keeps its files when it is unmounted, and a test may write to it from outside."""
        self._run("mkdir", "-p", directory, point)
        self._run("mount", "--bind", directory, point)

    def tmpfs(self, point: str, size: str = "16m") -> Path:
        """Mounts a new file system, and returns the way into it from outside."""
        self._run("mkdir", "-p", point)
        self._run("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", point)
        return Path(f"/proc/{self._holder.pid}/root{self._project.directory / point}")

    def unmount(self, point: str) -> None:
        """Also while it is in use, as when a disk is pulled."""
        self._run("umount", "--lazy", point)

    def _run(self, *command: str) -> None:
        subprocess.run([*self._project.launcher, *command], check=True)
