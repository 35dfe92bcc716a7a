"""Holds many connections to a port on loopback, until its input ends.

hold_connections.py PORT SOURCE_ADDRESS COUNT HEX_TO_SEND BODY_BYTES AWAITS_ANSWER

It prints how many got each status. For each line of input, it prints how many are still open.
"""

import collections
import json
import resource
import select
import socket
import sys

port, source, count, text, body_bytes, awaits_answer = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
held, statuses, hang_ups = [], collections.Counter(), select.poll()
for _ in range(int(count)):
    client = socket.create_connection(("127.0.0.1", int(port)), source_address=(source, 0))
    client.sendall(bytes.fromhex(text) + bytes(int(body_bytes)))
    if awaits_answer == "True":
        statuses[client.recv(4096)[9:12].decode()] += 1
    held.append(client)
    hang_ups.register(client, select.POLLRDHUP)
print(json.dumps(statuses), flush=True)
for _ in sys.stdin:
    print(len(held) - len(hang_ups.poll(0)), flush=True)
