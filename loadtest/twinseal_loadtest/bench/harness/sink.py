"""A minimal SMTP server that discards mail, so that only the client is measured."""

import socketserver
import ssl
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from twinseal.config import Endpoint
from twinseal.io.streams import BLOCK_BYTES
from twinseal_milter.smtp.dot_stuffing import DataDecoder
from twinseal_sandbox.programs import run_threaded_server


class _Session(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    expected_prefix = b""
    tls: ssl.SSLContext | None = None
    capture_paths: list[Path]

    def handle(self) -> None:
        self.wfile.write(b"220 sink\r\n")
        prefix = b""
        while (line := self.rfile.readline().upper()) and not line.startswith(b"QUIT"):
            reply = {
                b"EHLO": b"250-sink\r\n250-CHUNKING\r\n250-STARTTLS\r\n250 AUTH PLAIN",
                b"STAR": b"220 Go on",
                b"AUTH": b"235 OK",
            }.get(line[:4], b"250 OK")
            for block in self._read_content(line):
                if self.capture_paths:
                    with self.capture_paths[0].open("ab" if prefix else "wb") as file:
                        file.write(block)
                prefix = prefix or block[:64]
            if line.startswith(b"DATA") or b"LAST" in line:
                reply = reply if prefix.startswith(self.expected_prefix) else b"554 Not as expected"
                prefix, self.capture_paths[:1] = b"", []
            self.wfile.write(reply + b"\r\n")
            if line.startswith(b"STARTTLS") and self.tls:
                self.request = self.tls.wrap_socket(self.request, server_side=True)
                self.setup()
        self.wfile.write(b"221 Bye\r\n" * bool(line))

    def _read_content(self, command: bytes) -> Iterator[bytes]:
        if command.startswith(b"BDAT"):
            for remaining in range(int(command.split()[1]), 0, -BLOCK_BYTES):
                yield self.rfile.read(min(remaining, BLOCK_BYTES))
        elif command.startswith(b"DATA"):
            self.wfile.write(b"354 Go on\r\n")
            decoder = DataDecoder()
            while decoder.rest is None and (block := self.rfile.read1(BLOCK_BYTES)):
                yield decoder.feed(block)


def start_sink(
    endpoint: Endpoint,
    expected_prefix: bytes,
    tls: ssl.SSLContext | None = None,
    capture_paths: list[Path] | None = None,
) -> AbstractContextManager[None]:
    """Reject mail without `expected_prefix`. Each message consumes one of `capture_paths`."""
    options = {
        "expected_prefix": expected_prefix,
        "tls": tls,
        "capture_paths": [] if capture_paths is None else capture_paths,
    }
    return run_threaded_server(endpoint, type("Session", (_Session,), options))
