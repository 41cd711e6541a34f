"""Storage events as Event Grid sends them. Paths are below the container, and are never percent-encoded."""

import itertools
import uuid
from datetime import UTC, datetime
from typing import Any

from azurite import ACCOUNT

type Event = dict[str, Any]

_sequence = itertools.count(1)


class Events:
    """The events of one container, in Event Grid's own schema or as CloudEvents."""

    def __init__(self, container: str, *, account: str = ACCOUNT, cloud_events: bool = False) -> None:
        self.container, self.account, self.cloud_events = container, account, cloud_events

    def created(self, path: str) -> Event:
        """An overwrite looks the same."""
        return self._event("BlobCreated", path, api="PutBlob", blobType="BlockBlob", url=self._url(path, "blob"))

    def deleted(self, path: str) -> Event:
        return self._event("BlobDeleted", path, api="DeleteBlob", blobType="BlockBlob", url=self._url(path, "blob"))

    def renamed(self, old: str, new: str, *, source: "Events | None" = None) -> Event:
        """`source` has the old name, if that is in another container."""
        return self._event("BlobRenamed", new, api="RenameFile", **self._moved(old, new, source))

    def directory_created(self, path: str) -> Event:
        return self._event("DirectoryCreated", path, api="CreateDirectory", url=self._url(path))

    def directory_renamed(self, old: str, new: str, *, source: "Events | None" = None) -> Event:
        return self._event("DirectoryRenamed", new, api="RenameDirectory", **self._moved(old, new, source))

    def directory_deleted(self, path: str) -> Event:
        return self._event("DirectoryDeleted", path, api="DeleteDirectory", url=self._url(path), recursive="true")

    def _url(self, path: str, service: str = "dfs") -> str:
        return f"https://{self.account}.{service}.core.windows.net/{self.container}/{path}"

    def _moved(self, old: str, new: str, source: "Events | None") -> dict[str, str]:
        return {"sourceUrl": (source or self)._url(old), "destinationUrl": self._url(new)}

    def _event(self, kind: str, path: str, **data: str) -> Event:
        group = f"/subscriptions/{uuid.UUID(int=0)}/resourceGroups/tests"
        topic = f"{group}/providers/Microsoft.Storage/storageAccounts/{self.account}"
        kind, time = f"Microsoft.Storage.{kind}", f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}0Z"
        common = {
            "id": str(uuid.uuid4()),
            "subject": f"/blobServices/default/containers/{self.container}/blobs/{path}",
            "data": {**data, "requestId": str(uuid.uuid4()), "sequencer": f"{next(_sequence):032x}"},
        }
        if self.cloud_events:
            return {"source": topic, "type": kind, "time": time, "specversion": "1.0", **common}
        versions = {"dataVersion": "", "metadataVersion": "1"}
        return {"topic": topic, "eventType": kind, "eventTime": time, **versions, **common}
