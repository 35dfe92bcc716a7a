"""An internet of two network namespaces, with no route onward: a host, and what is far from it."""

import contextlib
import copy
import gzip
import json
import os
import socket
import ssl
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from . import TIMEOUT

# These look public, which is the point, and exist only in the namespaces.
OWN, FAR, OWN6, FAR6 = "11.0.0.1", "11.0.0.2", "2a00:11::1", "2a00:11::2"
PRIVATE = "10.9.0.2"
CERTIFIED = ["api.test", "other.test", "git.test", "files.test", "*.wild.test"]
CERTIFIED += ["api.example.com", "registry.example.com", "pypi.org"]

SOCKET_MAKER = """
import socket
pair = socket.socket(fileno=0)
while kind := pair.recv(2):
    with socket.socket(*kind) as made:
        socket.send_fds(pair, [b"."], [made.fileno()])
"""


class Namespace:
    def __init__(self, *unshare):
        self._pair, theirs = socket.socketpair()
        self._pair.settimeout(TIMEOUT)
        with theirs:
            command = [*unshare, sys.executable, "-S", "-c", SOCKET_MAKER]
            self.holder = subprocess.Popen(command, stdin=theirs)
        self.socket().close()
        self.prefix = [
            "nsenter",
            f"-t{self.holder.pid}",
            "-U",
            "-n",
            "-m",
            "--preserve-credentials",
        ]

    def sh(self, script):
        subprocess.run([*self.prefix, "sh", "-ec", f"PATH=$PATH:/sbin; {script}"], check=True)

    def socket(self, family=socket.AF_INET, kind=socket.SOCK_STREAM):
        self._pair.send(bytes([family, kind]))
        made = socket.socket(fileno=socket.recv_fds(self._pair, 1, 1)[1][0])
        made.settimeout(TIMEOUT)
        return made

    def listen(self, port=0):
        """On all of its addresses, of both families."""
        listener = self.socket(socket.AF_INET6)
        listener.bind(("::", port))
        listener.listen(1024)
        return listener

    def connect(self, address, port):
        made = self.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        with contextlib.ExitStack() as stack:
            stack.enter_context(made).connect((address, port))
            stack.pop_all()
        return made

    def close(self):
        self._pair.close()
        self.holder.wait()


def in_background(function, *arguments):
    def run():
        with contextlib.suppress(OSError):  # a peer's reset, or the end of the tests
            function(*arguments)

    threading.Thread(target=run, daemon=True).start()


def serve(listener, handle):
    def converse(connection):
        with connection:
            handle(connection)

    def accept():
        while True:
            in_background(converse, listener.accept()[0])

    listener.settimeout(None)
    in_background(accept)
    return listener


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def reply(self, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def begin_chunks(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def do_GET(self):
        self.body = self.read_body()
        self.url = urlsplit(self.path)
        self.query = dict(parse_qsl(self.url.query))
        self.server.requests.append(copy.copy(self))
        getattr(self, "serve_" + self.url.path.split("/")[1], self.serve_ok)()

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def serve_ok(self):
        self.reply(b"ok\n")

    def serve_echo(self):
        echo = self.headers.get("Authorization", "")
        self.reply(json.dumps(dict(self.headers)).encode() + self.body, Echo=echo)

    def serve_zipped(self):
        self.reply(gzip.compress(str(self.headers).encode()), **{"Content-Encoding": "gzip"})

    def serve_bytes(self):
        self.reply(b"x" * int(self.query["count"]))

    def serve_redirect(self):
        self.reply(status=302, Location=self.query["to"])

    def serve_stream(self):
        """Its second line waits for the test."""
        self.begin_chunks()
        self.chunk(b"first\n")
        self.server.go_on.acquire(timeout=TIMEOUT)
        self.chunk(b"second\n")
        self.chunk(b"")

    def serve_split(self):
        """Repeats a header in two pieces, of which the second waits for the test."""
        text, at = self.headers["Authorization"].encode(), int(self.query["at"])
        self.begin_chunks()
        self.chunk(b"<" + text[:at])
        self.server.go_on.acquire(timeout=TIMEOUT)
        self.chunk(text[at:] + b">")
        self.chunk(b"")

    def serve_socket(self):
        self.wfile.write(b"HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        text = self.headers.get("Authorization", "").encode()
        self.wfile.write(b"\x81%c%s" % (len(text), text))
        while data := self.rfile.read1():
            self.wfile.write(data)
        self.close_connection = True

    def serve_files(self):
        path = self.server.folder / self.url.path[1:]
        path = path / "index.html" if path.is_dir() else path
        if path.exists():
            self.reply(path.read_bytes(), **{"Content-Type": "text/html"})
        else:
            self.reply(status=404)

    def serve_git(self):
        if "receive-pack" in self.path and "Authorization" not in self.headers:
            self.reply(status=401, **{"WWW-Authenticate": "Basic"})
            return
        variables = {
            **{"GIT_PROJECT_ROOT": str(self.server.folder), "GIT_HTTP_EXPORT_ALL": "1"},
            **{"REQUEST_METHOD": self.command, "PATH_INFO": self.url.path, "REMOTE_USER": "test"},
            **{"QUERY_STRING": self.url.query, "CONTENT_TYPE": self.headers["Content-Type"] or ""},
            **{"HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or ""},
        }
        output = subprocess.check_output(["git", "http-backend"], input=self.body, env=variables)
        head, body = output.split(b"\r\n\r\n", 1)
        self.reply(body, **dict(line.split(": ") for line in head.decode().split("\r\n")))


class Outside:
    """Any name under .test is at FAR, which serves HTTP and HTTPS, unless a test moves it."""

    def __init__(self, folder):
        self.folder, self.roots = folder, folder / "roots.pem"
        self.names, self.queries, self.requests = {}, [], []
        self.go_on = threading.Semaphore(0)
        self.host = Namespace("unshare", "-rnm")
        self.far = Namespace(*self.host.prefix, "unshare", "-n")
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\nsearch corp.test\n")
        (folder / "hosts").write_bytes(
            b"\xef\xbb\xbf127.0.0.1\tlocal.test  Alias.Test # x.test\r\n"
        )
        self.host.sh(f"""
            for name in resolv.conf hosts; do mount --bind {folder}/$name /etc/$name; done
            ip link add near type veth peer name far netns {self.far.holder.pid}
            ip link set lo up; ip link set near up; ip address add {OWN}/24 dev near
            ip address add {OWN6}/64 dev near nodad; ip address add 10.9.0.1/24 dev near""")
        self.far.sh(f"""ip link set lo up; ip link set far up; ip address add {FAR}/24 dev far
            ip address add {FAR6}/64 dev far nodad; ip address add {PRIVATE}/24 dev far""")
        self.tls = self.certify("roots")
        dns = self.host.socket(kind=socket.SOCK_DGRAM)
        dns.bind(("127.0.0.1", 53))
        dns.settimeout(None)
        in_background(self._serve_names, dns)
        self._sockets = [dns, self.serve_web(self.far.listen(80))]
        self._sockets.append(self.serve_web(self.far.listen(443), self.tls))

    def certify(self, name):
        """Makes NAME.pem, and returns a server's context with it."""
        certificate, key = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        names = ",".join([f"IP:{FAR}", *(f"DNS:{name}" for name in CERTIFIED)])
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O=Test"
        )
        options = ["-addext", f"subjectAltName={names}", "-out", certificate, "-keyout", key]
        subprocess.run([*command.split(), *options], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        return context

    def serve_web(self, listener, tls=None):
        def handle(connection):
            connection.setsockopt(socket.SOL_TCP, socket.TCP_NODELAY, 1)
            with tls.wrap_socket(connection, server_side=True) if tls else connection as stream:
                Handler(stream, None, self)

        return serve(listener, handle)

    def _serve_names(self, dns):
        while True:
            query, client = dns.recvfrom(512)
            labels, at = [], 12
            while query[at]:
                labels.append(query[at + 1 : at + 1 + query[at]].decode().lower())
                at += 1 + query[at]
            self.queries.append(name := ".".join(labels))
            known = self.names.get(name, [FAR] if name.endswith(".test") else [])
            if known is None:
                continue
            family = socket.AF_INET if query[at + 2] == 1 else socket.AF_INET6
            found = [a for a in known if (":" in a) == (family == socket.AF_INET6)]
            answer = query[:2] + struct.pack(
                ">5H", 0x8180 | (0 if known else 3), 1, len(found), 0, 0
            )
            answer += query[12 : at + 5]
            for address in (socket.inet_pton(family, text) for text in found):
                answer += struct.pack(">3HIH", 0xC00C, query[at + 2], 1, 0, len(address)) + address
            dns.sendto(answer, client)

    def forget(self):
        for record in (self.names, self.queries, self.requests):
            record.clear()

    def close(self):
        for listener in self._sockets:
            listener.close()
        self.far.close()
        self.host.close()


def new_secret():
    return "sk-" + os.urandom(16).hex()
