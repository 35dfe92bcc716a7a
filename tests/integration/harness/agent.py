"""A second client of the agent's protocol, which pins it as released."""

import os
import struct
import time

from . import receive_exactly, wait_for

PORT = 52
WINDOW = 256 * 1024
CHUNK = 60 * 1024
DATA, ACK = 1, 2
HELLO, SYNC, START, ATTACH, ATTACHED, REFUSED, SIGNAL, EXITED, RELEASE = range(16, 25)
MARK = struct.Struct("<IIQ")
START_FIELDS = struct.Struct("<IIHHHHQQ")


class Connection:
    def __init__(self, vm):
        self.socket = wait_for(lambda: vm.vsock(PORT), "the agent")
        kind, hello = self.receive()
        assert (kind, struct.unpack_from("<I", hello)) == (HELLO, (1,))

    def send(self, kind, payload=b""):
        self.socket.sendall(struct.pack("<II", kind, len(payload)) + payload)

    def receive(self):
        kind, length = struct.unpack("<II", receive_exactly(self.socket, 8))
        return kind, receive_exactly(self.socket, length)

    def sync(self, time_ns=None, entropy=None):
        fields = (time_ns or time.time_ns(), entropy or os.urandom(32), 0)
        self.send(SYNC, struct.pack("<Q32sQ", *fields))


def start_message(command_id, arguments):
    strings = b"".join(text.encode() + b"\0" for text in ["/", "", *arguments, "PATH=/bin"])
    return command_id + START_FIELDS.pack(len(arguments), 1, 0, 0, 0, 0, 0, 0) + strings


class Command:
    def __init__(self, arguments):
        self.id = os.urandom(8)
        self.opening = (START, start_message(self.id, arguments))
        self.connection = None
        self.outputs = {1: bytearray(), 2: bytearray()}
        self.input, self.input_ended = bytearray(), False
        self.sent = self.acknowledged = 0
        self.result = None

    stdout = property(lambda self: bytes(self.outputs[1]))
    stderr = property(lambda self: bytes(self.outputs[2]))

    def attach(self, vm, **sync):
        if self.connection:
            self.connection.socket.close()
        self.connection = Connection(vm)
        self.connection.sync(**sync)
        self.connection.send(*self.opening)
        kind, payload = self.connection.receive()
        assert kind == ATTACHED, payload
        self.opening = (ATTACH, self.id)
        self.sent = self.acknowledged
        self._send_input()
        return self

    def _send_input(self):
        while True:
            end = min(len(self.input), self.sent + CHUNK, self.acknowledged + WINDOW)
            last = self.input_ended and end == len(self.input)
            if end > self.sent or last:
                data = self.input[self.sent : end]
                self.connection.send(DATA, MARK.pack(0, last, self.sent) + data)
            if end == self.sent or last:
                self.sent = end
                return
            self.sent = end

    def write(self, data, last=False):
        self.input += data
        self.input_ended = last
        self._send_input()

    def signal(self, number):
        self.connection.send(SIGNAL, struct.pack("<I", number))

    def step(self):
        kind, payload = self.connection.receive()
        if kind == EXITED:
            self.result = struct.unpack_from("<II", payload)
            return
        stream, _, position = MARK.unpack_from(payload)
        if kind == ACK:
            self.acknowledged = position
            self.sent = max(self.sent, position)
            self._send_input()
            return
        output = self.outputs[stream]
        assert position <= len(output), "the agent skipped some output"
        output += payload[MARK.size + len(output) - position :]
        self.connection.send(ACK, MARK.pack(stream, 0, len(output)))

    def read_more(self, count=1):
        """Waits until standard output has grown by this many bytes."""
        goal = len(self.outputs[1]) + count
        while len(self.outputs[1]) < goal:
            assert self.result is None, (self.result, self.stderr)
            self.step()

    def wait(self):
        """The exit code and the signal."""
        while self.result is None:
            self.step()
        self.connection.send(RELEASE)
        self.connection.socket.close()
        return self.result
