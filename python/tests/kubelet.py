"""A stand-in for the kubelet. It runs each pod's command as a process, on a loopback address of its own."""

import base64
import contextlib
import os
import random
import signal
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from shop import BUILD


class Kubelet:
    def __init__(self, plane):
        self.plane, self.processes, self.stopping, self.reported = plane, {}, {}, set()
        self.is_over, self.lock = threading.Event(), threading.Lock()

    def __enter__(self):
        folder = self.plane.folder

        class Logs(BaseHTTPRequestHandler):
            def do_GET(self):
                log = folder / f"pod-{self.path.split('/')[3]}.log"
                self.send_response(200 if log.exists() else 404)
                self.end_headers()
                self.wfile.write(log.read_bytes() if log.exists() else b"")

            def log_message(self, *_):
                pass

        self.server, tls = ThreadingHTTPServer(("127.0.0.1", 0), Logs), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.plane.certificate, self.plane.certificate.with_suffix(".key"))
        self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        room = {"cpu": "64", "memory": "64Gi", "pods": "110"}
        status = {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.server.server_port}},
        }
        self.plane.request("POST", "nodes", {"metadata": {"name": "node"}, "status": status}).raise_for_status()
        self.plane.request("PATCH", "nodes/node", {"spec": {"taints": None}}).raise_for_status()
        self.threads = [threading.Thread(target=work) for work in (self.server.serve_forever, self.follow)]
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.is_over.set()
        self.server.shutdown()
        for thread in self.threads:
            thread.join()
        self.kill(*self.processes)

    def alive(self):
        with self.lock:
            return [name for name, process in self.processes.items() if process.poll() is None]

    def kill(self, *names):
        for name in set(names) & set(self.alive()):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.processes[name].pid, signal.SIGKILL)

    def follow(self):
        while not self.is_over.wait(0.3):
            # The control plane is killed now and then.
            with contextlib.suppress(OSError):
                for pod in self.plane.pods():
                    if pod["spec"].get("nodeName"):
                        self.sync(pod)

    def sync(self, pod):
        name = pod["metadata"]["name"]
        path, process = f"namespaces/hybrid-jobs/pods/{name}", self.processes.get(name)
        code = process.poll() if process else None
        if pod["metadata"].get("deletionTimestamp") and (not process or code is not None):
            self.plane.request("DELETE", f"{path}?gracePeriodSeconds=0")
        elif pod["metadata"].get("deletionTimestamp"):
            if name not in self.stopping:
                self.stopping[name] = time.monotonic()
                process.terminate()
            elif time.monotonic() - self.stopping[name] > pod["spec"]["terminationGracePeriodSeconds"]:
                self.kill(name)
        elif not process:
            self.run(name, pod["spec"]["containers"][0])
        elif (name, code) not in self.reported:
            ended = {"running": None, "terminated": {"exitCode": code if (code or 0) >= 0 else 128 - code}}
            container = {"name": "job", "image": "", "imageID": "", "ready": False, "restartCount": 0}
            status = {
                "phase": {None: "Running", 0: "Succeeded"}.get(code, "Failed"),
                "podIP": process.address,
                "containerStatuses": [container | {"state": {"running": {}} if code is None else ended}],
            }
            if self.plane.request("PATCH", f"{path}/status", {"status": status}).ok:
                self.reported.add((name, code))

    def run(self, name, container):
        address, environment = ".".join(["127", *(str(random.SystemRandom().randint(1, 254)) for _ in range(3))]), {}
        for source in container.get("envFrom", []):
            secret = self.plane.request("GET", f"namespaces/hybrid-jobs/secrets/{source['secretRef']['name']}")
            secret.raise_for_status()
            environment |= {key: base64.b64decode(value).decode() for key, value in secret.json()["data"].items()}
        environment |= {own["name"]: own.get("value", address) for own in container["env"]}
        program, *arguments = container["command"]
        with (self.plane.folder / f"pod-{name}.log").open("wb") as log, self.lock:
            process = subprocess.Popen(
                [BUILD / program, *arguments], env=environment, stdout=log, stderr=log, process_group=0
            )
            process.address, self.processes[name] = address, process
