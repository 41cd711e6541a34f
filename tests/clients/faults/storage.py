"""The storage that the agent reads: a gateway that can hold answers back, in front of Azurite or of blobs in memory."""

import itertools
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from azurite import ACCOUNT, KEY, Azurite

from .network import HOST, Server

type Headers = dict[str, str]
type Answer = tuple[int, Headers, bytes]

MODIFIED = "Fri, 01 Jan 2027 09:00:00 GMT"


class AzuriteBlobs:
    def __init__(self, azurite: Azurite) -> None:
        container = azurite.container()
        self.name, self.put, self.delete = container.name, container.put, container.delete
        self._port = urlsplit(azurite.blob_endpoint).port

    def get(self, target: str, headers: Headers) -> Answer:
        with closing(HTTPConnection(HOST, self._port)) as connection:
            connection.request("GET", target, headers=headers)
            answer = connection.getresponse()
            framing = ("connection", "content-length", "keep-alive", "transfer-encoding")
            kept = {name: value for name, value in answer.getheaders() if name.lower() not in framing}
            return answer.status, kept, answer.read()


class MemoryBlobs:
    """Many times faster. It checks no signature, and each listing is one page.

    It refuses Get Account Information, as Azure does to a Storage Blob Data Reader.
    """

    name = "memory"

    def __init__(self) -> None:
        self._blobs: dict[str, tuple[str, bytes]] = {}
        self._etags = itertools.count(1)

    def put(self, path: str, content: bytes) -> None:
        self._blobs[path] = (f"0x{next(self._etags):X}", content)

    def delete(self, path: str) -> None:
        del self._blobs[path]

    def get(self, target: str, headers: Headers) -> Answer:
        path, query = _parse(target)
        if query.get("restype") == "account":
            return 403, {"x-ms-error-code": "AuthorizationPermissionMismatch"}, b""
        if not path:
            return 200, {}, self._list(query.get("prefix", "")) if query.get("comp") == "list" else b""
        if not (blob := self._blobs.get(path)):
            return 404, {"x-ms-error-code": "BlobNotFound"}, b""
        about, content = {"etag": f'"{blob[0]}"', "last-modified": MODIFIED}, blob[1]
        if headers.get("if-match", about["etag"]) != about["etag"]:
            return 412, {"x-ms-error-code": "ConditionNotMet"}, b""
        if "range" not in headers:
            return 200, about, content
        first, last = map(int, headers["range"].removeprefix("bytes=").split("-"))
        if not (part := content[first : last + 1]):
            return 416, {"x-ms-error-code": "InvalidRange"}, b""
        return 206, about | {"content-range": f"bytes {first}-{first + len(part) - 1}/{len(content)}"}, part

    def _list(self, prefix: str) -> bytes:
        listed = sorted(blob for blob in self._blobs.copy().items() if blob[0].startswith(prefix))
        entries = "".join(
            f"<Blob><Name>{escape(path)}</Name><Properties><Last-Modified>{MODIFIED}</Last-Modified>"
            f"<Etag>{etag}</Etag><Content-Length>{len(content)}</Content-Length></Properties></Blob>"
            for path, (etag, content) in listed
        )
        return f"<EnumerationResults><Blobs>{entries}</Blobs><NextMarker/></EnumerationResults>".encode()


type Blobs = AzuriteBlobs | MemoryBlobs


def _parse(target: str) -> tuple[str, dict[str, str]]:
    """The blob's name, which is empty for the container, and the query."""
    path, _, query = target.partition("?")
    return unquote("".join(path.split("/", 3)[3:])), dict(parse_qsl(query))


@dataclass
class Hold:
    name: str
    answers: list[Answer] = field(default_factory=list)
    released: threading.Event = field(default_factory=threading.Event)


class Gateway(Server):
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = self._shown = blobs
        self._hold: Hold | None = None

    def source(self, directory: str) -> str:
        """The lines of a source whose lake is this directory."""
        endpoint = f"BlobEndpoint=http://{HOST}:{self.port}/{ACCOUNT}"
        storage = f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={KEY};{endpoint}"
        return f"lake = 'az://{self._blobs.name}/{directory}'\nstorage = '{storage}'\nrequests = 16"

    @contextmanager
    def holding(self, name: str) -> Iterator[list[Answer]]:
        """Reads of this blob, or listings of this prefix, are made at once but answered only when the context ends."""
        hold = self._hold = Hold(name)
        try:
            yield hold.answers
        finally:
            self._hold = None
            hold.released.set()

    @contextmanager
    def showing_nothing(self) -> Iterator[None]:
        """To the agent the container is empty, as it is when the lake's directory has been moved away."""
        self._shown = MemoryBlobs()
        try:
            yield
        finally:
            self._shown = self._blobs

    def serve(self, client: socket.socket) -> None:
        with client.makefile("r", encoding="latin-1") as lines:
            while head := list(itertools.takewhile(bool, map(str.strip, lines))):
                method, target, _ = head[0].split()
                assert method == "GET", head[0]
                fields = (line.partition(":") for line in head[1:])
                hold = self._hold
                answer = self._shown.get(target, {name.lower(): value.strip() for name, _, value in fields})
                if hold:
                    path, query = _parse(target)
                    if hold.name == (path or query.get("prefix")):
                        hold.answers.append(answer)
                        hold.released.wait()
                status, headers, body = answer
                written = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
                client.sendall(f"HTTP/1.1 {status} -\r\n{written}content-length: {len(body)}\r\n\r\n".encode() + body)
