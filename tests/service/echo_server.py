"""A server for both sides of a sandbox's network boundary.

echo_server.py PORT [CERTIFICATE_AND_KEY]
"""

import base64
import hashlib
import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def echo_frames(self):
        key = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.wfile.write(
            b"HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
            b"Sec-WebSocket-Accept: %s\r\n\r\n\x81\x05hello" % base64.b64encode(key)
        )
        self.close_connection = True
        while head := self.rfile.read(6):
            masked = self.rfile.read(head[1] & 0x7F)
            data = bytes(byte ^ head[2 + i % 4] for i, byte in enumerate(masked))
            self.wfile.write(bytes([head[0], len(data)]) + data)
            if head[0] == 0x88:
                return

    def do_GET(self):
        if "Upgrade" in self.headers:
            return self.echo_frames()
        while self.path == "/interim":
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self.path == "/garbage":
            self.close_connection = True
            return self.wfile.write(b"\x00 no status line\r\n\r\n")
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = {"path": self.path, "headers": headers, "bytes": len(self.read_body())}
        # A digest shows what arrived, also where the proxy masks the echo.
        seen["digest"] = hashlib.sha256(headers.get("authorization", "").encode()).hexdigest()
        body = json.dumps(seen).encode()
        self.send_response(418 if self.path == "/teapot" else 200)
        self.send_header("Wick-Fleet-Fault", "absent")  # which only a node may say
        self.send_header("Set-Cookie", "a=1")
        self.send_header("Set-Cookie", "b=2")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_GET


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
if len(sys.argv) > 2:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[2])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever(poll_interval=None)  # a timer would keep a sandbox from hibernating
