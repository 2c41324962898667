"""A real Kubernetes control plane on loopback, with the shipped manifests applied."""

import json
import os
import subprocess
from pathlib import Path

import requests
from shop import until
from table_writers import free_port

PROGRAMS = Path(os.environ.get("HYBRID_TEST_KUBERNETES", "/usr/local/bin"))
MANIFESTS = Path(__file__).parents[2] / "service/deploy/kubernetes.yaml"
ADMIN = "the-admins-token"


class ControlPlane:
    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        self.port, self.etcd = free_port(), f"http://127.0.0.1:{free_port()}"
        self.url, self.certificate = f"https://127.0.0.1:{self.port}", folder / "certs/apiserver.crt"

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)

    def spawn(self, name, flags):
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [PROGRAMS / name, *flags.split()], cwd=self.folder, stdout=log, stderr=log
            )

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def start(self):
        self.folder.mkdir(exist_ok=True)
        subprocess.run(["openssl", "genrsa", "-out", "sa.key"], cwd=self.folder, check=True)
        (self.folder / "tokens.csv").write_text(f"{ADMIN},admin,1,system:masters\n")
        peer = f"http://127.0.0.1:{free_port()}"
        self.spawn(
            "etcd",
            f"--listen-client-urls={self.etcd} --advertise-client-urls={self.etcd} --listen-peer-urls={peer} "
            f"--initial-advertise-peer-urls={peer} --initial-cluster=default={peer}",
        )
        self.start_api()
        self.write_config(self.folder / "admin", ADMIN)
        common = "--kubeconfig=admin --secure-port=0 --leader-elect=false"
        self.spawn("kube-scheduler", common)
        # The stand-in for the kubelet sends no heartbeats.
        self.spawn("kube-controller-manager", f"{common} --controllers=*,-node-lifecycle-controller")
        self.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", MANIFESTS)
        until(lambda: self.request("GET", "namespaces/hybrid-jobs/serviceaccounts/default").ok)

    def start_api(self):
        self.spawn(
            "kube-apiserver",
            f"--etcd-servers={self.etcd} --cert-dir=certs --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
            f"--endpoint-reconciler-type=none --secure-port={self.port} --token-auth-file=tokens.csv "
            "--authorization-mode=RBAC --service-account-key-file=sa.key --service-account-signing-key-file=sa.key "
            f"--service-account-issuer={self.url} --kubelet-preferred-address-types=InternalIP",
        )
        until(self.answers)

    def answers(self):
        assert self.processes["kube-apiserver"].poll() is None, (self.folder / "kube-apiserver.log").read_text()[-2000:]
        try:
            return self.request("GET", "namespaces/default").ok
        except OSError:
            return False

    def write_config(self, path, token):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [
                {"name": "test", "cluster": {"server": self.url, "certificate-authority": str(self.certificate)}}
            ],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        path.write_text(json.dumps(config))

    def kubectl(self, *arguments):
        command = [PROGRAMS / "kubectl", "--kubeconfig=admin", "--cache-dir=cache", *arguments]
        return subprocess.run(command, cwd=self.folder, stdout=subprocess.PIPE, text=True, check=True).stdout

    def request(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {ADMIN}", "Content-Type": kind}
        url, data = f"{self.url}/api/v1/{path}", body and json.dumps(body)
        return requests.request(method, url, data=data, headers=headers, verify=str(self.certificate), timeout=20)

    def pods(self, namespace="hybrid-jobs"):
        return self.request("GET", f"namespaces/{namespace}/pods").json().get("items", [])
