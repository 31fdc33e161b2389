"""Joins stdio to the client's socket. An agent runs this file, so it imports next to nothing."""

import os
import socket
import sys
import threading
from contextlib import suppress


def main(address: str) -> None:
    if sys.platform == "win32" or address.isdigit():
        client = socket.create_connection(("127.0.0.1", int(address)))
    else:
        client = socket.socket(socket.AF_UNIX)
        client.connect(address)
    client.sendall(os.environ["ANTIPHON_TOOLS_PASS"].encode() + b"\n")

    def forward_input() -> None:
        with suppress(OSError):
            while data := os.read(0, 1 << 16):
                client.sendall(data)
            client.shutdown(socket.SHUT_WR)

    threading.Thread(target=forward_input, daemon=True).start()
    with suppress(ConnectionError):
        while data := client.recv(1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except OSError as error:
        sys.exit(f"Cannot reach the client that offered these tools: {error.strerror}")
