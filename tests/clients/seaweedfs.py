"""A real S3 server on loopback, which checks signatures. Amazon's C++ SDK, in pyarrow, writes to it."""

import json
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from pyarrow.fs import S3FileSystem

from harness import TOOLS, eventually

KEY, SECRET, REGION = "LAKEVIEWKEY", "the/right+secret=", "eu-central-1"
PARTS = ["master", "volume", "filer", "s3"]
PORTS = [f"{part}.port{kind}" for part in PARTS for kind in ("", ".grpc")]


class Server:
    def __init__(self, port: int) -> None:
        self.port, self.endpoint = port, f"http://127.0.0.1:{port}"
        self.storage = f"Endpoint={self.endpoint};Region={REGION};AccessKeyId={KEY};SecretAccessKey={SECRET}"
        self.client = S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region=REGION,
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
            allow_bucket_deletion=True,
            allow_delayed_open=True,
        )

    def write(self, path: str, content: str) -> None:
        """The path starts with the bucket."""
        with self.client.open_output_stream(path, compression=None) as stream:
            stream.write(content.encode())

    def is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@contextmanager
def start_seaweedfs(directory: Path) -> Iterator[Server]:
    """It has the bucket `lake`."""
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (directory / "users.json").write_text(json.dumps({"identities": [user]}))
    # All are held at once, so that no two are the same.
    with ExitStack() as held:
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in PORTS}
    options = """-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none
        -master.volumeSizeLimitMB=64 -volume.max=64 -volume.minFreeSpace=0 -filer.localSocket=filer.sock
        -s3 -s3.ip.bind=127.0.0.1 -s3.config=users.json -s3.port.iceberg=0 -s3.localSocket=s3.sock"""
    command = [str(TOOLS / "s3/bin/weed"), "server", *options.split(), *(f"-{n}={p}" for n, p in ports.items())]
    with (directory / "log").open("w") as log, pytest.MonkeyPatch.context() as patch:
        # Or the SDK might ask a metadata service where it is.
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = Server(ports["s3.port"])
        # One volume a bucket is enough. Once the first exists, the master holds writes back for 15 seconds.
        environment = {"TMPDIR": str(directory), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)
        try:
            eventually(True, server.is_listening)
            server.client.create_dir("lake")
            yield server
        finally:
            process.kill()
            process.wait()
            # No option moves these.
            for part in PARTS:
                Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)
