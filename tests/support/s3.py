"""A real S3 server, SeaweedFS, on loopback. Its ports and data persist across a restart."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

WEED_EXECUTABLE = shutil.which("weed")
SKIP_REASON = "SeaweedFS is not on PATH: install conda-forge's seaweedfs"

_PORT_OPTIONS = [
    f"{service}.port{kind}" for service in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
]
_ACCESS_KEY, _SECRET_KEY = "test-key", "test-secret"


class S3Server:
    """Use `with S3Server(directory) as server:`, and pass `server.env` to the client process."""

    bucket = "sealrun"

    def __init__(self, directory: Path):
        self._directory = directory
        self._process = None
        with ExitStack() as stack:
            listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORT_OPTIONS]
            self._ports = {
                name: listener.getsockname()[1]
                for name, listener in zip(_PORT_OPTIONS, listeners, strict=True)
            }
        self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        self.env = {
            "SEALRUN_STORE": f"s3://{self.bucket}/store",
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": _ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        config = Config(retries={"total_max_attempts": 1}, read_timeout=20, proxies={})
        session = boto3.Session(_ACCESS_KEY, _SECRET_KEY, region_name="us-east-1")
        self.client = session.client("s3", endpoint_url=self.endpoint, config=config)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._directory.mkdir(parents=True, exist_ok=True)
        credentials = [{"accessKey": _ACCESS_KEY, "secretKey": _SECRET_KEY}]
        user = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (self._directory / "s3.json").write_text(json.dumps({"identities": [user]}))
        options = [
            *(
                "-dir=.",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                "-master.telemetry=false",
                "-master.peers=none",
            ),
            *("-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.minFreeSpace=0"),
            *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
            *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
            *(f"-{name}={port}" for name, port in self._ports.items()),
        ]
        with open(self._directory / "log", "ab") as log:
            self._process = subprocess.Popen(
                [WEED_EXECUTABLE, "server", *options],
                cwd=self._directory,
                env={"HOME": self._directory},
                stdout=log,
                stderr=log,
            )
        try:
            self._wait_until_writable()
        except BaseException:
            self.stop()
            raise

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None
            for service in ("s3", "master", "volume", "filer"):
                port = self._ports[f"{service}.port.grpc"]
                Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock").unlink(missing_ok=True)

    def restart(self):
        self.stop()
        self.start()

    def _wait_until_writable(self):
        deadline = time.monotonic() + 90
        while True:
            try:
                if not self.client.list_buckets()["Buckets"]:
                    self.client.create_bucket(Bucket=self.bucket)
                # Write twice: after the first write creates a volume, the master is unavailable for 15 s.
                for key in ("first", "second"):
                    self.client.put_object(Bucket=self.bucket, Key=key, Body=b"ready")
                return
            except (BotoCoreError, ClientError):
                can_retry = self._process.poll() is None and time.monotonic() < deadline
                assert can_retry, (self._directory / "log").read_text()[-3000:]
                time.sleep(0.1)
