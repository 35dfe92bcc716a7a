"""OpenSSH's clients, set up with what `wick ssh-config` prints."""

import contextlib
import socket
import struct

from . import TIMEOUT, receive_exactly, wait_for

MUX_HELLO, MUX_PROXY = 1, 0x1000000F
OPEN, OPENED, REFUSED, DATA, REQUEST = 90, 91, 92, 94, 98


def pack(*fields):
    """SSH's encoding of booleans, 32-bit numbers and strings."""

    def encode(field):
        if isinstance(field, bytes):
            return struct.pack(">I", len(field)) + field
        return struct.pack("?" if isinstance(field, bool) else ">I", field)

    return b"".join(map(encode, fields))


class Ssh:
    """The clients get no WICK_HOME, and none of the user's settings."""

    def __init__(self, wick, folder):
        self.wick, self.folder, self.config = wick, folder, folder / "config"
        self.config.write_text(wick.output("ssh-config"))
        self.options = {"env": {"PATH": wick.environment["PATH"]}, "cwd": folder}

    def _with_config(self, program, arguments):
        settings = ["-e", f"ssh -F {self.config}"] if program == "rsync" else ["-F", self.config]
        return [*settings, *arguments]

    def start(self, program, *arguments, **options):
        arguments = self._with_config(program, arguments)
        return self.wick.start(*arguments, program=program, **self.options, **options)

    def __call__(self, program, *arguments, **options):
        arguments = self._with_config(program, arguments)
        return self.wick(*arguments, program=program, **self.options, **options)

    def output(self, program, *arguments, **options):
        done = self(program, *arguments, **options)
        assert (done.returncode, done.stderr) == (0, b""), done
        return done.stdout.decode().strip()

    @contextlib.contextmanager
    def master(self, host, *options):
        """A connection that others share through the socket "master"."""
        with self.start("ssh", "-NM", "-S", "master", *options, host, bufsize=0) as process:
            try:
                path = self.folder / "master"
                wait_for(lambda: path.exists() or process.poll() is not None, "the connection")
                assert process.poll() is None, process.stderr.read()
                yield process
            finally:
                process.kill()  # ssh can miss a SIGTERM that comes just before it polls

    def connect(self, name):
        """To a socket that ssh forwards."""
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(TIMEOUT)
        connection.connect(str(self.folder / name))
        return connection

    @contextlib.contextmanager
    def raw(self):
        """Speaks the connection protocol through the master, for what ssh has no option."""
        with self.connect("master") as connection:
            raw = RawConnection(connection)
            for request in (pack(MUX_HELLO, 4), pack(MUX_PROXY, 0)):
                connection.sendall(pack(request))
                raw.receive_frame()
            yield raw


class RawConnection:
    def __init__(self, connection):
        self.connection = connection

    def receive_frame(self):
        (length,) = struct.unpack(">I", receive_exactly(self.connection, 4))
        return receive_exactly(self.connection, length)

    def send(self, kind, *fields):
        self.connection.sendall(pack(bytes([0, kind]) + pack(*fields)))

    def receive(self, *kinds):
        """The next message of one of those kinds, and what follows its channel number."""
        while (frame := self.receive_frame())[1] not in kinds:
            pass
        return frame[1], frame[6:]

    def open_session(self, number):
        """Returns the server's number for the channel, or None if it refuses."""
        self.send(OPEN, b"session", number, 1 << 20, 1 << 15)
        kind, body = self.receive(OPENED, REFUSED)
        return struct.unpack_from(">I", body)[0] if kind == OPENED else None


def run_sftp(ssh, host, *commands):
    done = ssh("sftp", "-b-", host, input="\n".join(commands).encode())
    assert done.returncode == 0, done
    return done
