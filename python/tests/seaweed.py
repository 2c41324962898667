"""SeaweedFS on loopback, as a store and as an Iceberg REST catalog."""

import contextlib
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from pyiceberg.catalog.rest import RestCatalog
from shop import until
from table_writers import free_port

KEYS = {"access_key_id": "dummy-key", "secret_access_key": "dummy-secret"}


@dataclass
class Seaweed:
    endpoint: str
    catalog_url: str

    def options(self):
        return {"endpoint": self.endpoint, "region": "us-east-1", **KEYS}

    def settings(self):
        """The same, by Iceberg's names."""
        return {f"s3.{key.replace('_', '-')}": value for key, value in self.options().items()}

    def catalog(self):
        return RestCatalog("lake", uri=self.catalog_url, prefix="lake", auth={"type": "noop"}, **self.settings())


@contextlib.contextmanager
def seaweed(folder):
    weed = os.environ.get("HYBRID_TESTKIT_WEED", "weed")
    credentials = [{"accessKey": KEYS["access_key_id"], "secretKey": KEYS["secret_access_key"]}]
    identity = {"name": "admin", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List", "Tagging"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
    }
    ports["s3.port.iceberg"] = free_port()
    flags = ["-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3", "-s3.config=s3.json"]
    flags += ["-master.volumeSizeLimitMB=256", "-volume.max=64", *(f"-{key}={port}" for key, port in ports.items())]
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen([weed, "server", *flags], cwd=folder, stdout=log, stderr=log)
    try:
        until(lambda: process.poll() is not None or "Iceberg REST" in (folder / "log").read_text())
        assert process.poll() is None, (folder / "log").read_text()
        master = f"-master=127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"
        filer = f"-filer=127.0.0.1:{ports['filer.port']}.{ports['filer.port.grpc']}"
        commands = b"s3tables.bucket -create -name lake -account admin\ns3.bucket.create -name plain\n"
        subprocess.run([weed, "shell", master, filer], input=commands, cwd=folder, timeout=120, check=True)
        yield Seaweed(f"http://127.0.0.1:{ports['s3.port']}", f"http://127.0.0.1:{ports['s3.port.iceberg']}")
    finally:
        process.kill()
        process.wait()
        for port in ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()
