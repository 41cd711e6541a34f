"""Passwords, grants, TLS and limits, which are the same at every door."""

import base64
import hashlib
import hmac
import http.client
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import trustme

from doors import EVERY_DOOR, Door, Flight, Line, OData, RefusedError, SqlDoor, User, Wire
from harness import ADMIN, PATIENCE, Agent, Project, eventually, view
from usage import cpu_seconds

ANN, BOB = ("ann", "ann-secret"), ("bob", "bob-secret")
# It has the colon at which Basic authentication splits, and a letter outside ASCII.
PASSWORD = "pass: wörd>>>?"

every_door = pytest.mark.parametrize("client", EVERY_DOOR)


def scram(password: str, salt: bytes = b"sixteen bytes ok") -> str:
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 4096)
    stored = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    parts = (salt, stored, hmac.digest(salted, b"Server Key", "sha256"))
    return "SCRAM-SHA-256$4096:{}${}:{}".format(*(base64.b64encode(part).decode() for part in parts))


def serve(project: Project, rest: str = "", top: str = "") -> Agent:
    project.write("lake/t.json", [{"id": 1, "name": "a"}])
    project.write("lake/numbers.json", [{"n": n} for n in range(2000)])
    project.write("views/t.view", view({"id": "INTEGER", "name": "TEXT"}, namefilter=r"t\.json"))
    project.write("views/numbers.view", view({"n": "BIGINT"}, namefilter=r"numbers\.json"))
    project.write("views/endless.sql", f"SELECT max(i % 7) AS n FROM generate_series(1, {10**15}) AS g(i)")
    text = "repeat('x', 1000) || a.n || '-' || b.n"
    project.write(
        "views/greedy.sql", f"SELECT cardinality(array_agg({text})) AS n, max(a.n) AS m FROM numbers a, numbers b"
    )
    users = "".join(f"[users.{name}]\npassword = '{password}'\nviews = ['*']\n" for name, password in (ANN, BOB))
    project.configure(users + rest, top=top)
    return project.serve()


def admits(client: type[Door], agent: Agent, user: User = ADMIN, issuer: Path | None = None) -> bool:
    try:
        door = client(agent, user, issuer)
    except RefusedError:
        return False
    with door:
        assert door.column("t", "id") == [1]
    return True


def is_idle(agent: Agent) -> bool:
    before = cpu_seconds(agent)
    time.sleep(1)
    return cpu_seconds(agent) - before < 0.03


@contextmanager
def endless_queries(client: type[Door], agent: Agent, user: User, count: int = 1) -> Iterator[None]:
    """Keeps the agent computing. At the end the clients vanish without a word."""
    with ExitStack() as doors, ThreadPoolExecutor(count) as pool, ExitStack() as lines:
        ports = [lines.enter_context(Line(agent.port(client.name))).port for _ in range(count)]
        clients = [doors.enter_context(client(port, user)) for port in ports]
        before = cpu_seconds(agent)
        queries = [pool.submit(door.read, "endless") for door in clients]
        eventually(True, lambda: cpu_seconds(agent) > before + 1 or any(query.done() for query in queries))
        assert [query.exception() for query in queries if query.done()] == []
        yield
        assert [query.exception() for query in queries if query.done()] == []


@pytest.fixture(scope="module")
def agent(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Agent]:
    with Project(tmp_path_factory.mktemp("access")) as project:
        project.environment["SECRET"] = PASSWORD
        project.write("password.txt", f"{PASSWORD}\n")
        users = {
            "plain": f"password = '{PASSWORD}'",
            "variable": "password = '${SECRET}'",
            "file": "password_file = 'password.txt'",
            "hash": f"password_hash = '{scram(PASSWORD)}'",
        }
        granted = "".join(f"[users.{name}]\n{key}\nviews = ['s.t']\n" for name, key in users.items())
        yield serve(project, f"{granted}[users.nobody]\npassword = '{PASSWORD}'")


@every_door
@pytest.mark.parametrize("name", ["plain", "variable", "file", "hash"])
def test_only_the_right_password_admits(agent: Agent, client: type[Door], name: str) -> None:
    assert admits(client, agent, (name, PASSWORD))
    assert not admits(client, agent, (name, PASSWORD[:-1]))
    assert PASSWORD[:-1] not in agent.log()


@every_door
def test_no_stand_in_for_a_password_admits(agent: Agent, client: type[Door]) -> None:
    for user in [("hash", scram(PASSWORD)), ("plain", ""), ("stranger", PASSWORD), (ADMIN[0], PASSWORD)]:
        assert not admits(client, agent, user)


def test_the_password_command_prints_a_salted_hash_that_admits(project: Project) -> None:
    first, second = (project.run("password", stdin=PASSWORD + end).stdout.strip() for end in ("\n", ""))
    assert first != second
    for printed in (first, second):
        salt = re.fullmatch(r"SCRAM-SHA-256\$4096:([^$]+)\$.+", printed)
        assert salt
        assert printed == scram(PASSWORD, base64.b64decode(salt[1]))
    assert project.run("password", stdin="\n").returncode != 0
    agent = serve(project, f"[users.made]\npassword_hash = '{first}'\nviews = ['t']")
    assert all(admits(client, agent, ("made", PASSWORD)) for client in EVERY_DOOR)


@pytest.mark.parametrize(
    "keys",
    [
        "",
        "password_file = 'missing.txt'",
        "password_file = 'empty.txt'",
        "password_hash = 'hunter2'",
        f"password = 'hunter2'\npassword_hash = '{scram(PASSWORD)}'",
    ],
    ids=["none", "missing file", "empty file", "no hash", "two"],
)
def test_a_user_without_one_sound_password_stops_the_start(project: Project, keys: str) -> None:
    project.write("empty.txt", "\n")
    project.configure(f"[users.careless]\n{keys}")
    ran = project.run("serve")
    assert ran.returncode != 0
    assert "password" in ran.stderr
    assert "hunter2" not in ran.stderr


@every_door
def test_the_catalog_shows_only_what_is_granted(agent: Agent, client: type[Door]) -> None:
    for user, views in [
        (ADMIN, {"t", "numbers", "endless", "greedy"}),
        (("plain", PASSWORD), {"t"}),
        (("nobody", PASSWORD), set()),
    ]:
        with client(agent, user) as door:
            assert door.views() == views


@every_door
def test_a_view_that_is_not_granted_looks_like_one_that_is_not_there(agent: Agent, client: type[Door]) -> None:
    told = set()
    with client(agent, ("plain", PASSWORD)) as door:
        for name in ("numbers", "endless", "missing"):
            with pytest.raises(RefusedError) as refusal:
                door.read(name)
            told.add(str(refusal.value).replace(name, "NAME"))
    assert len(told) == 1


@pytest.mark.parametrize("client", [Wire, Flight])
def test_sql_shows_no_columns_of_a_view_that_is_not_granted(agent: Agent, client: type[SqlDoor]) -> None:
    with client(agent, ("plain", PASSWORD)) as door:
        columns = door.sql("SELECT DISTINCT table_name FROM information_schema.columns WHERE table_schema = 's'")
        assert columns == [{"table_name": "t"}]
        for statement in ("DESCRIBE numbers", "EXPLAIN SELECT * FROM numbers"):
            with pytest.raises(RefusedError):
                door.sql(statement)


def test_metadata_shows_nothing_of_a_view_that_is_not_granted(agent: Agent) -> None:
    with OData(agent) as admin, OData(agent, ("plain", PASSWORD)) as door:
        assert "numbers" in admin.get("$metadata").text
        assert "numbers" not in door.get("$metadata").text
    with Flight(agent, ("plain", PASSWORD)) as flight, pytest.raises(flight.connection.Error):
        flight.connection.adbc_get_table_schema("numbers", db_schema_filter="s")


@every_door
def test_tls_is_served_with_the_configured_certificate(project: Project, client: type[Door]) -> None:
    issuer = trustme.CA()
    certificate = issuer.issue_cert("127.0.0.1")
    project.write("issuer.pem", issuer.cert_pem.bytes())
    project.write("stranger.pem", trustme.CA().cert_pem.bytes())
    project.write("server.crt", certificate.cert_chain_pems[0].bytes())
    project.write("server.key", certificate.private_key_pem.bytes())
    agent = serve(project, "[tls]\ncertificate = 'server.crt'\nkey = 'server.key'")
    assert not admits(client, agent, issuer=project.directory / "stranger.pem")
    with client(agent, issuer=project.directory / "issuer.pem") as door:
        assert door.column("numbers", "n") == list(range(2000))


@every_door
def test_a_query_is_stopped_at_its_time_limit(project: Project, client: type[Door]) -> None:
    agent = serve(project, "[limits]\nquery_time = '1s'")
    with client(agent) as door:
        with pytest.raises(RefusedError, match="query_time"):
            door.read("endless")
        eventually(True, lambda: is_idle(agent))
        assert door.column("t", "id") == [1]


@every_door
def test_a_query_is_stopped_at_its_memory_limit(project: Project, client: type[Door]) -> None:
    with client(serve(project, top="query_memory = '16MB'")) as door:
        with pytest.raises(RefusedError, match=r"query.memory"):
            door.read("greedy")
        assert door.column("t", "id") == [1]


@every_door
def test_a_request_over_the_size_limit_is_refused(project: Project, client: type[Door]) -> None:
    agent = serve(project, "[limits]\nrequest_size = '64KB'")
    with client(agent) as door:
        assert door.column("t", "id", ("name", "ne", repr("x" * 16_000))) == [1]
        with pytest.raises(RefusedError):
            door.read("t", ("name", "ne", repr("x" * 200_000)))
    assert admits(client, agent)


def test_connections_are_counted_over_all_doors(project: Project) -> None:
    agent = serve(project, "[limits]\nconnections = 3")
    with Wire(agent) as wire, Flight(agent) as flight, OData(agent) as odata:
        assert not any(admits(client, agent) for client in EVERY_DOOR)
        assert all(door.column("t", "id") == [1] for door in (wire, flight, odata))
    eventually(True, lambda: all(admits(client, agent) for client in EVERY_DOOR))


@every_door
def test_a_users_further_queries_wait_their_turn(project: Project, client: type[Door]) -> None:
    agent = serve(project, "[limits]\nqueries_per_user = 1")
    with client(agent, ANN) as door, ThreadPoolExecutor() as pool:
        with endless_queries(Wire, agent, ANN):
            waiting = pool.submit(door.column, "t", "id")
            assert admits(client, agent, BOB)
            assert not wait([waiting], timeout=1).done
        assert waiting.result(PATIENCE) == [1]


@every_door
def test_one_users_heavy_queries_do_not_starve_another(project: Project, client: type[Door]) -> None:
    agent = serve(project)
    with endless_queries(client, agent, ANN, count=16):
        assert all(admits(other, agent, BOB) for other in EVERY_DOOR)


@every_door
def test_a_client_that_goes_away_stops_its_query(project: Project, client: type[Door]) -> None:
    agent = serve(project)
    with endless_queries(client, agent, ANN):
        assert not is_idle(agent)
    eventually(True, lambda: is_idle(agent))


@pytest.mark.parametrize("name", [ANN[0], "stranger"])
def test_guessing_is_slowed_for_that_name_alone(project: Project, name: str) -> None:
    agent, clients = serve(project), EVERY_DOOR * 4
    assert all(admits(client, agent, BOB) for client in EVERY_DOOR)
    started = time.monotonic()
    with ThreadPoolExecutor(len(clients)) as pool:
        guesses = [pool.submit(admits, client, agent, (name, f"guess {n}")) for n, client in enumerate(clients)]
        wait(guesses, return_when="FIRST_COMPLETED")
        with Wire(agent, BOB):
            assert not all(guess.done() for guess in guesses)
        assert not any(guess.result() for guess in guesses)
    assert time.monotonic() - started > len(guesses) / 3
    assert admits(OData, agent, ANN)


def test_a_refused_request_leaves_its_connection_open_though_its_body_came_late(project: Project) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", serve(project).port("http"), timeout=PATIENCE)
    for _ in range(2):
        connection.putrequest("POST", "/api/sql")
        connection.putheader("Content-Length", "2")
        connection.endheaders()
        refusal = connection.getresponse()
        assert (refusal.status, bool(refusal.read()), refusal.will_close) == (401, True, False)
        connection.send(b"{}")
    connection.close()
