"""A real S3 store, behind a relay that can fail."""

import contextlib
import json
import re
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
from pathlib import Path

from service_harness import free_ports, wait_for

ACCESS_KEY, SECRET_KEY = "test-access", "test-secret"
NEXT_KEYS = {"AWS_ACCESS_KEY_ID": "next-access", "AWS_SECRET_ACCESS_KEY": "next-secret"}
REQUEST = re.compile(rb"(GET|HEAD|PUT|DELETE) /fleet/")
SIGNER = re.compile(rb"Credential=([\w-]+)/")


class Relay(socketserver.BaseRequestHandler):
    def intercept(self, request):
        stream = self.request.makefile("rb")
        while b"\r\n\r\n" not in request:
            request += stream.read1()
        head, _, body = request.partition(b"\r\n\r\n")
        length = int(re.search(rb"Content-Length: (\d+)", head)[1])
        self.server.bucket.held.append(request + stream.read(length - len(body)))
        self.request.sendall(
            b"HTTP/1.1 %d Held\r\nContent-Length: 0\r\n\r\n" % self.server.bucket.trap_status
        )

    def pump(self, source, sink, is_upload):
        bucket = self.server.bucket
        with contextlib.suppress(OSError):
            while (piece := source.recv(1 << 18)) and bucket.allowance > 0:
                if is_upload and bucket.trap and piece.startswith(bucket.trap):
                    self.intercept(piece)
                    break
                bucket.allowance -= len(piece) * is_upload
                bucket.bytes_up += len(piece) * is_upload
                bucket.requests += is_upload and bool(REQUEST.match(piece))
                if is_upload:
                    bucket.access_keys.update(map(bytes.decode, SIGNER.findall(piece)))
                sink.sendall(piece)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.bucket.own_port)) as store:
            for end in (store, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self.pump, args=(store, self.request, False))
            back.daemon = True
            back.start()
            self.pump(self.request, store, True)
            back.join()


class Bucket:
    def __init__(self, weed):
        self.folder, self.allowance = Path(tempfile.mkdtemp()), float("inf")
        self.trap, self.trap_status, self.held = None, None, []
        self.bytes_up = self.requests = 0
        self.access_keys = set()  # that have signed requests
        self.port, *ports = free_ports(9)
        self.own_port, self.url = ports[0], f"http://127.0.0.1:{self.port}/fleet"
        names = [
            f"{part}.port{kind}"
            for part in ("s3", "master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        credentials += [dict(zip(credentials[0], NEXT_KEYS.values(), strict=True))]
        user = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (self.folder / "users").write_text(json.dumps({"identities": [user]}))
        options = "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.config=users -s3.port.iceberg=0"
        options += " -master.peers=none -master.volumeSizeLimitMB=1024 -volume.max=50"
        options += "".join(f" -{name}={port}" for name, port in zip(names, ports, strict=True))
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(
                [weed, "server", *options.split()], cwd=self.folder, stdout=log, stderr=log
            )
        wait_for(lambda: self.curl("", "-XPUT").returncode == 0, "the store")
        socketserver.ThreadingTCPServer.daemon_threads = True
        socketserver.ThreadingTCPServer.request_queue_size = 128
        self.relay = socketserver.ThreadingTCPServer(("127.0.0.1", self.port), Relay)
        self.relay.bucket = self
        threading.Thread(target=self.relay.serve_forever, daemon=True).start()

    def close(self):
        self.relay.shutdown()
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)

    def curl(self, key, *options, input=None, name="fleet"):
        command = ["curl", "-fsS", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3"]
        command += ["-u", f"{ACCESS_KEY}:{SECRET_KEY}", "-Hx-amz-content-sha256: UNSIGNED-PAYLOAD"]
        url = f"http://127.0.0.1:{self.own_port}/{name}/{key}"
        return subprocess.run([*command, *options, url], input=input, capture_output=True)

    def get(self, key):
        done = self.curl(key)
        done.check_returncode()
        return done.stdout

    def put(self, key, content):
        options = ["-XPUT", "-HContent-Type: application/octet-stream", "--data-binary", "@-"]
        self.curl(key, *options, input=content).check_returncode()

    def keys(self, prefix):
        found, query = [], f"?list-type=2&prefix={prefix.replace('/', '%2F')}"
        while page := re.findall(
            "<Key>(.*?)</Key>",
            self.get(
                query + (f"&start-after={found[-1].replace('/', '%2F')}" if found else "")
            ).decode(),
        ):
            found += page
        return set(found)

    @contextlib.contextmanager
    def failing(self, after=0):
        """Each connection is cut once so many more bytes have gone up."""
        self.allowance = after
        try:
            yield
        finally:
            self.allowance = float("inf")

    @contextlib.contextmanager
    def intercepting(self, start, status=400):
        """Gives the list of the requests that begin so, and have not reached the store.

        After a refusal, the caller is like one that gave up on a write which is still on its way.
        """
        self.trap, self.trap_status, self.held = start.encode(), status, []
        try:
            yield self.held
        finally:
            self.trap = None

    def deliver(self, request):
        with socket.create_connection(("127.0.0.1", self.own_port)) as store:
            store.sendall(request)
            return int(store.makefile().readline().split()[1])
