"""Adds sandboxes whose guests never answer to the store of a service that is stopped.

    stuck_keepers.py MODEL_ID COUNT

Real guests would be too many for a test, so these are only sockets. Each is past its time-out, and
its keeper never finishes the pause, as if it waited for the guest's sync. This prints "ready", and
"stuck" once all have been asked to pause. When its input ends, it removes them.
"""

import asyncio
import base64
import ctypes
import ctypes.util
import hashlib
import json
import os
import resource
import shutil
import socket
import sqlite3
import sys
from pathlib import Path

STORE = Path(os.environ["WICK_HOME"])
MODEL, COUNT = sys.argv[1], int(sys.argv[2])
IDS = [f"stuck{number:015}" for number in range(COUNT)]
SODIUM = ctypes.CDLL(ctypes.util.find_library("sodium"))


def seal(value, owner):
    """As service/tenants/master_key.c does."""
    master = hashlib.blake2b((STORE / "service/master-key").read_bytes(), digest_size=32).digest()
    key = hashlib.blake2b(key=master, salt=b"\1", person=b"wick-svc", digest_size=32).digest()
    plain, nonce, size = json.dumps(value).encode(), os.urandom(24), ctypes.c_ulonglong
    sealed = ctypes.create_string_buffer(len(plain) + 16)
    SODIUM.crypto_aead_xchacha20poly1305_ietf_encrypt(
        sealed, None, plain, size(len(plain)), owner.encode(), size(len(owner)), None, nonce, key
    )
    return base64.b64encode(nonce + sealed.raw).decode()


def add_sandboxes(database):
    record = json.loads((STORE / "sandboxes" / MODEL / "sandbox.json").read_text())
    row = dict(database.execute("SELECT * FROM sandboxes WHERE id = ?", [MODEL]).fetchone())
    facts = json.dumps({"lifecycle": {"onTimeout": "pause"}})
    for number, name in enumerate(IDS, 1):
        (STORE / "sandboxes" / name).mkdir()
        record.update(id=name, identity=f"{number:016x}", memory_mib=1)
        (STORE / "sandboxes" / name / "sandbox.json").write_text(json.dumps(record))
        sealed = seal({"network": {"rules": {"a.test": []}}}, name)
        row.update(id=name, tenant="stuck", started=0, ends=0, facts=facts, sealed=sealed)
        database.execute(f"INSERT INTO sandboxes VALUES (:{', :'.join(row)})", row)
    database.commit()


def listen(path):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen()
    return listener


async def serve():
    pauses = []

    async def keeper(reader, writer):
        if await reader.read(1) == b"p":
            pauses.append(writer)
            if len(pauses) == COUNT:
                print("stuck", flush=True)
            return
        writer.write(b"0")
        writer.close()

    os.chdir(STORE / "sandboxes")
    listeners = [listen(f"{name}/vsock") for name in IDS]
    listeners += [await asyncio.start_unix_server(keeper, f"{name}/control") for name in IDS]
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)


def main():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    database = sqlite3.connect(STORE / "service/service.db")
    database.row_factory = sqlite3.Row
    add_sandboxes(database)
    asyncio.run(serve())
    database.execute("DELETE FROM sandboxes WHERE tenant = 'stuck'")
    database.commit()
    for name in IDS:
        shutil.rmtree(STORE / "sandboxes" / name)


main()
