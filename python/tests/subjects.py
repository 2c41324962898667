"""A stand-in for a schema registry that clients can also write to. It has the part of Confluent's API that they use."""

import base64
import contextlib
import json
import tempfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlparse

from confluent_kafka.schema_registry import SchemaRegistryClient
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc


def compile_protos(folder, name, *outputs):
    well_known = resources.files("grpc_tools") / "_proto"
    assert protoc.main(["protoc", f"-I{folder}", f"-I{well_known}", *outputs, name]) == 0


class Subjects:
    def __init__(self, first_id):
        self.first_id, self.schemas, self.subjects = first_id, [], {}
        # Subjects that take no more versions.
        self.closed, self.lock = set(), threading.Lock()

    def client(self):
        return SchemaRegistryClient({"url": self.url})

    def described(self, schema, query, **more):
        place = self.schemas.index(schema)
        described = {
            **schema,
            "id": self.first_id + place,
            "guid": str(uuid.UUID(int=self.first_id << 64 | place)),
            **more,
        }
        if query.get("format") == ["serialized"] and "syntax" in schema["schema"]:
            described["schema"] = self.serialized(schema)
        return described

    def serialized(self, schema):
        def write(folder, name, own):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(own["schema"])
            for reference in own["references"]:
                write(folder, reference["name"], self.subjects[reference["subject"]][reference["version"] - 1])

        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), "main.proto", schema)
            compile_protos(folder, "main.proto", f"--descriptor_set_out={folder}/set")
            files = FileDescriptorSet.FromString(Path(folder, "set").read_bytes())
            return base64.b64encode(files.file[0].SerializeToString()).decode()

    def answer(self, parts, query, body):
        schema = body and {
            "schema": body["schema"],
            "schemaType": body.get("schemaType") or "AVRO",
            "references": body.get("references") or [],
        }
        match parts:
            case ["schemas", "ids" | "guids" as kind, name, *rest]:
                found = [own for own in self.schemas if str(self.described(own, {})[kind[:-1]]) == name]
                if not found:
                    return 404, {"error_code": 40403}
                subjects = [{"subject": subject} for subject, versions in self.subjects.items() if found[0] in versions]
                return 200, subjects if rest else self.described(found[0], query)
            case ["subjects", subject, "versions"] if body:
                return self.register(subject, schema)
            case ["subjects", subject, *_] if subject not in self.subjects:
                return 404, {"error_code": 40401}
            case ["subjects", subject]:
                versions = self.subjects[subject]
                if schema not in versions:
                    return 404, {"error_code": 40403}
                return 200, self.described(schema, query, subject=subject, version=versions.index(schema) + 1)
            case ["subjects", subject, "versions"]:
                return 200, list(range(1, len(self.subjects[subject]) + 1))
            case ["subjects", subject, "versions", version]:
                versions = self.subjects[subject]
                number = len(versions) if version == "latest" else int(version)
                return 200, self.described(versions[number - 1], query, subject=subject, version=number)
        return 404, {"error_code": 404}

    def register(self, subject, schema):
        if schema not in self.subjects.get(subject, []):
            if subject in self.closed:
                return 409, {"error_code": 409, "message": "It is incompatible with an earlier schema"}
            if any(len(self.subjects.get(own["subject"], [])) < own["version"] for own in schema["references"]):
                return 422, {"error_code": 42201, "message": "A reference is missing"}
            self.subjects.setdefault(subject, []).append(schema)
            self.schemas += [] if schema in self.schemas else [schema]
        return 200, self.described(schema, {}, subject=subject, version=self.subjects[subject].index(schema) + 1)


@contextlib.contextmanager
def subjects(first_id):
    state = Subjects(first_id)

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            url, length = urlparse(self.path), int(self.headers.get("content-length") or 0)
            body = json.loads(self.rfile.read(length)) if length else None
            with state.lock:
                status, answer = state.answer(
                    [unquote(part) for part in url.path.split("/")[1:]], parse_qs(url.query), body
                )
            text = json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("content-length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        do_GET = do_POST = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()
