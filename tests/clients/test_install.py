"""What a new user does first: `init`, completions, manual pages, and the commands in the docs."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import DOORS, LAKEVIEW, PATIENCE, REPOSITORY, Project

# A command in the docs is left out if it has a placeholder, needs a project or a running agent, or never ends.
NOT_RUN = re.compile(r"\bLAKE\b|://|/etc/|/usr/|--watch|^lakeview (serve|worker|status|verify|view check *(#|$))")


def bash(script: str, directory: Path) -> str:
    """Runs it with `lakeview` on the path and the directory as home."""
    (directory / "bin").mkdir(exist_ok=True)
    if not (directory / "bin/lakeview").exists():
        (directory / "bin/lakeview").symlink_to(LAKEVIEW)
    environment = {"PATH": f"{directory}/bin:/usr/bin:/bin", "HOME": str(directory)}
    ran = subprocess.run(
        ["bash", "-ec", script], cwd=directory, env=environment, capture_output=True, text=True, timeout=PATIENCE
    )
    assert ran.returncode == 0, f"{script}\n{ran.stdout}{ran.stderr}"
    return ran.stdout


def contents(directory: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_the_commands_that_init_prints_work(project: Project) -> None:
    printed = project.run("init", "new/project").stdout
    query, serve = (shlex.split(line) for line in re.findall(r"(?m)^  lakeview (.*)", printed))
    project.directory /= "new/project"
    assert re.findall(r"fhir/\d+/patient-(p\d)", project.run(*query).stdout).count("p1") == 1
    assert project.run("view", "check").returncode == 0

    # The usual ports may be in use.
    with (project.directory / "lakeview.toml").open("a") as configuration:
        configuration.write("[listen]\n" + "".join(f"{door} = '127.0.0.1:0'\n" for door in DOORS))
    agent = project.serve(*serve)
    password = (project.directory / ".lakeview/admin-password").read_text().strip()
    with agent.connect(("admin", password)) as connection:
        assert connection.execute("SELECT id FROM patient ORDER BY id").fetchall() == [("p1",), ("p2",), ("p3",)]
    assert project.run("sync").returncode == 0
    assert "t_patient equals the lake: 3 files" in project.run("verify").stdout


@pytest.mark.parametrize("name", ["lakeview.toml", "views/patient.view", "lake/fhir/2027/patient-p3.json"])
def test_init_writes_nothing_if_one_file_exists(project: Project, name: str) -> None:
    project.write(f"mine/{name}", "mine")
    ran = project.run("init", "mine")
    assert (ran.returncode, f"mine/{name} exists" in ran.stderr) == (1, True)
    assert contents(project.directory / "mine") == {project.directory / "mine" / name: b"mine"}


@pytest.mark.parametrize(
    ("typed", "offered"), [("wor", "worker"), ("view in", "infer"), ("sync --allow-mass-d", "--allow-mass-delete")]
)
def test_bash_completes(tmp_path: Path, typed: str, offered: str) -> None:
    script = f"""
        source <(lakeview completions bash)
        complete -p lakeview | grep -q -- '-F _lakeview'
        COMP_WORDS=(lakeview {typed}) COMP_CWORD={len(typed.split())}
        _lakeview lakeview "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """
    assert bash(script, tmp_path).split() == [offered]


def test_each_command_has_a_manual_page(project: Project) -> None:
    assert project.run("man", "man/man1").returncode == 0
    pages = {path.name: path.read_text() for path in (project.directory / "man/man1").iterdir()}
    commands = set(re.findall(r"(?m)^  ([a-z]+)  ", project.run("--help").stdout)) - {"help"}
    assert "query" in commands
    assert {"lakeview.1", "lakeview-view-infer.1", *(f"lakeview-{command}.1" for command in commands)} <= set(pages)
    assert all(".TH lakeview" in page for page in pages.values())
    assert r"\-\-allow\-mass\-delete" in pages["lakeview-sync.1"]


def commands_of(page: Path) -> list[tuple[str, str | None]]:
    """The lines of `sh` and `console` blocks that start with `lakeview` or `mkdir`, each with any output shown."""
    found: list[tuple[str, str | None]] = []
    for kind, block in re.findall(r"(?ms)^```(sh|console)\n(.*?)^```", page.read_text()):
        if kind == "sh":
            found += [(line, None) for line in block.replace("\\\n", "").splitlines()]
        else:
            found += re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block)
    return [(line, shown) for line, shown in found if re.match("lakeview |mkdir ", line) and not NOT_RUN.search(line)]


PAGES = [page for page in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))] if commands_of(page)]


def test_the_docs_have_commands_to_run() -> None:
    assert {"README.md", "authoring.md", "install.md", "queries.md"} <= {page.name for page in PAGES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_in_the_docs_work(tmp_path: Path, page: Path) -> None:
    for part in ("samples", "views"):
        shutil.copytree(REPOSITORY / part, tmp_path / part, ignore=shutil.ignore_patterns(".lakeview", "clinic.db*"))
    for command, shown in commands_of(page):
        printed = bash(command, tmp_path)
        assert shown is None or printed == shown, command
