"""The service and a fleet of one node, in a network namespace, for tests that need no SDK."""

import base64
import contextlib
import http.client
import json
import struct
import subprocess
import tempfile

from . import TIMEOUT, wait_for
from .mock_aws import S3, Account, Reply, Server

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
            process.communicate(timeout=TIMEOUT)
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


class Nomad(Server):
    def answer(self, _):
        nodes = [{"Address": "127.0.0.1", "Port": NODE_PORT}]
        return Reply(200, json.dumps(nodes).encode(), {"X-Nomad-Index": 1})


class Fleet:
    """Mocks of the bucket, and of a Nomad that lists one node."""

    def __init__(self, namespace):
        self.namespace = namespace
        self.bucket, self.nomad = S3(namespace, Account()), Nomad(namespace)

    def close(self):
        self.bucket.close()
        self.nomad.close()

    def join(self, wick, master_key_file):
        wick.environment |= self.bucket.account.issue("test").variables() | {
            "WICK_BUCKET": f"{self.bucket.url}/fleet",
            "WICK_MASTER_KEY_FILE": str(master_key_file),
            "NOMAD_ADDR": self.nomad.url,
            "AWS_EC2_METADATA_DISABLED": "true",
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
