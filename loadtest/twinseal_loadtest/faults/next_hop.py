"""An SMTP proxy between two MTAs that scans for canaries and injects failures."""

import random
import socket
import struct
import threading
import time
from contextlib import AbstractContextManager, suppress
from enum import StrEnum

from twinseal.config import Endpoint
from twinseal_loadtest.faults import canaries
from twinseal_sandbox.programs import run_threaded_server

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class ProxyMode(StrEnum):
    NORMAL = "proper"
    STALL = "stall"
    DROP = "drop"
    DEFER = "defer"


class SmtpProxy:
    """Strips STARTTLS from EHLO replies, so it sees what a hostile network would see."""

    def __init__(self, seed: int) -> None:
        self.mode = ProxyMode.NORMAL
        self.bytes_seen = 0
        self.leaks = 0
        self._rng = random.Random(seed)

    def start_proxy(self, endpoint: Endpoint, upstream: Endpoint) -> AbstractContextManager[None]:
        def handle_connection(client: socket.socket, *_rest: object) -> None:
            with suppress(OSError):
                if self.mode is ProxyMode.DEFER:
                    return self._defer_session(client)
                with socket.create_connection(upstream) as server:
                    replies = threading.Thread(
                        target=self._forward_data, args=[server, client], daemon=True
                    )
                    replies.start()
                    self._forward_data(client, server)
                    replies.join()
            return None

        return run_threaded_server(endpoint, handle_connection)

    def _forward_data(self, source: socket.socket, target: socket.socket) -> None:
        tail = b""
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.bytes_seen += len(data)
                self.leaks += canaries.contains_any(tail + data)
                tail = (tail + data)[-canaries.MAX_LENGTH :]
                while self.mode is ProxyMode.STALL:
                    time.sleep(0.05)
                if self.mode is ProxyMode.DROP and self._rng.random() < 0.15:
                    for connection in (source, target):  # reset before, during or after the message
                        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                        connection.shutdown(socket.SHUT_RD)
                    return
                is_reply = data.startswith(b"250-")
                target.sendall(data.replace(b"STARTTLS", b"X-NO-TLS") if is_reply else data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    def _defer_session(self, client: socket.socket) -> None:
        """Reply 4xx at a random stage: the greeting, MAIL, RCPT or the end of data."""
        failing_command = self._rng.choice([b"", b"MAIL", b"RCPT", b"."])
        client.sendall(b"220 busy.test\r\n" if failing_command else b"421 4.3.2 Not now\r\n")
        in_data = False
        with client.makefile("rb") as lines:
            for line in lines if failing_command else ():
                self.bytes_seen += len(line)
                self.leaks += canaries.contains_any(line)
                if in_data and line != b".\r\n":
                    continue
                command, in_data = line[:4].strip().upper(), line.upper() == b"DATA\r\n"
                if command == b"QUIT":
                    return client.sendall(b"221 Bye\r\n")
                success_reply = b"354 Go on" if in_data else b"250 OK"
                client.sendall(
                    (b"451 4.3.0 Try later" if command == failing_command else success_reply)
                    + b"\r\n"
                )
        return None
