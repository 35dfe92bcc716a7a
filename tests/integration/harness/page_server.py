"""A userfaultfd page server, written from Firecracker's documented handshake.

page_server.py SOCKET MEMORY_FILE [keep|close|fork]: what it does with the connection afterwards.
"""

import ctypes
import fcntl
import json
import mmap
import os
import select
import socket
import struct
import sys

UFFDIO_COPY = 0xC028AA03
PAGE_FAULT, REMOVE = 0x12, 0x15
BATCH = 1 << 18


def serve(fault_fd, regions, memory):
    page = regions[0]["page_size"]
    zeros, removed, faults = mmap.mmap(-1, page), set(), []

    def copy(address, source, offset, length):
        start = ctypes.addressof(ctypes.c_char.from_buffer(source, offset))
        request = bytearray(struct.pack("5Q", address, start, length, 0, 0))
        fcntl.ioctl(fault_fd, UFFDIO_COPY, request)

    def fill(address):
        region = next(r for r in regions if 0 <= address - r["base_host_virt_addr"] < r["size"])
        within = address - region["base_host_virt_addr"]
        if address in removed:
            return copy(address, zeros, 0, page)
        length = page if removed else max(page, min(BATCH, region["size"] - within))
        return copy(address, memory, region["offset"] + within, length)

    while True:
        if select.select([fault_fd], [], [], 0 if faults else None)[0]:
            try:
                event, first, second = struct.unpack("B7x2Q8x", os.read(fault_fd, 32))
            except BlockingIOError:
                continue
            if event == REMOVE:
                removed.update(range(first, second, page))
            elif event == PAGE_FAULT:
                faults.append(second - second % page)
            continue
        try:
            fill(faults[-1])
        except FileExistsError:
            pass
        except BlockingIOError:  # a removal is unread, or a later page of the batch exists
            continue
        faults.pop()


def main(path, memory_path, manner="keep"):
    with open(memory_path, "rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen()
    print(flush=True)
    connection = listener.accept()[0]
    text, (fault_fd,), _, _ = socket.recv_fds(connection, 4096, 1)
    print(text.decode(), flush=True)
    if manner == "close":
        connection.close()
    if manner == "fork" and os.fork():
        return
    serve(fault_fd, json.loads(text), memory)


if __name__ == "__main__":
    main(*sys.argv[1:])
