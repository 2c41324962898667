"""A stand-in for a schema registry, on loopback."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlparse


@contextlib.contextmanager
def registry(schemas_by_id):
    """Gives its URL. In place of a schema there may be a function, which is given the subject that was asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlparse(self.path)
            schema = schemas_by_id.get(url.path.removeprefix("/schemas/ids/"))
            if callable(schema):
                schema = schema(parse_qs(url.query).get("subject", [None])[0])
            body = json.dumps({"schema": json.dumps(schema)} if schema else {"error_code": 40403}).encode()
            self.send_response(200 if schema else 404)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
