"""A stand-in for S3 and Azure on loopback, for the answers that a real store cannot be made to give."""

import contextlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlparse
from zlib import crc32

MODIFIED = "Mon, 05 Jan 2026 10:00:00 GMT"
KEYS = {
    "s3": {"access_key_id": "dummy", "secret_access_key": "dummy", "region": "us-east-1"},
    "az": {"account_name": "dummy", "account_key": "ZHVtbXk="},
}


def tag(name, *content):
    return f"<{name}>{''.join(map(str, content))}</{name}>"


def error(status, code):
    return status, tag("Error", tag("Code", code)).encode()


class Bucket:
    """`interfere` sees each request's verb, key and the key that it copies, and may give a status and a body."""

    def __init__(self, scheme):
        self.scheme, self.objects, self.endpoint = scheme, {}, None
        self.interfere = lambda verb, key, source: None

    def place(self, path, **options):
        options = {"endpoint": self.endpoint, **KEYS[self.scheme], **options}
        return {"url": f"{self.scheme}://lake/{path}", "options": options}

    def listing(self, prefix):
        found = sorted((key, content) for key, content in list(self.objects.items()) if key.startswith(prefix))
        if self.scheme == "s3":
            return tag("ListBucketResult", *(self.s3_entry(*pair) for pair in found))
        return tag("EnumerationResults", tag("Blobs", *(self.azure_entry(*pair) for pair in found)))

    def s3_entry(self, key, content):
        known = tag("LastModified", "2026-01-05T10:00:00Z"), tag("Size", len(content)), tag("ETag", crc32(content))
        return tag("Contents", tag("Key", key), *known)

    def azure_entry(self, key, content):
        known = tag("Last-Modified", MODIFIED), tag("Content-Length", len(content)), tag("Etag", crc32(content))
        return tag("Blob", tag("Name", key), tag("Properties", *known, tag("Content-Type")))

    def delete_all(self, request):
        if self.scheme == "s3":
            keys = re.findall("<Key>(.*?)</Key>", request)
            answer = tag("DeleteResult", *(tag("Deleted", tag("Key", key)) for key in keys))
        else:
            keys = [unquote(key) for key in re.findall(r"DELETE /(?:lake/)?(\S+) ", request)]
            part = "--b\r\nContent-Type: application/http\r\nContent-ID: {}\r\n\r\nHTTP/1.1 202 Accepted\r\n\r\n\r\n"
            answer = "".join(part.format(number) for number in range(len(keys))) + "--b--\r\n"
        for key in keys:
            self.objects.pop(key, None)
        return 200, answer.encode()

    def answer(self, verb, key, query, headers, body):
        source = headers["x-amz-copy-source"] or headers["x-ms-copy-source"]
        source = source and unquote(source).split("lake/", 1)[1]
        if planted := self.interfere(verb, key, source):
            return planted
        if verb == "POST":
            return self.delete_all(body.decode())
        if not key:
            return 200, self.listing(query.get("prefix", [""])[0]).encode()
        if verb == "PUT":
            if headers["if-none-match"] and key in self.objects:
                return error(412, "PreconditionFailed")
            self.objects[key] = self.objects[source] if source else body
            return 200, b""
        return (200, self.objects[key]) if key in self.objects else error(404, "NoSuchKey")


@contextlib.contextmanager
def bucket(scheme):
    store = Bucket(scheme)

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            url, body = urlparse(self.path), self.rfile.read(int(self.headers["content-length"] or 0))
            key = unquote(url.path).removeprefix("/lake").lstrip("/")
            status, content = store.answer(self.command, key, parse_qs(url.query), self.headers, body)
            headers = {"etag": crc32(content), "last-modified": MODIFIED, "content-type": "multipart/mixed; boundary=b"}
            if status == 200 and self.headers["range"]:
                first, last = map(int, self.headers["range"].removeprefix("bytes=").split("-"))
                headers["content-range"] = f"bytes {first}-{last}/{len(content)}"
                status, content = 206, content[first : last + 1]
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                for name, value in {**headers, "content-length": len(content)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_HEAD = do_PUT = do_POST = handle_any

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        store.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield store
        server.shutdown()
