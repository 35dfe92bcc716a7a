"""Runs programs for tests that are outside the machine that has KVM.

    remote_exec.py PORT TOKEN          serves until the connection that said "keepalive" ends
    remote_exec.py PORT TOKEN JSON     runs one there, on this process's standard input and output

A request is a line of JSON. With "input", the answer is one too, once the program has ended.
Without, the connection becomes the program's standard input and output.
"""

import base64
import json
import os
import socket
import socketserver
import subprocess
import sys
import threading


class Handler(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        length = int(self.rfile.readline(20) or 0)
        request = json.loads(self.connection.recv(length, socket.MSG_WAITALL) or "{}")
        if request.get("token") != sys.argv[2]:
            return
        if "keepalive" in request:
            self.wfile.write(b"here\n")
            self.rfile.read()
            self.server.shutdown()
        elif "input" in request:
            given = base64.b64decode(request["input"])
            done = subprocess.run(request["arguments"], input=given, capture_output=True)
            texts = [text.decode(errors="replace") for text in (done.stdout, done.stderr)]
            self.wfile.write(json.dumps([done.returncode, *texts]).encode() + b"\n")
        else:
            subprocess.run(request["arguments"], stdin=self.connection, stdout=self.connection)


def send(port, token, **request):
    connection = socket.create_connection(("127.0.0.1", port))
    text = json.dumps({"token": token, **request}).encode()
    connection.sendall(b"%d\n%s" % (len(text), text))
    return connection


def relay(connection):
    def pass_input():
        while piece := os.read(0, 1 << 16):
            connection.sendall(piece)
        connection.shutdown(socket.SHUT_WR)

    threading.Thread(target=pass_input, daemon=True).start()
    while piece := connection.recv(1 << 16):
        sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()


if __name__ == "__main__" and len(sys.argv) > 3:
    relay(send(int(sys.argv[1]), sys.argv[2], arguments=json.loads(sys.argv[3])))
elif __name__ == "__main__":
    socketserver.ThreadingTCPServer.daemon_threads = True
    with socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[1])), Handler) as server:
        print("listening", flush=True)
        server.serve_forever()
