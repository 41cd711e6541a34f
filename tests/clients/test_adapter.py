"""The adapter service, through gRPC's own Python client."""

import base64
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import Any

import grpc
import pyarrow.ipc
import pytest
from grpc import StatusCode

import every_type
from harness import ADMIN, PATIENCE, REPOSITORY, Agent, Project, view
from targets import BROKEN, THINGS, Sqlite, Stream, delete, each_of, let_etags_settle, put

sys.path.append(str(REPOSITORY / "proto"))
messages, services = grpc.protos_and_services("lakeview.proto")

READER = ("reader", "reader-secret")
USERS = f"[users.{READER[0]}]\npassword = '{READER[1]}'\nviews = ['things']\n"
LEDGERS_PER_USER = 256

table, copy = each_of(Sqlite), each_of(Stream)


class Client:
    def __init__(self, agent: Agent, user: tuple[str, str] | None = ADMIN) -> None:
        self.channel = grpc.insecure_channel(f"127.0.0.1:{agent.port('grpc')}", [("grpc.enable_http_proxy", 0)])
        self.stub = services.AdapterStub(self.channel)
        metadata = [("authorization", f"Basic {base64.b64encode(':'.join(user).encode()).decode()}")] if user else []
        self.options = {"metadata": metadata, "timeout": PATIENCE}

    def call(self, method: str, **fields: object) -> Any:
        return getattr(self.stub, method)(getattr(messages, f"{method}Request")(**fields), **self.options)


class Changes:
    """A stream that acknowledges only when it is told to."""

    def __init__(self, client: Client, token: str = "", view: str = "things", **start: bool) -> None:
        self._requests: SimpleQueue[Any] = SimpleQueue()
        self._responses: SimpleQueue[Any] = SimpleQueue()
        self._requests.put(messages.StreamChangesRequest(start={"view": view, "resume_token": token, **start}))
        self._client, self._call = client, client.stub.StreamChanges(iter(self._requests.get, None), **client.options)
        self.token, self.reasons = token, {}
        threading.Thread(target=self._receive, daemon=True).start()

    def _receive(self) -> None:
        with suppress(grpc.RpcError):
            for response in self._call:
                self._responses.put(response)
        self._responses.put(None)
        self._requests.put(None)

    def batch(self, patience: float = PATIENCE) -> dict[str, Any] | None:
        """For each file of the next batch, its new ids or else the kind of change. None stands for `caught_up`."""
        files: dict[str, Any] = {}
        while response := self._responses.get(timeout=patience):
            match response.WhichOneof("message"):
                case "files":
                    for change in response.files.changes:
                        kind = messages.FileChange.Kind.Name(change.kind)
                        files[change.file] = [] if kind == "REPLACE" else kind
                        self.reasons[change.file] = change.reason
                case "rows":
                    for row in pyarrow.ipc.open_stream(response.rows).read_all().to_pylist():
                        files[row["_file"]].append(row["id"])
                case "end":
                    self.token = response.end.resume_token
                    return files
                case _:
                    assert not files
                    return None
        raise self._call

    def ack(self) -> None:
        self._requests.put(messages.StreamChangesRequest(ack=self.token))

    def close(self) -> None:
        self._call.cancel()

    def catch_up(self) -> dict[str, Any]:
        files: dict[str, Any] = {}
        while (batch := self.batch()) is not None:
            files |= batch
            self.ack()
        return files


@pytest.fixture(autouse=True)
def things(project: Project) -> None:
    project.write("views/things.view", THINGS)
    project.configure(USERS)


def refusal(act: Callable[[], object]) -> StatusCode:
    with pytest.raises(grpc.RpcError) as raised:
        act()
    return raised.value.code()


def test_views_are_listed_and_described(project: Project) -> None:
    every_type.write(project)
    project.write("views/total.sql", "SELECT count(*) AS n FROM things")
    client = Client(project.serve())
    listed = {each.name: each.has_changes for each in client.call("ListViews").views}
    assert listed == {"s.every_type": True, "s.things": True, "s.total": False}
    described = client.call("DescribeView", view="every_type")
    assert described == client.call("DescribeView", view="s.every_type")
    assert (described.description, described.columns[0].description) == (
        every_type.DESCRIPTION,
        every_type.ID_DESCRIPTION,
    )
    schema = pyarrow.ipc.open_stream(described.arrow_schema).schema
    assert [column.name for column in described.columns] == schema.names == every_type.NAMES
    datatypes = {column.name: column.datatype for column in described.columns}
    assert [datatypes[name] for name in ("tiny", "price", "code")] == ["TINYINT", "DECIMAL(18,2)", "VARCHAR(20)"]
    assert refusal(Changes(client, view="total").batch) in (StatusCode.INVALID_ARGUMENT, StatusCode.FAILED_PRECONDITION)


def test_a_user_reaches_only_their_own_views_and_no_subscription(project: Project, table: Sqlite) -> None:
    project.write("views/hidden.view", THINGS)
    project.configure(USERS + table.subscription())
    agent = project.serve()
    for stranger in (Client(agent, None), Client(agent, (READER[0], "wrong"))):
        assert refusal(lambda client=stranger: client.call("ListViews")) == StatusCode.UNAUTHENTICATED
        assert refusal(Changes(stranger).batch) == StatusCode.UNAUTHENTICATED
    reader = Client(agent, READER)
    assert [each.name for each in reader.call("ListViews").views] == ["s.things"]
    for name in ("hidden", "nonesuch"):
        assert refusal(lambda name=name: reader.call("DescribeView", view=name)) == StatusCode.NOT_FOUND
        assert refusal(Changes(reader, view=name).batch) == StatusCode.NOT_FOUND
    assert refusal(lambda: reader.call("ListSubscriptions")) == StatusCode.PERMISSION_DENIED
    assert (
        refusal(lambda: reader.call("ControlSubscription", name="sub", order="RESET")) == StatusCode.PERMISSION_DENIED
    )


def test_an_admin_controls_subscriptions(project: Project, table: Sqlite) -> None:
    put(project, a=[1])
    project.write("lake/bad.json", BROKEN)
    client = Client(table.follow(start="manual"))

    def after(order: str, name: str = "sub") -> Any:
        assert client.call("ControlSubscription", name=name, order=order).summary
        return client.call("ListSubscriptions").subscriptions[0]

    assert refusal(lambda: after("DISTRIBUTE")) == StatusCode.FAILED_PRECONDITION
    assert refusal(lambda: after("ORDER_UNSPECIFIED")) == StatusCode.INVALID_ARGUMENT
    assert refusal(lambda: after("QUEUE", "nonesuch")) == StatusCode.NOT_FOUND
    assert after("QUEUE").state == "queued"
    listed = after("DISTRIBUTE")
    assert (listed.name, listed.view, listed.state, listed.rejects) == ("sub", "s.things", "following", 1)
    assert table.files() == {"a": [1]}
    assert [after(order).state for order in ("SUSPEND", "RESUME", "RESET")] == ["suspended", "following", "created"]
    assert table.files() == {}


def test_the_next_batch_waits_for_the_acknowledgement(project: Project) -> None:
    put(project, a=[1])
    changes = Changes(Client(project.serve()))
    assert changes.batch() == {"a.json": [1]}
    put(project, b=[2])
    put(project, b=[3])
    with pytest.raises(Empty):
        changes.batch(patience=1)
    changes.ack()
    assert (changes.batch() or changes.batch() or {})["b.json"] == [3]


def test_a_token_resumes_with_just_what_has_changed_since(project: Project) -> None:
    put(project, a=[1], b=[2], c=[3], same=[4])
    let_etags_settle()
    agent = project.serve()
    first = Changes(Client(agent))
    assert len(first.catch_up()) == 4
    agent.kill()
    put(project, a=[5, 6])
    delete(project, "b")
    project.write("lake/c.json", BROKEN)
    second = Changes(Client(project.serve()), first.token)
    assert second.catch_up() == {"a.json": [5, 6], "b.json": "REMOVE", "c.json": "REJECT"}
    assert [file for file, reason in second.reasons.items() if reason] == ["c.json"]


@pytest.mark.parametrize("was_applied", [True, False])
def test_a_batch_with_no_acknowledgement_is_resumed_from_either_side(project: Project, was_applied: bool) -> None:
    put(project, a=[1], b=[2])
    agent = project.serve()
    first = Changes(Client(agent))
    first.catch_up()
    before = first.token
    delete(project, "a")
    while "a.json" not in (batch := first.batch() or {}) or batch["a.json"] != "REMOVE":
        before = first.token
        first.ack()
    agent.kill()
    again = Changes(Client(project.serve()), first.token if was_applied else before).catch_up()
    assert again.get("a.json") == (None if was_applied else "REMOVE")


def test_a_token_that_no_longer_fits_is_out_of_range(project: Project) -> None:
    put(project, a=[1])
    project.write("views/other.view", THINGS)
    agent = project.serve()
    first = Changes(client := Client(agent))
    first.catch_up()
    assert refusal(Changes(client, "no such token").batch) == StatusCode.OUT_OF_RANGE
    assert refusal(Changes(client, first.token, "other").batch) == StatusCode.OUT_OF_RANGE
    agent.kill()
    project.write("views/things.view", view({"id": "BIGINT"}))
    assert refusal(Changes(Client(project.serve()), first.token).batch) == StatusCode.OUT_OF_RANGE


def test_past_a_users_ledgers_the_least_recently_used_that_is_not_open_goes(project: Project) -> None:
    put(project, a=[1])
    agent = project.serve()
    admin = Client(agent)
    reader = Client(agent, READER)

    def token_of_a_closed_stream(client: Client, token: str = "") -> str:
        with closing(Changes(client, token)) as changes:
            changes.catch_up()
        return changes.token

    others = token_of_a_closed_stream(admin)
    still_open = Changes(reader)
    still_open.catch_up()
    used_again = token_of_a_closed_stream(reader)
    tokens = [token_of_a_closed_stream(reader) for _ in range(LEDGERS_PER_USER - 2)]
    used_again = token_of_a_closed_stream(reader, used_again)
    token_of_a_closed_stream(reader)

    ledgers = [file for file in (project.directory / ".lakeview/streams").rglob("*") if file.is_file()]
    assert len([file for file in ledgers if not file.name.endswith("-journal")]) == LEDGERS_PER_USER + 1
    assert refusal(Changes(reader, tokens[0]).batch) == StatusCode.OUT_OF_RANGE
    for client, token in [(admin, others), (reader, used_again), (reader, tokens[-1])]:
        token_of_a_closed_stream(client, token)
    put(project, b=[2])
    while "b.json" not in (still_open.batch() or {}):
        still_open.ack()


def test_a_bad_file_that_is_skipped_comes_as_a_removal_with_its_reason(project: Project) -> None:
    project.write("views/things.view", {**THINGS, "onerror": "skip"})
    project.write("lake/a.json", BROKEN)
    changes = Changes(Client(project.serve()))
    assert changes.catch_up() == {"a.json": "REMOVE"}
    assert changes.reasons["a.json"]


def test_a_mass_delete_is_streamed_only_if_allowed(project: Project) -> None:
    names = [f"f{number}" for number in range(100)]
    put(project, **{name: [1] for name in names})
    agent = project.serve()
    first = Changes(Client(agent))
    first.catch_up()
    agent.kill()
    delete(project, *names)
    client = Client(project.serve())
    assert refusal(Changes(client, first.token).catch_up) == StatusCode.FAILED_PRECONDITION
    allowed = Changes(client, first.token, allow_mass_delete=True)
    assert allowed.catch_up() == {f"{name}.json": "REMOVE" for name in names}


def test_a_large_file_comes_in_messages_within_the_default_limit(project: Project) -> None:
    project.write("views/things.view", view({"id": "TEXT"}))
    project.write("lake/a.json", f'{{"id": "{"x" * 3000}"}}\n' * 3000)
    assert len(Changes(Client(project.serve())).catch_up()["a.json"]) == 3000


def test_the_sample_can_exit_once_it_has_caught_up(project: Project, copy: Stream) -> None:
    put(project, a=[1, 2])
    assert copy.client(project.serve(), "--once", "s.things").wait(PATIENCE) == 0
    assert copy.files() == {"a": [1, 2]}
