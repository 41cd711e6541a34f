"""What an operator sees: `status`, `verify` on a busy lake, metrics, health, logs and stopping."""

import itertools
import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from azurite import Azurite
from doors import User, session
from event_grid import Events
from harness import ADMIN, LAKEVIEW, PATIENCE, Agent, Project, eventually
from service_bus import Broker
from targets import (
    BROKEN,
    THINGS,
    PostgreSql,
    Sqlite,
    delete,
    each_of,
    put,
    standing,
    status,
    succeeds,
    verify,
)

table, in_postgres = each_of(Sqlite), each_of(PostgreSql)


def get(agent: Agent, path: str, user: User | None = ADMIN) -> requests.Response:
    with session(user) as http:
        return http.get(f"http://127.0.0.1:{agent.port('http')}{path}", timeout=PATIENCE)


def metric(agent: Agent, name: str, by: str = "subscription", user: User = ADMIN) -> dict[str, float]:
    """The samples of one metric, by one of their labels."""
    response = get(agent, "/metrics", user)
    assert response.status_code == 200 and response.headers["Content-Type"].startswith("text/plain")
    samples = [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]
    return {sample.labels[by]: sample.value for sample in samples if sample.name == f"lakeview_{name}"}


@pytest.mark.parametrize("has_agent", [True, False], ids=["agent", "alone"])
def test_status_tells_counts_rejects_and_faulty_views(project: Project, table: Sqlite, has_agent: bool) -> None:
    put(project, a=[1, 2], b=[3], bad=[4])
    project.write("views/faulty.view", "{")
    table.subscribe()
    succeeds(project, "sync")
    project.write("lake/bad.json", BROKEN)
    if has_agent:
        project.serve()
    succeeds(project, "sync")

    seen = status(project)
    [subscription], [faulty] = seen["subscriptions"], seen["faulty_views"]
    assert (seen["agent"], seen["queues"], faulty["view"]) == (has_agent, [], "s.faulty") and faulty["fault"]
    state = "following" if has_agent else "stopped"
    expected = {"name": "sub", "view": "s.things", "table": table.table, "state": state, "events": "file system"}
    assert subscription.items() >= {**expected, "files": 3, "rejects": 1, "problem": None}.items()
    assert subscription.keys() >= {"pending", "lag_seconds", "loaded", "removed"}
    assert datetime.fromisoformat(subscription["last_change"])
    [reject] = subscription["rejected_files"]
    assert (reject["file"], reject["line"], reject["column"]) == ("bad.json", 2, "id") and reject["reason"]
    text = succeeds(project, "status")
    assert all(word in text for word in ("sub", state, "bad.json", "faulty"))


def test_status_and_verify_change_nothing(project: Project, table: Sqlite) -> None:
    put(project, a=[1])
    table.subscribe()
    status(project)
    assert project.run("verify", "--wait", "50ms").returncode == 1
    assert table.sql("SELECT name FROM sqlite_schema") == []


@pytest.mark.parametrize("agent", ["running", "started while down", "none"])
def test_status_invents_nothing_while_the_target_is_down(project: Project, in_postgres: PostgreSql, agent: str) -> None:
    put(project, a=[1], b=[2])
    in_postgres.subscribe()
    assert "last change never" in succeeds(project, "status")
    if agent == "running":
        project.serve()
    succeeds(project, "sync")
    in_postgres.admit(False)
    if agent == "started while down":
        project.serve()
    text = succeeds(project, "status")
    assert "last change unknown" in text and "0 files" not in text, text


def test_verify_does_not_call_a_table_with_rejects_equal(project: Project, table: Sqlite) -> None:
    put(project, a=[1])
    project.write("lake/bad.json", BROKEN)
    project.write("lake/worse.json", BROKEN)
    table.subscribe()
    succeeds(project, "sync")
    said = succeeds(project, "verify")
    assert "matches the lake but for 2 rejected files" in said and "equals the lake" not in said, said
    put(project, bad=[2], worse=[3])
    succeeds(project, "sync")
    assert "equals the lake" in succeeds(project, "verify")


def test_lag_grows_while_a_target_is_down_and_then_clears(project: Project, in_postgres: PostgreSql) -> None:
    put(project, a=[1])
    agent = in_postgres.follow()
    eventually("following", lambda: standing(project))
    assert metric(agent, "subscription_up") == {"sub": 1}
    in_postgres.admit(False)
    put(project, b=[2])
    eventually("down", lambda: standing(project))
    eventually(True, lambda: metric(agent, "subscription_lag_seconds")["sub"] >= 0.5)
    assert standing(project, "problem") and standing(project, "pending") >= 1
    assert metric(agent, "subscription_pending_files")["sub"] >= 1
    assert metric(agent, "subscription_up") == {"sub": 0}
    assert get(agent, "/healthz", None).status_code == 200
    in_postgres.admit(True)
    keys = ("state", "pending", "lag_seconds", "files")
    eventually(["following", 0, 0, 2], lambda: [status(project)["subscriptions"][0][key] for key in keys])


def test_metrics_count_files_and_changes(project: Project, table: Sqlite) -> None:
    put(project, a=[1], b=[2], c=[3])
    agent = table.follow()
    eventually({"sub": 3}, lambda: metric(agent, "subscription_files"))
    delete(project, "a")
    eventually({"sub": 2}, lambda: metric(agent, "subscription_files"))
    project.write("lake/b.json", BROKEN)
    eventually({"sub": 1}, lambda: metric(agent, "subscription_rejects"))
    changes = metric(agent, "subscription_changes_total", by="change")
    assert changes["loaded"] >= 3 and changes["removed"] == 1 and changes["rejected"] >= 1
    put(project, b=[2])
    eventually({"sub": 0}, lambda: metric(agent, "subscription_rejects"))


def test_metrics_count_a_queues_messages(project: Project, table: Sqlite) -> None:
    with Azurite() as azurite, Broker("q") as broker:
        container = azurite.container()
        source = f"{container.source()}\nservicebus = '{broker.connection_string('q')}'"
        project.configure(table.subscription(), source=source)
        agent = project.serve()
        for message in ["no event", *[Events("other").created("a.json")] * 2]:
            broker.send("q", message)
        expected = {("unreadable", 1), ("elsewhere", 2)}
        eventually(expected, lambda: metric(agent, "queue_messages_total", by="outcome").items() & expected)
        assert list(metric(agent, "queue_connected", by="queue").values()) == [1]
        broker.down()
        eventually([0], lambda: list(metric(agent, "queue_connected", by="queue").values()))


def test_metrics_show_users_only_what_they_may_see(project: Project, table: Sqlite) -> None:
    project.write("views/hidden.view", THINGS)
    users = {"reader": "views = ['things']", "scraper": "metrics = true", "nobody": ""}
    written = "".join(f"[users.{name}]\npassword = 'secret'\n{rights}\n" for name, rights in users.items())
    project.configure(written + table.subscription() + table.subscription("other", "hidden", table="t_hidden"))
    agent = project.serve()
    assert [get(agent, "/metrics", user).status_code for user in (None, ("scraper", "wrong"))] == [401, 401]
    seen = {name: set(metric(agent, "subscription_up", user=(name, "secret"))) for name in users}
    assert seen == {"reader": {"sub"}, "scraper": {"sub", "other"}, "nobody": set()}
    assert set(metric(agent, "subscription_up")) == {"sub", "other"}
    assert get(agent, "/odata/s/things", ("scraper", "secret")).status_code == 404
    health = get(agent, "/healthz", None)
    assert health.status_code == 200 and "other" not in health.text


def test_verify_raises_no_false_alarm_on_a_busy_lake(project: Project, in_postgres: PostgreSql) -> None:
    in_postgres.follow()
    eventually("following", lambda: standing(project))
    done = threading.Event()

    def churn() -> None:
        for turn in itertools.count():
            put(project, hot=[turn] * (1 + turn % 3), **{f"f{turn}": [turn]})
            if turn >= 5:
                delete(project, f"f{turn - 5}")
            if done.wait(0.02):
                return

    with ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        try:
            assert [verify(project, wait="2s") for _ in range(2)] == [{}, {}]
        finally:
            done.set()
        churning.result()


def test_repair_goes_through_a_running_agent(project: Project, table: Sqlite) -> None:
    put(project, a=[1])
    table.follow()
    eventually({"a": [1]}, table.files)
    table.sql(f"INSERT INTO {table.table} VALUES (9, 'stray.json', 0)")
    assert verify(project) == {"stray.json": "orphaned"}
    verify(project, "--repair")
    assert (table.files(), standing(project)) == ({"a": [1]}, "following")
    put(project, a=[2])
    eventually({"a": [2]}, table.files)


def test_json_logs_have_one_object_a_line_and_no_secret_or_value(project: Project, in_postgres: PostgreSql) -> None:
    project.write("lake/bad.json", BROKEN)
    project.write("views/faulty.view", "{")
    in_postgres.subscribe(target=in_postgres.url.replace("loader@", "loader:target-secret@"))
    command, log = [LAKEVIEW, "serve", "--log-format", "json"], project.directory / "json.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=project.directory, env=project.environment, stderr=output)
    try:
        eventually(True, lambda: "bad.json" in log.read_text() or process.poll())
        in_postgres.admit(False)
        put(project, a=[1])
        eventually("down", lambda: standing(project))
        process.terminate()
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()
        process.wait()
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    assert all(datetime.fromisoformat(entry["timestamp"]) and entry["level"] and entry["message"] for entry in entries)
    assert {entry["span"]["subscription"] for entry in entries if "bad.json" in entry["message"]} == {"sub"}
    assert "stopped" in entries[-1]["message"]
    assert not any(secret in log.read_text() for secret in ("a-private-value", "target-secret", ADMIN[1]))


def test_sigterm_stops_the_agent_cleanly_even_in_a_transaction(project: Project, in_postgres: PostgreSql) -> None:
    table = in_postgres
    put(project, a=[1])
    table.sql("SELECT pg_advisory_lock(2)")
    agent = table.follow(after_batch="SELECT pg_advisory_xact_lock(2)")
    eventually(1, table.waiting)
    with agent.connect():
        began = time.monotonic()
        agent.process.terminate()
        assert agent.process.wait(PATIENCE) == 0 and time.monotonic() - began < 15
    assert "stopped" in agent.log()
    table.sql("SELECT pg_advisory_unlock(2)")
    assert (table.files(), status(project)["agent"]) == ({}, False)
