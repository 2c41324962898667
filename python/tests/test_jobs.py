import json
from datetime import datetime, timezone

import pytest
from shop import START_MILLIS, command, command_error, found_in, orders

import hybrid_source

ENDLESS = {}
ENDLESS["value"] = ENDLESS


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({}, r"has no \[\[source\]\]"),
        ({"paralelism": 2}, "did you mean `parallelism`"),
        ({"source": {"type": "files"}}, "a list of tables"),
        ({"source": [None]}, "source.1 is a NoneType"),
        ({"source": [{"type": "kafka", "options": {"sasl.password": b"hunter2"}}]}, "sasl.password is a bytes"),
        ({"value": {"fields": {"id": int}}}, 'value.fields.id must name its type in a string, such as "int64"'),
        ({"parallelism": 2**70}, "parallelism is too large"),
        ({"parallelism": float("nan")}, "the job"),
        ({"rate": "\ud800"}, "the job"),
        (ENDLESS, "nested more than 32"),
        ('[[source]]\noptions = { "sasl.password" = "hunter2" }', "given as text"),
        (str({"source": [{"options": {"sasl.password": "hunter2"}}]}), "given as text"),
        ("no-such-job.toml", "no-such-job.toml: cannot read the job file"),
    ],
)
def test_a_wrong_job_is_refused_by_every_function(job, message):
    for function in hybrid_source.read, hybrid_source.run, hybrid_source.check:
        with pytest.raises(hybrid_source.ConfigError, match=message) as caught:
            function(job)
        assert "hunter2" not in str(caught.value)


def test_a_job_files_error_is_the_commands(tmp_path):
    path = tmp_path / "job.toml"
    path.write_text('\ufeff[[source]]\r\ntype = "kafka"\r\nbroker = "127.0.0.1:1"\r\n')
    with pytest.raises(hybrid_source.ConfigError) as caught:
        hybrid_source.read(path)
    assert str(caught.value) == command_error("run", path)


def test_a_dict_takes_pythons_own_values(shop, monkeypatch):
    shop.produce(10)
    monkeypatch.setenv("SHOP_TOPIC", shop.topic)
    live = {"type": "kafka", "brokers": shop.brokers, "topics": ("${SHOP_TOPIC}",), "pattern": None}
    stop = datetime.fromtimestamp(START_MILLIS / 1000, timezone.utc).replace(microsecond=8000)
    job = {"source": [{**live, "start": {shop.topic: {0: 0, 1: 5}}, "stop": stop}]}
    assert found_in(hybrid_source.read(job)) == [*orders(8), (1, 5), (1, 6), (1, 7)]


def test_a_path_stays_text_and_the_folder_may_change(tmp_path, monkeypatch):
    folder = tmp_path / 'a "b" ${HOME}'
    folder.mkdir()
    (folder / "a.jsonl").write_text('{"p": 0, "o": 0}')
    monkeypatch.chdir(tmp_path)
    reader = hybrid_source.read({"source": [{"type": "files", "url": folder.relative_to(tmp_path)}]})
    monkeypatch.chdir("/")
    assert found_in(reader) == orders(1)


def test_check_gives_the_commands_report_or_raises_with_it(shop):
    shop.history()
    report = hybrid_source.check(shop.job())
    assert report == json.loads(command("check", "--json", shop.job_file()).stdout)
    assert [(entry["cut"], entry["status"]) for entry in report["partitions"]] == [(200, "exact")] * 2
    assert set(report) == set(hybrid_source.Report.__annotations__)
    assert set(report["partitions"][0]) == set(hybrid_source.PartitionReport.__annotations__)
    shop.expire(210, [0])
    with pytest.raises(hybrid_source.GapError) as caught:
        hybrid_source.check(shop.job())
    assert caught.value.report["gaps"] == [f"{shop.topic}/0:200-209"]
    assert hybrid_source.check(shop.job() | {"handoff": {"accept": caught.value.gaps}})["ok"]


@pytest.mark.parametrize("kind", ["archive", "files"])
@pytest.mark.parametrize("start", ["earliest", "latest", "previous"])
def test_a_start_after_history_is_warned_of_and_never_called_exact(shop, caplog, kind, start):
    shop.history()
    live = shop.job()["source"][1] | {"start": start}
    job = {"source": [{"type": kind, "url": shop.lake}, live]}
    is_own = start != "previous"
    report = hybrid_source.check(job)
    assert [entry["status"] for entry in report["partitions"]] == ["unchecked" if is_own else "exact"] * 2
    assert any("`start`" in assumption for assumption in report["assumptions"]) == is_own
    for function in hybrid_source.read, hybrid_source.run:
        caplog.clear()
        function(job)
        assert caplog.text.count("source 2 has a `start`") == is_own
    assert ("source 2 has a `start`" in command("run", shop.job_file(job)).stderr) == is_own


def test_a_handoff_by_time_leaves_a_later_kafka_source_its_start(shop):
    shop.history()
    files, live = {"type": "files", "url": shop.lake}, shop.job()["source"][1]
    again = live | {"start": {shop.topic: {0: 299, 1: 300}}}
    job = {"source": [files, live, again], "handoff": {"at": "newest", "lookback": "1ms"}}
    assert found_in(hybrid_source.read(job)) == sorted([*orders(300, 300), (0, 299)])


def test_an_argument_of_the_wrong_type_is_named():
    with pytest.raises(TypeError, match="`stop` is a threading.Event"):
        hybrid_source.run({}, stop="latest")
    with pytest.raises(TypeError, match="`restore` is the bytes"):
        hybrid_source.read({}, restore=7)
