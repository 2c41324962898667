"""SASL/OAUTHBEARER. The broker's own validator checks our tokens, which come from a stand-in for an identity provider.

There is no MSK here, so a listener takes its token, and AWS's own library says whether that is signed rightly.
"""

import base64
import json
import socket
import struct
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlparse

import botocore.auth
import jwt
import pytest
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from clusters import Cluster, broker, unique
from cryptography.hazmat.primitives.asymmetric import rsa
from shop import until

SECRET = "s3cret-of-the-client"
LIFETIME = 4
FETCHERS = ["", "librdkafka"]


@pytest.fixture(scope="module")
def provider():
    key = rsa.generate_private_key(65537, 2048)
    public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "one", "alg": "RS256"}

    class Handler(BaseHTTPRequestHandler):
        def send(self, status, answer):
            text = json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("content-length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        def do_GET(self):
            self.send(200, {"keys": [public]})

        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())
            login = base64.b64decode(self.headers["authorization"].split()[1]).decode()
            if login != f"mover:{SECRET}" or form["grant_type"] != ["client_credentials"]:
                return self.send(401, {"error": "invalid_client", "error_description": login})
            now = int(time.time())
            claims = {"sub": "mover", "iss": "tests", "aud": form["scope"][0], "iat": now, "exp": now + LIFETIME}
            server.issued += 1
            self.send(200, {"access_token": jwt.encode(claims, key, "RS256", {"kid": "one"}), "expires_in": 3600})

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.url, server.issued = f"http://127.0.0.1:{server.server_port}", 0
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def guarded(provider):
    """The cluster by its plain listener, and the address of one that takes tokens."""
    module, own = "org.apache.kafka.common.security.oauthbearer.", "listener.name.guarded.oauthbearer."
    properties = {
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        f"{own}sasl.jaas.config": f"{module}OAuthBearerLoginModule required;",
        f"{own}sasl.server.callback.handler.class": f"{module}OAuthBearerValidatorCallbackHandler",
        "sasl.oauthbearer.jwks.endpoint.url": provider.url,
        "sasl.oauthbearer.expected.audience": "kafka & more",
        "sasl.oauthbearer.expected.issuer": "tests",
        "sasl.oauthbearer.clock.skew.seconds": 0,
        # The broker then closes a connection once its token has expired.
        "connections.max.reauth.ms": 3_600_000,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JDK_JAVA_OPTIONS", f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={provider.url}")
        with broker("GUARDED:SASL_PLAINTEXT", *(f"{key}={value}" for key, value in properties.items())) as (
            plain,
            address,
        ):
            patch.undo()
            yield Cluster(plain), address


def oidc(provider, **changes):
    own = {"token.endpoint.url": provider.url, "client.id": "mover", "client.secret": SECRET, "scope": "kafka & more"}
    own |= {"method": "oidc", "extensions": "logicalCluster=lkc-1, identityPoolId=pool-2", **changes}
    options = {f"sasl.oauthbearer.{key}": value for key, value in own.items() if value}
    return {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER", **options}


@pytest.mark.parametrize("fetcher", FETCHERS)
def test_a_job_outlives_its_tokens_on_both_sides(provider, guarded, project, monkeypatch, capfd, fetcher):
    monkeypatch.setenv("HYBRID_KAFKA_FETCHER", fetcher)
    cluster, address = guarded
    topic, signed_in = cluster.create(unique("guarded"), 1), {"brokers": address, "options": oidc(provider)}
    live, sink = cluster.source(topic, stop="never", **signed_in), cluster.sink("copy.{topic}", **signed_in)
    issued, count = provider.issued, 0
    with project.running(live, sink=sink, checkpoint={"url": "state", "interval": "200ms"}) as job:
        began = time.monotonic()
        while time.monotonic() - began < 3 * LIFETIME:
            cluster.fill(topic, [count := count + 1])
            time.sleep(0.1)
        until(lambda: job.poll() or cluster.contents(f"copy.{topic}") == cluster.contents(topic))
        job.terminate()
        assert job.wait() == 0
    said = capfd.readouterr().err
    assert (
        provider.issued - issued >= 6 and "warning" not in said and ("librdkafka fetches" in said) == bool(fetcher)
    ), said
    cluster.commit(topic, topic, {0: 2})
    project.hybrid("verify job.toml").expect(0)
    project.hybrid("groups job.toml --apply").expect(0)


@pytest.mark.parametrize("fetcher", FETCHERS)
def test_a_refused_sign_in_says_why_and_shows_no_secret(provider, guarded, project, monkeypatch, fetcher):
    monkeypatch.setenv("HYBRID_KAFKA_FETCHER", fetcher)
    cluster, address = guarded
    topic = cluster.create(unique("guarded"), 1)
    for changes, code, message in [
        ({"client.secret": SECRET + "x"}, 1, "401, with invalid_client"),
        ({"scope": "another audience"}, 1, "invalid_token"),
        ({"client.id": None}, 2, "needs the option sasl.oauthbearer.client.id"),
        ({"extensions": "lkc-1"}, 2, "must be like"),
        ({"token.endpoint.url": f"mover:{SECRET}"}, 2, "is not valid"),
    ]:
        outcome = project.run(cluster.source(topic, brokers=address, options=oidc(provider, **changes)))
        assert SECRET not in outcome.expect(code, message).stderr and "eyJ" not in outcome.stderr


def presented(project, options):
    """What the command says in its login to a listener that then refuses it."""
    logins = []

    def serve(connection):
        with connection, connection.makefile("rb") as stream:
            while len(head := stream.read(4)) == 4:
                request = stream.read(struct.unpack(">i", head)[0])
                key, version, number = struct.unpack_from(">hhi", request)
                if key == 36:
                    logins.append(request[request.index(b"n,,") :].decode())
                known = struct.pack(">hi9h", 0, 3, 3, 4, 4, 17, 0, 1, 36, 0, 0)
                body = {
                    18: known if version == 0 else struct.pack(">hi", 35, 0),
                    17: bytes(6),
                    36: b"\0\x3a\0\2no" + bytes(4),
                }[key]
                connection.sendall(struct.pack(">ii", len(body) + 4, number) + body)

    def accept(listener):
        while True:
            try:
                threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()
            except OSError:
                return

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=[listener], daemon=True).start()
        source = {
            "type": "kafka",
            "brokers": f"127.0.0.1:{listener.getsockname()[1]}",
            "topics": ["a"],
            "options": options,
        }
        project.run(source).expect(1, "check")
        listener.shutdown(socket.SHUT_RDWR)
    return dict(pair.split("=", 1) for pair in logins[0].split("\x01")[1:-2])


@pytest.mark.parametrize("fetcher", FETCHERS)
def test_extensions_reach_the_broker(provider, project, monkeypatch, fetcher):
    monkeypatch.setenv("HYBRID_KAFKA_FETCHER", fetcher)
    login = presented(project, oidc(provider))
    assert login.pop("auth").startswith("Bearer eyJ") and login == {
        "logicalCluster": "lkc-1",
        "identityPoolId": "pool-2",
    }


@pytest.mark.parametrize(("fetcher", "session"), [("", None), ("librdkafka", "a/b+c=")])
def test_an_msk_token_is_the_url_that_awss_library_signs(project, monkeypatch, fetcher, session):
    monkeypatch.setenv("HYBRID_KAFKA_FETCHER", fetcher)
    keys = {"aws.access_key_id": "dummy", "aws.secret_access_key": "dummy/secret", "aws.region": "eu-west-1"}
    keys |= {"aws.endpoint": "http://127.0.0.1:9", **({"aws.session_token": session} if session else {})}
    login = presented(project, {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "AWS_MSK_IAM", **keys})
    ours = urlparse(base64.urlsafe_b64decode(login["auth"].removeprefix("Bearer ") + "==").decode())
    query = parse_qs(ours.query)
    assert query.pop("User-Agent") == ["hybrid-source"]

    signed_at = datetime.strptime(query["X-Amz-Date"][0], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
    monkeypatch.setattr(botocore.auth, "get_current_datetime", lambda: signed_at)
    request = AWSRequest("GET", "https://kafka.eu-west-1.amazonaws.com/", params={"Action": "kafka-cluster:Connect"})
    botocore.auth.SigV4QueryAuth(
        Credentials("dummy", "dummy/secret", session), "kafka-cluster", "eu-west-1", 900
    ).add_auth(request)
    theirs = urlparse(request.prepare().url)
    assert (ours[:3], query) == (theirs[:3], parse_qs(theirs.query))
    assert abs(time.time() - signed_at.timestamp()) < 600
