"""Tables in SeaweedFS, and behind its REST catalog. It has no OAuth2 and vends nothing, so a stand-in adds those."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs
from urllib.request import urlopen

import deltalake
import pytest
from lakes import heavy, read_around, rows_of
from seaweed import KEYS, seaweed
from shop import found, orders

SECRET, TOKEN = "s3cr3t &=client", "t0k3n"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("seaweed")) as store:
        catalog = store.catalog()
        catalog.create_namespace("db")
        table = catalog.create_table("db.orders", rows_of([0]).schema)
        for start in range(0, 200, 50):
            table.append(rows_of(range(start, start + 50), [0, 1]))
        yield store


def in_catalog(url, **table):
    return {"type": "archive", "table": {"catalog": url, "name": "db.orders", **table}}


@contextlib.contextmanager
def guarded(store):
    """Passes on what a signed-in client asks, with credentials that expire at once. Its errors quote the request."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())
            wanted = {
                "grant_type": "client_credentials",
                "client_id": "job",
                "client_secret": SECRET,
                "scope": "catalog",
            }
            is_known = self.path == "/v1/oauth/tokens" and form == {key: [value] for key, value in wanted.items()}
            self.answer(*((200, {"access_token": TOKEN}) if is_known else (401, {"error": form})))

        def do_GET(self):
            asked.append(self.path)
            if self.headers["authorization"] != f"Bearer {TOKEN}":
                return self.answer(401, {"error": {"message": str(self.headers)}})
            if self.path == "/v1/config?warehouse=my%20lake":
                return self.answer(200, {"overrides": {"prefix": "lake"}})
            assert self.headers["x-iceberg-access-delegation"] == "vended-credentials"
            vended = store.settings() | {"s3.session-token-expires-at-ms": str(int(time.time() * 1000))}
            others = {"prefix": "s3://", "config": store.settings() | {"s3.secret-access-key": "wrong"}}
            credentials = [others, {"prefix": "s3://lake/", "config": vended}]
            with urlopen(store.catalog_url + self.path) as answer:
                self.answer(200, json.load(answer) | {"storage-credentials": credentials})

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


@pytest.fixture
def wrong_keys(monkeypatch):
    """Should the vended ones be missed, a client with no keys would ask the machine for some."""
    for name, value in {"ACCESS_KEY_ID": "x", "SECRET_ACCESS_KEY": "x", "ENDPOINT": "http://127.0.0.1:9"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)


@pytest.mark.parametrize("login", [{}, {"sigv4": "s3tables"}])
def test_a_table_of_the_catalog_hands_off(store, shop, project, login):
    shop.produce(300)
    shop.expire(120)
    source = in_catalog(store.catalog_url, prefix="lake", **login) | {"options": store.options()}
    assert found(project.run(source, shop.live()).values()) == orders(300, 300)


def test_a_wrong_signature_and_a_wrong_name(store, project):
    source = in_catalog(store.catalog_url, prefix="lake", sigv4="s3tables")
    project.run(source | {"options": store.options() | {"secret_access_key": "wrong"}}).expect(1, "403")
    source["table"]["name"] = "db.`../orders?`"
    project.run(source | {"options": store.options()}).expect(1, "table.name")


@pytest.mark.parametrize("login", [{"token": TOKEN}, {"client_id": "job", "client_secret": SECRET}])
def test_signing_in_and_vended_credentials(store, project, login, wrong_keys):
    with guarded(store) as (url, _):
        project.write_job(in_catalog(url, warehouse="my lake", **login), checkpoint={"url": "state"})
        outcome = project.hybrid("run job.toml -v")
        assert found(outcome.values()) == orders(200, 200)
        wrong = {key: f"{value}-wrong" for key, value in login.items()}
        refused = project.run(in_catalog(url, warehouse="my lake", **wrong)).expect(1, "401")
    kept = b"".join(path.read_bytes() for path in project.path("state").rglob("*") if path.is_file())
    for secret in (SECRET, "s3cr3t", TOKEN, KEYS["secret_access_key"]):
        assert secret not in outcome.stderr + refused.stderr and secret.encode() not in kept


def test_credentials_are_renewed_while_a_job_reads(store, wrong_keys):
    table = store.catalog().create_table("db.long", heavy(rows_of([0])).schema)
    for start in range(0, 200_000, 5000):
        table.append(heavy(rows_of(range(start, start + 5000))))
    with guarded(store) as (url, asked):
        source = in_catalog(url, name="db.long", warehouse="my lake", token=TOKEN)
        assert read_around(source, lambda: time.sleep(1.5)) == orders(200_000)
    assert sum(path.endswith("/long") for path in asked) > 1


def test_a_catalogs_url_holds_no_secret(project):
    for url in ("http://me:hunter2@127.0.0.1:9", "http://127.0.0.1:9?token=hunter2"):
        assert "hunter2" not in project.run(in_catalog(url)).expect(2, "table.catalog").stderr


def test_sql_names_a_catalog(store, project):
    options = {"table.catalog": store.catalog_url, "table.name": "db.orders", "table.prefix": "lake"}
    options |= {"type": "archive"} | {f"options.{key}": value for key, value in store.options().items()}
    spelled = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    outcome = project.sql(f"CREATE TABLE t (p INT, o BIGINT) WITH ({spelled}); SELECT p, o FROM t;")
    assert found(change["row"] for change in outcome.expect(0).rows()) == orders(200, 200)


def test_tables_by_their_urls(store, project):
    url, options = "s3://plain/my lake/orders", {f"aws_{key}": value for key, value in store.options().items()}
    for start in (0, 100):
        rows = rows_of(range(start, start + 100), [0, 1])
        settings = {"storage_options": options | {"aws_allow_http": "true"}, "partition_by": ["user"]}
        deltalake.write_deltalake(url, rows, mode="append", **settings)
    for own in (url, store.catalog().load_table("db.orders").metadata_location):
        source = {"type": "archive", "url": own, "options": store.options()}
        assert found(project.run(source).values()) == orders(200, 200)
