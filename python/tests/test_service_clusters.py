"""The service on a real control plane and on local processes, with its store and checkpoints in SeaweedFS."""

import random
import re
import subprocess
import time
from pathlib import Path

import pytest
from clusters import unique
from control_plane import ControlPlane
from kubelet import Kubelet
from seaweed import seaweed
from service import Orders, Service, kill
from shop import until


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("seaweed")) as store:
        yield {f"AWS_{key.upper()}": value for key, value in store.options().items()} | {"AWS_ALLOW_HTTP": "true"}


@pytest.fixture(scope="module")
def kubelet(tmp_path_factory, credentials):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane, Kubelet(plane) as node:
        secret = {"metadata": {"name": "hybrid-job-secrets"}, "stringData": credentials}
        plane.request("POST", "namespaces/hybrid-jobs/secrets", secret).raise_for_status()
        size = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        volume = {
            "metadata": {"name": "files"},
            "spec": size | {"capacity": {"storage": "1G"}, "hostPath": {"path": "/files"}},
        }
        claim = {"metadata": {"name": "files"}, "spec": size | {"resources": {"requests": {"storage": "1G"}}}}
        plane.request("POST", "persistentvolumes", volume).raise_for_status()
        plane.request("POST", "namespaces/hybrid-jobs/persistentvolumeclaims", claim).raise_for_status()
        yield node


@pytest.fixture
def service(tmp_path, credentials, kubelet):
    """It has the manual's clusters, and only the rights that the manifests give it."""
    token = kubelet.plane.kubectl("create", "token", "hybrid-service", "--namespace=hybrid").strip()
    kubelet.plane.write_config(tmp_path / "kubeconfig", token)
    manual = (Path(__file__).parents[2] / "docs/service.md").read_text()
    clusters = re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1]
    (tmp_path / "clusters.toml").write_text(
        clusters.replace("[east]", '[east]\nkubeconfig = "kubeconfig"\nfiles_claim = "files"')
    )
    flags = ["--store", f"s3://plain/{unique('store')}", "--clusters", "clusters.toml", "--fail-over-after", "6s"]
    with Service(tmp_path, *flags, secrets=credentials, environment=credentials) as own:
        yield own
    kubelet.plane.request("DELETE", "namespaces/hybrid-jobs/pods")
    until(lambda: not kubelet.alive())


def test_the_manifests_give_a_service_that_is_admitted_and_has_few_rights(kubelet):
    until(lambda: len(kubelet.plane.pods("hybrid")) == 2)
    who = "--as=system:serviceaccount:hybrid:hybrid-service"
    for wish in [
        "get secrets -n hybrid-jobs",
        "create pods -n hybrid",
        "create pods --subresource=exec -n hybrid-jobs",
    ]:
        with pytest.raises(subprocess.CalledProcessError) as refused:
            kubelet.plane.kubectl("auth", "can-i", *wish.split(), who)
        assert refused.value.stdout == "no\n"


def test_a_job_runs_in_a_pod_and_moves_when_its_cluster_is_lost(old, service, kubelet):
    orders, plane = Orders(old, service.files), kubelet.plane
    service.put("orders", "# $(HOME) $$\n" + orders.job("out"), resources={"cpu": 0.5, "memory_mb": 900})
    first = service.reaches("orders", "running")["instance"]
    [pod] = plane.pods()
    assert (first["cluster"], first["pod"]) == ("east", pod["metadata"]["name"])
    assert pod["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "500m", "memory": "900M"}
    service.has_written("out", orders.ids)
    until(lambda: (service.job("orders")["progress"] or {}).get("lag") == 0)
    assert any("now reading" in line["message"] for line in service.get("jobs/orders/logs")["lines"])

    kubelet.kill(first["pod"])
    second = service.reaches("orders", "running", restarts=1)["instance"]
    plane.request("DELETE", f"namespaces/hybrid-jobs/pods/{second['pod']}").raise_for_status()
    assert service.reaches("orders", "running", restarts=2)["instance"]["cluster"] == "east"

    # Its pod runs on, unseen.
    plane.kill("kube-apiserver")
    assert service.reaches("orders", "running", restarts=3)["instance"]["cluster"] == "here"
    assert [bool(own["error"]) for own in service.get("clusters")["clusters"]] == [True, False]
    orders.sell(40)
    service.has_written("out", orders.ids)
    plane.start_api()
    until(lambda: not plane.pods() and not kubelet.alive())
    assert service.job("orders")["instance"]["cluster"] == "here"


def test_a_pod_that_fails_is_refused_or_ends_is_told_apart(old, service, kubelet):
    orders = Orders(old, service.files)
    service.put("ends", orders.job("ends", stop="latest"))
    service.reaches("ends", "finished")
    assert service.written("ends") == sorted(orders.ids)

    quota = {"metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}}
    kubelet.plane.request("POST", "namespaces/hybrid-jobs/resourcequotas", quota).raise_for_status()
    until(lambda: kubelet.plane.request("GET", "namespaces/hybrid-jobs/resourcequotas/none").json()["status"])
    service.put("moves", orders.job("moves"))
    assert service.reaches("moves", "running")["instance"]["cluster"] == "here"
    assert "quota" in service.events("moves", "error")[0]
    kubelet.plane.request("DELETE", "namespaces/hybrid-jobs/resourcequotas/none").raise_for_status()

    service.put("gap", orders.job("gap"), desired="stopped", clusters=["east"])
    orders.sell(40)
    service.has_written("moves", orders.ids)
    old.expire(orders.topic, 0, 110)
    service.call("POST", "jobs/gap/start")
    assert "would lose offsets" in service.reaches("gap", "failed")["error"]
    until(lambda: not kubelet.plane.pods())
    assert any("would lose" in line["message"] for line in service.get("jobs/gap/logs")["lines"])


@pytest.mark.parametrize(("jobs", "rounds"), [(4, 1), pytest.param(20, 6, marks=pytest.mark.slow)])
def test_each_record_arrives_once_while_instances_the_service_and_clusters_are_killed(
    old, service, kubelet, jobs, rounds
):
    orders, rng, accepted = Orders(old, service.files, archived=6000), random.Random(jobs), {}

    def submit(number, interval):
        name, is_sql = f"job{number}", number % 4 == 3
        text = (orders.query(name) if is_sql else orders.job(name, rate="1500 records/s")).replace("500ms", interval)
        clusters = rng.sample(["east", "here"], 2)
        service.put(name, text, 200 if name in accepted else 201, "sql" if is_sql else "job", clusters=clusters)
        accepted[name] = text

    def kill_instances():
        for pid in service.local_pids():
            if rng.random() < 0.3:
                kill(pid)
        kubelet.kill(*(pod for pod in kubelet.alive() if rng.random() < 0.3))

    def kill_the_service():
        submit(rng.randrange(jobs), f"{rng.randrange(1000, 2000)}ms")
        service.kill()
        kill_instances()
        service.start()

    def kill_the_local_cluster():
        for pid in service.local_pids():
            kill(pid)

    def kill_kubernetes():
        kubelet.plane.kill("kube-apiserver")
        kubelet.kill(*kubelet.alive()[::2])
        until(lambda: all((job["instance"] or {}).get("cluster") != "east" for job in service.get("jobs")["jobs"]))
        orders.sell(100)
        kubelet.plane.start_api()

    for number in range(jobs):
        submit(number, "1s")
    faults = [kill_instances] * 4 + [kill_the_service] * 2 + [kill_the_local_cluster, kill_kubernetes]
    for _ in range(rounds):
        for fault in rng.sample(faults, len(faults)):
            orders.sell(100)
            time.sleep(rng.uniform(0.5, 3))
            fault()
    orders.sell(100)
    for name, text in accepted.items():
        service.has_written(name, orders.ids, "id" if text.startswith("SET") else "value")
        assert service.reaches(name, "running")["text"] == text
    until(lambda: len(service.local_pids()) + len(kubelet.alive()) == jobs)
    assert sum(job["restarts"] for job in service.get("jobs")["jobs"]) >= jobs * rounds
