"""The service with local processes and a real broker."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import requests
from service import TOKEN, Orders, Service, kill
from shop import BUILD, toml_of, until

SECRET = "hunter2/hunter2"


@pytest.fixture
def service(tmp_path):
    with Service(
        tmp_path,
        "--stall-after",
        "8s",
        secrets={"PASSWORD": SECRET, "KEY": "a\nhunter2-b\nhunter2-c"},
        environment={"OWN": "private"},
    ) as own:
        yield own


@pytest.fixture
def orders(old, service):
    return Orders(old, service.files)


def copying(url, out="out", **sections):
    return toml_of({"source": [{"type": "files", "url": url}], "sink": {"type": "files", "url": out}, **sections})


@pytest.mark.parametrize("kind", ["job", "sql"])
def test_a_job_runs_through_kills_a_stop_a_change_and_a_deletion(service, orders, kind):
    text, column = (orders.job("out"), "value") if kind == "job" else (orders.query("out"), "id")
    service.put("orders", text, kind=kind)
    service.has_written("out", orders.ids, column)
    # A stop from outside is no end of the input, although the command alone would exit with 0.
    for restarts, number in enumerate([signal.SIGKILL, signal.SIGTERM]):
        kill(service.reaches("orders", "running", restarts)["instance"]["pid"], number)
        orders.sell(20)
        service.has_written("out", orders.ids, column)
    assert service.events("orders", "error") == ["it was killed", "it was stopped from outside the service"]
    until(lambda: [own["position"] for own in service.job("orders")["partitions"]] == [120, 120])
    assert [(own["first"], own["cut"]) for own in service.job("orders")["partitions"]] == [(0, 100)] * 2

    service.call("POST", "jobs/orders/stop")
    assert service.reaches("orders", "stopped")["instance"] is None and service.local_pids() == []
    assert [own["position"] for own in service.job("orders")["partitions"]] == [120, 120]
    service.call("POST", "jobs/orders/start")
    before = service.reaches("orders", "running")["instance"]["id"]
    service.put("orders", text.replace("500ms", "400ms"), 200, kind)
    until(lambda: (service.job("orders")["instance"] or {"id": before})["id"] != before)
    assert service.job("orders")["restarts"] == 2
    assert any("is committed" in line["message"] for line in service.get("jobs/orders/logs")["lines"])

    service.call("DELETE", "jobs/orders", 204)
    service.call("GET", "jobs/orders", 404)
    orders.sell(20)
    service.put("orders", text, kind=kind)
    service.has_written("out", orders.ids, column)
    service.call("DELETE", "jobs/orders?delete_checkpoint=true", 204)
    until(lambda: not (service.folder / "store/checkpoints/orders").exists())
    assert service.local_pids() == [] and service.get("jobs") == {"jobs": []}


def test_a_wrong_job_gets_the_commands_message_and_changes_nothing(service, orders):
    first = service.put("orders", orders.job("out", stop="latest"))
    service.reaches("orders", "finished")
    assert "line 2: not valid TOML" in service.refusal("orders", "parallelism = 1\n[[source\n")
    assert "did you mean" in service.refusal("orders", orders.job("out", paralelism=2))
    assert "line 5" in service.refusal("orders", orders.query("out", where="missing > 1"), kind="sql")
    assert "no [sink]" in service.refusal("new", toml_of({"source": [{"type": "files", "url": "lake"}]}))
    assert "the service chooses" in service.refusal("new", orders.job("other", checkpoint={"url": "state"}))
    assert "INSERT INTO" in service.refusal("new", "SELECT 1", kind="sql")
    assert "the service has: local" in service.refusal("new", orders.job("other"), clusters=["mars"])
    assert "64 KiB" in service.refusal("new", "#" * 70_000)
    assert "small letters" in service.refusal("..%2Fescape", orders.job("other"))
    service.put("new", "#" * 600_000, 413)
    # Its checkpoint is of other sources.
    assert "afresh=true" in service.refusal("orders", copying("lake", "other"))
    assert "needs an empty folder" in service.refusal("orders?afresh=true", orders.job("out"))
    assert "checkpoint" in service.refusal("orders", orders.query("other"), kind="sql")
    body = {"kind": "job", "text": copying("lake", "other")}
    service.call("PUT", "jobs/orders?afresh=true", 412, body, If_Match='"999"')
    service.call("PUT", "jobs/orders?afresh=true", 412, body, If_None_Match="*")
    [job] = service.get("jobs")["jobs"]
    assert (job["revision"], job["state"], len(service.events("orders", "started"))) == (
        first["revision"],
        "finished",
        1,
    )
    assert sorted(os.listdir(service.files)) == ["lake", "out"]

    service.call("PUT", "jobs/orders?afresh=true", 200, body, If_Match=f'"{first["revision"]}"')
    service.reaches("orders", "finished")
    assert service.written("other") == service.written("out") == sorted(orders.ids)


def test_a_job_that_would_lose_records_fails_until_a_person_acts(service, orders):
    service.put("orders", orders.job("out"), desired="stopped")
    orders.sell(40)
    orders.cluster.expire(orders.topic, 0, 110)
    service.call("POST", "jobs/orders/start")
    assert "would lose offsets" in service.reaches("orders", "failed", restarts=0)["error"]
    service.put("orders", orders.job("out", handoff={"on_gap": "skip"}), 200)
    service.has_written("out", orders.ids[:200] + orders.ids[201::2] + orders.ids[220::2])


def test_an_instance_that_hangs_is_replaced(service, orders):
    service.put("orders", orders.job("out"))
    pid = until(
        lambda: (
            (job := service.job("orders"))["progress"] and job["instance"]["has_answered"] and job["instance"]["pid"]
        )
    )
    kill(pid, signal.SIGSTOP)
    until(lambda: service.events("orders", "error") == ["it has made no progress for 8 seconds"])
    kill(pid, signal.SIGCONT)
    orders.sell(20)
    assert service.reaches("orders", "running", restarts=1)["instance"]["pid"] != pid
    service.has_written("out", orders.ids)


def test_a_job_reaches_nothing_but_its_files_and_no_secret_shows(service):
    outside = service.folder / "outside"
    outside.mkdir()
    (outside / "a.jsonl").write_text('{"id":1}\n')
    (service.files / "a.jsonl").write_text('{"id":2}\n')
    (service.files / "link").symlink_to(outside)
    places = ["../outside", str(outside), f"file://{outside}/a.jsonl", "link", "../secrets/PASSWORD", "../store/jobs"]
    for url in [*places, f"/proc/{service.process.pid}/environ"]:
        text = toml_of({"source": [{"type": "files", "url": url, "format": "text"}]})
        answer = requests.post(
            f"{service.url}/v1/preview",
            json={"kind": "job", "text": text},
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=60,
        )
        assert answer.status_code == 422 or answer.json()["rows"] == [], url
    assert "--files" in service.refusal("a", copying("../outside"))
    assert "--files" in service.refusal("a", copying("a.jsonl", "../outside/copy"))
    assert "--files" in service.refusal(
        "a", copying("a.jsonl", value={"format": "avro", "schema": "../outside/a.jsonl"})
    )
    assert os.listdir(outside) == ["a.jsonl"]
    for name in ["OWN", "HYBRID_SERVICE_TOKEN", "HYBRID_INSTANCE_TASK"]:
        assert "--secrets" in service.refusal("a", copying(f"${{{name}}}"))
    assert "spelt out" in service.refusal("a", copying("a.jsonl", value={"registry": {"password": "plain"}}))

    refusal = service.refusal("a", copying("${PASSWORD}"))
    assert "${PASSWORD}" in refusal and "hunter2" not in refusal
    assert "hunter2" not in service.refusal("a", copying("${KEY}"))
    (service.files / SECRET).mkdir(parents=True)
    (service.files / SECRET / "a.jsonl").write_text(json.dumps({"id": 2**63 - 1, "note": SECRET}) + "\n")
    [row] = service.call("POST", "preview", 200, {"kind": "job", "text": copying("${PASSWORD}")})["rows"]
    assert json.loads(row)["value"] == {"id": 2**63 - 1, "note": "${PASSWORD}"}
    service.put("a", copying("${PASSWORD}"))
    service.reaches("a", "finished")
    shown = json.dumps([service.get(f"jobs/a{part}") for part in ["", "/logs", "/events", "/instances"]])
    assert "committed" in shown and "hunter2" not in shown + service.log.read_text()


def test_only_health_and_the_consoles_files_need_no_token(service):
    document = requests.get(
        f"{service.url}/openapi.json", headers={"Authorization": f"Bearer {TOKEN}"}, timeout=10
    ).json()
    routes = [(method, path.format(name="a")) for path, methods in document["paths"].items() for method in methods]
    assert len(routes) == 13
    for method, path in [*routes, ("get", "/openapi.json"), ("options", "/v1/jobs"), ("get", "/other")]:
        for headers in [
            {},
            {"Authorization": f"Bearer {TOKEN}x"},
            {"Cookie": f"token={TOKEN}", "Origin": "http://other.test"},
        ]:
            answer = requests.request(method, service.url + path, headers=headers, timeout=10)
            assert answer.status_code == 401 and "access-control-allow-origin" not in answer.headers
    for path in ["/", "/console/main.js", "/healthz", "/readyz"]:
        assert (
            "frame-ancestors 'none'" in requests.get(service.url + path, timeout=10).headers["content-security-policy"]
        )
        assert requests.get(service.url + path, timeout=10).ok


def test_schemathesis_finds_nothing(service):
    (service.files / "a.jsonl").write_text('{"id":1}\n')
    service.put("orders", copying("a.jsonl"))
    # A text can fit the document, and yet be no job.
    (service.folder / "schemathesis.toml").write_text(
        '[checks]\npositive_data_acceptance.expected-statuses = ["2xx", "404", "422"]\n'
    )
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json", "--checks", "all"]
    command += ["--header", f"Authorization: Bearer {TOKEN}", "--max-examples", "25", "--seed", "1"]
    outcome = subprocess.run(command, cwd=service.folder, capture_output=True, text=True, timeout=600, check=False)
    assert outcome.returncode == 0, outcome.stdout[-6000:] + outcome.stderr


def test_a_new_service_adopts_the_instances_and_a_standby_takes_over(service, orders):
    service.put("orders", orders.job("out"))
    pid = service.reaches("orders", "running")["instance"]["pid"]
    service.kill()
    service.start()
    until(lambda: service.job("orders")["progress"])
    assert (service.job("orders")["instance"]["pid"], service.job("orders")["restarts"]) == (pid, 0)

    standby = Service(service.folder, "--home", "second").start(leads=False)
    try:
        standby.call("GET", "jobs", 503)
        service.process.send_signal(signal.SIGSTOP)
        until(standby.leads)
        standby.put("second", orders.job("second"))
        service.process.send_signal(signal.SIGCONT)
        service.put("late", orders.job("late"), 503)
        orders.sell(20)
        standby.has_written("out", orders.ids)
        standby.has_written("second", orders.ids)
        until(lambda: pid not in service.local_pids())
    finally:
        standby.process.terminate()
        standby.process.wait()
    until(service.leads)
    assert [job["name"] for job in service.get("jobs")["jobs"]] == ["orders", "second"]
    orders.sell(20)
    service.has_written("second", orders.ids)


@pytest.mark.parametrize("ending", ["stopped", "afresh"])
def test_an_instance_that_is_out_of_reach_commits_nothing_more(service, orders, ending):
    service.put("orders", orders.job("out"), clusters=["local"])
    service.has_written("out", before := list(orders.ids))
    pid = service.job("orders")["instance"]["pid"]
    service.kill()
    (service.folder / "clusters.toml").write_text('[other]\ntype = "local"')
    # The job has no cluster to go to, so no new instance fences the old one.
    service.flags += ("--clusters", "clusters.toml")
    service.start()
    if ending == "stopped":
        service.call("POST", "jobs/orders/stop")
        service.reaches("orders", "stopped")
    else:
        service.put("orders?afresh=true", orders.job("again"), 200)
        service.has_written("again", before)
    assert "the service has no cluster local any more" in service.events("orders", "error")
    orders.sell(20)
    until(lambda: pid not in service.local_pids())
    assert service.written("out") == sorted(before)


def test_the_manuals_first_job_with_the_token_that_the_service_makes(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/guides/service.md").read_text()
    with Service(tmp_path, token=None) as service:
        (service.files / "lake").mkdir()
        (service.files / "lake/a.jsonl").write_text('{"topic":"t","partition":0,"offset":0,"value":{"id":7}}\n')
        script = "".join(block for block in re.findall(r"```sh\n(.*?)```", manual, re.DOTALL) if "$SERVICE" in block)
        (tmp_path / "job.toml").write_text(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"SERVICE": service.url}, check=True)
        service.has_written("out", [7])
        assert (tmp_path / "store/token").stat().st_mode & 0o777 == 0o600
        for flags, reason in [
            ("--store store", "--home"),
            ("--store files/inner --files files", "inside --files"),
            ("--home other --checkpoints . --files files", "inside --checkpoints"),
            ("--store store --home other", "the leader has --files"),
        ]:
            command = [BUILD / "hybrid-service", "--listen", "127.0.0.1:0", *flags.split()]
            outcome = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)
            assert outcome.returncode == 2 and reason in outcome.stderr
