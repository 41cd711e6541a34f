"""Service Bus and Storage Queues. Listings are an hour apart, so only an event can explain a change."""

import base64
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import pytest
import trustme
from azure.servicebus._pyamqp.utils import generate_sas_token
from azure.storage.queue import QueueClient, generate_queue_sas

from azurite import ACCOUNT, KEY, Azurite
from event_grid import Events
from harness import Agent, eventually
from service_bus import Broker, Counts
from service_bus.access import key_of
from targets import PostgreSql, Sqlite, each_of, lines, standing, status, succeeds

table, second = each_of(Sqlite), each_of(PostgreSql)


@pytest.fixture(scope="module")
def azurite() -> Iterator[Azurite]:
    with Azurite() as azurite:
        yield azurite


@pytest.fixture
def broker() -> Iterator[Broker]:
    with Broker("q") as broker:
        yield broker


class Lake:
    """The directory `d` of a container, which a SQLite table follows."""

    def __init__(self, azurite: Azurite, table: Sqlite) -> None:
        self.container, self.table, self.project = azurite.container(), table, table.project
        self.events, self.storage = Events(self.container.name), self.container.connection_string

    def start(self, events: str, rest: str = "") -> Agent:
        url = f"{self.container.client.url}/d"
        source = f"lake = '{url}'\nstorage = '{self.storage}'\nreconcile = '1h'\n{events}"
        self.project.configure(self.table.subscription() + rest, source=source)
        return self.project.serve()

    def follow(self, events: str, rest: str = "") -> Agent:
        """Returns when the listings that go with a start are over."""
        agent = self.start(events, rest)
        eventually(True, lambda: self.queue()["connected"])
        succeeds(self.project, "sync")
        return agent

    def queue(self) -> dict[str, object]:
        [queue] = status(self.project)["queues"]
        return dict(queue)

    def put(self, name: str, *ids: int) -> object:
        """Returns the event, which is not sent."""
        self.container.put(f"d/{name}.json", lines(*ids))
        return self.events.created(f"d/{name}.json")

    def follows_events(self, send: Callable[[object], None]) -> None:
        self.put("unannounced", 0)
        send(self.put("a", 1, 2))
        eventually({"a": [1, 2]}, self.table.files)
        self.container.delete("d/a.json")
        send(self.events.deleted("d/a.json"))
        eventually({}, self.table.files)


@pytest.fixture
def lake(azurite: Azurite, table: Sqlite) -> Lake:
    return Lake(azurite, table)


def with_key(broker: Broker, entity: str = "q") -> str:
    return f"servicebus = '{broker.connection_string(policy='listen')}'\nqueuename = '{entity}'"


def without_key(broker: Broker, more: str = "") -> str:
    return f"servicebus = 'Endpoint=sb://127.0.0.1:{broker.port}/;EntityPath=q;UseDevelopmentEmulator=true{more}'"


def test_service_bus_is_followed_with_a_key(lake: Lake, broker: Broker) -> None:
    lake.follow(with_key(broker))
    lake.follows_events(lambda event: broker.send("q", event))
    eventually(Counts(completed=2), lambda: broker.counts("q"))
    assert (standing(lake.project, "events"), broker.tokens(), broker.errors()) == ("service bus", [], [])


def test_service_bus_is_followed_with_a_signature(lake: Lake, broker: Broker) -> None:
    signature = generate_sas_token(
        f"sb://127.0.0.1:{broker.port}/q", "listen", key_of("listen"), int(time.time()) + 600
    )
    agent = lake.follow(without_key(broker, f";SharedAccessSignature={signature}"))
    lake.follows_events(lambda event: broker.send("q", event))
    assert [(put.token, put.type, put.status) for put in broker.tokens()] == [
        (signature, "servicebus.windows.net:sastoken", 202)
    ]
    assert "sig=" not in agent.log()


@contextmanager
def entra(broker: Broker, life: int) -> Iterator[str]:
    """A token endpoint that knows one application. The broker trusts its tokens for Service Bus. Gives the identity."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            is_known = self.path == "/tenant/oauth2/v2.0/token" and form.get("client_secret") == ["hush"]
            token = uuid.uuid4().hex
            if form.get("scope") == ["https://servicebus.azure.net/.default"]:
                broker.trust(token, time.time() + life)
            body = json.dumps({"access_token": token, "expires_in": life} if is_known else {}).encode()
            self.send_response(200 if is_known else 401)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        application = "kind = 'service-principal', tenant_id = 'tenant', client_id = 'app', client_secret = 'hush'"
        try:
            yield f"{{ {application}, endpoint = 'http://127.0.0.1:{server.server_port}' }}"
        finally:
            server.shutdown()


def test_an_entra_token_is_renewed_without_dropping_the_link(lake: Lake, broker: Broker) -> None:
    with entra(broker, life=3) as identity:
        agent = lake.follow(f"{without_key(broker)}\nservicebus_identity = {identity}")
        eventually(True, lambda: len(broker.tokens()) >= 4)
        lake.follows_events(lambda event: broker.send("q", event))
        tokens = broker.tokens()
        assert (broker.attaches("q"), broker.errors()) == (1, [])
    assert {(put.type, put.status) for put in tokens} == {("jwt", 202)}
    assert len({put.token for put in tokens}) == len(tokens)
    assert not any(secret in agent.log() for secret in ["hush", *(put.token for put in tokens)])


def test_the_identity_of_the_lake_serves_for_service_bus_too(lake: Lake, broker: Broker) -> None:
    # Azurite takes no tokens over HTTP, and asks for none in a public container.
    lake.container.client.set_container_access_policy({}, public_access="container")
    with entra(broker, life=3600) as identity:
        lake.follow(f"{without_key(broker)}\nidentity = {identity}")
        lake.follows_events(lambda event: broker.send("q", event))
    assert [(put.type, put.status) for put in broker.tokens()] == [("jwt", 202)]


def test_a_topic_of_cloud_events_is_followed(lake: Lake) -> None:
    lake.events.cloud_events = True
    with Broker("t/Subscriptions/ours", "t/Subscriptions/theirs") as broker:
        lake.follow(with_key(broker, "t/Subscriptions/ours"))
        lake.follows_events(lambda event: broker.send("t", event))
        assert broker.counts("t/Subscriptions/theirs") == Counts(active=2)


def test_over_tls_only_a_trusted_broker_is_followed(lake: Lake) -> None:
    directory, issuer = lake.project.directory, trustme.CA()
    issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "broker.pem")
    trustme.CA().cert_pem.write_to_path(directory / "issuer.pem")
    lake.project.environment["SSL_CERT_FILE"] = str(directory / "issuer.pem")
    with Broker("q", tls=(directory / "broker.pem", directory / "broker.pem")) as broker:
        agent = lake.start(with_key(broker))
        agent.logs("TLS failed")
        assert (lake.queue()["connected"], broker.attaches("q")) == (False, 0)
        agent.kill()
        issuer.cert_pem.write_to_path(directory / "issuer.pem")
        lake.follow(with_key(broker))
        lake.follows_events(lambda event: broker.send("q", event))


def test_only_unreadable_messages_are_dead_lettered(lake: Lake, broker: Broker) -> None:
    lake.follow(with_key(broker))
    for message in ("no event", lake.events.created("other/a.json"), Events("other").created("d/a.json")):
        broker.send("q", message)
    broker.send("q", lake.put("a", 1))
    eventually(Counts(completed=3, dead=1), lambda: broker.counts("q"))
    assert lake.table.files() == {"a": [1]}
    [letter] = broker.dead_letters("q")
    assert (letter.body, letter.reason) == (b"no event", "UnreadableEvent") and letter.description
    assert [lake.queue()[key] for key in ("received", "unreadable", "elsewhere")] == [4, 1, 2]


def test_a_link_that_is_detached_for_idling_is_attached_again(lake: Lake) -> None:
    with Broker("q", idle_link=0.5) as broker:
        lake.follow(with_key(broker))
        eventually(True, lambda: broker.attaches("q") >= 3)
        broker.send("q", lake.put("a", 1))
        eventually(Counts(completed=1), lambda: broker.counts("q"))
        assert lake.table.files() == {"a": [1]}


def test_what_changed_while_the_broker_was_down_is_found_by_a_listing(lake: Lake, broker: Broker) -> None:
    lake.follow(with_key(broker))
    broker.down()
    eventually(False, lambda: lake.queue()["connected"])
    lake.put("a", 1)
    broker.up()
    eventually({"a": [1]}, lake.table.files)


def test_a_target_down_for_ten_locks_costs_no_message_and_holds_up_no_other(lake: Lake, second: PostgreSql) -> None:
    lock = 0.4
    with Broker("q", lock=lock) as broker:
        lake.follow(with_key(broker), second.subscription("second"))
        second.admit(False)
        broker.send("q", lake.put("a", 1))
        eventually({"a": [1]}, lake.table.files, patience=5)
        time.sleep(12 * lock)
        broker.send("q", lake.put("b", 2))
        eventually({"a": [1], "b": [2]}, lake.table.files, patience=5)
        assert (broker.dead_letters("q"), standing(lake.project, name="second")) == ([], "down")
        second.admit(True)
        eventually({"a": [1], "b": [2]}, second.files)
        eventually(Counts(completed=2), lambda: broker.counts("q"))


def test_a_file_announced_while_empty_is_read_again_unasked(lake: Lake, broker: Broker) -> None:
    lake.follow(with_key(broker))
    broker.send("q", lake.put("a"))
    eventually(Counts(completed=1), lambda: broker.counts("q"))
    lake.put("a", 1)
    eventually({"a": [1]}, lake.table.files, patience=15)


@pytest.mark.parametrize("moved", ["file", "directory"])
def test_a_rename_between_containers_is_followed_both_ways(lake: Lake, broker: Broker, moved: str) -> None:
    other = Events("other")
    rename, path = (Events.renamed, "d/e/a.json") if moved == "file" else (Events.directory_renamed, "d/e")
    lake.put("kept", 0)
    lake.follow(with_key(broker))
    lake.put("e/a", 1)
    broker.send("q", rename(lake.events, "outside", path, source=other))
    eventually({"kept": [0], "e/a": [1]}, lake.table.files)
    lake.container.delete("d/e/a.json")
    broker.send("q", rename(other, path, "outside", source=lake.events))
    eventually({"kept": [0]}, lake.table.files)
    eventually(Counts(completed=2), lambda: broker.counts("q"))


@pytest.mark.parametrize("name", ["e/a🙂", "e/🙂/a", "🙂"])
def test_a_file_is_found_though_its_event_has_question_marks_for_an_emoji(
    lake: Lake, broker: Broker, name: str
) -> None:
    mangled = f"d/{name.replace('🙂', '??')}.json"
    lake.put("kept", 0)
    lake.follow(with_key(broker))
    lake.put(name, 1)
    broker.send("q", lake.events.created(mangled))
    eventually({"kept": [0], name: [1]}, lake.table.files)
    lake.container.delete(f"d/{name}.json")
    broker.send("q", lake.events.deleted(mangled))
    eventually({"kept": [0]}, lake.table.files)


def test_a_storage_queue_is_followed_by_name_in_plain_and_in_base64(lake: Lake, azurite: Azurite) -> None:
    queue, lake.storage = azurite.queue(), azurite.connection_string()
    lake.follow(f"storagequeue = '{queue.name}'")
    lake.follows_events(queue.send)
    queue.send(base64.b64encode(json.dumps(lake.put("é & <b>", 3)).encode()).decode())
    queue.send(json.dumps(lake.put("é & <c>", 4), ensure_ascii=False))
    eventually({"é & <b>": [3], "é & <c>": [4]}, lake.table.files)
    eventually(0, queue.count)
    assert standing(lake.project, "events") == "storage queue"


def test_a_storage_queue_is_followed_by_a_url_with_a_signature(lake: Lake, azurite: Azurite) -> None:
    queue = azurite.queue()
    signature = generate_queue_sas(ACCOUNT, queue.name, KEY, "rp", datetime.now(UTC) + timedelta(hours=1))
    agent = lake.follow(f"storagequeue = '{queue.url}?{signature}'")
    lake.follows_events(queue.send)
    eventually(0, queue.count)
    assert "sig=" not in agent.log() + json.dumps(status(lake.project))


def test_an_unreadable_message_moves_to_the_poison_queue(lake: Lake, azurite: Azurite) -> None:
    queue, lake.storage = azurite.queue(), azurite.connection_string()
    queue.send("no <event> & no base64")
    lake.follow(f"storagequeue = '{queue.name}'")
    eventually(0, queue.count)
    poison = QueueClient.from_connection_string(queue.connection_string, f"{queue.name}-poison", use_env_settings=False)
    assert [message.content for message in poison.peek_messages(32)] == ["no <event> & no base64"]
    assert lake.queue()["unreadable"] == 1


def test_a_lake_with_no_queue_says_that_it_has_listings_only(lake: Lake) -> None:
    lake.start("")
    assert (standing(lake.project, "events"), status(lake.project)["queues"]) == ("listings only", [])
