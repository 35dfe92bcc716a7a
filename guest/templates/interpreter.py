"""The code interpreter's server, which runs in the guest.

It imports the usual libraries once, and forks a process for each context. A request is one
connection: a line of JSON, and for "execute" a second with the code. The first line of the answer
has "status" and "body"; an execution's events follow, a line each. A hang-up interrupts the code.
A paused sandbox keeps its server, so requests and events only ever gain members.
"""

import base64
import codecs
import contextlib
import importlib
import json
import os
import random
import select
import shlex
import signal
import socket
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from types import FrameType
from typing import Any, NoReturn

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

Json = dict[str, Any]

SOCKET = "/dev/shm/.wick-interpreter"
CONTEXTS_MAX = 64
HEAD_MAX = 16384
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
}
TABLE_CELLS_MAX = 100_000
WARM_UP = """
import matplotlib.pyplot as plt, pandas as pd
display(pd.DataFrame({"a": [1.5]}))
plt.plot([1, 2]); plt.title("warm")
"""


def send(connection: socket.socket, message: Json) -> None:
    line = json.dumps(message, default=str).encode() + b"\n"
    with contextlib.suppress(OSError):
        connection.sendall(line)


class Channel:
    """Carries the events of the current execution, in order with its stdout and stderr."""

    def __init__(self) -> None:
        self.client: socket.socket | None = None
        self.lock = threading.RLock()
        self.pipes: dict[int, tuple[str, codecs.IncrementalDecoder]] = {}
        self.interruptible = False

    def capture(self) -> None:
        for fd, name in ((1, "stdout"), (2, "stderr")):
            ours, theirs = os.pipe()
            os.dup2(theirs, fd)
            os.close(theirs)
            os.set_blocking(ours, False)
            self.pipes[ours] = name, codecs.getincrementaldecoder("utf-8")("replace")
            stream = open(fd, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
            setattr(sys, name, stream)
        self.events = select.epoll()
        for fd in self.pipes:
            self.events.register(fd, select.EPOLLIN)
        threading.Thread(target=self.pump, daemon=True).start()

    def pump(self) -> NoReturn:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while True:
            ready = self.events.poll()
            with self.lock:
                self.drain()
                if self.client and any(fd == self.client.fileno() for fd, _ in ready):
                    self.interrupt_if_hung_up(self.client)

    @staticmethod
    def interrupt_if_hung_up(client: socket.socket) -> None:
        if select.select([client], [], [], 0)[0]:
            os.killpg(0, signal.SIGINT)

    def drain(self) -> None:
        for fd, (name, decoder) in self.pipes.items():
            with contextlib.suppress(BlockingIOError):
                if (text := decoder.decode(os.read(fd, 1 << 20))) and self.client:
                    now = datetime.now(timezone.utc).isoformat()
                    send(self.client, {"type": name, "text": text, "timestamp": now})

    def emit(self, event: Json | None) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        with self.lock:
            self.drain()
            if event and self.client:
                send(self.client, event)

    @contextlib.contextmanager
    def serving(self, client: socket.socket) -> Iterator[None]:
        with self.lock:
            self.drain()
            self.client = client
            self.events.register(client, select.EPOLLRDHUP | select.EPOLLONESHOT)
        try:
            yield
        finally:
            self.emit(None)
            with self.lock:
                self.events.unregister(client)
                self.client = None

    def on_interrupt(self, number: int, frame: FrameType | None) -> None:
        if self.interruptible:
            raise KeyboardInterrupt

    def fail(self, name: str, value: str, traceback: str = "") -> None:
        self.emit({"type": "error", "name": name, "value": value, "traceback": traceback})

    def show(self, bundle: Json, is_main: bool, value: object = None) -> None:
        event: Json = {"type": "result", "is_main_result": is_main}
        for kind, data in bundle.items():
            shown = base64.b64encode(data).decode() if isinstance(data, bytes) else data
            if kind in FORMATS:
                event[FORMATS[kind]] = shown
            else:
                event.setdefault("extra", {})[kind] = shown
        if isinstance(value, str):
            event["text"] = value
        self.emit(event | structure_of(value))


channel = Channel()


def structure_of(value: object) -> Json:
    pandas = sys.modules.get("pandas")
    with contextlib.suppress(TypeError, ValueError, OverflowError, RecursionError):
        if pandas and isinstance(value, pandas.DataFrame) and value.size <= TABLE_CELLS_MAX:
            table = json.loads(value.to_json(orient="split", date_format="iso"))
            columns = enumerate(table["columns"])
            return {"data": {str(name): [row[i] for row in table["data"]] for i, name in columns}}
        if isinstance(value, dict | list):
            return {"json": json.loads(json.dumps(value, allow_nan=False))}
    return {}


class MainResult(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def compute_format_data(self, result: object) -> Any:
        self.value = result
        return super().compute_format_data(result)

    def write_format_data(self, format_dict: Json, md_dict: Json | None = None) -> None:
        channel.show(format_dict, True, self.value)
        self.value = None

    def finish_displayhook(self) -> None:
        self._is_active = False


class Displays(DisplayPublisher):
    def publish(self, data: Json, *_: object, **__: object) -> None:
        channel.show(data, False)

    def clear_output(self, wait: bool = False) -> None:
        pass


class Shell(InteractiveShell):
    def _showtraceback(self, kind: type, value: BaseException, lines: list[str]) -> None:
        channel.fail(kind.__name__, str(value), "\n".join(lines))

    def show_usage_error(self, error: BaseException) -> None:
        channel.fail("UsageError", str(error))

    def system(self, command: str) -> None:
        """For "!command", which would otherwise get a terminal, and CRLF with it."""
        channel.emit(None)
        script = self.var_expand(command, depth=1)
        self.user_ns["_exit_code"] = subprocess.call(["bash", "-c", script])

    def enable_gui(self, gui: str | None = None) -> None:
        pass

    def ask_exit(self) -> NoReturn:
        os._exit(0)


def start_shell() -> Shell:
    config = Config({"HistoryManager": {"enabled": False}})
    shell: Shell = Shell.instance(
        config=config, displayhook_class=MainResult, display_pub_class=Displays, colors="NoColor"
    )
    sys.path.insert(0, "")
    shell.enable_matplotlib("inline")
    shell.run_cell(WARM_UP).raise_error()
    shell.reset()
    return shell


class Python:
    def __init__(self, shell: Shell) -> None:
        self.shell = shell

    def reseed(self) -> None:
        random.seed()
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed()

    def run(self, code: str, env: dict[str, str]) -> None:
        before = {name: os.environ.get(name) for name in env}
        os.environ.update(env)
        importlib.invalidate_caches()  # modules may have been installed or uploaded meanwhile
        channel.interruptible = True
        try:
            self.shell.run_cell(code, store_history=True)
        finally:
            channel.interruptible = False
            for name, value in before.items():
                os.environ.pop(name, None)
                os.environ.update({} if value is None else {name: value})


class Bash:
    """Each cell is a file that one shell sources, from which an interrupt returns."""

    LOOP = """trap 'return 130 2>/dev/null' INT
        while read -r -u {0} _wick_cell || [ $? -gt 128 ]; do
            [ -z "$_wick_cell" ] || {{ eval "$_wick_cell"; echo $? >&{1}; _wick_cell=; }}
        done"""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.prelude = ""

    def start(self) -> "subprocess.Popen[bytes]":
        self.ours, theirs = socket.socketpair()
        with theirs:
            script = self.LOOP.format(theirs.fileno(), theirs.fileno())
            return subprocess.Popen(["bash", "-l", "-c", script], pass_fds=[theirs.fileno()])

    def reseed(self) -> None:
        self.prelude = f"RANDOM={int.from_bytes(os.urandom(4), 'little')}; "

    def run(self, code: str, env: dict[str, str]) -> None:
        if not self.process or self.process.poll() is not None:
            self.process = self.start()
        with open(os.memfd_create("cell"), "w", errors="replace") as cell:
            cell.writelines(f"export {shlex.quote(f'{k}={v}')}; " for k, v in env.items())
            cell.write(code)
            cell.flush()
            restore = "".join(
                f"export {shlex.quote(f'{name}={os.environ[name]}')}; "
                if name in os.environ
                else f"unset {shlex.quote(name)}; "
                for name in env
            )
            status = self.run_line(f"{self.prelude}source /proc/{os.getpid()}/fd/{cell.fileno()}")
        self.prelude = restore.replace("\n", "'$'\\n''")
        if status:
            channel.fail("CalledProcessError", f"the code exited with status {status}")

    def run_line(self, line: str) -> int:
        assert self.process
        self.ours.sendall(line.encode() + b"\n")
        # Background processes hold the socket too, so the shell's exit needs a pidfd.
        with open(os.pidfd_open(self.process.pid)) as ended:
            ready = select.select([self.ours, ended], [], [])[0]
        answer = self.ours.recv(16) if self.ours in ready else b""
        return int(answer) if answer else self.process.wait()


def serve_context(runner: Python | Bash, requests: socket.socket) -> None:
    os.setsid()
    signal.signal(signal.SIGINT, channel.on_interrupt)
    channel.capture()
    count, sandbox = 0, None
    while fds := socket.recv_fds(requests, 1, 1)[1]:
        os.set_inheritable(fds[0], False)
        with socket.socket(fileno=fds[0]) as client, client.makefile("rb") as lines:
            line = lines.readline()
            if not line.endswith(b"\n") or select.select([client], [], [], 0)[0]:
                continue  # the client disconnected while it was queued
            request = json.loads(line)
            if sandbox != request["sandbox"]:
                with contextlib.suppress(OSError, KeyError):
                    os.chdir(request["cwd"] if sandbox is None else ".")
                sandbox = request["sandbox"]
                os.environ.update(request["defaults"])
                runner.reseed()
            count += 1
            with channel.serving(client):
                channel.emit({"type": "number_of_executions", "execution_count": count})
                with contextlib.suppress(KeyboardInterrupt):
                    runner.run(request["code"], request["variables"])
            send(client, {"type": "end_of_execution"})
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)  # the code's forks hold the socket too


@dataclass
class Context:
    id: str
    language: str
    cwd: str
    pid: int = 0
    requests: socket.socket | None = None

    def describe(self) -> Json:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    def stop(self) -> None:
        if self.requests:
            self.requests.close()
            self.requests = None
            for kill in (os.kill, os.killpg):
                with contextlib.suppress(OSError):
                    kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)


class Refusal(Exception):
    pass


class Server:
    def __init__(self) -> None:
        shell = start_shell()
        self.runners: dict[str, Callable[[], Python | Bash]] = {
            "python": lambda: Python(shell),
            "bash": Bash,
        }
        self.contexts: dict[str, Context] = {}
        self.defaults: dict[str, Context] = {}
        self.sockets = [socket.socket(socket.AF_UNIX)]  # a context closes these
        self.default("python")

    def start(self, context: Context) -> socket.socket:
        context.stop()
        ours, theirs = socket.socketpair()
        context.requests, context.pid = ours, os.fork()
        if context.pid == 0:
            try:
                for other in (*self.sockets, *(c.requests for c in self.contexts.values())):
                    if other:
                        other.close()
                with contextlib.suppress(OSError):
                    os.chdir(context.cwd)
                serve_context(self.runners[context.language](), theirs)
            finally:
                os._exit(1)
        theirs.close()
        ours.setblocking(False)
        return ours

    def create(self, language: str, cwd: str) -> Context:
        if language not in self.runners:
            raise Refusal(400, f"the language '{language}' is not supported; use python or bash")
        if len(self.contexts) == CONTEXTS_MAX:
            raise Refusal(429, f"the sandbox has {CONTEXTS_MAX} contexts; remove one")
        if not os.path.isdir(cwd):
            raise Refusal(400, f"start a context in {cwd}: there is no such folder; make it first")
        context = Context(str(uuid.uuid4()), language, cwd)
        self.contexts[context.id] = context
        self.start(context)
        return context

    def default(self, language: str) -> Context:
        if language not in self.defaults or self.defaults[language].id not in self.contexts:
            self.defaults[language] = self.create(language, os.path.expanduser("~"))
        return self.defaults[language]

    def find(self, name: str) -> Context:
        if name not in self.contexts:
            raise Refusal(404, f"context {name} was not found")
        return self.contexts[name]

    def dispatch(self, context: Context, client: socket.socket) -> None:
        requests = context.requests
        if not requests or select.select([requests], [], [], 0)[0]:  # the context has died
            requests = self.start(context)
        if not select.select([], [requests], [], 0)[1]:
            raise Refusal(429, "too many executions wait for that context")
        send(client, {"status": 200})
        socket.send_fds(requests, [b"x"], [client.fileno()])

    def answer(self, head: Json, client: socket.socket) -> None:
        language, name = (head.get("language") or "python").lower(), head.get("context", "")
        body: object = {}
        match head["do"]:
            case "execute":
                return self.dispatch(self.find(name) if name else self.default(language), client)
            case "create":
                body = self.create(language, head.get("cwd") or os.path.expanduser("~")).describe()
            case "list":
                body = [context.describe() for context in self.contexts.values()]
            case "restart":
                self.start(self.find(name))
            case "remove":
                self.contexts.pop(self.find(name).id).stop()
            case other:
                raise Refusal(501, f"this sandbox's interpreter cannot '{other}'; make a new one")
        send(client, {"status": 200, "body": body})

    def run(self) -> NoReturn:
        listener = self.sockets[0]
        with contextlib.suppress(FileNotFoundError):
            os.unlink(SOCKET)
        listener.bind(SOCKET)
        listener.listen(256)
        while True:
            with listener.accept()[0] as client:
                self.sockets[1:] = [client]
                try:
                    with client.makefile("rb", 0) as lines:
                        head = json.loads(lines.readline(HEAD_MAX))
                    self.answer(head, client)
                except Refusal as refusal:
                    send(client, {"status": refusal.args[0], "body": refusal.args[1]})
                except (OSError, ValueError) as error:
                    send(client, {"status": 500, "body": f"the interpreter failed: {error}"})


if __name__ == "__main__":
    Server().run()
