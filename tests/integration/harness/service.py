"""The service and a fleet of one node, in a network namespace, for tests that need no SDK."""

import base64
import contextlib
import hashlib
import http.client
import json
import struct
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote, urlsplit

from . import PATIENCE, wait_for
from .outside import serve

API_PORT, NODE_PORT = 3000, 3001


@contextlib.contextmanager
def daemon(wick, *arguments):
    """Runs `wick serve` or `wick gateway`, from when it listens until it has ended cleanly."""
    with tempfile.NamedTemporaryFile("a+") as log, open(log.name) as reader:
        process = wick.start(*arguments, "--drain=0", stdout=subprocess.DEVNULL, stderr=log)

        def listens():
            assert process.poll() is None
            reader.seek(0)
            return '"listen"' in reader.read()

        try:
            wait_for(listens, "the service")
            yield
        finally:
            process.terminate()
            process.communicate(timeout=PATIENCE)
            reader.seek(0)
            print(reader.read()[-4000:])
        assert process.returncode == 0


def service(wick, *options):
    return daemon(wick, "serve", f"--listen=127.0.0.1:{API_PORT}", *options)


class Client:
    """A handle is what the service answers to a create or a connect."""

    def __init__(self, namespace, key):
        self.namespace, self.key = namespace, key

    def request(self, method, path, body=None, headers=()):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", API_PORT)) as connection:
            connection.sock = self.namespace.connect("127.0.0.1", API_PORT)
            connection.request(method, path, body, dict(headers) or {"X-API-Key": self.key})
            reply = connection.getresponse()
            return reply.status, reply.read()

    def __call__(self, method, path, **body):
        status, text = self.request(method, path, json.dumps(body) if method == "POST" else None)
        assert status < 300, text
        return json.loads(text or "null")

    def create(self, template, **more):
        return self("POST", "/v2/sandboxes", templateID=template, timeout=3600, **more)

    def act(self, verb, handle, **body):
        return self("POST", f"/sandboxes/{handle['sandboxID']}/{verb}", **body)

    def states(self):
        return {item["sandboxID"]: item["state"] for item in self("GET", "/v2/sandboxes")}

    def inside(self, handle, method, path, body=None, kind="application/octet-stream"):
        headers = {"E2b-Sandbox-Id": handle["sandboxID"], "E2b-Sandbox-Port": "49983"}
        headers |= {"X-Access-Token": handle["envdAccessToken"], "Content-Type": kind}
        status, text = self.request(method, path, body, headers)
        assert status < 300, text
        return text

    def read(self, handle, path):
        return self.inside(handle, "GET", f"/files?username=root&path={path}").decode()

    def write(self, handle, path, text):
        self.inside(handle, "POST", f"/files?username=root&path={path}", text)

    def run(self, handle, program, *arguments):
        """Returns its output and its exit status. Each message has a flag and a length."""
        request = json.dumps({"process": {"cmd": program, "args": arguments}}).encode()
        path, body = "/process.Process/Start?username=root", struct.pack(">xI", len(request))
        rest = self.inside(handle, "POST", path, body + request, "application/connect+json")
        output = b""
        while True:
            end = 5 + int.from_bytes(rest[1:5])
            event, rest = json.loads(rest[5:end])["event"], rest[end:]
            output += base64.b64decode(event.get("data", {}).get("stdout", ""))
            if "end" in event:
                return output.decode(), event["end"]["exitCode"]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if url.path.startswith("/v1/service/"):
            status, text = 200, json.dumps([{"Address": "127.0.0.1", "Port": NODE_PORT}]).encode()
            headers = {"X-Nomad-Index": 1}
        elif key := unquote(url.path).removeprefix("/fleet").lstrip("/"):
            with self.server.lock:
                status, text = self.server.use(self.command, key, self.headers, body)
                headers = {"ETag": self.server.etag(key)}
        else:
            status, text, headers = 200, self.server.list(dict(parse_qsl(url.query))), {}
        head = {"Content-Length": len(text), **headers}
        lines = [f"HTTP/1.1 {status} -", *(f"{name}: {value}" for name, value in head.items())]
        self.wfile.write("\r\n".join([*lines, "", ""]).encode() + text * (self.command != "HEAD"))

    do_HEAD = do_PUT = do_DELETE = do_GET


class Fleet:
    """One server plays the bucket, which is in memory, and Nomad, which lists one node."""

    def __init__(self, namespace):
        self.namespace, self.objects, self.lock = namespace, {}, threading.Lock()
        self.listener = serve(namespace.listen(), lambda peer: Handler(peer, None, self))

    def etag(self, key):
        return f'"{hashlib.md5(self.objects.get(key, b"")).hexdigest()}"'

    def use(self, method, key, headers, body):
        exists = key in self.objects
        if method == "DELETE":
            self.objects.pop(key, None)
            return 204, b""
        if not exists and (method != "PUT" or "If-Match" in headers):
            return 404, b"<Error><Code>NoSuchKey</Code></Error>"
        if method != "PUT":
            is_known = headers["If-None-Match"] == self.etag(key)
            return (304, b"") if is_known else (200, self.objects[key])
        if headers["If-Match"] not in (None, self.etag(key)) or (
            exists and "If-None-Match" in headers
        ):
            return 412, b"<Error><Code>PreconditionFailed</Code></Error>"
        self.objects[key] = body
        return 200, b""

    def list(self, query):
        prefix, after = query.get("prefix", ""), query.get("start-after", "")
        keys = [key for key in sorted(self.objects) if key.startswith(prefix) and key > after]
        page = "".join(f"<Contents><Key>{key}</Key></Contents>" for key in keys)
        page += "<IsTruncated>false</IsTruncated>"
        return f"<ListBucketResult>{page}</ListBucketResult>".encode()

    def join(self, wick, master_key_file):
        url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        wick.environment |= {
            "WICK_BUCKET": f"{url}/fleet",
            "WICK_MASTER_KEY_FILE": str(master_key_file),
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NOMAD_ADDR": url,
        }

    @contextlib.contextmanager
    def running(self, wick, *options):
        """A node with that store, behind a gateway."""
        node = ["--node=only", f"--listen=127.0.0.1:{NODE_PORT}", "--domain=localhost", *options]
        with (
            daemon(wick, "serve", *node),
            daemon(wick, "gateway", f"--listen=127.0.0.1:{API_PORT}"),
        ):
            probe = Client(self.namespace, "")
            wait_for(lambda: probe.request("GET", "/ready")[0] == 200, "the node")
            yield
